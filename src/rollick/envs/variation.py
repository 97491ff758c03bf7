"""One environment under several values of its arguments."""

import ast
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence

from rollick.errors import Refused
from rollick.settings import Grouped

MOST_VALUES = 63


def variations_of(vary_env: Mapping[str, Iterable[object]] | None) -> list[dict[str, object]]:
    """List each value of each argument, with one argument changed at a time."""
    if not isinstance(vary_env, Mapping | None):
        raise Refused("vary_env is a dict of values by argument, such as {'demand': [30, 50]}.")
    variations = []
    for name, values in (vary_env or {}).items():
        listed = (
            list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []
        )
        if not (str(name).isidentifier() and 0 < len(listed) <= MOST_VALUES):
            raise Refused(
                f"--vary-env takes the name of an argument and then 1 to {MOST_VALUES} values, as "
                f"in --vary-env demand 30 40 50. It has {len(listed)} values for {name}."
            )
        variations += [{name: x.item() if hasattr(x, "item") else x} for x in listed]
    return variations


def read_variation(words: Sequence[str]) -> tuple[str, list[object]]:
    """Read an argument and its values from the words after `--vary-env`."""
    name, *values = (word.strip() for word in words)
    if "=" in name:
        name, _, first = name.partition("=")
        values.insert(0, first)
    if any(re.fullmatch(r"[-+\d.e]+(,[-+\d.e]*)+", value) for value in values):
        raise Refused(
            f"--vary-env {' '.join(words)} has commas, which could part values, thousands or "
            "decimals. Put spaces between values, and brackets around a tuple."
        )
    return name, list(map(value_of, values))


class Variations(Grouped):
    """The values that training draws from, each as it would be typed."""

    @staticmethod
    def from_words(words: list[str]) -> Iterable[tuple[str, list[object]]]:
        return [read_variation(words)]

    @staticmethod
    def from_dict(given: Mapping[str, Iterable[object]]) -> Iterable[tuple[str, ...]]:
        typed: dict[str, list[str]] = {}
        for variation in variations_of(given):
            ((name, value),) = variation.items()
            if value_of(repr(value)) != value:
                raise Refused(f"config.toml could not hold {name}={value!r}. Vary plain values.")
            typed.setdefault(name, []).append(repr(value))
        if (count := math.prod(map(len, typed.values()))) > MOST_VALUES:
            raise Refused(
                f"--vary-env makes {count:,} combinations, and each is an environment to keep "
                f"open. Give at most {MOST_VALUES}."
            )
        return [(name, *words) for name, words in typed.items()]

    def combinations(self) -> list[dict[str, object]]:
        pairs = ([(name, value_of(word)) for word in words] for name, *words in self)
        return list(map(dict, itertools.product(*pairs)))


def value_of(text: str) -> object:
    """Read an argument as it is typed: a Python literal, or else the text itself."""
    words = {"true": True, "false": False, "none": None}
    try:
        return words[text.lower()] if text.lower() in words else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
