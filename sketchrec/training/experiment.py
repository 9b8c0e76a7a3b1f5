"""The whole flow: prepare, train, save, score, report."""

from dataclasses import replace

from torch import nn

from sketchrec.data.loading import load_setting, select_folds
from sketchrec.data.samples import sketches
from sketchrec.data.training_set import TrainingSet
from sketchrec.matching.calibration import calibrate
from sketchrec.matching.model_file import (
    SavedModel,
    load_model,
    save_model,
    save_verified,
    training_marks,
)
from sketchrec.matching.scoring import score_fold
from sketchrec.methods.base import stored_method
from sketchrec.reporting.fold_pictures import fold_grid, write_pictures
from sketchrec.reporting.notes import describe_rank_1
from sketchrec.runs.results import Result
from sketchrec.runs.study import Study
from sketchrec.runtime.console import say
from sketchrec.runtime.device import Hardware
from sketchrec.runtime.distributed import first_only, together
from sketchrec.runtime.outputs import write_output
from sketchrec.training.jobs import Job, announce, make_jobs, start_run, unfinished
from sketchrec.training.log import require_tensorboard
from sketchrec.training.loop import Outputs, run_stages, seed_torch
from sketchrec.training.plan import Plan

Networks = tuple[nn.Module, nn.Module | None]  # the encoder and the generator
VERIFIED_SKETCHES = 4


def run_experiment(plan: Plan, hardware: Hardware) -> list[Result]:
    """Train and score whatever is not finished yet. Returns the results of the whole study."""
    study, jobs = prepare(plan, hardware)
    with unfinished(jobs, study) as left:
        for job in left:
            start_run(job, jobs, plan, study, hardware)
            if not is_saved(job):
                save(job, train(job, plan, hardware), hardware)
            score(job, hardware)
    return report(study)


@together()
def prepare(plan: Plan, hardware: Hardware) -> tuple[Study, list[Job]]:
    if plan.run.tensorboard:
        require_tensorboard()
    setting = load_setting(plan.data)
    study = Study(plan.folder(setting.name))
    folds = select_folds(setting, plan.run.folds)
    announce(plan, setting, folds, study, hardware)
    return study, list(make_jobs(plan, setting, folds, study))


@first_only
def is_saved(job: Job) -> bool:
    return job.run.model.exists()


def train(job: Job, plan: Plan, hardware: Hardware) -> Networks | None:
    """The trained networks, or None if this job has nothing to train."""
    method, run, fold = job.method, job.run, job.fold
    if job.trained_in or not method.stages():
        return None

    def preview(generator: nn.Module, step: int) -> None:
        grid = fold_grid(generator, fold, job.store)
        write_output(run.previews / f"step{step:06}.png", grid.png())

    with together():
        data = TrainingSet(fold.train, job.store.crops, method, fold.number, hardware.device)
    board = run.folder / "tensorboard" if plan.run.tensorboard else None
    outputs = Outputs(run.checkpoint, run.log, board, plan.run.save_seconds, preview)
    return run_stages(method, data, hardware, outputs, str(job)).networks()


@first_only
def save(job: Job, trained: Networks | None, hardware: Hardware) -> None:
    """The checkpoint is deleted only once the file is known to give back the same model."""
    method = stored_method(job.run.read_config(), job.run.config)  # as it was when the run began
    matcher = hardware.place(method.matcher(*trained or _without_training(job)))
    matcher.fit(job.fold.train, job.store.crops)
    model = SavedModel(method, matcher, training_marks(job.fold, job.store))
    examples = (sketches(job.fold.train) or job.fold.probes)[:VERIFIED_SKETCHES]
    save_verified(job.run.model, model, job.store.crops(examples))


def _without_training(job: Job) -> Networks:
    write_output(job.run.log, b"")
    if job.trained_in:
        other = load_model(job.trained_in.model).matcher
        return other.encoder, other.generator
    seed_torch((job.method.seed, job.fold.number), "weights")
    return job.method.encoder(), job.method.generator()


@first_only
def score(job: Job, hardware: Hardware) -> None:
    """The model is read from its file, so the figures are those of the model that users get."""
    run, fold = job.run, job.fold
    run.tidy()
    model = load_model(run.model)
    matcher = hardware.place(model.matcher)
    pictured = None if job.trained_in else matcher.generator  # the other run has its photos
    scores = score_fold(matcher, pictured, fold, job.setting.root, job.store)
    # A calibration is kept, since a changed file would no longer fit the indexes that it made.
    if job.setting.real_people and model.calibration is None and (calibration := calibrate(scores)):
        save_model(run.model, replace(model, calibration=calibration))
    write_pictures(run, pictured, fold, scores, job.store)
    scores.save(run.scores)
    say(f"{job}: {describe_rank_1(scores)}")


@first_only
def report(study: Study) -> list[Result]:
    from sketchrec.reporting.report import write_report  # matplotlib would delay the first step

    results = write_report(study)
    say(f"Report: {study.folder / 'report.html'}")
    return results
