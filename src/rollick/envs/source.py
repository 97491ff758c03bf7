"""Every way to give an environment, reduced to one thing that can open it."""

import copy
import dataclasses
import inspect
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rollick import importing
from rollick.envs import games, legacy, registry
from rollick.envs.options import EnvOptions
from rollick.envs.simulators import Simulator
from rollick.envs.teams import parallel
from rollick.errors import Refused, RunFailed, missing_extra, nearest

# The extra that an id needs, by the start of its entry point.
EXTRAS = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "box2d"}
PLAIN = (
    "gymnasium.envs.",
    "ale_py.",
    "minatar.",
    "minigrid.",
    "mpe/",
    "mpe2.",
    "rollick/",
    "rollick.tasks.",
)
QUOTED_VALUE = r"(?i)\s*(true|false|[-+]?[\d._]+(e[-+]?\d+)?)\s*"


@dataclass(frozen=True)
class Source:
    recipe: Any  # an EnvSpec, a class or factory, or an instance
    arguments: Mapping[str, Any]
    name: str | None  # what finds it again in another process, if anything does

    @staticmethod
    def of(env: Any, arguments: Mapping[str, Any] | None = None) -> "Source":
        if isinstance(env, Source):
            return env
        if isinstance(env, str) and (game := Simulator.named(env.strip())):
            return Source(game, dict(arguments or {}), game.name)
        if isinstance(env, str | os.PathLike):
            name = importing.absolute(os.fspath(env).strip())
            source = Source(registry.find(name), dict(arguments or {}), name)
        else:
            source = Source(env, dict(arguments or {}), importing.name_of(env))
        if not (
            source.is_instance or callable(source.recipe) or isinstance(source.recipe, EnvSpec)
        ):
            raise Refused(
                f"{source.label} is not an environment. Give a Gymnasium id, an environment, or a "
                "class or function that makes one."
            )
        if source.is_instance and source.arguments:
            raise Refused("An environment that is already made takes no env_args. Give its class.")
        return source

    @property
    def is_instance(self) -> bool:
        return hasattr(self.recipe, "step") and not isinstance(self.recipe, type)

    @property
    def id(self) -> str | None:
        """The registered id, which picks the preset."""
        spec = getattr(self.recipe, "spec", None) if self.is_instance else self.recipe
        if isinstance(spec, EnvSpec):
            return spec.id
        return self.name if self.name and ":" not in self.name else None

    @property
    def label(self) -> str:
        if isinstance(self.recipe, Simulator):
            return self.recipe.label
        own_name = getattr(self.recipe, "__name__", type(self.recipe).__name__)
        place, _, name = (self.name or own_name).rpartition(":")
        # Every PettingZoo module has the same few factories.
        is_generic = name in ("parallel_env", "env", "raw_env") and not place.endswith(".py")
        return self.id or (place.rpartition(".")[2] if is_generic and place else name)

    @property
    def is_known_to_be_plain(self) -> bool:
        """Whether it is a registered task that is harmless to open many times over."""
        origin = self.recipe.entry_point if isinstance(self.recipe, EnvSpec) else self.name
        return str(origin).startswith(PLAIN) and "render_mode" not in self.arguments

    def defaults(self, pixels: bool = False) -> dict[str, Any]:
        """Settings that this environment is usually given, under any preset."""
        if self.is_atari:
            return games.ATARI_OPTIONS
        if isinstance(self.recipe, Simulator):
            return {"single_instance": True}
        if score := getattr(self.recipe, "team_score", None):
            return {"team_score": score}
        if usual := legacy.USUAL.get(re.split("[.:]", str(self.name))[0]):
            return usual
        # A rendered frame is large, and shows no speed.
        return {"image_size": (64, 64), "frame_stack": 3} if pixels else {}

    @property
    def is_atari(self) -> bool:
        return games.is_atari(self.recipe, self.arguments)

    @property
    def is_in_a_file(self) -> bool:
        return str(self.name).rpartition(":")[0].lower().endswith(".py")

    def as_team(self) -> "Source":
        """The same, with its agents as a team where they could also be copies."""
        is_unity = isinstance(self.recipe, Simulator) and self.recipe.kind == "unity"
        return (
            dataclasses.replace(self, arguments={"team": True, **self.arguments})
            if is_unity
            else self
        )

    def portable(self) -> "Source":
        """A form that works once pickled to a worker, which has not run the user's script."""
        if self.is_in_a_file:
            return dataclasses.replace(self, recipe=self.name)
        entry_point = self.recipe.entry_point if isinstance(self.recipe, EnvSpec) else None
        if isinstance(entry_point, str) and entry_point.startswith("__main__:"):
            spec = dataclasses.replace(self.recipe, entry_point=importing.load_object(entry_point))
            return dataclasses.replace(self, recipe=spec)
        return self

    def open(self, options: EnvOptions) -> Any:
        """A Gymnasium, vector or JAX environment. The caller applies `max_episode_steps`."""
        if not options.pixels:
            return self._open(options.max_episode_steps)
        env = self.rendering()._open(options.max_episode_steps)
        env = env.ordinary() if is_jax_env(env) else env
        if not isinstance(env, gymnasium.Env) or env.render_mode != "rgb_array":
            raise Refused(
                f"--pixels needs {self.label} to render arrays. Make it a single Gymnasium "
                "environment with render_mode='rgb_array'."
            )
        try:
            return gymnasium.wrappers.AddRenderObservation(env)
        except gymnasium.error.DependencyNotInstalled:
            raise missing_extra(f"Rendering {self.label}", "render") from None

    def rendering(self) -> "Source":
        """The same, asked to render arrays if it has a way to be asked."""
        if not has_display():
            os.environ.setdefault("MUJOCO_GL", "egl")
        recipe = self._recipe
        if is_jax_env(recipe):
            recipe = copy.copy(recipe)
            recipe.render_mode = "rgb_array"
            return dataclasses.replace(self, recipe=recipe)
        takes_mode = not (self.is_instance or isinstance(recipe, Simulator)) and (
            isinstance(recipe, EnvSpec)
            or is_jax_class(recipe)
            or any(
                each.name == "render_mode" or each.kind is each.VAR_KEYWORD
                for each in inspect.signature(recipe).parameters.values()
            )
        )
        arguments = {"render_mode": "rgb_array", **self.arguments} if takes_mode else self.arguments
        return dataclasses.replace(self, arguments=arguments)

    @property
    def _recipe(self) -> Any:
        return registry.find(self.recipe) if isinstance(self.recipe, str) else self.recipe

    def _open(self, limit: int | None) -> Any:
        env = self.recipe if self.is_instance else self._build(limit)
        for part in ("reset", "step", "observation_space", "action_space"):
            if not hasattr(env, part):
                raise Refused(
                    f"{self.label} gave a {type(env).__name__}, which has no {part}. An "
                    "environment needs reset, step, observation_space and action_space."
                )
        if isinstance(env, gymnasium.vector.VectorEnv) or is_jax_env(env):
            return env
        if isinstance(env.action_space, list | tuple):
            from rollick.envs.teams.lists import Listed

            env = Listed(env, limit)
        if parallel.is_team(env):
            return parallel.AsOne(parallel.as_parallel(env, self.label))
        return legacy.Legacy(env, limit) if legacy.needs_adapter(env) else env

    def _build(self, limit: int | None) -> Any:
        recipe = self._recipe
        try:
            if is_jax_class(recipe):
                self._check_arguments(recipe, {}, "render_mode")
                return recipe.made(**self.arguments)
            if not isinstance(recipe, EnvSpec):
                self._check_arguments(recipe)
                return recipe(**self.arguments)
            creator: Any = recipe.entry_point
            creator = (
                gymnasium.envs.registration.load_env_creator(creator)
                if isinstance(creator, str)
                else creator
            )
            self._check_arguments(creator, recipe.kwargs, "max_episode_steps")
            # Gymnasium's checker warns about what `rollick check` explains, and costs time.
            extra: dict[str, Any] = {"disable_env_checker": True} | (
                {"max_episode_steps": -1} if limit else {}
            )
            extra |= {"frameskip": 1} if self.is_atari else {}
            env = gymnasium.make(recipe, **(extra | dict(self.arguments)))
            return games.standard(env, recipe, self.arguments)
        except (Refused, RunFailed):
            raise
        except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
            for package, extra_name in EXTRAS.items():
                if str(getattr(recipe, "entry_point", "")).startswith(package):
                    raise missing_extra(self.label, extra_name) from None
            raise Refused(f"{self.label} needs something that is not installed: {error}") from None
        except Exception as error:
            raise importing.user_failure(f"Opening {self.label} failed", error) from error

    def _check_arguments(self, creator: Any, given: Mapping[str, Any] = {}, *aside: str) -> None:
        arguments = {key: value for key, value in self.arguments.items() if key not in aside}
        signature = inspect.signature(creator)
        for key in arguments.keys() & signature.parameters.keys():
            value, default = arguments[key], signature.parameters[key].default
            if isinstance(default, int | float) and re.fullmatch(
                QUOTED_VALUE, value if isinstance(value, str) else ""
            ):
                raise Refused(
                    f"{key} is the text {value!r}, but its default in {self.label} is {default!r}. "
                    "Write it without quotes."
                )
        try:
            signature.bind(**{**given, **arguments})
        except TypeError as error:
            unknown = [key for key in arguments if key not in signature.parameters]
            hint = nearest(unknown[0], signature.parameters) if unknown else ""
            takes = ", ".join(signature.parameters) or "nothing"
            raise Refused(
                f"{self.label} cannot be made with these --env-args: {error}.{hint} It takes: "
                f"{takes}."
            ) from None


def has_display() -> bool:
    return sys.platform != "linux" or bool(
        os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    )


def is_jax_env(env: Any) -> bool:
    return is_jax_class(type(env))


def is_jax_class(kind: Any) -> bool:
    interface = sys.modules.get("rollick.tasks.interface")
    return interface is not None and isinstance(kind, type) and issubclass(kind, interface.JaxEnv)
