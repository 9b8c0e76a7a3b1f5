"""Face models by name: where each one comes from, and what input it takes.

The options use this module, so it does not import torch.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sketchrec.errors import SketchrecError

HUB = "hf-hub:"

Channels = Literal["rgb", "bgr"]
PixelRange = Literal["auto", "plus-minus-1", "0-1", "0-255", "imagenet"]

# A model's input is (pixel - mean) / std, for RGB pixels from 0 to 1.
MEAN_AND_STD = {
    "plus-minus-1": ((0.5,) * 3, (0.5,) * 3),
    "0-1": ((0.0,) * 3, (1.0,) * 3),
    "0-255": ((0.0,) * 3, (1 / 255,) * 3),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}


@dataclass(frozen=True)
class FaceModel:
    """A published face model. All of these take RGB faces on the ArcFace template."""

    pixel_range: PixelRange
    repository: str = ""  # on the Hugging Face hub. timm fetches its own models
    file: str = ""
    sha256: str = ""


FACE_MODELS = {
    "sface": FaceModel(
        "0-255",
        "opencv/face_recognition_sface",
        "face_recognition_sface_2021dec_int8bq.onnx",
        "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
    ),
    "auraface": FaceModel(
        "plus-minus-1",
        "fal/AuraFace-v1",
        "glintr100.onnx",
        "a7933ea5330113b01c9b60351d8f4c33003f145d8470ac5f0e52ee2effe25c60",
    ),
    "hf-hub:gaunernst/vit_tiny_patch8_112.arcface_ms1mv3": FaceModel("plus-minus-1"),
}
# A timm model's name says how it was trained. These losses and datasets are for faces.
FACE_TRAINING = re.compile(r"(arc|cos|ada|mag|sphere|web|vgg)face|ms1m|glint360k", re.IGNORECASE)


def canonical_name(name: str) -> str:
    """One spelling for each backbone. Only a file or a hub repository keeps its capitals."""
    if is_onnx(name):
        return name
    source, colon, repository = name.partition(":")
    return source.lower().replace("hf_hub", "hf-hub") + colon + repository


def is_onnx(name: str) -> bool:
    return Path(name).suffix.lower() == ".onnx"


def is_face_model(name: str) -> bool:
    name = canonical_name(name)
    on_the_hub = name.startswith(HUB) and FACE_TRAINING.search(name) is not None
    return on_the_hub or is_onnx(name) or name in FACE_MODELS


def onnx_digest(name: str) -> str:
    from sketchrec.runtime.storage import file_digest  # here, since it would slow --help

    try:
        return file_digest(Path(name).expanduser())
    except OSError as error:
        raise SketchrecError(f"Cannot read the face model {name}: {error.strerror}.") from error


def fetch(name: str) -> Path:
    """A named model's ONNX file: from the folder SKETCHREC_MODELS, or else from the hub."""
    model, problem = FACE_MODELS[name], ""
    if folder := os.environ.get("SKETCHREC_MODELS"):
        path = Path(folder).expanduser() / model.file
        if path.is_file() and onnx_digest(str(path)) == model.sha256:
            return path
        problem = f"{path} {'has the wrong SHA-256' if path.is_file() else 'is not there'}, and "
    try:
        return _download(model)
    except Exception as error:  # the hub's client raises many unrelated types
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise SketchrecError(
            f"Cannot get the face model {name}: {problem}the download failed ({cause}).\n"
            f"Download https://huggingface.co/{model.repository}/resolve/main/{model.file}\n"
            "into any folder, and set the environment variable SKETCHREC_MODELS to that folder.\n"
            "Or use --method plus to train, or --model plus to index: they need no face model."
        ) from error


def _download(model: FaceModel) -> Path:
    """The hub's cached copy if it is sound, so that a later use contacts no server."""
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(model.repository, model.file)
    is_cached = isinstance(cached, str)
    if isinstance(cached, str) and onnx_digest(cached) == model.sha256:
        return Path(cached)
    path = huggingface_hub.hf_hub_download(model.repository, model.file, force_download=is_cached)
    if onnx_digest(path) != model.sha256:
        raise ValueError(f"the file's SHA-256 is not {model.sha256}")
    return Path(path)
