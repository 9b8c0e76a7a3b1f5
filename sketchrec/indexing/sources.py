"""The photos on disk: which are there, which have changed, and which are truly deleted."""

import functools
import os
import stat
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sketchrec.data.files import walk
from sketchrec.data.image_formats import why_not_a_picture
from sketchrec.errors import SketchrecError
from sketchrec.indexing.catalogue import Photo
from sketchrec.matching.model import Location

CLOCK_TICK = 2  # seconds: the coarsest that file systems keep times to


def locate(location: Location) -> str:
    """One absolute spelling for a folder. A linked photo keeps the link's name."""
    if not isinstance(location, str | os.PathLike):
        raise SketchrecError(
            f"A photo or folder is given by its path, not as a {type(location).__name__}. "
            "Give several as separate arguments, as in index.update(*folders)."
        )
    if not os.fspath(location):  # an unset shell variable must not mean the whole current folder
        raise SketchrecError("One of the names is empty. Give . for the current folder.")
    path = Path(os.path.expanduser(location))  # Path's own fails on a name such as ~1.jpg
    return os.path.realpath(path) if path.is_dir() else str(path.parent.resolve() / path.name)


def outwards(path: str) -> Iterator[str]:
    """The path, then each folder that holds it."""
    yield path
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def holder(path: str, places: Collection[str]) -> str:
    """The innermost of `places` that is `path` or holds it; empty if none."""
    return next((place for place in outwards(path) if place in places), "")


def stamp(path: str) -> str:
    """Differs after any write: unlike the modification time, the change time cannot be set back."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):  # reading a pipe would never end
        raise OSError(0, "not a regular file")
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def is_settled(path: str) -> bool:
    """Whether another write would be sure to change the stamp."""
    status = os.stat(path)
    return all(abs(time.time() - t) > CLOCK_TICK for t in (status.st_mtime, status.st_ctime))


def mount_point(folder: str) -> str:
    real = Path(os.path.realpath(folder))
    return str(next(path for path in (real, *real.parents) if os.path.ismount(path)))


@dataclass
class Scan:
    """The files on the disk, each under its path."""

    stamps: dict[str, str] = field(default_factory=dict)  # of the pictures
    unreadable: dict[str, str] = field(default_factory=dict)  # pictures and folders: the cause
    passed_over: dict[str, str] = field(default_factory=dict)  # the other files: the cause

    def add(self, path: str) -> None:
        try:
            self.stamps[path] = stamp(path)
        except OSError as error:
            self.unreadable[path] = str(error.strerror)


def scan(sources: Collection[str], index: str) -> Scan:
    found = Scan()
    seen = {index, *sources}  # no link or outer folder leads into a source a second time

    def note(error: OSError) -> None:
        found.unreadable[error.filename] = str(error.strerror)

    for source in sorted(filter(os.path.lexists, sources)):
        if not os.path.isdir(source):
            found.add(source)
            continue
        seen.discard(source)
        for path in map(str, walk(Path(source), note, seen)):
            if cause := why_not_a_picture(path):
                found.passed_over[path] = cause
            else:
                found.add(path)
    return found


def deleted(
    missing: Mapping[str, Photo], sources: Collection[str], still_there: Mapping[str, Photo]
) -> set[str]:
    """Those of the `missing` photos whose disk is plainly in place without them.

    `still_there` are the photos that were found and that the index knew before. One that is away
    counts as deleted only once another is back: a different disk may have taken their place.
    """
    if not missing:
        return set()
    alive = {(holder(path, sources), photo.away) for path, photo in still_there.items()}
    mounted, has_entries = functools.cache(os.path.ismount), functools.cache(_has_entries)
    remains = {path: _innermost_remaining(path) for path in missing}
    lost_from = Counter(remains.values())

    def is_deleted(path: str) -> bool:
        folder, source = remains[path], holder(path, sources)
        if not (os.path.isdir(folder) and mounted(missing[path].mount)):
            return False
        if source == path:
            return folder == os.path.dirname(path) and has_entries(folder)
        if (source, True) not in alive and (source, missing[path].away) not in alive:
            return False
        # A bare mount point looks just like a folder that was emptied all at once.
        return has_entries(folder) or lost_from[folder] == 1

    return set(filter(is_deleted, missing))


def _innermost_remaining(path: str) -> str:
    """The path or its nearest parent that is there; empty if the system cannot tell."""
    for place in (Path(path), *Path(path).parents):
        try:
            place.lstat()
            return str(place)
        except FileNotFoundError:
            continue
        except OSError:
            break
    return ""


def _has_entries(folder: str) -> bool:
    return os.access(folder, os.R_OK) and bool(os.listdir(folder))
