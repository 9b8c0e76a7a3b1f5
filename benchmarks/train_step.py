"""A warm step of `proposed`, with its batch, against the eager yardstick. It uses a GPU if it can.

SKETCHREC_PRESETS chooses among "small paper". SKETCHREC_PLAIN_STEP may name another script to time
beside the paper's step: it is given a number of steps, and prints the seconds that one takes.
"""

import contextlib
import functools
import io
import os
import runpy
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks.eager import EAGER, TUNED_EAGER, side, with_our_allocator
from benchmarks.measure import COMPARED, compared, measure
from sketchrec.data.samples import Sample, pair
from sketchrec.data.training_set import TrainingSet
from sketchrec.methods.paper import Proposed
from sketchrec.methods.paper.steps import JointTrainer
from sketchrec.reporting.formats import Table

PEOPLE = 450
CPU_STEPS = {"small": 20, "paper": 2}
GPU_STEPS = 100


def seconds_a_step(preset: str, eager: bool) -> float:
    method = Proposed.create(preset)
    samples = [s for n in range(PEOPLE) for s in pair(str(n), Path(f"s{n}"), Path(f"p{n}"))]
    with side(eager) as hardware:
        noise = functools.partial(_noise, method.size)
        data = TrainingSet(samples, noise, method, 1, hardware.device)
        trainer = JointTrainer(method, data, hardware)

        def seconds(steps: int) -> float:
            start = time.perf_counter()
            for step in range(steps):
                losses = trainer.step(trainer.batches.at(step), method.learning_rate)
                trainer.update_averages(step)
            losses["identity"].item()  # waits for a GPU
            return (time.perf_counter() - start) / steps

        steps = CPU_STEPS[preset] if hardware.device.type == "cpu" else GPU_STEPS
        seconds(1 + steps // 5)
        taken = seconds(steps)
        if hardware.device.type == "cuda":
            gigabytes = torch.cuda.max_memory_allocated() / 1e9
            print(f"{preset} step{', eager' * eager}: {gigabytes:.2f} GB on {hardware}", flush=True)
        return taken


def _noise(size: int, samples: Sequence[Sample]) -> torch.Tensor:
    return torch.randint(256, (len(samples), size, size, 3), dtype=torch.uint8).permute(0, 3, 1, 2)


def seconds_of_script(script: str) -> float:
    sys.argv = [script, str(CPU_STEPS["paper"])]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(script, run_name="__main__")
    return float(printed.getvalue())


def main(data: Path) -> Table:
    rows = []
    for preset in os.environ.get("SKETCHREC_PRESETS", "small paper").split():
        ours, eager = (measure(seconds_a_step, preset, eager) for eager in (False, True))
        rows.append(compared(f"{preset} preset", ours, EAGER, eager))
        if preset == "small":
            tuned = measure(with_our_allocator, seconds_a_step, preset, True)
            rows.append(compared("small preset", ours, TUNED_EAGER, tuned))
        if preset == "paper" and (script := os.environ.get("SKETCHREC_PLAIN_STEP")):
            peer = measure(seconds_of_script, script)
            rows.append(compared("paper preset", ours, "a plain script", peer))
    return Table("A warm training step of proposed", COMPARED, rows)
