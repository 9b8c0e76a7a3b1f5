import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from sketchrec.errors import SketchrecError
from sketchrec.matching.model_file import load_model
from sketchrec.runtime.tensor_files import load_tensors, save_tensors
from tests.support import TINY, picture, read_rows, scores_of, write_people, write_rows

MODEL = Path("runs/faces/proposed/fold1/model.safetensors")


def results(folder):
    return json.loads(Path(folder, "results.json").read_text())


def test_the_demo_learns_and_says_that_it_means_nothing(cli):
    table = cli("train", "--steps", 40).out
    assert sum(path.stat().st_size for path in Path("runs/demo").rglob("*")) < 150e6
    assert "mean nothing about real faces" in table
    found, by_map = results("runs/demo/proposed"), results("runs/demo/proposed-map")
    assert (found["probes"], found["gallery"]) == (40, 100)
    assert by_map["rank"]["1"]["mean"] >= 0.2  # chance is 0.01
    assert found["rank"]["10"]["mean"] >= 0.3  # chance is 0.1
    assert "not the paper's" in table
    for name in ("cmc.png", "ranks.png", "proposed/losses.png", "proposed/fold1/grid.png"):
        with Image.open(Path("runs/demo", name)) as figure:
            assert np.ptp(np.asarray(figure)) > 100
    assert json.loads(cli("evaluate", "runs/demo/proposed", "--json").out) == found
    assert cli("evaluate", "runs/demo").out == table


def test_one_training_gives_both_scorings(cli, manifest):
    train = ["train", *TINY, "--manifest", manifest, "--folds", 1, "--steps", 2]
    cli(*train)
    cli(*train, "--embedding", "map", "--name", "alone")
    pooled, by_map, alone = (
        Path("runs/faces", n, "fold1") for n in ("proposed", "proposed-map", "alone")
    )
    assert np.array_equal(scores_of(by_map), scores_of(alone))
    assert not Path("runs/faces/alone-map").exists()
    assert load_model(pooled / "model.safetensors").matcher.means.shape[1] == 2 * 512


def test_test_people_do_not_touch_the_model(cli):
    manifest = write_people(Path("people"), 8)
    options = ["train", *TINY, "--manifest", manifest, "--folds", 1, "--steps", 2]
    cli(*options)
    for row in read_rows(MODEL.with_name("files.csv")):
        if row["role"] == "test":
            picture(50 + int(row["identity"]), row["modality"])[0].save(Path("people", row["path"]))
    cli(*options, "--out", "other")
    # They do calibrate it afterwards, which changes no score.
    first, other = (load_model(p) for p in (MODEL, Path("other/proposed/fold1/model.safetensors")))
    torch.testing.assert_close(
        first.matcher.state_dict(), other.matcher.state_dict(), rtol=0, atol=0
    )
    assert first.trained_on == other.trained_on


@pytest.mark.parametrize("scoring", [["--embedding", "map"], ["--probe", "both"]])
def test_a_model_file_scores_alone_and_refuses_people_it_has_seen(cli, manifest, scoring):
    cli("train", *TINY, "--manifest", manifest, "--folds", 1, "--steps", 2, *scoring)
    evaluate = ["evaluate", "--model", MODEL, "--json", "--manifest"]
    own_fold = json.loads(cli(*evaluate, manifest, "--folds", 1).out)
    assert own_fold["cmc"] == results("runs/faces/proposed")["cmc"]
    assert json.loads(cli(*evaluate, write_people(Path("new"), 8, first=30)).out)["probes"] == 2
    assert "was trained on" in cli(*evaluate, manifest, status=1).err

    rows = [
        [manifest.parent / r["path"], "x" + r["identity"], r["modality"]]
        for r in read_rows(manifest)
    ]
    renamed = write_rows(Path("renamed.csv"), [["path", "identity", "modality"], *rows])
    assert "was trained on" in cli(*evaluate, renamed, status=1).err


def test_foreign_newer_and_damaged_model_files_are_refused():
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("sprung"),)

    path = Path("model.safetensors")
    for content in (pickle.dumps(Trap()), b"", safetensors.torch.save({"w": torch.ones(1)})):
        path.write_bytes(content)
        with pytest.raises(SketchrecError, match="not a sketchrec model"):
            load_model(path)
    assert not Path("sprung").exists()
    save_tensors(path, "sketchrec model", 99, {}, {})
    with pytest.raises(SketchrecError, match="format version 99"):
        load_model(path)
    save_tensors(path, "sketchrec model", 1, {}, {})
    assert load_tensors(path, "sketchrec model", 1)[0] == {}
    with pytest.raises(SketchrecError, match="does not hold a whole model"):
        load_model(path)


def test_prepare_reports_every_fault_and_training_stops_at_them(cli):
    manifest = write_people(Path("people"), 8)
    picture(1, "photo")[0].resize((320, 320)).save("people/copy.jpg", quality=90)
    Image.new("RGB", (90, 90), "white").save("people/blank.png")
    Path("people/002-sketch.png").write_bytes(b"")
    rows = [[row["path"], row["identity"], row["modality"]] for row in read_rows(manifest)]
    rows += [["copy.jpg", "003", "photo"], ["blank.png", "004", "sketch"]]
    write_rows(manifest, [["path", "identity", "modality"], *rows])

    report = cli("prepare", "--manifest", manifest, "--export", "crops", status=1).out
    refusal = cli("train", *TINY, "--manifest", manifest, status=1).err
    for text in (report, refusal):
        assert "002-sketch.png: the file is empty" in text
        copies = text.partition("The same image is under two identities")[2].splitlines()[1]
        assert "001-photo.png (001)" in copies
        assert "copy.jpg (003)" in copies
    first = read_rows(Path("runs/faces/doubtful.csv"))[0]
    assert (first["path"], first["doubt"]) == ("blank.png", "no face found")
    assert Path("runs/faces/doubtful.png").exists()
    assert not Path("crops").exists()


def test_an_exported_fold_is_a_manifest_that_gives_the_same_scores(cli, manifest):
    cli("prepare", "--manifest", manifest, "--preset", "small", "--export", "crops")
    hog = ["train", "--preset", "small", "--method", "hog", "--manifest"]
    cli(*hog, manifest, "--folds", 2)
    cli(*hog, "crops/fold2.csv")
    expected = scores_of(Path("runs/faces/hog/fold2"))
    assert scores_of(Path("runs/fold2/hog/fold1")) == pytest.approx(expected, abs=1e-3)
    again = cli("prepare", "--manifest", manifest, "--export", "crops", status=1)
    assert "not an empty folder" in again.err


def test_users_text_stays_text(cli):
    rows = [
        [r["path"], f"={r['identity']}+1", r["modality"], f"<b>{int(r['identity']) % 2}"]
        for r in read_rows(write_people(Path(), 12))
    ]
    manifest = write_rows(Path("$_{$.csv"), [["path", "identity", "modality", "<script>"], *rows])
    cli("train", *TINY, "--method", "hog", "--manifest", manifest, "--out", "out")
    page = Path("out/report.html").read_text("utf-8")
    assert "&lt;script&gt;: &lt;b&gt;0" in page
    assert "<b>" not in page
    assert all(row["identity"][:2] == "'=" for row in read_rows(Path("out/hog/fold1/files.csv")))


def test_a_name_that_the_terminal_cannot_show_is_spelt_out(cli, manifest, monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr("sys.stdout", terminal)
    cli("train", *TINY, "--manifest", manifest, "--folds", 1, "--method", "hog", "--name", "né")
    assert rb"n\xe9" in terminal.buffer.getvalue()


def test_a_long_cpu_run_is_announced_before_any_work(cli, manifest, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("sketchrec.training.jobs.FaceStore", stop)
    monkeypatch.setattr("torch.get_num_threads", lambda: 4)
    train = ["train", "--manifest", manifest, "--device", "cpu"]
    assert "--preset small" in cli(*train, status=130).err
    assert "hours" not in cli(*train, "--preset", "small", status=130).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --setting S9", "No setting 'S9'. Choose from S1"),
        ("train --setting fs2k", "FS2K: not found"),
        ("train --method best", "No method 'best'"),
        ("train --preset huge", "No preset 'huge'"),
        ("train --folds 0", "has no fold 0"),
        ("train --steps 0", "--steps must be from 1"),
        ("train --learning-rate nan", "--learning-rate must be from 0"),
        ("train --size 100", "multiple of 16"),
        ("train --device tpu", "--device tpu is not here"),
        ("train --name ../up", "must be a folder name"),
        ("train --name baseline", "belongs to the method"),
        ("train --name x --method hog baseline", "takes one --method"),
        ("train --manifest gone.csv", "gone.csv: No such file"),
        ("train --manifest a.csv --setting S1", "not both"),
        ("train --distractors nowhere", "give a folder that holds images"),
        ("evaluate nowhere", "has no finished fold"),
        ("evaluate --model gone --setting demo", "gone is not a file"),
        ("evaluate", "Give a run's folder"),
    ],
)
def test_mistakes_get_a_message(cli, arguments, message):
    printed = cli(*arguments.split(), status=1)
    assert message in printed.err
    assert printed.out == ""


def test_a_photo_that_stands_in_as_its_own_sketch_is_refused(cli):
    manifest = write_people(Path("people"), 8)
    Path("people/003-sketch.png").write_bytes(Path("people/003-photo.png").read_bytes())
    assert "003-sketch.png (003)" in cli("train", *TINY, "--manifest", manifest, status=1).err
