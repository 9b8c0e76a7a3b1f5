"""The training steps of the paper. x are the sketches, y their photos, and g_x is G(x)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from sketchrec.data.batches import Batch, PairBatches, normalise
from sketchrec.data.samples import Sample, photos, sketches
from sketchrec.data.training_set import TrainingSet
from sketchrec.losses.gan import discriminator_loss, generator_loss, margin_loss, travel_loss
from sketchrec.losses.identity import IdentityLoss
from sketchrec.methods.paper.networks import MeanPhotoGenerator
from sketchrec.methods.trainer import Losses, Trainer
from sketchrec.runtime import distributed
from sketchrec.runtime.device import Hardware

# As a sum, the adversarial loss runs over the paper's batch: 16 images of 30x30 patches. Other
# sizes are scaled to as many terms, which keeps the balance between the losses.
PATCHES = 16 * 30 * 30
MEAN_IMAGES = 512  # the most that the mean sketch and the mean photo are taken over


class PaperTrainer(Trainer):
    """What every stage shares, so that the ablation is fair: the batches, and S and C at first."""

    def __init__(self, method: Any, data: TrainingSet, hardware: Hardware) -> None:
        super().__init__(method, data, hardware)
        self.batches = PairBatches(data, method.padding)
        self.encoder = encoder = method.encoder()
        self.identity = IdentityLoss(method.losses(), encoder.width, len(data.classes))

    def embed(
        self, batch: Batch, g_x: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """S(x), S(y) and any S(G(x)), from one pass and in that order, and their labels."""
        images, labels = [batch.sketches, batch.photos], [batch.people, batch.labels]
        if g_x is not None:
            images.append(g_x)
            labels.append(batch.people)
        return self.encoder(torch.cat(images)), torch.cat(labels)

    def joint_step(self, losses: Losses) -> Losses:
        """One optimiser step on the weighted sum of the losses. D has its own optimiser."""
        self.optimiser_step("joint", self.weighted(losses))
        return losses


class JointTrainer(PaperTrainer):
    """G, S and C learn together, against D."""

    def __init__(self, method: Any, data: TrainingSet, hardware: Hardware) -> None:
        super().__init__(method, data, hardware)
        self.generator, self.discriminator = method.generator(), method.discriminator()
        if isinstance(self.generator, MeanPhotoGenerator):
            means = (_mean_image(data, kind) for kind in (sketches, photos))
            hardware.place(self.generator).start_from(*means)
        self.terms = PATCHES if method.adversarial_reduction == "sum" else 1
        # The mean of G's weights over training gives fewer blotches than its last weights.
        self.final_generator = self.averaged(self.generator)
        self.add_optimiser("joint", self.encoder, self.identity, self.generator)
        self.add_optimiser("discriminator", (self.discriminator, method.discriminator_rate))

    def update(self, batch: Batch) -> Losses:
        """D's step, then that of G, S and C."""
        x, y = batch.sketches, batch.mates
        g_x = self.generator(x)
        d_y, d_g_x = self.discriminator(x, y, g_x.detach())
        d_loss = self.terms * discriminator_loss(d_y, d_g_x)  # -log D(y) - log(1 - D(G(x)))
        self.optimiser_step("discriminator", d_loss)
        return self.joint_step(self.losses(batch, g_x)) | {"discriminator": d_loss}

    def losses(self, batch: Batch, g_x: torch.Tensor) -> Losses:
        x, y = batch.sketches, batch.mates
        features, labels = self.embed(batch, g_x)
        _, d_g_x = self.discriminator(x, y, g_x)
        # v = S(x_m) - S(x_n) and v' = S(G(x_m)) - S(G(x_n)), over the batches of all processes.
        s_x, s_g_x = distributed.gather(features[: len(x)]), distributed.gather(features[-len(x) :])
        people, delta = distributed.gather(batch.people), self.method.margin
        return {
            **self.identity_losses(features, labels),  # cross-entropy of C(S(x, y and G(x)))
            "adversarial": self.terms * generator_loss(d_g_x),  # -log D(G(x))
            "travel": travel_loss(s_x, s_g_x, people),  # 1 - cos(v, v')
            "margin": margin_loss(s_x, people, delta),  # max(0, delta - |v|)
        }

    def identity_losses(self, features: torch.Tensor, labels: torch.Tensor) -> Losses:
        return self.identity(features, labels)


class BaselineTrainer(PaperTrainer):
    """S and C alone, on real sketches and photos."""

    def __init__(self, method: Any, data: TrainingSet, hardware: Hardware) -> None:
        super().__init__(method, data, hardware)
        self.add_optimiser("joint", self.encoder, self.identity)

    def update(self, batch: Batch) -> Losses:
        return self.joint_step(self.identity(*self.embed(batch)))


class SynthesisTrainer(JointTrainer):
    """The first stage of w/o SPT: every loss except the identity loss."""

    def identity_losses(self, features: torch.Tensor, labels: torch.Tensor) -> Losses:
        return {}


class RecognitionTrainer(PaperTrainer):
    """The second stage of w/o SPT: a new S and C also see the photos of the first stage's G."""

    def __init__(self, method: Any, data: TrainingSet, hardware: Hardware) -> None:
        super().__init__(method, data, hardware)
        self.generator = method.generator().requires_grad_(False).eval()
        self.add_optimiser("joint", self.encoder, self.identity)

    def inherit(self, earlier: Trainer) -> None:
        self.generator.load_state_dict(earlier.get_submodule("final_generator").state_dict())

    def update(self, batch: Batch) -> Losses:
        g_x = self.generator(batch.sketches)
        return self.joint_step(self.identity(*self.embed(batch, g_x)))

    def networks(self) -> tuple[nn.Module, nn.Module]:
        return self.encoder, self.generator


def _mean_image(data: TrainingSet, kind: Callable[[list[Sample]], list[Sample]]) -> torch.Tensor:
    """The mean (1, 3, size, size) of the training images of one kind and their mirror images."""
    samples = kind(data.samples)
    chosen = samples[:: 1 + len(samples) // MEAN_IMAGES]
    mean = normalise(data.crops(chosen), data.device).mean(dim=0, keepdim=True)
    return (mean + mean.flip(-1)) / 2
