"""Tuned settings, in one TOML file for each algorithm.

A table is named for its environment or family. `envs` lists further ids that it serves, with * as
a wildcard, and `base` names a table to start from. `default` serves every other environment,
and is `plain` made free of the task's units. The first table that matches wins.
"""

import fnmatch
import functools
import tomllib
from importlib import resources
from typing import Any

from rollick.errors import Refused, nearest

DEFAULT, PLAIN = "default", "plain"


@functools.cache
def tables(algorithm: str) -> dict[str, dict[str, Any]]:
    return tomllib.loads(resources.files(__name__).joinpath(f"{algorithm}.toml").read_text("utf-8"))


def matching(algorithm: str, env_id: str | None) -> str | None:
    """Find the name of the table that serves this id."""
    known = tables(algorithm)
    patterns = [(name, name) for name in known]
    patterns += [
        (name, pattern) for name, table in known.items() for pattern in table.get("envs", ())
    ]
    wanted = (env_id or "").lower()
    return next(
        (name for name, each in patterns if fnmatch.fnmatchcase(wanted, each.lower())), None
    )


def named(algorithm: str, wanted: str) -> str:
    name = matching(algorithm, wanted)
    if name is None:
        known = tables(algorithm)
        raise Refused(
            f"{algorithm} has no preset {wanted}.{nearest(wanted, known)} It has: "
            f"{', '.join(known)}."
        )
    return name


def layers(algorithm: str, name: str) -> list[dict[str, object]]:
    """List the table's settings, after those of the tables that it builds on."""
    table = tables(algorithm)[name]
    own = {key: value for key, value in table.items() if key not in ("envs", "base")}
    return [*(layers(algorithm, table["base"]) if "base" in table else ()), own]
