"""The built-in tasks for teams."""

import jax
import numpy as np
import pytest
from helpers import cases
from pettingzoo.test import parallel_api_test
from pytest import approx

import rollick
from rollick import tasks
from rollick.core import STATE
from rollick.tasks import particles, tennis
from rollick.tasks.twins import twin_of

SPREAD, ADVERSARY = "mpe/simple_spread-v4", "mpe2.simple_adversary_v3:parallel_env"


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        (SPREAD, {}),
        (SPREAD, {"N": 5, "continuous_actions": True, "local_ratio": 0.2, "max_cycles": 35}),
        (ADVERSARY, {}),
    ],
)
def test_a_twin_steps_as_mpe2_does(name, arguments):
    real, twin = rollick.make(name, arguments), twin_of(name, arguments, None)
    step, world = jax.jit(lambda *given: twin.step(*given, None)[1:3]), real.unwrapped.world
    assert twin.state_space == real.state_space
    for seed, agent in enumerate(real.possible_agents):
        assert twin.observation_space[agent] == real.observation_space(agent)
        assert twin.action_space[agent] == real.action_space(agent)
        real.action_space(agent).seed(seed)
    for seed in range(8):
        real.reset(seed=seed)
        goal, length = getattr(world.agents[0], "goal_a", world.landmarks[0]), 0
        while real.agents:
            state = particles.World(
                np.float32([agent.state.p_pos for agent in world.agents]),
                np.float32([agent.state.p_vel for agent in world.agents]),
                np.float32([landmark.state.p_pos for landmark in world.landmarks]),
                world.landmarks.index(goal),
            )
            actions = {agent: real.action_space(agent).sample() for agent in real.agents}
            (ours, our_rewards), (theirs, rewards, *_) = step(state, actions), real.step(actions)
            for agent, observation in (theirs | {STATE: real.state()}).items():
                assert ours[agent] == approx(observation, abs=1e-4)
            assert jax.tree.map(float, our_rewards) == approx(dict(rewards), abs=1e-4)
            length += 1
        assert length == twin.max_episode_steps


def test_an_argument_that_the_twin_lacks_leaves_the_real_environment_in_use():
    assert twin_of(SPREAD, {"radius": 0.5}, None) is None


@pytest.mark.parametrize("name", cases(tasks.TEAMS, ["rollick/Deception-v0"]))
def test_a_task_is_an_ordinary_pettingzoo_environment_that_renders(name):
    env = rollick.make(name, render_mode="rgb_array")
    parallel_api_test(env, num_cycles=30)
    env.reset(seed=0)
    picture = env.render()
    assert picture.dtype == np.uint8 and len(np.unique(picture.reshape(-1, 3), axis=0)) > 3


def rally(choose, seed):
    env, total = tennis.Tennis(), np.zeros(2)
    step = jax.jit(lambda state, action: env.step(state, action, None)[:4])
    state, seen = env.reset(jax.random.key(seed))
    for _ in range(300):
        state, seen, rewards, over = step(state, {x: choose(np.array(seen[x])) for x in seen})
        total += [rewards[player] for player in tennis.PLAYERS]
        if over:
            break
    return total, state[0]


def test_in_tennis_a_ball_that_lands_costs_that_sides_player():
    total, court = rally(lambda seen: np.float32([-1, 0]), 0)
    assert total.tolist() == approx([-0.01, 0] if court.ball[0] < 0 else [0, -0.01])
    assert court.rackets[:, 0] == approx(np.full(2, tennis.REACH[0] - tennis.WALL))


def test_a_script_keeps_a_tennis_rally_going():
    def meet_the_ball(seen):
        x, _, _, _, ball_x, ball_y, ball_speed, ball_rise = seen[-8:]
        landing = (ball_rise + np.sqrt(max(ball_rise**2 + 19.6 * (ball_y + 0.6), 0))) / 9.8
        wanted = ball_x + ball_speed * landing - 0.5
        wanted = wanted if wanted < 0 else -7
        jump = ball_x < 0 and ball_rise < 0 and landing < 0.2
        return np.float32([np.clip((wanted - x) / 3, -1, 1), jump])

    assert max(rally(meet_the_ball, seed)[0].max() for seed in range(3)) >= 0.5
