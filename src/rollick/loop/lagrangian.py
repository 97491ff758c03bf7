"""The Lagrange multiplier of each cost with a limit, which rises while the cost is too high.

Stooke et al. 2020, "Responsive Safety in Reinforcement Learning by PID Lagrangian Methods", without
the derivative. Their gains are in a task's units. Here an error is a share of the limit, costs are
brought to the size of the rewards, and the multiplier grows exponentially, so one set of gains
serves every task.

A policy that explores has other costs than the greedy one that is saved. So every fourth episode is
played greedily, and only those are measured.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rollick.agents.base import Agent, Experience
from rollick.core import Frame, Timestep, Transition
from rollick.loop.extension import Extension, Turn
from rollick.loop.reward_normaliser import RewardNormaliser
from rollick.loop.state import RunState
from rollick.maths.counting import Clock
from rollick.maths.moments import Moments
from rollick.maths.returns import discount_over
from rollick.maths.trees import where_env

GREEDY_EVERY = 4
LONGEST_GREEDY = 10_000  # steps, since a greedy policy can be stuck for ever
PROPORTIONAL = 4
# The integral and the mean move this far in as many steps as the run has had so far, so they settle
# as it goes on. But they move no further than the second number before an effect could be seen.
INTEGRAL, MOST_INTEGRAL = 25, 0.2
FORGETTING, MOST_FORGETTING = 100, 0.5
SMALL_MULTIPLIER, MOST_PRESSURE = 0.05, 6.5  # which makes a multiplier of 33


class Multipliers(NamedTuple):
    """The controller's state holds each multiplier, and what has been measured to steer it."""

    episodes: Array  # [env] counted from a different number in each, so that they take turns
    totals: Array  # [env, cost + 1] of the episode in progress: each cost, and then its length
    recent: Moments  # of those totals, over the latest greedy episodes
    weight: Array  # of all the episodes in `recent`, which tends to 1
    peak: Array  # [cost] the largest mean so far, which is the unit of error where the limit is 0
    integral: Array
    multiplier: Array
    sizes: RewardNormaliser  # of each cost, and then of the reward

    @staticmethod
    def starting(num_envs: int, costs: int) -> "Multipliers":
        totals, zero = jnp.zeros((num_envs, costs + 1)), jnp.zeros(costs)
        moments, episodes = Moments.empty((costs + 1,)), jnp.arange(num_envs) + 1
        sizes = RewardNormaliser(
            totals, Moments.empty((costs + 1,), apart=True), jnp.zeros(costs + 1)
        )
        return Multipliers(episodes, totals, moments, jnp.float32(0), zero, zero, zero, sizes)

    @property
    def is_greedy(self) -> Array:
        return (self.episodes % GREEDY_EVERY == 0) & (self.totals[:, -1] < LONGEST_GREEDY)

    def after(
        self, timestep: Timestep, limits: Sequence[float], gamma: float, clock: Clock
    ) -> "Multipliers":
        cost, valid, ended = timestep.cost, timestep.valid, timestep.finished
        assert cost is not None
        reward, duration = timestep.reward.reshape(len(valid), -1).mean(-1), timestep.duration
        everywhere = jnp.broadcast_to(valid[:, None], self.totals.shape)
        discount = discount_over(None if duration is None else duration[:, None], gamma)
        sizes = self.sizes.after(jnp.column_stack([cost, reward]), discount, valid, everywhere)
        totals = self.totals + valid[:, None] * jnp.column_stack([cost, valid])
        # Before the first update no multiplier could have had an effect.
        measured = ended & (self.episodes % GREEDY_EVERY == 0) & (clock.updates.capped() > 0)
        return self._steer(
            totals, measured, np.array(limits, np.float32), clock.steps.roughly()
        )._replace(
            episodes=(self.episodes + ended) % GREEDY_EVERY,
            totals=where_env(ended, jnp.zeros_like(totals), totals),
            sizes=sizes.restart(timestep.first),
        )

    def _steer(
        self, totals: Array, measured: Array, limits: np.ndarray, steps: Array
    ) -> "Multipliers":
        count, at_once = measured.sum(), max(len(totals) / GREEDY_EVERY, 1)
        # By the usual length and not an episode's own, which would weight long ones more.
        length = jnp.where(self.weight > 0, self.recent.mean[-1], steps)
        share = GREEDY_EVERY * length / jnp.maximum(steps, 1)

        def rate(usual: float, most: float) -> Array:
            return count * jnp.minimum(usual * share, most / at_once)

        forgetting = jnp.minimum(rate(FORGETTING, MOST_FORGETTING), 1)
        weight = self.weight + forgetting * (1 - self.weight)
        recent = self.recent.blend(totals, measured, forgetting / jnp.maximum(weight, 1e-30))
        mean, spread = recent.mean[:-1], jnp.sqrt(recent.variance[:-1])
        peak = jnp.maximum(self.peak, jnp.abs(mean))
        # It aims under the limit by the standard error of a hundred episodes' mean.
        aim = limits - jnp.clip(spread / 10, 0.005 * np.abs(limits), 0.1 * np.abs(limits))
        unit = jnp.where(limits == 0, peak + 1e-30, np.abs(limits))
        error = jnp.clip((mean - aim) / unit, -1, 1) * (weight > 0)
        integral = jnp.clip(self.integral + rate(INTEGRAL, MOST_INTEGRAL) * error, 0, MOST_PRESSURE)
        pressure = jnp.clip(integral + PROPORTIONAL * error, 0, MOST_PRESSURE)
        multiplier = SMALL_MULTIPLIER * jnp.expm1(pressure)
        return self._replace(
            recent=recent, weight=weight, peak=peak, integral=integral, multiplier=multiplier
        )

    def cost_scale(self, reward_scale: Array | float) -> Array:
        """Return the factor that makes each cost's returns as large as the scaled rewards'."""
        sizes = self.sizes.size(largest_return=5)
        return jnp.mean(reward_scale) * sizes[-1] / sizes[:-1]


@dataclass(frozen=True)
class Lagrangian(Extension[Multipliers]):
    name = "lagrangian"

    agent: Agent
    num_envs: int
    limits: Mapping[str, float]
    is_on_policy: bool

    def init(self, run: RunState) -> Multipliers:
        return Multipliers.starting(self.num_envs, len(self.limits))

    def on_action(
        self, own: Multipliers, run: RunState, turn: Turn, action: Array
    ) -> tuple[Multipliers, Array]:
        networks, observation = self.agent.policy_networks(run.agent), turn.observation
        best = networks.actor.distribution(networks.torso(observation), observation.mask).mode()
        is_greedy = own.is_greedy & (run.clock.steps.capped() >= self.agent.warm_up())
        return own, where_env(is_greedy, best, action)

    def on_step(
        self, own: Multipliers, run: RunState, timestep: Timestep, transition: Transition[Frame]
    ) -> tuple[Multipliers, Transition[Frame]]:
        if self.is_on_policy:
            # A rollout must hold samples of the policy, and a greedy action is not one.
            transition = transition._replace(valid=timestep.valid & ~own.is_greedy)
        return own.after(timestep, [*self.limits.values()], self.agent.gamma, run.clock), transition

    def on_batch(
        self, own: Multipliers, batch: Experience, reward_scale: Array | float
    ) -> Experience:
        assert batch.cost is not None
        cost = own.cost_scale(reward_scale) * batch.cost
        return batch._replace(cost=cost, multiplier=own.multiplier)

    def on_interruption(self, own: Multipliers) -> Multipliers:
        sizes = own.sizes.restart(jnp.ones(self.num_envs, bool))
        return own._replace(totals=jnp.zeros_like(own.totals), sizes=sizes)

    def metrics(self, own: Multipliers) -> dict[str, float]:
        columns = {"multiplier": np.asarray(own.multiplier)}
        if own.weight > 0:
            columns["greedy_cost"] = np.asarray(own.recent.mean)
        return {
            f"{metric}/{name}": float(values[index])
            for metric, values in columns.items()
            for index, name in enumerate(self.limits)
        }
