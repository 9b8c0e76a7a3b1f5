"""Histograms of oriented gradients (Dalal and Triggs, 2005): the untrained yardstick."""

import math

import torch
import torch.nn.functional as F
from torch import nn


class Hog(nn.Module):
    """(N, 3, H, W) in [-1, 1] to features (N, D): L2-Hys blocks of 2x2 cells."""

    def __init__(self, size: int, cell: int, bins: int) -> None:
        """The image is resized to `size` pixels, and a cell is `cell` pixels wide."""
        super().__init__()
        self.size, self.cell, self.bins = size, cell, bins

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        grey = images.mean(dim=1, keepdim=True)
        grey = F.interpolate(grey, self.size, mode="bilinear", antialias=True)
        down, across = torch.gradient(grey, dim=(2, 3))
        direction = torch.atan2(down, across) * self.bins / math.pi
        bins = torch.arange(self.bins, device=images.device).view(-1, 1, 1)
        # Unsigned directions wrap at pi, and each votes for its two nearest bins.
        distance = ((direction - bins + self.bins / 2) % self.bins - self.bins / 2).abs()
        cells = F.avg_pool2d(F.relu(1 - distance) * torch.hypot(down, across), self.cell)
        blocks = F.normalize(F.unfold(cells, 2), eps=1e-5).clamp(max=0.2)
        return F.normalize(blocks, eps=1e-5).flatten(1)
