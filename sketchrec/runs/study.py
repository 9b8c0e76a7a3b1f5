"""A study: the runs in one --out folder. They share their data, so they fit in one table."""

import contextlib
import json
import re
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import filelock

from sketchrec.errors import SketchrecError, itemize, printable
from sketchrec.methods.base import stored_options
from sketchrec.plugins import METHODS
from sketchrec.runs.run import Run
from sketchrec.runtime.locks import lock_file
from sketchrec.runtime.options import flag
from sketchrec.runtime.outputs import require_replaceable

TABLES = (
    *("identification", "paired", "thresholds", "mates", "mates-paired", "mates-thresholds"),
    *("groups", "synthesis"),
)
CHARTS = ("cmc", "ranks", "roc", "generators")


def report_files(folder: Path) -> list[Path]:
    """Every file that a report in this folder may have."""
    return [
        folder / "report.html",
        *(folder / f"{name}.{suffix}" for name in CHARTS for suffix in ("png", "pdf")),
        *(folder / "tables" / f"{n}.{suffix}" for n in TABLES for suffix in ("csv", "md", "tex")),
    ]


class Study:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def run(self, name: str, fold: int) -> Run:
        return Run(self.folder / name / f"fold{fold}")

    def runs(self) -> list[Run]:
        folders = (path.parent for path in sorted(self.folder.glob("*/fold*/config.json")))
        return [Run(folder) for folder in folders if re.fullmatch(r"fold\d+", folder.name)]

    def outputs(self, runs: list[Run]) -> list[Path]:
        """What a report on these runs may replace."""
        shared = (p for r in runs for p in (r.results, r.losses, r.losses.with_suffix(".pdf")))
        return [*report_files(self.folder), *dict.fromkeys(shared)]

    def lock(self) -> contextlib.AbstractContextManager[None]:
        """Held briefly, to add a run or to write the report."""
        return lock_file(self.folder / ".lock", blocking=True)

    @contextlib.contextmanager
    def reserve(self, runs: list[Run]) -> Iterator[None]:
        """Lock these runs against other processes. The locks end if this process is killed.

        A user's file that the runs or their report would replace is refused now, before training.
        """
        require_replaceable(self.outputs([*self.runs(), *runs]))
        with contextlib.ExitStack() as stack:
            for run in runs:
                try:
                    stack.enter_context(_run_lock(run))
                except filelock.Timeout:
                    raise SketchrecError(
                        f"{run.folder} is in use by another process. Wait for it, "
                        "or choose other --folds, --method or --out."
                    ) from None
                if run.config.exists():
                    run.read_config()  # it refuses a config.json that sketchrec did not write
                else:
                    _require_empty(run)
                if not run.finished:
                    require_replaceable(run.outputs())
                run.tidy()
            yield

    def require_compatible(self, record: dict[str, Any], own: Collection[Run] = ()) -> None:
        """Refuse a run that would mix with others made from other data or options.

        `own` are the runs that this process has reserved.
        """
        record = json.loads(json.dumps(record))
        for run in self.runs():
            # A run that failed before saving anything may be run again with other options.
            if not (run.started or (run not in own and _in_use(run))):
                continue
            other = run.read_config()
            if other["data_fingerprint"] != record["data_fingerprint"]:
                paths = ("data", "manifest", "sketches", "photos")
                changes = _changes(other["data"], record["data"], ignore=paths)
                cause = changes or ["images, identities, roles, landmarks or groups have changed"]
                heading = f"{self.folder} holds runs on other data (see {run.files}):"
                raise SketchrecError(itemize(heading, cause) + "\nChoose another --out.")
            same_folder = run.folder.parent.name.casefold() == record["name"].casefold()
            if not (same_folder or _are_one_ablation(other, record)):
                continue
            old, new = (stored_options(r, run.config) for r in (other, record))
            ignored = set() if same_folder else _own_options(other, record)
            if (checksum := new.get("backbone_sha256")) and checksum == old.get("backbone_sha256"):
                ignored |= {"backbone", "face_model"}  # the same .onnx file, by another path
            changes, flags = _changes(old, new, ignored), _as_flags(old, new, ignored)
            if other["method"] != record["method"] and same_folder:
                changes = [f"--method was {other['method']}, and is now {record['method']}"]
                flags = ""
            if not changes and other.get("photo_only") != record.get("photo_only"):
                changes.append("--data has gained, lost or changed LFW's photo-only people")
            if changes:
                heading = f"{run.folder} was made with another configuration:"
                raise SketchrecError(
                    f"{itemize(heading, changes)}\nTo go on with it, repeat its options{flags}. "
                    "Or keep this one apart with a new --name or --out."
                )


def _are_one_ablation(*records: dict[str, Any]) -> bool:
    """Whether both runs belong to one `Method.ablation`, and neither was given a --name."""
    names = {record["method"] for record in records}
    return all(
        record["name"] == record["method"]
        and record["method"] in METHODS
        and names <= set(METHODS[record["method"]].ablation)
        for record in records
    )


def _own_options(*records: dict[str, Any]) -> set[str]:
    """The options that only one of the two methods has."""
    first, second = (set(METHODS[record["method"]].names()) for record in records)
    return first ^ second


def _run_lock(run: Run) -> contextlib.AbstractContextManager[None]:
    return lock_file(run.folder / ".lock", blocking=False)


def _in_use(run: Run) -> bool:
    try:
        with _run_lock(run):
            return False
    except filelock.Timeout:
        return True


def _require_empty(run: Run) -> None:
    if any(not path.name.startswith(".") for path in run.folder.iterdir()):
        raise SketchrecError(
            f"{run.folder} holds files but no config.json, so what made them is unknown. "
            "Move them away, or choose another --out."
        )


def _changes(old: dict[str, Any], new: dict[str, Any], ignore: Collection[str] = ()) -> list[str]:
    return [
        f"{flag(name)} was {old.get(name, 'not set')}, and is now {new.get(name, 'not set')}"
        for name in old | new
        if name not in ignore and old.get(name) != new.get(name)
    ]


def _as_flags(old: dict[str, Any], new: dict[str, Any], ignore: Collection[str]) -> str:
    """The old values of the changed options, as they would be typed."""
    words = []
    for name, value in old.items():
        if name not in ignore and value != new.get(name) and not isinstance(value, bool):
            words += [flag(name), *map(str, value if isinstance(value, list) else [value])]
    return f" ({printable(shlex.join(words))})" if words else ""
