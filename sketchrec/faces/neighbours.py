"""Nearly equal vectors among many, without comparing every pair."""

from collections.abc import Iterator

import torch

GROUP, ROUNDS = 256, 16


def nearest_later(vectors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """For each unit vector (N, D), its best product with a later one (or 0), and that one's row.

    Up to GROUP * ROUNDS vectors, all pairs are compared. Beyond that, each round compares them
    within groups cut by random planes. Such a plane seldom parts a close pair, so that pair all
    but surely meets in some round; a distant nearest neighbour may be missed.
    """
    best, nearest = torch.zeros(len(vectors)), torch.arange(len(vectors))
    for rows in _groups(vectors):
        members = vectors[rows]
        products, columns = (members @ members.T).triu_(1).max(1)
        better = products > best[rows]
        best[rows[better]], nearest[rows[better]] = products[better], rows[columns[better]]
    return best, nearest


def _groups(vectors: torch.Tensor) -> Iterator[torch.Tensor]:
    """Sets of rows to compare, each in ascending order."""
    rows = torch.arange(len(vectors))
    if len(vectors) <= GROUP * ROUNDS:
        yield rows
        return
    generator = torch.Generator().manual_seed(0)
    for _ in range(ROUNDS):
        planes = torch.randn(len(vectors).bit_length(), vectors.shape[1], generator=generator)
        yield from _halves(rows, planes @ vectors.T)


def _halves(rows: torch.Tensor, heights: torch.Tensor) -> Iterator[torch.Tensor]:
    if len(rows) <= GROUP:
        yield rows.sort().values
    else:
        for half in rows[heights[0, rows].argsort()].chunk(2):
            yield from _halves(half, heights[1:])
