"""Read text and CSV files as editors and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import Any

import numpy as np

from sketchrec.errors import SketchrecError, printable
from sketchrec.runtime.console import say

MAX_BYTES = 100 << 20
SEPARATORS = ",;\t|"
ROWS_ABOVE_HEADER = 100
MAX_HEADER = 100_000  # characters
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

# Unicode, and the code pages that Excel saves in. The Korean and Baltic ones are left out,
# because chardet often takes Chinese and Western names for them.
ENCODINGS = (
    "utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1250", "cp1251", "cp1252", "cp1253", "cp1254",
    "cp1255", "cp1256", "cp874", "gb18030", "big5", "cp932",
)  # fmt: skip
PRIORS = {"Windows-1252": 1.4}  # the commonest wins a close call, as between Hélène and Hélčne
SAMPLE_LINES = 10_000
WORD = re.compile(rb"[@-\xff]+")  # in GBK and Shift-JIS, no byte of a letter is below @
ODD_SPACES = re.compile(r"[\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]")
INVISIBLE = re.compile(
    r"[\xad\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
    # Joiners are part of Persian and Indic spelling, so they stay between such letters.
    r"|[\u200c\u200d](?:(?<![^\0-\x7f].)|(?![^\0-\x7f]))"
)
DASHES = re.compile(r"[\u2010-\u2015\u2212]")
APOSTROPHES = re.compile(r"[\u2018\u2019\u02bc]")

Row = tuple[int, list[str]]  # the line number and the cells


def read_text(path: Path, limit: int | None = None) -> str:
    """The file's text, from any of the ENCODINGS, with accents in their composed form (NFC)."""
    import chardet  # here, since it would slow --help

    if path.stat().st_size > (limit := limit or MAX_BYTES):
        raise SketchrecError(f"{path} is over the limit of {limit >> 20} MB for a list.")
    content = path.read_bytes()
    guesses = chardet.detect_all(_sample(content), True, include_encodings=ENCODINGS)
    best = max(guesses, key=lambda g: g["confidence"] * PRIORS.get(g["encoding"] or "", 1))
    encoding = best["encoding"] or "utf-8"
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise SketchrecError(f"{path} is not a text file in one encoding. Save it as CSV in UTF-8.")
    if not (text.isascii() or encoding.lower().startswith("utf")):
        words = dict.fromkeys(filterfalse(str.isascii, re.split(r'[\s,;|"/]+', text[:100_000])))
        say(
            f"warning: {path} is not UTF-8, and is read as {encoding}: "
            f"{printable(' '.join(words)[:60])}. If that looks wrong, save it in UTF-8."
        )
    return unicodedata.normalize("NFC", text)


def _sample(content: bytes) -> bytes:
    """The first three words, for context, and then each word that is not ASCII, once.

    chardet is made for prose, and a table's digits and repeated words mislead it.
    """
    lines = islice((line for line in io.BytesIO(content) if not line.isascii()), SAMPLE_LINES)
    words = (word[0] for line in lines for word in WORD.finditer(line))
    first = (word[0] for word in islice(WORD.finditer(content), 3))
    return b" ".join(dict.fromkeys(chain(first, (word for word in words if not word.isascii()))))


def tidy(text: str) -> str:
    """The text as it looks: no invisible marks, and one plain space for any run of spaces."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", ODD_SPACES.sub(" ", INVISIBLE.sub("", text)))
    return re.sub("  +", " ", text.replace("\v", " ").replace("\f", " "))


def comparable(label: str) -> str:
    """One spelling for labels that differ only in case, spacing, width, dashes or apostrophes."""
    label = unicodedata.normalize("NFKC", tidy(label)).casefold()
    return " ".join(APOSTROPHES.sub("'", DASHES.sub("-", label)).split())


def read_table(
    path: Path, is_header: Callable[[list[str]], bool], expected: str
) -> tuple[list[str], list[Row]]:
    """The lower-case header and the rows below it. Empty rows are left out.

    Cells stay text, and are passed through `tidy`. `expected` describes the header in an error.
    """
    header, rows = open_table(path, is_header, expected)
    return header, list(rows)


def open_table(
    path: Path, is_header: Callable[[list[str]], bool], expected: str, limit: int | None = None
) -> tuple[list[str], Iterator[Row]]:
    """As `read_table`, a row at a time."""
    lines = tidy(read_text(path, limit)).splitlines()
    for separator in SEPARATORS:
        for number, line in enumerate(lines[:ROWS_ABOVE_HEADER], 1):
            if is_header(header := _lower(_cells(next(_reader([line[:MAX_HEADER]], separator))))):
                rows = _rows(path, lines, number, separator)
                return header, (row for row in rows if any(row[1]) and _lower(row[1]) != header)
    first = next(filter(None, lines), "")[:100]
    raise SketchrecError(f"{path} has no header row with {expected}. It starts with {first!r}.")


def require_width(path: Path, line: int, cells: list[str], width: int) -> list[str]:
    """A cell for each column. Empty ones at the end are often not saved."""
    if len(cells) == width:
        return cells
    if any(cells[width:]):
        raise SketchrecError(
            f"{path}, line {line}: more cells than the header has. "
            "Put quotes around a name or a number that holds the separator."
        )
    return (cells + [""] * width)[:width]


def parse_numbers(path: Path, cells: Sequence[str], lines: Sequence[int]) -> np.ndarray:
    """Finite numbers, all with a decimal point or all with a decimal comma."""
    commas = [place for place, cell in enumerate(cells) if "," in cell]
    if commas and (
        any("." in cell for cell in cells) or all(THOUSANDS.fullmatch(cells[i]) for i in commas)
    ):
        raise SketchrecError(
            f"{path}, line {lines[commas[0]]}: the comma in {cells[commas[0]]!r} could mark "
            "decimals or thousands. Write every number with a decimal point and no comma."
        )
    numbers = np.fromiter(map(_number, cells), float, len(cells))
    if len(faults := np.flatnonzero(~np.isfinite(numbers))):
        row = int(faults[0])
        raise SketchrecError(
            f"{path}, line {lines[row]}: {cells[row][:40]!r} is not a finite number "
            f"({len(faults):,} such in all)."
        )
    return numbers


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return np.nan


def _rows(path: Path, lines: list[str], header_line: int, separator: str) -> Iterator[Row]:
    # A quote that is never closed takes in every row below it, so also this added last row.
    reader = _reader(chain((f"{line}\n" for line in lines[header_line:]), ["end"]), separator)
    start = header_line + 1
    try:
        for row in reader:
            if header_line + reader.line_num > len(lines):
                if row != ["end"]:
                    raise csv.Error("a quote is never closed")
                return
            yield start, _cells(row)
            start = header_line + reader.line_num + 1
    except csv.Error as error:
        raise SketchrecError(f"{path}, line {start}: {error}.") from error


def _reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _cells(row: list[str]) -> list[str]:
    # ="007" is how people stop a spreadsheet from turning text into a number.
    return [c[2:-1] if c[:2] == '="' and c[2:].endswith('"') else c for c in map(str.strip, row)]


def _lower(cells: list[str]) -> list[str]:
    return [cell.lower() for cell in cells]
