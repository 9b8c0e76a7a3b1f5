"""`sketchrec.train` and `sketchrec.evaluate`. The commands of the same names call these."""

from __future__ import annotations  # or inspect.signature would evaluate the lazy imports

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from sketchrec.config import DataConfig
from sketchrec.errors import SketchrecError
from sketchrec.plugins import load_plugin
from sketchrec.runtime.console import say
from sketchrec.runtime.options import Options, convert, flag
from sketchrec.training.plan import Plan, make_plan

if TYPE_CHECKING:
    from sketchrec.runs.evaluated import Evaluated
    from sketchrec.runs.results import Result


def train(**options: Any) -> dict[str, Result]:
    """Train and score methods, and return the study's results by name.

    The keywords are the flags of `sketchrec train`, with underscores:

        results = sketchrec.train(setting="demo", method="hog", folds=[1], out="runs/x")
        results["hog"].rank(1)

    With `sweep`, the results are those of the sweep, best first.
    """
    return run_plan(make_plan(options))


def run_plan(plan: Plan) -> dict[str, Result]:
    from sketchrec.runtime import distributed
    from sketchrec.runtime.device import disable_tf32, pick_hardware
    from sketchrec.training.experiment import run_experiment

    hardware = pick_hardware(plan.run.device, plan.run.precision, plan.run.cpu_layers == "fast")
    with distributed.joined(hardware.device), disable_tf32():
        results = _by_name(run_experiment(plan, hardware))
    if not plan.swept:
        return results
    # Without distractors, because a model can reject those by their look alone.
    order = sorted(plan.swept, key=lambda name: -(results[name].rank(1, distractors=False) or 0))
    return {name: results[name] for name in order}


@dataclass(frozen=True)
class EvaluateOptions(Options):
    model: Path | None = None
    """A model.safetensors, fusion or plus. It is refused on people that it was trained on."""
    scores: tuple[Path, ...] = ()
    """For each fold, a CSV of probe,probe_identity,gallery,gallery_identity,score, or an .npz."""
    kind: Literal["similarity", "distance"] | None = None
    """What --scores holds. If not given, similarities: what looks like distances is refused."""
    folds: tuple[int, ...] = ()
    """With --model, the folds to score (all, if not given). With --scores, each file's number."""
    out: Path | None = None
    """With --model or --scores, a study's folder in which to keep and report the results."""
    name: str | None = None
    """Their name in the tables, and their folder within --out."""
    together: bool = False
    """Score all of a person's sketches as one probe. A study gets a second report, in together/."""
    device: str = "auto"
    """auto, cuda, cuda:N, mps or cpu."""


def evaluate(run: str | os.PathLike[str] | None = None, **options: Any) -> dict[str, Result]:
    """Measure a study's saved scores again, or a `model`, or another system's `scores`.

    The keywords are the flags of `sketchrec evaluate`, with underscores. Returns results by name.
    """
    for plugin in convert("plugin", options.pop("plugin", None) or (), tuple[str, ...]):
        load_plugin(plugin)
    if unknown := options.keys() - {*EvaluateOptions.names(), *DataConfig.names()}:
        raise SketchrecError(f"evaluate has no option {flag(min(unknown))}.")
    own, data = EvaluateOptions.pick(options), DataConfig.pick(options)
    if run and (own, data) == (EvaluateOptions(together=own.together), DataConfig()):
        return _report_together(Path(run)) if own.together else _redraw(Path(run))
    if not run and own.scores and not own.model and data == DataConfig():
        from sketchrec.runs.evaluated import evaluate_scores

        return _summarize(evaluate_scores(own.scores, own.folds, own.name, own.kind), own)
    if own.model and not (run or own.scores or own.kind) and (data.setting or not data.is_demo):
        from sketchrec.runtime.device import Hardware, find_device, true_fp32
        from sketchrec.training.transfer import evaluate_model

        hardware = Hardware(find_device(own.device), bf16=False)
        with true_fp32(hardware.device):
            folds = evaluate_model(own.model, data, own.folds, hardware, own.name)
        return _summarize(folds, own)
    raise SketchrecError(
        "Give a run's folder alone, or --scores, or --model with --setting or --manifest "
        "(or --sketches and --photos)."
    )


def _summarize(folds: list[Evaluated], options: EvaluateOptions) -> dict[str, Result]:
    from sketchrec.runs.evaluated import keep
    from sketchrec.runs.results import Result, describe_results
    from sketchrec.runs.study import Study

    if (out := options.out) is None:
        records, scores = [fold.record for fold in folds], [fold.scores for fold in folds]
        return _by_name([Result([], describe_results(records, scores, options.together))])
    keep(Study(out), folds)
    name = folds[0].record["name"]
    folds.clear()  # the report reads the scores back, and they may be gigabytes
    results = _redraw(out / name)
    return _report_together(out / name) if options.together else results


def _redraw(folder: Path) -> dict[str, Result]:
    from sketchrec.reporting.report import write_report
    from sketchrec.runs.results import finished_runs, locate

    study, only = locate(folder)
    finished_runs(study, only)  # it refuses a folder with none
    results = _by_name(write_report(study, redraw=True))
    say(f"Report: {study.folder / 'report.html'}")
    return {name: result for name, result in results.items() if only in (None, name)}


def _report_together(folder: Path) -> dict[str, Result]:
    from sketchrec.reporting.report import write_page
    from sketchrec.runs.results import Result, collect, locate

    study, only = locate(folder)
    # Without their runs, whose pictures are of single sketches.
    results = [Result([], result.summary) for result in collect(study, only, together=True)]
    write_page(study.folder / "together", results)
    say(f"Report: {study.folder / 'together' / 'report.html'}")
    return _by_name(results)


def _by_name(results: Sequence[Result]) -> dict[str, Result]:
    return {result.summary["name"]: result for result in results}
