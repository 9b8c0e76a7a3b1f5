"""sketchrec search"""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tyro import MISSING
from tyro.conf import Positional, UseAppendAction

import sketchrec
from sketchrec.cli.parsing import parse
from sketchrec.cli.sketches import fail_if_any, sketch_files, warn_of_doubt
from sketchrec.errors import SketchrecError
from sketchrec.runtime.console import say
from sketchrec.runtime.outputs import require_replaceable

PICTURE_SKETCHES, PICTURE_TOP = 50, 50
REPORT_SKETCHES, REPORT_CANDIDATES = 500, 10_000
SUFFIXES = {"picture": (".png",), "report": (".html", ".htm"), "csv": (".csv",)}


@dataclass(frozen=True)
class Search:
    """List the faces or people in an index that score highest for each sketch."""

    sketches: Positional[tuple[str, ...]] = ()
    """Image files, or folders of them."""
    index: Path = MISSING
    """The index's folder."""
    top: int = 10
    """Candidates for each sketch."""
    together: bool = False
    """The sketches all show one person: make one list from them."""
    where: UseAppendAction[tuple[str, ...]] = ()
    """Search only the people whose column passes this: sex=f, or "age<40". The signs are
    = != < <= > >=. It may be repeated, and all must hold."""
    landmarks: UseAppendAction[tuple[str, ...]] = ()
    """Correct a sketch's alignment with x1,y1,...,x5,y5 in pixels: the eyes, the nose and the
    mouth's corners, each pair from left to right. Among several sketches: SKETCH=x1,y1,..."""
    json: bool = False
    """Print a line of JSON for each list, in place of its table."""
    report: Path | None = None
    """Also write the sketches and their candidates as one self-contained HTML page."""
    csv: Path | None = None
    """Also write the candidates to this CSV file."""
    picture: Path | None = None
    """Also draw each sketch, its synthesized photo and its candidates in this PNG file."""
    model: str | None = None
    """The model that made the index, if its file has moved."""
    device: str = "auto"
    """auto, cuda, cuda:N, mps or cpu."""


def main(arguments: Sequence[str]) -> None:
    options = parse("search", Search(), arguments)
    names = sketch_files(options.sketches)
    landmarks = _landmarks_of(names, options.landmarks)
    keep = _check_outputs(options, names)

    from sketchrec.indexing.display import CAUTION, as_picture, legend
    from sketchrec.matching.pictures import save_picture

    index = sketchrec.Index(options.index, options.model, options.device)
    asked = (names, options.top, options.where, landmarks)
    results: Iterable[sketchrec.Shortlist | SketchrecError]
    results = [index.search_together(*asked)] if options.together else index.search_each(*asked)
    errors, shortlists, gallery = [], [], 0
    for name, found in zip(names, results, strict=False):
        if isinstance(found, SketchrecError):
            errors.append(found)
            if options.json:
                print(json.dumps({"sketch": name, "error": str(found)}))
            continue
        _print(found, options)
        gallery = found.gallery
        if keep:
            shortlists.append(found)
    if gallery:
        (say if options.json else print)(legend(index.model))
    if outdated := index.outdated:
        say(
            f"warning: {outdated:,} photos were indexed by an earlier release, or repaired since. "
            "Run sketchrec index with the photos in place, which may find more faces in them."
        )
    if options.csv and shortlists:
        index.save_csv(options.csv, *shortlists)
    if options.report and shortlists:
        index.save_report(options.report, *shortlists)
    if options.picture and shortlists:
        save_picture(options.picture, as_picture(index.model, shortlists), CAUTION)
    fail_if_any(errors)


def _print(found: sketchrec.Shortlist, options: Search) -> None:
    from sketchrec.indexing.display import as_table

    for sketch in found.sketches:
        warn_of_doubt(sketch.name, sketch.doubt)
    names = [sketch.name for sketch in found.sketches]
    record = {"sketch": names[0]} | ({"sketches": names} if options.together else {})
    print(json.dumps(record | found.as_record()) if options.json else as_table(found) + "\n")


def _landmarks_of(sketches: Sequence[str], given: Sequence[str]) -> list[list[float] | None]:
    """For each sketch, the ten numbers that --landmarks gives it, or None."""
    paths, by_path = list(map(os.path.abspath, sketches)), {}
    for text in given:
        name, _, points = text.rpartition("=")
        numbers = re.findall(r"[^\s,;()\[\]]+", points)
        if len(numbers) != 10 or not all(re.fullmatch(r"\d+\.?\d*", n) for n in numbers):
            raise SketchrecError(f"--landmarks takes ten numbers, x1,y1,...,x5,y5, not {points!r}.")
        if not name and len(set(paths)) > 1:
            raise SketchrecError("Say which sketch the landmarks are for: SKETCH=x1,y1,...,x5,y5.")
        if (path := os.path.abspath(name or sketches[0])) not in paths:
            raise SketchrecError(f"--landmarks names {name}, which is not one of the sketches.")
        if path in by_path:
            raise SketchrecError(f"--landmarks is given twice for {name or sketches[0]}.")
        by_path[path] = list(map(float, numbers))
    return [by_path.get(path) for path in paths]


def _check_outputs(options: Search, sketches: Sequence[str]) -> bool:
    """Refuse, before any work, a file that cannot be written. Returns whether there are any."""
    outputs = {flag: path for flag in SUFFIXES if (path := getattr(options, flag))}
    for flag, path in outputs.items():
        if path.suffix.lower() not in SUFFIXES[flag]:
            raise SketchrecError(f"--{flag} {path} must end in {SUFFIXES[flag][0]}.")
    if options.picture and (len(sketches) > PICTURE_SKETCHES or options.top > PICTURE_TOP):
        raise SketchrecError(
            f"A picture holds at most {PICTURE_SKETCHES} sketches and --top {PICTURE_TOP}."
        )
    candidates = options.top * (1 if options.together else len(sketches))
    if options.report and (len(sketches) > REPORT_SKETCHES or candidates > REPORT_CANDIDATES):
        raise SketchrecError(
            f"A report holds at most {REPORT_SKETCHES} sketches and {REPORT_CANDIDATES:,} "
            "candidates. --csv has no limit."
        )
    require_replaceable(outputs.values(), map(Path, sketches))
    return bool(outputs)
