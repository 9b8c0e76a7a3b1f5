import hashlib
import random
from pathlib import Path

import pytest

from sketchrec.config import DataConfig
from sketchrec.data.distractors import photo_only_people
from sketchrec.data.folds import random_folds, shuffled
from sketchrec.data.loading import load_setting
from sketchrec.data.root import read_split
from sketchrec.data.samples import identities, pair, samples_of, sketches


@pytest.fixture(scope="module")
def listed_files(tmp_path_factory):
    """The open datasets as empty files, with some that data_splits/ does not list."""
    root = tmp_path_factory.mktemp("open")
    names = ["FS2K/photo/photo1/image9999.jpg", "lfw/Not_Listed/Not_Listed_0001.jpg"]
    lists = {"fs2k": "FS2K", "cuhk": "CUHK", "lfw_distractors": "lfw", "lfw_photo_only": "lfw"}
    for name, folder in lists.items():
        rows = read_split(f"{name}.csv")
        names += [f"{folder}/{row[k]}" for row in rows for k in ("photo", "sketch") if k in row]
    names += [f"CaVI_Dataset/{row['path']}" for row in read_split("cavi.csv")]
    names.append("CaVI_Dataset/Real/Drake/Adam_Sandler/Adam_Sandler_r_2.jpg")
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def people(count):
    return [s for n in range(count) for s in pair(f"p{n}", Path(f"s{n}"), Path(f"p{n}"))]


@pytest.mark.parametrize("seed", range(10))
def test_folds_are_disjoint_whole_and_independent_of_the_order_of_files(seed):
    rng = random.Random(seed)
    samples, config = people(rng.randint(12, 80)), DataConfig(split_seed=seed)
    folds = random_folds(samples, [], 0.75, config)
    again = random_folds(rng.sample(samples, len(samples)), [], 0.75, config)
    for fold, same in zip(folds, again, strict=True):
        assert identities(fold.train).isdisjoint(identities(fold.probes + fold.gallery))
        assert set(fold.train + fold.probes + fold.gallery) == set(samples)
        assert set(fold.probes) == set(same.probes)
    assert len({frozenset(fold.probes) for fold in folds}) > 1


def test_the_shuffle_is_the_documented_hash():
    names = [f"p{n}" for n in range(30)]
    expected = sorted(names, key=lambda n: hashlib.sha256(f'[0, 1, "{n}"]'.encode()).digest())
    assert shuffled(names, 0, 1) == expected


def test_validation_comes_out_of_the_training_half():
    usual, held = (
        random_folds(people(40), [], 0.75, DataConfig(validate=v)) for v in (False, True)
    )
    for fold, validation in zip(usual, held, strict=True):
        assert set(validation.train + validation.probes + validation.gallery) == set(fold.train)
        assert identities(validation.train).isdisjoint(identities(validation.gallery))


@pytest.mark.parametrize("name", ["fs2k", "fs2k-cross", "cuhk", "cavi"])
def test_the_open_settings_give_the_published_folds(listed_files, name):
    setting = load_setting(DataConfig(setting=name, data=listed_files))
    assert setting.problems == []
    for fold in setting.folds:
        roles = {
            row["identity"]: row[f"fold{fold.number}"] for row in read_split(f"folds/{name}.csv")
        }
        assert identities(fold.train) == {i for i in roles if roles[i] == "train"}
        assert identities(fold.probes) == {i for i in roles if roles[i] == "test"}
        assert identities(fold.train).isdisjoint(identities(fold.gallery))


@pytest.mark.parametrize(
    ("name", "counts"),
    [("fs2k", (450, 150, 1671)), ("cuhk", (88, 100, 1621)), ("cuhk-all", (0, 188, 1709))],
)
def test_the_open_settings_have_their_counts(listed_files, name, counts):
    folds = load_setting(DataConfig(setting=name, data=listed_files)).folds
    assert {tuple(fold.counts) for fold in folds} == {counts}


def test_cross_photo_probes_never_meet_the_photo_they_were_drawn_from(listed_files):
    for fold in load_setting(DataConfig(setting="fs2k-cross", data=listed_files)).folds:
        assert (len(identities(fold.train)), len(fold.enrolled)) == (540, 60)
        assert {probe.drawn_from for probe in fold.probes}.isdisjoint(s.path for s in fold.gallery)
        assert {probe.path.parent.name for probe in fold.probes} == {"sketch1"}


@pytest.mark.parametrize(("name", "count"), [("fs2k", 138), ("fs2k-cross", 50)])
def test_fs2ks_validation_identities_are_in_no_fold(listed_files, name, count):
    usual, held = (
        load_setting(DataConfig(setting=name, data=listed_files, validate=v)) for v in (False, True)
    )
    validation = identities(held.folds[0].probes)
    assert len(validation) == count
    for fold in usual.folds:
        assert validation.isdisjoint(identities(fold.train + fold.gallery))


@pytest.mark.parametrize(("use", "tested"), [("", 67), ("validate", 17), ("final", 27)])
def test_cavi_probes_every_caricature_against_one_fixed_photo(listed_files, use, tested):
    rows = read_split("cavi.csv")
    config = DataConfig(setting="cavi", data=listed_files, **{use: True} if use else {})
    for fold in load_setting(config).folds:
        people, trained = identities(fold.probes), identities(fold.train)
        assert (len(people), len(fold.gallery), people & trained) == (tested, tested, set())
        for samples, listed in (
            (
                fold.probes,
                [r for r in rows if r["identity"] in people and r["modality"] == "sketch"],
            ),
            (fold.gallery, [r for r in rows if r["identity"] in people and r["enrolled"] == "yes"]),
            (fold.train, [r for r in rows if r["identity"] in trained]),
        ):
            assert [s.path for s in samples] == [
                listed_files / "CaVI_Dataset" / row["path"] for row in listed
            ]


def test_cavis_people_never_come_from_lfw(listed_files):
    config = DataConfig(setting="CaVI", data=listed_files, distractors=("lfw",))
    fold = load_setting(config).folds[0]
    in_cavi = {row["identity"].split("/")[1] for row in read_split("cavi.csv")}
    in_cavi |= {"david_beckham", "george_w_bush", "johnny_depp"}  # spelt otherwise in CaVI
    others = identities(fold.distractors + photo_only_people(config))
    assert (len(fold.distractors), len(others)) == (813, 813 + 677)
    assert in_cavi.isdisjoint(person.split("/")[1] for person in others)


def test_gender_is_reported_and_is_not_among_the_groups_that_a_study_hashes(listed_files):
    for name, hashed in (("fs2k", {"style"}), ("cuhk", set())):
        drawn = sketches(
            samples_of(load_setting(DataConfig(setting=name, data=listed_files)).folds)
        )
        assert {sketch.all_groups["gender"] for sketch in drawn} == {"female", "male"}
        assert {column for sketch in drawn for column, _ in sketch.groups} == hashed
    assert all(s.all_groups["gender"][0] == s.path.name[0].lower() for s in drawn)


def test_nobody_is_both_a_distractor_and_a_photo_only_person():
    distractors, photo_only = (
        {row["identity"] for row in read_split(f"lfw_{name}.csv")}
        for name in ("distractors", "photo_only")
    )
    assert (len(distractors), len(photo_only), distractors & photo_only) == (1521, 700, set())
