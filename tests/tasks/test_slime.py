import gymnasium
import jax
import numpy as np
import pytest
from pytest import approx

import rollick
from rollick.envs.twin_check import state_of
from rollick.tasks import slime, twins

slimevolleygym = pytest.importorskip("slimevolleygym")
SOLO, DUEL = "slimevolleygym:SlimeVolleyEnv", "rollick/SlimeDuel-v0"
KEY = jax.random.key(0)


@pytest.fixture
def in_float64():
    """Whether a slime that just reaches a wall is stopped by it is a matter of rounding."""
    with jax.enable_x64():
        yield


@pytest.mark.parametrize("mistakes", [0, 0.3])
def test_the_twin_plays_as_the_real_game_does(mistakes, in_float64):
    real, player = slimevolleygym.SlimeVolleyEnv(), slimevolleygym.BaselinePolicy()
    step, random = jax.jit(slime.SlimeVolley().step), np.random.default_rng(0)
    real.seed(0)
    seen, ends = real.reset(), []
    for _ in range(6000):
        action = random.integers(2, size=3) if random.random() < mistakes else player.predict(seen)
        state = state_of(slime.SlimeVolley(), real)
        _, ours, point, *flags, _ = step(state, np.int8(action), KEY)
        seen, reward, done, _ = real.step(action)
        assert (point, any(flags)) == (reward, done)
        assert np.array(ours) == approx(seen, abs=1e-5)
        if done:
            ends.append(tuple(map(bool, flags)))
            seen = real.reset()
    assert set(ends) == {(True, False) if mistakes else (False, True)}


@pytest.mark.parametrize("side", [1, -1])
def test_a_low_ball_comes_back_off_the_fence(side):
    game, _ = slime.SlimeDuelTwin().reset(KEY)
    game = game._replace(
        ball=slime.Ball(np.float64([1.2 * side, 2.6]), np.float64([-15 * side, 0]), 0)
    )
    game, *_ = slime.SlimeDuelTwin().step(game, dict.fromkeys(slime.PLAYERS, np.zeros(3)), KEY)
    assert game.ball.position[0] == approx(side * (1 + 0.1 / 30))
    assert game.ball.velocity[0] == approx(15 * side)


def test_the_duel_starts_and_pays_both_players_as_the_real_one_does(in_float64):
    real, twin, random = rollick.make(DUEL), slime.SlimeDuelTwin(), np.random.default_rng(0)
    (seen, _), step = real.reset(seed=0), jax.jit(twin.step)
    starts = jax.vmap(twin.reset)(jax.random.split(KEY, 500))[1]["agent_0"]
    assert np.delete(starts[0], [6, 7]) == approx(np.delete(seen["agent_0"], [6, 7]))
    assert np.quantile(starts[:, 6:8], [0, 1], 0).ravel() == approx([-2, 1, 2, 2.5], abs=0.05)
    while real.agents:
        actions = {x: random.integers(2, size=3) for x in real.agents}
        _, views, points, terminated, *_ = step(state_of(twin, real.unwrapped), actions, KEY)
        seen, rewards, *_ = real.step(actions)
        assert points == rewards
        assert all(views[x][4:10] == approx(seen[x][4:10], abs=1e-4) for x in seen)
    assert terminated


@pytest.mark.slow
def test_it_trains_on_twins_against_its_own_opponent_and_with_both_players_learning(capsys):
    duel = rollick.train("maddpg", DUEL, steps=2000, num_envs=1, epsilon=0.2, eval_every=0)
    assert "compiled twin" in "".join(capsys.readouterr())
    last = next(line for line in reversed(duel.metrics) if "train/return" in line)
    assert last["train/return/agent_0"] == -last["train/return/agent_1"] != 0
    env = rollick.make(SOLO)
    assert isinstance(env, gymnasium.Env)
    assert rollick.evaluate(rollick.load(duel.path, agent="agent_0"), env, 1).mean_return < 0


def test_a_run_from_before_its_twin_resumes_on_the_real_game(monkeypatch, capsys):
    settings = {"num_envs": 2, "rollout_steps": 16, "batch_size": 32, "learning_rate": 1e-3}
    with monkeypatch.context() as earlier:
        earlier.setattr(twins, "OTHERS", {})
        run = rollick.train("ppo", SOLO, steps=32, eval_every=0, **settings)
    assert rollick.resume(run.path, steps=64).metrics[-1]["step"] == 64
    said = "".join(capsys.readouterr())
    assert "Resuming from step 32" in said
    assert "compiled twin" not in said
