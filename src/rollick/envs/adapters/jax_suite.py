"""What the adapters of suites written in JAX have in common."""

import copy
import dataclasses
import functools
import types
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Env, spaces
from gymnasium.vector import VectorEnv
from jaxtyping import Array, PyTree

from rollick.core import MASK
from rollick.envs.adapters.base import Adapter
from rollick.errors import Refused, nearest

T = TypeVar("T")
# The state, observation, reward, terminated, truncated and info that a `JaxEnv`'s step gives.
JaxStep = tuple[PyTree, PyTree, PyTree, Array, Array | bool, dict[str, Array]]


class JaxSuiteAdapter(Adapter):
    """Its names are `suite/id`, and `convert` turns what `make` gives into a `JaxEnv`."""

    @staticmethod
    def ids() -> Iterable[str]:
        raise NotImplementedError

    @staticmethod
    def make(name: str, /, **arguments: object) -> object:
        raise NotImplementedError

    @classmethod
    def find(cls, name: str) -> Callable[..., object]:
        return functools.partial(cls.make, known_id(name, cls.ids()))


def known_id(name: str, ids: Iterable[str]) -> str:
    """Give the part of a name after `suite/`, as the suite spells it."""
    suite, _, wanted = name.partition("/")
    known = {each.lower(): each for each in sorted(ids, key=lambda each: each == wanted)}
    if wanted.lower() not in known:
        hint = nearest(wanted, known.values()) or f" It has: {', '.join(sorted(known.values()))}."
        raise Refused(f"{suite} has no environment {wanted}.{hint}")
    return known[wanted.lower()]


def refuse_wrapper(wrapper: object) -> Refused:
    return Refused(
        f"{type(wrapper).__name__} is a wrapper that resets or batches, behind which an episode's "
        "last observation and the cause of its end are lost. Give the environment inside it: "
        "rollick resets, batches and logs by itself."
    )


def layers_of(env: T, inner: str = "_env") -> list[T]:
    """List an environment's wrappers from the outside in, and then the environment itself."""
    wrapped = getattr(env, "__dict__", {}).get(inner)
    return [env] if wrapped is None else [env, *layers_of(wrapped, inner)]


def is_or_wraps(env: object, base: type) -> bool:
    """Return True for an environment of this class, bare or in wrappers that forward to it."""
    if isinstance(env, base):
        return True
    forwards = hasattr(type(env), "__getattr__") and len(layers_of(env)) > 1
    return (
        forwards and not isinstance(env, Env | VectorEnv) and is_or_wraps(layers_of(env)[1], base)
    )


def inner_state(state: PyTree) -> PyTree:
    """Find the environment's own state, which each wrapper keeps as `env_state`."""
    return inner_state(state.env_state) if hasattr(state, "env_state") else state


def trace_reset(reset: Callable[[Array], PyTree], outermost: object) -> PyTree:
    """Trace a reset for the shapes that it gives. A wrapper that batches cannot take one key."""
    try:
        return jax.eval_shape(lambda: reset(jax.random.PRNGKey(0)))
    except (TypeError, ValueError) as error:
        if len(layers_of(outermost)) == 1:
            raise
        raise Refused(
            f"{type(outermost).__name__} could not reset one environment from one key: {error}. If "
            "a wrapper batches, leave it out: rollick does that by itself."
        ) from error


def any_action(space: spaces.Space) -> PyTree:
    return jax.tree.map(jnp.zeros_like, copy.deepcopy(space).sample())


def copy_of(env: T, kind: type | None = None, **changes: object) -> T:
    """Copy an environment shallowly. `copy.copy` recurses for ever on a forwarding wrapper."""
    twin: T = object.__new__(kind or type(env))
    vars(twin).update(vars(env) | changes)
    return twin


def without_auto_reset(env: T, no_reset: type) -> T:
    """Copy an environment and its wrappers, with `no_reset.step` in place of the suite's own.

    `no_reset` subclasses the suite's base class. It goes just above that among the copy's classes,
    so that wrappers and a `step` of the user's own still run, and call it.
    """
    if not isinstance(env, no_reset.__base__ or object):
        return copy_of(env, _env=without_auto_reset(layers_of(env)[1], no_reset))
    return copy_of(env, types.new_class(type(env).__name__, (type(env), no_reset)))


def extend_limits(env: T, limits: Collection[str]) -> T:
    """Copy an environment and its wrappers, with each of these time limits one step later.

    Most suites report a time limit as a termination. It was one only if this copy ends there too.
    The two steps share all their other arithmetic, which XLA does once.
    """
    own = {name: getattr(env, name, None) for name in limits if _is_stored(env, name)}
    changes = {name: limit + 1 for name, limit in own.items() if limit is not None}
    if "_env" in vars(env):
        changes["_env"] = extend_limits(vars(env)["_env"], limits)
    return copy_of(env, **changes)


def _is_stored(env: object, name: str) -> bool:
    return name in vars(env) or isinstance(getattr(type(env), name, None), int)


def has_own_step(env: object, base: type) -> bool:
    """Return True if anything but the suite's base class has a say in the environment's step."""
    return "step" in vars(env) or getattr(type(env), "step", None) is not base.step  # type: ignore[attr-defined]


def as_plain(observation: PyTree) -> PyTree:
    """Turn named tuples and dataclasses into dicts, and lists into tuples, as spaces have them."""
    if hasattr(observation, "_asdict"):
        observation = observation._asdict()
    elif dataclasses.is_dataclass(observation):
        observation = {
            x.name: getattr(observation, x.name) for x in dataclasses.fields(observation)
        }
    if isinstance(observation, Mapping):
        return {name: as_plain(part) for name, part in observation.items() if part is not None}
    if isinstance(observation, tuple | list):
        return tuple(map(as_plain, observation))
    return observation


def space_of(observation: PyTree, declared: object = None) -> spaces.Space:
    """Describe a plain observation, with the bounds of whichever declared parts agree with it."""
    parts = getattr(declared, "spaces", declared)
    if isinstance(observation, dict):
        parts = parts if isinstance(parts, Mapping) else {}
        return spaces.Dict(
            {
                name: spaces.MultiBinary(x.shape) if name == MASK else space_of(x, parts.get(name))
                for name, x in observation.items()
            }
        )
    if isinstance(observation, tuple):
        if not (isinstance(parts, tuple | list) and len(parts) == len(observation)):
            parts = [None] * len(observation)
        return spaces.Tuple(map(space_of, observation, parts))
    return box_of(observation, declared)


def box_of(array: Array | np.ndarray | jax.ShapeDtypeStruct, declared: Any = None) -> spaces.Box:
    """Describe what is really observed, since declared shapes and types are often not that."""
    low, high = getattr(declared, "low", -np.inf), getattr(declared, "high", np.inf)
    if getattr(declared, "shape", None) is None or tuple(np.ravel(declared.shape)) != array.shape:
        low, high = -np.inf, np.inf
    low, high = (np.broadcast_to(np.float32(x), array.shape) for x in (low, high))
    return spaces.Box(low, high, dtype=np.float32)


def action_space_of(space: Any) -> spaces.Space:
    """Convert an action space of gymnax's or JaxMARL's."""
    if isinstance(space, spaces.Space):
        return space
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "Discrete" in kinds:
        return spaces.Discrete(int(space.n))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(np.asarray(space.num_categories))
    if "Box" in kinds:
        return box_of(np.empty(space.shape), space)
    if "Tuple" in kinds:
        return spaces.Tuple(map(action_space_of, space.spaces))
    if "Dict" in kinds:
        return spaces.Dict({key: action_space_of(x) for key, x in space.spaces.items()})
    raise Refused(
        f"Its action space is a {type(space).__name__}, which rollick cannot read. Make it of the "
        "suite's Discrete, MultiDiscrete and Box, in any Tuple or Dict."
    )


def scalars_of(info: Mapping[str, Array] | None, *unwanted: str) -> dict[str, Array]:
    is_scalar = {name: x for name, x in dict(info or {}).items() if getattr(x, "shape", 0) == ()}
    return {name: x for name, x in is_scalar.items() if name not in unwanted}
