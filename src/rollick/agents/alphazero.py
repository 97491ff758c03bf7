"""AlphaZero, with Gumbel search.

Silver et al. 2018, "A General Reinforcement Learning Algorithm that Masters Chess, Shogi and Go
through Self-Play", and Danihelka et al. 2022, "Policy Improvement by Planning with Gumbel". Search
ahead by the game's own rules, with a network to propose moves and to value positions. The search
plays better than the network does, so teach the network the search's policy, and the results that
followed. A better network then makes a better search. Unlike PPO, it needs the rules themselves.

Departures from the papers: the networks are small, with an actor and a critic on one torso; a value
is regressed on the search's value and on the lambda-return of its player's later positions, so that
no game need end before it is learned from; some moves are random; a few dozen simulations take the
place of 800, as Gumbel search allows.
"""

import importlib.util
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rollick.agents.base import Decision, Learned, Metrics
from rollick.agents.common.search import Lookahead
from rollick.agents.common.settings import WithRollouts
from rollick.buffers.rollout import values_along
from rollick.core import Choices, Observation, Spec, Transition
from rollick.errors import missing_extra
from rollick.maths.counting import Clock
from rollick.maths.losses import mean_where
from rollick.maths.noise import uniform_action
from rollick.maths.returns import advantages
from rollick.networks.heads import CategoricalActor, PolicyNetworks, StateValue
from rollick.networks.layers import MLP
from rollick.networks.optimiser import Trainable
from rollick.networks.torso import Torso
from rollick.schedules import Schedule
from rollick.settings import setting

State = Trainable[PolicyNetworks]


class Sample(NamedTuple):
    observation: Observation
    policy: Array  # the search's
    target: Array
    valid: Array


@dataclass(frozen=True, kw_only=True)
class AlphaZero(WithRollouts):
    """AlphaZero: a network that learns from a search, which the network guides."""

    accepts = ("game",)
    can_remember = False

    gamma: float = 1.0
    learning_rate: Schedule = 1e-3
    rollout_steps: int = 16
    epochs: int = 4
    simulations: int = setting(
        32, "Positions that the search adds for each move.", least=2, most=10**5
    )
    return_lambda: float = setting(
        0.8, "Reach of a value's target: 1 is the game's result.", least=0, most=1
    )
    search_share: float = setting(
        0.5, "Share of a value's target that is the search's value.", least=0, most=1
    )
    random_share: float = setting(0.1, "Share of moves that are random.", least=0, most=1)
    value_coefficient: float = setting(1.0, "Weight of the value loss.", least=0)

    def default_num_envs(self) -> int:
        return 128

    def init(self, spec: Spec, key: Array) -> State:
        if importlib.util.find_spec("mctx") is None:
            raise missing_extra("alphazero", "games")
        torso_key, actor_key, critic_key = jax.random.split(key, 3)
        torso, moves = Torso.create(spec, self.architecture, torso_key), spec.actions.size
        actor = MLP.create(torso.size, moves, self.architecture, actor_key, 0.01)
        critic = MLP.create(torso.size, 1, self.architecture, critic_key, 0.01)
        networks = PolicyNetworks(torso, CategoricalActor(actor, (moves,)), StateValue(critic))
        return self.optimiser.start(networks)

    def policy_networks(self, state: State) -> PolicyNetworks:
        return state.model

    def act(
        self, state: State, observation: Observation, carry: None, clock: Clock, key: Array
    ) -> Decision:
        """Choose the network's own move, which `plan` improves on."""
        policy = state.model.actor.distribution(state.model.torso(observation), observation.mask)
        chances = jnp.exp(policy.log_probabilities[:, 0])
        return Decision(policy.sample(key), extras=(chances, jnp.zeros(len(chances))))

    def plan(self, state: State, lookahead: Lookahead, key: Array) -> Decision:
        """Random moves lead play to positions that good moves never would."""
        search_key, coin_key, move_key = jax.random.split(key, 3)
        found = lookahead.search(state.model, self.simulations, 1.0, search_key)
        legal = lookahead.positions.legal_action_mask.astype(bool)
        is_random = jax.random.uniform(coin_key, (len(legal), 1)) < self.random_share
        blunder = uniform_action(Choices(legal.shape[1:]), len(legal), legal, move_key)
        move = jnp.where(is_random, blunder, found.move[:, None])
        return Decision(move, extras=(found.policy, found.value))

    def samples(self, networks: PolicyNetworks, rollout: Transition[Observation]) -> Sample:
        value, next_value = values_along(lambda x: networks.critic(networks.torso(x)), rollout)
        ends = rollout.terminated, rollout.truncated, rollout.valid
        advantage = advantages(
            rollout.reward, value, next_value, *ends, self.gamma, self.return_lambda
        )
        policy, searched = rollout.extras
        target = self.search_share * searched + (1 - self.search_share) * (value + advantage)
        return Sample(rollout.observation, policy, target, rollout.valid)

    def loss(self, networks: PolicyNetworks, batch: Sample) -> tuple[Array, Metrics]:
        """Return the loss of Silver et al., equation 1."""
        features = networks.torso(batch.observation)
        policy = networks.actor.distribution(features, batch.observation.mask)
        value = networks.critic(features)
        terms = {
            "actor_loss": -(batch.policy * policy.log_probabilities[:, 0]).sum(-1),
            "value_loss": (batch.target - value) ** 2,
            "entropy": policy.entropy(),
            "value": value,
        }
        means = {name: mean_where(term, batch.valid) for name, term in terms.items()}
        return means["actor_loss"] + self.value_coefficient * means["value_loss"], means

    def learn(
        self, state: State, batch: Transition[Observation], clock: Clock, key: Array
    ) -> Learned:
        def update(state: State, minibatch: Sample) -> tuple[State, Metrics]:
            state, _, metrics = state.minimise(lambda x: self.loss(x, minibatch), clock)
            return state, metrics

        return self.over_epochs(update, state, self.samples(state.model, batch), key, clock)
