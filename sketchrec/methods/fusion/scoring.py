"""How the four parts become one vector, and how their weights are learnt."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from sketchrec.data.batches import normalise
from sketchrec.data.samples import Modality, Sample
from sketchrec.data.training_set import CropReader
from sketchrec.losses.identity import without_autocast
from sketchrec.methods.fusion.encoder import FusionEncoder
from sketchrec.methods.matcher import Kind, Matcher

MEAN_IMAGES = 400  # of each kind, at most
# The weights of the standardised scores before any data is seen, and how firmly they are held.
PRIOR_WEIGHTS, PRIOR_STRENGTH = (1.7, 0.7, 0.6, 1.2), 0.5


class FusionMatcher(Matcher):
    """Its dot product is a weighted mean of the cosines of the four parts."""

    encoder: FusionEncoder

    def describe(self, crops: torch.Tensor, kind: Kind) -> torch.Tensor:
        images = normalise(crops, self.means.device)
        return self.features(images, "photo" if kind == "photo" else "sketch")

    def features(self, images: torch.Tensor, modality: Modality = "photo") -> torch.Tensor:
        views = (self.encoder(view, modality) for view in (images, images.flip(-1)))
        return torch.cat(self.encoder.join_views(*views), dim=1)

    def project(self, centred: torch.Tensor) -> torch.Tensor:
        with without_autocast(centred):
            parts = self.encoder.whiten(centred.split(self.encoder.widths, dim=1))
        shares = self.encoder.part_weights.sqrt()
        return torch.cat([part * shares[number] for number, part in enumerate(parts)], dim=1)

    def fit(self, train: Sequence[Sample], read: CropReader) -> None:
        """The means come from sketched people, since photo-only people may look quite different."""
        sketched = {sample.identity for sample in train if sample.modality == "sketch"}
        chosen: list[Sample] = []
        for samples in self.by_kind([s for s in train if s.identity in sketched]).values():
            chosen += evenly_spaced(samples, MEAN_IMAGES)
        super().fit(chosen, read)


def evenly_spaced(samples: Sequence[Sample], most: int) -> list[Sample]:
    count = min(most, len(samples))
    return [samples[i * len(samples) // count] for i in range(count)]


@torch.enable_grad()
def fit_part_weights(
    cosines: torch.Tensor, mates: torch.Tensor, strangers: torch.Tensor
) -> torch.Tensor:
    """The weights (4,) that best rank each sketch's mates above the strangers. They sum to 1.

    `cosines` is (sketches, photos, 4). `mates` (sketches, photos) is what each true pair counts
    for, and `strangers` marks the false pairs. This is softmax regression with a log-normal prior,
    so a few sketches move the weights only a little.
    """
    spread = cosines[strangers].std(dim=0).clamp(min=1e-6)
    scores, prior = cosines / spread, torch.tensor(PRIOR_WEIGHTS).log()
    log_weights = prior.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([log_weights], line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        logits = scores @ log_weights.exp()
        rivals = logits.masked_fill(~strangers, -torch.inf).logsumexp(dim=1, keepdim=True)
        total = (mates * F.softplus(rivals - logits)).sum()
        total = total + PRIOR_STRENGTH * (log_weights - prior).square().sum()
        optimiser.zero_grad()
        total.backward()
        return total.detach()

    optimiser.step(loss)
    weights = log_weights.detach().exp() / spread
    return weights / weights.sum()
