"""Atomic writes and versioned formats. Every file that the package writes goes through here."""

import contextlib
import csv
import hashlib
import io
import json
import os
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import safetensors
import xxhash
from PIL import Image, PngImagePlugin

from sketchrec.errors import SketchrecError

if TYPE_CHECKING:
    import numpy as np

PARTIAL = ".partial"
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_bytes(path: Path, content: bytes, *, sync: bool = True) -> None:
    """Replace `path` whole or not at all. `sync` makes that hold across a power cut too."""
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with writing(path):
            with partial.open("wb") as file:
                file.write(content)
                if sync:
                    sync_file(file)
            partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def sync_file(file: IO[bytes]) -> None:
    """Flush `file` to permanent storage. On macOS, fsync alone leaves it in the drive's cache."""
    file.flush()
    if sys.platform == "darwin":
        import fcntl

        with contextlib.suppress(OSError):  # network file systems do not support it
            fcntl.fcntl(file, fcntl.F_FULLFSYNC)
            return
    os.fsync(file.fileno())


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Make the file's folder, and turn a failure to write into a message."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise SketchrecError(
            f"Cannot write {path}: {error.strerror}. What was saved before is intact: "
            "fix this, then run the same command again."
        ) from error


def write_json(path: Path, content: Any, *, sync: bool = True) -> None:
    write_bytes(path, (json.dumps(content, indent=2) + "\n").encode(), sync=sync)


def write_png(path: Path, image: Image.Image, *, sync: bool = True) -> None:
    write_bytes(path, png_bytes(image), sync=sync)


def png_bytes(image: Image.Image, **texts: str) -> bytes:
    buffer, info = io.BytesIO(), PngImagePlugin.PngInfo()
    for key, text in texts.items():
        info.add_text(key, text)
    image.save(buffer, "PNG", compress_level=3, pnginfo=info)
    return buffer.getvalue()


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_bytes(path, csv_bytes(header, rows))


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """A table in which no text cell opens as a spreadsheet formula."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows([_as_text(cell) for cell in row] for row in (header, *rows))
    return buffer.getvalue().encode("utf-8-sig", "backslashreplace")


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


def parse_versioned(text: str | bytes, kind: str, version: int, path: Path) -> dict[str, Any]:
    """The JSON record in `text`, if it is of this `format`, at `version` or an earlier one."""
    try:
        record = json.loads(text)
        found_kind, found_version = record["format"], record["version"]
    except (ValueError, KeyError, TypeError):  # fmt: skip
        found_kind = found_version = None
    if found_kind != kind:
        raise _damaged(path, kind)
    require_version(found_version, version, path)
    return record


@contextlib.contextmanager
def open_tensors(
    path: Path, kind: str, version: int, framework: str
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """An open safetensors file, and the versioned record in its header."""
    if not path.is_file():
        raise SketchrecError(f"{path} is not a file. Give a run's .safetensors file.")
    try:
        with safetensors.safe_open(path, framework) as file:
            header = (file.metadata() or {}).get("sketchrec", "")
            yield file, parse_versioned(header, kind, version, path)
    except safetensors.SafetensorError as error:
        raise _damaged(path, kind) from error


def _damaged(path: Path, kind: str) -> SketchrecError:
    return SketchrecError(f"{path} is damaged, or is not a {kind} file.")


def require_version(found: object, latest: int, path: Path) -> None:
    if found not in range(1, latest + 1):
        raise SketchrecError(
            f"{path} has format version {found}, and this release reads up to {latest}. "
            "Upgrade sketchrec."
        )


def checksum(data: bytes | memoryview | np.ndarray) -> int:
    """A 64-bit XXH3 hash, stored beside data to notice damage. An array must be contiguous.

    It is about as fast as reading memory. To identify a file, use `file_digest`.
    """
    return xxhash.xxh3_64_intdigest(data)  # type: ignore[arg-type]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(*parts: object) -> str:
    """A SHA-256 of JSON values: the same on any machine and library version."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def cache_folder() -> Path:
    return Path(os.environ.get("SKETCHREC_CACHE") or Path.home() / ".cache" / "sketchrec")
