"""Measure the synthesized photos of a study's runs, and keep the figures with each run."""

from collections.abc import Sequence

from sketchrec.errors import SketchrecError
from sketchrec.evaluation.quality import QualityMeter, pair_files
from sketchrec.evaluation.scores import Scores
from sketchrec.runs.results import finished_runs
from sketchrec.runs.run import Run
from sketchrec.runs.study import Study
from sketchrec.runtime.console import say
from sketchrec.runtime.outputs import require_replaceable

REMEDY = (
    "To make them, delete the fold's scores.npz and repeat its training command. "
    "The saved model is scored again, not retrained."
)


def measure_runs(study: Study, only: str | None, folds: Sequence[int], meter: QualityMeter) -> None:
    """Measure every method's finished runs, or `only` one's. No `folds` means all of them."""
    runs = [run for runs in finished_runs(study, only).values() for run in runs]
    runs = [run for run in runs if run.fold in (folds or [run.fold]) and run.grid.exists()]
    if not runs:
        raise SketchrecError(f"No chosen run in {study.folder} has synthesized photos.")
    if old := [run for run in runs if not run.fake_photos.exists()]:
        raise SketchrecError(f"{old[0].folder} did not keep its synthesized photos. {REMEDY}")
    require_replaceable([*study.outputs(study.runs()), *(run.quality for run in runs)])
    for run in runs:
        say(f"Measuring {run.folder}")
        _measure(run, meter)


def _measure(run: Run, meter: QualityMeter) -> None:
    pairs = pair_files(run.real_photos, run.fake_photos)
    people = Scores.load(run.scores).probe_identity.tolist()
    if len(pairs) != len(people):
        raise SketchrecError(
            f"{run.fake_photos} has {len(pairs):,} photos for {len(people):,} probes. {REMEDY}"
        )
    run.add_quality(meter.measure(pairs, people, run.read_config()["recipe"]["crop_margin"]))
