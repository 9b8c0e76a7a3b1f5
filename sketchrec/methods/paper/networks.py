"""The paper's generator G and discriminator D, and matching by the map of its S-network."""

import functools
from typing import cast

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from sketchrec.config import Config
from sketchrec.data.filters import blur, resize
from sketchrec.losses.identity import without_autocast
from sketchrec.methods.matcher import Matcher
from sketchrec.models.backbones.base import Backbone
from sketchrec.runtime.device import in_fast_layout
from sketchrec.runtime.kernels import checkpoint_contexts

PIXELS_A_PART = 4 * 256**2  # the most that G trains on at once on a CPU

_checkpointed = functools.partial(checkpoint, use_reentrant=False, context_fn=checkpoint_contexts)


def _norm(channels: int) -> nn.InstanceNorm2d:
    return nn.InstanceNorm2d(channels, affine=True)


def _conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


def _down(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    conv = _conv(inputs, outputs, kernel, stride)
    return nn.Sequential(conv, _norm(outputs), nn.ReLU(inplace=True))


def _up(inputs: int, outputs: int) -> nn.Sequential:
    """Bilinear resizing cannot make the checkerboard of a transposed convolution."""
    resize = nn.Upsample(scale_factor=2, mode="bilinear")
    return nn.Sequential(_conv(inputs, outputs), resize, _norm(outputs), nn.ReLU(inplace=True))


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        last = _norm(channels)
        nn.init.zeros_(last.weight)  # the block starts as the identity, so the strokes get through
        self.branch = nn.Sequential(
            *_down(channels, channels, 3, 1), _conv(channels, channels), last
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.branch(x)


class Generator(nn.Module):
    """Sketches (N, 3, H, W) to photos of the same shape, both in [-1, 1]."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.stem = _down(3, width, 7, 1)
        self.down1 = _down(width, 2 * width, 3, 2)
        self.down2 = _down(2 * width, 4 * width, 3, 2)
        self.blocks = nn.Sequential(*(Residual(4 * width) for _ in range(blocks)))
        self.up2 = _up(4 * width, 2 * width)
        self.up1 = _up(2 * width, width)
        self.to_rgb = nn.Conv2d(width, 3, 3, padding=1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.normal_(layer.weight, std=0.02)
        self._start_as_sepia(cast(nn.Conv2d, self.stem[0]))

    @torch.no_grad()
    def _start_as_sepia(self, stem: nn.Conv2d) -> None:
        """Make the last layer the stem's transpose, so G begins by tinting the sketch.

        Random weights leave colour fringes for thousands of steps, and with zeros D wins outright.
        """
        transposed = stem.weight.sum(dim=1)[:, 2:5, 2:5].flip(1, 2)
        self.to_rgb.weight.copy_(10 * transposed / len(transposed))
        self.to_rgb.bias = nn.Parameter(torch.tensor([0.1, -0.15, -0.25]))

    def forward(self, sketches: torch.Tensor) -> torch.Tensor:
        return torch.tanh(self.logits(sketches))

    def logits(self, sketches: torch.Tensor) -> torch.Tensor:
        """The last layer's output, before the tanh."""
        if self.training and sketches.is_cpu and torch.is_grad_enabled():
            parts = sketches.split(max(1, PIXELS_A_PART // sketches.shape[-1] ** 2))
            if len(parts) > 1:
                return torch.cat([self._in_less_memory(part) for part in parts])
        full, half, quarter = self.encode(sketches)
        return self.decode(full, half, self.blocks(quarter))

    def _in_less_memory(self, sketches: torch.Tensor) -> torch.Tensor:
        """Gradient checkpointing of the outer stages, which hold a third of the activations."""
        full, half, quarter = _checkpointed(self.encode, sketches)
        return _checkpointed(self.decode, full, half, self.blocks(quarter))

    def encode(self, sketches: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Features at the full size, at half and at a quarter."""
        full = self.stem(sketches)
        half = self.down1(full)
        return full, half, self.down2(half)

    def decode(self, full: torch.Tensor, half: torch.Tensor, quarter: torch.Tensor) -> torch.Tensor:
        # Each upsampling stage adds back the detail that its downsampling twin saw.
        return self.to_rgb(self.up1(self.up2(quarter) + half) + full)


class MeanPhotoGenerator(Generator):
    """A G that starts as the mean training photo, shaded by the sketch, and learns to correct that.

    A sketch does not tell the lighting or the colours, so D's wish for variety in them only gives
    blotches. The correction's colour and its broad shading are therefore damped.
    """

    SHADING, COLOUR, HIGH_PASS = 0.7, 0.2, 0.75
    STROKE_BLUR, BROAD_BLUR = 0.01, 0.1  # in image widths
    mean_sketch: torch.Tensor

    def __init__(self, width: int, blocks: int, size: int) -> None:
        super().__init__(width, blocks)
        nn.init.normal_(self.to_rgb.weight, std=0.002)
        self.to_rgb.bias = nn.Parameter(torch.zeros(3))
        # Faces are aligned, so a stroke's position says what it shows.
        self.position = nn.Parameter(0.5 * torch.randn(1, 4 * width, 8, 8))
        self.mean_photo = nn.Parameter(torch.zeros(1, 3, size, size))  # before the tanh
        self.register_buffer("mean_sketch", torch.zeros(1, 1, size, size))

    @torch.no_grad()
    def start_from(self, mean_sketch: torch.Tensor, mean_photo: torch.Tensor) -> None:
        """Both are (1, 3, size, size) in [-1, 1]. No sketch is compared with its own photo."""
        self.mean_sketch.copy_(mean_sketch.mean(dim=1, keepdim=True))
        self.mean_photo.copy_(mean_photo.clamp(-0.95, 0.95).atanh())

    def forward(self, sketches: torch.Tensor) -> torch.Tensor:
        correction = self.logits(sketches)
        with without_autocast(sketches):
            correction = correction.to(sketches.dtype)
            correction = correction.mean(dim=1, keepdim=True).lerp(correction, self.COLOUR)
            correction = correction - self.HIGH_PASS * blur(correction, self.BROAD_BLUR)
            strokes = blur(sketches.mean(dim=1, keepdim=True) - self.mean_sketch, self.STROKE_BLUR)
            photos = torch.tanh(self.mean_photo + self.SHADING * strokes + correction)
        return in_fast_layout(photos)

    def encode(self, sketches: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        full, half, quarter = super().encode(sketches)
        return full, half, quarter + resize(self.position, quarter.shape[-1]).to(quarter.dtype)


def _layer(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, 4, stride, 1, bias=False)
    return [conv, nn.BatchNorm2d(outputs), nn.LeakyReLU(0.2, inplace=True)]


class Discriminator(nn.Module):
    """The 70x70 PatchGAN. It `sees` a photo's detail, the photo as it is, or the pair.

    The detail is the photo minus most of its blurred copy. It shows texture, and little lighting.
    """

    HIGH_PASS, BLUR = 0.95, 0.035  # the blur is in image widths

    def __init__(self, width: int, sees: str) -> None:
        super().__init__()
        self.sees = sees
        self.layers = nn.Sequential(
            nn.Conv2d(6 if sees == "pair" else 3, width, 4, 2, 1),
            nn.LeakyReLU(0.2, inplace=True),
            *_layer(width, 2 * width, 2),
            *_layer(2 * width, 4 * width, 2),
            *_layer(4 * width, 8 * width, 1),
            nn.Conv2d(8 * width, 1, 4, 1, 1),
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                # A whole photo is easier to judge. Larger weights slow that D down under Adam.
                nn.init.normal_(layer.weight, std=0.02 if sees == "detail" else 0.05)

    def forward(
        self, sketches: torch.Tensor, photos: torch.Tensor, fakes: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Three (N, 3, H, W) in [-1, 1] to the photos' and the fakes' logits (N, 1, H/8-2, W/8-2).

        They go through as one batch. Apart, BatchNorm would hide a colour cast common to all fakes.
        """
        images = torch.cat([photos, fakes])
        if self.sees == "pair":
            images = torch.cat([torch.cat([sketches, x], dim=1) for x in (photos, fakes)])
        elif self.sees == "detail":
            with without_autocast(images):
                images = 2 * (images - self.HIGH_PASS * blur(images, self.BLUR))
        real, fake = self.layers(images).chunk(2)
        return real, fake


class MapMatcher(Matcher):
    """Compares the backbone's mid-level map on a coarse grid, which keeps the face's geometry."""

    encoder: Backbone

    def __init__(
        self, config: Config, encoder: nn.Module, generator: nn.Module | None, cells: int
    ) -> None:
        self.cells = cells
        super().__init__(config, encoder, generator)

    def encode(self, images: torch.Tensor) -> torch.Tensor:
        features = self.encoder.feature_map(images)
        cells = min(self.cells, features.shape[-1])
        # On the CPU, since MPS pools only by whole factors.
        return F.adaptive_avg_pool2d(features.cpu(), cells).flatten(1).to(images.device)
