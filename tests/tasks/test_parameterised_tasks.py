"""ScoreGoal, Platform and Goal against worked values, and against scripts that win them."""

import functools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import cases, slow
from pytest import approx

from rollick import tasks
from rollick.maths.keys import key_from
from rollick.tasks import goal, platform, score_goal
from rollick.tasks.score_goal import DASH, KICK, TURN, Body

KEY = key_from()


def play(env, script, episodes, steps):
    """Each episode's return, its length and its last info."""

    def episode(key):
        def once(carry):
            state, seen, total, length, _, _ = carry
            answer = env.step(state, script(seen), jax.random.fold_in(key, length))
            return *answer[:2], total + answer[2], length + 1, answer[3] | answer[4], answer[5]

        state, seen = env.reset(key)
        info = jax.eval_shape(lambda: env.step(state, script(seen), key)[5])
        start = state, seen, 0.0, 0, False, jax.tree.map(jnp.zeros_like, info)
        end = jax.lax.while_loop(lambda x: ~x[4] & (x[3] < steps), once, start)
        return end[2], end[3], end[5]

    return jax.device_get(jax.jit(jax.vmap(episode))(jax.random.split(KEY, episodes)))


@pytest.mark.parametrize("name", cases(tasks.SOLO, ["rollick/Platform-v0"]))
def test_a_task_is_an_ordinary_gymnasium_environment_that_renders(name):
    env = gymnasium.make(name, render_mode="rgb_array")
    check_env(env.unwrapped, skip_render_check=True, skip_close_check=True)
    env.reset(seed=0)
    assert len(np.unique(env.render().reshape(-1, 3), axis=0)) > 3


@functools.cache
def quiet_step():
    return jax.jit(lambda *given: score_goal.ScoreGoal(noise=False).step(*given, KEY))


def placed(player, ball, rolling=(0, 0)):
    pitch, still = score_goal.ScoreGoal().reset(KEY)[0], jnp.zeros(2)
    bodies = Body(jnp.float32(player), still), Body(jnp.float32(ball), jnp.float32(rolling))
    return pitch._replace(player=bodies[0], ball=bodies[1], facing=jnp.float32(0))


def repeated(pitch, times, kind, power=0, angle=0):
    answers, pair = [], np.float32([power, angle])
    for _ in range(times):
        answers.append(quiet_step()(pitch, (kind, pair, pair[1:], pair)))
        pitch = answers[-1][0]
    return answers


def test_full_dashes_settle_at_a_metre_a_cycle_and_tire_the_player():
    *_, before, after = (x[0] for x in repeated(placed((0, 0), (9, 30)), 20, DASH, 100))
    assert after.player.position - before.player.position == approx(np.array([1, 0]), abs=1e-4)
    assert after.legs.stamina == 8000 - 20 * 55
    sideways = repeated(placed((0, 0), (9, 30)), 1, DASH, 100, 100)[0][0]
    assert sideways.player.position == approx(np.array([0, 0.24]), abs=1e-6)


def test_a_kick_weakens_with_distance_and_the_ball_rolls_its_speed_over_six_hundredths():
    pitch = repeated(placed((0, 0), (0.735, 0)), 1, KICK, 50)[0][0]
    speed = 0.027 * 50 * (1 - 0.5 / 4)
    assert pitch.ball.position[0] == approx(0.735 + speed)
    answers = repeated(pitch._replace(untouched=jnp.int32(1)), 200, TURN)
    assert answers[-1][0].ball.position[0] == approx(0.735 + speed / 0.06, abs=1e-3)
    assert [bool(x[4]) for x in answers].index(True) == 100


def test_a_kick_from_too_far_moves_nothing_and_the_last_feature_says_that_it_failed():
    pitch, seen, *_ = repeated(placed((0, 0), (1.05, 0)), 1, KICK, 100)[0]
    assert pitch.ball.position[0] == approx(1.05) and seen[12] == seen[58] == -1


def test_a_running_player_turns_as_far_as_it_asks_up_to_what_its_inertia_allows():
    running = placed((0, 0), (9, 30))._replace(player=Body(jnp.zeros(2), jnp.array([0.4, 0])))
    turned = [np.rad2deg(repeated(running, 1, TURN, 0, x)[0][0].facing) for x in (45, -90)]
    assert turned == approx([45, -180 / (1 + 5 * 0.4)])


def test_an_episode_in_which_the_ball_is_never_reached_lasts_99_steps():
    answers = repeated(placed((-0.1, 0), (9, 30)), 100, TURN)
    assert [bool(x[4]) for x in answers].index(True) == 98
    assert answers[0][1][46] == 1  # behind the halfway line is as near to it as can be


def test_a_goal_ends_at_once_a_miss_a_cycle_late_and_a_post_returns_the_ball():
    def shot(y):
        answers = repeated(placed((40, 0), (50, y), (2, 0)), 3, TURN)
        return [bool(x[3]) for x in answers], bool(answers[1][5]["goal"]), answers[1][2]

    assert shot(0)[0][:2] == [False, True] and shot(0)[1:] == (True, approx(5 - 1.88 * 2 / 85.91))
    assert shot(8)[:2] == ([False, False, True], False)
    assert repeated(placed((40, 0), (50, 7.01), (2, 0)), 3, TURN)[-1][0].ball.velocity[0] < 0


def test_score_goals_features_and_shaping_are_in_proximity_units():
    first, second = repeated(placed((20, 0), (22.3, 0)), 2, DASH, 100)
    assert (first[2], second[2]) == (0, approx(1 + 0.84 * 2 / 85.91))
    seen = np.array(second[1])
    assert seen.shape == (59,) and seen[[0, 9, 12, 50, 58]].tolist() == [1, -1, 1, 1, 1]
    assert seen[4] == approx(2 * 0.336 / 0.46 - 1, abs=1e-5)
    assert seen[13:16] == approx([0, 1, 1 - 2 * (52.5 - 21.44) / 85.91], abs=1e-5)
    assert seen[[46, 48, 53]] == approx(1 - 2 * np.array([21.44 / 57.75, 34 / 71.4, 0.86 / 85.91]))


@slow
def test_a_script_scores_goals():
    def script(seen):
        ball, net = (jnp.rad2deg(jnp.arctan2(seen[at], seen[at + 1])) for at in (51, 13))
        kind = jnp.where(seen[12] > 0, KICK, jnp.where(jnp.abs(ball) > 15, TURN, DASH))
        power = jnp.where(seen[15] > 0.5, 100, 45)
        return kind, jnp.array([100.0, 0]), ball[None], jnp.array([power, net])

    returns, lengths, info = play(score_goal.ScoreGoal(), script, 100, 500)
    assert info["goal"].mean() > 0.95 and 60 < lengths.mean() < 110
    assert 9 < returns[info["goal"]].mean() < 10.5


@pytest.mark.parametrize(
    ("kind", "power", "advance", "ticks", "over"),
    [(0, 3, 29.592, 20, False), (1, 100, 43.921, 125, True), (2, 200, 85.517, 84, True)],
)
def test_platforms_first_moves_have_their_worked_values(kind, power, advance, ticks, over):
    env, power = platform.Platform(noise=False), np.float32([power])
    _, _, reward, ended, _, info = env.step(env.reset(KEY)[0], (kind, (power,) * 3), KEY)
    assert (1035 * reward, info["ticks"], ended) == (approx(advance, abs=2e-3), ticks, over)


@slow
def test_a_script_finishes_platform():
    def script(seen):
        """Hop over the enemy from a platform's start, run to its end, and hop the gap."""
        x, is_last = 1055 * seen[0] - 20 - 1035 * seen[7], seen[5] == 0
        hops = ((x < 70) | (275 * seen[4] - x < 55)) & ~is_last
        return 1 * hops, (jnp.array([30.0]), jnp.array([660.0]), jnp.zeros(1))

    returns, _, info = play(platform.Platform(), script, 50, 200)
    assert info["success"].mean() > 0.5 and returns[info["success"]] == approx(1)


def test_goal_starts_with_the_keeper_on_the_line_to_the_goal_and_charges_a_miss_by_distance():
    env = goal.Goal(noise=False)
    state, seen = jax.device_get(env.reset(KEY))
    assert seen[5] == approx(14.5) and seen[6] == approx(seen[1] * 5.5 / 20, abs=1e-5)
    assert seen[16] == approx(0, abs=1e-3)
    step, shots = jax.jit(env.step), (np.zeros(1, np.float32),) * 2
    saved = jax.device_get(step(state, (1, (np.zeros(2, np.float32), *shots)), KEY))
    assert saved[3] and saved[2] == approx(saved[0].position[2, 0] - 20, abs=1e-4)
    # The ball is aimed from the striker, so it ends up as far past the spot as it was ahead.
    spot = np.float32([5, 0.8 * seen[1]])
    passed = step(state, (0, (spot, *shots)), KEY)
    assert not passed[3] and np.linalg.norm(passed[1][10:12] - spot) < 1.7


@slow
def test_a_script_beats_the_keeper():
    def script(seen):
        """A hard kick through a point inside the near post."""
        aim = 5 * jnp.sign(seen[11]) - seen[11]
        spot = jnp.array([40, seen[1] + aim * (40 - seen[0]) / (20 - seen[10])])
        return 0, (jnp.clip(spot, -15, 40), jnp.zeros(1), jnp.zeros(1))

    returns, _, info = play(goal.Goal(), script, 100, 100)
    assert info["goal"].mean() > 0.5 and set(returns[info["goal"]].tolist()) == {50}
