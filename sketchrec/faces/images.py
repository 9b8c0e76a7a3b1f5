"""Read an image file as an upright 8-bit RGB picture on white, with square pixels."""

import contextlib
import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms

from sketchrec.data.image_formats import (
    MAX_PIXELS,
    TOO_LARGE,
    UnreadableImageError,
    named_errors,
    open_picture,
)

MIN_SIDE = 32
# A pixel's height over its width. Less is rounding, and more is a mistake in the file's header.
OBLONG = (1.02, 4.5)
PALE = 215  # a picture with no darker grey level looks blank
STRETCH = "sketchrec stretch"  # a key of Image.info
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_image(path: Path, frame: int | None = None) -> Image.Image:
    """The picture in `path` at full size, or an error that names the file and the cause.

    `frame` is one of `image_formats.page_frames`. Without it, the first page is read.
    """
    with open_picture(path) as image:
        if frame is not None:
            image.seek(frame)
        return normalise_image(image, path)


def normalise_image(image: Image.Image, name: Path | str = "the image") -> Image.Image:
    """What `read_image` would give for this image's file. The original is left as it is."""
    with named_errors(name):
        size = f"{image.width}x{image.height} px"
        if image.width * image.height > MAX_PIXELS:
            raise UnreadableImageError(name, f"{size} is {TOO_LARGE}")
        if min(image.size) < MIN_SIDE:
            raise UnreadableImageError(name, f"{size} is too small: the least is {MIN_SIDE} a side")
        # Before loading, which turns a TIFF upright and deletes its orientation.
        lies_on_side = image.format == "TIFF" and _orientation(image) in (5, 6, 7, 8)
        image.load()
        if image.mode == "F" or (image.mode == "I" and image.format != "PPM"):
            raise UnreadableImageError(name, "signed or 32-bit samples: save it with 8 or 16 bits")
        upright, orientation = _to_rgb(image), _orientation(image)
        if orientation in UPRIGHT:
            # Not ImageOps.exif_transpose, which rewrites every tag and fails on a mistyped one.
            upright = upright.transpose(UPRIGHT[orientation])
            upright.info = {}  # or it would be turned again, if it came here a second time
        aspect = _pixel_aspect(image)
        if lies_on_side or orientation in (5, 6, 7, 8):
            aspect = 1 / aspect
        return upright if aspect == 1 else _with_square_pixels(upright, aspect)


def stretch_of(image: Image.Image) -> np.ndarray:
    """The factors (x, y) from a point in the file's own upright pixels to that point in `image`."""
    return np.array(image.info.get(STRETCH, (1.0, 1.0)))


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _pixel_aspect(image: Image.Image) -> float:
    """A stored pixel's height over its width. A fax at 204 by 98 dots an inch gives about 2."""
    exif = image.getexif()
    stated: list[Any] = [(exif.get(ExifTags.Base.XResolution), exif.get(ExifTags.Base.YResolution))]
    if image.format != "TIFF":  # whose `info` can be left over from another page
        stated += [image.info.get(key) for key in ("dpi", "jfif_density", "aspect", "resolution")]
    for resolution in stated:
        with contextlib.suppress(TypeError, ValueError, ZeroDivisionError):
            across, down = map(float, resolution)
            if OBLONG[0] < max(across / down, down / across) < OBLONG[1]:
                return across / down
    return 1


def _with_square_pixels(image: Image.Image, aspect: float) -> Image.Image:
    """The coarser direction is enlarged, unless that would pass the size limit."""
    stretch = np.array([max(1, 1 / aspect), max(1, aspect)])
    if (stretch * image.size).prod() > MAX_PIXELS:
        stretch /= stretch.max()
    width, height = (stretch * image.size).round().astype(int).tolist()
    square = image.resize((width, height), Image.Resampling.BICUBIC)
    square.info = {STRETCH: (width / image.width, height / image.height)}
    return square


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        image = _to_8_bits(image)
    profile = image.info.get("icc_profile") or b""
    if image.mode == "CMYK" and profile[16:20] == b"CMYK":  # converters leave RGB profiles behind
        screen = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB")  # type: ignore[return-value]
    if image.has_transparency_data:
        ink = image if image.mode == "RGBA" else image.convert("RGBA")
        image = _on_ground(ink, "white")
        if np.asarray(image.convert("L")).min() > PALE:  # white strokes, from an app's dark theme
            image = _on_ground(ink, "black")
    return image if image.mode == "RGB" else image.convert("RGB")


def _on_ground(ink: Image.Image, colour: str) -> Image.Image:
    ground = Image.new("RGB", ink.size, colour)
    ground.paste(ink, mask=ink)
    return ground


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips 16-bit grey at 255, which whitens the picture."""
    samples = np.asarray(image)
    # Scanners and scripts also keep 8, 10, 12 or 14 bits in a 16-bit file.
    bits = next(bits for bits in (8, 10, 12, 14, 16) if int(samples.max()) >> bits == 0)
    grey = (samples >> (bits - 8)).astype(np.uint8)
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0:
        grey = 255 - grey  # a WhiteIsZero TIFF, which Pillow turns round only up to 8 bits
    if "transparency" in image.info:
        grey[samples == image.info["transparency"]] = 255
    return Image.fromarray(grey)
