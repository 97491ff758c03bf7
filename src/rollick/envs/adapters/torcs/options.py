"""What `--env-args` can say to TORCS."""

from dataclasses import dataclass

from rollick.envs.adapters.launching import LOOPBACK
from rollick.errors import Refused
from rollick.settings import Settings, setting

FIRST_PORT = 3001


@dataclass(frozen=True, kw_only=True)
class TorcsOptions(Settings):
    host: str = setting(LOOPBACK, "Where a game that is already running is.")
    port: int | None = setting(
        None, "3001 plus the car's number; if unset, the first that will do.", least=1, most=65535
    )
    timeout: float = setting(30.0, "Seconds of silence before giving up.", above=0)
    tracks: tuple[str, ...] = setting(
        ("road/g-track-1",), "CATEGORY/NAME of each track; every launch takes the next."
    )
    opponents: tuple[str, ...] = setting((), "The game's own robots to race, such as berniw.")
    headless: bool = setting(True, "Launch without graphics, straight into the race.")
    private_network: bool = setting(True, "Launch where no other program or machine reaches it.")
    relaunch_every: int | None = setting(
        None, "Episodes between launches of a game with graphics.", least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        # A list that is typed as one word, such as road/forza,oval/michigan.
        for name in ("tracks", "opponents"):
            parts = (part.strip() for item in getattr(self, name) for part in item.split(","))
            object.__setattr__(self, name, tuple(filter(None, parts)))
        if not self.tracks or any(track.count("/") != 1 for track in self.tracks):
            raise Refused(f"tracks cannot be {self.tracks}: write each like road/g-track-1.")
