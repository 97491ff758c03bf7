"""Going online without forgetting: a pull toward the policy that a run began with, which fades.

A critic that is new, or that has seen only a log, misleads its actor at first. So after each update
the policy takes one more step, toward what its first self would do in that batch. That step has an
optimiser of its own, so neither the algorithm's loss nor the units of its rewards bear on it.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from rollick.agents.base import Agent
from rollick.agents.bc import cloning_loss, options_of
from rollick.core import Batch
from rollick.maths.counting import Clock
from rollick.maths.trees import with_replaced
from rollick.networks.heads import Network
from rollick.networks.optimiser import Optimiser, Trainable
from rollick.schedules import Schedule

STRENGTH = 2  # times the algorithm's own highest rate


class Guide(NamedTuple):
    first: Network
    adam: Any
    steps: Array  # by which the pull has gone

    @staticmethod
    def of(agent: Agent, state: Any, steps: int) -> "Guide":
        network = jax.tree.map(jnp.array, acting(agent, state))
        return Guide(network, Optimiser(0.0).start(network).adam, jnp.float32(steps))

    def pulling(self, agent: Agent, state: Any, batch: Batch, clock: Clock) -> tuple["Guide", Any]:
        """Itself and the agent's state after one step."""
        network, share = acting(agent, state), 1 - clock.steps.roughly() / self.steps

        def pulled() -> tuple[Network, Any]:
            taught = batch._replace(action=options_of(self.first, batch.observation).mode())
            before = Trainable(
                network, self.adam, Optimiser(STRENGTH * _highest(agent.learning_rate))
            )
            after = before.minimise(lambda x: (cloning_loss(x, taught, gently=True), None), clock)[
                0
            ]
            return optax.incremental_update(after.model, network, share), after.adam

        moved, adam = jax.lax.cond(share > 0, pulled, lambda: (network, self.adam))
        return self._replace(adam=adam), with_replaced(state, network, moved)


def acting(agent: Agent, state: Any) -> Network:
    networks = agent.policy_networks(state)
    return Network(networks.torso, networks.actor)


def _highest(rate: Schedule) -> float:
    return rate if isinstance(rate, float | int) else max(rate.levels)
