"""Every name that a release made public and that has since changed, bound to its new one.

An alias is for good. Importing this module installs them all, and nothing else knows of them.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from rollick import settings
from rollick.agents.base import Agent
from rollick.agents.common import q_learning
from rollick.agents.common.temperature import ActorState
from rollick.core import Spec
from rollick.networks.heads import PolicyNetworks
from rollick.networks.torso import Torso

# Of any agent. Each is bound both ways, so that calls, overrides and `super()` all work.
HOOKS = {
    "behaviour": "policy_networks",
    "experience": "buffer",
    "usual_copies": "default_num_envs",
    "slips": "exploration_rate",
    "gives_orders": "controls_resets",
    "adopted": "after_warm_start",
    "interrupted": "after_interruption",
    "price": "current_temperature",
    "climb": "update_actor_and_temperature",
    "figures": "actor_metrics",
}
KEYWORDS = {"copies": "num_envs", "per_copy": "per_env", "seen": "observation"}


def _taking_old_keywords(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **given: Any) -> Any:
        # The old one wins, since `dataclasses.replace` passes the new one too.
        renamed = {KEYWORDS[old]: given.pop(old) for old in KEYWORDS.keys() & given.keys()}
        return function(*args, **given | renamed)

    return call


def _bind(kind: Any) -> None:
    for old, new in HOOKS.items():
        owner = next((x for x in kind.__mro__ if {old, new} & vars(x).keys()), None)
        if owner and any(new in vars(base) for base in kind.__mro__):
            found = vars(owner).get(new, vars(owner).get(old))
            for name in (old, new):
                if inspect.getattr_static(kind, name, None) is not found:
                    setattr(kind, name, found)
    if kind.__module__.startswith("rollick.") and "act" in vars(kind):
        kind.act = _taking_old_keywords(kind.act)
    for subclass in kind.__subclasses__():
        _bind(subclass)


def _init_subclass(kind: type) -> None:
    super(Agent, kind).__init_subclass__()  # type: ignore[arg-type, misc]
    _bind(kind)


def _install() -> None:
    _bind(Agent)
    for kind, name, value in [
        (Agent, "__init_subclass__", classmethod(_init_subclass)),
        (Spec, "__init__", _taking_old_keywords(Spec.__init__)),
        (Spec, "copies", property(lambda spec: spec.num_envs)),
        (Torso, "blank", _taking_old_keywords(Torso.blank)),
        (PolicyNetworks, "keeper", PolicyNetworks.recurrent_part),
    ]:
        setattr(kind, name, value)


_install()
Behaviour, Improved = PolicyNetworks, ActorState
setting = _taking_old_keywords(settings.setting)
action_values = _taking_old_keywords(q_learning.action_values)
