"""MTCNN's three networks, and the two operations on boxes that join them.

The weights are facenet-pytorch's and the operations are torchvision's. Neither package is
imported, as that would double the time of a search from the shell.
"""

import contextlib
import functools
import importlib
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sketchrec.runtime.device import has_onednn
from sketchrec.runtime.pinned_weights import find_package_directory, load_pinned_weights

# The side of the max-pooling window after each convolution; 0 for none.
POOLING = {"pnet": (2, 0, 0), "rnet": (3, 3, 0), "onet": (3, 3, 2, 0)}


def pnet(pictures: Tensor) -> tuple[Tensor, Tensor]:
    """For each 12 px window: the box's correction (N, 4, h, w) and P(face) (N, h, w)."""
    features, weights = _convolve("pnet", pictures), _weights("pnet")
    logits, shifts = (F.conv2d(features, *weights[f"conv4_{head}"]).to_dense() for head in (1, 2))
    return shifts, logits.softmax(1)[:, 1]


def rnet(patches: Tensor) -> tuple[Tensor, ...]:
    """For 24 px patches: the box's correction (N, 4) and P(face) (N,)."""
    logits, shifts = _dense("rnet", _convolve("rnet", patches), heads=2)
    return shifts, logits.softmax(1)[:, 1]


def onet(patches: Tensor) -> tuple[Tensor, ...]:
    """For 48 px patches: the box's correction (N, 4), landmarks (N, 5, 2) in [0, 1], P(face)."""
    logits, shifts, points = _dense("onet", _convolve("onet", patches), heads=3)
    return shifts, points.view(-1, 2, 5).transpose(1, 2), logits.softmax(1)[:, 1]


def nms(corners: Tensor, scores: Tensor, overlap: float) -> Tensor:
    """Non-maximum suppression: the rows of the boxes (N, 4) that are kept."""
    return _operations().nms(corners, scores, overlap)


def roi_align(pictures: Tensor, regions: Tensor, size: int) -> Tensor:
    """Square patches (N, 3, size, size). A region is a picture's index and a box's corners."""
    return _operations().roi_align(pictures, regions, 1.0, size, size, 2, True)


def _convolve(network: str, x: Tensor) -> Tensor:
    weights = _weights(network)
    if has_onednn():  # in its own layout, PReLU and pooling are quicker than torch's
        x = x.contiguous().to_mkldnn()
    for layer, window in enumerate(POOLING[network], 1):
        x = F.prelu(F.conv2d(x, *weights[f"conv{layer}"]), *weights[f"prelu{layer}"])
        if window:
            x = F.max_pool2d(x, window, 2, ceil_mode=True)
    return x


def _dense(network: str, features: Tensor, heads: int) -> list[Tensor]:
    weights, layer = _weights(network), len(POOLING[network]) + 1
    x = F.linear(features.to_dense().permute(0, 3, 2, 1).flatten(1), *weights[f"dense{layer}"])
    x = F.prelu(x, *weights[f"prelu{layer}"])
    return [F.linear(x, *weights[f"dense{layer + 1}_{head + 1}"]) for head in range(heads)]


def _weights(network: str) -> dict[str, Any]:
    """Each layer's weight, and then its bias if it has one."""
    return _read_weights(network, has_onednn())


@functools.cache
def _read_weights(network: str, for_onednn: bool) -> dict[str, Any]:
    state = load_pinned_weights("facenet_pytorch", f"data/{network}.pt")
    dense = ("dense", f"prelu{len(POOLING[network]) + 1}")
    layers: dict[str, list[Tensor]] = {}
    for name, tensor in sorted(state.items(), reverse=True):
        if for_onednn and not name.startswith(dense):
            tensor = tensor.contiguous().to_mkldnn()
        layers.setdefault(name.split(".")[0], []).append(tensor)
    return layers


@functools.cache
def _operations() -> Any:
    for library in find_package_directory("torchvision").glob("_C*.so"):
        with contextlib.suppress(OSError):
            torch.ops.load_library(library)
    if not hasattr(torch.ops.torchvision, "roi_align"):  # on Windows, or with another layout
        importlib.import_module("torchvision")
    return torch.ops.torchvision
