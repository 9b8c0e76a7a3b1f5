"""Errors that the user can act on. The command line prints them without a traceback."""

from collections.abc import Sequence


class SketchrecError(Exception):
    """Bad input, or a run that cannot go on. The message names the cause and the way out."""

    exit_code = 1


class DivergedError(SketchrecError):
    def __init__(self, sign: str) -> None:
        super().__init__(
            f"Training diverged: {sign}. The last good checkpoint is intact. "
            "Try --precision fp32, or a lower --learning-rate under a new --name."
        )


def printable(name: str) -> str:
    """A file's name with its line breaks, terminal codes and undecodable bytes spelt out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in name)


def itemize(heading: str, items: Sequence[str], most: int = 20) -> str:
    """A heading and a bullet for each of the first `most` items."""
    lines = [heading, *(f"  - {item}" for item in items[:most])]
    if len(items) > most:
        lines.append(f"  ... and {len(items) - most:,} more")
    return "\n".join(lines)
