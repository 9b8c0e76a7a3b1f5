"""Models by name: the ready-made ones, their compact files, and the untrained ones."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from sketchrec import Model, SketchrecError
from sketchrec.config import DataConfig
from sketchrec.data.datasets.open_sets import cavi_people_in_lfw
from sketchrec.data.distractors import photo_only_people
from sketchrec.data.loading import load_setting
from sketchrec.data.samples import identities
from sketchrec.matching.compact import compress, expand
from sketchrec.matching.header import KIND, VERSION
from sketchrec.matching.named_models import READY_MADE
from sketchrec.plugins import METHODS
from sketchrec.runtime.tensor_files import load_tensors, save_tensors
from tests.face_models import write_iresnet
from tests.test_face_models import MODELS, SFACE
from tests.using import draw, draw_photos, save_hog, zero_second_half


def test_compression_keeps_low_rank_changes_and_stores_no_pretrained_weight():
    torch.manual_seed(0)
    start = {name: torch.randn(128, 16, 3, 3) for name in ("kept", "changed", "new")}
    start["bias"] = torch.zeros(128)
    low_rank = (torch.randn(2, 128, 3) @ torch.randn(2, 3, 144)).view(2, 128, 16, 3, 3) / 10
    trained = start | {"changed": start["changed"] + low_rank[0], "new": low_rank[1]}
    trained["bias"] = torch.randn(128)
    stored = compress(trained, start, rank=4)
    assert sum(tensor.nbytes for tensor in stored.values()) < start["kept"].nbytes / 10
    # A layer with a random start gets another one each time that the model is built.
    found = expand(stored, start | {"new": torch.randn(128, 16, 3, 3)})
    torch.testing.assert_close(found, trained, atol=0.02, rtol=0)
    assert all(torch.equal(found[name], trained[name]) for name in ("kept", "bias"))


def test_the_ready_made_models_fit_in_five_megabytes():
    assert sum(path.stat().st_size for path in READY_MADE.values()) <= 5_000_000


@pytest.mark.parametrize("name", [None, "plus", "HOG"])
def test_a_search_by_a_models_name_finds_the_drawn_person(cli, monkeypatch, name):
    if name == "plus" and name not in METHODS:
        pytest.skip("needs plus")
    if name is None and not SFACE.exists():
        pytest.skip("needs SFace in the folder SKETCHREC_MODELS")
    monkeypatch.setenv("SKETCHREC_MODELS", str(MODELS))
    photos = draw_photos("photos", range(4))
    cli("index", *(["--model", name] if name else []), "--out", "gallery", "photos")
    found = cli("search", "--index", "gallery", "--json", draw("sketch.png", 2, "sketch")).out
    assert Path(json.loads(found)["candidates"][0]["path"]) == photos[2]


@pytest.mark.skipif("plus" not in METHODS, reason="needs plus")
def test_a_ready_made_model_opens_again_without_its_backbone_and_survives_a_bad_cache(monkeypatch):
    monkeypatch.setenv("SKETCHREC_CACHE", "cache")
    sketch = draw("sketch.png", 2, "sketch")
    expected = (first := Model("plus", "cpu")).embed(sketch, "sketch")
    [whole] = Path("cache").rglob("*.safetensors")
    zero_second_half(whole)
    assert np.array_equal(Model("plus", "cpu").embed(sketch, "sketch"), expected)
    with monkeypatch.context() as patch:
        patch.setenv("SKETCHREC_CACHE", "sketch.png")  # no folder can be made there
        Model("plus", "cpu").load()
    monkeypatch.setitem(sys.modules, "timm", None)
    again = Model("plus", "cpu")
    assert np.array_equal(again.embed(sketch, "sketch"), expected)
    assert np.array_equal(again.calibration.p_values, first.calibration.p_values)


@pytest.mark.skipif("plus" not in METHODS, reason="needs plus")
def test_a_ready_made_file_that_changes_while_in_use_is_not_cached(monkeypatch):
    monkeypatch.setenv("SKETCHREC_CACHE", "cache")
    monkeypatch.setitem(READY_MADE, "plus", save_hog(Path("plus.safetensors")))
    model = Model("plus", "cpu")
    save_hog(Path("plus.safetensors"), size=64)
    with pytest.raises(SketchrecError, match="changed while it was in use"):
        model.load()
    assert not Path("cache").exists()


def test_a_face_models_file_works_untrained_and_is_known_by_its_content():
    first = Model(write_iresnet(Path("face.onnx")), "cpu")
    crop = np.random.default_rng(0).integers(256, size=(128, 128, 3), dtype=np.uint8)
    sketch, photo = (torch.tensor(first.embed_crops([crop], kind)) for kind in ("sketch", "photo"))
    assert F.cosine_similarity(sketch, photo) == pytest.approx(1)
    assert first.calibration is None
    assert Model(first.name).digest == first.digest
    assert Model(write_iresnet(Path("face.onnx"), seed=1)).digest != first.digest


def test_an_unknown_name_lists_the_names():
    with pytest.raises(SketchrecError, match=r"No model 'fusoin'\. Give fusion, plus, hog"):
        Model("fusoin")


def test_a_compact_file_cannot_choose_what_is_downloaded():
    tensors, record = load_tensors(READY_MADE["fusion"], KIND, VERSION)
    record["recipe"]["face_model"] = "hf-hub:someone/arcface"
    save_tensors(Path("other.safetensors"), KIND, VERSION, tensors, record)
    with pytest.raises(SketchrecError, match="damaged"):
        Model("other.safetensors").load()


def test_the_open_setting_keeps_out_people_whom_the_single_settings_never_train_on(real_data):
    config = DataConfig("open", data=real_data)
    [fold] = load_setting(config).folds
    kept_out = identities(fold.probes)
    assert len(kept_out) == len(fold.enrolled) == 138 + 40 + 34
    for name in ("open", "fs2k", "fs2k-cross", "cuhk", "cavi"):
        first = load_setting(DataConfig(name, data=real_data)).folds[0]
        assert kept_out.isdisjoint(identities(first.train))
    assert identities(photo_only_people(config)).isdisjoint(cavi_people_in_lfw())
