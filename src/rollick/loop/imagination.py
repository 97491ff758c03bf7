"""Learning a model of the task, and putting steps that it imagines into each batch of replay.

As in Janner et al. 2019, "When to Trust Your Model", short rollouts of the current policy branch
off real steps. Here each rollout moves on by one step at every update, so none is ever stored.

An imagined step is the model's prediction plus the error that it makes on a real step. For a
rollout's first step that is the one it branches off, so only the effect of the other action is the
model's, and the noise is the task's own (Froehlich et al. 2022, "On-Policy Model Errors").
"""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rollick.agents.base import AgentState, Experience
from rollick.agents.common.settings import WithReplay
from rollick.buffers.replay import ReplayBuffer
from rollick.core import Batch, Continuous, Observation, Spec
from rollick.errors import Refused
from rollick.loop.extension import Extension
from rollick.loop.state import Purpose, RunState
from rollick.maths.counting import Count
from rollick.maths.moments import Moments
from rollick.maths.noise import uniform_action
from rollick.maths.trees import where_env
from rollick.networks.actuator import as_inputs
from rollick.networks.dynamics import (
    RARE_LOGIT,
    TERMINATION,
    Ensemble,
    prediction_losses,
)
from rollick.networks.layers import Architecture
from rollick.networks.optimiser import Optimiser, Trainable, once_in

MEMBERS, FIT_EVERY = 3, 2
OPTIMISER = Optimiser(3e-3, weight_decay=0.01, max_grad_norm=10)
HELD_OUT_EVERY = 10  # of replay's slots
FORGETTING = 0.02  # of the held-out error, at each fit
DOUBT = 2  # a step is dropped if the members' variance is this many times that error
STREAM = 2**20  # folded into a key, to keep it apart from the algorithm's


class Examples(NamedTuple):
    inputs: Array
    targets: Array
    known: Array


class Model(NamedTuple):
    ensemble: Trainable[Ensemble]
    inputs: Moments
    amounts: Moments  # which are all the targets but the last
    error: Array  # [amount] the mean square on held-out steps, as a share of the variance

    def fitted(self, examples: Examples, is_held_out: Array, run: RunState) -> "Model":
        """Take one step of training, and measure the error on the examples that are held out."""
        inputs, targets, known = examples
        own = self._replace(
            inputs=self.inputs.including(inputs, known[:, -1]),
            amounts=self.amounts.including(targets[:, :-1], known[:, :-1]),
        )
        wanted = targets.at[:, :-1].set(own.amounts.standardise(targets[:, :-1], 0))

        def loss(ensemble: Ensemble) -> tuple[Array, Array]:
            outputs, counted = ensemble(own.inputs.standardise(inputs, 0)), known & ~is_held_out
            losses = [prediction_losses(each, wanted, counted).sum() for each in outputs]
            return jnp.stack(losses).sum(), outputs.mean(0)

        ensemble, _, outputs = self.ensemble.minimise(loss, run.clock)
        tested = (known & is_held_out)[:, :-1]
        change = (tested * ((outputs - wanted)[:, :-1] ** 2 - self.error)).sum(0)
        error = self.error + FORGETTING * change / jnp.maximum(tested.sum(0), 1)
        return own._replace(ensemble=ensemble, error=error)

    def predict(self, inputs: Array) -> tuple[Array, Array, Array]:
        """Return the amounts, whether the episode ends, and whether the members agree."""
        outputs = self.ensemble.model(self.inputs.standardise(inputs, 0))
        mean, spread = outputs.mean(0), outputs.var(0)[:, :-1] / (self.error + 1e-3)
        amounts = self.amounts.mean + mean[:, :-1] * jnp.sqrt(self.amounts.variance)
        agree = self._mean_over_varied(spread) < DOUBT
        return amounts, mean[:, TERMINATION] + RARE_LOGIT > 0, agree

    @property
    def unexplained(self) -> Array:
        """Return the share of the variance that it misses on held-out steps, at most 1."""
        return self._mean_over_varied(jnp.minimum(self.error, 1))

    def _mean_over_varied(self, values: Array) -> Array:
        """Leave out what is constant, which takes no skill to predict, and the rare last reward."""
        mean, variance = self.amounts.mean[:-1], self.amounts.variance[:-1]
        varies = variance > (1e-4 * mean) ** 2
        return (values[..., :-1] * varies).sum(-1) / jnp.maximum(varies.sum(), 1)


class Imagined(NamedTuple):
    model: Model
    steps: Batch  # the latest of each rollout
    is_used: Array
    goes_on: Array


@dataclass(frozen=True)
class Imagination(Extension[Imagined]):
    name = "imagination"

    agent: WithReplay
    spec: Spec
    replay: ReplayBuffer

    @property
    def rollouts(self) -> int:
        return max(round(self.agent.model_share * self.agent.batch_size), 1)

    def init(self, run: RunState) -> Imagined:
        if run.observer.stack.mask is not None:
            raise Refused(
                "A learned model does not predict which moves will be legal, and this task has "
                "masks. Leave out --model-share."
            )
        key = jax.random.fold_in(run.key(Purpose.INIT, Count.of(0)), STREAM)
        real = jax.tree.map(jnp.zeros_like, self._sample(run, key)[0])
        inputs, targets = (x.shape[1] for x in self._as_examples(real)[:2])
        layers = Architecture(self.agent.model_hidden, "silu", "fan-in", layer_norm=False)
        model = Model(
            OPTIMISER.start(Ensemble.create(MEMBERS, inputs, targets, layers, key)),
            Moments.empty((inputs,)),
            Moments.empty((targets - 1,), apart=True),
            jnp.ones(targets - 1),
        )
        no = jnp.zeros(self.rollouts, bool)
        return Imagined(model, self._first_rows(real), no, no)

    def on_batch(self, own: Imagined, batch: Experience, reward_scale: Array | float) -> Experience:
        mixed = where_env(own.is_used, own.steps, self._first_rows(batch))
        return jax.tree.map(lambda x, y: jnp.concatenate([x, y[len(x) :]]), mixed, batch)

    def on_update(
        self, own: Imagined, run: RunState, batch: Experience
    ) -> tuple[Imagined, AgentState]:
        key = jax.random.fold_in(run.key(Purpose.SAMPLE, run.clock.updates), STREAM)
        sample_key, key = jax.random.split(key)
        real, is_held_out = self._sample(run, sample_key)
        examples = self._as_examples(real)
        model = once_in(
            FIT_EVERY, run.clock, lambda x: x.fitted(examples, is_held_out, run), own.model
        )
        return self._imagine(own._replace(model=model), self._first_rows(real), run, key), run.agent

    def metrics(self, own: Imagined) -> dict[str, float]:
        share = float(own.is_used.sum()) / self.agent.batch_size
        return {"model_error": float(own.model.unexplained), "imagined_share": share}

    def _imagine(self, own: Imagined, real: Batch, run: RunState, key: Array) -> Imagined:
        """Move each rollout on by a step. One that has ended starts again from its `real` step."""
        action_key, coin_key = jax.random.split(key)
        is_random, is_trusted, is_longer = jax.random.uniform(coin_key, (3, self.rollouts))
        seen = where_env(own.goes_on, own.steps.next_observation, real.observation)
        action = self._act(run, seen, is_random, action_key)
        both = jnp.concatenate(
            [self._inputs(seen, action), self._inputs(real.observation, real.action)]
        )
        (amounts, expected), (ends, expected_end), (agree, _) = (
            jnp.split(x, 2) for x in own.model.predict(both)
        )
        ended = real.discount == 0
        # A model that is wrong about the end of the real step cannot say what would change that.
        ends = jnp.where(own.goes_on | (expected_end == ended), ends, ended)
        errors = self._as_examples(real).targets[:, :-1] - expected
        # Another step's surprising reward or crash says nothing of this one.
        errors *= ~(own.goes_on & ended)[:, None]
        width = self.spec.vector // self.replay.frames
        change = (amounts + errors)[:, :width]
        reward = jnp.where(ends, amounts[:, width + 1], amounts[:, width])
        reward_error = jnp.where(ended, errors[:, width + 1], errors[:, width])
        reward += jnp.where(own.goes_on | (ends != ended), 0, reward_error)
        assert seen.vector is not None
        vector = jnp.hstack([seen.vector[:, width:], seen.vector[:, -width:] + change])
        steps = real._replace(
            observation=seen,
            action=action,
            reward=reward,
            discount=self.replay.gamma_at(run.clock) * ~ends,
            next_observation=seen._replace(vector=vector),
        )
        is_used = agree & (real.weight > 0) & (is_trusted > own.model.unexplained)
        goes_on = agree & ~ends & (is_longer > 1 / self.agent.model_horizon)
        return Imagined(own.model, steps, is_used, goes_on)

    def _act(self, run: RunState, seen: Observation, coin: Array, key: Array) -> Array:
        """Act as the agent would, but try more at random, since that costs nothing here."""
        spec, keys = dataclasses.replace(self.spec, num_envs=self.rollouts), jax.random.split(key)
        chosen = self.agent.act(run.agent, seen, self.agent.carry(spec), run.clock, keys[0]).action
        random = uniform_action(spec.actions, self.rollouts, None, keys[1])
        share = 0.1 if isinstance(spec.actions, Continuous) else 0.5
        return where_env(coin < share, random, chosen)

    def _sample(self, run: RunState, key: Array) -> tuple[Batch, Array]:
        """Sample single steps, whose discount is 0 only at an end, and flag those held out."""
        # A log's replay is resized to fit it, after the extensions have been made.
        rows = len(run.buffer.slots.age)
        replay = dataclasses.replace(self.replay, rows=rows, n_step=1, gamma=1.0, horizon_share=None)
        batch, drawn = replay.sample(run.buffer, run.observer.preprocessor, run.clock, key)
        return batch, (drawn.row % HELD_OUT_EVERY == 0)[:, None]

    def _as_examples(self, real: Batch) -> Examples:
        before, after = real.observation.vector, real.next_observation.vector
        assert before is not None and after is not None
        changes = (after - before)[:, -self.spec.vector // self.replay.frames :]
        ended, found = real.discount == 0, real.weight > 0
        goes_on = jnp.broadcast_to(~ended[:, None], changes.shape)
        return Examples(
            self._inputs(real.observation, real.action),
            jnp.column_stack([changes, real.reward, real.reward, ended]),
            jnp.column_stack([goes_on, ~ended, ended, found]) & found[:, None],
        )

    def _inputs(self, seen: Observation, action: Array) -> Array:
        assert seen.vector is not None
        return jnp.hstack([seen.vector, *as_inputs(self.spec.actions, action)])

    def _first_rows(self, batch: Experience) -> Batch:
        return jax.tree.map(lambda x: x[: self.rollouts], batch)
