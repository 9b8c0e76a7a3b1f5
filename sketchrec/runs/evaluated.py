"""Results that were not trained here: another system's scores, and how such results are kept."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sketchrec.errors import SketchrecError
from sketchrec.evaluation.score_files import ScoreKind, read_scores
from sketchrec.evaluation.scores import Scores
from sketchrec.runs.probes import write_probes
from sketchrec.runs.run import Run
from sketchrec.runs.study import Study
from sketchrec.runtime.outputs import require_replaceable
from sketchrec.runtime.storage import digest, file_digest

UNKNOWN_SETTING = {
    "name": "Scores from a file",
    "from_paper": False,
    "paper_protocol": False,
    "deviations": [],
    "notes": [],
}


class Evaluated(NamedTuple):
    """A scored fold. Its record's `source` is a hash of what was scored."""

    record: dict[str, Any]  # as config.json
    scores: Scores
    write_pictures: Callable[[Run], None] | None = None


def evaluate_scores(
    paths: Sequence[Path], numbers: Sequence[int], name: str | None, kind: ScoreKind | None
) -> list[Evaluated]:
    """Each file holds one fold."""
    numbers = numbers or range(1, len(paths) + 1)
    if len(paths) != len(numbers) or len(set(numbers)) < len(numbers) or min(numbers) < 1:
        raise SketchrecError("--folds takes a different number, from 1, for each --scores file.")
    folds = sorted(zip(numbers, paths, strict=True))
    scores = [read_scores(path, kind) for _, path in folds]
    shared = {
        "name": name or paths[0].stem,
        "method": "scores",
        "setting": UNKNOWN_SETTING,
        "data": {},
        "data_fingerprint": digest(sorted(numbers), [fold.fingerprints() for fold in scores]),
        "recipe": {},
        "environments": [],
    }
    return [
        Evaluated(shared | {"fold": number, "source": digest(file_digest(path), kind)}, fold)
        for (number, path), fold in zip(folds, scores, strict=True)
    ]


def keep(study: Study, folds: list[Evaluated]) -> None:
    """Add them to a study as finished runs. A name that holds other results is refused."""
    name = folds[0].record["name"]
    if Path(name).name != name or name.startswith("."):
        raise SketchrecError(f"{name!r} cannot be a folder's name. Choose another --name.")
    runs = [study.run(name, fold.record["fold"]) for fold in folds]
    sources = {run: fold.record["source"] for run, fold in zip(runs, folds, strict=True)}
    with study.lock():
        for run in study.runs():
            if run.folder.parent.name.casefold() == name.casefold():
                source = run.read_config().get("source")
                if source is None or source != sources.get(run, source):
                    raise SketchrecError(
                        f"{run.folder} holds other results. Choose another --name or --out."
                    )
        study.require_compatible(folds[0].record)
        with study.reserve(runs):
            require_replaceable(path for run in runs for path in run.outputs())
            for run, fold in zip(runs, folds, strict=True):
                run.write_config(fold.record)
                if fold.write_pictures:
                    fold.write_pictures(run)
                else:
                    write_probes(run.probes, fold.scores)
                fold.scores.save(run.scores)
