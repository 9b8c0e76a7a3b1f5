"""How good synthesized photos are: standard measures of two folders with equal file names."""

import functools
import importlib.util
import statistics
import warnings
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

from sketchrec.config import Config
from sketchrec.data.batches import normalise
from sketchrec.data.files import images, walk
from sketchrec.data.image_formats import UnreadableImageError
from sketchrec.errors import SketchrecError, itemize, printable
from sketchrec.evaluation.metrics import probe_ranks
from sketchrec.face_models import is_face_model
from sketchrec.faces.batch import align_images
from sketchrec.faces.images import read_image
from sketchrec.models.backbones.loading import load_backbone
from sketchrec.models.backbones.timm_hub import create_pretrained_model
from sketchrec.runtime.console import track
from sketchrec.runtime.pinned_weights import load_pinned_weights
from sketchrec.runtime.storage import file_digest

MEASURES = ("psnr", "ssim", "fsim", "lpips", "distances")
DINOV2, DINOV2_SIDE = "vit_small_patch14_dinov2.lvd142m", 224
VGG16 = "vgg16.tv_in1k"  # torchvision's weights, which LPIPS was fitted to
KERNEL_SUBSET, KERNEL_SUBSETS = 1000, 100
FACE_SIDE = 112


class Pair(NamedTuple):
    real: Path
    fake: Path


def pair_files(real: Path, fake: Path) -> list[Pair]:
    """The two folders' pictures, matched by name. Their suffixes may differ."""
    found: dict[Path, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
    for side, folder in enumerate((real, fake)):
        for path in images(walk(folder)):
            found[path.relative_to(folder).with_suffix("")][side].append(path)
    if odd := [p for a, b in found.values() if (len(a), len(b)) != (1, 1) for p in a + b]:
        heading = "Each picture needs exactly one of the same name in the other folder:"
        raise SketchrecError(itemize(heading, [printable(str(path)) for path in odd]))
    if len(found) < 2:
        raise SketchrecError(f"{real} and {fake} must hold at least two pictures each.")
    return [Pair(reals[0], fakes[0]) for _, (reals, fakes) in sorted(found.items())]


class QualityMeter:
    """Measures pairs of pictures. Each network is loaded once, when it is first needed."""

    def __init__(
        self,
        measures: Collection[str] = MEASURES,
        face_model: str | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        if unknown := set(measures) - set(MEASURES):
            raise SketchrecError(f"No measure {min(unknown)!r}. Choose from {', '.join(MEASURES)}.")
        if measures and not all(map(importlib.util.find_spec, ("piq", "lpips", "torchmetrics"))):
            raise SketchrecError(
                "These measures need the quality extra: pip install piq lpips torchmetrics"
            )
        if face_model and not is_face_model(face_model):
            raise SketchrecError(f"{face_model} is no face model. Give its name or its .onnx file.")
        self.measures, self.face_model, self.device = measures, face_model, torch.device(device)
        self._features: dict[str, torch.Tensor] = {}  # methods share their real photos

    @torch.no_grad()
    def measure(
        self, pairs: Sequence[Pair], people: Sequence[str] = (), margin: float | None = None
    ) -> dict[str, Any]:
        """Each measure by name, and the number of `pairs`.

        The face model needs the other arguments. Without `people`, each different real picture is
        a person. Without `margin`, the pictures are not aligned crops, and their faces are found.
        """
        found: dict[str, Any] = {"pairs": len(pairs)}
        if self.face_model:
            people = people or [file_digest(pair.real) for pair in pairs]
            found["rank-1"] = self._rank_1(pairs, np.array(people), margin)
            found["face_model"] = Path(self.face_model).name
        if names := [name for name in MEASURES if name in self.measures and name != "distances"]:
            rows = [self._compare(pair, names) for pair in track(pairs, "Comparing pairs")]
            found |= dict(zip(names, map(statistics.fmean, zip(*rows, strict=True)), strict=True))
        if "distances" in self.measures:
            features = [list(map(self._describe, pair)) for pair in track(pairs, "DINOv2")]
            found |= distances(*map(torch.stack, zip(*features, strict=True)))
        return found

    def _compare(self, pair: Pair, names: list[str]) -> list[float]:
        import piq

        real, fake = (self._pixels(read_image(path)) for path in pair)
        if real.shape != fake.shape:
            raise SketchrecError(f"{pair.real} and {pair.fake} differ in size. Resize them first.")
        functions = {
            "psnr": piq.psnr,
            "ssim": functools.partial(piq.ssim, downsample=False),
            "fsim": piq.fsim,
            "lpips": lambda fake, real: self._lpips(fake, real, normalize=True),
        }
        return [float(functions[name](fake, real)) for name in names]

    def _describe(self, path: Path) -> torch.Tensor:
        """DINOv2's class token, (384,)."""
        if (key := file_digest(path)) not in self._features:
            image = read_image(path).resize((DINOV2_SIDE,) * 2, Image.Resampling.BICUBIC)
            usual = self._dinov2.pretrained_cfg
            mean, std = (torch.tensor(usual[n], device=self.device) for n in ("mean", "std"))
            pixels = (self._pixels(image) - mean[:, None, None]) / std[:, None, None]
            self._features[key] = self._dinov2(pixels)[0].cpu()
        return self._features[key]

    def _rank_1(self, pairs: Sequence[Pair], people: np.ndarray, margin: float | None) -> float:
        """The share of the synthesized photos whose nearest real photo shows the same person."""
        side = FACE_SIDE if margin is None else read_image(pairs[0].real).width
        config = Config(side, margin or 0.0, backbone=str(self.face_model))
        network = load_backbone(config).eval().to(self.device)

        def embed(paths: Sequence[Path]) -> torch.Tensor:
            crops = (torch.tensor(crop).permute(2, 0, 1)[None] for crop in _crops(paths, margin))
            return F.normalize(torch.cat([network(normalise(c, self.device)) for c in crops]))

        real, fake = map(embed, zip(*pairs, strict=True))
        return float((probe_ranks((fake @ real.T).cpu().numpy(), people, people) == 1).mean())

    def _pixels(self, image: Image.Image) -> torch.Tensor:
        """(1, 3, H, W) in [0, 1]."""
        return torch.tensor(np.asarray(image), device=self.device).permute(2, 0, 1)[None] / 255

    @functools.cached_property
    def _dinov2(self) -> Any:
        return _pretrained(DINOV2, img_size=DINOV2_SIDE).to(self.device)

    @functools.cached_property
    def _lpips(self) -> nn.Module:
        """The authors' LPIPS, with VGG16's weights from the hub, where our other networks are."""
        import lpips

        weights = _pretrained(VGG16).features.state_dict()
        with warnings.catch_warnings(action="ignore"):  # it calls torchvision in an old way
            metric = lpips.LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)
        # The file holds only the linear layers. VGG16's weights follow.
        metric.load_state_dict(load_pinned_weights("lpips", "weights/v0.1/vgg.pth"), strict=False)
        # Its layer "slice2.5.weight" is VGG16's "5.weight".
        metric.net.load_state_dict(
            {n: weights[n.split(".", 1)[1]] for n in metric.net.state_dict()}
        )
        return metric.to(self.device)


def distances(real: torch.Tensor, fake: torch.Tensor) -> dict[str, float]:
    """The Fréchet and kernel distances between two sets of features (N, D), as in FID and KID."""
    from torchmetrics.image.fid import FrechetInceptionDistance
    from torchmetrics.image.kid import KernelInceptionDistance

    subsets = 1 if len(real) <= KERNEL_SUBSET else KERNEL_SUBSETS
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        frechet = FrechetInceptionDistance(nn.Identity(), input_img_size=(real.shape[1],))  # type: ignore[arg-type]
        kernel = KernelInceptionDistance(nn.Identity(), subsets, min(len(real), KERNEL_SUBSET))
        for metric in (frechet, kernel):
            metric.update(real.double(), real=True)
            metric.update(fake.double(), real=False)
        return {"frechet": float(frechet.compute()), "kernel": float(kernel.compute()[0])}


def _crops(paths: Sequence[Path], margin: float | None) -> list[np.ndarray]:
    if margin is not None:
        return [np.asarray(read_image(path)) for path in paths]
    crops = []
    for aligned in align_images(paths, FACE_SIDE, 0.0):
        if isinstance(aligned, UnreadableImageError):
            raise aligned
        crops.append(aligned.crop)
    return crops


def _pretrained(name: str, **options: Any) -> Any:
    try:
        return create_pretrained_model(name, **options).eval()
    except Exception as error:  # the hub's client and timm raise many unrelated types
        raise SketchrecError(
            f"Cannot download {name} from huggingface.co ({error}). "
            "Use --measures to choose measures that do not need it."
        ) from error
