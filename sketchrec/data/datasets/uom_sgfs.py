"""UoM-SGFSv2's composites, paired with the Color FERET photos that its list names."""

import re
from pathlib import Path

from sketchrec.data.files import by_key, images, pick, plain, stem
from sketchrec.data.root import DataRoot, Source
from sketchrec.data.samples import Sample, pair
from sketchrec.data.tables import read_text
from sketchrec.errors import SketchrecError

UOM = Source(
    "UoM-SGFS-v2",
    "the University of Malta, https://staff.um.edu.mt/reuben.farrugia/codedata/uom-sgfs",
    "Sketches/Set A/Images/00002.bmp",
    ("UoM-SGFS",),
)
FERET = Source(
    "colorferet",
    "NIST, https://www.nist.gov/itl/products-and-services/color-feret-database",
    "dvd1/data/images/00012/00012_930831_fb_a.ppm.bz2 (both discs)",
    ("FERET",),
)
FERET_NAME = re.compile(r"\d{5}_\d{6}_[a-z]{2}(?:_[a-z])?")
REDUCED_COPIES = {"smaller", "thumbnails"}


def read_uom_sgfs(root: DataRoot, set_name: str) -> list[Sample]:
    files = root.files(UOM)
    in_set = [path for path in images(files) if plain(set_name) in files[path]]
    in_set = [path for path in in_set if "images" in files[path]] or in_set
    drawn = by_key((path.name[:5], path) for path in in_set if path.name[:5].isdigit())
    if not drawn:
        root.missing(UOM, f"no sketches under Sketches/{set_name}/Images")
    lists = [p for p in files if "photos" in files[p] and p.suffix.lower() in (".txt", ".csv", "")]
    listed = _listed_photos(lists)
    if not listed:
        root.missing(UOM, "no text file under Photos/ that lists the subjects' FERET photos")
    feret = _feret_photos(root)

    if drawn and listed:
        root.lacks(UOM, "orphan sketches, with no photo in the list", drawn.keys() - listed)
        root.lacks(UOM, f"orphan photos, with no sketch in {set_name}", listed.keys() - drawn)
    root.lacks(FERET, "listed photos that are not there", set(listed.values()) - feret.keys())
    return [
        sample
        for subject, copies in drawn.items()
        if listed.get(subject) in feret
        for sample in pair(f"feret/{subject}", pick(copies), pick(feret[listed[subject]]))
    ]


def _listed_photos(lists: list[Path]) -> dict[str, str]:
    """Subject to photo. The list's file name is unconfirmed, so it is known by its content."""
    found = {path: FERET_NAME.findall(read_text(path).lower()) for path in lists}
    longest = max(map(len, found.values()), default=0)  # a readme may quote a name or two
    listed: dict[str, str] = {}
    for path, names in found.items():
        for name in names if len(names) == longest else []:
            if listed.setdefault(name[:5], name) != name:
                raise SketchrecError(
                    f"Subject {name[:5]} is listed with both {listed[name[:5]]} and {name} "
                    f"(in {path}). Keep one list, with one photo a subject."
                )
    return listed


def _feret_photos(root: DataRoot) -> dict[str, list[Path]]:
    files = root.files(FERET)
    full_size = (path for path in images(files) if not REDUCED_COPIES & set(files[path]))
    return by_key((stem(path), path) for path in full_size)
