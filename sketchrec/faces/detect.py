"""Find the five landmarks of each image's subject, from that one image alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from sketchrec.faces import mtcnn
from sketchrec.faces.align import TEMPLATE, cut, fit_frame, place, share_outside
from sketchrec.faces.face import LIKELY, POSSIBLE, SURE, Face
from sketchrec.runtime.threads import in_threads

SMALLEST_FACE = 24
# (longest side of the view, smallest face in it): a portrait first, then ever smaller faces.
SEARCH_LEVELS = ((160, 36), (640, SMALLEST_FACE), (2400, SMALLEST_FACE))
MAX_CANDIDATES = 8
SKIN_TINT = (np.arange(256)[:, None] * (225, 180, 155) // 255).astype(np.uint8)  # for each grey


@dataclass(frozen=True)
class View:
    """One way of showing the image to MTCNN."""

    turns: int = 0  # quarter turns, anticlockwise
    softened: bool = False  # strokes blurred into shading, which is what MTCNN knows

    def show(self, image: Image.Image) -> np.ndarray:
        return np.rot90(np.asarray(_soften(image) if self.softened else image), self.turns)


VIEWS = (View(), View(softened=True), View(1), View(3), View(2))


class Search:
    """One image's best face so far."""

    def __init__(self, image: Image.Image, known: np.ndarray | None) -> None:
        self.image, self.known = image, known
        self.middle = complex(*image.size) / 2
        self.best = assumed_face(image)

    def offer(self, face: Face | None) -> None:
        if self.known is not None:
            self.best = face if face and face.confidence >= SURE else Face(self.known, "given")
        elif face and self._is_better(face):
            self.best = face

    def choose(self, seen: list[tuple[np.ndarray, float]], view: View) -> Face | None:
        """The subject, among the (landmarks, confidence) that one view gave."""
        if not seen:
            return None
        seen = [face for face in seen if face[1] >= LIKELY] or seen
        landmarks, confidence = max(seen, key=lambda face: self._prominence(face[0]))
        source = "detected" if view == View() else "recovered"
        others = sum(apart(landmarks, other) for other, _ in seen)
        return Face(landmarks, source, confidence, others) if confidence >= POSSIBLE else None

    def _is_better(self, face: Face) -> bool:
        old, new = self.best.landmarks, face.landmarks
        bystander = apart(old, new) and self._prominence(new) < self._prominence(old)
        if bystander and self.best.confidence >= LIKELY:
            return False
        # A later view must do clearly better: MTCNN also fires on some upside-down faces.
        return not self.best.confidence or 1 - face.confidence < (1 - self.best.confidence) / 4

    def _prominence(self, landmarks: np.ndarray) -> float:
        """Large and central wins: in LFW, a bystander at the edge can be the larger face."""
        centre, side = fit_frame(landmarks)
        return abs(side) * (1 - abs(centre - self.middle) / abs(self.middle))


def find_faces(images: Sequence[Image.Image], known: Sequence[np.ndarray | None]) -> list[Face]:
    """Each image's subject. If MTCNN sees none: the `known` landmarks, or the image's middle."""
    searches = [Search(*pair) for pair in zip(images, known, strict=True)]
    pending = searches
    for side, smallest in SEARCH_LEVELS:
        smaller = in_threads(shrink, [search.image for search in pending], repeat(side))
        shrunk = {s: i for s, i in zip(pending, smaller, strict=True) if min(i.size) >= smallest}
        for view in VIEWS:
            if unsure := {s: small for s, small in shrunk.items() if s.best.confidence < SURE}:
                _look(unsure, smallest, view)
        # Past a likely face, searching finer would only add bystanders.
        pending = [search for search in pending if search.best.confidence < LIKELY]
        if smallest == SMALLEST_FACE:  # an image that was shown whole has no more to give
            pending = [search for search in pending if max(search.image.size) > side]
    return [replace(s.best, outside=share_outside(s.image, s.best.landmarks)) for s in searches]


def assumed_face(image: Image.Image) -> Face:
    """A centred square, as large as the face of a head-and-shoulders portrait."""
    return Face(place(TEMPLATE, complex(*image.size) / 2, 0.7 * min(image.size)), "assumed", 0.0)


def apart(landmarks: np.ndarray, other: np.ndarray) -> bool:
    """Whether these are two faces, and not one face seen twice."""
    centre, side = fit_frame(landmarks)
    return abs(fit_frame(other)[0] - centre) > abs(side) / 3


def shrink(image: Image.Image, side: int) -> Image.Image:
    """A copy whose longer side is at most `side`."""
    scale = min(1.0, side / max(image.size))
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    return image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2.0)


def _look(shrunk: dict[Search, Image.Image], smallest: int, view: View) -> None:
    """Offer each search the face that this view of its shrunk image shows."""
    images = [search.image for search in shrunk]
    care = mtcnn.THOROUGH if view.softened else mtcnn.QUICK
    found = rough_landmarks(images, shrunk.values(), smallest, view, care)
    owners, rough = [], []
    for search, faces in zip(shrunk, found, strict=True):
        owners += [search] * len(faces[:MAX_CANDIDATES])
        rough += faces[:MAX_CANDIDATES]
    seen: dict[Search, list[tuple[np.ndarray, float]]] = {search: [] for search in shrunk}
    refined = refine([search.image for search in owners], rough, view.softened)
    for search, face in zip(owners, refined, strict=True):
        seen[search].append(face)
    for search, candidates in seen.items():
        search.offer(search.choose(candidates, view))


def rough_landmarks(
    images: Sequence[Image.Image],
    shrunk: Iterable[Image.Image],
    smallest: int,
    view: View,
    care: mtcnn.Care,
) -> list[list[np.ndarray]]:
    """The faces that MTCNN sees in this view of each shrunk copy, in the full image's pixels."""
    shown = [view.show(small) for small in shrunk]
    detected = mtcnn.detect(shown, smallest, care)
    rough = []
    for image, picture, faces in zip(images, shown, detected, strict=True):
        turn = 1j**view.turns * max(image.size) / max(picture.shape[:2])
        corner = 0.5 - np.array(picture.shape[1::-1]) / 2  # `place` counts from the middle
        rough.append([place(corner + points, complex(*image.size) / 2, turn) for points in faces])
    return rough


def refine(
    images: list[Image.Image], landmarks: list[np.ndarray], softened: bool
) -> list[tuple[np.ndarray, float]]:
    """Show MTCNN's last network each upright face and its mirror image, twice over.

    The landmarks then hardly depend on the size of the page or on the first box, and the
    confidence is that of the alignment itself.
    """
    if not images:
        return []
    for _ in range(2):
        # MTCNN's boxes are tighter than the template.
        frames = [(centre, 0.8 * side) for centre, side in map(fit_frame, landmarks)]
        crops = in_threads(cut, images, *zip(*frames, strict=True), repeat(mtcnn.ONET_SIZE))
        if softened:
            crops = [np.asarray(_soften(Image.fromarray(crop), 0.7)) for crop in crops]
        points, probability = mtcnn.inspect(np.stack(crops + [crop[:, ::-1] for crop in crops]))
        plain, mirrored = np.split(points, 2)
        means = (plain + mirrored[:, [1, 0, 2, 4, 3]] * (-1, 1) + (1, 0)) / 2
        landmarks = [place(mean, *frame) for mean, frame in zip(means, frames, strict=True)]
    return list(zip(landmarks, probability.reshape(2, -1).mean(0).tolist(), strict=True))


def _soften(image: Image.Image, radius: float = 1.2) -> Image.Image:
    grey = ImageOps.autocontrast(image.convert("L").filter(ImageFilter.GaussianBlur(radius)), 1)
    return Image.fromarray(SKIN_TINT.take(np.asarray(grey), axis=0))
