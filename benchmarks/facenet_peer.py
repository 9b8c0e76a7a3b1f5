"""facenet-pytorch's own MTCNN, the peer of the alignment benchmark."""

from pathlib import Path
from typing import Any
from unittest.mock import patch

from sketchrec.runtime.pinned_weights import PINNED_SHA256, load_pinned_weights


def create_facenet_mtcnn(**options: Any) -> Any:
    """Return `MTCNN(**options)`. Its own `torch.load` call refuses its legacy weight files."""
    from facenet_pytorch import MTCNN

    states = {
        Path(path).name: load_pinned_weights("facenet_pytorch", path)
        for path in PINNED_SHA256["facenet_pytorch"]
    }
    with patch("torch.load", lambda path: states[Path(path).name]):
        return MTCNN(**options)
