"""Whether one method really beats another, judged on the probes that both were given."""

import functools
from typing import Any, NamedTuple

import numpy as np

from sketchrec.evaluation import bootstrap
from sketchrec.evaluation.metrics import RANKS, within_rank
from sketchrec.evaluation.summary import Summary, is_measurable

SIGN_FLIPS = 4000


class Gain(NamedTuple):
    """One method's rate minus another's, as a mean over folds."""

    mean: float
    interval: list[float]
    p: float  # the two-sided p-value of "the two methods are equally good"

    @property
    def verdict(self) -> str:
        """With few people the interval is too narrow, so the test must agree with it."""
        low, high = self.interval
        if self.p >= 1 - bootstrap.LEVEL or low <= 0 <= high:
            return "unclear"
        return "better" if low > 0 else "worse"


def shared_folds(one: Summary, other: Summary) -> list[int]:
    return [fold for fold in one["folds"] if fold in other["folds"]]


def outcomes_of(summary: Summary, fold: int) -> dict[str, Any]:
    return summary["outcomes"][summary["folds"].index(fold)]


def gains(one: Summary, other: Summary, distractors: bool = True) -> dict[int, Gain]:
    """The gain of `one` over `other` at each measurable rank, on the folds that both have."""
    key = "rank" if distractors else "rank_without_distractors"
    galleries = [s if distractors else s["without_distractors"] for s in (one, other)]
    folds = [(outcomes_of(one, n), outcomes_of(other, n)) for n in shared_folds(one, other)]
    identities = [np.array(ours["identity"]) for ours, _ in folds]
    weights = [bootstrap.probe_weights(people) for people in identities]
    people = np.unique(np.concatenate(identities), return_inverse=True)[1]

    def gain(k: int) -> Gain:
        changes = [_hits(ours[key], k) - _hits(theirs[key], k) for ours, theirs in folds]
        mean = bootstrap.mean_over_folds(list(map(bootstrap.weighted_mean, weights, changes)))
        # The sign-flip test: between equal methods, a person's gain is as likely to be a loss.
        shares = np.concatenate([np.nan_to_num(c) / np.isfinite(c).sum() for c in changes])
        by_person = np.bincount(people, shares)
        as_large = np.abs(_signs(len(by_person)) @ by_person) >= abs(by_person.sum()) - 1e-12
        p = (1 + as_large.sum()) / (1 + SIGN_FLIPS)
        return Gain(float(mean[0]), bootstrap.interval(mean), float(p))

    return {k: gain(k) for k in RANKS if all(is_measurable(k, g) for g in galleries)}


@functools.lru_cache(maxsize=4)
def _signs(people: int) -> np.ndarray:
    return np.random.default_rng(0).choice([-1.0, 1.0], (SIGN_FLIPS, people))


def _hits(ranks: list[int | None], k: int) -> np.ndarray:
    return within_rank(np.array(ranks, dtype=float), k)
