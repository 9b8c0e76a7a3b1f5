"""One fold of one method: its folder and what it records."""

import json
import platform
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from sketchrec import __version__
from sketchrec.errors import SketchrecError
from sketchrec.faces import ALIGNMENT_VERSION
from sketchrec.runtime.outputs import remove_output, write_output
from sketchrec.runtime.storage import (
    PARTIAL,
    open_tensors,
    parse_versioned,
    write_json,
)

KIND, VERSION = "sketchrec run", 2
QUALITY_FORMAT = "sketchrec quality", 1
LIBRARIES = ("torch", "torchvision", "timm", "facenet-pytorch", "numpy", "pillow", "safetensors")


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def fold(self) -> int:
        return int(self.folder.name.removeprefix("fold"))

    @property
    def config(self) -> Path:
        return self.folder / "config.json"

    @property
    def toml(self) -> Path:
        return self.folder / "config.toml"

    @property
    def files(self) -> Path:
        return self.folder / "files.csv"

    @property
    def log(self) -> Path:
        return self.folder / "log.jsonl"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    @property
    def model(self) -> Path:
        return self.folder / "model.safetensors"

    @property
    def grid(self) -> Path:
        return self.folder / "grid.png"

    @property
    def real_photos(self) -> Path:
        return self.folder / "synthesized" / "real"

    @property
    def fake_photos(self) -> Path:
        return self.folder / "synthesized" / "fake"

    @property
    def quality(self) -> Path:
        return self.folder / "quality.json"

    @property
    def probes(self) -> Path:
        return self.folder / "probes.csv"

    @property
    def misses(self) -> Path:
        return self.folder / "misses.html"

    @property
    def strips(self) -> Path:
        return self.folder / "strips.jpg"

    @property
    def results(self) -> Path:
        """One file for all of the method's folds. So is `losses`."""
        return self.folder.with_name("results.json")

    @property
    def losses(self) -> Path:
        return self.folder.with_name("losses.png")

    @property
    def scores(self) -> Path:
        return self.folder / "scores.npz"

    @property
    def started(self) -> bool:
        """Whether it holds any work that could be lost."""
        return self.checkpoint.exists() or self.model.exists() or self.finished

    @property
    def previews(self) -> Path:
        return self.folder / "grids"

    @property
    def finished(self) -> bool:
        """The scores are written last, so they mark a finished run."""
        return self.scores.exists()

    def outputs(self) -> list[Path]:
        """What finishing this run may replace.

        Its record, checkpoint, model and scores are not among them: each is read as what it
        claims to be before anything takes its place.
        """
        pictures = [self.grid, self.grid.with_suffix(".pdf"), self.strips, self.misses]
        pictures += self.previews.glob("step*.png")
        pictures += self.folder.glob("synthesized/*/[0-9][0-9][0-9][0-9][0-9].png")
        return [
            self.log,
            self.probes,
            *pictures,
            *([] if self.started else [self.toml, self.files]),
        ]

    def read_config(self) -> dict[str, Any]:
        return parse_versioned(self.config.read_bytes(), KIND, VERSION, self.config)

    def write_config(self, record: dict[str, Any]) -> None:
        write_json(self.config, {"format": KIND, "version": VERSION, "environments": []} | record)

    def note_environment(self, device: str) -> None:
        """Record where the run works; a resume elsewhere adds an entry."""
        record, here = self.read_config(), environment(device)
        if here not in record["environments"]:
            self.write_config(record | {"environments": [*record["environments"], here]})

    def read_quality(self) -> dict[str, Any]:
        """The measures of its synthesized photos that have been computed so far."""
        if not self.quality.exists():
            return {}
        return parse_versioned(self.quality.read_bytes(), *QUALITY_FORMAT, self.quality)["measures"]

    def add_quality(self, measures: dict[str, Any]) -> None:
        kind, version = QUALITY_FORMAT
        record = {"format": kind, "version": version, "measures": self.read_quality() | measures}
        write_output(self.quality, json.dumps(record, indent=2).encode(), sync=True)

    def read_log(self) -> list[dict[str, Any]]:
        try:
            lines = self.log.read_bytes().splitlines() if self.log.exists() else []
            return [json.loads(line) for line in lines]
        except ValueError as error:
            raise SketchrecError(
                f"{self.log} is damaged. Delete it to go on without it."
            ) from error

    def tidy(self) -> None:
        """Remove what a killed process left, and training state that is no longer needed."""
        for path in self.folder.rglob(f".*{PARTIAL}"):
            path.unlink()
        if self.model.exists() and _is_checkpoint(self.checkpoint):
            self.checkpoint.unlink()
        if not self.started:
            for preview in self.previews.glob("step*.png"):
                remove_output(preview)


def environment(device: str) -> dict[str, Any]:
    """The hardware and the software that are at work now."""
    versions = {"python": platform.python_version(), "sketchrec": __version__}
    versions |= {name: metadata.version(name) for name in LIBRARIES}
    system = {"device": device, "platform": platform.platform()}
    return system | {"versions": versions, "alignment": ALIGNMENT_VERSION}


def _is_checkpoint(path: Path) -> bool:
    try:
        with open_tensors(path, "sketchrec checkpoint", sys.maxsize, "np"):
            return True
    except SketchrecError:
        return False
