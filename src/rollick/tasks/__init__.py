"""These environments are written in JAX, and run inside the compiled loop.

Naming one imports nothing, so that `import rollick` never waits for JAX.
"""

import pkgutil
import sys
from typing import Any

import gymnasium

SOLO = {
    "rollick/ScoreGoal-v0": "rollick.tasks.score_goal:ScoreGoal",
    "rollick/Platform-v0": "rollick.tasks.platform:Platform",
    "rollick/Goal-v0": "rollick.tasks.goal:Goal",
    "rollick/Reacher-v0": "rollick.tasks.reacher:Reacher",
    "rollick/Race-v0": "rollick.tasks.race:Race",
}
# Gymnasium's registry cannot hold these.
TEAMS = {
    "rollick/Spread-v0": "rollick.tasks.particles:Spread",
    "rollick/Deception-v0": "rollick.tasks.particles:Deception",
    "rollick/Tennis-v0": "rollick.tasks.tennis:Tennis",
}


def opened(task: str, **arguments: Any) -> gymnasium.Env:
    return pkgutil.resolve_name(task).made(**arguments).ordinary()


def register() -> None:
    for name, task in SOLO.items():
        gymnasium.register(name, f"{__name__}:opened", kwargs={"task": task})


def is_jax_env(env: object) -> bool:
    return is_jax_class(type(env))


def is_jax_class(kind: object) -> bool:
    """Test without importing JAX, since nothing is a `JaxEnv` before that module is loaded."""
    interface = sys.modules.get(f"{__name__}.interface")
    return interface is not None and isinstance(kind, type) and issubclass(kind, interface.JaxEnv)
