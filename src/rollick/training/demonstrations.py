"""Starting a run from logged episodes: putting them in replay, and cloning their actions."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from rollick.agents.bc import CLONING_BATCH, clone
from rollick.buffers.replay import ReplayBuffer
from rollick.buffers.sequences import Sequences
from rollick.buffers.update_schedule import UpdateSchedule
from rollick.config.config import Config
from rollick.core import Frame, Parameterised, Timestep, Transition
from rollick.datasets import minari
from rollick.datasets.minari import LoggedEpisode
from rollick.errors import Refused, flag
from rollick.maths.counting import Clock, Count
from rollick.networks.heads import Network
from rollick.networks.observer import Observer
from rollick.networks.preprocessor import Preprocessor
from rollick.spaces.info import EnvInfo
from rollick.training import warm_start
from rollick.training.loop import Loop
from rollick.training.state import Purpose, RunState

# A log has the environment's own frames and rewards, and none of what these would make of them.
NOT_LOGGED = "reward_function", "action_repeat", "end_on_life_loss", "limit"


def read(config: Config, info: EnvInfo) -> list[LoggedEpisode]:
    run, capacity = config.run, getattr(config.agent, "buffer_size", None)
    if run.demonstrations is None:
        return []
    if capacity is None and not run.clone_updates:
        raise Refused(
            f"{config.algorithm} has no replay for demonstrations. Add --clone-updates 2000."
        )
    if run.clone_updates and isinstance(config.spec.actions, Parameterised):
        raise Refused("A choice with parameters cannot be cloned. Leave out --clone-updates.")
    for option in config.env.changed(NOT_LOGGED):
        raise Refused(f"Demonstrations are learned as logged, so cannot go with {flag(option)}.")
    episodes = minari.read(run.demonstrations, config.codec, info)
    if limit := config.env.reward_clip:
        episodes = [x._replace(rewards=x.rewards.clip(-limit, limit)) for x in episodes]
    frames = [len(episode.rewards) + 1 for episode in episodes]
    if capacity and (needed := sum(frames) + run.num_envs * max(frames)) > capacity:
        raise Refused(
            f"The demonstrations need {needed:,} frames, and replay holds {capacity:,}. "
            "Raise --buffer-size."
        )
    return episodes


def dealt(episodes: Sequence[LoggedEpisode], num_envs: int) -> np.ndarray:
    """[time, env]: each step's number among all the episodes' frames, or -1 where none is."""
    columns, start = [list[int]() for _ in range(num_envs)], 0
    for episode in episodes:
        min(columns, key=len).extend(range(start, start + len(episode.rewards)))
        start += len(episode.rewards) + 1
    longest = max(map(len, columns))
    return np.transpose([column + [-1] * (longest - len(column)) for column in columns])


def _stored(
    replay: Any,
    held: Any,
    preprocessor: Preprocessor,
    like: Frame,
    episodes: Sequence[LoggedEpisode],
    num_envs: int,
) -> tuple[Any, Preprocessor]:
    """Replay's state and the normaliser once the episodes have gone the way of live ones."""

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
        def step(observer: Observer, index: Array) -> tuple[Observer, Transition[Frame]]:
            valid, (action, reward, terminated, last, first) = index >= 0, (x[index] for x in table)
            now, following = (jax.tree.map(lambda x, n=n: x[index + n], frames) for n in (0, 1))
            observer = observer.after(now, ~first, now, first).counting(valid)
            ends = terminated & valid, last & valid
            timestep = Timestep(following, reward, *ends, valid, last, first, now)
            return observer, observer.transition(action, timestep, None)

        def add(carry: Any, index: Array) -> Any:
            observer, transition = step(carry[1], index)
            return (replay.add(carry[0], transition, preprocessor, Clock.at())[0], observer), None

        start = preprocessor.filled(jax.tree.map(lambda x: x[order[0]], frames))
        observer = Observer(preprocessor, start)
        held = replay.init(step(observer, order[0])[1], preprocessor) if held is None else held
        held, observer = jax.lax.scan(add, (held, observer), order)[0]
        return held, observer.preprocessor

    return run(held, frames, table, dealt(episodes, num_envs))


def preloaded(loop: Loop, state: RunState, episodes: Sequence[LoggedEpisode]) -> RunState:
    if not isinstance(loop.buffer, ReplayBuffer):
        return state
    buffer, preprocessor = _stored(
        loop.buffer,
        state.buffer,
        state.observer.preprocessor,
        state.observer.stack,
        episodes,
        loop.spec.num_envs,
    )
    return state._replace(
        buffer=buffer, observer=state.observer._replace(preprocessor=preprocessor)
    )


def cloned(
    loop: Loop, state: RunState, episodes: Sequence[LoggedEpisode], updates: int
) -> tuple[RunState, float]:
    """With the policy taught to act as the episodes did. Also gives the last loss."""
    agent, rows = loop.agent, sum(len(x.rewards) + 1 for x in episodes) + loop.frames + 1
    steps = agent.sequence_length
    sequences = Sequences(steps, steps, agent.architecture.carried) if agent.memory else None
    never = UpdateSchedule(0, 0, 1, "steps")
    replay = ReplayBuffer(
        rows + 3 * steps,
        loop.frames,
        CLONING_BATCH,
        agent.gamma,
        1,
        None,
        never,
        sequences=sequences,
    )
    held, preprocessor = _stored(
        replay, None, state.observer.preprocessor, state.observer.stack, episodes, 1
    )
    # Preloading has already shown the normaliser these episodes.
    preprocessor = (
        state.observer.preprocessor if isinstance(loop.buffer, ReplayBuffer) else preprocessor
    )
    policy_networks, key = (
        agent.policy_networks(state.agent),
        state.key(Purpose.SAMPLE, Count.of(2**63)),
    )

    @jax.jit
    def run(network: Network, held: Any, preprocessor: Preprocessor) -> tuple[Network, Array]:
        return clone(network, lambda *now: replay.sample(held, preprocessor, *now)[0], updates, key)

    network, loss = run(Network(policy_networks.torso, policy_networks.actor), held, preprocessor)
    policy_networks = dataclasses.replace(policy_networks, torso=network.torso, actor=network.head)
    return warm_start.adopt(loop, state, preprocessor, policy_networks), float(loss)
