"""Exploration: noise for continuous actions, and random legal moves for discrete ones."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from rollick.core import Actions, Continuous, MixedActions, Parameterised
from rollick.maths.distributions import Categorical
from rollick.maths.parameterised import demote


def ornstein_uhlenbeck(
    state: Float[Array, "*batch"], draw: Float[Array, "*batch"], theta: float
) -> Float[Array, "*batch"]:
    """Take a step of the process with mean 0 and sigma 1. At theta 1 it is white Gaussian noise."""
    return (1 - theta) * state + draw


def smoothed(
    action: Float[Array, "*batch"], draw: Float[Array, "*batch"], scale: float, limit: float
) -> Float[Array, "*batch"]:
    """Add clipped noise to TD3's target action, and keep the result in bounds."""
    return jnp.clip(action + jnp.clip(scale * draw, -limit, limit), -1, 1)


def uniform_action(
    actions: Actions, num_envs: int, mask: Bool[Array, "env option"] | None, key: Array
) -> Array:
    if isinstance(actions, MixedActions):
        keys, parts = jax.random.split(key, len(actions.parts)), []
        for part, (_, start), own_key in zip(actions.parts, actions.starts, keys, strict=True):
            own = None if mask is None else mask[:, start : start + part.size]
            parts.append(uniform_action(part, num_envs, own, own_key))
        return jnp.concatenate(parts, -1, jnp.float32)
    if isinstance(actions, Parameterised):
        draws = uniform_action(Continuous(actions.columns), num_envs, None, key)
        return draws.at[:, : actions.size].set(demote(draws[:, : actions.size], mask))
    if isinstance(actions, Continuous):
        return jax.random.uniform(key, (num_envs, actions.size), minval=-1, maxval=1)
    return Categorical.of(jnp.zeros((num_envs, actions.size)), actions.sizes, mask).sample(key)


def best_legal(
    values: Float[Array, "*batch option"],
    mask: Bool[Array, "*batch option"] | None,
    branches: tuple[int, ...] | None = None,
) -> Int[Array, "*batch choice"]:
    """Choose the best legal option, or with `branches` one for each choice of these sizes."""
    legal = values if mask is None else jnp.where(mask, values, -jnp.inf)
    if branches is None:
        return legal.argmax(-1, keepdims=True)
    parts = jnp.split(legal, np.cumsum(branches)[:-1], -1)
    return jnp.stack([part.argmax(-1) for part in parts], -1)


def epsilon_greedy(
    values: Float[Array, "env option"],
    mask: Bool[Array, "env option"] | None,
    epsilon: Array | float,
    key: Array,
    branches: tuple[int, ...] | None = None,
) -> Int[Array, "env choice"]:
    """With chance epsilon, swap the values for random ones, whose best is a uniform legal move.

    Each branch tosses its own coin, so that one is tried while the others play their best.
    """
    (num_envs, options), choices = values.shape, len(branches) if branches else 1
    draws = jax.random.uniform(key, (num_envs, choices + options))
    coins = draws[:, :choices] < epsilon
    coins = jnp.repeat(coins, np.array(branches), -1) if branches else coins
    return best_legal(jnp.where(coins, draws[:, choices:], values), mask, branches)
