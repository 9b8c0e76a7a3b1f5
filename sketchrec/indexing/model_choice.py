"""The model that an index keeps to, and the move to another one."""

from pathlib import Path

from sketchrec.data.image_formats import UnreadableImageError, open_picture
from sketchrec.errors import SketchrecError, itemize, printable
from sketchrec.indexing.catalogue import Catalogue
from sketchrec.matching.model import DEFAULT_MODEL, Model

NO_FILE = "it was added from Python, and has no file"


def recorded_model(catalogue: Catalogue, device: str) -> Model:
    """Open the model that the index names. Its file may have changed: see `require_model`."""
    record = catalogue.record
    if record["model"] and not record["model_name"]:
        raise SketchrecError(
            f"{catalogue.folder} is from an earlier release, and does not know where its model is. "
            f"Give --model: the file whose SHA-256 begins {record['model'][:12]}."
        )
    try:
        return Model(record["model_name"] or DEFAULT_MODEL, device)
    except SketchrecError as error:
        raise SketchrecError(
            f"Cannot open the model that made {catalogue.folder}. {error}\n"
            "If it has moved, give its new place with --model; sketchrec index remembers that."
        ) from error


def fits(catalogue: Catalogue, model: Model) -> bool:
    return not catalogue.count or catalogue.record["model"] == model.digest


def require_model(catalogue: Catalogue, model: Model) -> None:
    if not fits(catalogue, model):
        changed = model.name == catalogue.record["model_name"]
        raise SketchrecError(
            (f"{model.name} has changed. " if changed else "")
            + f"{catalogue.folder} was made by another model than {model.name}, and their scores "
            f"do not mix. Give the model whose SHA-256 begins {catalogue.record['model'][:12]}, "
            "or run sketchrec index with --change-model, which embeds every photo again."
        )


def adopt(catalogue: Catalogue, model: Model) -> None:
    """Record the model, provided that any faces which are there came from it."""
    require_model(catalogue, model)
    catalogue.note(model=model.digest, model_name=model.name)


def change_model(catalogue: Catalogue, model: Model, prune: bool) -> list[str]:
    """Erase the old model's faces, and keep all else. Returns the photos that `prune` dropped."""
    usable = catalogue.contents_with_faces()
    photos = {path: p for path, p in catalogue.photos().items() if p.content in usable}
    errors = {path: _find_read_error(path) if p.mount else NO_FILE for path, p in photos.items()}
    readable = {photo.content for path, photo in photos.items() if not errors[path]}
    lost = sorted(path for path, photo in photos.items() if photo.content not in readable)
    if lost and not prune:
        heading = "Nothing was changed. Another model needs these photos, which cannot be read:"
        raise SketchrecError(
            itemize(heading, [printable(f"{path}: {errors[path]}") for path in lost])
            + "\nBring them back, or add --prune to go on without them."
        )
    model.load()  # a model that does not work must cost nothing
    catalogue.drop(lost)
    catalogue.forget_faces(model=model.digest, model_name=model.name, changing_model=True)
    return lost


def _find_read_error(path: str) -> str:
    """Return why the image's header cannot be read, such as a missing decoder. Empty if it can."""
    try:
        with open_picture(Path(path)):
            return ""
    except UnreadableImageError as error:
        return error.cause
