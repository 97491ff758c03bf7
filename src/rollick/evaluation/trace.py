"""Episodes as a table, with a row for each step and a column for each number."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.envs.adapters.pettingzoo import STATUS
from rollick.envs.vector.base import EpisodePlan
from rollick.errors import Refused, warn
from rollick.evaluation.script import ARRAYS
from rollick.evaluation.watching import Moment
from rollick.spaces import structure
from rollick.spaces.observations import MASK
from rollick.spaces.structure import Path

WIDEST = 1000  # numbers in one array; a larger one is an image, or as unreadable as one
Row = dict[str, Any]


def places_in(space: spaces.Space) -> list[Path]:
    """Where each number of a space is: its leaf's path, then its flat index if it has company."""
    sizes = (
        (path, int(np.prod(leaf.shape or ())))
        for path, leaf in structure.leaves(space)
        if isinstance(leaf, ARRAYS)
    )
    return [place for path, size in sizes if size <= WIDEST for place in _places(path, size)]


def _places(path: Path, size: int) -> list[Path]:
    return [path] if size == 1 else [(*path, index) for index in range(size)]


def observation_names(space: spaces.Space, given: Sequence[str] | None) -> dict[Path, str]:
    """The user's names for an observation's numbers, by place."""
    places = places_in(space)
    if given is not None and not len(places) == len(given) == len(set(given)):
        raise Refused(
            f"--names takes a different name for each of the observation's {len(places)} numbers, "
            f"in order. It was given {len(given)}: {' '.join(map(str, given))[:200]}."
        )
    return dict(zip(places, map(str, given or ()), strict=False))


class Tracer:
    """Give it each `Moment` of one evaluation. It keeps the first `episodes`."""

    def __init__(self, names: Mapping[Path, str], episodes: int) -> None:
        self.names, self.episodes = names, episodes
        self.kept: dict[int, list[Row]] = {}
        self.columns: dict[Path, str] = {}
        self.left_out: set[str] = set()

    def __call__(self, moment: Moment) -> None:
        if moment.episode >= self.episodes:
            return
        info = {name: x for name, x in moment.info.items() if name not in (STATUS, MASK)}
        parts = {
            "observation": moment.observation,
            "action": moment.action,
            "reward": moment.reward,
            "terminated": bool(np.all(moment.terminated)),
            "truncated": False,
            "info": info,
        }
        row = {self._column(place): x for place, x in self._numbers(parts, ())}
        self.kept.setdefault(moment.episode, []).append(row)

    def _numbers(self, value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
        if isinstance(value, Mapping | tuple | list) and len(path) <= structure.DEEPEST:
            if len(value) > WIDEST:
                self.left_out.add(structure.dotted(path))
                return
            if isinstance(value, list) and all(map(np.isscalar, value)):
                yield from self._numbers(np.array(value), path)
                return
            for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
                yield from self._numbers(part, (*path, key))
        elif isinstance(value, int | float) or hasattr(value, "__array__"):
            array = np.asarray(value)
            if array.size > WIDEST:
                self.left_out.add(structure.dotted(path))
            elif array.dtype.kind in "fiub":
                yield from zip(_places(path, array.size), array.ravel().tolist(), strict=True)

    def _column(self, place: Path) -> str:
        if place not in self.columns:
            given = self.names.get(place[1:]) if place[0] == "observation" else None
            name = f"observation.{given}" if given else structure.dotted(place)
            # The key "a.b" and the key "b" inside "a" would share a name.
            while name in self.columns.values():
                name += "_"
            self.columns[place] = name
        return self.columns[place]

    def rows(self, seed: int, first: int, labels: Row) -> list[Row]:
        """Episodes are numbered from `first`. Those with one `seed` column had the same start."""
        rows, plan = [], EpisodePlan(seed, 1)
        for episode, steps in sorted(self.kept.items()):
            # The evaluation's own cut is one that the environment never hears of.
            steps[-1]["truncated"] = not steps[-1]["terminated"]
            start = labels | {"seed": plan.seed_for(0, episode), "episode": first + episode}
            rows += [start | {"step": step} | row for step, row in enumerate(steps)]
        return rows

    def warn_of_omissions(self) -> None:
        if self.left_out:
            names = ", ".join(sorted(self.left_out))
            warn(f"The trace leaves out {names}, with over {WIDEST:,} numbers a step.")
