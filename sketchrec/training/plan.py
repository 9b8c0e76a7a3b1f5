"""What `train` is asked to do: options from flags, a TOML file or keywords, checked and sorted."""

import contextlib
import itertools
import math
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli_w

from sketchrec.config import DataConfig, choose_preset
from sketchrec.data.distractors import PAPER_SETS
from sketchrec.data.tables import read_text
from sketchrec.errors import SketchrecError, printable
from sketchrec.face_models import is_onnx
from sketchrec.methods.base import IdentityMethod, Method
from sketchrec.plugins import METHODS, SETTINGS, how_to_load, load_plugin, may_be_loaded, plugin_of
from sketchrec.runtime.options import Options, Range, convert, flag, option_name

MAX_SWEEP = 256  # rows


@dataclass(frozen=True)
class RunOptions(Options):
    """What to run, and where."""

    method: tuple[str, ...] = ("proposed",)
    """One or more methods. `--method NAME --help` lists the options of that one."""
    preset: str | None = None
    """paper (the default) or small, which is sized for a CPU. The demo has its own."""
    folds: tuple[int, ...] = ()
    """Which of the five random splits to run, from 1. If not given, all; in the demo, the first."""
    out: Path | None = None
    """The study's folder. runs/<setting>, if not given."""
    name: str | None = None
    """The name of the row and its folder, to keep a variant apart. The method's, if not given."""
    config: Path | None = None
    """A TOML file whose keys are these flags. A flag on the command line wins over it."""
    sweep: tuple[str, ...] = ()
    """With --validate: OPTION=A,B,C tries each value. Repeat --sweep for a grid."""
    save_seconds: Annotated[float, Range(0, math.inf)] = 120
    """The time between checkpoints."""
    tensorboard: bool = False
    """Also log the losses for TensorBoard, in each run's folder."""
    device: str = "auto"
    """auto, cuda, cuda:N, mps or cpu. A stopped run may go on elsewhere."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """The precision of training. auto is bf16 where the hardware has it."""
    cpu_layers: Literal["fast", "torch"] = "fast"
    """On a CPU, fast trains with our quicker versions of convolutions and instance norms, which
    compute the same thing. torch uses PyTorch's own, which can help when you debug."""


@dataclass(frozen=True)
class Plan:
    run: RunOptions
    data: DataConfig
    preset: str
    rows: dict[str, Method]  # by the name of each row's folder
    swept: dict[str, dict[str, str]] = field(default_factory=dict)  # each row's swept options

    def folder(self, setting: str) -> Path:
        kind = "-validation" * self.data.validate + "-final" * self.data.final
        return self.run.out or Path("runs", setting + kind)

    def as_toml(self, name: str, method: Method, fold: int) -> str:
        """The options that repeat one run, as a file for --config."""
        parts: list[Any] = [type(method), SETTINGS[self.data.setting or "demo"]]
        if isinstance(method, IdentityMethod):
            parts += map(type, method.losses().values())
        options = {
            "plugin": sorted({plugin_of(part) for part in parts} - {""}) or None,
            "method": method.name,
            "name": name,
            "preset": self.preset,
            "folds": [fold],
            "precision": self.run.precision,
            **self.data.record(),
            **method.options(),
            **_absolute_paths(self.data, method),
        }
        # TOML has no None. It is left out, or written as text where the default is something else.
        defaults = method.defaults(self.preset)
        given = {
            flag(key)[2:]: "None" if value is None else value
            for key, value in options.items()
            if value is not None or defaults.get(key) is not None
        }
        heading = "# To repeat this run: sketchrec train --config config.toml --out NEW_FOLDER\n"
        return heading + tomli_w.dumps(given)


def _absolute_paths(data: DataConfig, method: Method) -> dict[str, Any]:
    """The options that name files or folders, in a form that works from any folder."""

    def absolute(path: str | Path) -> str:
        return str(Path(path).expanduser().absolute())

    def is_folder(name: str) -> bool:
        return name.lower() != "none" and not any(entry.is_named(name) for entry in PAPER_SETS)

    return {
        name: absolute(value)
        for name, value in (vars(data) | vars(method)).items()
        if isinstance(value, Path) or (isinstance(value, str) and is_onnx(value))
    } | {"distractors": [absolute(name) if is_folder(name) else name for name in data.distractors]}


def make_plan(given: Mapping[str, Any]) -> Plan:
    """Each method takes those of the options that it has. One that none has is refused."""
    options = with_config_file(given)
    run, data = RunOptions.pick(options), DataConfig.pick(options)
    if data.is_demo and not run.folds:  # each fold adds a minute and two models
        run = replace(run, folds=(1,))
    preset, kinds = choose_preset(run.preset, data), choose_methods(run.method)
    own = {n: v for n, v in options.items() if n not in (*run.names(), *data.names())}
    grid = _grid(run, data)
    require_known([*own, *grid[0]], kinds)

    rows: dict[str, Method] = {}
    swept = {}
    for kind, values in itertools.product(kinds, grid):
        values = {n: text for n, text in values.items() if n in kind.option_names()}
        chosen = {n: value for n, value in own.items() if n in kind.option_names()}
        chosen |= {n: text.split() if " " in text else text for n, text in values.items()}
        name, method = _row_name(run.name, kind, kinds, values), kind.create(preset, **chosen)
        if method in rows.values():  # two spellings of a value, or an option of another method
            continue
        if name in rows:
            raise SketchrecError(f"Two values of --sweep would share the folder {name}.")
        rows[name], swept[name] = method, values
    return Plan(run, data, preset, rows, swept if run.sweep else {})


def with_config_file(given: Mapping[str, Any]) -> dict[str, Any]:
    """The given options over those of their --config file. The given plug-ins are loaded."""
    options = dict(given)
    for plugin in convert("plugin", options.pop("plugin", None) or (), tuple[str, ...]):
        load_plugin(plugin)
    if (path := convert("config", options.get("config"), Path | None)) is None:
        return options
    try:
        stored = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise SketchrecError(f"{path} is not valid TOML: {error}.") from error
    named = {option_name(key): value for key, value in stored.items()}
    if len(named) < len(stored) or "config" in named:
        raise SketchrecError(f"{path} sets an option twice, or names another --config.")
    needed = convert("plugin", named.pop("plugin", ()), tuple[str, ...])
    if not all(map(may_be_loaded, needed)):
        flags = " ".join(map(how_to_load, needed))
        raise SketchrecError(f"{path} needs a plug-in, and a file never runs code. Add {flags}.")
    sources = ({"setting"}, {"manifest"}, {"sketches", "photos"})
    if any(options.keys() & source for source in sources):  # a flag's data replaces the file's
        others = {name for source in sources if not options.keys() & source for name in source}
        named = {name: value for name, value in named.items() if name not in others}
    return named | options


def choose_methods(names: tuple[str, ...]) -> list[type[Method]]:
    kinds = list(dict.fromkeys(METHODS.find(name) for name in names or [""]))
    shared = {"plugin", "help", *RunOptions.names(), *DataConfig.names()}
    for kind in kinds:
        if taken := shared & {*kind.option_names()}:
            raise SketchrecError(
                f"{kind.name} must rename its option {min(taken)}, which is taken."
            )
    return kinds


def require_known(options: list[str], kinds: list[type[Method]]) -> None:
    for option in options:
        if not any(option in kind.option_names() for kind in kinds):
            owners = [name for name, kind in METHODS.items() if option in kind.option_names()]
            chosen = " or ".join(kind.name for kind in kinds)
            if not owners:
                raise SketchrecError(f"No method has the option {printable(flag(option))}.")
            raise SketchrecError(f"{flag(option)} is for {', '.join(owners)}, not for {chosen}.")


def _grid(run: RunOptions, data: DataConfig) -> list[dict[str, str]]:
    """Every combination of the values of --sweep. Without it, one empty combination."""
    if run.sweep and not data.validate:
        raise SketchrecError("--sweep needs --validate: choosing on the test people would leak.")
    axes: dict[str, list[str]] = {}
    for sweep in run.sweep:
        option, _, listed = sweep.partition("=")
        values = [value.strip() for value in listed.split(",")]
        if not all(values) or option_name(option) in axes:
            raise SketchrecError(f"--sweep {sweep}: give each option once, as OPTION=A,B,C.")
        axes[option_name(option)] = list(dict.fromkeys(values))
    if (count := math.prod(map(len, axes.values()))) > MAX_SWEEP:
        raise SketchrecError(f"--sweep makes {count:,} combinations. The limit is {MAX_SWEEP}.")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _row_name(
    name: str | None, kind: type[Method], kinds: list[type[Method]], swept: dict[str, str]
) -> str:
    if name is not None:
        if len(kinds) > 1:
            raise SketchrecError("--name is one folder, so it takes one --method.")
        if not re.fullmatch(r"\w[\w.=+ -]{0,199}", name):
            raise SketchrecError(
                f"--name {name!r} must be a folder name: letters, digits and . _ - + ="
            )
        if name in METHODS and name != kind.name:
            raise SketchrecError(
                f"--name {name} belongs to the method of that name. Choose another."
            )
    values = (f"{flag(option)[2:]}={_one_spelling(text)}" for option, text in swept.items())
    return re.sub(r"[^\w.=+ -]", "_", "+".join([name or kind.name, *values]))


def _one_spelling(text: str) -> str:
    """1e-4 and 0.0001 get one folder, so that a later sweep finds the finished row."""
    with contextlib.suppress(ValueError):
        return " ".join(f"{float(word):.15g}" for word in text.split())
    return text
