"""Settings: dataclass fields that carry their own help text and range.

A flag's text, a TOML value and a Python argument all pass through `Setting.read`, so they accept
the same spellings and get the same refusals.
"""

import dataclasses
import functools
import inspect
import math
import numbers
import os
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar

from rollick import sb3, schedules
from rollick.errors import Refused, flag, nearest
from rollick.schedules import Schedule

# A user's function, or where to import it from: `file.py:name` or `package.module:name`.
Function = str | Callable[..., object]
Number = TypeVar("Number", int, float)

_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}


class Grouped(tuple[tuple[str, ...], ...]):
    """A setting that holds words under names: each group is a name, and then its words.

    Its flag may be repeated. Python gives it as a dict.
    """

    @classmethod
    def of(cls, given: object) -> typing.Self:
        """Read it from a dict, from the words after one flag, or from a list of such lists."""
        if isinstance(given, cls):
            return given
        if isinstance(given, Mapping):
            return cls(cls.from_dict(given))
        given = given.split() if isinstance(given, str) else given
        if not isinstance(given, list | tuple):
            raise Refused(f"{cls.__name__} are given as a dict of lists, and not as {given!r}.")
        lists = given if all(isinstance(x, list | tuple) for x in given) else [given]
        named: dict[str, list[object]] = {}
        for words in filter(None, lists):
            for name, values in cls.from_words(list(map(str, words))):
                named.setdefault(name, []).extend(values)
        return cls(cls.from_dict(named))

    @staticmethod
    def from_words(words: list[str]) -> Iterable[tuple[str, Sequence[object]]]:
        raise NotImplementedError

    @staticmethod
    def from_dict(given: Mapping[str, Any]) -> Iterable[tuple[str, ...]]:
        raise NotImplementedError

    def __str__(self) -> str:
        return "; ".join(map(" ".join, self))


def setting(
    default: object,
    help: str,
    *,
    least: float | None = None,
    most: float | None = None,
    above: float | None = None,
    below: float | None = None,
    fixed: bool = False,
    replaces: str | tuple[str, ...] | None = None,
    per_env: bool = False,
) -> Any:
    """Declare a setting. A subclass that wants another default writes `name: type = value`.

    A `fixed` setting cannot change when a run is resumed. Giving one that `replaces` others drops
    their values from a preset or a file. A preset's `per_env` setting grows to keep its
    total when there are fewer environments than it has.
    """
    limits = {"least": least, "most": most, "above": above, "below": below}
    replaced = (replaces,) if isinstance(replaces, str) else replaces or ()
    rules = {"fixed": fixed, "replaces": replaced, "per_env": per_env}
    return dataclasses.field(default=default, metadata={"help": help, **rules, **limits})


@dataclasses.dataclass(frozen=True)
class Setting:
    name: str
    kind: Any
    optional: bool
    default: object
    help: str = ""
    fixed: bool = False
    replaces: tuple[str, ...] = ()
    per_env: bool = False
    least: float | None = None
    most: float | None = None
    above: float | None = None
    below: float | None = None

    @property
    def takes_many_words(self) -> bool:
        return self.kind == Schedule or typing.get_origin(self.kind) is tuple

    @property
    def takes_arguments(self) -> bool:
        """Return True if it is a dict of values by name, which is typed as name=value pairs."""
        return typing.get_origin(self.kind) is dict

    @property
    def is_grouped(self) -> bool:
        return inspect.isclass(self.kind) and issubclass(self.kind, Grouped)

    def read(self, value: object) -> Any:
        """Return the value in this setting's type, or refuse it and say what is wrong."""
        words = value if isinstance(value, list) else [value]
        if self.optional and (value is None or _is_word(words, "none")):
            return None
        if self.is_grouped:
            if value == [["none"]]:
                return None
            return self.kind.of(value) or None
        if self.takes_arguments:
            if not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
                raise Refused(f"{self.name} ({flag(self.name)}) must be a dict of values by name.")
            return dict(value) or None
        try:
            return self._convert(value, self.kind)
        except Refused as reason:
            shown = " ".join(str(word).strip() for word in words)[:80] or "empty"
            is_function = self.kind == Schedule and callable(value)
            hint = sb3.advice("LinearSchedule" if is_function else f"{self.name}={shown}")
            raise Refused(
                f"{self.name} ({flag(self.name)}) cannot be {shown}: {reason}.{hint}"
            ) from None

    def _convert(self, value: object, kind: Any) -> object:
        if isinstance(value, str):
            value = value.strip()
        if typing.get_origin(kind) is tuple:
            return self._sequence(value, typing.get_args(kind))
        if typing.get_origin(kind) is Literal:
            return _choice(value, typing.get_args(kind))
        if kind == Schedule:
            return self._schedule(value)
        if kind in (int, float):
            return self._in_range(_number(value, kind))
        if kind is bool:
            return _truth(value)
        if isinstance(value, str | os.PathLike):
            return os.fspath(value)
        if kind in (Any, object) or (kind == Function and callable(value)):
            return value
        raise Refused("it must be text" if kind is str else "it must be a function or file.py:name")

    def _sequence(self, value: object, kinds: tuple[object, ...]) -> tuple[object, ...]:
        items: Sequence[object] = (
            list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        )
        if all(isinstance(item, str) for item in items):
            # "64 64" and "64,64" are both two numbers, but a name may hold a space.
            parts = " ".join(map(str, items)).replace(",", " ").split()
            items = items if kinds[0] is str else parts
        if kinds[-1] is not ... and len(items) != len(kinds):
            raise Refused(f"it takes {len(kinds)} values")
        if len(items) > 64:
            raise Refused("it takes at most 64 values")
        return tuple(self._convert(item, kinds[0]) for item in items)

    def _schedule(self, value: object) -> Schedule:
        if isinstance(value, list):
            value = " ".join(map(str, value))
        if not isinstance(value, schedules.Linear | schedules.Piecewise | schedules.Exponential):
            value = schedules.parse(str(value))
        for level in [value] if isinstance(value, float) else value.levels:
            self._in_range(_number(level, float))
        return value

    def _in_range(self, value: float) -> float:
        rules = [
            (self.least, "at least", self.least is None or value >= self.least),
            (self.above, "above", self.above is None or value > self.above),
            (self.most, "at most", self.most is None or value <= self.most),
            (self.below, "below", self.below is None or value < self.below),
        ]
        if not all(holds for _, _, holds in rules):
            limits = [f"{words} {limit:,}" for limit, words, _ in rules if limit is not None]
            raise Refused("it must be " + " and ".join(limits))
        return value


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A frozen group of settings, each checked and converted when the group is made."""

    def __init_subclass__(cls) -> None:
        # A dataclass takes a default from its first base even if that base only inherits it, and
        # so would lose one that a later base sets. Declared again, each is looked up as usual.
        inherited: dict[str, object] = {}
        for base in reversed(cls.__mro__[1:]):
            inherited |= inspect.get_annotations(base)
        cls.__annotations__ = inherited | inspect.get_annotations(cls)

    def __new__(cls, *args: object, **given: object) -> typing.Self:
        known = settings_of(cls)
        for name in given.keys() - known.keys():
            raise Refused(f"{cls.__name__} has no setting {name}.{nearest(name, known)}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, declared in settings_of(type(self)).items():
            object.__setattr__(self, name, declared.read(getattr(self, name)))

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in settings_of(type(self))}

    def changed(self, names: Iterable[str]) -> list[str]:
        """List those of these settings that differ from their defaults."""
        values = ((name, getattr(self, name), getattr(type(self), name)) for name in names)
        # A value such as a DataFrame cannot be compared, and its setting is None by default.
        return [
            name for name, x, usual in values if x is not usual and (usual is None or x != usual)
        ]


def settings_of(group: type) -> dict[str, Setting]:
    return _read_declarations(group)


@functools.cache
def _read_declarations(group: Any) -> dict[str, Setting]:
    hints = typing.get_type_hints(group)
    fields = {field.name: field for field in dataclasses.fields(group)}
    for name, value in vars(group).items():
        is_new = isinstance(value, dataclasses.Field)
        if is_new or (name in fields and value is not fields[name].default):
            raise Refused(
                f"{group.__name__} sets {name}, which takes effect only in a dataclass. Write "
                "@dataclass(frozen=True, kw_only=True) above the class."
            )
    found = {}
    for field in fields.values():
        ancestors = (vars(base).get("__dataclass_fields__", {}) for base in group.__mro__)
        declarations = (fields[field.name].metadata for fields in ancestors if field.name in fields)
        metadata: Mapping[str, Any] = next((metadata for metadata in declarations if metadata), {})
        kind = hints[field.name]
        optional = type(None) in typing.get_args(kind) or field.default is None
        if type(None) in typing.get_args(kind):
            members = [member for member in typing.get_args(kind) if member is not type(None)]
            kind = functools.reduce(lambda left, right: left | right, members)
        found[field.name] = Setting(field.name, kind, optional, field.default, **metadata)
    return found


def _is_word(words: list[object], word: str) -> bool:
    return len(words) == 1 and isinstance(words[0], str) and words[0].strip().lower() == word


def _number(value: object, kind: type[Number]) -> Number:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise Refused("it must be a number")
    try:
        number = float(value)
    except (ValueError, OverflowError):
        raise Refused("it must be a number, written like 0.5, 1000 or 1e6") from None
    if not math.isfinite(number):
        raise Refused("it must be finite")
    if kind is int and not number.is_integer():
        raise Refused("it must be a whole number")
    return kind(number)


def _truth(value: object) -> bool:
    if (word := str(value).lower()) not in _TRUTH:
        raise Refused("it must be true or false")
    return _TRUTH[word]


def _choice(value: object, choices: tuple[str, ...]) -> str:
    if (word := str(value).lower().replace("_", "-")) not in choices:
        raise Refused("it must be one of " + ", ".join(choices))
    return word
