"""The demo's people, drawn once and kept in the cache."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from sketchrec.data.demo import drawing, geometry
from sketchrec.data.samples import Landmarks, Modality, Sample
from sketchrec.runtime.storage import cache_folder, digest, file_digest, write_json, write_png

DRAWN, BYSTANDERS = 120, 60


def draw_person(number: int, modality: Modality, take: int = 0) -> tuple[Image.Image, Landmarks]:
    """A picture of one person, and its landmarks. Another `take` has another pose and light."""
    traits = np.random.default_rng(number).uniform(-1, 1, len(geometry.TRAITS))
    rng = np.random.default_rng([number, modality == "sketch", take, 1])
    if modality == "sketch":  # an artist exaggerates what is unusual, and misjudges a little
        face = geometry.build(1.1 * traits + rng.normal(0, 0.15, len(traits)))
        canvas = drawing.draw_sketch(face, rng)
    else:
        face = geometry.build(traits)
        canvas = drawing.paint_portrait(face, rng)
    return canvas.image.reduce(drawing.OVERSAMPLING), tuple(canvas.pixels(face.landmarks, scale=1))


def demo_folder() -> Path:
    """Named after the code that draws, so that a change to it cannot meet stale pictures."""
    code = [file_digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))]
    return cache_folder() / f"demo-{digest(code)[:8]}"


def draw_demo() -> tuple[list[Sample], list[Sample]]:
    """The sketches and photos of the drawn people, and the bystanders' photos."""
    folder = demo_folder()
    modalities: tuple[Modality, ...] = ("sketch", "photo")
    drawn = [_sample(folder, n, modality) for n in range(DRAWN) for modality in modalities]
    return drawn, [_sample(folder, DRAWN + n, "photo") for n in range(BYSTANDERS)]


def _sample(folder: Path, number: int, modality: Modality) -> Sample:
    path = folder / f"{number:03}-{modality}.png"
    known = path.with_suffix(".json")
    try:
        spare = tuple((x, y) for x, y in json.loads(known.read_bytes()))
        with Image.open(path, formats=["PNG"]) as drawn:
            drawn.verify()  # by the checksums that a PNG holds
    except (OSError, ValueError, TypeError, SyntaxError):  # fmt: skip
        # It is not drawn yet, or is damaged.
        image, spare = draw_person(number, modality)
        write_png(path, image)
        write_json(known, spare)
    return Sample(path, f"demo/{number:03}", modality, spare_landmarks=spare)
