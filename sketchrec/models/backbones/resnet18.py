"""The default backbone without timm, whose import would take longer than a whole search.

It is used only to reopen a model file. Its tensors' names, its results and the methods that
TimmNetwork calls are those of timm's resnet18.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from sketchrec.face_models import MEAN_AND_STD

NAME = "resnet18.tv_in1k"


class BasicBlock(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.conv1 = nn.Conv2d(before, after, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(after)
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(after)
        self.downsample = nn.Sequential()
        if stride > 1:
            shortcut = nn.Conv2d(before, after, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(after))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        branch = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return branch.add_(self.downsample(x)).relu_()


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pretrained_cfg = dict(zip(("mean", "std"), MEAN_AND_STD["imagenet"], strict=True))
        self.feature_info = [{"reduction": stride} for stride in (2, 4, 8, 16, 32)]
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1, self.act1 = nn.BatchNorm2d(64), nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(BasicBlock(before, after), BasicBlock(after, after))
            for before, after in ((64, 64), (64, 128), (128, 256), (256, 512))
        )

    def forward_intermediates(
        self, x: torch.Tensor, indices: Sequence[int], intermediates_only: bool = False, **_: bool
    ) -> Any:
        """The last map and a list with layer3's, or that list alone."""
        if list(indices) != [-2]:
            raise ValueError("only layer3's map is offered")
        x = self.maxpool(self.act1(self.bn1(self.conv1(x))))
        x = self.layer3(self.layer2(self.layer1(x)))
        return [x] if intermediates_only else (self.layer4(x), [x])

    def forward_head(self, x: torch.Tensor, pre_logits: bool) -> torch.Tensor:
        return nn.functional.adaptive_avg_pool2d(x, 1).flatten(1)
