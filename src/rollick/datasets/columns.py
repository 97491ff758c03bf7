"""Which columns of a table hold which part of a step."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rollick.errors import Refused, nearest
from rollick.settings import Grouped

# With the names that a column is found by if none is given. They are those of a trace.
ROLES = {
    "observation": ("observation", "obs"),
    "action": ("action",),
    "reward": ("reward",),
    "episode": ("episode",),
    "terminated": ("terminated",),
    "time": ("step", "time"),
}
NEEDED, SEVERAL = ("observation", "action", "reward"), ("observation", "action")
EXAMPLE = "--columns observation=stock,due action=order reward=profit episode=run"


class Columns(Grouped):
    """Each group is a role, and then the names of its columns."""

    @staticmethod
    def from_words(words: list[str]) -> Iterable[tuple[str, list[Any]]]:
        if "=" not in words[0] and words[0] in ROLES:
            return [(words[0], words[1:])]
        if not all("=" in word for word in words):
            raise Refused(
                f"--columns takes role=names, as in {EXAMPLE}. It was given {' '.join(words)}. Put "
                "a name that has a space in quotes."
            )
        pairs = (word.partition("=") for word in words)
        return [(role, next(csv.reader([names]), [])) for role, _, names in pairs]

    @staticmethod
    def from_dict(given: Mapping[str, Any]) -> Iterable[tuple[str, ...]]:
        for typed, value in given.items():
            if (role := str(typed).strip().lower()) not in ROLES:
                raise Refused(
                    f"--columns has no role {typed}.{nearest(role, ROLES)} It has: "
                    f"{', '.join(ROLES)}."
                )
            is_lone = isinstance(value, str) or not isinstance(value, Iterable)
            names = [str(x) for x in ([value] if is_lone else value) if x not in (None, "")]
            if (len(names) > 1 and role not in SEVERAL) or (not names and role in NEEDED):
                wanted = "one or more columns" if role in SEVERAL else "one column"
                raise Refused(f"--columns {role}= takes {wanted}, and was given {len(names)}.")
            yield role, *names

    def wanted(self) -> list[str]:
        """Every name that may be looked for."""
        return [name for names in (ROLES | {x[0]: x[1:] for x in self}).values() for name in names]

    def found_in(self, header: Sequence[str], label: str) -> dict[str, list[int]]:
        """The places of each role's columns. A role that the table lacks has none."""
        given, places = {role: names for role, *names in self}, dict[str, list[int]]()
        listed = ", ".join(name for name in header[:40] if name)
        for role, names in given.items():
            for name in names:
                if not (found := matching(name, header)):
                    raise Refused(
                        f"{label} has no column {name}.{nearest(name, header)} It has: {listed}."
                    )
                places.setdefault(role, []).extend(found)
        taken = {place for own in places.values() for place in own}
        for role in ROLES.keys() - given.keys():
            usual = ([x for x in matching(name, header) if x not in taken] for name in ROLES[role])
            places[role] = next(filter(None, usual), [])
        for role in ROLES:
            names = [header[place] for place in places.setdefault(role, [])]
            if not names and role in NEEDED:
                raise Refused(
                    f"No column of {label} is named as the {role}. Name it, as in {EXAMPLE}. The "
                    f"table has: {listed}."
                )
            if len(set(names)) < len(names) or (len(names) > 1 and role not in SEVERAL):
                raise Refused(
                    f"The {role} matches the columns {', '.join(names)} of {label}. Give each "
                    "column a name of its own, and name it once."
                )
        return {role: places[role] for role in ROLES}


def matching(name: str, header: Sequence[str]) -> list[int]:
    """That column, or else those that differ in case and spaces, or else all of `name.*`."""
    plain, others = _plain(name), list(enumerate(map(_plain, header)))
    return (
        [place for place, own in enumerate(header) if own == name]
        or [place for place, own in others if own == plain]
        or [place for place, own in others if own.startswith(f"{plain}.")]
    )


def _plain(name: str) -> str:
    return "_".join(name.casefold().split())
