"""Gymnasium-Robotics' goal interface, as hindsight needs it."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import VectorEnv
from jaxtyping import Array
from numpy.typing import ArrayLike

from rollick import importing
from rollick.core import Goals
from rollick.envs.info import info_of
from rollick.envs.options import EnvOptions
from rollick.errors import Refused, flag
from rollick.spaces.codec import SpaceCodec
from rollick.tasks import is_jax_env

LEAVES = "achieved_goal", "desired_goal"
METHOD = "compute_reward(achieved_goal, desired_goal, info)"
# Each would come between compute_reward and the rewards or goals that replay holds.
RESHAPING = "reward_function", "reward_clip", "action_repeat", "end_on_life_loss", "codes"


def goals_of(env: Any, codec: SpaceCodec, options: EnvOptions, label: str) -> Goals:
    if changed := options.changed(RESHAPING):
        raise Refused(f"Hindsight pays by compute_reward, so it cannot go with {flag(changed[0])}.")
    space: Any = info_of(env).observation_space
    places, start = {}, 0
    for leaf in codec.observations.leaves:
        if leaf.width:
            places[leaf.path] = start, (start := start + leaf.width)
    owner = getattr(env.unwrapped, "envs", [env])[0] if isinstance(env, VectorEnv) else env
    reward, terminated = _method(owner, "compute_reward"), _method(owner, "compute_terminated")
    achieved, desired = (places.get((name,)) for name in LEAVES)
    if not (reward and achieved and desired and len({space[x].shape for x in LEAVES}) == 1):
        raise Refused(
            f"Hindsight needs a Dict observation whose {' and '.join(LEAVES)} are like arrays, and "
            f"a method {METHOD}. {label} has the observation {space}, and "
            f"{'that' if reward else 'no such'} method."
        )
    goal = space[LEAVES[0]]
    goal.seed(0)
    first, second = goal.sample(), goal.sample()
    examples = np.array([first, first, second]), np.array([first, second, first])
    if is_jax_env(env):
        reward, terminated = (
            x and jax.vmap(lambda *pair, x=x: x(*pair, {})) for x in (reward, terminated)
        )
    else:
        reward, terminated = (x and _make_batched(x, examples) for x in (reward, terminated))

    def judge(xp: ModuleType, *arrays: Array) -> tuple[Array, Array, Array]:
        shape = arrays[0].shape[:-1]
        got, new, old = (xp.asarray(x).reshape(-1, *goal.shape) for x in arrays)
        if xp is np:
            got, new, old = (x.astype(goal.dtype) for x in (got, new, old))
        ends = [terminated(got, x) if terminated else xp.zeros(len(got)) for x in (new, old)]
        paid = reward(got, new).astype(np.float32).reshape(shape)
        return paid, ends[0].astype(bool).reshape(shape), ends[1].astype(bool).reshape(shape)

    def traced(*arrays: Array) -> tuple[Array, Array, Array]:
        if is_jax_env(env):
            return judge(jax.numpy, *arrays)
        forms = tuple(
            jax.ShapeDtypeStruct(arrays[0].shape[:-1], x) for x in (np.float32, bool, bool)
        )
        return jax.pure_callback(lambda *given: judge(np, *given), forms, *arrays)

    prize = float(np.float32(reward(*examples)[0]))
    return Goals(achieved, desired, traced, prize, terminated is not None)


def _method(env: gymnasium.Env, name: str) -> Any:
    if hasattr(env, "has_wrapper_attr") and env.has_wrapper_attr(name):
        return env.get_wrapper_attr(name)
    return getattr(env, name, None)


def _make_batched(
    method: Callable[..., ArrayLike], examples: tuple[np.ndarray, np.ndarray]
) -> Callable[..., np.ndarray]:
    """Call the method on whole batches if it answers them rightly, or else a goal at a time."""

    def singly(achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        pairs = zip(achieved, desired, strict=True)
        return np.array([method(*pair, {}) for pair in pairs]).reshape(len(achieved))

    def at_once(achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return np.broadcast_to(method(achieved, desired, np.full(len(achieved), {})), len(achieved))

    try:
        expected = singly(*examples)
    except Exception as error:
        what = f"{method.__name__} failed on two goals and an empty info, as hindsight calls it"
        raise Refused(str(importing.user_failure(what, error))) from error
    try:
        return at_once if np.allclose(at_once(*examples), expected) else singly
    except (ValueError, TypeError, LookupError, AttributeError):
        return singly
