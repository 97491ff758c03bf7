"""What the offline methods have in common."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, PyTree

from rollick.agents.base import AgentState, Decision
from rollick.agents.common.settings import WithReplay
from rollick.core import Actions, Choices, Continuous, MixedActions, Observation
from rollick.maths.counting import Clock
from rollick.networks.heads import CategoricalActor, GaussianActor
from rollick.networks.layers import MLP, Architecture
from rollick.networks.mixed import MixedActor

FIRST_LOG_STD = -1.0

StochasticActor = CategoricalActor | GaussianActor | MixedActor


@dataclass(frozen=True, kw_only=True)
class WithLog(WithReplay):
    """Replay starts as the dataset, and with no environment nothing is ever added to it."""

    needs_log = True

    learning_starts: int = 0
    normalise_observations: bool = True
    variance_floor: float = 0.0

    def act(
        self, state: AgentState, observation: Observation, carry: PyTree, clock: Clock, key: Array
    ) -> Decision:
        networks = self.policy_networks(state)
        options = networks.actor.distribution(networks.torso(observation), observation.mask)
        action = options.sample(key)
        if isinstance(networks.actor, MixedActor):
            return Decision(jnp.where(options.is_choice, action, action.clip(-1, 1)))
        return Decision(action.clip(-1, 1) if isinstance(networks.actor, GaussianActor) else action)


def random_actor(
    inputs: int, actions: Actions, architecture: Architecture, key: Array
) -> StochasticActor:
    if isinstance(actions, MixedActions):
        return MixedActor.create(inputs, actions, architecture, key, FIRST_LOG_STD)
    mlp = MLP.create(inputs, actions.outputs, architecture, key, output_gain=0.1)
    if isinstance(actions, Continuous):
        return GaussianActor(mlp, jnp.full(actions.size, FIRST_LOG_STD, jnp.float32))
    assert isinstance(actions, Choices)
    return CategoricalActor(mlp, actions.sizes, actions.ordered)


def size_of(values: Array) -> Array:
    """Return the root mean square, to divide by. It has no floor, which would have units."""
    size = jnp.sqrt(jnp.mean(values**2))
    return size + (size == 0)
