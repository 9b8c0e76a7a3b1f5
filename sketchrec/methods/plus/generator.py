"""The generator of `plus`: a U-Net whose encoder is pretrained."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from sketchrec.data.filters import resize
from sketchrec.models.perceptual import CHANNELS, PerceptualNetwork


def _layer(inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class UpBlock(nn.Module):
    """Doubles a map's size, and adds the encoder's map of that size (a skip connection)."""

    def __init__(self, inputs: int, skipped: int, outputs: int) -> None:
        super().__init__()
        self.skip = _layer(skipped, inputs, 1)
        self.refine = nn.Sequential(_layer(inputs, inputs), _layer(inputs, outputs))

    def forward(self, coarse: torch.Tensor, skipped: torch.Tensor) -> torch.Tensor:
        return self.refine(resize(coarse, skipped.shape[-1]) + self.skip(skipped))


class Decoder(nn.Module):
    def __init__(self, unit: int, cells: int) -> None:
        super().__init__()
        self.bottom = _layer(CHANNELS[3], 6 * unit)
        # A position embedding: faces are aligned, so a stroke's place says what it shows.
        self.position = nn.Parameter(torch.zeros(1, 6 * unit, cells, cells))
        self.to_eighth = UpBlock(6 * unit, CHANNELS[2], 4 * unit)
        self.to_quarter = UpBlock(4 * unit, CHANNELS[1], 2 * unit)
        self.to_half = UpBlock(2 * unit, CHANNELS[0] + 12, unit)
        self.sketch_skip = _layer(3, unit)
        last = nn.Conv2d(unit, 3, 3, padding=1)
        last.weight = nn.Parameter(0.2 * last.weight)
        last.bias = nn.Parameter(torch.tensor([0.15, -0.1, -0.25]))  # the colour of skin
        self.to_rgb = nn.Sequential(_layer(unit, unit), last)

    def forward(self, sketches: torch.Tensor, maps: list[torch.Tensor]) -> torch.Tensor:
        half, quarter, eighth, sixteenth = maps
        half = torch.cat([half, F.pixel_unshuffle(sketches, 2).to(half.dtype)], dim=1)
        x = self.bottom(sixteenth) + self.position.to(half.dtype)
        x = self.to_half(self.to_quarter(self.to_eighth(x, eighth), quarter), half)
        return (
            self.to_rgb(resize(x, sketches.shape[-1]) + self.sketch_skip(sketches)).float().tanh()
        )


class UNet(nn.Module):
    """Sketches to photos, both (N, 3, size, size) in [-1, 1]."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.encoder = PerceptualNetwork()
        self.decoder = Decoder(8 * math.ceil(width / 12), size // 16)

    def forward(self, sketches: torch.Tensor) -> torch.Tensor:
        return self.decoder(sketches, self.encoder(sketches))
