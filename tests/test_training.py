from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from sketchrec.data.batches import Batch, PairBatches, augment
from sketchrec.data.samples import Sample, pair
from sketchrec.data.training_set import TrainingSet
from sketchrec.methods.paper import Proposed
from sketchrec.plugins import METHODS
from sketchrec.runtime.device import pick_hardware
from sketchrec.training.loop import learning_rate

PAPER = Proposed.create("paper")
OPTIONS = {"size": 48, "generator_width": 4, "discriminator_width": 4, "margin": 1000.0}
METHOD = Proposed.create("demo", **OPTIONS)
NETWORKS = {"G": "generator", "D": "discriminator", "S": "encoder", "C": "identity"}
CPU = torch.device("cpu")
SYNTHESIS = {"adversarial": "GD", "travel": "GS", "margin": "S", "discriminator": "D"}


def noise(samples):
    """Each person has one picture, as sketch and as photo."""
    rngs = (np.random.default_rng(int(sample.identity)) for sample in samples)
    return torch.tensor(np.array([r.integers(256, size=(3, 48, 48)) for r in rngs])).byte()


def pairs(count):
    return [s for n in range(count) for s in pair(str(n), Path(f"s{n}"), Path(f"p{n}"))]


def start(name, stage, **options):
    method = METHODS[name].create("demo", **OPTIONS, **options)
    torch.manual_seed(0)
    data = TrainingSet(pairs(4), noise, METHOD, 1, CPU)
    trainer = list(method.stages().values())[stage](method, data, pick_hardware("cpu", "fp32"))
    return trainer, Batch(*(torch.rand(2, 4, 3, 48, 48) * 2 - 1), torch.arange(4))


def weights(trainer):
    networks = {letter: getattr(trainer, name, None) for letter, name in NETWORKS.items()}
    return {letter: list(net.parameters()) for letter, net in networks.items() if net is not None}


@pytest.mark.parametrize(
    ("method", "stage", "expected"),
    [
        ("proposed", 0, SYNTHESIS | {"identity": "GSC"}),
        ("baseline", 0, {"identity": "SC"}),
        ("wo-spt", 0, SYNTHESIS),
        ("wo-spt", 1, {"identity": "SC"}),
    ],
)
def test_which_networks_each_loss_depends_on(method, stage, expected):
    trainer, batch = start(method, stage)
    trainer.encoder.eval()  # batch statistics would tie every image's features to G
    trainer.optimiser_step = lambda *_: None
    reached = {}
    for name, loss in trainer.update(batch).items():
        trainer.zero_grad()
        loss.backward(retain_graph=True)
        reached[name] = "".join(
            letter
            for letter, tensors in weights(trainer).items()
            if any(w.grad is not None and w.grad.any() for w in tensors)
        )
    assert reached == expected


@pytest.mark.parametrize(
    ("method", "stage", "expected"),
    [("proposed", 0, "GDSC"), ("baseline", 0, "SC"), ("wo-spt", 0, "GDS"), ("wo-spt", 1, "SC")],
)
def test_which_networks_a_step_changes(method, stage, expected):
    trainer, batch = start(method, stage)
    before = {letter: tensors[0].clone() for letter, tensors in weights(trainer).items()}
    trainer.step(batch, 1e-3)
    changed = [k for k, tensors in weights(trainer).items() if not tensors[0].equal(before[k])]
    assert "".join(changed) == expected
    assert all(weight.grad is None for weight in trainer.parameters())  # G's loss never trains D


@pytest.mark.parametrize(("power", "expected"), [(0, (3 + 6 + 12) / 3), (1, (3 + 12 + 36) / 6)])
def test_the_final_generator_is_a_weighted_mean_over_steps(power, expected):
    trainer, _ = start("proposed", 0)
    trainer.method = replace(METHOD, average_power=power)
    for step, value in enumerate((3, 6, 12)):
        torch.nn.init.constant_(trainer.generator.to_rgb.bias, value)
        trainer.update_averages(step)
    assert trainer.final_generator.to_rgb.bias.tolist() == pytest.approx([expected] * 3)


def test_the_defaults_are_the_papers():
    names = [name.removesuffix("_weight") for name in PAPER.options() if name.endswith("_weight")]
    used = {name: PAPER.loss_weight(name) for name in names}
    assert used == {"adversarial": 0.01, "travel": 0.1, "margin": 0.1, "identity": 10}
    assert (PAPER.margin, PAPER.learning_rate, PAPER.pairs) == (10, 0.0002, 16)
    assert (PAPER.size, PAPER.padding, PAPER.flip) == (256, 10, 0.5)
    assert (PAPER.embedding, PAPER.discriminator_rate) == ("pooled", 1)


@pytest.mark.parametrize(
    ("sees", "conditional"), [(METHOD.discriminator_sees, False), ("photo", False), ("pair", True)]
)
def test_the_discriminator_sees_no_sketch_unless_asked(sees, conditional):
    torch.manual_seed(0)
    discriminator = replace(METHOD, discriminator_sees=sees).discriminator()
    sketches, others, *photos = torch.rand(4, 2, 3, 48, 48)
    first, second = (torch.cat(discriminator(x, *photos)) for x in (sketches, others))
    assert first.equal(second) != conditional


def test_the_generator_starts_near_the_mean_photo_and_its_loss_can_be_a_mean():
    trainer, batch = start("proposed", 0)
    images = noise(pairs(4)).float() / 127.5 - 1  # each is a sketch and a photo too
    mean = torch.cat([images, images.flip(-1)]).mean(dim=0, keepdim=True)
    assert (trainer.generator(mean) - mean).abs().mean() < 0.03

    other, _ = start("proposed", 0, adversarial_reduction="mean")
    summed, averaged = (t.step(batch, 0.0)["adversarial"] for t in (trainer, other))
    assert summed / averaged == pytest.approx(16 * 30 * 30)


def test_the_papers_networks_have_the_usual_sizes():
    with torch.device("meta"):
        images = torch.empty(2, 3, 256, 256)
        generator = PAPER.generator()
        assert generator(images).shape == images.shape
        weights = (w for layer in generator.children() for w in layer.parameters())
        assert sum(w.numel() for w in weights) == pytest.approx(11.4e6, rel=0.01)
        assert PAPER.discriminator()(images, images, images)[1].shape == (2, 1, 30, 30)


def test_the_schedule():
    assert [learning_rate(PAPER, step, 8) / 2e-4 for step in range(8)] == pytest.approx(
        [1, 1, 1, 1, 1, 0.75, 0.5, 0.25]
    )
    assert PAPER.stage_steps(48) == PAPER.stage_steps(450)
    assert replace(PAPER, epochs=5).stage_steps(48) == 15
    assert replace(PAPER, epochs=5, steps=7).stage_steps(48) == 7


def test_augmentation_pads_crops_and_mirrors():
    image = torch.arange(9, dtype=torch.uint8).view(1, 1, 3, 3)
    assert augment(image, np.array([[1, 1]]), np.array([False]), 1).equal(image)
    moved = augment(image, np.array([[0, 2]]), np.array([True]), 1)
    assert moved[0, 0].tolist() == [[2, 2, 1], [2, 2, 1], [5, 5, 4]]


@pytest.mark.parametrize("kept_bytes", [0, 2**30])
def test_batches_pair_mates_in_register_cover_an_epoch_and_use_photo_only_people(
    monkeypatch, kept_bytes
):
    monkeypatch.setattr("sketchrec.data.training_set.KEPT_BYTES", kept_bytes)
    train = [*pairs(8), Sample(Path("p8"), "8", "photo")]
    batches = PairBatches(TrainingSet(train, noise, replace(METHOD, pairs=4), 1, CPU), padding=2)
    epoch = [batches.at(step) for step in (0, 1)]
    assert sorted(n for batch in epoch for n in batch.labels.tolist()) == [*range(8), 8, 8]
    assert all(batch.sketches.equal(batch.mates) for batch in epoch)
    assert batches.at(1).photos.equal(epoch[1].photos)
    assert not batches.at(3).photos.equal(epoch[1].photos)
