"""The commands from the shell and from Python, at a usual size and at ten times that."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import sketchrec
from benchmarks.measure import Cost, in_a_new_process, measure, time_command
from sketchrec.config import DataConfig
from sketchrec.data.datasets.open_sets import read_fs2k
from sketchrec.data.files import images, walk
from sketchrec.data.loading import load_setting
from sketchrec.data.root import DataRoot
from sketchrec.data.samples import sketches
from sketchrec.faces.images import read_image
from sketchrec.reporting.formats import Table
from sketchrec.runtime.console import say
from sketchrec.runtime.storage import write_csv, write_png

PHOTOS, SKETCHES, TOGETHER, PAIRS, VALUES, SYNTHESIZED = 250, 10, 3, 70, 2, 15  # the usual sizes
INTERFACES = ("shell", "python")


class Work(NamedTuple):
    name: str
    command: str
    call: Callable[[], object] | None = None  # the same from Python


def work_list() -> list[Work]:
    """In order, within a folder from `_write_inputs`. Later ones use what earlier ones made."""

    def index() -> sketchrec.Index:
        return sketchrec.Index("index")

    def search() -> None:
        found = list((gallery := index()).search_each(_files("few"), where=["age<40"]))
        gallery.save_report("found.html", *found)  # type: ignore[arg-type]
        gallery.save_csv("found.csv", *found)  # type: ignore[arg-type]

    def synthesize() -> None:
        model = sketchrec.Model("../model.safetensors")
        for sketch in _files("few"):
            model.synthesize(sketch, paste_back=True).save(f"{sketch.stem}.png")

    own = {"sketches": "sketches", "photos": "photos", "preset": "small", "method": "hog"}
    train = "train " + " ".join(f"--{option} {value}" for option, value in own.items())
    sweep = "crop-margin=" + Path("margins.txt").read_text()
    return [
        Work(
            f"index --people, {PHOTOS} photos",
            "index --out index --people people.csv",
            lambda: index().update(people="people.csv"),
        ),
        Work(
            f"search --where --report --csv, {SKETCHES} sketches",
            "search --index index --where age<40 --report found.html --csv found.csv few",
            search,
        ),
        Work(
            f"search --together, {TOGETHER} sketches",
            "search --index index --together together",
            lambda: index().search_together(_files("together")),
        ),
        Work(
            f"index --remove-person, among {PHOTOS} photos",
            "index --out index --remove-person person0",
            lambda: index().remove_person("person0"),
        ),
        Work(
            f"synthesize --paste-back, {SKETCHES} sketches",
            "synthesize --model ../model.safetensors --out made --paste-back few",
            synthesize,
        ),
        Work(
            f"train hog on two folders, {PAIRS} pairs",
            f"{train} --out study",
            lambda: sketchrec.train(**own, out="study"),
        ),
        Work(
            f"evaluate --together, {PAIRS} pairs",
            "evaluate study --together",
            lambda: sketchrec.evaluate("study", together=True),
        ),
        Work(
            f"train --sweep, {VALUES} values on the demo",
            f"train --method hog --folds 1 --validate --sweep {sweep} --out sweep",
            lambda: sketchrec.train(method="hog", folds=1, validate=True, sweep=sweep, out="sweep"),
        ),
        Work(f"quality, {SYNTHESIZED} pairs", "quality --real real --fake fake"),
    ]


def main(data: Path) -> Table:
    with tempfile.TemporaryDirectory() as scratch:
        in_a_new_process(_save_generator, Path(scratch, "model.safetensors"))
        columns = [
            dict(_time_all(data.absolute(), Path(scratch, f"{interface}{times}"), interface, times))
            for interface in INTERFACES
            for times in (1, 10)
        ]
    rows = [[name, *(column.get(name, "") for column in columns)] for name in columns[0]]
    header = ["work, and its usual size", "shell", "shell, 10x", "Python", "Python, 10x"]
    note = (
        "The shell's time runs from launch to exit. Python's is that of the call in a new process, "
        "so it includes loading the model, but not importing torch. No face is cached."
    )
    return Table("Commands at a usual size, and at ten times that", header, rows, note)


def _time_all(data: Path, folder: Path, interface: str, times: int) -> Iterator[tuple[str, str]]:
    _write_inputs(data, folder, times)
    with contextlib.chdir(folder), patch.dict(os.environ, SKETCHREC_CACHE=str(folder / "cache")):
        in_a_new_process(_fill_cache)
        for number, work in enumerate(work_list()):
            if interface == "shell":
                cost = time_command("-m", "sketchrec", *work.command.split())
            elif work.call:
                cost = Cost(measure(_call, number).seconds)
            else:
                continue
            say(f"{work.name}, {times}x, {interface}: {cost}")
            yield work.name, str(cost)


def _call(number: int) -> float:
    import torch  # noqa: F401

    call, start = work_list()[number].call, time.perf_counter()
    assert call
    call()
    return time.perf_counter() - start


def _fill_cache() -> None:
    """With what only the very first command waits for: the joined model and the demo's people."""
    sketchrec.Model().load()
    load_setting(DataConfig())


def _save_generator(path: Path) -> None:
    from sketchrec.matching.model_file import SavedModel, save_model
    from sketchrec.methods.paper import Proposed

    method = Proposed.create("small")
    save_model(path, SavedModel(method, method.matcher(method.encoder(), method.generator())))


def _write_inputs(data: Path, folder: Path, times: int) -> None:
    gallery = images(walk(data / "lfw"))[: PHOTOS * times]
    people = [[path, f"person{n // 2}", n // 2 % 80] for n, path in enumerate(gallery)]
    write_csv(folder / "people.csv", ["path", "identity", "age"], people)
    margins = (f"{0.01 * n:.2f}" for n in range(1, VALUES * times + 1))
    (folder / "margins.txt").write_text(",".join(margins))

    one_each = {s.identity: s for s in sketches(read_fs2k(DataRoot(data)).samples)}.values()
    drawn, shown = [s.path for s in one_each], [s.drawn_from or s.path for s in one_each]
    for name, paths, count in (
        *(("few", drawn, SKETCHES), ("together", drawn, TOGETHER)),
        *(("sketches", drawn, PAIRS), ("photos", shown, PAIRS)),
    ):
        (folder / name).mkdir()
        for number, path in enumerate(paths[: count * times]):
            shutil.copyfile(path, folder / name / f"{number:04}{path.suffix}")
    for name, paths in (("fake", drawn), ("real", shown)):
        for number, path in enumerate(paths[: SYNTHESIZED * times]):
            write_png(folder / name / f"{number}.png", read_image(path).resize((96, 96)))


def _files(folder: str) -> list[Path]:
    return sorted(Path(folder).iterdir())
