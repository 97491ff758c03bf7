"""A team's layouts put every member's observation in one `Frame`, and every action in one row."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces

from rollick.core import (
    GONE,
    PLAYING,
    STATE,
    Array,
    Choices,
    Continuous,
    Frame,
    Member,
    MixedActions,
    Team,
    View,
)
from rollick.spaces.actions import ActionLayout, Ordered, choose_kind, reading_an_action
from rollick.spaces.layout import Layout
from rollick.spaces.lists import ListLeaf
from rollick.spaces.observations import ObservationLayout, ObservedLeaf
from rollick.spaces.options import SpaceOptions
from rollick.spaces.structure import Path, Shape

Name = str | int
Leaf = TypeVar("Leaf", bound=ObservedLeaf | ListLeaf)


def _put_under(name: Name, leaves: Iterable[Leaf]) -> list[Leaf]:
    return [dataclasses.replace(leaf, path=(name, *leaf.path)) for leaf in leaves]


def _take_from(name: Name, leaves: Iterable[Leaf]) -> tuple[Leaf, ...]:
    own = (leaf for leaf in leaves if leaf.path[0] == name)
    return tuple(dataclasses.replace(leaf, path=leaf.path[1:]) for leaf in own)


@dataclass(frozen=True)
class TeamObservations(ObservationLayout):
    """A frame has the members' leaves, then the global state's. An absent member reads as zeros."""

    agents: tuple[Name, ...]
    mask_paths: tuple[Path | None, ...]

    @staticmethod
    def by_agent(
        space: spaces.Dict, state_space: spaces.Space | None, options: SpaceOptions
    ) -> "TeamObservations":
        parts = {agent: ObservationLayout.of(part, options) for agent, part in space.items()}
        masks = tuple(part.mask_path for part in parts.values())
        plain = SpaceOptions(most_items=options.most_items and (max(options.most_items),))
        # A state that is an image is far larger than the members' own views of it.
        if (
            state_space is not None
            and not (state := ObservationLayout.of(state_space, plain)).pictures
        ):
            parts[STATE] = state
        leaves = tuple(x for name, part in parts.items() for x in _put_under(name, part.leaves))
        lists = tuple(x for name, part in parts.items() for x in _put_under(name, part.lists or ()))
        return TeamObservations(leaves, None, tuple(space.keys()), masks, lists=lists or None)

    @functools.cached_property
    def has_state(self) -> bool:
        paths = [x.path for x in self.leaves] + [x.path for x in self.lists or ()]
        return any(path[0] == STATE for path in paths)

    def of_member(self, agent: Name) -> ObservationLayout:
        mask_path = self.mask_paths[self.agents.index(agent)]
        lists = _take_from(agent, self.lists or ())
        return ObservationLayout(_take_from(agent, self.leaves), mask_path, lists=lists or None)

    def list_at(self, observation: Any, leaf: ListLeaf) -> object:
        return super().list_at(observation, leaf) if leaf.path[0] in observation else None

    def value_at(self, observation: Any, leaf: ObservedLeaf, batch: Shape) -> Array:
        if leaf.path[0] in observation:
            return super().value_at(observation, leaf, batch)
        return np.broadcast_to(leaf.blank, batch + leaf.shape) if batch else leaf.blank

    def encode(self, observation: Any, batch: Shape = (), xp: ModuleType = np) -> Frame:
        status = np.array([PLAYING if x in observation else GONE for x in self.agents], np.int32)
        frame = super().encode(observation, batch, xp)
        return frame._replace(status=xp.tile(status, (*batch, 1)) if batch else status)

    def mask_in(self, observation: Any) -> dict[Name, object] | None:
        masked = (x for x, path in zip(self.agents, self.mask_paths, strict=True) if path)
        masks = {x: self.of_member(x).mask_in(observation[x]) for x in masked if x in observation}
        return masks or None

    def batch_shape(self, observation: Any) -> Shape:
        agent = next(agent for agent in self.agents if agent in observation)
        return self.of_member(agent).batch_shape(observation[agent])

    def fits(self, space: spaces.Space) -> bool:
        return (
            isinstance(space, spaces.Dict)
            and tuple(space.keys()) == self.agents
            and all(self.of_member(agent).fits(part) for agent, part in space.items())
        )

    def view(self, names: Collection[Name], frames: int) -> View:
        """Find these members in an `Observation`, whose frames are numbers and then categories."""
        widths = [(leaf, leaf.width) for leaf in self.leaves if leaf.width]
        widths += [(leaf, sum(leaf.sizes)) for leaf in self.leaves if leaf.sizes]
        runs, start = [], 0
        for wanted, run in itertools.groupby(widths * frames, lambda x: x[0].path[0] in names):
            span = start, (start := start + sum(width for _, width in run))
            if wanted:
                runs.append(span)
        pictures = (leaf for leaf in self.leaves if leaf.is_image)
        images = tuple(index for index, leaf in enumerate(pictures) if leaf.path[0] in names)
        lists = tuple(n for n, leaf in enumerate(self.lists or ()) if leaf.path[0] in names)
        return View(tuple(runs), images, lists or None)

    @property
    def owners(self) -> tuple[int, ...]:
        """The member that each number belongs to; -1 for the global state."""
        index = {agent: index for index, agent in enumerate(self.agents)}
        return tuple(index.get(x.path[0], -1) for x in self.leaves for _ in range(x.width))

    def team(self, layout: Layout, frames: int) -> Team:
        """Describe a team whose members each have their own actions."""
        actions = layout.spec
        assert isinstance(actions, MixedActions)
        members = tuple(
            Member(str(agent), index, self.view([agent], frames), part, *start)
            for index, (agent, part, start) in enumerate(
                zip(self.agents, actions.parts, actions.starts, strict=True)
            )
        )
        return Team(members, self.view([STATE] if self.has_state else self.agents, frames))

    def __str__(self) -> str:
        state = "; a global state" if self.has_state else ""
        return _summarise(self.agents, lambda index: self.of_member(self.agents[index])) + state


@dataclass(frozen=True)
class TeamActions(Layout):
    """A row holds each member's own action, or with `joint`, one controller's for them all."""

    agents: tuple[Name, ...]
    members: tuple[ActionLayout, ...]
    joint: ActionLayout | None
    same: bool  # the controller gives one action, which every member takes

    @staticmethod
    def of(
        space: spaces.Dict,
        accepted: Collection[str],
        joint: bool,
        same: bool,
        bounds: tuple[float, float] | None,
        ordered: Ordered | None = None,
    ) -> "TeamActions | None":
        """Return None if an algorithm that takes the `accepted` kinds cannot act here."""

        def layout(part: spaces.Space, kinds: Collection[str]) -> ActionLayout | None:
            kind = choose_kind(part, kinds, ordered)
            return ActionLayout.of(part, kind, bounds, ordered) if kind else None

        parts = list(space.values())
        whole = layout(parts[0] if same else space, accepted) if joint else None
        kinds = ["continuous"] if whole and not whole.takes_mask else ["choices", "continuous"]
        members = [each for part in parts if (each := layout(part, kinds))]
        if len(members) < len(parts) or (joint and whole is None):
            return None
        return TeamActions(tuple(space.keys()), tuple(members), whole, same)

    @property
    def agent_names(self) -> tuple[Name, ...]:
        return self.agents

    def fits(self, space: spaces.Space) -> bool:
        return (
            isinstance(space, spaces.Dict)
            and tuple(space.keys()) == self.agents
            and all(map(ActionLayout.fits, self.members, space.values()))
        )

    @functools.cached_property
    def mixed(self) -> MixedActions:
        return MixedActions(tuple(member.spec for member in self.members))

    @property
    def spec(self) -> Continuous | Choices | MixedActions:
        return self.joint.spec if self.joint else self.mixed

    @functools.cached_property
    def takes_mask(self) -> bool:
        return any(member.takes_mask for member in self.members)

    @property
    def mask_size(self) -> int:
        return sum(member.mask_size for member in self.members)

    def decode(self, action: Array, xp: ModuleType = np) -> dict[Name, Any]:
        if self.joint and not self.same:
            return self.joint.decode(action, xp)
        return {x: layout.decode(part, xp) for x, layout, part in self._split(action)}

    def encode(self, action: Any, batch: Shape = ()) -> np.ndarray:
        """Encode a dict that has every agent's action."""
        with reading_an_action():
            own = [action[agent] for agent in self.agents]
        if self.joint:
            return self.joint.encode(own[0] if self.same else action, batch)
        parts = map(ActionLayout.encode, self.members, own, itertools.repeat(batch))
        return np.concatenate(list(parts), -1, dtype=np.float32)

    def decode_each(self, actions: np.ndarray) -> list[Any]:
        if self.joint and not self.same:
            return self.joint.decode_each(actions)
        columns = [layout.decode_each(part) for _, layout, part in self._split(actions)]
        return [dict(zip(self.agents, row, strict=True)) for row in zip(*columns, strict=True)]

    def _split(self, action: Array) -> list[tuple[Name, ActionLayout, Array]]:
        if self.joint:
            return [(agent, self.joint, action) for agent in self.agents]
        parts = []
        for agent, layout, (start, _) in zip(
            self.agents, self.members, self.mixed.starts, strict=True
        ):
            part = action[..., start : start + layout.spec.columns]
            parts.append((agent, layout, part.astype(np.int32) if layout.takes_mask else part))
        return parts

    def split_mask(self, flags: Array, xp: ModuleType) -> dict[Name, Array]:
        pairs = zip(self.agents, self.members, strict=True)
        sizes = {agent: layout.mask_size for agent, layout in pairs if layout.takes_mask}
        return dict(zip(sizes, xp.split(flags, np.cumsum([*sizes.values()])[:-1]), strict=True))

    def encode_mask(self, mask: Any, batch: Shape = (), xp: ModuleType = np) -> Array:
        """Encode a dict by agent. Every move is legal for an agent that it leaves out."""
        parts = [
            layout.encode_mask(mask[agent], batch, xp)
            if agent in mask and layout.takes_mask
            else np.ones((*batch, spec.size), bool)
            for agent, layout, spec in zip(self.agents, self.members, self.mixed.parts, strict=True)
        ]
        flags = xp.stack(parts).all(0) if self.same else xp.concatenate(parts, -1)
        return self.joint.encode_mask(flags, batch, xp) if self.joint else flags

    def has_a_move(self, mask: Array, xp: ModuleType = np) -> Array:
        if self.joint:
            return self.joint.has_a_move(mask, xp)
        if xp is np and mask.all():
            return mask[..., 0]
        parts = zip(self.members, self.mixed.parts, self.mixed.starts, strict=True)
        answers = (
            layout.has_a_move(mask[..., start : start + spec.size], xp)
            for layout, spec, (_, start) in parts
            if layout.takes_mask
        )
        return functools.reduce(operator.and_, answers)

    def encode_mask_with_a_move(self, mask: Any, batch: Shape = (), xp: ModuleType = np) -> Array:
        members = dict(zip(self.agents, self.members, strict=True))
        choosing = (agent for agent in mask if members[agent].takes_mask)
        own = {x: members[x].encode_mask_with_a_move(mask[x], batch, xp) for x in choosing}
        return super().encode_mask_with_a_move(own, batch, xp)

    def __str__(self) -> str:
        how = "; one action for all" if self.same else "; one controller" if self.joint else ""
        return _summarise(self.agents, self.members.__getitem__) + how


def _summarise(agents: tuple[Name, ...], describe: Callable[[int], object]) -> str:
    """Describe like agents together, as in `adversary_0: 8 numbers; agent_0 to agent_1: ...`."""
    parts = []
    for text, run in itertools.groupby(range(len(agents)), lambda index: str(describe(index))):
        first, *rest = (agents[index] for index in run)
        parts.append(f"{first} to {rest[-1]}: {text}" if rest else f"{first}: {text}")
    return "; ".join(parts)
