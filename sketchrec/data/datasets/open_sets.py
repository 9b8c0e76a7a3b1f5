"""The open datasets. The lists in data_splits/ name the files to read; other files are ignored."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from sketchrec.data.files import by_key, images, pick, stem
from sketchrec.data.root import Archive, DataRoot, Source, read_split
from sketchrec.data.samples import Sample, pair

CAVI_COMMIT = "503515587daec94a9a6e4f87dab2b90c618c5f9d"
LFW_URL = "https://ndownloader.figshare.com/files/5976018"
LFW_SHA256 = "055f7d9c632d7370e6fb4afc7468d40f970c34a80d4c6f50ffec63f5a8d536c0"

# Fan et al., 2022
FS2K = Source(
    "FS2K",
    "https://drive.google.com/file/d/1saIMhQ3dc5_ftkfGmBPbCluRn_zy7QQp, "
    "the Google Drive link at https://github.com/DengPingFan/FS2K",
    "photo/photo1/image0110.jpg",
)
# The 188 cropped student pairs of CUFS: Wang and Tang, 2009
CUHK = Source(
    "CUHK",
    "the four cropped zips at https://mmlab.ie.cuhk.edu.hk/archive/facesketch.html",
    "photos/f-005-01.jpg",
    ("CUFS",),
)
# "Deep Cross modal learning for Caricature Verification and Identification", 2018
CAVI = Source(
    "CaVI_Dataset",
    "https://github.com/lsaiml/CaVINet",
    "Real/Adam_Sandler/Adam_Sandler_r_2.jpg",
    ("CaVI", "CaVINet_Dataset"),
    # GitHub does not promise that a commit's archive keeps its bytes, so it has no checksum.
    Archive("cavi", f"https://github.com/lsaiml/CaVINet/archive/{CAVI_COMMIT}.tar.gz"),
)
# Huang et al., 2007
LFW = Source(
    "lfw",
    f"{LFW_URL} (lfw.tgz; a funneled copy has other images)",
    "First_Last/First_Last_0001.jpg",
    archive=Archive("lfw", LFW_URL, LFW_SHA256),
)


@dataclass(frozen=True)
class Listed:
    """A dataset in which a person may have several photos."""

    samples: list[Sample]
    enrolled: set[Path]  # each person's one gallery photo
    validation: set[str]  # people who are in no fold


def read_fs2k(root: DataRoot) -> Listed:
    listed = Listed([], set(), set())
    for row, (sketch, photo) in _rows(root, FS2K, "fs2k.csv", ("sketch", "photo"), _fs2k_key):
        drawn, shot = pair(row["identity"], sketch, photo, style=row["style"])
        listed.samples.extend([_with_gender(drawn, row["gender"]), shot])
        if row["enrolled"] == "yes":
            listed.enrolled.add(photo)
        if row["use"] == "validation":
            listed.validation.add(row["identity"])
    return listed


def read_cuhk(root: DataRoot) -> list[Sample]:
    samples = []
    for row, (sketch, photo) in _rows(root, CUHK, "cuhk.csv", ("sketch", "photo"), _cuhk_key):
        drawn, shot = pair(row["identity"], sketch, photo)
        gender = "female" if stem(photo).startswith("f") else "male"
        samples += [_with_gender(drawn, gender), shot]
    return samples


def read_cavi(root: DataRoot) -> Listed:
    """Caricatures have the modality `sketch`. None was drawn from a known photo."""
    listed = Listed([], set(), set())
    for row, (path,) in _rows(root, CAVI, "cavi.csv", ("path",), _cavi_key):
        is_photo = row["modality"] == "photo"
        listed.samples.append(Sample(path, row["identity"], "photo" if is_photo else "sketch"))
        if row["enrolled"] == "yes":
            listed.enrolled.add(path)
    return listed


def cavi_people_in_lfw() -> dict[str, str]:
    """Each identity that LFW could give to one of CaVI's people, and that person's own.

    Most have the same name in both. cavi_lfw_names.csv has the other spellings that we know.
    """
    people = {row["identity"] for row in read_split("cavi.csv")}
    same_name = {person.replace("cavi/", "lfw/"): person for person in people}
    return same_name | {row["lfw"]: row["identity"] for row in read_split("cavi_lfw_names.csv")}


def read_listed_lfw(root: DataRoot) -> list[Sample]:
    """The 1,521 distractors of the open settings."""
    return _listed_lfw(root, "lfw_distractors.csv")


def read_photo_only_lfw(root: DataRoot) -> list[Sample]:
    """Two photos each of 700 people, who are never distractors."""
    return _listed_lfw(root, "lfw_photo_only.csv")


def read_lfw(root: DataRoot) -> dict[str, list[Path]]:
    """The first photo of everyone in LFW, except the photo-only training people."""
    reserved = {row["identity"] for row in read_split("lfw_photo_only.csv")}
    people: dict[str, list[Path]] = {}
    for name, copies in _files(root, LFW, stem).items():
        if (match := re.fullmatch(r"(.+)_\d{4}", name)) and f"lfw/{match[1]}" not in reserved:
            people.setdefault(f"lfw/{match[1]}", copies)
    return people


def _listed_lfw(root: DataRoot, split: str) -> list[Sample]:
    rows = _rows(root, LFW, split, ("photo",), stem)
    return [Sample(path, row["identity"], "photo") for row, (path,) in rows]


def _rows(
    root: DataRoot, source: Source, split: str, columns: tuple[str, ...], key: Callable[[Path], str]
) -> list[tuple[dict[str, str], list[Path]]]:
    """Each row of a list, with the files that these columns name. `root` notes the absent ones.

    A listed name and a file match if `key` gives the same text for both.
    """
    files = _files(root, source, key)
    found, absent = [], []
    for row in read_split(split):
        names = {key(Path(row[column])): row[column] for column in columns}
        if gone := [name for name in names if name not in files]:
            absent += [names[name] for name in gone]
        else:
            found.append((row, [pick(files[name]) for name in names]))
    root.lacks(source, "listed files that are not there", absent)
    return found


def _files(root: DataRoot, source: Source, key: Callable[[Path], str]) -> dict[str, list[Path]]:
    return by_key((key(path), path) for path in images(root.files(source)))


def _with_gender(sketch: Sample, gender: str) -> Sample:
    return replace(sketch, listed_groups=(("gender", gender),))


def _fs2k_key(path: Path) -> str:
    return f"{path.parent.name.lower()}/{stem(path)}"


def _cuhk_key(path: Path) -> str:
    """Sketches `f2-` and `m2-` are of photos `f-` and `m-`; `f1-` and `m1-` are other people."""
    return re.sub(r"^([fm])2-", r"\1-", stem(path))


def _cavi_key(path: Path) -> str:
    """With both folders, because one person's folder in CaVI holds copies of other folders."""
    return "/".join(path.parts[-3:]).lower()
