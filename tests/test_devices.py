"""Other people's machines, on mocks, and what a Model leaves alone in a host program."""

import copy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from sketchrec import Model
from sketchrec.errors import SketchrecError
from sketchrec.matching.embedding import CropEmbedder, as_tensor
from sketchrec.matching.model_file import load_model
from sketchrec.methods.paper import Pretrained
from sketchrec.runtime import device
from sketchrec.runtime.device import find_device, pick_hardware, true_fp32
from tests.face_models import saved
from tests.support import picture

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update"
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nSearch for"


def fail_with(message):
    def fail(*arguments, **options):
        raise RuntimeError(message)

    return fail


@pytest.mark.parametrize(
    ("capability", "cause", "wheel"),
    [
        (fail_with(OLD_DRIVER), "driver on your system is too old", "cu126"),
        (lambda gpu: (7, 0), "no kernel image", "cu126"),
        (lambda gpu: (12, 0), "no kernel image", "cu130"),
    ],
)
def test_a_gpu_that_torch_cannot_use_gives_way_to_the_cpu(
    monkeypatch, capsys, capability, cause, wheel
):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("torch.cuda.get_device_capability", capability)
    monkeypatch.setattr("torch.ones", fail_with(NO_KERNEL))
    assert pick_hardware("auto").device.type == "cpu"
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert line.endswith(wheel)
    with pytest.raises(SketchrecError, match=cause):
        pick_hardware("cuda")
    assert (find_device("cpu").type, capsys.readouterr().err) == ("cpu", "")


def test_a_working_gpu_is_found_without_becoming_the_current_one(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda gpu: (9, 0))
    monkeypatch.setattr("torch.ones", lambda count, device: torch.zeros(count))
    monkeypatch.setattr("torch.cuda.set_device", fail_with("changed"))
    monkeypatch.setattr("torch.backends.cudnn.benchmark", False)
    assert [str(find_device(name)) for name in ("auto", "cuda:1")] == ["cuda:0", "cuda:1"]
    assert not torch.backends.cudnn.benchmark


def read_cuda_precisions():
    operators = torch.backends.cudnn.conv, torch.backends.cudnn.rnn, torch.backends.cuda.matmul
    return [operator.fp32_precision for operator in operators]


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_tf32_is_off_only_while_a_network_runs(request):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(lambda: setattr(matmul, "fp32_precision", "none"))
    matmul.fp32_precision = "tf32"
    with true_fp32(torch.device("cuda")):
        assert read_cuda_precisions() == ["ieee"] * 3
    assert read_cuda_precisions() == ["tf32"] * 3


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
@pytest.mark.parametrize(("bf16", "matmul_precision"), [(False, "tf32"), (True, "none")])
def test_training_uses_tf32_only_within_a_step(bf16, matmul_precision):
    with device.disable_tf32():
        with device.Hardware(torch.device("cuda"), bf16).training():
            assert read_cuda_precisions() == ["tf32", "tf32", matmul_precision]
        assert read_cuda_precisions() == ["ieee", "ieee", "none"]
    # These reads raise if a precision was left changed, and torch.export makes them.
    assert (torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32) == (True, False)


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    """An untrained model on the default backbone, and its file."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("resnet"))
        matcher, path = saved(Pretrained.create("demo", size=48))
        return matcher, Path(path).absolute()


def noise(count):
    return list(np.random.default_rng(0).integers(256, size=(count, 48, 48, 3), dtype=np.uint8))


def test_a_model_leaves_the_allocator_alone_and_ignores_the_hosts_autocast(resnet, monkeypatch):
    monkeypatch.setattr(device, "keep_freed_memory", fail_with("changed"))
    expected = Model(resnet[1], "cpu").embed_crops(noise(2), "photo")
    with torch.autocast("cpu", torch.bfloat16):
        assert np.array_equal(Model(resnet[1], "cpu").embed_crops(noise(2), "photo"), expected)


def test_the_default_backbone_is_reopened_without_timm_and_gives_the_same_bits(resnet, monkeypatch):
    timms, images = resnet[0].encoder, torch.randn(2, 3, 48, 48)
    monkeypatch.setitem(sys.modules, "timm", None)
    ours = load_model(resnet[1]).matcher.encoder
    assert list(ours.state_dict()) == list(timms.state_dict())
    assert all(map(torch.equal, ours.map_and_embedding(images), timms.map_and_embedding(images)))
    assert torch.equal(ours.feature_map(images), timms.feature_map(images))


@pytest.mark.skipif(not device.has_bf16(torch.device("cpu")), reason="needs a CPU with bf16")
def test_only_many_photos_are_embedded_in_bf16_and_their_scores_barely_move(resnet):
    embedder, crops = CropEmbedder(resnet[0]), noise(32)
    exact = resnet[0].embed(as_tensor(crops), "photo").numpy()  # untrained, so a sketch's too
    quick = embedder.embed(crops, "photo")
    assert 1e-5 < np.abs(exact @ (quick - exact).T).max() < 0.005
    np.testing.assert_allclose(np.linalg.norm(quick, axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(embedder.embed(crops, "sketch"), exact, atol=1e-6)
    np.testing.assert_allclose(embedder.embed(crops[:3], "photo"), exact[:3], atol=1e-6)


def test_faces_are_found_and_embedded_after_a_program_switches_onednn_off(resnet, monkeypatch):
    model, photo = Model(resnet[1], "cpu"), picture(1, "photo")[0]
    expected = model.embed(photo, "photo"), model.embed_crops(noise(32), "photo")
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    found = model.embed(photo, "photo"), model.embed_crops(noise(32), "photo")
    assert np.linalg.norm(np.vstack(found) - np.vstack(expected), axis=1).max() < 0.05


def test_a_model_that_bf16_would_change_stays_in_fp32(resnet, monkeypatch):
    """Nearly equal photos, less their mean, are mostly rounding error in bf16."""
    monkeypatch.setattr("sketchrec.matching.embedding.has_bf16", lambda device: True)
    matcher, crops = copy.deepcopy(resnet[0]), [crop // 32 + 100 for crop in noise(32)]
    matcher.means[:] = matcher.describe(as_tensor(crops), "photo").mean(dim=0)
    exact = matcher.embed(as_tensor(crops), "photo").numpy()
    np.testing.assert_allclose(CropEmbedder(matcher).embed(crops, "photo"), exact, atol=1e-4)
