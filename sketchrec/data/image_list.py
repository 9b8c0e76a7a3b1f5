"""What manifests and people files share: a CSV with an image's path and identity in each row."""

import functools
import os
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from sketchrec.data.tables import comparable, read_table, tidy
from sketchrec.errors import SketchrecError, itemize

MAX_ROWS = 200_000


class BadRowError(ValueError):
    pass


class ImageList(ABC):
    """Reads the file at `path`, and passes each row to `add`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._spellings: dict[tuple[str, str], str] = {}
        self._listing = functools.cache(_listing)

    @abstractmethod
    def add(self, row: dict[str, str], line: int) -> None:
        """Take one row, whose keys are the lower-case column names, or raise BadRowError."""

    def read(self, required: Sequence[str], max_rows: int = MAX_ROWS) -> None:
        """Each row needs a value in the `required` columns. One error lists all the bad rows."""
        expected = f"the columns {', '.join(required[:-1])} and {required[-1]}"
        header, rows = read_table(self.path, lambda cells: set(required) <= set(cells), expected)
        if repeated := {name for name in header if name and header.count(name) > 1}:
            raise SketchrecError(
                f"{self.path} has more than one column named {', '.join(sorted(repeated))}."
            )
        if not 0 < len(rows) <= max_rows:
            raise SketchrecError(
                f"{self.path} has {len(rows):,} rows; it must have 1 to {max_rows:,}."
            )
        faults = []
        for line, cells in rows:
            row = defaultdict(str, zip(header, cells, strict=False))
            try:
                if any(cells[len(header) :]):
                    raise BadRowError("more cells than the header; put quotes around any separator")
                if empty := [name for name in required if not row[name]]:
                    raise BadRowError(f"no {' or '.join(empty)}")
                self.add(row, line)
            except BadRowError as fault:
                faults.append(f"line {line}: {fault}")
        if faults:
            raise SketchrecError(itemize(f"{self.path} has rows that cannot be used:", faults))

    def identity(self, cell: str) -> str:
        identity = " ".join(cell.split())  # one plain space, whatever was pasted
        if (other := self.first_spelling("identity", identity)) != identity:
            raise BadRowError(f"identities {identity!r} and {other!r} differ only in case or style")
        if re.fullmatch(r"#(N/A|NV|[A-Z/0]+[!?])|\d([.,]\d+)?E\+\d\d", identity):
            raise BadRowError(f"identity {identity} is a spreadsheet's error or rounded number")
        return identity

    def first_spelling(self, column: str, value: str) -> str:
        """How this column first wrote the value, in whatever letter case, spacing or style."""
        return self._spellings.setdefault((column, comparable(value)), value)

    def as_typed(self, typed: str) -> Path:
        """The path from the list's own folder, whether or not there is such a file."""
        return self.path.parent / os.path.expanduser(typed.replace("\\", "/"))

    def locate(self, typed: str) -> Path:
        """The file, as Windows or macOS would find it: with either slash, in any letter case."""
        if os.path.isfile(exact := self.as_typed(typed)):
            return exact
        path = Path()
        for part in exact.parts:
            if os.path.exists(path / part):
                path /= part
                continue
            matches = self._listing(path).get(_fold(part), [])
            if len(matches) != 1:
                cause = f"matches both {' and '.join(matches)}" if matches else "does not exist"
                raise BadRowError(f"{typed} {cause} (paths start from {self.path.name}'s folder)")
            path /= matches[0]
        if not path.is_file():
            raise BadRowError(f"{typed} is not a file")
        return path


def _fold(name: str) -> str:
    """Cells are tidied when they are read, so a file's name must be tidied too."""
    return tidy(name).strip().casefold()


def _listing(folder: Path) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name in sorted(os.listdir(folder)) if folder.is_dir() else []:
        names[_fold(name)].append(name)
    return names
