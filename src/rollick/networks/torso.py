"""The torso turns an observation into one vector of features, which every head then reads."""

import itertools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rollick import runtime
from rollick.core import ImageSpec, Observation, Spec
from rollick.errors import Refused
from rollick.maths.images import frame_differences
from rollick.maths.sharding import in_halves
from rollick.networks.custom import Custom
from rollick.networks.image_plans import CONVOLUTIONS
from rollick.networks.layers import Architecture, Dense, ItemFeatures, LayerNorm
from rollick.networks.lists import ListEncoder
from rollick.networks.recurrent import Borrowed, Memory, at_steps


class Convolution(eqx.Module):
    """This convolution is square and unpadded, and its stride divides its kernel."""

    filters: Dense  # rows in the order height, width, channel
    kernel: int = eqx.field(static=True)
    stride: int = eqx.field(static=True)

    def __call__(
        self, x: Float[Array, "batch height width channel"]
    ) -> Float[Array, "batch new_height new_width filter"]:
        if runtime.device().platform == "cpu":
            return self.by_products(x)
        return self.natively(x)

    def after(self, mixing: np.ndarray) -> "Convolution":
        """Convolve `x @ mixing`. Mixing the filters costs far less than mixing each pixel."""
        weight, bias = self.filters.weight, self.filters.bias
        mixed = mixing @ weight.reshape(self.kernel**2, len(mixing), -1)
        return Convolution(Dense(mixed.reshape(weight.shape), bias), self.kernel, self.stride)

    def natively(self, x: Array) -> Array:
        kernels = self.filters.weight.reshape(self.kernel, self.kernel, x.shape[-1], -1)
        strides, layout = (self.stride, self.stride), ("NHWC", "HWIO", "NHWC")
        out = jax.lax.conv_general_dilated(x, kernels, strides, "VALID", dimension_numbers=layout)
        return out + self.filters.bias

    def by_products(self, x: Array) -> Array:
        """Convolve by matrix products. Inside a loop, XLA's CPU convolution is ten times slower.

        Folding each stride-by-stride cell into the channels leaves a stride of 1 and a small
        kernel. One product gives a part for each position in it, and those are shifted into place.
        Where the shifts would throw much of it away, the patches are copied out first instead.
        """
        stride, reach = self.stride, self.kernel // self.stride
        batch, rows, columns = x.shape[0], x.shape[1] // stride, x.shape[2] // stride
        cells = x[:, : rows * stride, : columns * stride].reshape(batch, rows, stride, columns, -1)
        cells = cells.transpose(0, 1, 3, 2, 4).reshape(batch, rows, columns, -1)
        weight = self.filters.weight.reshape(reach, stride, reach, -1, len(self.filters.bias))
        positions = list(itertools.product(range(reach), repeat=2))

        def shifted(x: Array, down: int, across: int) -> Array:
            return x[:, down : down + rows - reach + 1, across : across + columns - reach + 1]

        def times(x: Array, weight: Array) -> Array:
            product = x.reshape(-1, x.shape[-1]) @ weight.reshape(x.shape[-1], -1)
            return product.reshape(*x.shape[:-1], -1)

        if stride == 1:
            patches = jnp.concatenate([shifted(cells, *at) for at in positions], -1)
            return times(patches, weight) + self.filters.bias
        parts = jnp.split(times(cells, weight.transpose(1, 3, 0, 2, 4)), len(positions), -1)
        placed = (shifted(part, *at) for part, at in zip(parts, positions, strict=True))
        return sum(placed, self.filters.bias)


class ImageEncoder(eqx.Module):
    layers: tuple[Convolution, ...]
    norms: tuple[LayerNorm, ...]  # one for each convolution, or none
    summary: tuple[Dense, LayerNorm] | None
    brightest: float = eqx.field(static=True)
    size: int = eqx.field(static=True)
    motion: tuple[int, float] | None = eqx.field(static=True, default=None)  # frames, and the gain

    @staticmethod
    def create(
        picture: ImageSpec, architecture: Architecture, summary: int | None, key: Array
    ) -> "ImageEncoder":
        *sides, channels = picture.shape
        plan = next(plan for least, plan in CONVOLUTIONS.items() if min(sides) >= least)
        keys, layers = iter(jax.random.split(key, len(plan) + 1)), []
        for filters, kernel, stride in plan:
            dense = Dense.create(
                kernel**2 * channels, filters, architecture.initialisation, next(keys)
            )
            layers.append(Convolution(dense, kernel, stride))
            sides, channels = [(side - kernel) // stride + 1 for side in sides], filters
        norms = tuple(
            LayerNorm.create(filters) for filters, _, _ in plan if architecture.layer_norm
        )
        size = math.prod(sides) * channels
        gain = architecture.motion_gain
        motion = (picture.frames, gain) if gain and picture.frames > 1 else None
        if summary is None:
            return ImageEncoder(tuple(layers), norms, None, picture.brightest, size, motion)
        last = (
            Dense.create(size, summary, architecture.initialisation, next(keys)),
            LayerNorm.create(summary),
        )
        return ImageEncoder(tuple(layers), norms, last, picture.brightest, summary, motion)

    def __call__(self, image: Array) -> Float[Array, "*batch feature"]:
        x = in_halves(self._convolved, image.reshape(-1, *image.shape[-3:]))
        x = x.reshape(*image.shape[:-3], -1)
        # As in Yarats et al. 2021, "Improving Sample Efficiency in Model-Free RL from Images".
        return jnp.tanh(self.summary[1](self.summary[0](x))) if self.summary else x

    def _convolved(self, images: Array) -> Array:
        x = images.astype(jnp.float32) / self.brightest
        first, *rest = self.layers
        if self.motion:
            first = first.after(frame_differences(x.shape[-1], *self.motion))
        for layer, norm in itertools.zip_longest((first, *rest), self.norms):
            x = jax.nn.relu(norm(layer(x)) if norm else layer(x))
        return x


def binned(x: Float[Array, "*batch number"], bins: int) -> Float[Array, "*batch feature"]:
    """Give each standardised number as even soft steps, within 1.6 deviations of its mean.

    An MLP is slow to learn a sharp turn in a raw input, such as the hour at which a tariff changes
    (Gorishniy et al. 2022, "On Embeddings for Numerical Features in Tabular Deep Learning").
    """
    width = 3.2 / bins
    centres = width * (np.arange(bins, dtype=np.float32) - (bins - 1) / 2)
    return jnp.concatenate([jnp.tanh((x - centre) * (1.2 / width)) for centre in centres], -1)


class Torso(eqx.Module):
    """A torso joins the vector, images and lists, or runs a user's network, and may remember."""

    encoders: tuple[ImageEncoder, ...]
    size: int = eqx.field(static=True)
    custom: Custom | None = None
    memory: Memory | Borrowed | None = None
    lists: tuple[ListEncoder, ...] | None = None
    pointed: int | None = eqx.field(static=True, default=None)  # the list whose items it gives too
    bins: int | None = eqx.field(static=True, default=None)

    @staticmethod
    def create(
        spec: Spec, architecture: Architecture, key: Array, summary: int | None = None
    ) -> "Torso":
        """With a `summary`, each image is brought down to that many features in [-1, 1]."""
        encoders, custom = tuple[ImageEncoder, ...](), None
        lists = tuple(
            ListEncoder.create(spec, source, architecture, jax.random.fold_in(key, 2**20 + source))
            for source, each in enumerate(spec.lists)
            if not each.is_edges
        )
        if architecture.network and lists:
            raise Refused("A --network of your own is not shown lists. Leave it out.")
        bins = architecture.input_bins
        if architecture.network and bins:
            raise Refused("A --network of your own reads the inputs itself. Use --input-bins 0.")
        if architecture.network:
            custom, size = Custom.create(architecture.network, spec, key)
        else:
            encoders = tuple(
                ImageEncoder.create(picture, architecture, summary, jax.random.fold_in(key, index))
                for index, picture in enumerate(spec.pictures)
            )
            size = spec.vector * (1 + bins) + sum(encoder.size for encoder in encoders)
        size, pointing = size + sum(encoder.size for encoder in lists), spec.pointing
        rest = lists or None, pointing.source if pointing else None, bins or None
        if (kind := architecture.memory) is None:
            return Torso(encoders, size, custom, None, *rest)
        units, key = architecture.memory_size, jax.random.fold_in(key, 1 + len(spec.pictures))
        if kind == "borrowed":
            return Torso(encoders, size + units, custom, Borrowed(units), *rest)
        memory = Memory.create(kind, size, units, architecture.initialisation, key)
        return Torso(encoders, size + units, custom, memory, *rest)

    def encoded(self, observation: Observation) -> Array:
        if self.custom:
            return self.custom(observation)
        parts = [encode(x) for encode, x in zip(self.encoders, observation.images, strict=True)]
        if observation.vector is not None:
            parts.append(observation.vector)
            parts += [binned(observation.vector, self.bins)] if self.bins else []
        parts += [encode(observation).summary for encode in self.lists or ()]
        return jnp.concatenate(parts, -1)

    def __call__(self, observation: Observation) -> Any:
        """Return the features [..., feature], which are `ItemFeatures` if an action points."""
        features = self.encoded(observation)
        features = self.memory(features, observation.memory) if self.memory else features
        if self.pointed is None:
            return features
        # Compiling merges this with the same work above.
        items = next(x for x in self.lists or () if x.source == self.pointed)(observation).items
        if self.memory:
            flat = at_steps(jax.lax.collapse(items, -2), observation.memory)
            items = flat.reshape(*flat.shape[:-1], *items.shape[-2:])
        return ItemFeatures(features, items)

    def blank(self, num_envs: int) -> Array | None:
        """Return the carry at an episode's start, if it has memory."""
        if not isinstance(self.memory, Memory):
            return None
        return jnp.zeros((num_envs, self.memory.size * (1 + (self.memory.kind == "lstm"))))

    def remembered(self, observation: Observation) -> Array:
        """Return the carry after this observation. Compiled beside a call, it costs no more."""
        assert isinstance(self.memory, Memory)
        gates = self.memory.gates(self.encoded(observation))
        return self.memory.advanced(observation.memory.carry, gates)
