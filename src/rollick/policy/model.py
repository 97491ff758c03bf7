"""This module holds the parts of a policy, and the pure functions of them."""

import functools
import io
import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.machinery import PathFinder
from typing import NamedTuple, TypeVar

import cloudpickle
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import PyTreeDef, tree_flatten
from jaxtyping import Array

from rollick import importing, runtime
from rollick.core import Frame
from rollick.maths.distributions import Categorical
from rollick.maths.keys import key_from
from rollick.maths.mixed import Mixed
from rollick.maths.parameterised import Hybrid
from rollick.maths.trees import where_env
from rollick.networks.custom import NetworkCode
from rollick.networks.heads import PolicyNetworks
from rollick.networks.observer import Observer
from rollick.networks.preprocessor import Preprocessor
from rollick.policy import interpreter
from rollick.policy.graph import Arrays, Graph, trace
from rollick.policy.interpreter import Interpreter
from rollick.settings import Function
from rollick.spaces.base_controller import BaseController
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.options import PolicyOptions
from rollick.spaces.structure import Shape

Result = TypeVar("Result")
Form = tuple[Shape, np.dtype]


class PolicyState(NamedTuple):
    """A policy keeps this between calls. What it does not need is None.

    All zeros stand for the start of an episode.
    """

    calls: Array | None = None  # since a policy that repeats its action last decided, with that one
    action: Array | None = None  # the last that it gave, if it repeats that or is shown it
    stack: Frame | None = None
    carry: Array | None = None
    bases: tuple[BaseController, ...] = ()  # one for each episode, which stay out of compiled code


class Model(eqx.Module):
    """A model holds every array of a policy, and has the pure functions of them."""

    preprocessor: Preprocessor
    policy_networks: PolicyNetworks
    reward_scale: Array  # the factor that rewards were learned under

    @property
    def remembers(self) -> bool:
        """Whether an action depends on what came earlier in the episode."""
        has_memory = self.policy_networks.recurrent_part.blank(1) is not None
        return has_memory or self.preprocessor.frames > 1 or bool(self.preprocessor.actuator)

    @property
    def needs_base(self) -> bool:
        actuator = self.preprocessor.actuator
        return actuator is not None and actuator.correction is not None

    def observer(
        self, state: PolicyState | None, frame: Frame, first: Array | None = None
    ) -> Observer:
        """Add a frame to the state. `first` flags the environments whose episode begins.

        The state's action is taken to have led to the frame, unless the frame names another.
        """
        fresh = Observer.starting(self.preprocessor, frame, self.policy_networks.recurrent_part)
        if state is None or not self.remembers:
            return fresh
        if frame.action is None and state.action is not None:
            frame = self.preprocessor.reached_by(state.action, frame)
        memory = fresh.memory
        if memory is not None and state.carry is not None:
            memory = memory._replace(after=state.carry)
        everywhere = np.ones(len(jax.tree.leaves(frame)[0]), bool)
        before = Observer(self.preprocessor, state.stack or fresh.stack, memory)
        later = before.after(frame, everywhere, frame, ~everywhere if first is None else first)  # type: ignore[arg-type]
        return (
            later
            if state.stack or self.preprocessor.actuator
            else later._replace(stack=fresh.stack)
        )

    def act(
        self, state: PolicyState | None, frame: Frame, first: Array | None, key_words: Array | None
    ) -> tuple[Array, PolicyState | None]:
        """Return the encoded action, and the next state if there is anything to remember."""
        observer = self.observer(state, frame, first)
        observation = observer.observation()
        options = self.policy_networks.actor.distribution(
            self.policy_networks.torso(observation), observation.mask
        )
        chosen = options.mode() if key_words is None else options.sample(key_from(key_words))
        action = observer.applied(chosen)
        memory = observer.having_seen(observation, self.policy_networks.recurrent_part).memory
        stack = observer.stack if self.preprocessor.frames > 1 else None
        last = action if self.preprocessor.actuator else None
        state = PolicyState(None, last, stack, None if memory is None else memory.after)
        return action, state if jax.tree.leaves(state) else None

    def act_or_hold(
        self, state: PolicyState | None, frame: Frame, key_words: Array | None, repeat: int
    ) -> tuple[Array, PolicyState]:
        """Decide at every `repeat`th call, and give the same action at the others."""
        calls = None if state is None else state.calls
        action, after = self.act(state, frame, None if calls is None else calls == 0, key_words)
        after = (after or PolicyState())._replace(
            calls=jnp.ones(len(action), jnp.int32), action=action
        )
        if state is not None and calls is not None:
            holds = (calls > 0) & (calls < repeat)
            after = where_env(holds, state._replace(calls=calls + 1), after)
        assert after.action is not None
        return after.action, after

    def applied(
        self, state: PolicyState | None, frame: Frame, first: Array | None, chosen: Array
    ) -> Array:
        """Return the action that is taken here, if this one is chosen in the policy's place."""
        return self.observer(state, frame, first).applied(chosen)

    def value(self, state: PolicyState | None, frame: Frame, action: Array | None) -> Array:
        observation = self.observer(state, frame).observation()
        features, actor = self.policy_networks.torso(observation), self.policy_networks.actor
        action = actor.distribution(features, observation.mask).mode() if action is None else action
        return (self.policy_networks.critic or actor).value(features, action) / self.reward_scale

    def chances(self, state: PolicyState | None, frame: Frame) -> Array:
        """Return [env, choice, option]. A policy that is not random is sure of its choice."""
        observation = self.observer(state, frame).observation()
        options = self.policy_networks.actor.distribution(
            self.policy_networks.torso(observation), observation.mask
        )
        options = options.choice if isinstance(options, Mixed | Hybrid) else options
        if isinstance(options, Categorical):
            return jnp.exp(options.log_probabilities)
        action, count = options.mode(), frame.mask.shape[-1]  # type: ignore[union-attr]
        is_index = jnp.issubdtype(action.dtype, jnp.integer)
        return jax.nn.one_hot(
            action if is_index else action[:, :count].argmax(-1, keepdims=True), count
        )

    def returns(self, state: PolicyState | None, frame: Frame) -> tuple[Array, ...]:
        features = self.policy_networks.torso(self.observer(state, frame).observation())
        values, probabilities = self.policy_networks.actor.head.returns(features)
        return tuple(jnp.broadcast_arrays(values / self.reward_scale, probabilities))


@dataclass(frozen=True)
class Contents:
    """The contents are all that a policy file holds, but for where it came from, and any base."""

    model: Model
    codec: SpaceCodec
    options: PolicyOptions
    base: Function | None = None  # the controller that it corrects

    @functools.cached_property
    def _flat(self) -> tuple[list[Array], PyTreeDef]:
        runtime.checked_default()
        # Export first asks for them while tracing.
        with runtime.own_settings(), jax.ensure_compile_time_eval():
            return jax.tree.flatten(jax.device_put(self.model))

    def compiled(self, method: Callable[..., Result]) -> Callable[..., Result]:
        """Bind a function of a `Model` to this one. It works under any settings of JAX."""
        arrays, structure_of_model = self._flat
        function = _compiled(method, structure_of_model)

        def call(*arguments: object) -> Result:
            with runtime.own_settings():
                return function(arrays, *arguments)

        return call

    @functools.cached_property
    def act(self) -> Callable[..., tuple[Array, PolicyState | None]]:
        return self._quickest(Model.act)

    @functools.cached_property
    def act_or_hold(self) -> Callable[..., tuple[Array, PolicyState]]:
        return self._quickest(Model.act_or_hold)

    def _quickest(self, method: Callable[..., Result]) -> Callable[..., Result]:
        """Bind a function as `compiled` does, but run it in NumPy for arguments that suit that."""
        (weights, structure_of_model), compiled = self._flat, self.compiled(method)

        @functools.lru_cache(maxsize=64)
        def prepare(structure: PyTreeDef, *forms: Form) -> tuple[Interpreter, PyTreeDef] | None:
            with runtime.own_settings():
                own = tuple((x.shape, x.dtype) for x in weights)
                if not (traced := _traced(method, structure_of_model, structure, own + forms)):
                    return None
                graph, results = traced
                return Interpreter(graph, weights, [shape for shape, _ in forms]), results

        def call(*arguments: object) -> Result:
            arrays, structure = tree_flatten(arguments)
            forms = [(x.shape, x.dtype) for x in arrays if type(x) is np.ndarray]
            if len(forms) < len(arrays) or not (prepared := prepare(structure, *forms)):
                return compiled(*arguments)
            run, results = prepared
            return results.unflatten(run(arrays))

        return call

    def __deepcopy__(self, memo: object) -> "Contents":
        """Nothing in it changes, so copies of a policy share it and its compiled code."""
        return self

    def __reduce__(self) -> tuple[Callable[[bytes], "Contents"], tuple[bytes]]:
        with runtime.own_settings():
            parts = jax.device_get(self.model), self.codec, self.options, self.base
        _Pickler(file := io.BytesIO()).dump(parts)
        return _unpickled, (file.getvalue(),)


class _Pickler(cloudpickle.Pickler):
    """A user's network may be a lambda, or come from a file that no import would find."""

    def reducer_override(self, thing: object) -> object:
        if not isinstance(thing, NetworkCode):
            return super().reducer_override(thing)
        name = importing.name_of(thing.network)
        by_name = name and not PathFinder.find_spec(thing.network.__module__.partition(".")[0])
        return _recipe, (name if by_name else thing.network, thing.shapes, thing.brightest)


def _recipe(
    network: str | Callable[..., eqx.Module],
    shapes: tuple[tuple[int, ...], ...],
    brightest: tuple[float, ...],
) -> NetworkCode:
    return NetworkCode(
        importing.load_object(network) if isinstance(network, str) else network, shapes, brightest
    )


def _unpickled(content: bytes) -> Contents:
    return Contents(*pickle.loads(content))


@functools.lru_cache(maxsize=64)
def _compiled(
    method: Callable[..., Result], structure_of_model: PyTreeDef
) -> Callable[..., Result]:
    """Compile over flat arrays, since flattening a model costs more than a small one's maths."""
    return jax.jit(lambda arrays, *args: method(structure_of_model.unflatten(arrays), *args))


@functools.lru_cache(maxsize=256)
def _traced(
    method: Callable[..., object],
    structure_of_model: PyTreeDef,
    structure: PyTreeDef,
    forms: tuple[Form, ...],
) -> tuple[Graph, PyTreeDef] | None:
    """Return a function's graph and the structure of its results, if NumPy should run it."""
    count, structures = structure_of_model.num_leaves, []

    # JAX orders a dict by its keys.
    def by_place(values: Iterable[Result]) -> dict[str, Result]:
        return {f"{place:06}": value for place, value in enumerate(values)}

    def call(given: Arrays) -> Arrays:
        arrays, function = list(given.values()), _compiled(method, structure_of_model)
        results, own = tree_flatten(function(arrays[:count], *structure.unflatten(arrays[count:])))
        structures.append(own)
        return by_place(results)

    if any(dtype != jax.dtypes.canonicalize_dtype(dtype) for _, dtype in forms):
        return None
    graph = trace(call, by_place(jax.ShapeDtypeStruct(*form) for form in forms), folds=False)
    return (graph, structures[0]) if interpreter.suits(graph) else None
