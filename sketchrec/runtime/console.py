"""Progress and warnings, on standard error."""

import sys
import time
from collections.abc import Iterator, Sequence
from datetime import timedelta

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

LOG_SECONDS = 30


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def track[Item](items: Sequence[Item], description: str) -> Iterator[Item]:
    """A bar with the time left; in a log file, a line now and then."""
    console = Console(stderr=True, markup=False)
    if console.is_terminal:
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        # The long window keeps an estimate when one step takes a minute.
        with Progress(*columns, console=console, transient=True, speed_estimate_period=600) as bar:
            yield from bar.track(items, description=description.replace("[", r"\["))
        return
    start = said = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - said > LOG_SECONDS:
            left = timedelta(seconds=round((now - start) / done * (len(items) - done)))
            say(f"{description}: {done:,}/{len(items):,}, {left} left")
            said = now
