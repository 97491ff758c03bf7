"""Which code a run's folder may have rollick import: what this user has trained with, or agreed to.

A config names its environment, and may name an algorithm, a network, hooks and opponents. Nothing
in a folder can show who made it, so the names are remembered outside it, in the user's own state.
"""

import contextlib
import hashlib
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import platformdirs

from rollick import importing
from rollick.config import file as config_file
from rollick.config.config import RunSettings
from rollick.config.file import NOT_SAVED, ConfigFile
from rollick.errors import Refused

# Whatever these hold with a colon in it is imported or launched.
NAMING_CODE = (
    *("algorithm", "env", "eval_env", "opponent", "eval_opponent"),
    *("network", "reward_function", "metrics_function", "base", "demonstrations", "init_from"),
)
# Elsewhere this form is looked for, since an environment may import what its arguments name.
CODE = re.compile(r"[\w./\\~-]{2}:[A-Za-z_][\w./-]*\W*$")

# This serves where the user's state cannot be written.
_in_this_process: set[Path] = set()


def code_in(written: ConfigFile) -> dict[str, list[str]]:
    """List the code that a config names, by the entry that names it."""
    entries = {"algorithm": written.algorithm, "env": written.env} | written.settings
    entries |= {f"env_args.{name}": value for name, value in written.env_args.items()}
    found = {name: list(_names(value, name in NAMING_CODE)) for name, value in entries.items()}
    return {name: code for name, code in found.items() if code}


def _names(value: object, is_for_code: bool) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _names(item, is_for_code)
    elif isinstance(value, str) and not value.startswith(NOT_SAVED):
        is_code = ":" in value if is_for_code else CODE.search(value)
        if is_code:
            yield value


def _mark(entry: str, code: str) -> Path:
    """Give the empty file that stands for this user's consent."""
    key = f"{entry}={importing.absolute(code.strip())}".encode(errors="backslashreplace")
    return platformdirs.user_state_path("rollick") / "trusted" / hashlib.sha256(key).hexdigest()


def remember(config: RunSettings) -> None:
    """Note the code of a run that this user has asked for."""
    _agree_to(code_in(config_file.parsed(config_file.text_of(config), Path())))


def _agree_to(named: Mapping[str, list[str]]) -> None:
    for entry, names in named.items():
        for code in names:
            _in_this_process.add(mark := _mark(entry, code))
            with contextlib.suppress(OSError):
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()


def check(written: ConfigFile, is_agreed: bool, replaced: Collection[str] = ()) -> None:
    """Refuse code that is new to this user, unless its entry is `replaced` or otherwise unused."""
    needed = {entry: names for entry, names in code_in(written).items() if entry not in replaced}
    if is_agreed:
        _agree_to(needed)
    unknown = [
        f"{entry} {code!r}"
        for entry, names in needed.items()
        for code in names
        if not ((mark := _mark(entry, code)) in _in_this_process or mark.exists())
    ]
    if unknown:
        raise Refused(
            f"{written.path} names code that you have not trained with on this machine: "
            f"{', '.join(unknown)}. If you trust it, give --trust or trust=True, once. Otherwise "
            "name your own in its place, as with --env."
        )
