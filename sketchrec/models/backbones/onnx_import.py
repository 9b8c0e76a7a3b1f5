"""An ONNX file to the steps and tensors of a Graph. Only this module needs the onnx package.

The model is traced on one blank image. Whatever does not depend on the pixels, such as the
arithmetic on shapes, is worked out here, once.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from sketchrec.face_models import PixelRange
from sketchrec.models.backbones.graph import Graph, Step
from sketchrec.models.backbones.operators import LEARNT, OPERATORS

USUAL_SIDE = 112
SMALLEST_MAP = 6  # cells a side
MOST_CLASS_TOKENS = 8

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
NO_OPS = ("Dropout", "Cast")
FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
# Attributes in early versions of ONNX, and constant inputs in later ones.
SETTINGS = {
    "Clip": ("min", "max"),
    "Pad": ("pads", "value", "axes"),
    "Gather": ("indices",),
    "Slice": ("starts", "ends", "axes", "steps"),
    **dict.fromkeys(("ReduceMean", "ReduceL2", "ReduceSum", "ReduceMax"), ("axes",)),
}
# Attributes whose value here is the only one supported.
NEUTRAL: list[tuple[str, Any]] = [
    ("auto_pad", "NOTSET"),
    ("auto_pad", "VALID"),
    ("dilations", [1, 1]),
    ("noop_with_empty_axes", 0),
]


def import_onnx(
    path: Path, pixel_range: PixelRange
) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """A FaceNetwork's blueprint and tensors."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    trace = _Trace(model)
    output = model.graph.output[0].name
    for node in _needed_for(output, model.graph):
        trace.add(node)
    if not trace.map_step:
        raise ValueError(f"it has no convolution of {SMALLEST_MAP}x{SMALLEST_MAP} cells or more")
    pixel_range = trace.pixel_range() if pixel_range == "auto" else pixel_range
    blueprint = {
        "steps": trace.steps,
        "side": trace.side,
        "takes_pixels": pixel_range == "0-255",
        "map_step": trace.map_step,
        "embedding_step": trace.numbers[output],
    }
    if pixel_range not in ("0-255", "plus-minus-1"):
        blueprint["pixel_range"] = pixel_range
    return blueprint, trace.tensors


class _Trace:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.opsets = {entry.domain: entry.version for entry in model.opset_import}
        self.constants = {tensor.name: _array(tensor) for tensor in model.graph.initializer}
        # Some files also declare their weights as inputs, even weights that they no longer use.
        used = {name for node in model.graph.node for name in node.input} - self.constants.keys()
        images = [entry for entry in model.graph.input if entry.name in used]
        self.side = _input_side(images)
        self.results = {images[0].name: torch.zeros(1, 3, self.side, self.side)}
        self.numbers = {images[0].name: 0}
        self.steps: list[Step] = []
        self.tensors: dict[str, torch.Tensor] = {}
        self.map_step = 0
        self.first_layer = 0  # the step of the first convolution. Before it comes preprocessing
        self.conv_shape = torch.Size()  # of the latest convolution's result

    def add(self, node: onnx.NodeProto) -> None:
        attributes = _attributes(node)
        if node.op_type == "Shape" or self.results.keys().isdisjoint(node.input):
            self.constants |= dict(zip(node.output, self._evaluate(node), strict=False))
            return
        operator, names = node.op_type, [name for name in node.input if name]
        if operator == "Split":
            self._split(node, attributes.get("axis", 0))
            return
        if operator == "Softmax" and self.opsets.get("", 13) < 13:
            last = self.results[names[0]].ndim - 1
            if attributes.get("axis", 1) not in (-1, last):
                raise ValueError("its Softmax over several axes is not supported")
        if operator in (*RESHAPES, "Expand"):
            attributes = {"shape": self._evaluate(node)[0].shape[1:]}
            operator, names = "Reshape" if operator in RESHAPES else operator, names[:1]
        elif operator in NO_OPS and attributes.get("to") in (None, *FLOATS):
            operator, names, attributes = "Identity", names[:1], {}
        elif operator in SETTINGS:
            if not self.results.keys().isdisjoint(names[1:]):
                raise ValueError(f"its {operator} with settings from the pixels is not supported")
            given = zip(SETTINGS[operator], node.input[1:], strict=False)
            attributes |= {key: self.constants[name].tolist() for key, name in given if name}
            names = names[:1]
        if operator not in OPERATORS:
            raise ValueError(f"its operator {operator} is not supported")
        self._run(operator, names, attributes, node.output[0])

    def pixel_range(self) -> PixelRange:
        """The input range that the model's own preprocessing, gain * (x - centre), is made for."""
        preprocessing = Graph(self.steps[: self.first_layer - 1], self.tensors)
        source = int(self.steps[self.first_layer - 1].inputs[0])
        blank = torch.zeros(1, 3, self.side, self.side)
        at_0, at_1 = (preprocessing(blank + value, [source])[0] for value in (0, 1))
        # Medians, since padding may surround the picture.
        gain, centre = (at_1 - at_0).abs().median(), (at_0 / (at_0 - at_1)).nanmedian()
        if centre > 2 or 0 < gain < 1 / 32:  # it subtracts a mean pixel, or divides by about 255
            return "0-255"
        if centre > 0.25 or gain > 200:  # it subtracts about a half, or multiplies by 255
            return "0-1"
        return "plus-minus-1"

    def _split(self, node: onnx.NodeProto, axis: int) -> None:
        """A step has one result, so each part becomes a Slice."""
        start = 0
        for output, part in zip(node.output, self._evaluate(node), strict=True):
            end = start + part.shape[axis]
            attributes = {"starts": [start], "ends": [end], "axes": [axis]}
            self._run("Slice", [node.input[0]], attributes, output)
            start = end

    def _run(
        self, operator: str, names: list[str], attributes: dict[str, Any], output: str
    ) -> None:
        number = len(self.steps) + 1
        # A convolution to three channels only recolours the picture.
        if operator == "Conv" and not self.first_layer and len(self.constants[names[1]]) != 3:
            self.first_layer = number
        sources: list[int | str] = []
        inputs, learnt = [], []
        for position, name in enumerate(names):
            if name in self.results:
                sources.append(self.numbers[name])
                inputs.append(self.results[name])
                continue
            # A copy for each use, since exporters merge weights that happen to be equal.
            key = f"step{number}_{position}"
            self.tensors[key] = tensor = torch.from_numpy(np.array(self.constants[name], "float32"))
            sources.append(key)
            inputs.append(tensor)
            if self.first_layer and position in LEARNT.get(operator, ()):
                learnt.append(key)
        try:
            result = OPERATORS[operator](*inputs, **attributes)
        except (TypeError, ValueError, IndexError, RuntimeError) as error:
            raise ValueError(f"its {operator} with {attributes} is not supported") from error
        self.steps.append(Step(operator, sources, attributes, learnt))
        self.results[output], self.numbers[output] = result, number
        if operator == "Conv":
            self.conv_shape = result.shape
        if self.first_layer and self._is_map(result.shape):
            self.map_step = number

    def _is_map(self, shape: torch.Size) -> bool:
        """A square map, or a transformer's tokens. Attention's squares are larger than its grid."""
        _, channels, _, side = self.conv_shape
        match shape:
            case (1, _, height, width):
                return SMALLEST_MAP <= height == width <= side
            case (1, tokens, width) if width == channels and side >= SMALLEST_MAP:
                return 0 <= tokens - side**2 <= MOST_CLASS_TOKENS
        return False

    def _evaluate(self, node: onnx.NodeProto) -> Any:
        inputs = {
            name: self.results[name].numpy() if name in self.results else self.constants[name]
            for name in node.input
            if name
        }
        if (result := _evaluate_quickly(node, list(inputs.values()))) is not None:
            return [result]
        from onnx.reference import ReferenceEvaluator

        # In a graph, since a bare node would be read by the newest version of its operator.
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
        graph = onnx.helper.make_graph([node], "node", [], outputs)
        return ReferenceEvaluator(graph, opsets=self.opsets).run(None, inputs)


def _evaluate_quickly(node: onnx.NodeProto, inputs: list[np.ndarray]) -> np.ndarray | None:
    """The few cases that SFace needs, since onnx's own evaluator takes a second to start."""
    attributes = _attributes(node)
    match node.op_type, inputs:
        case "Constant", [] if node.attribute[0].name == "value":
            return _array(node.attribute[0].t)
        case "Reshape", [x, shape] if shape.all():
            return x.reshape(shape)
        case "Flatten", [x] if attributes.get("axis", 1) == 1:
            return x.reshape(len(x), -1)
        case "DequantizeLinear", [x, scale, zero] if block := attributes.get("block_size"):
            axis = attributes.get("axis", 1)
            if x.shape[axis] == scale.shape[axis] * block:
                return (x.astype("float32") - zero.repeat(block, axis)) * scale.repeat(block, axis)
    return None


def _needed_for(output: str, graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    needed, nodes = {output}, []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(filter(None, node.input))
            nodes.append(node)
    return nodes[::-1]


def _input_side(inputs: list[onnx.ValueInfoProto]) -> int:
    shapes = [[axis.dim_value for axis in entry.type.tensor_type.shape.dim] for entry in inputs]
    match shapes:
        case [[_, 3, height, width]] if height == width <= 1024:
            return height if height > 0 else USUAL_SIDE
    raise ValueError(f"it must take one square image, Nx3xHxW, and it takes {shapes}")


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    if node.domain not in ("", "ai.onnx"):
        raise ValueError(f"its operator {node.domain}.{node.op_type} is not supported")
    attributes = {}
    for attribute in node.attribute:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.GraphProto | onnx.SparseTensorProto):
            raise ValueError(f"its operator {node.op_type} is not supported")
        if isinstance(value, onnx.TensorProto):
            _array(value)  # refuses external data before the evaluator can open it
            continue
        value = value.decode() if isinstance(value, bytes) else value
        if (attribute.name, value) not in NEUTRAL:
            attributes[attribute.name] = value
    return attributes


def _array(tensor: onnx.TensorProto) -> np.ndarray:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError(
            "its weights are in another file. Join them with onnx.save(onnx.load(OLD), NEW)"
        )
    return onnx.numpy_helper.to_array(tensor)
