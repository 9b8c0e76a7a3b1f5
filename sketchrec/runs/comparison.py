"""Results from several places, checked to be of the same folds, probes and gallery."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from sketchrec.errors import SketchrecError
from sketchrec.evaluation.paired import outcomes_of, shared_folds
from sketchrec.evaluation.summary import Summary, joined
from sketchrec.methods.base import stored_options
from sketchrec.runs.results import (
    Result,
    collect,
    in_table_order,
    locate,
    merge_results,
    read_results,
)
from sketchrec.runtime.options import flag


def gather(paths: Sequence[Path], same_folds: bool = True) -> list[Result]:
    """Each path is a study, a method's folder or a file of results.

    Results of one name on different folds become one. With `same_folds`, every method must
    have run on the same folds.
    """
    found: dict[Path, Result] = {}  # by the place of its file, so that none comes twice
    for path in paths:
        found |= {place.resolve(): result for place, result in _read(path).items()}
    results = _name_apart(_merge_folds(found))
    for one, other in combinations((result.summary for result in results), 2):
        if same_folds and sorted(one["folds"]) != sorted(other["folds"]):
            raise _incomparable(
                one,
                other,
                f"they ran on folds {one['folds']} and {other['folds']}. Add the others.",
            )
        _require_same_test(one, other)
    return results


def _read(path: Path) -> dict[Path, Result]:
    if not path.is_dir():
        return {path: Result([], read_results(path))}
    study, name = locate(path)
    if not study.runs():  # a copy of a study may keep its results and nothing else
        kept = {folder.name: _result_files(folder) for folder in (path, *path.glob("*/"))}
        files = [file for name in in_table_order(kept) for file in kept[name]]
        if files:
            return {file: Result([], read_results(file)) for file in files}
    return {result.runs[0].results: result for result in collect(study, name)}


def _result_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("fold[0-9]*.json")) or list(folder.glob("results.json"))


def _merge_folds(found: dict[Path, Result]) -> dict[Path, Result]:
    by_name: dict[str, dict[Path, Result]] = defaultdict(dict)
    for place, result in found.items():
        by_name[result.summary["name"]][place] = result
    merged: dict[Path, Result] = {}
    for group in by_name.values():
        results = sorted(group.values(), key=lambda result: result.summary["folds"])
        parts = [result.summary for result in results]
        folds = joined(parts, "folds")
        if len(parts) == 1 or len(set(folds)) < len(folds):  # rivals, not parts of one result
            merged |= group
        else:
            _require_one_method(parts, list(group))
            runs = [run for result in results for run in result.runs]
            merged[next(iter(group))] = Result(runs, merge_results(parts))
    return {place: merged[place] for place in found if place in merged}


def _require_one_method(parts: list[Summary], places: list[Path]) -> None:
    options = [
        {"method": part["method"], "setting": part["setting"]["name"], "together": part["together"]}
        | {"distractors or --validate": part["setting"]["deviations"]}
        | stored_options(part, places[0])
        for part in parts
    ]
    for name in dict.fromkeys(name for fold in options for name in fold):
        values = [fold.get(name) for fold in options]
        if any(value != values[0] for value in values):
            raise SketchrecError(
                f"Folds {joined(parts, 'folds')} of {parts[0]['name']} differ in {flag(name)}: "
                f"{values}. Leave out those that are out of date: {', '.join(map(str, places))}."
            )


def _name_apart(found: dict[Path, Result]) -> list[Result]:
    """Results of one name also get the parts of their paths that differ."""
    counts = Counter(result.summary["name"] for result in found.values())
    results = []
    for place, result in found.items():
        name = result.summary["name"]
        if counts[name] > 1:
            paths = [set(p.parts) for p, other in found.items() if other.summary["name"] == name]
            own = [part for part in place.parts if part not in set.intersection(*paths)]
            name = f"{name} ({'/'.join(own) or place.parent})"
        results.append(replace(result, summary=result.summary | {"name": name}))
    return results


def _require_same_test(one: Summary, other: Summary) -> None:
    for fold in shared_folds(one, other):
        ours, theirs = (outcomes_of(summary, fold)["fingerprints"] for summary in (one, other))
        for side, words in (("probes", "probes"), ("gallery", "gallery photos")):
            if ours[side] != theirs[side]:
                sizes = (s[f"{side}_by_fold"][s["folds"].index(fold)] for s in (one, other))
                counts = " and ".join(f"{size:,}" for size in sizes)
                cause = (
                    f"in fold {fold} their {words} ({counts}) differ in name or identity. "
                    "A fold's files.csv lists the names that a run used."
                )
                raise _incomparable(one, other, cause)


def _incomparable(one: Summary, other: Summary, cause: str) -> SketchrecError:
    return SketchrecError(f"{one['name']} and {other['name']} cannot be compared: {cause}")
