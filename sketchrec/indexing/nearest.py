"""Exact top-k by dot product, reading a quarter of the bytes.

Each row x is also stored as 8-bit codes c and a step s: x = s * c + e, where every |e_i| <= s / 2.
A query q is rounded in the same way: q = t * d + f. The search has three stages.

1. One integer matrix product bounds every score. Since |x| <= 1,
       q.x = t * s * d.c + t * d.e + f.x  <=  t * s * (d.c + sum|d_i| / 2) + |f|
2. Where that bound is high, the score is estimated more closely:
       q.x = s * q.c + q.e,  with  |q.e| <= s * sum|q_i| / 2
3. Only the rows that can still be among the best are scored in full.
"""

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from sketchrec.runtime.shared_settings import without_warnings

if TYPE_CHECKING:
    from torch import Tensor

GROUP = 16  # rows that share one bound, so that the bounds take little memory and little sorting
BLOCK_SCORES = 1 << 19  # a block's scores stay in the processor's cache
QUERIES_A_SCAN = 128
PART_BYTES = 1 << 19  # of the rows that are held as floats at once


def quantise(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(N, D) to int8 codes (N, D) and the step (N,) that they count in."""
    levels = min(127, math.isqrt((2**31 - 1) // vectors.shape[1]))  # products are summed in int32
    steps = np.abs(vectors).max(axis=1).clip(min=1e-20) / levels
    return np.rint(vectors / steps[:, None]).astype(np.int8), steps


class Scanner:
    """Searches the rows that `searched` (N,) marks. `read` gives the full vectors of some rows.

    `owners` (N,) numbers the person in each row. A person counts once towards the top k.
    """

    def __init__(
        self,
        codes: np.ndarray,
        steps: np.ndarray,
        read: Callable[[np.ndarray], np.ndarray],
        searched: np.ndarray,
        owners: np.ndarray | None = None,
    ) -> None:
        self.codes, self.read, self.owners = codes, read, owners
        self.steps = np.where(searched, steps, 0)
        self.groups = np.pad(searched, (0, -len(searched) % GROUP)).reshape(-1, GROUP)
        self.empty_groups = np.flatnonzero(~self.groups.any(axis=1))
        self.rounding = 1e-4 + codes.shape[1] * 2.0**-23  # of float32, in bounds and in scores

    def nearest(self, queries: np.ndarray, k: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each unit vector: the rows that score as high as the k-th best person, and scores."""
        for start in range(0, len(queries), QUERIES_A_SCAN):
            batch = queries[start : start + QUERIES_A_SCAN]
            for query, bounds in zip(batch, self.upper_bounds(batch), strict=True):
                yield self._best(query, bounds, k)

    def scores(self, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The exact scores of these rows."""
        # Unlike BLAS, einsum sums every row alike, so equal rows tie and a score ignores its place.
        parts = self._parts(rows)
        return np.concatenate([np.einsum("nd,d->n", self.read(part), query) for part in parts])

    def estimates(self, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The scores of these rows from their codes alone. They are usually right to 0.001."""
        dots = [self.codes[part].astype(np.float32) @ query for part in self._parts(rows)]
        return np.concatenate(dots) * self.steps[rows]

    def upper_bounds(self, queries: np.ndarray) -> Iterator[np.ndarray]:
        """Stage 1. For each query, a score for each group that none of its rows exceeds."""
        import torch

        query_codes, query_steps = quantise(queries)
        residue = np.linalg.norm(queries - query_codes * query_steps[:, None], axis=1)
        with without_warnings:  # that the mapped files are read-only
            rows, steps, asked = map(torch.from_numpy, (self.codes, self.steps, query_codes))
        leeway = asked.abs().sum(dim=1) / 2
        peaks = torch.empty(len(asked), len(self.groups)).T
        groups = min(len(peaks), BLOCK_SCORES // len(asked) // GROUP)
        # Made once: fresh memory for each block would cost more than the arithmetic.
        dots = torch.empty(groups * GROUP, len(asked), dtype=torch.int32)
        bounds = torch.empty(dots.shape)
        blocks = (rows.split(len(dots)), steps.split(len(dots)), peaks.split(groups))
        for block, block_steps, block_peaks in zip(*blocks, strict=True):
            count = len(block)
            _multiply(block, asked, dots[:count])
            bounds[:count].copy_(dots[:count]).add_(leeway).mul_(block_steps[:, None])
            bounds[count:] = -math.inf
            block_peaks.copy_(bounds.view(groups, GROUP, -1)[: len(block_peaks)].amax(dim=1))
        for peak, step, error in zip(peaks.T.numpy(), query_steps, residue, strict=True):
            yield peak * step + error

    def _best(self, query: np.ndarray, bounds: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Stages 2 and 3. Visit the groups, highest bound first, until none can reach the top k."""
        bounds[self.empty_groups] = -math.inf
        leeway = np.abs(query).sum() / 2
        rows, scores = np.empty(0, np.int64), np.empty(0, np.float32)
        floor, count = -math.inf, k + k // 2  # k people are known to score above the floor
        while len(groups := _highest(bounds, floor, count)):
            bounds[groups] = -math.inf
            new = (groups[:, None] * GROUP + np.arange(GROUP))[self.groups[groups]]
            estimates, errors = self.estimates(query, new), self.steps[new] * leeway
            floor = max(floor, self._kth_best(new, estimates - errors, k) - self.rounding)
            if len(new := new[estimates + errors > floor]):
                rows, scores = np.append(rows, new), np.append(scores, self.scores(query, new))
                kth_best = self._kth_best(rows, scores, k)
                rows, scores = rows[scores >= kth_best], scores[scores >= kth_best]
                floor = max(floor, kth_best - self.rounding)
            count *= 8
        return rows, scores

    def _kth_best(self, rows: np.ndarray, scores: np.ndarray, k: int) -> float:
        if self.owners is not None:  # keep each person's best score
            order = np.argsort(-scores)
            scores = scores[order[np.unique(self.owners[rows[order]], return_index=True)[1]]]
        return _kth_highest(scores, k)

    def _parts(self, rows: np.ndarray) -> list[np.ndarray]:
        count = math.ceil(PART_BYTES / 4 / self.codes.shape[1])
        return [rows[start : start + count] for start in range(0, len(rows), count)]


def _kth_highest(values: np.ndarray, k: int) -> float:
    return float(np.partition(values, -k)[-k]) if k <= len(values) else -math.inf


def _highest(values: np.ndarray, floor: float, count: int) -> np.ndarray:
    """The places of the `count` highest values above `floor`, and of any that tie."""
    if floor == -math.inf and (cut := _kth_highest(values, count)) > floor:
        return np.flatnonzero(values >= cut)  # the same as below, without listing every place
    above = np.flatnonzero(values > floor)
    return above[values[above] >= _kth_highest(values[above], count)]


def _multiply(rows: Tensor, asked: Tensor, dots: Tensor) -> None:
    """Without AVX-512 VNNI, torch multiplies integers in a plain loop: too slow for a batch."""
    import torch

    if len(asked) == 1 or torch.cpu._is_vnni_supported():
        torch._int_mm(rows, asked.T, out=dots)
        return
    floats, count = asked.float().T, math.ceil(PART_BYTES / 4 / rows.shape[1])
    for part, part_dots in zip(rows.split(count), dots.split(count), strict=True):
        part_dots.copy_(part.float() @ floats)
