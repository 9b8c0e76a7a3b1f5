"""The wait for one search, for --help, and for the first step of a run whose crops are cached."""

import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.measure import measure, time_command
from sketchrec import Index, cli
from sketchrec.data.files import images, walk
from sketchrec.matching.named_models import READY_MADE
from sketchrec.reporting.formats import Table

ROUNDS, PHOTOS = 5, 100


class FirstStep(BaseException):
    """Ends the run at its first change to any weight."""


def main(data: Path) -> Table:
    sketch = images(walk(data / "FS2K" / "sketch" / "sketch1"))[0]
    commands: dict[str, list[object]] = {
        "import torch": ["-c", "import torch"],
        "the same, with a search's quick exit": ["-c", "import gc, torch; gc.freeze()"],
    }
    with tempfile.TemporaryDirectory() as scratch:
        for model in READY_MADE:
            index = Path(scratch, model)
            Index(index, model).update(*images(walk(data / "lfw"))[:PHOTOS])
            search = ["-m", "sketchrec", "search", "--index", index, sketch]
            commands[f"one search of {PHOTOS} photos, with {model}"] = search
        for name in ("search", "train"):
            commands[f"{name} --help"] = ["-m", "sketchrec", name, "--help"]
        rounds = [[time_command(*c).seconds for c in commands.values()] for _ in range(ROUNDS)]
    waits = dict(zip(commands, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    for _ in range(2):  # the first fills the cache
        first_step = measure(_first_step, data, time.time()).seconds
    waits["the first step of fs2k at small, with its crops cached"] = first_step
    rows = [
        [work, f"{seconds:.2f} s", f"{seconds / waits['import torch']:.1f}"]
        for work, seconds in waits.items()
    ]
    note = f"All rows but the last are medians of {ROUNDS} turns. The models were used before."
    return Table("From the shell", ["work", "time", "times as long as import torch"], rows, note)


def _first_step(data: Path, launched: float) -> float:
    """Counted from before this process began, so that every import is in it."""
    from torch.optim.optimizer import register_optimizer_step_post_hook

    def stop(*_: object) -> None:
        raise FirstStep

    register_optimizer_step_post_hook(stop)
    with tempfile.TemporaryDirectory() as out:
        try:
            options = ["--setting", "fs2k", "--preset", "small", "--data", str(data), "--out", out]
            cli.main(["train", *options])
        except FirstStep:
            return time.time() - launched
    raise RuntimeError("the run ended before its first step")
