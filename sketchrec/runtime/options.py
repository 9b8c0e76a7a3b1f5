"""Options are fields of frozen dataclasses, set by a flag, a TOML key or a Python keyword."""

import ast
import functools
import inspect
import itertools
import os
import textwrap
import typing
from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec

from sketchrec.errors import SketchrecError


@dataclass(frozen=True)
class Range:
    """The values that an option allows: `size: Annotated[int, Range(48, 1024)] = 256`."""

    low: float
    high: float = 1e9


Count = Annotated[int, Range(1)]
Fraction = Annotated[float, Range(0, 1)]
Weight = Annotated[float, Range(0)]


@dataclass(frozen=True)
class Options:
    """A subclass's fields are options, and the string below each field is its help."""

    def __post_init__(self) -> None:
        for name, limits in _ranges(type(self)):  # type: ignore[arg-type]
            value = getattr(self, name)
            numbers = value if isinstance(value, tuple | list) else (value,)
            if any(n is not None and not limits.low <= n <= limits.high for n in numbers):
                raise SketchrecError(
                    f"{flag(name)} must be from {limits.low:,} to {limits.high:,.10g}, not {value}."
                )

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """An instance from those of `values` that are its options, each turned into its type."""
        hints = typing.get_type_hints(cls)
        return cls(**{n: convert(n, values[n], hints[n]) for n in cls.names() if n in values})

    def record(self) -> dict[str, Any]:
        """The options as JSON values."""
        return _as_json({name: getattr(self, name) for name in self.names()})

    def refuse(self, purpose: str, *names: str, defaults: Any = None) -> None:
        """Raise "--NAME is for `purpose`" if one of these options differs from its default."""
        for name in names:
            if getattr(self, name) != getattr(defaults or type(self), name):
                raise SketchrecError(f"{flag(name)} is for {purpose}.")

    def _normalise(self, name: str, value: object) -> None:
        """Give a value one spelling, so that equal options compare as equal."""
        object.__setattr__(self, name, value)


def convert(name: str, value: Any, hint: Any) -> Any:
    """`value` as the type `hint`. Text may stand for a number or None, and one item for a list."""
    choices = (hint, *typing.get_args(hint))
    try:
        plain = _as_json(value)
        if plain == "None" and type(None) in choices:
            return None
        takes_list = any((typing.get_origin(h) or h) in (tuple, list) for h in choices)
        if takes_list and not isinstance(plain, list | None):
            plain = [plain]
        return msgspec.convert(plain, hint, strict=False, dec_hook=_from_text)
    except (msgspec.ValidationError, TypeError) as error:
        raise SketchrecError(f"{flag(name)} cannot be {value!r}: {error}.") from error


def default_of(field: Field[Any]) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()


def field_help(options: type, name: str) -> str:
    """The string below the field, in this class or in the nearest base class that has one."""
    return next((texts[name] for base in options.__mro__ if name in (texts := _helps(base))), "")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def option_name(typed: str) -> str:
    """The field that a flag or a TOML key stands for."""
    return typed.strip().lstrip("-").lower().replace("-", "_")


def plain_name(name: str) -> str:
    """One spelling for the name of a method, a loss or a part: `Wo_SPT` is `wo-spt`."""
    return name.lower().replace("_", "-").replace(" ", "-").replace("normalized", "normalised")


def _from_text(kind: type, text: Any) -> Any:
    # No shell expands the ~ of a path in a TOML file or a keyword.
    return kind(os.path.expanduser(text) if kind is Path else text)


def _as_json(value: Any) -> Any:
    def simplify(other: Any) -> Any:
        if isinstance(other, os.PathLike):
            return str(Path(other))
        return other.tolist() if hasattr(other, "tolist") else list(other)

    def with_lists(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: with_lists(inner) for key, inner in item.items()}
        return list(map(with_lists, item)) if isinstance(item, tuple | list) else item

    return with_lists(msgspec.to_builtins(value, enc_hook=simplify))


@functools.cache
def _helps(options: type) -> dict[str, str]:
    """The string below each field of this one class, read from its source."""
    try:
        body = ast.parse(textwrap.dedent(inspect.getsource(options))).body[0].body  # type: ignore[attr-defined]
    except (OSError, TypeError):  # fmt: skip
        return {}  # it has no source file
    return {
        ast.unparse(field.target): " ".join(str(below.value.value).split())
        for field, below in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign)
        and isinstance(below, ast.Expr)
        and isinstance(below.value, ast.Constant)
    }


@functools.cache
def _ranges(options: type) -> set[tuple[str, Range]]:
    """Each option's Range. It still holds in a subclass that repeats the field without it."""
    return {
        (name, limits)
        for base in options.__mro__
        for name, hint in typing.get_type_hints(base, include_extras=True).items()
        for limits in getattr(hint, "__metadata__", ())
        if isinstance(limits, Range)
    }
