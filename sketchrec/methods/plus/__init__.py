"""`plus`: a contrastive recogniser and a U-Net generator, trained together."""

from __future__ import annotations  # or inspect.signature would evaluate the lazy imports

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from sketchrec.config import DataConfig, is_onnx
from sketchrec.data.samples import Sample
from sketchrec.errors import SketchrecError
from sketchrec.losses import Loss
from sketchrec.methods.base import RESNET18_COST, IdentityMethod
from sketchrec.plugins import register_loss, register_method
from sketchrec.runtime.options import Range, Weight, plain_name

if TYPE_CHECKING:
    from torch import nn

    from sketchrec.methods.matcher import Matcher

PARTS = ("generator", "photo-only", "stand-ins", "other-photos", "invention", "whitening")
GENERATOR_BATCH = 8  # the generator trains on this many of a batch's sketches


@register_loss("contrastive")
class Contrastive(Loss):
    only_for: ClassVar = "plus"

    def build(self, width: int, identities: int) -> nn.Module:
        from sketchrec.methods.plus.losses import ContrastiveLoss

        return ContrastiveLoss()


@register_method("plus")
@dataclass(frozen=True)
class Plus(IdentityMethod):
    """A contrastive recogniser and a U-Net generator, trained together."""

    presets: ClassVar = {"small": {"generator_width": 24}, "demo": {"generator_width": 16}}
    stored_only: ClassVar = ("cut_sketches",)
    old_tensor_names: ClassVar = {
        r"^embedder\.": "encoder.",
        r"^(adam\.)?critic\b": r"\1discriminator",
        r"^judge\.": "perceptual.",
        r"^known\.faces": "teacher.prototypes",
        r"\.places$": ".position",
        r"\.strokes\.": ".sketch_skip.",
        r"\.paint\.": ".to_rgb.",
    }

    pairs: int = 24
    """Sketch-photo pairs in a batch, or 16 with a face model. As many pseudo-sketches join them."""
    betas: tuple[float, float] = (0.9, 0.99)
    warm_up: float = 0.05
    decay: float = 0.7
    average_power: float = 15.0
    probe: Literal["sketch", "synthesized", "both"] = "both"
    loss: str = "contrastive"
    """The identity loss: contrastive (InfoNCE), softmax, arcface or any other."""
    identity_weight: float = 1.0

    without: tuple[str, ...] = ()
    """Parts to switch off: generator, photo-only (LFW's extra people), stand-ins (pseudo-sketches),
    other-photos, invention (identity mixing) or whitening."""
    generator_width: Annotated[int, Range(4, 512)] = 64
    """Scales the channels of the U-Net's decoder."""
    likeness_weight: Weight = 1.0
    """The weight of the reconstruction loss between generated and true photos."""
    realism_weight: Weight = 0.2
    """The weight of the adversarial loss."""
    link_weight: Weight = 0.1
    """The weight of the identity-preserving loss on generated photos."""
    face_weight: Weight = 1.0
    """With a face model: the weight of the contrastive loss on its own embedding."""
    distillation_weight: Weight = 15.0
    """With a face model: the weight of the loss that keeps it near the untrained model."""
    map_channels: Annotated[int, Range(1, 256)] = 32
    """The channels in each cell of the recogniser's grid."""
    part_weights: Annotated[tuple[float, float, float], Range(0)] = (1.0, 0.2, 0.7)
    """What a score takes from the symmetric part of the grid, from its asymmetric part (mostly
    pose), and from a face model's embedding."""
    whitening_ridge: Annotated[float, Range(0.001)] = 8.0
    """Regularises the whitening: it is added to each variance, in mean variances."""
    cut_sketches: bool = True  # whether the whitening is fitted on tightly cut sketches too

    def __post_init__(self) -> None:
        super().__post_init__()
        self._normalise("without", tuple(sorted(set(map(plain_name, self.without)))))
        if unknown := [part for part in self.without if part not in PARTS]:
            raise SketchrecError(f"No part {unknown[0]!r}. Choose from {', '.join(PARTS)}.")

    def check(self, defaults: Self) -> None:
        super().check(defaults)
        if not self.has_face_model:
            self.refuse("an ONNX --backbone", "face_weight", "distillation_weight")
        if "generator" in self.without:
            self.refuse(
                "the generator, which --without leaves out",
                *("likeness_weight", "realism_weight", "link_weight"),
                *("generator_width", "average_power", "probe"),
                defaults=defaults,
            )

    def check_new_run(self) -> None:
        if self.has_face_model:
            raise SketchrecError(
                "plus no longer starts training on a face model. Use --method fusion "
                f"--face-model {self.backbone}. Saved models still open, and stopped runs resume."
            )

    def encoder(self) -> nn.Module:
        from sketchrec.methods.plus.recogniser import MapEncoder

        return MapEncoder(self.load_backbone(), self.map_cells, self.map_channels)

    def generator(self) -> nn.Module | None:
        from sketchrec.methods.plus.generator import UNet

        return None if "generator" in self.without else UNet(self.generator_width, self.size)

    def matcher(self, encoder: nn.Module, generator: nn.Module | None) -> Matcher:
        from sketchrec.methods.plus.recogniser import WhitenedMatcher

        ridge = None if "whitening" in self.without else self.whitening_ridge
        return WhitenedMatcher(
            self, encoder, generator, self.part_weights, ridge, self.cut_sketches
        )

    def stages(self) -> dict[str, Any]:
        from sketchrec.methods.plus.step import PlusTrainer

        return {"joint": PlusTrainer}

    def extra_people(self, data: DataConfig) -> list[Sample]:
        from sketchrec.data.distractors import photo_only_people

        # They enter a batch only as pseudo-sketches.
        used = {"photo-only", "stand-ins"}.isdisjoint(self.without)
        return photo_only_people(data) if used else []

    def step_cost(self) -> float:
        views = self.pairs * (2 if "stand-ins" in self.without else 4)
        generated = 0 if "generator" in self.without else min(GENERATOR_BATCH, self.pairs)
        # A generated photo passes three ResNet18s and the decoder.
        generating = 3 * RESNET18_COST + 25 * self.generator_width**2
        return 3 * (views * RESNET18_COST + generated * generating)

    @classmethod
    def create(cls, preset: str = "paper", **options: Any) -> Self:
        if is_onnx(str(options.get("backbone"))):  # it costs twice as much, and has less to learn
            options.setdefault("pairs", 16)
        return super().create(preset, **options)

    @classmethod
    def upgrade(cls, options: dict[str, Any]) -> dict[str, Any]:
        constants = {"map_channels": 32, "part_weights": (1, 0.2, 0.7), "whitening_ridge": 8}
        return super().upgrade(options) | constants | {"cut_sketches": False}
