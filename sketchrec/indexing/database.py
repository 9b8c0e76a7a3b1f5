"""An index's SQLite file: how it is opened, kept private, checked and restored.

SQLite has no checksums. So each finished change leaves a spare copy of the file, with a checksum
in front. The checksum shows damage to either of the two, and the other one repairs it.
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import filelock

from sketchrec.errors import SketchrecError
from sketchrec.indexing.rows import DamagedIndexError
from sketchrec.runtime.locks import lock_file
from sketchrec.runtime.storage import PARTIAL, checksum, write_bytes

FILE, SPARE, LOCK = "catalogue.sqlite", "catalogue.spare", ".lock"
WAIT_SECONDS = 600  # a search and a commit wait for each other
MAX_SPARE_BYTES = 1 << 30  # about 3 million photos. SQLite cannot copy twice that in one piece


def is_index(folder: Path) -> bool:
    return (folder / FILE).is_file() or (folder / SPARE).is_file()


def require_index(folder: Path) -> None:
    if not is_index(folder):
        raise SketchrecError(f"{folder} is not an index. sketchrec index makes one.")


@contextlib.contextmanager
def open_to_read(folder: Path) -> Iterator[sqlite3.Connection]:
    """The database, held still: no writer commits meanwhile. It works on a read-only disk."""
    require_index(folder)
    if not (folder / FILE).is_file():
        raise DamagedIndexError(folder, f"{FILE} is missing")
    with _connect(folder) as database, transaction(database):
        yield database


@contextlib.contextmanager
def open_to_write(folder: Path) -> Iterator[tuple[sqlite3.Connection, bool]]:
    """The database, empty if it is new, and whether it had to be restored. One writer at a time."""
    if not is_index(folder):
        if folder.exists() and (folder.is_file() or set(os.listdir(folder)) - {LOCK}):
            raise SketchrecError(f"{folder} exists and is not an index. Choose a new folder.")
        folder.mkdir(0o700, parents=True, exist_ok=True)
    try:
        with lock_file(folder / LOCK, blocking=False):
            for leftover in folder.glob(f".*{PARTIAL}"):  # it may name photos that are removed
                leftover.unlink()
            restored = _restore(folder)
            with _connect(folder) as database:
                _make_private(folder)
                if not (folder / SPARE).exists():
                    check_structure(database)
                yield database, restored
                if (
                    not (folder / SPARE).exists()
                    and os.path.getsize(folder / FILE) < MAX_SPARE_BYTES
                ):
                    content = database.serialize()
                    write_bytes(folder / SPARE, _stamp(content) + content, sync=False)
                _make_private(folder)
    except filelock.Timeout:
        raise SketchrecError(
            f"{folder} is being changed by another process. Wait for it."
        ) from None


@contextlib.contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    database.execute("BEGIN")
    with database:
        yield


def discard_spare(folder: Path) -> None:
    """Call this before any change, so that an old state can never be restored."""
    (folder / SPARE).unlink(missing_ok=True)


def verify(folder: Path, database: sqlite3.Connection) -> None:
    """Raise an error if the database is damaged."""
    with contextlib.suppress(FileNotFoundError), (folder / SPARE).open("rb") as file:
        # Through SQLite, since closing the file in any other way would release our locks on it.
        content = database.serialize()
        if file.read(8) == _stamp(content):
            return
        if _spare_for(content, folder):
            raise DamagedIndexError(folder, f"{FILE} has changed")
    check_structure(database, "quick_check")  # an update is running, or was stopped


def _restore(folder: Path) -> bool:
    """Make the file and its spare copy agree. Returns whether the file was damaged."""
    if not (folder / SPARE).exists():
        return False
    content = (folder / FILE).read_bytes() if (folder / FILE).exists() else b""
    if not (spare := _spare_for(content, folder)):
        discard_spare(folder)
    elif spare != content:
        write_bytes(folder / FILE, spare)
        return True
    return False


def _spare_for(content: bytes, folder: Path) -> bytes | None:
    """The spare copy, if it is whole and was taken from this state of the database."""
    stored = (folder / SPARE).read_bytes()
    stamp, spare = stored[:8], stored[8:]
    # SQLite's header counts the commits twice over, so damage does not look like another commit.
    other_state = content.startswith(b"SQLite") and content[24:28] == content[92:96] != spare[24:28]
    return spare if stamp == _stamp(spare) and not (other_state and len(content) >= 96) else None


def _stamp(content: bytes) -> bytes:
    return checksum(content).to_bytes(8, "little")


def check_structure(database: sqlite3.Connection, pragma: str = "integrity_check") -> None:
    if database.execute(f"PRAGMA {pragma}(1)").fetchone() != ("ok",):
        raise sqlite3.DatabaseError("its structure is broken")


def _make_private(folder: Path) -> None:
    for path in (folder, *folder.glob("catalogue.*"), *folder.glob("*.bin"), folder / LOCK):
        mode = 0o700 if path.is_dir() else 0o600
        # Only the owner may change a mode, and some disks have none.
        with contextlib.suppress(OSError):
            if path.stat().st_mode & 0o777 != mode:
                path.chmod(mode)


@contextlib.contextmanager
def _connect(folder: Path) -> Iterator[sqlite3.Connection]:
    try:
        # A plain path, since a Windows network path cannot be written as a SQLite URI.
        connection = sqlite3.connect(folder / FILE, timeout=WAIT_SECONDS, isolation_level=None)
        with contextlib.closing(connection) as database:
            database.execute("PRAGMA trusted_schema = OFF")
            database.execute("PRAGMA secure_delete = ON")
            database.execute("PRAGMA fullfsync = ON")  # F_FULLFSYNC on macOS
            database.execute("PRAGMA temp_store = MEMORY")
            yield database
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        way_out = (
            f"To repair it, run: sketchrec index --out {folder}"
            if (folder / SPARE).exists()
            else "Run sketchrec index again. If that fails too, index the photos into a new folder."
        )
        raise SketchrecError(
            f"Cannot use {folder / FILE}: {error}. Unless the disk is full or read-only, "
            f"the index is damaged or unfinished. {way_out}"
        ) from error
