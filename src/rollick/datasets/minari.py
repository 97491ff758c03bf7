"""Episodes in Minari's format: writing them, and reading them as an agent would have met them."""

import importlib.util
import json
import shutil
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from rollick.core import Frame
from rollick.errors import Refused, missing_extra
from rollick.spaces.codec import SpaceCodec, find_mask
from rollick.spaces.info import EnvInfo
from rollick.spaces.observations import MASK


class LoggedEpisode(NamedTuple):
    """One episode. It has one more frame than it has steps."""

    frames: Frame
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool


def _minari() -> Any:
    if importlib.util.find_spec("minari") is None:
        raise missing_extra("A data set of demonstrations", "demonstrations")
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


def write(name: str, episodes: list[list[tuple[Any, ...]]], declared: EnvInfo, origin: str) -> Path:
    """An episode is its reset's (observation, info), then each (action, *answer) of a step."""
    minari, buffers = _minari(), []
    for (first, info), *steps in episodes:
        actions, observations, rewards, terminated, truncated, infos = zip(*steps, strict=True)
        masks = {MASK: np.array([x[MASK] for x in (info, *infos)])} if MASK in info else {}
        columns = {"rewards": rewards, "terminations": terminated, "truncations": truncated}
        buffers.append(
            minari.data_collector.EpisodeBuffer(
                observations=_stacked([first, *observations]),
                actions=_stacked(actions),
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


def _stacked(values: Any) -> Any:
    return jax.tree.map(lambda *each: np.stack(each), *values)


def read(name: str, codec: SpaceCodec, declared: EnvInfo) -> list[LoggedEpisode]:
    if declared.is_team:
        raise Refused("Minari's data sets hold one agent, so a team cannot start from them.")
    dataset = _opened(name)
    theirs = dataset.observation_space, dataset.action_space
    if not (codec.observations.fits(theirs[0]) and codec.actions.fits(theirs[1])):
        raise Refused(
            f"The data set {name} has the spaces {theirs[0]} and {theirs[1]}, but the environment "
            f"has {declared.observation_space} and {declared.action_space}. Record it again there."
        )
    episodes = []
    for episode in dataset.iterate_episodes():
        try:
            episodes += [_logged(episode, codec)] if len(episode.terminations) else []
        except Refused as reason:
            raise Refused(f"In episode {episode.id} of the data set {name}, {reason}") from None
    if not episodes:
        raise Refused(f"The data set {name} is empty. Record some episodes into another.")
    return episodes


def _opened(name: str) -> Any:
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


def _logged(episode: Any, codec: SpaceCodec) -> LoggedEpisode:
    layout, actions = codec.observations, codec.actions
    steps = len(jax.tree.leaves(episode.actions)[0])
    counts = {"rewards": len(episode.rewards), "terminations": len(episode.terminations)}
    counts["observations after the first"] = layout.batch_shape(episode.observations)[0] - 1
    for what, count in counts.items():
        if count != steps:
            raise Refused(f"there are {steps:,} actions but {count:,} {what}. Mend the log.")
    if fault := layout.fault(episode.observations, (steps + 1,)):
        raise Refused(f"{fault}. Mend the log.")
    if not np.isfinite(rewards := np.asarray(episode.rewards, np.float32).reshape(steps)).all():
        raise Refused("a reward is NaN or infinite. Mend the log.")
    frames = layout.encode(episode.observations, (steps + 1,))
    if actions.takes_mask:
        given = find_mask(layout, episode.observations, episode.infos or {}, None)
        mask = np.ones((steps + 1, actions.spec.size), bool)
        mask = mask if given is None else actions.encode_mask(given, (steps + 1,))
        frames = frames._replace(mask=mask | ~actions.has_a_move(mask)[:, None])
    taken = actions.encode(episode.actions, (steps,))
    return LoggedEpisode(frames, taken, rewards, bool(episode.terminations[-1]))
