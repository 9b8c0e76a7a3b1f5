"""A face's landmarks, how they were found, and whether to trust them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from sketchrec.data.image_formats import UnreadableImageError
from sketchrec.faces import CUT_OFF, NO_FACE, SEVERAL_FACES
from sketchrec.faces.align import fit_frame, misfit, share_outside
from sketchrec.faces.images import stretch_of

SURE, LIKELY, POSSIBLE = 0.99, 0.9, 0.5
MAX_MISFIT = 0.09
MAX_OUTSIDE = 0.2

Box = tuple[int, int, int, int]  # left, top, right, bottom, in the file's own pixels, upright


@dataclass(frozen=True)
class Face:
    landmarks: np.ndarray  # (5, 2), in pixels of the picture as it is read
    source: str  # detected, recovered, given or assumed
    confidence: float = 1.0
    others: int = 0  # further faces that were seen in the image
    outside: float = 0.0  # the share of the face's square that lies beyond the image

    @property
    def doubt(self) -> str:
        """Why a person should look at this alignment; empty if there is no reason."""
        if self.source == "assumed":
            return NO_FACE
        if self.confidence < LIKELY:
            return "low confidence"
        if misfit(self.landmarks) > MAX_MISFIT:
            return "odd landmarks"
        if self.outside > MAX_OUTSIDE:
            return CUT_OFF
        if self.others:
            return SEVERAL_FACES
        return "second attempt" if self.source == "recovered" else ""

    def box(self, image: Image.Image) -> Box:
        """The square round the face, as far as it lies within the picture."""
        centre, side = fit_frame(self.landmarks)
        corners = np.array([centre.real, centre.imag]) + np.array([[-0.5], [0.5]]) * abs(side)
        corners = corners.clip(0, image.size) / stretch_of(image)
        left, top, right, bottom = corners.round().astype(int).ravel().tolist()
        return left, top, right, bottom


def given_face(landmarks: ArrayLike, image: Image.Image, name: Path | str) -> Face:
    """The face at a user's five (x, y) landmarks, or an error if they cannot be right."""
    try:
        points = np.array(landmarks, float).reshape(5, 2) * stretch_of(image)
    except (TypeError, ValueError) as error:
        raise UnreadableImageError(name, "its landmarks must be five (x, y) points") from error
    if not ((points >= 0) & (points <= image.size)).all():
        width, height = (image.size / stretch_of(image)).round().astype(int)
        cause = f"its landmarks lie outside the {width}x{height} px image"
    elif abs(fit_frame(points)[1]) < 16 or misfit(points) > 0.2:
        cause = (
            "its landmarks do not form a face. Give pixels, in the order eye, eye, nose, "
            "mouth corner, mouth corner, each pair from left to right"
        )
    else:
        return Face(points, "given", outside=share_outside(image, points))
    raise UnreadableImageError(name, cause)
