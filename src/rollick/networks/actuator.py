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


@dataclass(frozen=True)
class Actuator:
    actions: Actions

    @property
    def width(self) -> int:
        """Count the inputs that each frame gains."""
        return 1 + _count_inputs(self.actions)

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
        return chosen

    def inputs(self, stack: Frame) -> list[Array]:
        """Return what a network is shown of each frame's action, which is zeros for none."""
        assert stack.action is not None
        has_acted, action = stack.action[..., :1], stack.action[..., 1:]
        return [has_acted, *(has_acted * x for x in _as_inputs(self.actions, action))]


def _count_inputs(actions: Actions) -> int:
    action = jax.ShapeDtypeStruct((actions.columns,), np.float32)
    return sum(x.size for x in jax.eval_shape(lambda x: _as_inputs(actions, x), action))


def _as_inputs(actions: Actions, action: Array) -> list[Array]:
    """Give numbers as they are, a quantity as a number in [-1, 1], and any other choice one-hot."""
    if isinstance(actions, MixedActions):
        own = jnp.split(action, [column for column, _ in actions.starts[1:]], -1)
        return [x for pair in zip(actions.parts, own, strict=True) for x in _as_inputs(*pair)]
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
