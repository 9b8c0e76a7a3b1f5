"""model.safetensors: all that is needed to use a model, offline."""

import contextlib
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sketchrec.data.samples import Fold, Sample
from sketchrec.errors import SketchrecError
from sketchrec.faces import ALIGNMENT_VERSION
from sketchrec.faces.fingerprints import FINGERPRINT_BYTES, fingerprints, has_near_match
from sketchrec.faces.store import FaceStore
from sketchrec.matching.calibration import Calibration
from sketchrec.matching.compact import compress, expand
from sketchrec.matching.header import KIND, VERSION
from sketchrec.methods.base import Method, stored_method
from sketchrec.methods.matcher import Matcher, synthesize
from sketchrec.models.backbones.loading import locate_backbones, saved_backbones
from sketchrec.runtime.device import true_fp32
from sketchrec.runtime.storage import PARTIAL, digest
from sketchrec.runtime.tensor_files import load_tensors, save_tensors

CALIBRATION = "calibration."  # begins the names of its tensors
FINGERPRINT = "phash:"  # begins the marks of training faces
REFERENCE = "reference"  # the model's embeddings of a fixed pattern
# A compact file lacks its backbone. It may name only these, so it cannot make us fetch others.
COMPACT_BACKBONES = {"sface", "resnet18.tv_in1k"}
TOLERANCE = 0.01  # between unit embeddings. Other hardware differs by far less


@dataclass(frozen=True)
class SavedModel:
    method: Method
    matcher: Matcher
    trained_on: set[str] = field(default_factory=set)  # see `training_marks`
    calibration: Calibration | None = None
    changes: dict[str, torch.Tensor] | None = None  # see `compressed`

    def seen_people(self, samples: Sequence[Sample], store: FaceStore) -> dict[str, str]:
        """The identities among `samples` that it was trained on, each with the sign of that."""
        prints = [mark for mark in self.trained_on if mark.startswith(FINGERPRINT)]
        packed = b"".join(b64decode(mark.removeprefix(FINGERPRINT)) for mark in prints)
        known = np.frombuffer(packed, np.uint8).reshape(-1, FINGERPRINT_BYTES)
        copied = has_near_match(fingerprints(samples, store), known)
        labels = {s.identity for s in samples if _label_mark(s) in self.trained_on}
        return dict.fromkeys(labels, "the same label") | {
            sample.identity: "the same picture, or a crop or copy of it"
            for sample, is_copy in zip(samples, copied, strict=True)
            if is_copy or _file_mark(sample, store) in self.trained_on
        }


def training_marks(fold: Fold, store: FaceStore) -> set[str]:
    """Hashes of each training image's label, file and face, by which it can be known again."""
    faces = {FINGERPRINT + b64encode(row).decode() for row in fingerprints(fold.train, store)}
    return faces | {_label_mark(s) for s in fold.train} | {_file_mark(s, store) for s in fold.train}


def _label_mark(sample: Sample) -> str:
    return digest(sample.identity.casefold())[:16]


def _file_mark(sample: Sample, store: FaceStore) -> str:
    return store.digest(sample)[:16]


def save_model(path: Path, model: SavedModel) -> None:
    """Write the file without reading it back. After training, use `save_verified`."""
    record = model.method.describe() | {
        "backbones": locate_backbones(model.matcher),
        "alignment": ALIGNMENT_VERSION,
        "trained_on": sorted(model.trained_on),
    }
    arrays = vars(model.calibration) if model.calibration else {}
    tensors = {CALIBRATION + name: torch.as_tensor(array) for name, array in arrays.items()}
    tensors[REFERENCE] = _embeddings(model.matcher, _pattern(model.method.size))
    if model.changes is not None:
        record["compact"] = True
    weights = model.matcher.state_dict() if model.changes is None else model.changes
    save_tensors(path, KIND, VERSION, weights | tensors, record)


def compressed(model: SavedModel, rank: int) -> SavedModel:
    """Nearly the same model, whose file holds only its changes from the pretrained backbones."""
    matcher = _new_matcher(model.method)
    changes = compress(model.matcher.state_dict(), matcher.state_dict(), rank)
    matcher.load_state_dict(expand(changes, matcher.state_dict()))
    return replace(model, matcher=matcher, changes=changes)


def _new_matcher(method: Method) -> Matcher:
    # Building draws random numbers, which must not disturb the caller's.
    with torch.random.fork_rng(devices=[]):
        return method.matcher(method.encoder(), method.generator())


def save_verified(path: Path, model: SavedModel, crops: torch.Tensor) -> None:
    """Save the model, if its file gives the same embeddings and photos of these uint8 crops."""
    trial = path.with_name(f".{path.stem}{PARTIAL}")
    try:
        save_model(trial, model)
        _require_same(model.matcher, load_model(trial).matcher, crops)
        trial.replace(path)
    except (MismatchError, DamagedModelError) as error:
        raise SketchrecError(
            f"{path} was not written: the networks that {model.method.name} builds do not give "
            f"back the trained model ({error.cause}). Build them in the method's encoder, "
            "generator and matcher, and keep what is learnt in parameters or buffers. Any "
            "checkpoint is intact, so the same command then goes on without training again."
        ) from error
    finally:
        trial.unlink(missing_ok=True)


class MismatchError(SketchrecError):
    def __init__(self, path: Path | str, cause: str) -> None:
        super().__init__(
            f"The code of its method has changed since {path} was saved ({cause}). "
            "Use the sketchrec and the plug-in that made it."
        )
        self.cause = cause


class DamagedModelError(SketchrecError):
    def __init__(self, path: Path, cause: Exception) -> None:
        super().__init__(f"{path} is damaged: it does not hold a whole model.")
        self.cause = repr(cause)


def load_model(path: Path) -> SavedModel:
    """The model, on the CPU. Nothing is imported, and only a compact model downloads a backbone."""
    tensors, record = load_tensors(path, KIND, VERSION)
    names = [name for name in tensors if name.startswith(CALIBRATION)]
    arrays = {name.removeprefix(CALIBRATION): tensors.pop(name).numpy() for name in names}
    reference = tensors.pop(REFERENCE, None)
    try:
        method = stored_method(record, path)
        if record["version"] < 3:
            tensors, record = method.rename_old(tensors), _upgrade(record, method, tensors)
        backbones, trained_on = dict(record["backbones"]), set(record["trained_on"])
        # 0.2.0's calibration held raw scores, which give no bound in another gallery.
        usable = "p_values" in arrays
        calibration = Calibration(arrays["p_values"], int(arrays["people"])) if usable else None
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise DamagedModelError(path, error) from error

    changes = tensors if record.get("compact") else None
    named = {method.backbone, getattr(method, method.face_model_option)}
    if changes is not None and not named <= COMPACT_BACKBONES:
        raise DamagedModelError(path, ValueError("a compact model of another backbone"))
    with saved_backbones(backbones, tensors) if changes is None else contextlib.nullcontext():
        matcher = _new_matcher(method)
    try:
        matcher.load_state_dict(
            tensors if changes is None else expand(changes, matcher.state_dict())
        )
    except (RuntimeError, KeyError) as error:
        raise MismatchError(path, str(error).splitlines()[:2][-1].strip()[:200]) from error
    if reference is not None and _differ(reference, _embeddings(matcher, _pattern(method.size))):
        raise MismatchError(path, "it now gives other embeddings")
    return SavedModel(method, matcher, trained_on, calibration, changes)


def _upgrade(record: dict[str, Any], method: Method, tensors: dict[str, Any]) -> dict[str, Any]:
    """Before version 3, the one backbone was the encoder, or its attribute `backbone`."""
    nested = any(name.startswith("encoder.backbone.") for name in tensors)
    return record | {"backbones": {method.backbone: "encoder.backbone." if nested else "encoder."}}


def _require_same(live: Matcher, loaded: Matcher, crops: torch.Tensor) -> None:
    if _differ(_embeddings(live, crops), _embeddings(loaded, crops)):
        raise MismatchError("it", "the embeddings differ")
    if live.generator is not None and loaded.generator is not None:
        photos = [synthesize(matcher.generator, crops).int() for matcher in (live, loaded)]  # type: ignore[arg-type]
        if (photos[0] - photos[1]).abs().max() > 2:  # a pixel may round the other way
            raise MismatchError("it", "the synthesized photos differ")


def _embeddings(matcher: Matcher, crops: torch.Tensor) -> torch.Tensor:
    with true_fp32(matcher.means.device):
        return torch.cat([matcher.embed(crops, "sketch"), matcher.embed(crops, "photo")]).cpu()


def _differ(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape != second.shape or not (first - second).norm(dim=1).max() <= TOLERANCE


def _pattern(size: int) -> torch.Tensor:
    """A uint8 crop (1, 3, size, size) of curved stripes, the same on every machine."""
    x, channel = torch.arange(size) * 96 // size, torch.arange(3).view(3, 1, 1)
    saw = (x * x[:, None] // 3 + 17 * x + 5 * (channel + 1) * x[:, None]) % 510
    return (saw - 255).abs().byte()[None]
