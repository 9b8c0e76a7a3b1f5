"""MEDS-II (NIST Special Database 32) and FEI, as distractors: one frontal photo a person."""

import re
from pathlib import Path

from sketchrec.data.files import by_key, images, stem
from sketchrec.data.root import DataRoot, Source
from sketchrec.data.tables import read_table

MEDS = Source(
    "MEDS-II",
    "https://www.nist.gov/itl/iad/image-group/special-database-32-multiple-encounter-dataset-meds",
    "data/aa/S001-01-t10_01.jpg",
    ("MEDS", "NIST_SD32_MEDS-II", "NIST_SD32_MEDS-II_face"),
)
FEI = Source(
    "FEI",
    "https://fei.edu.br/~cet/facedatabase.html",
    "1a.jpg (the frontal set) or originalimages_part1/1-11.jpg",
)
METADATA = "subject_metadata.csv"
FILE, POSE = 1, 16  # columns of the metadata, counted from 0


def read_meds(root: DataRoot) -> dict[str, list[Path]]:
    """Each subject's frontal photo, or else another pose, but never a profile."""
    files = root.files(MEDS)
    metadata = next((path for path in files if path.name.lower() == METADATA), None)
    if metadata is None:
        root.missing(MEDS, f"no NIST_SD32_MEDS-II_metadata/{METADATA}, which gives the poses")
        return {}
    _, rows = read_table(metadata, lambda cells: len(cells) > POSE, f"{POSE + 1} columns or more")
    poses = {stem(Path(cells[FILE])): cells[POSE].lower() for _, cells in rows if len(cells) > POSE}
    shipped = [path for path in images(files) if "data" in files[path]] or images(files)
    found = by_key((stem(path), path) for path in shipped)
    usable = [name for name in found if poses.get(name) and "profile" not in poses[name]]
    if not usable:
        root.missing(MEDS, f"no image is named in column 2 of {METADATA} with a pose in column 17")
    people: dict[str, list[Path]] = {}
    for name in sorted(usable, key=lambda name: poses[name] not in ("frontal", "front")):
        people.setdefault(f"meds/{name.partition('-')[0]}", found[name])
    return people


def read_fei(root: DataRoot) -> dict[str, list[Path]]:
    """The neutral photos of the frontal set, or of the originals if they hold more people."""
    files = root.files(FEI)
    # Tightly cropped versions of the frontal set repeat its names.
    paths = [p for p in images(files) if not re.search("normali|cropped", "/".join(files[p]))]
    paths = paths or images(files)
    frontal, originals = (
        by_key((f"fei/{int(m[1]):03}", p) for p in paths if (m := re.fullmatch(pattern, stem(p))))
        for pattern in (r"(\d+)a", r"(\d+)-11")
    )
    return max(frontal, originals, key=len)
