"""A damaged index never gives a wrong answer, and an update repairs it."""

import os
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest

from sketchrec import Index, SketchrecError
from sketchrec.indexing import repair, update
from tests import using
from tests.support import snapshot
from tests.using import draw_photos, zero_second_half

model = using.model
FILES = ["embeddings.bin", "codes.bin", "steps.bin", "thumbnails.bin", "catalogue.sqlite"]


@pytest.fixture(scope="module")
def original(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undamaged")
    *photos, removed = draw_photos(folder / "photos", range(1, 5))
    index = Index(folder / "index", model)
    index.update(folder / "photos")
    index.remove(removed)
    queries = np.array([model.embed(photo, "photo") for photo in photos])
    return folder, queries, index.nearest(queries)


@pytest.fixture
def index(original, model):
    return Index(shutil.copytree(original[0] / "index", "index"), model)


def assert_whole(index, original):
    _, queries, lists = original
    for found, expected in zip(index.nearest(queries), lists, strict=True):
        assert [one.path for one in found] == [one.path for one in expected]
        assert [one.score for one in found] == pytest.approx([c.score for c in expected], abs=3e-3)
        assert all(one.thumbnail.endswith(b"\xff\xd9") for one in found)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[max(content.rfind(b"2.png"), 3)] ^= 1  # in the catalogue, it makes a valid wrong path
    path.write_bytes(content)


def cut_short(path):
    os.truncate(path, 5)


@pytest.mark.parametrize("damage", [zero_second_half, flip_a_bit, cut_short, os.unlink])
@pytest.mark.parametrize("name", FILES)
def test_damage_to_any_file_is_noticed_and_repaired(index, original, name, damage):
    assert_whole(index, original)  # so that it is loaded already
    damage(index.folder / name)
    with pytest.raises(SketchrecError, match=r"damaged.*sketchrec index --out"):
        index.nearest(original[1])
    report = Index("index").update()
    assert report.repaired and len(report.removed) == 1
    assert bool(report.embedded) == name.startswith(("embeddings", "thumbnails"))
    assert_whole(index, original)
    assert index.update().repaired == 0


def test_a_damaged_or_outdated_spare_copy_is_replaced(index, original):
    spare = index.folder / "catalogue.spare"
    zero_second_half(spare)
    assert_whole(index, original)
    assert not index.update().repaired
    earlier = spare.read_bytes()
    assert earlier.endswith((index.folder / "catalogue.sqlite").read_bytes())
    index.remove(original[0] / "photos/1.png")
    spare.write_bytes(earlier)
    assert index.update().photos == 2


def test_with_both_catalogues_damaged_the_index_is_refused_and_left_alone(index, original):
    for path in index.folder.glob("catalogue.*"):
        zero_second_half(path)
    rows = {
        path: content for path, content in snapshot(index.folder).items() if ".bin" in path.name
    }
    for use in (lambda: index.nearest(original[1]), index.update):
        with pytest.raises(SketchrecError, match="damaged"):
            use()
    assert snapshot(index.folder).items() >= rows.items()


def test_a_later_format_is_not_taken_for_damage(index, original):
    with (database := sqlite3.connect("index/catalogue.sqlite")):
        database.execute(
            """UPDATE record SET json = replace(json, '"version": 2', '"version": 9')"""
        )
    database.close()
    for use in (lambda: index.nearest(original[1]), index.update):
        with pytest.raises(SketchrecError, match="Upgrade sketchrec"):
            use()


def test_without_the_photos_what_is_left_is_kept_and_marked(index, original, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(update.disk, "scan", lambda *_: update.disk.Scan())
        zero_second_half("index/embeddings.bin")
        assert index.update().repaired == 2
        assert_whole(index, original)
        assert [c.doubt for c in index.nearest(original[1])[0]].count(repair.ROUNDED) == 2

        for name in ("embeddings", "codes"):
            zero_second_half(Path(f"index/{name}.bin"))
        assert list(index.update().unusable.values()) == [update.LOST] * 2
    assert index.update().embedded == 2
    assert_whole(index, original)
