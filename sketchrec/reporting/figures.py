"""The charts: CMC, bars, threshold curves, losses, and grids of faces."""

import colorsys
import io
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from PIL import Image

from sketchrec.evaluation.metrics import RANKS
from sketchrec.evaluation.summary import Summary
from sketchrec.plugins import METHODS, plugin_of
from sketchrec.reporting import notes
from sketchrec.reporting.formats import one_line
from sketchrec.reporting.published import Published
from sketchrec.runtime.outputs import write_output
from sketchrec.runtime.storage import checksum

LOOK: dict[Any, Any] = {
    # It matches a paper's Times, and goes into a PDF three times as fast as the default font.
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "font.size": 11,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
COLOURS = matplotlib.color_sequences["tab10"]
MARKERS = "os^Dv<>Pp*"
HATCHES = ("///", "...", "xxx", "\\\\\\", "ooo", "+++")
# NAME-map, NAME-transfer and NAME-from-fs2k are variants of NAME.
VARIANT = re.compile(r"(.+?)(?:-(map|transfer|from-.+))?")
PANELS_A_ROW = 5
IDENTIFIED = "Identification rate (%)"
# Margins are fixed, in inches, since Matplotlib's own layout would double the time to draw.
PLOT_HEIGHT, TEXT_LINE = 3.0, 0.19


@matplotlib.rc_context(LOOK)
def cmc_figure(summaries: list[Summary]) -> Figure:
    """Ranks 1 to 10, as in the paper, beside ranks 1 to 50. Only measurable ranks are drawn."""
    curves = [[100 * rate for rate in s["cmc"] if rate is not None] for s in summaries]
    longest = max(1, *map(len, curves))
    lengths = [10, longest] if longest > 10 else [longest]
    figure = Figure()
    for axes, length in zip(
        figure.subplots(1, len(lengths), squeeze=False)[0], lengths, strict=True
    ):
        for summary, rates in zip(summaries, curves, strict=True):
            shown, every = rates[:length], 1 if length <= 10 else (9, 10)
            axes.plot(range(1, len(shown) + 1), shown, markevery=every, **style(summary["name"]))
        axes.set_xticks(range(1, length + 1) if length <= 10 else [1, *range(10, length + 1, 10)])
        axes.set_xlabel("Rank")
        _fit_rate_axis(axes, IDENTIFIED)
    return _lay_out(figure, summaries, axes.lines)


@matplotlib.rc_context(LOOK)
def roc_figure(summaries: list[Summary]) -> Figure:
    """Verification beside open-set identification, over the rates that can be measured."""
    figure = Figure()
    panels = {
        "roc": ("val", "VAL (%)", "Verification: false accept rate (%)"),
        "open_set_roc": ("dir", "DIR (%)", "Open set: false-positive identification rate (%)"),
    }
    for axes, (key, (rate, up, across)) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for summary in summaries:
            far, rates = (100 * np.array(summary[key][name]) for name in ("far", rate))
            axes.plot(far, rates, markevery=5, **style(summary["name"]))
        least = min([0.1, *(far for summary in summaries for far in summary[key]["far"])])
        axes.set(xlim=(100 * least, 100), xscale="log", xlabel=across)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        _fit_rate_axis(axes, up)
    return _lay_out(figure, summaries, axes.lines)


@matplotlib.rc_context(LOOK)
def bar_figure(summaries: list[Summary], published: Sequence[Published] = ()) -> Figure:
    """Measured bars carry their 95% interval. Published ones are hatched."""
    ranks = [k for k in RANKS if any(s["rank"][str(k)]["mean"] is not None for s in summaries)]
    groups = {
        f"Rank-{k}": [s["rank"][str(k)] for s in summaries] + [_quoted(p, k) for p in published]
        for k in ranks
    }
    if ranks and any(map(notes.has_distractors, summaries)):
        plain = [summary["without_distractors"]["rank"]["1"] for summary in summaries]
        groups = {"Rank-1": [], "Rank-1 without distractors": plain} | groups
    looks = [_bar_style(summary["name"]) for summary in summaries]
    for number in range(len(published)):
        looks.append(
            {"facecolor": "w", "edgecolor": "0.4", "hatch": HATCHES[number % len(HATCHES)]}
        )

    figure = Figure()
    axes, width, crowded = figure.subplots(), 0.85 / len(looks), len(looks) * len(groups) > 20
    for place, rates in enumerate(groups.values()):
        for number, (rate, look) in enumerate(zip(rates, looks, strict=False)):
            if rate["mean"] is not None:
                x, mean = place + (number - (len(looks) - 1) / 2) * width, 100 * rate["mean"]
                ends = [100 * end for end in rate["interval"] or ()]
                axes.bar(x, mean, width, **look)
                axes.plot([x] * len(ends), ends, color="0.15", linewidth=1)
                top = max([mean, *ends]) + 1.5
                axes.text(
                    x, top, f"{mean:.1f}", size=9, ha="center", va="bottom", rotation=90 * crowded
                )
    axes.set_xticks(range(len(groups)), list(groups))
    axes.set(
        ylabel=IDENTIFIED, ylim=(0, 114 if crowded else 108), xlim=(-0.5, max(1, len(groups)) - 0.5)
    )
    axes.set(yticks=range(0, 101, 20), axisbelow=True)
    axes.grid(axis="y", alpha=0.3)
    inches = max(10, 0.19 * len(looks) * len(groups))
    return _lay_out(figure, summaries, [Patch(**look) for look in looks], published, inches)


def _quoted(row: Published, k: int) -> Summary:
    return {"mean": row.rank.get(k), "interval": None}


@matplotlib.rc_context(LOOK)
def loss_figure(logs: dict[str, list[dict[str, Any]]]) -> Figure:
    """A panel for each unweighted loss, with a line for each named log."""
    losses = list(dict.fromkeys(n for log in logs.values() for row in log for n in row["loss"]))
    rows = -(-len(losses) // PANELS_A_ROW)
    columns = -(-len(losses) // rows)
    width, height = max(5, 2.9 * columns), 0.4 + 2.6 * rows
    figure = Figure((width, height))
    figure.subplots_adjust(
        0.7 / width, 0.9 / height, 1 - 0.2 / width, 1 - 0.35 / height, 0.32, 0.48
    )
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(len(losses))]
    for axes, loss in zip(panels, losses, strict=True):
        for log in logs.values():
            points = [(row["step"], row["loss"][loss]) for row in log if loss in row["loss"]]
            chunks = np.array_split(np.array(points), min(len(points), 100)) if points else []
            axes.plot(*np.reshape([c.mean(axis=0) for c in chunks], (-1, 2)).T, linewidth=1)
        axes.set_title(_literal(loss), y=1)  # a fixed place, or Matplotlib searches for one
        axes.set_xlabel("Step")
        axes.locator_params(nbins=3)
        axes.grid(alpha=0.3)
    figure.legend(panels[0].lines, list(logs), loc="lower center", ncols=5, frameon=False)
    return figure


@matplotlib.rc_context(LOOK)
def grid_figure(tiles: Image.Image, labels: Sequence[str]) -> Figure:
    """A grid of faces, with its pixels unchanged and a label to the left of each row."""
    margin, width = (
        0.2 + 0.07 * max(map(len, labels)),
        0.75 * len(labels) * tiles.width / tiles.height,
    )
    figure = Figure((margin + width, 0.75 * len(labels)))
    left = margin / (margin + width)
    axes = figure.add_axes((left, 0, 1 - left, 1))
    axes.imshow(tiles, interpolation="none")
    axes.set_axis_off()
    for row, label in enumerate(labels):
        place = left - 0.08 / (margin + width), 1 - (row + 0.5) / len(labels)
        figure.text(*place, _literal(label), size=10, ha="right", va="center")
    return figure


def style(name: str) -> dict[str, Any]:
    """A method's line, from its name alone, so that it looks the same in every chart and study.

    Markers tell the lines apart in grey. A variant has its method's colour and a broken line.
    """
    match = VARIANT.fullmatch(one_line(name))
    stem, variant = match.groups() if match else (name, None)
    built_in = [method for method, kind in METHODS.items() if not plugin_of(kind)]
    if stem in built_in:
        number = built_in.index(stem)
        colour = COLOURS[number % len(COLOURS)]
    else:
        number = checksum(stem.encode())
        colour = colorsys.hls_to_rgb(number % 997 / 997, (0.25, 0.4, 0.55)[number % 3], 0.6)
    line = {"color": colour, "marker": MARKERS[number % len(MARKERS)], "markersize": 5}
    if variant:
        line |= {"linestyle": "--" if variant == "map" else ":", "markerfacecolor": "white"}
    return line


def _bar_style(name: str) -> dict[str, Any]:
    line = style(name)
    if "linestyle" not in line:
        return {"facecolor": line["color"]}
    pale = tuple(0.6 + 0.4 * channel for channel in to_rgb(line["color"]))
    return {"facecolor": pale, "edgecolor": line["color"], "linestyle": line["linestyle"]}


def write_figure(stem: Path, figure: Figure) -> bytes:
    """Write it as PNG and PDF. Returns the PNG."""
    write_output(stem.with_suffix(".pdf"), pdf_bytes(figure))
    write_output(stem.with_suffix(".png"), picture := png_bytes(figure))
    return picture


@matplotlib.rc_context(LOOK)
def png_bytes(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


@matplotlib.rc_context(LOOK)
def pdf_bytes(figure: Figure) -> bytes:
    """It has no date, so the same results give the same bytes."""
    figure.savefig(buffer := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    return buffer.getvalue()


def _lay_out(
    figure: Figure,
    summaries: list[Summary],
    marks: Sequence[Artist],
    published: Sequence[Published] = (),
    width: float = 10,
) -> Figure:
    """Size the figure, and put the title above the plots, and the legend and footnotes below."""
    names = notes.marked_names(summaries).values()
    labels = [_literal(str(label)) for label in (*names, *(row.label for row in published))]
    columns = max(1, min(len(labels), int(11 * width) // (8 + max(map(len, labels)))))
    title = textwrap.wrap(_literal(notes.heading(summaries)), int(14 * width))
    remarks = [
        *map(str, sorted({n for name in names for n in name.footnotes})),
        notes.unequal_splits(summaries),
        notes.mixture(summaries),
    ]
    footer = [line for text in remarks for line in textwrap.wrap(_literal(text), int(17 * width))]

    above, footer_height = 0.25 + TEXT_LINE * len(title), 0.05 + 0.16 * len(footer)
    below = footer_height + 0.7 + 0.23 * -(-len(labels) // columns)
    height = above + PLOT_HEIGHT + below
    figure.set_size_inches(width, height)
    figure.subplots_adjust(0.7 / width, below / height, 1 - 0.2 / width, 1 - above / height, 0.18)
    figure.text(0.5, 1 - 0.08 / height, "\n".join(title), size=11, ha="center", va="top")
    figure.text(0.2 / width, 0.05 / height, "\n".join(footer), size=8.5, color="0.3", va="bottom")
    place = 0.5, footer_height / height
    figure.legend(
        marks, labels, loc="lower center", bbox_to_anchor=place, ncols=columns, frameon=False
    )
    for axes in figure.axes:  # fixed places, or Matplotlib measures every tick label to find them
        axes.set_title("", y=1)
        axes.xaxis.set_label_coords(0.5, -0.3 / PLOT_HEIGHT)
        axes.yaxis.set_label_coords(-0.42 / (width * axes.get_position().width), 0.5)
    return figure


def _literal(text: str) -> str:
    return one_line(text).replace("$", r"\$")


def _fit_rate_axis(axes: Axes, label: str) -> None:
    """An axis of percentages that spans the curves, and little more."""
    rates = [rate for line in axes.lines for rate in np.asarray(line.get_ydata())] or [0, 100]
    margin = max(1, 0.05 * (max(rates) - min(rates)))
    limits = min(rates) - margin, max(rates) + margin
    ticks = np.asarray(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]).tick_values(*limits))
    axes.set_yticks(ticks[(ticks >= 0) & (ticks <= 100)])
    axes.set(ylabel=label, ylim=limits, axisbelow=True)
    axes.grid(axis="y", alpha=0.3)
