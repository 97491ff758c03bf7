"""Categorical DQN.

Bellemare et al. 2017, "A Distributional Perspective on Reinforcement Learning". Where DQN learns
the mean return of an action, C51 learns its whole distribution, as probabilities on a fixed grid
of returns, the atoms. A target shrinks the next state's atoms by the discount and shifts them by
the reward, which takes them off the grid, so their mass is projected back onto it. Actions are
still chosen by the mean.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rollick.agents.base import Learned
from rollick.agents.common.q_learning import State, WithAtariReplay, WithEpsilon, fit
from rollick.core import Batch, Spec
from rollick.errors import Refused
from rollick.maths.counting import Clock
from rollick.maths.quantiles import project
from rollick.networks.heads import Network
from rollick.networks.values import AtomValues, branches_of, of_action
from rollick.schedules import Schedule
from rollick.settings import setting


@dataclass(frozen=True, kw_only=True)
class C51(WithEpsilon, WithAtariReplay):
    """Categorical DQN: each action's return as probabilities on a fixed grid."""

    accepts = ("choice", "branches")
    can_point = True

    learning_rate: Schedule = 2.5e-4
    adam_epsilon: float = 0.01 / 32
    atoms: int = setting(51, "Points in the grid of returns.", least=2, most=1000, fixed=True)
    support: tuple[float, float] = setting(
        (-10.0, 10.0),
        "Lowest and highest return in that grid, after any reward scaling.",
        fixed=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.support[0] >= self.support[1]:
            raise Refused(f"--support takes the lowest return first, not {self.support}.")

    def init(self, spec: Spec, key: Array) -> State:
        network = self.value_network(
            spec, self.atoms, lambda net: AtomValues(net, self.support), key
        )
        return State(self.optimiser.start(network), self.target_of(network))

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> Learned:
        """Take one update of the paper's algorithm 1."""
        torso, head = state.target.model
        branches = branches_of(head)
        following = head.returns(torso(batch.next_observation))
        best = self.next_action(state.online.model, following.mean(), batch.next_observation)
        atoms, probabilities = following.values, of_action(following.probabilities, best, branches)
        returns = batch.reward[:, None] + batch.discount[:, None] * atoms
        target = project(returns, probabilities, atoms)

        def losses(network: Network) -> tuple[Array, Array]:
            outputs = network.head.net(network.torso(batch.observation))
            if branches:
                # Probabilities do not add up as values do, so each branch learns the whole target.
                logs = of_action(jax.nn.log_softmax(outputs), batch.action, branches)
                chances = of_action(jax.nn.softmax(outputs), batch.action, branches)
                return -(target * logs).sum(-1), chances @ atoms
            logits = of_action(outputs, batch.action)
            return -(target * jax.nn.log_softmax(logits)).sum(-1), jax.nn.softmax(logits) @ atoms

        learned = fit(state, losses, target @ atoms, batch, clock)
        # With a margin, since a return that belongs exactly on the edge is no cause for alarm.
        outside = jnp.abs(returns - jnp.clip(returns, *self.support)) > 0.1 * (atoms[1] - atoms[0])
        clipped = (outside * probabilities).sum(-1).mean()
        return learned._replace(metrics=learned.metrics | {"clipped_mass": clipped})

    def advice(self, metrics: dict[str, float]) -> str | None:
        if metrics.get("clipped_mass", 0) < 0.1:
            return None
        return (
            f"Returns fall outside C51's support of {self.support[0]:g} to {self.support[1]:g}, "
            "so its values are clipped. Widen it with --support LOW HIGH, or shrink rewards with "
            "--reward-scale."
        )
