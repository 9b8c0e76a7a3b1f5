"""The one training loop. Under torchrun every process runs it, and the first one writes."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from sketchrec.config import Config
from sketchrec.data.samples import sketches
from sketchrec.data.training_set import TrainingSet
from sketchrec.errors import SketchrecError
from sketchrec.methods.base import Method
from sketchrec.methods.trainer import Trainer
from sketchrec.runtime import distributed
from sketchrec.runtime.console import say, track
from sketchrec.runtime.device import Hardware
from sketchrec.runtime.storage import digest
from sketchrec.training.checkpoint import load_checkpoint, save_checkpoint
from sketchrec.training.log import Log, open_board

PREVIEWS = 5  # in a stage
LOG_ROWS = 2000  # at most, in a stage
READ_STEPS = 50  # at most, between two readings of the losses


@dataclass(frozen=True)
class Outputs:
    checkpoint: Path
    log: Path
    board: Path | None  # TensorBoard's folder
    save_seconds: float
    preview: Callable[[nn.Module, int], None]  # called with the generator and the steps done


class Interrupted(SketchrecError):
    def __init__(self, signal_number: int, step: int) -> None:
        super().__init__(f"Stopped and saved at step {step:,}. The same command resumes.")
        self.exit_code = 128 + signal_number


def learning_rate(config: Config, step: int, steps: int) -> float:
    """It rises linearly over the first `warm_up` of the stage, and falls over the last `decay`."""
    rising = (step + 1) / max(config.warm_up * steps, 1)
    return config.learning_rate * min(rising, 1, (steps - step) / max(config.decay * steps, 1))


def seed_torch(*parts: object) -> None:
    torch.manual_seed(int(digest(*parts)[:15], 16))


def run_stages(
    method: Method, data: TrainingSet, hardware: Hardware, out: Outputs, title: str
) -> Trainer:
    """Train the method's stages, from its checkpoint if there is one. Returns the last stage."""
    stages = list(method.stages().items())
    steps = method.stage_steps(len(sketches(data.samples)))
    saved = distributed.first_only(load_checkpoint)(out.checkpoint, method)
    log = Log(saved.log)
    if saved.step:
        say(f"{title}: resuming after step {saved.step:,} of {steps * len(stages):,}")

    earlier = None
    for index in range(max(saved.step - 1, 0) // steps, len(stages)):
        (stage, trainer_class), before = stages[index], index * steps
        seed_torch(data.seed, "weights")
        with distributed.together():
            trainer = trainer_class(method, data, hardware)
            if earlier is not None:
                trainer.inherit(earlier)
            elif saved.step:
                saved.restore(trainer, out.checkpoint)
        trainer.join_processes()
        earlier = trainer
        left = range(max(saved.step - before, 0), steps)
        _run_stage(stage, trainer, left, before, log, out, title)
    log.write(out.log)  # a kill may have come between a checkpoint and its log
    return trainer


def _run_stage(
    stage: str, trainer: Trainer, left: range, before: int, log: Log, out: Outputs, title: str
) -> None:
    """`left` are this stage's remaining steps, and `before` counts those of earlier stages."""
    steps, saved_at = left.stop, time.monotonic()
    board = None if distributed.rank() else out.board
    with _deferred_signals() as signals, open_board(board, before + left.start) as show:
        for step in track(left, f"{title}, {stage}"):
            # Seeded by the step within the stage, so that every method sees the same batches.
            seed_torch(trainer.data.seed, step + distributed.rank() * steps)
            rate = learning_rate(trainer.method, step, steps)
            losses = trainer.step(trainer.batches.at(step), rate)
            trainer.update_averages(step)
            done = before + step + 1
            log.add(done, stage, rate, losses, keep=_is_due(step, steps, LOG_ROWS))

            due = time.monotonic() - saved_at > out.save_seconds or step + 1 == steps
            stop, save = distributed.maximum(max(signals, default=0), due)
            preview = _is_due(step, steps, PREVIEWS)
            if stop or save or preview or done % READ_STEPS == 0:
                show(log.read())  # first, so that a run that diverged writes nothing
            if preview and trainer.final_generator is not None:
                distributed.first_only(out.preview)(trainer.final_generator, done)
            if stop or save:
                _save(trainer, done, log, out, stop)
                saved_at = time.monotonic()
    if stop := distributed.maximum(max(signals, default=0))[0]:  # it came during the last save
        _save(trainer, before + steps, log, out, stop)


def _save(trainer: Trainer, done: int, log: Log, out: Outputs, stop_signal: int) -> None:
    distributed.first_only(save_checkpoint)(out.checkpoint, trainer, done, log.rows)
    log.write(out.log)
    with distributed.together():
        if stop_signal:
            raise Interrupted(stop_signal, done)


def _is_due(step: int, steps: int, times: int) -> bool:
    """True for `times` evenly spaced steps of a stage, the last step among them."""
    return (step + 1) * times // steps > step * times // steps


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM in a list, so that the current step can finish and be saved."""
    received: list[int] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    before = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in ((signal.SIGINT, signal.SIGTERM) if in_main_thread else ())
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
