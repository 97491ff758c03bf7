"""How an option takes part in the compiled loop, without the loop knowing which option it is."""

from typing import ClassVar, Generic, NamedTuple, TypeVar

from jaxtyping import Array

from rollick.agents.base import AgentState, Experience
from rollick.core import Frame, Observation, Timestep, Transition
from rollick.loop.state import RunState

Own = TypeVar("Own")


class Turn(NamedTuple):
    """A turn is what the agent knew when it chose its actions."""

    observation: Observation
    first: Array  # [env] true where an episode begins
    new: Array  # [env] false where the last action is still being carried out
    frame: Frame  # the newest, as the environments gave it


class Extension(Generic[Own]):
    """An extension is a set of pure hooks, each of which does nothing by default.

    Its own state is kept in `RunState.extensions` under its `name`, and so is part of a checkpoint.
    """

    name: ClassVar[str]

    def init(self, run: RunState) -> Own:
        raise NotImplementedError

    def on_example(self, example: Transition[Frame]) -> Transition[Frame]:
        """Give a transition zeros for whatever `on_step` adds, so that a buffer has room for it."""
        return example

    def on_action(self, own: Own, run: RunState, turn: Turn, action: Array) -> tuple[Own, Array]:
        """Give the actions to take in place of those that have been chosen."""
        return own, action

    def on_step(
        self, own: Own, run: RunState, timestep: Timestep, transition: Transition[Frame]
    ) -> tuple[Own, Transition[Frame]]:
        """Take note of a step, and give the transition to store."""
        return own, transition

    def on_batch(self, own: Own, batch: Experience, reward_scale: Array | float) -> Experience:
        """Give the batch to learn from. Its rewards will be multiplied by `reward_scale`."""
        return batch

    def on_update(self, own: Own, run: RunState, batch: Experience) -> tuple[Own, AgentState]:
        """Give the agent's state, which has just learned from this batch."""
        return own, run.agent

    def on_interruption(self, own: Own) -> Own:
        """Take note that every episode in progress has been abandoned."""
        return own

    def metrics(self, own: Own) -> dict[str, float]:
        return {}
