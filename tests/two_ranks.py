"""What each process of test_ranks.py runs: four commands, noting what its own rank sees."""

import contextlib
import gc
import hashlib
import os
import signal
import sys
from pathlib import Path

import torch

from sketchrec.cli import main
from sketchrec.losses.gan import travel_loss
from sketchrec.methods.trainer import Trainer
from sketchrec.runtime import distributed

seen = {"weights": [], "people": [], "statuses": []}
step, join = Trainer.step, distributed.joined


def watched_step(trainer, batch, rate):
    losses = step(trainer, batch, rate)
    weights = b"".join(weight.detach().numpy().tobytes() for weight in trainer.parameters())
    seen["weights"].append(hashlib.sha256(weights).hexdigest())
    seen["people"].append(batch.people.tolist())
    if len(seen["weights"]) == 6 + 2 and distributed.rank() == 1:
        signal.raise_signal(signal.SIGINT)
    return losses


def train(*options):
    try:
        seen["statuses"].append(main(["train", *sys.argv[1:], *options]))
    except SystemExit as stop:
        seen["statuses"].append(stop.code)


def pairwise_gradient():
    torch.manual_seed(0)
    weight, rows = torch.nn.Parameter(torch.randn(5, 5)), torch.randn(6, 5)
    own = rows.chunk(2)[distributed.rank()]
    loss = travel_loss(distributed.gather(own @ weight), distributed.gather(own), torch.arange(6))
    sync = distributed.gradient_sync([weight])
    sync(loss).backward()
    seen.update(weight=weight, rows=rows, gradient=weight.grad)


if __name__ == "__main__":
    folder = Path(f"rank{os.environ['RANK']}")  # as on machines that share no study
    folder.mkdir()
    os.chdir(folder)
    Trainer.step = watched_step
    # One start of the processes serves all four commands.
    distributed.joined = lambda _: contextlib.nullcontext()
    with join(torch.device("cpu")):
        train("--out", "whole")
        train("--out", "stopped")
        train("--out", "stopped")
        train("--out", "stopped", "--seed", "1")
        pairwise_gradient()
    gc.collect()
    thread_names = (path.read_text() for path in Path("/proc/self/task").glob("*/comm"))
    seen["gloo_threads"] = [name for name in thread_names if "gloo" in name]
    torch.save(seen, "seen.pt")
