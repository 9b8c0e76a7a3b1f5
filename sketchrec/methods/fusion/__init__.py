"""`fusion`: a sketch tower that learns to see drawings as a frozen face model sees photos."""

from __future__ import annotations  # or inspect.signature would evaluate the lazy imports

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from sketchrec.config import DataConfig
from sketchrec.data.samples import Sample
from sketchrec.errors import SketchrecError
from sketchrec.methods.base import Method
from sketchrec.plugins import register_method
from sketchrec.runtime.options import Fraction, Range, Weight, plain_name

if TYPE_CHECKING:
    from torch import nn

    from sketchrec.methods.matcher import Matcher

OPTIONAL_PARTS = ("photo-only", "whitening")
MOST_EPOCHS = 40  # with more, the tower learns a small set by heart
SFACE_COST = 580e6  # multiply-adds in a forward pass


@register_method("fusion")
@dataclass(frozen=True)
class Fusion(Method):
    """Adapts a pretrained face model to sketches, and fuses its embedding with its feature maps."""

    face_model_option: ClassVar = "face_model"
    presets: ClassVar = {
        "small": {"size": 96, "schedule": 700},
        "demo": {"size": 64, "schedule": 50},
    }

    size: int = 128
    schedule: int = 2000
    """The number of steps. A small training set gets fewer: 40 passes over its sketches."""
    pairs: int = 16
    """Real sketches in a batch. As many pseudo-sketches join them."""
    learning_rate: float = 2e-3
    betas: tuple[float, float] = (0.9, 0.99)
    warm_up: float = 0.08
    decay: float = 0.92

    face_model: str = "sface"
    """The pretrained face model: sface, auraface, hf-hub:OWNER/NAME or FILE.onnx."""
    without: tuple[str, ...] = ()
    """Parts to switch off: photo-only (LFW's extra people) or whitening."""
    map_widths: Annotated[tuple[int, int, int], Range(1, 256)] = (24, 16, 48)
    """The channels that the embedding keeps of the face model's early, middle and last maps."""
    augmentation: Annotated[float, Range(0, 3)] = 0.7
    """The strength of the random warping and relighting of sketches."""
    cosine_weight: Weight = 4.0
    """The weight of the cosine distance from a sketch to its person's prototype."""
    maps_weight: Weight = 0.5
    """The weight of the contrastive losses on the three maps."""
    viewed_share: Fraction = 0.0
    """When the parts' weights are learnt, what a sketch counts for if its person's only photo is
    the one that it was drawn from. Where nearly all sketches are like that, they count fully."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._normalise("without", tuple(sorted(set(map(plain_name, self.without)))))
        if unknown := [part for part in self.without if part not in OPTIONAL_PARTS]:
            raise SketchrecError(
                f"fusion has no part {unknown[0]!r}. Choose from {', '.join(OPTIONAL_PARTS)}."
            )

    def check(self, defaults: Self) -> None:
        self.refuse("other methods: fusion takes --face-model", "backbone", "backbone_size")
        self.refuse("methods that synthesize photos", "probe", "average_power", defaults=defaults)

    def encoder(self) -> nn.Module:
        from sketchrec.methods.fusion.encoder import FusionEncoder
        from sketchrec.models.backbones.loading import load_face_model

        face_model = load_face_model(
            self.face_model, self.size, self.crop_margin, **self.face_model_input
        )
        return FusionEncoder(face_model, self.size, self.map_widths)

    def matcher(self, encoder: nn.Module, generator: nn.Module | None) -> Matcher:
        from sketchrec.methods.fusion.scoring import FusionMatcher

        return FusionMatcher(self, encoder, None)

    def stages(self) -> dict[str, Any]:
        from sketchrec.methods.fusion.step import TowerTrainer

        return {"tower": TowerTrainer}

    def stage_steps(self, training_pairs: int) -> int:
        steps = super().stage_steps(training_pairs)
        longest = math.ceil(MOST_EPOCHS * max(1, training_pairs / self.pairs))
        return steps if self.epochs else min(steps, longest)

    def extra_people(self, data: DataConfig) -> list[Sample]:
        from sketchrec.data.distractors import photo_only_people

        return [] if "photo-only" in self.without else photo_only_people(data)

    def step_cost(self) -> float:
        return 3 * 2 * self.pairs * SFACE_COST / self.size**2
