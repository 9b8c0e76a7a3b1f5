"""Another system's scores, from a CSV of pairs or an .npz matrix."""

import contextlib
from array import array
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import Literal

import numpy as np

from sketchrec.data.tables import comparable, open_table, parse_numbers, require_width
from sketchrec.errors import SketchrecError
from sketchrec.evaluation.metrics import as_floats, number_people
from sketchrec.evaluation.scores import UNREADABLE, Scores, read_arrays

PROBE, PHOTO = ("probe", "probe_identity"), ("gallery", "gallery_identity")
GROUP_PREFIX = "probe_"
MAX_CSV_BYTES = 300 << 20
# Scores are taken for distances if mates lose by this much, or by this many standard errors.
CLEAR_LOSS, STANDARD_ERRORS = 1 / 3, 2.5

ScoreKind = Literal["similarity", "distance"]


def read_scores(path: Path, kind: ScoreKind | None = None) -> Scores:
    """Without a `kind`, they are similarities, and are refused if they look like distances."""
    if path.suffix.lower() == ".npz":
        found = _read_matrix(path)
    else:
        found, column = _read_pairs(path)
        kind = kind or ("distance" if column == "distance" else None)
    _require_mates(path, found)
    if kind is None and _mates_score_low(found):
        raise SketchrecError(
            f"In {path}, a probe's own photos score lower than other people's, as distances do. "
            "Give --kind distance, or --kind similarity if higher does mean more alike."
        )
    return replace(found, scores=-found.scores) if kind == "distance" else found


def _read_matrix(path: Path) -> Scores:
    try:
        arrays = read_arrays(path)
        scores = as_floats(arrays["scores"])
        probes, gallery = (arrays[f"{side}_identity"].astype(str) for side in ("probe", "gallery"))
    except UNREADABLE as error:
        raise SketchrecError(
            f"{path} must hold the arrays scores, probe_identity and gallery_identity, as "
            "numpy.savez writes them, with no Python objects."
        ) from error
    names = [
        arrays.get(f"{side}_path", people).astype(str)
        for side, people in (("probe", probes), ("gallery", gallery))
    ]
    shapes = {probes.shape + gallery.shape, names[0].shape + names[1].shape, scores.shape}
    if scores.ndim != 2 or len(shapes) > 1 or scores.dtype.kind != "f":
        raise SketchrecError(
            f"{path}: scores must be real numbers, a row for each of the {probes.size:,} probes "
            f"and a column for each of the {gallery.size:,} photos, as must any paths. "
            f"It is {scores.dtype} of shape {scores.shape}."
        )
    if not np.isfinite(scores).all():
        raise SketchrecError(f"{path}: the scores hold NaN or infinity.")
    with contextlib.suppress(TypeError):  # a run's own scores.npz has every field
        return Scores(**arrays)
    return _assemble(scores, np.c_[names[0], probes], np.c_[names[1], gallery], [])


def _read_pairs(path: Path) -> tuple[Scores, str]:
    """The scores, and the name of the column that held them."""
    if path.stat().st_size > MAX_CSV_BYTES:
        raise SketchrecError(
            f"{path} is over the limit of {MAX_CSV_BYTES >> 20} MB for a CSV of scores. Save an "
            ".npz with the arrays scores (probes x gallery), probe_identity and gallery_identity."
        )
    expected = ", ".join((*PROBE, *PHOTO, "score"))
    header, rows = open_table(path, _is_header, expected, MAX_CSV_BYTES)
    header = _names(header)
    column = "score" if "score" in header else "distance"
    groups = [name for name in header if name.startswith(GROUP_PREFIX) and name not in PROBE]
    if twice := [name for name in (*PROBE, *PHOTO, column, *groups) if header.count(name) > 1]:
        raise SketchrecError(f"{path} has two columns named {twice[0]}. Keep one.")
    probe_of, photo_of, score_of = (
        itemgetter(*map(header.index, names)) for names in ((*PROBE, *groups), PHOTO, [column])
    )
    probes: dict[tuple[str, ...], int] = {}
    photos: dict[tuple[str, ...], int] = {}
    places, texts = array("q"), []
    for line, cells in rows:
        cells = require_width(path, line, cells, len(header))
        row = probes.setdefault(probe_of(cells), len(probes))
        places.extend((line, row, photos.setdefault(photo_of(cells), len(photos))))
        texts.append(score_of(cells))
    if not texts:
        raise SketchrecError(f"{path} has no scores below its header.")
    lines, *pairs = np.reshape(places, (-1, 3)).T
    sides = [list(probes), list(photos)]
    for side, entries, numbers in zip((PROBE, PHOTO), sides, pairs, strict=True):
        _require_named(path, side, entries, lines[np.unique(numbers, return_index=True)[1]])
    values = parse_numbers(path, texts, lines)
    order = _order_pairs(path, pairs[0] * len(photos) + pairs[1], lines, *sides)
    matrix = values[order].reshape(len(probes), len(photos))
    columns = [name.removeprefix(GROUP_PREFIX) for name in groups]
    return _assemble(matrix, np.array(sides[0]), np.array(sides[1]), columns), column


def _names(header: list[str]) -> list[str]:
    return ["_".join(name.replace("-", " ").split()) for name in header]


def _is_header(cells: list[str]) -> bool:
    names = set(_names(cells))
    return names >= {*PROBE, *PHOTO} and not names.isdisjoint(("score", "distance"))


def _require_named(
    path: Path, side: tuple[str, str], entries: list[tuple[str, ...]], lines: np.ndarray
) -> None:
    """Each probe or photo has a name and one identity. `lines` are where each first appears."""
    seen: dict[str, str] = {}
    for (name, identity, *groups), line in zip(entries, lines, strict=True):
        if not (name and identity):
            raise SketchrecError(
                f"{path}, line {line}: {side[1] if name else side[0]} is empty. Every row needs "
                "all five columns; give a person who is on one side only a label of their own."
            )
        described = f"{', '.join((identity, *groups))} on line {line}"
        if seen.setdefault(name, described) != described:
            raise SketchrecError(f"{path}: {side[0]} {name} is {seen[name]}, but {described}.")


def _order_pairs(
    path: Path,
    places: np.ndarray,
    lines: np.ndarray,
    probes: list[tuple[str, ...]],
    photos: list[tuple[str, ...]],
) -> np.ndarray:
    """The order of rows that fills the matrix, provided that each of its places occurs once."""

    def pair(place: int) -> str:
        return f"probe {probes[place // len(photos)][0]} with {photos[place % len(photos)][0]}"

    order = np.argsort(places, kind="stable")
    places, lines = places[order], lines[order]
    if len(twice := np.flatnonzero(places[1:] == places[:-1])):
        first = twice[0]
        raise SketchrecError(
            f"{path}, lines {lines[first]} and {lines[first + 1]}: {pair(places[first])} is scored "
            "twice. Keep one; several folds go in a file each."
        )
    if missing := len(probes) * len(photos) - len(places):
        gap = np.count_nonzero(places == np.arange(len(places)))
        raise SketchrecError(
            f"{path} has no score for {missing:,} of its {len(probes):,} x {len(photos):,} pairs, "
            f"such as {pair(int(gap))}. Every probe needs a score for every photo: give the pairs "
            "that your system rejected its worst score. Several folds go in a file each."
        )
    return order


def _assemble(
    scores: np.ndarray, probes: np.ndarray, photos: np.ndarray, groups: list[str]
) -> Scores:
    """The columns of `probes` and `photos` are the name, the identity and any groups."""
    return Scores(
        scores,
        probe_identity=probes[:, 1],
        gallery_identity=photos[:, 1],
        probe_path=probes[:, 0],
        gallery_path=photos[:, 0],
        distractor=~np.isin(photos[:, 1], probes[:, 1]),
        group_columns=np.array(groups, dtype=str),
        probe_groups=probes[:, 2:],
    )


def _require_mates(path: Path, scores: Scores) -> None:
    """Refuse two spellings of one label, which would leave a probe without its own photo."""

    def loosely(label: str) -> str:
        return comparable(label).lstrip("0").removesuffix(".0")

    probed, enrolled = set(scores.probe_identity.tolist()), set(scores.gallery_identity.tolist())
    spelt = {loosely(label): label for label in enrolled}
    for label in sorted(probed - enrolled):
        if loosely(label) in spelt:
            raise SketchrecError(
                f"{path}: the probe identity {label!r} is not in the gallery, but "
                f"{spelt[loosely(label)]!r} is. Spell one person alike, and two people apart."
            )
    spelt = {comparable(label): label for label in probed}
    for label in sorted(enrolled - probed):
        if comparable(label) in spelt:
            raise SketchrecError(
                f"{path}: the gallery identity {label!r} and the probe identity "
                f"{spelt[comparable(label)]!r} differ only in case or style. "
                "Spell one person alike."
            )
    if probed.isdisjoint(enrolled):
        raise SketchrecError(f"{path}: no probe_identity is also a gallery_identity.")


def _mates_score_low(scores: Scores) -> bool:
    """Whether a probe's own photos (its mates) tend to score below other people's.

    A probe's lead is the share of other photos that its mates beat, less the share that beat
    them. A system that guesses has leads of mean 0 and variance (n + 2) / 3n, for n other photos.
    """
    probes, gallery = number_people(scores.probe_identity, scores.gallery_identity)
    leads, variance = [], 0.0
    for row, person in zip(scores.scores, probes, strict=True):
        if (own := gallery == person).any() and not own.all():
            leads.append(np.sign(np.median(row[own]) - row[~own]).mean())
            variance += (1 + 2 / np.count_nonzero(~own)) / 3
    return sum(leads) < -min(CLEAR_LOSS * len(leads), STANDARD_ERRORS * np.sqrt(variance))
