"""Take photos and people out of an index for good, and keep them out."""

import functools
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from sketchrec.errors import SketchrecError, itemize
from sketchrec.indexing.catalogue import Catalogue, Label, Photo, identity_mark, path_mark
from sketchrec.indexing.sources import holder, locate, outwards
from sketchrec.matching.model import Location
from sketchrec.runtime.storage import file_digest


def remove(catalogue: Catalogue, targets: Iterable[Location]) -> list[str]:
    """Erase these photos, those in these folders, and all copies. Returns their paths."""
    photos, barred = catalogue.photos(), catalogue.removed()
    spellings = {}
    for target in targets:
        place = locate(target)
        spellings[os.fspath(target)] = {os.fspath(target), os.path.abspath(target), place}
    places = set().union(*spellings.values())
    inside = {path: place for path in photos if (place := holder(path, places))}
    contents = {photos[path].content for path in inside}

    held = {photo.content for photo in photos.values()} | barred
    matched, unknown = set(inside.values()), []
    for target, names in spellings.items():
        if os.path.isfile(target) and (content := file_digest(Path(target))) in held:
            contents.add(content)
        elif not any(name in matched or path_mark(name) in barred for name in names):
            unknown.append(target)
    if unknown:
        hint = "\nTo remove someone by their identity, use --remove-person."
        heading = "Nothing was removed. The index does not hold:"
        raise SketchrecError(itemize(heading, unknown) + hint * bool(catalogue.origins()))
    folders = [source for source in catalogue.sources() if holder(source, places)]
    return _erase(catalogue, contents, folders, set(map(path_mark, matched)))


def remove_people(catalogue: Catalogue, identities: Iterable[str]) -> list[str]:
    """Erase every photo that has one of these identities, and all copies. Returns their paths."""
    marks = {identity_mark(identity): identity for identity in identities}
    photos, known, contents = catalogue.photos(), catalogue.removed(), set()
    for path, labels in catalogue.labels().items():
        if found := marks.keys() & _identity_marks(labels):
            known |= found
            contents.add(photos[path].content)
    if unknown := [identity for mark, identity in marks.items() if mark not in known]:
        raise SketchrecError(itemize("Nothing was removed. The index holds nobody named:", unknown))
    # A source that is a person's folder has their name in its path.
    origins = catalogue.origins()
    folders = [f for f in origins if origins[f] and identity_mark(os.path.basename(f)) in marks]
    folders = [folder for folder in folders if _holds_only(folder, photos, contents)]
    return _erase(catalogue, contents, folders, {*marks, *map(path_mark, folders)})


def _holds_only(folder: str, photos: Mapping[str, Photo], contents: set[str]) -> bool:
    return all(photos[path].content in contents for path in photos if holder(path, [folder]))


def _erase(
    catalogue: Catalogue, contents: set[str], folders: list[str], marks: set[str]
) -> list[str]:
    paths = sorted(path for path, photo in catalogue.photos().items() if photo.content in contents)
    catalogue.drop([*paths, *folders], {*contents, *marks, *map(path_mark, paths)})
    catalogue.tidy()
    catalogue.vacuum()
    return paths


class Barrier:
    """Tells an update which photos were removed, by their content, path, folder or identity."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue, self.marks = catalogue, catalogue.removed()
        self.sources = catalogue.sources()
        self._path_mark = functools.cache(path_mark)

    def bars_path(self, path: str) -> bool:
        """Whether it was removed, or lies in a folder that was. A restored source is let in."""
        for place in outwards(path) if self.marks else ():
            if place in self.sources:
                return False
            if self._path_mark(place) in self.marks:
                return True
        return False

    def bars_people(self, labels: list[Label]) -> bool:
        return bool(self.marks) and not self.marks.isdisjoint(_identity_marks(labels))

    def lift(self, named: Collection[str], paths: Mapping[str, list[Label]]) -> None:
        """Let in these photos, their people, and their folders as far out as the `named` one."""
        marks = set(map(path_mark, named))
        for path, labels in paths.items():
            marks.update(_identity_marks(labels))
            marks.update(path_mark(place) for place in outwards(path) if holder(place, named))
            if os.access(path, os.R_OK):
                marks.add(file_digest(Path(path)))
        self.catalogue.unbar(marks)
        self.marks -= marks


def _identity_marks(labels: list[Label]) -> set[str]:
    return {identity_mark(label.identity) for label in labels}
