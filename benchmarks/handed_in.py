"""The ready-made models on FS2K's validation sketches, in the forms that people hand in."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from sketchrec import Model
from sketchrec.data.datasets.open_sets import read_fs2k
from sketchrec.data.root import DataRoot
from sketchrec.data.samples import sketches
from sketchrec.faces.images import read_image
from sketchrec.matching.named_models import READY_MADE
from sketchrec.reporting.formats import Table

LINES, INK = 16, (0.5, 0.6, 0.85)  # the ruling, and the share of each colour that it lets through
TIGHT = (0.23, 0.2, 0.77, 0.82)  # from the brow to the chin of a centred sketch


def faxed(sketch: Image.Image) -> Image.Image:
    fax = sketch.convert("L").resize((4 * sketch.width, 2 * sketch.height))
    fax.info["dpi"] = (200, 100)
    return fax


def ruled(sketch: Image.Image) -> Image.Image:
    pixels = np.array(sketch, float)
    pixels[4 :: sketch.height // LINES] *= INK
    return Image.fromarray(pixels.astype(np.uint8))


def tight(sketch: Image.Image) -> Image.Image:
    return sketch.crop(tuple(np.multiply(TIGHT, sketch.size * 2)))


FORMS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "clean": Image.Image.copy,
    "oblong pixels": faxed,
    "white on black": ImageOps.invert,
    "ruled": ruled,
    "tight": tight,
}


def main(data: Path) -> Table:
    fs2k = read_fs2k(DataRoot(data))
    drawn = [s for s in sketches(fs2k.samples) if s.identity in fs2k.validation]
    drawn = [sketch for sketch in drawn if sketch.drawn_from in fs2k.enrolled]
    everyone = np.arange(len(drawn))
    centred = np.flatnonzero([sketch.path.parent.name == "sketch1" for sketch in drawn])
    rows = []
    for name in READY_MADE:
        model, row = Model(name), [name]
        gallery = np.array([model.embed(s.drawn_from, "photo") for s in drawn if s.drawn_from])
        for change in FORMS.values():
            people = centred if change is tight else everyone
            probes = [model.embed(change(read_image(drawn[n].path)), "sketch") for n in people]
            row.append(f"{100 * np.mean((probes @ gallery.T).argmax(axis=1) == people):.1f}")
        rows.append(row)
    note = (
        f"Each of {len(drawn)} people has one photo, and the sketch that was drawn from it. "
        f"Only the {len(centred)} centred sketches are cut tightly."
    )
    return Table("Rank-1 in % of the ready-made models", ["model", *FORMS], rows, note)
