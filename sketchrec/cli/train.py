"""sketchrec train. Its flags depend on the chosen methods, so they are put together here."""

import dataclasses
import typing
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import tyro

from sketchrec.cli.parsing import parse, peek
from sketchrec.config import DataConfig, choose_preset
from sketchrec.methods.base import IdentityMethod, Method
from sketchrec.plugins import LOSSES, METHODS
from sketchrec.runtime.options import Options, default_of, field_help, option_name
from sketchrec.training.api import run_plan
from sketchrec.training.plan import (
    RunOptions,
    choose_methods,
    make_plan,
    require_known,
    with_config_file,
)

DESCRIPTION = "Train and score methods over folds. The same command resumes a run that was stopped."


def main(arguments: Sequence[str]) -> None:
    plan = make_plan(_given_options(arguments))
    results = run_plan(plan)

    from sketchrec.reporting.tables import as_text, sweep_table
    from sketchrec.runtime.distributed import is_first_process

    if is_first_process():
        summaries = [result.summary for result in results.values()]
        print(sweep_table(summaries, plan.swept) if plan.swept else as_text(summaries))


def _given_options(arguments: Sequence[str]) -> dict[str, Any]:
    """Only the options that are on the command line. The plan knows the defaults of the rest."""
    early, _ = peek(arguments, method={"nargs": "+"}, config={}, preset={})
    known = with_config_file(early)
    kinds = choose_methods(RunOptions.pick(known).method)
    typed = {option_name(word.partition("=")[0]) for word in arguments if word.startswith("--")}
    shared = {*RunOptions.names(), *DataConfig.names()}
    of_any = {name for kind in METHODS.values() for name in kind.option_names()}
    require_known(sorted(typed & of_any - shared), kinds)

    preset = choose_preset(known.get("preset") or "paper", DataConfig())
    default = _flags(kinds, preset, for_help=not {"-h", "--help"}.isdisjoint(arguments))
    parsed = parse("train", default, arguments, on_and_off=True)  # to overrule a --config file
    values = {name: value for group in vars(parsed).values() for name, value in vars(group).items()}
    typed |= {word.removeprefix("no_") for word in typed - values.keys()}
    return {name: value for name, value in values.items() if name in typed}


def _flags(kinds: list[type[Method]], preset: str, for_help: bool) -> Any:
    """A dataclass for the parser, with a group of flags for the run, the data and each method."""
    taken: set[str] = set()

    def group(title: str, owners: Iterable[tuple[type[Options], Sequence[str], Any]]) -> Any:
        fields, values = [], []
        for owner, names, defaults in owners:
            hints = typing.get_type_hints(owner)
            for field in dataclasses.fields(owner):
                if field.name in names and field.name not in taken:
                    taken.add(field.name)
                    hint: Any = hints[field.name]
                    if field.name == "sweep":
                        hint = Annotated[hint, tyro.conf.UseAppendAction]
                    text = field_help(owner, field.name) if for_help else ""
                    fields.append((field.name, Annotated[hint, tyro.conf.arg(help=text)]))
                    values.append(defaults.get(field.name, default_of(field)))
        return dataclasses.make_dataclass(
            "Group", fields, frozen=True, namespace={"__doc__": title}
        )(*values)

    groups = {
        "run": group(
            f"The methods are {', '.join(METHODS)}.", [(RunOptions, RunOptions.names(), {})]
        ),
        "dataset": group(DataConfig.__doc__ or "", [(DataConfig, DataConfig.names(), {})]),
    }
    for kind in kinds:
        names = (for_help and kind.listed_options) or kind.option_names()
        owners: list[Any] = [(kind, names, kind.defaults(preset))]
        if issubclass(kind, IdentityMethod):
            owners += [(loss, names, {}) for loss in LOSSES.values()]
        summary = (kind.__doc__ or "").partition("\n")[0]
        title = "" if summary.startswith(f"{kind.__name__}(") else summary
        groups[f"{option_name(kind.name)}_method"] = group(
            f"{title} The defaults are those of --preset {preset}.".strip(), owners
        )
    fields = [(name, type(value), value) for name, value in groups.items()]
    return dataclasses.make_dataclass(
        "Train", fields, frozen=True, namespace={"__doc__": DESCRIPTION}
    )()
