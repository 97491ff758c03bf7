"""This module holds dense layers and the multi-layer perceptron."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick import runtime

Activation = Literal["relu", "tanh", "elu", "leaky-relu", "silu", "gelu"]
Initialisation = Literal["fan-in", "orthogonal", "kaiming", "glorot"]

# The widest input or output for which transposing it repays the copy.
SMALL = 64
NARROW = 16  # outputs, below which a wide layer's gradient is quick as it is

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "elu": jax.nn.elu,
    "leaky-relu": jax.nn.leaky_relu,
    "silu": jax.nn.silu,
    "gelu": jax.nn.gelu,
}


@dataclass(frozen=True)
class Architecture:
    """An architecture is the settings that describe one network."""

    hidden: tuple[int, ...]
    activation: Activation
    initialisation: Initialisation
    layer_norm: bool
    memory: Literal["gru", "lstm", "borrowed"] | None = None  # these three are for its torso
    memory_size: int = 0
    network: Callable[..., eqx.Module] | None = None
    item_size: int = 64  # these two for its lists
    message_rounds: int = 2
    input_bins: int = 0  # this for its numbers
    motion_gain: float = 0.0  # and this for its images

    @property
    def carried(self) -> int:
        """An LSTM carries its output, and then its cell."""
        return self.memory_size * (2 if self.memory == "lstm" else 1)


class ItemFeatures(NamedTuple):
    """These features come with those of each item of the list that an action points at."""

    summary: Float[Array, "*batch feature"]
    items: Float[Array, "*batch item unit"]


class Dense(eqx.Module):
    weight: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]

    @staticmethod
    def create(
        inputs: int, outputs: int, initialisation: Initialisation, key: Array, gain: float = 1.0
    ) -> "Dense":
        if initialisation == "fan-in":
            # Random biases too: with few inputs, zero ones would put every kink at the origin.
            both = jax.random.uniform(key, (inputs + 1, outputs), minval=-1, maxval=1)
            both *= gain / inputs**0.5
            return Dense(both[:-1], both[-1])
        draw = {
            "orthogonal": jax.nn.initializers.orthogonal(2**0.5),
            "kaiming": jax.nn.initializers.he_normal(),
            "glorot": jax.nn.initializers.glorot_uniform(),
        }[initialisation]
        return Dense(gain * draw(key, (inputs, outputs)), jnp.zeros(outputs, jnp.float32))

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        inputs, outputs = self.weight.shape
        is_small = outputs <= SMALL and (inputs <= SMALL or outputs >= NARROW)
        product = _small_product if is_small and runtime.device().platform == "cpu" else jnp.matmul
        return product(x, self.weight) + self.bias


@jax.custom_jvp
def _small_product(x: Array, weight: Array) -> Array:
    return x @ weight


@_small_product.defjvp
def _change_in_product(
    inputs: tuple[Array, Array], changes: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Apply the product rule so that the weight's gradient is a plain product too.

    XLA would fold the transpose into it, and on a CPU its quick kernels would then not apply.
    """
    (x, weight), (x_change, weight_change) = inputs, changes
    apart = jax.lax.optimization_barrier
    if len(weight) <= SMALL:
        change = jnp.tensordot(apart(jnp.moveaxis(x, -1, 0)), weight_change, (0, 0))
    else:
        change = jnp.moveaxis(apart(jnp.tensordot(apart(weight_change.T), x, (1, -1))), 0, -1)
    return x @ weight, x_change @ weight + change


class LayerNorm(eqx.Module):
    scale: Float[Array, " units"]
    shift: Float[Array, " units"]

    @staticmethod
    def create(units: int) -> "LayerNorm":
        return LayerNorm(jnp.ones(units, jnp.float32), jnp.zeros(units, jnp.float32))

    def __call__(self, x: Float[Array, "*batch units"]) -> Float[Array, "*batch units"]:
        centred = x - x.mean(-1, keepdims=True)
        variance = (centred**2).mean(-1, keepdims=True)
        return centred * jax.lax.rsqrt(variance + 1e-5) * self.scale + self.shift


class MLP(eqx.Module):
    layers: tuple[Dense, ...]
    norms: tuple[LayerNorm, ...]  # one for each hidden layer, or none
    activation: Activation = eqx.field(static=True)

    @staticmethod
    def create(
        inputs: int, outputs: int, architecture: Architecture, key: Array, output_gain: float = 1.0
    ) -> "MLP":
        """A small `output_gain` starts the outputs near zero."""
        shapes = list(itertools.pairwise((inputs, *architecture.hidden, outputs)))
        gains = [1.0] * len(architecture.hidden) + [output_gain]
        layers = (
            Dense.create(*shape, architecture.initialisation, key, gain)
            for shape, gain, key in zip(
                shapes, gains, jax.random.split(key, len(gains)), strict=True
            )
        )
        norms = map(LayerNorm.create, architecture.hidden if architecture.layer_norm else ())
        return MLP(tuple(layers), tuple(norms), architecture.activation)

    def __call__(
        self, x: Float[Array, "*batch inputs"] | ItemFeatures
    ) -> Float[Array, "*batch outputs"]:
        x = x.summary if isinstance(x, ItemFeatures) else x
        for layer, norm in itertools.zip_longest(self.layers[:-1], self.norms):
            x = ACTIVATIONS[self.activation](norm(layer(x)) if norm else layer(x))
        return self.layers[-1](x)
