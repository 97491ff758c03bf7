"""Going online without forgetting: a pull toward the policy that a run began with, which fades.

A critic that is new, or that has seen only offline data, misleads its actor at first. So after each
update the policy takes one more step, toward what the first policy would do in that batch. That
step has its own optimiser, so neither the algorithm's loss nor the units of its rewards affect it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from rollick.agents.base import Agent, AgentState, Experience
from rollick.agents.bc import action_distribution, cloning_loss
from rollick.core import Batch
from rollick.loop.extension import Extension
from rollick.loop.state import RunState
from rollick.maths.trees import with_replaced
from rollick.networks.heads import Network
from rollick.networks.optimiser import Optimiser, Trainable

STRENGTH = 2  # times the algorithm's own highest learning rate


class GuideState(NamedTuple):
    first: Network
    adam: optax.OptState
    steps: Array  # by which the pull has gone


@dataclass(frozen=True)
class Guide(Extension[GuideState]):
    name = "guide"

    agent: Agent
    steps: int

    def init(self, run: RunState) -> GuideState:
        network = jax.tree.map(jnp.array, acting(self.agent, run.agent))
        return GuideState(network, Optimiser(0.0).start(network).adam, jnp.float32(self.steps))

    def on_update(
        self, own: GuideState, run: RunState, batch: Experience
    ) -> tuple[GuideState, AgentState]:
        assert isinstance(batch, Batch)
        network, share = acting(self.agent, run.agent), 1 - run.clock.steps.roughly() / own.steps
        rate = self.agent.learning_rate
        optimiser = Optimiser(
            STRENGTH * (rate if isinstance(rate, float | int) else max(rate.levels))
        )

        def pull() -> tuple[Network, optax.OptState]:
            taught = batch._replace(action=action_distribution(own.first, batch.observation).mode())
            after, _, _ = Trainable(network, own.adam, optimiser).minimise(
                lambda x: (cloning_loss(x, taught, gently=True), None), run.clock
            )
            return optax.incremental_update(after.model, network, share), after.adam

        moved, adam = jax.lax.cond(share > 0, pull, lambda: (network, own.adam))
        return own._replace(adam=adam), with_replaced(run.agent, network, moved)


def acting(agent: Agent, state: AgentState) -> Network:
    """Return the torso and the actor, which are all that acting needs."""
    networks = agent.policy_networks(state)
    return Network(networks.torso, networks.actor)
