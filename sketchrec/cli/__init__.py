"""The command line: parse, call, print. Commands import torch late, so that --help is quick."""

import atexit
import gc
import importlib
import io
import signal
import sys
from collections.abc import Sequence

from sketchrec import __version__
from sketchrec.cli.parsing import peek
from sketchrec.errors import SketchrecError
from sketchrec.plugins import load_plugin
from sketchrec.runtime.allocator import keep_freed_memory
from sketchrec.runtime.console import say

# Each has a module of its name, with a `main`.
COMMANDS = {
    "train": "train and score methods on a setting or a manifest",
    "download": "fetch the open datasets from their publishers",
    "prepare": "check and align the data before training; export the crops",
    "evaluate": "redraw a run's report; score a model, or another system's scores",
    "compare": "set runs and published figures side by side",
    "quality": "measure synthesized photos against real ones",
    "synthesize": "make a photo from each sketch",
    "index": "embed folders of photos for search",
    "search": "list an index's best candidates for each sketch",
    "export": "write a model's networks as ONNX",
}
USAGE = "\n".join(
    [
        "usage: sketchrec COMMAND [OPTIONS]\n",
        *(f"  {name:<12}{purpose}" for name, purpose in COMMANDS.items()),
        "\nsketchrec COMMAND --help lists a command's options.",
    ]
)


def main(arguments: Sequence[str] | None = None) -> int:
    command, *options = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(__version__ if command == "--version" else USAGE)
        return 0
    if command not in COMMANDS:
        say(f"error: no command {command!r}\n\n{USAGE}")
        return 2
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    if command in ("index", "synthesize", "evaluate"):  # they run a network on many pictures
        keep_freed_memory()
    if command == "search":  # at exit, collecting torch's objects takes longer than the search
        atexit.register(gc.freeze)
    try:
        found, options = peek(options, plugin={"action": "append"})
        for plugin in found.get("plugin", ()):
            load_plugin(plugin)
        importlib.import_module(f"{__name__}.{command}").main(options)
    except SketchrecError as error:
        say(f"error: {error}" if error.exit_code == 1 else str(error))
        return error.exit_code
    except BrokenPipeError:  # the reader, such as head, has had enough
        return 1
    except OSError as error:
        say(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        return 1
    except KeyboardInterrupt:
        say("Stopped. The same command goes on from what was saved.")
        return 128 + signal.SIGINT
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError) or _is_out_of_memory(error)):
            raise
        advice = " Try --preset small, or fewer --pairs, under a new --name."
        say("error: out of memory." + (advice if command == "train" else ""))
        return 1
    return 0


def _is_out_of_memory(error: Exception) -> bool:
    return "out of memory" in str(error) or "can't allocate memory" in str(error)
