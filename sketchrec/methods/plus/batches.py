"""The batches of `plus`: two views of each person, a sketch and a photo."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch

from sketchrec.data.augmentations import deform, mirror, mix_identities, pencil, relight, sometimes
from sketchrec.data.batches import normalise, own_share
from sketchrec.data.samples import Sample
from sketchrec.data.training_set import TrainingSet
from sketchrec.methods.plus import GENERATOR_BATCH
from sketchrec.runtime import distributed
from sketchrec.runtime.device import in_fast_layout

PENCILLED = 0.8  # the share of extra people who get a pseudo-sketch; the others keep a photo


@dataclass(frozen=True)
class Views:
    """Images are (N, 3, S, S) in [-1, 1]. Row i of each, as far as it goes, is one person."""

    sketches: torch.Tensor  # for the recogniser: real sketches, then pseudo-sketches
    photos: torch.Tensor  # for the recogniser: other photos of those people, if they have any
    people: torch.Tensor  # their labels
    inputs: torch.Tensor  # for the generator: the first few sketches
    targets: torch.Tensor  # for the generator: the photos that those were drawn from


class ViewBatches:
    """`--pairs` sketched people and as many extra people with pseudo-sketches, all different."""

    def __init__(self, data: TrainingSet, without: tuple[str, ...]) -> None:
        self.data, self.config, self.without = data, data.config, without
        self.sketches: dict[str, list[Sample]] = defaultdict(list)
        self.photos: dict[str, list[Sample]] = defaultdict(list)
        for sample in data.samples:
            kept = self.sketches if sample.modality == "sketch" else self.photos
            kept[sample.identity].append(sample)
        self.people = list(self.photos)
        self.is_sketched = np.array([person in self.sketches for person in self.people])
        # A person with a second photo is drawn twice as often: it shows what stays the same.
        self.weights = np.array([min(len(self.photos[person]), 2) for person in self.people])

        self.sketched = min(self.config.pairs, len(self.sketches))
        self.share = own_share(self.sketched)
        spare = min(self.config.pairs, len(self.people) - self.sketched)
        self.extra = 0 if "stand-ins" in self.without else spare - spare % distributed.world_size()

    def at(self, step: int) -> Views:
        rng = self.data.rng(0, step)
        originals = self._originals(rng)
        crossed = "other-photos" not in self.without
        mates = [self._photo(original, rng, crossed) for original in originals][self.share]
        sources = [self._photo(original, rng, False) for original in originals][self.share]
        originals, sketched = originals[self.share], self.sketched // distributed.world_size()
        generated = min(max(2, GENERATOR_BATCH // distributed.world_size()), sketched)

        sketches, photos = self._images(originals), self._images(mates)
        if self.extra:
            sketches[sketched:] = sometimes(
                PENCILLED, pencil(sketches[sketched:]), sketches[sketched:]
            )
        for_g = torch.cat([sketches[:generated], self._images(sources[:generated])], dim=1)
        inputs, targets = deform(mirror(for_g, self.config.flip), 0.7).chunk(2, dim=1)
        sketches, photos = mirror(sketches, self.config.flip), mirror(photos, self.config.flip)
        if "invention" not in self.without and len(sketches) > generated:
            sketches[generated:], photos[generated:] = mix_identities(
                sketches[generated:], photos[generated:]
            )
        images = (relight(deform(sketches)), relight(deform(photos)), relight(inputs, 0.5), targets)
        sketches, photos, inputs, targets = map(in_fast_layout, images)
        return Views(sketches, photos, self.data.labels(originals), inputs, targets)

    def _originals(self, rng: np.random.Generator) -> list[Sample]:
        """A sketch of each of some people, then a photo of each of some others."""
        sketched = _choose(rng, self.sketched, self.weights * self.is_sketched)
        weights = self.weights.copy()
        weights[sketched] = 0
        sets = [self.sketches[self.people[i]] for i in sketched]
        sets += [self.photos[self.people[i]] for i in _choose(rng, self.extra, weights)]
        return [_any(rng, images) for images in sets]

    def _photo(self, original: Sample, rng: np.random.Generator, other: bool) -> Sample:
        """The photo that `original` is or was drawn from, or another; failing that, any."""
        own, source = self.photos[original.identity], original.drawn_from or original.path
        return _any(rng, [photo for photo in own if (photo.path != source) == other] or own)

    def _images(self, samples: list[Sample]) -> torch.Tensor:
        return normalise(self.data.crops(samples), self.data.device).contiguous()


def _choose(rng: np.random.Generator, count: int, weights: np.ndarray) -> list[int]:
    return (
        list(rng.choice(len(weights), count, replace=False, p=weights / weights.sum()))
        if count
        else []
    )


def _any(rng: np.random.Generator, samples: list[Sample]) -> Sample:
    return samples[rng.integers(len(samples))]
