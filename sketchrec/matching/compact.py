"""Store a model as its changes from the pretrained backbones, at a tenth of the size or less.

A tensor that training left alone is not stored. A large one is cut to a low rank by the SVD, and
rounded to 8 bits with a scale for each row.
"""

from collections.abc import Mapping

import torch

State = Mapping[str, torch.Tensor]

LARGE = 4096  # values
NEAR = 0.7  # a tensor this near its starting value, relative to its norm, is stored as a change
CHANGE, WHOLE = "change", "whole"


def compress(trained: State, untrained: State, rank: int) -> dict[str, torch.Tensor]:
    """Each name in the result is `tensor/CHANGE or WHOLE/piece`."""
    stored: dict[str, torch.Tensor] = {}
    for name, tensor in trained.items():
        start, kind = untrained[name], WHOLE
        if torch.equal(tensor, start):
            continue
        is_large = tensor.is_floating_point() and tensor.ndim > 1 and tensor.numel() >= LARGE
        # A layer with a random start is far from it, so it never depends on that start.
        if is_large and tensor.dist(start) < NEAR * tensor.norm():
            tensor, kind = tensor - start, CHANGE
        pieces = _factors(tensor.flatten(1), rank) if is_large else {"exact": tensor}
        stored |= {f"{name}/{kind}/{piece}": values for piece, values in pieces.items()}
    return stored


def expand(stored: State, untrained: State) -> dict[str, torch.Tensor]:
    """The model's tensors, from those that `compress` gave."""
    state = dict(untrained)
    for prefix in {key.rpartition("/")[0] for key in stored}:
        name, _, kind = prefix.rpartition("/")
        if (tensor := stored.get(f"{prefix}/exact")) is None:
            tensor = stored[f"{prefix}/right"] * stored[f"{prefix}/right_scales"]
            if (left := stored.get(f"{prefix}/left")) is not None:
                tensor = (left * stored[f"{prefix}/left_scales"]) @ tensor
        start = untrained[name]
        state[name] = tensor.view_as(start) + start if kind == CHANGE else tensor.view_as(start)
    return state


def _factors(matrix: torch.Tensor, rank: int) -> dict[str, torch.Tensor]:
    """`left` times `right`, or `right` alone where that is smaller."""
    if rank * sum(matrix.shape) >= matrix.numel():
        return _quantise("right", matrix)
    left, singular_values, right = torch.linalg.svd(matrix, full_matrices=False)
    roots = singular_values[:rank].sqrt()
    left, right = left[:, :rank] * roots, roots[:, None] * right[:rank]
    return _quantise("left", left) | _quantise("right", right)


def _quantise(name: str, matrix: torch.Tensor) -> dict[str, torch.Tensor]:
    scales = matrix.abs().amax(dim=1, keepdim=True).clamp(min=1e-30) / 127
    return {name: (matrix / scales).round().to(torch.int8), f"{name}_scales": scales}
