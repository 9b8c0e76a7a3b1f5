"""The stranger rate, which is the false-positive identification rate (FPIR) at a score.

A raw score moves with the artist, the camera and the size of the gallery. So a score is judged by
its lead over the runner-up, in units of the gaps between the query's own next scores (`Tail`).
`Calibration` then checks that judgement on people whom the model was not trained on.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sketchrec.evaluation.scores import Scores

# A stored calibration depends on TAIL_LENGTH and on the formula in `Tail`.
TAIL_LENGTH = 30
MIN_GALLERY = 15
SEARCH_DEPTH = 100  # a search finds this many faces, so that the tail is full without near-copies
NEAR_COPY = 0.85  # a cosine between two photos. Those of different people almost never reach it
TRIAL_SEARCHES = 2000
Z = 1.96  # 95% confidence


@dataclass(frozen=True)
class StrangerRate:
    """The share of strangers whose best candidate stands out at least as far. Rely on `high`.

    There is no estimate where none of the calibration's strangers stood out as far.
    """

    estimate: float | None
    low: float
    high: float

    def __str__(self) -> str:
        low, high = math.floor(100 * self.low), math.ceil(100 * self.high)
        if high == 100:
            return f"over {low}%" if low else "unknown"
        return f"{low}-{high}%" if low else f"under {high}%"


@dataclass(frozen=True)
class Tail:
    """An extreme-value model of one query's highest scores, s_1 >= s_2 >= ... >= s_k.

    In a generalised Pareto tail of shape xi, the weighted gaps g_i = i^(1 + xi) (s_i - s_(i+1))
    are close to independent exponentials with one mean. So where s_1 is no true match,

        P(g_1 >= x) = (1 + x / (g_2 + ... + g_(k-1)))^-(k - 2).

    Shifting or scaling all the scores does not change this probability.
    """

    runner_up: float  # s_2
    gaps: np.ndarray  # g_2 to g_(k-1)

    def p_value(self, score: float) -> float:
        """The probability that a stranger's best score leads the runner-up by as much."""
        lead = max(score - self.runner_up, 0.0)
        return float((1 + lead / self.gaps.sum()) ** -len(self.gaps))


def fit_tail(scores: np.ndarray, gallery: int, photos: np.ndarray | None = None) -> Tail | None:
    """From a query's highest `scores` (K,) among `gallery` people, one score for each person.

    With the embeddings of their `photos` (K, D), near-copies count once. Otherwise their small gaps
    would make any lead look large. None, if too few different scores are left.
    """
    order = np.argsort(-scores, kind="stable")[:SEARCH_DEPTH]
    if photos is not None:
        ranked = photos[order]
        order = order[~np.tril(ranked @ ranked.T > NEAR_COPY, -1).any(axis=1)]
    highest = scores[order[:TAIL_LENGTH]].astype(np.float64)
    if len(np.unique(highest)) < MIN_GALLERY:
        return None
    # The best of n normal scores has the shape -1 / (2 ln n). Real tails can be a little heavier.
    shape = -1 / (3 * math.log(gallery))
    gaps = np.arange(1, len(highest)) ** (1 + shape) * -np.diff(highest)
    return Tail(float(highest[1]), gaps[1:])


@dataclass(frozen=True)
class Calibration:
    """Trial searches for strangers: sketches of people not trained on, among others' photos."""

    p_values: np.ndarray  # (T,), rising: `Tail.p_value` of each trial's best score
    people: int  # each has the same number of trials

    def stranger_rate(self, score: float, tail: Tail) -> StrangerRate:
        """The trials' rate, with Wilson's interval, but never less than the tail's p-value."""
        p_value = tail.p_value(score)
        share = float(np.searchsorted(self.p_values, p_value, "right") / len(self.p_values))
        low, high = _wilson(share, self.people)  # one person's trials are not independent
        # Another gallery can have a heavier tail than the trials had, above all a larger one.
        return StrangerRate(max(share, p_value) if share else None, low, max(high, p_value))


def calibrate(*datasets: Scores) -> Calibration | None:
    """From each dataset's scores of people not trained on. None, if there are too few people.

    A sketch meets only photos of its own dataset, and never a distractor.
    """
    usable = [one for one in datasets if len(_enrolled_people(one)) > MIN_GALLERY]
    people = len({person for one in usable for person in one.probe_identity.tolist()})
    if not people:
        return None
    rng, repeats = np.random.default_rng(0), math.ceil(TRIAL_SEARCHES / people)
    p_values = [p_value for one in usable for p_value in _trials(one, repeats, rng)]
    return Calibration(np.sort(p_values), people)


def explain(calibration: Calibration | None) -> str:
    """The lines that go with a search's rates."""
    if calibration is None:
        return (
            "No bound can be given for strangers, because this model has no calibration.\n"
            "A model gets one from a run of sketchrec 0.3.0 or later that tests it on more than "
            f"{MIN_GALLERY} real people."
        )
    return (
        "strangers: Lower is stronger evidence. 5% means that 1 in 20 sketches of people outside "
        "the gallery score this high.\n"
        "This is the false-positive identification rate (FPIR). It is not the chance that a "
        "candidate is wrong. Rely on its upper bound.\n"
        "A score counts by its lead over the sketch's next scores, so a search of fewer than "
        f"{MIN_GALLERY} different people gives no bound.\n"
        f"The model was calibrated on {calibration.people:,} people that it was not trained on."
    )


def _enrolled_people(dataset: Scores) -> np.ndarray:
    return np.unique(dataset.gallery_identity[~dataset.distractor])


def _trials(dataset: Scores, repeats: int, rng: np.random.Generator) -> Iterator[float]:
    """Search `repeats` times for each sketched person, in random galleries of the other people."""
    people, enrolled = _enrolled_people(dataset), ~dataset.distractor
    owners = np.searchsorted(people, dataset.gallery_identity[enrolled])
    size = max(MIN_GALLERY, 2 * (len(people) - 1) // 3)  # not all, so that the galleries differ
    for person in np.unique(dataset.probe_identity):
        sketches = rng.permutation(np.flatnonzero(dataset.probe_identity == person))
        for sketch in np.resize(sketches, repeats):
            best = np.full(len(people), -np.inf)  # each person's best photo, as in a search
            np.maximum.at(best, owners, dataset.scores[sketch, enrolled])
            scores = rng.choice(best[people != person], size, replace=False)
            tail = fit_tail(scores, size)
            yield tail.p_value(scores.max()) if tail else 1.0


def _wilson(share: float, trials: int) -> tuple[float, float]:
    """Wilson's score interval. A person's mean varies less than a coin flip, so it errs wide."""
    pull = Z**2 / trials
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = ((share + pull / 2 + sign * reach) / (1 + pull) for sign in (-1, 1))
    return min(max(low, 0.0), share), max(min(high, 1.0), share)
