"""Groups of settings that several algorithms have, each with the part that it configures."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rollick.agents.base import UPDATES_MADE, Agent, Decision, Learned, Metrics
from rollick.agents.common.extra_losses import with_extra_losses
from rollick.buffers.hindsight import Hindsight
from rollick.buffers.priorities import Prioritising
from rollick.buffers.replay import ReplayBuffer
from rollick.buffers.rollout import RolloutBuffer, minibatches, over_epochs
from rollick.buffers.sequences import Sequences
from rollick.buffers.update_schedule import UpdateSchedule
from rollick.core import Spec
from rollick.errors import Refused
from rollick.maths.counting import Clock
from rollick.maths.distributions import Distribution
from rollick.maths.keys import normal
from rollick.maths.losses import huber
from rollick.maths.mixed import Mixed
from rollick.maths.noise import ornstein_uhlenbeck
from rollick.networks.layers import Activation, Architecture, Initialisation
from rollick.networks.optimiser import Optimiser, Target
from rollick.schedules import Linear, Schedule
from rollick.settings import setting

Model = TypeVar("Model")
State = TypeVar("State")
Samples = TypeVar("Samples")
Part = TypeVar("Part", Architecture, Optimiser)


@dataclass(frozen=True, kw_only=True)
class WithReplay(Agent):
    """The agent learns from replay, toward target networks."""

    buffer_size: int = setting(
        1_000_000,
        "Frames that replay holds, over all environments.",
        least=1,
        below=2**31,
        fixed=True,
    )
    learning_starts: int = setting(1000, "Steps before the first update.", least=0, below=2**31)
    random_steps: int | None = setting(
        None, "Steps of uniform actions at first; learning_starts if unset.", least=0, below=2**31
    )
    updates_per_step: float = setting(
        1.0, "Gradient updates per environment step.", above=0, most=10_000
    )
    update_every: int = setting(
        1, "Save the updates up for this many of update_unit.", least=1, below=2**31
    )
    update_unit: Literal["steps", "episodes"] = setting("steps", "What update_every counts.")
    n_step: int = setting(1, "Rewards summed before a target bootstraps.", least=1, most=1000)
    horizon_share: Schedule | None = setting(
        None, "Look only this share as far ahead as gamma does.", above=0, most=1
    )
    store_above: float | None = setting(
        None, "Keep only the episodes whose rewards sum to more than this.", fixed=True
    )
    prioritised: bool = setting(
        False, "Replay steps more often the larger their error.", fixed=True
    )
    priority_alpha: float = setting(0.6, "How much: 0 is uniform.", least=0, most=1, fixed=True)
    priority_beta: Schedule = setting(
        Linear(0.4, 1), "How much of that bias is undone.", least=0, most=1
    )
    random_shift: int = setting(
        0, "Move sampled images by up to this many pixels.", least=0, most=64
    )
    burn_in: int = setting(
        8, "Steps before a sequence that only warm the memory up.", least=0, most=1000
    )
    hindsight: Literal["future", "final"] | None = setting(
        None, "Relabel goals with what was achieved later, or at the episode's end.", fixed=True
    )
    hindsight_share: float = setting(0.8, "Share of samples that are relabelled.", least=0, most=1)
    model_share: float = setting(
        0.0,
        "Learn a model of the task, and let it imagine up to this share of each batch.",
        least=0,
        below=1,
        fixed=True,
    )
    model_horizon: float = setting(
        10.0, "Mean steps in one of that model's rollouts.", least=1, most=1000
    )
    model_hidden: tuple[int, ...] = setting(
        (64, 64), "The model's own hidden.", least=1, most=2**16, fixed=True
    )
    model_learning_rate: Schedule = setting(3e-3, "The model's own learning_rate.", least=0)
    tau: float | None = setting(
        0.005,
        "Soft targets: how far each update moves them.",
        above=0,
        most=1,
        replaces="target_every",
    )
    target_every: int | None = setting(
        None, "Hard targets: copy them every this many steps.", least=1, replaces="tau"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        # The two kinds of target exclude each other, so the one that was asked for wins.
        if self.tau is not None and self.target_every is not None:
            fields = self.__dataclass_fields__
            unasked = [n for n in ("tau", "target_every") if getattr(self, n) == fields[n].default]
            if not unasked:
                raise Refused("Give tau for soft targets or target_every for hard ones, not both.")
            object.__setattr__(self, unasked[0], None)
        if self.tau is None and self.target_every is None:
            raise Refused("Give tau for soft targets or target_every for hard ones.")

    def buffer(self, spec: Spec, frames: int, most_steps: int | None) -> ReplayBuffer:
        rows = math.ceil(self.buffer_size / spec.num_envs)
        least_rows = frames + self.n_step + 2
        sequences = hindsight = None
        if self.memory:
            sequences = Sequences(self.sequence_length, self.burn_in, self.architecture.carried)
            least_rows += 2 * (self.sequence_length + self.burn_in)
        if spec.goals:
            hindsight = Hindsight(spec.goals, self.hindsight_share, self.hindsight == "final")
        if rows < least_rows:
            raise Refused(
                f"--buffer-size {self.buffer_size} is too small for {spec.num_envs} environments. "
                f"Use --buffer-size {least_rows * spec.num_envs} or more."
            )
        if self.random_shift and not spec.pictures:
            raise Refused(
                "--random-shift moves images, and this observation has none. Leave it out."
            )
        prioritising = Prioritising(self.priority_alpha, self.priority_beta, rows * spec.num_envs)
        if most_steps is not None:
            # A step fills two rows at most, so a short run needs less. Rounding up to a power
            # of two lets runs of similar length share their compiled code.
            needed = 2 * math.ceil(most_steps / spec.num_envs) + least_rows
            rows = min(rows, max(1 << needed.bit_length(), 1024))
        schedule = UpdateSchedule(
            self.learning_starts, self.updates_per_step, self.update_every, self.update_unit
        )
        return ReplayBuffer(
            rows,
            frames,
            self.batch_size,
            self.gamma,
            self.n_step,
            self.store_above,
            schedule,
            prioritising if self.prioritised else None,
            self.random_shift,
            whole_episodes=hindsight is not None,
            sequences=sequences,
            hindsight=hindsight,
            horizon_share=self.horizon_share,
            by_member=spec.team is not None,
        )

    def reads_goals(self) -> bool:
        return self.hindsight is not None

    def warm_up(self) -> int:
        return self.learning_starts if self.random_steps is None else self.random_steps

    def first_update(self, spec: Spec) -> int:
        return self.learning_starts + 1

    def target_of(self, model: Model) -> Target[Model]:
        period = (self.target_every or 0) * self.updates_per_step
        return Target(model, jnp.float32(0), self.tau or 1.0, period)


@dataclass(frozen=True, kw_only=True)
class WithRollouts(Agent):
    """The agent learns from each fresh rollout for a few epochs."""

    rollout_steps: int = setting(
        2048, "Steps of each environment in a rollout.", least=1, fixed=True, per_env=True
    )
    epochs: int = setting(10, "Passes over each rollout.", least=1, most=1000)

    def buffer(self, spec: Spec, frames: int, most_steps: int | None) -> RolloutBuffer:
        if self.rollout_steps % self.together:
            raise Refused(
                f"A rollout of {self.rollout_steps} steps does not split into sequences of "
                f"{self.together}. Change --rollout-steps or --sequence-length."
            )
        return RolloutBuffer(self.rollout_steps)

    @property
    def together(self) -> int:
        """Return the number of consecutive steps that stay together in a minibatch."""
        return min(self.sequence_length, self.rollout_steps) if self.memory else 1

    def over_epochs(
        self,
        update: Callable[[State, Samples], tuple[State, Metrics]],
        state: State,
        samples: Samples,
        key: Array,
        clock: Clock | None = None,
        should_stop: Callable[[Metrics], Array] | None = None,
    ) -> Learned:
        """Apply `update(state, minibatch)` over each epoch of these [time, env] samples.

        With the `clock`, a subclass's extra losses are added. The first update of whose metrics
        `should_stop` is true is not taken, and nor is any after it.
        """

        def extended(state: State, minibatch: Samples) -> tuple[State, Metrics]:
            if clock is None:
                return update(state, minibatch)
            return with_extra_losses(
                self, lambda *x: Learned(*update(*x)), clock, key, state, minibatch
            )[:2]

        sizes = self.epochs, self.batch_size, self.together
        state, metrics, made = over_epochs(extended, state, samples, *sizes, key, should_stop)
        return Learned(state, metrics if made is None else metrics | {UPDATES_MADE: made})

    def first_update(self, spec: Spec) -> int:
        return self.rollout_steps * spec.num_envs

    def updates_per_batch(self, spec: Spec) -> int:
        sequences = self.rollout_steps * spec.num_envs // self.together
        return self.epochs * minibatches(sequences, max(self.batch_size // self.together, 1))


@dataclass(frozen=True, kw_only=True)
class WithRegression(Agent):
    """The agent's values are single numbers, which regress on their targets."""

    loss: Literal["squared", "huber"] = setting("squared", "Loss on the error of a value.")

    def value_loss(self, error: Array) -> Array:
        return huber(error) if self.loss == "huber" else error**2


@dataclass(frozen=True, kw_only=True)
class WithCritic(WithRegression):
    """The critic is built and trained like the actor, except where one of these is set."""

    critic_learning_rate: Schedule | None = setting(
        None, "The critic's own learning_rate.", least=0
    )
    critic_hidden: tuple[int, ...] | None = setting(
        None, "The critic's own hidden.", least=1, most=2**16, fixed=True
    )
    critic_activation: Activation | None = setting(None, "The critic's own activation.", fixed=True)
    critic_initialisation: Initialisation | None = setting(
        None, "The critic's own initialisation.", fixed=True
    )
    critic_layer_norm: bool | None = setting(None, "The critic's own layer_norm.", fixed=True)
    critic_adam_betas: tuple[float, float] | None = setting(
        None, "The critic's own adam_betas.", least=0, below=1
    )
    critic_adam_epsilon: float | None = setting(None, "The critic's own adam_epsilon.", above=0)
    critic_weight_decay: float | None = setting(None, "The critic's own weight_decay.", least=0)
    critic_max_grad_norm: float | None = setting(None, "The critic's own max_grad_norm.", above=0)
    critic_max_grad_value: float | None = setting(None, "The critic's own max_grad_value.", above=0)

    @property
    def critic_architecture(self) -> Architecture:
        return self._set_apart(self.architecture)

    @property
    def critic_optimiser(self) -> Optimiser:
        return self._set_apart(self.optimiser)

    def _set_apart(self, part: Part) -> Part:
        own = {
            field.name: getattr(self, f"critic_{field.name}", None)
            for field in dataclasses.fields(part)
        }
        return dataclasses.replace(part, **{k: v for k, v in own.items() if v is not None})


@dataclass(frozen=True, kw_only=True)
class WithRandomActions(Agent):
    """A random action can be held, so that it gets somewhere (Dabney et al. 2021, "ez-greedy")."""

    random_hold: int = setting(
        1, "Hold each random action for up to this many steps.", least=1, most=10_000, fixed=True
    )

    def longest_hold(self) -> int:
        return self.random_hold


@dataclass(frozen=True, kw_only=True)
class WithNoise(WithRandomActions):
    """The agent explores by adding noise to a continuous action."""

    noise: Schedule = setting(
        0.1, "Sigma of the exploration noise, where actions span -1 to 1.", least=0
    )
    noise_kind: Literal["gaussian", "ou"] = setting(
        "gaussian", "Independent draws, or an Ornstein-Uhlenbeck process."
    )
    noise_theta: float = setting(0.15, "How fast OU noise returns to zero.", above=0, most=1)
    epsilon: Schedule = setting(0.0, "Chance of a random action.", least=0, most=1)

    def exploration_rate(self) -> Schedule:
        return self.epsilon

    def carry(self, spec: Spec) -> Array:
        return jnp.zeros((spec.num_envs, spec.actions.columns), jnp.float32)

    def with_noise(
        self,
        action: Array,
        noise: Array,
        clock: Clock,
        key: Array,
        spared: np.ndarray | None = None,
    ) -> Decision:
        """Add noise to an action. `spared` flags the columns of choices, which it leaves alone."""
        theta = self.noise_theta if self.noise_kind == "ou" else 1.0
        noise = ornstein_uhlenbeck(noise, normal(key, noise.shape), theta)
        noisy = jnp.clip(action + clock.read(self.noise) * noise, -1, 1)
        return Decision(noisy if spared is None else jnp.where(spared, action, noisy), noise)

    def sample_with_noise(
        self,
        distribution: Distribution,
        noise: Array,
        clock: Clock,
        key: Array,
        spared: np.ndarray | None = None,
    ) -> Decision:
        action_key, noise_key = jax.random.split(key)
        spared = distribution.is_choice if isinstance(distribution, Mixed) else spared
        return self.with_noise(distribution.sample(action_key), noise, clock, noise_key, spared)
