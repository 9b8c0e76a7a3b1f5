"""sketchrec compare"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from sketchrec.cli.parsing import parse
from sketchrec.errors import SketchrecError
from sketchrec.runtime.console import say


@dataclass(frozen=True)
class Compare:
    """Set runs on the same folds side by side, with paired intervals and published figures."""

    runs: Positional[tuple[Path, ...]] = ()
    """Studies, methods' folders, or files of results. One method's separate folds are merged."""
    published: Path | None = None
    """A CSV of method, rank-1, rank-10 and rank-50 in %, with source and setting if you like."""
    against: str | None = None
    """The printed gains are over this result. baseline if it is there, or else the first."""
    out: Path = Path("runs/comparison")
    """The folder for the report, the tables and the figures."""
    full: bool = False
    """Print every table of the report."""


def main(arguments: Sequence[str]) -> None:
    options = parse("compare", Compare(), arguments)
    if not options.runs:
        raise SketchrecError("Give the runs to compare: folders, or results.json files.")

    from sketchrec.reporting.notes import shared_setting
    from sketchrec.reporting.published import read_published
    from sketchrec.reporting.report import write_page
    from sketchrec.reporting.tables import as_text
    from sketchrec.runs.comparison import gather
    from sketchrec.runs.results import locate

    if locate(options.out)[0].runs():
        raise SketchrecError(f"{options.out} holds a study's own report. Choose another --out.")
    # One folder's methods may have run on different folds, as they may in its own report.
    results = gather(options.runs, same_folds=len(options.runs) > 1)
    summaries = [result.summary for result in results]
    if options.against not in (None, *(names := [summary["name"] for summary in summaries])):
        raise SketchrecError(f"No result {options.against!r}. Choose from {', '.join(names)}.")
    setting = shared_setting(summaries)["name"]
    published = read_published(options.published, setting) if options.published else []
    write_page(options.out, results, published)
    print(as_text(summaries, published, against=options.against, full=options.full))
    say(f"Report: {options.out / 'report.html'}")
