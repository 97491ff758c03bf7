"""Finding the user's code from `file.py:name` or `package.module:name`, and naming it again."""

import ast
import functools
import importlib
import importlib.util
import signal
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
    """Make a failure that shows the user's own part of the traceback."""
    summary = traceback.TracebackException.from_exception(error)
    outside = [f for f in summary.stack if not f.filename.startswith((PACKAGE, "<frozen"))]
    summary.stack = traceback.StackSummary.from_list(outside)
    return RunFailed(f"{what}:\n{''.join(summary.format()).rstrip()}")


def blame(what: str, error: BaseException) -> RunFailed:
    """Give the error to raise when the user's code has raised anything, even by sys.exit.

    A request to stop the process is no failure of theirs, and is raised again.
    """
    if isinstance(error, RunFailed):
        return error
    if not isinstance(error, Exception):
        handler = signal.getsignal(signal.SIGINT)
        # A run hears Ctrl-C through a handler of rollick's. Python's own leaves no frame.
        is_handled = callable(handler) and handler is not signal.default_int_handler
        is_ours = traceback.extract_tb(error.__traceback__)[-1].filename.startswith(PACKAGE)
        if is_ours or (isinstance(error, KeyboardInterrupt) and not is_handled):
            raise error
    return user_failure(what, error)


def absolute(name: str) -> str:
    """Make a name work from any directory."""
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
    except BaseException as error:
        if isinstance(error, ModuleNotFoundError) and f"{place}.".startswith(f"{error.name}."):
            raise Refused(
                f"There is no module {place}. Install it, or give a file as path/to/file.py:name."
            ) from None
        raise blame(f"Importing {place} failed", error) from error


@functools.cache
def _load_file(path: Path) -> ModuleType:
    if not path.is_file():
        siblings = [file.name for file in path.parent.glob("*.py")]
        raise Refused(f"There is no file {path}.{nearest(path.name, siblings)}")
    if module := _load_in_package(path):
        return module
    # Under a name of its own, so that it cannot shadow a module or another folder's env.py.
    name = f"{path.stem}_{xxhash.xxh32_hexdigest(bytes(path))}"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, loader))
    module.__file__ = str(path)
    sys.modules[name] = module
    sys.path.append(str(path.parent))
    loader.exec_module(module)
    return module


def _load_in_package(path: Path) -> ModuleType | None:
    """A file that imports its package, or from it, only works as a part of that package."""
    imports = list(ast.walk(ast.parse(path.read_bytes(), path)))
    depth = max((x.level for x in imports if isinstance(x, ast.ImportFrom)), default=0)
    while depth < len(path.parents) - 1 and (path.parents[depth] / "__init__.py").is_file():
        depth += 1
    if not 0 < depth < len(path.parents):
        return None
    root = path.parents[depth]
    parts = [part for part in path.relative_to(root).with_suffix("").parts if part != "__init__"]
    named = [x.module or "" for x in imports if isinstance(x, ast.ImportFrom) and not x.level]
    named += [each.name for x in imports if isinstance(x, ast.Import) for each in x.names]
    is_relative = any(isinstance(x, ast.ImportFrom) and x.level for x in imports)
    if not (is_relative or parts[0] in {name.partition(".")[0] for name in named}):
        return None
    sys.path += [str(root), str(path.parent)]
    spec = importlib.util.find_spec(parts[0]) if parts[0].isidentifier() else None
    places = spec.submodule_search_locations or () if spec else ()
    if root / parts[0] not in [Path(place).resolve() for place in places]:
        if not is_relative:
            return None
        # Its name is another package's, or is no name at all.
        folder = root / parts[0]
        parts[0] = f"package_{xxhash.xxh32_hexdigest(bytes(folder))}"
        spec = importlib.machinery.ModuleSpec(parts[0], None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules.setdefault(parts[0], importlib.util.module_from_spec(spec))
    return importlib.import_module(".".join(parts))


def load_object(name: str) -> Any:
    place, _, attribute = name.rpartition(":")
    if not place:
        raise Refused(f"{name} does not name any code. Write file.py:name or package.module:name.")
    module = load_module(place)
    try:
        return functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        raise Refused(f"{place} has no {attribute}.{nearest(attribute, vars(module))}") from None


def is_code(given: object) -> bool:
    """Return True for a function or `file.py:name`, and False for a path, even with a colon."""
    if not isinstance(given, str):
        return callable(given)
    if given.lower().endswith(".py"):
        raise Refused(f"A script is a function in a file. Name it too, as in {given}:baseline.")
    place, _, attribute = given.rpartition(":")
    is_name = bool(place) and all(word.isidentifier() for word in attribute.split("."))
    return is_name and not Path(given).exists()


def load_function(function: Function | None) -> Callable[..., Any] | None:
    return load_object(function) if isinstance(function, str) else function


def name_of(thing: object) -> str | None:
    """Give a name by which another process can import this class or function, if it has one."""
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
