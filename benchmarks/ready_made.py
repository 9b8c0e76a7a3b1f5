"""The model card's table: the ready-made models on the people who were kept out of them.

Beside them stand untrained SFace, and `fusion` as trained on each setting alone.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measure import trained_model
from make_ready_made import DATASETS, score_dataset
from sketchrec.config import DataConfig
from sketchrec.data.loading import load_setting
from sketchrec.evaluation.scores import Scores
from sketchrec.matching.named_models import find_model
from sketchrec.reporting.formats import Table

MODELS = ("fusion", "plus", "sface")
ALONE = {"fs2k": ("fs2k", "fs2k-cross"), "cuhk": (), "cavi": ("cavi",)}
SETTINGS = [setting for settings in ALONE.values() for setting in settings]


def main(data: Path) -> Table:
    files = {name: trained_model(name, "fusion") for name in SETTINGS}
    models = {name: find_model(files.get(name, name)).load() for name in (*MODELS, *SETTINGS)}
    setting, rows = load_setting(DataConfig("open", data=data)), []
    for dataset in DATASETS:
        scores = {n: score_dataset(models[n], setting, dataset) for n in (*MODELS, *ALONE[dataset])}
        ranks = {name: own.ranks() for name, own in scores.items()}
        gallery = len(scores["fusion"].gallery_identity)
        for kind, group, chosen in _groups(scores["fusion"]):
            found = {name: f"{100 * (own[chosen] == 1).mean():.0f}" for name, own in ranks.items()}
            rates = (found.get(name, "") for name in models)
            rows.append([f"{dataset}, {kind}", group, str(chosen.sum()), str(gallery), *rates])
    names = ["fusion", "plus", "untrained SFace", *(f"fusion from {name}" for name in SETTINGS)]
    header = ["drawings", "group", "sketches", "gallery", *names]
    return Table("Rank-1 in % on the people kept out", header, rows)


def _groups(scores: Scores) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each kind of drawing, and then each group within it, with its probes as a mask."""
    columns = dict(zip(scores.group_columns, scores.probe_groups.T, strict=True))
    kinds = columns.pop("drawing")
    for kind in np.unique(kinds):
        yield kind, "all", kinds == kind
        for column, values in columns.items():
            for value in sorted(set(values[kinds == kind]) - {""}):
                yield kind, f"{column}: {value}", (kinds == kind) & (values == value)
