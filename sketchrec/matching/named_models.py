"""What `--model` may name: a ready-made model, an untrained one, or a model file."""

import contextlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from sketchrec.errors import SketchrecError, printable
from sketchrec.face_models import HUB, canonical_name, is_face_model, is_onnx, onnx_digest
from sketchrec.matching.header import identify_model
from sketchrec.runtime.storage import cache_folder, digest, file_digest

if TYPE_CHECKING:
    from sketchrec.matching.model_file import SavedModel

READY_MADE = {
    name: Path(__file__).with_name("ready_made") / f"{name}.safetensors"
    for name in ("fusion", "plus")
}
# An index keeps to its model's digest. Raise this if the untrained models' embeddings change.
UNTRAINED_VERSION = 1
FACE_CROP = 128  # the side at which a face model's 112 px template loses almost nothing


@dataclass(frozen=True)
class ModelSource:
    name: str  # opens the same model again, from any folder
    digest: str
    path: Path | None = None  # of the model file. An untrained model has none

    def load(self) -> SavedModel:
        from sketchrec.matching.model_file import load_model, save_model

        if self.name not in READY_MADE:
            return self._read()
        # Joining a ready-made model to its backbone takes longer than a search, so it is cached.
        whole = cache_folder() / "models" / f"{self.name}-{self.digest[:16]}.safetensors"
        with contextlib.suppress(SketchrecError, OSError):
            return load_model(whole)
        model = self._read()
        with contextlib.suppress(SketchrecError, OSError):  # the cache may be read-only, or full
            save_model(whole, replace(model, changes=None))
        return model

    def _read(self) -> SavedModel:
        from sketchrec.matching.model_file import load_model

        model = load_model(self.path) if self.path else _untrained(self.name)
        if self.digest != (file_digest(self.path) if self.path else _untrained_digest(self.name)):
            raise SketchrecError(f"{self.name} changed while it was in use. Open it again.")
        return model


def find_model(given: str | os.PathLike[str]) -> ModelSource:
    """Only text can be a name. A file that is called `fusion` is reached as ./fusion."""
    path = Path(given).expanduser().absolute()
    name = canonical_name(given) if isinstance(given, str) else ""
    if name in READY_MADE:
        return ModelSource(name, identify_model(READY_MADE[name]), READY_MADE[name])
    if is_onnx(str(path)):
        return ModelSource(str(path), _untrained_digest(str(path)))
    if name == "hog" or is_face_model(name):
        return ModelSource(name, _untrained_digest(name))
    if name and not path.suffix and not path.exists():
        raise SketchrecError(
            f"No model {printable(str(given))!r}. Give fusion, plus, hog, a face model (sface, "
            f"auraface, {HUB}OWNER/NAME or FILE.onnx), or a run's model.safetensors."
        )
    return ModelSource(str(path), identify_model(path), path)


def _untrained_digest(name: str) -> str:
    return digest("untrained", UNTRAINED_VERSION, onnx_digest(name) if is_onnx(name) else name)


def _untrained(name: str) -> SavedModel:
    """It has no training means to subtract, and no calibration."""
    from sketchrec.matching.model_file import SavedModel
    from sketchrec.plugins import METHODS

    if name == "hog":
        method = METHODS.find("hog").create("small")
    else:
        method = METHODS.find("pretrained").create("small", backbone=name, size=FACE_CROP)
    return SavedModel(method, method.matcher(method.encoder(), None))
