"""The --data folder. Readers note here what they cannot find, so that one message lists it all."""

import csv
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sketchrec.data.files import plain, subfolders, walk
from sketchrec.errors import SketchrecError

PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, beside it in a clone.
SPLITS = next(p for p in (PACKAGE / "data_splits", PACKAGE.parent / "data_splits") if p.is_dir())


@dataclass(frozen=True)
class Archive:
    """A .tar.gz file that `sketchrec download NAME` fetches."""

    name: str
    url: str
    sha256: str | None = None


@dataclass(frozen=True)
class Source:
    """A dataset, and where its publisher hands it out."""

    folder: str
    ask: str  # where to get it
    example: str  # a file in it
    aliases: tuple[str, ...] = ()  # other names of its folder
    archive: Archive | None = None

    def is_named(self, name: str) -> bool:
        return plain(name) in map(plain, (self.folder, *self.aliases))


class DataRoot:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.gaps: dict[Source, list[str]] = {}
        self.absent: set[Source] = set()

    def folders(self, source: Source) -> list[Path]:
        """The folders that have the dataset's name, at the top or one level down."""
        top = subfolders(self.folder)
        wrapped = (inner for outer in top for inner in subfolders(outer))
        return [folder for folder in top if source.is_named(folder.name)] or [
            folder for folder in wrapped if source.is_named(folder.name)
        ]

    def files(self, source: Source) -> dict[Path, tuple[str, ...]]:
        """The dataset's files, each with the `plain` names of the folders that lead to it."""
        folders = self.folders(source)
        files = {
            path: tuple(map(plain, path.relative_to(folder).parts[:-1]))
            for folder in folders
            for path in walk(folder)
        }
        if not files:
            self.missing(source, "its folder is empty" if folders else "not found")
        return files

    def missing(self, source: Source, what: str) -> None:
        """Note a part without which the setting cannot be built."""
        self.lacks(source, what)
        self.absent.add(source)

    def lacks(self, source: Source, what: str, names: Iterable[str] | None = None) -> None:
        """Note a smaller gap, which --allow-partial accepts. With `names`, only if any is given."""
        if names is not None:
            if not (listed := sorted(names)):
                return
            more = ", ..." if len(listed) > 10 else ""
            what = f"{what} ({len(listed):,}): {', '.join(listed[:10])}{more}"
        if source not in self.absent:
            self.gaps.setdefault(source, []).append(what)

    def report(self) -> str:
        lines = [f"Data is missing from {self.folder}:"]
        for source, gaps in self.gaps.items():
            lines += [f"  - {source.folder}: {gap}" for gap in gaps]
            if source.archive:
                command = ["sketchrec", "download", source.archive.name, "--data", str(self.folder)]
                lines.append(f"      run {shlex.join(command)}, or by hand:")
            lines += [f"      {step}" for step in self.advice(source)]
        return "\n".join(lines)

    def advice(self, source: Source) -> list[str]:
        """How to get the dataset by hand."""
        example = self.folder / source.folder / source.example
        return [f"get it from {source.ask}", f"unpack it so that there is {example}"]


def read_split(name: str) -> list[dict[str, str]]:
    """The rows of one of our own lists in data_splits/."""
    path = SPLITS / name
    if not path.is_file():
        raise SketchrecError(f"{path} is missing. Install sketchrec again.")
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
