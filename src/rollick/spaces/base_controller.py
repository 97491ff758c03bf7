"""A base controller is the user's own script, whose action a policy corrects."""

import copy
import inspect
import pickle
import sys
from collections.abc import Callable
from types import ModuleType

import cloudpickle
import numpy as np

from rollick import importing
from rollick.core import Array
from rollick.errors import Refused, RunFailed
from rollick.settings import Function
from rollick.spaces import structure
from rollick.spaces.actions import ActionLayout
from rollick.spaces.coercion import Unreadable, conform
from rollick.spaces.layout import Layout

Script = Callable[..., object]


class BaseController:
    """This is one environment's own copy of the script. It is called once for each observation."""

    def __init__(self, script: Function, actions: Layout) -> None:
        found = importing.load_function(script)
        if not callable(found) or isinstance(found, type):
            raise Refused(
                f"--base takes a function from an observation to an action, and {script} is none. "
                "For a class, name an instance of it."
            )
        assert isinstance(actions, ActionLayout)
        self.script, self.actions = _own_copy(found), actions
        self.latest: np.ndarray | None = None  # what it last returned

    def fork(self) -> "BaseController":
        """Return a copy that goes on from here, and leaves this one as it is."""
        return BaseController(self.script, self.actions)

    def reset(self) -> None:
        if reset := _find_reset(self.script):
            _call(reset)

    def __call__(self, observation: object) -> np.ndarray:
        """Return the script's action as numbers in [-1, 1]."""
        action, layout = _call(self.script, copy.deepcopy(observation)), self.actions
        try:
            pairs = zip(structure.take_apart(layout.outline, action), layout.leaves, strict=True)
            self.latest = encode_base(layout, [conform(x, leaf.shape) for x, leaf in pairs], np)
            return self.latest
        except (Unreadable, LookupError, TypeError) as error:
            fault = error.fault if isinstance(error, Unreadable) else "lacks one of its parts"
            raise RunFailed(
                f"The base gave the action {repr(action)[:80]}, which {fault}. It must return a "
                "member of the action space."
            ) from None


def encode_base(layout: ActionLayout, values: list[Array], xp: ModuleType) -> Array:
    """Scale each array of one action. A value past a bound is clipped, as any script's is."""
    parts = []
    for value, leaf in zip(values, layout.leaves, strict=True):
        _, _, middle, half = leaf.span
        parts.append((value.ravel() - middle) / np.where(half > 0, half, 1))
    return xp.clip(xp.concatenate(parts), -1, 1).astype(np.float32)


def _call(function: Script, *arguments: object) -> object:
    try:
        return function(*arguments)
    except BaseException as error:
        raise importing.blame("The base controller raised", error) from error


def _find_reset(script: Script) -> Script | None:
    """Find the script's `reset`. For a method, that is its object's."""
    return getattr(getattr(script, "__self__", script), "reset", None)


def _own_copy(script: Script) -> Script:
    """Copy a script that can be reset, since it then remembers its episode."""
    if not _find_reset(script):
        return script
    try:
        return _copy_function(script) if inspect.isfunction(script) else copy.deepcopy(script)
    except Exception as error:
        raise Refused(
            f"Each environment needs its own copy of the base, which cannot be copied ({error}). "
            "Make it an object with a __deepcopy__ method."
        ) from None


def _copy_function(function: Script) -> Script:
    """Copy a function with the globals and closure that hold its state. `deepcopy` would not."""
    module = sys.modules.get(function.__module__)
    if module is None or module.__name__ in cloudpickle.list_registry_pickle_by_value():
        return pickle.loads(cloudpickle.dumps(function))
    cloudpickle.register_pickle_by_value(module)
    try:
        return _copy_function(function)
    finally:
        cloudpickle.unregister_pickle_by_value(module)
