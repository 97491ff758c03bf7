"""config.toml: reading it as people type it, and writing it whole. See docs/formats.md."""

import os
import platform
import re
import tomllib
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from rollick import importing
from rollick.config.config import RunSettings
from rollick.errors import Refused
from rollick.files import check_format, write_atomically
from rollick.schedules import Exponential, Linear, Piecewise
from rollick.settings import Grouped

FORMAT = 1
NAME = "config.toml"
LARGEST = 1_000_000
PACKAGES = "rollick", "jax", "jaxlib", "equinox", "optax", "gymnasium", "numpy"

# Stands for a value that only the user can give again: a secret, or an object with no name.
NOT_SAVED = "<not saved>"
# TOML has no null and no tuple, and an environment's arguments must come back as they were.
NONE = "<none>"
TUPLE = "<tuple>"
SECRET_NAME = re.compile(
    r"passw|passphrase|secret|credential|authorization|apikey|(^|[_-])(token|auth|pwd)($|[_-])"
    r"|(api|access|private|licen[cs]e)[_-]?(key|token)",
    re.IGNORECASE,
)
SECRET_IN_URL = re.compile(r"://[^/\s]*@|[?&]\w*(token|key|secret|password)=", re.IGNORECASE)

# The text that this process last wrote in each folder. The file may be edited while a run goes on.
last_written: dict[Path, str] = {}


@dataclass(frozen=True)
class ConfigFile:
    """What a config file says. Anything that it leaves out is None or empty."""

    path: Path | None
    settings: dict[str, Any]
    env_args: dict[str, Any]
    algorithm: str | None = None
    env: str | None = None
    preset: str | bool = True
    out: str | None = None
    versions: Any = None

    @property
    def saved_settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.settings.items() if value != NOT_SAVED}

    def need(self, env: Any, env_args: dict[str, Any], settings: dict[str, Any]) -> None:
        """Refuse if something that the file could not hold has not been given again."""
        missing = ["env (--env)"] if self.env == NOT_SAVED and env is None else []
        lost = (key for key, value in self.env_args.items() if value == NOT_SAVED)
        missing += [f"--env-args {key}=..." for key in lost if key not in env_args]
        missing += [
            k for k, value in self.settings.items() if value == NOT_SAVED and k not in settings
        ]
        if missing:
            raise Refused(
                f"{self.path} holds neither secrets nor Python objects that have no importable "
                f"name. Give these again: {', '.join(missing)}."
            )


def read(path: str | os.PathLike[str]) -> ConfigFile:
    path = Path(path)
    if path.is_dir():
        if not (path / NAME).exists():
            raise Refused(
                f"{path} holds no run: it has no {NAME}. Give the folder that training wrote."
            )
        path /= NAME
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST + 1)
        if len(content) > LARGEST:
            raise Refused(
                f"{path} is over {LARGEST:,} bytes, which is too large for a config file."
            )
        return parsed(content.decode("utf-8-sig"), path)
    except OSError as error:
        raise Refused(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise Refused(f"{path} is not UTF-8 text, which TOML must be. Save it as UTF-8.") from None


def parsed(text: str, path: Path) -> ConfigFile:
    try:
        table = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise Refused(
            f"{path} is not valid TOML: {error}. Each line reads name = value, with text in quotes."
        ) from None
    settings: dict[str, Any] = {}
    for key, value in table.items():
        name = key.strip().lower().replace("-", "_")
        if name in settings:
            raise Refused(f"{path} gives {name} twice, the second time as {key}. Keep one.")
        settings[name] = value
    check_format(path, settings.pop("format", FORMAT), FORMAT)
    versions = settings.pop("versions", None)
    env_args = settings.pop("env_args", {})
    if not isinstance(env_args, dict):
        raise Refused(f"In {path}, env_args must be a table: [env_args], then name = value lines.")
    for name, value in settings.items():
        if isinstance(value, dict) and name != "limit":
            raise Refused(
                f"{path} has a table [{name}], but settings go at the top, as name = value. "
                "The only table is [env_args]."
            )
    heading = {
        name: settings.pop(name)
        for name in ("algorithm", "env", "preset", "out")
        if name in settings
    }
    for name, value in heading.items():
        if not (isinstance(value, str) or (name == "preset" and isinstance(value, bool))):
            raise Refused(f"In {path}, {name} must be text in quotes, not {value}.")
    return ConfigFile(path, settings, _restored(env_args), versions=versions, **heading)


def write(config: RunSettings, folder: Path) -> None:
    text = text_of(config)
    write_atomically(folder / NAME, text.encode())
    last_written[folder] = text


def text_of(config: RunSettings) -> str:
    table = {
        "format": FORMAT,
        "algorithm": config.algorithm,
        "env": config.factory.name or NOT_SAVED,
        # Every value is here, so that no later change to a preset can alter this run.
        "preset": "none",
        **{name: _setting(name, value) for name, value in config.values().items()},
        "env_args": {key: _argument(key, value) for key, value in config.factory.arguments.items()},
        "versions": {
            "python": platform.python_version(),
            **{p: metadata.version(p) for p in PACKAGES},
        },
    }
    origin = f"# Started from the preset {config.preset}.\n" if config.preset else ""
    return origin + tomli_w.dumps(table)


def plain(name: str, value: Any) -> Any:
    """A setting or an argument as the file would hold it."""
    return _argument(name, value) if isinstance(value, list | dict) else _setting(name, value)


def _setting(name: str, value: Any) -> Any:
    if value is None:
        return "none"
    if isinstance(value, Linear | Piecewise | Exponential):
        return str(value)
    if isinstance(value, str):
        return importing.absolute(value)
    if isinstance(value, Grouped) and any(_argument(x[0], x) == NOT_SAVED for x in value):
        return NOT_SAVED
    if isinstance(value, int | float | tuple):
        return value
    return importing.name_of(value) or NOT_SAVED


def _argument(key: str, value: Any) -> Any:
    try:
        return _plain(key, value)
    except LookupError:
        return NOT_SAVED


def _plain(key: str, value: Any) -> Any:
    """The value in TOML's types. Raises LookupError if a part must not or cannot be saved."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool):
        return NONE if value is None else value
    if SECRET_NAME.search(key) or (isinstance(value, str) and SECRET_IN_URL.search(value)):
        raise LookupError
    if isinstance(value, str | int | float | os.PathLike):
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(value, list | tuple):
        items = [_plain(key, item) for item in value]
        return {TUPLE: items} if isinstance(value, tuple) else items
    if isinstance(value, dict) and all(isinstance(inner, str) for inner in value):
        return {inner: _plain(inner, item) for inner, item in value.items()}
    raise LookupError


def _restored(value: Any) -> Any:
    if isinstance(value, dict) and isinstance(value.get(TUPLE), list):
        return tuple(_restored(value[TUPLE]))
    if isinstance(value, dict):
        return {key: _restored(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_restored(item) for item in value]
    return None if value == NONE else value
