"""Stranger rates, and the final fold that leaves people to measure them on."""

from pathlib import Path

import numpy as np
import pytest
import torch

from sketchrec import Index, Model
from sketchrec.config import DataConfig
from sketchrec.data.loading import load_setting
from sketchrec.data.samples import identities
from sketchrec.errors import SketchrecError
from sketchrec.matching.calibration import StrangerRate, calibrate, fit_tail
from sketchrec.matching.header import KIND, VERSION
from sketchrec.matching.model_file import load_model
from sketchrec.runtime.tensor_files import load_tensors, save_tensors
from tests.scored import make_scores
from tests.support import TINY, read_rows, write_people, write_rows
from tests.using import json_lines


def dataset(people, draw="standard_normal", first=0, **parameters):
    """One sketch and one photo of each person. Mates score far above everyone else."""
    scores = getattr(np.random.default_rng(first), draw)(size=(people, people), **parameters)
    names = np.arange(first, first + people)
    return make_scores(scores + 1000 * np.eye(people), names, names)


@pytest.fixture(scope="module")
def calibration():
    return calibrate(dataset(150))


def best_rate(calibration, scores, photos=None):
    return calibration.stranger_rate(scores.max(), fit_tail(scores, len(scores), photos))


def assert_bounds_hold(rates):
    highs = np.array([rate.high for rate in rates])
    for bound in (0.05, 0.2):
        assert (highs <= bound).mean() <= bound + 2 * np.sqrt(bound * (1 - bound) / len(highs))


def test_the_p_value_is_uniform_where_the_tail_has_the_assumed_shape():
    gallery, uniform = 1000, np.random.default_rng(0).random((2000, 1000))
    pareto = -(uniform ** (1 / (3 * np.log(gallery))))
    p_values = np.array([fit_tail(row, gallery).p_value(row.max()) for row in pareto])
    for level in (0.05, 0.2, 0.5):
        assert (p_values <= level).mean() == pytest.approx(level, rel=0.2)


@pytest.mark.parametrize(
    ("own", "others"), [(15, 0), (50, 0), (10_000, 0), (150, 1500), (5, 1500), (5, 45)]
)
def test_the_bounds_hold_in_any_gallery_where_some_photos_look_like_the_sketch(
    calibration, own, others
):
    scores = np.random.default_rng(own).normal(size=(400, own + others))
    scores[:, :own] += 2
    assert_bounds_hold(best_rate(calibration, row) for row in scores)


def test_a_true_mate_gets_a_low_bound(calibration):
    scores = np.random.default_rng(0).normal(size=(200, 1000))
    scores[:, 0] += 5
    assert np.mean([best_rate(calibration, row).high < 0.2 for row in scores]) > 0.75


def test_a_model_with_heavy_tails_is_caught_by_its_calibration(calibration):
    heavy = calibrate(dataset(150, "standard_t", df=2))
    scores = np.random.default_rng(1).standard_t(2, (400, 100))
    assert_bounds_hold(best_rate(heavy, row) for row in scores)
    assert np.mean([best_rate(calibration, row).high <= 0.2 for row in scores]) > 0.3


def test_another_artist_or_camera_changes_nothing(calibration):
    scores = np.append(np.random.default_rng(0).normal(size=200), 3.5)
    moved = best_rate(calibration, 0.3 + scores / 20)
    assert vars(moved) == pytest.approx(vars(best_rate(calibration, scores)))


def test_a_lower_score_never_gets_a_lower_rate(calibration):
    tail = fit_tail(np.random.default_rng(0).normal(size=200), 200)
    rates = [calibration.stranger_rate(score, tail) for score in np.linspace(20, 0, 500)]
    for end in ([rate.low for rate in rates], [rate.high for rate in rates]):
        assert end == sorted(end)
    assert all(r.low <= r.estimate <= r.high for r in rates if r.estimate is not None)
    assert (str(rates[0]), rates[0].estimate, str(rates[-1])) == ("under 3%", None, "over 97%")
    assert str(StrangerRate(0.1, 0.056, 0.171)) == "5-18%"


def test_near_copies_count_once(calibration):
    rng = np.random.default_rng(0)
    scores, photos = np.sort(rng.normal(size=50))[::-1], np.eye(50)
    rows = np.append(np.arange(50), [0] * 3 + [1] * 40)  # of the best photo, and of the runner-up
    copied = scores[rows] - np.append(np.zeros(50), rng.random(43) / 1000)
    score, once = scores[0], fit_tail(scores, 50)
    assert fit_tail(copied, 50, photos[rows]).p_value(score) == once.p_value(score)


def test_too_few_different_faces_give_no_tail():
    scores = np.arange(50.0)
    assert fit_tail(scores[:15], 15) and not fit_tail(scores[:14], 14)
    assert not fit_tail(scores, 50, np.eye(5).repeat(10, axis=0))
    assert not fit_tail(np.ones(50), 50)


def test_distractors_and_mates_take_no_part():
    plain = dataset(20)
    matrix = np.c_[plain.scores - 2000 * np.eye(20), np.random.default_rng(1).normal(size=(20, 99))]
    more = make_scores(matrix, plain.probe_identity, range(119))
    assert np.array_equal(calibrate(more).p_values, calibrate(plain).p_values)


def test_only_more_people_narrow_the_bound():
    def lowest(*datasets):
        return str(best_rate(calibrate(*datasets), np.append(np.arange(50.0), 1e6)))

    few = dataset(20)
    many_sketches = make_scores(few.scores.repeat(9, 0), few.probe_identity.repeat(9), range(20))
    assert lowest(few) == lowest(many_sketches) == "under 17%"  # Wilson's bound for 0 of 20
    assert lowest(few, dataset(40, first=20), dataset(15, first=60)) == "under 7%"  # 0 of 60
    assert calibrate(dataset(15)) is None


def test_a_persons_several_photos_count_as_the_best_one():
    plain = dataset(20)
    twice = make_scores(np.c_[plain.scores - 0.01, plain.scores], range(20), [*range(20)] * 2)
    assert np.array_equal(calibrate(twice).p_values, calibrate(plain).p_values)


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    return write_people(tmp_path_factory.mktemp("calibration"), 24)


def train(cli, manifest):
    options = ["--method", "hog", "--folds", 1, "--train-share", 0.25, "--out", "out"]
    cli("train", "--manifest", manifest, *TINY, *options)
    return Path("out/hog/fold1/model.safetensors")


def test_a_search_is_rated_by_the_people_that_it_searched(cli, people):
    model = Model(train(cli, people), "cpu")
    listed = [(people.with_name(f"{n:03}-photo.png"), n, n) for n in range(19)]
    listed.append((people.with_name("019-photo.png"), 18, 18))  # a second photo of person 18
    index = Index("index", model)
    table = write_rows(Path("people.csv"), [("path", "identity", "number"), *listed])
    index.update(people=table, keep_faceless=True)
    sketch = people.with_name("003-sketch.png")
    for where, count in (((), 19), ("number<17", 17)):
        everyone = index.search(sketch, 100, where).candidates
        tail = fit_tail(np.array([one.score for one in everyone]), count)
        expected = [model.calibration.stranger_rate(one.score, tail) for one in everyone]
        assert [one.stranger_rate for one in everyone] == expected and len(everyone) == count
        # The same landmarks, since the detector rounds otherwise in a batch of two.
        points = [index.search(sketch).sketches[0].landmarks] * 2
        together = index.search_together([sketch] * 2, 1, where, points)
        assert together.candidates[0].stranger_rate.high == (
            pytest.approx(expected[0].high, abs=1e-4)
        )
    command = ["search", "--index", "index", sketch]
    assert "1 in 20 sketches" in (printed := cli(*command).out) and "on 18 people" in printed
    [few] = json_lines(cli(*command, "--json", "--where", "number<14"))
    assert {candidate["stranger_rate"] for candidate in few["candidates"]} == {None}


def test_a_calibration_of_release_0_2_gives_no_bound_until_it_is_replaced(cli, people):
    path = train(cli, people)
    new = path.read_bytes()
    tensors, record = load_tensors(path, KIND, VERSION)
    tensors = {name: tensor for name, tensor in tensors.items() if "calibration." not in name}
    old = {f"calibration.{name}": torch.ones(2) for name in ("ranks", "scores", "photos", "person")}
    save_tensors(path, KIND, VERSION, tensors | old, record)
    assert Model(path, "cpu").calibration is None
    for _ in range(2):  # the second time, the file must stay as it is
        path.with_name("scores.npz").unlink()
        assert train(cli, people).read_bytes() == new


def test_the_demos_drawn_people_calibrate_nothing(cli):
    cli("train", "--method", "hog", "--folds", 1, "--out", "out", *TINY)
    assert load_model(Path("out/hog/fold1/model.safetensors")).calibration is None


def test_a_final_model_trains_on_all_but_the_people_who_calibrate_it(cli, manifest):
    cli("train", "--manifest", manifest, "--final", "--method", "hog", "--out", "out", *TINY)
    [run] = Path("out/hog").glob("fold*")
    roles = {(row["identity"], row["role"]) for row in read_rows(run / "files.csv")}
    assert sorted(role for _, role in roles) == ["test"] * 3 + ["train"] * 13
    assert len({identity for identity, _ in roles}) == 16


def test_the_role_train_never_calibrates(tmp_path):
    rows = read_rows(write_people(tmp_path, 10))
    table = [[*row.values(), "test" if row["identity"] > "005" else "train"] for row in rows]
    manifest = write_rows(tmp_path / "roles.csv", [[*rows[0], "role"], *table])
    [fold] = load_setting(DataConfig(manifest=manifest, final=True)).folds
    assert len(identities(fold.train)) == 8
    assert len(fold.probes) == 2 and min(identities(fold.probes)) > "005"
    with pytest.raises(SketchrecError, match="--final or --validate"):
        load_setting(DataConfig(manifest=manifest, final=True, validate=True))


@pytest.mark.parametrize(
    ("name", "trained", "kept"),
    [("fs2k", 600, 138), ("fs2k-cross", 600, 138), ("cuhk", 150, 38), ("cuhk-all", 150, 38)],
)
def test_each_open_setting_has_one_final_fold(real_data, name, trained, kept):
    setting = load_setting(DataConfig(name, data=real_data, final=True))
    [fold] = setting.folds
    assert not setting.problems and len(fold.distractors) == 1521
    sketched = identities(s for s in fold.train if s.modality == "sketch")
    assert (len(sketched), len(identities(fold.enrolled))) == (trained, kept)
    assert identities(fold.train).isdisjoint(identities(fold.probes + fold.gallery))
