"""A fixed number of steps from every environment, learned from once and then replaced."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from rollick.buffers.base import Buffer, Preprocess
from rollick.core import Frame, Observation, Transition
from rollick.maths.counting import Clock
from rollick.maths.packing import WORD, Packing
from rollick.maths.sharding import replicate, shard

State = TypeVar("State")
Samples = TypeVar("Samples")

LONG = 2048  # words


class RolloutState(eqx.Module):
    rows: list[Array]  # [time, ...] packed transitions
    cursor: Array
    packing: Packing = eqx.field(static=True)


@dataclass(frozen=True)
class RolloutBuffer(Buffer):
    """A rollout keeps observations as the agent saw them, so statistics cannot alter its ratios."""

    is_on_policy: ClassVar[bool] = True

    length: int

    def init(self, example: Transition[Frame], preprocess: Preprocess) -> RolloutState:
        seen = preprocess_transition(example, preprocess)
        packing = Packing.of(seen)
        rows = [jnp.zeros((self.length, *x.shape), x.dtype) for x in packing.pack(seen)]
        return RolloutState(rows, jnp.int32(0), packing)

    def add(
        self,
        state: RolloutState,
        transition: Transition[Frame],
        preprocess: Preprocess,
        clock: Clock,
    ) -> tuple[RolloutState, Array]:
        state = _write(state, preprocess_transition(transition, preprocess), state.cursor)
        full = state.cursor + 1 == self.length
        return replace(state, cursor=jnp.where(full, 0, state.cursor + 1)), full.astype(jnp.int32)

    def cut(self, state: RolloutState) -> RolloutState:
        last = (state.cursor - 1) % self.length
        step = state.packing.unpack([rows[last] for rows in state.rows])
        return _write(state, step._replace(truncated=jnp.ones_like(step.truncated)), last)

    def sample(
        self, state: RolloutState, preprocess: Preprocess, clock: Clock, key: Array
    ) -> tuple[Transition[Observation], None]:
        return replicate(state.packing.unpack(state.rows)), None


def _write(state: RolloutState, step: Transition[Observation], time: Array) -> RolloutState:
    (words, *others), (pieces, rest), start = state.rows, state.packing.pieces(step), 0
    # XLA joins arrays a word at a time, so a long one is written by itself.
    for is_long, run in itertools.groupby(pieces, lambda piece: piece.size > LONG):
        for piece in run if is_long else [jnp.concatenate([*run], dtype=WORD)]:
            words = jax.lax.dynamic_update_slice(words, piece[None].astype(WORD), (time, start))
            start += piece.size
    pairs = zip(others, rest, strict=True)
    others = [jax.lax.dynamic_update_index_in_dim(rows, row, time, axis=0) for rows, row in pairs]
    return replace(state, rows=[words, *others])


def preprocess_transition(
    transition: Transition[Frame], preprocess: Preprocess
) -> Transition[Observation]:
    stacks = transition.observation, transition.next_observation
    pairs = zip(stacks, transition.memory or (None, None), strict=True)
    now, following = (preprocess(stack)._replace(memory=memory) for stack, memory in pairs)
    seen: Transition = transition._replace(memory=None)
    return seen._replace(observation=now, next_observation=following)


def values_along(
    value: Callable[[Observation], Array], rollout: Transition[Observation]
) -> tuple[Array, Array]:
    """Return the value of each observation, and of each next observation."""
    seen = shard((rollout.observation, rollout.next_observation), axis=1)
    if not (rollout.observation.images or rollout.observation.lists):
        return replicate((value(seen[0]), value(seen[1])))
    # A step at a time, since encoding a whole rollout at once can take gigabytes.
    return replicate(jax.lax.map(lambda pair: (value(pair[0]), value(pair[1])), seen))


def minibatches(samples: int, batch_size: int) -> int:
    return max(samples // batch_size, 1)


def over_epochs(
    update: Callable[[State, Samples], tuple[State, dict[str, Array]]],
    state: State,
    samples: Samples,
    epochs: int,
    batch_size: int,
    steps: int,
    key: Array,
    should_stop: Callable[[dict[str, Array]], Array] | None = None,
) -> tuple[State, dict[str, Array], Array | None]:
    """Apply `update` to shuffled minibatches of [time, env] samples, and average its metrics.

    Every minibatch is whole. Samples left over sit an epoch out, and differ in the next. With
    memory, what is shuffled is sequences of this many `steps`. If it may stop early, the last
    result is the number of updates that were taken.
    """
    remembers = samples.observation.memory is not None  # type: ignore[attr-defined]
    if remembers:
        batch_size = max(batch_size // steps, 1)
        samples = jax.tree.map(lambda x: x.reshape(-1, steps, *x.shape[1:]).swapaxes(1, 2), samples)
    samples = replicate(jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), samples))
    total = len(jax.tree.leaves(samples)[0])
    size = min(batch_size, total)
    orders = _shuffle(epochs, total, key)
    indices = replicate(orders[:, : minibatches(total, size) * size].reshape(-1, size))

    def on_minibatch(state: State, index: Array) -> tuple[State, dict[str, Array]]:
        minibatch = jax.tree.map(lambda x: x[shard(index)], samples)
        return replicate(update(state, _as_sequences(minibatch, steps) if remembers else minibatch))

    if should_stop:
        return _scan_until(on_minibatch, state, indices, should_stop)
    state, metrics = jax.lax.scan(on_minibatch, state, indices)
    return state, jax.tree.map(jnp.mean, metrics), None


def _scan_until(
    update: Callable[[State, Array], tuple[State, dict[str, Array]]],
    state: State,
    indices: Array,
    should_stop: Callable[[dict[str, Array]], Array],
) -> tuple[State, dict[str, Array], Array]:
    """The update that calls for a stop is dropped, though its metrics count."""

    def go_on(carry: PyTree) -> PyTree:
        old, sums, tried, _ = carry
        new, metrics = update(old, indices[tried])
        stops = should_stop(metrics)
        state = jax.tree.map(lambda old, new: jnp.where(stops, old, new), old, new)
        return state, jax.tree.map(jnp.add, sums, metrics), tried + 1, stops

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(update, state, indices[0])[1])
    state, sums, tried, has_stopped = jax.lax.while_loop(
        lambda carry: (carry[2] < len(indices)) & ~carry[3],
        go_on,
        (state, zeros, jnp.int32(0), jnp.bool_(False)),
    )
    return state, jax.tree.map(lambda total: total / tried, sums), tried - has_stopped


def _as_sequences(minibatch: PyTree, steps: int) -> PyTree:
    """Flatten a minibatch, but for the [sequence, time] arrays that the torso runs along."""
    seen = minibatch.observation
    flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), minibatch)
    memory = replace(seen.memory, steps=steps)
    along = flat.observation._replace(
        vector=seen.vector, images=seen.images, memory=memory, lists=seen.lists
    )
    return flat._replace(observation=along)


def _shuffle(count: int, total: int, key: Array) -> Array:
    if total > 2**16:
        return jax.random.permutation(key, jnp.tile(jnp.arange(total), (count, 1)), 1, True)
    # Random high bits over an index: a CPU sorts plain integers ten times faster than pairs.
    low = jnp.uint32((1 << total.bit_length()) - 1)
    tagged = jax.random.bits(key, (count, total)) & ~low | jnp.arange(total, dtype=jnp.uint32)
    return (jnp.sort(tagged, stable=False) & low).astype(jnp.int32)
