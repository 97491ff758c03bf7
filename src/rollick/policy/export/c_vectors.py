"""Test vectors are a short episode of made-up observations, with the actions that JAX gives."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from rollick.core import MASK
from rollick.errors import Refused
from rollick.policy.export.function import PolicyFunction, Status, decode_action
from rollick.policy.export.inputs import name_for
from rollick.policy.graph import Arrays

FEWEST_STEPS, MOST_STEPS = 3, 16
MOST_NUMBERS = 1024  # in all the observations, unless that leaves too few steps
REFUSED_STEP = 1  # its observation holds NaN, so it has to leave the action and the state alone
TOLERANCE = 1e-4  # of an action's range
TRIES = 8


class Vectors(NamedTuple):
    observations: np.ndarray  # [step, number]
    actions: np.ndarray  # [step, number]
    tolerances: np.ndarray  # [number]


def make_vectors(
    function: PolicyFunction, act: Callable[[Arrays], Arrays], state_size: int
) -> Vectors:
    """Play an episode through `act`, which takes and gives flat arrays as the C does."""
    random, act, tolerances = np.random.default_rng(0), jax.jit(act), _find_tolerances(function)
    state, observations, actions = np.zeros(state_size, np.float32), [], []
    size = len(_draw(function, random)[0])
    for _ in range(np.clip(MOST_NUMBERS // size, FEWEST_STEPS, MOST_STEPS) - 1):
        for _ in range(TRIES):
            drawn = _draw(function, random)
            own, *near = jax.device_get([act({"observation": x, "state": state}) for x in drawn])
            # Near a tie between two options, a device's rounding could rightly choose the other.
            if all((abs(x["action"] - own["action"]) <= 100 * tolerances).all() for x in near):
                break
        if own["status"] != Status.OK:
            raise Refused(
                "This policy gives NaN for ordinary observations, so it has no actions to export. "
                "Its training may have diverged."
            )
        state = own.get("next_state", state)
        observations.append(drawn[0])
        actions.append(own["action"])
    observations.insert(REFUSED_STEP, np.full(size, np.nan, np.float32))
    actions.insert(REFUSED_STEP, actions[REFUSED_STEP - 1])
    return Vectors(np.array(observations), np.array(actions), tolerances)


def _find_tolerances(function: PolicyFunction) -> np.ndarray:
    decode, columns = jax.jit(partial(decode_action, function.codec)), function.encoded
    ends = (decode(np.full(columns.shape, end, columns.dtype)) for end in (-1, 1))
    low, high = (np.hstack([np.ravel(x[n]) for n in function.actions], dtype=float) for x in ends)
    # A narrow range far from zero has few floats in it.
    return TOLERANCE * abs(high - low) + 2 * np.spacing(np.float32(abs(low) + abs(high)))


def _draw(function: PolicyFunction, random: np.random.Generator) -> np.ndarray:
    """Draw a flat observation like those of training, and two more that are very near it."""
    usual, drawn, parts = _find_usual(function), dict[str, np.ndarray](), []
    for name, form in function.inputs.items():
        if name == "state":
            continue
        if form.span or MASK in name.split("."):
            start, stop = form.span or (0, 2)
            stop = max(int(drawn[stop]), 1) if isinstance(stop, str) else stop
            # A graph with no nodes could have no edges.
            start = 1 if name.split(".")[0] == "length" else start
            drawn[name] = random.integers(start, stop, form.shape)
            parts.append(np.tile(drawn[name].ravel(), (3, 1)))
        else:
            mean, spread = usual.get(name, (0, 1))
            values, nudge = random.normal(size=(2, np.prod(form.shape, dtype=int)))
            parts.append(mean + spread * (values + np.outer([0, 1e-3, -1e-3], nudge)))
    return np.hstack(parts).astype(np.float32)


def _find_usual(function: PolicyFunction) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return the mean and the deviation of each input that is normalised."""
    moments, leaves = function.moments, function.codec.observations.leaves
    if moments is None:
        return {}
    ends = np.cumsum([leaf.width for leaf in leaves])[:-1]
    means, variances = (np.split(np.asarray(x), ends) for x in (moments.mean, moments.variance))
    return {
        name_for("observation", leaf.path): (mean, np.sqrt(variance))
        for leaf, mean, variance in zip(leaves, means, variances, strict=True)
        if leaf.width
    }
