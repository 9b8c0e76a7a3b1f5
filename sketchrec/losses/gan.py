"""The non-saturating adversarial losses, and TraVeLGAN's travel and margin losses."""

import torch
import torch.nn.functional as F


def generator_loss(fake_logits: torch.Tensor) -> torch.Tensor:
    """The mean of -log D(G(x)) over the discriminator's logits."""
    return F.softplus(-fake_logits.float()).mean()


def discriminator_loss(real_logits: torch.Tensor, fake_logits: torch.Tensor) -> torch.Tensor:
    """The mean of -log D(y) - log(1 - D(G(x)))."""
    return (F.softplus(-real_logits.float()) + F.softplus(fake_logits.float())).mean()


def travel_loss(
    sketches: torch.Tensor, generated: torch.Tensor, labels: torch.Tensor
) -> torch.Tensor:
    """1 - cos(v, v'), where v = S(x_m) - S(x_n) and v' = S(G(x_m)) - S(G(x_n)).

    It takes raw features (N, D), and is the mean over pairs m, n of different people.
    """
    cosines = F.cosine_similarity(_differences(sketches), _differences(generated), dim=-1)
    return _mean_over_different_people(1 - cosines, labels)


def margin_loss(sketches: torch.Tensor, labels: torch.Tensor, margin: float) -> torch.Tensor:
    """max(0, margin - |v|), with the same v. It keeps the features from collapsing."""
    return _mean_over_different_people(F.relu(margin - _differences(sketches).norm(dim=-1)), labels)


def _differences(features: torch.Tensor) -> torch.Tensor:
    return features[:, None] - features[None, :]


def _mean_over_different_people(losses: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    different = labels[:, None] != labels[None, :]
    return (losses * different).sum() / different.sum().clamp(min=1)
