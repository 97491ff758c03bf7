"""What a policy is made of, and the pure functions of it. The rest of rollick reads it here."""

import functools
import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import PathFinder
from typing import Any, NamedTuple

import cloudpickle
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rollick import importing, runtime
from rollick.core import Frame
from rollick.maths.distributions import Categorical
from rollick.maths.keys import key_from
from rollick.maths.trees import where_env
from rollick.networks.custom import Recipe
from rollick.networks.heads import PolicyNetworks
from rollick.networks.observer import Observer
from rollick.networks.preprocessor import Preprocessor
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.options import PolicyOptions


class Past(NamedTuple):
    stack: Frame | None
    carry: Array | None


class Kept(NamedTuple):
    """What a policy keeps between calls. All zeros stand for the start of an episode."""

    calls: Array  # since it last decided, with that one
    action: Array
    past: Past | None


class Model(eqx.Module):
    """Every array of a policy, and the pure functions of them."""

    preprocessor: Preprocessor
    policy_networks: PolicyNetworks
    reward_scale: Array  # the factor that rewards were learned under

    def observer(self, past: Past | None, frame: Frame, first: Array | None = None) -> Observer:
        """`first` flags those in a batch whose episode begins, and whose past is dropped."""
        fresh = Observer.starting(self.preprocessor, frame, self.policy_networks.recurrent_part)
        if past is None:
            return fresh
        memory = fresh.memory and fresh.memory._replace(after=past.carry)  # type: ignore[arg-type]
        everywhere = np.ones(len(jax.tree.leaves(frame)[0]), bool)
        before = Observer(self.preprocessor, past.stack or fresh.stack, memory)
        later = before.after(frame, everywhere, frame, ~everywhere if first is None else first)  # type: ignore[arg-type]
        return later if past.stack else later._replace(stack=fresh.stack)

    def act(
        self, past: Past | None, frame: Frame, first: Array | None, key_words: Array | None
    ) -> tuple[Array, Past | None]:
        """The agent's action, and what to pass next time if there is anything to remember."""
        observer = self.observer(past, frame, first)
        observation = observer.observation()
        options = self.policy_networks.actor.distribution(
            self.policy_networks.torso(observation), observation.mask
        )
        action = options.mode() if key_words is None else options.sample(key_from(key_words))
        memory = observer.having_seen(observation, self.policy_networks.recurrent_part).memory
        stack = observer.stack if self.preprocessor.frames > 1 else None
        past = Past(stack, None if memory is None else memory.after)
        return action, past if jax.tree.leaves(past) else None

    def act_or_hold(
        self, kept: Kept | None, frame: Frame, key_words: Array | None, repeat: int
    ) -> Kept:
        """Decide at every `repeat`th call, and give the same action at the others."""
        past, first = (None, None) if kept is None else (kept.past, kept.calls == 0)
        action, past = self.act(past, frame, first, key_words)
        decided = Kept(jnp.ones(len(action), jnp.int32), action, past)
        if kept is None:
            return decided
        holds = (kept.calls > 0) & (kept.calls < repeat)
        return where_env(holds, kept._replace(calls=kept.calls + 1), decided)

    def value(self, past: Past | None, frame: Frame, action: Array | None) -> Array:
        observation = self.observer(past, frame).observation()
        features, actor = self.policy_networks.torso(observation), self.policy_networks.actor
        action = actor.distribution(features, observation.mask).mode() if action is None else action
        return (self.policy_networks.critic or actor).value(features, action) / self.reward_scale

    def chances(self, past: Past | None, frame: Frame) -> Array:
        """[env, choice, option]. A policy that is not random is certain of its greedy choice."""
        observation = self.observer(past, frame).observation()
        options = self.policy_networks.actor.distribution(
            self.policy_networks.torso(observation), observation.mask
        )
        options = getattr(options, "choice", options)
        if isinstance(options, Categorical):
            return jnp.exp(options.log_probabilities)
        action, count = options.mode(), frame.mask.shape[-1]  # type: ignore[union-attr]
        is_index = jnp.issubdtype(action.dtype, jnp.integer)
        return jax.nn.one_hot(
            action if is_index else action[:, :count].argmax(-1, keepdims=True), count
        )

    def returns(self, past: Past | None, frame: Frame) -> tuple[Array, ...]:
        features = self.policy_networks.torso(self.observer(past, frame).observation())
        values, probabilities = self.policy_networks.actor.head.returns(features)
        return tuple(jnp.broadcast_arrays(values / self.reward_scale, probabilities))


@dataclass(frozen=True)
class Contents:
    """All that a policy file holds, but for where it came from."""

    model: Model
    codec: SpaceCodec
    options: PolicyOptions

    @functools.cached_property
    def _flat(self) -> tuple[list[Any], Any]:
        runtime.checked_default()
        # Export first asks for them while tracing.
        with runtime.own_settings(), jax.ensure_compile_time_eval():
            return jax.tree.flatten(jax.device_put(self.model))

    def compiled(self, method: Callable[..., Any]) -> Callable[..., Any]:
        """One of `Model`'s methods, bound to this model. It works under any settings of JAX."""
        arrays, structure_of_model = self._flat
        function = _compiled(method, structure_of_model)

        def call(*arguments: Any) -> Any:
            with runtime.own_settings():
                return function(arrays, *arguments)

        return call

    @functools.cached_property
    def act(self) -> Callable[..., Any]:
        return self.compiled(Model.act)

    @functools.cached_property
    def act_or_hold(self) -> Callable[..., Any]:
        return self.compiled(Model.act_or_hold)

    def __deepcopy__(self, memo: Any) -> "Contents":
        """Nothing in it changes, so copies of a policy share it and its compiled code."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        with runtime.own_settings():
            parts = jax.device_get(self.model), self.codec, self.options
        _Pickler(file := io.BytesIO()).dump(parts)
        return _unpickled, (file.getvalue(),)


class _Pickler(cloudpickle.Pickler):
    """A user's network may be a lambda, or come from a file that no import would find."""

    def reducer_override(self, thing: Any) -> Any:
        if not isinstance(thing, Recipe):
            return super().reducer_override(thing)
        name = importing.name_of(thing.network)
        by_name = name and not PathFinder.find_spec(thing.network.__module__.partition(".")[0])
        return _recipe, (name if by_name else thing.network, thing.shapes, thing.brightest)


def _recipe(network: Any, *rest: Any) -> Recipe:
    return Recipe(importing.load_object(network) if isinstance(network, str) else network, *rest)


def _unpickled(content: bytes) -> Contents:
    return Contents(*pickle.loads(content))


@functools.lru_cache(maxsize=64)
def _compiled(method: Callable[..., Any], structure_of_model: Any) -> Callable[..., Any]:
    """`method` over flat arrays, since flattening a model costs more than a small one's maths."""
    return jax.jit(lambda arrays, *args: method(structure_of_model.unflatten(arrays), *args))
