"""A chooser is what a server asks for an action: a policy, a learner, or nothing but a rule."""

import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np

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

    def find_reach(self, state: State, situation: Situation) -> tuple[Any, Any] | None:
        """Return the least and the greatest action that it may take now, if it has such limits."""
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
        self.policy, self.contents, state = policy, contents, None
        for _ in ("at an episode's start", "and later"):
            state, _ = self.act(state, signature.make_example())
        self.remembers = state is not None

    def act(self, state: PolicyState | None, situation: Situation) -> tuple[State, Any]:
        state, action = act_from(self.policy, state, situation.observation, situation.mask, None)
        if not all(math.isfinite(np.sum(x)) for x in jax.tree.leaves(action)):
            raise Refused("The policy has no action for these inputs, which overflow its network.")
        return state, action

    def correct(self, state: PolicyState | None, action: object) -> State:
        if state is None or not self.contents.model.preprocessor.actuator:
            return state
        encoded: Any = self.contents.codec.actions.encode(action)
        return state._replace(action=encoded[None])
