"""People with photos only: distractors who fill the gallery, and extra people to train on."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from sketchrec.config import DataConfig
from sketchrec.data.datasets.meds_fei import FEI, MEDS, read_fei, read_meds
from sketchrec.data.datasets.open_sets import LFW, cavi_people_in_lfw, read_lfw, read_photo_only_lfw
from sketchrec.data.files import pick, pictures_in, plain
from sketchrec.data.folds import shuffled
from sketchrec.data.root import DataRoot, Source
from sketchrec.data.samples import Sample
from sketchrec.errors import SketchrecError
from sketchrec.plugins import SETTINGS, plugin_of


@dataclass(frozen=True)
class DistractorSet:
    """A dataset of photos, and how many of its people the paper puts in the gallery."""

    source: Source
    read: Callable[[DataRoot], dict[str, list[Path]]]
    people: int

    def is_named(self, name: str) -> bool:
        return self.source.is_named(name) and not name.startswith(".")  # ./lfw is a folder

    def choose(self, root: DataRoot, without: Collection[str] = ()) -> list[Sample]:
        """The same people in every fold and for every seed."""
        found = {name: files for name, files in self.read(root).items() if name not in without}
        if len(found) < self.people:
            root.lacks(self.source, f"{len(found):,} usable people of the {self.people} needed")
        chosen = sorted(shuffled(found, "distractors")[: self.people])
        return [Sample(pick(found[person]), person, "photo") for person in chosen]


PAPER_SETS = (
    DistractorSet(MEDS, read_meds, 509),
    DistractorSet(FEI, read_fei, 199),
    DistractorSet(LFW, read_lfw, 813),
)


def paper_distractors(root: DataRoot) -> list[Sample]:
    return [sample for entry in PAPER_SETS for sample in entry.choose(root)]


def named_distractors(
    root: DataRoot, names: tuple[str, ...], without: Collection[str] = ()
) -> list[Sample]:
    """The sets and folders that --distractors names. No set gives a person in `without`."""
    if [name.lower() for name in names] == ["none"]:
        return []
    chosen: dict[Path, Sample] = {}
    for number, name in enumerate(names, 1):
        entry = next((e for e in PAPER_SETS if e.is_named(name)), None)
        found = entry.choose(root, without) if entry else _folder(Path(name).expanduser(), number)
        for sample in found:
            chosen.setdefault(sample.path.resolve(), sample)
    return list(chosen.values())


def _folder(folder: Path, number: int) -> list[Sample]:
    """Each image counts as a person. Merging some by guesswork could only improve the ranks."""
    paths = pictures_in(folder) if folder.is_dir() else []
    if not paths:
        raise SketchrecError(
            f"--distractors {folder}: give a folder that holds images, MEDS-II, FEI, lfw, "
            "or none on its own."
        )
    return [Sample(p, f"extra{number}/{p.relative_to(folder).as_posix()}", "photo") for p in paths]


def photo_only_people(config: DataConfig) -> list[Sample]:
    """LFW's listed people with two photos, if they are in --data. None is ever a distractor.

    None is used with your own data, a plug-in's dataset or a folder of distractors, because those
    could hold the same people. With `cavi` or `open`, those who are also in CaVI are left out.
    """
    names = [name for name in config.distractors if name.lower() != "none"]
    own_gallery = any(not any(entry.is_named(name) for entry in PAPER_SETS) for name in names)
    if (
        config.is_own_data
        or config.is_demo
        or own_gallery
        or plugin_of(SETTINGS.find(config.setting or ""))
    ):
        return []
    people = read_photo_only_lfw(DataRoot(config.data.expanduser()))
    tested = cavi_people_in_lfw() if plain(config.setting or "") in ("cavi", "open") else {}
    return [sample for sample in people if sample.identity not in tested]
