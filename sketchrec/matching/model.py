"""A model file at work on pictures. torch is imported only once a network is needed."""

from __future__ import annotations  # or inspect.signature would evaluate the lazy imports

import functools
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from sketchrec.data.image_formats import UnreadableImageError, sign
from sketchrec.data.samples import Modality
from sketchrec.errors import SketchrecError
from sketchrec.faces import NO_FACE
from sketchrec.matching.calibration import Calibration
from sketchrec.matching.named_models import find_model

if TYPE_CHECKING:
    from sketchrec.faces.batch import Aligned, Located
    from sketchrec.matching import model_file
    from sketchrec.matching.embedding import CropEmbedder

type Location = str | os.PathLike[str]
type Picture = Location | Image.Image | np.ndarray
DEFAULT_MODEL = "fusion"  # of a new index


class Model:
    """A model.safetensors, or a model by name: the ready-made `fusion` or `plus`, `hog`, or a
    face model. A file needs no network. A name downloads its pretrained backbone once.

    A picture is a path, a PIL image, or a uint8 array (H, W), (H, W, 3) in RGB or (H, W, 4).
    """

    def __init__(self, path: Location = DEFAULT_MODEL, device: str = "auto") -> None:
        self._source, self.device = find_model(path), device
        self.name = self._source.name  # an index keeps it, and opens Model(name) later
        self.path, self.digest = self._source.path, self._source.digest

    def load(self) -> None:
        """Load the networks now. Otherwise that happens at their first use."""
        _ = self._embedder

    @functools.cached_property
    def _loaded(self) -> model_file.SavedModel:
        from sketchrec.runtime.device import Hardware, find_device

        model = self._source.load()
        Hardware(find_device(self.device), bf16=False).place(model.matcher)
        return model

    @functools.cached_property
    def _embedder(self) -> CropEmbedder:
        from sketchrec.matching.embedding import CropEmbedder

        return CropEmbedder(self._loaded.matcher)

    @property
    def calibration(self) -> Calibration | None:
        return self._loaded.calibration

    @property
    def has_generator(self) -> bool:
        return self._loaded.matcher.generator is not None

    def embed(
        self, picture: Picture, modality: Modality, landmarks: ArrayLike | None = None
    ) -> np.ndarray:
        """A unit vector (D,). A sketch's dot product with a photo's is their score.

        `landmarks` replace the detector's: the eyes, the nose and the mouth's corners as (x, y)
        pixels, each pair from left to right.
        """
        return self.embed_crops([self._aligned(picture, landmarks).crop], modality)[0]

    def synthesize(
        self, sketch: Picture, landmarks: ArrayLike | None = None, paste_back: bool = False
    ) -> Image.Image:
        """The generator's guess at a photo of the aligned face.

        With `paste_back`, it is the sketch at its own size, with that photo over its face.
        """
        aligned = self._aligned(sketch, landmarks)
        photo = self.synthesize_crop(aligned.crop)
        return sign(self.paste_back(photo, sketch, aligned) if paste_back else photo)

    def paste_back(self, photo: Image.Image, sketch: Picture, aligned: Aligned) -> Image.Image:
        """The sketch, with `photo` in the place that its aligned crop was cut from."""
        from sketchrec.faces.batch import paste_into

        return paste_into(as_source(sketch), photo, aligned.face, self._size_and_margin[1])

    def export(self, path: Location) -> list[Path]:
        """Write the embedder to `path` as ONNX, and any generator beside it. Returns the files."""
        from sketchrec.matching.export import export

        on_cpu = Model(self.name, "cpu")
        return export(on_cpu._loaded.matcher, Path(path).expanduser(), on_cpu.digest)

    def align(self, pictures: Iterable[Picture]) -> Iterator[Aligned | UnreadableImageError]:
        """For each picture, its face and crop, or why it cannot be read. Nothing is cached."""
        from sketchrec.faces.batch import align_images

        return align_images(map(as_source, pictures), *self._size_and_margin)

    def align_by_landmarks(
        self, picture: Picture, landmarks: ArrayLike
    ) -> Aligned | UnreadableImageError:
        """As `align`, for one picture whose five (x, y) landmarks are known."""
        from sketchrec.faces.batch import align_by_landmarks

        try:
            return align_by_landmarks(as_source(picture), landmarks, *self._size_and_margin)
        except UnreadableImageError as error:
            return error

    def locate_faces(
        self, pictures: Iterable[Picture]
    ) -> Iterator[list[Located] | UnreadableImageError]:
        """For each picture, every clear face on every page, or why it cannot be used."""
        from sketchrec.faces.batch import align_every_face

        return align_every_face(map(as_source, pictures), *self._size_and_margin)

    def embed_crops(self, crops: Sequence[np.ndarray], modality: Modality) -> np.ndarray:
        """One or more crops, uint8 (size, size, 3), to unit vectors (N, D).

        32 photos or more may be embedded in bf16, which moves a score by a few thousandths.
        """
        if modality not in ("sketch", "photo"):
            raise SketchrecError(f"The modality {modality!r} is neither 'sketch' nor 'photo'.")
        embeddings = self._embedder.embed(crops, modality)
        # Older files have no checksum, but zeroed weights show here. A blank crop may give zeros.
        for crop, length in zip(crops, np.linalg.norm(embeddings, axis=1), strict=True):
            if not (abs(length - 1) < 1e-3 or (length == 0 and (crop == crop[0, 0]).all())):
                raise SketchrecError(f"{self.name} is damaged: it does not give unit vectors.")
        return embeddings

    def synthesize_crop(self, crop: np.ndarray) -> Image.Image:
        from sketchrec.matching.embedding import as_tensor
        from sketchrec.methods.matcher import synthesize
        from sketchrec.runtime.device import true_fp32

        if (generator := self._loaded.matcher.generator) is None:
            raise SketchrecError(
                f"{self.name} has no generator: {self._loaded.method.name} trains none."
            )
        with true_fp32(self._embedder.device):
            photo = synthesize(generator, as_tensor([crop]))[0]
        return Image.fromarray(photo.permute(1, 2, 0).numpy())

    @property
    def _size_and_margin(self) -> tuple[int, float]:
        config = self._loaded.matcher.config
        return config.size, config.crop_margin

    def _aligned(self, picture: Picture, landmarks: ArrayLike | None) -> Aligned:
        if landmarks is None:
            [aligned] = self.align([picture])
        else:
            aligned = self.align_by_landmarks(picture, landmarks)
        if isinstance(aligned, UnreadableImageError):
            raise aligned
        if aligned.face.doubt == NO_FACE:
            warnings.warn(f"{NO_FACE}: the middle of the picture is used", stacklevel=3)
        return aligned


def as_source(picture: Picture) -> Path | Image.Image:
    if isinstance(picture, Image.Image):
        return picture
    if isinstance(picture, str | os.PathLike):
        return Path(os.path.expanduser(picture))  # Path's own fails on a name such as ~1.png
    if not isinstance(picture, np.ndarray):
        raise SketchrecError(
            f"A picture is a path, a PIL image or a NumPy array, not a {type(picture).__name__}."
        )
    if picture.dtype != np.uint8 or picture.ndim < 2 or picture.shape[2:] not in ((), (3,), (4,)):
        raise SketchrecError(
            "An array must be uint8 (H, W), (H, W, 3) in RGB or (H, W, 4), "
            f"not {picture.dtype} {picture.shape}."
        )
    return Image.fromarray(picture)
