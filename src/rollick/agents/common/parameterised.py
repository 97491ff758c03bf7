"""What the replay methods for a choice with parameters have in common."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from rollick.agents.base import Decision
from rollick.agents.common.settings import WithCritic, WithNoise, WithReplay
from rollick.buffers.replay import ReplayBuffer
from rollick.core import Batch, Observation, Spec
from rollick.errors import Refused
from rollick.maths.counting import Clock
from rollick.networks.heads import Network
from rollick.networks.layers import MLP
from rollick.networks.optimiser import Target, Trainable
from rollick.networks.parameterised import BoundedActor
from rollick.schedules import Schedule
from rollick.settings import setting


class State(NamedTuple):
    actor: Trainable[BoundedActor]
    critic: Trainable[Network]
    target_actor: Target[BoundedActor]
    target_critic: Target[Network]

    def following(self, actor: Trainable[BoundedActor], critic: Trainable[Network]) -> "State":
        targets = (
            self.target_actor.following(actor.model),
            self.target_critic.following(critic.model),
        )
        return State(actor, critic, *targets)


@dataclass(frozen=True, kw_only=True)
class WithParameters(WithNoise, WithCritic, WithReplay):
    accepts = ("parameterised",)

    critic_learning_rate: Schedule | None = 1e-3
    max_grad_norm: float | None = 10.0
    noise: Schedule = 0.0
    noise_kind: Literal["gaussian", "ou"] = "ou"
    bounding: Literal["invert", "squash", "zero"] = setting(
        "invert",
        "Keep the actor in bounds by inverted gradients, tanh, or zeroed gradients.",
        fixed=True,
    )
    monte_carlo: float = setting(
        0.0, "Share of a target that is the episode's own return.", least=0, most=1, fixed=True
    )
    initial_parameters: tuple[float, ...] | None = setting(
        None, "Where each parameter starts, between -1 and 1.", least=-1, most=1, fixed=True
    )

    def buffer(self, spec: Spec, frames: int, most_steps: int | None) -> ReplayBuffer:
        replay = super().buffer(spec, frames, most_steps)
        if self.monte_carlo and (self.memory or self.hindsight):
            raise Refused(
                "Whole returns go with neither memory nor hindsight. Add --monte-carlo 0."
            )
        return dataclasses.replace(replay, whole_episodes=True) if self.monte_carlo else replay

    def start(self, spec: Spec, scores: int, critic: Network, key: Array) -> State:
        """Create the state, with an actor that gives this many scores and then every parameter."""
        count, squash = spec.actions.columns - spec.actions.size, self.bounding == "squash"
        mlp = MLP.create(critic.torso.size, scores + count, self.architecture, key, 0.05)
        if (given := self.initial_parameters) is not None:
            if len(given) != count:
                raise Refused(f"--initial-parameters needs {count} values, one for each parameter.")
            first = np.arctanh(np.clip(given, -0.99, 0.99)) if squash else np.array(given)
            bias = mlp.layers[-1].bias.at[scores:].set(first)
            mlp = eqx.tree_at(lambda mlp: mlp.layers[-1].bias, mlp, bias)
        actor = BoundedActor(mlp, squash, scores, self.bounding == "zero" or None)
        trained = self.optimiser.start(actor), self.critic_optimiser.start(critic)
        return State(*trained, self.target_of(actor), self.target_of(critic))

    def explore(
        self, action: Array, choices: int, carry: Array, clock: Clock, key: Array
    ) -> Decision:
        """Noise moves the parameters. The choice explores by `epsilon`."""
        return self.with_noise(action, carry, clock, key, np.arange(action.shape[-1]) < choices)

    def mixed_targets(
        self, batch: Batch, value: Callable[[Observation], Array]
    ) -> Float[Array, " batch"]:
        """Mix in returns (Hausknecht and Stone 2016b). A cut episode is valued where it was cut."""
        target = batch.reward + batch.discount * value(batch.next_observation)
        if (ending := batch.ending) is None:
            return target
        whole = ending.reward + ending.discount * value(ending.observation)
        return target + self.monte_carlo * (whole - target)
