"""A whole `small` fold of `proposed` on fs2k, with its crops cached, against the eager yardstick.

It is timed from reading the setting to the report. SKETCHREC_STEPS shortens the training.
"""

import os
import tempfile
import time
from pathlib import Path

from benchmarks.eager import EAGER, side
from benchmarks.measure import COMPARED, compared, measure
from sketchrec.config import Config
from sketchrec.reporting.formats import Table
from sketchrec.training.experiment import run_experiment
from sketchrec.training.plan import make_plan

STEPS = int(os.environ.get("SKETCHREC_STEPS", Config.defaults("small")["schedule"]))


def seconds_a_fold(data: Path, method: str, eager: bool) -> float:
    options = {"setting": "fs2k", "data": data, "preset": "small", "folds": 1, "steps": STEPS}
    with side(eager) as hardware, tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        run_experiment(make_plan(options | {"method": method, "out": out}), hardware)
        return time.perf_counter() - start


def main(data: Path) -> Table:
    measure(seconds_a_fold, data, "hog", False)  # fills the cache of crops
    ours, eager = (measure(seconds_a_fold, data, "proposed", eager) for eager in (False, True))
    row = compared(f"{STEPS} steps, both scorings and the report", ours, EAGER, eager)
    return Table("A fold of proposed on fs2k, at small", COMPARED, [row])
