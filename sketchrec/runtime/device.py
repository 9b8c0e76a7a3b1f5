"""Where the networks run, and at what precision."""

import contextlib
import os
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import nn

from sketchrec.errors import SketchrecError
from sketchrec.runtime import distributed
from sketchrec.runtime.allocator import keep_freed_memory
from sketchrec.runtime.console import say
from sketchrec.runtime.kernels import FastLayers
from sketchrec.runtime.shared_settings import SharedSetting

MEMORY_FORMAT = torch.channels_last
_ONEDNN: Any = torch.backends.mkldnn
_CUDNN: Any = torch.backends.cudnn
_CUDNN_OPERATORS = (_CUDNN.conv, _CUDNN.rnn)
_CUDA_OPERATORS = (*_CUDNN_OPERATORS, torch.backends.cuda.matmul)
_precision_lock = threading.RLock()


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool
    fast_layers: bool = True  # on a CPU, in training

    def place[Module: nn.Module](self, module: Module) -> Module:
        return module.to(self.device, memory_format=MEMORY_FORMAT)  # type: ignore[call-overload]

    @contextlib.contextmanager
    def training(self) -> Iterator[None]:
        """Mixed precision, for the length of a step."""
        # No cache of cast weights: it would go stale when an optimiser steps within the block.
        with torch.autocast(self.device.type, torch.bfloat16, self.bf16, cache_enabled=False):
            if self.device.type == "cpu":
                with FastLayers() if self.fast_layers else contextlib.nullcontext():
                    yield
                return
            # Autocast leaves in fp32 only the matrix products that need its precision.
            with _use_precision("tf32", *(_CUDNN_OPERATORS if self.bf16 else _CUDA_OPERATORS)):
                yield

    def __str__(self) -> str:
        name = str(self.device)
        if self.device.type == "cuda":
            name += f" ({torch.cuda.get_device_name(self.device)})"
        elif self.device.type == "cpu":
            name += f" ({torch.get_num_threads()} threads)"
        if distributed.world_size() > 1:
            name += f" x {distributed.world_size()}"
        return f"{name}, {'bf16' if self.bf16 else 'fp32'}"


def send(values: Any, device: torch.device) -> torch.Tensor:
    """A tensor, array or list to the device, without waiting for the work that a GPU has queued."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def in_fast_layout(images: torch.Tensor) -> torch.Tensor:
    """Images (N, C, H, W) in the memory format that `Hardware.place` gives to networks."""
    return images.contiguous(memory_format=MEMORY_FORMAT)


def pick_hardware(
    device: str = "auto", precision: str = "auto", fast_layers: bool = True
) -> Hardware:
    """For training. It tunes the whole process: the allocator, cuDNN and the current GPU.

    auto is bf16 where that is native, since emulating it is slow.
    """
    chosen = find_device(device, for_training=True)
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
        torch.backends.cudnn.benchmark = True
    elif chosen.type == "cpu":
        keep_freed_memory()
    bf16 = has_bf16(chosen) if precision == "auto" else precision == "bf16"
    return Hardware(chosen, bf16, fast_layers)


def find_device(name: str = "auto", for_training: bool = False) -> torch.device:
    """auto is a GPU that works, then Apple's MPS, then the CPU. No setting is changed."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = [*["cuda"][: len(gpus)], *gpus, *["mps"][: torch.backends.mps.is_available()], "cpu"]
    if name.lower() not in ("auto", *present):
        raise SketchrecError(f"--device {name} is not here. Choose from {', '.join(present)}.")
    device = torch.device(present[0] if name.lower() == "auto" else name.lower())
    if device.type != "cuda":
        return device
    gpu = torch.device("cuda", _gpu_of_this_process(device) if for_training else device.index or 0)
    if (problem := _why_unusable(gpu)) is None:
        return gpu
    if name.lower() != "auto":
        raise SketchrecError(f"Cannot use --device {name}: {problem}")
    say(f"Using the CPU: {problem}")
    return torch.device("cpu")


def _why_unusable(gpu: torch.device) -> str | None:
    """torch counts a GPU even if its driver is too old, or if the wheel has no kernels for it."""
    is_new = False
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's own warning fills a screen
            is_new = torch.cuda.get_device_capability(gpu) >= (10, 0)
            torch.ones(1, device=gpu).item()
    except RuntimeError as error:
        if "out of memory" in str(error):
            raise
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        # CUDA 12.6 runs on older drivers and GPUs. Blackwell and later GPUs need a newer one.
        wheel = "cu130" if is_new else "cu126"
        return (
            f"torch {torch.__version__} cannot run on this GPU ({cause}). Update the driver, or "
            "install a wheel that fits: pip install --force-reinstall torch torchvision "
            f"--index-url https://download.pytorch.org/whl/{wheel}"
        )
    return None


@contextlib.contextmanager
def true_fp32(device: torch.device) -> Iterator[None]:
    """No autocast or TF32 in this block. Afterwards, the caller's settings are as they were."""
    with contextlib.ExitStack() as stack:
        if device.type == "cuda":  # the settings are global, and TF32 is cuDNN's default
            stack.enter_context(_precision_lock)
            stack.enter_context(disable_tf32())
        elif device.type == "cpu":
            stack.enter_context(_ieee_on_cpu)
        stack.enter_context(torch.autocast(device.type, enabled=False))
        yield


def disable_tf32() -> contextlib.AbstractContextManager[None]:
    """In this block, CUDA computes fp32 operators in IEEE precision."""
    return _use_precision("ieee", *_CUDA_OPERATORS)


@contextlib.contextmanager
def _use_precision(precision: Literal["ieee", "tf32"], *operators: Any) -> Iterator[None]:
    """Set each operator's `fp32_precision`, and restore it afterwards.

    A lasting change would break torch.export, which reads the older `allow_tf32` flags.
    """
    with contextlib.ExitStack() as stack:
        for operator in operators:
            previous = operator.fp32_precision
            if precision != ("ieee" if previous == "none" else previous):
                stack.callback(setattr, operator, "fp32_precision", previous)
                operator.fp32_precision = precision
        yield


_ieee_on_cpu = SharedSetting(lambda: _use_precision("ieee", _ONEDNN.conv, _ONEDNN.matmul))


def has_onednn() -> bool:
    """torch's CPU library, which it calls mkldnn. A program may switch it off at any time."""
    return _ONEDNN.is_available() and _ONEDNN.enabled


def _gpu_of_this_process(chosen: torch.device) -> int:
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if processes == 1:
        return chosen.index or 0
    if chosen.index is not None or processes > torch.cuda.device_count():
        raise SketchrecError(
            f"Each of torchrun's {processes} processes needs a GPU of its own, and this machine "
            f"shows {torch.cuda.device_count()}. Choose them with CUDA_VISIBLE_DEVICES, not cuda:N."
        )
    return int(os.environ["LOCAL_RANK"])


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
