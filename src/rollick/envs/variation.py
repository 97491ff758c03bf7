"""One environment under several values of its arguments."""

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rollick.errors import Refused

MOST_VALUES = 63


def variations_of(vary_env: Mapping[str, Iterable[Any]] | None) -> list[dict[str, Any]]:
    """Each value of each argument, with one argument changed at a time."""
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


def read_variation(words: Sequence[str]) -> tuple[str, list[Any]]:
    """The argument and its values, from the words after `--vary-env`."""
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


def value_of(text: str) -> Any:
    """An argument as it is typed: a Python literal, or else the text itself."""
    words = {"true": True, "false": False, "none": None}
    try:
        return words[text.lower()] if text.lower() in words else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
