"""What the tests of indexing, searching and exporting share."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from sketchrec import Model, register_method
from sketchrec.matching.model_file import SavedModel, save_model
from sketchrec.methods.paper import Hog
from sketchrec.methods.paper.networks import Generator
from tests.support import picture


@register_method("hog-and-generator")
class HogAndGenerator(Hog):
    def generator(self):
        return Generator(4, 1)


def save_hog(path, kind=Hog, **options):
    method = kind.create(**{"size": 48} | options)
    save_model(path, SavedModel(method, method.matcher(method.encoder(), method.generator())))
    return path


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """HOG beside an untrained generator, with no calibration."""
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    return Model(save_hog(path, HogAndGenerator), "cpu")


def draw(path, person, modality="photo"):
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    picture(person, modality)[0].save(path, "BMP" if path.suffix == ".bmp" else "PNG")
    return path


def draw_photos(folder, people):
    return [draw(Path(folder, f"{person}.png"), person) for person in people]


def draw_group(path, *people):
    """Portraits side by side, each 160 pixels wide."""
    group = Image.new("RGB", (160 * len(people), 160))
    for place, person in enumerate(people):
        group.paste(picture(person, "photo")[0], (160 * place, 0))
    group.save(path)
    return Path(path).absolute()


def zero_second_half(path):
    content = Path(path).read_bytes()
    Path(path).write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def empty(folder):
    shutil.rmtree(folder)
    Path(folder).mkdir()


def json_lines(printed):
    return [json.loads(line) for line in printed.out.splitlines()]
