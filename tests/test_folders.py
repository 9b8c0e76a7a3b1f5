"""--sketches and --photos."""

import shutil
from pathlib import Path

import pytest

import sketchrec
from sketchrec.config import DataConfig
from sketchrec.data.distractors import photo_only_people
from sketchrec.data.folders import read_folders
from sketchrec.data.loading import load_setting
from sketchrec.data.samples import identities, sketches
from sketchrec.errors import SketchrecError
from sketchrec.training.plan import make_plan
from tests import trees
from tests.support import picture, scores_of, write_rows

FOLDERS = {"sketches": Path("mine/sketches"), "photos": Path("mine/photos")}


def touch(drawn, shot):
    for folder, names in zip(FOLDERS.values(), (drawn, shot), strict=True):
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).touch()
    return read_folders(*FOLDERS.values())


@pytest.mark.parametrize(
    ("sketch", "photo", "identity"),
    [
        ("P{}.PNG", "p{}.jpg", "p{}"),
        ("Zoe\u0308 {}.jpg.png", "Zoë\xa0{}.jp2", "Zoë {}"),
        ("AnnLee{}_sketch.png", "photo-ann_lee-{}.jpg", "photo-ann_lee-{}"),
        ("sketch{:04}.jpg", "image{:04}.jpg", "image{:04}"),
        ("f-{:03}-01-sz1.jpg", "f-{:03}-01.jpg", "f-{:03}-01"),
        ("AR-{}.png", "{}.bmp", "{}"),
        ("AR_{:03}_I.png", "AR-{}.jpg", "AR-{}"),
        ("J. Doe {}/a.png", "j. doe {}/more/b.jpg", "j. doe {}"),
        ("wrapper/p{}.png", "p{}/1.jpg", "p{}"),
    ],
)
def test_each_sketch_gets_its_own_photo(sketch, photo, identity):
    numbers = (1, 2, 10, 11, 110)
    found = touch(map(sketch.format, numbers), map(photo.format, numbers))
    assert (found.name, found.orphan_sketches, found.orphan_photos) == ("mine", [], [])
    assert {(s.path, s.identity) for s in sketches(found.samples)} == {
        (Path.cwd() / "mine/sketches" / sketch.format(n), identity.format(n)) for n in numbers
    }


def test_ambiguous_names_are_orphans_and_stop_training(cli):
    touch(
        ["a.png", "b.png", "7.png", "1-11.png"], ["a.jpg", "b.jpg", "07.jpg", "007.jpg", "11-1.jpg"]
    )
    options = [part for name, folder in FOLDERS.items() for part in (f"--{name}", folder)]
    warning, error = cli("train", "--method", "hog", *options, status=1).err.split("error:")
    assert all(name in warning for name in ("/07.jpg", "/007.jpg", "/11-1.jpg"))
    assert all(name in error for name in ("/7.png", "/1-11.png"))
    assert "a.png" not in error


@pytest.mark.parametrize(
    "names",
    [
        ["train/1.png", "Test/2.png"],
        ["sketch1/1.png", "sketch2/1.png"],
        [f"{source}/{n}.png" for source in ("CUHK", "AR", "XM2VTS") for n in range(10)],
    ],
)
def test_a_folder_of_many_people_is_not_taken_for_one_person(names):
    with pytest.raises(SketchrecError, match="looks like a group of people"):
        touch(names, names)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sketches": Path("a")}, "together"),
        ({**FOLDERS, "setting": "S1"}, "--setting or --sketches, not both"),
        ({"sketches": Path("a/b"), "photos": Path("a")}, "neither in the other"),
        (FOLDERS, "is not a folder that holds pictures"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(SketchrecError, match=message):
        load_setting(DataConfig(**options))


@pytest.mark.parametrize("options", [{}, {"train_share": 0.5}, {"validate": True}, {"final": True}])
def test_folders_give_the_folds_of_the_same_manifest(options):
    names = [f"p{person}/{take}.png" for person in range(16) for take in range(2)]
    found = touch(names[4:], names)
    rows = [(s.path, s.identity, s.modality) for s in found.samples]
    manifest = write_rows(Path("faces.csv"), [("path", "identity", "modality"), *rows])
    config = DataConfig(**FOLDERS, **options)
    assert (
        load_setting(config).folds == load_setting(DataConfig(manifest=manifest, **options)).folds
    )
    assert len(identities(found.samples)) == 16
    assert (config.is_demo, photo_only_people(config)) == (False, [])


def test_a_run_on_folders_can_be_repeated_moved_and_evaluated():
    for person in range(4):
        for modality, folder in zip(("sketch", "photo"), FOLDERS.values(), strict=True):
            trees.save(picture(person, modality)[0], folder / f"{person}.png")
    options = {"method": "hog", "preset": "demo", "folds": [1], "train_share": 0.5}
    rate = sketchrec.train(**FOLDERS, **options)["hog"].rank(1)
    run = Path("runs/mine/hog/fold1")
    assert scores_of(run).shape == (2, 2)

    saved = run / "config.toml"
    assert make_plan({"config": saved}).data.sketches == Path.cwd() / "mine/sketches"
    assert make_plan({"config": saved, "manifest": "faces.csv"}).data.sketches is None
    shutil.move("mine", "moved")
    moved = {name: Path("moved", name) for name in FOLDERS}
    assert sketchrec.train(config=saved, out="runs/mine", **moved)["hog"].rank(1) == rate
    found = sketchrec.evaluate(model=run / "model.safetensors", folds=[1], train_share=0.5, **moved)
    assert found["hog-transfer"].rank(1) == rate
