"""Whether a log shows what a player's actions lead to, judged by a model of the logger."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # which loads each of its parts at first use
from jaxtyping import Array

from rollick.evaluation.fitted_q import Sizes, taken, trained
from rollick.evaluation.logged_steps import LoggedSteps, Values, inputs
from rollick.maths.distributions import Categorical
from rollick.networks.layers import MLP, Architecture

LAYERS = Architecture((64, 64), "relu", "fan-in", layer_norm=False)
HELD_OUT = 8192  # steps, or a fifth of them
RARE = 0.02  # of the chance of the logger's usual action
STEADY = 0.05  # of an amount's deviation, left unexplained by the state


class Support(NamedTuple):
    stray: float  # the share of states in which the logger all but never acts as the player does
    has_varied: bool  # whether the logger acted in different ways in like states


@functools.partial(jax.jit, static_argnums=(2, 3))
def _predictions(
    data: tuple[Values, Values], asked: Values, sizes: Sizes, updates: int, key: Array
) -> tuple[Array, Array | None]:
    """The logger's mean action in the states `asked`, and its options' log-probabilities."""
    columns = data[1].amounts.shape[1]

    def predicted(mlp: MLP, seen: Values) -> tuple[Array, Categorical | None]:
        means, logits = jnp.split(mlp(inputs(seen, sizes[0])), [columns], 1)
        return means, Categorical.of(logits, sizes[1], None) if sizes[1] else None

    def loss(mlp: MLP, _: MLP, batch: tuple[Values, Values]) -> Array:
        means, options = predicted(mlp, batch[0])
        surprise = -options.log_probability(batch[1].options).mean() if options else 0
        return jnp.sqrt(((means - batch[1].amounts) ** 2).mean(0) + 1e-8).sum() + surprise

    mlp = MLP.create(inputs(asked, sizes[0]).shape[1], columns + sum(sizes[1]), LAYERS, key)
    means, options = predicted(trained(mlp, loss, data, updates, key), asked)
    return means, options.log_probabilities if options else None


def support_of(data: LoggedSteps, updates: int, random: np.random.Generator, key: Array) -> Support:
    steps, sizes = data.steps, (data.observations.sizes, data.actions.sizes)
    order = random.permutation(len(steps.reward))
    test, rest = np.split(order, [min(HELD_OUT, len(order) // 5)])
    seen, logged, chosen = taken((steps.seen, steps.logged, steps.chosen), test)
    fitted_to = taken((steps.seen, steps.logged), rest)
    means, log_chances = jax.device_get(_predictions(fitted_to, seen, sizes, updates, key))
    noise = np.sqrt(((logged.amounts - means) ** 2).mean(0))
    has_varied, is_rare = noise > STEADY, np.zeros(len(test), bool)
    is_amount = np.array([options is None for options in data.actions.options])
    if is_amount.any():
        squares = (((chosen.amounts - means) / np.maximum(noise, STEADY))[:, is_amount] ** 2).sum(1)
        is_rare |= scipy.special.chdtrc(is_amount.sum(), squares) < RARE / 2
    if log_chances is not None:
        chances = np.exp(log_chances)
        theirs, own = (
            np.take_along_axis(chances, x.options[..., None], -1)[..., 0] * (x.options >= 0)
            for x in (logged, chosen)
        )
        is_rare |= (own < RARE * chances.max(-1)).any(1)
        # A rule's model errs only near its edges, where it is unsure, so it is never surprised.
        has_varied[~is_amount] &= (theirs.mean(0) < 0.9) | ((theirs < 0.1).mean(0) > 0.003)
    return Support(float(is_rare.mean()), bool(has_varied.any()))
