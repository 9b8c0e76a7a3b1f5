"""A study's report: its results, the tables, the charts, and the one page that shows them."""

import io
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from PIL import Image

from sketchrec.evaluation.scores import Scores
from sketchrec.reporting import figures, notes
from sketchrec.reporting.grids import Grid, compare_grids, read_grid
from sketchrec.reporting.pages import as_jpeg, embed, render
from sketchrec.reporting.published import Published
from sketchrec.reporting.strips import pick_strips
from sketchrec.reporting.tables import tables
from sketchrec.runs.probes import misses
from sketchrec.runs.results import Result, collect, encode_results, finished_runs
from sketchrec.runs.study import Study, report_files
from sketchrec.runtime.outputs import remove_output, require_replaceable, write_output


def write_report(study: Study, *, redraw: bool = False) -> list[Result]:
    """Without `redraw`, a method whose results have not changed keeps its loss curves."""
    finished_runs(study)  # it refuses a folder that is no study, before a lock is put there
    with study.lock():
        require_replaceable(study.outputs(study.runs()))
        results = collect(study)
        for result in results:
            _write_method(result, redraw)
        write_page(study.folder, results)
    return results


def _write_method(result: Result, redraw: bool) -> None:
    first, content = result.runs[0], encode_results(result.summary)
    unchanged = first.results.exists() and first.results.read_bytes() == content
    if unchanged and first.losses.exists() and not redraw:
        return
    if logs := {run.folder.name: log for run in result.runs if (log := run.read_log())}:
        figures.write_figure(first.losses, figures.loss_figure(logs))
    write_output(first.results, content)


def write_page(folder: Path, results: list[Result], published: Sequence[Published] = ()) -> None:
    """Write report.html, with its tables and charts beside it."""
    require_replaceable(report_files(folder))
    summaries = [result.summary for result in results]
    shown = {name: table for name, table in tables(summaries, published).items() if table.rows}
    for name, table in shown.items():
        table.write(folder / "tables" / name, notes.shared_setting(summaries)["name"])
    charts = {
        "cmc": figures.cmc_figure(summaries),
        "ranks": figures.bar_figure(summaries, published),
        "roc": figures.roc_figure(summaries),
    }
    pictures = {name: figures.write_figure(folder / name, chart) for name, chart in charts.items()}
    grid_fold, grids = _grids_of_one_fold(results)
    if grids:
        pictures["generators"] = _compress(compare_grids(grids).write(folder / "generators"))
    page = render(
        "report.html",
        heading=notes.heading(summaries),
        notes=notes.notes(summaries, published),
        tables=shown,
        charts={name: embed(picture) for name, picture in pictures.items()},
        grid_fold=grid_fold,
        methods=[_describe_method(result, folder) for result in results],
    )
    write_output(folder / "report.html", page)
    for path in report_files(folder):  # what an earlier report had, and this one lacks
        if path.stem not in (*shown, *pictures, "report"):
            remove_output(path)


def _grids_of_one_fold(results: list[Result]) -> tuple[int, dict[str, Grid]]:
    """The first fold in which the most methods have a grid, and those grids by name."""
    paths: dict[int, dict[str, Path]] = defaultdict(dict)
    for result in results:
        for run in result.runs:
            if run.grid.exists():
                paths[run.fold][result.summary["name"]] = run.grid
    fold = max(sorted(paths), key=lambda fold: len(paths[fold]), default=0)
    return fold, {name: read_grid(path) for name, path in paths[fold].items()}


def _describe_method(result: Result, folder: Path) -> dict[str, Any]:
    """What the page shows in a method's own section."""
    losses = [run.losses for run in result.runs if run.losses.exists()]
    method: dict[str, Any] = {"summary": result.summary, "misses": [], "grids": {}, "strips": None}
    method["losses"] = embed(losses[0].read_bytes()) if losses else None
    for run in result.runs:
        scores = Scores.load(run.scores)
        matches = scores.matches()
        rows = [
            (miss, *(side[miss.probe] for side in (scores.probe_path, scores.probe_identity)))
            + (scores.scores[miss.probe, miss.mate], scores.gallery_path[miss.first])
            + (scores.gallery_identity[miss.first], scores.scores[miss.probe, miss.first])
            for miss in misses(scores, matches)
        ]
        link = _link(run.misses, folder) if run.misses.exists() else None
        method["misses"].append({"fold": run.fold, "rows": rows, "link": link})
        if run.grid.exists():
            method["grids"][run.fold] = embed(_compress(read_grid(run.grid).png()))
        if run.strips.exists() and not method["strips"]:  # one fold's only, since they are large
            probes = [
                (strip, scores.probe_identity[strip.probe], scores.probe_path[strip.probe])
                for strip in pick_strips(scores, matches)
            ]
            picture = embed(run.strips.read_bytes())
            method["strips"] = {"fold": run.fold, "picture": picture, "rows": probes}
    return method


def _link(path: Path, folder: Path) -> str:
    try:
        return quote(
            os.fsencode(Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix())
        )
    except ValueError:  # on Windows, another drive
        return path.resolve().as_uri()


def _compress(png: bytes) -> bytes:
    return as_jpeg(Image.open(io.BytesIO(png)))
