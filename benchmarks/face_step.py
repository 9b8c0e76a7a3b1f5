"""A warm step of `fusion` on SFace, with its batch, against the same step in eager fp32."""

import time
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks.eager import EAGER, TUNED_EAGER, side, with_our_allocator
from benchmarks.measure import COMPARED, compared, measure
from sketchrec.data.samples import Sample, pair
from sketchrec.data.training_set import TrainingSet
from sketchrec.methods.fusion import Fusion
from sketchrec.methods.fusion.step import TowerTrainer
from sketchrec.reporting.formats import Table

PEOPLE, WARM_UP_STEPS, STEPS = 32, 4, 8


def seconds_a_step(eager: bool) -> float:
    method = Fusion.create("small")
    samples = [s for n in range(PEOPLE) for s in pair(str(n), Path(f"s{n}"), Path(f"p{n}"))]

    def noise(chosen: Sequence[Sample]) -> torch.Tensor:
        return torch.randint(256, (len(chosen), 3, method.size, method.size), dtype=torch.uint8)

    with side(eager) as hardware:
        data = TrainingSet(samples, noise, method, 1, hardware.device)
        trainer = TowerTrainer(method, data, hardware)
        for steps in (WARM_UP_STEPS, STEPS):
            start = time.perf_counter()
            for step in range(steps):
                losses = trainer.step(trainer.batches.at(step), method.learning_rate)
            losses["identity"].item()  # waits for a GPU
        return (time.perf_counter() - start) / STEPS


def main(data: Path) -> Table:
    ours = measure(seconds_a_step, False)
    rows = [
        compared("small preset", ours, EAGER, measure(seconds_a_step, True)),
        compared(
            "small preset", ours, TUNED_EAGER, measure(with_our_allocator, seconds_a_step, True)
        ),
    ]
    return Table("A warm training step of fusion, on SFace", COMPARED, rows)
