"""What the training of every method shares. A method adds its networks, batches and losses."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from sketchrec.data.training_set import TrainingSet
from sketchrec.losses.identity import without_autocast
from sketchrec.runtime import distributed
from sketchrec.runtime.device import Hardware

Losses = dict[str, torch.Tensor]  # unweighted scalars, by name


class Trainer(nn.Module, ABC):
    """One stage of training. It takes care of precision, devices, checkpoints and torchrun.

    In `__init__`, a subclass sets `encoder` and `batches`, sets any other networks as attributes,
    and ends with `add_optimiser`. Torch's seed is set before that, and again before each batch.
    """

    encoder: nn.Module
    batches: Any  # has `at(step)`, which gives the same batch whenever it is asked
    final_generator: nn.Module | None  # the generator to save, and to show during training

    def __init__(self, method: Any, data: TrainingSet, hardware: Hardware) -> None:
        super().__init__()
        self.method, self.data, self.hardware = method, data, hardware
        self.final_generator = None
        self.optimisers: dict[str, torch.optim.Optimizer] = {}
        self._syncs: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {}
        self._averages: list[tuple[nn.Module, nn.Module]] = []
        self._loss_weights: dict[str, float] = {}

    @abstractmethod
    def update(self, batch: Any) -> Losses:
        """Compute the losses, call `optimiser_step`, and return the losses for the log."""

    def networks(self) -> tuple[nn.Module, nn.Module | None]:
        """The encoder and the generator to save, once training is over."""
        return self.encoder, self.final_generator

    def inherit(self, earlier: Trainer) -> None:
        """Copy what this stage needs from the one before. A resumed stage has its checkpoint."""

    def add_optimiser(
        self,
        name: str,
        *networks: nn.Module | tuple[nn.Module, float],
        betas: tuple[float, float] | None = None,
    ) -> None:
        """Give networks one Adam. In a pair (network, x), x multiplies its learning rate."""
        self.hardware.place(self)
        scaled = [entry if isinstance(entry, tuple) else (entry, 1) for entry in networks]
        groups = [
            {"params": [w for w in network.parameters() if w.requires_grad], "multiplier": x}
            for network, x in scaled
        ]
        self.optimisers[name] = torch.optim.Adam(
            groups, betas=betas or self.method.betas, fused=True
        )

    def averaged[Module: nn.Module](self, network: Module) -> Module:
        """A copy that keeps the running mean of the network's weights. Make it an attribute."""
        average = copy.deepcopy(network).requires_grad_(False).eval()
        self._averages.append((average, network))
        return average

    def weighted(self, losses: Losses) -> torch.Tensor:
        """The sum of the losses, each multiplied by the method's option NAME_weight."""
        for name in losses.keys() - self._loss_weights:
            self._loss_weights[name] = self.method.loss_weight(name)
        return torch.stack([self._loss_weights[n] * loss for n, loss in losses.items()]).sum()

    def optimiser_step(self, name: str, loss: torch.Tensor) -> None:
        """Backpropagate to this optimiser's weights only, and update them."""
        optimiser = self.optimisers[name]
        with without_autocast(loss):
            synced = self._syncs[name](loss) if self._syncs else loss
            synced.backward(inputs=weights_of(optimiser))
            optimiser.step()
            optimiser.zero_grad()

    def join_processes(self) -> None:
        """Under torchrun, start from rank 0's weights, and average the ranks' gradients."""
        if distributed.world_size() > 1:
            for name, optimiser in self.optimisers.items():
                self._syncs[name] = distributed.gradient_sync(weights_of(optimiser))

    def step(self, batch: Any, learning_rate: float) -> Losses:
        """Run `update` at this learning rate, in the precision of training."""
        for optimiser in self.optimisers.values():
            for group in optimiser.param_groups:
                group["lr"] = learning_rate * group["multiplier"]
        with self.hardware.training():
            return {name: loss.detach() for name, loss in self.update(batch).items()}

    @torch.no_grad()
    def update_averages(self, step: int) -> None:
        """Update each `averaged` copy. In its mean, step t has the weight t ** average_power."""
        share = (self.method.average_power + 1) / (self.method.average_power + 1 + step)
        for average, network in self._averages:
            if means := _float_tensors(average):
                torch._foreach_lerp_(means, _float_tensors(network), share)


def weights_of(optimiser: torch.optim.Optimizer) -> list[nn.Parameter]:
    return [weight for group in optimiser.param_groups for weight in group["params"]]


def _float_tensors(network: nn.Module) -> list[torch.Tensor]:
    return [t for t in (*network.parameters(), *network.buffers()) if t.is_floating_point()]
