"""Every way to give an environment, reduced to one thing that can open it."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rollick import importing, sb3
from rollick.envs import isolation, registry, suites
from rollick.envs.adapters import containers, conventions, gym, pettingzoo, turns
from rollick.envs.adapters.base import Adapter
from rollick.envs.info import info_of
from rollick.envs.options import EnvOptions
from rollick.envs.protocols import Arguments
from rollick.envs.suites import Suite
from rollick.envs.variation import Variations
from rollick.envs.varied import KeptOpen, Reopened, Varied
from rollick.errors import Refused, missing_extra, nearest
from rollick.tasks import is_jax_class, is_jax_env

NO_ENV = "none"  # in a config file
QUOTED_VALUE = r"(?i)\s*(true|false|[-+]?[\d._]+(e[-+]?\d+)?)\s*"


@dataclass(frozen=True)
class EnvFactory:
    recipe: Any  # an EnvSpec, a class or factory, or an instance
    arguments: Mapping[str, Any]
    name: str | None  # what finds it again in another process, if anything does
    wrapper: Callable[[gymnasium.Env], gymnasium.Env] | None = (
        None  # goes around each environment that it makes
    )

    @staticmethod
    def of(env: object, arguments: Arguments | None = None) -> "EnvFactory":
        if isinstance(env, EnvFactory):
            return env
        if isinstance(env, str | os.PathLike):
            name = importing.absolute(os.fspath(env).strip())
            with _isolate_import(name).entered():
                factory = EnvFactory(
                    suites.as_recipe(registry.find(name)), dict(arguments or {}), name
                )
            factory = dataclasses.replace(factory, name=factory.adapter.name or name)
        else:
            factory = EnvFactory(
                suites.as_recipe(env), dict(arguments or {}), importing.name_of(env)
            )
        if not (
            factory.is_instance or callable(factory.recipe) or isinstance(factory.recipe, EnvSpec)
        ):
            raise Refused(
                f"{factory.label} is not an environment. Give a Gymnasium id, an environment, or a "
                "class or function that makes one."
            )
        if factory.is_instance and factory.arguments:
            raise Refused("An environment that is already made takes no env_args. Give its class.")
        return factory

    @property
    def is_instance(self) -> bool:
        return hasattr(self.recipe, "step") and not isinstance(self.recipe, type)

    @property
    def id(self) -> str | None:
        """Give the registered id, which picks the preset."""
        spec = getattr(self.recipe, "spec", None) if self.is_instance else self.recipe
        if isinstance(spec, EnvSpec):
            return spec.id
        return self.name if self.name and ":" not in self.name else None

    @property
    def label(self) -> str:
        if self.adapter.label:
            return self.adapter.label
        own_name = getattr(self.recipe, "__name__", type(self.recipe).__name__)
        place, _, name = (self.name or own_name).rpartition(":")
        # Every PettingZoo module has the same few factories.
        is_generic = name in ("parallel_env", "env", "raw_env") and not place.endswith(".py")
        return self.id or (place.rpartition(".")[2] if is_generic and place else name)

    @functools.cached_property
    def suite(self) -> Suite:
        recipe = self.recipe
        if isinstance(recipe, EnvSpec):
            by_code = suites.find_by_module(str(recipe.entry_point))
            return by_code or suites.find_by_module(self.name or "") or Suite()
        name = "" if self.is_in_a_file else self.name or type(recipe).__module__
        return suites.find_by_name(name) or suites.find_by_module(name) or Suite()

    @property
    def adapter(self) -> Adapter:
        return self.suite.adapter_class(self.recipe, self.arguments)

    @property
    def is_harmless(self) -> bool:
        """Return True for a known task that can be opened many times over."""
        is_made = self.is_instance or "render_mode" in self.arguments
        return self.suite.harmless and not (is_made or self.wrapper)

    def defaults(self, pixels: bool = False) -> dict[str, Any]:
        """Give the settings that this environment is usually trained with, under any preset."""
        if usual := self.suite.defaults | self.adapter.defaults:
            return usual
        if score := getattr(self.recipe, "team_score", None):
            return {"team_score": score}
        # A rendered frame is large, and shows no speed.
        return {"image_size": (64, 64), "frame_stack": 3} if pixels else {}

    @property
    def is_in_a_file(self) -> bool:
        return str(self.name).rpartition(":")[0].lower().endswith(".py")

    def as_team(self) -> "EnvFactory":
        """Ask for its agents as a team, where they could also be a vector environment."""
        return dataclasses.replace(
            self, arguments={**self.adapter.team_arguments, **self.arguments}
        )

    def holding(self, num_envs: int | None) -> "EnvFactory":
        """Ask for this many sub-environments, if it is a vector environment that can be told."""
        name = self.adapter.num_envs_argument
        if not (name and num_envs):
            return self
        return dataclasses.replace(self, arguments={name: num_envs, **self.arguments})

    def make_portable(self) -> "EnvFactory":
        """Give a form that works once pickled to a worker, which has not run the user's script."""
        if self.is_in_a_file:
            return dataclasses.replace(self, recipe=self.name)
        entry_point = self.recipe.entry_point if isinstance(self.recipe, EnvSpec) else None
        if isinstance(entry_point, str) and entry_point.startswith("__main__:"):
            spec = dataclasses.replace(self.recipe, entry_point=importing.load_object(entry_point))
            return dataclasses.replace(self, recipe=spec)
        return self

    def open(
        self, options: EnvOptions, opened: contextlib.ExitStack, count: int = 1, first: Any = None
    ) -> list[Any]:
        """Open `count` environments that Python can step, of which `first` may be made already.

        A vector environment stands alone for all of them. The caller applies `max_episode_steps`.
        """
        first = self.make(options, opened) if first is None else first
        if isinstance(first, gymnasium.vector.VectorEnv):
            return [first]
        if is_jax_env(first):
            # It is pure, so one serves them all, and is traced once.
            face = first.ordinary()
            return [_as_one(copy.copy(face)) for _ in range(count)]
        made = [first, *(self.make(options, opened) for _ in range(count - 1))]
        envs = [_steppable(env) for env in made]
        if len({id(env.unwrapped) for env in envs}) < count:
            raise Refused(
                f"{self.label} is one environment, so it cannot be {count} copies. Give a class or "
                "function that makes a new one each time, or use --num-envs 1."
            )
        return envs

    def make(self, options: EnvOptions, opened: contextlib.ExitStack) -> Any:
        """Make a Gymnasium, vector or JAX environment. `opened` closes any but the user's own."""
        if options.vary_env:
            return self._make_varied(options.vary_env, options, opened)
        job, imported = isolation.job_of(opened), _isolate_import(self.name)
        with imported.entered():
            self._creator()
        own = job.next_isolation(imported)
        with own.entered():
            limit, may_play = options.max_episode_steps, not options.single_instance
            env = self._with_pixels(options) if options.pixels else self._open(limit, may_play)
            env = self.wrapper(_steppable(env)) if self.wrapper else env
        if is_jax_env(env):
            return env
        if not self.is_instance:
            opened.push(functools.partial(isolation.close, env, own, self.label))
        if self.is_harmless:
            return env
        is_ported = isinstance(env, gymnasium.vector.VectorEnv | pettingzoo.AsOne | gym.Legacy)
        ported = env if is_ported else conventions.Ported(env, limit)
        isolated = isolation.Isolated(ported, own, job.shared_state(env, self._find_sharing))
        if not self.is_instance:
            opened.push(isolated.look_for_sharing)
        return isolated

    def _find_sharing(self) -> str | None:
        # The checker imports JAX, which a worker is spared until there is a sign of sharing.
        from rollick.envs.check import find_sharing

        return None if self.is_instance else find_sharing(self)

    def _make_varied(
        self, values: Variations, options: EnvOptions, opened: contextlib.ExitStack
    ) -> Varied:
        if self.is_instance or options.single_instance:
            raise Refused(
                "--vary-env opens an environment for each value, which a single instance does not "
                "allow. Give a class or function that makes one."
            )
        plain, ranges = dataclasses.replace(options, vary_env=None), values.ranges

        def open_one(changes: Arguments, stack: contextlib.ExitStack) -> gymnasium.Env:
            factory = dataclasses.replace(self, arguments={**self.arguments, **changes})
            if is_jax_env(env := factory.make(plain, stack)) and ranges:
                name, first = next(iter(ranges.items()))
                listed = " ".join(map(str, first.spaced()))
                raise Refused(
                    f"{self.label} is written in JAX, and would be compiled again for each value "
                    f"of a range. List a few: --vary-env {name} {listed}"
                )
            return _steppable(env)

        return (Reopened if ranges else KeptOpen)(values, open_one, opened)

    def _with_pixels(self, options: EnvOptions) -> Any:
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

    def rendering(self) -> "EnvFactory":
        """Ask the environment to render arrays, if it has a way to be asked."""
        if not has_display():
            os.environ.setdefault("MUJOCO_GL", "egl")
        recipe = self._recipe
        if is_jax_env(recipe):
            recipe = copy.copy(recipe)
            recipe.render_mode = "rgb_array"
            return dataclasses.replace(self, recipe=recipe)
        creator = self._creator()
        takes_mode = not (self.is_instance or not self.suite.renders_on_request) and (
            is_jax_class(recipe)
            or any(
                each.name == "render_mode" or each.kind is each.VAR_KEYWORD
                for each in inspect.signature(creator).parameters.values()
            )
        )
        arguments = {"render_mode": "rgb_array", **self.arguments} if takes_mode else self.arguments
        return dataclasses.replace(self, arguments=arguments)

    @functools.cached_property
    def _signs_of_turns(self) -> dict[type, str | None]:
        return {}

    @property
    def _recipe(self) -> Any:
        is_name = isinstance(self.recipe, str)
        return suites.as_recipe(registry.find(self.recipe)) if is_name else self.recipe

    def _creator(self) -> Any:
        """Find the class or function that makes the environment. An id's is imported only now."""
        with self._opening():
            recipe = self._recipe
            creator = recipe.entry_point if isinstance(recipe, EnvSpec) else recipe
            return load_env_creator(creator) if isinstance(creator, str) else creator

    @contextlib.contextmanager
    def _opening(self) -> Iterator[None]:
        try:
            yield
        except Refused:
            raise
        except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
            if self.suite.extra:
                raise self.suite.missing(self.label) from None
            raise Refused(f"{self.label} needs something that is not installed: {error}") from None
        except BaseException as error:
            raise importing.blame(f"Opening {self.label} failed", error) from error

    def _open(self, limit: int | None, may_play: bool = True) -> Any:
        """Make and adapt one. `may_play` allows random moves, to check what it declares."""
        with self._opening():
            made = self.recipe if self.is_instance else self._build(limit)
            return self._adapt(suites.convert(self.adapter.wrap(made)), limit, may_play)

    def _adapt(self, env: Any, limit: int | None, may_play: bool) -> Any:
        if hasattr(env, "init") and hasattr(env, "num_players") and not hasattr(env, "reset"):
            from rollick.tasks.games import JaxGame

            return JaxGame(env)
        for part in ("reset", "step", "observation_space", "action_space"):
            if not hasattr(env, part):
                raise Refused(
                    f"{self.label} gave a {type(env).__name__}, which has no {part}. An "
                    "environment needs reset, step, observation_space and action_space."
                )
        if isinstance(env, gymnasium.vector.VectorEnv) or is_jax_env(env):
            return env
        if hasattr(env, "num_envs") and hasattr(env, "step_async"):
            raise Refused(
                f"{self.label} is a vector environment of gym's or Stable-Baselines3's. Give the "
                "single environment with --num-envs, or a gymnasium.vector one."
                f"{sb3.advice_on(env)}"
            )
        if not self.is_harmless:
            conventions.port_under_wrappers(env, limit)
        if containers.holds_a_team(env):
            from rollick.envs.adapters.lists import Listed

            env = Listed(env, limit)
        if pettingzoo.is_team(env):
            return turns.as_one(env, self.label, self._signs_of_turns if may_play else None)
        return gym.Legacy(env, limit) if gym.needs_adapter(env) else env

    def _build(self, limit: int | None) -> object:
        recipe, creator = self._recipe, self._creator()
        if is_jax_class(recipe):
            self._check_arguments(recipe, {}, "render_mode")
            return recipe.made(**self.arguments)
        if not isinstance(recipe, EnvSpec):
            self._check_arguments(recipe)
            return recipe(**self.arguments)
        self._check_arguments(creator, recipe.kwargs, "max_episode_steps")
        # Gymnasium's checker warns about what `rollick check` explains, and costs time.
        extra: dict[str, Any] = {"disable_env_checker": True}
        if limit:
            extra["max_episode_steps"] = -1
        extra |= self.adapter.hidden_arguments | dict(self.arguments)
        if not self.suite.harmless:
            own_limit = limit or self.arguments.get("max_episode_steps", recipe.max_episode_steps)
            if (adapting := gym.adapt_creator(creator, own_limit)) is not creator:
                recipe = dataclasses.replace(recipe, entry_point=adapting)
        return gymnasium.make(recipe, **extra)

    def _check_arguments(
        self, creator: Callable[..., object], given: Mapping[str, object] = {}, *aside: str
    ) -> None:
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


class NoEnv(EnvFactory):
    """Stands for the environment of a run that has only a log, whose label is its `recipe`."""

    @property
    def label(self) -> str:
        return self.recipe

    @property
    def id(self) -> None:
        return None


def _isolate_import(name: str | None) -> isolation.Isolation:
    return isolation.of_import(name.rpartition(":")[0] or name) if name else isolation.Isolation(0)


def _steppable(env: Any) -> Any:
    return _as_one(env.ordinary()) if is_jax_env(env) else env


def _as_one(face: gymnasium.Env) -> gymnasium.Env:
    return turns.as_one(face, type(face).__name__) if pettingzoo.is_team(face) else face


def make(env: object, env_args: Arguments | None = None, **arguments: object) -> Any:
    """Open anything that `rollick train` takes, as a Gymnasium or PettingZoo one."""
    factory = EnvFactory.of(env, {**(env_args or {}), **arguments})
    # The caller steps it, so it has the process as it would in a script of their own.
    _isolate_import(factory.name).release()
    made = _steppable(factory._open(None))
    return made.parallel if info_of(made).is_team else made


def has_display() -> bool:
    return sys.platform != "linux" or bool(
        os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    )
