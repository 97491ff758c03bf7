"""A trained policy: raw observations in, members of the action space out."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rollick import runtime
from rollick.core import Choices, Frame, Observation
from rollick.envs.observations import ObservationLayout
from rollick.envs.options import EnvOptions
from rollick.envs.reader import Layout
from rollick.errors import Refused
from rollick.maths.distributions import Categorical
from rollick.maths.keys import key_from
from rollick.nets.heads import Behaviour, StateValue
from rollick.nets.memory import Recall
from rollick.nets.perception import Perception, per_copy
from rollick.nets.teams import TeamValues

# The options that change what a policy is given, how it acts or is scored, beyond its layouts.
KEPT_OPTIONS = "action_repeat", "pixels", "team_score"


class Past(NamedTuple):
    stack: Frame | None
    carry: Array | None


class Model(eqx.Module):
    """Every array of a policy, and the pure functions of them."""

    perception: Perception
    behaviour: Behaviour
    reward_scale: Array  # the factor that rewards were learned under

    def see(
        self, past: Past | None, frame: Frame, first: Array | None
    ) -> tuple[Observation, Frame]:
        """What the networks see, and the stack that it was made from."""
        stack = self.perception.filled(frame)
        carry = self.behaviour.keeper.blank(copies := len(jax.tree.leaves(frame)[0]))
        if past is not None:
            later = past.stack and self.perception.pushed(past.stack, frame)
            kept = later or stack, past.carry
            stack, carry = kept if first is None else per_copy(first, (stack, carry), kept)
        memory = None if carry is None else Recall(carry, jnp.ones(copies, bool))
        return self.perception(stack)._replace(memory=memory), stack

    def act(
        self, past: Past | None, frame: Frame, first: Array | None, key_words: Array | None
    ) -> tuple[Array, Past | None]:
        """The agent's action, and what to pass next time if there is anything to remember."""
        seen, stack = self.see(past, frame, first)
        options = self.behaviour.actor.distribution(self.behaviour.torso(seen), seen.mask)
        action = options.mode() if key_words is None else options.sample(key_from(key_words))
        carry = seen.memory and self.behaviour.keeper.remembered(seen)
        past = Past(stack if self.perception.frames > 1 else None, carry)
        return action, past if jax.tree.leaves(past) else None

    def value(self, past: Past | None, frame: Frame, action: Array | None) -> Array:
        seen = self.see(past, frame, None)[0]
        features, actor = self.behaviour.torso(seen), self.behaviour.actor
        action = actor.distribution(features, seen.mask).mode() if action is None else action
        return (self.behaviour.critic or actor).value(features, action) / self.reward_scale

    def chances(self, past: Past | None, frame: Frame) -> Array:
        """[copy, choice, option]. A policy that is not random is certain of its greedy choice."""
        seen = self.see(past, frame, None)[0]
        options = self.behaviour.actor.distribution(self.behaviour.torso(seen), seen.mask)
        options = getattr(options, "choice", options)
        if isinstance(options, Categorical):
            return jnp.exp(options.log_probabilities)
        action, count = options.mode(), frame.mask.shape[-1]  # type: ignore[union-attr]
        is_index = jnp.issubdtype(action.dtype, jnp.integer)
        return jax.nn.one_hot(
            action if is_index else action[:, :count].argmax(-1, keepdims=True), count
        )

    def returns(self, past: Past | None, frame: Frame) -> tuple[Array, ...]:
        features = self.behaviour.torso(self.see(past, frame, None)[0])
        values, probabilities = self.behaviour.actor.head.returns(features)
        return tuple(jnp.broadcast_arrays(values / self.reward_scale, probabilities))


class Policy:
    """Call it with an observation, or with a batch of them along a leading axis.

    With memory, stacked frames or repeated actions it remembers earlier calls, so call `reset` at
    the start of each episode.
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
        self._chances = _compiled(Model.chances, structure_of_model)
        self._returns = _compiled(Model.returns, structure_of_model)
        self.reset()

    def reset(self) -> None:
        """Forget the episode so far."""
        self._past: Past | None = None
        self._held: Any = None
        self._calls = 0

    def __call__(self, observation: Any, *, mask: Any = None, seed: int | None = None) -> Any:
        """The greedy action, or with a `seed`, a sample if the policy is stochastic.

        `mask` flags the legal moves. A mask that is part of the observation is found by itself.
        """
        frame, batch = self._frame(observation, mask)
        if self._calls % self._options.action_repeat == 0:
            words = None if seed is None else np.random.SeedSequence(seed).generate_state(2)
            self._held, self._past = self._act(self._arrays, self._past, frame, None, words)
        self._calls += 1
        return self._actions.decode(np.asarray(self._held).reshape(*batch, -1))

    def value(self, observation: Any, *, mask: Any = None, action: Any = None) -> Any:
        """The critic's value of `action`, or of the greedy one, in the environment's reward units.

        It leaves the policy's memory as it is, so ask before acting on the same observation.
        """
        behaviour = self._model.behaviour
        if not hasattr(behaviour.critic or behaviour.actor, "value"):
            raise Refused(
                "This policy has no critic. A team's critics stay with the whole team's policy, "
                "and evolution without a learner trains none."
            )
        if action is not None and isinstance(behaviour.critic, StateValue | TeamValues):
            raise Refused(
                f"{self.about['algorithm']}'s critic values states, not actions. Leave out the "
                "action, or train a method that learns from replay."
            )
        frame, batch = self._frame(observation, mask)
        if action is not None:
            action = self._actions.encode(action, batch).reshape(*(batch or (1,)), -1)
        values = np.asarray(self._value(self._arrays, self._past, frame, action))
        return values if batch else values[0].tolist()

    def probabilities(self, observation: Any, *, mask: Any = None) -> Any:
        """The chance of each option of a discrete action; a tuple of them for several choices.

        Like `value`, it leaves the memory as it is. A greedy method gives 1 to its best option.
        """
        actions: Any = self._actions
        if not actions.takes_mask:
            raise Refused("Continuous actions have no list of chances. Sample them with seed=...")
        frame, batch = self._frame(observation, mask)
        chances = np.array(self._chances(self._arrays, self._past, frame))
        sizes = actions.sizes if isinstance(actions.spec, Choices) else chances.shape[-1:]
        if len(sizes) > chances.shape[1]:
            # Its options are every combination, so each choice's are the sums over the others.
            table, axes = chances.reshape(-1, *sizes), {*range(1, 1 + len(sizes))}
            each = [table.sum(tuple(axes - {axis})) for axis in sorted(axes)]
        else:
            each = [chances[:, choice, :size] for choice, size in enumerate(sizes)]
        each = [x if batch else x[0] for x in each]
        return each[0] if len(each) == 1 else tuple(each)

    def return_distribution(self, observation: Any) -> tuple[np.ndarray, np.ndarray]:
        """A distributional method's returns and their probabilities, each [action, sample]."""
        if not hasattr(getattr(self._model.behaviour.actor, "head", None), "returns"):
            raise Refused(
                f"{self.about['algorithm']} learns mean returns only. For their distribution, "
                "train c51, qrdqn, iqn or fqf."
            )
        frame, batch = self._frame(observation, None)
        values, probabilities = map(np.array, self._returns(self._arrays, self._past, frame))
        return (values, probabilities) if batch else (values[0], probabilities[0])

    def _frame(self, observation: Any, mask: Any) -> tuple[Frame, tuple[int, ...]]:
        layout, batch = self._observations, tuple[int, ...]()
        try:
            batch = layout.batch_shape(observation)
            frame = layout.encode(observation, batch or (1,))
        except (LookupError, TypeError, ValueError) as error:
            fault = layout.fault(observation, batch) or error
            raise Refused(f"This policy cannot read that observation: {fault}.") from None
        if self._past is not None and len(jax.tree.leaves(self._past)[0]) != (batch or (1,))[0]:
            raise Refused("The batch size changed within an episode. Call policy.reset() first.")
        if not self._actions.takes_mask:
            return frame, batch
        mask = layout.mask_in(observation) if mask is None else mask
        if mask is None:
            every = np.ones((*(batch or (1,)), self._actions.spec.size), bool)
            return frame._replace(mask=every), batch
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
