"""Every setting of a run, and what follows from them once the environment is known."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollick import schedules
from rollick.agents.base import Agent
from rollick.config.run import RunOptions
from rollick.core import Spec
from rollick.envs.factory import EnvFactory, NoEnv
from rollick.envs.options import EnvOptions
from rollick.networks.actuator import Actuator
from rollick.schedules import Schedule
from rollick.settings import settings_of
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.games import Seating


@dataclass(frozen=True)
class RunSettings:
    """The settings that config.toml holds."""

    algorithm: str
    factory: EnvFactory
    agent: Agent
    run: RunOptions
    env: EnvOptions
    preset: str | None
    # If rollick chose the algorithm, the names of the settings that it did not choose.
    given_to_auto: tuple[str, ...] | None = dataclasses.field(default=None, kw_only=True)
    # If the run has changed to a fallback, the settings that it began with.
    first: "RunSettings | None" = dataclasses.field(default=None, kw_only=True)

    @property
    def as_written(self) -> "RunSettings":
        """Return the settings that a repeat of the run starts from."""
        if self.first is None:
            return self
        learned = {name: getattr(self.run, name) for name in ("pace", "steps", "rival")}
        run = dataclasses.replace(self.first.run, **learned)
        return dataclasses.replace(self.first, run=run)

    @property
    def title(self) -> str:
        return f"{self.algorithm.rpartition(':')[2]} on {self.factory.label}"

    @property
    def is_offline(self) -> bool:
        return isinstance(self.factory, NoEnv)

    @property
    def is_single_instance(self) -> bool:
        """Return True if the environment can be opened only once."""
        return self.factory.is_instance or self.env.single_instance

    @property
    def own_code(self) -> dict[str, Any]:
        """Return the arguments of `load` that hand a policy of this run the user's code again."""
        return {"network": self.agent.network, "base": self.env.base}

    def values(self) -> dict[str, object]:
        return self.run.values() | self.env.values() | self.agent.values()

    def schedules(self) -> dict[str, Schedule]:
        declared = settings_of(type(self.agent))
        values = self.agent.values().items()
        return {k: v for k, v in values if declared[k].kind == Schedule and v is not None}

    def spent_rates(self, steps: int, episodes: int) -> list[str]:
        """List the learning rates that have fallen to zero by this point."""
        rates = {
            k: v for k, v in self.schedules().items() if k.endswith("learning_rate") and v != 0
        }
        counts = np.float64(steps), np.float64(episodes)
        return [name for name, rate in rates.items() if schedules.value_at(rate, *counts) <= 0]


@dataclass(frozen=True)
class Config(RunSettings):
    """The final settings of a run, with the codec and the shapes that follow from them."""

    codec: SpaceCodec
    spec: Spec
    notes: tuple[str, ...]  # for the user, on what was decided for them
    seating: Seating | None = None  # in self-play, where `codec` and `spec` are one seat's
    actuator: Actuator | None = None

    @property
    def env_codec(self) -> SpaceCodec:
        return self.seating.codec if self.seating else self.codec

    @property
    def round_steps(self) -> int:
        """Count the run's steps in which each of the agent's environments takes one."""
        return self.run.num_envs * (self.seating.turn if self.seating else 1)

    @property
    def first_update(self) -> int:
        return self.agent.first_update(dataclasses.replace(self.spec, num_envs=self.round_steps))
