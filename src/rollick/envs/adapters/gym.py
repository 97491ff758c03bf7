"""Environments written for `gym`, before or after its 0.26 change of API."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from rollick.envs.adapters.conventions import Ported, limit_of, port_under_wrappers, seed_parameter
from rollick.envs.protocols import LegacyEnv, ResetAnswer, StepAnswer
from rollick.errors import Refused

if TYPE_CHECKING:
    import gym


def convert_space(space: Any) -> Any:
    """Convert a space of gym's, which is no relation of Gymnasium's, by its class name."""
    if isinstance(space, spaces.Space):
        return space
    for kind in type(space).__mro__:
        match kind.__name__:
            case "Box":
                return _box(space)
            case "Discrete":
                return spaces.Discrete(space.n, start=getattr(space, "start", 0))
            case "MultiDiscrete":
                return spaces.MultiDiscrete(space.nvec)
            case "MultiBinary":
                return spaces.MultiBinary(space.n)
            case "Tuple":
                return spaces.Tuple([convert_space(part) for part in space.spaces])
            case "Dict":
                return spaces.Dict(
                    [(key, convert_space(part)) for key, part in space.spaces.items()]
                )
    return space


def _box(space: gym.spaces.Box) -> spaces.Box:
    """gym took bounds in either order, and cast an infinite one to the least integer."""
    dtype: np.dtype = np.dtype(space.dtype)
    low, high = space.low, space.high
    if dtype.kind == "i":
        high = np.where(high == np.iinfo(dtype).min, np.iinfo(dtype).max, high)
    try:
        return spaces.Box(np.minimum(low, high), np.maximum(low, high), space.shape, dtype.type)
    except (ValueError, TypeError) as error:
        raise Refused(
            f"The environment declares {space}, which Gymnasium does not take as a Box: {error}. "
            "Mend its bounds."
        ) from None


def list_registered() -> dict[str, EnvSpec]:
    """Give the ids that other packages have registered with gym, as Gymnasium's specs."""
    registry = getattr(getattr(sys.modules.get("gym"), "envs", None), "registry", {})
    return {
        name: EnvSpec(
            name,
            _field(old, "entry_point"),
            nondeterministic=getattr(old, "nondeterministic", False),
            max_episode_steps=old.max_episode_steps,
            kwargs=_field(old, "kwargs") or {},
        )
        for name, old in getattr(registry, "env_specs", registry).items()
        if not str(_field(old, "entry_point")).startswith("gym.envs.")
    }


def _field(spec: object, name: str) -> Any:
    """Read a field of gym's spec, which its early releases began with an underscore."""
    return getattr(spec, name, getattr(spec, f"_{name}", None))


def _expose_underscored_methods(env: object) -> None:
    """The first environments defined `_step` and its like, which only `gym.make` put in place."""
    own_step = getattr(type(env), "step", None)
    if not hasattr(env, "_step") or getattr(own_step, "__qualname__", "Env.step") != "Env.step":
        return
    for name in ("reset", "step", "seed", "render", "close"):
        if callable(method := getattr(env, f"_{name}", None)):
            vars(env).setdefault(name, method)


def adapt_creator(creator: Callable[..., Any], limit: int | None) -> Callable[..., Any]:
    """Adapt a creator for `gymnasium.make`, which takes no environment of another class."""
    if isinstance(creator, type) and issubclass(creator, gymnasium.Env):
        return creator

    def make(**arguments: object) -> object:
        env: Any = creator(**arguments)
        is_old = hasattr(env, "reset") and not isinstance(env, gymnasium.Env)
        return Legacy(env, limit) if is_old else env

    return make


def needs_adapter(env: object) -> bool:
    return not (isinstance(env, gymnasium.Env) and seed_parameter(env))


class Legacy(gymnasium.Env):
    """A Gymnasium environment over one of any other class."""

    def __init__(self, env: LegacyEnv, limit: int | None = None) -> None:
        _expose_underscored_methods(env)
        port_under_wrappers(env, limit)
        self.env, self.ported = env, Ported(env, limit)
        for name in ("observation_space", "action_space"):
            if hasattr(env, name):
                setattr(self, name, convert_space(getattr(env, name)))
        self.max_episode_steps = limit_of(env)
        self.render_mode = getattr(env, "render_mode", None)
        marked = getattr(getattr(env, "spec", None), "nondeterministic", False)
        self.metadata = {"nondeterministic": marked, **(getattr(env, "metadata", None) or {})}

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        spec = getattr(self.unwrapped, "spec", None)
        return spec if isinstance(spec, EnvSpec) else None

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def get_wrapper_attr(self, name: str) -> object:
        return getattr(self.env, name)

    def has_wrapper_attr(self, name: str) -> bool:
        return hasattr(self.env, name)

    def reset(self, *, seed: int | None = None, options: object = None) -> ResetAnswer:
        return self.ported.reset(seed=seed, options=options)

    def step(self, action: object) -> StepAnswer:
        return self.ported.step(action)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()
