"""The two protocols. Each turns a game's messages into entries, and actions into its messages."""

import abc
import random
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from rollick.envs.adapters.unity import pictures, schema, side_channels
from rollick.envs.adapters.unity.options import UnityOptions
from rollick.envs.adapters.unity.records import RESET, STEP, Controls, Entry
from rollick.envs.adapters.unity.schema import Message
from rollick.errors import Refused

CONTINUOUS, EXTERNAL, PNG = 1, 2, 1
SPOKEN = "rollick speaks API 1.x, from ML-Agents release 1 on, and the API-4 of release 0.4"


ActionFor = Callable[[Entry], np.ndarray | None]


class Dialect(abc.ABC):
    service: ClassVar[str]
    types: ClassVar[SimpleNamespace]

    def __init__(self, options: UnityOptions) -> None:
        self.options = options
        # While an environment is being opened, the global generator follows the run's seed.
        self.seed = random.getrandbits(31) if options.seed is None else options.seed
        self.controls: dict[str, Controls] = {}
        self.statistics: dict[str, side_channels.Statistic] = {}  # of the latest report
        self.needs_reset = False

    @abc.abstractmethod
    def welcome(self, greeting: Message) -> Message:
        """Answer a game's first message."""

    @abc.abstractmethod
    def reset(self) -> Message: ...

    @abc.abstractmethod
    def entries(self, output: Message) -> Iterator[Entry]: ...

    @abc.abstractmethod
    def add_action(self, actions: Any, numbers: list[float], indices: list[int]) -> None: ...

    def step(self, asking: list[Entry], action_for: ActionFor) -> Message:
        """Actions carry no id, so they go in the order in which the agents asked."""
        order, lists = self.types.Order(command=STEP), dict[str, Any]()
        for entry in asking:
            if entry.behaviour not in lists:
                added = order.behaviours.add(behaviour=entry.behaviour)
                lists[entry.behaviour] = added.actions.each
            parts = self.controls[entry.behaviour].split(action_for(entry), entry.mask)
            self.add_action(lists[entry.behaviour], *parts)
        return order


class Api1(Dialect):
    service = "UnityToExternalProto"
    types = schema.classes(
        {
            "Greeting": "2 string version, 5 Brain[] brains",
            "Welcome": "1 int32 seed, 2 string version, 3 string package, "
            "4 Capabilities capabilities, 5 int32 areas",
            "Capabilities": "1 bool base, 2 bool joined_pngs, 3 bool channel_mapping, "
            "4 bool hybrid_actions, 6 bool variable_length, 7 bool groups",
            "Brain": "3 int32[] old_sizes, 6 int32 old_kind, 7 string name, 9 ActionSpec spec",
            "ActionSpec": "1 int32 continuous, 3 int32[] branches",
            "Report": "2 Reported[] behaviours, 3 bytes side_channel",
            "Agent": "7 float reward, 8 bool done, 9 bool at_limit, 10 int32 id, "
            "11 bool[] forbidden, 13 Observation[] observations, 15 float group_reward",
            "Observation": "1 int32[] shape, 2 int32 compression, 3 bytes files, 4 Floats floats, "
            "5 int32[] mapping",
            "Floats": "1 float[] data",
            "Order": "1 Ordered[] behaviours, 4 int32 command, 5 bytes side_channel",
            "Action": "1 float[] old, 6 float[] numbers, 7 int32[] indices",
        }
    )

    def welcome(self, greeting: Message) -> Message:
        if not greeting.version.startswith("1."):
            raise Refused(f"The game speaks {greeting.version or 'an unnamed API'}, but {SPOKEN}.")
        able = dict.fromkeys(self.types.Capabilities.DESCRIPTOR.fields_by_name, True)
        # The verified releases of Unity's package 1.0 refuse a trainer that is newer than 0.25.
        package = "0.20.0" if greeting.version.startswith("1.0.") else "1.1.0"
        return self.types.Welcome(
            seed=self.seed, version="1.5.0", package=package, capabilities=able, areas=1
        )

    def reset(self) -> Message:
        channel = side_channels.settings(self.options.time_scale, self.options.parameters)
        return self.types.Order(command=RESET, side_channel=channel)

    def entries(self, output: Message) -> Iterator[Entry]:
        for brain in output.greeting.brains:
            if brain.spec.continuous or brain.spec.branches:
                controls = Controls(brain.spec.continuous, tuple(brain.spec.branches))
            elif brain.old_kind == CONTINUOUS:
                controls = Controls(brain.old_sizes[0], ())
            else:
                controls = Controls(0, tuple(brain.old_sizes))
            self.controls[brain.name] = controls
        self.statistics = side_channels.statistics(output.report.side_channel)
        for reported in output.report.behaviours:
            for agent in reported.agents.each:
                options = sum(self.controls[reported.behaviour].branches)
                forbidden = (
                    agent.forbidden if len(agent.forbidden) == options else [False] * options
                )
                yield Entry(
                    reported.behaviour,
                    agent.id,
                    tuple(map(self._array, agent.observations)),
                    agent.reward + agent.group_reward,
                    terminated=agent.done and not agent.at_limit,
                    truncated=agent.done and agent.at_limit,
                    mask=~np.array(forbidden, bool) if options else None,
                )

    @staticmethod
    def _array(seen: Message) -> np.ndarray:
        if seen.compression == PNG:
            return pictures.join_pngs(seen.files, seen.shape, seen.mapping)
        return np.array(seen.floats.data, np.float32).reshape(seen.shape)

    def add_action(self, actions: Any, numbers: list[float], indices: list[int]) -> None:
        actions.add(old=numbers + indices, numbers=numbers, indices=indices)


class Api4(Dialect):
    service = "UnityToExternal"
    types = schema.classes(
        {
            "Greeting": "2 string version, 5 Brain[] brains, 6 Parameters parameters",
            "Welcome": "1 int32 seed",
            "Brain": "3 int32 size, 4 Camera[] cameras, 6 int32 kind, 8 string name, 9 int32 type",
            "Camera": "3 bool grey",
            "Parameters": "1 Parameter[] each",
            "Parameter": "1 string name, 2 float value",
            "Report": "1 bool over, 2 Reported[] behaviours",
            "Agent": "1 float[] vector, 2 bytes[] files, 7 float reward, 8 bool done, "
            "9 bool at_limit, 10 int32 id",
            "Order": "1 Ordered[] behaviours, 2 Parameters parameters, 3 bool training, "
            "4 int32 command",
            "Action": "1 float[] numbers",
        }
    )

    def welcome(self, greeting: Message) -> Message:
        if greeting.version != "API-4":
            raise Refused(f"The game speaks {greeting.version or 'an unnamed API'}, but {SPOKEN}.")
        known = [parameter.name for parameter in greeting.parameters.each]
        if unknown := self.options.parameters.keys() - known:
            name = min(unknown)
            raise Refused(f"The scene has no parameter {name}. It has: {', '.join(known)}.")
        self.brains = {brain.name: brain for brain in greeting.brains if brain.type == EXTERNAL}
        for name, brain in self.brains.items():
            is_continuous = brain.kind == CONTINUOUS
            controls = Controls(brain.size, ()) if is_continuous else Controls(0, (brain.size,))
            self.controls[name] = controls
        return self.types.Welcome(seed=self.seed)

    def reset(self) -> Message:
        each = [{"name": name, "value": x} for name, x in self.options.parameters.items()]
        # The scene has one speed for training and one for watching.
        training = self.options.time_scale > 1
        return self.types.Order(command=RESET, training=training, parameters={"each": each})

    def entries(self, output: Message) -> Iterator[Entry]:
        """A finished agent already shows its next episode, so it makes two entries."""
        over = self.needs_reset = output.report.over
        for reported in output.report.behaviours:
            if (brain := self.brains.get(reported.behaviour)) is None:
                continue
            for agent in reported.agents.each:
                key, seen = (reported.behaviour, agent.id), self._arrays(agent, brain)
                cut = agent.at_limit or over
                if agent.done:
                    yield Entry(*key, None, agent.reward, terminated=not cut, truncated=cut)
                if not agent.done:
                    yield Entry(*key, seen, agent.reward, truncated=over)
                elif not over:
                    yield Entry(*key, seen)

    @staticmethod
    def _arrays(agent: Message, brain: Message) -> tuple[np.ndarray, ...]:
        pairs = zip(map(pictures.decode, agent.files), brain.cameras, strict=True)
        images = [pictures.to_grey(image) if camera.grey else image for image, camera in pairs]
        return (*images, np.array(agent.vector, np.float32)) if agent.vector else tuple(images)

    def add_action(self, actions: Any, numbers: list[float], indices: list[int]) -> None:
        actions.add(numbers=numbers + indices)


DIALECTS = Api1, Api4
