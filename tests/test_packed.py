"""The packed bf16 copies of backbones, against onnxruntime and timm in fp32."""

import copy
from pathlib import Path

import pytest
import torch

from sketchrec.config import Config
from sketchrec.models.backbones.loading import load_backbone, load_face_model
from sketchrec.models.backbones.packed import with_packed_backbones
from sketchrec.runtime.device import has_bf16
from tests.face_models import Builder, crops, run_onnx, write_iresnet

pytestmark = pytest.mark.skipif(not has_bf16(torch.device("cpu")), reason="needs a CPU with bf16")


def write_odd_network(path):
    """Steps that must leave oneDNN's layout: uneven padding, pooling and a gate."""
    add = Builder()
    x = add("Relu", add.conv("data", 3, 16, stride=2))
    x = add("PRelu", add.conv(x, 16, 16, stride=2, pads=[0, 0, 1, 1]), add.normal(16, 1, 1))
    x = add.conv(add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), 16, 16)
    gate = add.conv(add("GlobalAveragePool", x), 16, 16, 1)
    x = add("Add", add("Mul", x, add("Sigmoid", gate)), add("Add", x, gate))
    x = add("PRelu", add.conv(x, 16, 16, stride=2), add.normal(1))
    return add.save(path, add("MatMul", add("Flatten", x), add.normal(32, 16 * 49).T))


def assert_near(found, expected):
    assert found.shape == expected.shape
    assert found.float().dist(expected) < 0.03 * expected.norm()


@torch.no_grad()
@pytest.mark.parametrize("write", [write_iresnet, write_odd_network])
@pytest.mark.parametrize("folded", [False, True])
def test_a_packed_face_model_agrees_with_onnxruntime(write, folded):
    torch.manual_seed(0)
    path, images = str(write(Path("face.onnx"))), crops(112)
    network = (
        load_face_model(path, 112, 0) if folded else load_backbone(Config(112, 0, backbone=path))
    )
    before = copy.deepcopy(network.state_dict())
    with torch.autocast("cpu", torch.bfloat16):
        assert_near(with_packed_backbones(network.eval())(images), run_onnx(path, images))
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)


@torch.no_grad()
def test_a_packed_resnet_agrees_with_timms():
    torch.manual_seed(0)
    network, images = load_backbone(Config(64)).eval(), crops(64)
    features, embedding = network.map_and_embedding(images)
    with torch.autocast("cpu", torch.bfloat16):
        packed = with_packed_backbones(network)
        assert_near(packed.feature_map(images), features)
        assert_near(packed(images), embedding)
    assert torch.equal(network(images), embedding)
