"""What an index keeps of a face: one row, at the same place in each of four flat files."""

import io
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from sketchrec.errors import SketchrecError
from sketchrec.indexing.nearest import quantise
from sketchrec.runtime.storage import checksum, sync_file

THUMBNAIL_SIDE, THUMBNAIL_BYTES = 112, 4096
CHUNK_BYTES = 4 << 20
EMBEDDING, CODES, THUMBNAIL = range(3)  # a row's three checksums. CODES covers the step too


class DamagedIndexError(SketchrecError):
    def __init__(self, folder: Path, fault: str) -> None:
        super().__init__(
            f"{folder} is damaged: {fault}. To repair it, run: sketchrec index --out {folder}"
        )


class Rows(NamedTuple):
    embeddings: np.ndarray  # float32 (N, D)
    codes: np.ndarray  # int8 (N, D): the embeddings, rounded for a quick scan
    steps: np.ndarray  # float32 (N,): what a code of 1 stands for
    thumbnails: np.ndarray  # uint8 (N, THUMBNAIL_BYTES): a JPEG, then zeros

    def checksums(self) -> np.ndarray:
        """uint64 (N, 3), in the order EMBEDDING, CODES, THUMBNAIL."""
        codes = code_checksums(self.codes, self.steps)
        return np.stack([row_checksums(self.embeddings), codes, row_checksums(self.thumbnails)], 1)


def row_checksums(array: np.ndarray) -> np.ndarray:
    return np.fromiter(map(checksum, np.ascontiguousarray(array)), "<u8", len(array))


def code_checksums(codes: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return row_checksums(codes) ^ steps.view("<u4")


def make_rows(embeddings: np.ndarray, crops: Sequence[np.ndarray]) -> Rows:
    embeddings = embeddings.astype("<f4")
    return Rows(embeddings, *quantise(embeddings), np.array([thumbnail(crop) for crop in crops]))


def thumbnail(crop: np.ndarray) -> np.ndarray:
    image = Image.fromarray(crop)
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    for quality in (85, 70, 50, 20, 5):  # at the last, even noise fits
        image.save(buffer := io.BytesIO(), "JPEG", quality=quality, optimize=True)
        if buffer.tell() <= THUMBNAIL_BYTES:
            break
    return np.frombuffer(buffer.getvalue().ljust(THUMBNAIL_BYTES, b"\0"), np.uint8)


def sound_parts(rows: Rows) -> np.ndarray:
    """bool (N, 3): which parts look whole, for format version 1, which had no checksums.

    An embedding has length 1 (or 0, for a blank picture), its codes are its rounded values, and
    a JPEG has known first and last bytes.
    """
    with np.errstate(all="ignore"):
        codes, steps = quantise(rows.embeddings)
        lengths = np.linalg.norm(rows.embeddings, axis=1)
        decoded_lengths = np.linalg.norm(rows.codes * rows.steps[:, None], axis=1)
    unit = np.abs(lengths - 1) < 1e-4
    agree = (codes == rows.codes).all(axis=1) & (steps == rows.steps) & (unit | (lengths == 0))
    jpegs = (row.tobytes().rstrip(b"\0") for row in rows.thumbnails)
    framed = [jpeg[:2] + jpeg[-2:] == b"\xff\xd8\xff\xd9" for jpeg in jpegs]
    return np.stack(
        [agree | unit, agree | (~unit & (np.abs(decoded_lengths - 1) < 0.02)), framed], 1
    )


class RowFiles:
    """The catalogue says how many rows count. Any beyond those are left by a killed process."""

    def __init__(self, folder: Path, dimensions: int) -> None:
        self.folder, vector = folder, (dimensions,)
        layouts = [("<f4", vector), ("i1", vector), ("<f4", ()), ("u1", (THUMBNAIL_BYTES,))]
        paths = (folder / f"{name}.bin" for name in Rows._fields)
        self.files = {path: np.dtype(layout) for path, layout in zip(paths, layouts, strict=True)}

    def map(self, count: int) -> Rows:
        for path in self._shorter_than(count):
            raise DamagedIndexError(self.folder, f"{path.name} is missing or cut short")
        return Rows(*(np.asarray(np.memmap(*f, "r", shape=count)) for f in self.files.items()))

    def read(self, start: int, count: int = 1) -> Rows:
        files = self.files.items()
        return Rows(*(np.fromfile(f, row, count, offset=start * row.itemsize) for f, row in files))

    def chunks(self, count: int) -> Iterator[Rows]:
        """The first `count` rows, a few megabytes at a time."""
        step = math.ceil(CHUNK_BYTES / sum(row.itemsize for row in self.files.values()))
        return (self.read(start, min(step, count - start)) for start in range(0, count, step))

    def thumbnails(self, rows: Sequence[int]) -> np.ndarray:
        """Read, since touching a mapped page would pull in megabytes of its neighbours."""
        *_, path = self.files
        found = np.zeros((len(rows), THUMBNAIL_BYTES), np.uint8)
        with path.open("rb", buffering=0) as file:
            for row, place in zip(rows, found, strict=True):
                file.seek(row * THUMBNAIL_BYTES)
                file.readinto(place.data)
        return found

    def write(self, start: int, rows: Rows, sync: bool = True) -> None:
        for (path, row), values in zip(self.files.items(), rows, strict=True):
            path.touch(0o600)
            with path.open("r+b") as file:
                file.seek(start * row.itemsize)
                file.write(values.astype(row.base, copy=False).tobytes())
                if sync:
                    sync_file(file)

    def copy(self, moves: Sequence[tuple[int, int]]) -> None:
        """Overwrite rows with others, each given as (from, to)."""
        for path, row in self.files.items():
            with path.open("r+b") as file:
                for source, target in moves:
                    file.seek(source * row.itemsize)
                    content = file.read(row.itemsize)
                    file.seek(target * row.itemsize)
                    file.write(content)
                sync_file(file)

    def pad(self, count: int) -> None:
        """Fill missing or short files with zeros, which are then repaired like any other damage."""
        for path in self._shorter_than(count):
            path.touch(0o600)
            os.truncate(path, count * self.files[path].itemsize)

    def truncate(self, count: int) -> None:
        """Erase all rows past the first `count`."""
        for path, row in self.files.items():
            if path.exists() and path.stat().st_size > count * row.itemsize:
                try:
                    os.truncate(path, count * row.itemsize)
                except OSError:  # Windows refuses while any search has the file mapped
                    _zero_from(path, count * row.itemsize)

    def _shorter_than(self, count: int) -> Iterator[Path]:
        for path, row in self.files.items():
            if (path.stat().st_size if path.is_file() else 0) < count * row.itemsize:
                yield path


def _zero_from(path: Path, start: int) -> None:
    end = path.stat().st_size
    with path.open("r+b") as file:
        file.seek(start)
        for place in range(start, end, CHUNK_BYTES):
            file.write(bytes(min(CHUNK_BYTES, end - place)))
        sync_file(file)
