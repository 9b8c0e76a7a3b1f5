"""sketchrec export"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tyro import MISSING

import sketchrec
from sketchrec.cli.parsing import parse


@dataclass(frozen=True)
class Export:
    """Write the embedder and the generator as ONNX, once onnxruntime agrees with PyTorch."""

    model: str = MISSING
    """A model.safetensors, or a model's name, such as fusion."""
    out: Path = MISSING
    """The embedder's file, NAME.onnx. The generator goes to NAME.generator.onnx."""


def main(arguments: Sequence[str]) -> None:
    options = parse("export", Export(), arguments)
    print(*sketchrec.Model(options.model).export(options.out), sep="\n")
