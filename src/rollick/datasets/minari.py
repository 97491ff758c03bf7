"""Episodes in Minari's format: writing them, and reading them as a `Dataset`."""

import importlib.util
import json
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import jax
import numpy as np
from jaxtyping import PyTree

from rollick.datasets.dataset import Dataset
from rollick.errors import Refused, missing_extra
from rollick.spaces.info import EnvInfo
from rollick.spaces.observations import MASK

if TYPE_CHECKING:
    from minari import EpisodeData, MinariDataset


def _minari() -> ModuleType:
    if importlib.util.find_spec("minari") is None:
        raise missing_extra("A data set of Minari's", "demonstrations")
    return importlib.import_module("minari")


def place_of(name: str) -> Path:
    """A data set is given by its folder, or by its id among Minari's local ones."""
    given = Path(name).expanduser()
    return given if given.is_dir() else _minari().storage.get_dataset_path(name)


def check_new(name: str) -> None:
    try:
        _minari().dataset.minari_dataset.parse_dataset_id(name)
    except (ValueError, TypeError):
        raise Refused(f"{name} is no Minari id. Write one like cartpole/expert-v0.") from None
    if _minari().storage.get_dataset_path(name).exists():
        raise Refused(f"The data set {name} exists already. Give the next version.")


def check_spaces(declared: EnvInfo) -> None:
    for space in (declared.observation_space, declared.action_space):
        try:
            importlib.import_module("minari.serialization").serialize_space(space)
        except NotImplementedError:
            raise Refused(
                f"Minari cannot store the space {space}. Declare it with Box, Discrete, Dict and "
                "Tuple: a choice with parameters, say, as a Tuple of a Discrete and Boxes."
            ) from None


def write(
    name: str, episodes: list[list[tuple[PyTree, ...]]], declared: EnvInfo, origin: str
) -> Path:
    """An episode is its reset's (observation, info), then each (action, *answer) of a step."""
    minari, buffers = _minari(), []
    for (first, info), *steps in episodes:
        actions, observations, rewards, terminated, truncated, infos = zip(*steps, strict=True)
        masks = {MASK: np.array([x[MASK] for x in (info, *infos)])} if MASK in info else {}
        columns = {"rewards": rewards, "terminations": terminated, "truncations": truncated}
        buffers.append(
            minari.data_collector.EpisodeBuffer(
                observations=_stack([first, *observations]),
                actions=_stack(actions),
                infos=masks,
                **{name: np.ravel(column).tolist() for name, column in columns.items()},
            )
        )
    spaces = {
        "observation_space": declared.observation_space,
        "action_space": declared.action_space,
    }
    folder = minari.storage.get_dataset_path(name)
    is_new = not folder.exists()
    try:
        # It warns of each optional field that is left empty.
        with warnings.catch_warnings(action="ignore"):
            minari.create_dataset_from_buffers(
                name, buffers, algorithm_name=origin, jpeg_encoding=False, **spaces
            )
    except BaseException:
        # Half a data set would only stand in the way of the next try.
        if is_new:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder


def _stack(values: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *each: np.stack(each), *values)


def read(name: str) -> Dataset:
    dataset, episodes = _open_data_set(name), []
    for episode in dataset.iterate_episodes():
        try:
            episodes += [(episode.id, *_rows(episode))] if len(episode.terminations) else []
        except Refused as reason:
            raise Refused(f"In episode {episode.id} of the data set {name}, {reason}") from None
    if not episodes:
        raise Refused(f"The data set {name} is empty. Record some episodes into another.")
    ids, lengths, terminated, rows = zip(*episodes, strict=True)
    try:
        seen, done, rewards, masks = jax.tree.map(lambda *each: np.concatenate(each), *rows)
    except ValueError:
        raise Refused(f"The episodes of {name} differ in their form. Record it again.") from None
    ends = np.cumsum(np.add(lengths, 1))

    def place(row: int) -> str:
        return f"episode {ids[np.searchsorted(ends, row, 'right')]} of the data set {name}"

    info = EnvInfo(dataset.observation_space, dataset.action_space, None, repeatable=True)
    ending = np.array(lengths), np.array(terminated)
    return Dataset(name, info, seen, done, rewards, *ending, place, masks)


def _open_data_set(name: str) -> "MinariDataset":
    data = place_of(name) / "data"
    try:
        about = json.loads((data / "metadata.json").read_bytes())
        # Without them, Minari would run the environment that the file names to find them.
        if not {"observation_space", "action_space"} <= about.keys():
            raise ValueError("it does not declare its spaces")
        return _minari().MinariDataset(data)
    except FileNotFoundError:
        raise Refused(
            f"There is no data set {name}, here or at {data.parent}. Make one with `rollick "
            "record`, or fetch one with `minari download`."
        ) from None
    except (OSError, ValueError, LookupError, AttributeError, AssertionError) as error:
        raise Refused(f"The data set {name} cannot be read: {error}. Record it again.") from None


def _rows(episode: "EpisodeData") -> tuple[int, bool, tuple[PyTree, ...]]:
    """Return an episode's length, whether it terminated, and its rows of a `Dataset`."""
    # Text, which no agent reads, comes as a list.
    seen, done = jax.tree.map(
        np.asarray, (episode.observations, episode.actions), is_leaf=lambda x: isinstance(x, list)
    )
    steps = len(jax.tree.leaves(done)[0])
    counts = {"rewards": len(episode.rewards), "terminations": len(episode.terminations)}
    counts["observations after the first"] = min(map(len, jax.tree.leaves(seen))) - 1
    for what, count in counts.items():
        if count != steps:
            raise Refused(f"there are {steps:,} actions but {count:,} {what}. Mend the log.")
    if not np.isfinite(rewards := np.asarray(episode.rewards, np.float32).reshape(steps)).all():
        raise Refused("a reward is NaN or infinite. Mend the log.")
    done = jax.tree.map(lambda x: np.concatenate([x, x[-1:]]), done)
    rows = seen, done, np.pad(rewards, (0, 1)), (episode.infos or {}).get(MASK)
    return steps, bool(episode.terminations[-1]), rows
