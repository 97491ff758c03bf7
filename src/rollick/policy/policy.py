"""A trained policy: raw observations in, members of the action space out."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from rollick import runtime
from rollick.core import Frame
from rollick.envs.observations import ObservationLayout
from rollick.envs.options import EnvOptions
from rollick.envs.reader import Layout
from rollick.errors import Refused
from rollick.maths.keys import key_from
from rollick.nets.heads import Behaviour
from rollick.nets.perception import Perception, per_copy

# The options that change what a policy is given, how it acts or is scored, beyond its layouts.
KEPT_OPTIONS = "action_repeat", "pixels", "team_score"


class Model(eqx.Module):
    """Every array of a policy, and the pure functions of them."""

    perception: Perception
    behaviour: Behaviour
    reward_scale: Array  # the factor that rewards were learned under

    def remember(self, stack: Frame | None, frame: Frame, first: Array | None) -> Frame:
        filled = self.perception.filled(frame)
        if stack is None:
            return filled
        pushed = self.perception.pushed(stack, frame)
        return pushed if first is None else per_copy(first, filled, pushed)

    def act(
        self, stack: Frame | None, frame: Frame, first: Array | None, key_words: Array | None
    ) -> tuple[Array, Frame | None]:
        """The agent's action, and the stack to pass next time if there is anything to remember."""
        stack = self.remember(stack, frame, first)
        seen = self.perception(stack)
        options = self.behaviour.actor.distribution(self.behaviour.torso(seen), seen.mask)
        action = options.mode() if key_words is None else options.sample(key_from(key_words))
        return action, stack if self.perception.frames > 1 else None

    def value(self, stack: Frame | None, frame: Frame) -> Array:
        seen = self.perception(self.remember(stack, frame, None))
        features, actor = self.behaviour.torso(seen), self.behaviour.actor
        action = actor.distribution(features, seen.mask).mode()
        return (self.behaviour.critic or actor).value(features, action) / self.reward_scale

    def returns(self, stack: Frame | None, frame: Frame) -> tuple[Array, ...]:
        features = self.behaviour.torso(self.perception(self.remember(stack, frame, None)))
        values, probabilities = self.behaviour.actor.head.returns(features)
        return tuple(jax.numpy.broadcast_arrays(values / self.reward_scale, probabilities))


class Policy:
    """Call it with an observation, or with a batch of them along a leading axis.

    If it stacks frames or repeats actions it remembers earlier calls, so call `reset` at the start
    of each episode.
    """

    def __init__(
        self,
        model: Model,
        observations: ObservationLayout,
        actions: Layout,
        options: EnvOptions,
        about: dict[str, Any],
    ) -> None:
        runtime.prepare()
        self._model, self._observations, self._actions = model, observations, actions
        self._options = EnvOptions(**{name: getattr(options, name) for name in KEPT_OPTIONS})
        self.about = about
        """Where it came from: the algorithm, the step, and its score if it was evaluated."""
        self._arrays, structure_of_model = jax.tree.flatten(jax.device_put(model))
        self._act = _compiled(Model.act, structure_of_model)
        self._value = _compiled(Model.value, structure_of_model)
        self._returns = _compiled(Model.returns, structure_of_model)
        self.reset()

    def reset(self) -> None:
        """Forget the episode so far."""
        self._stack: Frame | None = None
        self._held: Any = None
        self._calls = 0

    def __call__(self, observation: Any, *, mask: Any = None, seed: int | None = None) -> Any:
        """The greedy action, or with a `seed`, a sample if the policy is stochastic.

        `mask` flags the legal moves. A mask that is part of the observation is found by itself.
        """
        frame, batch = self._frame(observation, mask)
        if self._calls % self._options.action_repeat == 0:
            words = None if seed is None else np.random.SeedSequence(seed).generate_state(2)
            self._held, self._stack = self._act(self._arrays, self._stack, frame, None, words)
        self._calls += 1
        return self._actions.decode(np.asarray(self._held).reshape(*batch, -1))

    def value(self, observation: Any, *, mask: Any = None) -> Any:
        """The critic's value of the greedy action, in the environment's reward units.

        It leaves the policy's memory as it is, so ask before acting on the same observation.
        """
        behaviour = self._model.behaviour
        if not hasattr(behaviour.critic or behaviour.actor, "value"):
            raise Refused(
                "This policy has no critic. A team's critics stay with the whole team's policy, "
                "and evolution without a learner trains none."
            )
        frame, batch = self._frame(observation, mask)
        values = np.asarray(self._value(self._arrays, self._stack, frame))
        return values if batch else values[0].tolist()

    def return_distribution(self, observation: Any) -> tuple[np.ndarray, np.ndarray]:
        """A distributional method's returns and their probabilities, each [action, sample]."""
        if not hasattr(getattr(self._model.behaviour.actor, "head", None), "returns"):
            raise Refused(
                f"{self.about['algorithm']} learns mean returns only. For their distribution, "
                "train c51, qrdqn, iqn or fqf."
            )
        frame, batch = self._frame(observation, None)
        values, probabilities = map(np.array, self._returns(self._arrays, self._stack, frame))
        return (values, probabilities) if batch else (values[0], probabilities[0])

    def _frame(self, observation: Any, mask: Any) -> tuple[Frame, tuple[int, ...]]:
        layout, batch = self._observations, tuple[int, ...]()
        try:
            batch = layout.batch_shape(observation)
            frame = layout.encode(observation, batch or (1,))
        except (LookupError, TypeError, ValueError) as error:
            fault = layout.fault(observation, batch) or error
            raise Refused(f"This policy cannot read that observation: {fault}.") from None
        if self._stack is not None and len(jax.tree.leaves(self._stack)[0]) != (batch or (1,))[0]:
            raise Refused("The batch size changed within an episode. Call policy.reset() first.")
        if not self._actions.takes_mask:
            return frame, batch
        mask = layout.mask_in(observation) if mask is None else mask
        if mask is None:
            return frame._replace(
                mask=np.ones((*(batch or (1,)), self._actions.spec.size), bool)
            ), batch
        mask = self._actions.encode_mask(mask, batch)
        if not self._actions.has_a_move(mask).all():
            raise Refused("The action mask allows no move. At least one must be legal.")
        return frame._replace(mask=mask.reshape(*(batch or (1,)), -1)), batch

    def __repr__(self) -> str:
        return f"<Policy: {self._observations} to {self._actions}, {self.about}>"


@functools.lru_cache(maxsize=64)
def _compiled(method: Callable[..., Any], structure_of_model: Any) -> Callable[..., Any]:
    """`method` over flat arrays, since flattening a model costs more than a small one's maths."""
    return jax.jit(lambda arrays, *args: method(structure_of_model.unflatten(arrays), *args))
