"""What a user should know of the wrappers around their environment."""

import re
from collections.abc import Iterator
from typing import Any

from gymnasium.vector import AsyncVectorEnv

from rollick.envs.adapters.conventions import is_wrapper
from rollick.envs.proxy import Proxy

NORMALISING = "(?i)normali[sz]|standardi[sz]|running"


class Caution(str):
    """A note that even a quiet run gives."""


class Fault(Caution):
    """A note of something that would spoil a run, so that no new one is started."""


def notes_on(env: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(note for layer in _layers(env) if (note := _note(layer))))


def _layers(env: Any) -> Iterator[Any]:
    """From the outside in, through rollick's adapters and into a vector environment's copies."""
    while isinstance(env, Proxy):
        env = env.inner
    yield env
    is_adapter = env.__class__.__module__.startswith("rollick.envs.")
    if is_adapter or is_wrapper(env) or getattr(env, "unwrapped", env) is not env:
        inner = getattr(env, "parallel" if is_adapter else "env", None) or getattr(env, "env", None)
        yield from _layers(inner) if inner is not None else ()
    elif hasattr(env, "num_envs"):
        for each in getattr(env, "envs", ()):
            yield from _layers(each)


def _note(layer: Any) -> str | None:
    name = layer.__class__.__name__
    if name == "AtariVectorEnv":
        spec = getattr(layer, "spec", None)
        if getattr(spec, "kwargs", {}).get("reward_clipping", True):
            return Caution(
                "ALE's vector environment clips rewards unless it is given reward_clipping=False, "
                "and then the returns that are logged are not the game's score."
            )
    if isinstance(layer, AsyncVectorEnv) and any(layer.call("has_wrapper_attr", "obs_rms")):
        return _statistics("NormalizeObservation")
    if isinstance(layer, AsyncVectorEnv) and any(layer.call("has_wrapper_attr", "return_rms")):
        return _moving_scale("NormalizeReward")
    if name == "ClipReward":
        return Caution(
            "ClipReward changes the rewards, so every return is a sum of clipped ones. With "
            "--reward-clip in its place, they are the task's own."
        )
    if getattr(layer, "unwrapped", layer) is layer or not getattr(layer, "update_running_mean", 1):
        return None
    own = vars(layer)
    if "return_rms" in own:
        return _moving_scale(name)
    keeps_count = any(re.search("rms|mean|stat|scaler", key) for key in own)
    is_normalising = re.search(NORMALISING, name) and "Reward" not in name and keeps_count
    return _statistics(name) if is_normalising or "obs_rms" in own else None


def _moving_scale(wrapper: str) -> Fault:
    return Fault(
        f"{wrapper} rescales the rewards as it goes, so no two evaluations could be compared. "
        "Remove the wrapper and use --normalise-rewards, which leaves the scores as they are."
    )


def _statistics(wrapper: str) -> Fault:
    return Fault(
        f"The statistics of {wrapper} do not go with the policy, which would play worse on any "
        "fresh copy. Remove the wrapper and use --normalise-observations, whose statistics do."
    )
