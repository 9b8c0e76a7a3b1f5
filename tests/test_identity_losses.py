import itertools
import json
import math
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from pytorch_metric_learning import distances, miners
from pytorch_metric_learning import losses as peer
from torch import nn

from sketchrec.errors import SketchrecError
from sketchrec.losses.classification import NECK
from sketchrec.losses.identity import IdentityLoss
from sketchrec.losses.metric import CenterLoss, TripletLoss
from sketchrec.methods.paper import Baseline
from tests.support import TINY

LABELS = torch.tensor([0, 1, 1, 2, 3, 3, 3, 0, 1, 2, 0, 3])  # nobody is identity 4
FAMILY = [
    ({"loss": "normalised-softmax"}, (1, 0, 0)),
    ({"loss": "arcface"}, (1, 0.5, 0)),
    ({"loss": "cosface"}, (1, 0, 0.35)),
    ({"loss": "sphereface"}, (1.35, 0, 0)),
    ({"loss": "combined", "angular_margins": (0.9, 0.4, 0.15)}, (0.9, 0.4, 0.15)),
    ({"loss": "combined", "angular_margins": (4, 0.3, 0.2)}, (4, 0.3, 0.2)),
]
OPTIONS = [options for options, _ in FAMILY]
ADDED = {"center_weight": 0.03, "triplet_weight": 1.0}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def identity_loss(width=6, **options):
    return IdentityLoss(Baseline.create(**options).losses(), width, 5)


def without_neck(width=6, **options):
    """In few dimensions, random angles cover the whole range."""
    loss = identity_loss(width, **options).classifier
    loss.neck, loss.centres = nn.Identity(), nn.Parameter(loss.centres[..., :width].clone())
    return loss.double()


def random_features(width=6):
    return torch.randn(len(LABELS), width, dtype=torch.float64, requires_grad=True)


def assert_same(found, expected, *inputs):
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, inputs) for loss in (found, expected)))


def naive_margin_loss(points, centres, m1, m2, m3):
    total = 0
    for point, label in zip(points, LABELS, strict=True):
        logits = [max(point @ w / point.norm() / w.norm() for w in own) for own in centres]
        angle = m1 * logits[label].acos() + m2
        k = int(angle.item() / math.pi)
        logits[label] = (-1) ** k * angle.cos() - 2 * k - m3
        total += sum((64 * logit).exp() for logit in logits).log() - 64 * logits[label]
    return total / len(points)


def test_softmax_is_mean_cross_entropy_on_the_released_layers():
    loss, features = identity_loss(dropout=0), random_features().float()
    state = loss.state_dict()
    hidden = F.batch_norm(features @ state["classifier.0.weight"].T, None, None, training=True)
    logits = hidden @ state["classifier.3.weight"].T + state["classifier.3.bias"]
    losses = loss(features, LABELS)
    assert list(losses) == ["identity"]
    assert_same(losses["identity"], -logits.softmax(1)[range(12), LABELS].log().mean(), features)


@pytest.mark.parametrize("sub_centres", [1, 3])
@pytest.mark.parametrize(("options", "margins"), FAMILY)
def test_the_margin_family_matches_its_formula(options, margins, sub_centres):
    loss, features = without_neck(3, sub_centres=sub_centres, **options), random_features(3)
    expected = naive_margin_loss(features, loss.centres, *margins)
    assert_same(loss(features, LABELS), expected, features, loss.centres)


def test_the_neck_is_norm_dropout_linear_norm():
    loss, features = identity_loss(loss="arcface").classifier.double().eval(), random_features()
    kinds = [nn.BatchNorm1d, nn.Dropout, nn.Linear, nn.BatchNorm1d]
    assert [type(layer) for layer in loss.neck] == kinds
    expected = naive_margin_loss(loss.neck(features), loss.centres, 1, 0.5, 0)
    assert_same(loss(features, LABELS), expected, features, *loss.parameters())


@pytest.mark.parametrize(
    ("options", "kind", "settings"),
    [
        ({"loss": "normalised-softmax"}, peer.NormalizedSoftmaxLoss, {"temperature": 1 / 64}),
        ({"loss": "arcface"}, peer.ArcFaceLoss, {"margin": 0.5}),
        ({"loss": "cosface"}, peer.CosFaceLoss, {}),
        (
            {"loss": "arcface", "sub_centres": 3},
            peer.SubCenterArcFaceLoss,
            {"margin": 0.5, "sub_centers": 3},
        ),
    ],
)
def test_the_margin_family_matches_pytorch_metric_learning(options, kind, settings):
    # Wide, so that no angle is past π - m, where the two continue differently.
    loss, features = without_neck(NECK, **options), random_features(NECK)
    other = kind(num_classes=5, embedding_size=NECK, **settings)
    other.weight.data = loss.centres.detach().flatten(0, 1)
    assert_same(loss(features, LABELS), other(features, LABELS), features)


@pytest.mark.parametrize("options", OPTIONS)
def test_the_penalty_keeps_growing_all_the_way_to_the_far_pole(options):
    loss = without_neck(3, logit_scale=4, **options)
    loss.centres.data = torch.eye(3).double()[[0, 2, 2, 2, 2], None]  # rivals stay at 90°
    angles = torch.linspace(0, math.pi, 200, dtype=torch.float64)
    points = torch.stack([angles.cos(), angles.sin(), 0 * angles], dim=1)
    steps = torch.stack([loss(point[None], LABELS[:1]) for point in points]).diff()
    assert 0 < steps.min() <= steps.max() < 0.3  # and without a jump


@pytest.mark.parametrize("pole", [1, -1, 0])
@pytest.mark.parametrize("options", OPTIONS)
def test_margins_are_finite_in_bf16_at_the_poles(options, pole):
    loss = without_neck(**options).float()
    loss.centres.data = loss.centres.data.bfloat16().float()
    features = (pole * loss.centres[LABELS, 0]).detach().bfloat16().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        value = loss(features, LABELS)
    value.backward()
    assert all(x.isfinite().all() for x in (value, features.grad, loss.centres.grad))


@pytest.mark.parametrize("collapsed", [False, True])
def test_autocast_does_not_change_the_losses(collapsed):
    loss = identity_loss(loss="arcface", **ADDED).eval()
    features = (torch.ones(12, 6) if collapsed else torch.randn(12, 6)).bfloat16().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        found = loss(features, LABELS)
    assert found == loss(features.float(), LABELS)
    assert torch.autograd.grad(sum(found.values()), features)[0].isfinite().all()


def moved(centres, features, labels, rate):
    rows = [
        centre + rate * (features[labels == j] - centre).sum(0) / (1 + (labels == j).sum())
        for j, centre in enumerate(centres)
    ]
    return torch.stack(rows).detach()


def test_center_loss_and_its_update_match_their_formulas():
    loss = identity_loss(center_weight=1, center_rate=0.3).added["center"].double()
    centres = torch.zeros(5, 6).double()
    for _ in range(3):
        features = random_features()
        halves = [(x - centres[y]).norm() ** 2 / 2 for x, y in zip(features, LABELS, strict=True)]
        assert_same(loss(features, LABELS), sum(halves) / len(halves), features)
        centres = moved(centres, features, LABELS, 0.3)
        torch.testing.assert_close(loss.centres, centres)
    loss.eval()(features, LABELS)
    torch.testing.assert_close(loss.centres, centres)


def move_centres_on_one_rank(rank, features, folder):
    dist.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=2)
    loss = CenterLoss(6, 5, rate=0.5)
    loss(features[rank::2], LABELS[rank::2])
    torch.save(loss.centres, folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_all_ranks_get_the_centres_of_the_joint_batch(tmp_path):
    features = torch.randn(12, 6)
    torch.multiprocessing.spawn(move_centres_on_one_rank, (features, tmp_path), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert torch.equal(first, second)
    torch.testing.assert_close(first, moved(torch.zeros(5, 6), features, LABELS, 0.5))


@pytest.mark.parametrize("margin", [0.2, 1.0, 4.0])
def test_triplet_loss_matches_its_formula_and_pytorch_metric_learning(margin):
    loss = identity_loss(triplet_weight=1, triplet_margin=margin).added["triplet"]
    features, hinges = random_features(), []
    points = F.normalize(features)
    for a, p, n in itertools.permutations(range(len(LABELS)), 3):
        if LABELS[a] == LABELS[p] != LABELS[n]:
            near, far = ((points[a] - points[other]).square().sum() for other in (p, n))
            hinges += [near - far + margin] * bool(near < far < near + margin)
    assert_same(loss(features, LABELS), sum(hinges) / len(hinges), features)

    squared = distances.LpDistance(power=2)
    triplets = miners.TripletMarginMiner(margin, "semihard", distance=squared)(features, LABELS)
    expected = peer.TripletMarginLoss(margin, distance=squared)(features, LABELS, triplets)
    assert_same(loss(features, LABELS), expected, features)


@pytest.mark.parametrize("labels", [torch.arange(12), torch.zeros(12)])
def test_a_batch_without_triplets_has_no_triplet_loss(labels):
    features = random_features()
    assert_same(TripletLoss(margin=0.2)(features, labels), 0 * features.sum(), features)


def test_no_loss_needs_to_see_a_value():
    """Meta tensors have none, so a host sync or a data-dependent shape would raise."""
    loss = identity_loss(loss="arcface", sub_centres=2, **ADDED).to("meta")
    features = torch.empty(12, 6, device="meta", requires_grad=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())  # none for meta
        losses = loss(features, LABELS.to("meta"))
    sum(losses.values()).backward()
    assert list(losses) == ["identity", "center", "triplet"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "arcfaec"}, "Choose from softmax, normalised-softmax"),
        ({"loss": "combined"}, "needs --angular-margins"),
        ({"loss": "combined", "angular_margins": (0, 0.5, 0)}, "M1 > 0"),
        ({"loss": "combined", "angular_margins": (1, 28.6, 0)}, "must be from 0 to 8"),
        ({"loss": "arcface", "angular_margins": (1, 0.3, 0)}, "is for --loss combined"),
        ({"loss": "arcface", "identity_weight": 0}, "--loss is for an --identity-weight"),
        ({"sub_centres": 3}, "--sub-centres is for"),
        ({"logit_scale": 30}, "--logit-scale is for"),
        ({"center_rate": 0.1}, "--center-rate is for"),
        ({"triplet_margin": 0.3}, "--triplet-margin is for"),
        ({"triplet_weight": math.nan}, "must be from"),
    ],
)
def test_options_that_are_wrong_or_would_be_ignored_are_refused(options, message):
    with pytest.raises(SketchrecError, match=message):
        Baseline.create(**options)


def test_spellings_of_one_loss_make_one_method():
    assert Baseline.create(loss="ArcFace") == Baseline.create(loss="arcface")
    assert Baseline.create(loss="Normalized_Softmax") == Baseline.create(loss="normalised-softmax")


def test_the_chosen_losses_are_logged_and_fall(cli, manifest):
    cli(
        *("train", "--manifest", manifest, *TINY, "--folds", 1, "--method", "baseline"),
        *("--loss", "Combined", "--angular-margins", 1, 0.3, 0.2, "--sub-centres", 2),
        *("--center-weight", 0.03, "--triplet-weight", 1, "--steps", 20),
    )
    lines = Path("runs/faces/baseline/fold1/log.jsonl").read_text().splitlines()
    log = [json.loads(line)["loss"] for line in lines]
    assert set(log[0]) == {"identity", "center", "triplet"}
    for name in ("identity", "center"):
        assert sum(row[name] for row in log[-4:]) < sum(row[name] for row in log[:4])
