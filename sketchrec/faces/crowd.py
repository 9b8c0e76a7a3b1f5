"""Find every clear face in a picture, so that an index misses nobody in a group photo."""

import cmath
import itertools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from sketchrec.faces.align import fit_frame, share_outside
from sketchrec.faces.detect import (
    SMALLEST_FACE,
    View,
    apart,
    assumed_face,
    find_faces,
    refine,
    rough_landmarks,
)
from sketchrec.faces.face import Face
from sketchrec.faces.mtcnn import QUICK
from sketchrec.runtime.threads import in_threads

# Besides the subject, a face must be this many pixels wide, and this share of the longer side.
MIN_WIDTH, MIN_SHARE = 48, 1 / 45
LARGE = 1 / 4  # of the picture's shorter side
# The least confidence of a large face and of a small one. A landscape offers many small patches
# of leaves and rock, and the best of them can reach 0.95.
PLAUSIBLE, CLEAR = 0.7, 0.97


def find_every_face(images: Sequence[Image.Image]) -> list[list[Face]]:
    """For each image: its subject, as `find_faces` gives it, and then its other clear faces.

    An unsure subject is taken for texture. An image with no face gets its assumed one.
    """
    subjects = find_faces(images, [None] * len(images))
    found = [
        [subject] if _is_believable(subject, image) else []
        for image, subject in zip(images, subjects, strict=True)
    ]
    # The others stand the same way up as the subject, even in a photo that lies on its side.
    turns = [_quarter_turns(faces[0]) if faces else 0 for faces in found]
    searched = [row for row, subject in enumerate(subjects) if subject.source != "assumed"]
    for turn in set(turns):
        rows = [row for row in searched if turns[row] == turn]
        _add_others([images[row] for row in rows], [found[row] for row in rows], View(turn))
    return [faces or [assumed_face(image)] for image, faces in zip(images, found, strict=True)]


def _is_believable(subject: Face, image: Image.Image) -> bool:
    is_large = abs(fit_frame(subject.landmarks)[1]) > LARGE * min(image.size)
    return subject.confidence >= (PLAUSIBLE if is_large else CLEAR)


def _quarter_turns(face: Face) -> int:
    return round(cmath.phase(fit_frame(face.landmarks)[1]) / (cmath.pi / 2)) % 4


def _add_others(images: list[Image.Image], found: list[list[Face]], view: View) -> None:
    shrunk = in_threads(_without_known_faces, images, found)
    rough = rough_landmarks(images, shrunk, SMALLEST_FACE, view, QUICK)
    owners = [row for row, candidates in enumerate(rough) for _ in candidates]
    refined = refine([images[row] for row in owners], list(itertools.chain(*rough)), False)
    for row, (landmarks, confidence) in zip(owners, refined, strict=True):
        if confidence >= CLEAR and all(apart(face.landmarks, landmarks) for face in found[row]):
            outside = share_outside(images[row], landmarks)
            found[row].append(Face(landmarks, "detected", confidence, outside=outside))


def _without_known_faces(image: Image.Image, faces: list[Face]) -> Image.Image:
    """A copy in which the smallest face of interest is the smallest that MTCNN sees.

    The known faces are painted out, which spares MTCNN most of its work on a portrait.
    """
    scale = SMALLEST_FACE / max(MIN_WIDTH, MIN_SHARE * max(image.size))
    width, height = (max(SMALLEST_FACE, round(side * scale)) for side in image.size)
    small = image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=1.0)
    for face in faces:
        centre, side = np.multiply(fit_frame(face.landmarks), scale)
        ImageDraw.Draw(small).circle((centre.real, centre.imag), 0.4 * abs(side), "grey")
    return small
