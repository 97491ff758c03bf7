"""Finding the user's code from `file.py:name` or `package.module:name`, and naming it again."""

import functools
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import xxhash

from rollick.errors import Refused, RunFailed, nearest
from rollick.settings import Function

PACKAGE = str(Path(__file__).parent)


def user_failure(what: str, error: BaseException) -> RunFailed:
    """A failure that shows the user's own part of the traceback."""
    summary = traceback.TracebackException.from_exception(error)
    outside = [f for f in summary.stack if not f.filename.startswith((PACKAGE, "<frozen"))]
    summary.stack = traceback.StackSummary.from_list(outside or summary.stack)
    return RunFailed(f"{what}:\n{''.join(summary.format()).rstrip()}")


def absolute(name: str) -> str:
    """The same name, made to work from any directory."""
    place, colon, attribute = name.rpartition(":")
    is_file = place.lower().endswith(".py")
    return f"{Path(place).expanduser().resolve()}{colon}{attribute}" if is_file else name


def load_module(place: str) -> ModuleType:
    try:
        if place.lower().endswith(".py"):
            return _load_file(Path(place).expanduser().resolve())
        # The installed command, unlike `python -m`, does not look in the current directory.
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        return importlib.import_module(place)
    except Refused:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{place}.".startswith(f"{error.name}."):
            raise Refused(
                f"There is no module {place}. Install it, or give a file as path/to/file.py:name."
            ) from None
        raise user_failure(f"Importing {place} failed", error) from error


@functools.cache
def _load_file(path: Path) -> ModuleType:
    if not path.is_file():
        siblings = [file.name for file in path.parent.glob("*.py")]
        raise Refused(f"There is no file {path}.{nearest(path.name, siblings)}")
    # Under a name of its own, so that it cannot shadow a module or another folder's env.py.
    name = f"{path.stem}_{xxhash.xxh32_hexdigest(bytes(path))}"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, loader))
    module.__file__ = str(path)
    sys.modules[name] = module
    sys.path.append(str(path.parent))
    loader.exec_module(module)
    return module


def load_object(name: str) -> Any:
    place, _, attribute = name.rpartition(":")
    if not place:
        raise Refused(f"{name} does not name any code. Write file.py:name or package.module:name.")
    module = load_module(place)
    try:
        return functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        raise Refused(f"{place} has no {attribute}.{nearest(attribute, vars(module))}") from None


def load_function(function: Function | None) -> Callable[..., Any] | None:
    return load_object(function) if isinstance(function, str) else function


def name_of(thing: Any) -> str | None:
    """A name from which another process can import this class or function, if it has one."""
    module = sys.modules.get(getattr(thing, "__module__", ""))
    attribute = getattr(thing, "__qualname__", "")
    if (
        module is None
        or module.__name__ == "__main__"
        or getattr(module, attribute, None) is not thing
    ):
        return None
    file = getattr(module, "__file__", None)
    is_lone_file = file is not None and not module.__package__
    return f"{file if is_lone_file else module.__name__}:{attribute}"
