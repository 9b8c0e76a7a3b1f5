"""Find files in folders as archives and operating systems leave them."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sketchrec.data.image_formats import (
    OWN_PICTURE,
    UnreadableImageError,
    is_own_picture,
    open_picture,
    page_frames,
    why_not_a_picture,
)
from sketchrec.errors import SketchrecError, itemize, printable
from sketchrec.runtime.console import say
from sketchrec.runtime.storage import file_digest

# Lossless forms first: that order picks among converted copies of one picture.
IMAGE_SUFFIXES = (
    ".ppm", ".ppm.bz2", ".raw", ".pgm", ".bmp", ".png", ".tif", ".tiff", ".webp",
    ".jpg", ".jpeg", ".gif",
)  # fmt: skip


def plain(name: str) -> str:
    """A name without case, spaces or punctuation: `Set A` and `set_a` are one folder."""
    return re.sub(r"[\W_]", "", name.lower())


def stem(path: Path) -> str:
    """The lower-case name without any of its suffixes."""
    return re.sub(r"(\.[a-z]+)?(\.bz2)?$", "", path.name.lower())


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")


def subfolders(folder: Path) -> list[Path]:
    if not folder.is_dir() or not os.access(folder, os.R_OK | os.X_OK):
        return []
    return sorted(path for path in folder.iterdir() if not _is_litter(path.name) and path.is_dir())


def _raise(error: OSError) -> None:
    raise error


def walk(
    folder: Path, on_error: Callable[[OSError], None] = _raise, seen: set[str] | None = None
) -> Iterator[Path]:
    """Every file below `folder`, in a fixed order, following each link once.

    `seen` has the real paths of folders to pass over, and gains those that are walked.
    """
    seen = set() if seen is None else seen
    for parent, folders, files in os.walk(folder, onerror=on_error, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _is_litter(name))
        here = Path(parent)  # parsed once, since that takes most of the time
        yield from (here / name for name in sorted(files) if not _is_litter(name))


def images(files: Iterable[Path]) -> list[Path]:
    """The pictures among a published dataset's files. Its reader names the ones that it misses."""
    return [path for path in files if not why_not_a_picture(path)]


class Pictures(NamedTuple):
    paths: list[Path]
    left_out: dict[Path, str]  # every other file, and each folder that cannot be read: the cause


def find_pictures(folder: Path) -> Pictures:
    """The pictures below a user's folder, without those that sketchrec itself made."""
    found = Pictures([], {})

    def note(error: OSError) -> None:
        found.left_out[Path(error.filename)] = str(error.strerror)

    for path in walk(folder, note):
        if cause := why_not_a_picture(path) or (OWN_PICTURE if is_own_picture(path) else ""):
            found.left_out[path] = cause
        else:
            found.paths.append(path)
    return found


def pictures_in(folder: Path) -> list[Path]:
    """The paths of `find_pictures`, after a warning that names what was left out."""
    paths, left_out = find_pictures(folder)
    if left_out:
        causes = [printable(f"{path}: {cause}") for path, cause in left_out.items()]
        say(itemize("warning: these files are left out:", causes, len(causes)))
    for path in paths:
        warn_of_further_pages(path)
    return paths


def warn_of_further_pages(path: Path) -> None:
    """For the commands that take one face from each file."""
    with contextlib.suppress(UnreadableImageError), open_picture(path) as image:
        if (pages := len(page_frames(image, path))) > 1:
            say(f"warning: {printable(str(path))} has {pages} pages, and only the first is used")


def by_key(keyed: Iterable[tuple[str, Path]]) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for key, path in keyed:
        found[key].append(path)
    return dict(sorted(found.items()))


def pick(copies: list[Path]) -> Path:
    """One of several files for the same picture. Rivals in one format must be identical."""
    forms = ([p for p in copies if p.name.lower().endswith(suffix)] for suffix in IMAGE_SUFFIXES)
    first, *rivals = next((form for form in forms if form), copies)
    for rival in rivals:
        if file_digest(rival) != file_digest(first):
            raise SketchrecError(
                f"{first} and {rival} are different files for the same image. "
                "Keep one version of the dataset, and move the other out of its folder."
            )
    return first
