"""Stepping a compiled twin beside its original, which may have been edited or given arguments."""

from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np
from jaxtyping import PyTree

from rollick.maths.keys import key_from
from rollick.tasks import classic, particles, slime
from rollick.tasks.interface import JaxEnv

STEPS = 128
TOLERANCE = 2e-3  # for float32 beside float64


class StepResult(NamedTuple):
    observation: PyTree
    reward: PyTree
    terminated: PyTree


def matches(twin: JaxEnv, real: gymnasium.Env) -> bool:
    """Return True if the twin answers as the original does in each state of some random play."""
    if real.spec and (real.spec.kwargs or real.spec.additional_wrappers):
        return False
    try:
        states, actions, expected = jax.tree.map(lambda *x: np.stack(x), *_random_play(twin, real))
        if isinstance(twin, classic.Twin) and not _starts_alike(twin, real):
            return False
        step = jax.vmap(lambda state, action: twin.step(state, action, key_from())[1:4])
        answer = StepResult(*jax.jit(step)(states, actions))
        if isinstance(answer.observation, dict):
            seen = {agent: answer.observation[agent] for agent in expected.observation}
            answer = answer._replace(observation=seen)
        agreement = jax.tree.map(_are_close, answer, expected)
    except (AttributeError, LookupError, TypeError, ValueError):
        # Its state or its answers have another form than the twin's.
        return False
    return all(jax.tree.leaves(agreement))


def _are_close(ours: jax.Array, theirs: np.ndarray) -> bool:
    return ours.shape == theirs.shape and np.allclose(ours, theirs, TOLERANCE, TOLERANCE)


def _random_play(twin: JaxEnv, real: gymnasium.Env) -> list[tuple[PyTree, PyTree, StepResult]]:
    random, steps = np.random.default_rng(0), []
    real.action_space.seed(0)
    real.reset(seed=0)
    for _ in range(STEPS):
        if isinstance(twin, classic.Twin):
            # Random play alone would seldom reach the walls and the goal.
            real.reset()
            real.unwrapped.state = random.uniform(*twin.extent)  # type: ignore[attr-defined]
        state, action = state_of(twin, real.unwrapped), real.action_space.sample()
        observation, reward, terminated, truncated, _ = real.step(action)
        paid = dict(reward) if isinstance(reward, dict) else reward
        steps.append((state, action, StepResult(observation, paid, terminated)))
        if terminated or truncated:
            real.reset()
    return steps


def _starts_alike(twin: classic.Twin, real: gymnasium.Env) -> bool:
    starts = []
    for _ in range(STEPS):
        real.reset()
        starts.append(state_of(twin, real.unwrapped))
    extremes = np.array([np.min(starts, 0), np.max(starts, 0)])
    return bool((np.abs(extremes - twin.start) <= 0.1 * np.ptp(twin.start, 0) + 1e-6).all())


def state_of(twin: JaxEnv, real: Any) -> PyTree:
    """Copy the state of the unwrapped original into the twin's form."""
    if isinstance(twin, classic.Twin):
        return np.array(real.state, float)
    if isinstance(twin, particles.Particles):
        agents, landmarks = real.world.agents, real.world.landmarks
        parts: tuple[Any, ...] = (
            np.array([agent.state.p_pos for agent in agents]),
            np.array([agent.state.p_vel for agent in agents]),
            np.array([landmark.state.p_pos for landmark in landmarks]),
            landmarks.index(getattr(agents[0], "goal_a", landmarks[0])),
        )
        return particles.World(*parts)
    if isinstance(twin, slime.SlimeDuelTwin):
        return _slime_game(real.env)
    return _slime_game(real), np.array(real.policy.outputState, float)


def _slime_game(real: Any) -> slime.SlimeGame:
    players, ball = (real.game.agent_right, real.game.agent_left), real.game.ball
    flight: Any = np.array([[ball.x, ball.y], [ball.vx, ball.vy]], float)
    parts: tuple[Any, ...] = (
        np.array([[each.dir * each.x, each.y] for each in players], float),
        np.array([[each.dir * each.vx, each.vy] for each in players], float),
        slime.Ball(flight[0], flight[1], real.game.delayScreen.life),
        np.array([each.life for each in players], np.int32),
        np.array([each.getObservation() for each in players], float),
        real.t,
    )
    return slime.SlimeGame(*parts)
