"""sketchrec synthesize"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tyro import MISSING
from tyro.conf import Positional

from sketchrec.cli.parsing import parse
from sketchrec.cli.sketches import fail_if_any, sketch_files, warn_of_doubt
from sketchrec.errors import SketchrecError, printable


@dataclass(frozen=True)
class Synthesize:
    """Make a photo from each sketch, and a grid of them all."""

    sketches: Positional[tuple[str, ...]] = ()
    """Image files, or folders of them."""
    model: Path = MISSING
    """A model.safetensors with a generator."""
    out: Path = MISSING
    """The folder for each <stem>.png and for grid.png."""
    paste_back: bool = False
    """Save each sketch at its own size, with the photo over its face, in place of the crop."""
    device: str = "auto"
    """auto, cuda, cuda:N, mps or cpu."""


def main(arguments: Sequence[str]) -> None:
    options = parse("synthesize", Synthesize(), arguments)
    sketches = list(dict.fromkeys(map(Path, sketch_files(options.sketches))))

    from sketchrec.matching.model import Model
    from sketchrec.matching.synthesis import synthesize_files

    model = Model(options.model, options.device)
    made = synthesize_files(model, sketches, options.out, options.paste_back)
    errors = []
    for sketch, photo in zip(sketches, made, strict=True):
        if isinstance(photo, SketchrecError):
            errors.append(photo)
        else:
            warn_of_doubt(str(sketch), photo.doubt)
            print(printable(f"{sketch} -> {photo.path}"), flush=True)
    fail_if_any(errors)
