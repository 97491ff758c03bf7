"""config.toml: reading it as people type it, and writing it whole. See docs/formats.md."""

import contextlib
import os
import platform
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from rollick import importing
from rollick.config import identity, secrets
from rollick.config.config import RunSettings
from rollick.envs.outside import OwnLoop
from rollick.envs.variation import Variations, value_of
from rollick.errors import Refused
from rollick.files import check_format, write_atomically
from rollick.schedules import Exponential, Linear, Piecewise

FORMAT = 1
NAME = "config.toml"
LARGEST = 1_000_000
DEEPEST = 100  # tables and arrays, one inside another
# The time that tomllib takes over a dotted key grows with the square of its length.
DEEP_KEY = re.compile(rf"^(?:[^=,.#\n]*\.){{{DEEPEST}}}", re.MULTILINE)
PACKAGES = "rollick", "jax", "jaxlib", "equinox", "optax", "gymnasium", "numpy"

# Stands for a value that only the user can give again: a secret, or an object with no name.
NOT_SAVED = "<not saved>"
# TOML has no null and no tuple, and an environment's arguments must come back as they were.
NONE = "<none>"
TUPLE = "<tuple>"
# The tables that hold an environment's arguments.
ARGUMENTS = "env_args", "eval_env_args"

# The text that this process last wrote in each folder. The file may be edited while a run goes on.
last_written: dict[Path, str] = {}


@dataclass(frozen=True)
class ConfigFile:
    """What a config file says. Anything that it leaves out is None or empty."""

    path: Path | None
    settings: dict[str, Any]  # as tomllib gives them, before any is checked
    env_args: dict[str, object]
    algorithm: str | None = None
    env: str | None = None
    preset: str | bool = True
    out: str | None = None
    versions: object = None
    # For each entry that is not saved, a label and a digest that tell it from another run's.
    identities: dict[str, str] = field(default_factory=dict)
    given_to_auto: list[str] | None = None  # as in `RunSettings`

    @property
    def eval_env_args(self) -> dict[str, object]:
        table = self.settings.get("eval_env_args")
        return table if isinstance(table, dict) else {}

    @property
    def arguments(self) -> dict[str, object]:
        """The arguments of both environments, under names such as env_args.split."""
        return flattened(self.env_args, self.eval_env_args)

    @property
    def is_own_loop(self) -> bool:
        """Whether a `Learner` wrote it, so that it names no environment."""
        return str(self.identities.get("env")).startswith(f"{OwnLoop.__name__} ")

    def complete(self, settings: dict[str, object]) -> dict[str, object]:
        """Return the settings with any `eval_env_args` laid over the file's, as `env_args` are."""
        if (given := settings.get("eval_env_args")) and isinstance(given, Mapping):
            return settings | {"eval_env_args": self.eval_env_args | dict(given)}
        return settings

    @property
    def saved_settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.settings.items() if value != NOT_SAVED}

    def need(self, env: object, env_args: dict[str, object], settings: dict[str, object]) -> None:
        """Refuse if something that the file could not hold has not been given again."""
        missing = ["env (--env)"] if self.env == NOT_SAVED and env is None else []
        lost = (key for key, value in self.env_args.items() if value == NOT_SAVED)
        missing += [f"--env-args {key}=..." for key in lost if key not in env_args]
        given = self.complete(settings).get("eval_env_args", self.eval_env_args)
        for key, value in given.items() if isinstance(given, Mapping) else ():
            if isinstance(value, str) and value == NOT_SAVED:
                missing.append(f"--eval-env-args {key}=...")
        missing += [
            k for k, value in self.settings.items() if value == NOT_SAVED and k not in settings
        ]
        if missing:
            raise Refused(
                f"{self.path} holds neither secrets nor Python objects that have no importable "
                f"name. Give these again: {', '.join(missing)}."
            )


def flattened(
    env_args: Mapping[str, object], eval_env_args: Mapping[str, object] | None
) -> dict[str, object]:
    tables = zip(ARGUMENTS, (env_args, eval_env_args or {}), strict=True)
    return {f"{table}.{key}": value for table, own in tables for key, value in own.items()}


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
    too_deep = Refused(f"{path} nests values more than {DEEPEST} deep. Flatten them.")
    if DEEP_KEY.search(text):
        raise too_deep
    try:
        table = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise Refused(
            f"{path} is not valid TOML: {error}. Each line reads name = value, with text in quotes."
        ) from None
    if _is_too_deep(table):
        raise too_deep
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
    identities = settings.pop("identities", {})
    given_to_auto = settings.pop("given_to_auto", None)
    if not (isinstance(identities, dict) and isinstance(given_to_auto, list | None)):
        raise Refused(f"In {path}, rollick writes identities and given_to_auto. Delete them.")
    if isinstance(settings.get("eval_env_args"), dict):
        settings["eval_env_args"] = _restore(settings["eval_env_args"])
    for name, value in settings.items():
        if isinstance(value, dict) and name not in ("limit", "eval_env_args"):
            raise Refused(
                f"{path} has a table [{name}], but settings go at the top, as name = value. "
                "The only tables are [env_args] and [eval_env_args]."
            )
    heading = {
        name: settings.pop(name)
        for name in ("algorithm", "env", "preset", "out")
        if name in settings
    }
    for name, value in heading.items():
        if not (isinstance(value, str) or (name == "preset" and isinstance(value, bool))):
            raise Refused(f"In {path}, {name} must be text in quotes, not {value}.")
    arguments = {key: _restore(value) for key, value in env_args.items()}
    return ConfigFile(
        path,
        settings,
        arguments,
        versions=versions,
        identities=identities,
        given_to_auto=given_to_auto,
        **heading,
    )


def _is_too_deep(value: object, depth: int = 0) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    parts = value.values() if isinstance(value, dict) else value
    return depth >= DEEPEST or any(_is_too_deep(part, depth + 1) for part in parts)


def write(config: RunSettings, folder: Path) -> None:
    earlier = None
    with contextlib.suppress(Refused):
        earlier = read(folder)
    text = text_of(config, earlier)
    write_atomically(folder / NAME, text.encode())
    last_written[folder] = text


def text_of(config: RunSettings, earlier: ConfigFile | None = None) -> str:
    """Return the file's text. `earlier` is the same run's file that it will replace."""
    config = config.as_written
    name = config.factory.name
    table = {
        "format": FORMAT,
        "algorithm": config.algorithm,
        "env": name if name and not secrets.holds_secret(name) else NOT_SAVED,
        # Every value is here, so that no later change to a preset can alter this run.
        "preset": "none",
        **{name: _setting(name, value) for name, value in config.values().items()},
        "env_args": _arguments(config.factory.arguments),
    }
    if (given := _given_to_auto(config, earlier, table)) is not None:
        table["given_to_auto"] = given
    # A run keeps the identities that it began with, though its objects change as they are used.
    known = earlier.identities if earlier else {}
    if unsaved := _find_unsaved(config, table):
        table["identities"] = {k: known.get(k) or _identity(k, x) for k, x in unsaved.items()}
    versions = {package: metadata.version(package) for package in PACKAGES}
    table["versions"] = {"python": platform.python_version(), **versions}
    origin = f"# Started from the preset {config.preset}.\n" if config.preset else ""
    return origin + tomli_w.dumps(table)


def without_text(written: ConfigFile) -> str:
    """Return the file as it may be sent away, with no text among its environments' arguments."""

    def hidden(arguments: dict[str, object]) -> dict[str, object]:
        pairs = arguments.items()
        return _arguments({k: x if secrets.has_only_numbers(x) else NOT_SAVED for k, x in pairs})

    table: dict[str, object] = {
        "format": FORMAT,
        "algorithm": written.algorithm,
        "env": written.env,
    }
    table |= {"preset": "none"} | written.settings | {"env_args": hidden(written.env_args)}
    if written.eval_env_args:
        table["eval_env_args"] = hidden(written.eval_env_args)
    if not all(map(secrets.has_only_numbers, varied(written.settings.get("vary_env")).values())):
        table["vary_env"] = NOT_SAVED
    return tomli_w.dumps(table | {"versions": written.versions or {}})


def varied(vary_env: object) -> dict[str, list[object]]:
    """Return each argument's values, from that setting or from what a file holds of it."""
    groups = vary_env if isinstance(vary_env, list | tuple) else ()
    return {
        str(group[0]): [value_of(str(word)) for word in group[1:]]
        for group in groups
        if isinstance(group, list | tuple) and group
    }


def _given_to_auto(
    config: RunSettings, earlier: ConfigFile | None, table: dict[str, object]
) -> list[str] | None:
    """What a resume changes counts as given too."""
    if earlier is None or earlier.given_to_auto is None:
        return None if config.given_to_auto is None else sorted(config.given_to_auto)
    now = parsed(tomli_w.dumps(table), Path(NAME)).settings
    changed = {name for name, value in earlier.settings.items() if now.get(name) != value}
    if config.run.is_paced:
        changed -= {"steps", "pace"}  # which a timed run writes itself
    return sorted({*map(str, earlier.given_to_auto), *changed})


def _find_unsaved(config: RunSettings, table: dict[str, object]) -> dict[str, object]:
    """Return each value for which the table has only a mark."""
    factory = config.factory
    values = {"env": factory.name or factory.recipe} | config.values()
    values |= flattened(factory.arguments, config.run.eval_env_args)
    held = table | flattened(
        _arguments(factory.arguments), _arguments(config.run.eval_env_args or {})
    )
    unsaved = {name: value for name, value in values.items() if held[name] == NOT_SAVED}
    if config.algorithm.startswith(NOT_SAVED):
        unsaved["algorithm"] = type(config.agent)
    return unsaved


def _identity(name: str, value: object) -> str:
    if isinstance(value, Variations) or secrets.is_secret(name.partition(".")[2], value):
        return f"secret {secrets.digest(value)}"
    return f"{identity.label(value)} {identity.fingerprint(value)[:8]}"


def plain(name: str, value: object) -> object:
    """Return a setting, or an argument named as in `flattened`, as the file would hold it."""
    table, _, key = name.partition(".")
    return _argument(key, value) if table in ARGUMENTS and key else _setting(name, value)


def _setting(name: str, value: object) -> object:
    if value is None:
        return "none"
    if isinstance(value, Linear | Piecewise | Exponential):
        return str(value)
    if isinstance(value, str):
        return NOT_SAVED if secrets.holds_secret(value) else importing.absolute(value)
    if name in ARGUMENTS and isinstance(value, Mapping):
        return _arguments(value)
    if isinstance(value, Variations):
        return NOT_SAVED if secrets.is_secret("", varied(value)) else value
    if isinstance(value, int | float | tuple):
        return value
    return importing.name_of(value) or NOT_SAVED


def _arguments(arguments: Mapping[str, object]) -> dict[str, object]:
    return {key: _argument(key, value) for key, value in arguments.items()}


def _argument(key: str, value: object) -> object:
    # A tuple is written two deep, and the file must stay within what can be read again.
    if _is_too_deep(value, DEEPEST // 2 + 1):
        return NOT_SAVED
    try:
        return NOT_SAVED if secrets.is_secret(key, value) else _plain(value)
    except LookupError:
        return NOT_SAVED


def _plain(value: object) -> object:
    """Return the value in TOML's types. Raise LookupError if a part cannot be saved."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None:
        return NONE
    if isinstance(value, str | int | float | os.PathLike):
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(value, list | tuple):
        items = [_plain(item) for item in value]
        return {TUPLE: items} if isinstance(value, tuple) else items
    if isinstance(value, dict) and all(isinstance(inner, str) for inner in value):
        return {inner: _plain(item) for inner, item in value.items()}
    raise LookupError


def _restore(value: object) -> object:
    if isinstance(value, dict) and isinstance(value.get(TUPLE), list):
        return tuple(map(_restore, value[TUPLE]))
    if isinstance(value, dict):
        return {key: _restore(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_restore(item) for item in value]
    return None if value == NONE else value
