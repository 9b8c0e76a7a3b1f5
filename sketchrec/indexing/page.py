"""Shortlists as one self-contained HTML page."""

import base64
import io
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image, ImageDraw

from sketchrec import __version__
from sketchrec.errors import printable
from sketchrec.faces.images import normalise_image, read_image, stretch_of
from sketchrec.indexing import display
from sketchrec.indexing.shortlist import Shortlist, Sketch
from sketchrec.matching.model import Model, as_source

TEMPLATE = Path(__file__).with_name("page.html")
SKETCH_SIDE = 400  # pixels


def as_page(folder: Path, model: Model, shortlists: Sequence[Shortlist]) -> bytes:
    template = jinja2.Template(TEMPLATE.read_text("utf-8"), autoescape=True)
    page = template.render(
        shortlists=shortlists,
        folder=folder,
        model=model,
        date=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %z"),
        version=__version__,
        legend=display.legend(model).splitlines(),
        display=display,
        printable=printable,
        data_uri=_data_uri,
        views=_views,
    )
    return page.encode("utf-8", "backslashreplace")


def _views(sketch: Sketch) -> dict[str, Any]:
    """The whole sketch with its landmarks marked, its aligned crop, and the landmarks as text."""
    source = as_source(sketch.picture)
    image = read_image(source) if isinstance(source, Path) else normalise_image(source)
    scale = SKETCH_SIDE / max(image.size)
    width, height = (max(1, round(side * scale)) for side in image.size)
    marked = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
    for x, y in sketch.landmarks * scale:
        ImageDraw.Draw(marked).ellipse((x - 8, y - 8, x + 8, y + 8), "#e0301e", "white", 2)
    in_file = sketch.landmarks / stretch_of(image)  # as --landmarks takes them
    return {
        "marked": _data_uri(_jpeg(marked)),
        "crop": _data_uri(_jpeg(Image.fromarray(sketch.crop))),
        "landmarks": ",".join(f"{value:.0f}" for value in np.ravel(in_file)),
    }


def _jpeg(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "JPEG", quality=90)
    return buffer.getvalue()


def _data_uri(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
