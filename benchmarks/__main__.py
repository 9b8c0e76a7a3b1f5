"""python -m benchmarks [NAME...] --data DIR: each ratio, with both sides measured now."""

import argparse
import sys
from pathlib import Path

from benchmarks.measure import in_a_new_process, run_benchmark
from benchmarks.published import publish, with_method
from sketchrec.errors import SketchrecError

# Each has a module of its name, whose `main` takes the data folder and returns a table.
SPEED = (
    *("train_step", "face_step", "fold", "index", "search", "startup"),
    *("commands", "alignment", "growth", "metrics"),
)
ACCURACY = ("ready_made", "handed_in", "stranger_rate", "synthesis")
BENCHMARKS = (*SPEED, *ACCURACY, "gpu")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(BENCHMARKS)}")
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds the open datasets")
    parser.add_argument("--publish", action="store_true", help="keep the tables in results/")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no benchmark {unknown.pop()}")
    for name in options.names or SPEED:
        try:
            table = in_a_new_process(run_benchmark, name, options.data)
        except SketchrecError as error:
            sys.exit(f"error: {error}")
        table = with_method(table, name, is_timed=name not in ACCURACY)
        print(table, table.note, "", sep="\n", flush=True)
        if options.publish:
            publish(name, table)
