"""An observer makes each new frame an `Observation`, in the loop and in a policy alike."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from rollick.core import Frame, Observation, Timestep, Transition
from rollick.maths.trees import where_env
from rollick.networks.preprocessor import Preprocessor
from rollick.networks.recurrent import RecurrentState, Remembering


class RecurrentStep(NamedTuple):
    before: RecurrentState  # the frame that each environment shows now
    after: Array  # the carry once that frame has been seen

    def moved_on(self, first: Array, new: Array) -> "RecurrentStep":
        """Move on to the next frame, wherever there is a new one."""
        held = where_env(new, self.after, self.before.carry)
        carry = where_env(first, jnp.zeros_like(held), held)
        return self._replace(before=RecurrentState(carry, first | ~new))

    @property
    def around_step(self) -> tuple[RecurrentState, RecurrentState]:
        return self.before, RecurrentState(self.after, jnp.zeros_like(self.before.restart))


class Observer(NamedTuple):
    """An observer holds the normaliser, the recent frames and any memory."""

    preprocessor: Preprocessor
    stack: Frame
    memory: RecurrentStep | None = None

    @staticmethod
    def starting(
        preprocessor: Preprocessor, frame: Frame, recurrent_part: Remembering
    ) -> "Observer":
        num_envs, memory = len(jax.tree.leaves(frame)[0]), None
        if (blank := recurrent_part.blank(num_envs)) is not None:
            memory = RecurrentStep(RecurrentState(blank, jnp.ones(num_envs, bool)), blank)
        return Observer(preprocessor, preprocessor.filled(frame), memory)

    def after(
        self, next_frame: Frame, valid: Array, first_frame: Frame, first: Array
    ) -> "Observer":
        """Take a step where `valid`, and then start an episode where `first`."""
        stack = where_env(valid, self.preprocessor.pushed(self.stack, next_frame), self.stack)
        stack = where_env(first, self.preprocessor.filled(first_frame), stack)
        memory = self.memory and self.memory.moved_on(first, valid | first)
        return Observer(self.preprocessor, stack, memory)

    def counting(self, observed: Array) -> "Observer":
        """Add the newest frame to the normaliser's statistics, where `observed`."""
        return self._replace(preprocessor=self.preprocessor.including(self.stack, observed))

    @property
    def frame(self) -> Frame:
        """Return the newest frame."""
        return jax.tree.map(lambda x: x[:, -1], self.stack)

    def observation(self) -> Observation:
        return self.preprocessor(self.stack)._replace(memory=self.memory and self.memory.before)

    def having_seen(self, observation: Observation, recurrent_part: Remembering) -> "Observer":
        if self.memory is None:
            return self
        return self._replace(
            memory=self.memory._replace(after=recurrent_part.remembered(observation))
        )

    def applied(self, chosen: Array) -> Array:
        """Return the action that is taken from here, for the one that the agent has chosen."""
        actuator = self.preprocessor.actuator
        return actuator.apply(chosen, self.stack) if actuator else chosen

    def transition(self, action: Array, timestep: Timestep, extras: PyTree) -> Transition[Frame]:
        """Return the step that `action` took from here, as a buffer stores it."""
        return Transition(
            observation=self.stack,
            action=action,
            reward=timestep.reward,
            next_observation=self.preprocessor.pushed(self.stack, timestep.next_frame),
            terminated=timestep.terminated,
            truncated=timestep.truncated,
            valid=timestep.valid,
            extras=extras,
            memory=self.memory and self.memory.around_step,
            cost=timestep.cost,
            duration=timestep.duration,
        )
