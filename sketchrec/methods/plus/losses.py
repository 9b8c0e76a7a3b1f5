"""The losses of `plus`: reconstruction, distillation from a face model, and contrast."""

import torch
import torch.nn.functional as F
from torch import nn

from sketchrec.data.batches import normalise
from sketchrec.data.filters import blur, coordinates, displace, grey, resize
from sketchrec.data.samples import photos
from sketchrec.data.training_set import TrainingSet
from sketchrec.losses.identity import PreciseLoss, without_autocast
from sketchrec.losses.metric import contrastive_loss
from sketchrec.models.backbones.base import Backbone
from sketchrec.runtime import distributed
from sketchrec.runtime.device import in_fast_layout

CONTRAST_WEIGHT, PERCEPTUAL_WEIGHT = 1.5, 4  # the colour term has the weight 1
SIDE, REACH = 48, 3  # registration works at this size, and moves a patch up to this many pixels
TEACHER_BATCH = 32


@torch.no_grad()
def register(photos: torch.Tensor, fakes: torch.Tensor) -> torch.Tensor:
    """Warp each true photo so that its eyes, nose and mouth lie where the generated photo's do.

    A sketch need not line up with its photo. Without this, the generator learns to blur.
    """
    moving, fixed = (resize(_detail(images), SIDE) for images in (photos, fakes))
    shifted = F.unfold(moving, 2 * REACH + 1, padding=REACH).unflatten(2, (SIDE, SIDE))
    fits = blur(F.avg_pool2d(shifted * fixed, 4), 1 / 12)
    fits = fits + fits.mean(dim=(2, 3), keepdim=True) / 2  # a blank patch follows the whole face
    steps = torch.arange(-REACH, REACH + 1, device=photos.device) * 2 / SIDE
    shifts = torch.stack(torch.meshgrid(steps, steps, indexing="xy")).flatten(1)
    offsets = torch.einsum("nkhw,ck->nchw", (25 * fits).softmax(dim=1), shifts)
    bent = displace(photos, resize(blur(offsets, 1 / 15).float(), photos.shape[-1]))
    return in_fast_layout(bent)


def reconstruction_loss(
    fakes: torch.Tensor,
    photos: torch.Tensor,
    fake_maps: list[torch.Tensor],
    photo_maps: list[torch.Tensor],
) -> torch.Tensor:
    """L1 distances in colour, in local contrast, and between a pretrained network's maps."""
    perceptual = [
        _distance(fake, photo) / photo.abs().mean()
        for fake, photo in zip(fake_maps, photo_maps, strict=True)
    ]
    contrast = _distance(_detail(fakes), _detail(photos))
    return (
        _distance(fakes, photos)
        + CONTRAST_WEIGHT * contrast
        + PERCEPTUAL_WEIGHT * torch.stack(perceptual).mean()
    )


def _distance(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """The L1 distance, in which the face counts four times as much as the background."""
    x, y = coordinates(a)
    weights = 0.3 + torch.exp(-(((x / 0.55) ** 2 + ((y - 0.1) / 0.65) ** 2) ** 2))
    return ((a - b).abs().mean(dim=1) * weights).mean() / weights.mean()


def _detail(images: torch.Tensor) -> torch.Tensor:
    """Edges of even strength, whatever the lighting."""
    with without_autocast(images):
        light = grey(images)
        edges = blur(light, 1 / 96) - blur(light, 1 / 24)
        return edges / (blur(edges**2, 1 / 16) + 1e-3).sqrt()


class TeacherPrototypes(nn.Module):
    """Each training person's mean embedding, by the face model as it was before training."""

    prototypes: torch.Tensor  # (people, width)

    @torch.no_grad()
    def __init__(self, backbone: Backbone, data: TrainingSet) -> None:
        super().__init__()
        samples = photos(data.samples)
        labels = data.labels(samples)
        sums = torch.zeros(len(data.classes), backbone.width, device=data.device)
        for batch in (
            slice(start, start + TEACHER_BATCH) for start in range(0, len(samples), TEACHER_BATCH)
        ):
            embeddings = backbone(normalise(data.crops(samples[batch]), data.device))
            sums.index_add_(0, labels[batch], embeddings)
        self.register_buffer("prototypes", sums / labels.bincount()[:, None])

    def centred(self, faces: torch.Tensor) -> torch.Tensor:
        """Subtract the mean prototype, which can be most of an embedding."""
        return faces - self.prototypes.mean(dim=0)

    def forward(self, faces: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """The mean cosine distance from each embedding to its person's prototype."""
        return (
            1
            - F.cosine_similarity(self.centred(faces), self.centred(self.prototypes[labels])).mean()
        )


class ContrastiveLoss(PreciseLoss):
    """For features (2N, D) of N sketches, then their photos. All processes' people compete."""

    def compute(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return contrastive_loss(*map(distributed.gather, features.chunk(2)))
