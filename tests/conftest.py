import os
from pathlib import Path

import pytest

from sketchrec.cli import main
from tests.support import write_people

REAL_DATA = Path(os.environ.get("SKETCHREC_DATA", Path(__file__).parents[2] / "shared" / "data"))


def pytest_configure():
    """The tests run in several processes, which would slow each other with several threads each."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SKETCHREC_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_data():
    if not all((REAL_DATA / name).is_dir() for name in ("FS2K", "CUHK", "lfw")):
        pytest.skip("needs FS2K, CUHK and lfw in the folder that SKETCHREC_DATA names")
    return REAL_DATA


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    """Sixteen drawn people. Tests that change it make their own."""
    return write_people(tmp_path_factory.mktemp("people"), 16)


@pytest.fixture
def cli(capsys):
    """Runs a command, checks its exit status, and returns what it printed."""

    def run(*arguments, status=0):
        capsys.readouterr()
        found = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return run


@pytest.fixture
def timm_hub(tmp_path, monkeypatch):
    """Serves a small ViT, which differs from its architecture's defaults, as every hub model."""
    import timm

    def download(*arguments, filename=None, **options):
        return tmp_path / (filename or arguments[1])

    def serve(num_classes=1000):
        options = {"depth": 2, "embed_dim": 48}
        model = timm.create_model(
            "vit_tiny_patch16_224", img_size=32, num_classes=num_classes, **options
        )
        config = {"input_size": [3, 32, 32], "mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}
        model.pretrained_cfg |= config
        timm.models._hub.save_for_hf(model, tmp_path, model_args=options, safe_serialization=True)
        monkeypatch.setattr("timm.models._hub.hf_hub_download", download)
        return model.eval()

    return serve
