"""Faults in a set of images that would spoil a result."""

from sketchrec.data.samples import Fold, Sample, samples_of
from sketchrec.errors import SketchrecError, itemize
from sketchrec.faces.copies import find_copies
from sketchrec.faces.store import FaceStore


def find_faults(folds: list[Fold], store: FaceStore) -> tuple[list[Sample], list[str]]:
    """The folds' readable images, and a message for each kind of fault among them."""
    samples = samples_of(folds)
    unreadable = store.fill(samples)
    readable = [sample for sample in samples if sample not in unreadable]
    # Two distractors with one picture cannot leak an answer, and LFW has a few.
    people = {sample for fold in folds for role, sample in fold.roles() if role != "distractor"}
    shared = [
        f"{a.path} ({a.identity}) and {b.path} ({b.identity})"
        for a, b in find_copies(readable, store)
        if a in people or b in people
    ]
    faults = {
        "These images cannot be used:": list(unreadable.values()),
        "The same image is under two identities, or as both sketch and photo:": shared,
    }
    return readable, [itemize(heading, items, 100) for heading, items in faults.items() if items]


def require_sound(folds: list[Fold], store: FaceStore) -> None:
    _, faults = find_faults(folds, store)
    if faults:
        raise SketchrecError("\n".join([*faults, "Nothing is skipped: fix these and run again."]))
