"""A trained policy takes raw observations, and gives members of the action space."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from rollick import runtime, sb3
from rollick.core import MASK, SEEN, Frame
from rollick.errors import Refused
from rollick.networks.heads import Critic, StateValue
from rollick.networks.teams import TeamValues
from rollick.networks.values import Distributional, Greedy
from rollick.policy.model import Contents, Model, PolicyState
from rollick.settings import Function, settings_of
from rollick.spaces.base_controller import BaseController
from rollick.spaces.codec import Layout, SpaceCodec
from rollick.spaces.coercion import Unreadable
from rollick.spaces.observations import ObservationLayout
from rollick.spaces.options import PolicyOptions
from rollick.spaces.pointers import apply_pointer, resize_for_call
from rollick.spaces.rows import TableColumns
from rollick.spaces.structure import Shape

# Facts that a policy file holds as JSON, such as the algorithm, the step and the score.
About = dict[str, Any]
NO_MASK = (
    "This policy was trained with action masks and was given none{}, so it could choose an illegal "
    "move. Pass mask=..., with the flags of the legal ones, which may all be true."
)
NO_MOVE = (
    "The action mask allows no move, so the policy chooses among them all, as it did in training. "
    "A mask flags the legal moves as true."
)


class Policy(sb3.ExplainsAttributes):
    """Call it with an observation, or with a batch of them along a leading axis.

    One that learned from a table also takes a row by its columns' names, as a dict or a pandas
    Series, or several rows as a DataFrame.

    With memory, stacked frames, or past or repeated actions it remembers earlier calls, so call
    `reset` at the start of each episode, and give each thread a `copy.copy` of its own.
    """

    def __init__(
        self,
        model: Model,
        observations: ObservationLayout,
        actions: Layout,
        options: PolicyOptions,
        about: About,
        base: Function | None = None,
    ) -> None:
        kept = PolicyOptions(
            **{name: getattr(options, name) for name in settings_of(PolicyOptions)}
        )
        codec = SpaceCodec(observations, actions, columns=TableColumns.of(about))
        self._contents = Contents(model, codec, kept, base)
        self._observations, self._actions = observations, actions
        self.about = about
        """Where it came from: the algorithm, the step, and its score if it was evaluated."""
        self._warned: tuple[str, ...] = ()
        self.reset()

    def reset(self) -> None:
        """Forget the episode so far."""
        self._state: PolicyState | None = None

    def __call__(self, observation: object, *, mask: object = None, seed: int | None = None) -> Any:
        """Return the greedy action, or with a `seed`, a sample if the policy is stochastic.

        `mask` flags the legal moves. A mask that is part of the observation is found by itself.
        """
        words = None if seed is None else key_words(seed)
        self._state, action = self._act(self._state, observation, mask, words)
        return action

    def _act(
        self, state: PolicyState | None, observation: object, mask: object, words: np.ndarray | None
    ) -> tuple[PolicyState | None, Any]:
        frame, batch, actions = self._frame(observation, mask, state=state)
        state, frame, bases = self._ask_base(state, frame, observation, batch)
        # A seed's samples depend on the size of the batch, so that is then left as it is.
        if batch and words is None:
            chosen, state = _call_padded(self._choose, batch, state, frame)
        else:
            chosen, state = self._choose(state, frame, words)
        if state and bases:
            state = state._replace(bases=bases)
        rows = _on_host(chosen).reshape(*(batch or (1,)), -1)
        return state, actions.decode(rows) if batch else actions.decode_each(rows)[0]

    def _choose(
        self, state: PolicyState | None, frame: Frame, words: np.ndarray | None = None
    ) -> tuple[Array, PolicyState | None]:
        if (repeat := self._contents.options.action_repeat) > 1:
            return self._contents.act_or_hold(state, frame, words, np.array(repeat, np.int32))
        return self._contents.act(state, frame, None, words)

    def _ask_base(
        self, state: PolicyState | None, frame: Frame, observation: object, batch: Shape
    ) -> tuple[PolicyState | None, Frame, tuple[BaseController, ...]]:
        """Put any base's action into the frame, and take its copies out of the state."""
        if (script := self._contents.base) is None:
            return state, frame, ()
        rows = [_row(observation, n) for n in range(*batch)] if batch else [observation]
        if not (bases := state.bases if state else ()):
            bases = tuple(BaseController(script, self._actions) for _ in rows)
            for each in bases:
                each.reset()
        frame = frame._replace(
            base=np.stack([base(x) for base, x in zip(bases, rows, strict=True)])
        )
        return state and state._replace(bases=()), frame, bases

    def value(self, observation: object, *, mask: object = None, action: object = None) -> Any:
        """Return the critic's value of `action`, or of the greedy one, in the task's reward units.

        It leaves the policy's memory as it is, so ask before acting on the same observation.
        """
        policy_networks = self._contents.model.policy_networks
        if not isinstance(policy_networks.critic or policy_networks.actor, Critic):
            raise Refused(
                "This policy has no critic. A team's critics stay with the whole team's policy, "
                "and evolution without a learner trains none."
            )
        if action is not None and isinstance(policy_networks.critic, StateValue | TeamValues):
            raise Refused(
                f"{self.about['algorithm']}'s critic values states, not actions. Leave out the "
                "action, or train a method that learns from replay."
            )
        frame, batch, actions = self._frame(observation, mask, action is None, self._state)
        if action is not None and self._contents.base:
            raise Refused(
                "This policy's critic values corrections to its base. Leave out the action."
            )
        if action is not None:
            action = actions.encode(action, batch).reshape(*(batch or (1,)), -1)
        state = self._state and self._state._replace(
            bases=tuple(x.fork() for x in self._state.bases)
        )
        state, frame, _ = self._ask_base(state, frame, observation, batch)
        values = self._ask(Model.value, batch, state, frame, action)
        return values if batch else values[0].tolist()

    def probabilities(self, observation: object, *, mask: object = None) -> Any:
        """Return the chance of each option of a discrete action, or a tuple for several choices.

        Like `value`, it leaves the memory as it is. A greedy method gives 1 to its best option.
        """
        if not self._actions.takes_mask:
            raise Refused("Continuous actions have no list of chances. Sample them with seed=...")
        frame, batch, actions = self._frame(observation, mask, state=self._state)
        chances = self._ask(Model.chances, batch, self._state, frame)
        sizes = actions.controls.sizes if actions.controls else chances.shape[-1:]
        if len(sizes) > chances.shape[1]:
            # Its options are every combination, so each choice's are the sums over the others.
            table, axes = chances.reshape(-1, *sizes), {*range(1, 1 + len(sizes))}
            each = [table.sum(tuple(axes - {axis})) for axis in sorted(axes)]
        else:
            each = [chances[:, choice, :size] for choice, size in enumerate(sizes)]
        each = [x if batch else x[0] for x in each]
        return each[0] if len(each) == 1 else tuple(each)

    def return_distribution(self, observation: object) -> tuple[np.ndarray, np.ndarray]:
        """Give a distributional method's returns and their chances, each [action, sample]."""
        actor = self._contents.model.policy_networks.actor
        if not (isinstance(actor, Greedy) and isinstance(actor.head, Distributional)):
            raise Refused(
                f"{self.about['algorithm']} learns mean returns only. For their distribution, "
                "train c51, qrdqn, iqn or fqf."
            )
        frame, batch, _ = self._frame(observation, None, False, self._state)
        values, probabilities = self._ask(Model.returns, batch, self._state, frame)
        return (values, probabilities) if batch else (values[0], probabilities[0])

    def _ask(self, method: Callable[..., object], batch: Shape, *rows: object) -> np.ndarray:
        return np.array(_on_host(_call_padded(self._contents.compiled(method), batch, *rows)))

    def _frame(
        self,
        observation: object,
        mask: object,
        heeds_mask: bool = True,
        state: PolicyState | None = None,
    ) -> tuple[Frame, Shape, Layout]:
        """Return the frame, its batch shape, and the actions as they fit any list in it."""
        layout = self._observations
        batch: Shape = ()
        observation = self._contents.codec.observation_from(observation)
        is_bare = mask is not None and not isinstance(observation, Mapping)
        if is_bare and {leaf.path for leaf in layout.leaves} == {(SEEN,), (MASK,)}:
            # Pgx and OpenSpiel keep apart what PettingZoo gives as one.
            observation = {SEEN: observation, MASK: mask}
        try:
            batch = layout.batch_shape(observation)
            frame = layout.encode(observation, batch or (1,))
        except (LookupError, TypeError, ValueError) as error:
            fault = layout.fault(observation, batch) or error
            raise Refused(f"This policy cannot read that observation: {fault}.") from None
        if state is not None and len(jax.tree.leaves(state)[0]) != (batch or (1,))[0]:
            raise Refused("The batch size changed within an episode. Call policy.reset() first.")
        if not self._actions.takes_mask:
            return frame, batch, self._actions
        mask, codec = layout.mask_in(observation) if mask is None else mask, self._contents.codec
        if codec.pointing:
            codec = resize_for_call(codec, frame, mask, math.prod(batch))
        flags = self._flags(codec.actions, mask, batch, heeds_mask)
        try:
            frame = apply_pointer(codec, frame._replace(mask=flags.reshape(*(batch or (1,)), -1)))
        except Unreadable as reason:
            raise Refused(f"The observed list {reason.fault}; {reason.fix}.") from None
        return frame, batch, codec.actions

    def _flags(self, actions: Layout, mask: Any, batch: Shape, heeds_mask: bool) -> np.ndarray:
        if mask is None:
            if heeds_mask and self.about.get("masked"):
                raise Refused(NO_MASK.format(""))
            return np.ones((*batch, actions.spec.size), bool)
        try:
            flags = actions.encode_mask(mask, batch)
        except (LookupError, TypeError, ValueError) as error:
            raise Refused(f"This policy cannot read that mask: {error}") from None
        if not actions.has_a_move(flags).all():
            self._warn_once(NO_MOVE)
            flags = actions.encode_mask_with_a_move(mask, batch)
        return flags

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned += (text,)
            warnings.warn(text, stacklevel=6)

    def __repr__(self) -> str:
        return f"<Policy: {self._observations} to {self._actions}, {self.about}>"


def _row(batch: Any, index: int) -> object:
    """Take one observation out of a batch, which is nested as the space is."""
    if isinstance(batch, Mapping):
        return {key: _row(part, index) for key, part in batch.items()}
    return tuple(_row(x, index) for x in batch) if isinstance(batch, tuple) else batch[index]


def _call_padded(function: Callable[..., Any], batch: Shape, *rows: object) -> Any:
    """Call a function with a batch made up to a power of two, so that a new size is seldom met."""
    count = math.prod(batch)
    if count.bit_count() <= 1:
        return function(*rows)
    places = np.arange(2 ** count.bit_length()) % count
    results = function(*jax.tree.map(lambda x: _on_host(x)[places], rows))
    return jax.tree.map(lambda x: _on_host(x)[:count], results)


def _on_host(arrays: object) -> np.ndarray:
    if type(arrays) is np.ndarray:
        return arrays
    with runtime.own_settings():
        return np.array(arrays)


def contents_of(policy: Policy) -> Contents:
    """Give the rest of rollick a policy's parts. An attribute would be promised to users."""
    if not isinstance(policy, Policy):
        raise Refused("Give a policy first, such as run.policy or rollick.load(path).")
    return policy._contents


def act_from(
    policy: Policy,
    state: PolicyState | None,
    observation: object,
    mask: object,
    words: np.ndarray | None,
) -> tuple[PolicyState | None, object]:
    """Call a policy with a state that the caller keeps, so that one policy can serve many."""
    return policy._act(state, observation, mask, words)


def key_words(seed: int) -> np.ndarray:
    """Turn a seed into the two words of a JAX key."""
    return np.random.SeedSequence(seed).generate_state(2)
