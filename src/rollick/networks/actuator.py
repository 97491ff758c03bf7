"""An actuator stands between the action that an agent chooses and the one that is taken.

To an algorithm it is a part of the environment, so each works with it unchanged. Buffers hold the
action that was chosen, and the next frame shows the one that was taken.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rollick.core import Actions, Choices, Frame, MixedActions, Parameterised
from rollick.errors import Refused


@dataclass(frozen=True)
class Actuator:
    actions: Actions
    correction: float | None = None  # the largest to a base's action, as a share of the range
    reach: tuple[float, ...] = ()  # how far each column may move in a step, if that is limited
    steps: tuple[int, ...] = ()  # from -1 to 1 of each such column, if it is rounded, or else 0

    @property
    def width(self) -> int:
        """Count the inputs that each frame gains."""
        return 1 + _count_inputs(self.actions) * (1 if self.correction is None else 2)

    def at_start(self, frame: Frame) -> Frame:
        """Return the frame as an episode's first, which no action led to."""
        count = len(jax.tree.leaves(frame)[0])
        return frame._replace(action=jnp.zeros((count, 1 + self.actions.columns), jnp.float32))

    def reached_by(self, action: Array, frame: Frame) -> Frame:
        """Return the frame with the action that led to it."""
        ones = jnp.ones((len(action), 1), jnp.float32)
        return frame._replace(action=jnp.concatenate([ones, action.astype(jnp.float32)], -1))

    def apply(self, chosen: Array, stack: Frame) -> Array:
        """Return the action to take, for one that was chosen on seeing this stack."""
        if self.correction is not None:
            if stack.base is None:
                raise Refused(
                    "This policy corrects a base controller, which runs only beside an "
                    "environment. Judge it there, with: rollick eval"
                )
            chosen = stack.base[:, -1] + 2 * self.correction * jnp.clip(chosen, -1, 1)
            chosen = jnp.clip(chosen, -1, 1)
        return self._limit_change(chosen, stack) if self.reach else chosen

    def _limit_change(self, wanted: Array, stack: Frame) -> Array:
        """Move toward the wanted action as far as is allowed. An episode's first one is free."""
        assert stack.action is not None
        has_acted, last = stack.action[:, -1, :1] > 0, stack.action[:, -1, 1:]
        reach, steps = np.array([self.reach, self.steps], np.float32)
        action = jnp.where(np.array(_flag_scaled(self.actions)), jnp.clip(wanted, -1, 1), wanted)
        if steps.any():
            # Rounding afterwards could lengthen a move. Halves round down, as in decoding.
            rounded = 2 * jnp.ceil((action + 1) / 2 * steps - 0.5) / np.maximum(steps, 1) - 1
            action = jnp.where(steps > 0, rounded, action)
        action = jnp.where(has_acted, jnp.clip(action, last - reach, last + reach), action)
        if stack.mask is not None:
            action = self._nearest_legal(action, last, stack.mask[:, -1])
        return action.astype(wanted.dtype)

    def _nearest_legal(self, action: Array, last: Array, mask: Array) -> Array:
        """Keep each choice legal, even where that takes a longer move than is allowed."""
        choices = self.actions.parts[0] if isinstance(self.actions, MixedActions) else self.actions
        assert isinstance(choices, Choices)
        columns = jnp.split(action, action.shape[1], -1)
        for n, legal in enumerate(jnp.split(mask, np.cumsum(choices.sizes), -1)[:-1]):
            options = np.arange(size := choices.sizes[n], dtype=np.float32)
            excess = jnp.maximum(jnp.abs(options - last[:, n : n + 1]) - self.reach[n], 0)
            distance = jnp.abs(options - columns[n])
            cost = jnp.where(distance == 0, 0, size * excess + distance)
            columns[n] = jnp.where(legal, -cost, -2.0 * size**2).argmax(-1)[:, None]
        return jnp.concatenate(columns, -1)

    def inputs(self, stack: Frame) -> list[Array]:
        """Return what a network is shown of each frame's action, zeros for none, and its base's."""
        assert stack.action is not None
        has_acted, action = stack.action[..., :1], stack.action[..., 1:]
        base = [] if stack.base is None else [stack.base]
        return [has_acted, *(has_acted * x for x in as_inputs(self.actions, action)), *base]


def _flag_scaled(actions: Actions) -> list[bool]:
    """Flag the columns that span -1 to 1. The others are the indices of choices."""
    if isinstance(actions, MixedActions):
        return [flag for part in actions.parts for flag in _flag_scaled(part)]
    return [not isinstance(actions, Choices)] * actions.columns


def _count_inputs(actions: Actions) -> int:
    action = jax.ShapeDtypeStruct((actions.columns,), np.float32)
    return sum(x.size for x in jax.eval_shape(lambda x: as_inputs(actions, x), action))


def as_inputs(actions: Actions, action: Array) -> list[Array]:
    """Give numbers as they are, a quantity as a number in [-1, 1], and any other choice one-hot."""
    if isinstance(actions, MixedActions):
        own = jnp.split(action, [column for column, _ in actions.starts[1:]], -1)
        return [x for pair in zip(actions.parts, own, strict=True) for x in as_inputs(*pair)]
    if isinstance(actions, Parameterised):
        chosen = jax.nn.one_hot(action[..., : actions.size].argmax(-1), actions.size)
        owners = np.repeat(np.eye(actions.size, dtype=np.float32), actions.sizes, 1)
        return [chosen, (chosen @ owners) * action[..., actions.size :]]
    if not isinstance(actions, Choices):
        return [action]
    columns = jnp.split(action, actions.columns, -1)
    ordered = actions.ordered or (False,) * actions.columns
    return [
        2 * x / (size - 1) - 1 if is_ordered else jax.nn.one_hot(x[..., 0].astype(int), size)
        for x, size, is_ordered in zip(columns, actions.sizes, ordered, strict=True)
    ]
