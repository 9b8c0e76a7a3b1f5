import itertools
import math

import pytest
import torch

from sketchrec.losses.gan import discriminator_loss, generator_loss, margin_loss, travel_loss
from sketchrec.methods.paper.steps import PATCHES

LABELS = torch.tensor([0, 1, 1, 2, 3])
STRANGERS = [(m, n) for m, n in itertools.permutations(range(5), 2) if LABELS[m] != LABELS[n]]


@pytest.fixture(params=range(3), autouse=True)
def seed(request):
    torch.manual_seed(request.param)


def sigmoid(logit):
    return 1 / (1 + math.exp(-logit))


def test_adversarial_losses_sum_the_non_saturating_formula_over_patches_and_images():
    real, fake = torch.randn(2, 16, 1, 30, 30)
    fooled = -sum(math.log(sigmoid(x)) for x in fake.flatten().tolist())
    caught = -sum(math.log(1 - sigmoid(x)) for x in fake.flatten().tolist())
    trusted = -sum(math.log(sigmoid(x)) for x in real.flatten().tolist())
    assert PATCHES * generator_loss(fake).item() == pytest.approx(fooled, rel=1e-5)
    assert PATCHES * discriminator_loss(real, fake).item() == pytest.approx(
        trusted + caught, rel=1e-5
    )


def test_adversarial_loss_does_not_grow_with_the_image_or_the_batch():
    logits = torch.randn(2, 1, 10, 10)
    assert generator_loss(logits.repeat(2, 1, 3, 3)) == pytest.approx(generator_loss(logits).item())


def test_travel_loss_is_the_cosine_distance_between_differences_of_strangers():
    drawn, generated = torch.randn(2, 5, 8)
    distances = []
    for m, n in STRANGERS:
        v, w = drawn[m] - drawn[n], generated[m] - generated[n]
        distances.append(1 - (v @ w / (v.norm() * w.norm())).item())
    assert travel_loss(drawn, generated, LABELS) == pytest.approx(sum(distances) / 18, rel=1e-5)
    assert travel_loss(drawn, 3 * drawn + 1, LABELS) == pytest.approx(0, abs=1e-6)


def test_margin_loss_is_a_hinge_on_the_distance_between_strangers():
    drawn = 2.5 * torch.randn(5, 8)
    hinges = [max(0, 10 - math.dist(drawn[m].tolist(), drawn[n].tolist())) for m, n in STRANGERS]
    assert 0 < hinges.count(0) < 18
    assert margin_loss(drawn, LABELS, 10) == pytest.approx(sum(hinges) / 18, rel=1e-5)


@pytest.mark.parametrize("labels", [LABELS, torch.zeros(5)])
def test_collapsed_features_or_a_batch_of_one_person_have_finite_gradients(labels):
    drawn = torch.ones(5, 8, requires_grad=True)
    (margin_loss(drawn, labels, 10) + travel_loss(drawn, torch.randn(5, 8), labels)).backward()
    assert drawn.grad.isfinite().all()
