"""probes.csv: how each of a fold's probes fared."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sketchrec.evaluation.metrics import Matches, number_people
from sketchrec.evaluation.scores import Scores
from sketchrec.runtime.outputs import write_output
from sketchrec.runtime.storage import csv_bytes

if TYPE_CHECKING:  # it imports torch, which a report need not
    from sketchrec.faces.face import Face


class Outcome(NamedTuple):
    """Photos are given as columns of the scores."""

    probe: int  # a row of the scores
    rank: int | None  # None if the probe's person is not in the gallery
    mate: int | None  # that person's best photo
    first: int  # the first candidate


def outcomes(scores: Scores, matches: Matches) -> list[Outcome]:
    people, gallery = number_people(scores.probe_identity, scores.gallery_identity)
    found = []
    for probe, (row, rank) in enumerate(zip(scores.scores, matches.rank, strict=True)):
        own = np.flatnonzero(gallery == people[probe])
        mate = int(own[row[own].argmax()]) if len(own) else None
        # A tie counts against the probe, so on a miss the first candidate is someone else.
        best = np.flatnonzero(row == row.max())
        first = int(best[(gallery[best] == people[probe]).argmin()])
        found.append(Outcome(probe, None if mate is None else int(rank), mate, first))
    return found


def misses(scores: Scores, matches: Matches | None = None) -> list[Outcome]:
    """The enrolled probes whose person is not first, the worst one first."""
    missed = [o for o in outcomes(scores, matches or scores.matches()) if o.rank not in (None, 1)]
    return sorted(missed, key=lambda outcome: outcome.rank or 0, reverse=True)


def write_probes(
    path: Path, scores: Scores, faces: Callable[[Outcome], tuple[Face, Face]] | None = None
) -> None:
    """`faces` gives the face of a probe and that of its first candidate, where they are known."""
    header = [
        *("number", "probe", "identity", "rank", "rank_without_distractors", "mate", "mate_score"),
        *("first", "first_identity", "first_score"),
        *("alignment", "alignment_warning", "first_alignment", "first_alignment_warning"),
        *(f"probe_{column}" for column in scores.group_columns),
    ]
    rows = []
    plain_ranks = scores.without_distractors().matches().rank
    for outcome, plain_rank in zip(outcomes(scores, scores.matches()), plain_ranks, strict=True):
        probe, rank, mate, first = outcome
        row: list[object] = [probe + 1, scores.probe_path[probe], scores.probe_identity[probe]]
        if mate is None:
            row += [""] * 4
        else:
            row += [rank, int(plain_rank), scores.gallery_path[mate], scores.scores[probe, mate]]
        row += [
            scores.gallery_path[first],
            scores.gallery_identity[first],
            scores.scores[probe, first],
        ]
        row += [text for f in faces(outcome) for text in (f.source, f.doubt)] if faces else [""] * 4
        rows.append([*row, *scores.probe_groups[probe]])
    write_output(path, csv_bytes(header, rows))
