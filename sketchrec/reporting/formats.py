"""A table as plain text, CSV, Markdown and LaTeX. In each, a user's text stays text."""

import html
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sketchrec.runtime.outputs import write_output
from sketchrec.runtime.storage import csv_bytes

LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # At the start of a row, these would be read as options of the line break before it.
    "[": "{[}",
    "*": "{*}",
}


@dataclass(frozen=True)
class Value:
    """A number, with what is known of its error. In a CSV each part has a column."""

    mean: float
    std: float | None = None
    interval: Sequence[float] | None = None
    style: str = ".1f"

    @property
    def figure(self) -> str:
        spread = "" if self.std is None else f" ± {self.std:{self.style}}"
        return f"{self.mean:{self.style}}{spread}"

    @property
    def bounds(self) -> str:
        ends = ", ".join(f"{end:{self.style}}" for end in self.interval or ())
        return ends and f"[{ends}]"

    def __str__(self) -> str:
        return f"{self.figure} {self.bounds}".strip()

    def parts(self) -> dict[str, float]:
        low, high = self.interval or (None, None)
        parts = {"": self.mean, " std": self.std, " low": low, " high": high}
        return {name: round(part, 4) for name, part in parts.items() if part is not None}


class Footnote(NamedTuple):
    mark: str
    text: str

    def __str__(self) -> str:
        return f"[{self.mark}] {one_line(self.text)}"


@dataclass(frozen=True)
class Name:
    """A method's name, with the footnotes that a reader of its figures must see."""

    text: str
    footnotes: Sequence[Footnote] = ()

    @property
    def marks(self) -> str:
        return ",".join(footnote.mark for footnote in self.footnotes)

    def __str__(self) -> str:
        return one_line(self.text) + (self.marks and f" [{self.marks}]")


Cell = str | Value | Name


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""  # how to read it; for the page, Markdown and LaTeX
    warning: str = ""  # why its rows may not compare fairly; for every format

    @property
    def footnotes(self) -> list[Footnote]:
        return sorted({note for row in self.rows for note in _footnotes(row)})

    @property
    def remarks(self) -> list[str]:
        """The lines that go under the table in plain text."""
        return [*map(str, self.footnotes), *filter(None, [self.warning])]

    def __str__(self) -> str:
        return "\n".join([self.body(), *self.remarks])

    def body(self) -> str:
        """The title and the rows, as plain text."""
        rows = self._texts(str, " [{}]")
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in rows
        ]
        return "\n".join([one_line(self.title), *lines])

    def markdown(self) -> str:
        header, *rows = (f"| {' | '.join(r)} |" for r in self._texts(_markdown, "<sup>{}</sup>"))
        rule = "|:--|" + "--:|" * (len(self.header) - 1)
        paragraphs = [
            f"**{_markdown(self.title)}**",
            "\n".join([header, rule, *rows]),
            "<br>\n".join(f"<sup>{mark}</sup> {_markdown(text)}" for mark, text in self.footnotes),
            _markdown(f"{self.warning} {self.note}".strip()),
        ]
        return "\n\n".join(filter(None, paragraphs)) + "\n"

    def latex(self, label: str) -> str:
        """It spans both columns of a page."""
        mark = r"\textsuperscript{{{}}}"
        header, *rows = (" & ".join(row) + r" \\" for row in self._texts(_latex, mark))
        caption = " ".join(filter(None, [f"{self.title}.", self.warning, self.note]))
        lines = [
            r"% It needs \usepackage{booktabs}.",
            r"\begin{table*}",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{_latex(caption)}}}",
            rf"\label{{tab:{re.sub(r'[^A-Za-z0-9]+', '-', label).strip('-')}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            *(rf"\par{mark.format(note.mark)}{_latex(note.text)}" for note in self.footnotes),
            r"\end{table*}",
        ]
        return "\n".join(lines) + "\n"

    def csv(self) -> bytes:
        """A row's footnotes and the table's warning are in a last column, `notes`."""
        parts = [[_csv_parts(cell) for cell in row] for row in self.rows]
        columns = [
            (place, part)
            for place in range(len(self.header))
            for part in dict.fromkeys(part for row in parts for part in row[place])
        ]
        header = [self.header[place] + part for place, part in columns]
        rows = [[row[place].get(part, "") for place, part in columns] for row in parts]
        if self.remarks:
            header.append("notes")
            for cells, row in zip(rows, self.rows, strict=True):
                names = (cell for cell in row if isinstance(cell, Name))
                notes = [f"{name.text}: {note.text}" for name in names for note in name.footnotes]
                cells.append(" ".join([*notes, self.warning]).strip())
        return csv_bytes(header, rows)

    def write(self, stem: Path, setting: str = "") -> None:
        write_output(stem.with_suffix(".md"), self.markdown().encode())
        write_output(stem.with_suffix(".tex"), self.latex(f"{setting}-{stem.name}").encode())
        write_output(stem.with_suffix(".csv"), self.csv())

    def _texts(self, escape: Callable[[str], str], mark: str) -> list[list[str]]:
        def text(cell: Cell) -> str:
            if isinstance(cell, Name):
                return text(cell.text) + (cell.marks and mark.format(cell.marks))
            return str(cell) if isinstance(cell, Value) else escape(one_line(cell))

        return [list(map(text, row)) for row in (self.header, *self.rows)]


def one_line(text: str) -> str:
    """Without line breaks, or the control codes that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)


def _footnotes(row: Sequence[Cell]) -> list[Footnote]:
    return [note for cell in row if isinstance(cell, Name) for note in cell.footnotes]


def _csv_parts(cell: Cell) -> dict[str, object]:
    if isinstance(cell, Value):
        return dict(cell.parts())
    return {"": cell.text if isinstance(cell, Name) else cell}


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", html.escape(one_line(text), quote=False))


def _latex(text: str) -> str:
    return one_line(text).translate(str.maketrans(LATEX)).replace("--", "-{}-")
