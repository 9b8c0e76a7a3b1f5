"""e-PRIP's composites, paired with AR's neutral photos by the subject code in their names."""

import re
from pathlib import Path

from sketchrec.data.files import by_key, images, pick, plain, stem
from sketchrec.data.root import DataRoot, Source
from sketchrec.data.samples import Sample, pair
from sketchrec.errors import SketchrecError

EPRIP = Source(
    "e-PRIP", "the Image Analysis and Biometrics lab, https://iab-rubric.org", "FACES/m-002.jpg"
)
AR = Source(
    "AR",
    "Ohio State University, https://www2.ece.ohio-state.edu/~aleix/ARdatabase.html",
    "m-002-1.raw",
    ("ARface", "AR_face_database", "ARdatabase"),
)
SET_NAMES = {"faces": "FACES (Indian operator)", "identikit": "Identi-Kit"}
SUBJECT = re.compile(r"(?<![a-z])([mw])[-_ ]?(\d{1,3})(?!\d)(?:[-_ ](\d+))?")


def read_eprip(root: DataRoot, composites: str) -> list[Sample]:
    files = root.files(EPRIP)
    in_set = [p for p in images(files) if _set_of((*files[p], plain(p.stem))) == composites]
    drawn = by_key((_subject(m), path) for path in in_set if (m := SUBJECT.search(stem(path))))
    if not in_set:
        root.missing(
            EPRIP,
            f"no folder named for the {SET_NAMES[composites]} set (--composites). For a copy "
            "with names such as AR-1.png and photos numbered alike, use --sketches and --photos",
        )
    elif not drawn:
        raise SketchrecError(
            f"The names of e-PRIP's composites, such as {in_set[0]}, hold no AR subject code like "
            "m-002, so they cannot be paired with AR's photos. If you have photos that are "
            f'numbered alike, use --sketches "{in_set[0].parent}" --photos FOLDER in place of '
            "--setting S3. Otherwise list the pairs in a --manifest. With either, --train-share "
            "0.39 trains on 48 of the 123 (see docs/own-data.md)."
        )
    nameless = (path.name for path in in_set if not SUBJECT.search(stem(path)))
    root.lacks(EPRIP, "orphan composites, with no AR subject code in the name", nameless)

    neutral = _neutral_photos(root)
    root.lacks(AR, "subjects with a composite and no neutral photo", drawn.keys() - neutral)
    return [
        sample
        for subject, copies in drawn.items()
        if subject in neutral
        for sample in pair(f"ar/{subject}", pick(copies), pick(neutral[subject]))
    ]


def _set_of(names: tuple[str, ...]) -> str | None:
    """The set of composites that these folder names mean, if it is one that S3 can use."""
    text = "/".join(names)
    if re.search("caucasian|american", text):  # other operators, who also used FACES
        return None
    if re.search("identi|asian", text):
        return "identikit"
    return "faces" if re.search("faces|indian", text) else None


def _neutral_photos(root: DataRoot) -> dict[str, list[Path]]:
    matches = ((SUBJECT.fullmatch(stem(path)), path) for path in images(root.files(AR)))
    return by_key((_subject(m), path) for m, path in matches if m and int(m[3] or 0) == 1)


def _subject(match: re.Match[str]) -> str:
    return f"{match[1]}-{int(match[2]):03}"
