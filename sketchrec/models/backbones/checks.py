"""Before a run, check that its face model tells the training photos apart.

A model that is given the wrong range of values still runs, but it sees every face as much the same.
The mean cosine between different people does not show this by itself. It is 0.9 for SFace with the
wrong range, and also 0.9 for dlib's network with the right one. So the other ranges are tried too.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from sketchrec.config import Config
from sketchrec.data.batches import normalise
from sketchrec.data.samples import Sample, photos
from sketchrec.data.training_set import CropReader
from sketchrec.errors import SketchrecError
from sketchrec.face_models import FACE_MODELS, MEAN_AND_STD
from sketchrec.models.backbones.base import Backbone, shift_and_scale
from sketchrec.models.backbones.loading import load_face_model
from sketchrec.runtime.console import say

PEOPLE = 8
# Mean cosines between different people's embeddings.
ALL_EQUAL, SUSPICIOUS, WELL_APART = 0.9999, 0.85, 0.65
SAME_FACE = 0.9  # the least mean cosine between a photo and its mirror image, for a working model


@torch.no_grad()
def require_working_face_model(config: Config, train: Sequence[Sample], read: CropReader) -> None:
    name = getattr(config, config.face_model_option)
    if config.face_model_option == "backbone" and not config.has_face_model:
        return
    if name in FACE_MODELS and config.face_range == "auto":  # its range is known
        return
    people = list({sample.identity: sample for sample in photos(train)}.values())
    if len(people) < 2:
        return
    images = normalise(read(people[:: max(1, len(people) // PEOPLE)][:PEOPLE]), torch.device("cpu"))
    network = load_face_model(name, config.size, config.crop_margin, **config.face_model_input)
    cosine = _mean_cosine(F.normalize(network(images)))
    if cosine < SUSPICIOUS:
        return
    problem = (
        f"{name} gives different people's photos nearly the same embedding "
        f"(mean cosine {cosine:.4f})."
    )
    if better := _working_range(network, images):
        message = f"{problem} It tells them apart with --face-range {better}."
        if config.face_range == "auto":
            raise SketchrecError(message)
        say(f"warning: {message}")
    elif not cosine < ALL_EQUAL:  # NaN too
        raise SketchrecError(
            f"{problem} Check that it is a face recognition model whose first output is the "
            "embedding, and check --face-range."
        )


def _working_range(network: Backbone, images: torch.Tensor) -> str | None:
    """The range at which people are furthest apart, if each is still like their mirror image."""
    cosines = {}
    for pixel_range, (mean, std) in MEAN_AND_STD.items():
        network.shift, network.scale = shift_and_scale(mean, std)
        plain = F.normalize(network(images))
        if (cosine := _mean_cosine(plain)) < WELL_APART:
            mirrored = network(images.flip(-1))
            if F.cosine_similarity(plain, mirrored).mean() > SAME_FACE:
                cosines[pixel_range] = cosine
    return min(cosines, key=cosines.__getitem__, default=None)


def _mean_cosine(embeddings: torch.Tensor) -> float:
    """Over all pairs of different rows of unit vectors (N, D)."""
    return 1 - F.pdist(embeddings).square().mean().item() / 2
