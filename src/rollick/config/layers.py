"""Layers of settings, their precedence, and how they combine into the settings of a run."""

import dataclasses
import enum
import functools
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from rollick import sb3
from rollick.agents import ALGORITHMS, parent_of
from rollick.agents.base import Agent
from rollick.config import fallbacks, presets
from rollick.config.config import RunSettings
from rollick.config.run import RunOptions
from rollick.envs.factory import EnvFactory
from rollick.envs.options import EnvOptions
from rollick.errors import Refused, flag, nearest
from rollick.settings import Setting, Settings, settings_of

AUTO = "auto"

Group = TypeVar("Group", bound=Settings)


class Origin(enum.IntEnum):
    """The sources of a value, weakest first. The default of its class is under them all."""

    SUITE = enum.auto()  # what the environment's family is usually given
    PRESET = enum.auto()  # and then what adapts a default one to a game
    CHOICE = enum.auto()  # a recipe, which may name settings that the algorithm does not have
    POLICY = enum.auto()  # the form of the policy that the run starts from
    USER = enum.auto()  # an algorithm's instance, then a config file, then flags
    PROBLEM = enum.auto()  # what the environment or the log fixes


class Layer(NamedTuple):
    origin: Origin
    values: Mapping[str, object]
    reasons: tuple[str, ...] = ()  # sentences that the run shows as it starts


@dataclass(frozen=True)
class Draft:
    """The settings of a run while layers are still being added to them."""

    algorithm: str
    kind: type[Agent]  # for AUTO, any that has the settings given, until one is chosen
    factory: EnvFactory
    preset: str | None
    layers: tuple[Layer, ...]  # in the order that they were added
    given_to_auto: tuple[str, ...] | None = None  # as in `RunSettings`

    def add(self, layer: Layer) -> "Draft":
        if not (layer.values or layer.reasons):
            return self
        return dataclasses.replace(self, layers=(*self.layers, layer))

    def choose(self, algorithm: str, layer: Layer, preset: str | None = None) -> "Draft":
        """Return an automatic run's draft with this algorithm, and this layer of its settings."""
        layers = (*self.layers, layer)
        return Draft(algorithm, ALGORITHMS[algorithm], self.factory, preset, layers, (*self.asked,))

    @property
    def label(self) -> str:
        return self.algorithm.rpartition(":")[2]

    @property
    def parent(self) -> str:
        """Name the algorithm whose presets and rules hold: for a subclass, its parent."""
        return parent_of(self.kind) or self.algorithm

    @property
    def reasons(self) -> tuple[str, ...]:
        return tuple(reason for layer in self.layers for reason in layer.reasons)

    @functools.cached_property
    def asked(self) -> dict[str, object]:
        """Return the values that no preset or recipe may change."""
        return self._merge(layer for layer in self.layers if layer.origin > Origin.CHOICE)

    @property
    def chosen(self) -> dict[str, object]:
        """Return the values that rollick chose, whether or not the user's replace them."""
        return self._merge(layer for layer in self.layers if layer.origin == Origin.CHOICE)

    @functools.cached_property
    def settings(self) -> RunSettings:
        """Combine the layers so far. A bad value is refused here."""
        known, asked = all_settings(self.kind), self.asked
        tables = presets.layers(self.parent, self.preset) if self.preset else []
        layers = [*(Layer(Origin.PRESET, table) for table in tables), *self.layers]
        tuned = self._merge(layer for layer in layers if layer.origin <= Origin.CHOICE)
        usual = self.factory.defaults(bool((tuned | asked).get("pixels")))
        values = self._merge(
            [Layer(Origin.SUITE, usual), Layer(Origin.PRESET, tuned), Layer(Origin.USER, asked)]
        )
        if values.get("clone_updates") and "random_steps" in known.keys() - asked.keys():
            values["random_steps"] = 0

        if isinstance(texts := values.get("fallbacks"), tuple):
            later = self._asked_since("fallbacks")
            values["fallbacks"] = tuple(fallbacks.override(text, later) for text in texts)
        if isinstance(text := values.get("rival"), str):
            values["rival"] = fallbacks.override(text, self._asked_since("rival"))

        def make(group: type[Group]) -> Group:
            return group(**{name: values[name] for name in settings_of(group) if name in values})

        tuned_num_envs = _count(tuned, "num_envs")
        default_num_envs = tuned_num_envs or make(self.kind).default_num_envs()
        num_envs = _count(asked, "num_envs") or max(default_num_envs, _count(values, "workers"))
        values["num_envs"] = num_envs
        for name in tuned.keys() - asked.keys():
            if known[name].per_env and num_envs < tuned_num_envs:
                values[name] = math.ceil(_count(tuned, name) * tuned_num_envs / num_envs)
        run = make(RunOptions)
        settings = RunSettings(
            algorithm=self.algorithm,
            factory=self.factory,
            agent=make(self.kind),
            run=run,
            env=make(EnvOptions),
            preset=self.preset,
            given_to_auto=self.given_to_auto,
        )
        values |= {name: run.pinned(value) for name, value in settings.schedules().items()}
        return dataclasses.replace(settings, agent=make(self.kind))

    def _asked_since(self, name: str) -> dict[str, object]:
        """Return what the user has given in layers above the one that holds this setting."""
        own = [layer for layer in self.layers if layer.origin == Origin.USER]
        later = itertools.takewhile(lambda layer: name not in layer.values, reversed(own))
        return self._merge(reversed([*later]))

    def _merge(self, layers: Iterable[Layer]) -> dict[str, object]:
        return merge(layers, self.algorithm, self.kind)


def all_settings(kind: type[Agent]) -> dict[str, Setting]:
    return settings_of(RunOptions) | settings_of(EnvOptions) | settings_of(kind)


def merge(layers: Iterable[Layer], algorithm: str, kind: type[Agent]) -> dict[str, object]:
    """Read each layer's values, and keep the strongest. Of one origin, a later layer wins."""
    known, values = all_settings(kind), dict[str, object]()
    for layer in sorted(layers, key=lambda layer: layer.origin):
        for name, given in layer.values.items():
            if name in known:
                values[name] = known[name].read(given)
                if values[name] is not None:
                    values |= {x: None for x in known[name].replaces if x not in layer.values}
            elif layer.origin != Origin.CHOICE:
                owners = [other for other, each in ALGORITHMS.items() if name in settings_of(each)]
                hint = f" It belongs to {', '.join(owners)}." if owners else nearest(name, known)
                hint = sb3.advice(name, known) or hint
                raise Refused(f"{algorithm} has no setting {name} ({flag(name)}).{hint}")
    return values


def _count(values: Mapping[str, object], name: str) -> int:
    """Return a setting that is a whole number, or 0 if no layer gives it."""
    value = values.get(name)
    return value if isinstance(value, int) else 0
