"""Bring a drawing to the form that the models know: dark strokes on plain, light paper."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from sketchrec.faces.align import align, distance_outside
from sketchrec.faces.detect import find_faces, shrink
from sketchrec.faces.face import Face
from sketchrec.faces.ruling import erase_ruling

SAMPLES = 32  # a side of the grid of pixels that stands for the picture
MAX_COLOUR_SPREAD = 6  # grey levels
TIGHT = 0.26  # the share of the face's square that is missing. In FS2K it is never more
FADE = 0.04  # template widths
TRIAL_SIDE = 640
CERTAIN = 0.998  # MTCNN is seldom this sure of a face's negative


class Tones(NamedTuple):
    two_colours: float  # the share of pixels that are a mix of two colours, as of paper and ink
    median: float  # of the grey levels in the picture's middle
    balance: float  # where that median lies between the darkest (0) and the lightest (1)

    @property
    def dark_on_light(self) -> bool:
        return self.two_colours > 0.2 and self.median > 100 and self.balance > 0.4

    @property
    def is_drawing(self) -> bool:
        """Surer than `dark_on_light`, which many photos pass."""
        return self.dark_on_light and self.two_colours > 0.9 and self.balance > 0.6

    @property
    def light_on_dark(self) -> bool:
        # JPEG smears the colours of thin strokes, but the bare ground stays in the darkest tones.
        least = 0.3 if self.balance < 0.25 else 0.6
        return self.two_colours > least and self.median < 140 and self.balance < 0.45


def tones(image: Image.Image) -> Tones:
    """A quick look at an RGB picture, which tells most photos from drawings."""
    across, down = image.width / SAMPLES, image.height / SAMPLES
    # The grid is slanted, or its rows might all fall on ruled lines.
    slanted = (0.9 * across, 0.1 * across, 0, 0.1 * down, 0.9 * down, 0)
    sampled = image.transform((SAMPLES, SAMPLES), Image.Transform.AFFINE, slanted)
    colours = np.asarray(sampled, np.float32).reshape(-1, 3).T.copy()
    grey = colours.mean(0).reshape(SAMPLES, SAMPLES)
    colours -= np.sort(colours)[:, SAMPLES**2 // 2, None]  # from the paper's colour, the median
    ink = colours[:, np.abs(colours.sum(0)).argpartition(-SAMPLES)[-SAMPLES:]].mean(1)
    # By Pythagoras, each colour's squared distance from the line between paper and ink.
    off_axis = (colours**2).sum(0) - (ink @ colours) ** 2 / np.maximum(ink @ ink, 1)
    middle = slice(SAMPLES // 4, -SAMPLES // 4)
    greys = np.sort(grey[middle, middle], None)
    dark, median, light = greys[[len(greys) // 50, len(greys) // 2, -len(greys) // 50]].tolist()
    balance = (median - dark) / (light - dark) if light > dark else median / 255
    return Tones(float(np.mean(off_axis < MAX_COLOUR_SPREAD**2)), median, balance)


def on_plain_paper(image: Image.Image) -> Image.Image:
    """Invert a light drawing on a dark ground, and erase ruled lines. Leave all else as it is."""
    look, plain = tones(image), image
    if look.light_on_dark:
        negative = ImageOps.autocontrast(ImageOps.invert(image.convert("L"))).convert("RGB")
        negative = erase_ruling(negative)
        plain = negative if _shows_the_face(negative, image) else image
    if look.dark_on_light and plain is image:
        plain = erase_ruling(image)
    plain.info = image.info
    return plain


def crop_face(image: Image.Image, face: Face, size: int, margin: float) -> np.ndarray:
    """The aligned face, uint8 (size, size, 3). Past the picture, its edge repeats.

    In a tightly cut drawing, those streaks would look like long, bold strokes. So there they
    fade into the drawing's mean tone.
    """
    crop = align(image, face.landmarks, size, margin)
    if face.outside <= TIGHT or not tones(image).is_drawing:
        return crop
    distance = distance_outside(image, face.landmarks, size, margin)
    kept = np.exp(-distance / FADE)[..., None]
    mean = crop[distance == distance.min()].mean(0)
    return (kept * crop + (1 - kept) * mean).round().astype(np.uint8)


def _shows_the_face(negative: Image.Image, image: Image.Image) -> bool:
    """Whether the negative is the face's true form. For a dark photo, it is not."""
    [as_it_is] = find_faces([shrink(image, TRIAL_SIDE)], [None])
    if as_it_is.confidence > CERTAIN:
        return False
    negative = shrink(negative, TRIAL_SIDE)
    [inverted] = find_faces([negative], [None])
    # In a drawing, most of the face is bare paper.
    face = tones(Image.fromarray(align(negative, inverted.landmarks, 64, 0)))
    return inverted.confidence > max(as_it_is.confidence, 0.7) and face.balance > 0.6
