"""The two towers of `fusion`. Each gives an image's four parts:

- identity: the face model's own embedding;
- geometry: an early map, which shows where the edges lie;
- middle and last: two later maps, which hold what the short embedding leaves out.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from sketchrec.data.samples import Modality
from sketchrec.losses.identity import without_autocast
from sketchrec.models.backbones.base import Backbone
from sketchrec.runtime.device import in_fast_layout

Parts = list[torch.Tensor]  # four of (N, width), in the order above
GEOMETRY = 1  # its place among the parts
CELLS = 7  # larger maps are pooled to about this side
WHITENED_AXES = 128
# Adam moves every number by about the learning rate. These scale such a move for each use.
BIAS_SCALE, OUTPUT_SCALE, HEAD_SCALE, CELL_SCALE = 0.5, 0.1, 0.05, 2.0


class Adapter(nn.Module):
    """Trainable changes to the weights of a frozen network. They start at zero.

    Convolutions and linear layers change, with their biases. Depthwise convolutions do not, since
    their gradients are slow. Nor does the last layer, which has more weights than all the rest.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        names, weights = zip(*network.named_parameters(), strict=True)
        layers = [i for i, w in enumerate(weights) if w.ndim in (2, 4) and w.shape[1] > 1][:-1]
        biases = [i + 1 for i in layers if names[i + 1].endswith(("bias", "_2"))]
        self.names = [names[i] for i in sorted(layers + biases)]
        self.changes = nn.ParameterList(
            torch.zeros_like(network.get_parameter(name)) for name in self.names
        )

    def adapted(self, network: Backbone) -> Backbone:
        """A copy of `network` with the changed weights. It shares all the other tensors."""
        tensors = {id(tensor): tensor for tensor in (*network.parameters(), *network.buffers())}
        for name, change in zip(self.names, self.changes, strict=True):
            weight = network.get_parameter(name)
            tensors[id(weight)] = weight + change * _scale(weight)
        # Unlike swapping the weights in place, this is safe while another thread embeds photos.
        return copy.deepcopy(network, tensors)


def _scale(weight: torch.Tensor) -> torch.Tensor | float:
    """Each filter's RMS weight. Folding BatchNorm in leaves filters of very different sizes."""
    if weight.ndim == 1:
        return BIAS_SCALE
    return weight.square().mean(dim=tuple(range(1, weight.ndim)), keepdim=True).sqrt()


class MapHead(nn.Module):
    """Reduces each cell of a map (N, cells, C) to `width` channels, and flattens the result.

    For photos the reduction is PCA. For sketches it starts as the same PCA, and is trained.
    """

    mean: torch.Tensor  # of the photos' maps (cells, C)
    axes: torch.Tensor  # their principal axes (C, width)
    spread: torch.Tensor  # their standard deviation

    def __init__(self, cells: int, channels: int, width: int) -> None:
        super().__init__()
        width = min(width, channels)
        self.width = cells * width  # of the result
        self.register_buffer("mean", torch.zeros(cells, channels))
        self.register_buffer("axes", torch.eye(channels, width))
        self.register_buffer("spread", torch.ones(()))
        self.change = nn.Parameter(torch.zeros(channels, width))
        self.bias = nn.Parameter(torch.zeros(cells, width))
        self.cell_gains = nn.Parameter(torch.zeros(cells, 1))  # logarithms

    def fit(self, photo_maps: torch.Tensor) -> None:
        self.mean.copy_(photo_maps.mean(dim=0))
        centred = (photo_maps - self.mean).flatten(0, 1).cpu()
        _, axes = torch.linalg.eigh((centred.T @ centred).double())
        axes = axes.flip(1)[:, : self.axes.shape[1]].float()
        self.axes.copy_(axes / (centred @ axes).std().clamp(min=1e-6))
        self.spread.copy_(centred.std().clamp(min=1e-6))

    def forward(self, features: torch.Tensor, modality: Modality) -> torch.Tensor:
        if modality == "photo":
            return ((features - self.mean) @ self.axes).flatten(1)
        axes = self.axes + self.change * HEAD_SCALE / self.spread
        return ((features - self.mean) @ axes + self.bias).flatten(1)

    def weigh_cells(self, part: torch.Tensor) -> torch.Tensor:
        """The same learnt weight on each cell of sketches and of photos."""
        gains = (CELL_SCALE * self.cell_gains).exp()
        return (part.unflatten(1, self.bias.shape) * gains).flatten(1)


class Whitening(nn.Module):
    """Within-class covariance normalisation (WCCN), along the axes of most variance only."""

    axes: torch.Tensor  # (width, K), each scaled by the root of the share that is removed

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("axes", torch.zeros(width, min(WHITENED_AXES, width)))

    def fit(self, differences: torch.Tensor, ridge: float) -> None:
        """From sketches minus their photos (N, width). `ridge` is in mean variances."""
        centred = (differences - differences.mean(dim=0)).cpu()
        count = self.axes.shape[1]
        variances, axes = torch.linalg.eigh((centred.T @ centred).double())
        relative = variances[-count:].clamp(min=0) / variances.mean().clamp(min=1e-12)
        self.axes.copy_(axes[:, -count:] * (1 - (1 + relative / ridge).rsqrt()).sqrt())

    def forward(self, part: torch.Tensor) -> torch.Tensor:
        return part - part @ self.axes @ self.axes.T


class FusionEncoder(nn.Module):
    """Photos go through the frozen face model, and sketches through an adapted copy of it."""

    mean: torch.Tensor  # of the training photos' unit embeddings
    part_weights: torch.Tensor  # (4,): each part's share of a score

    def __init__(self, face_model: Backbone, size: int, map_widths: Sequence[int]) -> None:
        super().__init__()
        self.face_model = face_model.requires_grad_(False)
        self.adapter = Adapter(face_model)
        blank = torch.zeros(1, 3, size, size)
        self.stages = _choose_stages(face_model, blank)
        maps, embedding = self.run_face_model(blank, "photo")
        width = embedding.shape[1]
        self.output = nn.Parameter(torch.zeros(width, width))  # a residual layer, for sketches
        heads = [
            MapHead(features.shape[1], features.shape[2], kept)
            for features, kept in zip(maps, map_widths, strict=True)
        ]
        self.heads: Any = nn.ModuleList(heads)
        self.widths = [width, *(head.width for head in heads)]
        self.whitenings: Any = nn.ModuleList(map(Whitening, self.widths[1:]))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("part_weights", torch.full((4,), 0.25))

    def run_face_model(
        self, images: torch.Tensor, modality: Modality
    ) -> tuple[list[torch.Tensor], torch.Tensor]:
        """Three float32 maps (N, cells, C), and the embedding (N, D)."""
        network = self.face_model if modality == "photo" else self.adapter.adapted(self.face_model)
        maps, embedding = network.stage_maps(images, self.stages)
        return [_cells(features) for features in maps], embedding

    def forward(self, images: torch.Tensor, modality: Modality) -> Parts:
        """The raw parts of images (N, 3, size, size) in [-1, 1]. A photo's never change."""
        maps, embedding = self.run_face_model(images, modality)
        with without_autocast(embedding):
            if modality == "sketch":
                embedding = embedding + OUTPUT_SCALE * embedding @ self.output
            heads = zip(self.heads, maps, strict=True)
            return [F.normalize(embedding) - self.mean, *(head(x, modality) for head, x in heads)]

    def unit_parts(self, raw: Sequence[torch.Tensor]) -> Parts:
        weighted = (head.weigh_cells(part) for head, part in zip(self.heads, raw[1:], strict=True))
        return [F.normalize(part) for part in (raw[0], *weighted)]

    def join_views(self, plain: Sequence[torch.Tensor], mirrored: Sequence[torch.Tensor]) -> Parts:
        """Average the raw parts of images and their mirror images. Geometry keeps its asymmetry."""
        views = zip(self.unit_parts(plain), self.unit_parts(mirrored), strict=True)
        return [a if part == GEOMETRY else (a + b) / 2 for part, (a, b) in enumerate(views)]

    def whiten(self, centred: Sequence[torch.Tensor]) -> Parts:
        """Centred parts to the unit vectors whose cosines are the parts' scores."""
        maps = (whiten(part) for whiten, part in zip(self.whitenings, centred[1:], strict=True))
        return [F.normalize(part) for part in (centred[0], *maps)]


def _cells(features: torch.Tensor) -> torch.Tensor:
    """A map (N, C, h, w), pooled to about CELLS a side, as float32 (N, cells, C)."""
    if (window := features.shape[-1] // CELLS) > 1:
        features = F.avg_pool2d(in_fast_layout(features), window)
    return features.flatten(2).mT.float()


def _choose_stages(face_model: Backbone, blank: torch.Tensor) -> list[int]:
    """The first and last blocks before the final downsampling, and the last block of all.

    A transformer has one resolution, so its blocks are taken at a third and at two thirds.
    """
    stages = face_model.stages()
    shapes = [features.shape for features in face_model.stage_maps(blank, stages)[0]]
    larger = [shape for shape in shapes if shape[-1] > shapes[-1][-1]]
    if not larger:
        return [stages[len(stages) // 3], stages[2 * len(stages) // 3], stages[-1]]
    widest = max(shape for shape in larger if shape[-1] == larger[-1][-1])
    return [stages[shapes.index(widest)], stages[len(larger) - 1], stages[-1]]
