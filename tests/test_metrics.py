import numpy as np
import pytest
from sklearn.metrics import roc_curve, top_k_accuracy_score
from sklearn.preprocessing import normalize

from sketchrec.errors import SketchrecError
from sketchrec.evaluation.curves import open_set_trials, verification_trials
from sketchrec.evaluation.metrics import cmc, probe_ranks, ssim
from sketchrec.evaluation.paired import gains
from sketchrec.evaluation.scores import Scores
from sketchrec.evaluation.summary import summarize
from sketchrec.runs.results import Result
from tests.scored import make_scores, messy_scores, with_hits


def test_constant_scores_give_rank_1_of_zero():
    people = np.arange(20).astype(str)
    curve = cmc(probe_ranks(np.ones((20, 20)), people, people), 20)
    assert curve.tolist() == [0] * 19 + [1]


@pytest.mark.parametrize("seed", range(5))
def test_cmc_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    scores, truth, people = rng.random((60, 15)), rng.integers(15, size=60), np.arange(15)
    expected = [top_k_accuracy_score(truth, scores, k=k, labels=people) for k in range(1, 11)]
    assert cmc(probe_ranks(scores, truth, people), 10) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(20))
def test_an_identity_takes_its_best_score_and_ties_count_against_the_probe(seed):
    rng = np.random.default_rng(seed)
    gallery = rng.integers(8, size=25).astype(str)
    probes = rng.choice(gallery, 10)
    scores = rng.integers(12, size=(10, 25)).astype(float)
    expected = []
    for row, probe in zip(scores, probes, strict=True):
        best = {person: row[gallery == person].max() for person in gallery}
        expected.append(1 + sum(best[p] >= best[probe] for p in best if p != probe))
    assert probe_ranks(scores, probes, gallery).tolist() == expected


def test_a_probe_is_never_dropped_and_nan_is_never_ranked():
    with pytest.raises(SketchrecError, match="Probes of b have no photo"):
        probe_ranks(np.ones((1, 1)), np.array(["b"]), np.array(["a"]))
    with pytest.raises(SketchrecError, match="NaN"):
        probe_ranks(np.array([[np.nan]]), np.array(["a"]), np.array(["a"]))


def test_summary_over_folds_groups_and_the_gallery_without_distractors():
    def fold(matrix):
        probes, gallery = np.array(["a", "b"]), np.array(["a", "b", "x"])
        groups = np.array(["sex"]), np.array([["f"], ["m"]])
        return Scores(np.array(matrix), probes, gallery, probes, gallery, gallery == "x", *groups)

    summary = summarize([fold([[3, 0, 1], [0, 3, 1]]), fold([[3, 0, 1], [0, 3, 4]])])
    assert (summary["probes"], summary["gallery"]) == (2, 3)
    assert summary["rank"]["1"].items() >= {"mean": 0.75, "std": 0.25}.items()
    assert summary["rank"]["1"]["folds"] == [1, 0.5]
    assert summary["without_distractors"]["rank"]["1"]["mean"] == 1
    assert {v: g["rank"]["1"] for v, g in summary["groups"]["sex"].items()} == {"f": 1, "m": 0.5}


def best_rate(genuine, impostors, far, total):
    """By trying every threshold."""
    if far < 1 / len(impostors):
        return None
    allowed = [t for t in impostors if sum(s > t for s in impostors) / len(impostors) <= far]
    return sum(s > min(allowed) for s in genuine) / total


@pytest.mark.parametrize("seed", range(20))
def test_verification_agrees_with_scikit_learn(seed):
    scores = messy_scores(seed)
    same = np.equal.outer(scores.probe_identity, scores.gallery_identity)
    far, val, _ = roc_curve(same.ravel(), scores.scores.ravel(), drop_intermediate=False)
    summary = summarize([scores])
    points = [(float(target), rate["mean"]) for target, rate in summary["val"].items()]
    for target, found in [*points, *zip(*summary["roc"].values(), strict=True)]:
        assert found == pytest.approx(val[far <= target].max(), abs=1e-6)
    assert summary["eer"]["mean"] == pytest.approx(np.interp(1, far + val, far))
    assert summary["counts"]["genuine_pairs"] == [same.sum()]
    assert summary["counts"]["impostor_pairs"] == [(~same).sum()]


@pytest.mark.parametrize("seed", range(12))
def test_ranks_and_the_open_set_agree_with_brute_force(seed):
    scores = messy_scores(seed, probes=[40, 100, 130][seed % 3])
    summary = summarize([scores])
    for found, kept in (
        (summary, slice(None)),
        (summary["without_distractors"], ~scores.distractor),
    ):
        ranks, right, strangers = [], [], []
        for row, probe in zip(scores.scores[:, kept], scores.probe_identity, strict=True):
            gallery = scores.gallery_identity[kept]
            best = {person: row[gallery == person].max() for person in set(gallery)}
            own = best.pop(probe, None)
            strangers.append(max(best.values()))
            if own is not None:
                ranks.append(1 + sum(score >= own for score in best.values()))
                right += [own] * int(ranks[-1] == 1)
        for k, rate in found["rank"].items():
            expected = np.mean(np.array(ranks) <= int(k)) if int(k) < len(set(gallery)) else None
            assert rate["mean"] == pytest.approx(expected)
        for far, rate in found["dir"].items():
            assert rate["mean"] == best_rate(right, strangers, float(far), len(ranks))
        assert found["counts"]["unenrolled_probes"] == [len(strangers) - len(ranks)] != [0]
    assert summary["probes"] == len(strangers)


@pytest.mark.parametrize(("people", "measurable"), [(99, False), (100, True)])
def test_a_far_below_one_impostor_is_not_measurable(people, measurable):
    rate = summarize([with_hits(np.ones(people))])["dir"]["0.01"]
    assert (rate["mean"], rate["interval"]) == ((1, [1, 1]) if measurable else (None, None))


def test_a_gallery_of_one_person_has_no_impostors():
    summary = summarize([make_scores([[0.5]], ["a"], ["a"])])
    assert summary["rank"]["1"]["mean"] is None
    assert (summary["eer"]["mean"], summary["roc"]["far"]) == (None, [])


@pytest.mark.parametrize(("people", "measurable"), [(10, False), (11, True)])
def test_a_rank_is_measurable_only_among_more_people_however_many_photos(people, measurable):
    gallery = np.arange(people).repeat(6)
    matrix = np.random.default_rng(0).random((5, len(gallery)))
    summary = summarize([make_scores(matrix, range(5), gallery)])
    assert (summary["gallery"], summary["gallery_people"]) == (6 * people, people)
    assert summary["without_distractors"]["gallery_people"] == 5
    rates = summary["rank"]["10"]["mean"], summary["cmc"][9], Result([], summary).rank(10)
    assert [rate is not None for rate in rates] == [measurable] * 3
    assert [Result([], summary).rank(k, distractors=False) is None for k in (4, 5)] == [False, True]
    paired = gains(*[summary | {"folds": [1]}] * 2)
    assert list(paired) == ([1, 10] if measurable else [1])


@pytest.mark.parametrize("seed", range(5))
def test_sketches_together_rank_as_their_mean_embedding_does(seed):
    rng = np.random.default_rng(seed)
    people, gallery = rng.integers(8, size=30).astype(str), np.arange(20).astype(str)
    sketches, photos = (normalize(rng.normal(size=(len(side), 6))) for side in (people, gallery))
    together = make_scores(sketches @ photos.T, people, gallery).together()
    assert together.probe_identity.tolist() == sorted(set(people))
    means = normalize([sketches[people == person].mean(0) for person in together.probe_identity])
    assert np.array_equal(together.scores.argsort(), (means @ photos.T).argsort())


@pytest.mark.parametrize("seed", range(5))
def test_a_resample_is_the_curve_of_the_repeated_probes(seed):
    def both(scores):
        sides = scores.probe_identity, scores.gallery_identity
        return verification_trials(scores.scores, *sides), open_set_trials(scores.matches())

    scores = messy_scores(seed)
    times = np.random.default_rng(seed).poisson(size=40)
    repeated = make_scores(
        scores.scores.repeat(times, 0), scores.probe_identity.repeat(times), scores.gallery_identity
    )
    for original, copy in zip(both(scores), both(repeated), strict=True):
        found, expected = original.resampled(times[None]), copy.curve()
        assert found.at(0.1)[0] == pytest.approx(expected.at(0.1))
        assert found.equal_error_rate()[0] == pytest.approx(expected.equal_error_rate())


def test_repeating_people_in_folds_or_probes_does_not_narrow_the_interval():
    hits = np.arange(200) < 120
    fold = with_hits(hits)
    interval = summarize([fold])["rank"]["1"]["interval"]
    error = 1.96 * np.sqrt(0.6 * 0.4 / 200)
    assert interval == pytest.approx([0.6 - error, 0.6 + error], abs=0.008)
    for folds in ([fold] * 4, [with_hits(hits.repeat(4), np.arange(200).repeat(4))]):
        assert summarize(folds)["rank"]["1"]["interval"] == pytest.approx(interval)
    others = [with_hits(hits, np.arange(200) + 200 * n) for n in range(4)]
    assert np.ptp(summarize(others)["rank"]["1"]["interval"]) == pytest.approx(error, rel=0.1)


def gain_at_1(ours, theirs, folds=1):
    one, other = (
        summarize([with_hits(hits)] * folds) | {"folds": list(range(folds))}
        for hits in (ours, theirs)
    )
    return gains(one, other)[1]


def test_pairing_finds_a_steady_gain_that_separate_intervals_would_miss():
    order = np.arange(200)
    steady = gain_at_1(order < 110, order < 100)
    assert (steady.mean, steady.verdict) == (pytest.approx(0.05), "better")
    error = 1.96 * np.sqrt(0.05 * 0.95 / 200)
    assert steady.interval == pytest.approx([0.05 - error, 0.05 + error], abs=0.008)
    assert gain_at_1(order < 100, order < 110).verdict == "worse"
    assert gain_at_1(order < 110, order >= 100).verdict == "unclear"
    assert gain_at_1(order < 100, order < 100) == (0, [0, 0], 1)


@pytest.mark.parametrize("folds", [1, 5])
def test_four_wins_are_not_a_verdict_however_often_they_are_repeated(folds):
    gain = gain_at_1(np.arange(50) < 24, np.arange(50) < 20, folds)
    assert gain.p == pytest.approx(2 / 2**4, abs=0.02)
    assert gain.verdict == "unclear"


@pytest.mark.parametrize("noise", [0, 20, 255])
def test_ssim_agrees_with_the_formula_window_by_window(noise):
    rng = np.random.default_rng(noise)
    first = rng.integers(256, size=(3, 14, 17))
    second = np.clip(first + rng.normal(0, noise, first.shape), 0, 255).astype(int)
    bell = np.exp(-(np.arange(-5, 6) ** 2) / (2 * 1.5**2))
    weights, values = np.outer(bell, bell) / bell.sum() ** 2, []
    for channel, top, left in np.ndindex(3, 4, 7):
        x, y = (image[channel, top : top + 11, left : left + 11] for image in (first, second))
        mx, my = (weights * x).sum(), (weights * y).sum()
        spread = (weights * ((x - mx) ** 2 + (y - my) ** 2)).sum()
        shared = (weights * (x - mx) * (y - my)).sum()
        luminance = (2 * mx * my + 2.55**2) / (mx**2 + my**2 + 2.55**2)
        values.append(luminance * (2 * shared + 7.65**2) / (spread + 7.65**2))
    first, second = (image.astype("u1").transpose(1, 2, 0) for image in (first, second))
    assert ssim(first, second) == pytest.approx(np.mean(values), abs=1e-9)
