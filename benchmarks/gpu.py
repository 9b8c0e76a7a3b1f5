"""The checks that need an NVIDIA GPU: the `paper` step's speed and profile, and whole schedules.

The runs go to runs/gpu, and resume if they are stopped. Look at the grids, the loss curves and
the validation people's CMC in its report.html.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

import sketchrec
from benchmarks.eager import EAGER
from benchmarks.measure import COMPARED, compared, measure
from benchmarks.train_step import seconds_a_step
from sketchrec.errors import SketchrecError
from sketchrec.reporting.formats import Table
from sketchrec.reporting.tables import as_text
from sketchrec.runtime.storage import write_bytes

OUT = Path("runs/gpu")
METHODS = ("proposed", "baseline", "wo-spt", "plus", "fusion")
PROFILE_ROWS = 40


def main(data: Path) -> Table:
    if not torch.cuda.is_available():
        raise SketchrecError("The benchmark gpu needs an NVIDIA GPU, and torch finds none.")
    table = check("paper", METHODS, setting="fs2k", data=data, distractors="none")
    return replace(table, note=f"On one {torch.cuda.get_device_name()}.")


def check(preset: str, methods: tuple[str, ...], **options: Any) -> Table:
    """Time and profile the step. Then train a fold of each method, and score validation people."""
    ours, eager = (measure(seconds_a_step, preset, eager) for eager in (False, True))
    rows = [compared("a warm step of proposed", ours, EAGER, eager)]
    measure(_write_profile, preset, (OUT / "profile.txt").absolute())
    results = sketchrec.train(
        preset=preset, method=methods, folds=1, validate=True, out=OUT, **options
    )
    print(as_text([result.summary for result in results.values()]))
    return Table(f"The {preset} preset", COMPARED, rows)


def _write_profile(preset: str, path: Path) -> float:
    """The costliest operators. The first steps, in which cuDNN tunes itself, are among them."""
    with torch.profiler.profile() as profile:
        seconds_a_step(preset, eager=False)
    order = "self_device_time_total" if torch.cuda.is_available() else "self_cpu_time_total"
    write_bytes(path, profile.key_averages().table(order, PROFILE_ROWS).encode())
    return 0
