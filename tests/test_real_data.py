import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sketchrec.config import DataConfig
from sketchrec.data.loading import load_setting
from sketchrec.faces.align import fit_frame
from sketchrec.faces.images import read_image
from tests.support import find_face


@pytest.fixture(scope="module")
def validation(real_data):
    return load_setting(DataConfig(setting="fs2k", data=real_data, validate=True)).folds[0].probes


def distance(landmarks, reference):
    """In face widths."""
    return np.linalg.norm(landmarks - reference, axis=1).mean() / abs(fit_frame(reference)[1])


def test_a_sketch_alone_gives_the_landmarks_of_the_photo_it_was_traced_from(validation):
    drawn = [find_face(read_image(sketch.path)) for sketch in validation]
    shot = [find_face(read_image(sketch.drawn_from)) for sketch in validation]
    errors = [distance(a.landmarks, b.landmarks) for a, b in zip(drawn, shot, strict=True)]
    assert {face.source for face in drawn} == {"detected", "recovered"}
    assert np.median(errors) < 0.03
    assert max(errors) < 0.15


def test_real_sketches_are_found_on_a_large_page(validation):
    for sketch in validation[:: len(validation) // 5]:
        image, page = read_image(sketch.path), Image.new("RGB", (2480, 3508), "white")
        page.paste(image, (300, 2700))
        assert distance(find_face(page).landmarks - (300, 2700), find_face(image).landmarks) < 0.03


def test_hog_matches_cuhks_viewed_sketches(cli, real_data):
    options = ["--setting", "cuhk", "--data", real_data, "--distractors", "none", "--folds", 1]
    cli("train", *options, "--preset", "small", "--method", "hog")
    results = json.loads(Path("runs/cuhk/hog/results.json").read_text())
    assert (results["probes"], results["gallery"]) == (100, 100)
    assert set(results["groups"]["gender"]) == {"female", "male"}
    assert results["rank"]["1"]["mean"] > 0.8
