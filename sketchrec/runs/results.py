"""results.json: a method's finished folds, gathered into one result."""

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sketchrec.errors import SketchrecError
from sketchrec.evaluation.scores import Scores
from sketchrec.evaluation.summary import Summary, combine, is_measurable, joined, measure
from sketchrec.face_models import is_face_model
from sketchrec.plugins import METHODS
from sketchrec.runs.run import Run
from sketchrec.runs.study import Study
from sketchrec.runtime.storage import parse_versioned

KIND, VERSION = "sketchrec results", 2
SHARED = ("name", "method", "plugin", "setting", "recipe", "together")  # by all folds
BY_FOLD = ("folds", "alignment", "quality")
SETS = ("devices", "releases", "alignment_versions")
NEEDED = {
    *("name", "method", "setting", "recipe", "folds", "notes", "devices", "alignment", "counts"),
    *("probes_by_fold", "gallery_by_fold", "gallery", "identities", "without_distractors"),
    *("groups", "rank", "dir", "val", "eer", "ssim", "cmc", "roc", "open_set_roc"),
}
NEEDED_SINCE_2 = {"together", "quality", "gallery_people_by_fold", *SETS}
ALIGNMENT_OF_RELEASE = {"0.1.0": 1, "0.2.0": 2}  # later ones record it


@dataclass(frozen=True)
class Result:
    """One row of a table: a method's figures over its finished folds."""

    runs: list[Run]  # none, if it was read from results.json
    summary: Summary = field(repr=False)  # the content of results.json

    def rank(self, k: int, distractors: bool = True) -> float | None:
        """The rank-k identification rate as a fraction: the mean over the folds.

        It is None if the gallery has k people or fewer, since every method then gets 100%.
        """
        gallery = self.summary if distractors else self.summary["without_distractors"]
        if not is_measurable(k, gallery):
            return None
        key = "rank" if distractors else "rank_without_distractors"
        folds = [[r for r in fold[key] if r is not None] for fold in self.summary["outcomes"]]
        return statistics.fmean(statistics.fmean(r <= k for r in ranks) for ranks in folds)

    @property
    def models(self) -> list[Path]:
        """Each fold's model file."""
        return [run.model for run in self.runs if run.model.exists()]


def describe_results(
    configs: Sequence[dict[str, Any]], scores: Iterable[Scores], together: bool = False
) -> Summary:
    """One method's results, from each fold's record and scores.

    With `together`, all of a person's sketches are one probe.
    """
    figures = map(measure, map(Scores.together, scores) if together else scores)
    folds = zip(map(_describe_run, configs), figures, strict=True)
    return merge_results([record | fold | {"together": together} for record, fold in folds])


def describe_runs(runs: Sequence[Run], together: bool = False) -> Summary:
    """The results of one method's finished runs, under their folder's name."""
    configs = [run.read_config() | {"quality": run.read_quality()} for run in runs]
    summary = describe_results(configs, (Scores.load(run.scores) for run in runs), together)
    return summary | {"name": runs[0].folder.parent.name}


def merge_results(parts: Sequence[Summary]) -> Summary:
    """One result from results of the same method on different folds."""
    return (
        {"format": KIND, "version": VERSION}
        | {key: parts[0][key] for key in SHARED if key in parts[0]}
        | {key: joined(parts, key) for key in BY_FOLD}
        | {key: sorted(set(joined(parts, key))) for key in SETS}
        | {"notes": list(dict.fromkeys(joined(parts, "notes")))}
        | combine(parts)
    )


def _describe_run(config: dict[str, Any]) -> Summary:
    """How one fold was made."""
    places = config["environments"]
    # `evaluate --model` of sketchrec 0.2.0 recorded only its device.
    releases = [place.get("versions", {}).get("sketchrec", "0.2.0") for place in places]
    alignments = {
        place.get("alignment", ALIGNMENT_OF_RELEASE.get(release))
        for place, release in zip(places, releases, strict=True)
    }
    return {key: config[key] for key in SHARED if key in config} | {
        "folds": [config["fold"]],
        "notes": [*config.get("notes", []), *_face_model_notes(config["recipe"])],
        "devices": [place["device"] for place in places],
        "releases": releases,
        "alignment_versions": list(alignments - {None}),
        "alignment": [config["alignment"]] if "alignment" in config else [],
        "quality": [config.get("quality", {})],
    }


def _face_model_notes(recipe: dict[str, Any]) -> list[str]:
    name = recipe.get("face_model") or recipe.get("backbone", "")
    if not (isinstance(name, str) and is_face_model(name)):
        return []
    return [
        f"uses the face model {Path(name).name}. Face models are trained on photos of "
        "celebrities, who may include test people."
    ]


def locate(folder: Path) -> tuple[Study, str | None]:
    """The study that a folder is or lies in, and the method if it is one method's folder."""
    if (folder / "config.json").exists() and re.fullmatch(r"fold\d+", folder.resolve().name):
        raise SketchrecError(f"{folder} is one fold. Give its method's folder, or its study's.")
    if not any(folder.glob("fold*/config.json")):
        return Study(folder), None
    return Study(folder.resolve().parent), folder.resolve().name


def finished_runs(study: Study, only: str | None = None) -> dict[str, list[Run]]:
    """Each method's finished runs, or `only` one method's, in the order of the tables."""
    by_name = defaultdict(list)
    for run in sorted(study.runs(), key=lambda run: run.fold):
        if run.finished and only in (None, run.folder.parent.name):
            by_name[run.folder.parent.name].append(run)
    if not by_name:
        raise SketchrecError(
            f"{study.folder / (only or '')} has no finished fold. Give the --out folder of a run."
        )
    return {name: by_name[name] for name in in_table_order(by_name)}


def collect(study: Study, only: str | None = None, together: bool = False) -> list[Result]:
    """Every method's results, or `only` one's, computed from the saved scores."""
    methods = finished_runs(study, only).values()
    return [Result(runs, describe_runs(runs, together)) for runs in methods]


def in_table_order(names: Iterable[str]) -> list[str]:
    """The methods as they were registered, then the rest. NAME-suffix follows its NAME."""
    found, methods = set(names), list(METHODS)

    def place(name: str) -> tuple[int, str]:
        stem = name if name in methods else name.rpartition("-")[0]
        return methods.index(stem) if stem in found and stem in methods else len(methods), name

    return sorted(found, key=place)


def encode_results(summary: Summary) -> bytes:
    """JSON with a line for each entry of the first two levels: short, and fit for a diff."""
    return re.sub(r"\n {6,}|\n {4}(?=[]}])", " ", json.dumps(summary, indent=2)).encode() + b"\n"


def read_results(path: Path) -> Summary:
    summary = parse_versioned(path.read_bytes(), KIND, VERSION, path)
    if "outcomes" not in summary:
        raise SketchrecError(
            f"{path} is from before results held each probe's rank. Give its method's folder, "
            "or bring it up to date with sketchrec evaluate."
        )
    is_old = summary["version"] == 1
    if missing := sorted((NEEDED if is_old else NEEDED | NEEDED_SINCE_2) - summary.keys()):
        raise SketchrecError(f"{path} is damaged: it lacks {', '.join(missing)}.")
    return _upgrade(summary) if is_old else summary


def _upgrade(old: Summary) -> Summary:
    """Today's form of a result that sketchrec 0.2.0 wrote. It counted photos, but not people."""
    folds, plain, was_run = len(old["folds"]), old["without_distractors"], bool(old["devices"])
    uncounted = {"gallery_people_by_fold": None}
    added: Summary = uncounted | {
        "together": False,
        "notes": old["notes"] + _face_model_notes(old["recipe"]),
        "releases": ["0.2.0"] if was_run else [],
        "alignment_versions": [ALIGNMENT_OF_RELEASE["0.2.0"]] if was_run else [],
        "quality": [{}] * folds,
        "without_distractors": plain | uncounted | {"gallery_by_fold": [plain["gallery"]] * folds},
    }
    return merge_results([old | added]) | {"groups": old["groups"]}
