"""The options that every method shares: the data that it reads, and how it trains."""

import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from sketchrec.errors import SketchrecError
from sketchrec.face_models import (
    HUB,
    Channels,
    PixelRange,
    canonical_name,
    is_face_model,
    is_onnx,
    onnx_digest,
)
from sketchrec.runtime.options import Count, Fraction, Options, Range, Weight, default_of

PRESETS = ("paper", "small", "demo")


@dataclass(frozen=True)
class DataConfig(Options):
    """The data: who is trained on, whose sketches are tested, and who is in the gallery."""

    setting: str | None = None
    """S1, S2, S3, fs2k, fs2k-cross, cuhk, cuhk-all, cavi, open, demo (default) or a plug-in's."""
    manifest: Path | None = None
    """A CSV of your own images, in place of a setting."""
    sketches: Path | None = None
    """With --photos, your own sketches: a subfolder for each person, or named like the photos."""
    photos: Path | None = None
    """The folder of photos that goes with --sketches."""
    data: Path = Path("data")
    """The folder that holds the unpacked datasets."""
    validate: bool = False
    """Score validation identities in place of the test ones. Use it for all tuning."""
    final: bool = False
    """Train one model for use, on everyone but the people kept to calibrate its scores."""
    distractors: tuple[str, ...] = ()
    """In place of the setting's own: any of MEDS-II, FEI, lfw and folders of photos, or none."""
    allow_partial: bool = False
    """Run on the people who are there when a dataset is incomplete. The results say so."""
    composites: Literal["faces", "identikit"] = "faces"
    """The set of e-PRIP that S3 uses."""
    train_share: float = 0.75
    """With your own data, the share of the identities that each fold trains on."""
    split_seed: int = 0
    """The seed of the random splits."""

    def __post_init__(self) -> None:
        if bool(self.sketches) != bool(self.photos):
            raise SketchrecError("Give --sketches and --photos together.")
        if len(given := [n for n in ("setting", "manifest", "sketches") if getattr(self, n)]) > 1:
            raise SketchrecError(f"Give --{given[0]} or --{given[1]}, not both.")
        if not 0 < self.train_share < 1:
            raise SketchrecError("--train-share must be above 0 and below 1.")
        if self.train_share != DataConfig.train_share and not self.is_own_data:
            raise SketchrecError(
                "--train-share is for your own data: a setting fixes its own split."
            )
        if self.composites != DataConfig.composites and (self.setting or "").upper() != "S3":
            raise SketchrecError("--composites is for --setting S3.")

    @property
    def is_own_data(self) -> bool:
        return bool(self.manifest or self.sketches)

    @property
    def is_demo(self) -> bool:
        return not self.is_own_data and (self.setting or "demo").lower() == "demo"


@dataclass(frozen=True)
class Config(Options):
    """How a method's model is built, trained and scored."""

    # What each preset changes. `paper` has the defaults of the fields below.
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "small": {"size": 96, "schedule": 900, "average_power": 0.0},
        "demo": {"size": 64, "schedule": 100},
    }

    # The option that names the face model. --backbone-sha256, --face-channels and --face-range
    # describe that model. A method with its own --face-model sets this to "face_model".
    face_model_option: ClassVar[str] = "backbone"

    size: Annotated[int, Range(48, 1024)] = 256
    """The side of the face crop in pixels, a multiple of 16."""
    crop_margin: Fraction = 0.1
    """The border around the aligned face, on each side, as a fraction of the face's width."""
    flip: Fraction = 0.5
    """The probability of a horizontal flip in training."""

    backbone: str = "resnet18.tv_in1k"
    """The pretrained network: a timm name, hf-hub:OWNER/NAME, sface, auraface or FILE.onnx."""
    backbone_size: Annotated[int | None, Range(32, 1024)] = None
    """The side at which a timm backbone sees the crop. If not given, its fixed size or --size."""
    backbone_sha256: str = ""
    """The .onnx file's checksum. It is filled in, so that a run notices a replaced file."""
    face_channels: Channels = "rgb"
    """The order of the colour channels that the face model takes. AdaFace takes bgr."""
    face_range: PixelRange = "auto"
    """The range of the values that the face model takes. auto works it out from the model."""

    pairs: Annotated[int, Range(2, 1024)] = 16
    """The batch size, in sketch-photo pairs."""
    learning_rate: Weight = 2e-4
    """Adam's learning rate. A method may give each network its own multiple of it."""
    betas: Annotated[tuple[float, float], Range(0, 0.999999)] = (0.5, 0.999)
    """Adam's betas."""
    schedule: Count = 6000
    """The number of steps in each stage of training."""
    epochs: Annotated[int | None, Range(1)] = None
    """Passes over the pairs in each stage, in place of --schedule."""
    steps: Annotated[int | None, Range(1)] = None
    """An upper limit on the steps of each stage, for a quick trial."""
    warm_up: Fraction = 0.0
    """The learning rate rises linearly over this first fraction of a stage."""
    decay: Fraction = 0.5
    """The learning rate falls linearly to zero over this last fraction of a stage."""
    average_power: Weight = 1.0
    """The saved generator averages its weights over training. Step t counts as t ** power."""
    seed: Annotated[int, Range(0, 2**32)] = 0
    """Seeds the weights, batches and augmentation, but not the folds."""

    probe: Literal["sketch", "synthesized", "both"] = "sketch"
    """With a generator, what is matched: the sketch, its synthesized photo, or both."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size % 16:
            raise SketchrecError(f"--size must be a multiple of 16, not {self.size}.")
        for option in ("backbone", self.face_model_option):
            self._normalise(option, canonical_name(getattr(self, option)))
        if self.has_face_model and not self.backbone.startswith(HUB):
            self.refuse("a timm backbone: an ONNX model fixes its own size", "backbone_size")
        if is_onnx(name := getattr(self, self.face_model_option)):
            self._normalise("backbone_sha256", self.backbone_sha256.lower() or onnx_digest(name))
        else:
            self.refuse("an ONNX file", "backbone_sha256")
        if self.face_model_option == "backbone" and not self.has_face_model:
            self.refuse("a face model", "face_channels", "face_range")

    @property
    def has_face_model(self) -> bool:
        """Whether --backbone is a face model."""
        return is_face_model(self.backbone)

    @property
    def face_model_input(self) -> dict[str, Any]:
        """The keywords that these options give to `load_face_model`."""
        return {
            "sha256": self.backbone_sha256,
            "channels": self.face_channels,
            "pixel_range": self.face_range,
        }

    def stage_steps(self, training_pairs: int) -> int:
        """The length of each stage, from --schedule or --epochs, and at most --steps."""
        steps = self.schedule
        if self.epochs is not None:
            steps = math.ceil(self.epochs * max(1, training_pairs / self.pairs))
        return min(steps, self.steps or steps)

    @classmethod
    def defaults(cls, preset: str) -> dict[str, Any]:
        """The default values at this preset. A subclass's values win over its parents' presets."""
        names = cls.names()
        values = {field.name: default_of(field) for field in fields(cls)}
        for base in reversed(cls.__mro__):
            values |= {name: value for name, value in vars(base).items() if name in names}
            presets = vars(base).get("presets", {})
            values |= presets.get(preset, {})
            if unknown := presets.keys() - PRESETS or values.keys() - names:
                raise SketchrecError(
                    f"The presets of {base.__name__} name {min(unknown)!r}. Give them as "
                    f"{{PRESET: {{FIELD: VALUE}}}}, where PRESET is one of {', '.join(PRESETS)}."
                )
        return values


def choose_preset(name: str | None, data: DataConfig) -> str:
    name = name or ("demo" if data.is_demo else "paper")
    if name.lower() not in PRESETS:
        raise SketchrecError(f"No preset {name!r}. Choose from {', '.join(PRESETS)}.")
    return name.lower()
