"""From the name that a user types to something that can make the environment."""

import functools
import re
from collections.abc import Mapping

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rollick import importing, sb3, tasks
from rollick.envs import suites
from rollick.envs.adapters import gym
from rollick.errors import Refused, nearest

OWN = tasks.SOLO | tasks.TEAMS | {"rollick/SlimeDuel-v0": "rollick.envs.adapters.slime:SlimeDuel"}


def _is_the_users(name: str, suite: suites.Suite) -> bool:
    """A user's own id may look like one of a suite that is not even installed."""
    if suite.is_installed or (spec := gymnasium.registry.get(name)) is None:
        return False
    maker = spec.entry_point or spec.vector_entry_point
    origin = maker if isinstance(maker, str) else getattr(maker, "__module__", "")
    return re.split("[.:]", origin)[0] != suite.package


def _from_a_suite(name: str) -> object:
    suite = suites.find_by_name(name)
    if suite is None or _is_the_users(name, suite):
        return None
    return suite.find(name)


def _find_spec(name: str) -> EnvSpec | None:
    """Look an id up in Gymnasium, or else in gym. A name without a version is the latest."""

    def among(specs: Mapping[str, EnvSpec]) -> EnvSpec | None:
        versions = [spec for spec in specs.values() if spec.id.rpartition("-v")[0] == name]
        return specs.get(name) or max(versions, key=lambda spec: spec.version or 0, default=None)

    return among(gymnasium.registry) or among(gym.list_registered())


def find(name: str) -> object:
    """Find the Gymnasium EnvSpec, class or function that a name stands for."""
    place, _, rest = name.rpartition(":")
    if name.lower().endswith(".py"):
        raise Refused(f"Say which class or function of {name} to use, as in {name}:make_env.")
    if (recipe := _from_a_suite(name)) is not None:
        return recipe
    if place:
        # `module:id` registers an id, and `module:name` names a class or factory.
        module = importing.load_module(place)
        if hasattr(module, rest) or not (_find_spec(rest) or "-v" in rest or "/" in rest):
            return importing.load_object(name)
    if rest in OWN:
        return importing.load_object(OWN[rest])
    if place and (recipe := _from_a_suite(rest)) is not None:
        return recipe
    if spec := _find_spec(rest):
        return spec
    import pettingzoo

    kinds = dict.fromkeys(pettingzoo.aec_registry, "aec")
    kinds |= dict.fromkeys(pettingzoo.parallel_registry, "parallel")
    if rest in kinds:
        return functools.partial(pettingzoo.make, kinds[rest], rest)
    known = [*gymnasium.registry, *gym.list_registered(), *OWN, *kinds]
    hint = (rest.endswith("Policy") and sb3.advice(rest)) or nearest(rest, known)
    raise Refused(
        f"There is no environment {rest}.{hint} "
        "Your own is given as file.py:name, and an id from another package as module:id."
    )
