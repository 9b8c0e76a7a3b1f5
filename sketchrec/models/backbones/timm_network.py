"""Any of timm's models as a backbone. timm is slow to import, so that is done on first use."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from sketchrec.errors import SketchrecError
from sketchrec.face_models import HUB, MEAN_AND_STD
from sketchrec.models.backbones import resnet18
from sketchrec.models.backbones.base import Backbone, Request, as_map, pack, shift_and_scale, unpack
from sketchrec.models.backbones.crop_resize import CropResize
from sketchrec.models.backbones.timm_hub import create_pretrained_model, load_hub_config

MAP_STRIDE = 16


class TimmNetwork(Backbone):
    """An ImageNet model sees the whole crop, at the model's size if that is fixed.

    A face model sees the ArcFace template with no margin, and its head gives the embedding.
    """

    def __init__(self, request: Request, network: Any, blueprint: dict[str, Any]) -> None:
        super().__init__(request.name)
        self.network = network
        self.is_face_model = blueprint.get("is_face_model", False)
        self.takes_bgr: bool = blueprint.get("takes_bgr", False)
        mean, std = network.pretrained_cfg["mean"], network.pretrained_cfg["std"]
        shift, scale = shift_and_scale(*MEAN_AND_STD.get(request.pixel_range, (mean, std)))
        self.register_buffer("shift", shift)
        self.register_buffer("scale", scale)
        if request.name.startswith(HUB):  # a plain name is its own blueprint
            self.register_buffer("blueprint", pack(blueprint))
        margin = request.margin if self.is_face_model else 0
        self.crop_resize = CropResize(request.size, blueprint["side"], margin)
        self.stage = _middle_stage(network)
        try:
            self._measure(request.size)
        except (RuntimeError, AssertionError, AttributeError, IndexError) as error:
            raise SketchrecError(
                f"--backbone {request.name} does not run on RGB images of {blueprint['side']} "
                f"px ({error}). Try another --backbone-size, or another backbone."
            ) from error

    @classmethod
    def pretrained(cls, request: Request) -> TimmNetwork:
        name = request.name
        try:
            blueprint = (
                _hub_blueprint(request) if name.startswith(HUB) else _named_blueprint(request)
            )
            network = create_pretrained_model(name, **blueprint["options"])
        except SketchrecError:
            raise
        except Exception as error:  # the hub's client and timm raise many unrelated types
            raise SketchrecError(
                f"Cannot get the pretrained weights of {name} ({error}). They are downloaded "
                "once from huggingface.co; on an offline machine, copy ~/.cache/huggingface "
                "from another."
            ) from error
        return cls(request, network, blueprint)

    @classmethod
    def rebuilt(cls, request: Request, state: Mapping[str, torch.Tensor]) -> TimmNetwork:
        if request.name == resnet18.NAME:
            return cls(request, resnet18.ResNet18(), {"side": request.side or request.size})
        import timm

        is_hub = request.name.startswith(HUB)
        blueprint = unpack(state["blueprint"]) if is_hub else _named_blueprint(request)
        # Not create_model, which would fetch or open whatever a model file named.
        build = timm.models.model_entrypoint(blueprint["architecture"])
        return cls(request, build(pretrained=False, **blueprint["options"]), blueprint)

    def feature_map(self, images: torch.Tensor) -> torch.Tensor:
        if self.stage is None:
            return self.map_and_embedding(images)[0]
        maps = self._intermediates(images, [self.stage], stop_early=True, intermediates_only=True)
        return maps[0]

    def map_and_embedding(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        (features,), embedding = self.stage_maps(images, [self.stage or -1])
        return features, embedding

    def stages(self) -> list[int]:
        return [-1] if self.stage is None else list(range(-len(self.network.feature_info), 0))

    def stage_maps(
        self, images: torch.Tensor, stages: Sequence[int]
    ) -> tuple[list[torch.Tensor], torch.Tensor]:
        if self.stage is None:
            last = self.network.forward_features(self._fit(images))
            maps = [as_map(last if torch.is_tensor(last) else last[-1])] * len(stages)
        else:
            different = sorted(set(stages))
            last, found = self._intermediates(images, different)
            maps = [found[different.index(stage)] for stage in stages]
        last = last.float() if torch.is_tensor(last) else last  # a list, if it has several branches
        return maps, self.network.forward_head(last, pre_logits=not self.is_face_model).float()

    def _fit(self, images: torch.Tensor) -> torch.Tensor:
        fitted = (self.crop_resize(images) - self.shift) / self.scale
        return fitted.flip(1) if self.takes_bgr else fitted

    def _intermediates(self, images: torch.Tensor, stages: list[int], **options: bool) -> Any:
        # A few outliers dominate a ViT's raw tokens, so they go through its final norm.
        kinds = {kind.__name__ for kind in type(self.network).__mro__}
        options["norm"] = not kinds.isdisjoint(("VisionTransformer", "Eva"))
        return self.network.forward_intermediates(self._fit(images), indices=stages, **options)


def _named_blueprint(request: Request) -> dict[str, Any]:
    import timm

    architecture = request.name.split(".")[0]
    if not timm.is_model(architecture):
        raise SketchrecError(
            f"--backbone {request.name} is not a timm model such as resnet18.tv_in1k, "
            f"sface, auraface, a name that starts with {HUB}, or a file that ends in .onnx."
        )
    settings = timm.models.get_pretrained_cfg(request.name)
    return _blueprint(request, architecture, settings.to_dict() if settings else {}, {})


def _hub_blueprint(request: Request) -> dict[str, Any]:
    settings, architecture, options = load_hub_config(request.name)
    return _blueprint(request, architecture, settings, options)


def _blueprint(
    request: Request, architecture: str, settings: dict[str, Any], options: dict[str, Any]
) -> dict[str, Any]:
    """All that it takes to build the network again, offline."""
    is_fixed, is_face = settings.get("fixed_input_size"), request.is_face_model
    side = request.side or (settings["input_size"][-1] if is_fixed or is_face else request.size)
    head_width = options.get("num_classes", settings.get("num_classes", 0)) if is_face else 0
    options = options | {"num_classes": head_width} | ({"img_size": side} if is_fixed else {})
    blueprint = {"architecture": architecture, "options": options, "side": side}
    if is_face:
        blueprint |= {"is_face_model": True, "takes_bgr": request.channels == "bgr"}
    return blueprint


def _middle_stage(network: Any) -> int | None:
    """The stage whose stride is nearest 16, counted from the end. None if timm offers no stages.

    Among equals, such as a ViT's blocks, it is the one three quarters of the way through.
    """
    if not hasattr(network, "forward_intermediates") or not hasattr(network, "feature_info"):
        return None
    gaps = [abs(math.log(stage["reduction"] / MAP_STRIDE)) for stage in network.feature_info]
    nearest = [index for index, gap in enumerate(gaps) if gap == min(gaps)]
    return nearest[math.ceil(0.75 * len(nearest)) - 1] - len(gaps)
