"""`plus`: its parts against references, and the whole through the commands."""

import json
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import torch
import torch.nn.functional as F
from PIL import Image
from torch.testing import assert_close

from sketchrec import Model
from sketchrec.config import DataConfig
from sketchrec.data.augmentations import cut_off, mix_identities
from sketchrec.data.batches import normalise
from sketchrec.data.distractors import photo_only_people
from sketchrec.data.root import read_split
from sketchrec.data.samples import Sample, identities, pair
from sketchrec.data.training_set import TrainingSet
from sketchrec.faces.align import align
from sketchrec.losses.metric import TEMPERATURE, contrastive_loss
from sketchrec.methods.plus import PARTS, Plus
from sketchrec.methods.plus.batches import ViewBatches
from sketchrec.methods.plus.losses import register
from sketchrec.methods.plus.recogniser import Whitening
from sketchrec.methods.plus.step import PlusTrainer
from sketchrec.plugins import METHODS
from sketchrec.runtime.device import pick_hardware
from sketchrec.training.jobs import cpu_hours
from tests.face_models import write_iresnet
from tests.support import (
    TINY,
    assert_same_run,
    before_step,
    picture,
    scores_of,
    with_other_test_people,
    write_people,
)
from tests.trees import save, write_eprip_and_ar

METHOD = Plus.create("demo", size=48, pairs=4, generator_width=4)
RUN = Path("runs/faces/plus/fold1")


@pytest.fixture
def train(manifest):
    return ["train", *TINY, "--manifest", manifest, "--folds", 1, "--steps", 2, "--method", "plus"]


def training_set(method, asked=None):
    """Six people with two pairs each, and six with two photos."""
    samples = [s for n in range(12) for s in pair(str(n // 2), Path(f"s{n}"), Path(f"p{n}"))]
    samples += [Sample(Path(f"p{n}"), str(n // 2), "photo") for n in range(12, 24)]

    def read(wanted):
        return torch.randint(256, (len(wanted), 3, 48, 48), dtype=torch.uint8)

    data = TrainingSet(samples, read, method, 1, torch.device("cpu"))
    if asked is not None:
        data.crops = lambda wanted: asked.append(wanted) or read(wanted)
    return data


@pytest.mark.parametrize("rows", [5, 3])
def test_the_contrastive_loss_is_cross_entropy_both_ways(rows):
    torch.manual_seed(rows)
    first, second = torch.randn(rows, 8).double(), torch.randn(5, 8).double()
    logits = F.cosine_similarity(first[:, None], second, dim=2) / TEMPERATURE
    own = torch.arange(rows)
    expected = (F.cross_entropy(logits, own) + F.cross_entropy(logits.T[:rows], own)) / 2
    assert_close(contrastive_loss(first, second), expected)


def test_whitened_cosines_are_those_of_the_regularised_within_class_metric():
    torch.manual_seed(0)
    points, people = F.normalize(torch.randn(40, 6) * torch.arange(1, 7)), torch.arange(40) % 10
    scatter = sum(np.cov(points[people == person].numpy().T) for person in range(10))
    root = scipy.linalg.sqrtm(np.linalg.inv(6 * scatter / scatter.trace() + 8 * np.eye(6)))
    expected = F.normalize(points @ torch.tensor(root).float())
    whitening = Whitening(6)
    whitening.fit(points, people, ridge=8)
    assert_close(whitening(points) @ whitening(points).T, expected @ expected.T)


@pytest.mark.parametrize("shift", [(2, 0), (-4, 2), (0, 4)])
def test_a_photo_is_brought_into_register_with_the_fake(shift):
    crop = np.array(picture(0, "photo")[0].resize((96, 96), Image.LANCZOS))
    fake = normalise(torch.from_numpy(crop).permute(2, 0, 1)[None], torch.device("cpu"))
    photo = fake.roll(shift, dims=(2, 3))
    before, after = (
        (x - fake)[..., 16:80, 16:80].abs().mean() for x in (photo, register(photo, fake))
    )
    assert after < before / 3


def test_both_views_of_an_invented_person_change_alike():
    torch.manual_seed(0)
    images = torch.rand(6, 3, 48, 48)
    drawn, shown = mix_identities(images, -images)
    assert_close(drawn, -shown)
    assert (drawn - images).flatten(1).abs().mean(dim=1).min() > 0.05


@pytest.mark.parametrize("without", [(), ("other-photos",), ("stand-ins",)])
def test_a_batch_pairs_each_drawing_with_the_right_photo_of_its_own_person(without):
    asked = []
    batches = ViewBatches(training_set(METHOD, asked), without)
    for step in range(10):
        asked.clear()
        views = batches.at(step)
        drawn, shown, sources = asked
        stand_ins = 0 if "stand-ins" in without else 4
        assert [s.modality for s in drawn] == ["sketch"] * 4 + ["photo"] * stand_ins
        assert len(identities(drawn)) == len(drawn) == len(views.photos)
        assert [s.drawn_from for s in drawn[:4]] == [photo.path for photo in sources]
        for original, photo in zip(drawn, shown, strict=True):
            assert (photo.identity, photo.modality) == (original.identity, "photo")
            is_source = photo.path == (original.drawn_from or original.path)
            assert is_source == ("other-photos" in without)


def test_the_link_alone_trains_both_the_generator_and_the_recogniser():
    silent = {f"{name}_weight": 0 for name in ("identity", "likeness", "realism")}
    trainer = PlusTrainer(
        replace(METHOD, **silent), training_set(METHOD), pick_hardware("cpu", "fp32")
    )
    watched = [trainer.generator.decoder.position, trainer.encoder.head[1].weight]
    before = [weight.clone() for weight in watched]
    trainer.step(trainer.batches.at(0), 1e-3)
    assert not any(map(torch.equal, before, watched))


def test_a_stopped_run_ends_bit_identical_and_test_people_leave_no_trace(cli, train, monkeypatch):
    cli(*train)
    before_step(monkeypatch, 1, lambda _: signal.raise_signal(signal.SIGINT))
    cli(*train, "--out", "stopped", status=128 + signal.SIGINT)
    cli(*train, "--out", "stopped")
    assert_same_run(RUN, Path("stopped/plus/fold1"))

    cli(*train, "--manifest", with_other_test_people(RUN), "--out", "other")
    first, second = (
        Model(run / "model.safetensors", "cpu") for run in (RUN, Path("other/plus/fold1"))
    )
    crops = [np.array(picture(20, "sketch")[0].convert("RGB").resize((48, 48)))]
    assert np.array_equal(first.embed_crops(crops, "sketch"), second.embed_crops(crops, "sketch"))


def test_it_shares_a_study_with_the_papers_methods_and_exports(cli, train):
    cli(*train, "baseline")
    recipes = [
        json.loads(Path("runs/faces", name, "results.json").read_text())["recipe"]
        for name in ("plus", "baseline")
    ]
    assert [(r["loss"], r["pairs"]) for r in recipes] == [("contrastive", 4), ("softmax", 4)]
    pytest.importorskip("onnxruntime")
    files = cli("export", "--model", RUN / "model.safetensors", "--out", "m.onnx").out.split()
    assert files == ["m.onnx", "m.generator.onnx"]


@pytest.mark.parametrize(
    ("options", "losses"),
    [
        (f"--without {' '.join(PARTS)}", "identity"),
        ("--without Generator --loss arcface --center-weight 1", "identity center"),
    ],
)
def test_parts_and_losses(cli, train, options, losses):
    cli(*train, *options.split())
    assert (
        list(json.loads((RUN / "log.jsonl").read_text().splitlines()[0])["loss"]) == losses.split()
    )
    assert not (RUN / "grid.png").exists()
    assert np.isfinite(scores_of(RUN)).all()


def test_a_face_model_is_refused_for_a_new_run_but_a_stopped_one_goes_on(cli, train, monkeypatch):
    train = [*train, "--backbone", write_iresnet(Path("face.onnx"))]
    assert "--method fusion --face-model face.onnx" in cli(*train, status=1).err
    with monkeypatch.context() as patch:
        patch.setattr(Plus, "check_new_run", lambda _: None)  # as in 0.2.0
        before_step(patch, 1, lambda _: signal.raise_signal(signal.SIGINT))
        cli(*train, status=128 + signal.SIGINT)
    cli(*train)
    losses = json.loads((RUN / "log.jsonl").read_text().splitlines()[-1])["loss"]
    assert " ".join(losses) == "identity face distillation likeness realism link discriminator"
    assert (RUN / "grid.png").exists()
    assert np.isfinite(scores_of(RUN)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--without nose", "No part 'nose'"),
        ("--method baseline --without whitening", "--without is for plus, fusion, not for"),
        ("--method hog --link-weight 0", "--link-weight is for plus, not for hog"),
        ("proposed --loss contrastive", "is for plus, not for proposed"),
        ("--embedding pooled", "--embedding is for hog, pretrained, baseline"),
        ("--generator-blocks 9", "--generator-blocks is for hog, pretrained, baseline"),
        ("--without generator --probe synthesized", "--probe is for the generator"),
        ("--distillation-weight 1", "is for an ONNX --backbone"),
        ("--dropout 0", "--dropout is for --loss softmax"),
    ],
)
def test_options_that_cannot_apply_are_refused(cli, train, options, message):
    assert message in cli(*train, *options.split(), status=1).err


def test_two_people_are_enough_to_train_on(cli, train):
    few = ["--manifest", write_people(Path("few"), 4), "--final", "--out", "runs/faces"]
    cli(*train, *few, "--pairs", 2, "--probe", "synthesized")
    assert np.isfinite(scores_of(RUN)).all()


def test_the_forecast_follows_the_sizes_of_its_own_networks():
    def hours(name, preset, **options):
        return cpu_hours(METHODS[name].create(preset, **options), 450, pick_hardware("cpu"))

    assert hours("plus", "small") > hours("proposed", "small")
    assert hours("plus", "paper") < hours("proposed", "paper") / 2  # its G is light, and sees few
    assert hours("plus", "paper", without=("generator",)) < hours("plus", "paper")


def test_photo_only_people_come_from_the_list_and_never_beside_the_users_own_people():
    listed, distractor = read_split("lfw_photo_only.csv")[:2], read_split("lfw_distractors.csv")[0]
    for row in (*listed, distractor):
        save(picture(0, "photo")[0], Path("data/lfw", row["photo"]))
    for config in (DataConfig("S3"), DataConfig("fs2k", distractors=("LFW",))):
        assert [s.identity for s in photo_only_people(config)] == [listed[0]["identity"]] * 2
    for config in (
        DataConfig(),
        DataConfig(manifest=Path("faces.csv")),
        DataConfig("fs2k", distractors=("data/lfw",)),
        DataConfig("fs2k", data=Path("nowhere")),
    ):
        assert photo_only_people(config) == []


def test_photo_only_people_are_checked_counted_and_held_to(cli):
    kinds = ("sketch", "sketch", "photo")
    write_eprip_and_ar(Path("data"), [[picture(n, kind)[0] for kind in kinds] for n in range(6)])
    paths = [Path("data/lfw", row["photo"]) for row in read_split("lfw_photo_only.csv")[:2]]
    for take, path in enumerate(paths):
        save(picture(9, "photo", take)[0], path)
    data = ["--setting", "S3", "--allow-partial"]
    train = ["train", *TINY, *data, "--steps", 1, "--method", "plus", "--without", "generator"]
    assert "learns from 1 of LFW's" in cli(*train, "--folds", 1).err
    assert "learns from none" in cli(*train, "stand-ins", "--folds", 1, "--name", "alone").err
    assert "lfw" not in Path("runs/S3/alone/fold1/files.csv").read_text("utf-8")

    paths[0].write_bytes(b"")
    assert "changed LFW's photo-only people" in cli(*train, "--folds", 2, status=1).err
    report = cli("prepare", *data, "--preset", "demo", status=1).out
    assert f"{paths[0].name}: the file is empty" in report


def test_the_whitening_learns_to_forgive_a_tight_cut(monkeypatch):
    def read(samples):
        drawn = (picture(int(s.identity), s.modality) for s in samples)
        faces = [align(image, np.array(at), 48, 0.1) for image, at in drawn]
        return torch.from_numpy(np.stack(faces)).permute(0, 3, 1, 2)

    def agreement():
        matcher.fit(samples[:32], read)
        return (matcher.embed(cut, "sketch") * matcher.embed(whole, "sketch")).sum(1).mean()

    torch.manual_seed(0)
    matcher = METHOD.matcher(replace(METHOD, map_channels=4).encoder(), None)
    samples = [s for n in range(20) for s in pair(str(n), Path(f"s{n}"), Path(f"p{n}"))]
    whole = read(samples[32::2])
    cut = cut_off(whole, torch.Generator().manual_seed(1))
    with_cuts = agreement()
    monkeypatch.setattr("sketchrec.methods.plus.recogniser.cut_off", lambda crops, _: crops)
    assert with_cuts > agreement() + 0.05
