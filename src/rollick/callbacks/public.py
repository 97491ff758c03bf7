"""`rollick.Callback`, and the view of a run that it is given."""

import math
import numbers
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rollick import sb3
from rollick.callbacks.base import RunView
from rollick.config import secrets
from rollick.envs import plain_data
from rollick.envs.access import COMPILED, Access
from rollick.envs.vector.host import HostEnv
from rollick.errors import Refused
from rollick.loop.drivers.compiled import CompiledDriver
from rollick.loop.drivers.host import HostDriver
from rollick.policy.policy import Policy
from rollick.storage.metrics import COUNTS, OWN_GROUPS

OWN_NAMES = *COUNTS, "updates"


class LiveRun(sb3.ExplainsAttributes):
    """A run in progress, as a `Callback` sees it. Training waits while a callback has it."""

    def __init__(self, run: RunView, callback_name: str) -> None:
        self._run, self._callback_name = run, callback_name
        self._logged: dict[str, float] = {}
        self._has_changed_envs = False

    @property
    def steps(self) -> int:
        return self._run.steps

    @property
    def episodes(self) -> int:
        return self._run.episodes

    @property
    def updates(self) -> int:
        return int(self._run.driver.state.clock.updates)

    @property
    def seed(self) -> int:
        return self._run.config.run.seed

    @property
    def path(self) -> Path:
        return self._run.path

    @property
    def policy(self) -> Policy:
        """A copy of the policy as it is now, which later training leaves alone."""
        return self._run.policy()

    def log(self, name: str, value: float) -> None:
        """Log a number at this step, wherever the run's own metrics go."""
        if not isinstance(name, str) or name in OWN_NAMES or name.startswith(OWN_GROUPS):
            raise Refused(
                f"A callback cannot log {name!r}. Give a name and a number, as in log('level', 3), "
                f"and keep clear of rollick's own: {', '.join(OWN_NAMES + OWN_GROUPS)}."
            )
        number = np.asarray(value).item() if np.ndim(value) == 0 else value
        if not (isinstance(number, numbers.Real) and math.isfinite(number)):
            raise Refused(f"The metric {name} must be one finite number, and not {value!r:.80}.")
        self._logged[name] = float(number)

    def stop(self, reason: str) -> None:
        """End the run here, as if its budget were spent, and print the reason."""
        self._run.say(f"{self._callback_name} ended the run at step {self.steps:,}: {reason}")
        self._run.is_told_to_stop = True

    def get(self, name: str) -> list[Any]:
        """Read an attribute of each training environment."""
        return self._env.access(Access("get", name))

    def set(self, name: str, value: object) -> None:
        """Set an attribute that each training environment already has."""
        self._change(Access("set", name, _as_plain_data(name, value)))

    def call(self, name: str, /, *arguments: object, **keywords: object) -> list[Any]:
        """Call a method of each training environment, and give their answers."""
        return self._change(Access("call", name, _as_plain_data(name, [[*arguments], keywords])))

    def _change(self, change: Access) -> list[Any]:
        answers = self._env.access(change)
        self._has_changed_envs = True
        return answers

    @property
    def _env(self) -> HostEnv:
        driver = self._run.driver
        if isinstance(driver, HostDriver):
            return driver.env
        if not isinstance(driver, CompiledDriver):
            raise Refused("This run steps no environment, so a callback has none to reach.")
        raise Refused(
            f"{COMPILED} If this run is on the compiled twin of {self._run.config.factory.label}, "
            "start it again with twin=False, which steps the real one."
        )


def _as_plain_data(name: str, value: object) -> object:
    reason = f"What a callback gives to {name} is saved, so that a resume can give it again"
    try:
        data = plain_data.encode(value)
    except TypeError as kind:
        raise Refused(f"{reason}. It may hold {plain_data.KINDS}, but not {kind}.") from None
    if is_secret(name, value):
        raise Refused(f"{reason}, and this looks like a secret. Give it through env_args.")
    return data


def is_secret(name: str, value: object) -> bool:
    return not secrets.has_only_numbers(value) and secrets.is_secret(name, value)


class Callback(sb3.ExplainsAttributes):
    """Subclass this to follow a run or to steer it, and give an instance as `callback`.

    Whichever of its attributes change during the run are saved with each checkpoint, if they are
    plain data, and a resume puts them back.
    """

    every: int = 1000  # steps between calls of `on_steps`

    def on_start(self, run: LiveRun) -> None:
        """Prepare for the first step. A resume goes on from later, and does not call this again."""

    def on_steps(self, run: LiveRun) -> None:
        """Act each time that `every` more steps have been taken."""

    def on_metrics(self, run: LiveRun, line: Mapping[str, float]) -> None:
        """Hear a line of training's metrics, or of an evaluation's."""

    def on_finish(self, run: LiveRun) -> None:
        """Do any last work, after the last evaluation of a run that was not interrupted."""
