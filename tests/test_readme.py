"""The documents' examples of putting a model to work, run as they are written."""

import re
import shlex
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from sketchrec import Index
from tests import using
from tests.support import TINY, write_people
from tests.test_face_models import MODELS, SFACE
from tests.using import draw

model = using.model
ROOT = Path(__file__).parents[1]
COMMANDS = ("index", "search", "synthesize", "export")
FOLLOWING_PAGES = {"docs/using.md": ["docs/indexing.md", "docs/search.md"]}


def examples(document):
    """Each such command's arguments, and each block of Python, in the order of the page."""
    pages = [document, *FOLLOWING_PAGES.get(document, [])]
    text = "".join((ROOT / page).read_text(encoding="utf-8") for page in pages)
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "python" and "import sketchrec\n" in block:
            yield block
        for line in block.splitlines() if language == "sh" else ():
            match shlex.split(line, comments=True):
                case ["sketchrec", "index", "--out", index, photos] if not SFACE.exists():
                    yield ["index", "--model", "hog", "--out", index, photos]
                case ["sketchrec", command, *options] if command in COMMANDS:
                    yield [command, *options]
                case ["python", "train.py", *options] if "--final" in options:
                    yield ["train", *options, *TINY, "--steps", "1"]


@pytest.mark.parametrize("document", ["README.md", "docs/using.md"])
def test_the_examples_run(document, model, cli, capsys, monkeypatch):
    monkeypatch.setenv("SKETCHREC_MODELS", str(MODELS))
    shutil.copy(model.path, "model.safetensors")
    (ROOT / "examples").copy("examples")
    write_people(Path(), 8)
    for person, name in enumerate(["ann", "bob", "eve"]):
        draw(f"photos/{name}.jpg", person)
    for name in ("sketch.png", "second.png"):
        draw(name, 0, "sketch")
    draw("album/dan/1.jpg", 4)
    people = re.search(r"```csv\n(.*?)```", (ROOT / "docs/indexing.md").read_text("utf-8"), re.S)
    Path("people.csv").write_text(people[1])
    using.save_hog(Path("better.safetensors"), crop_margin=0.2)

    names = {}
    assert any(examples(document))
    for example in examples(document):
        if isinstance(example, str):
            exec(example, names)
            assert "print(" not in example or capsys.readouterr().out
            continue
        if example[0] == "export" and not find_spec("onnxruntime"):
            assert "Export needs Python 3.14" in cli(*example, status=1).err
            continue
        assert cli(*example).out
        for flag in {"--out", "--picture", "--report", "--csv"}.intersection(example):
            assert Path(example[example.index(flag) + 1]).exists()


@pytest.mark.parametrize("name", ["fusion", "plus"])
def test_a_ready_made_model_finds_the_example_sketchs_person(name, monkeypatch):
    if name == "fusion" and not SFACE.exists():
        pytest.skip("needs SFace in the directory SKETCHREC_MODELS")
    monkeypatch.setenv("SKETCHREC_MODELS", str(MODELS))
    index = Index("gallery", name)
    assert index.update(ROOT / "examples/photos").faces == 6
    first, *_ = index.search(ROOT / "examples/sketch.png").candidates
    assert Path(first.path).name == "person3.jpg"


def test_each_command_and_the_api_has_an_example():
    found = list(examples("docs/using.md"))
    assert {e[0] if isinstance(e, list) else "api" for e in found} == {*COMMANDS, "train", "api"}
