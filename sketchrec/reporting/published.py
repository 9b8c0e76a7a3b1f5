"""Published figures, which the user quotes in a CSV to set beside measured ones."""

import re
from pathlib import Path
from typing import NamedTuple

from sketchrec.data.tables import parse_numbers, read_table, require_width
from sketchrec.errors import SketchrecError
from sketchrec.evaluation.metrics import RANKS
from sketchrec.runtime.console import say

RANK_COLUMN = re.compile(r"rank[-_ @]?(\d+)(\s*\(?%\)?)?")
NOT_GIVEN = {"", "-", "\N{EN DASH}", "\N{EM DASH}", "n/a", "na", "#n/a"}
EXPECTED = "method, and any of rank-1, rank-10 and rank-50"


class Published(NamedTuple):
    name: str
    rank: dict[int, float]  # fractions, at the ranks that the source gives
    source: str

    @property
    def label(self) -> str:
        return f"{self.name} (published)"


def read_published(path: Path, setting: str) -> list[Published]:
    """The rows for this setting: all of them, if there is no `setting` column."""
    header, rows = read_table(path, lambda row: "method" in row and bool(_ranks(row)), EXPECTED)
    columns = _ranks(header)
    if twice := [k for k in RANKS if list(columns.values()).count(k) > 1]:
        raise SketchrecError(f"{path} has two columns for rank-{twice[0]}. Keep one.")
    if unused := [n for n in header if n and n not in (*columns, "method", "source", "setting")]:
        say(f"{path}: these columns are not shown: {', '.join(unused)}.")
    records = {
        line: dict(zip(header, require_width(path, line, cells, len(header)), strict=True))
        for line, cells in rows
    }
    rates = _rates(path, records, columns)
    found: dict[str, Published] = {}
    for line, record in records.items():
        name, rising = record["method"], [rates[line][k] for k in sorted(rates[line])]
        if (record.get("setting") or setting).casefold() != setting.casefold():
            say(f"{path}, line {line}: left out, since it is for {record['setting']}.")
        elif not name or name in found:
            raise SketchrecError(f"{path}, line {line}: each row needs a method of its own.")
        elif not rising or [0, *rising, 1] != sorted([0, *rising, 1]):
            raise SketchrecError(
                f"{path}, line {line}: give rates from 0 to 100% that do not fall with the rank."
            )
        else:
            found[name] = Published(name, rates[line], record.get("source", ""))
    if not found:
        raise SketchrecError(f"{path} has no row for {setting}.")
    return list(found.values())


def _ranks(header: list[str]) -> dict[str, int]:
    matches = (RANK_COLUMN.fullmatch(name) for name in header)
    return {match[0]: int(match[1]) for match in matches if match and int(match[1]) in RANKS}


def _rates(
    path: Path, records: dict[int, dict[str, str]], columns: dict[str, int]
) -> dict[int, dict[int, float]]:
    """Each line's fractions. Bare numbers are percentages, unless none is above 1."""
    cells = {
        (line, name): record[name]
        for line, record in records.items()
        for name in columns
        if record[name].lower() not in NOT_GIVEN
    }
    texts = [text.removesuffix("%").strip() for text in cells.values()]
    numbers = dict(zip(cells, parse_numbers(path, texts, [n for n, _ in cells]), strict=True))
    marked = {place for place, text in cells.items() if "%" in text + place[1]}
    percent = {place[0] for place, n in numbers.items() if n > 1 or place in marked}
    if percent and (unclear := [n for n, _ in numbers if n not in percent]):
        raise SketchrecError(
            f"{path}, line {unclear[0]}: these look like fractions, and other rows like "
            "percentages. Use one kind, or write the % sign."
        )
    rates: dict[int, dict[int, float]] = {line: {} for line in records}
    for (line, name), number in numbers.items():
        rates[line][columns[name]] = float(number) / (100 if percent else 1)
    return rates
