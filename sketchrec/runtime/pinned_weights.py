"""Weights that a dependency ships in torch's legacy format, which only a full unpickler reads."""

import hashlib
import importlib.util
import io
from pathlib import Path

import torch

from sketchrec.errors import SketchrecError

# The only files that are ever unpickled, by package and relative path.
PINNED_SHA256 = {
    "facenet_pytorch": {
        "data/pnet.pt": "a2a71925e0b9996a42f63e47efc1ca19043e69558b5c523b978d611dfae49c8f",
        "data/rnet.pt": "bbb937de72efc9ef83b186c49f5f558467a1d7e3453a8ece0d71a886633f6a86",
        "data/onet.pt": "165bfbe42940416ccfb977545cf0e976d5bf321f67083ae2aaaa5c764280118d",
    },
    "lpips": {
        "weights/v0.1/vgg.pth": "a78928a0af1e5f0fcb1f3b9e8f8c3a2a5a3de244d830ad5c1feddc79b8432868",
    },
}


def load_pinned_weights(package: str, relative_path: str) -> dict[str, torch.Tensor]:
    """Return the state dict in a file of `PINNED_SHA256`, on the CPU."""
    path = find_package_directory(package) / relative_path
    content = path.read_bytes()  # read once, so that the verified bytes are the unpickled ones
    actual, expected = hashlib.sha256(content).hexdigest(), PINNED_SHA256[package][relative_path]
    if actual != expected:
        raise SketchrecError(
            f"{path} was not loaded: its SHA-256 is {actual}, expected {expected}. "
            f"Reinstall {package} at the version that sketchrec requires."
        )
    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=False)


def find_package_directory(package: str) -> Path:
    """Return the directory of an installed package, without importing it."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named {package!r}", name=package)
    return Path(spec.origin).parent
