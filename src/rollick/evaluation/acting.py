"""Choosing the next action of every environment, for a trained policy or for a script."""

import copy
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import iterate

from rollick.envs.vector.host import HostEnv
from rollick.evaluation.script import Script, sample
from rollick.evaluation.watching import Follower
from rollick.maths.keys import key_from
from rollick.maths.noise import uniform_action
from rollick.maths.trees import where_env
from rollick.policy.model import Past
from rollick.policy.policy import Policy, contents_of
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.info import EnvInfo


class PolicyActor:
    def __init__(
        self, policy: Policy, seed: int, epsilon: float | None, stochastic: bool, codec: SpaceCodec
    ) -> None:
        self.actions = codec.actions.spec  # which may point among more items than the policy's own
        self.contents, self.epsilon, self.stochastic = contents_of(policy), epsilon, stochastic
        self.random = np.random.default_rng(seed)
        self.past: Past | None = None

    def __call__(self, env: HostEnv) -> np.ndarray:
        frame, past, steps = env.frame, self.past, env.latest
        first = None if past is None else np.array([bool(x.first_frame) for x in steps])
        words = self._words() if self.stochastic else None
        action, self.past = self.contents.act(past, frame, first, words)
        # An environment with no new frame has nothing more to remember.
        if past is not None and not all(new := [x.valid or bool(x.first_frame) for x in steps]):
            self.past = where_env(np.array(new), self.past, past)
        action = np.array(action)
        if self.epsilon and (at_random := self.random.random(len(steps)) < self.epsilon).any():
            uniform = uniform_action(self.actions, len(steps), frame.mask, key_from(self._words()))
            action[at_random] = np.array(uniform)[at_random]
        return action

    def _words(self) -> np.ndarray:
        return self.random.integers(2**32, size=2, dtype=np.uint32)


class ScriptActor:
    """It plays one environment, so that a script may keep state, or one vector of them."""

    def __init__(
        self, script: Script, seed: int, epsilon: float | None, seen: Follower, info: EnvInfo
    ) -> None:
        self.script, self.epsilon, self.seen, self.info = script, epsilon, seen, info
        self.random = np.random.default_rng(seed)
        self.space = copy.deepcopy(info.action_space)
        self.space.seed(int(self.random.integers(2**31)))

    def __call__(self, env: HostEnv) -> np.ndarray:
        seen, space = self.seen, self.space
        if seen.is_new:
            self.script.reset()
        observations, masks = [seen.observation], [seen.mask]
        if self.info.is_vector:
            observations = list(iterate(seen.env.observation_space, seen.observation))
            masks = [None] * env.num_envs if seen.mask is None else seen.mask
        elif self.info.is_team:
            playing: Sequence[str] = seen.env.playing
            observations = [{agent: seen.observation[agent] for agent in playing}]
            space = spaces.Dict([(agent, space[agent]) for agent in playing])  # type: ignore[index]
        actions = np.empty(env.num_envs, object)
        for index, (observation, mask) in enumerate(zip(observations, masks, strict=True)):
            actions[index] = self.script(observation, mask, space)
            if self.epsilon and self.random.random() < self.epsilon:
                actions[index] = sample(space, mask)
        return actions
