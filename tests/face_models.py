"""Small face models with random weights, as ONNX files, and helpers to compare networks."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

from sketchrec.matching.model_file import SavedModel, save_model


def crops(size, count=3):
    return torch.rand(count, 3, size, size) * 2 - 1


def saved(method):
    """A new model of this method, and its file."""
    matcher = method.matcher(method.encoder(), method.generator())
    save_model(path := Path(f"{method.name}.safetensors"), SavedModel(method, matcher))
    return matcher, path


def run_onnx(path, images):
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    name = session.get_inputs()[0].name
    return torch.cat([torch.tensor(session.run(None, {name: x[None].numpy()})[0]) for x in images])


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


class Builder:
    def __init__(self, seed=0):
        self.random, self.nodes, self.tensors = np.random.default_rng(seed), [], []

    def __call__(self, operator, *inputs, **attributes):
        """Adds a node. Arrays among its inputs become initialisers."""
        names = [self.constant(x) if isinstance(x, np.ndarray) else x for x in inputs]
        output = f"/layer.{len(self.nodes)}/'out'"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def constant(self, array):
        self.tensors.append(numpy_helper.from_array(array, f"weight.{len(self.tensors)}"))
        return self.tensors[-1].name

    def normal(self, *shape):
        return (self.random.normal(size=shape) / np.prod(shape[1:]) ** 0.5).astype("float32")

    def conv(self, x, before, after, kernel=3, stride=1, **attributes):
        attributes = {"strides": [stride] * 2, "pads": [kernel // 2] * 4} | attributes
        weight = self.normal(after, before, kernel, kernel)
        return self("Conv", x, weight, self.normal(after), **attributes)

    def norm(self, x, width):
        weight, variance = self.random.uniform(0.5, 1.5, (2, width)).astype("float32")
        bias, mean = self.normal(width), self.normal(width)
        return self("BatchNormalization", x, weight, bias, mean, variance, epsilon=2e-5)

    def save(self, path, output, shape=(1, 3, 112, 112), opset=13, **options):
        image = helper.make_tensor_value_info("data", TensorProto.FLOAT, shape)
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "face", [image], [result], self.tensors)
        opsets = [helper.make_opsetid("", opset)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path, **options)
        return path


def write_iresnet(path, seed=0, takes_pixels=False, **options):
    """IResNet's layers at a fixed batch of 1: a 7x7 map of 16 channels, and 32 dimensions."""
    add, x, width = Builder(seed), "data", 16
    if takes_pixels:
        x = add("Mul", add("Sub", x, np.float32([127.5])), np.float32([1 / 127.5]))
    x = add("PRelu", add.conv(x, 3, width), add.normal(width, 1, 1) / 4)
    for after in (16, 16, 32, 16):  # no fewer: oneDNN crashes on very narrow strided 1x1 layers
        y = add("PRelu", add.conv(add.norm(x, width), width, after), add.normal(after, 1, 1) / 4)
        x = add("Add", add.conv(y, after, after, stride=2), add.conv(x, width, after, 1, 2))
        width = after
    x = add("Flatten", add.norm(x, width))
    x = add("Gemm", x, add.normal(32, width * 49), add.normal(32), transB=1)
    return add.save(path, add.norm(x, 32), **options)
