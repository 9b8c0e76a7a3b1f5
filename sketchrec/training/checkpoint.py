"""All that a stopped run needs to go on. Random state is not kept: each step seeds itself."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from sketchrec.errors import SketchrecError
from sketchrec.methods.base import Method
from sketchrec.methods.trainer import Trainer, weights_of
from sketchrec.runtime.tensor_files import load_tensors, save_tensors

KIND, VERSION = "sketchrec checkpoint", 3


@dataclass
class Checkpoint:
    step: int = 0  # steps done, over all stages
    log: list[dict[str, Any]] = field(default_factory=list)
    tensors: dict[str, torch.Tensor] = field(default_factory=dict)

    def restore(self, trainer: Trainer, path: Path) -> None:
        try:
            self._load_into(trainer)
        except (KeyError, RuntimeError) as error:
            raise SketchrecError(
                f"{path} does not fit the networks of {trainer.method.name}: it is another "
                "method's, or the method's code has changed. Put back what made it, or delete it "
                "to train from the start."
            ) from error

    def _load_into(self, trainer: Trainer) -> None:
        trainer.load_state_dict({name: self.tensors[name] for name in trainer.state_dict()})
        for name, optimiser in trainer.optimisers.items():
            for index, weight in enumerate(weights_of(optimiser)):
                prefix = f"adam.{name}.{index}."
                if f"{prefix}step" not in self.tensors:  # it has had no gradient
                    continue
                state = optimiser.state[weight]
                state["step"] = self.tensors[f"{prefix}step"].to(weight.device)
                # Fused Adam walks raw memory, so the moments need the weight's own layout.
                for moment in ("exp_avg", "exp_avg_sq"):
                    state[moment] = torch.empty_like(weight).copy_(self.tensors[prefix + moment])
        self.tensors.clear()


def save_checkpoint(path: Path, trainer: Trainer, step: int, log: list[dict[str, Any]]) -> None:
    moments = {
        f"adam.{name}.{index}.{key}": tensor
        for name, optimiser in trainer.optimisers.items()
        for index, state in optimiser.state_dict()["state"].items()
        for key, tensor in state.items()
    }
    record = {"method": trainer.method.name, "step": step, "log": log}
    save_tensors(path, KIND, VERSION, trainer.state_dict() | moments, record)


def load_checkpoint(path: Path, method: Method) -> Checkpoint:
    """The saved checkpoint, or the start if there is none."""
    if not path.exists():
        return Checkpoint()
    tensors, record = load_tensors(path, KIND, VERSION)
    if record.get("method", method.name) != method.name:
        raise SketchrecError(
            f"{path} is a checkpoint of {record['method']!r}, not of {method.name}. Put it back in "
            "its own run, or delete it to train from the start."
        )
    if record["version"] < 3:
        tensors = method.rename_old(tensors)
        for row in record["log"]:
            row["loss"] = method.rename_old(row["loss"])
    return Checkpoint(record["step"], record["log"], tensors)
