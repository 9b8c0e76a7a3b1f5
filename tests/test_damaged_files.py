"""Damage that keeps a file's length is noticed in models, checkpoints and scores."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from sketchrec import SketchrecError
from sketchrec.evaluation.scores import Scores
from sketchrec.runtime.tensor_files import load_tensors, save_tensors

PATH, KIND = Path("weights.safetensors"), "test weights"
TENSORS = {
    "weight": torch.arange(6.0).view(2, 3).T,
    "half": torch.ones(2, dtype=torch.bfloat16),
    "step": torch.tensor(7),
    "empty": torch.ones(0, 2),
}


def test_no_changed_byte_changes_what_a_tensor_file_gives():
    record = {"rate": 0.25, "name": "é", "sizes": [1, 2]}
    save_tensors(PATH, KIND, 2, TENSORS, record)
    whole, refused = PATH.read_bytes(), 0
    for place in [None, *range(len(whole))]:
        PATH.write_bytes(bytes(byte ^ (i == place) for i, byte in enumerate(whole)))
        try:
            tensors, found = load_tensors(PATH, KIND, 2)
        except SketchrecError as error:
            assert place is not None and PATH.name in str(error)
            refused += 1
        else:
            assert found.items() >= record.items()
            torch.testing.assert_close(tensors, TENSORS, rtol=0, atol=0)
    assert refused > 0.9 * len(whole)


def test_a_file_without_a_checksum_opens_unless_it_is_plainly_damaged():
    header = {"sketchrec": json.dumps({"format": KIND, "version": 1})}
    safetensors.torch.save_file({"weight": torch.ones(2)}, PATH, header)
    assert load_tensors(PATH, KIND, 2)[0]["weight"].tolist() == [1, 1]
    safetensors.torch.save_file({"weight": torch.full([2], torch.nan)}, PATH, header)
    with pytest.raises(SketchrecError, match="is damaged"):
        load_tensors(PATH, KIND, 2)


def test_zeroed_scores_are_named_as_damaged():
    path, names = Path("scores.npz"), np.arange(100).astype(str)
    groups = np.array([], str), np.empty((100, 0), str)
    Scores(np.ones((100, 100)), names, names, names, names, np.zeros(100, bool), *groups).save(path)
    whole = path.read_bytes()
    path.write_bytes(whole[:9000] + bytes(8) + whole[9008:])
    with pytest.raises(SketchrecError, match="is damaged"):
        Scores.load(path)
