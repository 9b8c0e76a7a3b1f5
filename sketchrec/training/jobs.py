"""The runs that a command asks for, and their place in the study."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from sketchrec.data.samples import Fold, Setting, identities, samples_of, sketches
from sketchrec.errors import SketchrecError
from sketchrec.faces.checks import require_sound
from sketchrec.faces.store import FaceStore
from sketchrec.methods.base import Method
from sketchrec.models.backbones.checks import require_working_face_model
from sketchrec.plugins import METHODS
from sketchrec.runs import records
from sketchrec.runs.run import Run
from sketchrec.runs.study import Study
from sketchrec.runtime import distributed
from sketchrec.runtime.console import say
from sketchrec.runtime.device import Hardware
from sketchrec.runtime.outputs import write_output
from sketchrec.runtime.storage import digest
from sketchrec.training.plan import Plan

FLOPS_A_THREAD = {"fp32": 60e9, "bf16": 200e9}
MANY_HOURS = 3


@dataclass(frozen=True)
class Job:
    """One fold of one row of the table."""

    name: str
    method: Method
    setting: Setting
    fold: Fold
    store: FaceStore  # with crops of the method's own size
    run: Run
    record: dict[str, Any]  # what must stay the same if the run is to go on
    trained_in: Run | None = None  # another run, whose networks this one only scores

    def __str__(self) -> str:
        return f"{self.name}, fold {self.fold.number}"


def make_jobs(plan: Plan, setting: Setting, folds: list[Fold], study: Study) -> Iterator[Job]:
    stores = functools.cache(FaceStore)
    for name, method in plan.rows.items():
        store = stores(method.size, method.crop_margin)
        record = {"name": name, **method.describe()}
        record |= records.describe_data(plan.data, setting, store)
        if (extra := method.extra_people(plan.data)) is not None:
            record |= records.describe_photo_only(extra, store)
            say(f"{name}: {record['notes'][0]}")
        for fold in (fold.also_training(extra or []) for fold in folds):
            run = study.run(name, fold.number)
            yield Job(name, method, setting, fold, store, run, record)
            for suffix, (other, note) in ({} if plan.swept else _other_scorings(method)).items():
                row, same = f"{name}-{suffix}", f"the same training as the row without -{suffix}"
                if row in METHODS:
                    raise SketchrecError(
                        f"{name} also writes the row {row}, which is another method's name. "
                        "Rename that method, or give this one a --name."
                    )
                notes = [*record.get("notes", []), f"{same}, {note}"]
                own = record | {"name": row, "notes": notes, **other.describe()}
                yield Job(row, other, setting, fold, store, study.run(row, fold.number), own, run)


def _other_scorings(method: Method) -> dict[str, tuple[Method, str]]:
    """The method's further rows, unless they were written for another encoder or matcher."""
    for kind in type(method).__mro__:
        if "other_scorings" in vars(kind):
            return method.other_scorings()
        if vars(kind).keys() & {"encoder", "matcher"}:
            break
    return {}


def announce(
    plan: Plan, setting: Setting, folds: list[Fold], study: Study, hardware: Hardware
) -> None:
    """Say what is about to run, and warn if it would take a CPU many hours."""
    hours = 0.0
    for name, method in plan.rows.items():
        for fold in folds:
            examples = sketches(fold.train)
            if method.stages() and len(identities(examples)) < 2:
                raise SketchrecError(
                    f"{method.name} needs sketches of two or more people to train on, and "
                    f"{setting.name} has {len(identities(examples))}. Use --method hog, or score "
                    "a model that was trained elsewhere with sketchrec evaluate --model."
                )
            if hardware.device.type == "cpu" and not study.run(name, fold.number).finished:
                hours += cpu_hours(method, len(examples), hardware)
    say(f"{setting.name}: {folds[0].counts}. Device: {hardware}.")
    if hours > MANY_HOURS:
        say(
            f"On this CPU, training will take roughly {hours:,.0f} hours. --preset small is sized "
            "for a CPU (minutes a fold), and --folds 1 runs one fold."
        )


def cpu_hours(method: Method, training_pairs: int, hardware: Hardware) -> float:
    flops = 2 * method.step_cost() * method.size**2 * method.stage_steps(training_pairs)
    rate = FLOPS_A_THREAD["bf16" if hardware.bf16 else "fp32"] * torch.get_num_threads()
    return flops / rate / 3600


@contextlib.contextmanager
def unfinished(jobs: list[Job], study: Study) -> Iterator[list[Job]]:
    """The jobs with work left, once their images are checked. Other commands are kept out."""
    _require_processes_agree(jobs)
    with contextlib.ExitStack() as locks:
        yield [jobs[number] for number in _claim(jobs, study, locks)]


def _require_processes_agree(jobs: list[Job]) -> None:
    keys = ("data_fingerprint", "photo_only", "recipe")
    own = digest([(str(job), *map(job.record.get, keys)) for job in jobs])
    first = distributed.first_only(lambda: own)()
    with distributed.together():
        if own != first:
            raise SketchrecError("Its data or options differ from rank 0's. Make them the same.")


@distributed.first_only
def _claim(jobs: list[Job], study: Study, locks: contextlib.ExitStack) -> list[int]:
    """Check and lock the jobs' folders. Returns the positions of the jobs that are not finished."""
    for job in jobs:
        _require_its_training(job)
    for record in {job.name: job.record for job in jobs}.values():
        study.require_compatible(record)
    begun = {run.folder.parent.name for run in study.runs() if run.started}
    for job in jobs:
        if job.name not in begun:
            job.method.check_new_run()
    locks.enter_context(study.reserve([job.run for job in jobs]))
    for job in jobs:
        if job.run.finished:
            say(f"{job}: already finished")
    left = [job for job in jobs if not job.run.finished]
    for store in dict.fromkeys(job.store for job in left):
        require_sound([job.fold for job in left if job.store is store], store)
    for job in {job.name: job for job in left if not job.run.started}.values():
        require_working_face_model(job.method, job.fold.train, job.store.crops)
    return [number for number, job in enumerate(jobs) if not job.run.finished]


def _require_its_training(job: Job) -> None:
    """Refuse a row that says "the same training" of a training that was deleted."""
    if not job.trained_in or job.trained_in.started or not job.run.started:
        return
    if job.record["notes"][-1] in job.run.read_config().get("notes", []):
        raise SketchrecError(
            f"{job.run.folder} scores an earlier training, which is no longer in "
            f"{job.trained_in.folder}. Delete it too, or choose another --name or --out."
        )


@distributed.first_only
def start_run(job: Job, jobs: list[Job], plan: Plan, study: Study, hardware: Hardware) -> None:
    """Write a new run's config.json, config.toml and files.csv, and note where it runs."""
    run, fold = job.run, job.fold
    if not run.started:
        record = job.record | {"fold": fold.number, "counts": fold.counts._asdict()}
        record["alignment"] = records.count_alignments(samples_of([fold]), job.store)
        with study.lock():  # another process may have started a rival run since the first check
            study.require_compatible(record, own=[other.run for other in jobs])
            run.write_config(record)
        records.write_file_list(run.files, fold, job.setting.root, job.store)
        write_output(run.toml, plan.as_toml(job.name, job.method, fold.number).encode())
    run.note_environment(str(hardware))
