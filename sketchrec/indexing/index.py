"""An index: a folder that holds the embedding and a thumbnail of each face in some photos."""

import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from sketchrec.data.image_formats import UnreadableImageError
from sketchrec.errors import SketchrecError, itemize
from sketchrec.faces import ALIGNMENT_VERSION, NO_FACE
from sketchrec.indexing import model_choice, removal
from sketchrec.indexing.catalogue import Catalogue, Photo, path_mark, reading, writing
from sketchrec.indexing.database import is_index, require_index
from sketchrec.indexing.enrolment import enrol, make_entries
from sketchrec.indexing.filters import Condition, parse_conditions
from sketchrec.indexing.gallery import Gallery
from sketchrec.indexing.nearest import QUERIES_A_SCAN
from sketchrec.indexing.people import FOLDERS, NOBODY, Labels, read_people
from sketchrec.indexing.shortlist import Candidate, Shortlist, Sketch
from sketchrec.indexing.sources import locate
from sketchrec.indexing.update import Report, Update
from sketchrec.matching.model import DEFAULT_MODEL, Location, Model, Picture
from sketchrec.runtime.outputs import write_output

Where = str | Sequence[str]  # conditions such as "sex=f" and "age<40". All must hold
EachLandmarks = Sequence[ArrayLike | None] | None  # for each sketch, five (x, y) points or None


class Index:
    """The index in `folder`, which the first `update` or `add` makes.

    Without `model`, an index uses the one that made it, and a new index uses the default model.
    """

    def __init__(
        self, folder: Location, model: Model | Location | None = None, device: str = "auto"
    ) -> None:
        self.folder, self.device = Path(folder).expanduser().absolute(), device
        self._model = model if model is None or isinstance(model, Model) else Model(model, device)
        self._gallery: Gallery | None = None
        self._verified: tuple[object, ...] = ()

    @property
    def model(self) -> Model:
        if self._model:
            return self._model
        if not is_index(self.folder):
            self._model = Model(DEFAULT_MODEL, self.device)
            return self._model
        with self._reading() as catalogue:
            return self._model_for(catalogue)

    @property
    def outdated(self) -> int:
        """The number of photos in which `update` may find more faces than the index has."""
        with self._reading() as catalogue:
            return catalogue.count_outdated()

    def update(
        self,
        *sources: Location,
        people: Location | None = None,
        prune: bool = False,
        recheck: bool = False,
        keep_faceless: bool = False,
        restore: bool = False,
        change_model: bool = False,
    ) -> Report:
        """Take in these photos and folders, catch up with all earlier ones, and repair any damage.

        people: a CSV file with the columns path and identity, and any others; or "folders", to
            name the people in `sources` after their folders; or "none", to forget all names.
        prune: also drop missing photos whose disk may only be unmounted.
        recheck: read every file again, and retry the unusable ones.
        keep_faceless: index the middle of a photo in which no face is found.
        restore: let removed photos within `sources` back in.
        change_model: if another model made the index, embed every photo again with this one.
        """
        named = set(map(locate, sources))
        origin, listed = _read_people(people)
        if not is_index(self.folder):  # refuse before a folder is made
            _require_sources(named, listed, known=set())
            self.model.load()
        with self._writing() as catalogue:
            if named or listed:
                known = catalogue.sources().union(catalogue.photos() if listed else ())
                _require_sources(named, listed, known)
            model, lost = self._model_for(catalogue), []
            if change_model and not model_choice.fits(catalogue, model):
                lost = model_choice.change_model(catalogue, model, prune)
            model_choice.adopt(catalogue, model)
            update = Update(catalogue, model, keep_faceless, recheck)
            report = update.run(named, origin, listed, prune, restore)
            return replace(report, dropped=sorted(report.dropped + lost))

    def add(self, name: str, photo: Picture) -> None:
        """Add or replace one picture under a name. It stays until it is removed."""
        model = self.model
        [faces] = model.locate_faces([photo])
        if isinstance(faces, UnreadableImageError):
            raise faces
        if faces[0].face.doubt == NO_FACE:
            raise UnreadableImageError(name, NO_FACE)
        pixels = b"".join(face.crop.tobytes() for face in faces)
        content = hashlib.sha256(pixels + b"%d" % ALIGNMENT_VERSION).hexdigest()
        with self._writing() as catalogue:
            model_choice.adopt(catalogue, model)
            catalogue.unbar([content, path_mark(name)])
            new = {} if catalogue.is_current(content) else {content: faces}
            replaces = catalogue.has_photo(name)
            enrol(catalogue, {name: Photo(content)}, make_entries(model, new))
            if replaces:
                catalogue.tidy()

    def remove(self, *photos: Location) -> list[str]:
        """Erase photos, or all in a folder, with their copies. No update brings them back."""
        require_index(self.folder)
        with self._writing() as catalogue:
            return removal.remove(catalogue, photos)

    def remove_person(self, *identities: str) -> list[str]:
        """Erase these people's photos and columns. No update brings them back."""
        require_index(self.folder)
        if not all(isinstance(identity, str) for identity in identities):
            raise SketchrecError("Give each identity as text, and as an argument of its own.")
        with self._writing() as catalogue:
            return removal.remove_people(catalogue, identities)

    def search(
        self, sketch: Picture, top: int = 10, where: Where = (), landmarks: ArrayLike | None = None
    ) -> Shortlist:
        """The `top` candidates with the highest scores, among those that pass `where`.

        `landmarks` replace the detector's: the eyes, the nose and the mouth's corners as (x, y)
        pixels, each pair from left to right.
        """
        [found] = self.search_each([sketch], top, where, [landmarks])
        if isinstance(found, SketchrecError):
            raise found
        return found

    def search_each(
        self,
        sketches: Iterable[Picture],
        top: int = 10,
        where: Where = (),
        landmarks: EachLandmarks = None,
    ) -> Iterator[Shortlist | SketchrecError]:
        """As `search`, but faster for many. A sketch that cannot be read gives its error."""
        conditions = self._check_search(top, where)
        remaining = _align(self.model, sketches, landmarks)
        while batch := list(itertools.islice(remaining, QUERIES_A_SCAN)):
            groups = [[one] for one in batch if isinstance(one, Sketch)]
            lists = iter(self._search(groups, top, conditions) if groups else [])
            yield from (next(lists) if isinstance(one, Sketch) else one for one in batch)

    def search_together(
        self,
        sketches: Iterable[Picture],
        top: int = 10,
        where: Where = (),
        landmarks: EachLandmarks = None,
    ) -> Shortlist:
        """One shortlist for several sketches of one person, from their mean embedding."""
        conditions = self._check_search(top, where)
        aligned = list(_align(self.model, sketches, landmarks))
        if errors := [str(one) for one in aligned if isinstance(one, SketchrecError)]:
            raise SketchrecError(itemize("These sketches could not be read:", errors))
        if not aligned:
            raise SketchrecError("Give one or more sketches.")
        group = [one for one in aligned if isinstance(one, Sketch)]
        return self._search([group], top, conditions)[0]

    def nearest(
        self, embeddings: np.ndarray, top: int = 10, where: Where = ()
    ) -> list[list[Candidate]]:
        """The candidates for each of the unit vectors (N, D), without stranger rates."""
        queries = np.asarray(embeddings, np.float32)
        with self._searching(top) as (catalogue, gallery):
            width = catalogue.record["dimensions"]
            if queries.shape[1:] != (width,) or not np.allclose(_lengths(queries), 1, atol=1e-3):
                raise SketchrecError(f"Give unit vectors, of shape (N, {width}).")
            selection = gallery.select(parse_conditions(where))
            return gallery.candidates(catalogue, selection, queries, top)

    def save_report(self, path: Location, *shortlists: Shortlist) -> None:
        """Write the shortlists as one self-contained HTML page."""
        from sketchrec.indexing.page import as_page  # slow to import

        _require_shortlists(shortlists)
        write_output(Path(path).expanduser(), as_page(self.folder, self.model, shortlists))

    def save_csv(self, path: Location, *shortlists: Shortlist) -> None:
        """Write the shortlists as a table with a row for each candidate."""
        from sketchrec.indexing.display import as_csv  # slow to import

        _require_shortlists(shortlists)
        write_output(Path(path).expanduser(), as_csv(shortlists))

    def _check_search(self, top: int, where: Where) -> tuple[Condition, ...]:
        """Refuse a search that cannot work, before the networks are loaded."""
        conditions = parse_conditions(where)
        with self._searching(top) as (catalogue, gallery):
            model_choice.require_model(catalogue, self._model_for(catalogue))
            gallery.select(conditions)
        return conditions

    def _search(
        self, groups: list[list[Sketch]], top: int, where: tuple[Condition, ...]
    ) -> list[Shortlist]:
        """A shortlist for each group of sketches."""
        embeddings = self.model.embed_crops([s.crop for group in groups for s in group], "sketch")
        sums = np.add.reduceat(embeddings, np.cumsum([0, *map(len, groups[:-1])]))
        queries = sums / _lengths(sums).clip(min=1e-12)[:, None]
        with self._searching(top) as (catalogue, gallery):
            selection = gallery.select(where)
            lists = gallery.candidates(catalogue, selection, queries, top, self.model.calibration)
            return [
                Shortlist(
                    candidates=candidates,
                    gallery=selection.faces,
                    people=selection.people if gallery.has_people else None,
                    where=tuple(map(str, where)),
                    indexed=int(np.count_nonzero(gallery.used)),
                    sketches=tuple(group),
                )
                for group, candidates in zip(groups, lists, strict=True)
            ]

    def _model_for(self, catalogue: Catalogue) -> Model:
        self._model = self._model or model_choice.recorded_model(catalogue, self.device)
        return self._model

    @contextlib.contextmanager
    def _reading(self) -> Iterator[Catalogue]:
        with reading(self.folder, self._verified) as catalogue:
            self._verified = catalogue.state
            yield catalogue

    def _writing(self) -> contextlib.AbstractContextManager[Catalogue]:
        self._gallery = None  # Windows cannot shorten a file that is mapped
        return writing(self.folder)

    @contextlib.contextmanager
    def _searching(self, top: int) -> Iterator[tuple[Catalogue, Gallery]]:
        if not isinstance(top, int | np.integer) or top < 1:
            raise SketchrecError(f"--top must be a whole number, 1 or more, not {top!r}.")
        with self._reading() as catalogue:
            _require_searchable(catalogue)
            if self._model:
                model_choice.require_model(catalogue, self._model)
            if not (gallery := self._gallery) or gallery.state != catalogue.state:
                self._gallery = gallery = Gallery(catalogue)
            yield catalogue, gallery


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=1)


def _read_people(people: Location | None) -> tuple[str | None, Labels]:
    if people is None or people in (FOLDERS, NOBODY):
        return people and str(people), {}
    path = locate(people)
    return path, read_people(path)


def _require_sources(named: set[str], listed: Labels, known: set[str]) -> None:
    if not named and not listed:
        raise SketchrecError("Give the photos, or folders of them, to make the index from.")
    if absent := sorted(path for path in named - known if not os.path.lexists(path)):
        raise SketchrecError(itemize("There is no such photo or folder:", absent))
    if listed and not any(path in known or os.path.lexists(path) for path in listed):
        heading = "No photo of the people file exists. Its paths start from its own folder:"
        raise SketchrecError(itemize(heading, list(listed), 3))


def _require_shortlists(shortlists: Sequence[object]) -> None:
    if not shortlists or not all(isinstance(one, Shortlist) for one in shortlists):
        raise SketchrecError(
            "Give one or more shortlists, each as an argument of its own. "
            "Leave out the errors that search_each gives."
        )


def _require_searchable(catalogue: Catalogue) -> None:
    if catalogue.record["changing_model"]:
        fault = "is changing its model. Run sketchrec index on it to finish that"
    elif not catalogue.count:
        fault = "holds no photo to search"
    elif catalogue.record["alignment"] != ALIGNMENT_VERSION:
        fault = "was made by a release that aligns faces differently. Run sketchrec index on it"
    else:
        return
    raise SketchrecError(f"{catalogue.folder} {fault}.")


def _align(
    model: Model, sketches: Iterable[Picture], landmarks: EachLandmarks
) -> Iterator[Sketch | SketchrecError]:
    if isinstance(sketches, str | os.PathLike | Image.Image):
        raise SketchrecError("This takes a list of sketches. Use search for one.")
    if landmarks is not None and len(landmarks) != len(sketches := list(sketches)):
        raise SketchrecError("Give landmarks, or None, for each of the sketches.")
    points = itertools.repeat(None) if landmarks is None else landmarks
    each, to_detect = itertools.tee(zip(sketches, points, strict=False))
    detected = model.align(picture for picture, given in to_detect if given is None)
    for picture, given in each:
        aligned = next(detected) if given is None else model.align_by_landmarks(picture, given)
        if isinstance(aligned, SketchrecError):
            yield aligned
        else:
            name = os.fspath(picture) if isinstance(picture, str | os.PathLike) else ""
            face, crop = aligned
            yield Sketch(name, picture, face.landmarks, given is not None, face.doubt, crop)
