"""Runs survive being stopped, and never mix."""

import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sketchrec.methods.paper import Proposed
from sketchrec.methods.trainer import Trainer
from sketchrec.runs.study import Study
from sketchrec.runtime.tensor_files import save_tensors
from sketchrec.training.checkpoint import load_checkpoint
from tests.support import (
    TINY,
    assert_same_run,
    before_step,
    picture,
    read_rows,
    scores_of,
    snapshot,
    write_people,
)

TRAIN_PY = Path(__file__).parents[1] / "train.py"
METHOD = Proposed.create()
TRAINED = ("baseline", "wo-spt", "proposed")


@pytest.fixture
def options(manifest):
    return [*TINY, "--manifest", str(manifest), "--folds", "1", "--steps", "4"]


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_killed_at_random_moments_each_method_ends_bit_identical(cli, options):
    options += ["--method", *TRAINED]
    cli("train", *options, "--out", "whole")
    rng = random.Random(0)
    command = [sys.executable, TRAIN_PY, *options, "--out", "killed", "--save-seconds", "0"]
    for method in TRAINED:
        checkpoint = Path("killed", method, "fold1", "checkpoint.safetensors")
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while not checkpoint.exists() and process.poll() is None:
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 0.5))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    cli("train", *options, "--out", "killed")
    for method in TRAINED:
        assert_same_run(Path("whole", method, "fold1"), Path("killed", method, "fold1"))


@pytest.mark.parametrize(
    ("stop", "step"), [(signal.SIGINT, 2), (signal.SIGTERM, 4), (signal.SIGTERM, 6)]
)
def test_a_signal_saves_first_in_either_stage_or_between_them(
    cli, options, monkeypatch, stop, step
):
    options += ["--method", "wo-spt"]
    cli("train", *options, "--out", "whole")
    before_step(monkeypatch, step, lambda _: signal.raise_signal(stop))
    stopped = cli("train", *options, "--out", "stopped", status=128 + stop)
    assert f"saved at step {step}" in stopped.err
    assert f"resuming after step {step} of 8" in cli("train", *options, "--out", "stopped").err
    assert_same_run(Path("whole/wo-spt/fold1"), Path("stopped/wo-spt/fold1"))


def test_a_full_disk_keeps_the_last_checkpoint(cli, options, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        before_step(patch, 2, lambda _: patch.setattr(os, "fsync", no_space))
        assert "No space left" in cli("train", *options, "--save-seconds", 0, status=1).err
    assert (
        load_checkpoint(Path("runs/faces/proposed/fold1/checkpoint.safetensors"), METHOD).step == 1
    )
    assert not list(Path("runs").rglob("*.partial"))
    assert "resuming after step 1" in cli("train", *options).err


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        ("identity.classifier.0.weight", "identity loss is not finite"),
        ("identity.classifier.1.running_var", "weights"),
    ],
)
def test_divergence_keeps_the_last_checkpoint(cli, options, monkeypatch, tensor, message):
    before_step(monkeypatch, 3, lambda trainer: trainer.state_dict()[tensor].fill_(float("nan")))
    assert message in cli("train", *options, "--save-seconds", 0, status=1).err
    saved = load_checkpoint(Path("runs/faces/proposed/fold1/checkpoint.safetensors"), METHOD)
    assert saved.step == 2
    assert all(tensor.isfinite().all() for tensor in saved.tensors.values())


def test_finished_folds_are_skipped_and_folds_and_methods_can_be_added(cli, manifest):
    options = ["train", *TINY, "--manifest", manifest, "--steps", 1]
    cli(*options, "--method", "hog", "--folds", 1)
    before = snapshot(Path("runs/faces/hog/fold1"))
    printed = cli(*options, "--method", "hog", "pretrained", "--folds", 1, 2)
    assert "hog, fold 1: already finished" in printed.err
    # The title, and each row's rank-1. Four people cannot measure rank-10.
    assert printed.out.count(" ± ") == 1 + len(list(Path("runs/faces").glob("*/results.json")))
    assert snapshot(Path("runs/faces/hog/fold1")) == before
    assert json.loads(Path("runs/faces/hog/results.json").read_text())["folds"] == [1, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["--method", "hog", "--seed", 1], "--seed was 0, and is now 1"),
        (["--method", "baseline", "--margin", 5], "--margin was 10.0, and is now 5.0"),
        (["--method", "pretrained", "--name", "mine"], "--method was hog"),
        (["--method", "hog", "--name", "other", "--split-seed", 1], "--split-seed was 0"),
    ],
)
def test_another_configuration_is_refused_and_changes_nothing(cli, options, change, message):
    cli("train", *options, "--method", "hog")
    cli("train", *options, "--method", "hog", "--name", "mine", "--seed", 2)
    before = snapshot(Path("runs"))
    assert message in cli("train", *options, *change, status=1).err
    assert snapshot(Path("runs")) == before


def test_a_run_with_an_unknown_option_blocks_only_its_own_folder(cli, options):
    cli("train", *options, "--method", "hog", "--name", "ring")
    config = Path("runs/faces/ring/fold1/config.json")
    config.write_text(config.read_text().replace('"seed"', '"ring_weight": 1, "seed"'))
    cli("train", *options, "--method", "hog")
    refusal = cli("train", *options, "--method", "hog", "--name", "ring", status=1).err
    assert "made with the option --ring-weight" in refusal


def test_moved_data_is_the_same_data_and_a_replaced_image_is_not(cli):
    options = ["train", *TINY, "--method", "hog", "--manifest"]
    cli(*options, write_people(Path("here"), 8), "--folds", 1)
    shutil.move("here", "there")
    cli(*options, "there/faces.csv", "--folds", 2)
    picture(0, "photo", take=1)[0].save("there/000-photo.png")
    assert "runs on other data" in cli(*options, "there/faces.csv", "--folds", 3, status=1).err


def test_two_processes_never_share_a_run_but_may_share_a_study(cli, options):
    study = Study(Path("runs/faces"))
    with study.reserve([study.run("proposed", 1)]):
        rival = subprocess.run([sys.executable, TRAIN_PY, *options], capture_output=True, text=True)
        cli("train", *options, "--method", "hog")
    assert rival.returncode == 1
    assert "in use by another process" in rival.stderr


def test_files_of_unknown_origin_are_left_alone(cli, options):
    stray = Path("runs/faces/hog/fold1/model.safetensors")
    stray.parent.mkdir(parents=True)
    stray.write_text("mine")
    assert "no config.json" in cli("train", *options, "--method", "hog", status=1).err
    assert stray.read_text() == "mine"


def test_a_run_records_how_it_was_made_and_keeps_no_optimiser_state(cli, options):
    cli("train", *options, "--seed", 5)
    run = Path("runs/faces/proposed/fold1")
    assert {path.name for path in run.glob("[!.]*")} == {
        *("config.json", "config.toml", "files.csv", "log.jsonl", "grids", "grid.png"),
        *("model.safetensors", "scores.npz", "strips.jpg", "synthesized"),
        *("grid.pdf", "probes.csv", "misses.html"),
    }
    config = json.loads((run / "config.json").read_text())
    assert (config["version"], config["recipe"]["seed"], config["fold"]) == (2, 5, 1)
    (environment,) = config["environments"]
    assert environment["device"].startswith("cpu")
    assert environment["versions"]["numpy"] == np.__version__
    roles = [row["role"] for row in read_rows(run / "files.csv")]
    assert (roles.count("train"), roles.count("test")) == (24, 8)
    assert len(list((run / "grids").iterdir())) == 4


def test_lost_scores_are_made_again_from_the_model(cli, options, monkeypatch):
    cli("train", *options)
    run = Path("runs/faces/proposed/fold1")
    expected = scores_of(run)
    (run / "scores.npz").write_bytes(b"PK")
    assert "scores.npz is damaged" in cli("evaluate", "runs/faces", status=1).err
    (run / "scores.npz").unlink()
    monkeypatch.delattr(Trainer, "step")
    cli("train", *options)
    assert np.array_equal(scores_of(run), expected)


def test_a_run_that_saved_nothing_does_not_block_its_correction(cli, options):
    cli("train", *options, "--backbone", "resnet81", status=1)
    cli("train", *options, "--steps", 1)
    config = json.loads(Path("runs/faces/proposed/fold1/config.json").read_text())
    assert config["recipe"]["backbone"] == "resnet18.tv_in1k"


def test_a_version_1_checkpoint_resumes(cli, options, monkeypatch):
    cli("train", *options, "--out", "whole")
    before_step(monkeypatch, 2, lambda _: signal.raise_signal(signal.SIGINT))
    cli("train", *options, "--out", "old", status=130)
    path = Path("old/proposed/fold1/checkpoint.safetensors")
    saved = load_checkpoint(path, METHOD)
    tensors = {
        name.removeprefix("identity.").replace("encoder.network.", "s_network.resnet."): tensor
        for name, tensor in saved.tensors.items()
    }
    assert "classifier.0.weight" in tensors
    save_tensors(path, "sketchrec checkpoint", 1, tensors, {"step": 2, "log": saved.log})
    assert "resuming after step 2" in cli("train", *options, "--out", "old").err
    assert_same_run(Path("whole/proposed/fold1"), Path("old/proposed/fold1"))


def test_tensorboard_shows_the_log_across_a_resume(cli, options, monkeypatch):
    options += ["--method", "baseline", "--tensorboard"]
    before_step(monkeypatch, 2, lambda _: signal.raise_signal(signal.SIGINT))
    cli("train", *options, status=130)
    cli("train", *options)
    run = Study(Path("runs/faces")).run("baseline", 1)
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    shown = [(event.step, event.value) for event in events.Scalars("recognition/identity")]
    assert shown == [(row["step"], row["loss"]["identity"]) for row in run.read_log()]
    assert len(shown) == 4


def test_tensorboard_that_is_not_installed_is_named_before_any_work(cli, options, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    assert "pip install tensorboard" in cli("train", *options, "--tensorboard", status=1).err
    assert not Path("runs").exists()


def test_a_final_model_has_a_study_of_its_own(cli, options):
    cli("train", *options, "--method", "baseline", "--final")
    assert [path.name for path in Path("runs").iterdir()] == ["faces-final"]
    assert Path("runs/faces-final/baseline/fold1/model.safetensors").exists()
