"""The records that flow from the readers to training and scoring."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

Modality = Literal["sketch", "photo"]
Landmarks = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Sample:
    """One image of one person."""

    path: Path
    identity: str
    modality: Modality
    drawn_from: Path | None = None  # a sketch's own photo, where that is known
    landmarks: Landmarks | None = None  # used in place of detection
    spare_landmarks: Landmarks | None = None  # used if detection fails
    groups: tuple[tuple[str, str], ...] = ()  # (column, value) to report results by
    # More groups, which follow from the image itself, so a study's data fingerprint needs none.
    listed_groups: tuple[tuple[str, str], ...] = ()

    @property
    def all_groups(self) -> dict[str, str]:
        return dict(self.groups + self.listed_groups)


class Counts(NamedTuple):
    train: int  # sketch-photo pairs
    probes: int
    gallery: int

    def __str__(self) -> str:
        return f"{self.train:,} training pairs, {self.probes:,} probes, gallery of {self.gallery:,}"


@dataclass(frozen=True)
class Fold:
    number: int
    train: list[Sample]
    probes: list[Sample]
    enrolled: list[Sample]
    distractors: list[Sample]

    @property
    def gallery(self) -> list[Sample]:
        return self.enrolled + self.distractors

    @property
    def counts(self) -> Counts:
        return Counts(len(sketches(self.train)), len(self.probes), len(self.gallery))

    def also_training(self, samples: list[Sample]) -> Fold:
        return replace(self, train=self.train + samples)

    def roles(self) -> Iterator[tuple[str, Sample]]:
        yield from (("train", sample) for sample in self.train)
        yield from (("test", sample) for sample in self.probes + self.enrolled)
        yield from (("distractor", sample) for sample in self.distractors)


@dataclass(frozen=True)
class Setting:
    name: str
    folds: list[Fold]
    root: Path  # runs name their files relative to this
    protocol: Counts | None = None  # what each fold must have
    from_paper: bool = False
    deviations: list[str] = field(default_factory=list)  # how it departs from its protocol
    notes: list[str] = field(default_factory=list)  # what a reader of the results must know
    problems: list[str] = field(default_factory=list)  # what must be put right before training
    real_people: bool = True  # drawn ones say nothing of real faces, so they calibrate no model


def sketches(samples: Iterable[Sample]) -> list[Sample]:
    return [sample for sample in samples if sample.modality == "sketch"]


def photos(samples: Iterable[Sample]) -> list[Sample]:
    return [sample for sample in samples if sample.modality == "photo"]


def identities(samples: Iterable[Sample]) -> set[str]:
    return {sample.identity for sample in samples}


def samples_of(folds: Iterable[Fold]) -> list[Sample]:
    return list(dict.fromkeys(sample for fold in folds for _, sample in fold.roles()))


def pair(identity: str, sketch: Path, photo: Path, **groups: str) -> list[Sample]:
    drawn = Sample(sketch, identity, "sketch", drawn_from=photo, groups=tuple(groups.items()))
    return [drawn, Sample(photo, identity, "photo")]


def relative_name(sample: Sample, root: Path) -> str:
    path = Path(os.path.abspath(sample.path))
    root = Path(os.path.abspath(root))
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
