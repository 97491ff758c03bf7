"""Every name that a release made public and that has since changed, bound to its new one.

An alias is for good. Importing this module installs them, and the package calls
`return_to_mixins` once its algorithms exist. Nothing else knows of them.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from rollick import settings
from rollick.agents.base import Agent
from rollick.agents.common import q_learning
from rollick.agents.common.ppo_loss import WithClipping
from rollick.agents.common.temperature import ActorState, WithTemperature
from rollick.buffers.replay import ReplayBuffer
from rollick.buffers.rollout import RolloutBuffer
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
# Methods that were released on a mixin, and are written in an algorithm's file.
OF_MIXINS = {
    WithClipping: ("estimates", "terms", "combined", "descend"),
    WithTemperature: ("update_actor_and_temperature", "climb"),
}
KEYWORDS = {"copies": "num_envs", "per_copy": "per_env", "seen": "observation"}


def _taking_old_keywords(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **given: Any) -> Any:
        # The old one wins, since `dataclasses.replace` passes the new one too.
        renamed = {KEYWORDS[old]: given.pop(old) for old in KEYWORDS.keys() & given.keys()}
        return function(*args, **given | renamed)

    return call


def _built_in(kind: type) -> bool:
    return kind.__module__.startswith("rollick.")


def _giving_old_buffers(hook: Any) -> Callable[..., Any]:
    """A user's `buffer` hook, whose store may call `update_priorities` by its old name."""

    @functools.wraps(hook)
    def call(agent: Agent, *args: Any, **given: Any) -> Any:
        store = hook.__get__(agent, type(agent))(*args, **given)
        for kind in type(store).__mro__:
            if "rank" in vars(kind) and "update_priorities" not in vars(kind):
                kind.update_priorities = vars(kind)["rank"]  # type: ignore[attr-defined]
        return store

    call.gives_old_buffers = True  # type: ignore[attr-defined]
    return call


def _is_its_own(kind: type, old: str, new: str, hook: Any) -> bool:
    """Whether this class uses a hook's new name for something else, as it was once free to."""
    members = vars(kind)
    if not callable(hook):
        return not isinstance(members.get(new, hook), bool)
    if new not in members:
        return new in inspect.get_annotations(kind)
    if members.get(old, members[new]) is not members[new]:
        return True
    count = len(inspect.signature(hook).parameters)
    count -= isinstance(members[new], staticmethod | classmethod)
    try:
        inspect.signature(getattr(kind, new)).bind(*range(count))
    except (TypeError, ValueError):
        return True
    return False


def _share_name(kind: Any, old: str, new: str) -> None:
    """Give rollick's code the hook when it spells out the new name, and all else the user's own.

    Only who asks tells the two apart. Settings are read by `getattr`, so they stay the user's.
    """
    otherwise = kind.__getattribute__
    shared = getattr(otherwise, "shared", {}) | {new: old}
    otherwise = getattr(otherwise, "otherwise", otherwise)

    def find(agent: Agent, name: str) -> Any:
        if name in shared:
            caller = sys._getframe(1)
            ours = caller.f_globals.get("__name__", "").startswith("rollick.")
            name = shared[name] if ours and name in caller.f_code.co_names else name
        return otherwise(agent, name)

    vars(find).update(shared=shared, otherwise=otherwise)
    kind.__getattribute__ = find


def _bind_hook(kind: Any, old: str, new: str) -> None:
    hooks = [vars(x)[new] for x in kind.__mro__ if _built_in(x) and new in vars(x)]
    if not hooks:
        return
    taken = [x for x in kind.__mro__ if _is_its_own(x, old, new, hooks[-1])]
    owner = next(x for x in kind.__mro__ if old in vars(x) or (new in vars(x) and x not in taken))
    found = vars(owner)[old if old in vars(owner) else new]
    if new == "buffer" and not (_built_in(owner) or hasattr(found, "gives_old_buffers")):
        found = _giving_old_buffers(found)
    for name in (old,) if taken else (old, new):
        if inspect.getattr_static(kind, name, None) is not found:
            setattr(kind, name, found)
    if taken:
        _share_name(kind, old, new)


def _bind(kind: Any) -> None:
    for old, new in HOOKS.items():
        _bind_hook(kind, old, new)
    if _built_in(kind) and "act" in vars(kind):
        kind.act = _taking_old_keywords(kind.act)
    for subclass in kind.__subclasses__():
        _bind(subclass)


def return_to_mixins() -> None:
    """Move each of `OF_MIXINS` up from the algorithms to where it was released.

    One left below would hide the override of a user's class that lies between the two.
    """
    kind: type
    for mixin, names in OF_MIXINS.items():
        for kind in filter(_built_in, mixin.__subclasses__()):
            for name in vars(kind).keys() & names:
                setattr(mixin, name, vars(kind)[name])
                delattr(kind, name)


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
        (ReplayBuffer, "rank", ReplayBuffer.update_priorities),
        (RolloutBuffer, "rank", RolloutBuffer.update_priorities),
        (PolicyNetworks, "keeper", PolicyNetworks.recurrent_part),
    ]:
        setattr(kind, name, value)


_install()
Behaviour, Improved = PolicyNetworks, ActorState
setting = _taking_old_keywords(settings.setting)
action_values = _taking_old_keywords(q_learning.action_values)
