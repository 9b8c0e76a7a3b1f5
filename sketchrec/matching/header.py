"""What can be known of a model file without importing torch."""

from pathlib import Path

from sketchrec.runtime.storage import file_digest, open_tensors

KIND, VERSION = "sketchrec model", 3


def identify_model(path: Path) -> str:
    """The SHA-256 of the file, provided that it is a model which this release reads."""
    with open_tensors(path, KIND, VERSION, "np"):
        return file_digest(path)
