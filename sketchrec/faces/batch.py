"""Many images to aligned crops, a batch at a time, with no cache."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from sketchrec.data.image_formats import (
    OWN_PICTURE,
    UnreadableImageError,
    is_signed,
    named_errors,
    open_picture,
    page_frames,
)
from sketchrec.faces.align import paste_back
from sketchrec.faces.crowd import find_every_face
from sketchrec.faces.detect import find_faces
from sketchrec.faces.face import Box, Face, given_face
from sketchrec.faces.images import normalise_image, read_image, stretch_of
from sketchrec.faces.paper import crop_face, on_plain_paper
from sketchrec.runtime.threads import in_threads, in_workers, thread_count, threads

Source = Path | Image.Image
Picture = Image.Image | UnreadableImageError
BATCH_IMAGES, BATCH_PIXELS = 64, 32_000_000  # a batch ends at whichever comes first


class Aligned(NamedTuple):
    face: Face  # its source is "assumed" if no face was found
    crop: np.ndarray  # uint8 (size, size, 3)


class Located(NamedTuple):
    """One of the faces in a file."""

    face: Face
    crop: np.ndarray  # uint8 (size, size, 3)
    page: int  # counted from 1
    box: Box


def align_images(
    sources: Iterable[Source], size: int, margin: float
) -> Iterator[Aligned | UnreadableImageError]:
    """For each file or image, in order: its face and crop, or the reason it cannot be read."""

    def align(batch: list[tuple[Source, Picture]]) -> list[Aligned | UnreadableImageError]:
        images = [image for _, image in batch if isinstance(image, Image.Image)]
        faces = find_faces(images, [None] * len(images))
        crops = in_threads(lambda i, face: crop_face(i, face, size, margin), images, faces)
        aligned = map(Aligned, faces, crops)
        return [i if isinstance(i, UnreadableImageError) else next(aligned) for _, i in batch]

    for results in in_workers(align, read_batches(sources, read_picture)):
        yield from results


def align_by_landmarks(source: Source, landmarks: ArrayLike, size: int, margin: float) -> Aligned:
    """The crop at five given (x, y) points: two eyes, the nose and two mouth corners.

    Raises UnreadableImageError if the picture cannot be read or the points do not form a face.
    """
    image = read_picture(source)
    face = given_face(landmarks, image, source if isinstance(source, Path) else "the image")
    return Aligned(face, crop_face(image, face, size, margin))


def align_every_face(
    sources: Iterable[Source], size: int, margin: float
) -> Iterator[list[Located] | UnreadableImageError]:
    """For each file or image, in order: every clear face on every page, or why it is unusable.

    Each page's subject comes first, aligned exactly as `align_images` does it. The list is never
    empty: with no face on any page, it holds the first page's middle, whose doubt is NO_FACE.
    A picture that sketchrec made is unusable, and so is a file with a page that cannot be read.
    """
    pages = (page for number, source in enumerate(sources) for page in _pages(number, source))
    located = _locate(pages, size, margin)
    for _, group in itertools.groupby(located, lambda pair: pair[0].owner):
        results = [result for _, result in group]
        faces = [face for result in results if isinstance(result, list) for face in result]
        errors = (result for result in results if isinstance(result, UnreadableImageError))
        yield next(errors, [f for f in faces if f.face.source != "assumed"] or faces[:1])


class _Page(NamedTuple):
    owner: int  # the place of its source among the sources
    source: Source | UnreadableImageError
    number: int = 1
    frame: int | None = None

    def read(self) -> Image.Image:
        if isinstance(self.source, UnreadableImageError):
            raise self.source
        try:
            return read_picture(self.source, self.frame)
        except UnreadableImageError as error:
            if self.number == 1:
                raise
            cause = f"page {self.number}: {error.cause}"
            raise UnreadableImageError(str(self.source), cause) from error


def _pages(owner: int, source: Source) -> list[_Page]:
    try:
        if isinstance(source, Image.Image):
            with named_errors("the image"):
                if is_signed(source):
                    raise UnreadableImageError("the image", OWN_PICTURE)
            return [_Page(owner, source)]
        with open_picture(source) as image:
            if is_signed(image):
                raise UnreadableImageError(source, OWN_PICTURE)
            return [
                _Page(owner, source, *page) for page in enumerate(page_frames(image, source), 1)
            ]
    except UnreadableImageError as error:
        return [_Page(owner, error)]


def _locate(
    pages: Iterable[_Page], size: int, margin: float
) -> Iterator[tuple[_Page, list[Located] | UnreadableImageError]]:
    def cut_out(number: int, image: Image.Image, faces: list[Face]) -> list[Located]:
        return [
            Located(face, crop_face(image, face, size, margin), number, face.box(image))
            for face in faces
        ]

    for batch in read_batches(pages, _Page.read):
        numbers = [page.number for page, image in batch if isinstance(image, Image.Image)]
        images = [image for _, image in batch if isinstance(image, Image.Image)]
        located = iter(in_threads(cut_out, numbers, images, find_every_face(images)))
        for page, image in batch:
            yield page, image if isinstance(image, UnreadableImageError) else next(located)


def paste_into(source: Source, crop: Image.Image, face: Face, margin: float) -> Image.Image:
    """The picture, upright and at its own size, with `crop` where the face's crop was cut."""
    image = _read(source)
    own_size = (image.size / stretch_of(image)).round().astype(int).tolist()
    return paste_back(crop, image, face.landmarks, margin).resize(tuple(own_size))


def read_picture(source: Source, frame: int | None = None) -> Image.Image:
    """A file or an image as every crop is cut from it: upright, in RGB, and on plain paper."""
    return on_plain_paper(_read(source, frame))


def _read(source: Source, frame: int | None = None) -> Image.Image:
    return normalise_image(source) if isinstance(source, Image.Image) else read_image(source, frame)


def read_batches[Item](
    items: Iterable[Item], read: Callable[[Item], Image.Image]
) -> Iterator[list[tuple[Item, Picture]]]:
    """Each item with its picture or its error, decoded in threads, in batches that fit memory."""

    def attempt(item: Item) -> Picture:
        try:
            return read(item)
        except UnreadableImageError as error:
            return error

    def fill() -> list[tuple[Item, Picture]]:
        batch: list[tuple[Item, Picture]] = []
        with threads() as threaded_map:
            while _has_room(batch) and (few := list(itertools.islice(remaining, thread_count()))):
                batch += zip(few, threaded_map(attempt, few), strict=True)
        return batch

    remaining = iter(items)
    return iter(fill, [])


def _has_room[Item](batch: list[tuple[Item, Picture]]) -> bool:
    pixels = sum(i.width * i.height for _, i in batch if isinstance(i, Image.Image))
    return len(batch) < BATCH_IMAGES and pixels < BATCH_PIXELS
