"""Made-up scores, in memory and as the files that users give."""

import numpy as np

from sketchrec.evaluation.scores import Scores
from tests.support import write_rows

HEADER = ["probe", "probe_identity", "gallery", "gallery_identity", "score"]


def make_scores(matrix, probes, gallery):
    probes, gallery = np.array(probes, dtype=str), np.array(gallery, dtype=str)
    return Scores(
        np.asarray(matrix),
        probes,
        gallery,
        np.array([f"s{n}.png" for n in range(len(probes))]),
        np.array([f"p{n}.png" for n in range(len(gallery))]),
        ~np.isin(gallery, probes),
        np.array([], dtype=str),
        np.empty((len(probes), 0), dtype=str),
    )


def messy_scores(seed, probes=40, photos=60):
    """With ties, several photos and probes a person, distractors and unenrolled probes."""
    rng = np.random.default_rng(seed)
    gallery = rng.integers(30, size=photos)
    drawn = np.append(rng.integers(10, 36, size=probes - 2), [gallery[0], 99])
    levels = rng.choice([3, 20, 10_000])
    lift = np.equal.outer(drawn, gallery) * (levels * 2 // 3)
    matrix = (rng.integers(levels, size=(probes, photos)) + lift) / 8
    return make_scores(matrix.astype(rng.choice(["f4", "f8"])), drawn, gallery)


def with_hits(hits, people=None):
    """Scores whose probes are at rank 1 where `hits` says so, and else at rank 2."""
    probes = np.arange(len(hits)) if people is None else np.asarray(people)
    gallery = np.unique(probes)
    matrix = np.c_[2.0 * np.equal.outer(probes, gallery), np.where(hits, 1, 3)]
    return make_scores(matrix, probes, [*gallery, "other"])


def pair_rows(scores):
    return [
        [scores.probe_path[p], scores.probe_identity[p]]
        + [scores.gallery_path[g], scores.gallery_identity[g], float(score)]
        for (p, g), score in np.ndenumerate(scores.scores)
    ]


def write_pairs(path, scores):
    return write_rows(path, [HEADER, *pair_rows(scores)])
