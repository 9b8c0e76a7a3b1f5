"""Cross-entropy over the training identities: plain, and with the margins of Deng et al."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from sketchrec.losses.identity import PreciseLoss

NECK = 512  # the width of the layer before the logits


class SoftmaxLoss(nn.Sequential):
    """The paper's classifier C, and the cross-entropy of its logits."""

    def __init__(self, width: int, identities: int, dropout: float) -> None:
        super().__init__(
            nn.Linear(width, NECK, bias=False),
            nn.BatchNorm1d(NECK),
            nn.Dropout(dropout),
            nn.Linear(NECK, identities),
        )

    def forward(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        return F.cross_entropy(super().forward(features).float(), labels)


class AngularLoss(PreciseLoss):
    """Cross-entropy in which the target's logit is s (cos(m1 θ + m2) - m3), and others' s cos θ.

    θ is the angle to an identity's nearest sub-centre. `shape` is (identities, sub-centres).
    """

    def __init__(
        self,
        width: int,
        shape: tuple[int, int],
        dropout: float,
        scale: float,
        margins: tuple[float, float, float],
    ) -> None:
        super().__init__()
        self.scale, self.margins = scale, margins
        self.neck = nn.Sequential(
            nn.BatchNorm1d(width),
            nn.Dropout(dropout),
            nn.Linear(width, NECK, bias=False),
            nn.BatchNorm1d(NECK),
        )
        self.centres = nn.Parameter(0.01 * torch.randn(*shape, NECK))

    def compute(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        points, centres = F.normalize(self.neck(features)), F.normalize(self.centres, dim=-1)
        cosines = torch.einsum("nd,ikd->nik", points, centres).amax(dim=-1)
        angles = _angle(points[:, None], centres.index_select(0, labels)).amin(dim=-1, keepdim=True)
        m1, m2, m3 = self.margins
        targets = _falling_cosine(m1 * angles + m2) - m3
        return F.cross_entropy(self.scale * cosines.scatter(1, labels[:, None], targets), labels)


def _angle(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """The angle between unit vectors. Unlike acos, it is precise and smooth at 0 and π."""
    return 2 * torch.atan2((a - b).norm(dim=-1), (a + b).norm(dim=-1))


def _falling_cosine(angles: torch.Tensor) -> torch.Tensor:
    """The cosine up to π. Past it, SphereFace's (-1)^k cos - 2k, which goes on falling."""
    turns = (angles.detach() / math.pi).floor()
    return (angles - turns * math.pi).cos() - 2 * turns
