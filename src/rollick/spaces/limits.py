"""This module reads the value of --limit."""

import contextlib
import re
from collections.abc import Iterator, Mapping

from rollick.errors import Refused
from rollick.settings import Grouped
from rollick.spaces.coercion import LARGEST

# A comma may part two limits, but "1,000" is not read as 1.
PAIR = re.compile(r"([^=,\s][^=,]{0,200}?)\s*=\s*([^=,\s]+)(?:,?\s+|,(?!\d)|$)")


class Limits(Grouped):
    """A limit is a cost's name and the most that it may add up to. They are sorted by name."""

    @staticmethod
    def from_words(words: list[str]) -> Iterator[tuple[str, list[str]]]:
        text, start = " ".join(words).strip(), 0
        if len(words) == 2 and "=" not in text:
            # A file holds a limit in this form.
            yield words[0], words[1:]
            return
        while start < len(text):
            if not (pair := PAIR.match(text, start)):
                raise _unreadable(text)
            yield pair[1], [pair[2]]
            start = pair.end()

    @staticmethod
    def from_dict(given: Mapping[str, object]) -> Iterator[tuple[str, ...]]:
        for name in sorted(given, key=str):
            value = given[name]
            values = value if isinstance(value, list) else [value]
            if len(values) > 1:
                raise Refused(f"--limit gives {name} twice. Keep one.")
            yield str(name), repr(_parse_number(name, "".join(map(str, values))))

    def __str__(self) -> str:
        return " ".join(map("=".join, self))


def _parse_number(name: str, word: str) -> float:
    with contextlib.suppress(ValueError):
        if abs(number := float(word)) < LARGEST:
            return number
    raise _unreadable(f"{name}={word}")


def _unreadable(text: str) -> Refused:
    return Refused(
        f"limit (--limit) cannot be {text[:80]}: it takes the name of a number in info and the "
        "most that an episode may add up to, as in --limit cost=5 noise=0.2."
    )
