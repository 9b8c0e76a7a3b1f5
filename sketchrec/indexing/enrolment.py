"""From pictures to the faces and rows that an index keeps."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, NamedTuple

from sketchrec.data.image_formats import UnreadableImageError
from sketchrec.faces import NO_FACE, SEVERAL_FACES
from sketchrec.indexing.catalogue import Catalogue, Content, Face, Photo
from sketchrec.indexing.rows import Rows, make_rows
from sketchrec.matching.model import Model

if TYPE_CHECKING:
    from sketchrec.faces.batch import Located


class Entries(NamedTuple):
    """What some pictures add to an index."""

    contents: dict[str, Content]  # how each one fared
    faces: list[Face]  # their rows count from 0
    rows: Rows | None = None


def make_entries(
    model: Model,
    located: Mapping[str, list[Located] | UnreadableImageError],
    keep_faceless: Collection[str] = (),
) -> Entries:
    """Embed the faces of each content. One with no face is unusable, unless in `keep_faceless`."""
    contents, crops = {}, []
    faces: list[Face] = []
    for content, found in located.items():
        if isinstance(found, UnreadableImageError):
            contents[content] = Content(found.cause)
        elif (faceless := found[0].face.doubt == NO_FACE) and content not in keep_faceless:
            contents[content] = Content(NO_FACE)
        else:
            contents[content] = Content(keep_faceless=faceless)
            on_page = Counter(one.page for one in found)
            for place, (face, crop, page, box) in enumerate(found):
                doubts = dict.fromkeys([face.doubt, SEVERAL_FACES * (on_page[page] > 1)])
                doubt = "; ".join(filter(None, doubts))
                faces.append(Face(len(faces), content, place, page, box, doubt))
                crops.append(crop)
    rows = make_rows(model.embed_crops(crops, "photo"), crops) if crops else None
    return Entries(contents, faces, rows)


def enrol(catalogue: Catalogue, photos: Mapping[str, Photo], entries: Entries) -> None:
    """Commit the photos and their entries together."""
    faces = [face._replace(row=catalogue.count + face.row) for face in entries.faces]
    catalogue.add(photos, entries.contents, faces, entries.rows)
