"""A fold's training people, ready for any method to draw batches from."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from sketchrec.config import Config
from sketchrec.data.samples import Sample, identities
from sketchrec.runtime.device import send

CropReader = Callable[[Sequence[Sample]], torch.Tensor]  # to uint8 (N, 3, H, W)
KEPT_BYTES = 512 * 2**20  # a set that is larger stays on disk


class TrainingSet:
    def __init__(
        self,
        samples: list[Sample],
        read: CropReader,
        config: Config,
        fold: int,
        device: torch.device,
    ) -> None:
        self.samples, self.config, self.device = samples, config, device
        self.seed = (config.seed, fold)
        self.classes = {identity: n for n, identity in enumerate(sorted(identities(samples)))}
        self._read = read
        self._rows = {sample: row for row, sample in enumerate(samples)}
        fits = len(samples) * 3 * config.size**2 <= KEPT_BYTES
        self._kept = send(read(samples), device) if fits else None

    def crops(self, samples: Sequence[Sample]) -> torch.Tensor:
        """uint8 (N, 3, size, size), on the device."""
        if self._kept is None:
            return send(self._read(samples), self.device)
        return self._kept[send([self._rows[sample] for sample in samples], self.device)]

    def labels(self, samples: Sequence[Sample]) -> torch.Tensor:
        """Class numbers (N,), on the device."""
        return send([self.classes[sample.identity] for sample in samples], self.device)

    def rng(self, *stream: int) -> np.random.Generator:
        """The same numbers on every rank, and after a resume."""
        return np.random.default_rng([*self.seed, *stream])
