"""Flags from dataclasses."""

import argparse
from collections.abc import Sequence

import tyro

from sketchrec.errors import SketchrecError

PLUGIN_HELP = (
    "--plugin FILE_OR_MODULE loads your own methods, losses and datasets. It may be repeated."
)


def parse[Options](
    command: str, default: Options, arguments: Sequence[str], on_and_off: bool = False
) -> Options:
    """Nested dataclasses become one flat set of flags.

    With `on_and_off`, each bool has both --NAME and --no-NAME.
    """
    return tyro.cli(
        type(default),
        prog=f"sketchrec {command}",
        description=f"{type(default).__doc__}\n\n{PLUGIN_HELP}",
        default=default,
        args=arguments,
        config=(tyro.conf.OmitArgPrefixes, *(() if on_and_off else [tyro.conf.FlagCreatePairsOff])),
    )


def peek(arguments: Sequence[str], **flags: dict[str, str]) -> tuple[dict, list[str]]:
    """Parse only these flags, each with its settings for argparse. Returns them and the rest."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name, settings in flags.items():
        parser.add_argument(f"--{name}", default=argparse.SUPPRESS, **settings)  # type: ignore[arg-type]
    try:
        found, rest = parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise SketchrecError(f"{error}.") from error
    return vars(found), rest
