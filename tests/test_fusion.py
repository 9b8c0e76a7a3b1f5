"""`fusion`: its parts against references, and the whole through the commands."""

import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from sketchrec import Model
from sketchrec.data.samples import Sample, identities, pair
from sketchrec.data.training_set import TrainingSet
from sketchrec.matching.model_file import load_model
from sketchrec.methods.fusion import Fusion
from sketchrec.methods.fusion.batches import TowerBatches
from sketchrec.methods.fusion.encoder import Whitening
from sketchrec.methods.fusion.scoring import PRIOR_WEIGHTS, fit_part_weights
from sketchrec.methods.fusion.step import TowerTrainer
from sketchrec.runtime.device import pick_hardware
from sketchrec.runtime.kernels import FastLayers
from tests.face_models import Builder, crops, saved, write_iresnet
from tests.support import (
    TINY,
    assert_same_run,
    before_step,
    with_other_test_people,
)

RUN = Path("runs/faces/fusion/fold1")
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def face_model(tmp_path_factory):
    """MobileNet's layers on 32 px: maps of 16, 16, 16, 8 and 8 cells a side."""
    add = Builder()

    def activate(x):
        return add("PRelu", x, add.normal(16, 1, 1) / 4)

    x = activate(add.norm(add.conv("data", 3, 16, stride=2), 16))
    for stride in (1, 2):
        options = {"group": 16, "pads": [1] * 4, "strides": [stride] * 2}
        x = activate(add("Conv", x, add.normal(16, 1, 3, 3), **options))
        x = activate(add.norm(add.conv(x, 16, 16, kernel=1), 16))
    x = add("Gemm", add("Flatten", x), add.normal(32, 16 * 64), add.normal(32), transB=1)
    return add.save(tmp_path_factory.mktemp("face") / "face.onnx", x, shape=(1, 3, 32, 32))


@pytest.fixture(autouse=True)
def hold_out_even_a_few(monkeypatch):
    monkeypatch.setattr("sketchrec.methods.fusion.batches.FEWEST_HELD_OUT_SKETCHES", 2)


@pytest.fixture
def method(face_model):
    options = {"size": 48, "pairs": 4, "map_widths": (2, 2, 2), "schedule": 4}
    return Fusion.create("demo", face_model=str(face_model), **options)


@pytest.fixture
def train(manifest, face_model):
    options = ["--steps", 2, "--folds", 1, "--face-model", face_model, "--map-widths", 2, 2, 2]
    return ["train", *TINY, "--manifest", manifest, "--method", "fusion", *options]


def training_set(method, knows_sources=True):
    """Ten people with two pairs each, as noise."""
    samples = [
        sample if knows_sources else replace(sample, drawn_from=None)
        for n in range(20)
        for sample in pair(str(n // 2), Path(f"s{n}"), Path(f"p{n}"))
    ]

    def read(chosen):
        rngs = (np.random.default_rng(samples.index(sample)) for sample in chosen)
        return torch.tensor(np.array([r.integers(256, size=(3, 48, 48)) for r in rngs])).byte()

    return TrainingSet(samples, read, method, 1, CPU)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [(8, 8), (7, 10)])
def test_the_fast_routes_for_frozen_layers_give_torchs_gradients(stride, size):
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Conv2d(6, 6, 3, stride, 1, groups=6), torch.nn.PReLU(6))
    torch.nn.init.normal_(layers[1].weight)
    layers.double().requires_grad_(False)
    images = torch.randn(2, 6, *size, dtype=torch.float64, requires_grad=True)
    expected = layers(images)
    with FastLayers():
        found = layers(images)
    assert "FrozenPRelu" in found.grad_fn.name()
    assert "FrozenDepthwise" in found.grad_fn.next_functions[0][0].name()
    upstream = torch.randn_like(expected)
    assert_close(*([y, *torch.autograd.grad(y, images, upstream)] for y in (found, expected)))


def test_whitening_along_every_axis_is_wccn():
    torch.manual_seed(0)
    differences, points = torch.randn(200, 6) @ torch.randn(6, 6) + 1, torch.randn(5, 6)
    whitening = Whitening(6)
    whitening.fit(differences, ridge=2)
    covariance = np.cov(differences.T)
    matrix = scipy.linalg.sqrtm(np.eye(6) + covariance / (2 * covariance.diagonal().mean()))
    assert_close(whitening(points), points @ torch.tensor(np.linalg.inv(matrix)).float())


def test_the_weights_go_to_the_part_that_finds_the_mates_whatever_its_scale():
    torch.manual_seed(0)
    mates = torch.eye(200, dtype=torch.bool)
    cosines = torch.randn(200, 200, 4)
    unseen = fit_part_weights(cosines, torch.zeros_like(mates), ~mates)
    assert_close(unseen, F.normalize(torch.tensor(PRIOR_WEIGHTS), 1, 0), atol=0.01, rtol=0)
    cosines[..., 1] += 3 * mates
    weights = fit_part_weights(cosines, mates, ~mates)
    assert weights[1] > 0.75
    scales = torch.tensor([1, 0.1, 1, 5])
    rescaled = fit_part_weights(cosines * scales, mates, ~mates) * scales
    assert_close(rescaled / rescaled.sum(), weights, atol=0.01, rtol=0)


def test_held_out_people_are_in_no_batch_until_they_join_and_mates_are_other_photos(method):
    batches = TowerBatches(replace(method, schedule=20), training_set(method))
    seen = [set(), set()]
    for step in range(20):
        batch = batches.at(step)
        seen[step >= 10] |= identities(batch.mates + batch.negatives)
        for source, mate in zip(batch.sources, batch.mates, strict=True):
            assert source.identity == mate.identity
            assert source != mate
    assert len(batches.held_out) == 2
    assert seen[1] - seen[0] == batches.held_out


def test_training_moves_sketches_towards_their_person_and_never_moves_photos(method):
    torch.manual_seed(0)
    trainer = TowerTrainer(method, training_set(method), pick_hardware("cpu", "fp32"))
    batch, images = trainer.batches.at(0), crops(48)
    before = trainer.encoder(images, "photo")
    assert_close(trainer.encoder(images, "sketch"), before)
    losses = [trainer.step(batch, 2e-3) for _ in range(8)]
    assert all(losses[-1][name] < losses[0][name] for name in ("identity", "cosine", "maps"))
    assert all(map(torch.equal, trainer.encoder(images, "photo"), before))


@pytest.mark.parametrize("knows_sources", [True, False])
def test_pseudo_sketches_are_pencilled_only_beside_sketches_with_a_source(method, knows_sources):
    torch.manual_seed(0)
    method = replace(method, augmentation=0)
    batches = TowerBatches(method, training_set(method, knows_sources))
    made = torch.cat([batches.at(step).images[4:] for step in range(10)])
    in_colour = (made.std(dim=1).mean(dim=(1, 2)) > 0.01).float().mean()
    assert (in_colour < 0.3) == knows_sources


def test_a_score_is_the_weighted_mean_of_the_parts_cosines(method):
    matcher, _ = saved(method)
    weights = matcher.encoder.part_weights.copy_(torch.tensor([0.4, 0.3, 0.2, 0.1]))
    sketch, photo = torch.randint(256, (2, 1, 3, 48, 48), dtype=torch.uint8)
    sides = matcher.describe(sketch, "sketch"), matcher.describe(photo, "photo")
    cosines = map(F.cosine_similarity, *(side.split(matcher.encoder.widths, 1) for side in sides))
    score = matcher.embed(sketch, "sketch") @ matcher.embed(photo, "photo").T
    assert_close(score[0, 0], torch.cat(list(cosines)) @ weights)


@pytest.mark.parametrize("name", ["resnet.onnx", "hf-hub:someone/tiny"])
def test_other_kinds_of_face_model_learn_and_open_again(method, timm_hub, name):
    write_iresnet(Path("resnet.onnx"))
    timm_hub(num_classes=24)
    method = replace(method, face_model=name, backbone_sha256="")
    encoder = method.encoder()
    sum(part.square().sum() for part in encoder(crops(48), "sketch")).backward()
    assert all(change.grad.any() for change in encoder.adapter.changes)
    matcher, path = saved(method)
    Path("resnet.onnx").unlink()
    pixels = torch.randint(256, (2, 3, 48, 48), dtype=torch.uint8)
    assert_close(load_model(path).matcher.embed(pixels, "sketch"), matcher.embed(pixels, "sketch"))


def test_a_stopped_run_ends_bit_identical(cli, train, monkeypatch):
    cli(*train)
    before_step(monkeypatch, 1, lambda _: signal.raise_signal(signal.SIGINT))
    cli(*train, "--out", "stopped", status=128 + signal.SIGINT)
    cli(*train, "--out", "stopped")
    assert_same_run(RUN, Path("stopped/fusion/fold1"))


def test_test_people_leave_no_trace_and_the_model_exports(cli, train):
    cli(*train)
    cli(*train, "--manifest", with_other_test_people(RUN), "--out", "other")
    runs = RUN, Path("other/fusion/fold1")
    first, second = (load_model(run / "model.safetensors").matcher.state_dict() for run in runs)
    assert_close(first, second, atol=0, rtol=0)
    pytest.importorskip("onnxruntime")
    # The export compares onnxruntime's embeddings with PyTorch's.
    assert [path.name for path in Model(RUN / "model.safetensors").export("m.onnx")] == ["m.onnx"]


def test_a_small_training_set_gets_fewer_steps_unless_epochs_are_given():
    small = Fusion.create("small")
    assert [small.stage_steps(pairs) for pairs in (48, 450)] == [120, 700]
    assert replace(small, epochs=100).stage_steps(48) == 300


def test_two_people_are_enough_to_train_on(method):
    samples = [s for n in range(2) for s in pair(str(n), Path(f"s{n}"), Path(f"p{n}"))]
    data = TrainingSet(
        [*samples, Sample(Path("p2"), "2", "photo")],
        lambda chosen: torch.randint(256, (len(chosen), 3, 48, 48), dtype=torch.uint8),
        *(method, 1, CPU),
    )
    trainer = TowerTrainer(method, data, pick_hardware("cpu", "fp32"))
    for step in range(4):
        trainer.step(trainer.batches.at(step), 1e-3)
    assert all(tensor.isfinite().all() for tensor in trainer.networks()[0].state_dict().values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--without nose", "fusion has no part 'nose'"),
        ("--backbone resnet50", "fusion takes --face-model"),
        ("--probe both", "--probe is for methods that synthesize"),
        ("--face-model resnet18", "No face model 'resnet18'"),
    ],
)
def test_options_that_cannot_apply_are_refused(cli, train, options, message):
    assert message in cli(*train, *options.split(), status=1).err
