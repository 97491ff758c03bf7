"""Uniform actions in place of the agent's: during its warm-up, and then at its exploration rate."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rollick.agents.base import Agent
from rollick.core import Spec
from rollick.loop.extension import Extension, Turn
from rollick.loop.state import Purpose, RunState
from rollick.maths.keys import key_from
from rollick.maths.noise import uniform_action
from rollick.maths.trees import where_env


class Hold(NamedTuple):
    """A held action is kept as the key that draws it, so that it can follow a changing mask."""

    words: Array  # [env, 2]
    left: Array  # [env] steps for which it is still to be taken

    @staticmethod
    def none(num_envs: int) -> "Hold":
        return Hold(jnp.zeros((num_envs, 2), jnp.uint32), jnp.zeros(num_envs, jnp.int32))

    def after(self, first: Array, share: Array, longest: int, key: Array) -> "Hold":
        """Move a step on, and start as many new holds as make this `share` of all steps random.

        The logarithm of a hold's length is uniform, so short and long ones are both common.
        """
        lengths = np.arange(1, longest + 1)
        mean = float(lengths @ np.log1p(1 / lengths) / np.log(longest + 1))
        draw_key, words_key = jax.random.split(key)
        coin, size = jax.random.uniform(draw_key, (2, len(first)))
        left = jnp.where(first, 0, jnp.maximum(self.left - 1, 0))
        starts = (left == 0) & (coin * (share + mean * (1 - share)) < share)
        words = jax.random.bits(words_key, self.words.shape)
        return Hold(
            jnp.where(starts[:, None], words, self.words),
            jnp.where(starts, ((longest + 1) ** size).astype(jnp.int32), left),
        )

    def action(self, spec: Spec, mask: Array | None) -> Array:
        def one(words: Array, mask: Array | None) -> Array:
            own = None if mask is None else mask[None]
            return uniform_action(spec.actions, 1, own, key_from(words))[0]

        return jax.vmap(one)(self.words, mask)


def draw_random_flags(spec: Spec, rate: Array, key: Array) -> Array:
    """Draw which environments take a fresh random action at this step, as flags [env, 1]."""
    # Splitting a key gives what folding small numbers into it does, and a team's action splits it.
    own = jax.random.fold_in(key, 2**30 if spec.team else 1)
    return jax.random.uniform(own, (spec.num_envs, 1)) < rate


@dataclass(frozen=True)
class RandomActions(Extension[Hold | None]):
    name = "random_actions"

    agent: Agent
    spec: Spec

    def init(self, run: RunState) -> Hold | None:
        return Hold.none(self.spec.num_envs) if self.agent.longest_hold() > 1 else None

    def on_action(
        self, own: Hold | None, run: RunState, turn: Turn, action: Array
    ) -> tuple[Hold | None, Array]:
        spec, clock, mask = self.spec, run.clock, turn.observation.mask
        warm_up, rate = self.agent.warm_up(), self.agent.exploration_rate()
        if not (warm_up or rate):
            return own, action
        key, is_random = run.key(Purpose.WARM_UP, run.rounds), clock.steps.capped() < warm_up
        if own:
            share = jnp.where(is_random, 1.0, clock.read(rate))
            hold = own.after(turn.first, share, self.agent.longest_hold(), key)
            action = jnp.where(hold.left[:, None] > 0, hold.action(spec, mask), action)
            return where_env(turn.new, hold, own), action
        if rate:
            is_random |= draw_random_flags(spec, clock.read(rate), key)
        random = uniform_action(spec.actions, spec.num_envs, mask, key)
        return None, jnp.where(is_random, random, action)
