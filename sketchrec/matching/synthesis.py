"""A folder of synthesized photos, and their grid."""

import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from sketchrec.errors import SketchrecError
from sketchrec.matching.model import Model
from sketchrec.matching.pictures import Tile, save_picture, sheet
from sketchrec.runtime.outputs import require_replaceable

GRID, GRID_COLUMNS, GRID_SKETCHES = "grid", 10, 100
DESCRIPTION = "Synthesized from a sketch: a guess, not a photograph."


class Synthesized(NamedTuple):
    path: Path
    doubt: str  # about the sketch's alignment


def synthesize_files(
    model: Model, sketches: Sequence[Path], folder: Path, paste_back: bool = False
) -> Iterator[Synthesized | SketchrecError]:
    """Write <stem>.png for each sketch, in order, and last the grid of the aligned faces."""
    paths, grid = [folder / f"{name}.png" for name in _names(sketches)], folder / f"{GRID}.png"
    require_replaceable([*paths, grid], sketches)
    pairs: list[tuple[Tile, Tile]] = []
    for sketch, path, aligned in zip(sketches, paths, model.align(sketches), strict=True):
        if isinstance(aligned, SketchrecError):
            yield aligned
            continue
        photo = model.synthesize_crop(aligned.crop)
        saved = model.paste_back(photo, sketch, aligned) if paste_back else photo
        save_picture(path, saved, DESCRIPTION)
        if len(pairs) < GRID_SKETCHES:
            pairs.append(((Image.fromarray(aligned.crop), ""), (photo, "")))
        yield Synthesized(path, aligned.face.doubt)
    if pairs:
        bands = (pairs[i : i + GRID_COLUMNS] for i in range(0, len(pairs), GRID_COLUMNS))
        rows = [row for band in bands for row in zip(*band, strict=True)]
        save_picture(grid, sheet(rows, photo.width), DESCRIPTION)


def _names(sketches: Sequence[Path]) -> Iterator[str]:
    """Each sketch's stem; one that is taken, even in another letter case, gets -2, -3 and so on."""
    numbers = {GRID: itertools.count(2)}
    stems = {_fold(sketch.stem) for sketch in sketches}
    for sketch in sketches:
        if (key := _fold(sketch.stem)) in numbers:
            yield f"{sketch.stem}-{next(n for n in numbers[key] if f'{key}-{n}' not in stems)}"
        else:
            numbers[key] = itertools.count(2)
            yield sketch.stem


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
