"""Reading, setting or calling an attribute of a user's environment, under whatever wraps it."""

import contextlib
import functools
import inspect
from typing import Any, Literal, NamedTuple

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rollick import importing
from rollick.envs import plain_data
from rollick.envs.isolation import Isolated
from rollick.envs.varied import Varied
from rollick.errors import Refused, nearest
from rollick.tasks import is_jax_env

# Where a wrapper, of rollick's or of any library, keeps what it wraps.
WRAPPED = "inner", "env", "parallel", "aec_env", "game"
COMPILED = (
    "A JAX environment's attributes are compiled into its functions, so a callback cannot reach "
    "them. Keep what is to change in the environment's own state."
)


class Access(NamedTuple):
    kind: Literal["get", "set", "call"]
    name: str
    # A call's arguments and keywords, or the value. As plain data, each environment gets a copy.
    given: object = None


def carry_out(access: Access, env: Any) -> object:
    """Reach the outermost wrapper that has the attribute, as Gymnasium's set_wrapper_attr does."""
    with contextlib.ExitStack() as isolated:
        layers = []
        while env is not None:
            # `isinstance` would see through a `Proxy`.
            if issubclass(type(env), Varied) and access.kind != "get":
                # A later value replaces an earlier one, but every call counts.
                key = access.name if access.kind == "set" else object()
                return env.change(functools.partial(carry_out, access), key)
            if type(env) is Isolated:
                isolated.enter_context(env.isolation.entered())
            inner = _wrapped_by(env)
            if inner is None or not type(env).__module__.startswith("rollick."):
                layers.append(env)
            env = inner
        return _carry_out_in(layers, access)


def _wrapped_by(env: object) -> object:
    held = (getattr(env, "__dict__", {}).get(name) for name in WRAPPED)
    return next((each for each in held if hasattr(each, "step")), None)


def _carry_out_in(layers: list[Any], access: Access) -> object:
    (kind, name, given), base = access, layers[-1]
    if is_jax_env(getattr(base, "task", None)):
        raise Refused(COMPILED)
    if isinstance(base, SyncVectorEnv | AsyncVectorEnv):
        return _carry_out_in_vector(base, access)
    missing = object()
    owners = (x for x in layers if inspect.getattr_static(x, name, missing) is not missing)
    owner = next(owners, base)
    if not hasattr(owner, name):
        raise _missing(name, [x for layer in layers for x in dir(layer) if x[0] != "_"])
    try:
        if kind == "set":
            setattr(owner, name, plain_data.decode(given))
            return None
        if kind == "get":
            return getattr(owner, name)
        arguments, keywords = plain_data.decode(given)
        return getattr(owner, name)(*arguments, **keywords)
    except BaseException as error:
        raise importing.blame(f"The environment's {name} raised", error) from error


def _carry_out_in_vector(env: SyncVectorEnv | AsyncVectorEnv, access: Access) -> object:
    kind, name, given = access
    if not all(env.call("has_wrapper_attr", name)):
        raise _missing(name, [])
    if kind == "set":
        env.set_attr(name, [plain_data.decode(given) for _ in range(env.num_envs)])
        return None
    if kind == "get":
        return EachOwn(env.call("get_wrapper_attr", name))
    arguments, keywords = plain_data.decode(given)
    return EachOwn(env.call(name, *arguments, **keywords))


class EachOwn(tuple[object, ...]):
    """A vector environment's answer, where it has one for each of its sub-environments."""


def _missing(name: str, known: list[str]) -> Refused:
    return Refused(
        f"A callback asked for {name}, which neither the environment nor its wrappers have."
        f"{nearest(name, known)}"
    )
