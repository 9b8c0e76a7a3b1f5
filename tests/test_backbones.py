import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image

from sketchrec.config import Config
from sketchrec.errors import SketchrecError
from sketchrec.faces.align import align
from sketchrec.matching.model_file import SavedModel, load_model, save_model
from sketchrec.methods.base import stored_method
from sketchrec.methods.paper import Pretrained
from sketchrec.models.backbones.base import pack, unpack
from sketchrec.models.backbones.crop_resize import CropResize
from sketchrec.models.backbones.loading import load_backbone, saved_backbones
from sketchrec.plugins import METHODS
from tests.conftest import REAL_DATA
from tests.face_models import Builder, assert_close, crops, run_onnx, saved, write_iresnet
from tests.support import TINY, picture, scores_of

DEMO = Config(size=64)
DLIB = REAL_DATA.parent / "models" / "dlib_face_resnet.onnx"


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def rebuild(config, state):
    with saved_backbones({config.backbone: ""}, state):
        return load_backbone(config)


def face_network(path, size=112):
    return load_backbone(Config(backbone=str(path), size=size, crop_margin=0))


def test_the_default_is_the_pretrained_resnet_whole():
    network, images = load_backbone(DEMO).eval(), crops(64)
    resnet = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0).eval()
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    inputs = ((images + 1) / 2 - mean) / std
    assert_close(network(images), resnet(inputs))
    assert_close(network.feature_map(images), torch.nn.Sequential(*resnet.children())[:7](inputs))
    keys = {"shift", "scale", *(f"network.{key}" for key in resnet.state_dict())}
    assert set(network.state_dict()) == keys


def test_the_map_alone_skips_the_later_layers():
    network = load_backbone(DEMO)
    network.feature_map(crops(64))
    assert network.network.layer3[0].bn1.num_batches_tracked == 1
    assert network.network.layer4[0].bn1.num_batches_tracked == 0


@pytest.mark.parametrize(
    ("name", "size", "side", "cells"),
    [
        ("test_efficientnet", None, 64, 4),
        ("test_convnext", None, 64, 4),
        ("test_vit", None, 160, 10),
        ("test_vit", 48, 48, 3),
        ("swin_tiny_patch4_window7_224", 64, 64, 4),
        ("crossvit_9_240", None, 240, 14),  # timm offers only its last tokens
    ],
)
def test_a_timm_model_gets_its_own_size(name, size, side, cells):
    network = rebuild(replace(DEMO, backbone=name, backbone_size=size), {}).eval()
    images = crops(64, 2).requires_grad_()
    features, embedding = network.map_and_embedding(images)
    assert features.shape == (2, network.map_width, cells, cells)
    assert embedding.shape == (2, network.width)
    assert_close(network.feature_map(images), features)
    resized = F.interpolate(images, side, mode="bicubic", antialias=True)
    assert_close(embedding, network.network((resized - network.shift) / network.scale))
    assert torch.autograd.grad(embedding.square().sum(), images)[0].any()


@pytest.fixture
def hub(timm_hub):
    return timm_hub()


def test_a_hub_model_has_its_own_normalisation_and_is_restored_offline(hub, monkeypatch):
    config, images = replace(DEMO, backbone="HF-Hub:Someone/Tiny"), crops(64)
    network = load_backbone(config).eval()
    pixels = (F.interpolate(images, 32, mode="bicubic", antialias=True) + 1) / 2
    mean, std = torch.tensor([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]]).view(2, 3, 1, 1)
    expected = hub.forward_head(hub.forward_features((pixels - mean) / std), pre_logits=True)
    assert_close(network(images), expected)

    _, path = saved(Pretrained.create("demo", backbone=config.backbone))
    monkeypatch.delattr("timm.models._hub.hf_hub_download")
    assert_close(load_model(path).matcher.encoder(images), expected)


@pytest.mark.skipif("plus" not in METHODS, reason="needs plus")
def test_a_model_with_two_backbones_is_restored_offline(request, monkeypatch):
    method = METHODS["plus"].create("demo", backbone="hf-hub:someone/tiny")
    generator = method.generator()  # its ResNet18 comes from the real hub
    request.getfixturevalue("hub")
    plus = method.matcher(method.encoder(), generator)
    save_model(Path("plus"), SavedModel(method, plus))
    monkeypatch.delattr("timm.models._hub.hf_hub_download")
    pixels = torch.randint(256, (2, 3, 64, 64)).byte()
    restored = load_model(Path("plus")).matcher
    assert torch.equal(restored.embed(pixels, "sketch"), plus.embed(pixels, "sketch"))


@pytest.mark.parametrize(
    "change", [{"architecture": "hf-hub:someone/other"}, {"options": {"pretrained": True}}]
)
def test_a_saved_blueprint_cannot_ask_for_a_download(hub, monkeypatch, change):
    config = replace(DEMO, backbone="hf-hub:someone/tiny")
    state = load_backbone(config).state_dict()
    state["blueprint"] = pack(unpack(state["blueprint"]) | change)
    monkeypatch.setattr("timm.models._hub.hf_hub_download", lambda *_, **__: pytest.fail("fetched"))
    with pytest.raises(SketchrecError, match="Cannot rebuild"):
        rebuild(config, state)


def test_cached_weights_load_without_a_request(monkeypatch):
    expected = load_backbone(DEMO).state_dict()  # fills the cache
    monkeypatch.setattr("timm.models._hub.hf_hub_download", lambda *_, **__: pytest.fail("fetched"))
    assert_close(load_backbone(DEMO).state_dict(), expected)


def test_a_cached_hub_repository_loads_without_a_request(hub, tmp_path, monkeypatch):
    config = replace(DEMO, backbone="hf-hub:someone/tiny")
    expected = load_backbone(config).state_dict()
    repository = tmp_path / "hub-cache" / "models--someone--tiny"
    (snapshot := repository / "snapshots" / ("0" * 40)).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(snapshot.name)
    for name in ("config.json", "model.safetensors"):
        (tmp_path / name).move_into(snapshot)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr("timm.models._hub.hf_hub_download", lambda *_, **__: pytest.fail("fetched"))
    assert_close(load_backbone(config).state_dict(), expected)


def test_weights_that_cannot_be_fetched_are_an_error_not_random_ones(monkeypatch):
    def offline(*arguments, **options):
        raise OSError("no network")

    monkeypatch.setattr("timm.create_model", offline)
    with pytest.raises(SketchrecError, match="Cannot get the pretrained weights"):
        load_backbone(DEMO)


@pytest.mark.parametrize("name", ["resnet81", "face.pth", "local-dir:models"])
def test_an_unknown_backbone_is_refused(name):
    with pytest.raises(SketchrecError, match="is not a timm model"):
        load_backbone(Config(backbone=name))


@pytest.mark.parametrize(("size", "side", "margin"), [(96, 112, 0.1), (256, 112, 0.25)])
def test_reframing_is_pillows_bicubic_resize_of_the_middle(size, side, margin):
    image, edge = crops(size)[0, 0], size * margin / (1 + 2 * margin)
    box = (edge, edge, size - edge, size - edge)
    expected = Image.fromarray(image.numpy()).resize((side, side), Image.Resampling.BICUBIC, box)
    assert_close(CropResize(size, side, margin)(image), torch.tensor(np.array(expected)))


def test_a_face_model_sees_the_template_with_no_margin(tmp_path):
    def aligned(size, margin):
        image, landmarks = picture(0, "photo")
        pixels = align(image, np.array(landmarks), size, margin)
        return torch.tensor(pixels).permute(2, 0, 1)[None] / 127.5 - 1

    path = write_iresnet(tmp_path / "face.onnx")
    found = load_backbone(Config(backbone=str(path), size=160))(aligned(160, 0.1))
    right, wrong = (found.dist(run_onnx(path, aligned(112, margin))) for margin in (0, 0.1))
    assert right < wrong / 5


@pytest.mark.parametrize("takes_pixels", [False, True])
def test_an_iresnet_with_a_fixed_batch_matches_onnxruntime(tmp_path, takes_pixels):
    path, images = write_iresnet(tmp_path / "face.ONNX", takes_pixels=takes_pixels), crops(112)
    network = face_network(path)
    features, embedding = network.map_and_embedding(images)
    assert_close(embedding, run_onnx(path, (images + 1) * 127.5 if takes_pixels else images))
    assert features.shape == (3, 16, 7, 7)
    assert (network.is_face_model, network.map_width, network.width) == (True, 16, 32)
    assert torch.equal(network.feature_map(images), features)


@pytest.mark.skipif(not DLIB.exists(), reason="needs dlib's network as an ONNX file")
def test_a_real_face_model_matches_onnxruntime():
    assert_close(face_network(DLIB)(images := crops(112)), run_onnx(DLIB, images))


def flatten_by_shape(add, x):
    batch = add("Slice", add("Shape", x), np.int64([0]), np.int64([1]))
    return add("Reshape", x, add("Concat", batch, np.int64([-1]), axis=0))


def unit_length(add, x):
    x = add("Reshape", x, np.int64([1, -1]))
    norm = add("Clip", add("ReduceL2", x, axes=[1]), np.array(1e-12, "float32"))
    return add("Div", x, add("Expand", norm, add("Shape", x)))


LAYERS = {
    "shape": flatten_by_shape,
    "unit": unit_length,
    "uneven conv": lambda add, x: add.conv(x, 2, 4, stride=2, pads=[0, 1, 2, 0], group=2),
    "dilated conv": lambda add, x: add.conv(x, 4, 4, dilations=[2, 2]),
    "max": lambda add, x: add("MaxPool", x, kernel_shape=[3, 3], pads=[0, 0, 1, 1]),
    "ceil": lambda add, x: add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    "average": lambda add, x: add("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4),
    "excite": lambda add, x: add("Mul", x, add("Sigmoid", add("GlobalAveragePool", x))),
    "hard": lambda add, x: add("Sub", add("HardSigmoid", x), add("HardSwish", x)),
    "relus": lambda add, x: add("Concat", add("Relu", x), add("LeakyRelu", x), axis=1),
    "clip": lambda add, x: add("Clip", x, "", np.array(0.5, "float32")),
    "pad": lambda add, x: add("Pad", x, np.int64([0, 1, 0, 2, 0, 0, 3, 0])),
    "mean": lambda add, x: add("Squeeze", add("ReduceMean", x, axes=[2, 3]), np.int64([2, 3])),
    "matmul": lambda add, x: add(
        "MatMul", add("Transpose", x, perm=[0, 2, 3, 1]), add.normal(4, 2)
    ),
    "gemm": lambda add, x: add(
        "Gemm", add("Flatten", x), add.normal(1024, 3) / 9, add.normal(3), alpha=0.5, beta=2.0
    ),
    "batch axis": lambda add, x: add("ReduceMean", x, axes=[0]),
    "no-ops": lambda add, x: add("Cast", add("Dropout", add("Identity", x)), to=1),
}


def write_layer(path, layer, shape=(1, 3, 48, 48)):
    add = Builder()
    return add.save(path, layer(add, add.conv("data", 3, 4, stride=3)), shape, opset=14)


@pytest.mark.parametrize("layer", LAYERS)
def test_operators_match_onnxruntime(tmp_path, layer):
    path, images = write_layer(tmp_path / "face.onnx", LAYERS[layer]), crops(48)
    assert_close(face_network(path, 48)(images), run_onnx(path, images).flatten(1))


def test_operators_are_read_by_the_files_own_version(tmp_path):
    add, images = Builder(), crops(48)
    x = add("Clip", add.conv("data", 3, 4, stride=3), min=0.0, max=1.0)
    x = add("Unsqueeze", add("Pad", x, pads=[0, 0, 1, 0, 0, 0, 0, 1], value=0.5), axes=[1])
    path = add.save(tmp_path / "face.onnx", x, ("batch", 3, 48, 48), opset=9)
    assert_close(face_network(path, 48)(images), run_onnx(path, images).flatten(1))


def test_a_face_model_learns_in_bf16_but_its_preprocessing_and_statistics_stay(tmp_path):
    network = face_network(write_iresnet(tmp_path / "face.onnx", takes_pixels=True), 64)
    network.to(memory_format=torch.channels_last)
    images, before = crops(64).requires_grad_(), [b.clone() for b in network.buffers()]
    with torch.autocast("cpu", torch.bfloat16):
        features, embedding = network.map_and_embedding(images)
    embedding.square().sum().backward()
    assert features.dtype == torch.bfloat16
    assert features.is_contiguous(memory_format=torch.channels_last)
    assert F.cosine_similarity(embedding, network(images)).min() > 0.999
    assert all(tensor.grad.any() for tensor in (images, *network.parameters()))
    assert len(list(network.parameters())) == 13 * 2 + 6 * 2 + 5 + 2  # Conv, norm, PRelu, Gemm
    assert all(map(torch.equal, before, network.buffers()))


def test_a_face_model_can_be_exported(tmp_path):
    network = load_backbone(replace(DEMO, backbone=str(write_iresnet(Path("face.onnx")))))
    images, batch = crops(64), {0: torch.export.Dim.DYNAMIC}
    torch.onnx.export(network.eval(), (images,), "out.onnx", dynamic_shapes=[batch], dynamo=True)
    assert_close(run_onnx("out.onnx", images), network(images))


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "Cannot read the face model"),
        (lambda path: path.write_text("<html>Not found</html>"), "not an ONNX file"),
        (lambda path: path.touch(), "must take one square image"),
        (lambda path: write_layer(path, LAYERS["max"], (1, 48, 48, 3)), "Nx3xHxW"),
        (lambda path: write_layer(path, lambda add, x: add("Sin", x)), "operator Sin"),
        (lambda path: write_iresnet(path, save_as_external_data=True), "in another file"),
        (
            lambda path: write_layer(
                path, lambda add, x: add("MaxPool", x, kernel_shape=[2, 2], auto_pad="SAME_UPPER")
            ),
            "MaxPool with .*SAME_UPPER",
        ),
    ],
)
def test_an_unusable_onnx_file_is_refused_with_the_cause(tmp_path, write, cause):
    write(path := tmp_path / "face.onnx")
    with pytest.raises(SketchrecError, match=cause):
        face_network(path)


def hide_onnx(monkeypatch):
    monkeypatch.delitem(sys.modules, "sketchrec.models.backbones.onnx_import", raising=False)
    monkeypatch.setitem(sys.modules, "onnx", None)


def test_a_face_model_is_scored_by_its_embedding_and_restored_from_tensors_alone(monkeypatch):
    path = write_iresnet(Path("face.onnx"))
    method = Pretrained.create("demo", backbone=str(path))
    (matcher, file), pixels = saved(method), torch.randint(256, (2, 3, 64, 64)).byte()
    path.unlink()
    hide_onnx(monkeypatch)
    restored = load_model(file).matcher
    assert torch.equal(restored.embed(pixels, "photo"), matcher.embed(pixels, "photo"))
    assert matcher.means.shape[1] == 2 * 32
    assert replace(method, embedding="map").matcher(matcher.encoder, None).means.shape[1] == 72 * 16


def test_a_face_model_is_fine_tuned_and_a_replaced_file_is_noticed(cli, manifest):
    path = write_iresnet(Path("face.onnx"))
    config = Config(backbone=str(path))
    options = ["--manifest", manifest, *TINY, "--steps", 2, "--backbone", path, "--out", "study"]
    cli("train", *options, "--folds", 1, "--method", "pretrained", "proposed")
    before, after = (scores_of(Path("study", m, "fold1")) for m in ("pretrained", "proposed"))
    assert not np.allclose(before, after)

    shutil.move(write_iresnet(Path("other.onnx"), seed=1), path)
    assert "--backbone-sha256 was" in cli("train", *options, "--folds", 2, status=1).err
    with pytest.raises(SketchrecError, match="not the file that this run began with"):
        load_backbone(config)


def test_spellings_of_one_backbone_make_one_config():
    record = {"method": "pretrained", "recipe": {"backbone": "ResNet18.TV_in1k"}}
    before = {"embedding": "map", "generator_start": "sepia", "discriminator_sees": "pair"}
    assert stored_method(record, Path()) == Pretrained.create(**before)
    assert Config(backbone="HF_HUB:Someone/Net").backbone == "hf-hub:Someone/Net"


def test_backbone_options_with_no_effect_are_refused():
    with pytest.raises(SketchrecError, match="--backbone-size is for a timm backbone"):
        Config(backbone=str(write_iresnet(Path("face.onnx"))), backbone_size=64)
    with pytest.raises(SketchrecError, match="--backbone-sha256 is for an ONNX"):
        Config(backbone_sha256="ab")
