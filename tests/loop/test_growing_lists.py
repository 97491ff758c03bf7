"""A list that outgrows its room is given more, and the run goes on as if it had always had it."""

import gymnasium
import numpy as np
import pytest
from game_probes import InTurns
from gymnasium import spaces
from helpers import cases, column, interrupt_at, same_weights, slow, train, weights
from pettingzoo import ParallelEnv
from pytest import approx

import rollick
from rollick.loop import capacity
from rollick.policy.policy import contents_of

TAIL = spaces.Sequence(spaces.Box(0, 9, (1,)), stack=True)
SHORT = {"steps": 384, "num_envs": 2, "item_size": 4, "pointer": "none", "log_every": 128}


def tail_after(steps):
    """Two items at first, and five from the hundredth step, which is halfway through a rollout."""
    return np.arange(2 if steps < 100 else 5, dtype=np.float32)[:, None]


class Growing(gymnasium.Env):
    observation_space, action_space = TAIL, spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time = 0
        return tail_after(0), {}

    def step(self, action):
        self.time += 1
        return tail_after(self.time), float(action), False, self.time == 150, {}


class GrowingTeam(ParallelEnv):
    """Only one member's list grows."""

    possible_agents = ("twin_0", "twin_1")

    def observation_space(self, agent):
        return TAIL

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, list(self.possible_agents)
        return dict.fromkeys(self.agents, tail_after(0)), {}

    def step(self, actions):
        self.time += 1
        seen = {"twin_0": tail_after(0), "twin_1": tail_after(self.time)}
        return seen, actions, {}, dict.fromkeys(actions, self.time == 150), {}


class GrowingGame(InTurns):
    observation_space, action_space = GrowingTeam.observation_space, GrowingTeam.action_space

    def observe(self, agent):
        return tail_after(self.time)

    def start(self):
        self.time = 0

    def move(self, agent, action):
        self.time += 1
        self.rewards = {x: action if x == agent else -action for x in self.agents}
        if self.time == 150:
            self.end()


@pytest.mark.parametrize(
    ("algorithm", "env"),
    cases(
        [("ppo", Growing), ("dqn", Growing), ("ippo", GrowingTeam), ("ppo", GrowingGame)],
        [("ppo", Growing)],
    ),
)
def test_a_run_that_grows_learns_what_one_with_room_enough_does(algorithm, env):
    settings = SHORT | ({"rollout_steps": 32} if "ppo" in algorithm else {"learning_starts": 150})
    grown = train(algorithm, env, most_items=2, out="grown", **settings)
    roomy = train(algorithm, env, most_items=8, out="roomy", **settings)
    assert grown.metrics[-1]["updates"] == roomy.metrics[-1]["updates"] > 0
    for name, array in weights("roomy").items():
        assert weights("grown")[name] == approx(array, abs=1e-3), name
    assert {leaf.rows for leaf in contents_of(grown.policy).codec.observations.lists} == {8}


@slow
def test_a_run_that_has_grown_is_evaluated_and_resumes_exactly():
    settings = SHORT | {"most_items": 2, "rollout_steps": 32, "eval_every": 128, "eval_episodes": 1}
    whole = train("ppo", Growing, out="whole", **settings)
    assert column(whole, "eval/return")[-1] == 150
    with pytest.raises(KeyboardInterrupt):
        train("ppo", Growing, out="halves", callback=interrupt_at(256), **settings)
    assert rollick.resume("halves", quiet=True).exact and same_weights("whole", "halves")


@slow
def test_a_run_with_no_memory_to_grow_into_is_saved_and_says_so(monkeypatch):
    def use_up_memory(line):
        monkeypatch.setattr(capacity, "available", lambda: 0)

    settings = SHORT | {"most_items": 2, "rollout_steps": 32, "out": "run"}
    with pytest.raises(rollick.RunFailed, match="grown to 8 rows.* of memory"):
        train("ppo", Growing, callback=use_up_memory, **settings)
    assert rollick.load("run").about["step"] == 198
