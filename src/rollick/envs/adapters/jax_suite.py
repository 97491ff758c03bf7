"""What the adapters of suites written in JAX have in common."""

import functools
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from gymnasium import spaces
from PIL import ImageColor

from rollick.envs.adapters.base import Adapter
from rollick.errors import Refused, nearest
from rollick.tasks import canvas

COLOURS = canvas.BLUE, canvas.RED, canvas.YELLOW, canvas.GREEN, canvas.INK, canvas.GREY
SIDE = 320  # of a picture, in pixels


class JaxSuiteAdapter(Adapter):
    """Its names are `suite/id`, and `converted` turns what `make` gives into a `JaxEnv`."""

    @staticmethod
    def ids() -> Iterable[str]:
        raise NotImplementedError

    @staticmethod
    def make(name: str, /, **arguments: Any) -> Any:
        raise NotImplementedError

    @classmethod
    def find(cls, name: str) -> Any:
        return functools.partial(cls.make, known_id(name, cls.ids()))


def known_id(name: str, ids: Iterable[str]) -> str:
    """The part after `suite/`, as the suite spells it."""
    suite, _, wanted = name.partition("/")
    known = {each.lower(): each for each in sorted(ids, key=lambda each: each == wanted)}
    if wanted.lower() not in known:
        hint = nearest(wanted, known.values()) or f" It has: {', '.join(sorted(known.values()))}."
        raise Refused(f"{suite} has no environment {wanted}.{hint}")
    return known[wanted.lower()]


def refuse_wrapper(env: Any) -> Refused:
    return Refused(
        f"{type(env).__name__} is a wrapper, behind which an episode's last observation and the "
        "cause of its end are lost. Give the environment inside it: rollick resets, batches, "
        "flattens and logs by itself."
    )


def given_longer(env: Any, limit: str) -> Any:
    """A copy whose time limit is one step later.

    Most suites report a time limit as a termination. It was one only if this copy ends there too.
    The two steps share all their other arithmetic, which XLA does once.
    """
    twin = object.__new__(type(env))
    vars(twin).update(vars(env))
    if vars(env).get(limit) is not None:
        setattr(twin, limit, getattr(env, limit) + 1)
    if "_env" in vars(env):
        twin._env = given_longer(env._env, limit)
    return twin


def box_of(array: Any, declared: Any = None) -> spaces.Box:
    """By what is really observed, since declared shapes and types are often not that."""
    low, high = getattr(declared, "low", -np.inf), getattr(declared, "high", np.inf)
    if getattr(declared, "shape", None) is None or tuple(declared.shape) != array.shape:
        low, high = -np.inf, np.inf
    low, high = (np.broadcast_to(np.float32(x), array.shape) for x in (low, high))
    return spaces.Box(low, high, dtype=np.float32)


def action_space_of(space: Any) -> spaces.Space:
    """From one of gymnax's or JaxMARL's."""
    match type(space).__name__:
        case "Discrete":
            return spaces.Discrete(int(space.n))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(np.asarray(space.num_categories))
        case "Box":
            return box_of(np.empty(space.shape), space)
        case "Tuple":
            return spaces.Tuple(map(action_space_of, space.spaces))
        case "Dict":
            return spaces.Dict({key: action_space_of(x) for key, x in space.spaces.items()})
    raise Refused(f"Its action space is a {type(space).__name__}, which rollick cannot read.")


def scalars_of(info: Any, *unwanted: str) -> dict[str, Any]:
    is_scalar = {name: x for name, x in dict(info or {}).items() if getattr(x, "shape", 0) == ()}
    return {name: x for name, x in is_scalar.items() if name not in unwanted}


def picture_of(observation: Any) -> np.ndarray:
    """For a task that draws nothing itself: a grid with a colour for each channel, or else bars."""
    largest = np.asarray(max(jax.tree.leaves(observation), key=np.size), np.float32)
    if largest.ndim in (2, 3):
        grid = np.atleast_3d(largest) != 0
        palette = np.array([ImageColor.getrgb(x) for x in (canvas.PAPER, *COLOURS)], np.uint8)
        cells = np.where(grid.any(-1), 1 + grid.argmax(-1) % len(COLOURS), 0)
        scale = 2 * max(SIDE // max(cells.shape) // 2, 1)
        return palette[cells].repeat(scale, 0).repeat(scale, 1)
    heights, drawing = np.tanh(largest.ravel()), canvas.Canvas((0, 3), (-1, 1), SIDE)
    edges = np.linspace(0, 3, len(heights) + 1)
    for left, right, height in zip(edges, edges[1:], heights, strict=False):
        drawing.box((left, right), (0, height), canvas.BLUE)
    return drawing.array()


def pixels_of(figure: Any) -> np.ndarray:
    """Of a Matplotlib figure."""
    figure.canvas.draw()
    return np.array(figure.canvas.buffer_rgba())[..., :3]
