import csv
import functools
from pathlib import Path

import numpy as np
from PIL import Image

from sketchrec.data.demo.people import draw_person
from sketchrec.faces.detect import find_faces
from sketchrec.methods.trainer import Trainer

TINY = ["--preset", "demo", "--size", "48", "--pairs", "4", "--device", "cpu"]
LANDMARKS = [f"{axis}{point}" for point in range(1, 6) for axis in "xy"]

picture = functools.cache(draw_person)


def find_face(image, known=None):
    return find_faces([image], [known])[0]


def write_people(folder, count, first=0):
    """A manifest of drawn people, with their landmarks."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = [["path", "identity", "modality", *LANDMARKS]]
    for person in range(first, first + count):
        for modality in ("sketch", "photo"):
            image, landmarks = picture(person, modality)
            name = f"{person:03}-{modality}.png"
            image.save(folder / name)
            rows.append([name, f"{person:03}", modality, *np.ravel(landmarks).round(2)])
    return write_rows(folder / "faces.csv", rows)


def with_other_test_people(run):
    """A copy of the sixteen people's manifest, in which that run's test images are darker."""
    manifest = write_people(Path("changed"), 16)
    for row in read_rows(run / "files.csv"):
        if row["role"] == "test":
            path = manifest.with_name(row["path"])
            Image.open(path).point(lambda value: value // 2).save(path)
    return manifest


def write_rows(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def read_rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def scores_of(run):
    with np.load(run / "scores.npz") as saved:
        return saved["scores"]


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


def before_step(monkeypatch, number, action):
    """Calls `action(trainer)` at the start of that step, counted from 1."""
    step, calls = Trainer.step, iter(range(1, 1000))

    def hooked(trainer, *arguments):
        if next(calls) == number:
            action(trainer)
        return step(trainer, *arguments)

    monkeypatch.setattr(Trainer, "step", hooked)


def assert_same_run(first, second):
    assert np.array_equal(scores_of(first), scores_of(second))
    for name in ("log.jsonl", "model.safetensors"):
        assert (first / name).read_bytes() == (second / name).read_bytes()
    assert {p.name for p in first.rglob("*")} == {p.name for p in second.rglob("*")}
