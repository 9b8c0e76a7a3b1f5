"""Every metric of 1,500 probes x 100,000 photos, and a smaller matrix against scikit-learn."""

import contextlib
import io
import json
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.measure import COMPARED, compared, measure
from sketchrec.reporting.formats import Table

PROBES, PHOTOS, PEER_PHOTOS = 1500, 100_000, 20_000


def write_scores(path: Path, photos: int) -> float:
    scores = np.random.default_rng(0).standard_normal((PROBES, photos), dtype=np.float32)
    scores[range(PROBES), range(PROBES)] += 4
    np.savez(path, scores=scores, probe_identity=range(PROBES), gallery_identity=range(photos))
    return 0


def ours(*options: str) -> float:
    """The whole command, with its imports, and with an interval for each figure."""
    start = time.perf_counter()
    from sketchrec.cli import main as sketchrec

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        sketchrec(["evaluate", "--json", *options])
    seconds, found = time.perf_counter() - start, json.loads(printed.getvalue())
    print(f"  sketchrec: VAL at 0.1% {found['val']['0.001']['mean']:.4f}")
    return seconds


def scikit_learn(path: Path) -> float:
    """The ROC alone: no ranks, open set or intervals, and its import is not timed."""
    from sklearn.metrics import roc_curve  # type: ignore[import-untyped]

    start = time.perf_counter()
    with np.load(path) as saved:
        same = np.equal.outer(saved["probe_identity"], saved["gallery_identity"])
        far, val, _ = roc_curve(same.ravel(), saved["scores"].ravel())
    seconds = time.perf_counter() - start
    print(f"  scikit-learn: VAL at 0.1% {val[far <= 0.001].max():.4f}")
    return seconds


def main(data: Path) -> Table:
    """The scores are random, so `data` is not read."""
    with tempfile.TemporaryDirectory() as folder:
        path, study = Path(folder, "scores.npz"), str(Path(folder, "study"))
        measure(write_scores, path, PEER_PHOTOS)  # apart: a child inherits its parent's peak memory
        cost, peer = measure(ours, "--scores", str(path)), measure(scikit_learn, path)
        work = f"evaluate --scores, {PEER_PHOTOS:,} photos"
        rows = [compared(work, cost, "scikit-learn's ROC alone", peer)]

        measure(write_scores, path, PHOTOS)
        commands = {"--scores --out": ("--scores", str(path), "--out", study), "RUN": (study,)}
        for name, options in commands.items():
            work = f"evaluate {name}, {PHOTOS:,} photos, with the report"
            rows.append(compared(work, measure(ours, *options)))
    title = f"Every metric and its interval, for {PROBES:,} probes with random scores"
    return Table(title, COMPARED, rows)
