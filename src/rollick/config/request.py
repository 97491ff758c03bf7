"""What was asked for, as layers of settings: the preset, a config file, then flags."""

import contextlib
import dataclasses
import functools
import inspect
import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollick import importing
from rollick.agents import ALGORITHMS
from rollick.agents.base import Agent
from rollick.config import file as config_file
from rollick.config import presets
from rollick.config.config import RunSettings
from rollick.config.run import RunOptions
from rollick.datasets.reading import label_of
from rollick.envs.factory import NO_ENV, EnvFactory, NoEnv
from rollick.envs.options import EnvOptions
from rollick.errors import Refused, flag, nearest
from rollick.policy import file as policy_file
from rollick.settings import Setting, settings_of

Layer = Mapping[str, Any]

UNNAMED, AUTO = "<not saved>", "auto"
# Those that an automatic choice prefers, if the settings that were given leave it several.
USUAL = "ppo", "sac", "dqn", "pqn", "mappo", "maddpg", "mpdqn"


@dataclass(frozen=True)
class Request:
    algorithm: str
    kind: type[Agent]  # for AUTO, any that has the settings given, until one is chosen
    factory: EnvFactory
    preset: str | None
    layers: tuple[Layer, ...]  # lowest precedence first
    chosen: Layer = dataclasses.field(default_factory=dict)  # automatically, over any preset
    reasons: tuple[str, ...] = ()  # for that choice
    given_to_auto: tuple[str, ...] | None = None  # as in `RunSettings`

    @staticmethod
    def of(
        algorithm: Any, factory: EnvFactory, preset: str | bool | None, *layers: Layer
    ) -> "Request":
        """A name takes its preset. An instance is used as it is."""
        if isinstance(algorithm, str) and algorithm.strip().lower() == AUTO:
            if isinstance(preset, str) and preset.lower() != "none":
                raise Refused("A preset is one algorithm's. Name that algorithm, or leave it out.")
            names = {name for layer in layers for name in layer}
            return Request(AUTO, ALGORITHMS[having(names)[0]], factory, None, layers)
        if isinstance(algorithm, type) and issubclass(algorithm, Agent):
            algorithm = algorithm()
        if isinstance(algorithm, Agent):
            known = (k for k, kind in ALGORITHMS.items() if kind is type(algorithm))
            kind, layers = type(algorithm), (algorithm.values(), *layers)
            name = next(known, None) or importing.name_of(kind) or f"{UNNAMED}:{kind.__name__}"
        else:
            name, kind = algorithm_named(algorithm)
        if isinstance(preset, str) and preset.lower() == "none":
            preset = False
        if isinstance(algorithm, Agent) or name not in ALGORITHMS:
            if isinstance(preset, str):
                raise Refused("A preset goes with the name of one of rollick's own algorithms.")
            table = None
        elif isinstance(preset, str):
            table = presets.named(name, preset)
        else:
            table = _fitting_preset(name, factory, layers) if preset else None
        return Request(name, kind, factory, table, layers)._with_team()

    def _with_team(self) -> "Request":
        asked = self.asked
        is_team = "team" in self.kind.accepts or asked.get("joint") or asked.get("same_action")
        is_team = is_team or asked.get("opponent") is not None
        return dataclasses.replace(self, factory=self.factory.as_team()) if is_team else self

    @property
    def label(self) -> str:
        return self.algorithm.rpartition(":")[2]

    @property
    def is_offline(self) -> bool:
        return isinstance(self.factory, NoEnv)

    @property
    def asked(self) -> dict[str, Any]:
        """The settings that the user gave, as opposed to the preset."""
        return _merged(self.layers, self.algorithm, self.kind)

    def choosing(
        self, algorithm: str, chosen: Layer, reasons: Sequence[str] = (), preset: str | None = None
    ) -> "Request":
        """With the choice that was left to rollick made. What was asked for still wins."""
        kind = ALGORITHMS[algorithm]
        own = {name: value for name, value in chosen.items() if name in all_settings(kind)}
        given = tuple(self.asked) if self.algorithm == AUTO else self.given_to_auto
        return Request(
            algorithm, kind, self.factory, preset, self.layers, own, tuple(reasons), given
        )

    def also(self, **settings: Any) -> "Request":
        return dataclasses.replace(self, layers=(*self.layers, settings))

    @functools.cached_property
    def settings(self) -> RunSettings:
        """As they stand before the environment is open. A bad value is refused here."""
        known, asked = all_settings(self.kind), self.asked
        tables = presets.layers(self.algorithm, self.preset) if self.preset else []
        preset = _merged([*tables, self.chosen], self.algorithm, self.kind)
        usual = self.factory.defaults((preset | asked).get("pixels", False))
        values = _merged([usual, preset, asked], self.algorithm, self.kind)
        tuned_num_envs = preset.get("num_envs", 1)
        if values.get("clone_updates") and "random_steps" in known.keys() - asked.keys():
            values["random_steps"] = 0

        def group(kind: Any) -> Any:
            return kind(**{name: values[name] for name in settings_of(kind) if name in values})

        default_num_envs = preset.get("num_envs") or group(self.kind).default_num_envs()
        values["num_envs"] = asked.get("num_envs") or max(
            default_num_envs, values.get("workers", 0)
        )
        for name in preset.keys() - asked.keys():
            if known[name].per_env and values["num_envs"] < tuned_num_envs:
                values[name] = math.ceil(preset[name] * tuned_num_envs / values["num_envs"])
        run: RunOptions = group(RunOptions)
        config = RunSettings(
            self.algorithm, self.factory, group(self.kind), run, group(EnvOptions), self.preset
        )
        config = dataclasses.replace(config, given_to_auto=self.given_to_auto)
        pinned = {name: run.pinned(value) for name, value in config.schedules().items()}
        return dataclasses.replace(config, agent=dataclasses.replace(config.agent, **pinned))


def request_for(
    algorithm: str | Agent | None = None,
    env: Any = None,
    config: str | os.PathLike[str] | None = None,
    preset: str | bool | None = True,
    env_args: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Request:
    written = config_file.read(config) if config else config_file.ConfigFile(None, {}, {})
    if env is None and algorithm is not None and not is_algorithm(algorithm):
        algorithm, env = None, algorithm
    algorithm = (written.algorithm or AUTO) if algorithm is None else algorithm
    factory = factory_for(written, env, env_args, settings)
    settings = written.completed(settings)
    stored = {name: value for name, value in written.settings.items() if name not in settings}
    return Request.of(
        algorithm, factory, written.preset if preset is True else preset, stored, settings
    )


def factory_for(
    written: config_file.ConfigFile,
    env: Any,
    env_args: Mapping[str, Any] | None,
    settings: dict[str, Any],
) -> EnvFactory:
    given = dict(env_args or {})
    written.need(env, given, settings)
    if env is None and written.env in (None, NO_ENV):
        log = settings_of(RunOptions)["data"].read((written.settings | settings).get("data"))
        if log is None:
            raise Refused(
                "Give an environment, with or without an algorithm before it, as in `rollick train "
                "CartPole-v1` or `rollick train ppo CartPole-v1`. Or give a log, with --data."
            )
        return NoEnv(label_of(log), written.env_args | given, NO_ENV)
    factory = EnvFactory.of(written.env if env is None else env, given)
    stored = {} if factory.is_instance else written.env_args
    factory = dataclasses.replace(factory, arguments=stored | given)
    num_envs = (written.settings | settings).get("num_envs")
    return factory.holding(num_envs and settings_of(RunOptions)["num_envs"].read(num_envs))


def _fitting_preset(algorithm: str, factory: EnvFactory, layers: tuple[Layer, ...]) -> str:
    """What suits a task's vectors does not suit its pixels."""
    asked = _merged(layers, algorithm, ALGORITHMS[algorithm])
    if asked.get("pixels"):
        wanted = [f"pixels/{factory.id}", "pixels"]
    else:
        name = factory.id or str(factory.name)
        # A preset may be for one value of an argument, by a pattern such as "*Spread* N=5 *".
        wanted = [" ".join([name, *(f"{k}={v}" for k, v in factory.arguments.items()), ""]), name]
        wanted = factory.adapter.presets(wanted)
    usual = presets.PLAIN if _keeps_units(asked) else presets.DEFAULT
    return next(filter(None, (presets.matching(algorithm, name) for name in wanted)), usual)


def is_algorithm(thing: Any) -> bool:
    """As opposed to an environment, which may be given alone in the algorithm's place."""
    if isinstance(thing, str) and ":" in thing:
        try:
            thing = importing.load_object(importing.absolute(thing.strip()))
        except Refused:
            return False
    if isinstance(thing, str):
        return thing.strip().lower() in (AUTO, *ALGORITHMS)
    return isinstance(thing, Agent) or (isinstance(thing, type) and issubclass(thing, Agent))


def having(settings: Collection[str]) -> list[str]:
    """The algorithms that have all of these settings, the usual ones first."""
    names = dict.fromkeys([*USUAL, *ALGORITHMS])
    if able := [x for x in names if all_settings(ALGORITHMS[x]).keys() >= {*settings}]:
        return able
    known = {name for kind in ALGORITHMS.values() for name in all_settings(kind)}
    for name in sorted({*settings} - known):
        raise Refused(f"There is no setting {name} ({flag(name)}).{nearest(name, known)}")
    own = sorted(map(flag, {*settings} - all_settings(Agent).keys()))  # type: ignore[type-abstract]
    raise Refused(f"No algorithm has all of {', '.join(own)}. Leave some out, or name one.")


def _keeps_units(asked: Layer) -> bool:
    """Whether something was given in the rewards' own units, or learned in them."""
    if asked.keys() & {"reward_scale", "support", "temperature"}:
        return True
    if not (origin := asked.get("init_from")):
        return False
    with contextlib.suppress(Refused, LookupError, TypeError):
        path = Path(origin, policy_file.LATEST) if Path(origin).is_dir() else Path(origin)
        model = policy_file.opened(path)[0]["model"]
        return "variance_floor" not in model["fields"]["perception"]["fields"]
    return False


def algorithm_named(name: Any) -> tuple[str, type[Agent]]:
    """One of rollick's, or a user's own as file.py:Name."""
    if str(name).startswith(f"{UNNAMED}:"):
        raise Refused(
            f"The algorithm {name.partition(':')[2]} has no importable name. Give its class again: "
            "rollick.resume(path, algorithm=...)."
        )
    if ":" in str(name):
        kind = importing.load_object(name := importing.absolute(str(name).strip()))
        if not (isinstance(kind, type) and issubclass(kind, Agent)) or inspect.isabstract(kind):
            raise Refused(f"{name} is no algorithm. Start from a copy of one in rollick/agents.")
        return name, kind
    spelled = str(name).strip().lower()
    if spelled not in ALGORITHMS:
        raise Refused(
            f"There is no algorithm {name}.{nearest(spelled, ALGORITHMS)} "
            f"The algorithms are: {AUTO}, {', '.join(ALGORITHMS)}, or your own as file.py:Name."
        )
    return spelled, ALGORITHMS[spelled]


def all_settings(kind: type[Agent]) -> dict[str, Setting]:
    return settings_of(RunOptions) | settings_of(EnvOptions) | settings_of(kind)


def _merged(layers: Any, algorithm: str, kind: type[Agent]) -> dict[str, Any]:
    known, values = all_settings(kind), dict[str, Any]()
    for layer in layers:
        for name, given in layer.items():
            if name not in known:
                owners = [other for other, each in ALGORITHMS.items() if name in settings_of(each)]
                hint = f" It belongs to {', '.join(owners)}." if owners else nearest(name, known)
                raise Refused(f"{algorithm} has no setting {name} ({flag(name)}).{hint}")
            values[name] = known[name].read(given)
            if values[name] is not None:
                values |= {other: None for other in known[name].replaces if other not in layer}
    return values
