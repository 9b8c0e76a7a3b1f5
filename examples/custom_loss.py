"""A loss of your own: ring loss (Zheng et al., 2018), added to the identity loss.

python train.py --plugin examples/custom_loss.py --method baseline --ring-weight 0.1 --name ring
"""

import torch
from torch import nn

import sketchrec


class RingLoss(nn.Module):
    """The mean of (|x| - R)², which draws all features to one learnt length R."""

    def __init__(self, radius: float) -> None:
        super().__init__()
        self.radius = nn.Parameter(torch.tensor(radius))

    def forward(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return (features.float().norm(dim=1) - self.radius).square().mean()


@sketchrec.register_loss("ring")
class Ring(sketchrec.Loss):
    # With an option named ring_weight, the loss is added to the identity loss.
    # Without one, `--loss ring` would make it the identity loss.
    ring_weight: float = 0.0
    """Adds the ring loss with this weight."""
    ring_radius: float = 20.0
    """The length R at the start of training."""

    def build(self, width: int, identities: int) -> nn.Module:
        return RingLoss(self.ring_radius)
