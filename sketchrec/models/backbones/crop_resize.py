"""From the crop to the square that a backbone expects."""

import torch
from torch import nn


class CropResize(nn.Module):
    """Cuts `margin` template widths off each side, and resizes from `size` to `side`.

    Bicubic and antialiased. As two matrix products, it cuts between pixels, and it has a gradient
    and an ONNX form on every device.
    """

    weights: torch.Tensor | None  # (side, size)

    def __init__(self, size: int, side: int, margin: float = 0) -> None:
        super().__init__()
        weights = _resampling(size, side, margin) if side != size or margin else None
        self.register_buffer("weights", weights, persistent=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images if self.weights is None else self.weights @ images @ self.weights.T


def _resampling(size: int, side: int, margin: float) -> torch.Tensor:
    kept = size / (1 + 2 * margin)
    centres = (size - kept) / 2 + (torch.arange(side) + 0.5) * kept / side
    gap = (centres[:, None] - (torch.arange(size) + 0.5)).abs() / max(1, kept / side)
    # Keys' cubic kernel, with a = -0.5.
    near, far = (1.5 * gap - 2.5) * gap**2 + 1, -0.5 * (gap - 1) * (gap - 2) ** 2
    weights = torch.where(gap < 1, near, far) * (gap < 2)
    return weights / weights.sum(dim=1, keepdim=True)
