"""sketchrec prepare"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sketchrec.cli.parsing import parse
from sketchrec.config import Config, DataConfig, choose_preset
from sketchrec.errors import SketchrecError


@dataclass(frozen=True)
class Prepare:
    """Check and align the data, and draw a contact sheet of the doubtful faces."""

    preset: str | None = None
    """Gives the crops' size: paper (the default) or small."""
    size: int | None = None
    """The crop's side in pixels, in place of the preset's."""
    crop_margin: float | None = None
    """The crop's margin, in place of the preset's."""
    out: Path | None = None
    """Where the contact sheet goes. runs/<setting>, if not given."""
    export: Path | None = None
    """A new folder for the crops and a manifest of each fold."""
    dataset: DataConfig = field(default_factory=DataConfig)


def main(arguments: Sequence[str]) -> None:
    options = parse("prepare", Prepare(), arguments)
    crop = {"size": options.size, "crop_margin": options.crop_margin}
    given = {name: value for name, value in crop.items() if value is not None}
    config = Config.pick(Config.defaults(choose_preset(options.preset, options.dataset)) | given)

    from sketchrec.training.preparation import prepare

    findings = prepare(options.dataset, config, options.out, options.export)
    print(*findings.lines, *findings.faults or ["Ready to train."], sep="\n\n")
    if findings.faults:
        raise SketchrecError("The data is not ready: training would stop at the faults above.")
