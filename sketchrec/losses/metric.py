"""Metric learning: losses on the distances between features."""

import torch
import torch.nn.functional as F

from sketchrec.losses.identity import PreciseLoss, without_autocast
from sketchrec.runtime import distributed

TEMPERATURE = 0.04


def contrastive_loss(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """InfoNCE in both directions, where row i of `first` (M, D) matches row i of `second` (N, D).

    If M < N, the further rows of `second` are extra negatives.
    """
    with without_autocast(first):
        logits = F.normalize(first) @ F.normalize(second).T / TEMPERATURE
        return -(logits.log_softmax(dim=1) + logits.log_softmax(dim=0)).diagonal().mean() / 2


class CenterLoss(PreciseLoss):
    """The center loss of Wen et al.: the mean of |x - c|² / 2.

    c is the centre of the identity of x.
    """

    centres: torch.Tensor

    def __init__(self, width: int, identities: int, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.register_buffer("centres", torch.zeros(identities, width))

    def compute(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        offsets = features - self.centres[labels]
        if self.training:
            self._move_centres(offsets.detach(), labels)
        return offsets.square().sum(dim=1).mean() / 2

    def _move_centres(self, offsets: torch.Tensor, labels: torch.Tensor) -> None:
        """Move each centre by rate · Σ(x - c) / (1 + n), over its n samples in the batch."""
        identities = torch.arange(len(self.centres), device=labels.device)
        members = (identities[:, None] == labels).to(offsets.dtype)
        totals = distributed.total(
            torch.cat([members @ offsets, members.sum(1, keepdim=True)], dim=1)
        )
        self.centres += self.rate * totals[:, :-1] / (1 + totals[:, -1:])


class TripletLoss(PreciseLoss):
    """FaceNet's triplet loss (Schroff et al.): |a - p|² - |a - n|² + m, on unit vectors.

    It is the mean over the batch's semi-hard triplets, whose negative is farther than the
    positive but inside the margin. If there are none, it is zero.
    """

    def __init__(self, margin: float) -> None:
        super().__init__()
        self.margin = margin

    def compute(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        points = F.normalize(features)
        distances = 2 - 2 * points @ points.T
        same = labels[:, None] == labels
        positives = same & ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
        limits = distances + self.margin

        # Among an anchor's sorted negatives, each positive's semi-hard ones are one stretch. So
        # running sums give the total without listing N³ triplets. No distance is above 4.
        negatives = distances.masked_fill(same, 5 + self.margin).sort(dim=1).values
        first = torch.searchsorted(negatives.detach(), distances.detach(), right=True)
        last = torch.searchsorted(negatives.detach(), limits.detach())
        sums = F.pad(negatives.cumsum(dim=1), (1, 0))
        counts = last - first
        losses = counts * limits - (sums.gather(1, last) - sums.gather(1, first))
        return (losses * positives).sum() / (counts * positives).sum().clamp(min=1)
