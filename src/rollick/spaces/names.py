"""These functions compare the names of columns, and pair one list of them with another."""

import functools
import re
import unicodedata
from collections.abc import Sequence

ROLE_PREFIX = re.compile(r"^(observations?|obs|actions?)(\.|$)")


def plain_word(word: object) -> str:
    """Return a word in the form in which words are compared and stored."""
    text = unicodedata.normalize("NFKC", str(word)).strip().lower()
    return re.sub(r"(?<=[^\W\d_])\.$", "", text)


def plain_name(name: object) -> str:
    """Return a name without the case and punctuation in which its spellings differ."""
    return re.sub(r"[\s._\[\]]+", ".", plain_word(name)).strip(".")


def short_name(name: object) -> str:
    """Return a plain name without the `observation.` or `action.` that a trace puts first."""
    return ROLE_PREFIX.sub("", plain_name(name))


def is_numbered(name: str) -> bool:
    """Return True if a name says no more than a position does, as `observation.2`."""
    return short_name(name).isdigit() or not short_name(name)


def find_names(wanted: Sequence[str], given: Sequence[str]) -> list[int | None]:
    """Return the place of each wanted name among those given, or None where it has no one place."""
    found: list[int | None] = [None] * len(wanted)
    # An exact spelling comes first, since `T` and `t` may both be columns.
    for spelling in (str, plain_name, short_name):
        places: dict[str, list[int]] = {}
        taken = set(found)
        for place, name in enumerate(given):
            if place not in taken:
                places.setdefault(spelling(name), []).append(place)
        for index, name in enumerate(wanted):
            if found[index] is None and len(places.get(spelling(name), ())) == 1:
                found[index] = places.pop(spelling(name))[0]
    return found


@functools.lru_cache(maxsize=16)
def match_names(wanted: tuple[str, ...], given: tuple[str, ...]) -> tuple[int, ...] | None:
    """Return the place of each wanted name among those given, or None if they cannot be paired.

    If there are as many of each, the names that have no match are paired in order.
    """
    found, is_as_long = find_names(wanted, given), len(wanted) == len(given)
    if None not in found and (is_as_long or not all(map(is_numbered, wanted))):
        return tuple(place for place in found if place is not None)
    if not is_as_long:
        return None
    # One side may count from 0 and the other from 1, so a match by number is then no match.
    found = [
        None if short_name(name).rpartition(".")[2].isdigit() else place
        for name, place in zip(wanted, found, strict=True)
    ]
    rest = iter(sorted(set(range(len(given))) - set(found)))
    return tuple(next(rest) if place is None else place for place in found)
