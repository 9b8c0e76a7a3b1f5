"""Five-point alignment. Points are (x, y) in pixels, from the image's top-left corner."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

# The eyes, the nose and the mouth's corners, left to right, in ArcFace's crop scaled to side 1.
TEMPLATE = (
    np.array([[38.29, 51.70], [73.53, 51.50], [56.03, 71.74], [41.55, 92.37], [70.73, 92.20]]) / 112
)
FEATHER = 0.05  # the share of a pasted crop's side over which it fades in


def template_in_crop(size: int, margin: float) -> np.ndarray:
    """Where `align` puts the five landmarks, in the crop's pixels."""
    return (TEMPLATE + margin) / (1 + 2 * margin) * size


def _complex(points: np.ndarray) -> np.ndarray:
    return points[:, 0] + 1j * points[:, 1]


_TEMPLATE_MEAN = _complex(TEMPLATE - 0.5).mean()
_TEMPLATE_SPREAD = _complex(TEMPLATE - 0.5) - _TEMPLATE_MEAN


def fit_frame(landmarks: np.ndarray) -> tuple[complex, complex]:
    """The least-squares similarity from the template to a face, as complex numbers.

    Returns (centre, side): the crop's point u, counted from its middle in crop widths, lies at
    centre + side * u in the image. So abs(side) is the crop's width and its angle the head's roll.
    """
    face = _complex(landmarks)
    mean = face.sum() / 5
    side = np.vdot(_TEMPLATE_SPREAD, face - mean) / np.vdot(_TEMPLATE_SPREAD, _TEMPLATE_SPREAD)
    return complex(mean - side * _TEMPLATE_MEAN), complex(side)


def place(points: np.ndarray, centre: complex, side: complex) -> np.ndarray:
    """Image coordinates of `points` (N, 2), given in [0, 1] within the crop of that frame."""
    placed = centre + side * _complex(points - 0.5)
    return np.stack([placed.real, placed.imag], axis=1)


def misfit(landmarks: np.ndarray) -> float:
    """The landmarks' RMS distance from the fitted template, in crop widths."""
    centre, side = fit_frame(landmarks)
    return float(np.linalg.norm(landmarks - place(TEMPLATE, centre, side)) / abs(side) / 5**0.5)


def align(image: Image.Image, landmarks: np.ndarray, size: int, margin: float) -> np.ndarray:
    """The face as uint8 (size, size, 3), with `margin` template widths added on each side."""
    centre, side = fit_frame(landmarks)
    return cut(image, centre, side * (1 + 2 * margin), size)


def cut(image: Image.Image, centre: complex, side: complex, size: int) -> np.ndarray:
    """The square of that frame as uint8 (size, size, 3). Past the image, its edge repeats."""
    reach = (abs(side.real) + abs(side.imag)) / 2 + 2
    left, right = _span(centre.real, reach, image.width)
    top, bottom = _span(centre.imag, reach, image.height)
    width, height = right - left, bottom - top
    # Shrinking comes first because it filters, and the warp only interpolates.
    shrink = min(1.0, size / abs(side))
    shrunk = (math.ceil(width * shrink), math.ceil(height * shrink))
    region = image.resize(shrunk, Image.Resampling.BICUBIC, (left, top, right, bottom), 3.0)

    steps = (np.arange(size) + 0.5) / size - 0.5
    points = centre - complex(left, top) + side * (steps[None, :] + 1j * steps[:, None])
    grid = np.stack([points.real / width, points.imag / height], axis=-1) * 2 - 1
    pixels = torch.from_numpy(np.array(region)).permute(2, 0, 1)[None].float()
    warped = F.grid_sample(pixels, torch.from_numpy(grid)[None].float(), "bicubic", "border", False)
    return warped[0].permute(1, 2, 0).round().clamp(0, 255).byte().contiguous().numpy()


def distance_outside(
    image: Image.Image, landmarks: np.ndarray, size: int, margin: float
) -> np.ndarray:
    """(size, size): how far each pixel of the crop lies beyond the image, in template widths."""
    centre, side = fit_frame(landmarks)
    steps = ((np.arange(size) + 0.5) / size - 0.5) * (1 + 2 * margin)
    points = centre + side * (steps[None, :] + 1j * steps[:, None])
    nearest = points.real.clip(0, image.width) + 1j * points.imag.clip(0, image.height)
    return np.abs(points - nearest) / abs(side)


def share_outside(image: Image.Image, landmarks: np.ndarray) -> float:
    """The share of the template's square that lies beyond the image."""
    return float(np.mean(distance_outside(image, landmarks, 32, 0) > 0))


def paste_back(
    crop: Image.Image, image: Image.Image, landmarks: np.ndarray, margin: float
) -> Image.Image:
    """The inverse of `align`: a copy of `image` with the crop in its place, softly edged."""
    centre, side = fit_frame(landmarks)
    side *= 1 + 2 * margin
    size = max(1, round(min(abs(side), max(image.size))))
    patch = crop.convert("RGB").resize((size, size), Image.Resampling.BICUBIC)
    ramp = (0.5 - np.abs((np.arange(size) + 0.5) / size - 0.5)) / FEATHER
    opacity = (255 * ramp.clip(0, 1)).astype(np.uint8)
    patch.putalpha(Image.fromarray(np.minimum.outer(opacity, opacity)))
    # The image's point z shows the patch's point scale * z + shift.
    scale = size / side
    shift = size * (0.5 + 0.5j) - scale * centre
    matrix = (scale.real, -scale.imag, shift.real, scale.imag, scale.real, shift.imag)
    placed = patch.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)
    return Image.composite(placed.convert("RGB"), image, placed)


def _span(middle: float, reach: float, length: int) -> tuple[int, int]:
    start = min(max(math.floor(middle - reach), 0), length - 1)
    return start, min(max(math.ceil(middle + reach), start + 1), length)
