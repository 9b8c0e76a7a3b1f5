"""Time one side of a comparison in a process of its own, and set it beside its peer."""

import importlib
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from sketchrec.errors import SketchrecError
from sketchrec.runtime.console import say

COMPARED = ["work", "sketchrec", "peer", "the peer's", "times as fast"]


class Cost(NamedTuple):
    seconds: float
    gigabytes: float = 0  # the process's peak resident memory, if it is known

    @property
    def time(self) -> str:
        if self.seconds < 0.1:
            return f"{1000 * self.seconds:.2g} ms"
        return f"{self.seconds:,.0f} s" if self.seconds >= 100 else f"{self.seconds:.3g} s"

    def __str__(self) -> str:
        return f"{self.time}, {self.gigabytes:.2f} GB" if self.gigabytes else self.time


def measure(timed: Callable[..., float], *arguments: Any) -> Cost:
    """`timed` sets itself up, does the work, and returns the seconds that the work took."""
    return in_a_new_process(_with_memory, timed, *arguments)


def in_a_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """A child's peak memory starts at its parent's, so a parent must not do the work itself."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(function, *arguments).result()


def run_benchmark(name: str, data: Path) -> Any:
    return importlib.import_module(f"benchmarks.{name}").main(data)


def _with_memory(timed: Callable[..., float], *arguments: Any) -> Cost:
    seconds = timed(*arguments)
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9)


def time_command(*arguments: object) -> Cost:
    """Python with these arguments, from its launch to its exit."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise SketchrecError(f"python {' '.join(map(str, arguments))} failed:\n{done.stderr}")
    return Cost(time.perf_counter() - start)


def compared(work: str, ours: Cost, peer_name: str = "", peer: Cost | None = None) -> list[str]:
    """A row under the header COMPARED."""
    ratio = f"{peer.seconds / ours.seconds:.1f}" if peer else ""
    row = [work, str(ours), peer_name, str(peer or ""), ratio]
    say("; ".join(filter(None, row)))
    return row


def trained_model(setting: str, name: str) -> Path:
    """The first fold's model, among the runs of reproduce.py in the folder SKETCHREC_RUNS."""
    runs = Path(os.environ.get("SKETCHREC_RUNS", "runs/reproduce"))
    if not (path := runs / setting / name / "fold1" / "model.safetensors").exists():
        raise SketchrecError(
            f"{path} is not there. Run python reproduce.py --data DIR --parts {setting} "
            f"--names {name} --folds 1, or give SKETCHREC_RUNS the folder of such a run."
        )
    return path
