"""Ranks, CMC and SSIM, as pure functions of arrays. P counts probes, and G gallery photos."""

from typing import NamedTuple

import numpy as np

from sketchrec.errors import SketchrecError

RANKS = (1, 10, 50)  # those that the tables show
SSIM_WINDOW, SSIM_SIGMA = 11, 1.5
SSIM_C1, SSIM_C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2


class Matches(NamedTuple):
    """How each probe fared. All are (P,)."""

    rank: np.ndarray  # from 1; NaN if the probe's person is not in the gallery
    mate: np.ndarray  # the best score among its own person's photos; -inf if there is none
    non_mate: np.ndarray  # the best score among everyone else's; -inf if there is none


def match_probes(scores: np.ndarray, probes: np.ndarray, gallery: np.ndarray) -> Matches:
    """`probes` (P,) and `gallery` (G,) are the identities on the two sides of `scores` (P, G).

    A person's score is that of their best photo. Ties count against the probe.
    """
    if not np.isfinite(scores).all():
        raise SketchrecError("The scores hold NaN or infinity, so they cannot be ranked.")
    probes, gallery = number_people(probes, gallery)
    found = []
    for row, person in zip(as_floats(scores), probes, strict=True):
        own = gallery == person
        mate = row[own].max(initial=-np.inf)
        rank = np.count_nonzero(np.bincount(gallery[row >= mate])) if own.any() else np.nan
        found.append((rank, mate, row[~own].max(initial=-np.inf)))
    return Matches(*np.array(found, dtype=float).T)


def probe_ranks(scores: np.ndarray, probes: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    """The rank, from 1, of each probe's person in the gallery. All of them must be in it."""
    if absent := sorted(set(probes.tolist()) - set(gallery.tolist())):
        raise SketchrecError(f"Probes of {', '.join(absent[:5])} have no photo in the gallery.")
    return match_probes(scores, probes, gallery).rank.astype(int)


def cmc(ranks: np.ndarray, length: int) -> np.ndarray:
    """The cumulative match characteristic: the rank-k rate for k from 1 to `length`."""
    return (ranks[~np.isnan(ranks), None] <= np.arange(1, length + 1)).mean(axis=0)


def within_rank(ranks: np.ndarray, k: int) -> np.ndarray:
    """1 for a probe at rank k or better, 0 for a worse one, and NaN for one with no rank."""
    return np.where(np.isnan(ranks), np.nan, ranks <= k)


def as_floats(scores: np.ndarray) -> np.ndarray:
    """Floats are not copied, and nothing is rounded, since that would make ties."""
    return scores.astype(np.result_type(scores, np.float32), copy=False)


def number_people(probes: np.ndarray, gallery: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The identities on both sides as integers, which compare faster than text."""
    numbers = np.unique(np.concatenate([probes, gallery]), return_inverse=True)[1]
    return numbers[: len(probes)], numbers[len(probes) :]


def ssim(first: np.ndarray, second: np.ndarray) -> float:
    """The structural similarity (Wang et al., 2004) of two uint8 images (H, W, C).

    It is the mean over the channels, and over every window that lies wholly inside the image.
    """
    x, y = (image.transpose(2, 0, 1).astype(float, order="C") for image in (first, second))
    down, across = map(_gaussian_windows, x.shape[1:])
    mean_x, mean_y, squares, product = (down @ z @ across.T for z in (x, y, x * x + y * y, x * y))
    cross, power = mean_x * mean_y, mean_x**2 + mean_y**2
    luminance = (2 * cross + SSIM_C1) / (power + SSIM_C1)
    structure = (2 * (product - cross) + SSIM_C2) / (squares - power + SSIM_C2)
    return float((luminance * structure).mean())


def _gaussian_windows(length: int) -> np.ndarray:
    """A row of weights for each place where the window fits."""
    reach = SSIM_WINDOW // 2
    offsets = np.arange(length) - np.arange(reach, length - reach)[:, None]
    weights = np.exp(-(offsets**2) / (2 * SSIM_SIGMA**2)) * (np.abs(offsets) <= reach)
    return weights / weights.sum(axis=1, keepdims=True)
