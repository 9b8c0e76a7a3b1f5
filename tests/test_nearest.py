"""The 8-bit scan against a plain sort of float64 scores."""

import itertools

import numpy as np
import pytest
import torch

from sketchrec.indexing import nearest as scan


@pytest.fixture(autouse=True, params=[True, False], ids=["integers", "floats"])
def either_product(request, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: request.param)


def units(vectors):
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def scanner(vectors, searched=None, owners=None):
    searched = np.ones(len(vectors), bool) if searched is None else searched
    return scan.Scanner(*scan.quantise(vectors), vectors.__getitem__, searched, owners)


SHAPES = {
    "spread": lambda rng, shape: rng.normal(size=shape),
    "spiky": lambda rng, shape: rng.standard_cauchy(shape),
    "closer than a code's step": lambda rng, shape: 1 + rng.normal(0, 2e-3, shape),
    "repeated": lambda rng, shape: rng.choice([-1.0, 1.0], (5, shape[1]))[
        rng.integers(5, size=shape[0])
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(12))
def test_the_best_rows_are_exact(monkeypatch, shape, seed):
    monkeypatch.setattr(scan, "BLOCK_SCORES", 512)
    monkeypatch.setattr(scan, "QUERIES_A_SCAN", 4)
    rng = np.random.default_rng(seed)
    count, width = rng.choice([1, 15, 17, 700]), rng.choice([2, 3, 64, 515])
    vectors, k = units(SHAPES[shape](rng, (count, width))), rng.choice([1, 10, 1000])
    queries = units(rng.normal(size=(rng.integers(1, 10), width)))
    exact = queries.astype(float) @ vectors.astype(float).T

    bounds = np.array(list(scanner(vectors).upper_bounds(queries[:4])))
    assert (bounds.repeat(scan.GROUP, axis=1)[:, :count] >= exact[:4] - 1e-5).all()
    found = scanner(vectors).nearest(queries, k)
    for truth, (rows, scores) in zip(exact, found, strict=True):
        assert len(set(rows)) == len(rows)
        np.testing.assert_allclose(scores, truth[rows], atol=1e-6)
        np.testing.assert_allclose(np.sort(scores)[::-1][:k], np.sort(truth)[::-1][:k], atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_best_people_among_the_searched_rows_are_exact(shape):
    rng = np.random.default_rng(0)
    for share, people, k in itertools.product([0.01, 0.5, 1], [2, 40], [1, 5]):
        vectors, owners = units(SHAPES[shape](rng, (900, 24))), rng.integers(people, size=900)
        searched = rng.random(900) < share
        searched[0] = True
        queries = np.stack([vectors[1], -vectors[1]])  # the second can have no positive score
        found = scanner(vectors, searched, owners).nearest(queries, k)
        for truth, (rows, scores) in zip(queries.astype(float) @ vectors.T, found, strict=True):
            assert searched[rows].all()
            expected = best_of_each(truth[searched], owners[searched])[:k]
            np.testing.assert_allclose(best_of_each(scores, owners[rows])[:k], expected, atol=1e-6)


def best_of_each(scores, owners):
    return sorted((scores[owners == owner].max() for owner in set(owners)), reverse=True)


def test_very_long_embeddings_do_not_overflow():
    vectors = units(np.ones((40, 140_000)) * np.where(np.arange(40) == 33, 1, -1)[:, None])
    [(rows, _)] = scanner(vectors).nearest(vectors[33:34], 1)
    assert rows.tolist() == [33]
