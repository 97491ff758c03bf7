"""What a user should know of the wrappers around their environment."""

import contextlib
import copy
import re
from collections.abc import Iterator

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv

from rollick.envs.adapters.conventions import is_wrapper
from rollick.envs.proxy import Proxy

NORMALISING = "(?i)normali[sz]|standardi[sz]|running"


class Caution(str):
    """A note that even a quiet run gives."""


class Fault(Caution):
    """A note of something that would spoil a run, so that no new one is started."""


def notes_on(env: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(note for layer in _layers(env) if (note := _note(layer))))


def _layers(env: object) -> Iterator[object]:
    """List the layers from the outside in, through adapters and into a vector environment."""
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


def _note(layer: object) -> str | None:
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
    has_statistics = is_normalising or "obs_rms" in own or _learns_from_observations(layer)
    return _statistics(name) if has_statistics else None


def _learns_from_observations(layer: object) -> bool:
    """Return True for a wrapper that changes with each observation, and that no reset clears.

    A copy of it is tried, so neither the wrapper nor its environment is disturbed.
    """
    kind = gymnasium.ObservationWrapper
    if not isinstance(layer, kind) or (type(layer).reset, type(layer).step) != (
        kind.reset,
        kind.step,
    ):
        return False
    # Whatever cannot be copied or tried in this way is given the benefit of the doubt.
    with contextlib.suppress(Exception):
        space = copy.deepcopy(layer.env.observation_space)
        space.seed(0)
        stand_in = gymnasium.Env[object, object]()
        stand_in.observation_space, seen = space, space.sample()
        trial = copy.deepcopy(layer, {id(layer.env): stand_in})
        first = copy.deepcopy(trial.observation(copy.deepcopy(seen)))
        before = _fractions_in(trial)
        trial.observation(space.sample())
        # Noise changes the answer too, but not the wrapper's own numbers.
        has_moved = not data_equivalence(first, trial.observation(seen), exact=True)
        return has_moved and _fractions_in(trial) != before
    return False


def _fractions_in(holder: object, depth: int = 2) -> list[bytes]:
    """Collect the floating-point attributes of an object, and of the objects that it holds."""
    found = []
    for value in getattr(holder, "__dict__", {}).values():
        if isinstance(value, float | np.ndarray | np.floating):
            found.append(np.asarray(value).tobytes())
        elif depth and not isinstance(value, gymnasium.Env | gymnasium.Space):
            found += _fractions_in(value, depth - 1)
    return found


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
