"""The tables of a report, and the short form that the terminal gets."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from sketchrec.evaluation.metrics import RANKS
from sketchrec.evaluation.paired import Gain, gains, shared_folds
from sketchrec.evaluation.summary import DIR_FARS, VAL_FARS, Summary
from sketchrec.reporting import notes
from sketchrec.reporting.formats import Cell, Table, Value, one_line
from sketchrec.reporting.published import Published
from sketchrec.runtime.options import flag

MOST_GROUP_VALUES = 20  # a column with more is a note or a serial number, not a grouping
NOT_MEASURABLE = "n/m"
WHY_NOT_MEASURABLE = (
    f"{NOT_MEASURABLE}: not measurable. Rank-k needs more than k people in the gallery, and a "
    "false positive rate of 1/N needs N impostors."
)
THRESHOLD_NAMES = [
    *(f"DIR@{100 * far:g}%" for far in DIR_FARS),
    *(f"VAL@{100 * far:g}%" for far in VAL_FARS),
    "EER",
]
# The measures of synthesized photos: each one's column, scale and format.
QUALITY = {
    "ssim": ("SSIM", 1, ".3f"),
    "psnr": ("PSNR", 1, ".2f"),
    "fsim": ("FSIM", 1, ".3f"),
    "lpips": ("LPIPS", 1, ".3f"),
    "frechet": ("Fréchet distance", 1, ".0f"),
    "kernel": ("kernel distance", 1, ".1f"),
    "rank-1": ("rank-1 by face model", 100, ".1f"),
}

Column = tuple[int, bool]  # a rank, and whether the gallery has its distractors


class Tables:
    """Each table of some results. One with nothing to say has no rows.

    Paired gains are over the result named `against`, or else over every other result.
    """

    def __init__(
        self,
        summaries: list[Summary],
        published: Sequence[Published] = (),
        against: str | None = None,
    ) -> None:
        self.summaries, self.published, self.against = summaries, published, against
        self.names = notes.marked_names(summaries)
        self.has_distractors = any(map(notes.has_distractors, summaries))
        self.columns: list[Column] = [(k, True) for k in RANKS]
        if self.has_distractors:
            self.columns.insert(1, (1, False))

    def makers(self) -> dict[str, Callable[[], Table]]:
        """By file name."""
        plain = [(k, False) for k in RANKS] if self.has_distractors else []
        return {
            "identification": self.identification,
            "paired": lambda: self.paired(self.columns),
            "thresholds": self.thresholds,
            "mates": self.without_distractors,
            "mates-paired": lambda: self.paired(plain),
            "mates-thresholds": lambda: self.thresholds(distractors=False),
            "groups": self.groups,
            "synthesis": self.synthesis,
        }

    def identification(self) -> Table:
        rows: list[list[Cell]] = [
            [self.names[s["name"]], _listed(s["folds"]), *_rates(s, self.columns)]
            for s in self.summaries
        ]
        for row in self.published:
            quoted = (row.rank.get(k) if whole else None for k, whole in self.columns)
            rows.append([row.label, "", *("" if r is None else Value(100 * r) for r in quoted)])
        several = any(summary["folds"][1:] for summary in self.summaries)
        people = max(summary["identities"] for summary in self.summaries)
        return self._table(
            f"Identification rate in %{', mean ± std over random splits' * several} [95% interval]",
            ["method", "folds", *map(_column_name, self.columns)],
            rows,
            f"Intervals come from resampling the {people:,} test people. They do not cover "
            "training again with another seed. Ties count against the probe.",
        )

    def without_distractors(self) -> Table:
        columns = [(k, False) for k in RANKS]
        rows = [[self.names[s["name"]], *_rates(s, columns)] for s in self.summaries]
        return self._table(
            f"Identification rate {self._without_distractors()}, in %",
            ["method", *(f"rank-{k}" for k in RANKS)],
            rows if self.has_distractors else [],
            "A model can reject distractors from another source by their look alone. Here that "
            "is no help.",
        )

    def paired(self, columns: Sequence[Column]) -> Table:
        pairs = [(later, earlier) for earlier, later in combinations(self.summaries, 2)]
        if self.against is not None:
            (base,) = (summary for summary in self.summaries if summary["name"] == self.against)
            pairs = [(summary, base) for summary in self.summaries if summary is not base]
        galleries, rows = {whole for _, whole in columns}, []
        for one, other in pairs if columns else ():
            if folds := shared_folds(one, other):
                found = {whole: gains(one, other, whole) for whole in galleries}
                cells = [cell for k, whole in columns for cell in _gain(found[whole].get(k))]
                rows.append(
                    [*(self.names[s["name"]] for s in (one, other)), _listed(folds), *cells]
                )
        title, header = "Paired gain", ["method", "over", "folds"]
        if galleries == {False}:
            title += f" {self._without_distractors()}"
        for k, whole in columns:
            as_usual = whole or galleries == {False}
            header += [_column_name((k, as_usual)), f"at {k}" if as_usual else f"at {k} without"]
        return self._table(
            f"{title}, in points [95% interval]",
            header,
            rows,
            "Both methods are scored on the same probes. Better or worse: the interval leaves out "
            "zero, and a sign-flip test over people gives p < 0.05. No correction is made for the "
            "number of comparisons.",
        )

    def thresholds(self, distractors: bool = True) -> Table:
        galleries = [_gallery(summary, distractors) for summary in self.summaries]
        rows = [
            [self.names[summary["name"]], *map(_value, _threshold_figures(gallery))]
            for summary, gallery in zip(self.summaries, galleries, strict=True)
        ]
        searches, genuine, impostors = (
            notes.counted(galleries, key)
            for key in ("strangers", "genuine_pairs", "impostor_pairs")
        )
        which = "" if distractors else f" {self._without_distractors()}"
        return self._table(
            f"Open-set identification and verification{which}, in %",
            ["method", *THRESHOLD_NAMES],
            rows if distractors or self.has_distractors else [],
            "DIR@x: enrolled probes that are right at rank 1 and above the threshold, at a "
            "false-positive identification rate (FPIR) of x. To find that threshold, each of the "
            f"{searches} probes is scored again with its own photos removed. VAL@x: the share of "
            f"the {genuine} same-person pairs that is accepted, at a false accept rate (FAR) of x "
            f"among the {impostors} other pairs. EER: the equal error rate; lower is better. "
            "Counts are for one fold.",
        )

    def groups(self) -> Table:
        rows: list[list[Cell]] = []
        for column in dict.fromkeys(column for s in self.summaries for column in s["groups"]):
            values = sorted(
                {value for s in self.summaries for value in s["groups"].get(column, {})}
            )
            if 1 < len(values) <= MOST_GROUP_VALUES:
                rows += [
                    [f"{column}: {value}", self.names[s["name"]], *self._group(s, group)]
                    for value in values
                    for s in self.summaries
                    if (group := s["groups"].get(column, {}).get(value))
                ]
        return self._table(
            "Identification rate by group, in %",
            ["group", "method", "probes", "people", *map(_column_name, self.columns)],
            rows,
            "Over the enrolled probes of all folds together, so a sketch counts once for each fold "
            "that tests it. A small group has a wide interval, or one that is too narrow at 0 or "
            "100%.",
        )

    def _group(self, summary: Summary, group: Summary) -> list[Cell]:
        cells: list[Cell] = [Value(group[key], style=",") for key in ("probes", "identities")]
        for k, whole in self.columns:
            rates = group if whole else group.get("without_distractors")  # new in 0.3.0
            if _gallery(summary, whole)["rank"][str(k)]["mean"] is None:
                cells.append(NOT_MEASURABLE)
            elif rates:
                interval = _percent(rates["interval"][str(k)])
                cells.append(Value(100 * rates["rank"][str(k)], None, interval))
            else:
                cells.append("")
        return cells

    def synthesis(self) -> Table:
        """If a method's measures cover different folds, it has a row for each set of folds."""
        measured = [(summary, _quality_by_fold(summary)) for summary in self.summaries]
        shown = [key for key in QUALITY if any(key in by_key for _, by_key in measured)]
        rows = []
        for summary, by_key in measured:
            pairs = dict(zip(summary["folds"], summary["probes_by_fold"], strict=True))
            for folds in dict.fromkeys(map(tuple, by_key.values())):
                cells = [_quality(key, by_key.get(key, {}), folds) for key in shown]
                if summary["ssim"] and list(folds) == summary["folds"]:  # it has an interval
                    cells[0] = _value(summary["ssim"], 1, ".3f")
                count = notes.count_range([pairs[fold] for fold in folds])
                rows.append([self.names[summary["name"]], _listed(list(folds)), count, *cells])
        header = ["method", "folds", "pairs in a fold", *(QUALITY[key][0] for key in shown)]
        note = notes.describe_quality(self.summaries, shown)
        return self._table("Synthesized photos", header, rows, note)

    def digest(self) -> Table:
        """The other headline figures, as bare means."""
        header = ["method", *THRESHOLD_NAMES]
        rows: list[list[Cell]] = [
            [self.names[s["name"]], *map(_mean, _threshold_figures(s))] for s in self.summaries
        ]
        if any(summary["ssim"] for summary in self.summaries):
            header.append("SSIM")
            for row, summary in zip(rows, self.summaries, strict=True):
                row.append(Value(summary["ssim"]["mean"], style=".3f") if summary["ssim"] else "")
        return self._table(
            "Open set (DIR at FPIR) and verification (VAL at FAR), in %", header, rows
        )

    def _without_distractors(self) -> str:
        size = notes.gallery_size([summary["without_distractors"] for summary in self.summaries])
        return f"without distractors ({size})"

    def _table(
        self, title: str, header: list[str], rows: Sequence[Sequence[Cell]], note: str = ""
    ) -> Table:
        if _has_unmeasurable(rows):
            note = f"{note} {WHY_NOT_MEASURABLE}"
        if any(summary["together"] for summary in self.summaries):
            title = f"{title}. Each person's sketches together"
        return Table(title, header, rows, note, notes.mixture(self.summaries))


def tables(summaries: list[Summary], published: Sequence[Published] = ()) -> dict[str, Table]:
    """All of a report's tables, by file name."""
    return {name: make() for name, make in Tables(summaries, published).makers().items()}


def as_text(
    summaries: list[Summary],
    published: Sequence[Published] = (),
    *,
    against: str | None = None,
    full: bool = False,
) -> str:
    """What the terminal gets. Gains are over `against`: if None, baseline or else the first."""
    if full:
        shown = list(tables(summaries, published).values())
    else:
        names = [summary["name"] for summary in summaries]
        base = against or ("baseline" if "baseline" in names else names[0])
        short = Tables(summaries, published, base)
        shown = [short.identification(), short.paired(short.columns[:3]), short.digest()]
    remarks = list(dict.fromkeys(remark for table in shown for remark in table.remarks))
    if any(_has_unmeasurable(table.rows) for table in shown):
        remarks.append(WHY_NOT_MEASURABLE)
    if any(summary["ssim"] for summary in summaries):
        remarks.append(notes.describe_ssim(summaries))
    remarks += notes.notes(summaries, published)
    parts = [one_line(notes.heading(summaries)), *(table.body() for table in shown if table.rows)]
    return "\n\n".join([*parts, "\n".join(map(one_line, remarks))]).rstrip()


def sweep_table(summaries: list[Summary], swept: Mapping[str, Mapping[str, str]]) -> Table:
    """A row for each result, in the given order, with a column for each swept option."""
    options = list(dict.fromkeys(option for values in swept.values() for option in values))
    columns = {"rank-1": (1, True)}
    if any(map(notes.has_distractors, summaries)):
        columns = {"rank-1 without distractors": (1, False), "rank-1 with distractors": (1, True)}
    names = notes.marked_names(summaries)
    rows: list[list[Cell]] = [
        [
            replace(names[summary["name"]], text=summary["method"]),
            *(swept[summary["name"]].get(option, "") for option in options),
            *_rates(summary, list(columns.values())),
        ]
        for summary in summaries
    ]
    header = ["method", *(flag(option)[2:] for option in options), *columns]
    title = f"{notes.heading(summaries)}. In %, best first"
    return Table(title, header, rows, warning=notes.mixture(summaries))


def overview_table(settings: Mapping[str, list[Summary]], order: Sequence[str] = ()) -> Table:
    """Rank-1 alone, with a column for each gallery and a row for each method, in this `order`."""
    names = order or list(dict.fromkeys(s["name"] for rows in settings.values() for s in rows))
    header, partial_rows = ["method"], []
    rates: dict[str, list[Cell]] = {name: [] for name in names}
    for setting, summaries in settings.items():
        by_name = {summary["name"]: summary for summary in summaries}
        for with_distractors in (True, False)[: 1 + notes.has_distractors(summaries[0])]:
            galleries = {name: _gallery(s, with_distractors) for name, s in by_name.items()}
            photo_count = _gallery(summaries[0], with_distractors)["gallery"]
            header.append(f"{setting}, {photo_count:,} photos")
            for name in names:
                rates[name].append(_mean(galleries[name]["rank"]["1"]) if name in by_name else "")
        fold_count = max(len(summary["folds"]) for summary in summaries)
        partial_rows += [
            f"On {setting}, {name} has {len(summary['folds'])} of {fold_count} splits."
            for name, summary in by_name.items()
            if len(summary["folds"]) < fold_count
        ]
    rows = [[name, *cells] for name, cells in rates.items()]
    return Table("Rank-1 in %", header, rows, " ".join(partial_rows))


def _gallery(summary: Summary, distractors: bool) -> Summary:
    return summary if distractors else summary["without_distractors"]


def _column_name(column: Column) -> str:
    k, distractors = column
    return f"rank-{k}" if distractors else f"rank-{k} without distractors"


def _rates(summary: Summary, columns: Sequence[Column]) -> list[Cell]:
    return [_value(_gallery(summary, whole)["rank"][str(k)]) for k, whole in columns]


def _gain(gain: Gain | None) -> list[Cell]:
    if gain is None:
        return [NOT_MEASURABLE, ""]
    return [Value(100 * gain.mean, None, _percent(gain.interval), "+z.1f"), gain.verdict]


def _threshold_figures(gallery: Summary) -> list[Summary]:
    return [*gallery["dir"].values(), *gallery["val"].values(), gallery["eer"]]


def _quality_by_fold(summary: Summary) -> dict[str, dict[int, float]]:
    """For each measure of the synthesized photos, its value in each fold that has it."""
    folds = dict(zip(summary["folds"], summary["quality"], strict=True))
    found = {key: {n: fold[key] for n, fold in folds.items() if key in fold} for key in QUALITY}
    if summary["ssim"]:
        found["ssim"] = dict(zip(summary["folds"], summary["ssim"]["folds"], strict=True))
    return {key: values for key, values in found.items() if values}


def _quality(key: str, by_fold: dict[int, float], folds: Sequence[int]) -> Cell:
    if not by_fold.keys() >= set(folds):
        return ""
    _, scale, style = QUALITY[key]
    values = [scale * by_fold[fold] for fold in folds]
    std = statistics.pstdev(values) if values[1:] else None
    return Value(statistics.fmean(values), std, style=style)


def _value(figure: Summary, scale: int = 100, style: str = ".1f") -> Cell:
    if figure["mean"] is None:
        return NOT_MEASURABLE
    std = scale * figure["std"] if figure["folds"][1:] else None  # one fold has no spread to show
    interval = [scale * end for end in figure["interval"] or ()]
    return Value(scale * figure["mean"], std, interval, style)


def _mean(figure: Summary) -> Cell:
    return NOT_MEASURABLE if figure["mean"] is None else Value(100 * figure["mean"])


def _has_unmeasurable(rows: Sequence[Sequence[Cell]]) -> bool:
    return any(NOT_MEASURABLE in row for row in rows)


def _percent(fractions: Sequence[float]) -> list[float]:
    return [100 * fraction for fraction in fractions]


def _listed(folds: list[int]) -> str:
    unbroken = len(folds) > 2 and folds == list(range(folds[0], folds[-1] + 1))
    return f"{folds[0]} to {folds[-1]}" if unbroken else ", ".join(map(str, folds))
