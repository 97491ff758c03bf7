"""What `--env-args` can say to a Unity game."""

import numbers
from dataclasses import dataclass
from typing import Any

from rollick.errors import Refused
from rollick.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class UnityOptions(Settings):
    worker_id: int | None = setting(None, "Listen on port 5005 plus this.", least=0, most=60_000)
    port: int | None = setting(
        None, "Any free one for a build if unset, and 5004 for the editor.", least=1, most=65535
    )
    timeout: float = setting(60.0, "Seconds of silence before giving up.", above=0)
    headless: bool | None = setting(
        None, "Launch without graphics; if unset, unless it has cameras."
    )
    time_scale: float = setting(20.0, "Game seconds for each real one; 1 to watch.", above=0)
    seed: int | None = setting(
        None, "The game's own seed; from the run's if unset.", least=0, below=2**31
    )
    parameters: Any = setting(None, "The scene's parameters, as a dict of numbers.")
    behaviour: str | None = setting(None, "Train this behaviour only; the others stand still.")
    agents: int | None = setting(
        None, "The most agents alive at once; counted at the start if unset.", least=1, most=2**16
    )
    team: bool = setting(False, "The agents are one team, and not separate environments.")
    zero_nan_rewards: bool = setting(False, "Read a NaN reward as 0, as Crawler needs.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.port is not None and self.worker_id is not None:
            raise Refused("Give Unity a port or a worker_id, not both.")
        given = self.parameters or {}
        if not isinstance(given, dict) or not all(
            isinstance(key, str) and key.isascii() and isinstance(value, numbers.Real)
            for key, value in given.items()
        ):
            raise Refused(f"parameters cannot be {given}: write it like {{'goal_size': 5}}.")
        object.__setattr__(self, "parameters", given)
