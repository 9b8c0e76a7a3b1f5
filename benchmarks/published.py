"""The benchmarks' tables in results/measured, from which reproduce.py writes the docs."""

import json
import os
import platform
import re
import sys
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

import sketchrec
from sketchrec.reporting.formats import Table
from sketchrec.runtime.storage import write_json

CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
FOLDER = Path(__file__).parents[1] / "results" / "measured"


def with_method(table: Table, name: str, is_timed: bool) -> Table:
    """The table, with the command and the machine that made it in its note."""
    method = f"From python -m benchmarks {name}, with sketchrec {sketchrec.__version__}"
    if is_timed:
        method += f" and torch {version('torch')}, on {CORES} cores of {_processor()}"
    return replace(table, note=f"{table.note} {method}.".strip())


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    text = listing.read_text() if listing.exists() else ""
    name = re.search(r"model name\s*: (.+)", text)
    return (name[1] if name else platform.machine()) + " with bf16" * ("avx512_bf16" in text)


def publish(name: str, table: Table) -> None:
    write_json(FOLDER / f"{name}.json", asdict(table))


def published_table(name: str) -> Table | None:
    path = FOLDER / f"{name}.json"
    return Table(**json.loads(path.read_text("utf-8"))) if path.exists() else None
