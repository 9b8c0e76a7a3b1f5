"""What earlier releases wrote can still be opened, evaluated and resumed.

Each archive holds eight drawn people and a study that the release made of them, without its charts.

- version1.tar.bz2 is from 0.1.0, with OPTIONS. Fold 1 of proposed is finished, and two other runs
  were stopped. To keep it small, every weight and every moment of Adam was set to zero.
  report_version1.html is that release's report on the demo, without its embedded charts.
- version2.tar.xz is from 0.2.0, with ROWS. Each row's fold 1 is finished and has an index, and its
  fold 2 was stopped. To keep it small, each large tensor repeats its first 101 values.
  expected.json has what 0.2.0 then gave for a search, a synthesized photo and the resumed run.
"""

import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest

from sketchrec import Index, Model
from sketchrec.plugins import METHODS
from tests.support import TINY, scores_of, snapshot, write_people

# The changelog's flags for the paper's methods.
AS_BEFORE = (
    "--embedding map --generator-start sepia --discriminator-sees pair --discriminator-rate 1"
)
OPTIONS = [
    *AS_BEFORE.split(),
    *(*TINY, "--manifest", "faces.csv", "--steps", 3),
    *("--generator-width", 4, "--generator-blocks", 1, "--discriminator-width", 4),
]
STUDY = Path("runs/faces")
ROWS = {
    "hog": f"--method hog {AS_BEFORE}",
    "tiny": f"--name tiny {AS_BEFORE} --generator-width 4 --generator-blocks 1 "
    "--discriminator-width 4",
    "plus": "--method plus --generator-width 4",
    "face": "--method plus --name face --generator-width 4 --backbone face.onnx",
}


@pytest.fixture(scope="module")
def version_2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("version2")
    with tarfile.open(Path(__file__).with_name("version2.tar.xz"), "r|xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(params=ROWS)
def row(request, version_2, monkeypatch):
    """A row's name, and what 0.2.0 gave for it."""
    if "plus" in ROWS[request.param] and "plus" not in METHODS:
        pytest.skip("needs plus")
    monkeypatch.chdir(version_2)
    return request.param, json.loads(Path("expected.json").read_text())[request.param]


def test_a_model_and_an_index_from_0_2_0_give_the_same_answers(row):
    name, expected = row
    model = Model(STUDY / name / "fold1/model.safetensors", "cpu")
    candidates = Index(f"index-{name}", model).search("sketch.png").candidates
    found = {Path(candidate.path).name: candidate.score for candidate in candidates}
    assert found == pytest.approx(expected["scores"], abs=1e-3)
    assert model.has_generator == ("photo" in expected)
    if model.has_generator:
        photo = np.array(model.synthesize("sketch.png"))[::12, ::12]
        assert np.abs(photo - np.array(expected["photo"])).max() <= 1


def test_a_run_from_0_2_0_goes_on_as_it_would_have(row, cli):
    name, expected = row
    options = [
        *TINY,
        "--precision",
        "fp32",
        "--manifest",
        "faces.csv",
        "--steps",
        2,
        "--folds",
        1,
        2,
    ]
    if AS_BEFORE in ROWS[name]:
        refusal = cli("train", *options, *ROWS[name].replace(AS_BEFORE, "").split(), status=1).err
        assert all(" ".join(pair) in refusal for pair in re.findall(r"(--\S+) (\S+)", AS_BEFORE))
    progress = cli("train", *options, *ROWS[name].split()).err
    assert "fold 1: already finished" in progress
    if name != "hog":
        assert "fold 2: resuming after step 1 of 2" in progress
        first, last = map(json.loads, (STUDY / name / "fold2/log.jsonl").read_text().splitlines())
        assert list(first["loss"]) == list(last["loss"])
        assert [*last["loss"].values()] == pytest.approx([*expected["loss"].values()], rel=0.01)
        assert scores_of(STUDY / name / "fold2") == pytest.approx(
            np.array(expected["resumed"]), abs=0.02
        )


def test_a_study_from_0_1_0_is_evaluated_and_resumed_and_its_model_is_used(cli):
    with tarfile.open(Path(__file__).with_name("version1.tar.bz2")) as archive:
        archive.extractall(filter="data")
    results, finished = STUDY / "proposed/results.json", STUDY / "proposed/fold1"
    old, files = json.loads(results.read_text()), snapshot(finished)
    old_report = Path(__file__).with_name("report_version1.html")
    old_report.copy(STUDY / "report.html")
    assert "bring it up to date with sketchrec evaluate" in cli("compare", results, status=1).err
    new = json.loads(cli("evaluate", STUDY, "--json").out)
    assert (STUDY / "replaced/report.html").read_bytes() == old_report.read_bytes()
    assert new["cmc"] == old["cmc"][:1] + [None] * 49  # two people measure only rank-1
    assert new["rank"]["1"].items() >= old["rank"]["1"].items()
    cli("compare", results)

    progress = cli("train", *OPTIONS, "--folds", 1, 2).err
    assert "fold 1: already finished" in progress
    assert "fold 2: resuming after step 2 of 3" in progress
    progress = cli("train", *OPTIONS, "--folds", 1, "--method", "wo-spt").err
    assert "resuming after step 4 of 6" in progress
    assert json.loads(results.read_text())["folds"] == [1, 2]
    assert snapshot(finished) == files

    others = write_people(Path("others"), 8, first=30)
    cli("evaluate", "--model", finished / "model.safetensors", "--manifest", others, "--folds", 1)
