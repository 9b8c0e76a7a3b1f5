"""Only bytes that match a pinned SHA-256 are unpickled."""

import os
import pickle
from pathlib import Path

import pytest

from sketchrec import SketchrecError
from sketchrec.runtime import pinned_weights
from sketchrec.runtime.pinned_weights import PINNED_SHA256, load_pinned_weights

PINNED_FILES = [(package, path) for package, paths in PINNED_SHA256.items() for path in paths]


class CreatesDirectory:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(("package", "relative_path"), PINNED_FILES)
def test_an_installed_file_loads_on_the_cpu(package, relative_path):
    state = load_pinned_weights(package, relative_path)
    assert {tensor.device.type for tensor in state.values()} == {"cpu"}


@pytest.mark.parametrize(("package", "relative_path"), PINNED_FILES)
def test_a_replaced_file_is_rejected_without_being_unpickled(package, relative_path, monkeypatch):
    path = Path(relative_path)
    path.parent.mkdir(parents=True)
    path.write_bytes(pickle.dumps(CreatesDirectory(), protocol=2))
    monkeypatch.setattr(pinned_weights, "find_package_directory", lambda _: Path())
    with pytest.raises(SketchrecError, match=f"SHA-256 .* Reinstall {package}"):
        load_pinned_weights(package, relative_path)
    assert not Path("unpickled").exists()
