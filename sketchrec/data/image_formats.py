"""The one rule for which files are pictures, and how their pages are opened."""

import bz2
import contextlib
import functools
import io
import os
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from sketchrec.errors import SketchrecError
from sketchrec.runtime.shared_settings import without_warnings

MAX_PIXELS = 150_000_000
MAX_PAGES = 1000
MAX_UNPACKED_BYTES = 512 << 20
TOO_LARGE = f"too large: the limit is {MAX_PIXELS // 1_000_000} megapixels"
SOFTWARE = "sketchrec"  # the PNG text or EXIF tag `Software` of the pictures that we make
OWN_PICTURE = "sketchrec made this picture: it is not a real photo or sketch"
NOT_A_PICTURE = "not an image in a known format"
HEIF_NOT_INSTALLED = "a HEIC file, which needs the heif extra: pip install pillow-heif"
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
AR_SHAPE = (3, 576, 768)

# Every format that Pillow decodes by itself, with its suffixes. Left out are those that it
# hands to another program (EPS, WMF), that can wrap those (IPTC), or that it only identifies.
FORMATS = {
    "JPEG": ".jpg .jpeg .jpe .jfif .mpo", "PNG": ".png .apng", "TIFF": ".tif .tiff",
    "BMP": ".bmp", "PPM": ".ppm .pgm .pbm .pnm", "GIF": ".gif", "WEBP": ".webp",
    "AVIF": ".avif .avifs", "HEIF": ".heic .heif .hif", "PSD": ".psd", "QOI": ".qoi",
    "JPEG2000": ".jp2 .j2k .j2c .jpc .jpf .jpx", "PCX": ".pcx", "DCX": ".dcx", "DIB": ".dib",
    "SGI": ".sgi", "SUN": ".ras", "DDS": ".dds", "ICO": ".ico", "CUR": ".cur", "ICNS": ".icns",
    "XBM": ".xbm", "XPM": ".xpm", "MSP": ".msp", "PIXAR": ".pxr", "FITS": ".fits", "BLP": ".blp",
    "FLI": ".fli .flc", "FTEX": ".ftc .ftu", "GBR": "", "MCIDAS": "", "XVTHUMB": "",
    # These have no signature, so they are tried last.
    "TGA": ".tga", "PCD": ".pcd", "IM": ".im", "IMT": "", "SPIDER": "",
}  # fmt: skip
SUFFIXES = (*" ".join(FORMATS.values()).split(), ".raw", ".ppm.bz2")
# In the other formats, further frames are an animation, layers, previews or depth maps.
PAGED_FORMATS = ("TIFF", "DCX", "HEIF")
# Files that hold pictures which we cannot decode. Many RAW files open as a TIFF, but as a preview.
UNSUPPORTED = {
    "a PDF file": (".pdf",),
    "a camera's RAW file": (
        ".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".orf", ".raf", ".rw2", ".pef",
        ".srw",
    ),
    "a vector drawing": (".eps", ".ps", ".ai", ".svg", ".wmf", ".emf"),
    "a JPEG XL file": (".jxl",),
}  # fmt: skip


class UnreadableImageError(SketchrecError):
    def __init__(self, name: Path | str, cause: str) -> None:
        super().__init__(f"{name}: {cause}")
        self.cause = cause


def why_not_a_picture(path: Path | str) -> str:
    """Empty if the file is a picture, else the cause to show beside its name.

    A file with a picture's suffix counts without being opened, so a large folder is quick.
    If it is damaged, reading it gives that cause. Any other file is judged by its content.
    """
    if os.fspath(path).lower().endswith(SUFFIXES):
        return ""
    if os.fspath(path).lower().endswith(".bz2"):
        return NOT_A_PICTURE
    try:
        with open_picture(Path(path)):
            return ""
    except UnreadableImageError as error:
        return error.cause


def is_own_picture(path: Path | str) -> bool:
    """Whether sketchrec made it: a synthesized photo, a grid or a sheet. Reads only the header."""
    try:
        with open_picture(Path(path)) as image:
            return is_signed(image)
    except UnreadableImageError:
        return False


def sign(image: Image.Image) -> Image.Image:
    """Mark the image as ours, in memory and in any file with EXIF that its `save` writes."""
    exif = Image.Exif()
    image.info["Software"] = exif[ExifTags.Base.Software] = SOFTWARE
    image.encoderinfo = {"exif": exif.tobytes()}
    return image


def is_signed(image: Image.Image) -> bool:
    has_tags = "exif" in image.info or image.format == "TIFF"  # else getexif would decode a PNG
    tags: Mapping[int, object] = image.getexif() if has_tags else {}
    return SOFTWARE in (image.info.get("Software"), tags.get(ExifTags.Base.Software))


@contextlib.contextmanager
def open_picture(path: Path) -> Iterator[Image.Image]:
    """The file at its first page, not yet decoded. Its content decides the format."""
    with named_errors(path):
        if path.stat().st_size == 0 or not path.is_file():  # reading a pipe would never end
            cause = "the file is empty" if path.is_file() else "not a regular file"
            raise UnreadableImageError(path, cause)
        suffix = path.suffix.lower()
        for kind, suffixes in UNSUPPORTED.items():
            if suffix in suffixes:
                raise UnreadableImageError(path, f"{kind}: save its pictures as PNG or JPEG")
        if suffix == ".raw":
            yield _read_ar_raw(path)
            return
        with _unpack(path) if suffix == ".bz2" else path.open("rb") as file:
            yield _identify(file, path)


def page_frames(image: Image.Image, name: Path | str) -> list[int]:
    """For a newly opened file, the frame to `seek` for each page. The main picture is first."""
    frames = [main := image.tell()]
    if image.format not in PAGED_FORMATS:
        return frames
    for frame in range(MAX_PAGES + 1):
        try:
            image.seek(frame)
        except EOFError:
            return frames
        # TIFF's NewSubfileType marks a reduced copy (1) or a transparency mask (4).
        if frame != main and not getattr(image, "tag_v2", {}).get(254, 0) & 5:
            frames.append(frame)
    raise UnreadableImageError(name, f"too many pages: the limit is {MAX_PAGES:,}")


@contextlib.contextmanager
def named_errors(name: Path | str) -> Iterator[None]:
    """Turn what the decoders raise into an error that names the file and the cause."""
    try:
        # Our own size limit replaces Pillow's warning.
        with without_warnings:
            yield
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(name, TOO_LARGE) from error
    except UnidentifiedImageError as error:
        hint = ", or truncated" if os.fspath(name).lower().endswith(SUFFIXES) else ""
        raise UnreadableImageError(name, NOT_A_PICTURE + hint) from error
    except (
        OSError, ValueError, EOFError, SyntaxError, RuntimeError, LookupError, TypeError,
        struct.error, ImageCms.PyCMSError,
    ) as error:  # fmt: skip
        cause = getattr(error, "strerror", None) or f"truncated or damaged ({error})"
        raise UnreadableImageError(name, cause) from error


def _identify(file: IO[bytes], path: Path) -> Image.Image:
    try:
        return Image.open(file, formats=["JPEG", "PNG"])  # these need no further imports
    except UnidentifiedImageError:
        file.seek(0)
        header = file.read(12)
    is_heif = header[4:8] == b"ftyp" and header[8:] in HEIF_BRANDS
    try:
        return Image.open(file, formats=_installed_formats())
    except UnidentifiedImageError:
        if is_heif and "HEIF" not in _installed_formats():
            raise UnreadableImageError(path, HEIF_NOT_INSTALLED) from None
        raise


@functools.cache
def _installed_formats() -> list[str]:
    Image.init()
    with contextlib.suppress(ImportError):  # the heif extra is optional
        import pillow_heif

        pillow_heif.register_heif_opener()
    return [name for name in FORMATS if name in Image.OPEN]


def _unpack(path: Path) -> io.BytesIO:
    with bz2.open(path) as file:
        content = file.read(MAX_UNPACKED_BYTES + 1)
    if len(content) > MAX_UNPACKED_BYTES:
        raise UnreadableImageError(path, f"too large: over {MAX_UNPACKED_BYTES >> 20} MB unpacked")
    return io.BytesIO(content)


def _read_ar_raw(path: Path) -> Image.Image:
    if path.stat().st_size != np.prod(AR_SHAPE):
        raise UnreadableImageError(path, "truncated, or not AR's raw format (768x576 planar RGB)")
    return Image.fromarray(np.fromfile(path, np.uint8).reshape(AR_SHAPE).transpose(1, 2, 0))
