"""Does each model's stranger rate hold?

The models were trained and calibrated on a fold of fs2k, so everyone here is new to them.
SKETCHREC_MODEL names such a model of your own.
"""

import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.measure import trained_model
from sketchrec.data.datasets import open_sets
from sketchrec.data.root import DataRoot
from sketchrec.data.samples import Sample, photos, sketches
from sketchrec.errors import SketchrecError
from sketchrec.faces.store import FaceStore
from sketchrec.matching.calibration import SEARCH_DEPTH, Calibration, fit_tail
from sketchrec.matching.model_file import load_model
from sketchrec.methods.matcher import Matcher
from sketchrec.reporting.formats import Cell, Table

METHODS = ("hog", "plus", "fusion")
# For each index: the most photos from the sketches' own dataset, and the most from LFW.
INDEXES = {
    "50 own": (50, 0),
    "all own + LFW": (2000, 2000),
    "5 own + LFW": (5, 2000),
    "1 own + 49 LFW": (1, 49),
}
SEARCHES = 500  # at least this many for each figure, unless there is only one possible index
SKETCHES_A_PERSON = 4


class Embedded(NamedTuple):
    vectors: np.ndarray  # (N, D)
    people: np.ndarray  # text (N,)


def main(data: Path) -> Table:
    own = os.environ.get("SKETCHREC_MODEL")
    models = [Path(own)] if own else [trained_model("fs2k", name) for name in METHODS]
    root = DataRoot(data)
    datasets, lfw = _datasets(root), open_sets.read_listed_lfw(root)
    if root.absent or root.gaps:
        raise SketchrecError(root.report())
    rows = [row for path in models for row in _rows(path, datasets, lfw)]
    title = "In %: strangers with a bound of at most 5% / at most 20% (true mates at most 20%)"
    return Table(title, ["model", "sketches", *INDEXES], rows)


def _datasets(root: DataRoot) -> dict[str, list[Sample]]:
    """Each dataset's sketches, and one photo of each person."""
    fs2k, cavi = open_sets.read_fs2k(root), open_sets.read_cavi(root)
    pairs = [s for s in fs2k.samples if (s.drawn_from or s.path) in fs2k.enrolled]
    by_person = itertools.groupby(sketches(cavi.samples), lambda sample: sample.identity)
    caricatures = [s for _, own in by_person for s in itertools.islice(own, SKETCHES_A_PERSON)]
    return {
        "FS2K validation": [sample for sample in pairs if sample.identity in fs2k.validation],
        "CUHK": open_sets.read_cuhk(root),
        "CaVI": caricatures + [sample for sample in cavi.samples if sample.path in cavi.enrolled],
    }


def _rows(path: Path, datasets: dict[str, list[Sample]], lfw: list[Sample]) -> Iterator[list[Cell]]:
    model = load_model(path)
    if model.calibration is None:
        raise SketchrecError(f"{path} has no calibration.")
    in_cavi = open_sets.cavi_people_in_lfw()  # their caricatures would be no strangers
    others = _embed(model.matcher, [sample for sample in lfw if sample.identity not in in_cavi])
    for name, samples in datasets.items():
        drawn, own = (_embed(model.matcher, kind(samples)) for kind in (sketches, photos))
        row: list[Cell] = [model.method.name, name]
        for size, from_lfw in INDEXES.values():
            added = others.vectors[:from_lfw]
            strangers, mates = np.transpose(
                list(_bounds(model.calibration, drawn, own, size, added))
            )
            shares = (strangers <= 0.05).mean(), (strangers <= 0.2).mean(), (mates <= 0.2).mean()
            row.append("{:.1f} / {:.1f} ({:.0f})".format(*(100 * share for share in shares)))
        yield row


def _embed(matcher: Matcher, samples: list[Sample]) -> Embedded:
    store = FaceStore(matcher.config.size, matcher.config.crop_margin)
    chunks = matcher.chunks(samples, store.crops, "Embedding")
    vectors = torch.cat([matcher.embed(crops, samples[0].modality) for crops in chunks])
    return Embedded(vectors.numpy(), np.array([sample.identity for sample in samples]))


def _bounds(
    calibration: Calibration, drawn: Embedded, own: Embedded, size: int, added: np.ndarray
) -> Iterator[tuple[float, float]]:
    """For each random index: the best candidate's bound without the mate, and the mate's bound."""
    rng, vectors = np.random.default_rng(0), np.concatenate([own.vectors, added])
    repeats = math.ceil(SEARCHES / len(drawn.people)) if size < len(own.people) else 1

    def bound(score: float, scores: np.ndarray, rows: np.ndarray) -> float:
        best = rows[np.argsort(-scores[rows])[:SEARCH_DEPTH]]
        tail = fit_tail(scores[best], len(rows), vectors[best])
        return calibration.stranger_rate(score, tail).high if tail else 1.0

    for person, scores in zip(drawn.people, drawn.vectors @ vectors.T, strict=True):
        [mate] = np.flatnonzero(own.people == person)
        for _ in range(repeats):
            chosen = rng.permutation(np.flatnonzero(own.people != person))[:size]
            rows = np.append(chosen, np.arange(len(own.people), len(vectors)))
            with_mate = np.append(mate, rows[1:])
            yield bound(scores[rows].max(), scores, rows), bound(scores[mate], scores, with_mate)
