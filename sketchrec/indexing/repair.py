"""Find the damaged rows of an index, and mend them from the parts that are still whole."""

import numpy as np

from sketchrec.indexing.catalogue import Catalogue
from sketchrec.indexing.nearest import quantise
from sketchrec.indexing.rows import THUMBNAIL_SIDE, thumbnail

ROUNDED = "repaired without its photo"  # the doubt of a face whose scores may be off by 0.001


def repair(catalogue: Catalogue) -> int:
    """Mend or forget each damaged face, and return how many there were.

    Only codes can be rebuilt exactly. For other damage the photo is also marked to be read again,
    and the mended row serves until that happens.
    """
    if not catalogue.count:
        return 0
    used, expected = catalogue.checksums()
    chunks = catalogue.files.chunks(catalogue.count)
    whole = np.concatenate([rows.checksums() for rows in chunks]) == expected
    damaged = np.flatnonzero(used & ~whole.all(axis=1)).tolist()
    if not damaged:
        return 0

    by_row = {face.row: face for faces in catalogue.faces().values() for face in faces}
    grey = thumbnail(np.full((THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3), 128, np.uint8))
    mended, lost, reread = [], [], set()
    for number in damaged:
        face, row = by_row[number], catalogue.files.read(number)
        has_embedding, has_codes, has_thumbnail = whole[number]
        if not (has_embedding and has_thumbnail):
            reread.add(face.content)
        if has_embedding:
            row.codes[:], row.steps[:] = quantise(row.embeddings)
        elif has_codes:
            row.embeddings[:] = row.codes * row.steps
            face = face._replace(doubt=ROUNDED)
        else:
            lost.append(face)
            continue
        if not has_thumbnail:
            row.thumbnails[:] = grey
        catalogue.files.write(
            number, row, sync=False
        )  # if it is lost, it is found and mended again
        expected[number] = row.checksums()[0]
        mended.append(face)
    catalogue.replace_faces(mended, expected[[face.row for face in mended]], lost, reread)
    return len(damaged)
