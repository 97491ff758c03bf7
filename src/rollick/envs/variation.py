"""One environment under several values of its arguments."""

import ast
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rollick.errors import Refused
from rollick.settings import Grouped

MOST_VALUES = 63
SPACED = 5  # values of a range, where each is played in turn
NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"


@dataclass(frozen=True)
class Range:
    """A range holds both its ends. If they are whole numbers, so are all its values."""

    low: float
    high: float

    @staticmethod
    def read(text: str) -> "Range | None":
        """Read LOW..HIGH. Return None for text that is not meant as a range."""
        if not (re.fullmatch(r"[-+\d.e]*\.\.[-+\d.e]*", text) and re.search(r"\d", text)):
            return None
        ends = re.fullmatch(rf"({NUMBER})\.\.({NUMBER})", text)
        words = ends.groups() if ends and "..." not in text and len(text) < 60 else ("0", "0")
        low, high = map(int if all(x.lstrip("+-").isdigit() for x in words) else float, words)
        if not -1e18 < low < high < 1e18:
            raise Refused(
                f"--vary-env cannot read {text[:60]} as a range. Write two numbers, the lower "
                "first, as in --vary-env leak 0.2..0.4."
            )
        if (found := Range(low, high)).is_whole and high - low == 1:
            raise Refused(
                f"--vary-env takes {text} to mean whole numbers, of which it has only two. Write "
                f"{low}.0..{high}.0 for all that lies between, or {low} {high} for those two."
            )
        return found

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int)

    def draw(self, random: np.random.Generator) -> float:
        if self.is_whole:
            return int(random.integers(int(self.low), int(self.high), endpoint=True))
        return float(random.uniform(self.low, self.high))

    def spaced(self) -> list[float]:
        """List a few evenly spaced values, from one end to the other."""
        values = np.linspace(self.low, self.high, SPACED).tolist()
        return list(
            dict.fromkeys(round(x) if self.is_whole else float(f"{x:.12g}") for x in values)
        )

    def __repr__(self) -> str:
        return f"{self.low!r}..{self.high!r}"


def variations_of(vary_env: Mapping[str, Iterable[object]] | None) -> list[dict[str, object]]:
    """List each value of each argument, with one argument changed at a time."""
    return [
        {name: value}
        for name, values in _check_values(vary_env).items()
        for value in (values.spaced() if isinstance(values, Range) else values)
    ]


def _check_values(
    vary_env: Mapping[str, Iterable[object]] | None,
) -> dict[str, list[object] | Range]:
    if not isinstance(vary_env, Mapping | None):
        raise Refused("vary_env is a dict of values by argument, such as {'demand': [30, 50]}.")
    checked: dict[str, list[object] | Range] = {}
    for name, values in (vary_env or {}).items():
        listed: list[object] = list(values) if isinstance(values, Iterable) else []
        if isinstance(values, str):
            listed = [found] if (found := Range.read(values)) else []
        if not (str(name).isidentifier() and 0 < len(listed) <= MOST_VALUES):
            raise Refused(
                f"--vary-env takes the name of an argument and then a range or 1 to {MOST_VALUES} "
                f"values, as in --vary-env demand 30 40 50. It has {len(listed)} values for {name}."
            )
        ranges = [x for x in listed if isinstance(x, Range)]
        if ranges and len(listed) > 1:
            raise Refused(f"--vary-env has a range for {name}, and more beside it. Give one alone.")
        checked[name] = (
            ranges[0] if ranges else [x.item() if hasattr(x, "item") else x for x in listed]
        )
    return checked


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
    return name, [Range.read(value) or value_of(value) for value in values]


class Variations(Grouped):
    """The values that training draws from, each as it would be typed."""

    @staticmethod
    def from_words(words: list[str]) -> Iterable[tuple[str, list[object]]]:
        return [read_variation(words)]

    @staticmethod
    def from_dict(given: Mapping[str, Iterable[object]]) -> Iterable[tuple[str, ...]]:
        checked, groups = _check_values(given), []
        for name, values in checked.items():
            for value in () if isinstance(values, Range) else values:
                if value_of(repr(value)) != value:
                    raise Refused(
                        f"config.toml could not hold {name}={value!r}. Vary plain values."
                    )
            groups.append((name, *map(repr, [values] if isinstance(values, Range) else values)))
        has_range = any(isinstance(values, Range) for values in checked.values())
        if (count := math.prod(len(group) - 1 for group in groups)) > MOST_VALUES and not has_range:
            raise Refused(
                f"--vary-env makes {count:,} combinations, and each is an environment to keep "
                f"open. Give at most {MOST_VALUES}, or a range."
            )
        return groups

    @property
    def ranges(self) -> dict[str, Range]:
        return {name: found for name, first, *_ in self if (found := Range.read(first))}

    def combinations(self) -> list[dict[str, object]]:
        pairs = ([(name, value_of(word)) for word in words] for name, *words in self)
        return list(map(dict, itertools.product(*pairs)))

    def extremes(self) -> list[dict[str, object]]:
        """List arguments that between them have each listed value, and each end of a range."""
        values = {name: list(map(value_of, words)) for name, *words in self}
        values |= {name: [x.low, x.high] for name, x in self.ranges.items()}
        count = max(map(len, values.values()))
        return [{name: own[n % len(own)] for name, own in values.items()} for n in range(count)]

    def draw(self, random: np.random.Generator) -> dict[str, object]:
        listed = {name: value_of(words[random.integers(len(words))]) for name, *words in self}
        return listed | {name: each.draw(random) for name, each in self.ranges.items()}


def value_of(text: str) -> object:
    """Read an argument as it is typed: a Python literal, or else the text itself."""
    words = {"true": True, "false": False, "none": None}
    try:
        return words[text.lower()] if text.lower() in words else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
