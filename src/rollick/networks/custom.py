"""A user's own Equinox network can be the encoder of a torso.

It runs in training mode exactly when a gradient is taken through it, and in inference mode when it
acts or gives a target. Its running statistics are arrays of the model, so that targets follow them
and files hold them. Their change comes back where a gradient would, and `Trainable` applies it.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from rollick.core import Observation, Spec
from rollick.errors import Refused
from rollick.maths.keys import key_from
from rollick.networks.optimiser import Statistics

Arrays = tuple[Array, ...]
Residuals = tuple[Callable[[Array], tuple[Arrays]], Statistics]  # the pull-back, and the change
FORM = "network(shape, key) must give an Equinox module that turns one observation into one vector"


@dataclass(frozen=True)
class NetworkCode:
    """This is a network's code, and what it is shown: any vector, and then each image."""

    network: Callable[..., eqx.Module]
    shapes: tuple[tuple[int, ...], ...]  # an image has its channels first, as Equinox expects
    brightest: tuple[float, ...]

    def build(self, key: Array) -> tuple[PyTree, PyTree, PyTree]:
        """Return the weights, the other arrays, and the rest."""
        shape = self.shapes[0] if len(self.shapes) == 1 else self.shapes
        module, state = eqx.nn.make_with_state(self.network)(shape, key)
        weights, others = eqx.partition(module, eqx.is_inexact_array)
        return weights, *eqx.partition((others, state), eqx.is_array)

    @functools.cached_property
    def forms(self) -> tuple[PyTree, PyTree, PyTree]:
        return eqx.filter_eval_shape(lambda: self.build(key_from()))

    def run(
        self, weights: Arrays, statistics: Statistics, inputs: Arrays, training: bool
    ) -> tuple[Array, Arrays]:
        """Return the features of a batch, and the statistics after it."""
        arrays = zip(statistics.values, jax.tree.leaves(self.forms[1]), strict=True)
        arrays_back = [
            (x if form.dtype.kind == "f" else x.round()).astype(form.dtype) for x, form in arrays
        ]
        others, state = eqx.combine(_unflatten(self.forms[1], arrays_back), self.forms[2])
        module = eqx.nn.inference_mode(
            eqx.combine(_unflatten(self.forms[0], weights), others), not training
        )
        takes_key = "key" in inspect.signature(module.__call__).parameters

        def one(parts: Arrays, key: Array | None) -> tuple[Array, eqx.nn.State]:
            x, options = parts[0] if len(parts) == 1 else parts, {"key": key} if takes_key else {}
            return (
                module(x, state, **options)
                if jax.tree.leaves(state)
                else (module(x, **options), state)
            )

        seed = key_from(jnp.stack([statistics.calls.astype(jnp.uint32), jnp.uint32(0)]))
        keys = jax.random.split(seed, len(inputs[0])) if training else None
        features, state = jax.vmap(one, out_axes=(0, None), axis_name="batch")(inputs, keys)
        return features, _floats(eqx.filter((others, state), eqx.is_array))


def _unflatten(form: PyTree, leaves: Sequence[Array]) -> PyTree:
    return jax.tree.unflatten(jax.tree.structure(form), leaves)


def _floats(tree: PyTree) -> Arrays:
    return tuple(jnp.asarray(leaf, jnp.float32) for leaf in jax.tree.leaves(tree))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _features(
    recipe: NetworkCode, weights: Arrays, statistics: Statistics, inputs: Arrays
) -> Array:
    return recipe.run(weights, statistics, inputs, training=False)[0]


def _in_training(
    recipe: NetworkCode, weights: Arrays, statistics: Statistics, inputs: Arrays
) -> tuple[Array, Residuals]:
    run = functools.partial(recipe.run, statistics=statistics, inputs=inputs, training=True)
    features, pull_back, later = jax.vjp(run, weights, has_aux=True)
    change = jax.tree.map(jnp.subtract, later, statistics.values)
    return features, (pull_back, Statistics(change, jnp.ones_like(statistics.calls)))


def _backwards(
    recipe: NetworkCode, residuals: Residuals, gradient: Array
) -> tuple[Arrays, Statistics, None]:
    pull_back, change = residuals
    return *pull_back(gradient), change, None


_features.defvjp(_in_training, _backwards)


class Custom(eqx.Module):
    weights: tuple[Array, ...]
    statistics: Statistics
    recipe: NetworkCode = eqx.field(static=True)

    @staticmethod
    def create(network: Callable[..., eqx.Module], spec: Spec, key: Array) -> tuple["Custom", int]:
        """Return the encoder and its number of features."""
        images = [(picture.shape[2], *picture.shape[:2]) for picture in spec.pictures]
        shapes = ((spec.vector,), *images) if spec.vector else (*images,)
        recipe = NetworkCode(network, shapes, tuple(picture.brightest for picture in spec.pictures))
        given = f"Shown {' and '.join(map(str, shapes))}, the network"
        try:
            weights, others, _ = recipe.build(key)
            statistics = Statistics.starting(_floats(others), jax.random.fold_in(key, 1))
            custom = Custom(_floats(weights), statistics, recipe)
            inputs = tuple(jnp.zeros((2, *shape)) for shape in shapes)
            out = eqx.filter_eval_shape(recipe.run, custom.weights, statistics, inputs, True)[0]
        except Exception as error:
            raise Refused(f"{given} raised {type(error).__name__}: {error}\n{FORM}.") from error
        is_array = isinstance(out, jax.ShapeDtypeStruct)
        if not is_array or out.ndim != 2:
            gave = f"the shape {out.shape[1:]}" if is_array else f"a {type(out).__name__}"
            raise Refused(f"{given} gives {gave}, where a torso gives (features,). {FORM}.")
        return custom, out.shape[1]

    def check_fits(self) -> None:
        """Refuse code that would not have made these arrays. A team's have a member axis more."""
        saved = [
            x.shape[self.statistics.calls.ndim :] for x in (*self.weights, *self.statistics.values)
        ]
        if saved != (made := [x.shape for x in jax.tree.leaves(self.recipe.forms[:2])]):
            raise Refused(
                f"The policy's network has arrays of shapes {saved}, but the one given has {made}. "
                "Give the network that it was trained with."
            )

    def __call__(self, observation: Observation) -> Array:
        pairs = zip(observation.images, self.recipe.brightest, strict=True)
        images = [jnp.moveaxis(x.astype(jnp.float32), -1, -3) / most for x, most in pairs]
        parts = images if observation.vector is None else [observation.vector, *images]
        batch = parts[0].shape[: -len(self.recipe.shapes[0])]
        inputs = tuple(
            x.reshape(-1, *form) for x, form in zip(parts, self.recipe.shapes, strict=True)
        )
        return _features(self.recipe, self.weights, self.statistics, inputs).reshape(*batch, -1)
