"""A model applied to a fold's test people."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from torch import nn

from sketchrec.data.image_formats import UnreadableImageError
from sketchrec.data.samples import Fold, Sample, relative_name
from sketchrec.evaluation.metrics import ssim
from sketchrec.evaluation.scores import Scores
from sketchrec.faces.store import FaceStore
from sketchrec.methods.matcher import Matcher, synthesize

SYNTHESIS_BATCH = 16


def score_fold(
    matcher: Matcher, generator: nn.Module | None, fold: Fold, root: Path, store: FaceStore
) -> Scores:
    """With a `generator`, its photos are measured too."""
    columns = sorted({column for probe in fold.probes for column in probe.all_groups})
    groups = [[probe.all_groups.get(column, "") for column in columns] for probe in fold.probes]
    similarity, of_source = (
        _synthesis_quality(generator, fold, store) if generator is not None else (None, None)
    )
    return Scores(
        scores=matcher.score(fold.probes, fold.gallery, store.crops).numpy(),
        probe_identity=np.array([sample.identity for sample in fold.probes]),
        gallery_identity=np.array([sample.identity for sample in fold.gallery]),
        probe_path=np.array([relative_name(sample, root) for sample in fold.probes]),
        gallery_path=np.array([relative_name(sample, root) for sample in fold.gallery]),
        distractor=np.arange(len(fold.gallery)) >= len(fold.enrolled),
        group_columns=np.array(columns, dtype=str),
        probe_groups=np.array(groups, dtype=str),
        ssim=similarity,
        ssim_of_source=of_source,
    )


def _synthesis_quality(
    generator: nn.Module, fold: Fold, store: FaceStore
) -> tuple[np.ndarray, np.ndarray]:
    """Each probe's SSIM, and whether that is against the photo that it was drawn from."""
    photos = true_photos(fold, store)
    fakes = synthesize_probes(generator, fold.probes, store)
    values = [ssim(fake, store.crop(photo)) for fake, photo in zip(fakes, photos, strict=True)]
    of_source = [photo.path == p.drawn_from for photo, p in zip(photos, fold.probes, strict=True)]
    return np.array(values), np.array(of_source)


def synthesize_probes(
    generator: nn.Module, probes: Sequence[Sample], store: FaceStore
) -> Iterator[np.ndarray]:
    """A photo for each probe, uint8 (size, size, 3)."""
    for start in range(0, len(probes), SYNTHESIS_BATCH):
        crops = store.crops(probes[start : start + SYNTHESIS_BATCH])
        yield from synthesize(generator, crops).permute(0, 2, 3, 1).numpy()


def true_photos(fold: Fold, store: FaceStore) -> list[Sample]:
    """For each probe, the photo that it was drawn from, or else a gallery photo of its person."""
    enrolled = {photo.path: photo for photo in fold.enrolled}
    mates = {photo.identity: photo for photo in fold.enrolled}
    return [_source_photo(probe, enrolled, store) or mates[probe.identity] for probe in fold.probes]


def _source_photo(probe: Sample, enrolled: dict[Path, Sample], store: FaceStore) -> Sample | None:
    if probe.drawn_from is None:
        return None
    photo = enrolled.get(probe.drawn_from) or Sample(probe.drawn_from, probe.identity, "photo")
    try:
        store.crop(photo)
    except UnreadableImageError:  # it is no part of the fold, so nothing has checked it
        return None
    return photo
