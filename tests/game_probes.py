"""Games whose right play is known."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class InTurns(AECEnv):
    """A subclass gives `start`, `move` and `observe`."""

    possible_agents = ("first", "second")

    def reset(self, seed=None, options=None):
        self.random = np.random.default_rng(getattr(self, "random", None) if seed is None else seed)
        self.agents = list(self.possible_agents)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos, self.agent_selection = {x: {} for x in self.agents}, self.agents[0]
        self.start()

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        self._clear_rewards()
        self.agent_selection = self.agents[(self.agents.index(agent) + 1) % len(self.agents)]
        self.move(agent, action)
        self._accumulate_rewards()
        self._deads_step_first()

    def end(self, **rewards):
        self.rewards |= rewards
        self.terminations = dict.fromkeys(self.agents, True)


class Stones(InTurns):
    """Players take one or two stones in turn, and the last wins. The mask is in info."""

    def __init__(self, stones=4):
        self.stones = stones

    def observation_space(self, agent):
        return spaces.Discrete(self.stones + 1)

    def action_space(self, agent):
        return spaces.Discrete(2, start=1)

    def observe(self, agent):
        return self.left

    def start(self, left=None):
        self.left = self.stones if left is None else left
        self.infos = {x: {"action_mask": np.int8([1, self.left > 1])} for x in self.agents}

    def move(self, agent, action):
        assert 1 <= action <= min(self.left, 2)
        self.start(self.left - action)
        if not self.left:
            self.end(**{x: 1 if x == agent else -1 for x in self.agents})


def perfect(stones):
    return stones % 3 or 1


def cautious(stones):
    return 1


def greedy(stones):
    return 2


class Relay(InTurns):
    """a moves twice and leaves, then b and c move. Each move pays its mover 1 and the rest 10."""

    possible_agents = ("a", "b", "c")

    def __init__(self, cut=False):
        self.cut = cut

    def observation_space(self, agent):
        return spaces.Discrete(5)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self.time

    def start(self):
        self.time = 0

    def move(self, agent, action):
        self.time += 1
        self.rewards = {x: 1 if x == agent else 10 for x in self.agents}
        self.agent_selection = "aabcc"[self.time]
        if self.time == 2:
            self.terminations["a"] = True
        if self.time == 4:
            setattr(self, "truncations" if self.cut else "terminations", {"b": True, "c": True})


class Recall(InTurns):
    """Each sees a cue at its first move, and takes 1 from the other by naming it at its last."""

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self.cues[agent] if self.time < 2 else 2

    def start(self):
        self.time, self.cues = 0, {x: self.random.integers(2) for x in self.agents}

    def move(self, agent, action):
        self.time += 1
        if self.time > 2 and action == self.cues[agent]:
            self.rewards = {x: 1 if x == agent else -1 for x in self.agents}
        if self.time == 4:
            self.end()


class Duel(ParallelEnv):
    """Both move at once, and whoever is nearer to their own cue takes the difference."""

    possible_agents = ("left", "right")

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.random = np.random.default_rng(getattr(self, "random", None) if seed is None else seed)
        self.agents = list(self.possible_agents)
        self.cues = {x: np.float32([self.random.choice([-0.5, 0.5])]) for x in self.agents}
        return self.cues, {x: {} for x in self.agents}

    def step(self, actions):
        left, right = (abs(actions[x] - self.cues[x]).item() for x in self.agents)
        each = [dict.fromkeys(self.agents, x) for x in (True, False, {})]
        self.agents = []
        return self.cues, {"left": right - left, "right": left - right}, *each


class Position(NamedTuple):
    current_player: Any
    observation: Any
    legal_action_mask: Any
    rewards: Any
    terminated: Any


class Again:
    """In JAX: take one or two of seven stones, and the last wins. Who leaves five moves again."""

    num_players = 2

    def at(self, left, player, winner):
        rewards = (left == 0) * jnp.where(jnp.arange(2) == winner, 1.0, -1.0)
        legal = jnp.arange(2) < left
        return Position(jnp.int32(player), jax.nn.one_hot(left, 8), legal, rewards, left == 0)

    def init(self, key):
        return self.at(jnp.int32(7), jax.random.bernoulli(key), 0)

    def step(self, position, move, key):
        left, mover = position.observation.argmax() - move - 1, position.current_player
        return self.at(left, jnp.where(left == 5, mover, 1 - mover), mover)
