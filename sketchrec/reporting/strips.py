"""Ranked strips: a probe beside its best candidates, with the mate marked."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sketchrec.evaluation.metrics import Matches
from sketchrec.evaluation.scores import Scores
from sketchrec.reporting.pages import as_jpeg
from sketchrec.runs.probes import Outcome

EACH_END = 4  # of the best probes, and of the worst
CANDIDATES = 7
SIDE, FRAME, LABEL, GAP = 96, 4, 22, 14  # pixels
MATE = (0, 150, 60)


class Strip(NamedTuple):
    probe: int  # a row of the scores
    rank: int
    mate: int  # the column of its identity's best photo
    candidates: list[int]  # the columns of the best identities' best photos, in order
    best: bool  # or else one of the worst


def pick_strips(scores: Scores, matches: Matches | None = None) -> list[Strip]:
    """The best probes, then the worst: by rank, then by the mate's lead over everyone else."""
    matches = matches or scores.matches()
    order = np.lexsort((matches.non_mate - matches.mate, matches.rank))
    order = order[~np.isnan(matches.rank[order])].tolist()
    best = order[: min(EACH_END, -(-len(order) // 2))]
    strips = []
    for probe in best + order[len(best) :][-EACH_END:]:
        own = scores.gallery_identity == scores.probe_identity[probe]
        photos = np.lexsort((own, -scores.scores[probe]))  # a tie counts against the probe
        firsts = np.unique(scores.gallery_identity[photos], return_index=True)[1]
        ranked, rank = photos[np.sort(firsts)].tolist(), int(matches.rank[probe])
        strips.append(Strip(probe, rank, ranked[rank - 1], ranked[:CANDIDATES], probe in best))
    return strips


def draw_strips(
    scores: Scores,
    probe_views: Callable[[int], dict[str, np.ndarray]],
    photo: Callable[[int], np.ndarray],
) -> bytes:
    """A JPEG with a row for each strip: the probe's labelled views, the candidates, the mate.

    Both functions give uint8 (size, size, 3). Names are left to the page, where they stay text.
    """
    rows = []
    for strip in pick_strips(scores):
        row = scores.scores[strip.probe]
        ranked = [
            _tile(photo(column), f"#{rank}   {row[column]:.3f}", column == strip.mate)
            for rank, column in enumerate(strip.candidates, 1)
        ]
        views = [_tile(crop, label) for label, crop in probe_views(strip.probe).items()]
        mate = _tile(photo(strip.mate), f"mate: #{strip.rank:,}", marked=True)
        gap = np.full((len(mate), GAP, 3), 255, np.uint8)
        rows.append(np.hstack([*views, gap, *ranked, gap, mate]))
    return as_jpeg(Image.fromarray(np.vstack(rows)))


def draw_miss(miss: Outcome, sketch: np.ndarray, photo: Callable[[int], np.ndarray]) -> bytes:
    """A JPEG of the sketch, the first candidate and the mate."""
    assert miss.mate is not None
    mate = _tile(photo(miss.mate), f"mate: #{miss.rank:,}", marked=True)
    tiles = [_tile(sketch, "sketch"), _tile(photo(miss.first), "#1"), mate]
    return as_jpeg(Image.fromarray(np.hstack(tiles)))


@functools.cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(13)


def _tile(crop: np.ndarray, label: str, marked: bool = False) -> np.ndarray:
    side = SIDE + 2 * FRAME
    tile = Image.new("RGB", (side, side + LABEL), "white")
    draw, font = ImageDraw.Draw(tile), _font()
    if marked:
        draw.rectangle((0, 0, side, side + LABEL - 6), MATE)
    tile.paste(Image.fromarray(crop).resize((SIDE, SIDE), Image.Resampling.LANCZOS), (FRAME, FRAME))
    draw.text((side / 2, side - 2), label, "white" if marked else "black", font, anchor="ma")
    return np.asarray(tile)
