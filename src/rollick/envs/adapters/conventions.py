"""The steps by which gym's API became Gymnasium's, each undone by itself.

How an environment is seeded, what its reset gives and what its step gives are separate matters,
since people's code stopped at every point between the two.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

import numpy as np

from rollick.envs.protocols import ResetAnswer
from rollick.envs.proxy import Proxy

METHODS = "reset", "step"
# How gym-soccer says that an episode goes on, or why it has ended.
SOCCER_STATUSES = "IN_GAME", "GOAL", "CAPTURED_BY_DEFENSE", "OUT_OF_BOUNDS", "OUT_OF_TIME"
TIMED_OUT = "TimeLimit.truncated"
# Methods of the libraries' own wrappers that pass on whatever they are given.
PASSING = {
    "gymnasium": ("Wrapper.step", "OrderEnforcing.step"),
    "gym": ("Wrapper.", "OrderEnforcing.", "PassiveEnvChecker.", "TimeLimit.reset"),
}


class Ported(Proxy):
    """The same environment, with these `methods` in Gymnasium's form.

    An old `done` is a time limit if `info` says so or if it comes at step `limit`, which defaults
    to the one in the environment's spec. Any other is a termination.
    """

    ported_limit: int | None
    ported_methods: Collection[str]
    ported_steps: int
    ported_seeding: str | None

    def __init__(self, env: object, limit: int | None, methods: Collection[str] = METHODS) -> None:
        super().__init__(
            env,
            ported_limit=limit,
            ported_methods=methods,
            ported_steps=0,
            ported_seeding=seed_parameter(env),
            **{name: getattr(env, name) for name in METHODS if name not in methods},
        )

    def __reduce_ex__(self, _: object) -> tuple[Callable[..., "Ported"], tuple[object, ...]]:
        return _ported, (self.inner, self.ported_limit, self.ported_methods)

    def reset(self, *, seed: int | None = None, options: object = None) -> ResetAnswer:
        env, self.ported_steps = self.inner, 0
        if seed is not None and self.ported_seeding != "named":
            _seed(env, seed)
        arguments = {"seed": seed} if self.ported_seeding else {}
        answer = env.reset(**arguments, **({"options": options} if options else {}))
        if not _is_pair(answer, getattr(env, "observation_space", None)):
            return answer, {}
        return answer[0], {} if answer[1] is None else answer[1]

    def step(self, action: object) -> Any:
        self.ported_steps += 1
        answer = self.inner.step(action)
        if not isinstance(answer, tuple | list):
            return answer
        if len(answer) == 4:
            limit = self.ported_limit or limit_of(self.inner)
            return *answer[:2], *_ends(answer[2], answer[3], self.ported_steps == limit)
        if len(answer) == 6:
            return *answer[:2], *answer[3:5], _with_cost(answer[5], answer[2])
        if len(answer) == 5:
            # It is of the new form, so later steps go straight to it.
            vars(self)["step"] = self.inner.step
        return answer


def _with_cost(info: object, cost: object) -> object:
    """Safety-Gymnasium's step gives a cost after the reward, and a team's one for each agent."""
    if not isinstance(info, Mapping | None):
        return info
    info = dict(info or {})
    if isinstance(cost, Mapping):
        return info | {agent: _with_cost(info.get(agent), own) for agent, own in cost.items()}
    return info | {"cost": cost}


def _ported(env: object, limit: int | None, methods: Collection[str]) -> Ported:
    return Ported(env, limit, methods)


def limit_of(env: object) -> int | None:
    return getattr(getattr(env, "spec", None), "max_episode_steps", None)


def seed_parameter(env: Any) -> Literal["named", "any"] | None:
    """Say how its reset takes a seed. "any" is by **kwargs, where it may well be ignored."""
    parameters = inspect.signature(env.reset).parameters
    if "seed" in parameters:
        return "named"
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return None
    is_wrapper = getattr(env, "unwrapped", env) is not env and hasattr(env, "env")
    return seed_parameter(env.env) if is_wrapper and hasattr(env.env, "reset") else "any"


def _seed(env: object, seed: int) -> None:
    base = getattr(env, "unwrapped", env)
    method = getattr(base, "seed", None)
    if callable(method):
        method = outer if callable(outer := getattr(env, "seed", None)) else method
    elif callable(hidden := getattr(type(base), "seed", None)):
        # `self.seed = seed` has put a number in the method's place.
        method = functools.partial(hidden, base)
    if callable(method) and inspect.signature(method).parameters:
        method(seed)
    elif isinstance(generator := getattr(base, "np_random", None), np.random.RandomState):
        generator.seed(seed)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state


def _is_pair(answer: object, space: object) -> bool:
    """Return True for (observation, info), which an observation of two parts can resemble."""
    if not (isinstance(answer, tuple | list) and len(answer) == 2):
        return False
    last, parts = answer[1], getattr(space, "spaces", space)
    second = parts[1] if isinstance(parts, tuple | list) and len(parts) == 2 else None
    inside = getattr(second, "spaces", None)
    if isinstance(last, Mapping):
        return not (isinstance(inside, Mapping) and inside.keys() <= last.keys())
    # A team may have an info for each agent.
    is_infos = isinstance(last, tuple | list) and all(isinstance(x, Mapping) for x in last)
    return last is None or (is_infos and bool(last) and not isinstance(inside, tuple | list))


def _ends(done: Any, info: Any, at_limit: bool) -> tuple[Any, Any, Any]:
    """Split `done` into terminated, truncated and info. A team may have one for each agent."""
    info = {} if info is None else info
    if isinstance(done, Mapping):
        ends = {x: _ends(flag, info.get(x), at_limit) for x, flag in done.items()}
        return {x: end[0] for x, end in ends.items()}, {x: end[1] for x, end in ends.items()}, info
    if np.size(done) > 1:
        infos = info if isinstance(info, list | tuple) else [info]
        done = np.array(done, bool)
        cut = done & np.array([each.get(TIMED_OUT, at_limit) for each in infos], bool)
        return done & ~cut, cut, info
    if isinstance(info, list | tuple) and len(info) > 1:
        return *_ends(done, info[0], at_limit)[:2], info
    info = info[0] if isinstance(info, list) and info else info
    done, info = bool(np.all(done)), dict(info) if isinstance(info, Mapping) else {}
    if isinstance(status := info.get("status"), str) and status in SOCCER_STATUSES:
        info["goal"], at_limit = status == "GOAL", status == "OUT_OF_TIME"
    timed_out = bool(done and info.pop(TIMED_OUT, at_limit))
    return done and not timed_out, timed_out, info


def is_wrapper(env: object) -> bool:
    kinds = ("Wrapper", "VectorWrapper")
    return any(kind.__name__ in kinds for kind in env.__class__.__mro__) and hasattr(env, "env")


def port_under_wrappers(env: Any, limit: int | None) -> None:
    """Gymnasium's wrappers, and gym's from 0.26, need the new forms from what they wrap.

    A user's own method is left with what it was written for.
    """
    limit, needed = limit or limit_of(env), set[str]()
    while is_wrapper(env):
        forms = {name: _form(env, name) for name in METHODS}
        needed = {x for x in METHODS if forms[x] == "new" or (forms[x] == "any" and x in needed)}
        inner = env.env.inner if type(env.env) is Ported else env.env
        if unknown := [name for name in needed if _form(inner, name) is None]:
            env.env = Ported(inner, limit, unknown)
        env = inner


def _form(env: object, name: str) -> Literal["new", "any"] | None:
    """Say which form a library's method works in, or return None for anyone else's method."""
    method = getattr(env, name)
    library = str(getattr(method, "__module__", "")).partition(".")[0]
    if library in PASSING and method.__qualname__.startswith(PASSING[library]):
        return "any"
    if library == "gym":
        return "new" if getattr(sys.modules["gym"], "__version__", "") >= "0.26" else "any"
    return "new" if library in ("gymnasium", "rollick") else None
