"""Starting a run from logged episodes: putting them in replay, and cloning their actions."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rollick.core import Batch, Frame, Transition
from rollick.envs.datasets import Logged
from rollick.maths.counting import Clock, Count
from rollick.maths.distributions import Categorical
from rollick.nets.heads import Network
from rollick.nets.optimiser import Optimiser
from rollick.nets.perception import Perception, per_copy
from rollick.nets.values import Greedy
from rollick.replay.cadence import Cadence
from rollick.replay.ring import Ring
from rollick.replay.sequences import Sequences
from rollick.schedules import Linear
from rollick.training import warm_start
from rollick.training.loop import Loop, Purpose, RunState

CLONING_BATCH, CLONING_RATE = 256, 2e-3


def dealt(episodes: Sequence[Logged], copies: int) -> np.ndarray:
    """[time, copy]: each step's number among all the episodes' frames, or -1 where none is."""
    columns, start = [list[int]() for _ in range(copies)], 0
    for episode in episodes:
        min(columns, key=len).extend(range(start, start + len(episode.rewards)))
        start += len(episode.rewards) + 1
    longest = max(map(len, columns))
    return np.transpose([column + [-1] * (longest - len(column)) for column in columns])


def _stored(
    ring: Any,
    held: Any,
    perception: Perception,
    like: Frame,
    episodes: Sequence[Logged],
    copies: int,
) -> tuple[Any, Perception]:
    """The ring's state and the normaliser once the episodes have gone the way of live ones."""

    def column(of: Any) -> np.ndarray:
        """A value for each frame, from one for each step."""
        return np.concatenate([np.concatenate([x := of(episode), x[:1]]) for episode in episodes])

    frames = jax.tree.map(lambda *each: np.concatenate(each), *(x.frames for x in episodes))
    frames = frames if like.mask is not None else frames._replace(mask=None)
    left = column(lambda x: np.arange(len(x.rewards), 0, -1))
    terminated = (left == 1) & column(lambda x: np.full(len(x.rewards), x.terminated))
    first = column(lambda x: np.arange(len(x.rewards)) == 0)
    table = column(lambda x: x.actions), column(lambda x: x.rewards), terminated, left == 1, first

    @jax.jit
    def run(held: Any, frames: Frame, table: Any, order: Array) -> Any:
        def add(carry: Any, index: Array) -> Any:
            (held, perception, stack), valid = carry, index >= 0
            action, reward, terminated, last, first = (x[index] for x in table)
            now, following = (jax.tree.map(lambda x, n=n: x[index + n], frames) for n in (0, 1))
            stack = per_copy(first, perception.filled(now), stack)
            later = perception.pushed(stack, following)
            step = Transition(
                stack, action, reward, later, terminated & valid, last & valid, valid, None
            )
            held = ring.add(held, step, perception, Clock.at())[0]
            return (held, perception.including(stack, valid), later), None

        stack = perception.filled(jax.tree.map(lambda x: x[order[0]], frames))
        held = ring.init(_example(stack, table), perception) if held is None else held
        return jax.lax.scan(add, (held, perception, stack), order)[0][:2]

    return run(held, frames, table, dealt(episodes, copies))


def _example(stack: Frame, table: Any) -> Transition[Frame]:
    action, reward, no, *_ = (x[:1] for x in table)
    return Transition(stack, action, reward, stack, no, no, no, None)


def preloaded(loop: Loop, state: RunState, episodes: Sequence[Logged]) -> RunState:
    if not isinstance(loop.experience, Ring):
        return state
    experience, perception = _stored(
        loop.experience, state.experience, state.perception, state.stack, episodes, loop.spec.copies
    )
    return state._replace(experience=experience, perception=perception)


def cloning_loss(network: Network, batch: Batch) -> Array:
    """Cross-entropy for a choice, with values standing as logits; squared error otherwise."""
    features, actor, mask = network.torso(batch.observation), network.head, batch.observation.mask
    if isinstance(actor, Greedy):
        values = actor.head(features)
        options: Any = Categorical.of(values, values.shape[-1:], mask)
    else:
        options = actor.distribution(features, mask)
    if isinstance(options, Categorical):
        return -jnp.mean(batch.weight * options.log_probability(batch.action))
    return jnp.mean(batch.weight * ((options.mode() - batch.action) ** 2).sum(-1))


def cloned(
    loop: Loop, state: RunState, episodes: Sequence[Logged], updates: int
) -> tuple[RunState, float]:
    """With the policy taught to act as the episodes did. Also gives the last loss."""
    agent, rows = loop.agent, sum(len(x.rewards) + 1 for x in episodes) + loop.frames + 1
    steps = agent.sequence_length
    sequences = Sequences(steps, steps, agent.architecture.carried) if agent.memory else None
    never = Cadence(0, 0, 1, "steps")
    ring = Ring(
        rows + 3 * steps,
        loop.frames,
        CLONING_BATCH,
        agent.gamma,
        1,
        None,
        never,
        sequences=sequences,
    )
    held, perception = _stored(ring, None, state.perception, state.stack, episodes, 1)
    # Preloading has already shown the normaliser these episodes.
    perception = state.perception if isinstance(loop.experience, Ring) else perception
    behaviour, key = agent.behaviour(state.agent), state.key(Purpose.SAMPLE, Count.of(2**63))
    optimiser = Optimiser(Linear(CLONING_RATE, 0, updates), max_grad_norm=1.0)

    @jax.jit
    def run(network: Network, held: Any, perception: Perception) -> tuple[Network, Array]:
        def update(trainable: Any, number: Array) -> Any:
            clock = Clock.at()._replace(steps=Count.of(0).plus(number))
            batch = ring.sample(held, perception, clock, jax.random.fold_in(key, number))[0]
            return trainable.minimise(lambda x: (cloning_loss(x, batch), None), clock)[:2]

        trainable, losses = jax.lax.scan(update, optimiser.start(network), jnp.arange(updates))
        return trainable.model, losses[-1]

    network, loss = run(Network(behaviour.torso, behaviour.actor), held, perception)
    behaviour = dataclasses.replace(behaviour, torso=network.torso, actor=network.head)
    return warm_start.adopt(loop, state, perception, behaviour), float(loss)
