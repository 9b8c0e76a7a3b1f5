"""Who is in the training set, and the batches of the sketch tower."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from sketchrec.data.augmentations import deform, pencil, relight, sometimes, uniform
from sketchrec.data.batches import normalise, own_share
from sketchrec.data.filters import displace, resize
from sketchrec.data.folds import shuffled
from sketchrec.data.samples import Sample
from sketchrec.data.training_set import TrainingSet
from sketchrec.runtime import distributed
from sketchrec.runtime.device import in_fast_layout, send

HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 120  # of the sketched people
FEWEST_HELD_OUT_SKETCHES = 30  # fewer would give worse weights than the prior does
NEGATIVES = 128  # photos of further people in a batch
UNFILTERED = 0.6  # the share of pseudo-caricatures that skip the pencil filter
EXAGGERATION = 0.06  # in half-widths


class People:
    """The training set by person."""

    def __init__(self, data: TrainingSet) -> None:
        self.sketches: dict[str, list[Sample]] = defaultdict(list)
        self.photos: dict[str, list[Sample]] = defaultdict(list)
        for sample in data.samples:
            kept = self.sketches if sample.modality == "sketch" else self.photos
            kept[sample.identity].append(sample)

    def source(self, sample: Sample) -> Sample | None:
        """The photo that this image is, or was drawn from. A person's only photo counts as that."""
        own, path = self.photos[sample.identity], sample.drawn_from or sample.path
        return own[0] if len(own) == 1 else next((p for p in own if p.path == path), None)

    def mates(self, sample: Sample) -> list[Sample]:
        """The person's other photos. If they have none, the source photo."""
        own, source = self.photos[sample.identity], self.source(sample)
        return [photo for photo in own if photo != source] or own


@dataclass(frozen=True)
class Batch:
    step: int
    images: torch.Tensor  # (N, 3, S, S) in [-1, 1]: real sketches, then pseudo-sketches
    mirrored: torch.Tensor  # (N,): 1 where the image is mirrored, and otherwise 0
    sources: list[Sample]  # the photo that each was drawn from, or else its mate
    mates: list[Sample]  # another photo of each person, where there is one
    negatives: list[Sample]  # photos of further people


class TowerBatches:
    """`--pairs` real sketches and as many pseudo-sketches.

    The `held_out` people stay out until the step `join_step`, when the parts' weights are learnt
    on them. After it they are trained on like all others.
    """

    def __init__(self, method: Any, data: TrainingSet) -> None:
        self.method, self.data = method, data
        self.people = People(data)
        sketched = shuffled(self.people.sketches, *data.seed, "part weights")
        self.held_out = set(sketched[: min(int(HELD_OUT_SHARE * len(sketched)), MOST_HELD_OUT)])
        held_out_sketches = sum(len(self.people.sketches[person]) for person in self.held_out)
        if held_out_sketches < FEWEST_HELD_OUT_SKETCHES:
            self.held_out = set()
        self.steps = method.stage_steps(sum(map(len, self.people.sketches.values())))
        self.join_step = self.steps // 2
        self.count = min(method.pairs, len(sketched))
        self.share = own_share(self.count)

    def at(self, step: int) -> Batch:
        rng, people = self.data.rng(0, step), self.people
        absent = self.held_out if step < self.join_step else set()
        sketched = [own for person, own in people.sketches.items() if person not in absent]
        photographed = [own for person, own in people.photos.items() if person not in absent]
        # A person with more sketches is drawn more often, but not in proportion.
        weights = np.array([len(own) for own in sketched]) ** 0.7
        real = _one_each(rng, sketched, self.count, weights)[self.share]
        to_draw = _one_each(rng, photographed, self.count)[self.share]
        negatives = _one_each(rng, photographed, min(NEGATIVES, len(photographed)))

        samples, rng = real + to_draw, self.data.rng(1, step, distributed.rank())
        mates = [_any(rng, people.mates(sample)) for sample in samples]
        sources = [people.source(s) or mate for s, mate in zip(samples, mates, strict=True)]
        sketches, photos = normalise(self.data.crops(samples), self.data.device).chunk(2)
        has_source = send([people.source(s) is not None for s in real], self.data.device)
        images = torch.cat([sketches, pseudo_sketches(photos.contiguous(), has_source)])

        mirrored = uniform(images, 0, 1) < self.method.flip
        images = torch.where(mirrored, images.flip(-1), images).contiguous()
        strength = self.method.augmentation
        images = in_fast_layout(relight(deform(images, strength), strength))
        return Batch(step, images, mirrored.flatten().long(), sources, mates, negatives)


def pseudo_sketches(photos: torch.Tensor, pencilled: torch.Tensor) -> torch.Tensor:
    """Photos (N, 3, S, S) as pencil drawings where `pencilled` (N,) is set, else as caricatures.

    A batch has as many of the first kind as it has real sketches with a known source photo.
    """
    drawings = pencil(photos)
    bends = resize(photos.new_empty(len(photos), 2, 5, 5).normal_(), photos.shape[-1])
    offsets = EXAGGERATION * uniform(photos, 0, 1) * bends
    caricatures = displace(sometimes(UNFILTERED, photos, drawings), offsets)
    return torch.where(pencilled.view(-1, 1, 1, 1), drawings, caricatures)


def _one_each[Item](
    rng: np.random.Generator,
    groups: Sequence[Sequence[Item]],
    count: int,
    weights: np.ndarray | None = None,
) -> list[Item]:
    """One item from each of `count` random groups, which all differ if there are enough."""
    shares = None if weights is None else weights / weights.sum()
    chosen = rng.choice(len(groups), count, replace=count > len(groups), p=shares)
    return [_any(rng, groups[number]) for number in chosen.tolist()]


def _any[Item](rng: np.random.Generator, items: Sequence[Item]) -> Item:
    return items[int(rng.integers(len(items)))]
