"""A scene's independent agents, as a Gymnasium vector environment."""

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rollick.envs.adapters.unity.records import Entry
from rollick.envs.adapters.unity.scene import Scene
from rollick.envs.protocols import BatchStepAnswer, Info, ResetAnswer
from rollick.envs.vector.gymnasium import LOST, STARTED, STEPPED, batch_of
from rollick.errors import Refused, RunFailed
from rollick.spaces.observations import MASK


class UnityVecEnv(VectorEnv):
    """A step is one report, in which any of the agents may have news; `info` says which do.

    An agent's action is taken from the step after the one in which it was shown a new observation.
    """

    def __init__(self, scene: Scene) -> None:
        self.scene, first = scene, scene.roll[0]
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "nondeterministic": True}
        if any(
            (x.space, scene.controls(x)) != (first.space, scene.controls(first)) for x in scene.roll
        ):
            names = ", ".join(dict.fromkeys(entry.behaviour for entry in scene.roll))
            raise Refused(
                f"The game's behaviours differ in their spaces: {names}. Choose one with "
                "--env-args behaviour=NAME, or train them all as a team with maddpg or mappo."
            )
        self.num_envs = scene.options.agents or len(scene.roll)
        self.single_observation_space = first.space
        self.single_action_space = scene.controls(first).space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.is_masked = first.mask is not None and not scene.controls(first).continuous
        self.latest = [first] * self.num_envs  # what each environment last showed
        self.playing: dict[tuple[str, int], int] = {}  # the index of each agent in an episode

    def reset(self, *, seed: int | None = None, options: object = None) -> ResetAnswer:
        self.playing = {}
        observations, *_, infos = self._read(self.scene.reset())
        return observations, infos

    def step(self, actions: np.ndarray) -> BatchStepAnswer:
        places = self.playing
        return self._read(
            self.scene.step(lambda x: actions[places[x.key]] if x.key in places else None)
        )

    def _read(self, entries: list[Entry]) -> BatchStepAnswer:
        rewards, finals = np.zeros(self.num_envs), np.full(self.num_envs, None)
        terminated, truncated, stepped, started, lost = np.zeros((5, self.num_envs), bool)
        for entry in entries:
            if entry.key in self.playing:
                index = self.playing.pop(entry.key) if entry.ended else self.playing[entry.key]
                rewards[index], stepped[index] = entry.reward, True
                terminated[index], truncated[index] = entry.terminated, entry.truncated
                lost[index] = entry.observations is None
            elif entry.ended:
                continue
            else:
                index = self.playing[entry.key] = self._free_index(entry)
                started[index] = True
            if entry.observations is not None:
                self.latest[index] = entry
            if entry.ended:
                finals[index] = self.latest[index].observation
        infos: Info = {STEPPED: stepped, STARTED: started, LOST: lost}
        if (ended := terminated | truncated).any():
            infos |= {"final_obs": finals, "_final_obs": ended}
            infos |= {"final_info": self._statistics(ended), "_final_info": ended}
        if self.is_masked:
            infos[MASK] = np.array([entry.mask for entry in self.latest])
        space, seen = self.single_observation_space, [entry.observation for entry in self.latest]
        return batch_of(space, seen), rewards, terminated, truncated, infos

    def _statistics(self, ended: np.ndarray) -> dict[str, np.ndarray]:
        """Give the scene's statistics to only the first of the episodes that end."""
        columns: dict[str, np.ndarray] = {}
        for index in np.flatnonzero(ended):
            for name, value in self.scene.take_statistics().items():
                columns.setdefault(name, np.full(self.num_envs, np.nan))[index] = value
        return columns

    def _free_index(self, entry: Entry) -> int:
        """Choose a free index, which is the one that this agent had before if possible."""
        free = sorted(set(range(self.num_envs)).difference(self.playing.values()))
        if not free:
            raise RunFailed(
                f"The game now has more than the {self.num_envs} agents that it began with. Give "
                "the most that it can have with --env-args agents=N."
            )
        return next((index for index in free if self.latest[index].key == entry.key), free[0])

    def close_extras(self, **_: object) -> None:
        self.scene.close()
