"""From the name that a user types to something that can make the environment."""

import functools
import sys
from typing import Any

import gymnasium

from rollick import importing, tasks
from rollick.envs import suites
from rollick.errors import Refused, nearest

OWN = tasks.SOLO | tasks.TEAMS | {"rollick/SlimeDuel-v0": "rollick.envs.adapters.slime:SlimeDuel"}


def _from_a_suite(name: str) -> Any:
    suite = suites.claiming(name)
    # A user's own id may look like one of a suite that is not even installed.
    if suite is None or (name in gymnasium.registry and not suite.is_installed):
        return None
    return suite.find(name)


def find(name: str) -> Any:
    """A Gymnasium EnvSpec, or a class or factory."""
    place, _, rest = name.rpartition(":")
    if name.lower().endswith(".py"):
        raise Refused(f"Say which class or function of {name} to use, as in {name}:make_env.")
    if (recipe := _from_a_suite(name)) is not None:
        return recipe
    if place:
        # `module:id` registers an id, and `module:name` names a class or factory.
        module = importing.load_module(place)
        if hasattr(module, rest) or not (rest in gymnasium.registry or "-v" in rest):
            return importing.load_object(name)
    if rest in OWN:
        return importing.load_object(OWN[rest])
    if place and (recipe := _from_a_suite(rest)) is not None:
        return recipe
    if rest in gymnasium.registry:
        return gymnasium.registry[rest]
    versions = [spec for spec in gymnasium.registry.values() if spec.id.rpartition("-v")[0] == rest]
    if versions:
        return max(versions, key=lambda spec: spec.version or 0)
    if place and "gym" in sys.modules and (old := sys.modules["gym"].envs.registry.get(rest)):
        creator: Any = importing.load_function(old.entry_point)
        return functools.partial(creator, **old.kwargs)
    import pettingzoo

    if rest in pettingzoo.parallel_registry:
        return functools.partial(pettingzoo.make, "parallel", rest)
    known = [*gymnasium.registry, *OWN, *pettingzoo.parallel_registry]
    raise Refused(
        f"There is no environment {rest}.{nearest(rest, known)} "
        "Your own is given as file.py:name, and an id from another package as module:id."
    )
