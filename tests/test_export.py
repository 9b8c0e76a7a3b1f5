"""The ONNX files, used as another program would: by their metadata alone."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from sketchrec import Model, SketchrecError
from sketchrec.matching.model_file import SavedModel, save_model
from sketchrec.methods.paper import Proposed
from tests import using
from tests.support import picture
from tests.using import save_hog

onnxruntime = pytest.importorskip("onnxruntime")
model = using.model


def crop_by_metadata(session, image, landmarks):
    properties = session.get_modelmeta().custom_metadata_map
    size, template = int(properties["size"]), json.loads(properties["landmarks"])
    equations = [row for x, y in template for row in ([x, -y, 1, 0], [y, x, 0, 1])]
    a, b, right, down = np.linalg.lstsq(np.array(equations), np.ravel(landmarks))[0]
    warp = (a, -b, right, b, a, down)
    return np.array(image.transform((size, size), Image.AFFINE, warp, Image.BICUBIC))


def test_onnxruntime_gives_the_models_embeddings_and_photos(cli):
    torch.manual_seed(0)
    options = {"generator_width": 4, "generator_blocks": 1, "probe": "both", "embedding": "map"}
    method = Proposed.create(size=112, **options)  # a map of 7 cells, pooled to 6
    matcher = method.matcher(method.encoder(), method.generator())
    matcher.means.normal_(0, 0.003)
    save_model(Path("model"), SavedModel(method, matcher))
    files = cli("export", "--model", "model", "--out", "out/m.onnx").out.split()
    assert files == ["out/m.onnx", "out/m.generator.onnx"]
    assert b"matcher.py" not in Path(files[0]).read_bytes()

    embedder, generator = map(onnxruntime.InferenceSession, files)
    ours, drawn = Model("model", "cpu"), [picture(person, "photo") for person in range(3, 6)]
    aligned = list(ours.align(image for image, _ in drawn))
    crops = [one.crop for one in aligned]
    feed = {"crops": np.stack(crops).transpose(0, 3, 1, 2)}
    for modality in ("sketch", "photo"):
        [found] = embedder.run([f"{modality}_embedding"], feed)
        np.testing.assert_allclose(found, ours.embed_crops(crops, modality), atol=2e-5)
    photos = np.stack([ours.synthesize_crop(crop) for crop in crops]).astype(int)
    assert np.abs(generator.run(None, feed)[0].transpose(0, 2, 3, 1) - photos).max() <= 1

    theirs = crop_by_metadata(embedder, drawn[0][0], aligned[0].face.landmarks)
    assert np.abs(theirs.astype(int) - crops[0])[20:-20, 20:-20].mean() < 1.5


def test_a_graph_that_differs_from_pytorch_is_not_written(monkeypatch):
    from sketchrec.matching.export import REPLACEMENTS

    monkeypatch.setitem(REPLACEMENTS, torch.hypot, lambda a, b: a.abs() + b.abs())
    with pytest.raises(SketchrecError, match="differ from PyTorch"):
        Model(save_hog(Path("hog"))).export("hog.onnx")
    assert not Path("hog.onnx").exists()


def test_hog_exports_over_an_earlier_export():
    onnx.save(onnx.ModelProto(producer_name="sketchrec"), "hog.onnx")
    assert Model(save_hog(Path("hog"))).export("hog.onnx") == [Path("hog.onnx")]
    assert onnxruntime.InferenceSession("hog.onnx").get_outputs()[0].shape == ["N", 8712]


def test_another_file_is_never_overwritten(model, cli):
    Path("face.generator.onnx").write_bytes(b"someone's own network")
    for out, message in (("face.onnx", "did not make"), (model.path, "end in .onnx")):
        assert message in cli("export", "--model", model.path, "--out", out, status=1).err
    assert [path.name for path in Path().iterdir()] == ["face.generator.onnx"]
