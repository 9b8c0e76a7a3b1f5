"""The Poisson bootstrap over identities.

In each resample, all the probes of an identity count n times, with n ~ Poisson(1). The draws are
seeded by the identity's label, so a person is resampled alike in every fold and for every method.

An `Estimate` is an array (1 + RESAMPLES,): the measured value, then its value in each resample.
It is NaN where there is nothing to measure.
"""

import functools
from collections.abc import Sequence

import numpy as np

from sketchrec.runtime.storage import digest

RESAMPLES = 2000
LEVEL = 0.95

Estimate = np.ndarray


def probe_weights(identities: np.ndarray) -> np.ndarray:
    """(1 + RESAMPLES, P): how often each probe counts. In the first row, once."""
    return np.array([_draws(identity) for identity in identities.tolist()], dtype=float).T


@functools.lru_cache(maxsize=10_000)
def _draws(identity: str) -> np.ndarray:
    random = np.random.default_rng(int(digest(identity), 16))
    return np.append(1, random.poisson(size=RESAMPLES)).astype(np.uint8)


def weighted_mean(weights: np.ndarray, values: np.ndarray) -> Estimate:
    """The mean of `values` (P,) over the probes that have one."""
    known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return weights @ np.where(known, values, 0) / (weights @ known)


def mean_over_folds(folds: Sequence[Estimate]) -> Estimate:
    """A resample that leaves a small fold empty takes the mean of the others."""
    with np.errstate(invalid="ignore"):
        return np.nansum(folds, axis=0) / np.isfinite(np.asarray(folds)).sum(axis=0)


def interval(estimate: Estimate) -> list[float]:
    """The 95% percentile interval."""
    resamples = estimate[1:][np.isfinite(estimate[1:])]
    return np.quantile(resamples, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).round(6).tolist()
