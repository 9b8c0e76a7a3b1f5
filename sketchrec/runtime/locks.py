"""File locks between processes. The operating system releases one when its process ends."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

import filelock

from sketchrec.errors import SketchrecError

UNSUPPORTED_ERRNOS = (errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)


@contextlib.contextmanager
def lock_file(path: Path, *, blocking: bool) -> Iterator[None]:
    """Hold the lock `path`. Unless `blocking`, raise `filelock.Timeout` if it is already held."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(path, blocking=blocking))
        except OSError as error:
            if error.errno not in UNSUPPORTED_ERRNOS:
                raise
            raise SketchrecError(
                f"Cannot lock {path}: its file system has no working locks ({error.strerror}). "
                "Use a directory on a local disk, or enable locking on the network mount."
            ) from error
        yield
