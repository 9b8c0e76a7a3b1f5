"""Train the ready-made models on the open data, and write them into the package.

    python make_ready_made.py --data DIR

Finished training is not repeated, so running it again only compresses and calibrates again.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import tyro

import sketchrec
from sketchrec.config import DataConfig
from sketchrec.data.loading import load_setting
from sketchrec.data.samples import Fold, Setting
from sketchrec.evaluation.scores import Scores
from sketchrec.faces.store import FaceStore
from sketchrec.matching.calibration import calibrate
from sketchrec.matching.model_file import (
    FINGERPRINT,
    SavedModel,
    compressed,
    load_model,
    save_model,
)
from sketchrec.matching.named_models import READY_MADE
from sketchrec.matching.scoring import score_fold
from sketchrec.methods.plus.recogniser import WhitenedMatcher

OPTIONS: dict[str, dict[str, Any]] = {
    "fusion": {"schedule": 900, "viewed_share": 1},
    "plus": {"schedule": 600, "without": ["generator"]},
}
DATASETS = ("fs2k", "cuhk", "cavi")
RANKS = {"fusion": 128, "plus": 64}
MOST_BYTES = 5_000_000


def main(
    data: Path = Path("data"),
    out: Path = Path("runs/open"),
    method: tuple[str, ...] = tuple(READY_MADE),
) -> None:
    setting = load_setting(DataConfig("open", data=data))
    for name in method:
        sketchrec.train(
            setting="open", data=data, out=out, preset="small", method=name, **OPTIONS[name]
        )
        model = load_model(out / name / "fold1" / "model.safetensors")
        if isinstance(model.matcher, WhitenedMatcher):
            make_whitening_low_rank(model.matcher)
        # Fingerprints are made from faces, so they stay out of the package.
        marks = {mark for mark in model.trained_on if not mark.startswith(FINGERPRINT)}
        model = compressed(replace(model, trained_on=marks), RANKS[name])
        scores = [score_dataset(model, setting, dataset) for dataset in DATASETS]
        save_model(READY_MADE[name], replace(model, calibration=calibrate(*scores)))
        load_model(READY_MADE[name])  # it checks that the file gives the same embeddings
    if (size := sum(p.stat().st_size for p in READY_MADE.values() if p.exists())) > MOST_BYTES:
        raise SystemExit(f"The models take {size:,} bytes, and the limit is {MOST_BYTES:,}.")


def make_whitening_low_rank(matcher: WhitenedMatcher) -> None:
    """Turn each matrix into the symmetric one that gives the same cosines: nearly the identity."""
    for matrix in matcher.whitenings.buffers():
        axes, gains, _ = torch.linalg.svd(matrix)
        matrix.copy_(axes * (gains / gains.median()) @ axes.T)


def score_dataset(model: SavedModel, setting: Setting, dataset: str) -> Scores:
    """A dataset's sketches against its own photos, since the others are too easy to reject."""
    [fold], store = setting.folds, FaceStore(model.method.size, model.method.crop_margin)
    probes, enrolled = (
        [sample for sample in side if sample.identity.startswith(dataset)]
        for side in (fold.probes, fold.enrolled)
    )
    return score_fold(model.matcher, None, Fold(1, [], probes, enrolled, []), setting.root, store)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
