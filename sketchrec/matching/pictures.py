"""Pictures for the user to keep. Each is signed, so that an index never takes it for a photo."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from sketchrec.data.image_formats import SOFTWARE
from sketchrec.runtime.outputs import write_output
from sketchrec.runtime.storage import png_bytes

GAP, LINE = 6, 15  # pixels

Tile = tuple[Image.Image, str]  # with its caption


def save_picture(path: Path, image: Image.Image, description: str) -> None:
    write_output(path, png_bytes(image, Software=SOFTWARE, Description=description))


def sheet(rows: Sequence[Sequence[Tile]], side: int, footer: str = "") -> Image.Image:
    """Rows of square tiles over their captions, on white."""
    font = ImageFont.load_default(12)
    lines = max(len(caption.splitlines()) for row in rows for _, caption in row)
    across, down = side + GAP, side + GAP + lines * LINE
    notes = footer.splitlines()
    width = max([across * max(map(len, rows)), *(int(font.getlength(n)) + GAP for n in notes)])
    page = Image.new("RGB", (GAP + width, GAP + down * len(rows) + LINE * len(notes)), "white")
    draw = ImageDraw.Draw(page)
    for y, row in enumerate(rows):
        for x, (image, caption) in enumerate(row):
            left, top = GAP + x * across, GAP + y * down
            page.paste(image.resize((side, side), Image.Resampling.BICUBIC), (left, top))
            for number, line in enumerate(caption.splitlines()):
                while font.getlength(line) > side - GAP:  # a path's end says the most
                    line = "..." + line[4:]
                draw.text((left, top + side + number * LINE), line, "black", font)
    for number, note in enumerate(notes):
        draw.text((GAP, down * len(rows) + number * LINE + GAP // 2), note, "black", font)
    return page
