"""The losses on a recogniser's features: their names and options."""

from __future__ import annotations  # or inspect.signature would evaluate the lazy imports

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from sketchrec.errors import SketchrecError
from sketchrec.plugins import LOSSES, register_loss
from sketchrec.runtime.options import Fraction, Options, Range, Weight, convert, flag, option_name

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Loss(Options):
    """Subclass this, add fields for your options, and register it with `register_loss`.

    `--loss NAME` makes it the identity loss. If it has the option NAME_weight, it is instead added
    to the identity loss whenever that weight is above zero.
    """

    name: ClassVar[str]  # set by register_loss
    only_for: ClassVar[str] = ""  # the one method whose batches suit it, if any

    def build(self, width: int, identities: int) -> nn.Module:
        """A module from features (N, width) and labels (N,) to the batch's mean loss."""
        raise NotImplementedError

    @classmethod
    def weight_option(cls) -> str | None:
        """The field NAME_weight, if the loss has one."""
        name = f"{option_name(cls.name)}_weight"
        return name if name in cls.names() else None


@register_loss("softmax")
@dataclass(frozen=True)
class Softmax(Loss):
    dropout: Annotated[float, Range(0, 0.99)] = 0.5
    """The classifier's dropout rate."""

    def build(self, width: int, identities: int) -> nn.Module:
        from sketchrec.losses.classification import SoftmaxLoss

        return SoftmaxLoss(width, identities, self.dropout)


@register_loss("normalised-softmax")
@dataclass(frozen=True)
class NormalisedSoftmax(Softmax):
    logit_scale: Annotated[float, Range(1, 1000)] = 64.0
    """The scale s of the logits, in normalised softmax and the margin losses."""
    sub_centres: Annotated[int, Range(1, 64)] = 1
    """Weight vectors for each identity, in those losses. The nearest one counts."""

    def margins(self) -> tuple[float, float, float]:
        """(m1, m2, m3) in the target's logit, s (cos(m1 angle + m2) - m3)."""
        return 1, 0, 0

    def build(self, width: int, identities: int) -> nn.Module:
        from sketchrec.losses.classification import AngularLoss

        shape = (identities, self.sub_centres)
        return AngularLoss(width, shape, self.dropout, self.logit_scale, self.margins())


@register_loss("arcface")
class ArcFace(NormalisedSoftmax):
    def margins(self) -> tuple[float, float, float]:
        return 1, 0.5, 0


@register_loss("cosface")
class CosFace(NormalisedSoftmax):
    def margins(self) -> tuple[float, float, float]:
        return 1, 0, 0.35


@register_loss("sphereface")
class SphereFace(NormalisedSoftmax):
    def margins(self) -> tuple[float, float, float]:
        return 1.35, 0, 0


@register_loss("combined")
@dataclass(frozen=True)
class CombinedMargin(NormalisedSoftmax):
    angular_margins: Annotated[tuple[float, float, float] | None, Range(0, 8)] = None
    """m1, m2 and m3 of --loss combined, whose target logit is s (cos(m1 angle + m2) - m3)."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.margins()

    def margins(self) -> tuple[float, float, float]:
        if not self.angular_margins or not self.angular_margins[0]:
            raise SketchrecError("--loss combined needs --angular-margins M1 M2 M3, with M1 > 0.")
        return self.angular_margins


@register_loss("center")
@dataclass(frozen=True)
class Center(Loss):
    center_weight: Weight = 0.0
    """Adds the center loss with this weight."""
    center_rate: Fraction = 0.5
    """How fast the center loss's centres move (alpha)."""

    def build(self, width: int, identities: int) -> nn.Module:
        from sketchrec.losses.metric import CenterLoss

        return CenterLoss(width, identities, self.center_rate)


@register_loss("triplet")
@dataclass(frozen=True)
class Triplet(Loss):
    triplet_weight: Weight = 0.0
    """Adds the triplet loss, with semi-hard negatives, with this weight."""
    triplet_margin: Annotated[float, Range(0.001, 4)] = 0.2
    """The triplet loss's margin, in squared distance between unit vectors."""

    def build(self, width: int, identities: int) -> nn.Module:
        from sketchrec.losses.metric import TripletLoss

        return TripletLoss(self.triplet_margin)


def loss_option_names() -> list[str]:
    return list(dict.fromkeys(name for loss in LOSSES.values() for name in loss.names()))


def choose_losses(identity: str, options: Mapping[str, Any]) -> dict[str, Loss]:
    """The loss named `identity`, and those that `options` add. Unused options are refused."""
    if weight := LOSSES.find(identity).weight_option():
        raise SketchrecError(
            f"The {identity} loss is added to --loss: give {flag(weight)}. "
            "With --identity-weight 0, it trains alone."
        )
    losses = {"identity": LOSSES[identity].pick(options)}
    for name, kind in LOSSES.items():
        if (weight := kind.weight_option()) and getattr(loss := kind.pick(options), weight):
            losses[name] = loss
    used = {option for loss in losses.values() for option in loss.names()}
    for option in options.keys() & set(loss_option_names()) - used:
        _refuse_changed(option, options[option])
    return losses


def _refuse_changed(option: str, value: Any) -> None:
    owners = [kind for kind in LOSSES.values() if option in kind.names()]
    default = getattr(owners[0], option, None)
    if (value if default is None else convert(option, value, type(default))) != default:
        weight = owners[0].weight_option()
        names = ", ".join(kind.name for kind in owners)
        purpose = f"a {flag(weight)} above 0" if weight else f"--loss {names}"
        raise SketchrecError(f"{flag(option)} is for {purpose}.")
