"""A perceptual hash (pHash) of an aligned face, by which a model knows its training pictures.

It recognises one picture after cropping, resizing, re-saving, greying or mirroring. It does not
recognise a person in another picture. It holds only the signs of the face's 400 coarsest cosine
waves, with no amplitude or colour, so no more than a blurred grey outline can be drawn from it.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from sketchrec.data.samples import Sample
from sketchrec.faces.store import FaceStore

WAVES = 20  # along each axis, so a fingerprint has 400 bits
FINGERPRINT_BYTES = WAVES**2 // 8
INNER = 0.9  # the share of the template's width that is hashed, whatever the crop's margin
# Nine copies in ten differ in fewer bits than this. Other people differ in over 70.
MAX_DIFFERENT_BITS = 54
BLOCK_PIXELS = 1 << 21  # of the crops in memory at once
BLOCK_ROWS = 2048


def fingerprints(samples: Sequence[Sample], store: FaceStore) -> np.ndarray:
    """uint8 (N, 50): the packed signs of the discrete cosine transform of each grey face."""
    across = (torch.arange(store.size) + 0.5) / store.size - 0.5
    across = across * (1 + 2 * store.margin) / INNER + 0.5  # from 0 to 1 over the hashed part
    waves = torch.cos(torch.pi * torch.arange(WAVES)[:, None] * across)
    inside = (across > 0) & (across < 1)
    waves = waves[:, inside] - waves[:, inside].mean(1, keepdim=True)
    waves[0] = 1
    signs = [torch.zeros(0, WAVES, WAVES, dtype=torch.bool)]
    for faces in grey_blocks(samples, store):
        signs.append(waves @ faces[:, inside][:, :, inside] @ waves.T > 0)
    return np.packbits(torch.cat(signs).flatten(1).numpy(), axis=1)


def has_near_match(prints: np.ndarray, known: np.ndarray) -> np.ndarray:
    """bool (N,): whether each of `prints`, or its mirror image, is nearly one of `known`."""
    mirror = torch.tensor([1.0, -1.0]).repeat(WAVES**2 // 2)  # odd waves change their sign
    least = WAVES**2 - 2 * MAX_DIFFERENT_BITS  # the product of two such vectors of +1 and -1
    found = np.zeros(len(prints), bool)
    for start in range(0, len(prints), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        signs = _signs(prints[rows])
        for first in range(0, len(known), BLOCK_ROWS):
            others = _signs(known[first : first + BLOCK_ROWS]).T
            for form in (signs, signs * mirror):
                found[rows] |= ((form @ others).amax(1) >= least).numpy()
    return found


def grey_blocks(samples: Sequence[Sample], store: FaceStore) -> Iterator[torch.Tensor]:
    """The samples' crops in grey, float (n, size, size), a few at a time."""
    block = max(1, BLOCK_PIXELS // store.size**2)
    for start in range(0, len(samples), block):
        yield to_grey(store.crops(samples[start : start + block]))


def to_grey(crops: torch.Tensor) -> torch.Tensor:
    """uint8 (N, 3, H, W) to float (N, H, W), by ITU-R 601's weights, as most programs do it."""
    return crops.permute(0, 2, 3, 1).float() @ torch.tensor([0.299, 0.587, 0.114])


def _signs(prints: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.unpackbits(prints, axis=1)).float() * 2 - 1
