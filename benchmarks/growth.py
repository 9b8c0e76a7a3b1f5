"""Time and memory at S1's size and at ten times that, from an empty cache to the report."""

import contextlib
import io
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import measure
from sketchrec import cli
from sketchrec.reporting.formats import Table
from sketchrec.runtime.storage import write_csv

PEOPLE = {"train": 450, "test": 150, "distractor": 1521}  # S1's
SIDE = 128
LANDMARKS = (47, 60, 81, 60, 64, 79, 50, 98, 78, 98)
COMMANDS = {
    "prepare, from an empty cache": ["prepare"],
    "ten steps, scoring and the report": [
        "train",
        "--method",
        "baseline",
        "--steps",
        "10",
    ],
}


def main(data: Path) -> Table:
    """The pictures are made up, with given landmarks, so `data` is not needed."""
    with tempfile.TemporaryDirectory() as scratch:
        manifests = [_write_people(Path(scratch, f"x{times}"), times) for times in (1, 10)]
        rows = []
        for work, command in COMMANDS.items():
            once, tenfold = (measure(_run, command, manifest) for manifest in manifests)
            rows.append([work, str(once), str(tenfold), f"{tenfold.seconds / once.seconds:.1f}"])
    header = ["work", "at S1's size", "at ten times that", "times as long"]
    note = "At small, on made-up pictures with given landmarks, without the time for imports."
    return Table("Growth with the data", header, rows, note)


def _write_people(folder: Path, times: int) -> Path:
    folder.mkdir()
    rng, rows = np.random.default_rng(0), []
    for role, count in PEOPLE.items():
        for person in range(count * times):
            for modality in ["photo"] if role == "distractor" else ["photo", "sketch"]:
                name = f"{role}{person}-{modality}.jpg"
                blotches = Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8))
                blotches.resize((SIDE, SIDE), Image.Resampling.BILINEAR).save(folder / name)
                rows.append([name, f"{role}{person}", modality, role, *LANDMARKS])
    points = [f"{axis}{point}" for point in range(1, 6) for axis in "xy"]
    write_csv(folder / "people.csv", ["path", "identity", "modality", "role", *points], rows)
    return folder / "people.csv"


def _run(command: list[str], manifest: Path) -> float:
    import sketchrec.training.experiment  # noqa: F401  (untimed, since a fixed cost flatters the ratio)

    os.environ["SKETCHREC_CACHE"] = str(manifest.with_name("cache"))
    options = ["--manifest", str(manifest), "--out", str(manifest.with_name(command[0]))]
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        if cli.main([*command, *options, "--preset", "small"]):
            raise RuntimeError(f"sketchrec {command[0]} failed")
    return time.perf_counter() - start
