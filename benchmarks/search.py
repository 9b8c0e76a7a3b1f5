"""The top 10 of a million 512-d embeddings, against IndexFlatIP (pip install faiss-cpu).

Then a search by person among 100,000 photos, with a filter and without.
"""

import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks.measure import COMPARED, Cost, compared, measure
from sketchrec import Index
from sketchrec.indexing.catalogue import Content, Face, Label, Photo, writing
from sketchrec.indexing.nearest import quantise
from sketchrec.indexing.rows import THUMBNAIL_BYTES, Rows
from sketchrec.reporting.formats import Table

PHOTOS, DIMENSIONS, TOP, CHUNK = 1_000_000, 512, 10, 50_000
NAMED_PHOTOS, PHOTOS_A_PERSON = 100_000, 4
REPEATS = {1: 21, 100: 5}  # for each number of queries


def main(data: Path) -> Table:
    rows, same = [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        measure(_build, folder / "index", PHOTOS)
        for count in REPEATS:
            ours, peer = (measure(side, folder, count) for side in (_ours, _faiss))
            work = f"{count} {'query' if count == 1 else 'queries'} in {PHOTOS:,}"
            rows.append(compared(work, ours, f"faiss {version('faiss-cpu')}", peer))
            same += list((np.load(folder / "ours.npy") == np.load(folder / "faiss.npy")).all(1))
        measure(_build, folder / "named", NAMED_PHOTOS)
        rows += _compare_filters(folder / "named")
    note = (
        "Medians once warm, on random unit vectors. The peer is IndexFlatIP, which gave the same "
        f"photos in the same order for {sum(same)} of {len(same)} queries. "
        "Our memory counts the mapped pages."
    )
    return Table(f"The top {TOP} among {DIMENSIONS}-d embeddings", COMPARED, rows, note)


def _units(count: int, seed: int) -> np.ndarray:
    vectors = np.random.default_rng(seed).standard_normal((count, DIMENSIONS), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _build(folder: Path, count: int) -> float:
    """A real index, whose photos are named by their row. Its thumbnails are blank."""
    with writing(folder) as catalogue:
        for start in range(0, count, CHUNK):
            vectors, names = _units(CHUNK, start), [str(n) for n in range(start, start + CHUNK)]
            photos = {name: Photo(name) for name in names}
            faces = [Face(int(name), name) for name in names]
            blank = np.zeros((CHUNK, THUMBNAIL_BYTES), np.uint8)
            rows = Rows(vectors, *quantise(vectors), blank)
            catalogue.add(photos, dict.fromkeys(names, Content()), faces, rows)
            os.truncate(folder / "thumbnails.bin", 0)
    os.truncate(folder / "thumbnails.bin", count * THUMBNAIL_BYTES)  # zeros that take no space
    return 0


def _compare_filters(folder: Path) -> Iterator[list[str]]:
    """The conditions take turns, so that no search can reuse the one before."""
    labels = {}
    for photo in range(NAMED_PHOTOS):
        person = photo // PHOTOS_A_PERSON
        columns = json.dumps({"sex": "fm"[person % 2], "age": str(person % 83)})
        labels[str(photo)] = [Label(f"person {person}", columns, place=0)]
    with writing(folder) as catalogue:
        catalogue.set_labels(labels)
    index = Index(folder)
    filters: dict[str, list[list[str]]] = {
        "no filter": [[], []],
        "a quarter pass a filter": [["sex=f", "age<40"], ["sex=m", "age<40"]],
        "nearly all pass a filter": [["age>0"], ["age>1"]],
        "one person passes a filter": [["identity=person 7"], ["identity=person 8"]],
    }
    for name, turns in filters.items():
        seconds = []
        for repeat in range(REPEATS[1]):
            query, start = _units(1, repeat), time.perf_counter()
            index.nearest(query, TOP, turns[repeat % 2])
            seconds.append(time.perf_counter() - start)
        yield compared(f"1 query in {NAMED_PHOTOS:,}, {name}", Cost(statistics.median(seconds)))


def _ours(folder: Path, count: int) -> float:
    index = Index(folder / "index")

    def search(queries: np.ndarray) -> np.ndarray:
        return np.array([[int(c.path) for c in found] for found in index.nearest(queries, TOP)])

    return _median_seconds(search, count, folder / "ours.npy")


def _faiss(folder: Path, count: int) -> float:
    import faiss

    index = faiss.IndexFlatIP(DIMENSIONS)
    for vectors in _stored(folder / "index" / "embeddings.bin"):
        index.add(vectors)
    return _median_seconds(lambda q: index.search(q, TOP)[1], count, folder / "faiss.npy")


def _stored(path: Path) -> Iterator[np.ndarray]:
    with path.open("rb") as file:
        for _ in range(0, PHOTOS, CHUNK):
            yield np.fromfile(file, np.float32, CHUNK * DIMENSIONS).reshape(CHUNK, DIMENSIONS)


def _median_seconds(search: Callable[[np.ndarray], np.ndarray], count: int, keep: Path) -> float:
    """Once warm, with new queries each time."""
    search(_units(count, 1))
    seconds, found = [], []
    for repeat in range(REPEATS[count]):
        queries, start = _units(count, 2 + repeat), time.perf_counter()
        found.append(search(queries))
        seconds.append(time.perf_counter() - start)
    np.save(keep, np.concatenate(found))
    return statistics.median(seconds)
