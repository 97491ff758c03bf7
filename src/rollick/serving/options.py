"""These are the settings of a server."""

from dataclasses import dataclass

from rollick.settings import Function, Settings, setting

TOKEN = "ROLLICK_TOKEN"  # a variable, since every user of a machine can read a command's flags


@dataclass(frozen=True, kw_only=True)
class ServeOptions(Settings):
    host: str = setting("127.0.0.1", f"The address to listen on. Beyond loopback, set ${TOKEN}.")
    port: int = setting(8000, "The port to listen on; 0 for any free one.", least=0, most=65535)
    log: str | None = setting(None, "A folder for every decision and outcome, which --data reads.")
    explore: float = setting(
        0.0,
        "The chance of a random legal choice, and an amount's noise as a share of its range.",
        least=0,
        most=1,
    )
    shadow: Function | None = setting(
        None, "Answer with this rule, and only log what the policy would have done."
    )
    seed: int | None = setting(
        None, "Fixes the draws of --explore; new at each start if unset.", least=0, below=2**53
    )
    idle_seconds: float = setting(3600.0, "Forget an episode that is silent this long.", above=0)
    max_episodes: int = setting(
        10_000, "Remember this many episodes, and forget the longest silent.", least=1
    )
    max_bytes: int = setting(2**23, "Refuse a request that is larger.", least=1)
