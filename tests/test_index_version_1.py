"""An index that sketchrec 0.2.0 wrote still answers, and is migrated when it is updated.

index_version1.tar.bz2 holds a HOG model, drawn photos, and 0.2.0's index of them, from which
4.jpg was then removed. found.json is what 0.2.0 found for sketch.jpg. two.jpg shows two people.
The index names the photos at another place, so to it they are gone.
"""

import json
import tarfile
from pathlib import Path

import pytest

from sketchrec import Index, SketchrecError
from tests.support import snapshot
from tests.using import json_lines, zero_second_half

SEARCH = ["search", "--index", "index", "--json", "sketch.jpg"]
MODEL = ["--model", "model.safetensors"]


@pytest.fixture(autouse=True)
def unpacked(scratch_folder):
    with tarfile.open(Path(__file__).with_name("index_version1.tar.bz2")) as archive:
        archive.extractall(filter="data")


def assert_as_before(printed):
    [found], before = json_lines(printed), json.loads(Path("found.json").read_text())
    assert found.keys() >= before.keys() and found["gallery"] == before["gallery"]
    for new, old in zip(found["candidates"], before["candidates"], strict=True):
        assert new["path"] == old["path"] and new["score"] == pytest.approx(old["score"], abs=2e-3)


def test_it_answers_without_its_photos_and_a_search_writes_nothing(cli):
    before = snapshot(Path("index"))
    assert "Give --model" in cli(*SEARCH, status=1).err
    printed = cli(*SEARCH, *MODEL)
    assert_as_before(printed)
    assert "earlier release" in printed.err and snapshot(Path("index")) == before

    cli("index", "--out", "index", *MODEL)
    assert_as_before(cli(*SEARCH))


def test_an_update_finds_the_other_faces_and_keeps_the_removals(cli):
    assert "4.jpg" in cli("index", "--out", "index", *MODEL, "photos").out.partition("removed")[2]
    printed = cli(*SEARCH)
    candidates = json_lines(printed)[0]["candidates"]
    names = [Path(candidate["path"]).name for candidate in candidates]
    assert names[0] == "1.jpg" and names.count("two.jpg") == 2 and "4.jpg" not in names
    assert all(candidate["face"] and not candidate["missing"] for candidate in candidates)
    assert "earlier release" not in printed.err


@pytest.mark.parametrize("name", ["embeddings", "codes", "steps", "thumbnails"])
def test_its_damage_is_noticed_without_checksums_and_repaired(cli, name):
    zero_second_half(f"index/{name}.bin")
    index = Index("index", "model.safetensors")
    with pytest.raises(SketchrecError, match="is damaged"):
        index.search("sketch.jpg")
    assert index.update().repaired == 1
    assert_as_before(cli(*SEARCH))
