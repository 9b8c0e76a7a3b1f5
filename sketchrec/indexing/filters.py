"""Conditions on the columns of a people file, such as sex=f and age<40."""

import functools
import operator
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sketchrec.data.tables import parse_numbers
from sketchrec.errors import SketchrecError

ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
NO_NUMBER = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "unknown")
DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Condition(NamedTuple):
    column: str
    sign: str
    value: str

    def __str__(self) -> str:
        return "".join(self)

    @property
    def holds_without_value(self) -> bool:
        """For an empty cell, or for a face that the people file does not name."""
        return self.sign == ("!=" if self.value else "=")


def parse_conditions(where: str | Sequence[str]) -> tuple[Condition, ...]:
    conditions = []
    for text in [where] if isinstance(where, str | dict) else where:
        found = isinstance(text, str) and re.fullmatch(r"([^<>=]+?)(!=|[<>=]=?)(.*)", text, re.S)
        if not found:
            raise SketchrecError(
                f"{text!r} is not a condition. Write a column, one of = != < <= > >= and a value, "
                'as in sex=f. In a shell, put it in quotes: "age<40".'
            )
        column, sign, value = found.groups()
        conditions.append(Condition(plain(column), sign.replace("==", "="), plain(value)))
    return tuple(conditions)


def plain(text: str) -> str:
    """Without letter case or extra spaces. Data tools often write 40 as 40.0."""
    text = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    return text.removesuffix(".0") if text[:-2].lstrip("-").isdecimal() else text


class Column:
    """One column's cells. A condition is tested once for each distinct value."""

    def __init__(self, name: str, cells: Sequence[str]) -> None:
        self.name = name
        values = {cell: plain(cell) for cell in dict.fromkeys(cells)}
        self._codes = {value: code for code, value in enumerate(dict.fromkeys(values.values()))}
        self._cells = np.array([self._codes[values[cell]] for cell in cells], np.intp)

    def passes(self, condition: Condition) -> np.ndarray:
        """bool (cells,)."""
        _, sign, value = condition
        if sign not in ORDERS:
            return (self._cells == self._codes.get(value, -1)) == (sign == "=")
        if DATE.fullmatch(value):
            return ORDERS[sign](self._days, _as_days([value], f"--where {condition}"))[self._cells]
        return ORDERS[sign](self._numbers, _as_numbers([value], f"--where {condition}"))[
            self._cells
        ]

    @functools.cached_property
    def _numbers(self) -> np.ndarray:
        """For each distinct value. NaN passes no comparison."""
        numbers = np.full(len(self._codes), np.nan)
        known = {value: code for value, code in self._codes.items() if value not in NO_NUMBER}
        numbers[list(known.values())] = _as_numbers(list(known), f"The column {self.name}")
        return numbers

    @functools.cached_property
    def _days(self) -> np.ndarray:
        dates = ["NaT" if value in NO_NUMBER else value for value in self._codes]
        return _as_days(dates, f"The column {self.name}")


def _as_numbers(values: list[str], owner: str) -> np.ndarray:
    try:
        return parse_numbers(Path(), values, [0] * len(values))
    except SketchrecError as error:
        cause = str(error).partition(": ")[2]  # without the file and line, which we lack
        raise SketchrecError(f"{owner} cannot be compared by size: {cause}") from error


def _as_days(values: list[str], owner: str) -> np.ndarray:
    try:
        if wrong := [value for value in values if value != "NaT" and not DATE.fullmatch(value)]:
            raise ValueError(f"{wrong[0]!r} is not written as YYYY-MM-DD")
        return np.array(values, "datetime64[D]")
    except ValueError as error:
        raise SketchrecError(f"{owner} cannot be compared by date: {error}.") from error
