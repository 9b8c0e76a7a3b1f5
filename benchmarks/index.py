"""Indexing LFW photos against two peers' detect-and-embed, and rechecking an unchanged folder.

DLIB_PYTHON names another interpreter that has dlib, pillow and face_recognition_models.
OPENCV_PYTHON names one that has opencv-python 4, and YUNET is face_detection_yunet_2023mar.onnx.
SKETCHREC_MODEL names a model to time in place of the ready-made ones.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import COMPARED, Cost, compared, measure, time_command
from benchmarks.published import CORES
from sketchrec import Index, Model
from sketchrec.data.files import images, walk
from sketchrec.face_models import fetch
from sketchrec.indexing.sources import CLOCK_TICK
from sketchrec.matching.named_models import READY_MADE
from sketchrec.reporting.formats import Table

PHOTOS, RECHECKED = 500, 20_000
ROUNDS = 3  # the sides take turns, and the best of each counts: a shared CPU's speed drifts


def main(data: Path) -> Table:
    originals = images(walk(data / "lfw"))[:PHOTOS]
    models = [own] if (own := os.environ.get("SKETCHREC_MODEL")) else list(READY_MADE)
    peers = {"dlib": ["dlib"]}
    if yunet := os.environ.get("YUNET"):
        peers["OpenCV's YuNet and SFace"] = ["opencv", yunet, str(fetch("sface"))]
    costs: dict[str, list[Cost]] = {name: [] for name in (*models, *peers)}
    faces = {}
    with tempfile.TemporaryDirectory() as scratch:
        photos, index = _copy(originals, Path(scratch, "photos"), PHOTOS), Path(scratch, "index")
        for _ in range(ROUNDS):
            for model in models:
                costs[model].append(measure(_index, model, photos, index))
            faces["sketchrec"] = Index(index).update().faces
            for name, arguments in peers.items():
                cost, faces[name] = _peer(photos, *arguments)
                costs[name].append(cost)
        rows = [
            compared(f"{PHOTOS} photos, with {model}", min(costs[model]), peer, min(costs[peer]))
            for peer in peers
            for model in models
        ]

        # Copies need no embedding, so the large index is quick to make. A recheck costs the same.
        shutil.rmtree(photos)
        _copy(originals, photos, RECHECKED)
        time.sleep(CLOCK_TICK)
        for work in ("take in {:,} copies of them", "recheck {:,} unchanged photos"):
            cost = time_command("-m", "sketchrec", "index", "--out", index, photos)
            rows.append(compared(work.format(RECHECKED) + ", from the shell", cost))
    note = (
        f"The best of {ROUNDS} turns, once the networks are loaded. A peer has a process on each "
        "core, embeds only the largest face of a photo, and stores nothing. Faces embedded: "
        + ", ".join(f"{count} by {name}" for name, count in faces.items())
    )
    return Table("Indexing LFW photos", COMPARED, rows, note + ".")


def _copy(originals: list[Path], folder: Path, count: int) -> Path:
    folder.mkdir()
    for number in range(count):
        shutil.copyfile(originals[number % len(originals)], folder / f"{number:05}.jpg")
    return folder


def _index(name: str, photos: Path, out: Path) -> float:
    shutil.rmtree(out, ignore_errors=True)
    model = Model(name, "cpu")
    model.embed(min(photos.iterdir()), "photo")
    start = time.perf_counter()
    Index(out, model).update(photos)
    return time.perf_counter() - start


def _peer(photos: Path, peer: str, *models: str) -> tuple[Cost, int]:
    """Its cost, and the number of faces that it embedded."""
    python = os.environ.get(f"{peer.upper()}_PYTHON", sys.executable)
    script = Path(__file__).with_name("peer_index.py")
    command = [python, str(script), peer, str(photos), str(CORES), *models]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    seconds, faces, memory = map(float, subprocess.check_output(command, env=one_thread).split())
    return Cost(seconds, memory / 1e9), int(faces)
