"""Self-contained HTML pages, from the templates in this folder. A user's text stays text."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from sketchrec import __version__
from sketchrec.data.image_formats import sign

TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True
)


def render(template: str, **values: Any) -> bytes:
    page = TEMPLATES.get_template(template).render(version=__version__, **values)
    return page.encode("utf-8", "backslashreplace")


def embed(picture: bytes) -> str:
    """A PNG or JPEG file's content, as an address for <img src>."""
    kind = "png" if picture.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"


def as_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    sign(image.convert("RGB")).save(buffer, "JPEG", quality=90, subsampling=0)
    return buffer.getvalue()
