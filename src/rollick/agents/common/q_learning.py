"""What the methods that value each discrete action have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.agents.base import ActionKind, AgentState, Decision, Learned
from rollick.agents.common.settings import WithRandomActions, WithReplay
from rollick.core import Batch, Observation, Spec
from rollick.maths.counting import Clock
from rollick.maths.noise import best_legal, epsilon_greedy
from rollick.networks.heads import Network, PolicyNetworks
from rollick.networks.optimiser import Target, Trainable
from rollick.networks.torso import Torso
from rollick.networks.values import Greedy, PerAction, branches_of
from rollick.schedules import Linear, Schedule
from rollick.settings import setting


@dataclass(frozen=True, kw_only=True)
class WithEpsilon(WithRandomActions):
    """The agent takes the action of best value, or now and then a random one."""

    accepts: ClassVar[tuple[ActionKind, ...]] = ("choice",)

    hidden: tuple[int, ...] = (512,)
    epsilon: Schedule = setting(Linear(1, 0.01, 1e6), "Chance of a random action.", least=0, most=1)
    dueling: bool = setting(
        False, "Learn a state's value and each action's advantage apart.", fixed=True
    )

    def value_network(
        self, spec: Spec, outputs: int, head: Callable[[PerAction], eqx.Module], key: Array
    ) -> Network:
        """Create a torso, and a head with this many outputs for each action."""
        torso_key, head_key = jax.random.split(key)
        torso = Torso.create(spec, self.architecture, torso_key)
        net = PerAction.create(
            torso.size, spec.actions, outputs, self.architecture, self.dueling, head_key
        )
        return Network(torso, head(net))

    def exploration_rate(self) -> Schedule:
        """Leave exploring to the loop if actions are held, since only the loop can hold one."""
        return self.epsilon if self.random_hold > 1 else 0.0

    def online(self, state: AgentState) -> Network:
        """Return the online network, which is the one that acts."""
        return state.online.model

    def policy_networks(self, state: AgentState) -> PolicyNetworks:
        torso, head = self.online(state)
        return PolicyNetworks(torso, Greedy(head))

    def trained_networks(self, state: AgentState) -> PolicyNetworks:
        torso, head = self.online(state)
        return PolicyNetworks(torso, Greedy(head), head)

    def act(
        self, state: AgentState, observation: Observation, carry: None, clock: Clock, key: Array
    ) -> Decision:
        values = action_values(self.online(state), observation)
        epsilon = 0.0 if self.random_hold > 1 else clock.read(self.epsilon)
        branches = branches_of(self.online(state).head)
        return Decision(epsilon_greedy(values, observation.mask, epsilon, key, branches))


@dataclass(frozen=True, kw_only=True)
class WithAtariReplay(WithReplay):
    """Replay and targets are as Mnih et al. 2015 set them, which the later papers kept."""

    batch_size: int = 32
    learning_starts: int = 50_000
    updates_per_step: float = 0.25
    tau: float | None = None
    target_every: int | None = 10_000
    double: bool = setting(False, "Let the online network choose the next action in a target.")

    def next_action(self, online: Network, target_values: Array, following: Observation) -> Array:
        """Choose the target's action: with `double`, as in van Hasselt et al. 2016, equation 4."""
        values = action_values(online, following) if self.double else target_values
        return best_legal(values, following.mask, branches_of(online.head))


@dataclass(frozen=True, kw_only=True)
class WithQuantiles(WithAtariReplay):
    """The agent learns the distribution of returns by quantile regression."""

    learning_rate: Schedule = 5e-5
    adam_epsilon: float = 0.01 / 32
    quantiles: int = setting(
        32, "Quantiles of each action's return.", least=2, most=1000, fixed=True
    )
    huber_threshold: float = setting(
        1.0, "Errors under this are squared; 0 gives true quantiles.", least=0
    )


class State(NamedTuple):
    online: Trainable[Network]
    target: Target[Network]


def action_values(network: Network, observation: Observation) -> Float[Array, "*batch option"]:
    return network.head(network.torso(observation))


def fit(
    state: State,
    losses: Callable[[Network], tuple[Array, Array]],
    target: Array,
    batch: Batch,
    clock: Clock,
) -> Learned:
    """Take one update. `losses` gives each sample's loss and its estimate of the mean `target`."""

    def loss(network: Network) -> tuple[Array, tuple[Array, Array]]:
        each, value = losses(network)
        return jnp.mean(batch.weight * each), (each, value)

    online, value_loss, (each, value) = state.online.minimise(loss, clock)
    metrics = {
        "value_loss": value_loss,
        "value": value.mean(),
        "value_error": jnp.abs(target - value).mean(),
    }
    return Learned(State(online, state.target.following(online.model)), metrics, each)
