"""search, synthesize and the Python API."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sketchrec import Index, Model, SketchrecError
from sketchrec.matching import model_file
from sketchrec.matching.embedding import CropEmbedder
from tests import using
from tests.support import TINY, picture, snapshot, write_rows
from tests.using import draw, draw_group, draw_photos, json_lines, save_hog

model = using.model


@pytest.fixture
def search(model, cli):
    draw_photos("photos", range(4))
    Index("index", model).update("photos")
    return lambda *arguments, **status: cli(
        "search", "--model", model.path, "--index", "index", *arguments, **status
    )


def test_search_ranks_as_the_runs_own_evaluation_does(cli):
    rows = [
        [draw(f"{modality}/{person}.png", person, modality), person, modality]
        for person in range(12)
        for modality in ("sketch", "photo")
    ]
    manifest = write_rows(Path("faces.csv"), [["path", "identity", "modality"], *rows])
    options = ["--folds", 1, "--steps", 2, "--train-share", 0.4, "--probe", "both"]
    cli("train", "--manifest", manifest, *TINY, *options)
    run = Path("runs/faces/proposed/fold1")
    with np.load(run / "scores.npz") as saved:
        scores, probes, gallery = (saved[key] for key in ("scores", "probe_path", "gallery_path"))

    trained = ["--model", run / "model.safetensors", "--device", "cpu"]
    cli("index", *trained, "--out", "index", "--keep-faceless", *gallery)
    lines = json_lines(cli("search", *trained, "--index", "index", "--json", *probes))
    assert [line["sketch"] for line in lines] == probes.tolist()
    for line, row in zip(lines, scores, strict=True):
        candidates, order = line["candidates"], np.argsort(-row)
        listed = [gallery.tolist().index(os.path.relpath(c["path"])) for c in candidates]
        assert sorted(listed) == list(range(7))
        np.testing.assert_allclose(row[listed], row[order], atol=3e-3)  # but for near ties
        # Detection rounds differently in another batch, which moves a few pixels by one level.
        np.testing.assert_allclose([c["score"] for c in candidates], row[order], atol=3e-3)

    table = cli("search", *trained, "--index", "index", probes[0]).out
    assert "no bound" in table and "no calibration" in table  # seven people are too few
    assert "candidates" in table and "match" not in table.lower()


def test_a_version_1_model_works_and_says_that_it_has_no_calibration(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "VERSION", 1)
        old = save_hog(Path("old.safetensors"))
    cli("index", "--model", old, "--out", "index", *draw_photos("photos", range(2)))
    command = ["search", "--model", old, "--index", "index", "photos/1.png"]
    assert "no calibration" in cli(*command, "--picture", "found.png").out
    printed = cli(*command, "--json")
    assert "no calibration" in printed.err
    assert json_lines(printed)[0]["candidates"][0]["stranger_rate"] is None
    refusal = cli("synthesize", "--model", old, "--out", "out", "photos/1.png", status=1).err
    assert "no generator" in refusal and not Path("out").exists()


def test_a_bad_sketch_does_not_stop_the_others(search):
    Image.new("L", (64, 64), "white").save("blank.png")
    printed = search("--json", "--top", 2, "absent.png", "blank.png", "photos/2.png", status=1)
    absent, blank, good = json_lines(printed)
    assert "candidates" not in absent and "absent.png: No such file" in printed.err
    assert blank["doubt"] == "no face found" and "blank.png: no face found" in printed.err
    assert len(good["candidates"]) == 2 and good["candidates"][0]["path"].endswith("2.png")
    assert "--top" in search("--top", 0, "blank.png", status=1).err
    with pytest.raises(SketchrecError, match="whole number"):
        Index("index").search("blank.png", top=2.5)


def test_odd_names_stay_text(search, model):
    odd = draw(os.fsdecode(b"photos/\x1b[2J\n[red]\xff \xc3\xa9'.png"), 5)
    Index("index", model).update()
    assert "\\x1b[2J\\n[red]\\udcff é'.png" in search(odd, "--picture", "found.png").out
    assert json_lines(search(odd, "--json"))[0]["candidates"][0]["path"] == str(odd)


def test_the_picture_comes_from_the_index_alone(search, model):
    sketch = draw("sketch.png", 1, "sketch")
    [best] = Index("index", model).search(sketch, top=1).candidates
    crop = Image.fromarray(next(model.align([best.path])).crop)
    Path("photos").rename("away")
    for _ in range(2):  # its own picture may be replaced
        search(sketch, "--picture", "found.png")
    for place, image in ((1, model.synthesize(sketch)), (2, crop)):
        tile = Image.open("found.png").crop((6 + 150 * place, 6, 150 + 150 * place, 150))
        assert np.abs(np.array(tile, float) - np.array(image.resize(tile.size))).mean() < 5
    for precious in (sketch, "away/0.png"):
        assert "would be replaced" in search(sketch, "--picture", precious, status=1).err


def test_synthesize_gives_each_sketch_a_file_of_its_own(model, cli):
    names = {"a/x.png": "x", "b/X.bmp": "X-3", "b/x-2.png": "x-2", "c/grid.png": "grid-2"}
    for person, name in enumerate(names):
        draw(name, person, "sketch")
    for _ in range(2):
        printed = cli("synthesize", "--model", model.path, "--out", "out", "a", "b", "c", "a/x.png")
    assert printed.out.splitlines() == [f"{name} -> out/{made}.png" for name, made in names.items()]
    assert len(os.listdir("out")) == 5
    grid = np.array(Image.open("out/grid.png"))
    for column, (name, made) in enumerate(names.items()):
        photo = np.array(Image.open(f"out/{made}.png"))
        assert np.abs(photo.astype(int) - model.synthesize(name)).mean() < 1
        assert np.array_equal(photo, grid[60:108, 6 + 54 * column :][:, :48])


def test_synthesize_overwrites_neither_an_input_nor_a_photo(model, cli):
    draw("sketches/0.png", 0, "sketch")
    draw("photos/0.png", 0)
    command = ["synthesize", "--model", model.path, "--out"]
    cli(*command, "made", "sketches")
    before = snapshot(Path())
    for out, sketch in (("sketches", "sketches"), ("photos", "sketches"), ("made", "made/0.png")):
        assert "would be replaced" in cli(*command, out, sketch, status=1).err
    assert snapshot(Path()) == before


def test_paths_images_and_arrays_are_alike(model):
    image, path = picture(0, "sketch")[0], draw("sketch.png", 0, "sketch")
    index = Index("index", model)
    index.add("ann", picture(2, "photo")[0])
    index.add("ann", picture(0, "photo")[0])
    index.add("bob", np.array(picture(1, "photo")[0]))
    assert index.update(prune=True).photos == 2
    lists = [index.search(s) for s in (path, str(path), image, np.array(image))]
    assert all(found == lists[0] for found in lists) and lists[0].gallery == 2
    ann = next(candidate for candidate in lists[0].candidates if candidate.path == "ann")
    score = model.embed(image, "sketch") @ model.embed(picture(0, "photo")[0], "photo")
    assert ann.score == pytest.approx(score, abs=1e-5)
    assert index.remove("ann") == ["ann"]
    assert [candidate.path for candidate in index.search(image).candidates] == ["bob"]


@pytest.mark.parametrize(
    "bad", [np.zeros((64, 64)), np.zeros((3, 64, 64), np.uint8), np.zeros((8, 8), np.uint8), [1]]
)
def test_what_is_not_a_picture_is_refused(model, bad):
    with pytest.raises(SketchrecError):
        model.embed(bad, "sketch")


def test_several_sketches_make_one_list_from_their_mean(search, model):
    sketches = [draw("a.png", 1, "sketch"), draw("b.png", 2, "sketch")]
    mean = sum(model.embed(sketch, "sketch") for sketch in sketches)
    [line] = json_lines(search("--json", "--together", "a.png", "b.png", "--picture", "found.png"))
    assert line["sketches"] == ["a.png", "b.png"] and len(line["candidates"]) == 4
    for candidate in line["candidates"]:
        expected = model.embed(candidate["path"], "photo") @ mean / np.linalg.norm(mean)
        assert candidate["score"] == pytest.approx(expected, abs=3e-3)
    refused = search("--together", "a.png", "absent.png", status=1)
    assert "absent.png" in refused.err and not refused.out


def test_landmarks_overrule_the_detector(search, model):
    draw_group("two.png", 1, 2)
    for place, person in enumerate((1, 2)):
        points = picture(person, "photo")[1] + np.array([160 * place, 0])
        given = "two.png=" + ",".join(map(str, points.ravel()))
        lines = json_lines(search("--json", "--landmarks", given, "photos/3.png", "two.png"))
        best = [Path(line["candidates"][0]["path"]).stem for line in lines]
        assert best == ["3", str(person)]
    found = Index("index").search("two.png", landmarks=points).candidates[0]
    score = model.embed("two.png", "sketch", points) @ model.embed(found.path, "photo")
    assert found.score == pytest.approx(score, abs=3e-3)
    for wrong, message in (
        ("1,2,3", "ten numbers"), (",".join(["900"] * 10), "outside"),
        (",".join(["50"] * 10), "do not form a face"), ("x" + given, "not one of the sketches"),
    ):  # fmt: skip
        assert message in search("--landmarks", wrong, "two.png", status=1).err


def test_what_is_not_a_model_is_refused():
    for path in ("absent", ".", draw("photo.png", 0)):
        with pytest.raises(SketchrecError, match=r"No model|not a file|not a sketchrec model"):
            Model(path)


@pytest.mark.parametrize("value", [0, np.nan])
def test_a_model_that_gives_no_unit_vectors_is_named_as_damaged(model, monkeypatch, value):
    monkeypatch.setattr(CropEmbedder, "embed", lambda *_: np.full((1, 8), value, np.float32))
    with pytest.raises(SketchrecError, match=r"model\.safetensors is damaged"):
        model.embed(picture(1, "photo")[0], "photo")
