"""Augmented random search.

Mania, Guy and Recht 2018, "Simple random search provides a competitive approach to reinforcement
learning", version V2-t. Draw a few random directions in the space of weights, play one episode a
little way along each and one a little way back, and step along those that did best. It reads only
the returns of whole episodes, so it has no discount, no critic and no gradient. ERL also judges by
episodes, but breeds a population where this moves one policy.

Departures from the paper: a direction's two episodes start from one seed, so that luck does not
tell them apart; the statistics of observations move at every step, as in the other algorithms;
layers have biases, which change less than weights since a large one holds an action at its bound;
tanh bounds an action. A discrete action is the legal one of highest output.
"""

from dataclasses import dataclass
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from rollick.agents.base import Agent, Decision, Learned
from rollick.agents.common.episode_queue import EpisodeQueue
from rollick.buffers.empty import EmptyBatch, EmptyBuffer
from rollick.core import SEEDS, Choices, Observation, Spec, Timestep
from rollick.errors import Refused, flag
from rollick.maths.counting import Clock
from rollick.maths.keys import normal
from rollick.networks.heads import CategoricalActor, DeterministicActor, Network, PolicyNetworks
from rollick.networks.layers import MLP, Activation
from rollick.networks.optimiser import learned_part
from rollick.networks.torso import Torso
from rollick.schedules import Schedule
from rollick.settings import setting

# Every algorithm has these settings, and this one has no use for them.
UNUSED = "gamma batch_size adam_betas adam_epsilon weight_decay max_grad_norm max_grad_value"
BIAS_SHARE = 0.25  # of a weight's random change


class State(NamedTuple):
    network: Network
    directions: Float[Array, "direction weight"]
    noise: Array  # how far along them this iteration's episodes are played
    queue: EpisodeQueue  # each direction's episode forward, and then its episode back
    iterations: Array


def ascent(
    directions: Float[Array, "direction weight"], returns: Float[Array, "direction 2"], top: int
) -> Float[Array, " weight"]:
    """Return the step of algorithm 2, lines 6 and 7, for a step size of 1."""
    best = jnp.argsort(-returns.max(-1))[:top]
    kept = returns[best]
    # Dividing by the spread removes the rewards' units. Where it is 0, so is every difference.
    spread = kept.std()
    gains = (kept[:, 0] - kept[:, 1]) / jnp.where(spread > 0, spread, 1)
    return gains @ directions[best] / len(best)


def shift_weights(network: Network, change: Float[Array, " weight"]) -> Network:
    weights, unravel = ravel_pytree(learned_part(network))
    return eqx.combine(unravel(weights + change), network)


@dataclass(frozen=True, kw_only=True)
class ARS(Agent):
    """Augmented random search: one policy, moved toward its best random changes."""

    accepts = ("continuous", "choice", "choices")
    controls_resets, can_remember = True, False

    gamma: float = 1.0
    hidden: tuple[int, ...] = ()
    activation: Activation = "tanh"
    normalise_observations: bool = True
    learning_rate: Schedule = setting(0.02, "Step size, in units of the weights.", least=0)
    noise: Schedule = setting(0.03, "Deviation of each weight's random change.", above=0)
    directions: int = setting(
        8, "Directions in an iteration, each played both ways.", least=1, most=10_000, fixed=True
    )
    top_share: float = setting(
        0.5, "Share of them, the best, that a step follows.", above=0, most=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if unused := self.changed(UNUSED.split()):
            raise Refused(
                "ARS compares whole episodes, with no discount, minibatch or gradient. Leave out "
                f"{' and '.join(map(flag, unused))}."
            )

    def default_num_envs(self) -> int:
        return 2 * self.directions

    def buffer(self, spec: Spec, frames: int, most_steps: int | None) -> EmptyBuffer:
        return EmptyBuffer()

    def init(self, spec: Spec, key: Array) -> State:
        torso_key, actor_key, directions_key = jax.random.split(key, 3)
        torso, actions = Torso.create(spec, self.architecture, torso_key), spec.actions
        mlp = MLP.create(torso.size, actions.outputs, self.architecture, actor_key, output_gain=0)
        network = Network(torso, DeterministicActor(mlp))
        if isinstance(actions, Choices):
            network = Network(torso, CategoricalActor(mlp, actions.sizes, actions.ordered))
        return self.start_iteration(network, spec.num_envs, Clock.at(), directions_key)

    def start_iteration(self, network: Network, num_envs: int, clock: Clock, key: Array) -> State:
        """Draw the directions (line 4), and queue their episodes."""
        arrays = jax.tree.leaves(learned_part(network))
        sizes = np.concatenate([np.full(x.size, 1 if x.ndim > 1 else BIAS_SHARE) for x in arrays])
        directions = sizes * normal(key, (self.directions, len(sizes)))
        queue = EpisodeQueue.of(2 * self.directions, num_envs)
        return State(network, directions, jnp.float32(clock.read(self.noise)), queue, jnp.int32(0))

    def policy_networks(self, state: State) -> PolicyNetworks:
        return PolicyNetworks(*state.network)

    def act(
        self, state: State, observation: Observation, carry: None, clock: Clock, key: Array
    ) -> Decision:
        """Play each environment's episode with its own change of the weights (line 5)."""

        def play(episode: Array, observation: Observation) -> Array:
            distance = jnp.where(episode % 2, -state.noise, state.noise)
            torso, actor = shift_weights(state.network, distance * state.directions[episode // 2])
            seen = jax.tree.map(lambda x: x[None], observation)
            return actor.distribution(torso(seen), seen.mask).mode()[0]

        action = jax.vmap(play)(state.queue.episode, observation)
        seeds = state.iterations * self.directions + np.arange(2 * self.directions) // 2
        return Decision(action, orders=state.queue.orders(seeds % SEEDS))

    def observe(self, state: State, timestep: Timestep, key: Array) -> State:
        return state._replace(queue=state.queue.after(timestep))

    def after_interruption(self, state: State) -> State:
        return state._replace(queue=state.queue.restart())

    def batches_due(self, state: State) -> Array:
        return ~state.queue.is_busy.any()

    def learn(self, state: State, batch: EmptyBatch, clock: Clock, key: Array) -> Learned:
        returns, top = state.queue.returns.reshape(-1, 2), round(self.top_share * self.directions)
        step = clock.read(self.learning_rate) * ascent(state.directions, returns, max(top, 1))
        network = shift_weights(state.network, step)
        following = self.start_iteration(network, len(state.queue.episode), clock, key)
        metrics = {"best_return": returns.max(), "return_spread": returns.std()}
        return Learned(following._replace(iterations=state.iterations + 1), metrics)
