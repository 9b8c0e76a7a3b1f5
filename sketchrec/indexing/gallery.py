"""An index loaded for search: checked for damage, filtered by its columns, and ranked by person."""

import functools
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sketchrec.errors import SketchrecError
from sketchrec.indexing.catalogue import Catalogue, Face
from sketchrec.indexing.filters import Column, Condition, plain
from sketchrec.indexing.nearest import Scanner
from sketchrec.indexing.rows import (
    CODES,
    EMBEDDING,
    THUMBNAIL,
    DamagedIndexError,
    code_checksums,
    row_checksums,
    sound_parts,
)
from sketchrec.indexing.shortlist import Candidate
from sketchrec.matching.calibration import SEARCH_DEPTH, Calibration, Tail, fit_tail

STALE = "aligned by another release"
MISSING = "file missing"
GUESSED = "the name may belong to another face"


@dataclass(frozen=True)
class Selection:
    """The part of a gallery that passes some conditions."""

    where: tuple[Condition, ...]
    searched: np.ndarray  # bool (rows,)
    labels: np.ndarray  # bool (labels,): those that pass
    faces: int
    people: int  # a face without an identity counts as a person of its own
    scanner: Scanner


class _Hit(NamedTuple):
    """Sorted, hits are in the order of a shortlist."""

    minus_score: float
    path: str
    row: int
    label: int = -1


class Gallery:
    """It holds for one `state` of the catalogue.

    Every search rests on all the codes, so they are checked here, once. An embedding or a
    thumbnail is checked when it is read.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self.state, self._files = catalogue.state, catalogue.files
        self.rows = self._files.map(catalogue.count)
        self.used, self._checksums = catalogue.checksums()
        if catalogue.record["version"] == 1:
            chunks = self._files.chunks(catalogue.count)
            self._checksums = np.concatenate([c.checksums() * sound_parts(c) for c in chunks])
        codes = code_checksums(self.rows.codes, self.rows.steps)
        self._require_whole(codes[self.used], self.used, CODES)
        self._misaligned = catalogue.misaligned()

        # A label is a line of the people file: a row may have none, or several.
        labels = catalogue.labelled_rows()
        rows, self._paths, self._identities, self._cells, self._guessed = (
            zip(*labels, strict=True) if labels else [()] * 5
        )
        numbers = {name: number for number, name in enumerate(dict.fromkeys(self._identities))}
        self._label_rows = np.array(rows, np.intp)
        self._label_people = np.array([numbers[name] for name in self._identities], np.intp)
        self._unnamed = self.used.copy()
        self._unnamed[self._label_rows] = False
        self._columns: dict[str, Column] = {}
        self._latest: Selection | None = None

    @property
    def has_people(self) -> bool:
        return bool(self._identities)

    def select(self, where: tuple[Condition, ...]) -> Selection:
        if (latest := self._latest) and latest.where == where:
            return latest
        labels = np.ones(len(self._label_rows), bool)
        for condition in where:
            labels &= self._column(condition.column).passes(condition)
        searched = self._unnamed & all(condition.holds_without_value for condition in where)
        unnamed, passed = int(np.count_nonzero(searched)), np.flatnonzero(labels)
        rows, people = self._label_rows[passed], self._label_people[passed]
        searched[rows] = True
        if not searched.any():
            conditions = " and ".join(map(str, where))
            raise SketchrecError(f"No photo has {conditions}." if where else "The index is empty.")
        owners = None
        if self.has_people:
            owners = ~np.arange(len(searched))  # negative, so unlike any person's number
            owners[rows] = people
        scanner = Scanner(self.rows.codes, self.rows.steps, self._embeddings, searched, owners)
        counts = (
            int(np.count_nonzero(searched)),
            unnamed + int(np.count_nonzero(np.bincount(people))),
        )
        self._latest = selection = Selection(where, searched, labels, *counts, scanner)
        return selection

    def candidates(
        self,
        catalogue: Catalogue,
        selection: Selection,
        queries: np.ndarray,
        top: int,
        calibration: Calibration | None = None,
    ) -> list[list[Candidate]]:
        """For each unit vector in `queries` (N, D), the `top` candidates. Rated, if calibrated."""
        lists, depth = [], max(top, SEARCH_DEPTH) if calibration else top
        photos_in_row = functools.cache(catalogue.photos_in_row)
        for rows, scores in selection.scanner.nearest(queries, depth):
            hits = self._best_hits(photos_in_row, selection, rows, scores)
            listed = [hit.row for hit in hits[:top]]
            thumbnails = self._files.thumbnails(listed)
            self._require_whole(row_checksums(thumbnails), listed, THUMBNAIL)
            found = [
                self._candidate(hit, *photos_in_row(hit.row)[hit.path], thumbnail.tobytes())
                for hit, thumbnail in zip(hits, thumbnails, strict=False)
            ]
            if calibration and (tail := self._tail(hits, selection)):
                found = [
                    replace(one, stranger_rate=calibration.stranger_rate(one.score, tail))
                    for one in found
                ]
            lists.append(found)
        return lists

    def _tail(self, hits: list[_Hit], selection: Selection) -> Tail | None:
        scores = {hit.row: -hit.minus_score for hit in hits}  # exact copies share a row
        rows = np.array(list(scores)[:SEARCH_DEPTH])
        highest = np.array(list(scores.values())[:SEARCH_DEPTH])
        return fit_tail(highest, selection.people, self._embeddings(rows))

    def _best_hits(
        self,
        paths_in_row: Callable[[int], Iterable[str]],
        selection: Selection,
        rows: np.ndarray,
        scores: np.ndarray,
    ) -> list[_Hit]:
        """Each person's best photo, and each photo of a face without an identity. Best first."""
        hits = []
        starts, ends = (np.searchsorted(self._label_rows, rows + more) for more in (0, 1))
        for row, score, start, end in zip(
            rows.tolist(), scores.tolist(), starts, ends, strict=True
        ):
            if start == end:
                hits += [_Hit(-score, path, row) for path in paths_in_row(row)]
            for label in range(start, end):
                if selection.labels[label]:
                    hits.append(_Hit(-score, os.fsdecode(self._paths[label]), row, label))
        best: dict[object, _Hit] = {}
        for hit in sorted(hits):
            best.setdefault(hit if hit.label < 0 else self._identities[hit.label], hit)
        return list(best.values())

    def _candidate(self, hit: _Hit, face: Face, is_file: bool, thumbnail: bytes) -> Candidate:
        named, missing = hit.label >= 0, is_file and not os.path.exists(hit.path)
        doubts = {
            face.doubt: face.doubt,
            STALE: face.content in self._misaligned,
            GUESSED: named and self._guessed[hit.label],
            MISSING: missing,
        }
        return Candidate(
            path=hit.path,
            score=-hit.minus_score,
            stranger_rate=None,
            doubt="; ".join(doubt for doubt, applies in doubts.items() if applies),
            thumbnail=thumbnail[: thumbnail.rfind(b"\xd9") + 1],  # the last byte of any JPEG
            face=face.box,
            page=face.page,
            missing=missing,
            identity=self._identities[hit.label] if named else None,
            columns=json.loads(self._cells[hit.label]) if named else {},
        )

    def _embeddings(self, rows: np.ndarray) -> np.ndarray:
        embeddings = self.rows.embeddings[rows]
        self._require_whole(row_checksums(embeddings), rows, EMBEDDING)
        return embeddings

    def _require_whole(self, found: np.ndarray, rows: np.ndarray | list[int], part: int) -> None:
        if (found != self._checksums[rows, part]).any():
            name = ("embeddings", "codes", "thumbnails")[part]
            raise DamagedIndexError(self._files.folder, f"some of its {name} have changed")

    @functools.cached_property
    def _parsed_cells(self) -> dict[str, dict[str, str]]:
        return {text: json.loads(text) for text in dict.fromkeys(self._cells)}

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            if not self.has_people:
                raise SketchrecError("--where needs an index with people: see index --people.")
            parsed = self._parsed_cells
            names = ["identity", *dict.fromkeys(key for cells in parsed.values() for key in cells)]
            if not (matches := [key for key in names if plain(key) == name]):
                raise SketchrecError(f"There is no column {name!r}, only {', '.join(names)}.")
            cells = [parsed[text].get(matches[0], "") for text in self._cells]
            self._columns[name] = Column(name, self._identities if name == "identity" else cells)
        return self._columns[name]
