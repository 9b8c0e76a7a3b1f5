"""sketchrec evaluate"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import Positional

from sketchrec.cli.parsing import parse
from sketchrec.config import DataConfig
from sketchrec.training.api import EvaluateOptions, evaluate


@dataclass(frozen=True)
class Evaluate:
    """Recompute a run's results, or measure a model or another system's scores."""

    run: Positional[Path | None] = None
    """A study's folder, or one method's within it. Its report is drawn again."""
    full: bool = False
    """Print every table of the report."""
    json: bool = False
    """Print results.json's content, a line for each method."""
    source: EvaluateOptions = field(default_factory=EvaluateOptions)
    dataset: DataConfig = field(default_factory=DataConfig)


def main(arguments: Sequence[str]) -> None:
    options = parse("evaluate", Evaluate(), arguments)
    results = evaluate(options.run, **vars(options.source), **vars(options.dataset))
    summaries = [result.summary for result in results.values()]

    from sketchrec.reporting.tables import as_text

    if options.json:
        print("\n".join(map(json.dumps, summaries)))
    else:
        print(as_text(summaries, full=options.full))
