"""Which columns of a table hold which part of a step, and how they are to be read."""

import csv
import fnmatch
import re
from collections.abc import Iterable, Mapping, Sequence

from rollick.errors import Refused, nearest
from rollick.settings import Grouped
from rollick.spaces.names import plain_name

# With the names that a column is found by if none is given, best first. A trace has the first.
ROLES = {
    "observation": ("observation", "obs", "observations", "state", "states"),
    "action": ("action", "actions", "act"),
    "reward": ("reward", "rewards", "rew"),
    "probability": (
        *("probability", "action_probability", "action_prob", "propensity", "propensity_score"),
        "pscore",
    ),
    "episode": (
        *("episode", "episode_id", "episodeid", "episode_index", "episode_number", "episode_no"),
        *("ep", "ep_id", "eps_id", "trajectory", "trajectory_id", "traj", "traj_id", "rollout"),
        *("rollout_id", "sequence_id", "run", "run_id", "session", "session_id", "trip_id"),
        *("game_id", "env_id"),
    ),
    "terminated": (
        *("terminated", "terminal", "terminals", "termination", "terminations", "is_terminal"),
        *("is_terminated", "game_over", "done", "dones", "is_done"),
    ),
    "truncated": (
        *("truncated", "truncation", "truncations", "is_truncated", "timeout", "timeouts"),
        *("time_out", "timed_out", "timelimit.truncated", "is_last", "last", "end", "ended"),
        *("episode_end", "end_of_episode", "done", "dones", "is_done"),
    ),
    "start": ("is_first", "episode_start", "episode_starts", "new_episode"),
    "time": (
        *("step", "time", "timestep", "time_step", "step_index", "frame_index", "timestamp"),
        *("time_stamp", "datetime", "date_time", "date/time", "ts", "date", "tick"),
    ),
}
# All that release 0.1.0 found unasked of the roles that mark episodes. Its runs resume with these.
FIRST_MARKS = {"episode": ("episode",), "terminated": ("terminated",), "time": ("step", "time")}
FLAGS = "terminated", "truncated", "start"
MARKS = "episode", "time", *FLAGS
KINDS = "words", "amounts"  # which name columns that would be taken for the other kind
CHOICES = {"decimal": ("point", "comma"), "gaps": ("refuse", "cut")}
CHOICES["rows"] = "separate", "consecutive"
KEYS = (*ROLES, *KINDS, *CHOICES)
NEEDED, SEVERAL = ("observation", "action"), ("observation", "action", "episode", "time", *KINDS)
EXAMPLE = "--columns observation=stock,due action=order reward=profit episode=run"
BY_NUMBER = re.compile(r"#([1-9]\d*)")


class Columns(Grouped):
    """Each group is a role and then the names of its columns, or a way to read them."""

    @staticmethod
    def from_words(words: list[str]) -> Iterable[tuple[str, list[str]]]:
        if "=" not in words[0] and words[0] in KEYS:
            return [(words[0], words[1:])]
        if not all("=" in word for word in words):
            raise Refused(
                f"--columns takes role=names, as in {EXAMPLE}. It was given {' '.join(words)}. Put "
                "a name that has a space in quotes."
            )
        pairs = (word.partition("=") for word in words)
        return [(role, next(csv.reader([names]), [])) for role, _, names in pairs]

    @staticmethod
    def from_dict(given: Mapping[str, object]) -> Iterable[tuple[str, ...]]:
        for typed, value in given.items():
            if (role := str(typed).strip().lower()) not in KEYS:
                raise Refused(
                    f"--columns has no role {typed}.{nearest(role, KEYS)} It has: "
                    f"{', '.join(KEYS)}."
                )
            several = (
                value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
            )
            names = [str(name) for name in several if name not in (None, "")]
            if role in CHOICES and (len(names) != 1 or names[0] not in CHOICES[role]):
                raise Refused(f"--columns {role}= takes {' or '.join(CHOICES[role])}.")
            if (len(names) > 1 and role not in SEVERAL) or (not names and role in NEEDED):
                wanted = "one or more columns" if role in SEVERAL else "one column"
                raise Refused(f"--columns {role}= takes {wanted}, and was given {len(names)}.")
            yield role, *names

    @property
    def given(self) -> dict[str, list[str]]:
        return {role: names for role, *names in self}

    @property
    def cuts_at_gaps(self) -> bool:
        return self.given.get("gaps") == ["cut"]

    @property
    def rows(self) -> str | None:
        return next(iter(self.given.get("rows", ())), None)

    @property
    def decimal_mark(self) -> str | None:
        return {"point": ".", "comma": ","}.get(self.given.get("decimal", [""])[0])

    @property
    def are_by_number(self) -> bool:
        """Whether no column is given by its name, so that the table needs no header."""
        names = [name for role in ROLES for name in self.given.get(role, ())]
        return bool(names) and all(map(BY_NUMBER.fullmatch, names))

    def wanted(self) -> list[str]:
        """Return every name that may be looked for."""
        return [name for role, usual in ROLES.items() for name in self.given.get(role, usual)]


class Header:
    """A table's names, indexed so that a wide table is searched quickly."""

    def __init__(self, names: Sequence[str], label: str = "") -> None:
        self.names, self.label = list(names), label
        self._exact: dict[str, list[int]] = {}
        self._plain: dict[str, list[int]] = {}
        self._unitless: dict[str, list[int]] = {}
        self._parts: dict[str, list[int]] = {}
        self._numbered: dict[str, list[tuple[int, int]]] = {}
        for place, name in enumerate(names):
            self._exact.setdefault(name, []).append(place)
            self._plain.setdefault(plain := plain_name(name), []).append(place)
            if unit := re.fullmatch(r"(.+?)\s*(\([^()]*\)|\[[^\d\]][^\]]*\])\s*", name):
                self._unitless.setdefault(plain_name(unit[1]), []).append(place)
            for dot in re.finditer(r"\.", name):
                self._parts.setdefault(plain_name(name[: dot.start()]), []).append(place)
            if numbered := re.fullmatch(r"(.*?[^\d.])\.?(\d+)", plain):
                self._numbered.setdefault(numbered[1], []).append((int(numbered[2]), place))

    def named(self, name: str) -> list[int]:
        """Return the column with this name, or else those that differ in case, spaces or a unit."""
        plain = plain_name(name)
        return self._exact.get(name) or self._plain.get(plain) or self._unitless.get(plain, [])

    def matching(self, name: str) -> list[int]:
        """Return that column, or else its parts, such as `name.x` or `name_0`.

        `#3` is the third column, and `*` stands for any text.
        """
        if found := self.named(name):
            return found
        if number := BY_NUMBER.fullmatch(name):
            return [int(number[1]) - 1] if int(number[1]) <= len(self.names) else []
        if "*" in name:
            pattern = name.casefold().replace("[", "[[]")
            names = enumerate(map(str.casefold, self.names))
            return [place for place, own in names if own and fnmatch.fnmatchcase(own, pattern)]
        parts = self._parts.get(plain_name(name), [])
        numbered = [place for _, place in sorted(self._numbered.get(plain_name(name), []))]
        return numbered if set(parts) <= set(numbered) else parts

    def find(self, name: str) -> list[int]:
        """Return the columns that match a name, which some must."""
        if not (found := self.matching(name)):
            raise Refused(
                f"{self.label} has no column {name}.{nearest(name, self.names[:1000])} It has: "
                f"{self}."
            )
        return found

    def likeness(self, wanted: Iterable[str]) -> int:
        """Return how many of these names it has, itself or as a column of arrays."""
        names = (name for name in wanted if not BY_NUMBER.fullmatch(name))
        return sum(bool(self.matching(x) or self.named(x.rpartition(".")[0] or x)) for x in names)

    def __str__(self) -> str:
        shown = ", ".join(name[:60] for name in self.names[:40] if name)
        return shown + (", and more" if len(self.names) > 40 else "")
