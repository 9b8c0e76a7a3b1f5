"""A perceptual network, and a projected discriminator (Sauer et al.) that works on its maps."""

import torch
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm

from sketchrec.config import Config
from sketchrec.models.backbones.loading import load_backbone

CHANNELS = (64, 64, 128, 256)  # of the four maps


class PerceptualNetwork(nn.Module):
    """Images in [-1, 1] to ImageNet ResNet18's maps at 1/2, 1/4, 1/8 and 1/16 of their size."""

    def __init__(self) -> None:
        super().__init__()
        net = load_backbone(Config(backbone="resnet18.tv_in1k", size=48)).get_submodule("network")
        conv1, bn1, act1, maxpool, layer1, layer2, layer3, *_ = net.children()
        stem = nn.Sequential(conv1, bn1, act1).requires_grad_(False)
        first = nn.Sequential(maxpool, layer1).requires_grad_(False)
        self.stages = nn.ModuleList([stem, first, layer2, layer3])

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        maps = [(images + 0.1) / 0.45]  # ImageNet's mean and spread
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]


class ProjectedDiscriminator(nn.Module):
    """Tells real photos from generated ones by their frozen maps, so it has little to learn."""

    def __init__(self) -> None:
        super().__init__()
        self.heads = nn.ModuleList(
            nn.Sequential(
                spectral_norm(nn.Conv2d(channels, 64, 3, 1 if level else 2, 1)),
                nn.LeakyReLU(0.2),
                spectral_norm(nn.Conv2d(64, 64, 3, 2, 1)),
                nn.LeakyReLU(0.2),
                nn.Conv2d(64, 1, 1),
            )
            for level, channels in enumerate(CHANNELS)
        )

    def forward(self, maps: list[torch.Tensor]) -> list[torch.Tensor]:
        """Logits (N, 1, h, w) for each map."""
        return [head(features) for head, features in zip(self.heads, maps, strict=True)]
