"""Take the printed lines of ruled or squared paper out of a drawing.

The lines are thin, straight, evenly spaced, and cross the whole page, even behind the face.
No drawn stroke does all that. The page may be turned, but not bent or seen from the side.
"""

from functools import reduce

import numpy as np
import torch
from PIL import Image

VIEW_SIDE = 512  # the lines are sought in a copy of at most this size
REACH = 3  # a line is darker than something within this many pixels, on both sides
DEPTH = 32  # by more than one part in this many of the brightness there
COVERAGE = 0.7  # the share of a straight path that must be such a line
MIN_LINES = 5
MIN_PEAK = 8  # times its surroundings in the spectrum


def erase_ruling(image: Image.Image) -> Image.Image:
    """The RGB picture without its ruling. If it has none, the same object."""
    factor = -(-max(image.size) // VIEW_SIDE)
    grey = np.asarray(image.convert("L").reduce(factor))
    across, down = _thin_lines(grey), _thin_lines(grey.T)
    if (peak := _spectral_peak(across | down.T)) is None:
        return image
    fx, fy = peak
    is_steep = abs(fx) > abs(fy)
    slope = -_exact_slope(down, fy, fx) if is_steep else _exact_slope(across, fx, fy)
    if not (_is_ruled(across, slope) or _is_ruled(down, -slope)):
        return image
    pixels = np.array(image)
    # Lines at right angles to the ruling go too: the squares' other sides, or a margin.
    for view, lines, tilt in ((pixels, across, slope), (pixels.swapaxes(0, 1), down, -slope)):
        for top, bottom in _bands(lines, tilt):
            _paint_over(view, top * factor, bottom * factor, tilt)
    return Image.fromarray(pixels)


def _thin_lines(grey: np.ndarray) -> np.ndarray:
    """bool (H, W): where a pixel is darker than what lies just above it and just below it."""
    rows = np.arange(-REACH, len(grey) + REACH)
    padded = np.ascontiguousarray(grey).take(rows, axis=0, mode="clip")
    shifted = [padded[row : row + len(grey)] for row in range(2 * REACH + 1)]
    above, below = reduce(np.maximum, shifted[:REACH]), reduce(np.maximum, shifted[-REACH:])
    paper = np.minimum(above, below)
    return shifted[REACH] < paper - paper // DEPTH


def _spectral_peak(lines: np.ndarray) -> tuple[float, float] | None:
    """The frequency (x, y), in cycles a pixel, of the sharp peak that evenly spaced lines make."""
    height, width = lines.shape
    spectrum = torch.fft.rfft2(torch.from_numpy(lines).float()).numpy()
    fx, fy = np.fft.rfftfreq(width), np.fft.fftfreq(height)
    strength = np.abs(spectrum)
    strength[np.abs(fy) * height < MIN_LINES, :MIN_LINES] = 0  # the drawing's own large shapes
    row, column = np.unravel_index(strength.argmax(), strength.shape)
    around = spectrum[np.arange(row - 6, row + 7) % height, max(column - 6, 0) : column + 7]
    is_sharp = strength[row, column] > MIN_PEAK * np.median(np.abs(around))
    return (float(fx[column]), float(fy[row])) if is_sharp else None


def _exact_slope(lines: np.ndarray, fx: float, fy: float) -> float:
    """The slope dy/dx, near that of this peak's lines, along which they gather best."""
    slopes = -(fx + np.linspace(-1, 1, 41) / lines.shape[1]) / fy
    return max(sorted(slopes, key=abs), key=lambda slope: np.square(_coverage(lines, slope)).sum())


def _is_ruled(lines: np.ndarray, slope: float) -> bool:
    """Whether evenly spaced lines cross the middle. The head hides a height chart in a photo."""
    height, width = lines.shape
    gaps = np.diff(_bands(lines[:, width // 4 : width - width // 4], slope).mean(1))
    if len(gaps) < MIN_LINES - 1:
        return False
    even = gaps[np.abs(gaps - np.median(gaps)) <= 1 + 0.05 * np.median(gaps)]
    return len(even) >= MIN_LINES - 1 and even.sum() >= height / 2


def _coverage(lines: np.ndarray, slope: float) -> np.ndarray:
    """For the path of this slope from each row of the left edge, the share that is on a line.

    Paths that begin above or below the picture count too: entry i is for row i - width.
    """
    height, width = lines.shape
    rows, columns = lines.nonzero()
    drops = np.rint(slope * np.arange(width)).astype(int).clip(-width, width)
    hits = np.bincount(rows - drops[columns] + width, minlength=height + 2 * width)
    lengths = np.convolve(np.bincount(width - drops, minlength=2 * width + 1), np.ones(height))
    return hits / np.maximum(lengths, width / 2)


def _bands(lines: np.ndarray, slope: float) -> np.ndarray:
    """(N, 2): for each straight line, its first row and one past its last, at the left edge."""
    is_line = _coverage(lines, slope) > COVERAGE
    edges = np.flatnonzero(np.diff(is_line, prepend=False, append=False))
    return edges.reshape(-1, 2) - lines.shape[1]


def _paint_over(pixels: np.ndarray, top: int, bottom: int, slope: float) -> None:
    """Fill the band by linear interpolation between the pixels above it and those below it."""
    height, width = pixels.shape[:2]
    columns = np.arange(width)
    drops = np.rint(slope * columns).astype(int)
    spill = (bottom - top) // 4 + (slope != 0)  # for a line's soft edge
    rows = (np.arange(top - 1 - spill, bottom + 1 + spill)[:, None] + drops).clip(0, height - 1)
    above, below = pixels[rows[0], columns], pixels[rows[-1], columns]
    pixels[rows, columns] = np.linspace(above, below, len(rows)).round()
