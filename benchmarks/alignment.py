"""Reading, detecting and aligning, against facenet-pytorch's MTCNN called image by image."""

import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from PIL import Image

from benchmarks.facenet_peer import create_facenet_mtcnn
from benchmarks.measure import COMPARED, compared, measure
from sketchrec.data.files import images, walk
from sketchrec.reporting.formats import Table

SMALL_IMAGES, LARGE_IMAGES = 256, 6
LARGE = (4000, 3000)

Counter = Callable[[Sequence[Path]], int]  # aligns the files, and counts those with a face


def main(data: Path) -> Table:
    rows = []
    photos, sketches = (images(walk(data / part)) for part in ("lfw", "FS2K/sketch/sketch1"))
    with tempfile.TemporaryDirectory() as scratch:
        large = [_enlarged(path, Path(scratch)) for path in _spread(photos, LARGE_IMAGES)]
        for name, paths in {
            "photos of 250 px": _spread(photos, SMALL_IMAGES),
            "sketches of 250 px": _spread(sketches, SMALL_IMAGES),
            "photos of 12 megapixels": large,
        }.items():
            counts = Path(scratch, "ours"), Path(scratch, "peer")
            ours = measure(_time, _ours, paths, counts[0])
            peer = measure(_time, _peer, paths, counts[1])
            row = compared(f"{len(paths)} {name}", ours, "facenet-pytorch", peer)
            rows.append([*row, ", ".join(count.read_text() for count in counts)])
    title = "Reading, detecting and cutting a 160 px crop, once warm"
    note = "The peer is facenet-pytorch's MTCNN with its defaults, called image by image."
    return Table(title, [*COMPARED, "faces found by each"], rows, note)


def _spread(paths: list[Path], count: int) -> list[Path]:
    return paths[:: max(1, len(paths) // count)][:count]


def _enlarged(path: Path, folder: Path) -> Path:
    page = Image.new("RGB", LARGE, "grey")
    page.paste(Image.open(path).resize((LARGE[1], LARGE[1])), ((LARGE[0] - LARGE[1]) // 2, 0))
    page.save(folder / path.name, quality=92)
    return folder / path.name


def _time(make: Callable[[], Counter], paths: list[Path], count_file: Path) -> float:
    count_faces = make()
    count_faces(paths[: max(1, len(paths) // 16)])  # to warm up
    start = time.perf_counter()
    found = count_faces(paths)
    seconds = time.perf_counter() - start
    count_file.write_text(str(found))
    return seconds


def _ours() -> Counter:
    from sketchrec.faces.batch import Aligned, align_images

    return lambda paths: sum(
        isinstance(result, Aligned) and result.face.source != "assumed"
        for result in align_images(paths, 160, 0.1)  # the size of the peer's crops
    )


def _peer() -> Counter:
    mtcnn = create_facenet_mtcnn()
    return lambda paths: sum(mtcnn(Image.open(path).convert("RGB")) is not None for path in paths)
