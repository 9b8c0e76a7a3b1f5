"""What a run records of its data."""

import contextlib
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sketchrec.config import DataConfig
from sketchrec.data.samples import Fold, Sample, Setting, identities, relative_name
from sketchrec.errors import SketchrecError
from sketchrec.faces.store import FaceStore
from sketchrec.methods.base import Method
from sketchrec.runs.run import Run
from sketchrec.runtime.outputs import write_output
from sketchrec.runtime.storage import csv_bytes, digest

SOURCES = ("detected", "recovered", "given", "assumed")


def describe_data(data: DataConfig, setting: Setting, store: FaceStore) -> dict[str, Any]:
    """The part of config.json that all of a study's runs share."""
    return {
        "setting": {
            "name": setting.name,
            "from_paper": setting.from_paper,
            "paper_protocol": setting.from_paper and not setting.deviations,
            "deviations": setting.deviations,
            "notes": setting.notes,
        },
        "data": {name: str(v) if isinstance(v, Path) else v for name, v in asdict(data).items()},
        # Over all folds, so that one added later is held to the same data.
        "data_fingerprint": digest([_fingerprint(fold, store) for fold in setting.folds]),
    }


def describe_photo_only(samples: list[Sample], store: FaceStore) -> dict[str, Any]:
    """The people whom a method learns from beside the setting's own."""
    count = len(identities(samples)) or "none"
    return {
        "photo_only": digest([(sample.identity, store.digest(sample)) for sample in samples]),
        "notes": [f"learns from {count} of LFW's photo-only people."],
    }


def describe_saved_model(path: Path, method: Method, data: DataConfig) -> list[str]:
    """Notes on what a model was trained on. Its run's record tells, if that lies beside it."""
    run = Run(path.parent)
    with contextlib.suppress(OSError, SketchrecError):
        record = run.read_config()
        if path.name == run.model.name and record["method"] == method.name:
            origin = f"fold {record['fold']} of {record['setting']['name']}"
            own = f"a saved model from {origin}, scored without further training."
            return [own, *record.get("notes", [])]
    notes = ["a saved model, scored without further training."]
    if method.extra_people(data) is not None:
        notes.append("may have learnt from LFW's photo-only people.")
    return notes


def _fingerprint(fold: Fold, store: FaceStore) -> str:
    """Of the files' content, labels and roles; not of their paths, so the data may move."""
    return digest(
        [
            (role, s.identity, s.modality, store.digest(s), s.landmarks, s.groups)
            for role, s in fold.roles()
        ]
    )


def count_alignments(samples: list[Sample], store: FaceStore) -> dict[str, dict[str, int]]:
    """How the faces were found, for sketches and for photos."""
    counts = Counter((sample.modality, store.face(sample).source) for sample in samples)
    return {kind: {how: counts[kind, how] for how in SOURCES} for kind in ("sketch", "photo")}


def write_file_list(path: Path, fold: Fold, root: Path, store: FaceStore) -> None:
    rows = (
        (
            relative_name(s, root),
            s.identity,
            s.modality,
            role,
            store.digest(s),
            store.face(s).source,
        )
        for role, s in fold.roles()
    )
    header = ("path", "identity", "modality", "role", "sha256", "alignment")
    write_output(path, csv_bytes(header, rows), sync=True)
