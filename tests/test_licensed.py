"""S1, S2 and S3 on small trees in the publishers' layouts."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from sketchrec.config import DataConfig
from sketchrec.data.datasets.meds_fei import read_fei
from sketchrec.data.datasets.open_sets import read_lfw
from sketchrec.data.loading import load_setting
from sketchrec.data.root import DataRoot, read_split
from sketchrec.data.samples import identities, photos, samples_of, sketches
from sketchrec.errors import SketchrecError
from sketchrec.faces.images import read_image
from tests import trees
from tests.support import TINY, picture


def people(numbers):
    kinds = (("sketch", 0), ("sketch", 1), ("photo", 0))
    return [[picture(n, modality, take)[0] for modality, take in kinds] for n in numbers]


@pytest.fixture(scope="module")
def small_tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("licensed") / "data"
    trees.write_uom_and_feret(root, people(range(12)))
    trees.write_eprip_and_ar(root, people(range(10)))
    for first, write in ((20, trees.write_meds), (23, trees.write_fei), (26, trees.write_lfw)):
        write(root, [picture(first + n, "photo")[0] for n in range(3)])
    return root


@pytest.fixture
def data(small_tree):
    return shutil.copytree(small_tree, Path("data"))


def load(setting, **options):
    return load_setting(DataConfig(setting=setting, **options))


@pytest.mark.parametrize(("setting", "folder"), [("S1", "Set A"), ("s2", "Set B")])
def test_sketches_pair_with_the_listed_full_size_photo(data, setting, folder):
    samples = samples_of(load(setting).folds)
    assert {s.path.stem: s.drawn_from.name.split(".")[0] for s in sketches(samples)} == {
        f"{2 + 2 * n:05}": trees.feret_name(n) for n in range(12)
    }
    assert all(folder in sketch.path.parts for sketch in sketches(samples))
    assert len(photos(samples)) == len(identities(samples)) == 21
    assert all(read_image(s.path).size != trees.DECOY.size for s in samples)


@pytest.mark.parametrize(("composites", "folder"), [("faces", "FACES"), ("identikit", "Identi")])
def test_composites_pair_with_the_neutral_ar_photo(data, composites, folder):
    setting = load("S3", composites=composites)
    drawn = sketches(samples_of(setting.folds))
    assert identities(drawn) == {f"ar/{trees.ar_code(n)}" for n in range(10)}
    for sketch in drawn:
        assert sketch.path.parent.name.startswith(folder)
        assert sketch.drawn_from.name.lower() in [
            sketch.identity[3:] + shot for shot in ("-1.raw", "-01.bmp")
        ]
    assert folder in setting.notes[0]


def test_composites_without_subject_codes_point_to_the_folder_options(data):
    for number, path in enumerate(sorted(data.glob("e-PRIP/FACES*/*"))):
        path.rename(path.with_name(f"{number}.jpg"))
    with pytest.raises(SketchrecError, match=r"no AR subject code.*--sketches .* --photos "):
        load("S3")


def test_fei_from_its_originals():
    trees.write_fei(Path("data"), [trees.DECOY] * 2, originals=True)
    found = read_fei(DataRoot(Path("data")))
    assert {person: paths[0].name for person, paths in found.items()} == {
        "fei/001": "1-11.jpg",
        "fei/002": "2-11.jpg",
    }


def test_photo_only_people_are_never_distractors(data):
    reserved = read_split("lfw_photo_only.csv")[0]
    trees.save(trees.DECOY, data / "LFW" / "lfw" / reserved["photo"])
    assert list(read_lfw(DataRoot(data))) == [f"lfw/drawn_person{n}" for n in range(3)]


def test_a_folder_wrapped_around_all_datasets(data):
    expected = load("S1").folds[0].counts
    data.rename("downloads")
    data.mkdir()
    Path("downloads").rename(data / "downloads")
    assert load("S1").folds[0].counts == expected


def test_two_different_files_for_one_photo_are_not_guessed_between(data):
    trees.save(trees.DECOY, data / "ColorFERET" / "mine" / f"{trees.feret_name(0)}.ppm")
    with pytest.raises(SketchrecError, match="different files for the same image"):
        load("S1")


def test_full_size_trees_give_the_papers_protocol():
    dot = Image.new("RGB", (1, 1))
    root = Path("data")
    trees.write_uom_and_feret(root, [[dot] * 3] * 600, photo_size=(1, 1))
    trees.write_eprip_and_ar(root, [[dot] * 3] * 123)
    for write, count in ((trees.write_meds, 517), (trees.write_fei, 200), (trees.write_lfw, 900)):
        write(root, [dot] * count)
    for name, counts in (("S1", (450, 150, 1671)), ("S2", (450, 150, 1671)), ("S3", (48, 75, 75))):
        setting = load(name)
        assert (setting.problems, setting.deviations, setting.from_paper) == ([], [], True)
        assert [tuple(fold.counts) for fold in setting.folds] == [counts] * 5
    sources = [s.identity.split("/")[0] for s in load("S1").folds[0].distractors]
    assert [sources.count(name) for name in ("meds", "fei", "lfw")] == [509, 199, 813]


def test_one_message_lists_every_missing_part(data, cli):
    shutil.rmtree(data / "ColorFERET" / "colorferet" / "dvd2")
    shutil.rmtree(data / "fei")
    next(data.rglob("subject_metadata.csv")).unlink()
    message = cli("train", "--setting", "S1", status=1).err
    for part in (
        "colorferet: listed photos that are not there (6): 00004_931211_fb",
        "MEDS-II: no NIST_SD32_MEDS-II_metadata/subject_metadata.csv",
        "FEI: not found",
        "lfw: 3 usable people of the 813 needed",
        "https://fei.edu.br",
        str(Path("data/FEI/1a.jpg")),
        "python train.py runs the demo",
        "--distractors",
    ):
        assert part in message
    assert not Path("runs").exists()


def test_a_smaller_dataset_is_refused_unless_asked_for(data, cli):
    message = cli("train", "--setting", "S3", "--method", "hog", status=1).err
    assert "needs 48 training pairs, 75 probes" in message


def test_orphans_are_reported_and_do_not_shift_the_pairing(data, cli):
    next(data.rglob("00004.bmp")).rename(next(data.rglob("00002.bmp")).with_name("00003.bmp"))
    report = cli("prepare", "--setting", "S1", "--preset", "demo", status=1).out
    assert "orphan sketches, with no photo in the list (1): 00003" in report
    assert "orphan photos, with no sketch in Set A (1): 00004" in report
    drawn = sketches(samples_of(load("S1").folds))
    assert all(sketch.drawn_from.name.startswith(sketch.path.stem) for sketch in drawn)


@pytest.mark.parametrize(
    ("setting", "distractors", "probes", "gallery"),
    [
        ("S1", [], 3, 12),
        ("S2", ["--distractors", "none"], 3, 3),
        ("S1", ["--distractors", "fei", "extra"], 3, 8),
        ("S3", [], 6, 6),
    ],
)
def test_small_trees_run_to_a_table_that_states_the_real_gallery(
    data, cli, setting, distractors, probes, gallery
):
    for name, person in (("a.JPG", 40), ("more/b.png", 41)):
        trees.save(picture(person, "photo")[0], Path("extra", name))
    for litter in (".DS_Store", "._a.JPG", "Thumbs.db"):
        Path("extra", litter).write_bytes(b"\0\5")
    options = ("--setting", setting, "--allow-partial", "--folds", 1, "--steps", 2, *distractors)
    table = cli("train", *TINY, *options).out
    assert f"{probes} probes, gallery of {gallery} photos of" in table
    assert "Not the paper's protocol" in table
    results = json.loads(Path("runs", setting, "proposed", "results.json").read_text())
    assert (results["gallery"], results["setting"]["paper_protocol"]) == (gallery, False)


def test_meds_without_poses_is_an_error_not_a_gallery_of_profiles(data):
    metadata = next(data.rglob("subject_metadata.csv"))
    metadata.write_text(metadata.read_text().replace("Frontal", "").replace("Left Profile", ""))
    with pytest.raises(SketchrecError, match="with a pose in column 17"):
        load("S1")
