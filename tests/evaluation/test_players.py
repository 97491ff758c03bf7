from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rollick
from rollick.evaluation.player import Chance, PlayerTurn, PolicyPlayer
from rollick.evaluation.script import sample

REMEMBERS = Path(__file__).parents[1] / "fixtures" / "release/runs/ppo-gru"


def test_one_player_serves_clients_that_each_keep_a_state():
    policy = rollick.load(REMEMBERS)
    player, chance = (
        PolicyPlayer(policy, False),
        Chance(np.random.default_rng(), spaces.Discrete(2)),
    )
    histories = np.random.default_rng(0).normal(size=(2, 6, 4)).astype(np.float32)
    states, actions = [player.start(), player.start()], [[], []]
    for step, client in np.ndindex(6, 2):
        turn = PlayerTurn([step == 0], [histories[client, step]], [None])
        states[client], (action,) = player.act(states[client], turn, chance)
        actions[client].append(action)
    for history, state, served in zip(histories, states, actions, strict=True):
        policy.reset()
        assert [policy(observation) for observation in history] == served
        assert np.array_equal(policy._state.carry, state.carry)
    assert not np.array_equal(states[0].carry, states[1].carry)


def test_recording_leaves_the_policys_memory_alone(monkeypatch):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))
    policy, observation = rollick.load(REMEMBERS), np.float32([0.1, 0.2, 0, 0.1])
    before = policy.value(observation)
    rollick.record(policy, "CartPole-v1", "pole-v0", 1)
    assert policy.value(observation) == before


def test_a_script_is_reset_for_each_episode_of_a_vector_of_one():
    class Counting:
        resets = 0

        def reset(self):
            self.resets += 1

        def __call__(self, observation):
            return 0

    script = Counting()
    rollick.evaluate(script, gymnasium.make_vec("CartPole-v1", 1, "sync"), 3)
    assert script.resets == 3


@pytest.mark.parametrize(
    "box",
    [
        spaces.Box(np.float32([-2, 0]), np.float32([2, 1e6])),
        spaces.Box(0, 1, (), np.float64),
        spaces.Box(0, np.inf, (2, 2)),
    ],
    ids=str,
)
def test_random_play_draws_what_the_space_itself_would(box):
    box.seed(3)
    wanted = [box.sample() for _ in range(5)]
    box.seed(3)
    np.testing.assert_array_equal([sample(box, None) for _ in range(5)], wanted, strict=True)
