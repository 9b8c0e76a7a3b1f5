"""The paper's method, its two ablations, and two untrained yardsticks.

All five take the same options, so that one command gives the whole table.
"""

from __future__ import annotations  # or inspect.signature would evaluate the lazy imports

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from sketchrec.face_models import is_onnx
from sketchrec.methods.base import RESNET18_COST, IdentityMethod, Method
from sketchrec.plugins import register_method
from sketchrec.runtime.options import Range, Weight

if TYPE_CHECKING:
    from torch import nn

    from sketchrec.methods.matcher import Matcher

Width = Annotated[int, Range(4, 512)]


@dataclass(frozen=True)
class PaperMethod(IdentityMethod):
    """G is the generator, D the discriminator, S the recogniser and C its classifier."""

    presets: ClassVar = {
        "small": {"padding": 4, "generator_width": 24, "generator_blocks": 4}
        | {"discriminator_width": 24, "discriminator_rate": 10.0},
        "demo": {"padding": 2, "generator_width": 16, "generator_blocks": 2}
        | {"discriminator_width": 16, "discriminator_rate": 10.0},
    }
    ablation: ClassVar = ("hog", "pretrained", "baseline", "wo-spt", "proposed")
    old_tensor_names: ClassVar = {
        r"^classifier\.": "identity.classifier.",
        r"^s_network\.": "encoder.",
        r"\.paint\.": ".to_rgb.",
        r"^adam\.critic\.": "adam.discriminator.",
    }

    padding: Annotated[int, Range(0, 256)] = 10
    """Pixels of padding before the random crop."""
    generator_width: Width = 64
    """The channels of G's first layer. Each of its two stages doubles them."""
    generator_blocks: Annotated[int, Range(0, 64)] = 9
    """The number of G's residual blocks."""
    generator_start: Literal["mean-photo", "sepia"] = "mean-photo"
    """G starts as the mean training photo shaded by the sketch, or as the tinted sketch."""
    discriminator_width: Width = 64
    """The channels of D's first layer."""
    discriminator_sees: Literal["detail", "photo", "pair"] = "detail"
    """D's input: the high-pass filtered photo, the photo as it is, or the photo and its sketch.
    The last is a conditional GAN, which the paper's is not."""
    discriminator_rate: Weight = 1.0
    """D's learning rate, as a multiple of --learning-rate."""
    adversarial_weight: Weight = 0.01
    """The weight of G's loss against D."""
    adversarial_reduction: Literal["sum", "mean"] = "sum"
    """Whether that loss is a sum over 14,400 patches, or their mean."""
    travel_weight: Weight = 0.1
    """The weight of the travel loss, which keeps the differences between people through G."""
    margin_weight: Weight = 0.1
    """The weight of the margin loss, which keeps people apart in S."""
    margin: Weight = 10.0
    """The distance that the margin loss asks for (delta)."""
    embedding: Literal["pooled", "map"] = "pooled"
    """Match by S's output, as the paper does, or by its mid-level map. With pooled, the map's
    figures are given too, in a row of their own."""

    def other_scorings(self) -> dict[str, tuple[Method, str]]:
        if self.embedding == "map" or self.has_face_model:
            return {}
        note = "matched by the backbone's mid-level map. That is our scoring, not the paper's."
        return {"map": (replace(self, embedding="map"), note)}

    def matcher(self, encoder: nn.Module, generator: nn.Module | None) -> Matcher:
        from sketchrec.methods.paper.networks import MapMatcher

        if self.embedding == "map":
            return MapMatcher(self, encoder, generator, self.map_cells)
        return super().matcher(encoder, generator)

    @classmethod
    def upgrade(cls, options: dict[str, Any]) -> dict[str, Any]:
        if options.get("embedding", "auto") == "auto":
            options = options | {"embedding": "pooled" if is_onnx(options["backbone"]) else "map"}
        networks = {
            "generator_start": "sepia",
            "discriminator_sees": "pair",
            "discriminator_rate": 1,
        }
        return super().upgrade(options) | networks


@register_method("hog")
@dataclass(frozen=True)
class Hog(PaperMethod):
    """Histograms of oriented gradients, with no training. It matches edges only."""

    listed_options: ClassVar = ("size", "crop_margin", "hog_size", "hog_cell", "hog_bins")

    hog_size: Annotated[int, Range(64, 256)] = 96
    """The side to which HOG resizes the crop, in pixels."""
    hog_cell: Annotated[int, Range(4, 32)] = 8
    """The side of a HOG cell, in pixels."""
    hog_bins: Annotated[int, Range(2, 36)] = 9
    """The number of HOG's orientation bins."""

    def encoder(self) -> nn.Module:
        from sketchrec.models import hog

        return hog.Hog(self.hog_size, self.hog_cell, self.hog_bins)

    def matcher(self, encoder: nn.Module, generator: nn.Module | None) -> Matcher:
        return IdentityMethod.matcher(self, encoder, generator)

    def other_scorings(self) -> dict[str, tuple[Method, str]]:
        return {}

    @classmethod
    def upgrade(cls, options: dict[str, Any]) -> dict[str, Any]:
        return super().upgrade(options) | {"hog_size": 96, "hog_cell": 8, "hog_bins": 9}


@register_method("pretrained")
class Pretrained(PaperMethod):
    """The backbone as it is, with no training."""

    listed_options: ClassVar = (
        *("size", "crop_margin", "backbone", "backbone_size", "backbone_sha256"),
        *("face_channels", "face_range", "embedding", "map_cells"),
    )


@register_method("baseline")
class Baseline(PaperMethod):
    """The paper's baseline: S and C alone, trained on real sketches and photos."""

    def stages(self) -> dict[str, Any]:
        from sketchrec.methods.paper.steps import BaselineTrainer

        return {"recognition": BaselineTrainer}

    def step_cost(self) -> float:
        return self.pairs * 6 * RESNET18_COST


class WithGenerator(PaperMethod):
    def generator(self) -> nn.Module:
        from sketchrec.methods.paper.networks import Generator, MeanPhotoGenerator

        if self.generator_start == "sepia":
            return Generator(self.generator_width, self.generator_blocks)
        return MeanPhotoGenerator(self.generator_width, self.generator_blocks, self.size)

    def discriminator(self) -> nn.Module:
        """A new network from (sketches, photos, generated photos) to the last two's logits."""
        from sketchrec.methods.paper.networks import Discriminator

        return Discriminator(self.discriminator_width, self.discriminator_sees)

    def step_cost(self) -> float:
        generator = 18 * self.generator_width**2 * (self.generator_blocks + 1)
        discriminator = 12 * self.discriminator_width**2
        return self.pairs * (9 * RESNET18_COST + 3 * generator + 10 * discriminator)


@register_method("wo-spt")
class WithoutJointTraining(WithGenerator):
    """The paper's "w/o SPT": first train G alone, then freeze it and train S and C."""

    def stages(self) -> dict[str, Any]:
        from sketchrec.methods.paper.steps import RecognitionTrainer, SynthesisTrainer

        return {"synthesis": SynthesisTrainer, "recognition": RecognitionTrainer}

    def step_cost(self) -> float:
        return 1.5 * super().step_cost()


@register_method("proposed")
class Proposed(WithGenerator):
    """The paper's method: G, S and C are trained together, against D."""

    def stages(self) -> dict[str, Any]:
        from sketchrec.methods.paper.steps import JointTrainer

        return {"joint": JointTrainer}
