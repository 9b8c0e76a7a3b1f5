"""A network given as data: a list of steps, each an operator from a fixed table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from sketchrec.models.backbones.operators import OPERATORS


class Step(NamedTuple):
    operator: str
    inputs: Sequence[int | str]  # 0 is the image, n is step n's result, and text names a tensor
    attributes: dict[str, Any]
    learnt: Sequence[str]  # those of its tensors that are trained


class Graph(nn.Module):
    """Runs the steps in order.

    `vectorise` is for steps that are right for one image only, such as attention's reshapes.
    torch.vmap then turns them into steps on the batch.
    """

    def __init__(
        self, steps: Sequence[Step], tensors: Mapping[str, torch.Tensor], vectorise: bool = False
    ) -> None:
        super().__init__()
        self.steps, self.vectorise = steps, vectorise
        self.last_use: dict[int, int] = {}
        for number, step in enumerate(steps, 1):
            for source in step.inputs:
                if isinstance(source, int):
                    self.last_use[source] = number
                elif source in step.learnt:
                    self.register_parameter(source, nn.Parameter(tensors[source]))
                else:
                    self.register_buffer(source, tensors[source])

    def forward(self, images: torch.Tensor, wanted: Sequence[int]) -> list[torch.Tensor]:
        """The results of the wanted steps. Later steps are not run."""
        if not self.vectorise:
            return self._run(images, wanted)
        results = torch.vmap(lambda image: self._run(image[None], wanted))(images)
        return [result.flatten(0, 1) for result in results]

    def compute(self, step: Step, inputs: list[torch.Tensor]) -> torch.Tensor:
        return OPERATORS[step.operator](*inputs, **step.attributes)

    def _run(self, images: torch.Tensor, wanted: Sequence[int]) -> list[torch.Tensor]:
        results = {0: images}
        for number, step in enumerate(self.steps[: max(wanted)], 1):
            inputs = [results[s] if isinstance(s, int) else getattr(self, s) for s in step.inputs]
            results[number] = self.compute(step, inputs)
            results = {
                n: result
                for n, result in results.items()
                if n in wanted or self.last_use.get(n, 0) > number
            }
        return [results[number] for number in wanted]


def fold_batch_norm(steps: list[Step], tensors: dict[str, torch.Tensor]) -> None:
    """Merge each BatchNorm into the convolution before it, in place. Steps keep their numbers."""
    uses = Counter(source for step in steps for source in step.inputs)
    for index, norm in enumerate(steps):
        source = norm.inputs[0]
        if norm.operator != "BatchNormalization" or not isinstance(source, int) or source == 0:
            continue
        conv = steps[source - 1]
        if conv.operator != "Conv" or uses[source] > 1 or not conv.learnt:
            continue
        weight, bias = f"step{source}_1", f"step{source}_2"
        gain, shift, mean, variance = (tensors.pop(str(name)) for name in norm.inputs[1:])
        gain = gain / (variance + norm.attributes.get("epsilon", 1e-5)).sqrt()
        tensors[weight] = tensors[weight] * gain.view(-1, 1, 1, 1)
        tensors[bias] = (tensors.get(bias, 0) - mean) * gain + shift
        steps[source - 1] = Step(
            "Conv", [conv.inputs[0], weight, bias], conv.attributes, [weight, bias]
        )
        steps[index] = Step("Identity", [source], {}, [])
