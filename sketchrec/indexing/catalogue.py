"""An index's catalogue: which photo has which content, and which rows hold its faces.

Rows are written first and named here afterwards, and are forgotten here before they are
overwritten. So a process that is killed at any moment leaves a whole index.
"""

import contextlib
import hashlib
import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sketchrec.data.tables import tidy
from sketchrec.errors import SketchrecError
from sketchrec.faces import ALIGNMENT_VERSION, DETECTION_VERSION
from sketchrec.indexing import database as db
from sketchrec.indexing import schema
from sketchrec.indexing.rows import RowFiles, Rows, sound_parts
from sketchrec.runtime.storage import parse_versioned

NEW_RECORD = {
    "format": schema.KIND,
    "version": schema.VERSION,
    "model": "",  # its SHA-256
    "model_name": "",  # the name or path that opens it
    "alignment": ALIGNMENT_VERSION,
    "dimensions": 0,
    "rows": 0,
    "commits": 0,
    "tidy": True,  # every face belongs to a photo
    "changing_model": False,
}


class Photo(NamedTuple):
    content: str  # its SHA-256. Copies share their faces
    stamp: str = ""  # changes whenever the file does
    mount: str = ""  # of the disk that holds the file; empty for a picture from memory
    away: bool = False  # it was missing at the last update, and was kept


class Content(NamedTuple):
    """What came of looking for faces in a photo."""

    cause: str = ""  # why it cannot be used; empty if it can
    keep_faceless: bool = False  # it shows no face, and the user asked for its middle
    alignment: int = ALIGNMENT_VERSION
    detection: int = DETECTION_VERSION  # 0, if it must be read again

    @property
    def is_outdated(self) -> bool:
        return (self.alignment, self.detection) != (ALIGNMENT_VERSION, DETECTION_VERSION)


class Face(NamedTuple):
    row: int
    content: str
    place: int = 0  # among the content's faces. The subject of the first page is 0
    page: int = 1
    box: tuple[int, ...] | None = None  # left, top, right, bottom
    doubt: str = ""


class Label(NamedTuple):
    """Who is in a photo."""

    identity: str
    columns: str = "{}"  # the user's other columns, as JSON
    face_number: int = 0  # the user's choice of face, from 1 at the left; 0 if there is none
    origin: str = ""  # the people file or the folder that gave it
    place: int | None = None  # of the face that has the identity
    guessed: bool = False  # another face was nearly as likely


def path_mark(path: str) -> str:
    """Recognises a removed photo or folder without keeping its path."""
    return hashlib.sha256(b"path " + os.fsencode(path)).hexdigest()


def identity_mark(identity: str) -> str:
    """Recognises a removed person without keeping their name."""
    name = tidy(identity).casefold().encode(errors="replace")
    return hashlib.sha256(b"person " + name).hexdigest()


class Catalogue:
    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.folder, self._database = folder, database
        found = parse_versioned(_record(database), schema.KIND, schema.VERSION, folder / db.FILE)
        self.record: dict[str, Any] = NEW_RECORD | {"tidy": False} | found
        self.state: tuple[object, ...] = ()  # see `reading`
        self.restored = False  # from its spare copy, when it was opened

    @property
    def count(self) -> int:
        """Of the rows. Until `tidy`, some may belong to no photo."""
        return self.record["rows"]

    @property
    def files(self) -> RowFiles:
        return RowFiles(self.folder, self.record["dimensions"])

    def sources(self) -> set[str]:
        return {os.fsdecode(path) for (path,) in self._run("SELECT path FROM sources")}

    def photos(self) -> dict[str, Photo]:
        found = self._run("SELECT path, content, stamp, mount, away FROM photos")
        return {os.fsdecode(p): Photo(c, s, os.fsdecode(m), bool(a)) for p, c, s, m, a in found}

    def has_photo(self, path: str) -> bool:
        return any(self._run("SELECT 1 FROM photos WHERE path = ?", os.fsencode(path)))

    def contents(self) -> dict[str, Content]:
        return {content: Content(*rest) for content, *rest in self._run("SELECT * FROM contents")}

    def is_current(self, content: str) -> bool:
        """Whether this content's faces are here, and need no second look."""
        found = self._run("SELECT * FROM contents WHERE content = ?", content).fetchone()
        return bool(found) and not Content(*found[1:]).is_outdated

    def count_outdated(self) -> int:
        """The photo files in which this release may find more faces, or better ones."""
        query = """SELECT count(*) FROM contents CROSS JOIN photos USING (content)
            WHERE (alignment != ? OR detection != ?) AND length(mount)"""
        return self._run(query, ALIGNMENT_VERSION, DETECTION_VERSION).fetchone()[0]

    def faces(self) -> dict[str, list[Face]]:
        """Each content's faces, the subject first."""
        faces = defaultdict(list)
        for face in map(_face, self._run(f"SELECT {_FACE} FROM faces ORDER BY place")):
            faces[face.content].append(face)
        return dict(faces)

    def contents_with_faces(self) -> set[str]:
        return {content for (content,) in self._run("SELECT content FROM faces")}

    def photos_in_row(self, row: int) -> dict[str, tuple[Face, bool]]:
        """By the path of each photo with this row's face: the face, and whether it is a file."""
        query = f"SELECT {_FACE}, path, mount FROM faces JOIN photos USING (content) WHERE row = ?"
        found = self._run(query, row)
        return {os.fsdecode(path): (_face(face), bool(mount)) for *face, path, mount in found}

    def misaligned(self) -> set[str]:
        """The contents that were aligned by another release, and could not be read since."""
        query = "SELECT content FROM contents WHERE alignment != ?"
        return {content for (content,) in self._run(query, ALIGNMENT_VERSION)}

    def checksums(self) -> tuple[np.ndarray, np.ndarray]:
        """bool (N,): the rows that are some photo's face. uint64 (N, 3): their checksums."""
        query = "SELECT row, checksums FROM faces"
        if not self.record["tidy"]:
            query += " WHERE content IN (SELECT content FROM photos)"
        found = np.fromiter(self._run(query), [("row", "i8"), ("checksums", "S24")])
        used, checksums = np.zeros(self.count, bool), np.zeros(self.count, "S24")
        used[found["row"]], checksums[found["row"]] = True, found["checksums"]
        return used, checksums.view("<u8").reshape(-1, 3)

    def labels(self) -> dict[str, list[Label]]:
        labels = defaultdict(list)
        for path, *label, origin, place, guessed in self._run("SELECT * FROM people"):
            labels[os.fsdecode(path)].append(
                Label._make([*label, os.fsdecode(origin), place, bool(guessed)])
            )
        return dict(labels)

    def labelled_rows(self) -> list[tuple[int, bytes, str, str, bool]]:
        """The row, path, identity, columns and `guessed` of each label, in the order of rows."""
        query = """SELECT row, path, identity, columns, guessed FROM people CROSS JOIN photos
            USING (path) CROSS JOIN faces USING (content, place) ORDER BY row"""
        return self._run(query).fetchall()

    def origins(self) -> dict[str, bool]:
        """The people files (False) and the folders of people (True), the latest last."""
        found = self._run("SELECT path, is_folder FROM origins ORDER BY rowid")
        return {os.fsdecode(path): bool(is_folder) for path, is_folder in found}

    def removed(self) -> set[str]:
        """The contents, path marks and identity marks of photos that must not come back."""
        return {mark for (mark,) in self._run("SELECT mark FROM removed")}

    def note(self, **record: object) -> None:
        if self.record | record != self.record:
            with self._change(**record):
                pass

    def set_sources(self, paths: set[str]) -> None:
        if paths != self.sources():
            with self._change():
                self._run("DELETE FROM sources")
                self._each("INSERT INTO sources VALUES (?)", ([os.fsencode(p)] for p in paths))

    def set_origins(self, origins: Mapping[str, bool]) -> None:
        if list(origins.items()) != list(self.origins().items()):
            with self._change():
                self._run("DELETE FROM origins")
                values = ((os.fsencode(path), kind) for path, kind in origins.items())
                self._each("INSERT INTO origins VALUES (?, ?)", values)

    def set_labels(self, labels: Mapping[str, list[Label]]) -> None:
        if labels != self.labels():
            values = (
                (os.fsencode(path), *label[:3], os.fsencode(label.origin), *label[4:])
                for path in labels
                for label in labels[path]
            )
            with self._change():
                self._run("DELETE FROM people")
                self._each("INSERT INTO people VALUES (?, ?, ?, ?, ?, ?, ?)", values)

    def add(
        self,
        photos: Mapping[str, Photo],
        contents: Mapping[str, Content],
        faces: Sequence[Face] = (),
        rows: Rows | None = None,
    ) -> None:
        """Add or replace photos and contents. The `rows` of the `faces` go after those there."""
        if not photos and not contents:
            return
        record: dict[str, object] = {"tidy": False} if any(map(self.has_photo, photos)) else {}
        if rows:
            count, dimensions = rows.embeddings.shape
            RowFiles(self.folder, dimensions).write(self.count, rows)
            record |= {"dimensions": dimensions, "rows": self.count + count}
        with self._change(**record):
            self._each("DELETE FROM faces WHERE content = ?", ([content] for content in contents))
            if rows:
                self._put_faces(faces, rows.checksums())
            self._each(
                "REPLACE INTO contents VALUES (?, ?, ?, ?, ?)",
                ((content, *found) for content, found in contents.items()),
            )
            self._each(
                "REPLACE INTO photos VALUES (?, ?, ?, ?, ?)",
                ((os.fsencode(p), c, s, os.fsencode(m), a) for p, (c, s, m, a) in photos.items()),
            )

    def replace_faces(
        self, faces: Sequence[Face], checksums: np.ndarray, lost: Iterable[Face], reread: set[str]
    ) -> None:
        """Record a repair: the mended faces, the `lost` ones, and the contents to read again."""
        with self._change():
            self._put_faces(faces, checksums)
            self._each("DELETE FROM faces WHERE row = ?", ([face.row] for face in lost))
            self._each("UPDATE contents SET detection = 0 WHERE content = ?", ([c] for c in reread))

    def forget_faces(self, **record: object) -> None:
        """Erase every face, so that the next update reads all photos again."""
        with self._change(rows=0, **record):
            self._run("DELETE FROM faces")
            self._run("UPDATE contents SET detection = 0")
        self.files.truncate(0)

    def drop(self, paths: Collection[str], barred: Collection[str] = ()) -> None:
        """Forget these photos and sources, and from now on refuse the `barred` marks."""
        if not paths and not barred:
            return
        with self._change(tidy=False):
            for table in ("photos", "sources", "people", "origins"):
                encoded = ([os.fsencode(path)] for path in paths)
                self._each(f"DELETE FROM {table} WHERE path = ?", encoded)
            self._each("REPLACE INTO removed VALUES (?)", ([mark] for mark in barred))

    def unbar(self, marks: Iterable[str]) -> None:
        with self._change():
            self._each("DELETE FROM removed WHERE mark = ?", ([mark] for mark in marks))

    def tidy(self) -> None:
        """Erase the faces that no photo has any more, by moving the last rows over theirs."""
        if not self.record["tidy"]:
            with self._change(tidy=True):
                for table in ("faces", "contents"):
                    self._run(
                        f"DELETE FROM {table} WHERE content NOT IN (SELECT content FROM photos)"
                    )
        used = {row for (row,) in self._run("SELECT row FROM faces")}
        if len(used) < self.count:
            holes = sorted(set(range(len(used))) - used)
            moves = list(zip(sorted(row for row in used if row >= len(used)), holes, strict=True))
            self.files.copy(moves)
            with self._change(rows=len(used)):
                self._each("UPDATE faces SET row = ? WHERE row = ?", (m[::-1] for m in moves))
        self.files.truncate(self.count)

    def vacuum(self) -> None:
        """SQLite's pages can keep scraps of deleted names until the file is written afresh."""
        db.discard_spare(self.folder)
        self._run("VACUUM")

    def migrate(self) -> None:
        """From version 1. A part that looks damaged gets no checksum, so it will be repaired."""
        chunks = self.files.chunks(self.count)
        checksums = (row for rows in chunks for row in rows.checksums() * sound_parts(rows))
        values = ((row.tobytes(), number) for number, row in enumerate(checksums))
        with self._change(version=schema.VERSION):
            for statement in schema.MIGRATE_VERSION_1:
                self._run(statement)
            self._each("UPDATE faces SET checksums = ? WHERE row = ?", values)

    def _put_faces(self, faces: Sequence[Face], checksums: np.ndarray) -> None:
        values = (
            (*face[:4], face.box and json.dumps(face.box), face.doubt, row.tobytes())
            for face, row in zip(faces, checksums, strict=True)
        )
        self._each("REPLACE INTO faces VALUES (?, ?, ?, ?, ?, ?, ?)", values)

    def _run(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self._database.execute(statement, values)

    def _each(self, statement: str, values: Iterable[Any]) -> None:
        self._database.executemany(statement, values)

    @contextlib.contextmanager
    def _change(self, **changes: object) -> Iterator[None]:
        record = self.record | changes | {"commits": self.record["commits"] + 1}
        db.discard_spare(self.folder)
        with db.transaction(self._database):
            yield
            self._run("UPDATE record SET json = ?", json.dumps(record))
        self.record = record


@contextlib.contextmanager
def reading(folder: Path, verified: tuple[object, ...] = ()) -> Iterator[Catalogue]:
    """The catalogue, held still: no row that it names is overwritten meanwhile.

    Its `state` changes whenever the index's files do. Pass it back as `verified` next time,
    and an unchanged catalogue is not checked for damage again.
    """
    with db.open_to_read(folder) as database:
        files = (folder / db.FILE, *RowFiles(folder, 0).files)
        state = (_record(database), *(_status(path) for path in files))
        if state != verified:
            db.verify(folder, database)
        catalogue = Catalogue(folder, database)
        catalogue.state = state
        if catalogue.record["version"] == 1:
            if state != verified:
                db.check_structure(database)
            for statement in schema.VIEW_VERSION_1:
                database.execute(statement)
        yield catalogue


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[Catalogue]:
    """The catalogue in today's format, new if need be, with other writers kept out."""
    with db.open_to_write(folder) as (database, restored):
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            _create(folder, database)
        catalogue = Catalogue(folder, database)
        catalogue.restored = restored
        catalogue.files.pad(catalogue.count)
        if catalogue.record["version"] == 1:
            catalogue.migrate()
        yield catalogue


_FACE = "row, content, place, page, box, doubt"


def _face(values: Sequence[Any]) -> Face:
    *first, box, doubt = values
    return Face._make([*first, box and tuple(json.loads(box)), doubt])


def _record(database: sqlite3.Connection) -> str:
    return (database.execute("SELECT json FROM record").fetchone() or [""])[0]


def _status(path: Path) -> tuple[int, ...]:
    if not path.exists():
        return ()
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _create(folder: Path, database: sqlite3.Connection) -> None:
    if any(path.exists() for path in RowFiles(folder, 0).files):
        raise SketchrecError(f"{folder / db.FILE} is damaged: it is empty. Index the photos anew.")
    with db.transaction(database):
        for statement in (*schema.SHARED_WITH_VERSION_1, *schema.NEW_IN_VERSION_2):
            database.execute(statement)
        database.execute("INSERT INTO record VALUES (?)", [json.dumps(NEW_RECORD)])
