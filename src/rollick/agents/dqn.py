"""Deep Q-learning.

Mnih et al. 2015, "Human-level control through deep reinforcement learning". A network gives the
value of every action. It is regressed on the reward plus the best value that a slow copy of
itself sees in the next state, over transitions drawn from replay. With `double` (van Hasselt et
al. 2016) the online network chooses that best action and the copy only values it, which removes
most of the maximum's upward bias.

Departures from the paper: Adam replaces centred RMSProp, as in most later work, and rewards are
clipped only if `reward_clip` asks for it, since that suits Atari alone.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.agents.base import Decision, Metrics
from rollick.agents.options import WithReplay
from rollick.core import Batch, Observation, Spec
from rollick.maths.counting import Clock
from rollick.maths.distributions import pick
from rollick.maths.noise import best_legal, epsilon_greedy
from rollick.nets.heads import ActionValues, Behaviour, Network
from rollick.nets.layers import MLP
from rollick.nets.optimiser import Target, Trainable
from rollick.nets.torso import Torso
from rollick.schedules import Linear, Schedule
from rollick.settings import setting


class State(NamedTuple):
    online: Trainable[Network]
    target: Target[Network]


@dataclass(frozen=True, kw_only=True)
class DQN(WithReplay):
    """Deep Q-learning: values for discrete actions, learned from replay."""

    accepts = ("choice",)

    learning_rate: Schedule = 2.5e-4
    batch_size: int = 32
    hidden: tuple[int, ...] = (512,)
    loss: Literal["squared", "huber"] = "huber"
    learning_starts: int = 50_000
    updates_per_step: float = 0.25
    tau: float | None = None
    target_every: int | None = 10_000
    epsilon: Schedule = setting(Linear(1, 0.1, 1e6), "Chance of a random action.", least=0, most=1)
    double: bool = setting(False, "Let the online network choose the next action in a target.")

    def init(self, spec: Spec, key: Array) -> State:
        torso_key, head_key = jax.random.split(key)
        torso = Torso.create(spec, self.architecture, torso_key)
        head = ActionValues(MLP.create(torso.size, spec.actions.size, self.architecture, head_key))
        network = Network(torso, head)
        return State(self.optimiser.start(network), self.target_of(network))

    def behaviour(self, state: State) -> Behaviour:
        return Behaviour(*state.online.model)

    def act(
        self, state: State, seen: Observation, carry: None, clock: Clock, key: Array
    ) -> Decision:
        values = action_values(state.online.model, seen)
        return Decision(epsilon_greedy(values, seen.mask, clock.read(self.epsilon), key))

    def targets(self, state: State, batch: Batch) -> Float[Array, " batch"]:
        """Mnih et al., algorithm 1; with `double`, van Hasselt et al., equation 4."""
        following = batch.next_observation
        values = action_values(state.target.model, following)
        judged = action_values(state.online.model, following) if self.double else values
        return batch.reward + batch.discount * pick(values, best_legal(judged, following.mask))

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> tuple[State, Metrics]:
        target = self.targets(state, batch)

        def loss(network: Network) -> tuple[Array, Array]:
            value = pick(action_values(network, batch.observation), batch.action)
            return jnp.mean(batch.weight * self.value_loss(target - value)), value

        online, value_loss, value = state.online.minimise(loss, clock)
        metrics = {
            "value_loss": value_loss,
            "value": value.mean(),
            "value_error": jnp.abs(target - value).mean(),
        }
        return State(online, state.target.following(online.model)), metrics


def action_values(network: Network, seen: Observation) -> Float[Array, "batch option"]:
    return network.head(network.torso(seen))
