"""sketchrec index"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tyro import MISSING
from tyro.conf import Positional, UseAppendAction

import sketchrec
from sketchrec.cli.parsing import parse
from sketchrec.errors import SketchrecError, itemize, printable
from sketchrec.runtime.console import say


@dataclass(frozen=True)
class IndexOptions:
    """Embed photos for search. Run it again to catch up with every folder that it was given."""

    photos: Positional[tuple[str, ...]] = ()
    """Image files, or folders of them."""
    out: Path = MISSING
    """The index's folder."""
    model: str | None = None
    """fusion (the default), plus, hog, a face model, or a model file. An index remembers it."""
    people: str | None = None
    """Who is in the photos: a CSV file with the columns path and identity, and any others; or
    folders, to name each person after their folder; or none, to forget the names."""
    change_model: bool = False
    """Move the index to --model in place. Every photo is embedded again."""
    prune: bool = False
    """Also drop missing photos whose folder or disk may only be unmounted."""
    recheck: bool = False
    """Read every file again, even if it looks unchanged, and retry the unusable ones."""
    keep_faceless: bool = False
    """Index the middle of a photo in which no face is found, as evaluation does."""
    remove: bool = False
    """Erase these photos or folders from the index, and keep them out."""
    remove_person: UseAppendAction[tuple[str, ...]] = ()
    """Erase the photos and columns of this identity, and keep it out. It may be repeated."""
    restore: bool = False
    """Let these photos or folders back in after they were removed."""
    device: str = "auto"
    """auto, cuda, cuda:N, mps or cpu."""


def main(arguments: Sequence[str]) -> None:
    options = parse("index", IndexOptions(), arguments)
    names = ("people", "prune", "recheck", "keep_faceless", "restore", "change_model")
    flags = {name: getattr(options, name) for name in names}
    if (options.remove or options.restore) and not options.photos:
        raise SketchrecError("Name the photos to remove or restore.")
    if options.remove or options.remove_person:
        if any(flags.values()) or (options.photos and options.remove_person):
            raise SketchrecError(
                "--remove takes only --out and the photos, and --remove-person only --out."
            )
        index = sketchrec.Index(options.out)
        people = options.remove_person
        removed = index.remove_person(*people) if people else index.remove(*options.photos)
        print(_listing(f"Removed {len(removed):,} photos for good.", removed))
        return

    index = sketchrec.Index(options.out, options.model, options.device)
    report = index.update(*options.photos, **flags)
    _print(report, options.out)
    if not report.photos and not report.dropped:
        raise SketchrecError(f"{options.out} holds no usable photo.")


def _print(report: sketchrec.Report, folder: Path) -> None:
    print(
        f"{folder}: {report.photos:,} photos. {report.embedded:,} embedded, "
        f"{len(report.dropped):,} dropped, {len(report.unusable):,} unusable. "
        f"{report.faces:,} faces" + (f", {report.people:,} named people." if report.people else ".")
    )
    if report.repaired:
        print(f"Repaired {report.repaired:,} damaged entries.")
    if report.unusable:
        print(_listing("Unusable:", _with_causes(report.unusable)))
    if report.unsure:
        print(_listing("Check who is who in these:", _with_causes(report.unsure)))
    if report.removed:
        heading = "Left out, since they were removed for good (--restore lets them in):"
        print(_listing(heading, report.removed))
    if report.passed_over:
        heading = f"Passed over {len(report.passed_over):,} files:"
        say(_listing(heading, _with_causes(report.passed_over)))
    if report.unreachable:
        heading = (
            f"warning: {len(report.unreachable):,} missing photos stay in the index, since their "
            "folder may only be unmounted. If they are deleted, add --prune."
        )
        say(itemize(heading, list(map(printable, report.unreachable)), 5))


def _with_causes(causes: dict[str, str]) -> list[str]:
    return [f"{path}: {cause}" for path, cause in causes.items()]


def _listing(heading: str, items: Sequence[str]) -> str:
    return itemize(heading, list(map(printable, items)), len(items))
