"""The training log, as JSON lines and for TensorBoard."""

import contextlib
import importlib.util
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from sketchrec.errors import DivergedError, SketchrecError
from sketchrec.methods.trainer import Losses
from sketchrec.runtime import distributed
from sketchrec.runtime.outputs import write_output

Rows = list[dict[str, Any]]


class Log:
    """Losses wait on the device, since reading one at each step would stall a GPU."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._unread: list[tuple[dict[str, Any], Losses, bool]] = []

    def add(self, step: int, stage: str, rate: float, losses: Losses, *, keep: bool) -> None:
        """A step that is not kept is still checked."""
        self._unread.append(({"step": step, "stage": stage, "lr": rate}, losses, keep))

    def read(self) -> Rows:
        """Fetch the waiting losses, as means over the ranks. Returns the new rows."""
        unread, self._unread, rows = self._unread, [], []
        waiting = torch.stack([loss for _, losses, _ in unread for loss in losses.values()])
        values = iter(distributed.mean(waiting).tolist())
        with distributed.together():
            for row, losses, keep in unread:
                row["loss"] = {name: next(values) for name in losses}
                _require_finite(row["loss"], row["step"])
                if keep:
                    rows.append(row)
        self.rows += rows
        return rows

    @distributed.first_only
    def write(self, path: Path) -> None:
        lines = "".join(json.dumps(row) + "\n" for row in self.rows)
        write_output(path, lines.encode(), sync=True)


def _require_finite(losses: dict[str, float], step: int) -> None:
    if broken := [name for name, value in losses.items() if not math.isfinite(value)]:
        raise DivergedError(f"the {broken[0]} loss is not finite at step {step:,}")


def require_tensorboard() -> None:
    if not importlib.util.find_spec("tensorboard"):
        raise SketchrecError("--tensorboard needs TensorBoard: pip install tensorboard")


@contextlib.contextmanager
def open_board(folder: Path | None, done: int) -> Iterator[Callable[[Rows], None]]:
    """Gives a function that shows rows of the log. Without a folder, it does nothing."""
    if folder is None:
        yield lambda _: None
        return
    from torch.utils.tensorboard import SummaryWriter

    # The purge hides steps that a killed run logged after its last checkpoint.
    with SummaryWriter(str(folder), purge_step=done + 1) as writer:

        def show(rows: Rows) -> None:
            for row in rows:
                writer.add_scalar("learning_rate", row["lr"], row["step"])
                for name, loss in row["loss"].items():
                    writer.add_scalar(f"{row['stage']}/{name}", loss, row["step"])
            writer.flush()

        yield show
