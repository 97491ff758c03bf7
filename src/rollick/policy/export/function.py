"""An exported policy is one pure function of named arrays, which also says if it has no action."""

import enum
import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from rollick.core import MASK
from rollick.maths.moments import Moments
from rollick.policy.export.inputs import (
    Input,
    by_name,
    codec_of,
    inputs_of,
    name_for,
    nest_observation,
    observed_mask,
)
from rollick.policy.graph import Arrays, Graph, Operation, trace
from rollick.policy.model import PolicyState
from rollick.policy.policy import About, Policy, contents_of
from rollick.spaces.actions import ActionLayout, ActionLeaf
from rollick.spaces.base_controller import encode_base
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.pointers import apply_pointer
from rollick.spaces.structure import Path
from rollick.spaces.teams import TeamActions


class Status(enum.IntEnum):
    OK = 0
    NOT_FINITE = 1  # an input is NaN or infinite
    OUTSIDE_SPACE = 2  # a whole number is out of its range, or is not whole
    OVERFLOW = 3  # the inputs were finite, and the network's result is not


@dataclass(frozen=True)
class PolicyFunction:
    """This is the greedy policy, from one raw observation to an action in the task's units."""

    inputs: dict[str, Input]  # with `state` last, if the policy remembers
    actions: tuple[str, ...]  # the names of the action's arrays, in the order of its space
    graph: Graph  # gives those, and `next_state` if it takes a `state`
    encoded: jax.ShapeDtypeStruct  # the action as the network gives it
    codec: SpaceCodec
    moments: Moments | None  # of the observed numbers, if they are normalised
    about: About

    @staticmethod
    def of(policy: Policy, mask: bool, most_items: int | None) -> "PolicyFunction":
        contents, codec = contents_of(policy), codec_of(policy, most_items)
        observations, actions = codec.observations, codec.actions
        inputs, repeat = inputs_of(policy, mask, most_items), contents.options.action_repeat
        shapes = actions.controls.shapes if actions.controls and contents.model.needs_base else {}
        bases = {name_for("base", at): Input(x, np.dtype(np.float32)) for at, x in shapes.items()}
        inputs |= bases

        def decide(given: Arrays, state: PolicyState | None) -> tuple[Array, PolicyState]:
            observation = nest_observation(observations, given)
            frame = observations.encode(observation, (1,), jnp)
            if isinstance(actions, ActionLayout) and contents.model.needs_base:
                frame = frame._replace(
                    base=encode_base(actions, [given[x] for x in bases], jnp)[None]
                )
            legal = observed_mask(observations, observation)
            legal = actions.split_mask(given[MASK], jnp) if MASK in given else legal
            if legal is not None and actions.takes_mask:
                frame = frame._replace(mask=actions.encode_mask_with_a_move(legal, (1,), jnp))
            return contents.act_or_hold(state, apply_pointer(codec, frame, jnp), None, repeat)

        # The state travels as one row of floats.
        action, blank = jax.eval_shape(decide, forms_of(inputs), None)
        if contents.model.remembers or repeat > 1:
            size = sum(x.size for x in jax.tree.leaves(blank))
            inputs["state"] = Input((size,), np.dtype(np.float32))
        names: list[str] = []

        def call(given: Arrays) -> Arrays:
            state = _unpack(given["state"], blank) if "state" in given else None
            action, state = decide(given, state)
            names[:] = outputs = decode_action(codec, action[0])
            if "state" in given:
                rows = [x.ravel().astype(np.float32) for x in jax.tree.leaves(state)]
                outputs["next_state"] = jnp.concatenate(rows)
            return outputs

        graph = trace(call, forms_of(inputs))
        encoded = jax.ShapeDtypeStruct(action.shape[1:], action.dtype)
        moments = contents.model.preprocessor.moments
        return PolicyFunction(inputs, tuple(names), graph, encoded, codec, moments, policy.about)

    def __call__(self, given: Arrays) -> tuple[Arrays, Array]:
        """Return the outputs and a `Status`. Whole numbers and flags may be given as floats."""
        is_sound: list[Array] = []

        def apply(operation: Operation, operands: list[Array]) -> object:
            if _hides_nan(operation):
                # Minus infinity is how a mask rules an option out.
                is_sound.append(operands[0] < np.inf)
            return operation.primitive.bind(*operands, **operation.params)

        typed = {name: given[name].astype(x.dtype) for name, x in forms_of(self.inputs).items()}
        outputs = self.graph.run(typed, apply)
        is_sound += [jnp.isfinite(x) for x in outputs.values() if _is_float(x.dtype)]
        is_finite, is_inside = [], []
        for name, form in self.inputs.items():
            value, is_padding = given[name], _find_padding(form, given)
            if _is_float(value.dtype):
                is_finite.append(jnp.isfinite(value) | is_padding)
            if form.span:
                is_inside.append(_is_inside(value, *form.span, given) | is_padding)
        status = jnp.where(_every(is_sound), Status.OK.value, Status.OVERFLOW.value)
        status = jnp.where(_every(is_inside), status, Status.OUTSIDE_SPACE.value)
        return outputs, jnp.where(_every(is_finite), status, Status.NOT_FINITE.value)

    @property
    def action_leaves(self) -> list[ActionLeaf]:
        actions = self.codec.actions
        layouts = actions.members if isinstance(actions, TeamActions) else [actions]
        return [leaf for layout in layouts for leaf in getattr(layout, "leaves", ())]


def forms_of(inputs: dict[str, Input], *batch: object) -> dict[str, jax.ShapeDtypeStruct]:
    """Return the inputs as JAX computes with them, which is in 32 bits."""
    return {
        name: jax.ShapeDtypeStruct((*batch, *x.shape), jax.dtypes.canonicalize_dtype(x.dtype))
        for name, x in inputs.items()
    }


def decode_action(codec: SpaceCodec, action: Array) -> Arrays:
    leaves = _leaves(codec.actions.decode_for_export(action, jnp), ())
    return by_name((name_for("action", path), jnp.asarray(x)) for path, x in leaves)


def _leaves(node: object, path: Path) -> Iterator[tuple[Path, object]]:
    """Yield the leaves in the order of the space. JAX's own walk would sort a dict's keys."""
    if not isinstance(node, dict | tuple):
        yield path, node
        return
    for key, part in node.items() if isinstance(node, dict) else enumerate(node):
        yield from _leaves(part, (*path, key))


def _unpack(row: Array, blank: PolicyState) -> PolicyState:
    forms, tree = jax.tree.flatten(blank)
    parts = jnp.split(row, np.cumsum([math.prod(form.shape) for form in forms])[:-1])
    pairs = zip(parts, forms, strict=True)
    return jax.tree.unflatten(tree, (x.reshape(form.shape).astype(form.dtype) for x, form in pairs))


def _is_float(dtype: np.dtype) -> bool:
    return jnp.issubdtype(dtype, jnp.floating)


def _hides_nan(operation: Operation) -> bool:
    """Return True if the operation makes a whole number of a float, as argmax does."""
    before, after = operation.forms[0].dtype, operation.forms[-1].dtype
    return _is_float(before) and jnp.issubdtype(after, jnp.integer)


def _find_padding(form: Input, given: Arrays) -> ArrayLike:
    if form.length is None:
        return False
    rows = np.arange(form.shape[0]).reshape(-1, *[1] * (len(form.shape) - 1))
    return rows >= given[form.length]


def _is_inside(value: Array, start: ArrayLike, stop: ArrayLike | str, given: Arrays) -> Array:
    # A byte could not be compared with 256.
    value = value.astype(jnp.promote_types(value.dtype, jnp.int32))
    is_inside = (value >= start) & (value < (given[stop] if isinstance(stop, str) else stop))
    return is_inside & (value == jnp.floor(value)) if _is_float(value.dtype) else is_inside


def _every(flags: Iterable[Array]) -> Array:
    each = (x.ravel().all() for x in flags if x.size)
    return functools.reduce(jnp.logical_and, each, jnp.array(True))
