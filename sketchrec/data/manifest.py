"""Anyone's own data: a CSV with one image a row."""

import math
from pathlib import Path

from sketchrec.config import DataConfig
from sketchrec.data.folds import final_fold, hold_out, make_fold, random_folds
from sketchrec.data.image_list import BadRowError, ImageList
from sketchrec.data.samples import Fold, Landmarks, Modality, Sample, identities, photos, sketches
from sketchrec.data.tables import THOUSANDS
from sketchrec.errors import SketchrecError, itemize

REQUIRED = ("path", "identity", "modality")
LANDMARK_COLUMNS = tuple(f"{axis}{point}" for point in range(1, 6) for axis in "xy")
MODALITIES: dict[str, Modality] = {
    "sketch": "sketch", "sketches": "sketch", "photo": "photo", "photos": "photo",
}  # fmt: skip
ROLES = ("train", "test", "distractor")


def read_manifest(path: Path) -> tuple[list[Sample], dict[str, str]]:
    """The samples, in an order that ignores the file's, and each identity's role if it has one."""
    entries = _Manifest(path)
    entries.read(REQUIRED)
    samples = [sample for sample, _ in entries.samples.values()]
    return sorted(samples, key=lambda s: (s.identity, s.modality, s.path)), entries.roles


class _Manifest(ImageList):
    """Rows so far, against which the next one is checked."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.samples: dict[Path, tuple[Sample, int]] = {}
        self.roles: dict[str, str] = {}

    def add(self, row: dict[str, str], line: int) -> None:
        identity = self.identity(row["identity"])
        modality, role = row["modality"].lower(), row["role"].lower()
        if modality not in MODALITIES:
            raise BadRowError(f"modality {row['modality']!r} is neither sketch nor photo")
        if role and role not in ROLES:
            raise BadRowError(f"role {row['role']!r} is not train, test or distractor")
        if role and self.roles.setdefault(identity, role) != role:
            raise BadRowError(f"{identity!r} is both {self.roles[identity]} and {role}")
        if role == "distractor" and MODALITIES[modality] == "sketch":
            raise BadRowError("a distractor must be a photo")

        groups = tuple(
            (name, self.first_spelling(name, value))
            for name, value in sorted(row.items())
            if name and value and name not in (*REQUIRED, "role", *LANDMARK_COLUMNS)
        )
        path = self.locate(row["path"])
        sample = Sample(path, identity, MODALITIES[modality], None, _landmarks(row), None, groups)
        first, first_line = self.samples.setdefault(path, (sample, line))
        if first != sample:
            raise BadRowError(f"{row['path']} is also on line {first_line}, with other values")


def _landmarks(row: dict[str, str]) -> Landmarks | None:
    cells = [row[name] for name in LANDMARK_COLUMNS]
    if all(cell.lower() in ("", "na", "n/a", "#n/a", "nan", "null", "none", "-") for cell in cells):
        return None
    commas = [cell for cell in cells if "," in cell]
    if 0 < len(commas) < len(cells) and all(map(THOUSANDS.fullmatch, commas)):
        raise BadRowError(f"the comma in {commas[0]!r} could mark decimals or thousands")
    numbers = [_coordinate(name, cell) for name, cell in zip(LANDMARK_COLUMNS, cells, strict=True)]
    return tuple(zip(numbers[::2], numbers[1::2], strict=True))


def _coordinate(column: str, cell: str) -> float:
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise BadRowError(f"{column} is {cell!r}; landmarks need a number in each of x1 to y5")
    return number


def manifest_folds(
    samples: list[Sample], roles: dict[str, str], more_distractors: list[Sample], config: DataConfig
) -> list[Fold]:
    """One fold if roles name the test people, or else five random ones."""
    train, test, distractor_people = ({i for i in roles if roles[i] == role} for role in ROLES)
    distractors = photos(s for s in samples if s.identity in distractor_people) + more_distractors
    people = [sample for sample in samples if sample.identity not in distractor_people]
    if not test:
        return random_folds(people, distractors, config.train_share, config, always_train=train)
    if undecided := sorted(identities(people) - train - test):
        heading = "Once any identity has the role test, all need a role. These have none:"
        raise SketchrecError(itemize(heading, undecided))
    if config.final:
        return [final_fold(people, distractors, config.split_seed, always_train=train)]
    fold = make_fold(1, people, train, test, distractors)
    return [hold_out(fold, config.split_seed) if config.validate else fold]


def orphans(samples: list[Sample]) -> list[str]:
    """Identities with a sketch and no photo: nothing could match them."""
    return sorted(identities(sketches(samples)) - identities(photos(samples)))
