"""A fold's saved scores. Every figure in a report is computed from these."""

import io
import zipfile
import zlib
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from sketchrec.errors import SketchrecError
from sketchrec.evaluation.metrics import Matches, match_probes, probe_ranks
from sketchrec.runtime.storage import digest, require_version, write_bytes

KIND, VERSION = "sketchrec scores", 2  # version 1 is unmarked, and has no SSIM
UNREADABLE = (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Scores:
    scores: np.ndarray  # float (P, G); higher is more alike
    probe_identity: np.ndarray  # text (P,)
    gallery_identity: np.ndarray  # text (G,)
    probe_path: np.ndarray
    gallery_path: np.ndarray
    distractor: np.ndarray  # bool (G,)
    group_columns: np.ndarray  # text (C,)
    probe_groups: np.ndarray  # text (P, C); empty where a probe has no value
    ssim: np.ndarray | None = None  # (P,), of the synthesized photo, where there is a generator
    ssim_of_source: np.ndarray | None = None  # bool (P,): against the drawn photo, not just a mate

    def ranks(self) -> np.ndarray:
        return probe_ranks(self.scores, self.probe_identity, self.gallery_identity)

    def matches(self) -> Matches:
        return match_probes(self.scores, self.probe_identity, self.gallery_identity)

    def without_distractors(self) -> Scores:
        kept = ~self.distractor
        gallery = ("gallery_identity", "gallery_path", "distractor")
        columns = {name: getattr(self, name)[kept] for name in gallery}
        return replace(self, scores=self.scores.compress(kept, 1), **columns)

    def together(self) -> Scores:
        """All of a person's sketches as one probe, whose scores are the mean of theirs.

        For cosine scores, this puts the candidates in the same order as the mean embedding does.
        """
        people = np.unique(self.probe_identity)
        rows = [self.probe_identity == person for person in people]
        groups = [self.probe_groups[own] for own in rows]
        return replace(
            self,
            scores=np.array([self.scores[own].mean(axis=0, dtype=float) for own in rows]),
            probe_identity=people,
            probe_path=np.array([" + ".join(sorted(self.probe_path[own])) for own in rows]),
            probe_groups=np.array([np.where((g == g[0]).all(0), g[0], "(mixed)") for g in groups]),
            ssim=None,
            ssim_of_source=None,
        )

    def fingerprints(self) -> dict[str, str]:
        """Hashes of the probes and of the gallery, whatever their order.

        The paths of distractors are left out, since their folder may move.
        """
        probed = np.isin(self.gallery_identity, self.probe_identity)
        sides = {
            "probes": (self.probe_identity, self.probe_path),
            "gallery": (self.gallery_identity, np.where(probed, self.gallery_path, "")),
        }
        return {
            side: digest(sorted(zip(people.tolist(), paths.tolist(), strict=True)))[:16]
            for side, (people, paths) in sides.items()
        }

    def save(self, path: Path) -> None:
        arrays = {name: array for name, array in vars(self).items() if array is not None}
        buffer = io.BytesIO()
        np.savez(buffer, format=KIND, version=VERSION, **arrays)
        write_bytes(path, buffer.getvalue())

    @staticmethod
    def load(path: Path) -> Scores:
        try:
            return Scores(**read_arrays(path))
        except UNREADABLE as error:
            raise SketchrecError(
                f"{path} is damaged. Delete it and run its training command again: "
                "the saved model is scored, not retrained."
            ) from error


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Those fields of `Scores` that an .npz file holds. Raises one of UNREADABLE."""
    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        if "format" in arrays:
            require_version(int(arrays["version"]), VERSION, path)
        return {field.name: arrays[field.name] for field in fields(Scores) if field.name in arrays}
