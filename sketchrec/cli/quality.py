"""sketchrec quality"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tyro.conf import Positional

from sketchrec.cli.parsing import parse
from sketchrec.errors import SketchrecError
from sketchrec.runtime.console import say

if TYPE_CHECKING:
    from sketchrec.evaluation.quality import QualityMeter


@dataclass(frozen=True)
class Quality:
    """Measure synthesized photos against real ones: a study's, or those in any two folders."""

    run: Positional[Path | None] = None
    """A study's folder, or one method's within it. The figures are kept, and join its report."""
    real: Path | None = None
    """In place of a study: a folder of real photos."""
    fake: Path | None = None
    """The folder of synthesized photos, named as those in --real."""
    measures: tuple[str, ...] = ("psnr", "ssim", "fsim", "lpips", "distances")
    """What to compute. distances are the Fréchet and kernel distances of DINOv2's features."""
    face_model: str | None = None
    """Also give rank-1 by this face model. It should have taken no part in training."""
    folds: tuple[int, ...] = ()
    """Only these folds of the study."""
    device: str = "auto"
    """auto, cuda, cuda:N, mps or cpu."""


def main(arguments: Sequence[str]) -> None:
    options = parse("quality", Quality(), arguments)
    folders = bool(options.real and options.fake and not (options.run or options.folds))
    if not folders and (options.real or options.fake or not options.run):
        raise SketchrecError("Give a study's folder, or else --real and --fake.")

    from sketchrec.evaluation.quality import QualityMeter, pair_files
    from sketchrec.runtime.device import find_device

    device = find_device(options.device)
    meter = QualityMeter(options.measures, options.face_model, device)
    if options.real and options.fake:
        print(json.dumps(meter.measure(pair_files(options.real, options.fake))))
    elif options.run:
        _measure_study(options.run, options.folds, meter)


def _measure_study(folder: Path, folds: Sequence[int], meter: QualityMeter) -> None:
    from sketchrec.reporting.report import write_report
    from sketchrec.reporting.tables import Tables
    from sketchrec.runs.quality import measure_runs
    from sketchrec.runs.results import locate

    study, only = locate(folder)
    measure_runs(study, only, folds, meter)
    table = Tables([result.summary for result in write_report(study)]).synthesis()
    print(table, table.note, sep="\n")
    say(f"Report: {study.folder / 'report.html'}")
