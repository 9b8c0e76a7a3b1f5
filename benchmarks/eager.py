"""The yardstick: the project's own networks and step, as PyTorch runs them when left alone.

That is eager fp32 with the default memory layout, allocator, layers and Adam.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import torch

from sketchrec.runtime.allocator import keep_freed_memory
from sketchrec.runtime.device import Hardware, pick_hardware

EAGER, TUNED_EAGER = "eager fp32", "eager fp32, with our allocator setting"


class EagerHardware(Hardware):
    def place[Module: torch.nn.Module](self, module: Module) -> Module:
        return module.to(self.device)

    def training(self) -> Any:
        return contextlib.nullcontext()


@contextlib.contextmanager
def side(eager: bool) -> Iterator[Hardware]:
    """The best device here, as the yardstick uses it or as sketchrec does. One side a process."""
    if not eager:
        yield pick_hardware()
        return
    with (
        patch("torch.optim.Adam", functools.partial(_default_adam, torch.optim.Adam)),
        patch("sketchrec.methods.paper.networks.PIXELS_A_PART", 2**40),
        patch("sketchrec.runtime.device.MEMORY_FORMAT", torch.contiguous_format),
    ):
        device = torch.accelerator.current_accelerator(check_available=True)
        yield EagerHardware(device or torch.device("cpu"), bf16=False)


def with_our_allocator(timed: Callable[..., float], *arguments: Any) -> float:
    """For `measure`. The cost of page faults differs much between machines, and this removes it."""
    keep_freed_memory()
    return timed(*arguments)


def _default_adam(adam: Any, *arguments: Any, fused: bool, **options: Any) -> Any:
    return adam(*arguments, **options)
