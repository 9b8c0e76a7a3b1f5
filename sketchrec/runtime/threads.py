"""Work on pictures in threads: Pillow and torch let go of the interpreter while they compute."""

import contextlib
import itertools
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any

import torch

MAX_THREADS = 4  # each may hold a picture at full size
_worker = threading.local()


def thread_count() -> int:
    """A worker of `in_workers` has one, since the other workers take the other cores."""
    return 1 if hasattr(_worker, "unwanted") else min(torch.get_num_threads(), MAX_THREADS)


@contextlib.contextmanager
def threads() -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` over `thread_count` threads. A worker whose result is unwanted stops here."""
    if hasattr(_worker, "unwanted") and _worker.unwanted.is_set():
        raise CancelledError  # so that Ctrl-C does not wait for a whole batch
    if thread_count() == 1:
        yield map
        return
    with ThreadPoolExecutor(thread_count()) as pool:
        yield pool.map


def in_threads[Result](function: Callable[..., Result], *arguments: Iterable[Any]) -> list[Result]:
    """As `map`."""
    with threads() as threaded_map:
        return list(threaded_map(function, *arguments))


def in_workers[Batch, Result](
    function: Callable[[Batch], Result], batches: Iterable[Batch]
) -> Iterator[Result]:
    """As `map`, with a few batches in progress at once, each on its own share of the cores.

    That keeps every core busy, which splitting each small layer among them does not. `batches`
    is read in the caller's thread, a little ahead of the results.
    """
    cores, remaining = torch.get_num_threads(), iter(batches)
    share = math.ceil(cores / MAX_THREADS)
    count, first = cores // share, list(itertools.islice(remaining, 2))
    batches = itertools.chain(first, remaining)
    if count == 1 or len(first) < 2:
        yield from map(function, batches)
        return

    started: deque[Future[Result]] = deque()
    with _workers(count, share) as pool:
        for batch in batches:
            started.append(pool.submit(function, batch))
            if len(started) == 2 * count:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()


@contextlib.contextmanager
def _workers(count: int, share: int) -> Iterator[ThreadPoolExecutor]:
    """A pool in whose threads torch uses `share` cores each."""
    unwanted, all_started = threading.Event(), threading.Barrier(count)

    def start(_: int) -> None:
        _worker.unwanted = unwanted
        torch.get_num_threads()  # or this thread's first operation would take the default again
        torch.set_num_threads(share)
        all_started.wait()

    with ThreadPoolExecutor(count) as pool:
        cores = torch.get_num_threads()
        try:
            list(pool.map(start, range(count)))
            torch.set_num_threads(cores)  # the workers also changed the default for new threads
            yield pool
        finally:
            all_started.abort()
            unwanted.set()
