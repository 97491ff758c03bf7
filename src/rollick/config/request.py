"""What the user asked for: an algorithm, something to learn from, a preset and settings."""

import contextlib
import dataclasses
import functools
import inspect
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from rollick import importing, sb3
from rollick.agents import ALGORITHMS, parent_of
from rollick.agents.base import Agent
from rollick.config import file as config_file
from rollick.config import presets
from rollick.config.config import RunSettings
from rollick.config.layers import AUTO, Draft, Layer, Origin, all_settings, merge
from rollick.config.run import RunOptions
from rollick.datasets.reading import label_of
from rollick.envs.factory import NO_ENV, EnvFactory, NoEnv
from rollick.envs.options import EnvOptions
from rollick.errors import Refused, flag, nearest
from rollick.policy import file as policy_file
from rollick.settings import settings_of

# Those that an automatic choice prefers, if the settings that were given leave it several.
USUAL = "ppo", "sac", "dqn", "pqn", "mappo", "maddpg", "mpdqn"
CLONING_UPDATES = 3000


@dataclass(frozen=True)
class Request:
    """A request never changes. Whatever rollick adds to it goes into a `Draft`."""

    algorithm: str
    kind: type[Agent]  # for AUTO, any that has the settings given
    factory: EnvFactory
    preset: str | None
    layers: tuple[Layer, ...]

    @staticmethod
    def of(
        algorithm: object,
        factory: EnvFactory,
        preset: str | bool | None,
        *given: Mapping[str, object],
    ) -> "Request":
        """Make a request in which later settings win. An instance takes no preset."""
        if isinstance(preset, str) and preset.lower() == "none":
            preset = False
        layers = tuple(Layer(Origin.USER, values) for values in given)
        if isinstance(algorithm, str) and algorithm.strip().lower() == AUTO:
            if isinstance(preset, str):
                raise Refused("A preset is one algorithm's. Name that algorithm, or leave it out.")
            kind = ALGORITHMS[list_having({name for values in given for name in values})[0]]
            return Request(AUTO, kind, factory, None, layers)
        name, kind = find_algorithm(type(algorithm) if isinstance(algorithm, Agent) else algorithm)
        own = algorithm.values() if isinstance(algorithm, Agent) else _own_defaults(kind)
        layers = (Layer(Origin.USER, own), *layers)
        asked, parent = merge(layers, name, kind), parent_of(kind)
        if isinstance(algorithm, Agent) or parent is None:
            if isinstance(preset, str):
                raise Refused(
                    "A preset goes with one of rollick's algorithms or a subclass of one, given "
                    "by its name or its class. An instance is used as it is."
                )
            table = None
        elif isinstance(preset, str):
            table = presets.named(parent, preset)
        else:
            table = _find_preset(parent, factory, asked) if preset else None
        is_team = "team" in kind.accepts or asked.get("joint") or asked.get("same_action")
        if is_team or asked.get("opponent") is not None:
            factory = factory.as_team()
        return Request(name, kind, factory, table, layers)

    @functools.cached_property
    def draft(self) -> Draft:
        return Draft(self.algorithm, self.kind, self.factory, self.preset, self.layers)

    @property
    def label(self) -> str:
        return self.draft.label

    @property
    def settings(self) -> RunSettings:
        """Return the settings as they stand before the environment is open."""
        return self.draft.settings


def request_for(
    algorithm: object = None,
    env: object = None,
    config: str | os.PathLike[str] | None = None,
    preset: str | bool | None = True,
    env_args: Mapping[str, object] | None = None,
    **settings: object,
) -> Request:
    """Turn the arguments of `train` into a request."""
    written = config_file.read(config) if config else config_file.ConfigFile(None, {}, {})
    if env is None and algorithm is not None and not is_algorithm(algorithm):
        algorithm, env = None, algorithm
    algorithm = (written.algorithm or AUTO) if algorithm is None else algorithm
    factory = factory_for(written, env, env_args, settings)
    settings = _with_script_cloned(written.complete(settings))
    stored = {name: value for name, value in written.settings.items() if name not in settings}
    stored = _with_script_cloned(stored)
    return Request.of(
        algorithm, factory, written.preset if preset is True else preset, stored, settings
    )


def _with_script_cloned(settings: dict[str, object]) -> dict[str, object]:
    """A script has no weights to start from, so it gives demonstrations and those are cloned."""
    script = settings.get("init_from")
    if not importing.is_code(script):
        return settings
    logs = (settings_of(RunOptions)[x].read(settings.get(x)) for x in ("data", "demonstrations"))
    if any(log is not None and not (importing.is_code(log) and log == script) for log in logs):
        raise Refused(
            "A script as --init-from plays the log that is copied, and a run has one log. Leave "
            "out --data and --demonstrations."
        )
    cloned = {"init_from": None, "demonstrations": script}
    return {"clone_updates": CLONING_UPDATES} | settings | cloned


def factory_for(
    written: config_file.ConfigFile,
    env: object,
    env_args: Mapping[str, object] | None,
    settings: dict[str, object],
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
    return factory.holding(settings_of(RunOptions)["num_envs"].read(num_envs) if num_envs else None)


def _own_defaults(kind: type[Agent]) -> dict[str, object]:
    """Return the defaults that a subclass changes, which win over its parent's preset."""
    if (parent := parent_of(kind)) is None:
        return {}
    own = [base for base in kind.__mro__ if base not in ALGORITHMS[parent].__mro__]
    declared = settings_of(kind).items()
    return {k: x.default for k, x in declared if any(k in vars(base) for base in own)}


def _find_preset(algorithm: str, factory: EnvFactory, asked: Mapping[str, object]) -> str:
    """Find the environment's preset. One that suits a task's vectors does not suit its pixels."""
    if asked.get("pixels"):
        wanted = [f"pixels/{factory.id}", "pixels"]
    else:
        name = factory.id or str(factory.name)
        # A preset may be for one value of an argument, by a pattern such as "*Spread* N=5 *".
        wanted = [" ".join([name, *(f"{k}={v}" for k, v in factory.arguments.items()), ""]), name]
        wanted = factory.adapter.presets(wanted)
    usual = presets.PLAIN if _keeps_units(asked) else presets.DEFAULT
    return next(filter(None, (presets.matching(algorithm, name) for name in wanted)), usual)


def is_algorithm(thing: object) -> bool:
    """Tell an algorithm from an environment, which may be given alone in its place."""
    if isinstance(thing, str) and ":" in thing:
        try:
            thing = importing.load_object(importing.absolute(thing.strip()))
        except Refused:
            return False
    if isinstance(thing, str):
        return thing.strip().lower() in (AUTO, *ALGORITHMS)
    return isinstance(thing, Agent) or (isinstance(thing, type) and issubclass(thing, Agent))


def list_having(settings: Collection[str]) -> list[str]:
    """List the algorithms that have all of these settings, the usual ones first."""
    names = dict.fromkeys([*USUAL, *ALGORITHMS])
    if able := [x for x in names if all_settings(ALGORITHMS[x]).keys() >= {*settings}]:
        return able
    known = {name for kind in ALGORITHMS.values() for name in all_settings(kind)}
    if unknown := {*settings} - known:
        name = min(unknown)
        hint = sb3.advice(name) or nearest(name, known)
        raise Refused(f"There is no setting {name} ({flag(name)}).{hint}")
    shared = settings_of(RunOptions) | settings_of(EnvOptions) | settings_of(Agent)
    own = sorted(map(flag, {*settings} - shared.keys()))
    raise Refused(f"No algorithm has all of {', '.join(own)}. Leave some out, or name one.")


def _keeps_units(asked: Mapping[str, object]) -> bool:
    """Return True if something was given in the rewards' own units, or learned in them."""
    if asked.keys() & {"reward_scale", "support", "temperature"}:
        return True
    if not isinstance(origin := asked.get("init_from"), str):
        return False
    with contextlib.suppress(Refused, LookupError, TypeError):
        path = Path(origin, policy_file.LATEST) if Path(origin).is_dir() else Path(origin)
        model = policy_file.opened(path)[0]["model"]
        return "variance_floor" not in model["fields"]["perception"]["fields"]
    return False


def find_algorithm(given: object) -> tuple[str, type[Agent]]:
    """Find one of rollick's algorithms, or a user's own that is named as file.py:Name."""
    if isinstance(given, type) and issubclass(given, Agent):
        known = next((name for name, each in ALGORITHMS.items() if each is given), None)
        unnamed = f"{config_file.NOT_SAVED}:{given.__name__}"
        return known or importing.name_of(given) or unnamed, given
    name = str(given).strip()
    if name.startswith(f"{config_file.NOT_SAVED}:"):
        raise Refused(
            f"The algorithm {name.partition(':')[2]} has no importable name. Give its class again: "
            "rollick.resume(path, algorithm=...)."
        )
    if ":" in name:
        kind = importing.load_object(name := importing.absolute(name))
        if not (isinstance(kind, type) and issubclass(kind, Agent)) or inspect.isabstract(kind):
            raise Refused(f"{name} is no algorithm. Start from a copy of one in rollick/agents.")
        return name, kind
    spelled = name.lower()
    if spelled not in ALGORITHMS:
        raise Refused(
            f"There is no algorithm {name}.{sb3.advice(name) or nearest(spelled, ALGORITHMS)} "
            f"The algorithms are: {AUTO}, {', '.join(ALGORITHMS)}, or your own as file.py:Name."
        )
    return spelled, ALGORITHMS[spelled]
