"""Threshold metrics: VAL and DIR at a false accept rate (FAR), their curves, and the EER.

For DIR, the FAR is the false-positive identification rate (FPIR).
"""

from dataclasses import dataclass

import numpy as np

from sketchrec.evaluation.metrics import Matches, as_floats, number_people

RESAMPLED_STEPS = 1000  # a resampled curve has at most this many steps; the measured one has all


@dataclass(frozen=True)
class Curve:
    """The shares of trials accepted as the threshold falls: (..., T), from 0 to 1."""

    hit: np.ndarray
    far: np.ndarray

    def at(self, far: float) -> np.ndarray:
        """The hit rate at the lowest threshold whose FAR does not exceed `far`."""
        return np.where(self.far > far, 0, self.hit).max(axis=-1)

    def equal_error_rate(self) -> np.ndarray:
        """Where the line through the curve's points crosses FAR = 1 - hit rate."""
        excess = self.far + self.hit - 1
        segment = (excess >= 0).argmax(axis=-1, keepdims=True) + np.array([-1, 0])
        (before, after), (low, high) = (
            np.take_along_axis(values, segment, axis=-1).T for values in (excess, self.far)
        )
        return low + (high - low) * before / (before - after)


@dataclass(frozen=True)
class Trials:
    """A row for each probe, with masks of the scores that should and should not be accepted."""

    scores: np.ndarray
    genuine: np.ndarray
    impostor: np.ndarray

    def curve(self) -> Curve:
        thresholds = _thresholds(np.unique(self.scores[self.genuine]))
        counts = (_accepted(self.scores[kind], thresholds) for kind in self._kinds)
        return Curve(*map(_shares, counts))

    def resampled(self, weights: np.ndarray) -> Curve:
        """A curve for each row of `weights` (B, P), which says how often each probe counts."""
        steps = np.unique(self.scores[self.genuine])
        thresholds = _thresholds(steps[:: -(-len(steps) // RESAMPLED_STEPS)])

        def by_probe(kind: np.ndarray) -> np.ndarray:
            rows = zip(self.scores, kind, strict=True)
            return np.array([_accepted(row[kept], thresholds) for row, kept in rows], dtype=float)

        return Curve(*(_shares(weights @ by_probe(kind)) for kind in self._kinds))

    @property
    def _kinds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.genuine, self.impostor


def verification_trials(scores: np.ndarray, probes: np.ndarray, gallery: np.ndarray) -> Trials:
    """Every probe-photo pair is a trial."""
    same = np.equal.outer(*number_people(probes, gallery))
    return Trials(as_floats(scores), same, ~same)


def open_set_trials(matches: Matches) -> Trials:
    """Two trials for each probe, which give DIR and the false-positive identification rate (FPIR).

    In the genuine trial, the probe must be right at rank 1. In the impostor trial, it is scored
    again with its own person's photos removed.
    """
    scores = np.column_stack([np.where(matches.rank == 1, matches.mate, -np.inf), matches.non_mate])
    return Trials(
        scores,
        genuine=np.outer(np.isfinite(matches.mate), [True, False]),
        impostor=np.outer(np.isfinite(matches.non_mate), [False, True]),
    )


def _thresholds(genuine: np.ndarray) -> np.ndarray:
    """From high to low. The curve turns only at genuine scores, so try each one and just above."""
    ends = np.array([-np.inf, np.inf], dtype=genuine.dtype)
    return np.sort(np.concatenate([genuine, np.nextafter(genuine, ends[1]), ends]))[::-1]


def _accepted(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """How many scores reach each threshold. Sorts `scores` in place: it may be a gigabyte."""
    scores.sort()
    return len(scores) - np.searchsorted(scores, thresholds)


def _shares(counts: np.ndarray) -> np.ndarray:
    """Counts as shares of the last one, which is of all trials. NaN if there are no trials."""
    with np.errstate(invalid="ignore"):
        return counts / counts[..., -1:]
