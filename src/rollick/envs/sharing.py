"""Noticing that several environments keep one simulation between them, and stopping the run.

The sign is a variable of a module or a class that both `step` and `reset` change. A count of steps,
or a list that only grows, is not one. Only once the sign has been seen are fresh environments
opened and played, to find out whether one disturbs another.
"""

import contextlib
import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from rollick.errors import RunFailed

LIBRARIES = {"abc", "builtins", "gym", "gymnasium", "pettingzoo", "rollick", "typing"}
STEPS, RESETS = 4, 3  # that are examined
MOST_ENTRIES, DEEPEST = 64, 3  # of a variable
CURE = "keep that state in self, or train with --num-envs 1 --single-instance"


class SharedState:
    """Watches the global variables of the open environments of one class.

    `find_evidence` describes how two fresh ones disturb each other, or returns None if they do not.
    """

    def __init__(self, kind: type, find_evidence: Callable[[], str | None]) -> None:
        self.kind, self.find_evidence = kind, functools.cache(find_evidence)
        self.open_envs: set[int] = set()  # by id, since a function may give the same one each time
        self.steps_left, self.resets_left = STEPS, RESETS
        self.stepped: set[str] = set()
        self.found: str | None = None  # the name of such a variable

    @contextlib.contextmanager
    def stepping(self) -> Iterator[None]:
        self.steps_left -= 1
        before = self._variables() if self.steps_left >= 0 else {}
        yield
        self.stepped |= self._changed(before)

    @contextlib.contextmanager
    def resetting(self) -> Iterator[None]:
        before = {}
        if self.stepped and self.resets_left and not self.found:
            self.resets_left -= 1
            before = self._variables()
        yield
        if both := self.stepped & self._changed(before):
            self.found = min(both, key=lambda name: (len(name), name))
        if self.found and len(self.open_envs) > 1 and (evidence := self.find_evidence()):
            raise RunFailed(
                f"The copies of {self.kind.__name__} share one simulation: step and reset both "
                f"change {self.found}, which is global, and {evidence}. To mend it, {CURE}."
            )

    @property
    def awaits_reset(self) -> bool:
        """Return True if steps changed a global variable, and no reset has been examined since."""
        return len(self.open_envs) > 1 and bool(self.stepped) and self.resets_left == RESETS

    def _changed(self, before: dict[str, str | bytes]) -> set[str]:
        after = self._variables() if before else {}
        return {name for name in before.keys() & after.keys() if before[name] != after[name]}

    @functools.cached_property
    def _modules(self) -> dict[str, ModuleType]:
        """Find the modules of the environment's packages, or of its folder if it is a lone file."""
        packages = {x.__module__.partition(".")[0] for x in self.kind.__mro__} - LIBRARIES
        folders = {_folder(sys.modules.get(name)) for name in packages} - {""}
        folders = {folder for folder in folders if not folder.endswith("-packages")}
        return {
            name: module
            for name, module in list(sys.modules.items())
            if name.partition(".")[0] in packages or _folder(module) in folders
        }

    def _variables(self) -> dict[str, str | bytes]:
        found: dict[str, str | bytes] = {}
        for module_name, module in self._modules.items():
            for name, value in list(getattr(module, "__dict__", {}).items()):
                if not name.startswith("__"):
                    is_class = issubclass(type(value), type)
                    self._read(name if is_class else f"{name} in {module_name}", value, 0, found)
        return found

    def _read(self, name: str, value: Any, depth: int, found: dict[str, str | bytes]) -> None:
        kind, entries = type(value), list[tuple[str, object]]()
        if issubclass(kind, int | float | str | np.number | np.bool_ | type(None)):
            found[name] = repr(value)
        elif kind is np.ndarray:
            found[name] = value.flat[: MOST_ENTRIES**2].tobytes()
        elif issubclass(kind, dict | list | tuple):
            pairs = value.items() if issubclass(kind, dict) else enumerate(value)
            entries = [(f"[{key!r}]", x) for key, x in itertools.islice(pairs, MOST_ENTRIES)]
        elif issubclass(kind, self.kind):
            return  # An environment's own state, which a list of them all would lead to.
        elif (value if issubclass(kind, type) else kind).__module__ in self._modules:
            own = getattr(value, "__dict__", {}).items()
            entries = [(f".{key}", x) for key, x in own if not key.startswith("__")]
        variable, within, module = name.partition(" in ")
        for key, entry in entries if depth < DEEPEST else ():
            self._read(variable + key + within + module, entry, depth + 1, found)


def _folder(module: ModuleType | None) -> str:
    # Not by getattr, which makes a lazy module import itself.
    file = getattr(module, "__dict__", {}).get("__file__")
    return os.path.dirname(file) if isinstance(file, str) else ""  # noqa: PTH120
