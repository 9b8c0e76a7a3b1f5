"""The registries of methods, losses and datasets, and the loading of plug-ins that add to them."""

import functools
import hashlib
import importlib.util
import os
import pkgutil
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from typing import Any

from sketchrec.errors import SketchrecError, printable
from sketchrec.runtime.console import say
from sketchrec.runtime.options import Options, plain_name

ENTRY_POINTS = "sketchrec.plugins"
FILE_MODULE = "sketchrec_plugin_"  # begins the module name of a plug-in that came as a file

_files: dict[Path, bytes] = {}  # the source of each of those, as it was loaded


class Registry(Mapping[str, Any]):
    """Entries by name, in any letter case: the package's own first, then those of plug-ins.

    Importing `builtin_module` registers the package's own. Entries are subclasses of the class
    `base`, which is given as "module:name", or functions if there is none.
    """

    def __init__(self, kind: str, builtin_module: str, base: str = "") -> None:
        self.kind, self._builtin_module, self._base = kind, builtin_module, base
        self._entries: dict[str, tuple[str, Any]] = {}

    def register[Entry](self, name: str) -> Callable[[Entry], Entry]:
        """A decorator that adds a class or a function under this name."""
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w-]{0,59}", name):
            raise SketchrecError(
                f"Register a {self.kind} with a name of letters, digits and dashes, not {name!r}."
            )

        def add(entry: Any) -> Any:
            importlib.import_module(self._builtin_module)
            _, rival = self._entries.get(plain_name(name), (name, entry))
            if _origin(rival) != _origin(entry):  # a notebook may define the same one again
                raise SketchrecError(f"There is already a {self.kind} named {name!r}.")
            if self._base:
                self._prepare_class(entry, name)
            self._entries[plain_name(name)] = name, entry
            return entry

        return add

    def find(self, name: str) -> Any:
        """The entry, or an error that lists the choices."""
        if name not in self:
            raise SketchrecError(
                f"No {self.kind} {name!r}. Choose from {', '.join(self)}, "
                "or load your own with --plugin."
            )
        return self[name]

    def __getitem__(self, name: str) -> Any:
        return self._loaded()[plain_name(name)][1]

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in list(self._loaded().values()))

    def __len__(self) -> int:
        return len(self._loaded())

    def _prepare_class(self, entry: Any, name: str) -> None:
        """Name the class, and turn its fields into options, with those of its parents."""
        base = pkgutil.resolve_name(self._base)
        if not (isinstance(entry, type) and issubclass(entry, base)):
            raise SketchrecError(
                f"The {self.kind} {name!r} must be a subclass of sketchrec.{base.__name__}."
            )
        if (earlier := vars(entry).get("name", name)) != name:
            raise SketchrecError(
                f"That class is already named {earlier!r}. Register a subclass as {name!r}."
            )
        entry.name = name  # type: ignore[attr-defined]
        for parent in reversed(entry.__mro__):
            if issubclass(parent, Options) and "__dataclass_fields__" not in vars(parent):
                dataclass(frozen=True)(parent)

    def _loaded(self) -> dict[str, tuple[str, Any]]:
        importlib.import_module(self._builtin_module)
        _load_installed()
        return self._entries


METHODS = Registry("method", "sketchrec.methods", "sketchrec.methods.base:Method")
LOSSES = Registry("loss", "sketchrec.losses", "sketchrec.losses:Loss")
SETTINGS = Registry("setting", "sketchrec.data.settings")
register_method = METHODS.register
register_loss = LOSSES.register
register_dataset = SETTINGS.register


def load_plugin(plugin: str | os.PathLike[str]) -> None:
    """Import a Python file or a module by name, so that it can register what it defines.

    A file that was edited since it was last loaded is run again.
    """
    name, path = os.fspath(plugin), Path(plugin).expanduser()
    is_file = path.suffix.lower() == ".py" or path.is_file()
    if is_file and not path.is_file():
        raise SketchrecError(f"--plugin {name}: there is no such file.")
    # As for a script: a plug-in can import the files beside it.
    if (folder := str(path.resolve().parent if is_file else Path.cwd())) not in sys.path:
        sys.path.append(folder)
    try:
        _import_file(path.resolve()) if is_file else importlib.import_module(name)
    except Exception as error:
        raise SketchrecError(f"Cannot load --plugin {name}: {_describe(error)}") from error


def plugin_of(entry: Any) -> str:
    """What to give --plugin to get this method, loss or dataset. Empty for the package's own."""
    module = entry.__module__
    if module.partition(".")[0] == __package__:
        return ""
    return _origin(entry)[0] if module.startswith((FILE_MODULE, "__main__")) else module


def may_be_loaded(plugin: str) -> bool:
    """Whether this plug-in is loaded, as a file or a module. Any file may be it, renamed."""
    entries = (*METHODS.values(), *LOSSES.values(), *SETTINGS.values())
    names = {Path(plugin_of(entry)).name.removesuffix(".py") for entry in entries}
    return bool(_files) or Path(plugin).name.removesuffix(".py") in names


def how_to_load(plugin: str) -> str:
    """The flag that loads what `plugin_of` named, for a message."""
    if plugin == "__main__":
        return "--plugin FILE, with the code of the notebook that defined it"
    return f"--plugin {printable(plugin or 'FILE')}"


def _import_file(path: Path) -> None:
    if (source := path.read_bytes()) == _files.get(path):
        return
    _files.pop(path, None)
    # Under the file's own name, it could hide another module.
    name = FILE_MODULE + hashlib.sha256(bytes(path)).hexdigest()[:12]
    spec = ModuleSpec(name, SourceFileLoader(name, str(path)))  # tracebacks need the loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    module.__file__ = str(path)
    exec(compile(source, path, "exec"), vars(module))
    _files[path] = source


@functools.cache
def _load_installed() -> None:
    for entry_point in metadata.entry_points(group=ENTRY_POINTS):
        try:
            entry_point.load()
        except Exception as error:  # one broken package must not stop every command
            say(f"warning: the installed plug-in {entry_point.value} failed: {_describe(error)}")


def _origin(entry: Any) -> tuple[str, str]:
    """The file and the name of a class's or a function's definition."""
    file = getattr(sys.modules.get(entry.__module__), "__file__", None)
    return os.path.realpath(file) if file else entry.__module__, getattr(entry, "__qualname__", "")


def _describe(error: Exception) -> str:
    """The error, and the line of the plug-in where it arose."""
    frames = traceback.extract_tb(error.__traceback__)
    own = next((frame for frame in frames if frame.name == "<module>"), None)
    place = f" ({own.filename}, line {own.lineno})" if own else ""
    return printable(f"{type(error).__name__}: {error}{place}")
