"""Which outside environments have a compiled twin."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from rollick.tasks.classic import TWINS
from rollick.tasks.interface import JaxEnv

# The versions of mpe2's tasks that the twins are tested against, by id or by factory.
PARTICLES = {
    r"mpe/simple_spread-v4|mpe2\.simple_spread_v4:(parallel_)?env": "Spread",
    r"mpe/simple_adversary-v3|mpe2\.simple_adversary_v3:(parallel_)?env": "Deception",
}


def twin_of(name: str, arguments: Mapping[str, Any], real: Any) -> JaxEnv | None:
    """None if there is no twin, or if it does not know one of the arguments."""
    if name in TWINS and not arguments:
        return TWINS[name](real)
    for pattern, task in PARTICLES.items():
        if re.fullmatch(pattern, name):
            from rollick.tasks import particles

            twin = getattr(particles, task)
            if arguments.keys() <= inspect.signature(twin).parameters.keys():
                return twin(**arguments)
    return None
