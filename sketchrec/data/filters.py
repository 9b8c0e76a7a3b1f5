"""Operations on square images (N, C, S, S)."""

import torch
import torch.nn.functional as F


def grey(images: torch.Tensor) -> torch.Tensor:
    red, green, blue = images.split(1, dim=1)
    return 0.3 * red + 0.59 * green + 0.11 * blue


def blur(images: torch.Tensor, sigma: float | torch.Tensor) -> torch.Tensor:
    """Gaussian, with `sigma` in image widths: one number, or (N, 1, 1, 1)."""
    line = torch.arange(images.shape[-1], device=images.device) / images.shape[-1]
    # Clamped, since a CPU is many times slower on the denormal numbers of the far tails.
    kernel = (-((line[:, None] - line) ** 2) / (2 * sigma**2)).clamp(min=-30).softmax(dim=-1)
    return kernel @ images @ kernel.mT


def displace(images: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    """Take each pixel from `offsets` (N, 2, S, S) away: (x, y), in half-widths."""
    # Clamping repeats the edge, as padding_mode="border" would where it is supported.
    edge = 1 - 1 / images.shape[-1]
    grid = (coordinates(images) + offsets).clamp(-edge, edge)
    return F.grid_sample(images, grid.permute(0, 2, 3, 1), align_corners=False)


def coordinates(images: torch.Tensor) -> torch.Tensor:
    """(2, S, S): each pixel's x and y, in half-widths from the centre."""
    size = images.shape[-1]
    line = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=images.device)
    return torch.stack(torch.meshgrid(line, line, indexing="xy"))


def resize(images: torch.Tensor, size: int) -> torch.Tensor:
    return F.interpolate(images, size, mode="bilinear")
