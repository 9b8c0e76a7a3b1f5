"""Whether a face network, untrained, recognises G's photos better than the sketches.

SKETCHREC_MODEL names a model of fs2k's first fold, and SKETCHREC_FACE_MODEL an .onnx face model
that took no part in its training.
"""

import os
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F

from sketchrec.config import Config, DataConfig
from sketchrec.data.batches import normalise
from sketchrec.data.loading import load_setting
from sketchrec.data.samples import Sample, photos, sketches
from sketchrec.errors import SketchrecError
from sketchrec.faces.store import FaceStore
from sketchrec.matching.model_file import load_model
from sketchrec.methods.matcher import synthesize
from sketchrec.models.backbones.loading import load_backbone
from sketchrec.reporting.formats import Table

BATCH = 32


@torch.no_grad()
def main(data: Path) -> Table:
    path, face_model = os.environ.get("SKETCHREC_MODEL"), os.environ.get("SKETCHREC_FACE_MODEL")
    if not (path and face_model):
        raise SketchrecError("synthesis needs SKETCHREC_MODEL and SKETCHREC_FACE_MODEL.")
    model = load_model(Path(path))
    matcher = model.matcher
    generator, size, margin = matcher.generator, matcher.config.size, matcher.config.crop_margin
    assert generator, f"{path} has no generator"
    fold, store = load_setting(DataConfig("fs2k", data=data)).folds[0], FaceStore(size, margin)
    judge = load_backbone(Config(size, margin, backbone=face_model)).eval()

    def embed(samples: list[Sample], change: Callable[..., torch.Tensor]) -> torch.Tensor:
        crops = (store.crops(samples[i : i + BATCH]) for i in range(0, len(samples), BATCH))
        return torch.cat([judge(normalise(change(c), torch.device("cpu"))) for c in crops])

    gallery = embed(fold.gallery, torch.clone)
    photo_mean = embed(photos(fold.train), torch.clone).mean(dim=0)
    people = [sample.identity for sample in fold.gallery]
    mates = torch.tensor([people.index(probe.identity) for probe in fold.probes])
    views: dict[str, Callable[..., torch.Tensor]] = {
        "sketches": torch.clone,
        "synthesized photos": lambda crops: synthesize(generator, crops),
    }
    rows = []
    for name, change in views.items():
        probes, mean = embed(fold.probes, change), embed(sketches(fold.train), change).mean(dim=0)
        plain, centred = (
            (F.normalize(p) @ F.normalize(g).T).argmax(dim=1).eq(mates).float().mean()
            for p, g in ((probes, gallery), (probes - mean, gallery - photo_mean))
        )
        rows.append([name, f"{100 * plain:.1f}", f"{100 * centred:.1f}"])
    title = f"Rank-1 in % by {Path(face_model).name}, on the first split of fs2k"
    note = f"The photos are those of {model.method.name}. The gallery has {len(people):,} photos."
    return Table(title, ["probes", "as they are", "less the training means"], rows, note)
