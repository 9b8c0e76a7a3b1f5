"""Embed any number of crops with a trained model, in batches and at the right precision."""

import contextlib
import threading
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from sketchrec.data.samples import Modality
from sketchrec.methods.matcher import Matcher
from sketchrec.models.backbones.packed import with_packed_backbones
from sketchrec.runtime.device import has_bf16, has_onednn, true_fp32

PIXELS_A_BATCH = 24 * 96**2
FACE_MODEL_BATCH = 8  # its first maps are large, and more would not fit the CPU's cache
MANY_PHOTOS = 32  # fewer would not repay the trial of bf16
TRIAL_PHOTOS = 4
# Between unit embeddings. The change points in no particular direction, so a score moves far less.
BF16_TOLERANCE = 0.03
STATELESS = ("sketchrec", "torch", "timm")  # packages whose networks two threads may run at once


class CropEmbedder:
    """True fp32, except for many photos on a CPU with bf16, if a trial shows that it is safe.

    Several threads may use it.
    """

    def __init__(self, matcher: Matcher) -> None:
        self.matcher, self.device = matcher, matcher.means.device
        on_cpu, is_network = self.device.type == "cpu", any(True for _ in matcher.parameters())
        self._bf16_is_untried = is_network and on_cpu and has_bf16(self.device)
        self._bf16_matcher: Matcher | None = None
        has_face_model = any(getattr(part, "is_face_model", False) for part in matcher.modules())
        count = max(4, PIXELS_A_BATCH // matcher.config.size**2)
        self._count = FACE_MODEL_BATCH if has_face_model and on_cpu else count
        self._lock = threading.RLock()
        # A plug-in's network may keep its features on itself between layers, as hooks do.
        self._is_built_in = all(
            type(part).__module__.partition(".")[0] in STATELESS
            for part in (matcher.config, *matcher.modules())
        )
        self._turn = contextlib.nullcontext() if on_cpu and self._is_built_in else self._lock

    def embed(self, crops: Sequence[np.ndarray], modality: Modality) -> np.ndarray:
        """uint8 crops (size, size, 3) to float32 unit vectors (N, D)."""
        many_photos = modality == "photo" and len(crops) >= MANY_PHOTOS and has_onednn()
        with self._lock:
            if many_photos and self._bf16_is_untried:
                self._bf16_matcher = self._try_bf16(crops[:TRIAL_PHOTOS])
                self._bf16_is_untried = False
        in_bf16 = self._bf16_matcher if many_photos else None
        batches = (crops[i : i + self._count] for i in range(0, len(crops), self._count))
        return np.concatenate([self._run(batch, modality, in_bf16).numpy() for batch in batches])

    def _run(
        self, crops: Sequence[np.ndarray], modality: Modality, in_bf16: Matcher | None = None
    ) -> torch.Tensor:
        with self._turn, true_fp32(self.device):
            if in_bf16 is None:
                return self.matcher.embed(as_tensor(crops), modality).cpu()
            with torch.autocast("cpu", torch.bfloat16):
                embeddings = in_bf16.embed(as_tensor(crops), modality)
        return F.normalize(embeddings.float())

    def _try_bf16(self, crops: Sequence[np.ndarray]) -> Matcher | None:
        """The matcher to run in bf16, if it gives nearly the same embeddings."""
        exact = self._run(crops, "photo")
        try:
            matcher = with_packed_backbones(self.matcher) if self._is_built_in else self.matcher
            quick = self._run(crops, "photo", matcher)
        except (RuntimeError, TypeError):  # fmt: skip
            return None  # a plug-in's matcher need not support autocast
        return matcher if (quick - exact).norm(dim=1).max() <= BF16_TOLERANCE else None


def as_tensor(crops: Sequence[np.ndarray]) -> torch.Tensor:
    """Crops (size, size, 3) to a batch (N, 3, size, size)."""
    return torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2)
