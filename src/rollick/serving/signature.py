"""A signature names a policy's tensors as its ONNX model does, and converts them to its values."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from gymnasium import spaces

from rollick import importing
from rollick.core import MASK
from rollick.envs.factory import EnvFactory
from rollick.envs.info import info_of
from rollick.envs.options import EnvOptions
from rollick.envs.protocols import Arguments
from rollick.errors import Refused
from rollick.policy.export.inputs import by_name, inputs_of, name_for
from rollick.policy.policy import Policy, contents_of
from rollick.serving.protocol import Tensors, check_names
from rollick.serving.rebuilt import action_space_of, observation_space_of
from rollick.spaces import structure
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.coercion import Unreadable, conform
from rollick.spaces.games import one_seat
from rollick.spaces.lists import MOST_ITEMS
from rollick.spaces.observations import ObservationLayout
from rollick.spaces.parameterised import NOTHING_FITS
from rollick.spaces.pointers import apply_pointer, resize_for_call
from rollick.spaces.selection import choose_layout
from rollick.spaces.structure import Path, Shape
from rollick.spaces.teams import TeamObservations

MOST_ROWS = 256  # of a batch
PROBABILITY = "probability"


class Tensor(NamedTuple):
    dtype: np.dtype
    shape: Shape  # of one row of a batch, with -1 for a list's items
    fill: np.ndarray | int = 0  # a value that it can have


class Situation(NamedTuple):
    """A situation is what one decision goes by."""

    observation: Any
    mask: Any  # flags end to end, or for a team a dict of those; None if every move is legal
    action_space: spaces.Space  # which a pointer fits to its list


@dataclass(frozen=True, eq=False)
class Signature:
    codec: SpaceCodec
    observation_space: spaces.Space
    action_space: spaces.Space
    needs_mask: bool = False  # beside the observation

    @staticmethod
    def of(policy: Policy) -> "Signature":
        codec = contents_of(policy).codec
        seen, done = observation_space_of(codec.observations), action_space_of(codec.actions)
        is_read = any(MASK in leaf.path for leaf in codec.observations.leaves)
        is_apart = bool(codec.observations.mask_path and codec.actions.takes_mask and not is_read)
        return Signature(codec, seen, done, is_apart or MASK in inputs_of(policy))

    @staticmethod
    def declared_by(env: str, arguments: Arguments | None) -> "Signature":
        """Read the spaces of an environment, or of any class or object that has the two."""
        found = importing.load_object(env) if env.partition(":")[0].endswith(".py") else None
        if hasattr(found, "action_space") and not hasattr(found, "step"):
            info = info_of(found)
        else:
            with contextlib.ExitStack() as opened:
                options = EnvOptions(single_instance=True)
                info = info_of(EnvFactory.of(env, arguments).make(options, opened))
        info = one_seat(info) if info.takes_turns else info
        seen, done = info.observation_space, info.action_space
        kinds = ["team"] if info.is_team else ["choices", "continuous", "mixed", "parameterised"]
        if not (actions := choose_layout(info, kinds, EnvOptions())):
            raise Refused(f"{env} has the action space {done}. {NOTHING_FITS}")
        if info.is_team and isinstance(seen, spaces.Dict):
            layout: ObservationLayout = TeamObservations.by_agent(seen, None, EnvOptions())
        else:
            layout = ObservationLayout.of(seen)
        return Signature(SpaceCodec(layout, actions), seen, done)

    @property
    def is_tabular(self) -> bool:
        """Whether an observation and an action are each just the columns of a table."""
        sides = self.observation_space, self.action_space
        return self.codec.is_inferred and all(isinstance(x, structure.ARRAYS) for x in sides)

    @functools.cached_property
    def observes_mask(self) -> bool:
        return any(MASK in path for path, _ in structure.leaves(self.observation_space))

    @functools.cached_property
    def inputs(self) -> dict[str, Tensor]:
        """All that a request may have. A list's length is optional, as is a mask not needed."""
        inputs = by_name(_list_inputs(self.observation_space, (), ()))
        if self.codec.actions.takes_mask:
            size = -1 if self.codec.pointing else self.codec.actions.mask_size
            inputs[MASK] = Tensor(np.dtype(bool), (size,), 1)
        return inputs

    @functools.cached_property
    def outputs(self) -> dict[str, Tensor]:
        outputs = by_name(_list_outputs(self.action_space, ()))
        return outputs | {PROBABILITY: Tensor(np.dtype(float), ())}

    @functools.cached_property
    def form(self) -> dict[str, Shape]:
        """What a client depends on, which a new policy must therefore share with the old."""
        tensors = self.inputs | self.outputs
        return {name: tensor.shape for name, tensor in tensors.items() if name != MASK}

    def make_example(self) -> Situation:
        """Make a situation of the right form, with one item in each list."""
        row = {
            name: np.broadcast_to(x.fill, [abs(side) for side in x.shape])
            for name, x in self.inputs.items()
        }
        row[MASK] = np.ones(self.codec.actions.mask_size, bool)
        return self._read_row(row if self.needs_mask else {k: row[k] for k in row.keys() - {MASK}})

    def read(self, tensors: Tensors) -> list[Situation]:
        return list(map(self._read_row, self._split(tensors)))

    def read_observation(self, tensors: Tensors) -> object:
        """Read one observation that nothing is decided on, so that any mask may be empty."""
        if len(rows := self._split(tensors)) > 1:
            raise Refused("An outcome's inputs are one observation.")
        return _read_value(self.observation_space, (), rows[0])

    def _split(self, tensors: Tensors) -> list[Tensors]:
        """Return each row of a batch. A lone row need not have the batch's axis."""
        if "state" in tensors:
            raise Refused("The server keeps each episode's state. Give a sequence_id instead.")
        check_names(tensors, self.inputs, "input")
        batches = {
            name: array if array.ndim > len(self.inputs[name].shape) else array[None]
            for name, array in tensors.items()
        }
        if len(counts := {len(array) for array in batches.values()}) != 1:
            raise Refused(f"Give as many rows in each of the inputs: {', '.join(self.inputs)}.")
        if not 1 <= (count := counts.pop()) <= MOST_ROWS:
            raise Refused(f"A batch has from 1 to {MOST_ROWS} rows, and this one has {count:,}.")
        return [{name: array[row] for name, array in batches.items()} for row in range(count)]

    def _read_row(self, row: Tensors) -> Situation:
        codec, seen, done = self.codec, self.observation_space, self.action_space
        if codec.is_team:
            seen, done = self._find_present(row)
        observation = _read_value(seen, (), row)
        mask: Any = row.get(MASK)
        if mask is not None:
            size = mask.size if codec.pointing else codec.actions.mask_size
            mask = codec.actions.split_mask(_conform(MASK, mask, (size,)) != 0, np)
        elif self.needs_mask:
            raise Refused(f"This policy needs the input {MASK}, which flags the legal moves.")
        if self.observes_mask and codec.actions.takes_mask:
            observed = _as_flags(codec.observations.mask_in(observation))
            mask = observed if mask is None else observed | mask if codec.is_team else mask
        if codec.is_team and mask is not None:
            mask = {agent: flags for agent, flags in mask.items() if agent in observation}
        if codec.pointing:
            codec, mask = _fit_pointer(codec, observation, mask)
            done = done if codec is self.codec else action_space_of(codec.actions)
        if mask is not None and not codec.actions.has_a_move(codec.actions.encode_mask(mask)):
            raise Refused(f"The {MASK} allows no move. It flags the legal ones as true.")
        return Situation(observation, mask, done)

    def _find_present(self, row: Tensors) -> tuple[spaces.Space, spaces.Space]:
        """Return the spaces of the agents that are to act, which are those with an input."""
        agents = [agent for agent, names in self._inputs_by_agent.items() if names & row.keys()]
        if not agents:
            raise Refused(f"Give the inputs of one agent or more: {', '.join(self.inputs)}.")
        seen, done = (
            spaces.Dict([(agent, structure.at(space, (agent,))) for agent in agents])  # type: ignore[misc]
            for space in (self.observation_space, self.action_space)
        )
        return seen, done

    @functools.cached_property
    def _inputs_by_agent(self) -> dict[str | int, set[str]]:
        parts = ((x, structure.at(self.observation_space, (x,))) for x in self.codec.agents)
        return {x: set(dict(_list_inputs(part, (x,), ()))) for x, part in parts}

    def write(self, space: spaces.Space, actions: list[object], chances: list[float]) -> Tensors:
        """Return the outputs for a batch of members of `space`."""
        rows = [dict(_list_values(space, (), action)) for action in actions]
        columns = {name: [row[name] for row in rows] for name in rows[0]} | {PROBABILITY: chances}
        return {name: np.array(x, self.outputs[name].dtype) for name, x in columns.items()}


def _list_inputs(
    space: spaces.Space | None, path: Path, rows: Shape
) -> Iterator[tuple[str, Tensor]]:
    whole = np.dtype(np.int64)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in structure.parts_of(space):
            yield from _list_inputs(part, (*path, key), rows)
    elif isinstance(space, spaces.Graph):
        for name, item in (("nodes", space.node_space), ("edges", space.edge_space)):
            yield from _list_inputs(item, (*path, name), (-1,))
            yield name_for("length", (*path, name)), Tensor(whole, (), 1)
        yield name_for("edge_links", path), Tensor(whole, (-1, 2))
    elif isinstance(space, spaces.Sequence):
        yield from _list_inputs(space.feature_space, path, (-1,))
        yield name_for("length", path), Tensor(whole, (), 1)
    elif space is not None:
        if not isinstance(space, structure.ARRAYS):
            name = structure.describe("observation", path)
            raise Refused(f"{name} is a {type(space).__name__} space, which no tensor holds.")
        fill = np.clip(1, *structure.find_bounds(space)).reshape(space.shape or ())
        tensor = Tensor(np.dtype(space.dtype), (*rows, *(space.shape or ())), fill)
        yield name_for("observation", path), tensor


def _read_value(space: spaces.Space, path: Path, row: Tensors, rows: Shape = ()) -> Any:
    """Return a member of the space, or within a list, this many `rows` of them."""
    if isinstance(space, structure.ARRAYS):
        return _read_array(space, name_for("observation", path), row, rows)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = {
            key: _read_value(x, (*path, key), row, rows) for key, x in structure.parts_of(space)
        }
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
    if isinstance(space, spaces.Sequence):
        count = _count_items(space.feature_space, path, row)
        items = _read_value(space.feature_space, path, row, (count,))
        each = (jax.tree.map(lambda x, k=k: x[k], items) for k in range(count))
        return items if space.stack else tuple(each)
    assert isinstance(space, spaces.Graph)
    count = _count_items(space.node_space, (*path, "nodes"), row)
    nodes = _read_value(space.node_space, (*path, "nodes"), row, (count,))
    name = name_for("edge_links", path)
    count = _count_items(None, (*path, "edges"), row, name)
    links = _conform(name, _need(row, name)[:count], (2,), (count,), "int64").astype(int)
    if space.edge_space is None:
        return spaces.GraphInstance(nodes, None, links)
    edges = _read_value(space.edge_space, (*path, "edges"), row, (count,))
    return spaces.GraphInstance(nodes, edges, links)


def _count_items(item: spaces.Space | None, path: Path, row: Tensors, first: str = "") -> int:
    """Count a list's items: all the rows of its first input, unless a length says otherwise."""
    first, name = first or next(_list_inputs(item, path, ()))[0], name_for("length", path)
    rows = len(_need(row, first))
    count = int(_conform(name, row[name], (), (), "int64")) if name in row else rows
    if not 0 <= count <= rows <= MOST_ITEMS:
        raise Refused(
            f"The input {first} has {rows:,} rows, for {count:,} items. It needs a row for each, "
            f"and may have up to {MOST_ITEMS:,}."
        )
    return count


def _read_array(space: spaces.Space, name: str, row: Tensors, rows: Shape) -> object:
    given, dtype = _need(row, name), np.dtype(space.dtype)
    whole = None if dtype.kind == "f" else "uint8" if dtype.kind == "b" else dtype.name
    array = _conform(name, given[: rows[0]] if rows else given, space.shape or (), rows, whole)
    if isinstance(space, spaces.Box):
        return array.astype(dtype)
    low, high = (x.reshape(space.shape or ()) for x in structure.find_bounds(space))
    if ((array < low) | (array > high)).any():
        raise Refused(f"The input {name} is outside its space, {space}.")
    return array.astype(dtype)[()]


def _need(row: Tensors, name: str) -> np.ndarray:
    if name not in row:
        raise Refused(f"The input {name} is missing.")
    return row[name]


def _conform(
    name: str, array: np.ndarray, shape: Shape, rows: Shape = (), whole: str | None = None
) -> np.ndarray:
    try:
        return conform(array, shape, rows, whole)
    except Unreadable as reason:
        raise Refused(f"A row of the input {name} {reason.fault}.") from None


def _as_flags(mask: object) -> Any:
    if isinstance(mask, Mapping):
        return {agent: _as_flags(own) for agent, own in mask.items()}
    return None if mask is None else np.hstack([np.ravel(x) for x in jax.tree.leaves(mask)]) != 0


def _fit_pointer(
    codec: SpaceCodec, observation: object, mask: np.ndarray | None
) -> tuple[SpaceCodec, np.ndarray]:
    """Return the codec that points among these items, and a mask without the absent ones."""
    try:
        frame = codec.observations.encode(observation, (1,))
        codec = resize_for_call(codec, frame, mask, 1)
        flags = None if mask is None else codec.actions.encode_mask(mask, (1,))
        legal = apply_pointer(codec, frame._replace(mask=flags)).mask
    except Unreadable as reason:
        raise Refused(f"The observed list {reason.fault}; {reason.fix}.") from None
    return codec, np.asarray(legal)[0, : codec.actions.mask_size]


def _list_outputs(space: spaces.Space, path: Path) -> Iterator[tuple[str, Tensor]]:
    for place, leaf in structure.leaves(space, path):
        if isinstance(leaf, spaces.OneOf):
            parts = spaces.Discrete(len(leaf.spaces)), spaces.Tuple(leaf.spaces)
            yield from _list_outputs(spaces.Tuple(parts), place)
        else:
            dtype = np.dtype(leaf.dtype if np.dtype(leaf.dtype).kind == "f" else np.int64)
            yield name_for("action", place), Tensor(dtype, leaf.shape or ())


def _list_values(space: spaces.Space, path: Path, action: Any) -> Iterator[tuple[str, object]]:
    if isinstance(space, structure.ARRAYS):
        yield name_for("action", path), action
    elif isinstance(space, spaces.OneOf):
        yield name_for("action", (*path, 0)), action[0]
        for index, part in enumerate(space.spaces):
            own = action[1] if index == action[0] else np.zeros(part.shape or ())
            yield name_for("action", (*path, 1, index)), own
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in structure.parts_of(space):
            yield from _list_values(part, (*path, key), action[key])
