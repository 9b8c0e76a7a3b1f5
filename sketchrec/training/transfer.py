"""Score a trained model on any setting whose test people it has not seen."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from sketchrec.config import DataConfig
from sketchrec.data.loading import load_setting, select_folds
from sketchrec.data.samples import samples_of
from sketchrec.errors import SketchrecError
from sketchrec.faces.checks import require_sound
from sketchrec.faces.store import FaceStore
from sketchrec.matching.model_file import load_model
from sketchrec.matching.named_models import READY_MADE
from sketchrec.matching.scoring import score_fold
from sketchrec.reporting.fold_pictures import write_pictures
from sketchrec.runs.evaluated import Evaluated
from sketchrec.runs.records import count_alignments, describe_data, describe_saved_model
from sketchrec.runs.run import environment
from sketchrec.runtime.device import Hardware
from sketchrec.runtime.storage import file_digest


def evaluate_model(
    path: Path,
    data: DataConfig,
    numbers: tuple[int, ...],
    hardware: Hardware,
    name: str | None = None,
) -> list[Evaluated]:
    path = READY_MADE.get(str(path).lower(), path)
    model = load_model(path)
    method = model.method
    setting = load_setting(data)
    folds = [replace(fold, train=[]) for fold in select_folds(setting, numbers)]
    store = FaceStore(method.size, method.crop_margin)
    require_sound(folds, store)
    for fold in folds:
        if seen := model.seen_people(samples_of([fold]), store):
            raise SketchrecError(
                f"{path} was trained on {len(seen):,} of the people in fold {fold.number}'s probes "
                f"or gallery, such as {min(seen)} ({seen[min(seen)]}). "
                "Choose the model's own fold with --folds, or other people."
            )

    matcher = hardware.place(model.matcher)
    shared = {
        # Not the method's own name, which in a study means that it was trained on these folds.
        "name": name or f"{method.name}-transfer",
        **method.describe(),
        **describe_data(data, setting, store),
        "environments": [environment(str(hardware))],
        "source": file_digest(path),
        "notes": describe_saved_model(path, method, data),
    }
    evaluated = []
    for fold in folds:
        record = {"fold": fold.number, "alignment": count_alignments(samples_of([fold]), store)}
        scores = score_fold(matcher, matcher.generator, fold, setting.root, store)
        pictures = partial(
            write_pictures, generator=matcher.generator, fold=fold, scores=scores, store=store
        )
        evaluated.append(Evaluated(shared | record, scores, pictures))
    return evaluated
