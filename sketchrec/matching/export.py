"""A matcher's networks as ONNX files, written only once onnxruntime gives PyTorch's results."""

import json
import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from sketchrec import __version__
from sketchrec.config import Config
from sketchrec.data.demo.people import draw_person
from sketchrec.errors import SketchrecError
from sketchrec.faces.align import align, template_in_crop
from sketchrec.methods.matcher import Matcher, synthesize
from sketchrec.runtime.outputs import require_replaceable, write_output

try:
    import onnx
    import onnxruntime
    import onnxscript  # noqa: F401  torch's exporter runs on it
except ImportError as error:
    raise SketchrecError(
        "Export needs Python 3.14: onnxruntime, which verifies it, has no build for a later one."
        if error.name == "onnxruntime" and sys.version_info >= (3, 15)
        else "Export needs the ONNX extra: pip install onnxruntime onnxscript"
    ) from error

KIND, VERSION, PRODUCER, OPSET = "sketchrec export", 1, "sketchrec", 18
TOLERANCE = 1e-3  # the distance between two unit embeddings, and so the most that a score moves
CROP = (
    "crops is uint8 RGB (N, 3, size, size). Make each with the least-squares similarity transform "
    "that takes the face's five landmarks (the eyes, the nose and the mouth's corners, each pair "
    "from the image's left to its right) to `landmarks`: pixels (x, y) from the crop's top-left "
    "corner, with the first pixel's centre at (0.5, 0.5). Repeat the image's edge past its border."
)


class Embedder(nn.Module):
    """Use the output for your kind of image. A score is a sketch's dot product with a photo's."""

    outputs = ("sketch_embedding", "photo_embedding")

    def __init__(self, matcher: Matcher) -> None:
        super().__init__()
        self.matcher = matcher

    def forward(self, crops: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.matcher.embed(crops, "sketch"), self.matcher.embed(crops, "photo")


class Synthesizer(nn.Module):
    """Crops of sketches to synthesized photos, of the same type and shape."""

    outputs = ("photos",)

    def __init__(self, matcher: Matcher) -> None:
        super().__init__()
        assert matcher.generator
        self.generator = matcher.generator

    def forward(self, crops: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return (synthesize(self.generator, crops),)


def export(matcher: Matcher, path: Path, model_digest: str) -> list[Path]:
    """Two files, since a runtime computes all of a graph's outputs."""
    if path.suffix.lower() != ".onnx":
        raise SketchrecError(f"--out {path} must end in .onnx.")
    networks: dict[Path, Embedder | Synthesizer] = {path: Embedder(matcher)}
    if matcher.generator:
        networks[path.with_suffix(".generator.onnx")] = Synthesizer(matcher)
    require_replaceable(networks)

    crops = _trial_crops(matcher.config)
    expected = {target: network(crops) for target, network in networks.items()}
    files = {}
    for target, network in networks.items():
        graph = _convert(network, crops[:2])
        _describe(graph, network, matcher.config, model_digest)
        files[target] = graph.SerializeToString()
        _check(files[target], crops, expected[target])
    for target, content in files.items():
        write_output(target, content, sync=True)
    return list(files)


def _trial_crops(config: Config) -> torch.Tensor:
    """Drawn faces, and noise."""
    drawn = (draw_person(n, modality) for n in range(2) for modality in ("sketch", "photo"))
    crops = [align(image, np.array(at), config.size, config.crop_margin) for image, at in drawn]
    noise = np.random.default_rng(0).integers(0, 256, crops[0].shape, np.uint8)
    return torch.from_numpy(np.stack([*crops, noise])).permute(0, 3, 1, 2).contiguous()


def _convert(network: Embedder | Synthesizer, crops: torch.Tensor) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                Portable(network).eval(), (crops,), input_names=["crops"],
                output_names=network.outputs, dynamic_shapes=({0: "N"},), opset_version=OPSET,
                dynamo=True, verbose=False,
            )  # fmt: skip
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise SketchrecError(f"PyTorch cannot convert this model to ONNX: {cause}") from error
    assert program
    return program.model_proto


def _describe(graph: onnx.ModelProto, network: nn.Module, config: Config, digest: str) -> None:
    landmarks = template_in_crop(config.size, config.crop_margin)
    graph.producer_name, graph.producer_version = PRODUCER, __version__
    graph.doc_string = f"{network.__doc__} {CROP}"
    properties = {"format": KIND, "version": VERSION, "model_sha256": digest, "size": config.size}
    properties["landmarks"] = json.dumps(landmarks.round(3).tolist())
    onnx.helper.set_model_props(graph, {key: str(value) for key, value in properties.items()})
    for node in graph.graph.node:  # the exporter's stack traces, which name the user's folders
        del node.metadata_props[:]


def _check(content: bytes, crops: torch.Tensor, expected: tuple[torch.Tensor, ...]) -> None:
    """At two batch sizes, neither of which the graph was traced with."""
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    for count in (1, len(crops)):
        results = session.run(None, {"crops": crops[:count].numpy()})
        for found, wanted in zip(map(torch.from_numpy, results), expected, strict=True):
            gap = found.float() - wanted[:count].float()
            # A pixel may round the other way.
            fits = gap.norm(dim=1) <= TOLERANCE if found.is_floating_point() else gap.abs() <= 1
            if not fits.all():
                raise SketchrecError(
                    "Nothing was written: onnxruntime's results differ from PyTorch's, "
                    f"by up to {gap.abs().max():.2g} in one value."
                )


class Portable(nn.Module):
    """`network`, with operations that ONNX lacks replaced by the same mathematics."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, crops: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with _Replacements():
            return self.network(crops)


def _gradient(images: torch.Tensor, dim: Sequence[int]) -> list[torch.Tensor]:
    """Central differences, and one-sided ones at the edges."""
    return [
        torch.cat([x[1:2] - x[:1], (x[2:] - x[:-2]) / 2, x[-1:] - x[-2:-1]]).movedim(0, axis)
        for axis in dim
        for x in [images.movedim(axis, 0)]
    ]


def _hypot(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a * a + b * b).sqrt()


REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.gradient: _gradient,
    torch.hypot: _hypot,
}


class _Replacements(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return REPLACEMENTS.get(func, func)(*args, **kwargs or {})
