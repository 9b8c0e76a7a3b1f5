"""Check a setting's data before any training, and export it for other code."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from sketchrec.config import Config, DataConfig
from sketchrec.data.distractors import photo_only_people
from sketchrec.data.image_formats import SOFTWARE
from sketchrec.data.loading import load_setting
from sketchrec.data.manifest import LANDMARK_COLUMNS
from sketchrec.data.samples import Sample, Setting, identities, relative_name, samples_of
from sketchrec.errors import SketchrecError
from sketchrec.faces.align import template_in_crop
from sketchrec.faces.checks import find_faults
from sketchrec.faces.store import FaceStore
from sketchrec.reporting.formats import Table
from sketchrec.reporting.grids import contact_sheet
from sketchrec.reporting.notes import describe_alignment
from sketchrec.runs.records import count_alignments
from sketchrec.runtime.console import track
from sketchrec.runtime.outputs import remove_output, require_replaceable, write_output
from sketchrec.runtime.storage import csv_bytes, png_bytes, write_csv, write_png

SHEET_TILES = 300


@dataclass(frozen=True)
class Findings:
    lines: list[str]
    faults: list[str]  # each of which would stop training


def prepare(data: DataConfig, config: Config, out: Path | None, export: Path | None) -> Findings:
    if export and export.exists() and (export.is_file() or any(export.iterdir())):
        raise SketchrecError(f"--export {export} is not an empty folder. Choose a new one.")
    setting = load_setting(data)
    out = out or Path("runs", setting.name)
    sheet, key = out / "doubtful.png", out / "doubtful.csv"
    require_replaceable([sheet, key])
    store = FaceStore(config.size, config.crop_margin)
    photo_only = photo_only_people(data)
    readable, faults = find_faults([f.also_training(photo_only) for f in setting.folds], store)
    faults = setting.problems + faults
    lines = [
        str(_counts(setting)),
        describe_alignment([count_alignments(readable, store)]),
        _list_doubts(readable, setting.root, store, sheet, key),
    ]
    if count := len(identities(photo_only)):
        lines.append(
            f"These include {count} of LFW's photo-only people, which only our own methods use."
        )
    if export and not faults:
        _export(setting, store, export)
        lines.append(f"Exported the crops, and a manifest for each fold, to {export}")
    return Findings(lines, faults)


def _counts(setting: Setting) -> Table:
    counts = {f"fold {fold.number}": fold.counts for fold in setting.folds}
    if setting.protocol:
        counts["protocol"] = setting.protocol
    title = "; ".join([setting.name, *setting.deviations])
    rows = [[name, *(f"{n:,}" for n in numbers)] for name, numbers in counts.items()]
    return Table(title, ["", "training pairs", "probes", "gallery"], rows)


def _list_doubts(
    samples: list[Sample], root: Path, store: FaceStore, sheet: Path, key: Path
) -> str:
    """Write doubtful.png and its key, doubtful.csv, with the least sure faces first."""
    doubtful = [sample for sample in samples if store.face(sample).doubt]
    doubtful.sort(key=lambda sample: store.face(sample).confidence)
    rows = [
        (number, relative_name(sample, root), sample.identity, store.face(sample).doubt)
        for number, sample in enumerate(doubtful, 1)
    ]
    write_output(key, csv_bytes(("number", "path", "identity", "doubt"), rows))
    if not doubtful:
        remove_output(sheet)
        return "No alignment is doubtful."
    shown = doubtful[:SHEET_TILES]
    captions = [f"{number} {doubt}" for number, _, _, doubt in rows[:SHEET_TILES]]
    picture = contact_sheet([store.crop(s) for s in shown], captions, store.margin)
    write_output(sheet, png_bytes(picture, Software=SOFTWARE))
    return f"{len(doubtful):,} doubtful alignments are listed in {key}; {sheet} shows {len(shown)}."


def _export(setting: Setting, store: FaceStore, folder: Path) -> None:
    """Each fold's list is a manifest, with landmarks, so that it is not aligned a second time."""
    names = {s: f"crops/{n:06}-{s.modality}.png" for n, s in enumerate(samples_of(setting.folds))}
    for sample in track(list(names), "Exporting"):
        write_png(folder / names[sample], Image.fromarray(store.crop(sample)), sync=False)
    landmarks = template_in_crop(store.size, store.margin).round(4).ravel()
    columns = sorted({column for sample in names for column in sample.all_groups})
    for fold in setting.folds:
        rows = (
            (names[s], s.identity, s.modality, role, *landmarks, *map(s.all_groups.get, columns))
            for role, s in fold.roles()
        )
        header = ("path", "identity", "modality", "role", *LANDMARK_COLUMNS, *columns)
        write_csv(folder / f"fold{fold.number}.csv", header, rows)
    origins = ((name, relative_name(sample, setting.root)) for sample, name in names.items())
    write_csv(folder / "sources.csv", ("crop", "source"), origins)
