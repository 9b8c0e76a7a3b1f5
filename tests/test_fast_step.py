"""The fast step does the sums of the project's own networks in eager fp32."""

import contextlib

import pytest
import torch
from torch import nn

from benchmarks.eager import EagerHardware
from sketchrec.data.batches import Batch
from sketchrec.data.training_set import TrainingSet
from sketchrec.methods.paper import Proposed
from sketchrec.methods.paper.steps import JointTrainer
from sketchrec.runtime.device import Hardware
from sketchrec.runtime.kernels import FastLayers
from tests.test_training import CPU, METHOD, OPTIONS, noise, pairs


def losses_and_gradients(hardware):
    """Of a step that moves no weight, so that D is the same for G's loss on both sides."""
    torch.manual_seed(0)
    method = Proposed.create("demo", **OPTIONS, dropout=0.0, generator_blocks=1)
    trainer = JointTrainer(method, TrainingSet(pairs(6), noise, method, 1, CPU), hardware)
    generator = trainer.generator
    nn.init.ones_(generator.blocks[0].branch[-1].weight)  # or the branch would have no gradient
    images = torch.rand(12, 3, 6, 6) * 2 - 1
    images = nn.functional.interpolate(images, 48, mode="bilinear")
    if not isinstance(hardware, EagerHardware):
        images = images.contiguous(memory_format=torch.channels_last)
    losses = trainer.step(Batch(*images.chunk(2), torch.arange(6)), 0.0)
    # After one step, Adam's first moment is half the gradient.
    state = {w: s for adam in trainer.optimisers.values() for w, s in adam.state.items()}
    gradients = {
        name: torch.cat(
            [state[w]["exp_avg"].flatten() for w in getattr(trainer, name).parameters()]
        )
        for name in ("generator", "discriminator", "encoder", "identity")
    }
    return {name: loss.item() for name, loss in losses.items()}, gradients


@pytest.fixture(scope="module")
def eager():
    return losses_and_gradients(EagerHardware(CPU, bf16=False))


def errors(found, expected):
    return {name: (found[name] - value).norm() / value.norm() for name, value in expected.items()}


# In float64 the relative error is about 1e-14, so that case checks the mathematics. In float32,
# rounding moves a few activations across a ReLU's threshold, and each changes its gradient whole:
# channels-last alone gives 0.0043 on an AVX2 CPU. That bound is for gross errors in oneDNN's path.
GRADIENT_TOLERANCES = {torch.float64: 1e-10, torch.float32: 0.02}


@pytest.mark.parametrize("dtype", GRADIENT_TOLERANCES, ids=str)
@pytest.mark.parametrize("as_if_large", [False, True])
def test_losses_and_gradients_are_those_of_eager(dtype, as_if_large, monkeypatch, request):
    torch.set_default_dtype(dtype)
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    monkeypatch.setattr(torch.Tensor, "float", lambda tensor: tensor.to(dtype))
    expected_losses, expected_gradients = losses_and_gradients(EagerHardware(CPU, bf16=False))
    if as_if_large:
        monkeypatch.setattr("sketchrec.methods.paper.networks.PIXELS_A_PART", 4 * 48**2)
        monkeypatch.setattr("sketchrec.runtime.kernels.LARGE_IMAGE", 0)
    losses, gradients = losses_and_gradients(Hardware(CPU, bf16=False))
    assert losses == pytest.approx(expected_losses, rel=1e-4)
    assert max(errors(gradients, expected_gradients).values()) < GRADIENT_TOLERANCES[dtype]


def test_in_bf16_they_are_as_near_as_torchs_own_autocast_comes(eager, monkeypatch):
    losses, gradients = losses_and_gradients(Hardware(CPU, bf16=True))
    monkeypatch.setattr("sketchrec.runtime.device.FastLayers", contextlib.nullcontext)
    rounding = errors(losses_and_gradients(Hardware(CPU, bf16=True))[1], eager[1])
    assert losses == pytest.approx(eager[0], rel=0.03)
    for name, error in errors(gradients, eager[1]).items():
        assert error < 1.5 * rounding[name], name


@pytest.mark.parametrize("form", [(3, 1, 1), (3, 2, 1), (4, 1, 1), (4, 2, 1), (7, 1, 3)])
def test_bf16_convolutions_are_right_on_every_small_map(form):
    torch.manual_seed(0)
    layer = nn.Conv2d(24, 24, *form)
    for side in range(2, 14):
        images = torch.randn(5, 24, side, side, requires_grad=True)
        expected = layer(images)
        with Hardware(CPU, bf16=True).training():
            found = layer(images)
        upstream, inputs = torch.randn_like(expected), (images, layer.weight)
        gradients = (torch.autograd.grad(y, inputs, upstream) for y in (found, expected))
        for ours, torchs in [(found, expected), *zip(*gradients, strict=True)]:
            assert (ours - torchs).norm() < 0.02 * torchs.norm(), side


@pytest.mark.parametrize("size", [(5, 8), (12, 12), (17, 30)])
@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(3, 4, 7, 2, 3, bias=False),
        nn.Conv2d(3, 4, 7, 2, 3),
        nn.Conv2d(3, 5, (4, 3), (2, 1), (1, 0)),
        nn.Conv2d(3, 6, 3, padding=1, groups=3),
        nn.Conv2d(3, 4, 3, padding=2, dilation=2),
        nn.Conv2d(3, 4, 3, padding="same"),
        nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"),
        nn.InstanceNorm2d(3, eps=0.1, affine=True),
        nn.InstanceNorm2d(3),
        nn.InstanceNorm2d(3, affine=True, track_running_stats=True),
    ],
    ids=str,
)
def test_any_layer_keeps_its_values_and_gradients(layer, size):
    torch.manual_seed(0)
    images = torch.randn(2, 3, *size, dtype=torch.float64, requires_grad=True)
    inputs = [images, *(nn.init.normal_(weight) for weight in layer.double().parameters())]
    expected = layer(images).relu()
    with FastLayers():
        found = layer(images).relu_()
    torch.testing.assert_close(found, expected)
    upstream = torch.randn_like(expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, inputs, upstream) for y in (found, expected))
    )


def test_a_step_reads_no_value_and_so_never_waits_for_a_gpu():
    """Tensors on the meta device have no values: reading one is an error."""
    meta = torch.device("meta")
    trainer = JointTrainer(
        METHOD, TrainingSet(pairs(4), noise, METHOD, 1, meta), EagerHardware(meta, False)
    )
    trainer.optimiser_step = lambda _, loss: (
        loss.backward()
    )  # fused Adam and autocast need a real device
    losses = trainer.step(trainer.batches.at(0), 1e-3)
    trainer.update_averages(0)
    assert [loss.is_meta for loss in losses.values()] == [True] * 5


def test_the_faster_routes_can_be_switched_off(eager, monkeypatch):
    monkeypatch.setattr("sketchrec.methods.paper.networks.PIXELS_A_PART", 4 * 48**2)
    monkeypatch.delattr("sketchrec.runtime.kernels._conv2d")
    losses, _ = losses_and_gradients(Hardware(CPU, bf16=False, fast_layers=False))
    assert losses == pytest.approx(eager[0], rel=1e-4)
