"""Shortlists for people to read: as a table, a spreadsheet or a picture."""

import io
import os
from collections.abc import Sequence

from PIL import Image

from sketchrec.errors import printable
from sketchrec.faces import SEVERAL_FACES
from sketchrec.indexing.shortlist import Candidate, Shortlist
from sketchrec.matching.calibration import explain
from sketchrec.matching.model import Model
from sketchrec.matching.pictures import Tile, sheet
from sketchrec.runtime.storage import csv_bytes

TILE = 144  # pixels
CAUTION = "These are candidates for a person to check. A score does not identify anyone."
CSV_COLUMNS = (
    "sketch", "rank", "identity", "score", "stranger_rate_low", "stranger_rate_high", "path",
    "page", "left", "top", "right", "bottom", "doubt", "gallery",
)  # fmt: skip


def sketch_names(shortlist: Shortlist) -> str:
    return " + ".join(sketch.name or "a picture from memory" for sketch in shortlist.sketches)


def searched(shortlist: Shortlist) -> str:
    """What the candidates were chosen from, in words."""
    words = _counted(shortlist.gallery, "face", "faces")
    if shortlist.people is not None:
        words += f" of {_counted(shortlist.people, 'person', 'people')}"
    if shortlist.where:
        words += f" with {' and '.join(shortlist.where)}, out of {shortlist.indexed:,} faces"
    return words


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def rate_text(candidate: Candidate) -> str:
    return str(candidate.stranger_rate or "no bound")


def column_names(shortlists: Sequence[Shortlist]) -> list[str]:
    """The people file's own columns that any candidate has."""
    candidates = (candidate for shortlist in shortlists for candidate in shortlist.candidates)
    return list(dict.fromkeys(name for candidate in candidates for name in candidate.columns))


def as_table(shortlist: Shortlist) -> str:
    names = [printable(candidate.identity or "-") for candidate in shortlist.candidates]
    width = max(map(len, ["identity", *names]))

    def line(rank: object, score: str, rate: str, name: str, photo: str) -> str:
        identity = "" if shortlist.people is None else f"{name:<{width}}  "
        return f"{rank:>4}  {score:>6}  {rate:<12}  {identity}{printable(photo)}"

    lines = [
        printable(f"{sketch_names(shortlist)}: candidates among {searched(shortlist)}"),
        line("rank", "score", "strangers", "identity", "photo"),
    ]
    for rank, (candidate, name) in enumerate(zip(shortlist.candidates, names, strict=True), 1):
        photo = candidate.path + (f"  ({notes})" if (notes := _notes(candidate)) else "")
        lines.append(line(rank, f"{candidate.score:.3f}", rate_text(candidate), name, photo))
    return "\n".join(lines)


def _notes(candidate: Candidate) -> str:
    """Any doubt, and where to look if the photo shows more than this face."""
    notes = [candidate.doubt, f"page {candidate.page}" if candidate.page > 1 else ""]
    if candidate.face and SEVERAL_FACES in candidate.doubt:
        notes.append("box {},{} to {},{}".format(*candidate.face))
    return "; ".join(filter(None, notes))


def as_csv(shortlists: Sequence[Shortlist]) -> bytes:
    """A row for each candidate: CSV_COLUMNS, then the people file's own."""
    own, rows = column_names(shortlists), []
    for shortlist in shortlists:
        for rank, one in enumerate(shortlist.candidates, 1):
            rate = one.stranger_rate
            rows.append([
                sketch_names(shortlist), rank, one.identity, round(one.score, 6),
                rate and round(rate.low, 6), rate and round(rate.high, 6), one.path, one.page,
                *(one.face or [None] * 4), one.doubt, shortlist.gallery,
                *(one.columns.get(name) for name in own),
            ])  # fmt: skip
    header = [*CSV_COLUMNS, *(f"person {name}" if name in CSV_COLUMNS else name for name in own)]
    return csv_bytes(header, rows)


def legend(model: Model) -> str:
    """What the stranger rates mean, and what they rest on."""
    return f"{CAUTION}\n{explain(model.calibration)}"


def as_picture(model: Model, shortlists: Sequence[Shortlist]) -> Image.Image:
    """A row for each shortlist: its sketches, their synthesized photos if any, its candidates."""
    rows = []
    for shortlist in shortlists:
        row = []
        for sketch in shortlist.sketches:
            caption = f"sketch\n{_short(sketch.name)}\n{sketch.doubt}"
            row.append((Image.fromarray(sketch.crop), caption))
            if model.has_generator:
                row.append((model.synthesize_crop(sketch.crop), "synthesized"))
        rows.append(row + [_tile(*ranked) for ranked in enumerate(shortlist.candidates, 1)])
    return sheet(rows, TILE, legend(model))


def _tile(rank: int, candidate: Candidate) -> Tile:
    lines = [
        f"candidate {rank}: {candidate.score:.3f}",
        printable(candidate.identity or ""),
        _short(candidate.path),
        f"strangers: {rate_text(candidate)}",
        *candidate.doubt.split("; "),
    ]
    image = Image.open(io.BytesIO(candidate.thumbnail), formats=["JPEG"])
    return image, "\n".join(filter(None, lines))


def _short(path: str) -> str:
    return printable(os.path.basename(path))
