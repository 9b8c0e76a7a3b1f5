"""A method is one class: its options, its networks, its training stages and its matcher.

Methods import torch inside their functions, so that --help and reports start quickly. A plug-in
need not do so.
"""

from __future__ import annotations  # or inspect.signature would evaluate the lazy imports

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from sketchrec.config import Config, DataConfig
from sketchrec.data.samples import Sample
from sketchrec.errors import SketchrecError
from sketchrec.face_models import is_onnx
from sketchrec.losses import Loss, choose_losses, loss_option_names
from sketchrec.plugins import LOSSES, METHODS, how_to_load, plugin_of
from sketchrec.runtime.options import Range, Weight, flag, option_name, plain_name

if TYPE_CHECKING:
    from torch import nn

    from sketchrec.methods.matcher import Matcher
    from sketchrec.models.backbones.base import Backbone

RESNET18_COST = 36_000  # multiply-adds for one pixel, in a forward pass


@dataclass(frozen=True)
class Method(Config):
    """Subclass this, add fields for your options, and register it with `register_method`.

    `encoder`, `generator` and `matcher` build the model, both for training and when its file is
    opened. So the file always gives back the networks that were trained.
    """

    name: ClassVar[str]  # set by register_method
    # If set, --help lists only these options. The others are accepted, and have no effect.
    listed_options: ClassVar[tuple[str, ...] | None] = None
    # Fields that have no flag. A run or a model keeps the value that it began with.
    stored_only: ClassVar[tuple[str, ...]] = ()
    # In one study, the methods named here must have equal options, so that they compare fairly.
    ablation: ClassVar[tuple[str, ...]] = ()
    # Patterns for the tensor names in files from sketchrec 0.2.0, and their names now.
    old_tensor_names: ClassVar[dict[str, str]] = {r"\.resnet\.": ".network."}

    def load_backbone(self) -> Backbone:
        """The pretrained network that --backbone names."""
        from sketchrec.models.backbones.loading import load_backbone

        return load_backbone(self)

    def encoder(self) -> nn.Module:
        """A new network from images (N, 3, size, size) in [-1, 1] to features (N, D)."""
        return self.load_backbone()

    def generator(self) -> nn.Module | None:
        """A new network from sketches to photos, both (N, 3, size, size) in [-1, 1]."""
        return None

    def matcher(self, encoder: nn.Module, generator: nn.Module | None) -> Matcher:
        """The model that is saved, which turns crops into embeddings with these networks."""
        from sketchrec.methods.matcher import Matcher

        return Matcher(self, encoder, generator)

    def stages(self) -> dict[str, Any]:
        """The Trainer class of each stage of training, in order. Empty if nothing is trained."""
        return {}

    def extra_people(self, data: DataConfig) -> list[Sample] | None:
        """Photos of people from outside the setting to train on. None, if it never uses any."""
        return None

    def other_scorings(self) -> dict[str, tuple[Method, str]]:
        """Further table rows that score the same trained networks in another way.

        Each is {suffix: (this method with other options, a note for the table)}. A subclass with
        its own `encoder` or `matcher` does not inherit them, since they may not suit it.
        """
        return {}

    def step_cost(self) -> float:
        """Multiply-adds per pixel in one step, summed over the stages. It gives the CPU time."""
        return 0

    def loss_weight(self, loss: str) -> float:
        """The option NAME_weight weighs the loss NAME. Without such an option, its weight is 1."""
        return self.options().get(f"{option_name(loss)}_weight", 1.0)

    def options(self) -> dict[str, Any]:
        """The value of every option, by the name of its flag."""
        return {n: value for n, value in self.record().items() if n not in self.stored_only}

    def check(self, defaults: Self) -> None:
        """Refuse options that make no sense together. It is called before training."""

    def check_new_run(self) -> None:
        """Refuse options that a stopped run may go on with, but a new run may not start with."""

    @classmethod
    def option_names(cls) -> list[str]:
        return [name for name in cls.names() if name not in cls.stored_only]

    @classmethod
    def create(cls, preset: str = "paper", **options: Any) -> Self:
        """The method with these options, and the preset's defaults for the rest."""
        if unknown := options.keys() - cls.option_names():
            raise SketchrecError(f"{cls.name} has no option {flag(min(unknown))}.")
        defaults = cls.defaults(preset)
        method = cls.pick(defaults | options)
        method.check(cls.pick(defaults))
        return method

    @classmethod
    def upgrade(cls, options: dict[str, Any]) -> dict[str, Any]:
        """Today's form of the options that sketchrec 0.2.0 stored. It stored every method's."""
        return {name: value for name, value in options.items() if name in cls.names()}

    @classmethod
    def rename_old[Value](cls, tensors: Mapping[str, Value]) -> dict[str, Value]:
        """Tensors that sketchrec 0.2.0 stored, under today's names."""
        for base in cls.__mro__:
            for old, new in vars(base).get("old_tensor_names", {}).items():
                tensors = {re.sub(old, new, name): tensor for name, tensor in tensors.items()}
        return dict(tensors)

    def describe(self) -> dict[str, Any]:
        """What a run and a model file keep, so that `stored_method` can rebuild this method."""
        plugin = plugin_of(type(self))
        return {"method": self.name, "plugin": Path(plugin).name, "recipe": self.record()}


@dataclass(frozen=True)
class IdentityMethod(Method):
    """A method that trains with any registered loss, and so also takes the losses' options."""

    loss: str = "softmax"
    """The identity loss: softmax, normalised-softmax, arcface, cosface, sphereface, combined,
    or a plug-in's."""
    identity_weight: Weight = 10.0
    """The weight of --loss."""
    map_cells: Annotated[int, Range(1, 64)] = 6
    """The side of the grid to which the backbone's mid-level map is reduced for matching."""
    loss_options: dict[str, Any] = field(default_factory=dict)  # of the losses in use

    def losses(self) -> dict[str, Loss]:
        """--loss under the name `identity`, then the losses that are added to it."""
        return choose_losses(self.loss, self.loss_options)

    def options(self) -> dict[str, Any]:
        options = super().options()
        return options | options.pop("loss_options")

    @classmethod
    def option_names(cls) -> list[str]:
        return [n for n in super().option_names() if n != "loss_options"] + loss_option_names()

    @classmethod
    def create(cls, preset: str = "paper", **options: Any) -> Self:
        given = {
            n: options.pop(n) for n in loss_option_names() if n in options.keys() - cls.names()
        }
        method = super().create(preset, **options)
        losses = choose_losses(method.loss, given).values()
        for loss in losses:
            if shared := {*loss.names()} & {*cls.names()}:
                raise SketchrecError(
                    f"The method {cls.name} and the loss {loss.name} both have the option "
                    f"{min(shared)}. Rename the one that is yours."
                )
        return replace(method, loss=LOSSES.find(method.loss).name, loss_options=_options_of(losses))

    @classmethod
    def upgrade(cls, options: dict[str, Any]) -> dict[str, Any]:
        losses = choose_losses(options.get("loss", "softmax"), options).values()
        return super().upgrade(options) | {"loss_options": _options_of(losses), "map_cells": 6}

    def check(self, defaults: Self) -> None:
        if (owner := LOSSES.find(self.loss).only_for) and not isinstance(self, METHODS[owner]):
            raise SketchrecError(f"--loss {self.loss} is for {owner}, not for {self.name}.")
        if not self.identity_weight and plain_name(self.loss) != defaults.loss:
            raise SketchrecError("--loss is for an --identity-weight above 0.")


def _options_of(losses: Iterable[Loss]) -> dict[str, Any]:
    return {name: value for loss in losses for name, value in loss.record().items()}


def stored_method(record: Mapping[str, Any], file: Path) -> Method:
    """The method that a run or a model file describes. Nothing is ever imported for a file."""
    if (name := record["method"]) not in METHODS:
        plugin = how_to_load(record.get("plugin") or "")
        raise SketchrecError(
            f"{file} was made by the method {name!r}, which is not loaded. If you trust its "
            f"plug-in, add {plugin}, or in Python call sketchrec.load_plugin first."
        )
    kind: type[Method] = METHODS[name]
    # sketchrec 0.2.0 had no plug-ins, and its records lack that key.
    options = record["recipe"] if "plugin" in record else kind.upgrade(record["recipe"])
    if unknown := options.keys() - kind.names():
        raise SketchrecError(
            f"{file} was made with the option {flag(min(unknown))}, which {name} lacks here. "
            "Use the sketchrec and the plug-in that made it, or later ones."
        )
    if is_onnx(options.get(kind.face_model_option, "")) and not options.get("backbone_sha256"):
        raise KeyError("backbone_sha256")  # or else we would open the path that the file names
    return kind.pick(options)


def stored_options(record: Mapping[str, Any], file: Path) -> dict[str, Any]:
    """A record's options in today's form, or as they were stored if its method is not loaded."""
    known = record["method"] in METHODS
    return stored_method(record, file).options() if known else record["recipe"]
