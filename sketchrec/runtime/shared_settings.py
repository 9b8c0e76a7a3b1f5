"""Settings of the whole process that several threads need at once. It does not import torch."""

import contextlib
import threading
import warnings
from collections.abc import Callable


class SharedSetting:
    """A context that the first thread in enters, and the last one out leaves.

    If each thread had its own, they would put the old values back out of order.
    """

    def __init__(self, change: Callable[[], contextlib.AbstractContextManager]) -> None:
        self._change, self._undo = change, contextlib.ExitStack()
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


without_warnings = SharedSetting(lambda: warnings.catch_warnings(action="ignore"))
