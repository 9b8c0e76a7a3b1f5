"""What every backbone offers."""

import abc
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from sketchrec.face_models import Channels, PixelRange


class Request(NamedTuple):
    """Which network to load, and for what crops."""

    name: str
    size: int  # the crop's side
    margin: float  # the crop's margin around the ArcFace template
    side: int | None = None  # at which a timm model sees the crop
    is_face_model: bool = False
    sha256: str = ""  # that an ONNX file must have
    channels: Channels = "rgb"
    pixel_range: PixelRange = "auto"
    fold: bool = False  # BatchNorm into the convolutions of an ONNX model


class Backbone(nn.Module, abc.ABC):
    """Takes crops (N, 3, size, size) in [-1, 1], and fits them to its own input."""

    is_face_model: bool
    width: int  # of the embedding
    map_width: int  # the feature map's channels
    map_side: int
    shift: torch.Tensor  # the network is given (crop - shift) / scale
    scale: torch.Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    @abc.abstractmethod
    def feature_map(self, images: torch.Tensor) -> torch.Tensor:
        """A mid-level map (N, map_width, h, w). The later layers are not run."""

    @abc.abstractmethod
    def map_and_embedding(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The feature map and the float32 embedding (N, width), from one pass."""

    @abc.abstractmethod
    def stages(self) -> list[int]:
        """Numbers for the network's blocks, from the input on, that `stage_maps` takes."""

    @abc.abstractmethod
    def stage_maps(
        self, images: torch.Tensor, stages: Sequence[int]
    ) -> tuple[list[torch.Tensor], torch.Tensor]:
        """The maps (N, C, h, w) of these stages and the float32 embedding, from one pass."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """The embedding. It stays raw: the margin loss is out of reach at unit length."""
        return self.map_and_embedding(images)[1]

    def _measure(self, size: int) -> None:
        """Find the widths by running on a blank crop."""
        with torch.no_grad():
            features, embedding = self.eval().map_and_embedding(torch.zeros(1, 3, size, size))
        self.train()
        self.map_width, self.map_side, self.width = *features.shape[1:3], embedding.shape[1]


def shift_and_scale(mean: Sequence[float], std: Sequence[float]) -> tuple[torch.Tensor, ...]:
    """Each (3, 1, 1). (x - shift) / scale on [-1, 1] is (x - mean) / std on [0, 1]."""
    return 2 * torch.tensor(mean).view(-1, 1, 1) - 1, 2 * torch.tensor(std).view(-1, 1, 1)


def as_map(features: torch.Tensor) -> torch.Tensor:
    """A map as it is, or tokens (N, L, C) on their grid, without the class tokens before them."""
    if features.ndim == 4:
        return features
    side = math.isqrt(features.shape[1])
    return features[:, -(side**2) :].mT.unflatten(2, (side, side))


def pack(blueprint: Any) -> torch.Tensor:
    """JSON as a uint8 tensor, so that a network's structure is saved with its weights."""
    return torch.tensor(list(json.dumps(blueprint).encode()), dtype=torch.uint8)


def unpack(tensor: torch.Tensor) -> Any:
    return json.loads(bytes(tensor.tolist()))
