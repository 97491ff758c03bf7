"""This module holds Adam, with clipping, weight decay and a schedule, and target networks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from rollick.maths.counting import Clock
from rollick.schedules import Schedule

Model = TypeVar("Model")
Extra = TypeVar("Extra")

# Arrays of up to this many entries share one vector, since each costs more to visit than to update.
SMALL = 8192
MOST_CALLS = 2**23  # that float32 counts exactly


@dataclass(frozen=True)
class Optimiser:
    learning_rate: Schedule
    adam_betas: tuple[float, float] = (0.9, 0.999)
    adam_epsilon: float = 1e-8
    weight_decay: float = 0.0
    max_grad_norm: float | None = None
    max_grad_value: float | None = None

    @property
    def adam(self) -> optax.GradientTransformation:
        return optax.scale_by_adam(*self.adam_betas, eps=self.adam_epsilon)

    def start(self, model: Model) -> "Trainable[Model]":
        return Trainable(model, self.adam.init(_fuse(learned_part(model))[0]), self)

    def clipped(self, gradient: Model) -> Model:
        if (limit := self.max_grad_value) is not None:
            gradient = jax.tree.map(lambda x: jnp.clip(x, -limit, limit), gradient)
        if self.max_grad_norm is not None:
            shrink = self.max_grad_norm / jnp.maximum(optax.tree.norm(gradient), self.max_grad_norm)
            gradient = optax.tree.scale(shrink, gradient)
        return gradient


class Statistics(eqx.Module):
    """These arrays are measured, and not learned. Their gradient stands for their change."""

    values: tuple[Array, ...]
    calls: Array  # seeds dropout; in a change, how many calls it is the sum of

    @staticmethod
    def starting(values: tuple[Array, ...], key: Array) -> "Statistics":
        return Statistics(values, jnp.floor(jax.random.uniform(key) * MOST_CALLS))

    def after(self, change: "Statistics") -> "Statistics":
        def moved(old: Array, by: Array) -> Array:
            # Transposed, so that the members of a team lie along the last axis, as in `calls`.
            return old + (by.T / jnp.maximum(change.calls, 1)).T

        values = jax.tree.map(moved, self.values, change.values)
        return Statistics(values, (self.calls + 1) % MOST_CALLS)


def _is_measured(node: object) -> bool:
    return isinstance(node, Statistics)


def learned_part(model: Model) -> Model:
    """Return the model with None in place of its `Statistics`."""
    return eqx.filter(model, _is_measured, inverse=True, is_leaf=_is_measured)


class Trainable(eqx.Module, Generic[Model]):
    """A trainable holds a model together with its optimiser's state."""

    model: Model
    adam: optax.OptState
    optimiser: Optimiser = eqx.field(static=True)
    # A user's term, which is added to every loss. It is here only for the length of an update.
    extra_loss: Callable[[Model], Array] | None = eqx.field(static=True, default=None)

    def minimise(
        self, loss: Callable[[Model], tuple[Array, Extra]], clock: Clock
    ) -> tuple["Trainable[Model]", Array, Extra]:
        """Take one step down `loss`, which gives its value and anything else worth keeping."""
        (value, extra), gradient = jax.value_and_grad(loss, has_aux=True)(self.model)
        return self.descend(gradient, clock), value, extra

    def descend(self, gradient: Model, clock: Clock) -> "Trainable[Model]":
        optimiser = self.optimiser
        if self.extra_loss:
            gradient = optax.tree.add(gradient, jax.grad(self.extra_loss)(self.model))
        fused, unfuse = _fuse(learned_part(gradient))
        fused, adam = optimiser.adam.update(optimiser.clipped(fused), self.adam)
        direction = unfuse(fused)
        if optimiser.weight_decay:
            direction = optax.tree.add_scale(
                direction, optimiser.weight_decay, learned_part(self.model)
            )
        rate = clock.read(optimiser.learning_rate)

        def moved(old: PyTree, change: PyTree, direction: Array) -> Array | Statistics:
            return old.after(change) if _is_measured(old) else old - rate * direction

        model = jax.tree.map(moved, self.model, gradient, direction, is_leaf=_is_measured)
        return Trainable(model, adam, optimiser, self.extra_loss)


def _fuse(model: Model) -> tuple[list[PyTree], Callable[[list[PyTree]], Model]]:
    """Join the small arrays in one vector, leave the large ones, and give the way back."""
    small, large = eqx.partition(model, lambda leaf: leaf.size <= SMALL)
    vector, unravel = ravel_pytree(small)
    return [vector, large], lambda fused: eqx.combine(unravel(fused[0]), fused[1])


class Target(eqx.Module, Generic[Model]):
    """A target network moves the fraction `tau` toward a model every `period` updates."""

    model: Model
    waited: Array  # updates since it last moved; the remainder is kept, so periods do not drift
    tau: float = eqx.field(static=True)
    period: float = eqx.field(static=True)

    def following(self, online: Model, updates: int = 1) -> "Target[Model]":
        def moved() -> Model:
            return (
                online if self.tau == 1 else optax.incremental_update(online, self.model, self.tau)
            )

        if self.period <= updates:
            return Target(moved(), self.waited, self.tau, self.period)
        waited = self.waited + updates
        due = waited >= self.period - 1e-3
        model = jax.lax.cond(due, moved, lambda: self.model)
        return Target(model, waited - due * self.period, self.tau, self.period)


def once_in(period: int, clock: Clock, change: Callable[[Model], Model], old: Model) -> Model:
    """Apply `change` at every `period`-th update.

    The others skip it whole, because even a zero gradient moves weights by Adam's momentum.
    """
    if period == 1:
        return change(old)
    return jax.lax.cond(clock.updates.completes(period), change, lambda old: old, old)
