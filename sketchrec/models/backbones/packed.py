"""Copies of backbones for bf16 inference on a CPU.

Their weights are cast once, and their maps stay in oneDNN's own layout from layer to layer, where
its PReLU and pooling are several times as fast as torch's.
"""

import copy
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from sketchrec.models.backbones import resnet18
from sketchrec.models.backbones.graph import Graph, Step
from sketchrec.models.backbones.timm_network import TimmNetwork


def with_packed_backbones[Model: nn.Module](model: Model) -> Model:
    """A copy of `model` that runs under bf16 autocast only. It shares its other tensors."""
    copies: dict[int, Any] = {id(t): t for t in (*model.parameters(), *model.buffers())}
    for module in model.modules():
        if isinstance(module, Graph) and not module.vectorise:
            copies[id(module)] = PackedGraph(module)
        elif isinstance(module, TimmNetwork) and module.name == resnet18.NAME:
            copies[id(module.network)] = PackedResNet18(module.network)
    return copy.deepcopy(model, copies)


def _pack(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_mkldnn else tensor.bfloat16().contiguous().to_mkldnn()


class PackedGraph(Graph):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph.steps, graph.state_dict())
        self.requires_grad_(False)
        self.packed: dict[int | str, Tensor] = {}
        for step in self.steps:
            for name in (source for source in step.inputs if isinstance(source, str)):
                tensor = getattr(self, name)
                if _is_plain_conv(step):
                    self.packed[name] = _pack(tensor)
                elif step.operator == "PRelu":
                    self.packed[name] = _pack(tensor.flatten())
                elif step.operator in ("Gemm", "MatMul"):
                    tensor.data = tensor.bfloat16()

    def forward(self, images: Tensor, wanted: Sequence[int]) -> list[Tensor]:
        return [result.to_dense() for result in super().forward(images, wanted)]

    def compute(self, step: Step, inputs: list[Tensor]) -> Tensor:
        x, operator = inputs[0], step.operator
        if _is_plain_conv(step) or (operator == "PRelu" and x.is_mkldnn):
            pairs = zip(step.inputs, inputs, strict=True)
            inputs = [self.packed[s] if s in self.packed else _pack(given) for s, given in pairs]
        elif operator == "Add" and all(y.is_mkldnn and y.shape == x.shape for y in inputs):
            pass
        elif operator not in ("Identity", "Relu", "BatchNormalization"):
            inputs = [given.to_dense() for given in inputs]
        return super().compute(step, inputs)


def _is_plain_conv(step: Step) -> bool:
    """Uneven padding is a step of its own, which oneDNN's layout does not offer."""
    pads = list(step.attributes.get("pads", ()))
    return step.operator == "Conv" and pads[:2] == pads[2:]


class PackedResNet18(resnet18.ResNet18):
    """Each BatchNorm is folded into the convolution before it."""

    def __init__(self, network: nn.Module) -> None:
        with torch.device("meta"):
            super().__init__()
        self.load_state_dict(network.state_dict(), assign=True)
        for module in list(self.eval().modules()):
            for (name, conv), (after, norm) in itertools.pairwise(list(module.named_children())):
                if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                    folded = fuse_conv_bn_eval(conv, norm)
                    for key, tensor in list(folded.named_parameters()):
                        setattr(folded, key, nn.Parameter(_pack(tensor.detach()), False))
                    setattr(module, name, folded)
                    setattr(module, after, nn.Identity())

    def forward_intermediates(
        self, x: Tensor, indices: Sequence[int], intermediates_only: bool = False, **_: bool
    ) -> Any:
        results = super().forward_intermediates(_pack(x), indices, intermediates_only)
        if intermediates_only:
            return [results[0].to_dense()]
        return results[0].to_dense(), [results[1][0].to_dense()]
