"""The training of `fusion`: the sketch tower learns to give the parts of a person's photos."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from sketchrec.data.batches import normalise
from sketchrec.data.samples import Modality, Sample, photos, sketches
from sketchrec.data.training_set import TrainingSet
from sketchrec.losses.identity import without_autocast
from sketchrec.methods.fusion.batches import Batch, TowerBatches
from sketchrec.methods.fusion.encoder import GEOMETRY, FusionEncoder, Parts
from sketchrec.methods.fusion.scoring import evenly_spaced, fit_part_weights
from sketchrec.methods.trainer import Losses, Trainer
from sketchrec.runtime import distributed
from sketchrec.runtime.console import track
from sketchrec.runtime.device import Hardware, send

LOGIT_SCALE = 20
HEADS = 2  # their learning-rate multiplier
RIDGES = (2, 4, 4)  # of the whitening of each map
CHUNK = 16  # images
PCA_PHOTOS, WHITENING_PAIRS = 300, 4096
WEIGHT_SKETCHES, WEIGHT_PHOTOS = 400, 1500  # at most, to learn the parts' weights on
ENOUGH_UNTRACED = 20  # sketches with another photo, to learn those weights on them alone


class TowerTrainer(Trainer):
    encoder: FusionEncoder
    batches: TowerBatches
    differences: torch.Tensor  # the latest sketches' maps minus their photos', for the whitening

    def __init__(self, method: Any, data: TrainingSet, hardware: Hardware) -> None:
        super().__init__(method, data, hardware)
        self.encoder = encoder = method.encoder()
        self.batches = TowerBatches(method, data)
        self.photos = photos(data.samples)
        self.rows = {photo: row for row, photo in enumerate(self.photos)}
        pairs = min(WHITENING_PAIRS, 2 * self.batches.count * self.batches.steps)
        self.register_buffer("differences", torch.zeros(pairs, sum(encoder.widths[1:])).half())
        tower = nn.ModuleList([encoder.adapter, nn.ParameterList([encoder.output])])
        self.add_optimiser("tower", tower, (encoder.heads, HEADS))
        self._fit_photo_side()

    def step(self, batch: Batch, learning_rate: float) -> Losses:
        if batch.step == self.batches.join_step:
            self._fit_whitening()
            self._fit_part_weights()
        return super().step(batch, learning_rate)

    def update(self, batch: Batch) -> Losses:
        raw, targets = self.encoder(batch.images, "sketch"), self._targets(batch)
        labels = self.data.labels(batch.mates + batch.negatives)
        people, count = labels[: len(batch.mates)], len(batch.mates)
        with without_autocast(batch.images):
            identity, *maps = self.encoder.unit_parts(raw)
            _, *photo_maps = self.encoder.unit_parts(targets)
            cosines = identity @ self.prototypes.T
            # As rivals only, the held-out people would be learnt as wrong answers.
            absent = self.is_held_out & (batch.step < self.batches.join_step)
            contrasts = [_info_nce(*pair, labels) for pair in zip(maps, photo_maps, strict=True)]
            losses = {
                "identity": F.cross_entropy(LOGIT_SCALE * cosines.masked_fill(absent, -1), people),
                "cosine": 1 - cosines.gather(1, people[:, None]).mean(),
                "maps": torch.stack(contrasts).sum(),
            }
        self.optimiser_step("tower", self.weighted(losses))

        rows = batch.step * count + torch.arange(count, device=labels.device)
        differences = torch.cat(maps, dim=1) - torch.cat(photo_maps, dim=1)[:count]
        self.differences[rows % len(self.differences)] = differences.detach().half()
        return losses

    def networks(self) -> tuple[nn.Module, None]:
        self._fit_whitening()
        return self.encoder, None

    @functools.cached_property
    def photo_parts(self) -> torch.Tensor:
        """The raw parts (photos, 2, width) of every photo and its mirror image, computed once.

        Not in `__init__`, since a checkpoint that is restored after it brings its own PCA.
        """
        return self._raw_parts(self.photos, "photo")

    @functools.cached_property
    def prototypes(self) -> torch.Tensor:
        """Each person's mean embedding over their photos, as unit vectors (people, D)."""
        embeddings = F.normalize(self.photo_parts[..., : self.encoder.widths[0]].float().sum(dim=1))
        sums = embeddings.new_zeros(len(self.data.classes), embeddings.shape[1])
        return F.normalize(sums.index_add(0, self.data.labels(self.photos), embeddings))

    @functools.cached_property
    def is_held_out(self) -> torch.Tensor:
        return send([name in self.batches.held_out for name in self.data.classes], self.data.device)

    def _targets(self, batch: Batch) -> Parts:
        """Geometry should match the source photo. The other maps should match another photo."""
        sources, mates = (self._rows(own + batch.negatives) for own in (batch.sources, batch.mates))
        views = torch.randint_like(mates, 2)
        targets = list(self._split(self.photo_parts[mates, views]))
        views[: len(batch.mirrored)] = batch.mirrored
        targets[GEOMETRY] = self._split(self.photo_parts[sources, views])[GEOMETRY]
        return targets

    @torch.no_grad()
    def _fit_photo_side(self) -> None:
        """The mean embedding, and each map's PCA. All processes take the first one's."""
        encoder, chosen = self.encoder, evenly_spaced(self.photos, PCA_PHOTOS)
        with self.hardware.training():
            chunks = normalise(self.data.crops(chosen), self.data.device).split(CHUNK)
            results = [encoder.run_face_model(images, "photo") for images in chunks]
        maps, embeddings = zip(*results, strict=True)
        encoder.mean.copy_(F.normalize(torch.cat(embeddings)).mean(dim=0))
        for head, own in zip(encoder.heads, zip(*maps, strict=True), strict=True):
            head.fit(torch.cat(own))
            head.axes.copy_(distributed.first_only(head.axes.cpu)())

    def _fit_whitening(self) -> None:
        filled = self.differences[self.differences.any(dim=1)].float()
        if "whitening" not in self.method.without and len(filled):
            parts = filled.split(self.encoder.widths[1:], dim=1)
            for whitening, part, ridge in zip(self.encoder.whitenings, parts, RIDGES, strict=True):
                whitening.fit(part, ridge)

    @torch.no_grad()
    def _fit_part_weights(self) -> None:
        """On the held-out people. With too few people to hold any out, the prior decides."""
        people, held_out = self.batches.people, self.batches.held_out
        drawn = sketches(self.data.samples)
        unseen = [sketch for sketch in drawn if sketch.identity in held_out]
        probes = evenly_spaced(unseen or drawn, WEIGHT_SKETCHES)
        mates = [people.mates(probe) if held_out else [] for probe in probes]
        # Any photo is a fair rival, since nothing is learnt about single photos.
        shown = [photo for photo in self.photos if photo.identity in people.sketches]
        rivals = evenly_spaced(shown, WEIGHT_PHOTOS)
        gallery = list(dict.fromkeys([*rivals, *(photo for own in mates for photo in own)]))
        columns = {photo: column for column, photo in enumerate(gallery)}
        is_viewed = [len(people.photos[probe.identity]) == 1 for probe in probes]
        viewed_share = self.method.viewed_share if is_viewed.count(False) >= ENOUGH_UNTRACED else 1
        shares = torch.zeros(len(probes), len(gallery))
        for row, own in enumerate(mates):
            for photo in own:
                shares[row, columns[photo]] = (viewed_share if is_viewed[row] else 1) / len(own)
        strangers = self.data.labels(probes)[:, None] != self.data.labels(gallery)

        sides = self._raw_parts(probes, "sketch"), self.photo_parts[self._rows(gallery)]
        pairs = zip(*map(self._scored_parts, sides), strict=True)
        cosines = torch.stack([sketch @ photo.T for sketch, photo in pairs], dim=-1)
        self.encoder.part_weights.copy_(fit_part_weights(cosines.cpu(), shares, strangers.cpu()))

    def _scored_parts(self, raw: torch.Tensor) -> Parts:
        parts = self.encoder.join_views(self._split(raw[:, 0]), self._split(raw[:, 1]))
        return self.encoder.whiten([part - part.mean(dim=0) * (len(part) > 1) for part in parts])

    @torch.no_grad()
    def _raw_parts(self, samples: Sequence[Sample], modality: Modality) -> torch.Tensor:
        """float16 (N, 2, width), for the images and their mirror images."""
        shape = (len(samples), 2, sum(self.encoder.widths))
        parts = torch.empty(shape, dtype=torch.float16, device=self.data.device)
        with self.hardware.training():
            for start in track(range(0, len(samples), CHUNK), "Face model"):
                rows = slice(start, start + CHUNK)
                images = normalise(self.data.crops(samples[rows]), self.data.device)
                for number, view in enumerate((images, images.flip(-1))):
                    parts[rows, number] = torch.cat(self.encoder(view, modality), dim=1)
        return parts

    def _rows(self, samples: Sequence[Sample]) -> torch.Tensor:
        return send([self.rows[sample] for sample in samples], self.data.device)

    def _split(self, raw: torch.Tensor) -> Sequence[torch.Tensor]:
        return raw.float().split(self.encoder.widths, dim=1)


def _info_nce(drawn: torch.Tensor, shown: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Unit row i of `drawn` must pick row i of `shown`. Other rows of its person are left out."""
    own = torch.arange(len(labels), device=labels.device)
    repeats = (labels[: len(drawn), None] == labels) & (own[: len(drawn), None] != own)
    logits = (LOGIT_SCALE * drawn @ shown.T).masked_fill(repeats, -torch.inf)
    return F.cross_entropy(logits, own[: len(drawn)])
