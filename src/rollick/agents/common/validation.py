"""Cross-validation as learning goes on, so that more updates never fit the noise of a small log."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from rollick.core import Batch
from rollick.maths.counting import Clock
from rollick.networks.optimiser import Optimiser, Trainable

Model = TypeVar("Model")

CHECK_EVERY = 50  # updates


def is_held_out(slot: Array, members: int) -> Bool[Array, "member batch"]:
    """Flag the one member that never learns from each step. A hash deals steps out evenly."""
    fold = (slot.astype(jnp.uint32) * jnp.uint32(0x9E3779B1) >> 16) % members
    return fold == jnp.arange(members)[:, None]


class Validated(NamedTuple, Generic[Model]):
    """This trains an ensemble, and keeps the weights that did best on the steps held out."""

    online: Trainable[Model]
    average: Model  # of the recent weights, which has less of the updates' noise
    best: Model
    lead: Array  # by how much the average has beaten the best since the last check

    @staticmethod
    def start(model: Model, optimiser: Optimiser) -> "Validated[Model]":
        # Each needs arrays of its own, since an array can be donated only once.
        average, best = (jax.tree.map(jnp.copy, model) for _ in range(2))
        return Validated(optimiser.start(model), average, best, jnp.float32(0))

    def learn(
        self,
        losses: Callable[[Model], Float[Array, "member batch"]],
        batch: Batch,
        tau: float,
        clock: Clock,
        penalty: Callable[[Model], Array | float] = lambda model: 0.0,
    ) -> tuple["Validated[Model]", Float[Array, " batch"]]:
        """Take one update. Also give each step's loss under the best member that never saw it."""
        assert batch.slot is not None
        to_beat = losses(self.best)
        held_out = is_held_out(batch.slot, len(to_beat))

        def loss(model: Model) -> tuple[Array, None]:
            return jnp.mean(batch.weight * ~held_out * losses(model)) + penalty(model), None

        online = self.online.minimise(loss, clock)[0]
        average = optax.incremental_update(online.model, self.average, tau)
        lead = self.lead + jnp.sum(batch.weight * held_out * (to_beat - losses(average)))
        is_due = clock.updates.completes(CHECK_EVERY)
        best = jax.lax.cond(is_due & (lead > 0), lambda: average, lambda: self.best)
        return Validated(online, average, best, lead * ~is_due), (held_out * to_beat).sum(0)
