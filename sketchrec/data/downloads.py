"""Fetch the open datasets from their publishers, and unpack them into the --data folder."""

import gzip
import shutil
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

import filelock
import pooch
import requests
from tqdm import tqdm

from sketchrec.data.datasets.eprip import AR, EPRIP
from sketchrec.data.datasets.meds_fei import FEI, MEDS
from sketchrec.data.datasets.open_sets import CAVI, CUHK, FS2K, LFW
from sketchrec.data.datasets.uom_sgfs import FERET, UOM
from sketchrec.data.root import Archive, DataRoot, Source
from sketchrec.errors import SketchrecError, itemize, printable
from sketchrec.runtime.console import say
from sketchrec.runtime.locks import lock_file

OPEN = (LFW, CAVI, FS2K, CUHK)
FOR_THE_PAPER = (UOM, FERET, MEDS, FEI, EPRIP, AR)
MAX_BYTES = 4 << 30  # of an archive, and of the files in it
MAX_FILES = 100_000
WORK_FOLDER = ".sketchrec-download"  # hidden, so that no reader takes it for a dataset


def download(names: Sequence[str], folder: Path) -> None:
    """Fetch these datasets, or all the open ones. One that fails does not stop the others."""
    root, failures = DataRoot(folder.expanduser()), []
    sources = list(dict.fromkeys(map(_find, names))) or OPEN
    for source in sources:
        if present := _present(source, root):
            print(f"{present} is already there, and is left as it is.")
        elif source.archive is None:
            print(f"{source.folder} must be fetched by hand:", *root.advice(source), sep="\n  ")
        else:
            try:
                print(f"{_fetch(source, source.archive, root.folder)} is ready. For research only.")
            except SketchrecError as error:
                failures.append(itemize(f"{source.folder}: {error} By hand:", root.advice(source)))
    if not names:
        folders = ", ".join(source.folder for source in FOR_THE_PAPER)
        print(f"S1, S2 and S3 need more, all by hand: {folders}. Name one to see its source.")
    if failures:
        raise SketchrecError("\n".join(failures))


def _find(name: str) -> Source:
    sources = (*OPEN, *FOR_THE_PAPER)
    for source in sources:
        if source.is_named(name):
            return source
    known = ", ".join(
        source.archive.name if source.archive else source.folder for source in sources
    )
    raise SketchrecError(f"No dataset {name!r}. Choose from {known}.")


def _present(source: Source, root: DataRoot) -> Path | None:
    """The user's own copy, or anything else in its place. An empty folder does not count."""
    for path in (*root.folders(source), root.folder / source.folder):
        if path.is_symlink() or path.is_file() or (path.is_dir() and any(path.iterdir())):
            return path
    return None


def _fetch(source: Source, archive: Archive, folder: Path) -> Path:
    """The dataset's folder appears in one step, when all of it is unpacked."""
    target = folder / source.folder
    with _work_folder(folder) as work:
        say(f"Downloading {archive.url}")
        packed = _retrieve(archive, work)
        say(f"Unpacking into {target}")
        try:
            _unpack(packed, source, work / source.folder)
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise SketchrecError(f"The download is not a whole .tar.gz file ({error}).") from error
        if target.is_dir():
            target.rmdir()  # fails unless it is empty
        (work / source.folder).rename(target)
    return target


@contextmanager
def _work_folder(folder: Path) -> Iterator[Path]:
    work = folder / WORK_FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with lock_file(Path(f"{work}.lock"), blocking=False):
            shutil.rmtree(work, ignore_errors=True)  # left by a download that was killed
            try:
                yield work
            finally:
                shutil.rmtree(work, ignore_errors=True)
    except filelock.Timeout:
        raise SketchrecError(f"Another download into {folder} is running. Wait for it.") from None


class _LimitedProgress(tqdm):
    """A progress bar that stops a download which passes the size limit."""

    def __bool__(self) -> bool:  # pooch asks this, and tqdm refuses while it has no total
        return True

    def update(self, n: float | None = 1) -> None:
        super().update(n)
        _require_within_limits(max(self.n, self.total or 0), 1)


def _retrieve(archive: Archive, work: Path) -> Path:
    pooch.get_logger().setLevel("WARNING")
    with _LimitedProgress(unit="B", unit_scale=True, leave=False, mininterval=1) as bar:
        downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16)
        try:
            return Path(pooch.retrieve(archive.url, archive.sha256, "tgz", work, None, downloader))
        except requests.RequestException as error:
            raise SketchrecError(f"The download failed ({error}).") from error
        except ValueError as error:
            raise SketchrecError(
                f"The download does not have the publisher's SHA-256, {archive.sha256}."
            ) from error


def _unpack(packed: Path, source: Source, into: Path) -> None:
    """Write the plain files that lie under the dataset's own folder in the archive."""
    size = 0
    with gzip.open(packed) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        for count, member in enumerate(archive, 1):
            size += member.size
            _require_within_limits(size, count)
            parts = _place(member, source)
            if parts and member.isfile() and (content := archive.extractfile(member)):
                path = into.joinpath(*parts)
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
        stream.read(1 << 20)  # gzip checks its CRC only at the end of the file
    if not into.is_dir():
        raise SketchrecError(f"The archive has no folder {source.folder}.")


def _place(member: tarfile.TarInfo, source: Source) -> tuple[str, ...]:
    """The member's path below the dataset's folder. Empty if it is not part of the dataset."""
    path = PureWindowsPath(member.name)  # either slash divides it, so this holds on any system
    escapes = path.anchor or any(part == ".." or ":" in part for part in path.parts)
    top = next((n for n, part in enumerate(path.parts) if source.is_named(part)), len(path.parts))
    below = path.parts[top + 1 :]
    if escapes or (below and not (member.isfile() or member.isdir())):
        raise SketchrecError(
            f"The archive is not safe: {printable(member.name)} is a link, a special file "
            "or a path out of its folder."
        )
    return below


def _require_within_limits(size: float, files: int) -> None:
    if size > MAX_BYTES or files > MAX_FILES:
        raise SketchrecError(
            f"The archive is over the limit of {MAX_BYTES >> 30} GB or {MAX_FILES:,} files."
        )
