"""A chooser is what a server asks for an action: a policy, a learner, or nothing but a rule."""

import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from rollick.core import Actions, Choices, MixedActions
from rollick.errors import Refused
from rollick.files import checksum
from rollick.policy.model import PolicyState
from rollick.policy.policy import About, Policy, act_from, contents_of
from rollick.serving.protocol import Outcome
from rollick.serving.signature import Signature, Situation

# What a chooser carries through an episode. It is None at the start.
State = Any


class Chooser:
    """This base chooses nothing, as for a server that has a rule and no policy yet."""

    version = "none"
    remembers = False  # whether it needs each decision's episode
    learns = False
    probability = 1.0  # of the action that it chooses, or NaN if that is unknown

    def __init__(self, signature: Signature, about: About) -> None:
        self.signature, self.about = signature, about

    def act(self, state: State, situation: Situation) -> tuple[State, Any]:
        return None, None

    def find_reach(self, before: State, after: State) -> tuple[Any, Any] | None:
        """Return the least and the greatest action that a step allowed, if it has such limits."""
        return None

    def correct(self, state: State, action: object) -> State:
        """Return the state as it is if this action was taken, and not the one that it chose."""
        return state

    def observe(self, state: State, outcome: Outcome) -> None:
        """Hear the outcome of an episode's latest decision."""

    def forget(self, state: State) -> None:
        """Give up an episode."""

    def close(self) -> None:
        """Save whatever it has learned."""


class PolicyChooser(Chooser):
    """This chooser is a policy that has been compiled, so that no request waits for that."""

    def __init__(self, policy: Policy, declared: Signature | None = None) -> None:
        """The `declared` spaces, if there are any, say more than the policy's layouts do."""
        signature, contents = Signature.of(policy), contents_of(policy)
        if declared:
            seen, done, codec = declared.observation_space, declared.action_space, contents.codec
            if not (codec.observations.fits(seen) and codec.actions.fits(done)):
                raise Refused(
                    f"The policy reads {codec.observations} and gives {codec.actions}, and --env "
                    f"has the spaces {seen} and {done}. Leave out --env, or give the policy's own."
                )
            needs_mask = signature.needs_mask and not declared.observes_mask
            signature = replace(declared, codec=codec, needs_mask=needs_mask)
        super().__init__(signature, policy.about)
        arrays = (np.asarray(x).tobytes() for x in jax.tree.leaves(contents.model))
        self.version = checksum(contents.options.values(), *arrays)
        self.policy, self.contents = policy, contents
        self.actuator, self.remembers = contents.model.preprocessor.actuator, self._compile()

    def _compile(self) -> bool:
        """Act on a made-up observation, and return True if that leaves anything to remember."""
        policy, contents, example = self.policy, self.contents, self.signature.make_example()
        if contents.base:
            # The user's own controller is shown only what is real.
            action, codec = self.signature.action_space.sample(), contents.codec
            parts = contents.model, codec.observations, codec.actions, contents.options
            policy = Policy(*parts, policy.about, lambda _: action)
        state = None
        for _ in ("at an episode's start", "and later"):
            state, _ = act_from(policy, state, example.observation, example.mask, None)
        return state is not None

    def act(self, state: PolicyState | None, situation: Situation) -> tuple[State, Any]:
        state, action = act_from(self.policy, state, situation.observation, situation.mask, None)
        if not all(math.isfinite(x) for part in jax.tree.leaves(action) for x in part.flat):
            raise Refused("The policy has no action for these inputs, which overflow its network.")
        return state, action

    def find_reach(self, before: State, after: State) -> tuple[Any, Any] | None:
        actuator, actions = self.actuator, self.contents.codec.actions
        if not (actuator and (actuator.reach or after.bases)):
            return None
        ends, sides = np.transpose(_list_ends(actions.spec)), np.array([[-1], [1]])
        if actuator.correction:
            ends = np.clip(after.bases[0].latest + 2 * actuator.correction * sides, *ends)
        if actuator.reach and before:
            ends = np.clip(ends, *np.asarray(before.action) + actuator.reach * sides)
        return actions.decode(ends[0]), actions.decode(ends[1])

    def correct(self, state: PolicyState | None, action: object) -> State:
        if state is None or not self.actuator:
            return state
        encoded: Any = self.contents.codec.actions.encode(action)
        return state._replace(action=encoded[None])


def _list_ends(actions: Actions) -> list[tuple[int, int]]:
    """Return the least and the greatest value of each column of an encoded action."""
    if isinstance(actions, MixedActions):
        return [pair for part in actions.parts for pair in _list_ends(part)]
    if isinstance(actions, Choices):
        return [(0, size - 1) for size in actions.sizes]
    return [(-1, 1)] * actions.columns
