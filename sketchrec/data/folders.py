"""Your own data as two folders: a subfolder for each person, or files with matching names."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from sketchrec.data.files import pictures_in, plain
from sketchrec.data.image_formats import SUFFIXES
from sketchrec.data.samples import Sample
from sketchrec.data.tables import comparable, tidy
from sketchrec.errors import SketchrecError, printable

# Words that say what a picture is, and not who is in it.
KIND = r"sketch(?:es)?|(?:photo|image|img|drawing|composite|caricature)s?|real"
# Folders with such names hold many people. Taking one for a person would spoil every figure.
NOT_A_PERSON = re.compile(
    rf"(?:{KIND}|train(?:ing)?|test(?:ing)?|validation|gallery|probes?|(?:fe)?male|(?:wo)?men"
    r"|set[ab]?|part|batch|fold|style|artist)\d?"
)
FEW_FOLDERS, MANY_PICTURES = 4, 10  # so do a few subfolders with many pictures


@dataclass(frozen=True)
class Folders:
    name: str  # of the study
    root: Path  # holds both folders
    samples: list[Sample]
    orphan_sketches: list[Path]  # with no photo of their person
    orphan_photos: list[Path]  # with no sketch
    loose_matches: list[tuple[str, str]]  # a sketch's name and a photo's, where they differ


def read_folders(sketch_folder: Path, photo_folder: Path) -> Folders:
    """A person's identity is the name of their photo, or of their subfolder of photos."""
    first, second = (Path(os.path.abspath(f.expanduser())) for f in (sketch_folder, photo_folder))
    outer, inner = sorted([first.resolve(), second.resolve()])
    if inner.is_relative_to(outer):
        raise SketchrecError("--sketches and --photos must be two folders, neither in the other.")
    drawn, shot = _people(first, "--sketches"), _people(second, "--photos")
    mates = _match(drawn, shot)
    samples = [Sample(path, name, "photo") for name, paths in shot.items() for path in paths]
    samples += [Sample(path, mates[name], "sketch") for name in mates for path in drawn[name]]
    named = first.parent if re.fullmatch(KIND, plain(first.name)) else first
    return Folders(
        name=named.name or "folders",
        root=next((folder for folder in first.parents if second.is_relative_to(folder)), first),
        samples=sorted(samples, key=lambda s: (s.identity, s.modality, s.path)),
        orphan_sketches=sorted(p for name in drawn.keys() - mates for p in drawn[name]),
        orphan_photos=sorted(p for name in shot.keys() - mates.values() for p in shot[name]),
        loose_matches=[(a, b) for a, b in mates.items() if comparable(a) != comparable(b)],
    )


def _people(folder: Path, flag: str) -> dict[str, list[Path]]:
    """The pictures under each name: that of their subfolder, or else of their file."""
    if not folder.is_dir() or not (paths := pictures_in(folder)):
        raise SketchrecError(f"{flag} {folder} is not a folder that holds pictures.")
    # An archive often unpacks into a folder of its own.
    folder = Path(os.path.commonpath([path.parent for path in paths]))
    people: dict[str, list[Path]] = defaultdict(list)
    spellings: dict[str, str] = {}
    for path in paths:
        name, *below = path.relative_to(folder).parts
        while not below and name.lower().endswith(SUFFIXES):
            name = re.sub(r"(?i)\.\w+(\.bz2)?$", "", name)
        people[spellings.setdefault(comparable(name), printable(tidy(name)))].append(path)
    for name, own in people.items():
        few_and_full = len(people) <= FEW_FOLDERS and len(own) >= MANY_PICTURES
        if own[0].parent != folder and (few_and_full or NOT_A_PERSON.fullmatch(plain(name))):
            raise SketchrecError(
                f"{flag}: each subfolder must be one person, and {folder / name} looks like a "
                f"group of people. Give that subfolder as {flag}, or list the images in a "
                "--manifest."
            )
    return people


def _match(sketches: Collection[str], photos: Collection[str]) -> dict[str, str]:
    """Each sketch name's photo name. A looser rule sees only what the stricter ones left over."""
    mates: dict[str, str] = {}
    for rule in (_exact, _without_kind, _without_shared_words):
        ours, theirs = _unique(rule(sketches)), _unique(rule(photos))
        taken = set(mates.values())
        for key, name in ours.items():
            if name not in mates and key in theirs and theirs[key] not in taken:
                mates[name] = theirs[key]
    return mates


def _unique(keys: dict[str, str]) -> dict[str, str]:
    """The name for each key, where only one name has it. Nothing ambiguous is matched."""
    names = defaultdict(list)
    for name, key in keys.items():
        names[key].append(name)
    return {key: found[0] for key, found in names.items() if key and len(found) == 1}


def _exact(names: Collection[str]) -> dict[str, str]:
    return {name: comparable(name) for name in names}


def _without_kind(names: Collection[str]) -> dict[str, str]:
    """`Ann-Lee_sketch` matches `ann lee`, and `sketch007` matches `image7`."""
    return {name: _joined(_words(name)) for name in names}


def _without_shared_words(names: Collection[str]) -> dict[str, str]:
    """Without the start and the end that all names share: `AR_001_I` matches `1`."""
    words = {name: _words(name) for name in names}
    start = _shared(words.values())
    end = _shared(own[start:][::-1] for own in words.values())
    return {name: _joined(own[start : len(own) - end]) for name, own in words.items()}


def _shared(lists: Iterable[list[str]]) -> int:
    """How many words at the start are the same in all the lists."""
    return len(list(takewhile(lambda words: len(set(words)) == 1, zip(*lists, strict=False))))


def _words(name: str) -> list[str]:
    """The runs of letters, and the numbers without their leading zeros."""
    found = re.findall(r"[0-9]+|[^0-9\s_.,'()\[\]-]+", comparable(name))
    return [word.lstrip("0") or "0" for word in found if not re.fullmatch(KIND, word)]


def _joined(words: Iterable[str]) -> str:
    """Numbers stay apart, so that `1-11` is not `11-1`."""
    return "".join(f"<{word}>" if word.isdigit() else word for word in words)
