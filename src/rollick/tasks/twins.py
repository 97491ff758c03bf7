"""Some outside environments have a twin: the same task, written in JAX."""

import inspect
import pkgutil
import re
from collections.abc import Mapping

import gymnasium

from rollick.tasks.classic import TWINS
from rollick.tasks.interface import JaxEnv

# The versions that these twins are tested against, by id or by factory.
OTHERS = {
    r"mpe/simple_spread-v4|mpe2\.simple_spread_v4:(parallel_)?env": "particles:Spread",
    r"mpe/simple_adversary-v3|mpe2\.simple_adversary_v3:(parallel_)?env": "particles:Deception",
    r"slimevolleygym(\.slimevolley)?:SlimeVolleyEnv": "slime:SlimeVolley",
    "rollick/SlimeDuel-v0": "slime:SlimeDuelTwin",
}


def twin_of(name: str, arguments: Mapping[str, object], real: gymnasium.Env) -> JaxEnv | None:
    """Return an environment's twin, or None if it has none that knows all the arguments."""
    if name in TWINS and not arguments:
        return TWINS[name](real)
    for pattern, task in OTHERS.items():
        if re.fullmatch(pattern, name):
            twin = pkgutil.resolve_name(f"{__package__}.{task}")
            if arguments.keys() <= inspect.signature(twin).parameters.keys():
                return twin(**arguments)
    return None
