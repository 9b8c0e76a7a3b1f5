"""Get a backbone: with its pretrained weights, or from the model file that holds it."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

import torch
from torch import nn

from sketchrec.config import Config
from sketchrec.errors import SketchrecError
from sketchrec.face_models import (
    FACE_MODELS,
    HUB,
    Channels,
    PixelRange,
    canonical_name,
    is_face_model,
)
from sketchrec.models.backbones.base import Backbone, Request
from sketchrec.models.backbones.face_network import FaceNetwork
from sketchrec.models.backbones.timm_network import TimmNetwork

State = Mapping[str, torch.Tensor]
_saved: ContextVar[Mapping[str, State] | None] = ContextVar("saved backbones", default=None)


def load_backbone(config: Config) -> Backbone:
    """The pretrained network that `config.backbone` names, for crops of `config.size`.

    While a model file is being opened, it is the same network with its weights still to be loaded.
    """
    request = Request(config.backbone, config.size, config.crop_margin, config.backbone_size)
    if config.face_model_option == "backbone":
        request = request._replace(**config.face_model_input)
    return _load(request._replace(is_face_model=config.has_face_model))


def load_face_model(
    name: str,
    size: int,
    margin: float,
    *,
    sha256: str = "",
    channels: Channels = "rgb",
    pixel_range: PixelRange = "auto",
) -> Backbone:
    """A face model for crops of this size and margin: sface, auraface, hf-hub:... or FILE.onnx.

    It is in eval mode. An ONNX model's BatchNorm layers are folded into its convolutions. While a
    model file is being opened, the network comes from that file. A model of FACE_MODELS that the
    file does not hold is fetched as usual.
    """
    name = canonical_name(name)
    if not (is_face_model(name) or name.startswith(HUB)):
        raise SketchrecError(
            f"No face model {name!r}. Give sface, auraface, {HUB}OWNER/NAME for a timm model "
            "whose head is the embedding, or a file that ends in .onnx."
        )
    request = Request(name, size, margin, None, True, sha256, channels, pixel_range, fold=True)
    return _load(request).eval()


def _load(request: Request) -> Backbone:
    name, saved = request.name, _saved.get()
    kind = FaceNetwork if request.is_face_model and not name.startswith(HUB) else TimmNetwork
    if request.pixel_range == "auto" and name in FACE_MODELS:
        request = request._replace(pixel_range=FACE_MODELS[name].pixel_range)
    if saved is None or (name in FACE_MODELS and not saved.get(name)):
        return kind.pretrained(request)
    try:
        return kind.rebuilt(request, saved.get(name, {}))
    except (ValueError, TypeError, LookupError, RuntimeError, AssertionError) as error:
        raise SketchrecError(
            f"Cannot rebuild the backbone {name} ({error!r}). The model file is "
            "damaged, or was made with a newer sketchrec or timm."
        ) from error


def locate_backbones(model: nn.Module) -> dict[str, str]:
    """For each backbone within `model`, by name: what its tensors' names begin with."""
    return {m.name: f"{path}." for path, m in model.named_modules() if isinstance(m, Backbone)}


@contextlib.contextmanager
def saved_backbones(prefixes: Mapping[str, str], tensors: State) -> Iterator[None]:
    """In this block, backbones are rebuilt from `tensors`. Nothing is downloaded or read."""
    states = {
        name: {k.removeprefix(prefix): t for k, t in tensors.items() if k.startswith(prefix)}
        for name, prefix in prefixes.items()
    }
    token = _saved.set(states)
    try:
        yield
    finally:
        _saved.reset(token)
