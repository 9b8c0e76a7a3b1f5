"""Training batches. Each is a pure function of the seed and the step, so a resume repeats it."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch

from sketchrec.data.samples import Sample, identities, photos, sketches
from sketchrec.data.training_set import TrainingSet
from sketchrec.errors import SketchrecError
from sketchrec.runtime import distributed
from sketchrec.runtime.device import in_fast_layout, send


@dataclass(frozen=True)
class Batch:
    """Images are (N, 3, H, W) in [-1, 1]. The first photos are the sketches' mates, in order."""

    sketches: torch.Tensor
    photos: torch.Tensor  # the mates, then any of photo-only people
    labels: torch.Tensor  # of the photos

    @property
    def people(self) -> torch.Tensor:
        """The sketches' labels."""
        return self.labels[: len(self.sketches)]

    @property
    def mates(self) -> torch.Tensor:
        return self.photos[: len(self.sketches)]


def normalise(crops: torch.Tensor, device: torch.device) -> torch.Tensor:
    return in_fast_layout(crops.to(device)).float() / 127.5 - 1


def augment(
    images: torch.Tensor, shifts: np.ndarray, flips: np.ndarray, padding: int
) -> torch.Tensor:
    """Pad, crop back to size at `shifts` (N, 2), and mirror where `flips` (N,) is set."""
    count, _, size, _ = images.shape
    lines = (np.arange(size) + shifts[:, :, None] - padding).clip(0, size - 1)
    lines[flips, 1] = lines[flips, 1, ::-1]
    rows, columns = send(lines, images.device).unbind(1)
    each = torch.arange(count, device=images.device)
    return images[each[:, None, None], :, rows[:, :, None], columns[:, None]].permute(0, 3, 1, 2)


def own_share(pairs: int) -> slice:
    """This rank's part of a batch that all ranks have drawn alike."""
    processes = distributed.world_size()
    if processes > 1 and (pairs % processes or pairs < 2 * processes):
        raise SketchrecError(
            f"A batch of {pairs} pairs cannot give {processes} processes equal shares of two "
            "or more. Change --pairs, or the number of processes."
        )
    return slice(distributed.rank(), None, processes)


class PairBatches:
    """The paper's batches: random pairs, padded by `padding` pixels, cropped and flipped."""

    def __init__(self, data: TrainingSet, padding: int) -> None:
        self.data, self.padding = data, padding
        self.sketches, all_photos = sketches(data.samples), photos(data.samples)
        self.pairs = min(data.config.pairs, len(self.sketches))
        self.share = own_share(self.pairs)
        self.by_path = {photo.path: photo for photo in all_photos}
        self.by_identity = defaultdict(list)
        for photo in all_photos:
            self.by_identity[photo.identity].append(photo)
        sketched = identities(self.sketches)
        self.lone_photos = [photo for photo in all_photos if photo.identity not in sketched]
        # Seen about as often as the pairs, but never more of them than pairs in a batch.
        fair_share = math.ceil(len(self.lone_photos) * self.pairs / len(self.sketches))
        self.lone_per_batch = min(fair_share, self.pairs)

    def at(self, step: int) -> Batch:
        data, config, rng = self.data, self.data.config, self.data.rng(0, step)
        chosen = self._next_sketches(step)
        lone = rng.choice(len(self.lone_photos), self.lone_per_batch, replace=False)
        mates = [self._mate(sketch, rng) for sketch in chosen] + [self.lone_photos[i] for i in lone]
        shifts = rng.integers(2 * self.padding + 1, size=(len(mates), 2))[self.share]
        flips = (rng.random(len(mates)) < config.flip)[self.share]
        chosen, mates = chosen[self.share], mates[self.share]

        # A pair shares its shift and flip, so that D sees the two in register.
        moves = np.r_[: len(chosen), : len(mates)]
        crops = augment(data.crops(chosen + mates), shifts[moves], flips[moves], self.padding)
        images = normalise(crops, data.device)
        return Batch(images[: len(chosen)], images[len(chosen) :], data.labels(mates))

    def _next_sketches(self, step: int) -> list[Sample]:
        """Each epoch is a fresh shuffle, less the remainder that would not fill a batch."""
        epoch, position = divmod(step, len(self.sketches) // self.pairs)
        order = self.data.rng(1, epoch).permutation(len(self.sketches))
        return [self.sketches[i] for i in order[position * self.pairs :][: self.pairs]]

    def _mate(self, sketch: Sample, rng: np.random.Generator) -> Sample:
        if sketch.drawn_from:
            return self.by_path[sketch.drawn_from]
        candidates = self.by_identity[sketch.identity]
        return candidates[rng.integers(len(candidates))]
