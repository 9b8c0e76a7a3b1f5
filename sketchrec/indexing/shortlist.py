"""What a search returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sketchrec.matching.calibration import StrangerRate
from sketchrec.matching.model import Picture


@dataclass(frozen=True)
class Candidate:
    """A face for a person to look at. Some face always comes first: that makes it no match."""

    path: str  # or the name of a picture that was added from memory
    score: float  # a cosine
    stranger_rate: StrangerRate | None  # None, where no bound can be given
    doubt: str  # any warnings about the photo, such as a poor alignment or a missing file
    thumbnail: bytes = field(repr=False)  # a JPEG of the aligned face
    face: tuple[int, ...] | None = None  # left, top, right, bottom; None in a version 1 index
    page: int = 1
    missing: bool = False  # there is no file at `path` now
    identity: str | None = None
    columns: dict[str, str] = field(default_factory=dict, hash=False)  # from the people file

    def as_record(self, with_people: bool = False) -> dict[str, Any]:
        rate = self.stranger_rate and vars(self.stranger_rate)
        record = {
            "path": self.path,
            "score": self.score,
            "stranger_rate": rate,
            "doubt": self.doubt,
        }
        record |= {"face": self.face, "page": self.page, "missing": self.missing}
        return record | (
            {"identity": self.identity, "columns": self.columns} if with_people else {}
        )


@dataclass(frozen=True)
class Sketch:
    """A sketch as it was aligned for a search."""

    name: str  # its path; empty for a picture from memory
    picture: Picture = field(repr=False)
    landmarks: np.ndarray  # (5, 2)
    given: bool  # the landmarks are the user's, not the detector's
    doubt: str  # about the alignment; empty if there is none
    crop: np.ndarray = field(repr=False)  # uint8 (size, size, 3)


@dataclass(frozen=True)
class Shortlist:
    """The candidates for one sketch, or for several sketches of one person. The best is first."""

    candidates: list[Candidate]
    gallery: int  # the distinct faces that were searched
    people: int | None  # the same by person; None if the index has no people
    where: tuple[str, ...]  # the conditions that they passed
    indexed: int  # the faces in the whole index
    sketches: tuple[Sketch, ...] = field(repr=False, compare=False)

    @property
    def doubt(self) -> str:
        """About the sketches' alignment; empty if there is none."""
        return "; ".join(dict.fromkeys(sketch.doubt for sketch in self.sketches if sketch.doubt))

    @property
    def crop(self) -> np.ndarray:
        """The first sketch, aligned."""
        return self.sketches[0].crop

    def as_record(self) -> dict[str, Any]:
        with_people = self.people is not None
        candidates = [candidate.as_record(with_people) for candidate in self.candidates]
        record = {"candidates": candidates, "gallery": self.gallery, "doubt": self.doubt}
        return record | ({"people": self.people} if with_people else {})
