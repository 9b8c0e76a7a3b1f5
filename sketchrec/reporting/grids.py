"""Faces in rows and columns: grids of synthesized photos, and the sheet of doubtful alignments."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sketchrec.data.image_formats import SOFTWARE
from sketchrec.errors import SketchrecError
from sketchrec.reporting.formats import one_line
from sketchrec.runtime.outputs import write_output
from sketchrec.runtime.storage import png_bytes

GAP = 2  # pixels between a grid's tiles
SHEET_TILE, SHEET_CAPTION, SHEET_COLUMNS = 128, 16, 10


class Grid(NamedTuple):
    labels: Sequence[str]
    rows: Sequence[Sequence[np.ndarray]]  # of square uint8 crops (size, size, 3)

    def tiles(self) -> Image.Image:
        """The crops alone, all at the size of the largest."""
        side = max(len(row[0]) for row in self.rows)
        step = side + GAP
        picture = Image.new(
            "RGB", (GAP + step * len(self.rows[0]), GAP + step * len(self.rows)), "white"
        )
        for y, row in enumerate(self.rows):
            for x, crop in enumerate(row):
                tile = Image.fromarray(crop).resize((side, side), Image.Resampling.BICUBIC)
                picture.paste(tile, (GAP + x * step, GAP + y * step))
        return picture

    def png(self) -> bytes:
        """With the labels on the left. The file says how wide they are, for `read_grid`."""
        tiles, labels = self.tiles(), list(map(one_line, self.labels))
        step = tiles.height // len(labels)
        font = ImageFont.load_default(max(11, step // 6))
        margin = 12 + int(max(map(font.getlength, labels)))
        picture = Image.new("RGB", (margin + tiles.width, tiles.height), "white")
        picture.paste(tiles, (margin, 0))
        for row, label in enumerate(labels):
            ImageDraw.Draw(picture).text(
                (margin - 4, (row + 0.5) * step), label, "black", font, "rm"
            )
        return png_bytes(picture, Software=SOFTWARE, Margin=str(margin))

    def write(self, stem: Path) -> bytes:
        """Write it as PNG and PDF. Returns the PNG."""
        from sketchrec.reporting import figures  # Matplotlib would delay the first training step

        pdf = figures.pdf_bytes(figures.grid_figure(self.tiles(), self.labels))
        write_output(stem.with_suffix(".pdf"), pdf)
        write_output(stem.with_suffix(".png"), picture := self.png())
        return picture


def read_grid(path: Path) -> Grid:
    """A run's grid.png. Those of sketchrec 0.2.0 have the same three rows, and no labels."""
    labels, content = ("photo", "synthesized", "sketch"), path.read_bytes()
    try:
        with Image.open(io.BytesIO(content)) as picture:
            pixels = np.asarray(picture.convert("RGB"))[
                GAP:, int(picture.info.get("Margin", 0)) + GAP :
            ]
        step = len(pixels) // len(labels)
        tiles = pixels.reshape(len(labels), step, -1, step, 3).swapaxes(1, 2)
    except (OSError, ValueError) as error:
        raise SketchrecError(f"{path} is damaged. Delete it to go on without it.") from error
    return Grid(labels, [list(row) for row in tiles[:, :, :-GAP, :-GAP]])


def compare_grids(grids: Mapping[str, Grid]) -> Grid:
    """Grids of the same people as one: the photos, a row for each method, and the sketches."""
    photos, _, sketches = max(
        (grid.rows for grid in grids.values()), key=lambda rows: len(rows[0][0])
    )
    return Grid(
        ["photo", *grids, "sketch"], [photos, *(g.rows[1] for g in grids.values()), sketches]
    )


def contact_sheet(
    crops: Sequence[np.ndarray], captions: Sequence[str], margin: float
) -> Image.Image:
    """Crops over their captions. Dots mark where alignment puts the five landmarks."""
    from sketchrec.faces.align import template_in_crop  # it imports torch, which a report need not

    side, step = SHEET_TILE, SHEET_TILE + SHEET_CAPTION
    rows = -(-len(crops) // SHEET_COLUMNS)
    sheet = Image.new("RGB", (side * min(len(crops), SHEET_COLUMNS), step * rows), "white")
    pen = ImageDraw.Draw(sheet)
    expected = template_in_crop(side, margin)
    for number, (crop, caption) in enumerate(zip(crops, captions, strict=True)):
        left, top = number % SHEET_COLUMNS * side, number // SHEET_COLUMNS * step
        sheet.paste(Image.fromarray(crop).resize((side, side)), (left, top))
        for x, y in expected + np.array([left, top]):
            pen.ellipse((x - 1.5, y - 1.5, x + 1.5, y + 1.5), "lime")
        pen.text((left + 2, top + side + 1), caption, "black")
    return sheet
