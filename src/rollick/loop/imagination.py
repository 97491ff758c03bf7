"""Learning a model of the task, and putting steps that it imagines into each batch of replay.

As in Janner et al. 2019, "When to Trust Your Model", rollouts of the current policy branch off real
steps. Here a pool of them moves on by one step every few updates, so there is no second replay.

An imagined step is the model's prediction plus the error that it makes on a real step. For a
rollout's first step that is the one it branches off, so only the effect of the other action is the
model's, and the noise is the task's own (Froehlich et al. 2022, "On-Policy Model Errors in
Reinforcement Learning").
"""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from rollick.agents.base import AgentState, Experience
from rollick.agents.common.settings import WithReplay
from rollick.buffers.replay import ReplayBuffer
from rollick.core import Batch, Continuous, Observation, Spec
from rollick.loop.extension import Extension
from rollick.loop.state import Purpose, RunState
from rollick.maths.counting import Count
from rollick.maths.noise import uniform_action
from rollick.maths.trees import where_env
from rollick.networks.actuator import as_inputs
from rollick.networks.dynamics import (
    REWARD,
    TERMINAL_REWARD,
    TERMINATION,
    Dynamics,
    Examples,
    Targets,
)
from rollick.networks.optimiser import Optimiser, once_in

# The pool holds this many batches, and serves this many updates before it moves on.
BATCHES, PERIOD = 2, 4
HELD_OUT_EVERY = 10  # of replay's rows
# Shares of imagined actions that are random. A value for each option needs each option tried.
RANDOM_NUMBERS, RANDOM_CHOICES = 0.1, 0.5
# A rollout ends this far outside the range of real inputs. That range narrows by this share at each
# move, since the normaliser that it is measured by changes.
MARGIN, NARROWING = 0.5, 1e-3
STREAM = 2**20  # folded into a key, to keep it apart from the algorithm's


class Rollouts(NamedTuple):
    latest: Batch  # the last step of each
    is_used: Bool[Array, " rollout"]
    goes_on: Bool[Array, " rollout"]


class Range(NamedTuple):
    """An agent would find values to exploit beyond real inputs, such as a flag at 2."""

    low: Array
    high: Array

    def including(self, vectors: Array) -> "Range":
        step = NARROWING * (self.high - self.low)
        low, high = self.low + step, self.high - step
        return Range(jnp.minimum(low, vectors.min(0)), jnp.maximum(high, vectors.max(0)))

    def is_near(self, vectors: Array) -> Bool[Array, " batch"]:
        return ((vectors > self.low - MARGIN) & (vectors < self.high + MARGIN)).all(-1)


class ImaginationState(NamedTuple):
    model: Dynamics
    rollouts: Rollouts
    range: Range


@dataclass(frozen=True)
class Imagination(Extension[ImaginationState]):
    name = "imagination"

    agent: WithReplay
    spec: Spec
    replay: ReplayBuffer

    def init(self, run: RunState) -> ImaginationState:
        agent, key = self.agent, jax.random.fold_in(run.key(Purpose.INIT, Count.of(0)), STREAM)
        blank = jax.tree.map(jnp.zeros_like, self._sample(run, key)[0])
        optimiser = Optimiser(agent.model_learning_rate, weight_decay=0.01, max_grad_norm=10)
        model = Dynamics.create(self._as_examples(blank), agent.model_hidden, optimiser, key)
        none, zeros = jnp.zeros(self._pool_size, bool), jnp.zeros(self.spec.vector)
        return ImaginationState(model, Rollouts(blank, none, none), Range(zeros, zeros))

    def on_batch(
        self, own: ImaginationState, batch: Experience, reward_scale: Array | float
    ) -> Experience:
        size = self.agent.batch_size
        latest, is_used, _ = jax.tree.map(lambda x: x[:size], own.rollouts)
        return where_env(is_used, latest, batch)

    def on_update(
        self, own: ImaginationState, run: RunState, batch: Experience
    ) -> tuple[ImaginationState, AgentState]:
        own = once_in(PERIOD, run.clock, lambda x: self._refresh(x, run), own)
        # Each batch reads the front of the pool.
        rollouts = jax.tree.map(lambda x: jnp.roll(x, len(x) // PERIOD, 0), own.rollouts)
        return own._replace(rollouts=rollouts), run.agent

    def metrics(self, own: ImaginationState) -> dict[str, float]:
        share = float(own.rollouts.is_used.mean())
        return {"model_error": float(own.model.unexplained), "imagined_share": share}

    @property
    def _pool_size(self) -> int:
        return BATCHES * self.agent.batch_size

    @property
    def _frame_size(self) -> int:
        return self.spec.vector // self.replay.frames

    def _refresh(self, own: ImaginationState, run: RunState) -> ImaginationState:
        """Train the model, and move each rollout on by a step. One that has ended starts again."""
        key = jax.random.fold_in(run.key(Purpose.SAMPLE, run.clock.updates), STREAM)
        sample_key, action_key, coin_key = jax.random.split(key, 3)
        real, is_held_out = self._sample(run, sample_key)
        examples = self._as_examples(real)
        model = own.model.including(examples)
        fitted, expected = model.fit(examples, is_held_out, run.clock)

        latest, _, goes_on = own.rollouts
        seen = where_env(goes_on, latest.next_observation, real.observation)
        action = self._act(run, seen, action_key)
        predicted = model.predict(self._as_inputs(seen, action))
        errors = (examples.targets - expected.targets) * examples.known
        change, reward, chance = correct(predicted.targets, errors, goes_on)
        assert seen.vector is not None
        following = run.observer.preprocessor.moved_on(seen.vector, change)
        known = own.range.including(jnp.vstack(_vectors_of(real)))
        step = real._replace(
            observation=seen,
            action=action,
            reward=reward,
            discount=self.replay.gamma_at(run.clock) * (1 - chance),
            next_observation=seen._replace(vector=following.clip(*known)),
        )

        is_sound = predicted.is_agreed & known.is_near(following) & (real.weight > 0)
        use, last = jax.random.uniform(coin_key, (2, self._pool_size))
        # The model is trusted as far as it explains held-out steps.
        is_used = is_sound & (use < self.agent.model_share * (1 - model.unexplained))
        goes_on = is_sound & (last < (1 - chance) * (1 - 1 / self.agent.model_horizon))
        return ImaginationState(fitted, Rollouts(step, is_used, goes_on), known)

    def _act(self, run: RunState, seen: Observation, key: Array) -> Array:
        """Act as the agent would, but try more at random, since that costs nothing here."""
        size, (own_key, random_key, coin_key) = self._pool_size, jax.random.split(key, 3)
        carry = self.agent.carry(dataclasses.replace(self.spec, num_envs=size))
        chosen = self.agent.act(run.agent, seen, carry, run.clock, own_key).action
        random = uniform_action(self.spec.actions, size, None, random_key)
        share = RANDOM_NUMBERS if isinstance(self.spec.actions, Continuous) else RANDOM_CHOICES
        return where_env(jax.random.uniform(coin_key, (size,)) < share, random, chosen)

    def _sample(self, run: RunState, key: Array) -> tuple[Batch, Array]:
        """Sample single steps, whose discount is 0 only at an end, and flag those held out."""
        replay = dataclasses.replace(
            self.replay, batch_size=self._pool_size, n_step=1, gamma=1.0, horizon_share=None
        )
        batch, drawn = replay.sample(run.buffer, run.observer.preprocessor, run.clock, key)
        return batch, drawn.row % HELD_OUT_EVERY == 0

    def _as_examples(self, real: Batch) -> Examples:
        before, after = _vectors_of(real)
        changes, terminated = (after - before)[:, -self._frame_size :], real.discount == 0
        goes_on = jnp.broadcast_to(~terminated[:, None], changes.shape)
        known = jnp.column_stack([goes_on, ~terminated, terminated, jnp.ones_like(terminated)])
        return Examples(
            self._as_inputs(real.observation, real.action),
            jnp.column_stack([changes, real.reward, real.reward, terminated]),
            known & (real.weight > 0)[:, None],
        )

    def _as_inputs(self, seen: Observation, action: Array) -> Array:
        assert seen.vector is not None
        return jnp.hstack([seen.vector, *as_inputs(self.spec.actions, action)])


def _vectors_of(steps: Batch) -> tuple[Array, Array]:
    before, after = steps.observation.vector, steps.next_observation.vector
    assert before is not None and after is not None
    return before, after


def correct(
    predicted: Targets, errors: Targets, is_elsewhere: Bool[Array, " batch"]
) -> tuple[Array, Array, Array]:
    """Add the model's errors on real steps to its predictions.

    Return the change in the observation, the expected reward and the chance of a termination.
    Where a prediction `is_elsewhere` than its real step, it borrows only the noise of the change,
    since another state's surprising reward or crash says nothing of this one.
    """
    change = (predicted + errors)[:, :REWARD]
    outcome = predicted + errors * ~is_elsewhere[:, None]
    chance = outcome[:, TERMINATION].clip(0, 1)
    return change, (1 - chance) * outcome[:, REWARD] + chance * outcome[:, TERMINAL_REWARD], chance
