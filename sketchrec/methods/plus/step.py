"""The training step of `plus`. S is the recogniser, and G the generator."""

from typing import Any

import torch
from torch import nn

from sketchrec.data.training_set import TrainingSet
from sketchrec.losses.gan import discriminator_loss, generator_loss
from sketchrec.losses.identity import IdentityLoss
from sketchrec.losses.metric import contrastive_loss
from sketchrec.methods.plus.batches import ViewBatches, Views
from sketchrec.methods.plus.losses import TeacherPrototypes, reconstruction_loss, register
from sketchrec.methods.plus.recogniser import Features, MapEncoder
from sketchrec.methods.trainer import Losses, Trainer
from sketchrec.models.perceptual import PerceptualNetwork, ProjectedDiscriminator
from sketchrec.runtime import distributed
from sketchrec.runtime.device import Hardware

# Learning-rate multipliers. The more a network already knows, the more slowly it learns.
NEW_LAYERS, DISCRIMINATOR, IMAGENET_BACKBONE, UNET_ENCODER, FACE_BACKBONE = 10, 5, 2.5, 1, 0.5
TEACHER_WEIGHT = 10  # in the identity-preserving loss, where a cosine distance is small


class PlusTrainer(Trainer):
    encoder: MapEncoder

    def __init__(self, method: Any, data: TrainingSet, hardware: Hardware) -> None:
        super().__init__(method, data, hardware)
        self.encoder = method.encoder()
        backbone, losses = self.encoder.backbone, method.losses()
        self.identity = IdentityLoss(losses, self.encoder.width, len(data.classes))
        # A class, a centre and a prototype each stand for one real person, who cannot be mixed.
        needs_real = backbone.is_face_model or method.loss != "contrastive" or "center" in losses
        self.batches = ViewBatches(data, method.without + (("invention",) if needs_real else ()))
        if backbone.is_face_model:
            with hardware.training():
                self.teacher = TeacherPrototypes(hardware.place(backbone).eval(), data)
            backbone.train()

        networks: list[tuple[nn.Module, float]] = [
            (backbone, FACE_BACKBONE if backbone.is_face_model else IMAGENET_BACKBONE),
            (nn.ModuleList([self.encoder.head, self.identity]), NEW_LAYERS),
        ]
        if (generator := method.generator()) is not None:
            self.generator, self.discriminator = generator, ProjectedDiscriminator()
            self.perceptual = PerceptualNetwork().requires_grad_(False).eval()
            self.final_generator = self.averaged(generator)
            networks += [(generator.encoder, UNET_ENCODER), (generator.decoder, NEW_LAYERS)]
            self.add_optimiser(
                "discriminator", (self.discriminator, DISCRIMINATOR), betas=(0.5, 0.99)
            )
        self.add_optimiser("joint", *networks)

    def update(self, views: Views) -> Losses:
        features = self.encoder(torch.cat([views.sketches, views.photos]))
        losses, logged = self.recognition_losses(features, views.people), {}
        if self.final_generator is not None:
            fakes = self.generator(views.inputs)
            photos = register(views.targets, fakes)
            fake_maps, photo_maps = self.perceptual(fakes), self.perceptual(photos)
            logged["discriminator"] = self.discriminator_step(photo_maps, fake_maps)
            losses["likeness"] = reconstruction_loss(fakes, photos, fake_maps, photo_maps)
            losses["realism"] = _mean(map(generator_loss, self.discriminator(fake_maps)))
            losses["link"] = self.identity_preserving_loss(fakes, features, views.people)
        self.optimiser_step("joint", self.weighted(losses))
        return losses | logged

    def discriminator_step(
        self, photo_maps: list[torch.Tensor], fake_maps: list[torch.Tensor]
    ) -> torch.Tensor:
        detached = [features.detach() for features in fake_maps]
        real, fake = self.discriminator(photo_maps), self.discriminator(detached)
        loss = _mean(map(discriminator_loss, real, fake))
        self.optimiser_step("discriminator", loss)
        return loss

    def recognition_losses(self, features: Features, people: torch.Tensor) -> Losses:
        """The identity loss between sketches and photos. With a face model, also its two losses."""
        losses = self.identity(features.grid, people.repeat(2))
        if features.face is not None:
            sketches, photos = features.face.chunk(2)
            views = (distributed.gather(self.teacher.centred(x)) for x in (sketches, photos))
            losses["face"] = contrastive_loss(*views)
            losses["distillation"] = (
                self.teacher(photos, people) + self.teacher(sketches, people) / 2
            )
        return losses

    def identity_preserving_loss(
        self, fakes: torch.Tensor, real: Features, people: torch.Tensor
    ) -> torch.Tensor:
        """Contrastive loss between generated photos and real ones. Trains G and S."""
        generated = self.encoder.eval()(fakes)  # so few images would upset BatchNorm's statistics
        self.encoder.train()
        loss = contrastive_loss(generated.grid, real.grid[len(people) :])
        if generated.face is not None:
            loss = loss + TEACHER_WEIGHT * self.teacher(generated.face, people[: len(fakes)])
        return loss


def _mean(losses: Any) -> torch.Tensor:
    """Over the discriminator's scales."""
    return torch.stack(list(losses)).mean()
