"""Indexing on several cores gives what one core gives, and leaves the process as it was."""

import functools
import shutil
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

from sketchrec import Index, Model
from sketchrec.data.image_formats import named_errors
from sketchrec.faces import batch
from sketchrec.indexing import update
from sketchrec.matching.embedding import CropEmbedder
from sketchrec.methods.matcher import Matcher
from sketchrec.methods.paper import Hog
from sketchrec.runtime.device import true_fp32
from sketchrec.runtime.threads import in_threads, in_workers
from tests import using
from tests.test_index import contents
from tests.using import draw, draw_group, draw_photos

model = using.model


@pytest.fixture(autouse=True)
def three_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def test_results_keep_their_order_and_each_worker_has_its_share_of_the_cores():
    together = threading.Barrier(3, timeout=30)

    def work(number):
        together.wait()
        time.sleep(0.01 * (-number % 3))
        return number, torch.get_num_threads()

    for number, result in enumerate(in_workers(work, range(9))):
        assert result == (number, 1)
        in_a_new_thread = in_threads(lambda _: torch.get_num_threads(), [0])
        assert in_a_new_thread == [torch.get_num_threads()] == [3]
    assert number == 8


def test_overlapping_threads_hold_a_setting_until_the_last_one_leaves(request):
    matmul = torch.backends.mkldnn.matmul
    request.addfinalizer(
        functools.partial(setattr, matmul, "fp32_precision", matmul.fp32_precision)
    )
    matmul.fp32_precision = "bf16"
    filters, all_inside = list(warnings.filters), threading.Barrier(3, timeout=30)

    def work(number):
        with true_fp32(torch.device("cpu")), named_errors("a picture"):
            all_inside.wait()
            time.sleep(0.02 * number)
            return matmul.fp32_precision

    assert list(in_workers(work, range(3))) == ["ieee"] * 3
    assert (matmul.fp32_precision, warnings.filters) == ("bf16", filters)


def test_a_failure_stops_the_other_workers_and_the_reading():
    batches = iter(range(100))

    def work(number):
        assert number
        while True:
            in_threads(time.sleep, [0.001])

    with pytest.raises(AssertionError):
        list(in_workers(work, batches))
    assert next(batches) < 10
    assert torch.get_num_threads() == 3


def test_an_index_is_the_same_and_copies_in_other_batches_are_embedded_once(model, monkeypatch):
    monkeypatch.setattr(update, "BATCH", 2)
    photos = draw_photos("photos", range(6))
    draw_group("photos/3 group.png", 7, 8)
    for copy in ("1 copy", "2 copy", "9 copy"):
        shutil.copyfile(photos[0], f"photos/{copy}.png")
    Path("photos/4 empty.png").touch()
    many = Index("many", model).update("photos")
    torch.set_num_threads(1)
    assert Index("one", model).update("photos") == many
    assert (many.photos, many.embedded, many.faces) == (10, 7, 8)
    first, second = (np.fromfile(f"{name}/embeddings.bin", "<f4") for name in ("many", "one"))
    np.testing.assert_allclose(first, second, atol=0.01)


def test_pictures_are_aligned_in_order_over_several_batches(monkeypatch):
    monkeypatch.setattr(batch, "BATCH_IMAGES", 3)
    paths = draw_photos("photos", range(8))
    paths.insert(4, Path("absent.png"))
    found = list(batch.align_images(paths, 48, 0.1))
    assert "absent.png" in str(found.pop(4))
    for path, aligned in zip(paths[:4] + paths[5:], found, strict=True):
        [alone] = batch.align_images([path], 48, 0.1)
        assert np.abs(alone.crop.astype(int) - aligned.crop).mean() < 0.5


def test_the_copy_of_a_file_that_changed_while_it_was_read_waits_too(model, monkeypatch):
    monkeypatch.setattr(update, "BATCH", 1)
    changing, copy, other = (draw(f"photos/{n}.png", p) for n, p in enumerate((5, 5, 2)))
    locate = Model.locate_faces

    def change_and_locate(self, paths):
        if str(changing) in (paths := list(paths)):
            draw(changing, 6)
        return locate(self, paths)

    index = Index("index", model)
    with monkeypatch.context() as patch:
        patch.setattr(Model, "locate_faces", change_and_locate)
        assert index.update("photos").unusable.keys() == {str(changing), str(copy)}
    index.update()
    assert contents(index) == {
        f"photos/{f.name}": p for f, p in ((changing, 6), (copy, 5), (other, 2))
    }


class KeepsItsFeatures(torch.nn.Module):
    def forward(self, images):
        self.features = images.flatten(1)
        time.sleep(0.005)
        return self.features


def test_a_plug_ins_network_is_never_run_by_two_threads_at_once():
    embedder = CropEmbedder(Matcher(Hog.create(size=48), KeepsItsFeatures(), None))
    batches = np.random.default_rng(0).integers(256, size=(6, 2, 48, 48, 3), dtype=np.uint8)

    def embed(crops):
        return embedder.embed(list(crops), "photo")

    np.testing.assert_allclose(
        list(in_workers(embed, batches)), list(map(embed, batches)), atol=1e-6
    )
