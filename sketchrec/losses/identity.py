"""The losses that teach a recogniser who is who, as one module."""

import abc
from collections.abc import Mapping

import torch
from torch import nn

from sketchrec.losses import Loss


class IdentityLoss(nn.Module):
    """The identity loss and those added to it, for features of this width."""

    def __init__(self, losses: Mapping[str, Loss], width: int, identities: int) -> None:
        super().__init__()
        modules = {name: loss.build(width, identities) for name, loss in losses.items()}
        self.classifier = modules.pop("identity")
        self.added = nn.ModuleDict(modules)

    def forward(self, features: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        """Features (N, width) and labels (N,) to unweighted losses, by name."""
        losses = {"identity": self.classifier, **self.added}
        return {name: loss(features, labels) for name, loss in losses.items()}


class PreciseLoss(nn.Module, abc.ABC):
    """A loss that runs in float32 under autocast: angles need more digits than bf16 has."""

    @abc.abstractmethod
    def compute(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor: ...

    def forward(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        dtype = torch.promote_types(features.dtype, torch.float32)
        with without_autocast(features):
            return self.compute(features.to(dtype), labels)


def without_autocast(tensor: torch.Tensor) -> torch.autocast:
    """A meta tensor, which holds only a shape, has no autocast of its own."""
    return torch.autocast("cpu" if tensor.is_meta else tensor.device.type, enabled=False)
