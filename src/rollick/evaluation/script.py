"""A script is the user's own function from an observation to an action."""

import contextlib
import copy
import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick import importing
from rollick.config.run import RANDOM
from rollick.errors import Refused, warn
from rollick.evaluation.player import Chance, Moves, Player, PlayerState, PlayerTurn
from rollick.evaluation.watching import snapshot
from rollick.policy.file import file_of, load
from rollick.policy.policy import Policy
from rollick.spaces import structure
from rollick.spaces.actions import ActionLayout, choose_kind
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.coercion import Unreadable, conform
from rollick.spaces.info import EnvInfo
from rollick.spaces.mixed import MixedLayout, is_mixed
from rollick.spaces.observations import ObservationLayout, readable_leaves
from rollick.spaces.structure import ARRAYS
from rollick.spaces.teams import TeamActions, TeamObservations
from rollick.storage.run_config import find_base

# A policy, a function, or as text a run's folder, a policy file, `file.py:name` or `random`.
Playable = Callable[..., object] | str | os.PathLike[str]
INTEGERS = int, np.integer
PREDICTS = (
    " For a model of Stable-Baselines3's, give: "
    "lambda observation: model.predict(observation, deterministic=True)[0]"
)


class Script(Player):
    """This player calls a function, with `mask=` if it names one, and resets it if it can.

    With no function, it acts at random.
    """

    def __init__(self, function: Callable[..., object] | None, name: str) -> None:
        self.function, self.name = function, name
        self.takes_mask = self.has_warned = False
        if function is None:
            return
        # Some built-in functions have no signature.
        with contextlib.suppress(ValueError):
            self.takes_mask = "mask" in inspect.signature(function).parameters

    def reset(self) -> None:
        if callable(reset := getattr(self.function, "reset", None)):
            self._call(reset)

    def for_one_seat(self) -> "Script":
        """Return a copy if the script can be reset, since it then remembers its game."""
        return copy.deepcopy(self) if hasattr(self.function, "reset") else self

    def start(self) -> PlayerState:
        self.reset()
        return None

    def act(
        self, state: PlayerState, turn: PlayerTurn, chance: Chance
    ) -> tuple[PlayerState, Moves]:
        # One function plays all of a vector's environments, whose episodes begin apart.
        if len(turn.first) == 1 and turn.first[0]:
            self.reset()
        space, actions = chance.space_of(turn.agents), []
        for observation, mask in zip(turn.observations, turn.masks, strict=True):
            action = self(observation, mask, space)
            is_random = chance.epsilon and chance.random.random() < chance.epsilon
            actions.append(sample(space, mask) if is_random else action)
        return None, actions

    def __call__(self, observation: object, mask: object, space: spaces.Space) -> object:
        """Return a member of `space`, in the space's own types."""
        if self.function is None:
            return sample(space, mask)
        given = {"mask": mask} if self.takes_mask else {}
        action = self._call(self.function, snapshot(observation), **given)
        try:
            return self._member(space, action, ())
        except Unreadable as reason:
            raise Refused(
                f"The script {self.name} gave {repr(action)[:80]}, where {reason}. It must return "
                f"a member of the action space, {space}."
            ) from None

    def _call(self, function: Callable[..., object], *arguments: object, **named: object) -> object:
        try:
            return function(*arguments, **named)
        except BaseException as error:
            raise importing.blame(f"The script {self.name} raised", error) from error

    def _member(self, space: spaces.Space, value: Any, path: structure.Path) -> object:
        # The usual case comes first, since NumPy is slow on scalars.
        if (
            isinstance(value, INTEGERS)
            and isinstance(space, spaces.Discrete)
            and 0 <= int(value) - int(space.start) < int(space.n)
        ):
            return np.dtype(space.dtype).type(value)
        name = structure.describe("action", path)
        if isinstance(space, spaces.Dict | spaces.Tuple):
            parts = dict[str | int, spaces.Space](
                space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
            )
            try:
                given = {key: value[key] for key in parts}
            except (LookupError, TypeError):
                raise Unreadable(f"{name} lacks one of its parts, {list(parts)}", "") from None
            own = {key: self._member(parts[key], x, (*path, key)) for key, x in given.items()}
            return own if isinstance(space, spaces.Dict) else tuple(own.values())
        if not isinstance(space, ARRAYS):
            return value
        dtype, shape = np.dtype(space.dtype), space.shape or ()
        try:
            array = conform(value, shape, whole=None if dtype.kind == "f" else "int64")
        except Unreadable as reason:
            raise Unreadable(f"{name} {reason}", "") from None
        if isinstance(space, spaces.Box):
            # A policy is held to the bounds too, so the two are compared fairly.
            inside = np.minimum(np.maximum(array, space.low), space.high)
            is_clipped = not self.has_warned and np.count_nonzero(inside != array)
            if is_clipped and not np.allclose(inside, array):
                self.has_warned = True
                warn(f"The script {self.name} gave {array}, outside {space}, so it is clipped.")
            return np.array(inside, dtype)
        if array.astype(dtype)[()] not in space or (array.astype(dtype) != array).any():
            raise Unreadable(f"{name} is outside its space", "")
        return array.astype(dtype)[()]


# What a user hands over to be judged. A policy plays through one of the players that wrap it.
Controller = Policy | Script


def sample(space: spaces.Space, mask: Any) -> object:
    """Draw a random legal action."""
    if type(space) is spaces.Box and space.dtype.kind == "f":
        span = np.subtract(space.high, space.low, dtype=float)
        if span.max(initial=0) < np.inf:
            # This is the draw that `Box.sample` makes, in a quarter of its time.
            return np.array(space.low + span * space.np_random.random(space.shape), space.dtype)
    if isinstance(space, spaces.Dict) and isinstance(mask, Mapping):
        return {key: sample(part, mask.get(key)) for key, part in space.items()}
    if mask is not None and is_mixed(space):
        layout, values = (
            MixedLayout.of(space),
            structure.take_apart(structure.outline(space), space.sample()),
        )
        flags = layout.choices.encode_mask(mask)
        indices = sample(spaces.MultiDiscrete([*layout.sizes]), flags)
        chosen = iter(layout.choices.decode(indices))
        pairs = zip(values, layout.is_box, strict=True)
        return structure.assemble(layout.outline, (x if box else next(chosen) for x, box in pairs))
    if mask is None or not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return space.sample()
    flags = (np.hstack(mask) != 0).astype(np.int8)
    if isinstance(space, spaces.Discrete):
        return space.sample(flags)
    return space.sample(tuple(np.split(flags, np.cumsum(space.nvec)[:-1])))


def names_a_script(text: str) -> bool:
    """Return True for `random` or `file.py:name`, and False for a path."""
    return importing.is_code(text) or (text == RANDOM and not Path(text).exists())


def load_controller(given: Playable) -> Controller:
    if isinstance(given, Policy | Script):
        return given
    name = getattr(given, "__name__", type(given).__name__)
    if isinstance(given, str | os.PathLike):
        name = os.fspath(given)
        if not names_a_script(name):
            # One that breaks a limit may still be judged, and its costs are then shown.
            return load(file_of(Path(name)), base=find_base(Path(name)))
        if name == RANDOM:
            return Script(None, name)
        given = importing.load_object(name)
        if isinstance(given, Policy):
            return given
    if not callable(given) or isinstance(given, type):
        raise Refused(
            "Give a policy, such as run.policy or rollick.load(path), or a function from an "
            f"observation to an action. {name} is neither."
            + (PREDICTS if hasattr(given, "predict") else "")
        )
    return Script(given, name)


def codec_for_scripts(info: EnvInfo) -> SpaceCodec:
    """Return what the monitor needs to check an environment whose player encodes nothing."""
    space = info.action_space
    if info.is_team and isinstance(space, spaces.Dict):
        members = TeamActions(tuple(space), (), None, False)
        return SpaceCodec(TeamObservations((), None, (), ()), members)
    # Of the actions, only a mask is checked.
    actions = ActionLayout(None, (), "continuous")
    is_choice = not any(isinstance(leaf, spaces.Box) for _, leaf in structure.leaves(space))
    if is_choice and choose_kind(space, ["choices"]):
        actions = ActionLayout.of(space, "choices")
    return SpaceCodec(ObservationLayout(readable_leaves(info.observation_space), None), actions)
