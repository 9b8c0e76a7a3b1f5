"""A trained model at work: crops in, embeddings and scores out."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Literal

import torch
import torch.nn.functional as F
from torch import nn

from sketchrec.config import Config
from sketchrec.data.batches import normalise
from sketchrec.data.samples import Modality, Sample, photos, sketches
from sketchrec.data.training_set import CropReader
from sketchrec.errors import SketchrecError
from sketchrec.runtime.console import track

PIXELS_A_BATCH = 32 * 96**2

Kind = Literal["sketch", "photo", "synthesized"]
KINDS: tuple[Kind, ...] = ("sketch", "photo", "synthesized")


class Matcher(nn.Module):
    """Scores a sketch against a photo by the cosine of their embeddings.

    An embedding is the encoder's features, minus their training mean for that kind of image. A
    subclass may change `encode`, `features`, `project` and `fit`. Its parameters and buffers are
    what the model file holds. It runs in fp32 everywhere, so a model ranks alike on any hardware.
    """

    means: torch.Tensor  # (3, D), in the order of KINDS

    def __init__(self, config: Config, encoder: nn.Module, generator: nn.Module | None) -> None:
        super().__init__()
        self.config, self.encoder, self.generator = config, encoder, generator
        self.eval().requires_grad_(False)
        blank = torch.zeros(1, 3, config.size, config.size, device=_device_of(encoder))
        if len(shape := self.features(blank).shape) != 2:
            raise SketchrecError(
                f"The encoder must give features (N, D), but gives {len(shape)} dimensions. "
                "Flatten or pool them."
            )
        self.register_buffer("means", blank.new_zeros(len(KINDS), shape[1]))

    def embed(self, crops: torch.Tensor, modality: Modality) -> torch.Tensor:
        """uint8 (N, 3, size, size) to unit vectors (N, D)."""
        views = [
            self.project(self.describe(crops, kind) - self.means[KINDS.index(kind)])
            for kind in self._kinds(modality)
        ]
        return F.normalize(torch.stack(views).sum(dim=0))

    def score(
        self, probes: Sequence[Sample], gallery: Sequence[Sample], read: CropReader
    ) -> torch.Tensor:
        """Cosines (probes, gallery), on the CPU."""
        queries = torch.cat([self.embed(c, "sketch") for c in self.chunks(probes, read, "Probes")])
        enrolled = (self.embed(crops, "photo") for crops in self.chunks(gallery, read, "Gallery"))
        return torch.cat([(queries @ chunk.T).cpu() for chunk in enrolled], dim=1)

    def fit(self, train: Sequence[Sample], read: CropReader) -> None:
        """Find the mean features of each kind of image. It is called once, after training."""
        for kind, samples in self.by_kind(train).items():
            for crops in self.chunks(samples, read, "Means"):
                self.means[KINDS.index(kind)] += self.describe(crops, kind).sum(0) / len(samples)

    def by_kind(self, samples: Sequence[Sample]) -> dict[Kind, list[Sample]]:
        """For each kind of image that is matched, the samples that it comes from."""
        return dict.fromkeys(self._kinds("sketch"), sketches(samples)) | {"photo": photos(samples)}

    def project(self, centred: torch.Tensor) -> torch.Tensor:
        """Centred features (N, D) to the embedding."""
        return F.normalize(centred)

    def _kinds(self, modality: Modality) -> tuple[Kind, ...]:
        if modality == "photo" or self.generator is None or self.config.probe == "sketch":
            return (modality,)
        return ("sketch", "synthesized") if self.config.probe == "both" else ("synthesized",)

    def describe(self, crops: torch.Tensor, kind: Kind) -> torch.Tensor:
        """The features of uint8 crops, or of the photos that are synthesized from them."""
        images = normalise(crops, self.means.device)
        if self.generator is not None and kind == "synthesized":
            images = self.generator(images)
        return self.features(images)

    def features(self, images: torch.Tensor) -> torch.Tensor:
        """(N, 2 D): unit features of each image and its mirror image. A sum would lose detail."""
        return torch.cat([F.normalize(self.encode(x)) for x in (images, images.flip(-1))], dim=1)

    def encode(self, images: torch.Tensor) -> torch.Tensor:
        """Images (N, 3, size, size) in [-1, 1] to the encoder's features (N, D)."""
        return self.encoder(images)

    def chunks(
        self, samples: Sequence[Sample], read: CropReader, title: str
    ) -> Iterator[torch.Tensor]:
        """The samples' uint8 crops, a batch at a time, with a progress bar of this title."""
        count = max(8, PIXELS_A_BATCH // self.config.size**2)
        return (read(samples[i : i + count]) for i in track(range(0, len(samples), count), title))


@torch.no_grad()
def synthesize(generator: nn.Module, crops: torch.Tensor) -> torch.Tensor:
    """Sketches to photos, both uint8 (N, 3, size, size) on the CPU."""
    fakes = generator(normalise(crops, _device_of(generator)))
    return ((fakes.clamp(-1, 1) + 1) * 127.5).round().byte().cpu()


def _device_of(network: nn.Module) -> torch.device:
    return next(chain(network.parameters(), network.buffers()), torch.empty(0)).device
