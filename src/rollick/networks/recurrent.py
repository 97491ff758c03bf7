"""A torso may remember. An observation brings its state, so no loss has to know of time."""

from typing import Literal, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.core import Observation
from rollick.networks.layers import Dense, Initialisation


class RecurrentState(eqx.Module):
    """This state is what was remembered just before each frame.

    With `steps`, the frames are [sequence, time], and the carry is computed afresh along each
    sequence. The features then come out as one flat batch of `steps` for each, after the `burn_in`.
    """

    carry: Float[Array, "*batch unit"]
    restart: Array  # [*batch] take up the carry that is given, not the one from the frame before
    ahead: Array | None = None  # [sequence, step] give the features of a frame this much later
    steps: int = eqx.field(static=True, default=0)
    burn_in: int = eqx.field(static=True, default=0)


class Remembering(Protocol):
    """This is the part of a policy that may have memory: a torso, or a team's actors."""

    def blank(self, num_envs: int) -> Array | None: ...

    def remembered(self, observation: Observation) -> Array: ...


class Memory(eqx.Module):
    """A memory is a GRU (Cho et al. 2014) or an LSTM, whose output joins its input features."""

    embedding: Dense
    from_input: Dense
    from_output: Dense
    kind: Literal["gru", "lstm"] = eqx.field(static=True)

    @staticmethod
    def create(
        kind: Literal["gru", "lstm"],
        inputs: int,
        size: int,
        initialisation: Initialisation,
        key: Array,
    ) -> "Memory":
        keys, width = jax.random.split(key, 3), (3 if kind == "gru" else 4) * size
        embedding = Dense.create(inputs, size, initialisation, keys[0])
        from_input = Dense.create(size, width, "glorot", keys[1])
        # The first gate keeps what is remembered, and starts well open (Jozefowicz et al. 2015).
        from_input = Dense(from_input.weight, from_input.bias.at[:size].set(1))
        return Memory(embedding, from_input, Dense.create(size, width, "glorot", keys[2]), kind)

    @property
    def size(self) -> int:
        return self.embedding.bias.shape[-1]

    def gates(self, features: Array) -> Array:
        return self.from_input(jax.nn.relu(self.embedding(features)))

    def advanced(self, carry: Array, gates: Array) -> Array:
        output, sigmoid = carry[..., : self.size], jax.nn.sigmoid
        if self.kind == "lstm":
            keep, write, read, new = jnp.split(gates + self.from_output(output), 4, -1)
            cell = sigmoid(keep) * carry[..., self.size :] + sigmoid(write) * jnp.tanh(new)
            return jnp.concatenate([sigmoid(read) * jnp.tanh(cell), cell], -1)
        now, past = jnp.split(gates, 3, -1), jnp.split(self.from_output(output), 3, -1)
        keep, read = sigmoid(now[0] + past[0]), sigmoid(now[1] + past[1])
        return keep * output + (1 - keep) * jnp.tanh(now[2] + read * past[2])

    def __call__(self, features: Array, recurrent_state: RecurrentState) -> Array:
        gates = self.gates(features)
        if not recurrent_state.steps:
            carries = self.advanced(recurrent_state.carry, gates)
        else:
            carries = self._along(gates, recurrent_state)
        return _join(features, carries[..., : self.size], recurrent_state)

    def _along(self, gates: Array, recurrent_state: RecurrentState) -> Array:
        def step(carry: Array, frame: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            gates, given, restart = frame
            return (self.advanced(jnp.where(restart[:, None], given, carry), gates),) * 2

        frames = [x.swapaxes(0, 1) for x in (gates, recurrent_state.carry, recurrent_state.restart)]
        early, late = zip(
            *((x[: recurrent_state.burn_in], x[recurrent_state.burn_in :]) for x in frames),
            strict=True,
        )
        # A burn-in only brings the carry up to date (Kapturowski et al. 2019).
        carry, burned = jax.lax.stop_gradient(
            jax.lax.scan(step, recurrent_state.carry[:, 0], early)
        )
        return jnp.concatenate([burned, jax.lax.scan(step, carry, late)[1]]).swapaxes(0, 1)


class Borrowed(eqx.Module):
    """In place of a memory of its own, a team's critic reads what its actor remembered."""

    size: int = eqx.field(static=True)

    def __call__(self, features: Array, recurrent_state: RecurrentState) -> Array:
        return _join(features, recurrent_state.carry[..., : self.size], recurrent_state)


def _join(features: Array, output: Array, recurrent_state: RecurrentState) -> Array:
    # A new cell's output is so faint beside the features that a policy would settle without it.
    output *= jax.lax.rsqrt((output**2).mean(-1, keepdims=True) + 1e-3)
    return at_steps(jnp.concatenate([features, output], -1), recurrent_state)


def at_steps(features: Array, recurrent_state: RecurrentState) -> Array:
    """Take, from the features of sequences, one flat batch of those that are learned from."""
    if not recurrent_state.steps:
        return features
    if recurrent_state.ahead is None:
        features = features[
            :, recurrent_state.burn_in : recurrent_state.burn_in + recurrent_state.steps
        ]
    else:
        times = recurrent_state.burn_in + jnp.arange(recurrent_state.steps) + recurrent_state.ahead
        features = jnp.take_along_axis(features, times[..., None], 1)
    return features.reshape(-1, features.shape[-1])
