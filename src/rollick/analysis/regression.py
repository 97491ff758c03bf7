"""Predicting some columns from others: by a linear fit and a network, and by nearest neighbours."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy  # which loads each of its parts at first use
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from rollick.maths.keys import draw_words, key_from
from rollick.networks.layers import MLP, Architecture

LAYERS = Architecture((64, 64), "relu", "fan-in", layer_norm=False)
BATCH, RATE, WEIGHT_DECAY = 128, 1e-2, 0.01
BRIEF = 8  # times fewer updates
RARE_LOGIT = -4  # where the logit of an event starts
ROWS_PER_INPUT = 4  # below which a linear fit would mostly follow the noise
SAME = 1e-3  # a distance that is only rounding

Layers = list[tuple[np.ndarray, np.ndarray]]  # each one's weights and biases


def fit_linear(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the least-squares weights, whose last row is the intercept."""
    count, width = inputs.shape
    weights = np.zeros((width + 1, targets.shape[1]))
    if count > ROWS_PER_INPUT * width:
        padded = np.c_[inputs, np.ones(count)]
        moments = padded.T @ padded + 1e-7 * count * np.eye(width + 1)
        weights = np.linalg.solve(moments, padded.T @ targets)
    elif count:
        weights[-1] = targets.mean(0, dtype=float)
    return weights.astype(np.float32)


def apply_linear(weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    return inputs @ weights[:-1] + weights[-1]


class Examples(NamedTuple):
    """The targets are amounts, except for the last, which is 1 where an event happened."""

    inputs: np.ndarray
    targets: np.ndarray
    known: np.ndarray  # for each target
    importance: np.ndarray  # of each column of targets


@dataclass(frozen=True)
class Regression:
    """A linear fit, which carries on past the data, and two networks for what that leaves.

    Long training suits a target that is exact, and overfits one that is noisy. So one network
    trains briefly, and each target takes the blend of the two that does best on other examples.
    """

    linear: np.ndarray
    networks: list[Layers]
    blend: np.ndarray  # [network, target]

    @staticmethod
    def fit(
        examples: Examples, held_out: Examples, updates: int, random: np.random.Generator
    ) -> "Regression":
        inputs, targets, known = examples.inputs, examples.targets, examples.known
        linear = np.zeros((inputs.shape[1] + 1, targets.shape[1]), np.float32)
        patterns = [column.tobytes() for column in known.T[:-1]]
        for pattern in dict.fromkeys(patterns):
            columns = [place for place, own in enumerate(patterns) if own == pattern]
            rows = known[:, columns[0]]
            linear[:, columns] = fit_linear(inputs[rows], targets[rows][:, columns])
        left = (targets - apply_linear(linear, inputs)) * known
        scale = np.sqrt((left**2).sum(0) / known.sum(0).clip(1)).astype(np.float32)
        scale[-1] = 1
        scaled = examples._replace(targets=left / np.where(scale > 0, scale, 1))
        networks = [_train(scaled, count, random) for count in (updates // BRIEF + 1, updates)]

        outputs = np.stack([_apply(x, held_out.inputs) * scale for x in networks], dtype=float)
        left = held_out.targets - apply_linear(linear, held_out.inputs)
        blend = np.zeros((len(networks), len(scale)), np.float32)
        for target, rows in enumerate(held_out.known.T[:-1]):
            if rows.any():
                shares = scipy.optimize.nnls(outputs[:, rows, target].T, left[rows, target])[0]
                blend[:, target] = shares / max(shares.sum(), 1)
        blend[-1, -1] = 1
        return Regression(linear, networks, blend * scale)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return the amounts, and last the event's logit less `RARE_LOGIT`."""
        parts = zip(self.networks, self.blend, strict=True)
        return apply_linear(self.linear, inputs) + sum(_apply(x, inputs) * by for x, by in parts)


def _apply(layers: Layers, x: np.ndarray) -> np.ndarray:
    # In NumPy, since a simulation's batch shrinks as episodes end, and JAX compiles each size.
    for weight, bias in layers[:-1]:
        x = np.maximum(x @ weight + bias, 0)
    weight, bias = layers[-1]
    return x @ weight + bias


def _train(examples: Examples, updates: int, random: np.random.Generator) -> Layers:
    # Padding lets halves of unequal size share their compiled code.
    count = len(examples.inputs)
    rows = np.arange(max(2**14, 2 ** (count - 1).bit_length())) % count
    tables = [x[rows] for x in (examples.inputs, examples.targets, examples.known)]
    padded = [x.astype(np.float32) for x in (*tables, examples.importance)]
    key = key_from(draw_words(random))
    mlp = _descend(*padded, count, updates, key)
    return [(np.array(layer.weight), np.array(layer.bias)) for layer in mlp.layers]


@jax.jit
def _descend(
    inputs: Array,
    targets: Array,
    known: Array,
    importance: Array,
    count: int,
    updates: int,
    key: Array,
) -> MLP:
    first, as_mlp = ravel_pytree(MLP.create(inputs.shape[1], targets.shape[1], LAYERS, key))
    optimiser = optax.adamw(lambda done: RATE * (1 - done / updates), weight_decay=WEIGHT_DECAY)

    def loss(weights: Array, rows: Array) -> Array:
        outputs, wanted, counted = as_mlp(weights)(inputs[rows]), targets[rows], known[rows]
        errors = ((outputs - wanted) ** 2 * counted)[:, :-1].mean(0)
        surprise = optax.sigmoid_binary_cross_entropy(outputs[:, -1] + RARE_LOGIT, wanted[:, -1])
        # The logarithm is a Gaussian's likelihood, so noisy targets do not drown exact ones.
        amounts = 0.1 * jnp.log(errors + 1e-3)
        return importance @ jnp.append(amounts, (surprise * counted[:, -1]).mean())

    def update(number: Array, carry: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
        weights, state = carry
        rows = jax.random.randint(jax.random.fold_in(key, number), (BATCH,), 0, count)
        change, state = optimiser.update(jax.grad(loss)(weights, rows), state, weights)
        return weights + change, state

    return as_mlp(jax.lax.fori_loop(0, updates, update, (first, optimiser.init(first)))[0])


class Neighbours:
    """Finds the points that are nearest to others. Equal points are all as likely to be found."""

    def __init__(
        self,
        points: np.ndarray,
        count: int,
        prefer_equal: bool = False,
        luck: np.ndarray | None = None,
    ) -> None:
        """`count` is how many make a neighbourhood, unless equal ones are preferred and found.

        A neighbourhood is drawn from in the order of its points' `luck`. So one draw finds points
        of like luck in two different neighbourhoods.
        """
        distinct, kinds, self.sizes = np.unique(
            points, axis=0, return_inverse=True, return_counts=True
        )
        luck = np.zeros(len(points)) if luck is None else luck
        self.order = np.lexsort((luck, kinds.ravel()))
        self.luck = np.bincount(kinds.ravel(), luck) / self.sizes
        self.firsts = np.cumsum(self.sizes) - self.sizes
        self.tree = scipy.spatial.KDTree(distinct)
        self.count = min(count, len(points) // 4 + 1)
        # Where most points recur, an exact match is better than any neighbour.
        self.is_tabular = prefer_equal and len(distinct) < len(points) / 2

    def draw(
        self, points: np.ndarray, draws: np.ndarray, size: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `size` neighbours of each point, by its uniform draw, and the least distance."""
        ranks = np.arange(1, min(self.count, len(self.sizes)) + 1)
        distances, found = self.tree.query(points, ranks, eps=1)
        sizes = self.sizes[found]
        is_near = sizes.cumsum(1) - sizes < self.count
        if self.is_tabular:
            is_near = np.where(distances[:, :1] < SAME, distances < SAME, is_near)
        # The neighbourhoods are laid end to end, and each is sampled at even intervals.
        order = np.argsort(self.luck[found], kind="stable")
        found, sizes = (np.take_along_axis(x, order, 1) for x in (found, sizes * is_near))
        ends, totals = sizes.cumsum(), sizes.sum(1, keepdims=True)
        shares = (np.arange(size) + draws[:, None]) / size
        places = totals.cumsum(0) - totals + (shares * totals).astype(int)
        kinds = np.searchsorted(ends, places, side="right")
        offsets = places - (ends - sizes.ravel())[kinds]
        return self.order[self.firsts[found.ravel()[kinds]] + offsets], distances[:, 0]


def principal_axes(points: np.ndarray, count: int = 10) -> np.ndarray:
    """Return the directions of most variance. A tree is slow to search in more dimensions."""
    sample = points[:4096] - points[:4096].mean(0)
    return np.linalg.eigh(sample.T @ sample)[1][:, -count:]
