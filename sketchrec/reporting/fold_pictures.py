"""The files of a fold that need its model and its faces.

They are written when the fold is scored, so that the report can be drawn again without the data.
"""

import itertools
from dataclasses import replace

import numpy as np
from PIL import Image
from torch import nn

from sketchrec.data.samples import Fold
from sketchrec.evaluation.scores import Scores
from sketchrec.faces.face import Face
from sketchrec.faces.store import FaceStore
from sketchrec.matching.pictures import save_picture
from sketchrec.matching.scoring import synthesize_probes, true_photos
from sketchrec.reporting.grids import Grid
from sketchrec.reporting.pages import embed, render
from sketchrec.reporting.strips import draw_miss, draw_strips
from sketchrec.runs.probes import Outcome, misses, write_probes
from sketchrec.runs.run import Run
from sketchrec.runtime.outputs import write_output

GRID_PEOPLE = 10


def write_pictures(
    run: Run, generator: nn.Module | None, fold: Fold, scores: Scores, store: FaceStore
) -> None:
    gallery = fold.gallery

    def views(probe: int) -> dict[str, np.ndarray]:
        crops = {"sketch": store.crop(fold.probes[probe])}
        if generator is not None:
            (crops["synthesized"],) = synthesize_probes(generator, [fold.probes[probe]], store)
        return crops

    def photo(column: int) -> np.ndarray:
        return store.crop(gallery[column])

    def faces(outcome: Outcome) -> tuple[Face, Face]:
        return store.face(fold.probes[outcome.probe]), store.face(gallery[outcome.first])

    write_probes(run.probes, scores, faces)
    write_output(run.strips, draw_strips(scores, views, photo))
    missed = [
        (miss, faces(miss)[0], embed(draw_miss(miss, store.crop(fold.probes[miss.probe]), photo)))
        for miss in misses(scores)
    ]
    title = f"{run.folder.parent.name}, fold {fold.number}"
    write_output(run.misses, render("misses.html", title=title, scores=scores, misses=missed))
    if generator is not None:
        fold_grid(generator, fold, store).write(run.grid)
        _write_synthesized(run, generator, fold, store)


def _write_synthesized(run: Run, generator: nn.Module, fold: Fold, store: FaceStore) -> None:
    """Each probe's synthesized photo and its true photo, under the probe's number."""
    fakes = synthesize_probes(generator, fold.probes, store)
    for number, fake, photo in zip(itertools.count(1), fakes, true_photos(fold, store)):
        name = f"{number:05}.png"
        save_picture(run.fake_photos / name, Image.fromarray(fake), "Synthesized from a sketch.")
        save_picture(run.real_photos / name, Image.fromarray(store.crop(photo)), "A real photo.")


def fold_grid(generator: nn.Module, fold: Fold, store: FaceStore) -> Grid:
    """Rows of photo, synthesized photo and sketch, for evenly spaced test people."""
    people = list({probe.identity: probe for probe in fold.probes}.values())
    probes = people[:: max(1, len(people) // GRID_PEOPLE)][:GRID_PEOPLE]
    photos = list(map(store.crop, true_photos(replace(fold, probes=probes), store)))
    fakes = list(synthesize_probes(generator, probes, store))
    return Grid(("photo", "synthesized", "sketch"), [photos, fakes, list(map(store.crop, probes))])
