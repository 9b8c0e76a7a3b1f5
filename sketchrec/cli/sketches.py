"""What the commands that read sketches share."""

from collections.abc import Sequence
from pathlib import Path

from sketchrec.data.files import pictures_in, warn_of_further_pages
from sketchrec.errors import SketchrecError, itemize, printable
from sketchrec.faces import CUT_OFF, NO_FACE
from sketchrec.runtime.console import say

OUTCOMES = {
    NO_FACE: "its middle is used",
    CUT_OFF: "matching is much better with the hair, ears and chin",
}


def sketch_files(names: Sequence[str]) -> list[str]:
    """The files as they were named, with each folder's images in its place."""
    if not names or not all(names):
        raise SketchrecError("Give one or more sketches, or folders of them.")
    files = []
    for name in names:
        if not Path(name).is_dir():
            warn_of_further_pages(Path(name))
            files.append(name)
        elif inside := pictures_in(Path(name)):
            files += map(str, inside)
        else:
            raise SketchrecError(f"{printable(name)} holds no image.")
    return files


def warn_of_doubt(name: str, doubt: str) -> None:
    if doubt:
        outcome = OUTCOMES.get(doubt, "the alignment may be off")
        say(f"warning: {printable(name)}: {doubt}; {outcome}")


def fail_if_any(errors: Sequence[SketchrecError]) -> None:
    if errors:
        causes = [printable(str(error)) for error in errors]
        raise SketchrecError(itemize("These sketches could not be read:", causes, len(causes)))
