"""The ONNX operators of face models. Keywords are named as ONNX's attributes.

An attribute that is not listed is a TypeError, so none that matters is passed over.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Ints = list[int] | tuple[int, ...]
ONES, NO_PADS = (1, 1), (0, 0, 0, 0)


def _padded(x: Tensor, pads: Ints, value: float = 0) -> tuple[Tensor, tuple[int, int]]:
    """The input, and the padding left to torch's own kernels, which pad both sides alike."""
    top, left, bottom, right = pads
    if (top, left) == (bottom, right):
        return x, (top, left)
    return F.pad(x, (left, right, top, bottom), value=value), (0, 0)


def conv(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, kernel_shape: Ints = (),
    strides: Ints = ONES, pads: Ints = NO_PADS, dilations: Ints = ONES, group: int = 1,
) -> Tensor:  # fmt: skip
    x, padding = _padded(x, pads)
    return F.conv2d(x, weight, bias, strides, padding, dilations, group)


def max_pool(
    x: Tensor, *, kernel_shape: Ints, strides: Ints = ONES, pads: Ints = NO_PADS,
    dilations: Ints = ONES, ceil_mode: int = 0, storage_order: int = 0,
) -> Tensor:  # fmt: skip
    x, padding = _padded(x, pads, -math.inf)
    return F.max_pool2d(x, kernel_shape, strides, padding, dilations, bool(ceil_mode))


def average_pool(
    x: Tensor, *, kernel_shape: Ints, strides: Ints = ONES, pads: Ints = NO_PADS,
    ceil_mode: int = 0, count_include_pad: int = 0,
) -> Tensor:  # fmt: skip
    if pads[:2] != pads[2:] and not count_include_pad:
        raise ValueError("uneven padding")
    x, padding = _padded(x, pads)
    return F.avg_pool2d(x, kernel_shape, strides, padding, bool(ceil_mode), bool(count_include_pad))


def batch_norm(
    x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *,
    epsilon: float = 1e-5, momentum: float = 0, spatial: int = 1, training_mode: int = 0,
) -> Tensor:  # fmt: skip
    """By the stored statistics even in training, like the layers that were folded at export."""
    return F.batch_norm(x, mean, variance, weight, bias, training=False, eps=epsilon)


def gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, *,
    alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0,
) -> Tensor:  # fmt: skip
    product = alpha * (a.T if transA else a) @ (b.T if transB else b)
    return product if c is None else product + beta * c


def pad(x: Tensor, *, pads: Ints, mode: str = "constant", value: float = 0) -> Tensor:
    """ONNX lists all the starts and then all the ends; torch, pairs from the last axis back."""
    pairs = list(zip(pads[: x.ndim], pads[x.ndim :], strict=True))
    return F.pad(x, [amount for pair in reversed(pairs) for amount in pair], mode, value)


def layer_norm(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *,
    axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1,
) -> Tensor:  # fmt: skip
    return F.layer_norm(x.float(), x.shape[axis:], weight, bias, epsilon)


def gather(x: Tensor, *, indices: Ints | int, axis: int = 0) -> Tensor:
    return x[(slice(None),) * (axis % x.ndim) + (indices,)]


def slice_axes(x: Tensor, *, starts: Ints, ends: Ints, axes: Ints = (), steps: Ints = ()) -> Tensor:
    axes, steps = axes or list(range(len(starts))), steps or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        kept = range(x.shape[axis])[start:end:step]
        if step > 0:
            x = x[(slice(None),) * (axis % x.ndim) + (slice(kept.start, kept.stop, step),)]
        else:  # torch cannot slice backwards
            x = gather(x, indices=list(kept), axis=axis)
    return x


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def operator(x: Tensor, *, axes: Ints, keepdims: int = 1) -> Tensor:
        return reduce(x, dim=axes, keepdim=bool(keepdims))

    return operator


def _elementwise(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    """In the larger operand's type, or one float32 constant would undo bf16 from there on."""

    def operator(a: Tensor, b: Tensor) -> Tensor:
        dtype = (a if a.ndim >= b.ndim else b).dtype
        return combine(a.to(dtype), b.to(dtype))

    return operator


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Conv": conv,
    "BatchNormalization": batch_norm,
    "Gemm": gemm,
    "MatMul": lambda a, b: a @ b,
    "MaxPool": max_pool,
    "AveragePool": average_pool,
    "GlobalAveragePool": lambda x: x.mean(dim=(2, 3), keepdim=True),
    "ReduceMean": _reduction(torch.mean),
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceSum": _reduction(torch.sum),
    "ReduceMax": _reduction(torch.amax),
    "LayerNormalization": layer_norm,
    "Softmax": lambda x, *, axis=-1: x.softmax(axis),
    "Gelu": lambda x, *, approximate="none": F.gelu(x, approximate=approximate),
    "Erf": lambda x: x.erf(),
    "Tanh": lambda x: x.tanh(),
    "Exp": lambda x: x.exp(),
    "Sqrt": lambda x: x.sqrt(),
    "Reciprocal": lambda x: x.reciprocal(),
    "Neg": lambda x: -x,
    "Abs": lambda x: x.abs(),
    "IsNaN": lambda x: x.isnan(),
    "Where": lambda condition, a, b: torch.where(condition.bool(), a, b),
    "Relu": lambda x: x.relu(),
    "PRelu": lambda x, slope: F.prelu(x, slope.flatten().to(x.dtype)),
    "LeakyRelu": lambda x, *, alpha=0.01: F.leaky_relu(x, alpha),
    "Sigmoid": lambda x: x.sigmoid(),
    "HardSigmoid": lambda x, *, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": lambda x: F.hardswish(x),
    "Clip": lambda x, *, min=None, max=None: x.clamp(min, max),
    "Add": _elementwise(torch.add),
    "Sub": _elementwise(torch.sub),
    "Mul": _elementwise(torch.mul),
    "Div": _elementwise(torch.div),
    "Pow": _elementwise(torch.pow),
    "Max": _elementwise(torch.maximum),
    "Min": _elementwise(torch.minimum),
    "Gather": gather,
    "Slice": slice_axes,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Pad": pad,
    "Transpose": lambda x, *, perm: x.permute(perm),
    # These two get the shape of one image's result, so they take a batch of any size.
    "Reshape": lambda x, *, shape: x.reshape(-1, *shape),
    "Expand": lambda x, *, shape: x.expand(-1, *shape),
    "Identity": lambda x: x,
}

# The inputs that fine-tuning changes, by position.
LEARNT = {
    "Conv": (1, 2),
    "BatchNormalization": (1, 2),
    "LayerNormalization": (1, 2),
    "Gemm": (1, 2),
    "MatMul": (1,),
    "PRelu": (1,),
}
