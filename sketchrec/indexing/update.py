"""Bring an index into line with its folders and its people files, doing no work twice."""

import contextlib
import functools
import itertools
import os
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sketchrec.data.image_formats import HEIF_NOT_INSTALLED
from sketchrec.faces import ALIGNMENT_VERSION, NO_FACE
from sketchrec.indexing import sources as disk
from sketchrec.indexing.catalogue import Catalogue, Content, Photo
from sketchrec.indexing.enrolment import Entries, enrol, make_entries
from sketchrec.indexing.people import (
    FACE_NUMBER,
    FOLDERS,
    NOBODY,
    Labels,
    choose_faces,
    name_by_folder,
    read_people,
)
from sketchrec.indexing.removal import Barrier
from sketchrec.indexing.repair import repair
from sketchrec.matching.model import Model
from sketchrec.runtime.console import track
from sketchrec.runtime.storage import file_digest

BATCH = 64  # photos between two commits
LOST = "its entry in the index was damaged, and the photo is not there to be read again"
NOT_THERE = "it is in a people file, but there is no such photo"


@dataclass(frozen=True)
class Report:
    """What an update did."""

    photos: int  # that can now be searched
    faces: int  # in them. Copies of a photo count once
    people: int  # the identities that have a face
    embedded: int  # photos, in this run. A copy of a photo, or a renamed one, needs no embedding
    repaired: int  # damaged faces, and the catalogue if it was damaged
    dropped: list[str]
    unusable: dict[str, str]  # each with its cause
    unreachable: list[str]  # not found, but kept, since their disk may only be absent
    removed: list[str]  # left out, since they were removed for good
    passed_over: dict[str, str]  # files in the folders that are not pictures, each with its cause
    unsure: dict[str, str]  # photos in which it is not clear whose face is whose, with the reason

    @property
    def other_files(self) -> int:
        return len(self.passed_over)


class Batch(NamedTuple):
    photos: dict[str, Photo]
    new: dict[str, tuple[str, str]]  # for each content to embed: a path, and its stamp when read
    keep_faceless: list[str]  # contents


Examined = tuple[Batch, Entries]


class Update:
    """One run of `Index.update`, whose docstring explains the options."""

    def __init__(
        self, catalogue: Catalogue, model: Model, keep_faceless: bool, recheck: bool
    ) -> None:
        self.catalogue, self.model = catalogue, model
        self.keep_faceless, self.recheck = keep_faceless, recheck
        self.repaired = catalogue.restored + repair(catalogue)
        self.photos, self.contents = catalogue.photos(), catalogue.contents()
        self.retry = {c for c, content in self.contents.items() if self._deserves_retry(content)}
        self.barrier = Barrier(catalogue)
        self.in_progress: set[str] = set()  # contents that are read, but not yet committed
        self.embedded = 0
        self.removed: set[str] = set()
        self.unreadable: dict[str, str] = {}
        self.mount_point = functools.cache(disk.mount_point)

    def run(
        self, named: set[str], people: str | None, listed: Labels, prune: bool, restore: bool
    ) -> Report:
        """`people` is FOLDERS, NOBODY or a people file's path, and `listed` is that file's rows."""
        catalogue, sources = self.catalogue, self.barrier.sources
        before = {photo.content: photo for photo in self.photos.values()}
        if not restore:
            self.removed |= set(filter(self.barrier.bars_path, named - self.photos.keys()))
        sources |= named - self.removed
        found = disk.scan(sources, os.path.realpath(catalogue.folder))
        self.unreadable = found.unreadable
        labels = self._labels(people, listed, named, found.stamps)
        if restore:
            left_out = (path for path in found.stamps if path not in self.photos)
            self.barrier.lift(
                named, {p: labels.get(p, []) for p in left_out if disk.holder(p, named)}
            )
        self._leave_out_removed(found, labels)
        self._add_listed(found, labels.keys() - self.removed)
        catalogue.set_sources(sources - self.removed)

        self._take_in([p for p, stamp in found.stamps.items() if self._has_changed(p, stamp)])

        labels |= self._labels_of_moved(labels, found.stamps.keys())
        gone, unreachable = self._settle_missing(found.stamps.keys(), sources, before, prune)
        awaited = {disk.holder(path, sources) for path in unreachable}
        catalogue.set_sources(
            {s for s in sources - self.removed if s in awaited or os.path.lexists(s)}
        )
        catalogue.tidy()
        labels = {path: labels[path] for path in labels if path in self.photos}
        catalogue.set_labels(labels := choose_faces(labels, self.photos, catalogue))
        catalogue.note(alignment=ALIGNMENT_VERSION, changing_model=False)
        return self._report(labels, gone, unreachable, found.passed_over)

    def _labels(
        self, people: str | None, listed: Labels, named: set[str], found: Collection[str]
    ) -> Labels:
        """Who is in each photo, by all people files and folders so far. The latest file wins."""
        origins = {} if people == NOBODY else self.catalogue.origins()
        if people == FOLDERS:
            folders = filter(os.path.isdir, (named or self.barrier.sources) - self.removed)
            origins |= dict.fromkeys(sorted(folders), True)
        elif people and people != NOBODY:
            origins = {path: origins[path] for path in origins if path != people} | {people: False}
        files = [path for path in origins if not origins[path]]

        # If a file or folder is gone, the names that it gave stay.
        stored, named_folders = self.catalogue.labels(), origins.keys() - files
        gone = {folder for folder in named_folders if not os.path.exists(folder)}
        labels = {path: rows for path, rows in stored.items() if rows[0].origin in gone}
        if named_folders:
            labels |= name_by_folder(self.photos.keys() | found, named_folders)
        for file in files:
            if file == people or os.path.exists(file):
                labels |= listed if file == people else read_people(file)
            else:
                labels |= {path: rows for path, rows in stored.items() if rows[0].origin == file}
        self.catalogue.set_origins(origins)
        return labels

    def _labels_of_moved(self, labels: Labels, found: Collection[str]) -> Labels:
        """For the photos that moved along with the people file or folder that named them."""
        exists = functools.cache(os.path.exists)
        left_behind = {
            self.photos[path].content: rows
            for path, rows in labels.items()
            if path in self.photos and path not in found and not exists(rows[0].origin)
        }
        return {
            path: left_behind[photo.content]
            for path, photo in self.photos.items()
            if photo.content in left_behind and path not in labels
        }

    def _leave_out_removed(self, found: disk.Scan, labels: Labels) -> None:
        new = (found.stamps.keys() | labels.keys()) - self.photos.keys()
        self.removed.update(filter(self.barrier.bars_path, new))
        self.removed.update(path for path in labels if self.barrier.bars_people(labels[path]))
        for path in self.removed:
            found.stamps.pop(path, None)

    def _add_listed(self, found: disk.Scan, listed: set[str]) -> None:
        """A photo in a people file counts as if it had been given by name."""
        for path in sorted(listed - found.stamps.keys()):
            if os.path.lexists(path):
                self.barrier.sources.add(path)
                found.passed_over.pop(path, None)
                found.add(path)
            elif path not in self.photos:
                self.unreadable[path] = NOT_THERE

    def _settle_missing(
        self, found: Collection[str], sources: set[str], before: dict[str, Photo], prune: bool
    ) -> tuple[set[str], list[str]]:
        """Drop the photos that are gone, and mark those that may be away. Returns both."""
        present = {path: photo.content for path, photo in self.photos.items() if path in found}
        missing = {p: photo for p, photo in self.photos.items() if photo.mount and p not in found}
        still_there = {p: before[content] for p, content in present.items() if content in before}
        gone = set(missing) if prune else disk.deleted(missing, sources, still_there)
        elsewhere = set(present.values())  # so that a moved photo is not listed twice
        gone |= {path for path, photo in missing.items() if photo.content in elsewhere}
        gone |= self.photos.keys() & self.removed  # now a removed person's, or a removed copy
        self.catalogue.drop(gone)
        self.photos = {path: photo for path, photo in self.photos.items() if path not in gone}
        turned = {
            path: photo._replace(away=not photo.away)
            for path, photo in self.photos.items()
            if photo.away != (path in missing)
        }
        self.catalogue.add(turned, {})
        return gone, sorted(missing.keys() - gone)

    def _deserves_retry(self, content: Content) -> bool:
        if content.is_outdated or content.cause == HEIF_NOT_INSTALLED:
            return True
        return bool(content.cause) and (
            self.recheck or (self.keep_faceless and content.cause == NO_FACE)
        )

    def _has_changed(self, path: str, stamp: str) -> bool:
        known = self.photos.get(path)
        return self.recheck or not known or known.stamp != stamp or known.content in self.retry

    def _take_in(self, paths: Sequence[str]) -> None:
        parts = [paths[start : start + BATCH] for start in range(0, len(paths), BATCH)]
        with contextlib.closing(self._examine_each(map(self._read_batch, parts))) as examined:
            for _, result in zip(track(parts, "Indexing"), examined, strict=True):
                self._commit(*result)

    def _read_batch(self, paths: Sequence[str]) -> Batch:
        read = {path: seen for path in paths if (seen := self._read(path))}
        new = {
            photo.content: (path, stamp)
            for path, (photo, stamp) in read.items()
            if (photo.content in self.retry or photo.content not in self.contents)
            and photo.content not in self.in_progress
        }
        self.in_progress |= new.keys()
        kept = [
            c for c in new if self.keep_faceless or self.contents.get(c, Content()).keep_faceless
        ]
        return Batch({path: photo for path, (photo, _) in read.items()}, new, kept)

    def _examine_each(self, batches: Iterator[Batch]) -> Generator[Examined]:
        """Until a batch has something new, neither the model nor torch is loaded."""
        for batch in batches:
            if batch.new:
                from sketchrec.runtime.threads import in_workers

                self.model.load()
                yield from in_workers(self._examine, itertools.chain([batch], batches))
                return
            yield batch, Entries({}, [])

    def _examine(self, batch: Batch) -> Examined:
        """It runs in a worker, so it changes nothing."""
        located = list(self.model.locate_faces(path for path, _ in batch.new.values()))
        # Otherwise the new picture's faces would be kept under the old content's name.
        whole = {
            content: faces
            for (content, seen), faces in zip(batch.new.items(), located, strict=True)
            if _still_has(*seen)
        }
        return batch, make_entries(self.model, whole, batch.keep_faceless)

    def _commit(self, batch: Batch, entries: Entries) -> None:
        self.contents |= entries.contents
        self.retry -= entries.contents.keys()
        self.in_progress -= batch.new.keys()
        torn = batch.new.keys() - entries.contents.keys()
        photos = {
            path: photo
            for path, photo in batch.photos.items()
            if photo.content in self.contents and photo.content not in torn
        }
        for path in batch.photos.keys() - photos.keys():
            self.unreadable[path] = "it, or a copy of it, changed while it was being read"
        enrol(self.catalogue, photos, entries)
        self.embedded += sum(not content.cause for content in entries.contents.values())
        self.photos |= photos

    def _read(self, path: str) -> tuple[Photo, str] | None:
        """What to record of the file, and its stamp before it was read."""
        try:
            stamp, settled = disk.stamp(path), disk.is_settled(path)
            if (content := file_digest(Path(path))) not in self.barrier.marks:
                mount = self.mount_point(os.path.dirname(path))
                return Photo(content, stamp if settled else "", mount), stamp
            self.removed.add(path)
        except OSError as error:
            self.unreadable[path] = str(error.strerror)
        return None

    def _report(
        self, labels: Labels, gone: set[str], unreachable: list[str], passed_over: dict[str, str]
    ) -> Report:
        usable = self.catalogue.contents_with_faces()
        unusable = {
            path: self.contents[photo.content].cause or LOST
            for path, photo in self.photos.items()
            if photo.content not in usable
        }
        people, unsure, origins = set(), {}, self.catalogue.origins()
        for path in sorted(labels.keys() - unusable.keys()):
            for label in labels[path]:
                if label.place is None:
                    unsure[path] = (
                        f"it has no face {label.face_number}, so nobody is {label.identity}"
                    )
                    continue
                people.add(label.identity)
                if label.guessed:
                    unsure[path] = f"several faces could be {label.identity}: give a {FACE_NUMBER}"
        return Report(
            photos=len(self.photos) - len(unusable),
            faces=self.catalogue.count,
            people=len(people),
            embedded=self.embedded,
            repaired=self.repaired,
            dropped=sorted(gone),
            unusable=dict(sorted((unusable | self.unreadable).items())),
            unreachable=unreachable,
            removed=sorted(self.removed),
            passed_over={p: why for p, why in passed_over.items() if p not in origins},
            unsure=unsure,
        )


def _still_has(path: str, stamp: str) -> bool:
    try:
        return disk.stamp(path) == stamp
    except OSError:
        return False
