"""Who is in each photo: from a people file or from folders' names, and which face is theirs."""

import functools
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from sketchrec.data.image_list import BadRowError, ImageList
from sketchrec.data.tables import tidy
from sketchrec.errors import SketchrecError
from sketchrec.indexing.catalogue import Catalogue, Face, Label, Photo
from sketchrec.indexing.sources import holder

FOLDERS, NOBODY = "folders", "none"  # what --people takes in place of a file
FACE_NUMBER = "face_number"
MAX_ROWS = 1_000_000
RIVAL_SIZE = 2 / 3  # a face at least this large beside the subject may be the person too

Labels = dict[str, list[Label]]  # by the photo's path


def read_people(path: str) -> Labels:
    """The rows of a people file. Some of its photos may not exist."""
    if not os.path.isfile(path):
        raise SketchrecError(f"There is no people file {path}. Give a CSV file, or {FOLDERS!r}.")
    file = _PeopleFile(Path(path))
    file.read(("path", "identity"), MAX_ROWS)
    return file.labels


class _PeopleFile(ImageList):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.labels: Labels = {}
        self.real_folder = functools.cache(os.path.realpath)

    def add(self, row: dict[str, str], line: int) -> None:
        identity, number = self.identity(row["identity"]), row[FACE_NUMBER].removesuffix(".0")
        if number and not (number.isdecimal() and len(number) < 6 and int(number)):
            raise BadRowError(f"{FACE_NUMBER} is {number!r}; count the faces from 1, left to right")
        columns = {
            name: value
            for name, value in row.items()
            if name not in ("", "path", "identity", FACE_NUMBER)
        }
        label = Label(identity, json.dumps(columns), int(number or 0), str(self.path))
        labels = self.labels.setdefault(self._photo(row["path"]), [])
        if label not in labels:
            if any(other.identity == identity for other in labels):
                raise BadRowError(
                    f"{row['path']} is listed twice for {identity}, with other values"
                )
            labels.append(label)

    def _photo(self, typed: str) -> str:
        try:
            path = self.locate(typed)
        except BadRowError:
            # A deleted photo must not stop every later update, which lists it as missing.
            if os.path.isdir(path := self.as_typed(typed)):
                raise
        return os.path.join(self.real_folder(path.parent), path.name)


def name_by_folder(paths: Iterable[str], sources: set[str]) -> Labels:
    """Each photo within `sources` shows the person whose name its folder has.

    Two different people must never become one, since one would hide the other. So folders of one
    name within a source keep more of their path, and photos that lie beside folders get no name.
    """
    source_of = functools.cache(lambda folder: holder(folder, sources))
    paths = [path for path in paths if source_of(os.path.dirname(path))]
    folders = set(map(os.path.dirname, paths))
    namesakes = Counter((source_of(f), os.path.basename(f).casefold()) for f in folders)
    with_subfolders = {source_of(folder) for folder in folders if folder not in sources}
    labels = {}
    for folder in folders - with_subfolders:
        source, name = source_of(folder), os.path.basename(folder)
        if namesakes[source, name.casefold()] > 1:
            name = Path(folder).relative_to(source).as_posix()
        # Tidied like a people file's cells: macOS writes a folder's accents in another form.
        identity = tidy(os.fsencode(name).decode(errors="backslashreplace"))
        labels[folder] = Label(identity, origin=source)
    return {path: [labels[folder]] for path in paths if (folder := os.path.dirname(path)) in labels}


def choose_faces(labels: Labels, photos: Mapping[str, Photo], catalogue: Catalogue) -> Labels:
    """The labels, each with the `place` of its person's face.

    That is the face which the user numbered, or else the subject. If other faces are nearly as
    large, it is a guess: the one most like the person's other photos, if there are any.
    """
    faces = catalogue.faces() if labels else {}
    options = {
        (path, label): _options(label, faces.get(photos[path].content, []))
        for path in labels
        for label in labels[path]
    }
    certain: dict[str, list[Face]] = defaultdict(list)
    for (_, label), possible in options.items():
        if len(possible) == 1:
            certain[label.identity] += possible

    def embeddings(faces: list[Face]) -> np.ndarray:
        return np.concatenate([catalogue.files.read(face.row).embeddings for face in faces])

    @functools.cache
    def template(identity: str) -> np.ndarray:
        return embeddings(certain[identity]).mean(axis=0)

    chosen = defaultdict(list)
    for (path, label), possible in options.items():
        best, guessed = 0, len(possible) > 1
        if guessed and label.identity in certain:
            best = int((embeddings(possible) @ template(label.identity)).argmax())
        place = possible[best].place if possible else None
        chosen[path].append(label._replace(place=place, guessed=guessed))
    return dict(chosen)


def _options(label: Label, faces: list[Face]) -> list[Face]:
    """The faces of one photo that may be this person's, the subject first."""
    if label.face_number:
        in_order = sorted(faces, key=lambda face: (face.page, face.box))
        return in_order[label.face_number - 1 : label.face_number]
    # Sizes on different pages say nothing about each other.
    return [f for f in faces if f.page != faces[0].page or _size(f) >= RIVAL_SIZE * _size(faces[0])]


def _size(face: Face) -> int:
    left, top, right, bottom = face.box or (0, 0, 0, 0)
    return max(right - left, bottom - top)
