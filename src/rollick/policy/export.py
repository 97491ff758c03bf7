"""A policy is exported as a model that needs no Python. docs/export.md describes it."""

import importlib.util
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

from rollick import runtime
from rollick.core import STATE
from rollick.errors import Refused, missing_extra
from rollick.files import write_output
from rollick.policy.model import PolicyState
from rollick.policy.policy import Policy, contents_of
from rollick.spaces import structure
from rollick.spaces.codec import Layout, SpaceCodec
from rollick.spaces.lists import MOST_ITEMS, ListLeaf, Padded
from rollick.spaces.observations import MASK, ObservedLeaf
from rollick.spaces.pointers import apply_pointer, with_options


@runtime.own_settings()
def export_onnx(
    policy: Policy,
    path: str | os.PathLike[str],
    *,
    mask: bool = False,
    most_items: int | None = None,
) -> None:
    """Write the greedy policy, from a batch of raw observations to the environment's actions.

    It takes a mask of legal moves if it was trained with them, or if `mask` is set. Its lists have
    the rows that they had in training, or `most_items`.
    """
    if importlib.util.find_spec("onnx") is None:
        raise missing_extra("Exporting to ONNX", "onnx")
    from rollick.policy.onnx_graph import write_model

    contents = contents_of(policy)
    codec = contents.codec if most_items is None else _with_rows(contents.codec, most_items)
    observations, actions = codec.observations, codec.actions
    if mask and not actions.takes_mask:
        raise Refused("This policy's actions are continuous, so it takes no mask. Leave that out.")
    repeat = contents.options.action_repeat
    leaves = [leaf for leaf in observations.leaves if leaf.path[:1] != (STATE,)]
    inputs = {_name("observation", leaf.path): _example(leaf) for leaf in leaves}
    lists = [leaf for leaf in observations.lists or () if leaf.path[:1] != (STATE,)]
    inputs |= {name: x for leaf in lists for name, x in _list_examples(leaf).items()}
    # A pointer's mask is not among the leaves that are read, even if it is in the observation.
    mask |= bool(codec.pointing and observations.mask_path)
    is_observed = (
        observations.mask_in(_nest(leaves, inputs)) if any(MASK in x.path for x in leaves) else None
    )
    masked = policy.about.get("masked")
    if isinstance(masked, list):
        # A team names the agents that had masks, of whom some may observe theirs.
        mask |= not {*masked} <= set(map(str, is_observed or ()))
    if mask or (masked and is_observed is None):
        inputs[MASK] = np.ones(actions.mask_size, bool)

    def decide(given: dict[str, Array], state: PolicyState | None) -> tuple[Array, PolicyState]:
        observation = _nest(leaves, given, lists)
        frame = observations.encode(observation, (1,), jnp)
        if MASK in given:
            frame = frame._replace(
                mask=actions.encode_mask(actions.split_mask(given[MASK], jnp), (1,), jnp)
            )
        elif is_observed is not None and actions.takes_mask:
            legal = observations.mask_in(observation)
            frame = frame._replace(mask=actions.encode_mask(legal, (1,), jnp))
        return contents.act_or_hold(state, apply_pointer(codec, frame, jnp), None, repeat)

    # The state travels as one row of floats.
    _, blank = jax.eval_shape(decide, inputs, None)
    if contents.model.remembers or repeat > 1:
        inputs["state"] = np.zeros(sum(x.size for x in jax.tree.leaves(blank)), np.float32)

    def call(given: dict[str, Array]) -> dict[str, Array]:
        action, state = decide(given, _unpack(given["state"], blank) if "state" in given else None)
        outputs = dict(_decode(actions, action[0]))
        if "state" in given:
            rows = [x.ravel().astype(np.float32) for x in jax.tree.leaves(state)]
            outputs["next_state"] = jnp.concatenate(rows)
        return outputs

    with jax.disable_jit(False):
        model = write_model(call, inputs)
    model.metadata_props.add(key="rollick", value=json.dumps(policy.about))
    write_output(Path(path), model.SerializeToString())


def _name(stem: str, path: Iterable[object]) -> str:
    return ".".join([stem, *map(str, path)])


def _example(leaf: ObservedLeaf) -> np.ndarray:
    return np.zeros(leaf.shape, np.int32 if leaf.kind == "categories" else leaf.dtype)


def _with_rows(codec: SpaceCodec, rows: int) -> SpaceCodec:
    if not (codec.observations.lists and isinstance(rows, int) and 1 <= rows <= MOST_ITEMS):
        raise Refused(f"--most-items is from 1 to {MOST_ITEMS:,}, for a policy that reads lists.")
    old = codec.observations.lists
    # Edges grow in step with their nodes.
    sizes = (
        math.ceil(x.rows * rows / old[n - 1].rows) if x.kind == "edges" else rows
        for n, x in enumerate(old)
    )
    lists = tuple(replace(x, rows=size) for x, size in zip(old, sizes, strict=True))
    if codec.pointing:
        codec = with_options(codec, codec.actions.mask_size + rows - codec.pointing.rows)
    return replace(codec, observations=replace(codec.observations, lists=lists))


def _list_examples(leaf: ListLeaf) -> dict[str, np.ndarray]:
    """Give each leaf of its items, then its length unless it is a table, and then any links."""
    examples = {
        _name("observation", (*leaf.place, *x.path)): np.stack([_example(x)] * leaf.rows)
        for x in leaf.item
    }
    if leaf.kind != "table":
        examples[_name("length", leaf.place)] = np.zeros((), np.int32)
    if leaf.kind == "edges":
        examples[_name("edge_links", leaf.path)] = np.zeros((leaf.rows, 2), np.int32)
    return examples


def _nest(
    leaves: list[ObservedLeaf], given: Mapping[str, ArrayLike], lists: Sequence[ListLeaf] = ()
) -> PyTree:
    """Build the observation again, with dicts standing for its tuples too."""
    root: PyTree = {}
    values: dict[structure.Path, object] = {
        leaf.path: given[_name("observation", leaf.path)] for leaf in leaves
    }
    for each in lists:
        own, count = [given[name] for name in _list_examples(each)], len(each.item)
        if each.kind == "table":
            values[each.path] = own[0]
        else:
            values[(*each.path, each.kind)] = Padded(own[:count], *own[count:])
    for path, value in values.items():
        *parents, last = "observation", *path
        place = root
        for key in parents:
            place = place.setdefault(key, {})
        place[last] = value
    return _with_tuples(root["observation"], ())


def _with_tuples(node: PyTree, path: structure.Path) -> PyTree:
    """A mask in several parts is read as a tuple."""
    if not isinstance(node, dict):
        return node
    parts = {key: _with_tuples(part, (*path, key)) for key, part in node.items()}
    return tuple(parts.values()) if path[-1:] == (MASK,) else parts


def _unpack(row: Array, blank: PolicyState) -> PolicyState:
    forms, tree = jax.tree.flatten(blank)
    parts = jnp.split(row, np.cumsum([math.prod(form.shape) for form in forms])[:-1])
    pairs = zip(parts, forms, strict=True)
    return jax.tree.unflatten(tree, (x.reshape(form.shape).astype(form.dtype) for x, form in pairs))


def _decode(actions: Layout, action: Array) -> Iterator[tuple[str, Array]]:
    for path, value in jax.tree.leaves_with_path(actions.decode_for_export(action, jnp)):
        yield _name("action", [jax.tree_util.keystr((key,), simple=True) for key in path]), value
