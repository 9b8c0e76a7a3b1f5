"""The processes that torchrun starts. Without it there is one, and all of this is trivial."""

import contextlib
import functools
import importlib
import os
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from sketchrec.errors import SketchrecError

PATIENCE = timedelta(hours=12)  # the others wait while rank 0 aligns and scores


class RankLostError(SketchrecError):
    def __init__(self) -> None:
        super().__init__("Another rank has stopped. The same command goes on from what was saved.")


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def is_first_process() -> bool:
    """Unlike `rank`, this is also known after the processes have parted."""
    return "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["RANK"] == "0"


@contextlib.contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Join torchrun's other processes. All but rank 0 print nothing but errors of their own."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["WORLD_SIZE"] == "1":
        yield
        return
    if device.type == "mps":
        raise SketchrecError("torchrun cannot share training on mps. Use --device cpu.")
    # DDP imports this module, whose default arguments bind the process group if one exists. Gloo's
    # threads would then outlive destroy_process_group, and abort at exit (pytorch#179291).
    importlib.import_module("torch.distributed.nn")
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, timeout=PATIENCE)
    try:
        with _silenced() if rank() else contextlib.nullcontext():
            yield
    finally:
        dist.destroy_process_group()


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    with (
        open(os.devnull, "w", encoding="utf-8") as nowhere,
        contextlib.redirect_stdout(nowhere),
        contextlib.redirect_stderr(nowhere),
    ):
        try:
            yield
        except (KeyboardInterrupt, RankLostError):  # fmt: skip
            raise SystemExit(1) from None


@contextlib.contextmanager
def together() -> Iterator[None]:
    """If the block fails on any rank, all stop at its end, and rank 0 says why."""
    try:
        yield
    except SketchrecError as error:
        _exchange((str(error), error.exit_code))
        if rank():
            raise SystemExit(error.exit_code) from None
        raise
    for number, failure in enumerate(_exchange(None)):
        if failure:
            message, exit_code = failure
            raise SystemExit(exit_code) if rank() else SketchrecError(f"Rank {number}: {message}")


def first_only[**Arguments, Value](
    function: Callable[Arguments, Value],
) -> Callable[Arguments, Value]:
    """A decorator: rank 0 runs the function while the others wait, and all get its result."""

    @functools.wraps(function)
    def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Value:
        with together():
            result: list[Any] = [None if rank() else function(*arguments, **keywords)]
        if world_size() > 1:
            _collective(dist.broadcast_object_list, result)
        return result[0]

    return run


def maximum(*numbers: int) -> list[int]:
    """Each number's maximum over the ranks. It goes by the CPU, so it does not wait for a GPU."""
    tensor = torch.tensor(numbers)
    if world_size() > 1:
        _collective(dist.all_reduce, tensor, dist.ReduceOp.MAX)
    return tensor.tolist()


def total(tensor: torch.Tensor) -> torch.Tensor:
    summed = tensor.clone()
    if world_size() > 1:
        _collective(dist.all_reduce, summed)
    return summed


def mean(tensor: torch.Tensor) -> torch.Tensor:
    return total(tensor) / world_size()


def gather(rows: torch.Tensor) -> torch.Tensor:
    """All ranks' rows, as many from each, for a loss that every rank takes over the whole batch."""
    if world_size() == 1:
        return rows
    parts = [rows.new_empty(rows.shape) for _ in range(world_size())]
    _collective(dist.all_gather, parts, rows.detach().contiguous())
    # The same values, with the gradient scaled up: DDP averages the ranks' parts, which must add.
    parts[rank()] += world_size() * (rows - rows.detach())
    return torch.cat(parts)


def gradient_sync(weights: Iterable[nn.Parameter]) -> Callable[[torch.Tensor], torch.Tensor]:
    """Pass a loss through the result, and its backward pass averages these weights' gradients.

    Each loss that passes through must reach the same weights as the first did.
    """
    return DistributedDataParallel(_Weights(weights), static_graph=True)


class _Weights(nn.Module):
    """DDP wraps this in place of the networks, which can then run any number of times a step."""

    def __init__(self, weights: Iterable[nn.Parameter]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(weights)

    def forward(self, loss: torch.Tensor) -> torch.Tensor:
        return loss


def _exchange(value: Any) -> list[Any]:
    values = [value] * world_size()
    if world_size() > 1:
        _collective(dist.all_gather_object, values, value)
    return values


def _collective(operation: Callable[..., Any], *arguments: Any) -> None:
    try:
        operation(*arguments)
    except RuntimeError as error:
        raise RankLostError from error
