"""The paper's method with a generator of your own.

python train.py --plugin examples/custom_generator.py --method custom-generator proposed
"""

import torch
from torch import nn

import sketchrec
from sketchrec.methods.paper import Proposed


class DilatedGenerator(nn.Module):
    """Sketches (N, 3, H, W) to photos of the same shape, both in [-1, 1]."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, width, 3, padding=1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 3, padding=2**level, dilation=2**level),
                nn.InstanceNorm2d(width, affine=True),
                nn.ReLU(),
            )
            for level in range(depth)
        )
        self.to_rgb = nn.Conv2d(width, 3, 3, padding=1)

    def forward(self, sketches: torch.Tensor) -> torch.Tensor:
        features = self.stem(sketches)
        for block in self.blocks:
            features = features + block(features)
        return torch.tanh(self.to_rgb(features))


@sketchrec.register_method("custom-generator")
class CustomGenerator(Proposed):
    """The paper's method, with a generator of dilated convolutions."""

    dilated_layers: int = 4
    """The number of dilated layers. Each one doubles what a pixel can see."""

    def generator(self) -> nn.Module:
        return DilatedGenerator(self.generator_width, self.dilated_layers)
