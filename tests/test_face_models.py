"""Face models by name, and the input that each one takes."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch
import torch.nn.functional as F

from sketchrec.config import Config
from sketchrec.data.samples import Sample
from sketchrec.errors import SketchrecError
from sketchrec.face_models import FACE_MODELS, FaceModel, fetch, onnx_digest
from sketchrec.faces.align import align
from sketchrec.matching.model_file import load_model
from sketchrec.methods.paper import Pretrained
from sketchrec.models.backbones.checks import require_working_face_model
from sketchrec.models.backbones.loading import load_backbone, load_face_model, saved_backbones
from sketchrec.models.backbones.onnx_import import _Trace
from sketchrec.runtime.device import Hardware
from tests.conftest import REAL_DATA
from tests.face_models import Builder, assert_close, crops, run_onnx, saved, write_iresnet
from tests.support import TINY, picture

MODELS = Path(os.environ.get("SKETCHREC_MODELS", REAL_DATA.parent / "models")).absolute()
SFACE = MODELS / FACE_MODELS["sface"].file
FACE_VIT = "hf-hub:gaunernst/vit_tiny_patch8_112.arcface_ms1mv3"


@pytest.fixture(autouse=True)
def downloads(monkeypatch):
    """The hub, as a folder `hub`. This is the list of the files that were asked of it."""
    asked = []

    def download(repository, file, force_download):
        asked.append((repository, file, force_download))
        if not Path("hub", file).exists():
            raise OSError("403 Forbidden.\nMore lines")
        return f"hub/{file}"

    def cached(repository, file, revision=None):
        return f"cache/{file}" if Path("cache", file).exists() else None

    torch.manual_seed(0)
    for folder in ("hub", "cache", "models"):
        Path(folder).mkdir()
    monkeypatch.setenv("SKETCHREC_MODELS", "models")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", cached)
    return asked


@pytest.fixture
def small_sface(monkeypatch, downloads):
    """A small network on the hub, under SFace's name."""
    path = write_iresnet(Path("hub", "small.onnx"), takes_pixels=True)
    model = FaceModel("0-255", "some/repository", path.name, onnx_digest(str(path)))
    monkeypatch.setitem(FACE_MODELS, "sface", model)
    return path


@pytest.mark.skipif(not SFACE.exists(), reason="needs SFace in the folder SKETCHREC_MODELS")
def test_sface_matches_onnxruntime(monkeypatch):
    model, images = onnx.load(SFACE), crops(112, 2)
    del model.graph.input[1:]  # onnxruntime would ask for the unused inputs too
    expected = run_onnx(model.SerializeToString(), (images + 1) * 127.5)
    monkeypatch.setenv("SKETCHREC_MODELS", str(MODELS))
    assert_close(load_face_model("sface", 112, 0)(images), expected)
    assert_close(load_backbone(Config(112, 0, backbone=str(SFACE)))(images), expected)


@pytest.mark.parametrize("folder", ["models", "cache"])
def test_a_local_copy_is_used_only_if_its_checksum_is_right(small_sface, downloads, folder):
    copy = Path(folder, small_sface.name)
    copy.write_bytes(small_sface.read_bytes())
    assert (fetch("sface"), downloads) == (copy, [])
    copy.write_bytes(b"another file")
    assert fetch("sface") == small_sface
    assert downloads == [("some/repository", "small.onnx", folder == "cache")]


def test_a_download_with_the_wrong_checksum_is_refused(small_sface):
    write_iresnet(small_sface, seed=1)
    with pytest.raises(SketchrecError, match="SHA-256 is not"):
        load_face_model("sface", 64, 0.1)


def test_a_failed_download_gives_the_address_the_folder_and_a_way_without_it():
    with pytest.raises(SketchrecError) as caught:
        load_face_model("sface", 64, 0.1)
    address = f"https://huggingface.co/opencv/face_recognition_sface/resolve/main/{SFACE.name}"
    for part in ("(403 Forbidden)", address, "SKETCHREC_MODELS", "--method plus", "--model plus"):
        assert part in str(caught.value)


def test_an_imagenet_model_is_no_face_model():
    with pytest.raises(SketchrecError, match="No face model 'resnet18'"):
        load_face_model("resnet18", 64, 0.1)


def test_a_named_backbone_is_scored_by_its_embedding_and_reopened_offline(small_sface):
    method, images = (
        Pretrained.create("demo", backbone="SFace", size=112, crop_margin=0),
        crops(112),
    )
    expected, (_, file) = run_onnx(small_sface, (images + 1) * 127.5), saved(method)
    small_sface.unlink()
    assert_close(load_model(file).matcher.encode(images), expected)


def test_a_named_model_that_a_model_file_leaves_out_is_fetched(small_sface):
    images = crops(112)
    with saved_backbones({}, {}):
        network = load_face_model("sface", 112, 0)
    assert_close(network(images), run_onnx(small_sface, (images + 1) * 127.5))


def test_a_method_with_its_own_face_model_option_records_the_file(monkeypatch):
    @dataclass(frozen=True)
    class Own(Pretrained):
        face_model_option = "face_model"
        face_model: str = "sface"

        def encoder(self):
            return load_face_model(self.face_model, self.size, 0, **self.face_model_input)

    path, images = write_iresnet(Path("face.onnx")), crops(112)
    method = Own(size=112, face_model=str(path), face_channels="bgr", embedding="pooled")
    assert method.backbone_sha256 == onnx_digest(str(path))
    expected, (_, file) = run_onnx(path, images.flip(1)), saved(method)
    path.unlink()
    monkeypatch.setattr("sketchrec.methods.base.METHODS", {"pretrained": Own})
    assert_close(load_model(file).matcher.encode(images), expected)


@pytest.fixture
def face_vit(timm_hub):
    return timm_hub(num_classes=24)


def test_a_timm_face_model_keeps_its_head_and_sees_the_template(face_vit, monkeypatch):
    images = crops(64)
    template = images[..., 16:48, 16:48]  # a margin of a half on each side
    method = Pretrained.create("demo", backbone=FACE_VIT, crop_margin=0.5)
    _, file = saved(method)
    unlisted = load_face_model("hf-hub:someone/net", 64, 0.5, channels="bgr", pixel_range="0-1")
    assert_close(unlisted(images), face_vit((template.flip(1) + 1) / 2))
    monkeypatch.delattr("timm.models._hub.hf_hub_download")
    assert_close(load_model(file).matcher.encode(images), face_vit(template))


def test_a_timm_face_model_that_was_saved_without_its_head_stays_so(face_vit):
    """As sketchrec 0.2.0 saved it."""
    headless, images = load_backbone(Config(64, backbone="hf-hub:someone/net")).eval(), crops(64)
    with saved_backbones({FACE_VIT: ""}, headless.state_dict()):
        reopened = load_backbone(Config(64, backbone=FACE_VIT)).eval()
    reopened.load_state_dict(headless.state_dict())
    assert torch.equal(reopened(images), headless(images))


def scalar(value):
    return np.float32([value])


def channels(*values):
    return np.float32(values).reshape(1, 3, 1, 1)


# Each model's own preprocessing, and the lowest and highest values that it is made for.
PREPROCESSING = {
    "none": (lambda add, x: x, -1, 1),
    "multiply, subtract": (
        lambda add, x: add("Sub", add("Mul", x, scalar(1 / 127.5)), scalar(1)),
        0,
        255,
    ),
    "add, divide": (lambda add, x: add("Div", add("Add", scalar(-127.5), x), scalar(128)), 0, 255),
    "divide": (lambda add, x: add("Div", x, scalar(255)), 0, 255),
    "mean pixel": (lambda add, x: add("Sub", x, channels(131, 104, 91)), 0, 255),
    "batch norm": (
        lambda add, x: add("BatchNormalization", x, *np.float32([[1, 0, 120, 64**2]] * 3).T),
        *(0, 255),
    ),
    "convolution": (
        lambda add, x: add(
            "Conv", x, np.eye(3, dtype="f")[::-1, :, None, None] / 128, -np.ones(3, "f")
        ),
        *(0, 255),
    ),
    "imagenet": (
        lambda add, x: add("Div", add("Sub", x, channels(0.485, 0.456, 0.406)), scalar(0.226)),
        *(0, 1),
    ),
    "to 0-1": (lambda add, x: add("Mul", add("Add", x, scalar(1)), scalar(0.5)), -1, 1),
}


def write_with(preprocessing):
    add = Builder()
    return add.save(
        Path("face.onnx"), add.conv(preprocessing(add, "data"), 3, 4, 3, 6), (1, 3, 48, 48)
    )


@pytest.mark.parametrize("kind", PREPROCESSING)
def test_the_range_is_worked_out_from_the_models_own_preprocessing(kind):
    (preprocessing, low, high), images = PREPROCESSING[kind], crops(48)
    path = write_with(preprocessing)
    expected = run_onnx(path, low + (images + 1) / 2 * (high - low)).flatten(1)
    assert load_face_model(str(path), 48, 0)(images).dist(expected) < 1e-5 * expected.norm()


def test_the_order_and_range_can_be_given_and_are_saved_with_the_model():
    path, images = write_with(PREPROCESSING["none"][0]), crops(48)
    options = {"face_channels": "bgr", "face_range": "0-1", "size": 48, "crop_margin": 0}
    _, file = saved(Pretrained.create("demo", backbone=str(path), **options))
    expected = run_onnx(path, (images.flip(1) + 1) / 2).flatten(1)
    assert_close(load_model(file).matcher.encode(images), expected)
    with pytest.raises(SketchrecError, match="--face-channels is for a face model"):
        Config(face_channels="bgr")


SMALL_VIT = {"img_size": 48, "patch_size": 8, "depth": 1, "embed_dim": 16, "num_heads": 2}
SMALL_CONVNEXT = {
    "depths": (1, 1, 1, 1),
    "dims": (8, 16, 16, 16),
    "use_grn": True,
    "act_layer": "gelu",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "options", "export"),
    [
        ("test_vit", SMALL_VIT, {"dynamo": False, "opset_version": 14}),
        ("test_vit", SMALL_VIT, {"dynamo": False, "dynamic_axes": {"x": {0: "batch"}}}),
        ("test_vit", SMALL_VIT, {"dynamo": True, "external_data": False}),
        ("test_convnext", SMALL_CONVNEXT, {"dynamo": False}),
    ],
)
def test_a_transformer_or_convnext_matches_onnxruntime_and_learns(name, options, export):
    model, images = timm.create_model(name, num_classes=8, **options).eval(), crops(48)
    for weight in model.parameters():  # timm's own start would leave the blocks with no effect
        torch.nn.init.normal_(weight, std=0.3)
    torch.onnx.export(model, (images[:1],), "face.onnx", input_names=["x"], **export)
    network, expected = load_face_model("face.onnx", 48, 0), run_onnx("face.onnx", images)
    assert_close(network(images), expected)
    assert network.feature_map(images).shape == (3, 16, 6, 6)
    with Hardware(torch.device("cpu"), bf16=True).training():
        embedding = network(images)
    assert F.cosine_similarity(embedding, expected).min() > 0.99
    embedding.square().sum().backward()
    assert all(weight.grad.any() for weight in network.parameters())


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_convolutional_model_that_needs_vmap_trains_on_the_cpu(is_frozen):
    """Like EdgeFace, it has convolutions on small maps, and a step for one image only."""
    add = Builder()
    x = add("PRelu", add.conv("data", 3, 8, stride=4), add.normal(8, 1, 1))
    x = add.conv(add.conv(x, 1, 8, group=8), 8, 8, stride=2)
    add.save(Path("face.onnx"), add("ReduceMean", x, axes=[0]), (1, 3, 48, 48), opset=14)
    network, images = load_face_model("face.onnx", 48, 0), crops(48).requires_grad_()
    assert network.layers.vectorise
    inputs = [images, *([] if is_frozen else network.parameters())]
    network.requires_grad_(not is_frozen)
    expected = torch.autograd.grad(network(images).square().sum(), inputs)
    with Hardware(torch.device("cpu"), bf16=False).training():
        actual = torch.autograd.grad(network(images).square().sum(), inputs)
    assert_close(actual, expected)


def check(path, **options):
    """On eight drawn people."""
    faces = [picture(person, "photo") for person in range(8)]
    pixels = np.stack([align(image, np.array(points), 64, 0.1) for image, points in faces])
    train = [Sample(Path(f"{n}.png"), str(n), "photo") for n in range(8)]
    config = Config(64, backbone=str(path), **options)
    require_working_face_model(config, train, lambda _: torch.tensor(pixels).permute(0, 3, 1, 2))


def test_a_model_that_gives_everyone_one_embedding_is_refused_before_the_run(cli, manifest):
    path = write_with(lambda add, x: add("Relu", add("Sub", x, scalar(1000))))
    options = ["--manifest", manifest, *TINY, "--method", "pretrained", "--out", "study"]
    assert "nearly the same embedding" in cli("train", *options, "--backbone", path, status=1).err
    assert not list(Path("study").rglob("config.json"))


@pytest.mark.skipif(not SFACE.exists(), reason="needs SFace in the folder SKETCHREC_MODELS")
def test_a_model_that_hides_its_range_is_refused_with_the_right_one(monkeypatch):
    monkeypatch.setattr(_Trace, "pixel_range", lambda self: "plus-minus-1")
    with pytest.raises(SketchrecError, match="apart with --face-range 0-255"):
        check(SFACE)


def test_models_whose_embeddings_share_a_large_mean_pass_the_check(capsys):
    check(write_iresnet(Path("random.onnx")))
    if (dlib := MODELS / "dlib_face_resnet.onnx").exists():
        check(dlib)
    assert not capsys.readouterr().err
