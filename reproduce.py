"""Run the published study again, and print its figures beside ours.

    python reproduce.py --data DIR            # train into runs/reproduce, and compare

For maintainers, with no training:

    python reproduce.py --publish STUDY...    # copy finished folds to results/, then as below
    python reproduce.py                       # write the docs' tables from results/
"""

import functools
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import tyro

from benchmarks.published import published_table
from sketchrec.cli import main as sketchrec
from sketchrec.errors import SketchrecError
from sketchrec.evaluation.summary import Summary
from sketchrec.reporting import notes
from sketchrec.reporting.figures import cmc_figure, png_bytes
from sketchrec.reporting.formats import Cell, Table, Value
from sketchrec.reporting.tables import Tables, overview_table
from sketchrec.runs.comparison import gather
from sketchrec.runs.results import (
    describe_runs,
    encode_results,
    finished_runs,
    locate,
    read_results,
)
from sketchrec.runs.run import Run
from sketchrec.runs.study import Study
from sketchrec.runtime.console import say
from sketchrec.runtime.outputs import write_output
from sketchrec.runtime.storage import write_bytes

ROOT = Path(__file__).parent
TRAIN = "train --preset small --method"
VALIDATION = ["distractors: none", "validation identities are scored"]  # as its results say
FIVE = (1, 2, 3, 4, 5)


@dataclass(frozen=True)
class Part:
    """One table. Its runs are a study named PART, and our figures are in results/PART."""

    setting: str
    folds: tuple[int, ...]
    rows: dict[str, str]  # each row's name, and the sketchrec command that makes it
    against: str | None = None  # PART/NAME: the row that these are variants of
    validate: bool = False  # it is scored on the validation people, without distractors


def plain(*methods: str) -> dict[str, str]:
    return {method: f"{TRAIN} {method}" for method in methods}


def with_maps(*methods: str) -> dict[str, str]:
    """One training of a paper's method also gives the row NAME-map."""
    return {method + suffix: f"{TRAIN} {method}" for method in methods for suffix in ("", "-map")}


def variants(method: str, options: dict[str, str]) -> dict[str, str]:
    return {name: f"{TRAIN} {method} {own} --name {name}" for name, own in options.items()}


def from_fs2k(*methods: str) -> dict[str, str]:
    """The model of the first fold of fs2k, with no further training."""
    command = "evaluate --model fs2k/{0}/fold1/model.safetensors --name {0}-from-fs2k"
    return {f"{method}-from-fs2k": command.format(method) for method in methods}


LOSSES = {
    "softmax": "--loss softmax",
    "normalised-softmax": "--loss normalised-softmax",
    "arcface": "--loss arcface",
    "cosface": "--loss cosface",
    "sphereface": "--loss sphereface",
    "combined": "--loss combined --angular-margins 1 0.3 0.2",
    "sub-centre-arcface": "--loss arcface --sub-centres 3",
    "center": "--center-weight 0.03",
    "triplet": "--triplet-weight 10",
}
PARTS = ("generator", "photo-only", "stand-ins", "other-photos", "invention", "whitening")
ABLATIONS = {f"without-{part}": f"--without {part}" for part in PARTS} | {
    "without-link": "--link-weight 0",
    "without-realism": "--realism-weight 0",
}
READINGS = with_maps("proposed") | dict.fromkeys(
    ("mean", "mean-map"), f"{TRAIN} proposed --adversarial-reduction mean --name mean"
)
UNTRAINED = (
    plain("hog") | with_maps("pretrained") | variants("pretrained", {"sface": "--backbone sface"})
)
PAPER = with_maps("baseline", "wo-spt", "proposed")
OURS = plain("plus", "fusion")

STUDY = {
    "fs2k": Part("fs2k", FIVE, UNTRAINED | PAPER | OURS),
    "fs2k-cross": Part("fs2k-cross", FIVE, UNTRAINED | OURS),
    "cuhk-all": Part("cuhk-all", (1,), UNTRAINED | from_fs2k("plus", "fusion")),
    "cavi": Part("cavi", FIVE, UNTRAINED | OURS | from_fs2k("fusion")),
    "ablation": Part("fs2k-cross", (1,), variants("plus", ABLATIONS), "fs2k-cross/plus"),
    "losses": Part("fs2k", (1,), variants("baseline --embedding map", LOSSES), "losses/softmax"),
    "adversarial": Part("fs2k", (1,), READINGS, validate=True),
}
TOGETHER = "-together"  # results/PART-together has each person's sketches as one probe

# A page marks a table with <!-- PART TABLE [ROW ...] [over ROW] -->, and then <!-- end -->.
# TABLE is a name from a report's tables/, or `overview`, whose PART is a list with commas.
# <!-- measured NAME --> asks for the table of `python -m benchmarks NAME --publish`.
MARKED = re.compile(
    r"(<!-- (?!end )([\w,-]+) ([\w-]+)((?: [\w-]+)*) -->\n).*?(?=<!-- end -->)", re.DOTALL
)


@dataclass(frozen=True)
class Options:
    """Run the study again and compare it with ours. The same command resumes a stopped run."""

    data: Path | None = None
    """The folder with the open datasets. Without it, only the docs' tables are written."""
    out: Path = Path("runs/reproduce")
    """The folder for the new runs."""
    parts: tuple[str, ...] = ()
    """Of fs2k, fs2k-cross, cuhk-all, cavi, ablation, losses and adversarial. All by default."""
    names: tuple[str, ...] = ()
    """Only the rows with these names."""
    folds: tuple[int, ...] = ()
    """Only these folds."""
    face_model: Path | None = None
    """An .onnx face model. With it, the synthesized photos of fs2k are measured too."""
    dry_run: bool = False
    """List the folds that are left, and change nothing."""
    publish: tuple[Path, ...] = ()
    """For maintainers: copy these studies' finished folds to results/. Name each as its part."""


@dataclass(frozen=True)
class Job:
    """One fold of one row."""

    fold: int
    part: str
    name: str

    def __str__(self) -> str:
        return f"{self.part}/{self.name}, fold {self.fold}"

    def run(self, out: Path) -> Run:
        return Study(out / self.part).run(self.name, self.fold)


def published(part: str, name: str, fold: int) -> Path:
    return ROOT / "results" / part / name / f"fold{fold}.json"


# Running the study again


def chosen_jobs(options: Options) -> list[Job]:
    """Fold by fold, so that a study that was stopped is still balanced."""
    jobs = [
        Job(n, key, name) for key, part in STUDY.items() for name in part.rows for n in part.folds
    ]
    for field, chosen in (
        ("part", options.parts),
        ("name", options.names),
        ("fold", options.folds),
    ):
        known = dict.fromkeys(getattr(job, field) for job in jobs)
        if unknown := [choice for choice in chosen if choice not in known]:
            raise SketchrecError(f"No {unknown[0]!r}. Choose from {', '.join(map(str, known))}.")
        jobs = [job for job in jobs if not chosen or getattr(job, field) in chosen]
    return sorted(jobs, key=lambda job: job.fold)


def run_job(job: Job, options: Options) -> None:
    part = STUDY[job.part]
    command: list[object] = []
    for word in part.rows[job.name].split():
        if not word.endswith(".safetensors"):
            command.append(word)
        elif (file := options.out / word).exists():
            command.append(file)
        else:
            say(f"{job} is left out: it needs {file}.")
            return
    command += ["--setting", part.setting, "--data", options.data, "--folds", job.fold]
    command += ["--validate", "--distractors", "none"] * part.validate
    if status := sketchrec([*map(str, command), "--out", str(options.out / job.part)]):
        sys.exit(status)


def beside_ours(jobs: Sequence[Job], out: Path) -> Table:
    """Rank-1 of each new run, and ours for the same fold."""

    def rates(summary: Summary | None) -> list[Cell]:
        galleries = (summary, summary["without_distractors"]) if summary else ()
        return [Value(100 * g["rank"]["1"]["mean"]) for g in galleries] or ["", ""]

    rows, summaries = [], []
    for job in sorted(jobs, key=lambda job: list(STUDY).index(job.part)):
        path = published(job.part, job.name, job.fold)
        yours: Summary = describe_runs([job.run(out)]) | {"name": f"{job.part}/{job.name}"}
        ours: Summary | None = read_results(path) | {"name": "ours"} if path.exists() else None
        summaries += [yours | {"name": "yours"}, *filter(None, [ours])]
        same = ours and ours["outcomes"][0]["fingerprints"] == yours["outcomes"][0]["fingerprints"]
        verdict = "not published" if ours is None else "yes" if same else "no"
        cells = [cell for pair in zip(rates(yours), rates(ours), strict=True) for cell in pair]
        rows.append((yours, [str(job.fold), *cells, verdict]))
    names = notes.marked_names([summary for summary, _ in rows])
    header = ["row", "fold", "yours", "ours", "yours without", "ours without", "same images"]
    title = "Rank-1 in %, with and without distractors"
    table = [[names[summary["name"]], *cells] for summary, cells in rows]
    return Table(title, header, table, warning=notes.mixture(summaries))


# Publishing


def publish(folder: Path) -> None:
    """Copy the figures of a study's finished folds to results/, in place of any that are there."""
    study, only = locate(folder)
    if (key := study.folder.resolve().name) not in STUDY:
        raise SketchrecError(f"{study.folder} must be named as its part: {', '.join(STUDY)}.")
    for name, runs in finished_runs(study, only).items():
        for run in runs:
            if name in STUDY[key].rows and run.fold in STUDY[key].folds:
                _publish_run(run, key)
            else:
                say(f"{run.folder} is left out: it is not in the study that reproduce.py defines.")


def _publish_run(run: Run, key: str) -> None:
    results = {key: (result := describe_runs([run]))}
    part, setting = STUDY[key], result["setting"]
    if (setting["name"], setting["deviations"]) != (part.setting, VALIDATION * part.validate):
        raise SketchrecError(f"{run.folder} is not of the setting that the part {key} has.")
    if result["probes"] > result["identities"]:
        results[key + TOGETHER] = describe_runs([run], together=True)
    for folder, result in results.items():
        # A path would name the maintainer's folders. The file's SHA-256 is in the recipe.
        files = {k: Path(v).name for k, v in result["recipe"].items() if str(v).endswith(".onnx")}
        content = encode_results(result | {"recipe": result["recipe"] | files})
        write_output(published(folder, result["name"], run.fold), content)


@functools.cache
def results(key: str) -> list[Summary]:
    """A part's published rows, with their folds merged. A row with no result is left out."""
    part = STUDY[key.removesuffix(TOGETHER)]
    rows = [(key, name) for name in part.rows]
    if part.against:
        other, name = part.against.split("/")
        rows = list(dict.fromkeys([(other, name), *rows]))
    paths = [published(*row, fold) for row in rows for fold in part.folds]
    found = gather([path for path in paths if path.exists()], same_folds=False)
    return [result.summary for result in found]


def markdown(key: str, name: str, words: list[str]) -> str:
    """The table that a marker names. `words` are its rows, and then perhaps `over` and a row."""
    if key == "measured":
        return table.markdown() if (table := published_table(name)) else "Not run yet.\n"
    against = None
    if words[-2:-1] == ["over"]:
        *words, _, against = words

    def rows_of(key: str) -> list[Summary]:
        return [row for row in results(key) if row["name"] in (*(words or [row["name"]]), against)]

    if name == "overview":
        settings = {part: rows for part in key.split(",") if (rows := rows_of(part))}
        return overview_table(settings, words).markdown() if settings else "Not run yet.\n"
    rows = rows_of(key)
    against = against or (STUDY[key.removesuffix(TOGETHER)].against or "").partition("/")[2] or None
    if not rows or (name.endswith("paired") and against not in (None, *(r["name"] for r in rows))):
        return "Not run yet.\n"
    table = Tables(rows, against=against).makers()[name]()
    if name == "identification":
        devices = "; ".join(sorted({device for row in rows for device in row["devices"]}))
        table = replace(table, note=f"{notes.heading(rows)}. Run on: {devices}. {table.note}")
    return table.markdown() if table.rows else "Not run yet.\n"


def pages() -> dict[Path, str]:
    """What each page should hold, with its marked tables made from results/."""
    results.cache_clear()

    def fill(mark: re.Match[str]) -> str:
        return mark[1] + markdown(mark[2], mark[3], mark[4].split())

    paths = (*ROOT.glob("README.md"), *ROOT.glob("docs/*.md"))
    return {path: MARKED.sub(fill, path.read_text("utf-8")) for path in paths}


def write_tables() -> None:
    """Write the pages' marked tables, and the merged results and CMC of each part with splits."""
    for path, text in pages().items():
        if text != path.read_text("utf-8"):
            write_bytes(path, text.encode())
    for key in (key for key, part in STUDY.items() if len(part.folds) > 1 and results(key)):
        folder = ROOT / "results" / key
        for row in results(key):
            write_output(folder / row["name"] / "results.json", encode_results(row))
        write_output(folder / "cmc.png", png_bytes(cmc_figure(results(key))))


def reproduce(options: Options) -> None:
    jobs = chosen_jobs(options)
    if options.dry_run:
        print(*(job for job in jobs if not job.run(options.out).finished), sep="\n")
    elif options.data and options.publish:
        raise SketchrecError("Give --data or --publish, not both.")
    elif options.data:
        for job in jobs:
            if not job.run(options.out).finished:
                run_job(job, options)
        if options.face_model and any(options.out.glob("fs2k/*/*/synthesized")):
            sketchrec(
                ["quality", str(options.out / "fs2k"), "--face-model", str(options.face_model)]
            )
        print(beside_ours([job for job in jobs if job.run(options.out).finished], options.out))
    else:
        for folder in options.publish:
            publish(folder)
        write_tables()
        say("The tables are written from results/. To run the study again, give --data.")


if __name__ == "__main__":
    try:
        reproduce(tyro.cli(Options, config=(tyro.conf.FlagCreatePairsOff,)))
    except SketchrecError as error:
        sys.exit(f"error: {error}")
