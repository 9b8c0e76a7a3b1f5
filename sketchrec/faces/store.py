"""Aligned crops, made once and cached by the content of the image file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from sketchrec.data.image_formats import UnreadableImageError
from sketchrec.data.samples import Sample
from sketchrec.faces.batch import read_batches, read_picture
from sketchrec.faces.cache import Cache, Record
from sketchrec.faces.detect import find_faces
from sketchrec.faces.face import Face, given_face
from sketchrec.faces.paper import crop_face
from sketchrec.runtime.console import track
from sketchrec.runtime.storage import file_digest
from sketchrec.runtime.threads import in_threads

THUMBNAIL = 16  # pixels a side


class FaceStore:
    """Crops stay on disk and are read as needed, so memory does not grow with the dataset."""

    def __init__(self, size: int, margin: float) -> None:
        self.size, self.margin = size, margin
        self._cache = Cache(size, margin)
        self._digests: dict[Path, str] = {}
        self._records: dict[Sample, Record] = {}

    def digest(self, sample: Sample) -> str:
        if sample.path not in self._digests:
            try:
                self._digests[sample.path] = file_digest(sample.path)
            except OSError as error:
                raise UnreadableImageError(sample.path, str(error.strerror)) from error
        return self._digests[sample.path]

    def face(self, sample: Sample) -> Face:
        return self._record(sample).face

    def thumbnails(self, samples: Sequence[Sample]) -> torch.Tensor:
        """The whole pictures, not aligned, in grey: float (N, 16, 16)."""
        pixels = bytearray().join(self._record(sample).thumbnail for sample in samples)
        return torch.frombuffer(pixels, dtype=torch.uint8).view(-1, THUMBNAIL, THUMBNAIL).float()

    def crop(self, sample: Sample) -> np.ndarray:
        """uint8 (size, size, 3)."""
        return self._crops([sample])[0]

    def crops(self, samples: Sequence[Sample]) -> torch.Tensor:
        """uint8 (N, 3, size, size)."""
        return torch.from_numpy(np.stack(self._crops(samples))).permute(0, 3, 1, 2)

    def fill(self, samples: Sequence[Sample]) -> dict[Sample, str]:
        """Cache every crop. Returns the unreadable images, each with its cause."""
        missing = [sample for sample in samples if not self._is_cached(sample)]
        made = zip(track(missing, "Aligning faces"), self._make(missing), strict=True)
        return {s: str(crop) for s, crop in made if isinstance(crop, UnreadableImageError)}

    def _record(self, sample: Sample) -> Record:
        if sample not in self._records:
            self.crop(sample)
        return self._records[sample]

    def _crops(self, samples: Sequence[Sample]) -> list[np.ndarray]:
        crops = {s: crop for s in samples if (crop := self._cached_crop(s)) is not None}
        missing = [sample for sample in samples if sample not in crops]
        for sample, made in zip(missing, self._make(missing), strict=True):
            if isinstance(made, UnreadableImageError):
                raise made
            crops[sample] = made
        return [crops[sample] for sample in samples]

    def _is_cached(self, sample: Sample) -> bool:
        try:
            return self._cached_crop(sample) is not None
        except UnreadableImageError:
            return False

    def _cached_crop(self, sample: Sample) -> np.ndarray | None:
        face = self._known_face(sample)
        return self._cache.crop(self.digest(sample), face) if face else None

    def _known_face(self, sample: Sample) -> Face | None:
        if sample not in self._records:
            if (record := self._cache.record(*self._key(sample))) is None:
                return None
            self._records[sample] = record
        return self._records[sample].face

    def _key(self, sample: Sample) -> tuple[str, object]:
        return self.digest(sample), (sample.landmarks, sample.spare_landmarks)

    def _keep(self, sample: Sample, face: Face, image: Image.Image) -> None:
        small = image.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BOX).convert("L")
        self._records[sample] = Record(face, small.tobytes())
        self._cache.keep_record(*self._key(sample), self._records[sample])

    def _make(self, samples: Sequence[Sample]) -> Iterator[np.ndarray | UnreadableImageError]:
        """Align and cache each image, in order."""
        for batch in read_batches(samples, self._read) if samples else ():
            images = {sample: image for sample, image in batch if isinstance(image, Image.Image)}
            self._detect({s: image for s, image in images.items() if not self._known_face(s)})
            crops = dict(zip(images, in_threads(self._cut, images, images.values()), strict=True))
            for sample, image in batch:
                yield image if isinstance(image, UnreadableImageError) else crops[sample]

    def _read(self, sample: Sample) -> Image.Image:
        content, image = self.digest(sample), read_picture(sample.path)
        # Otherwise the cache would keep the new picture under the old content's name.
        if file_digest(sample.path) != content:
            raise UnreadableImageError(sample.path, "it changed while this command was running")
        if sample.landmarks and not self._known_face(sample):
            self._keep(sample, given_face(sample.landmarks, image, sample.path), image)
        return image

    def _detect(self, images: dict[Sample, Image.Image]) -> None:
        spares = [np.array(s.spare_landmarks) if s.spare_landmarks else None for s in images]
        for sample, face in zip(images, find_faces(list(images.values()), spares), strict=True):
            self._keep(sample, face, images[sample])

    def _cut(self, sample: Sample, image: Image.Image) -> np.ndarray:
        face = self._records[sample].face
        crop = crop_face(image, face, self.size, self.margin)
        self._cache.keep_crop(self.digest(sample), face, crop)
        return crop
