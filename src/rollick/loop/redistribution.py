"""Learning from rewards that are paid late, as if each step had been paid its share at once.

A stretch is the steps up to a payment, or up to an episode's end. A model of one step's reward is
fitted so that it adds up to each stretch's payment, and the agent learns from that model's rewards.
This is return decomposition (Arjona-Medina et al. 2019, "RUDDER"), with a model of single steps.

A buffer stores what the model reads, and steps are priced when they are sampled. So replay always
has the latest model's rewards.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.agents.base import Experience
from rollick.core import Frame, Spec, Timestep, Transition
from rollick.errors import Refused
from rollick.loop.extension import Extension
from rollick.loop.state import RunState
from rollick.maths.decomposition import Fit, features_of, fit_ridge
from rollick.maths.moments import Moments
from rollick.maths.trees import where_env
from rollick.networks.actuator import as_inputs

MOST_INPUTS = 256
# The inputs' scale is measured in the first steps, and must then stay as it is.
OPENING_STEPS, OPENING_ROUNDS = 400, 50
REMEMBERED = 2000  # stretches, by which an old one's weight has fallen to a third
GROWTH = 0.05  # of the stretches that it knows, after which the model is fitted again
IS_READ, PAID, INPUTS = 0, 1, 2  # the places of a step's tags


class RedistributionState(NamedTuple):
    scale: Moments
    sums: Float[Array, "env column"]  # of each stretch so far: its features, and last its reward
    is_whole: Array  # [env] false for a stretch that began in the opening
    products: Float[Array, "column column"]  # of the finished stretches' means
    unfitted: Array  # how many of those are newer than the fit
    fit: Fit


@dataclass(frozen=True)
class Redistribution(Extension[RedistributionState]):
    name = "redistribution"

    spec: Spec
    category_sizes: tuple[int, ...]

    def init(self, run: RunState) -> RedistributionState:
        no = jnp.zeros(self.spec.num_envs, bool)
        inputs = self._read(run.observer.frame, run.decision.action, no)
        if (size := inputs.shape[1]) > MOST_INPUTS:
            raise Refused(
                f"--redistribute reads up to {MOST_INPUTS} numbers of an observation and an "
                f"action, and these have {size:,}. Leave it out, or choose some with --observe."
            )
        columns, zero = features_of(inputs).shape[1] + 1, jnp.float32(0)
        return RedistributionState(
            scale=Moments.empty((size,)),
            sums=jnp.zeros((len(no), columns)),
            is_whole=no,
            products=jnp.zeros((columns, columns)),
            unfitted=zero,
            fit=Fit(jnp.zeros(columns - 1), zero),
        )

    def on_example(self, example: Transition[Frame]) -> Transition[Frame]:
        newest = jax.tree.map(lambda x: x[:, -1], example.next_observation)
        count, size = self._read(newest, example.action, example.terminated).shape
        return example._replace(tags=jnp.zeros((count, INPUTS + size)))

    def on_step(
        self,
        own: RedistributionState,
        run: RunState,
        timestep: Timestep,
        transition: Transition[Frame],
    ) -> tuple[RedistributionState, Transition[Frame]]:
        valid, paid = timestep.valid, timestep.reward
        inputs = self._read(timestep.next_frame, transition.action, timestep.terminated)
        opening = max(OPENING_STEPS, OPENING_ROUNDS * len(valid))
        is_open = own.scale.sample_count.roughly() < opening
        row = jnp.column_stack([_expand(own.scale, inputs), paid])
        sums = own.sums + valid[:, None] * row
        ends = valid & ((paid != 0) | timestep.terminated | timestep.truncated)
        is_counted = ends & own.is_whole
        means = is_counted[:, None] * sums / jnp.maximum(sums[:, :1], 1)
        products = (1 - 1 / REMEMBERED) ** is_counted.sum() * own.products + means.T @ means
        unfitted = own.unfitted + is_counted.sum()
        is_due = unfitted > GROWTH * products[0, 0]
        restarts = ends | timestep.first
        own = RedistributionState(
            scale=own.scale.including(inputs, valid & is_open),
            sums=where_env(restarts, jnp.zeros_like(sums), sums),
            is_whole=(own.is_whole | restarts) & ~is_open,
            products=products,
            unfitted=unfitted * ~is_due,
            fit=jax.lax.cond(is_due, fit_ridge, lambda _: own.fit, products),
        )
        return own, transition._replace(tags=jnp.column_stack([valid, paid, inputs]))

    def on_batch(
        self, own: RedistributionState, batch: Experience, reward_scale: Array | float
    ) -> Experience:
        """Replace what was paid, except in the steps of a log, which were never read."""
        tags, discounts = batch.tags_by_step
        shares = _expand(own.scale, tags[..., INPUTS:]) @ own.fit.weights
        changes = discounts * tags[..., IS_READ] * (shares - tags[..., PAID])
        return batch._replace(reward=batch.reward + changes.sum(-1))

    def on_interruption(self, own: RedistributionState) -> RedistributionState:
        return own._replace(sums=jnp.zeros_like(own.sums))

    def metrics(self, own: RedistributionState) -> dict[str, float]:
        return {"redistribution_error": float(own.fit.error) ** 0.5}

    def _read(self, frame: Frame, action: Array, terminated: Array) -> Float[Array, "env input"]:
        parts = [] if frame.numbers is None else [frame.numbers]
        for index, size in enumerate(self.category_sizes):
            assert frame.categories is not None
            parts.append(jax.nn.one_hot(frame.categories[:, index], size))
        return jnp.column_stack([*parts, *as_inputs(self.spec.actions, action), terminated])


def _expand(scale: Moments, inputs: Array) -> Array:
    return features_of(scale.standardise(inputs, 0.0))
