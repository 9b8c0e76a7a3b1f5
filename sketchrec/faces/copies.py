"""Find one picture under two labels, even if it was resized, converted, greyed or mirrored."""

from collections.abc import Iterator
from dataclasses import replace

import torch
import torch.nn.functional as F
from PIL import ImageOps

from sketchrec.data.samples import Sample
from sketchrec.faces.batch import read_picture
from sketchrec.faces.fingerprints import grey_blocks, to_grey
from sketchrec.faces.images import read_image
from sketchrec.faces.neighbours import nearest_later
from sketchrec.faces.paper import crop_face
from sketchrec.faces.store import FaceStore

THUMBNAIL = 24
SIMILAR_FACE, SIMILAR_PICTURE, SAME = 0.9, 0.98, 0.995  # correlations of two thumbnails


def find_copies(samples: list[Sample], store: FaceStore) -> list[tuple[Sample, Sample]]:
    """Pairs that show one picture, but differ in their identity or their modality."""
    first = {store.digest(sample): sample for sample in reversed(samples)}
    pairs = [(first[store.digest(sample)], sample) for sample in samples]
    if samples:
        # Detection can differ between copies, so the whole pictures are compared too.
        faces = torch.cat([_detail(_shrunk(block)) for block in grey_blocks(samples, store)])
        pictures = _detail(store.thumbnails(samples))
        rows = [*_lookalikes(faces, SIMILAR_FACE), *_lookalikes(pictures, SIMILAR_PICTURE)]
        pairs += [(samples[a], samples[b]) for a, b in rows]
    return [
        (a, b)
        for a, b in dict.fromkeys(pairs)
        if (a.identity, a.modality) != (b.identity, b.modality) and _is_copy(a, b, store)
    ]


def _lookalikes(thumbnails: torch.Tensor, threshold: float) -> Iterator[tuple[int, int]]:
    """Each row with the later one that is closest to it, if that is suspiciously close."""
    # A picture plus its mirror image is the same for that picture and for its mirrored copy.
    symmetric = (thumbnails + thumbnails.flip(2))[:, :, : thumbnails.shape[2] // 2]
    _, nearest = nearest_later(F.normalize(symmetric.flatten(1)))
    alike = _correlation(thumbnails, thumbnails[nearest])
    for row in (alike > threshold).nonzero()[:, 0].tolist():
        yield row, int(nearest[row])


def _is_copy(a: Sample, b: Sample, store: FaceStore) -> bool:
    original, other = _detail(_shrunk(to_grey(store.crops([a, b])))).split(1)
    if store.digest(a) == store.digest(b) or _correlation(original, other) > SAME:
        return True
    # Detection differs a little between copies, so cut the second exactly as the first was cut.
    image = read_picture(b.path)
    face, scale = store.face(a), max(image.size) / max(read_image(a.path).size)
    face = replace(face, landmarks=face.landmarks * scale)
    forms = (image, ImageOps.mirror(image))
    crops = [torch.from_numpy(crop_face(form, face, store.size, store.margin)) for form in forms]
    recut = _detail(_shrunk(to_grey(torch.stack(crops).permute(0, 3, 1, 2))))
    return bool(_correlation(original, recut).max() > SAME)


def _shrunk(faces: torch.Tensor) -> torch.Tensor:
    return F.adaptive_avg_pool2d(faces, THUMBNAIL)


def _detail(small: torch.Tensor) -> torch.Tensor:
    """Grey thumbnails, high-pass filtered and at length 1. Otherwise all portraits correlate."""
    detail = small - F.avg_pool2d(small, 5, 1, 2, count_include_pad=False)
    return F.normalize(detail, dim=(1, 2))  # type: ignore[arg-type]


def _correlation(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """(N,), for each pair of thumbnails: as they are or mirrored, whichever fits better."""
    return torch.maximum((a * b).sum((1, 2)), (a * b.flip(2)).sum((1, 2)))
