"""A face model from an ONNX file, as a backbone."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from sketchrec.errors import SketchrecError
from sketchrec.face_models import FACE_MODELS, MEAN_AND_STD, fetch, onnx_digest
from sketchrec.models.backbones.base import Backbone, Request, as_map, pack, shift_and_scale, unpack
from sketchrec.models.backbones.crop_resize import CropResize
from sketchrec.models.backbones.graph import Graph, Step, fold_batch_norm

BLOCK_ENDS = ("Add", "Relu", "PRelu", "LeakyRelu", "HardSwish", "Clip")


class FaceNetwork(Backbone):
    """Sees the ArcFace template with no margin, at its own size, range and channel order."""

    is_face_model = True

    def __init__(
        self, request: Request, blueprint: dict[str, Any], tensors: Mapping[str, torch.Tensor]
    ) -> None:
        super().__init__(request.name)
        self.register_buffer("blueprint", pack(blueprint))
        self.crop_resize = CropResize(request.size, blueprint["side"], request.margin)
        # The blueprint's optional keys are stored only where they differ from these defaults.
        usual_range = "0-255" if blueprint["takes_pixels"] else "plus-minus-1"
        shift, scale = shift_and_scale(*MEAN_AND_STD[blueprint.get("pixel_range", usual_range)])
        self.register_buffer("shift", shift, persistent=False)
        self.register_buffer("scale", scale, persistent=False)
        self.takes_bgr: bool = blueprint.get("takes_bgr", False)
        steps = [Step(*step) for step in blueprint["steps"]]
        self.layers = Graph(steps, tensors, blueprint.get("vectorise", False))
        self.map_step: int = blueprint["map_step"]
        self.embedding_step: int = blueprint["embedding_step"]
        self._measure(request.size)

    @classmethod
    def pretrained(cls, request: Request) -> FaceNetwork:
        # Imported here, since a model file is opened without them.
        from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

        from sketchrec.models.backbones.onnx_import import import_onnx

        path = _locate(request)
        try:
            blueprint, tensors = import_onnx(path, request.pixel_range)
            if request.channels == "bgr":
                blueprint["takes_bgr"] = True
            if request.fold:
                fold_batch_norm(blueprint["steps"], tensors)
            network = cls(request, blueprint, tensors)
            if request.name in FACE_MODELS or network._takes_batches(request.size):
                return network
            return cls(request, blueprint | {"vectorise": True}, tensors)
        except DecodeError as error:
            raise SketchrecError(f"{path} is damaged, or is not an ONNX file.") from error
        except (ValueError, TypeError, LookupError, RuntimeError) as error:
            raise SketchrecError(f"Cannot use {path} as a face model: {error}.") from error

    @classmethod
    def rebuilt(cls, request: Request, state: Mapping[str, torch.Tensor]) -> FaceNetwork:
        tensors = {name.removeprefix("layers."): tensor.clone() for name, tensor in state.items()}
        return cls(request, unpack(state["blueprint"]), tensors)

    def feature_map(self, images: torch.Tensor) -> torch.Tensor:
        return as_map(self.layers(self._fit(images), [self.map_step])[0])

    def map_and_embedding(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features, embedding = self.layers(self._fit(images), [self.map_step, self.embedding_step])
        return as_map(features), embedding.flatten(1).float()

    def stages(self) -> list[int]:
        """The ends of blocks: activations and sums that no skip connection passes by."""
        ends, skipped_until = [], 0
        for number, step in enumerate(self.layers.steps[: self.map_step], 1):
            if step.operator in BLOCK_ENDS and skipped_until <= number:
                ends.append(number)
            skipped_until = max(skipped_until, self.layers.last_use.get(number, 0))
        return ends or [self.map_step]

    def stage_maps(
        self, images: torch.Tensor, stages: Sequence[int]
    ) -> tuple[list[torch.Tensor], torch.Tensor]:
        *maps, embedding = self.layers(self._fit(images), [*stages, self.embedding_step])
        return [as_map(features) for features in maps], embedding.flatten(1).float()

    def _fit(self, images: torch.Tensor) -> torch.Tensor:
        faces = (self.crop_resize(images).float() - self.shift) / self.scale
        return faces.flip(1) if self.takes_bgr else faces

    @torch.no_grad()
    def _takes_batches(self, size: int) -> bool:
        """The graph was traced on one image. Does each image of a batch get its own embedding?"""
        images = torch.linspace(-1, 1, 2 * 3 * size**2).view(2, 3, size, size)
        apart = torch.cat([self(image[None]) for image in images])
        try:
            together = self(images)
        except (RuntimeError, IndexError):  # fmt: skip
            return False
        return together.shape == apart.shape and bool(together.dist(apart) <= 1e-4 * apart.norm())


def _locate(request: Request) -> Path:
    if request.name in FACE_MODELS:
        return fetch(request.name)
    path, sha256 = Path(request.name).expanduser(), onnx_digest(request.name)
    if request.sha256 not in ("", sha256):
        raise SketchrecError(
            f"{path} is not the file that this run began with: its SHA-256 is not "
            f"{request.sha256}. Put that file back, or choose a new --name."
        )
    return path
