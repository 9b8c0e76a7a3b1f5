"""Landmarks and crops on disk, under the hash of their image file's content."""

import contextlib
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sketchrec.faces import ALIGNMENT_VERSION, DETECTION_VERSION
from sketchrec.faces.face import Face
from sketchrec.runtime.storage import cache_folder, checksum, digest, write_bytes

CHECKSUM_BYTES = 8
OURS = ("faces-v", "demo-")  # how the names of our folders in the cache begin


class Record(NamedTuple):
    """What is known of a picture, whatever the crop's size."""

    face: Face
    thumbnail: bytes  # the grey pixels of the whole picture, by which its copies are found


class Cache:
    """An entry that is absent or damaged reads as None, so that it is made again.

    `inputs` is anything besides the picture that the face depends on, such as given landmarks.
    """

    def __init__(self, size: int, margin: float) -> None:
        self.size, self.margin = size, margin
        self.folder = cache_folder() / f"faces-v{ALIGNMENT_VERSION}.{DETECTION_VERSION}"
        _make_private(self.folder)

    def record(self, content: str, inputs: object) -> Record | None:
        if (text := _read(self._entry("json", content, inputs))) is None:
            return None
        fields = json.loads(text)
        thumbnail = bytes.fromhex(fields.pop("thumbnail"))
        return Record(Face(np.array(fields.pop("landmarks")), **fields), thumbnail)

    def keep_record(self, content: str, inputs: object, record: Record) -> None:
        face, thumbnail = record
        fields = vars(face) | {"landmarks": face.landmarks.tolist(), "thumbnail": thumbnail.hex()}
        _write(self._entry("json", content, inputs), json.dumps(fields).encode())

    def crop(self, content: str, face: Face) -> np.ndarray | None:
        if (pixels := _read(self._crop_entry(content, face))) is None:
            return None
        return np.frombuffer(pixels, np.uint8).reshape(self.size, self.size, 3)

    def keep_crop(self, content: str, face: Face, crop: np.ndarray) -> None:
        _write(self._crop_entry(content, face), crop.tobytes())

    def _crop_entry(self, content: str, face: Face) -> Path:
        """Bare pixels: parsing a header would take longer than reading them."""
        return self._entry("rgb", content, face.landmarks.tobytes().hex(), self.size, self.margin)

    def _entry(self, suffix: str, *inputs: object) -> Path:
        key = digest(*inputs)
        return self.folder / f"{key[:2]}/{key[2:32]}.{suffix}"


def _make_private(folder: Path) -> None:
    """Only their owner may open the folders of faces, those of earlier releases included."""
    root = folder.parent
    with contextlib.suppress(OSError):  # if the cache cannot be written, writing to it says so
        folder.mkdir(0o700, parents=True, exist_ok=True)
        for faces in root.glob("faces-v*"):
            faces.chmod(0o700)
        # SKETCHREC_CACHE may name a folder that other programs use too.
        if root.name == "sketchrec" or all(p.name.startswith(OURS) for p in root.iterdir()):
            root.chmod(0o700)


def _read(path: Path) -> bytearray | None:
    try:
        content = bytearray(path.read_bytes())
    except OSError:
        return None
    stored = content[-CHECKSUM_BYTES:]
    del content[-CHECKSUM_BYTES:]
    return content if stored == _checksum(content) else None


def _write(path: Path, content: bytes) -> None:
    write_bytes(path, content + _checksum(content), sync=False)


def _checksum(content: bytes | bytearray) -> bytes:
    return checksum(memoryview(content)).to_bytes(CHECKSUM_BYTES)
