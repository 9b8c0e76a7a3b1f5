"""sketchrec download"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from sketchrec.cli.parsing import parse
from sketchrec.config import DataConfig


@dataclass(frozen=True)
class Download:
    """Fetch LFW and CaVI from their publishers, and say where to get the other datasets."""

    datasets: Positional[tuple[str, ...]] = ()
    """Any of lfw, cavi, fs2k and cuhk (all four, if not given), or a dataset of S1, S2 or S3."""
    data: Path = DataConfig.data
    """The folder to unpack them into. A dataset that is already there is left as it is."""


def main(arguments: Sequence[str]) -> None:
    options = parse("download", Download(), arguments)

    from sketchrec.data.downloads import download

    download(options.datasets, options.data)
