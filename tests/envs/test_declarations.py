"""What an environment declares is checked against what it does."""

import contextlib
import copy

import gymnasium
import numpy as np
import pytest
from game_probes import InTurns, Stones
from gymnasium import spaces
from helpers import cases, train

import rollick
from rollick.envs.adapters.turns import as_one
from rollick.envs.check import check
from rollick.envs.factory import EnvFactory
from rollick.envs.options import EnvOptions

PARALLEL = {"is_parallelizable": True}


class Purse(InTurns):
    """Six moves. Each pays its mover 1 and the other 10, and the last pays the first 100 more."""

    def __init__(self, style="proper"):
        self.style = style

    def observation_space(self, agent):
        return spaces.Discrete(7)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self.time

    def start(self):
        self.time, self.owed = 0, dict.fromkeys(self.agents, 0)

    def step(self, action):
        mover, style = self.agent_selection, self.style
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.time += 1
        self.agent_selection = self.agents[self.time % 2]
        pay = {x: 1 if x == mover else 10 for x in self.agents}
        if self.time == 6:
            pay["first"] += 100
            self.terminations = dict.fromkeys(self.agents, True)
        is_hidden = style == "only last" or (style == "end in last" and self.time == 6)
        self.rewards = dict.fromkeys(pay, 0) if is_hidden else pay
        if style != "never cleared":
            self._cumulative_rewards[mover] = 0
        for agent, amount in pay.items():
            self._cumulative_rewards[agent] += amount * {"only rewards": 0, "twice": 2}.get(
                style, 1
            )


def returns_of(env, moves):
    env.reset(seed=0)
    steps = [env.step(dict.fromkeys(env.possible_agents, 0))[1] for _ in range(moves)]
    return [sum(step[agent] for step in steps) for agent in env.possible_agents]


@pytest.mark.parametrize(
    "style", ["proper", "only rewards", "only last", "end in last", "never cleared"]
)
def test_a_games_rewards_are_read_once_from_whichever_channel_has_them(style):
    game = as_one(Purse(style), "Purse")
    for _ in range(2):
        assert returns_of(game, 6) == [3 + 30 + 100, 3 + 30]
        assert game.channels.find_disagreement() is None


def test_so_are_those_of_agents_that_move_at_once():
    class Together(Purse):
        metadata, render_mode = PARALLEL, None

    team = as_one(Together("only last"), "Together", {})
    assert not hasattr(team, "takes_turns") and returns_of(team, 3) == [133, 33]


def test_a_reward_that_is_added_up_a_move_late_is_not_counted_twice():
    class Late(Purse):
        def step(self, action):
            self._cumulative_rewards[self.agent_selection] = 0
            self._accumulate_rewards()
            self.time += 1
            self.agent_selection = self.agents[self.time % 2]
            self.rewards = {"first": 5 * (self.time == 1), "second": 0}

    assert returns_of(as_one(Late(), "Late"), 4) == [5, 0]


def test_check_says_when_the_two_channels_disagree():
    fault = check(Purse, {"style": "twice"}).faults["two rewards"]
    assert "first was paid 133 by rewards, and 266 by last()" in fault
    report = check(Purse, {"style": "only last"})
    assert not report.faults and "only in last()" in report.notes["rewards"]


class Masked(Stones):
    metadata = PARALLEL

    def start(self, left=None):
        super().start(left)
        self.infos = {
            x: {"action_mask": np.int8([x == self.agent_selection, 0])} for x in self.agents
        }


class EndsAtOnce(Stones):
    metadata = PARALLEL

    def start(self, left=None):
        self.left = self.stones if left is None else left

    def move(self, agent, action):
        super().move(agent, min(action, self.left))


class MovesTwice(Purse):
    metadata = PARALLEL

    def step(self, action):
        super().step(action)
        if self.time == 3:
            self.agent_selection = "first"


@pytest.mark.parametrize(
    ("game", "sign"),
    [
        (Masked, "the legal moves of second depend on"),
        (EndsAtOnce, "ended for second before its move"),
        (MovesTwice, "first had the turn when second was due"),
    ],
)
def test_a_game_that_is_marked_parallel_but_takes_turns_is_played_in_turns(game, sign):
    report = check(game)
    assert report.info.takes_turns and not report.faults and sign in report.notes["turns"]


def test_a_single_instance_is_not_played_to_check_its_mark():
    class Rig(Purse):
        metadata, render_mode, time = PARALLEL, None, None

    with contextlib.ExitStack() as opened:
        env = EnvFactory.of(Rig).make(EnvOptions(single_instance=True), opened)
        assert env.unwrapped.time is None


class Phones(gymnasium.Env):
    """It shows the time to the agents that go on, and so to none at its limit."""

    observation_space = spaces.Dict({n: spaces.Box(0, 5, (1,)) for n in range(2)})
    action_space = spaces.Dict({n: spaces.Discrete(2) for n in range(2)})

    def __init__(self, blind_at=3):
        self.blind_at = blind_at

    def look(self):
        return {n: np.float32([self.time]) for n in range(2) if self.time != self.blind_at}

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.look(), {}

    def step(self, actions):
        self.time += 1
        return self.look(), dict.fromkeys(actions, 1.0), False, self.time == 3, {}


def test_a_team_that_shows_nothing_at_its_limit_is_valued_from_the_step_before():
    with contextlib.ExitStack() as opened:
        (env,) = EnvFactory.of(Phones).open(EnvOptions(), opened)
        env.reset()
        observations, _, terminated, truncated, _ = [env.step({0: 0, 1: 0}) for _ in range(3)][-1]
    assert (observations, terminated, truncated) == ({0: 2, 1: 2}, False, True)
    report = check(Phones)
    assert not report.faults and "time limit" in report.notes["unseen"]


def test_an_agent_that_must_act_with_no_observation_is_named():
    with pytest.raises(rollick.RunFailed, match="no observation for 0, which has not terminated"):
        rollick.evaluate("random", Phones, 1, env_args={"blind_at": 2})


class Showing(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, space, observation):
        self.observation_space, self.observation = space, observation

    def reset(self, seed=None, options=None):
        return copy.deepcopy(self.observation), {}

    def step(self, action):
        return copy.deepcopy(self.observation), 0.0, True, False, {}


GRAPH = spaces.Graph(spaces.Box(0, 1, (3,)), spaces.Discrete(2))
NODES, LINKS = np.ones((3, 3)), np.array([[0, 1], [1, 2], [2, 0]])
JOB = spaces.Dict(due=spaces.Box(0, 1, (1,)), kind=spaces.Discrete(2))


@pytest.mark.parametrize(
    ("space", "observation", "words"),
    [
        (GRAPH, (NODES, [0] * 3, LINKS.T), "edge_links has shape (2, 3), with a column for each"),
        (GRAPH, (NODES, [0] * 3, LINKS + 1), "observation.edge_links joins nodes 1 to 3"),
        (GRAPH, (NODES, [0] * 3, LINKS / 2), "observation.edge_links holds the fraction 0.5"),
        (GRAPH, (NODES, [0] * 2, LINKS), "observation.edges has 2 rows, and edge_links has 3"),
        (spaces.Sequence(JOB), ({"due": [0], "kind": 4},), "observation[i]['kind'] is [4]"),
        (
            spaces.Sequence(JOB, stack=True),
            {"due": [[0], [0]], "kind": [0]},
            "observation['kind'] has 1 rows, and the other parts have 2",
        ),
    ],
)
def test_the_part_of_a_list_that_is_wrong_is_the_one_named(space, observation, words):
    observation = spaces.GraphInstance(*observation) if space is GRAPH else observation
    assert words in check(Showing(space, observation)).faults["unreadable"]


@pytest.mark.parametrize(("game", "is_masked"), cases([(Purse, False), (Stones, True)], []))
def test_self_play_asks_for_a_mask_only_if_the_game_gave_one(game, is_masked):
    run = train(
        "ppo", game, steps=128, num_envs=8, rollout_steps=16, eval_every=64, eval_episodes=2
    )
    assert run.policy.about.get("masked", False) == is_masked
