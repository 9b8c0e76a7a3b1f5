"""Faster routes through a CPU for the layers that training spends its time in.

The sums are the same. Two of the routes lay a batch out as (H, W, N, C) for the length of a layer.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

SMALL_MAP = 12  # pixels a side
LARGE_IMAGE = 2**19  # values
REPLACED_FUNCTIONS = (F.conv2d, F.instance_norm, F.prelu)


class FastLayers(TorchFunctionMode):
    """Within this block, the layers of any network take these routes where they fit."""

    depth = 0  # the number of these blocks that are open

    def __enter__(self) -> Any:
        FastLayers.depth += 1
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        FastLayers.depth -= 1
        super().__exit__(*error)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function not in REPLACED_FUNCTIONS or _is_transformed(args):
            return function(*args, **kwargs or {})
        if function is F.conv2d and len(args) == 7:  # as nn.Conv2d calls it
            return _conv2d(*args)
        if function is F.instance_norm and _is_plain_norm(*args, **kwargs):
            return _instance_norm(args[0], kwargs["weight"], kwargs["bias"], kwargs["eps"])
        if function is F.prelu and len(args) == 2 and _only_input_learns(*args):
            return _FrozenPRelu.apply(*args)
        return function(*args, **kwargs or {})


def checkpoint_contexts() -> tuple[Any, Any]:
    """torch's checkpoint's `context_fn`: a recomputation must take the first pass's routes."""
    return contextlib.nullcontext(), FastLayers() if FastLayers.depth else contextlib.nullcontext()


def _is_transformed(arguments: Sequence[Any]) -> bool:
    """Whether vmap or another torch.func transform wraps an argument.

    These kernels choose their own memory formats, which the transforms do not support.
    """
    return any(torch.is_tensor(x) and torch.func.debug_unwrap(x) is not x for x in arguments)


def _conv2d(images: Tensor, weight: Tensor, bias: Tensor | None, *form: Any) -> Tensor:
    stride, padding, dilation, groups = form
    if images.dim() == 4 and groups == 1 and dilation == (1, 1) and isinstance(padding, tuple):
        # Never a map smaller than the kernel: in bf16, oneDNN's 3D weight gradient is then wrong.
        sides = zip(weight.shape[2:], images.shape[2:], strict=True)
        if all(1 < kernel <= side <= SMALL_MAP for kernel, side in sides):
            return _conv_across_batch(images, weight, bias, stride, padding)
        is_stem = (weight.shape[1:], stride, padding, bias) == ((3, 7, 7), (2, 2), (3, 3), None)
        if is_stem and images.requires_grad:
            return _Stem.apply(images, weight)
    is_depthwise = weight.shape == (groups, 1, 3, 3) and (padding, dilation) == ((1, 1), (1, 1))
    if is_depthwise and _only_input_learns(images, weight, bias):
        return _FrozenDepthwise.apply(images, weight, bias, stride)
    return F.conv2d(images, weight, bias, *form)


def _only_input_learns(images: Tensor, *weights: Tensor | None) -> bool:
    is_frozen = not any(weight is not None and weight.requires_grad for weight in weights)
    return is_frozen and images.requires_grad and images.dim() == 4


def _conv_across_batch(
    images: Tensor, weight: Tensor, bias: Tensor | None, stride: Sequence[int], pad: Sequence[int]
) -> Tensor:
    """The kernels work row by row, and a small map's rows are too short. Rows of N are not."""
    volume = _by_pixel(images)[None].permute(0, 4, 1, 2, 3)
    kernel = weight.permute(0, 2, 3, 1).unsqueeze(3).permute(0, 4, 1, 2, 3)
    out = F.conv3d(volume, kernel, bias, (*stride, 1), (*pad, 0))
    return _by_image(out.permute(0, 2, 3, 4, 1).squeeze(0))


def _is_plain_norm(images: Tensor, **options: Any) -> bool:
    learnt = options["weight"] is not None and options["bias"] is not None
    return images.dim() == 4 and learnt and options["running_mean"] is None


def _instance_norm(images: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """As BatchNorm, which stays channels-last: on each large image, or over N * C channels."""
    if images[0].numel() >= LARGE_IMAGE:
        alone = [F.batch_norm(x, None, None, weight, bias, True, eps=eps) for x in images.split(1)]
        return torch.cat(alone)
    count, pixels = len(images), _by_pixel(images)
    table = pixels.view(-1, count * len(weight))
    out = F.batch_norm(table, None, None, weight.repeat(count), bias.repeat(count), True, eps=eps)
    return _by_image(out.view_as(pixels))


def _by_pixel(images: Tensor) -> Tensor:
    return _Swap.apply(images, torch.contiguous_format, torch.channels_last)


def _by_image(pixels: Tensor) -> Tensor:
    return _Swap.apply(pixels, torch.channels_last, torch.contiguous_format)


class _Swap(torch.autograd.Function):
    """(N, C, H, W) to (H, W, N, C) or back, given the result's and the gradient's layouts."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, there: torch.memory_format, back: torch.memory_format) -> Any:
        ctx.back = back
        return x.permute(2, 3, 0, 1).clone(memory_format=there)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return gradient.permute(2, 3, 0, 1).contiguous(memory_format=ctx.back), None, None


class _Stem(torch.autograd.Function):
    """A ResNet's first layer. Its gradient to three channels would fill a fifth of a vector."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor) -> Any:
        ctx.save_for_backward(images, weight)
        return F.conv2d(images, weight, stride=2, padding=3)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        images, weight = (saved.to(gradient.dtype) for saved in ctx.saved_tensors)
        to_weight = torch.ops.aten.convolution_backward(
            gradient, images, weight, None, (2, 2), (3, 3), (1, 1), False, (0, 0), 1,
            (False, ctx.needs_input_grad[1], False),
        )[1]  # fmt: skip
        # The transposed convolution as a plain one, to the 12 values of each 2x2 block of pixels.
        blocks = F.pixel_unshuffle(F.pad(weight, (1, 0, 1, 0)), 2).flip(2, 3).transpose(0, 1)
        to_images = F.pixel_shuffle(F.conv2d(gradient, blocks, padding=2), 2)
        return to_images[:, :, 2 : 2 + images.shape[2], 2 : 2 + images.shape[3]], to_weight


class _FrozenDepthwise(torch.autograd.Function):
    """A 3x3 depthwise convolution, whose input gradient is taken as a plain convolution."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor | None, stride: Any) -> Any:
        ctx.weight, ctx.stride, ctx.shape = weight, tuple(stride), images.shape
        return F.conv2d(images, weight, bias, stride, 1, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        if ctx.stride != (1, 1):  # spread it out, with zeros in between
            spread = torch.empty(ctx.shape, dtype=gradient.dtype, memory_format=torch.channels_last)
            spread.zero_()[:, :, :: ctx.stride[0], :: ctx.stride[1]] = gradient
            gradient = spread
        turned = ctx.weight.flip(2, 3).to(gradient.dtype)
        return F.conv2d(gradient, turned, None, 1, 1, 1, len(turned)), None, None, None


class _FrozenPRelu(torch.autograd.Function):
    """torch's own PReLU computes the slopes' gradient even where they are frozen."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, slopes: Tensor) -> Any:
        ctx.save_for_backward(x, slopes)
        return F.prelu(x, slopes)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        x, slopes = (saved.to(gradient.dtype) for saved in ctx.saved_tensors)
        where_positive = torch.ops.aten.threshold_backward(gradient, x, 0)
        return where_positive.lerp_(gradient, slopes.view(1, -1, 1, 1)), None
