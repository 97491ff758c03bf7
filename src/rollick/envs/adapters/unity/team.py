"""A scene's agents as one team, in PettingZoo's parallel form."""

import collections
import re
from collections.abc import Mapping

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from rollick.envs.adapters.unity.records import Entry
from rollick.envs.adapters.unity.scene import Scene
from rollick.envs.protocols import Info
from rollick.errors import RunFailed
from rollick.spaces.observations import MASK

# An agent that misses this many reports in a row has been removed without a word.
MOST_REPORTS = 10_000


class UnityTeam(ParallelEnv):
    """A step lasts until every member has reported. One that asks sooner repeats its action.

    Unity restarts a finished agent by itself. Here it stands still until the whole team is done.
    """

    def __init__(self, scene: Scene) -> None:
        self.scene, self.metadata = scene, {"name": "unity", "nondeterministic": True}
        counts = collections.Counter[str]()
        self.latest: dict[str, Entry] = {}
        for entry in scene.roll:
            # Striker?team=1 becomes the side Striker_team1.
            side = re.sub(r"\?team=0$|=", "", entry.behaviour).replace("?", "_")
            self.latest[f"{side}_{counts[side]}"] = entry
            counts[side] += 1
        self.possible_agents = list(self.latest)
        self.observation_spaces = {name: entry.space for name, entry in self.latest.items()}
        self.action_spaces = {name: scene.controls(x).space for name, x in self.latest.items()}

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: object = None
    ) -> tuple[dict[str, object], dict[str, Info]]:
        self.names: dict[tuple[str, int], str] = {}
        absent, entries = list(self.possible_agents), self.scene.reset()
        for _ in range(MOST_REPORTS):
            for entry in entries:
                own = (name for name in absent if self.latest[name].behaviour == entry.behaviour)
                if not entry.ended and entry.key not in self.names and (name := next(own, None)):
                    self.names[entry.key], self.latest[name] = name, entry
                    absent.remove(name)
            if not absent:
                self.agents = list(self.possible_agents)
                return self._seen(self.agents), self._infos(self.agents)
            entries = self.scene.step(lambda entry: None)
        raise _silence(absent)

    def step(self, actions: dict[str, np.ndarray]) -> tuple[Mapping[str, object], ...]:
        acted, awaited = self.agents, set(self.agents)
        rewards, ends = dict.fromkeys(acted, 0.0), dict[str, Entry]()

        def action_for(entry: Entry) -> np.ndarray | None:
            return actions[self.names[entry.key]] if entry.key in self.names else None

        for _ in range(MOST_REPORTS):
            for entry in self.scene.step(action_for):
                if name := self.names.get(entry.key):
                    rewards[name] += entry.reward
                    awaited.discard(name)
                    if entry.observations is not None:
                        self.latest[name] = entry
                    if entry.ended:
                        ends[self.names.pop(entry.key)] = entry
            if not awaited:
                self.agents = [name for name in acted if name not in ends]
                terminated = {name: name in ends and ends[name].terminated for name in acted}
                truncated = {name: name in ends and ends[name].truncated for name in acted}
                return self._seen(acted), rewards, terminated, truncated, self._infos(acted)
        raise _silence(sorted(awaited))

    def _seen(self, names: list[str]) -> dict[str, object]:
        return {name: self.latest[name].observation for name in names}

    def _infos(self, names: list[str]) -> dict[str, Info]:
        masks = {name: self.latest[name].mask for name in names}
        statistics = {} if self.agents else self.scene.take_statistics()
        return {name: statistics | ({} if x is None else {MASK: x}) for name, x in masks.items()}

    def close(self) -> None:
        self.scene.close()


def _silence(names: list[str]) -> RunFailed:
    return RunFailed(
        f"{', '.join(names)} asked for no decision in {MOST_REPORTS:,} reports. A team's agents "
        "must all be there from the start; otherwise train them separately, with ppo or sac."
    )
