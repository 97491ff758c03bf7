"""Every setting of a run, resolved from its layers: default, preset, config file, then flags."""

import dataclasses
import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollick import importing, presets, schedules
from rollick.agents import ALGORITHMS
from rollick.agents.base import Agent
from rollick.envs import games
from rollick.envs.options import EnvOptions
from rollick.envs.source import Source
from rollick.errors import Refused, flag, nearest
from rollick.schedules import Schedule
from rollick.settings import Setting, settings_of
from rollick.training.options import RunOptions

Layer = Mapping[str, Any]

UNNAMED = "<not saved>"


@dataclass(frozen=True)
class Config:
    algorithm: str
    source: Source
    agent: Agent
    run: RunOptions
    env: EnvOptions
    preset: str | None

    @property
    def title(self) -> str:
        return f"{self.algorithm.rpartition(':')[2]} on {self.source.label}"

    def values(self) -> dict[str, Any]:
        return self.run.values() | self.env.values() | self.agent.values()

    def schedules(self) -> dict[str, Schedule]:
        declared = settings_of(type(self.agent))
        values = self.agent.values().items()
        return {k: v for k, v in values if declared[k].kind == Schedule and v is not None}

    def spent_rates(self, steps: int, episodes: int) -> list[str]:
        """The learning rates that have fallen to zero by this point."""
        rates = {
            k: v for k, v in self.schedules().items() if k.endswith("learning_rate") and v != 0
        }
        counts = np.float64(steps), np.float64(episodes)
        return [name for name, rate in rates.items() if schedules.value_at(rate, *counts) <= 0]


@dataclass(frozen=True)
class Request:
    """What was asked for. It resolves again if the environment turns out to fix a setting."""

    algorithm: str
    kind: type[Agent]
    source: Source
    preset: str | None
    layers: tuple[Layer, ...]  # lowest precedence first

    @staticmethod
    def of(algorithm: Any, source: Source, preset: str | bool | None, *layers: Layer) -> "Request":
        """A name takes its preset. An instance is used as it is."""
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
            table = _fitting_preset(name, source, layers) if preset else None
        return Request(name, kind, source, table, layers)._seated()

    def _seated(self) -> "Request":
        asked = self.asked
        is_team = "team" in self.kind.accepts or asked.get("joint") or asked.get("same_action")
        return dataclasses.replace(self, source=self.source.as_team()) if is_team else self

    @property
    def label(self) -> str:
        return self.algorithm.rpartition(":")[2]

    @property
    def asked(self) -> dict[str, Any]:
        """The settings that the user gave, as opposed to the preset."""
        return _merged(self.layers, self.algorithm, self.kind)

    def also(self, **settings: Any) -> "Request":
        return dataclasses.replace(self, layers=(*self.layers, settings))

    def resolve(self) -> Config:
        known, asked = all_settings(self.kind), self.asked
        tables = presets.layers(self.algorithm, self.preset) if self.preset else []
        preset = _merged(tables, self.algorithm, self.kind)
        usual = self.source.defaults((preset | asked).get("pixels", False))
        values = _merged([usual, preset, asked], self.algorithm, self.kind)
        tuned_copies = preset.get("num_envs", 1)
        if values.get("clone_updates") and "random_steps" in known.keys() - asked.keys():
            values["random_steps"] = 0

        def group(kind: Any) -> Any:
            return kind(**{name: values[name] for name in settings_of(kind) if name in values})

        usual_copies = preset.get("num_envs") or group(self.kind).usual_copies()
        values["num_envs"] = asked.get("num_envs") or max(usual_copies, values.get("workers", 0))
        for name in preset.keys() - asked.keys():
            if known[name].per_copy and values["num_envs"] < tuned_copies:
                values[name] = math.ceil(preset[name] * tuned_copies / values["num_envs"])
        run: RunOptions = group(RunOptions)
        config = Config(
            self.algorithm, self.source, group(self.kind), run, group(EnvOptions), self.preset
        )
        pinned = {name: run.pinned(value) for name, value in config.schedules().items()}
        return dataclasses.replace(config, agent=dataclasses.replace(config.agent, **pinned))


def _fitting_preset(algorithm: str, source: Source, layers: tuple[Layer, ...]) -> str:
    """What suits a task's vectors does not suit its pixels, nor Atari's screen its memory."""
    if _merged(layers, algorithm, ALGORITHMS[algorithm]).get("pixels"):
        wanted = [f"pixels/{source.id}", "pixels"]
    else:
        name = source.id or str(source.name)
        # A preset may be for one value of an argument, by a pattern such as "*Spread* N=5 *".
        wanted = [" ".join([name, *(f"{k}={v}" for k, v in source.arguments.items()), ""]), name]
        if games.is_atari(source.recipe, {}):
            wanted = [name, "atari"] if source.is_atari else []
    return next(
        filter(None, (presets.matching(algorithm, name) for name in wanted)), presets.DEFAULT
    )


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
            f"The algorithms are: {', '.join(ALGORITHMS)}, or your own as file.py:Name."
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
            replaced = known[name].replaces
            if replaced and values[name] is not None and replaced not in layer:
                values[replaced] = None
    return values
