"""The recogniser of `plus`: its encoder, and the matcher that whitens the encoder's features."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

from sketchrec.config import Config
from sketchrec.data.augmentations import cut_off
from sketchrec.data.folds import shuffled
from sketchrec.data.samples import Sample, identities, sketches
from sketchrec.data.training_set import CropReader
from sketchrec.methods.matcher import KINDS, Matcher
from sketchrec.models.backbones.base import Backbone
from sketchrec.models.backbones.crop_resize import CropResize

FROZEN_SHARE = 0.015  # of the weights, from the input on: ResNet18's stem and first stage
WHITENING_PEOPLE = 4000  # the most that the whitening is fitted on


class Features(NamedTuple):
    grid: torch.Tensor  # (N, channels * cells²): what each part of the face looks like
    face: torch.Tensor | None  # (N, width): a face model's own embedding


class MapEncoder(nn.Module):
    """Keeps the backbone's mid-level map as a grid, since pooling would lose the geometry."""

    def __init__(self, backbone: Backbone, cells: int, channels: int) -> None:
        super().__init__()
        self.backbone, self.width = backbone, channels * cells**2
        self.head = nn.Sequential(
            nn.BatchNorm2d(backbone.map_width),
            nn.Conv2d(backbone.map_width, channels, 1, bias=False),
            CropResize(backbone.map_side, cells),
            nn.Flatten(),
        )
        weights = list(backbone.parameters())
        counts = list(itertools.accumulate(weight.numel() for weight in weights))
        for weight, count in zip(weights, counts, strict=True):
            weight.requires_grad_(count > FROZEN_SHARE * counts[-1])

    def forward(self, images: torch.Tensor) -> Features:
        if not self.backbone.is_face_model:  # ImageNet's last layers know nothing of identity
            return Features(self.head(self.backbone.feature_map(images)).float(), None)
        features, face = self.backbone.map_and_embedding(images)
        return Features(self.head(features).float(), face)


class Whitening(nn.Module):
    """Within-class covariance normalisation (WCCN): shrinks what varies within one person."""

    matrix: torch.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("matrix", torch.eye(width))

    def forward(self, centred: torch.Tensor) -> torch.Tensor:
        return F.normalize(centred @ self.matrix)

    def fit(self, centred: torch.Tensor, people: torch.Tensor, ridge: float) -> None:
        """`ridge` times the mean variance is added to each variance."""
        points = F.normalize(centred).cpu().double()
        counts = people.bincount()[:, None]
        centres = points.new_zeros(len(counts), points.shape[1]).index_add(0, people, points)
        deviations = points - (centres / counts)[people]
        variances, axes = torch.linalg.eigh(deviations.T @ deviations)
        self.matrix.copy_(axes * (variances / (variances.mean() + 1e-12) + ridge).rsqrt())


class WhitenedMatcher(Matcher):
    """Scores by a weighted mean of the cosines of up to three centred and whitened parts.

    The parts are the grid's sum with its mirror image's, their difference, and a face model's own
    embedding. With a `ridge` of None, nothing is whitened.
    """

    encoder: MapEncoder

    def __init__(
        self,
        config: Config,
        encoder: nn.Module,
        generator: nn.Module | None,
        part_weights: Sequence[float],
        ridge: float | None,
        cut_sketches: bool,
    ) -> None:
        super().__init__(config, encoder, generator)
        self.part_weights, self.ridge, self.cut_sketches = part_weights, ridge, cut_sketches
        self.widths = [self.encoder.width] * 2
        if self.encoder.backbone.is_face_model:
            self.widths.append(self.encoder.backbone.width)
        self.whitenings = nn.ModuleList(map(Whitening, self.widths))

    def fit(self, train: Sequence[Sample], read: CropReader) -> None:
        """Only people with a sketch are used: they show how a sketch differs from a photo."""
        chosen = shuffled(identities(sketches(train)))[:WHITENING_PEOPLE]
        numbers = {person: number for number, person in enumerate(chosen)}
        centred, people = [], []
        for kind, samples in self.by_kind([s for s in train if s.identity in numbers]).items():
            rows = torch.cat([self.describe(c, kind) for c in self.chunks(samples, read, "Means")])
            self.means[KINDS.index(kind)] = rows.mean(dim=0)
            centred.append(rows - rows.mean(dim=0))
            people += [numbers[sample.identity] for sample in samples]
            if kind != "photo" and self.ridge is not None and self.cut_sketches:
                # The whitening then also shrinks what a tight cut does to a sketch.
                generator = torch.Generator().manual_seed(0)
                for crops in self.chunks(samples[::2], read, "Cut sketches"):
                    cut = cut_off(crops, generator)
                    centred.append(self.describe(cut, kind) - rows.mean(dim=0))
                people += [numbers[sample.identity] for sample in samples[::2]]
        if self.ridge is not None:
            parts = torch.cat(centred).split(self.widths, dim=1)
            for whitening, part in zip(self.whitenings, parts, strict=True):
                whitening.fit(part, torch.tensor(people), self.ridge)  # type: ignore[operator]

    def features(self, images: torch.Tensor) -> torch.Tensor:
        plain, mirrored = self.encoder(images), self.encoder(images.flip(-1))
        left, right = (F.normalize(view.grid) for view in (plain, mirrored))
        parts = [left + right, left - right]
        if plain.face is not None:
            parts.append(F.normalize(plain.face) + F.normalize(mirrored.face))
        return torch.cat(parts, dim=1)

    def project(self, centred: torch.Tensor) -> torch.Tensor:
        parts = centred.split(self.widths, dim=1)
        weighted = zip(self.part_weights, self.whitenings, parts, strict=False)
        return torch.cat([share**0.5 * whiten(part) for share, whiten, part in weighted], dim=1)
