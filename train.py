"""The same as `sketchrec train`, from a clone. With no options, it runs the demo."""

import sys

from sketchrec.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
