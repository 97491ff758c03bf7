"""Starting a run from a log: putting it in replay, and cloning its actions or another policy's."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rollick.agents.bc import CLONING_BATCH, clone
from rollick.buffers.replay import ReplayBuffer
from rollick.buffers.sequences import Sequences
from rollick.buffers.slots import ReplayState, Slots
from rollick.buffers.update_schedule import UpdateSchedule
from rollick.config.config import Config
from rollick.core import Batch, Frame, Parameterised, Timestep, Transition
from rollick.datasets.dataset import Dataset
from rollick.errors import Refused, warn
from rollick.loop import guide
from rollick.loop.loop import Loop
from rollick.loop.state import Purpose, RunState
from rollick.maths.counting import Clock, Count
from rollick.maths.moments import Moments
from rollick.maths.trees import where_env
from rollick.networks.actuator import Actuator
from rollick.networks.heads import Network
from rollick.networks.observer import Observer
from rollick.networks.preprocessor import Preprocessor
from rollick.policy.following import actions_along
from rollick.policy.policy import Policy, contents_of
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.info import EnvInfo
from rollick.spaces.names import find_names
from rollick.spaces.rows import columns_for, names_in, observed_shapes
from rollick.training import warm_start

COPYING_UPDATES = 3000  # that teach a policy to act as one of another form does

Carry = tuple[ReplayState, Observer]


@dataclasses.dataclass(frozen=True)
class Logged:
    """A log that a run can read."""

    log: Dataset
    codec: SpaceCodec
    digest: str
    is_for_a_machine: bool  # a single instance, on which a clone should explore only a little
    actuator: Actuator | None = None

    @staticmethod
    def of(log: Dataset, config: Config, info: EnvInfo) -> "Logged":
        run, capacity = config.run, config.agent.values().get("buffer_size")
        spaces = f"{info.observation_space} and {info.action_space}"
        log.check_fits(config.codec, f"the environment has {spaces}")
        if log.is_table:
            _warn_of_unnamed_columns(log, config.codec)
        if not log.usable.any():
            raise Refused(
                f"Each episode of {log.label} is one row, with no sign of what it led to. If they "
                "do end there, add rows=separate to --columns."
            )
        if limit := config.env.reward_clip:
            log = dataclasses.replace(log, rewards=log.rewards.clip(-limit, limit))
        needed = log.rows + run.num_envs * int(log.lengths.max() + 1)
        if capacity and needed > capacity and not config.is_offline:
            raise Refused(
                f"The demonstrations need {needed:,} frames, and replay holds {capacity:,}. "
                "Raise --buffer-size."
            )
        digest = log.digest(config.codec)
        return Logged(log, config.codec, digest, config.is_single_instance, config.actuator)

    def check_can_teach(self, policy: Policy, name: str) -> None:
        """Refuse a policy that cannot say what to do in this log's states, in this run's terms."""
        codec = contents_of(policy).codec
        self.log.check_fits(codec, f"{name} reads {codec.observations} and gives {codec.actions}")
        if isinstance(self.codec.actions.spec, Parameterised):
            raise Refused(
                f"A choice with parameters cannot be copied. Use the algorithm of {name}."
            )

    @property
    def frame(self) -> Frame:
        """Return the log's first frame, as one environment would give it."""
        return jax.tree.map(lambda x: x[:1], next(self.log.blocks(self.codec))[1].frame)

    def slots(self, like: Frame) -> Slots:
        return _match_mask(_with_past_actions(self.log.slots(self.codec), self.actuator), like)

    def blocks(self) -> Iterator[tuple[int, Slots]]:
        before = None
        for start, block in self.log.blocks(self.codec):
            yield start, _with_past_actions(block, self.actuator, before)
            before = block


def _with_past_actions(
    slots: Slots, actuator: Actuator | None, before: Slots | None = None
) -> Slots:
    """Give each frame the logged action that led to it. `before` has the rows just above these."""
    if actuator is None:
        return slots
    above = (before or slots).action[-1:]
    frame = actuator.reached_by(jnp.concatenate([above, slots.action[:-1]]), slots.frame)
    return slots._replace(frame=where_env(slots.age == 0, actuator.at_start(frame), frame))


def _warn_of_unnamed_columns(log: Dataset, codec: SpaceCodec) -> None:
    """Say which column fills which entry of a Dict, where their names do not."""
    shapes, columns = observed_shapes(codec.observations), log.columns["observation"]
    names = names_in(shapes)
    rows = zip(names, find_names(names, columns), columns_for(shapes, columns) or (), strict=True)
    pairs = [f"{columns[place]} as {name}" for name, found, place in rows if found is None]
    if len(shapes) > 1 and len(pairs) > 1:
        warn(
            f"Some columns are not named as the environment's entries, so they are taken in order: "
            f"{', '.join(pairs[:12])}. If that is wrong, reorder --columns observation=."
        )


def misread(origin: Policy, codec: SpaceCodec, name: str) -> Refused | None:
    """Return why weights that learned from a table would mean something else in these spaces."""
    theirs = contents_of(origin).codec
    if not theirs.is_inferred or codec.is_inferred or theirs.means_the_same_as(codec):
        return None
    return Refused(
        f"{name} learned from a table whose actions, or order of columns, are not this "
        "environment's, so its weights would mean something else there. Train on the environment "
        "with that table as --data, and the new policy is taught to act as it does."
    )


def _match_mask(slots: Slots, like: Frame) -> Slots:
    """Give the slots a mask exactly if the run's own frames have one."""
    mask = slots.frame.mask
    if like.mask is None or mask is None:
        mask = None if like.mask is None else np.ones((len(slots.age), like.mask.shape[-1]), bool)
    return slots._replace(frame=slots.frame._replace(mask=mask))


def filled(state: RunState, logged: Logged, gamma: float) -> RunState:
    """Fill a replay of one column with the log, a block at a time, and set the normalisers."""
    held, preprocessor = state.buffer, state.observer.preprocessor
    is_new = preprocessor.moments is not None and not preprocessor.moments.sample_count.words.any()
    for start, block in logged.blocks():
        held = held._replace(slots=_write_block(held.slots, block, start))
        # One that came with a policy is that policy's, and stays as it is.
        preprocessor = _update_normaliser(preprocessor, block) if is_new else preprocessor
    observer = state.observer._replace(preprocessor=preprocessor)
    state = state._replace(buffer=_mark_full(held, logged.log.rows), observer=observer)
    return with_rewards_of(logged.log, state, gamma)


@functools.partial(jax.jit, donate_argnums=0)
def _write_block(slots: Slots, block: Slots, start: int) -> Slots:
    def write(column: Array, rows: Array) -> Array:
        return jax.lax.dynamic_update_slice_in_dim(column, rows[:, None], start, 0)

    return jax.tree.map(write, slots, block)


@jax.jit
def _update_normaliser(preprocessor: Preprocessor, slots: Slots) -> Preprocessor:
    is_first = (slots.age <= 0).at[0].set(True)
    before = where_env(
        is_first, slots.frame, jax.tree.map(lambda x: jnp.roll(x, 1, 0), slots.frame)
    )
    pairs = jax.tree.map(lambda *frames: jnp.stack(frames, 1), before, slots.frame)
    return preprocessor.including(pairs, slots.age >= 0)


def _mark_full(held: ReplayState, rows: int) -> ReplayState:
    cursor, size = (jnp.full(1, rows, jnp.int32) for _ in range(2))
    return held._replace(cursor=cursor, size=size)


def with_rewards_of(log: Dataset, state: RunState, gamma: float) -> RunState:
    """Set the rewards' normaliser as it would be after the log's episodes."""
    if (normaliser := state.reward_normaliser) is None:
        return state
    is_step = np.ones(log.rows, bool)
    is_step[log.ends] = False
    moments, largest = _measure_returns(log.rewards, is_step, gamma)
    largest = None if normaliser.largest is None else largest
    return state._replace(reward_normaliser=normaliser._replace(moments=moments, largest=largest))


@jax.jit
def _measure_returns(rewards: Array, is_step: Array, gamma: float) -> tuple[Moments, Array]:
    def add(total: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        return (total := row[1] * (gamma * total + row[0])), total

    discounted = jax.lax.scan(add, jnp.float32(0), (rewards, is_step))[1]
    return Moments.empty(()).including(discounted, is_step), jnp.abs(discounted).max()


def dealt(log: Dataset, num_envs: int) -> np.ndarray:
    """Deal episodes to environments. Return each step's row as [time, env], or -1 for none."""
    columns = [list[int]() for _ in range(num_envs)]
    for start, steps in zip(log.starts, log.usable, strict=True):
        min(columns, key=len).extend(range(start, start + steps))
    longest = max(map(len, columns))
    return np.transpose([column + [-1] * (longest - len(column)) for column in columns])


def preloaded(loop: Loop, state: RunState, logged: Logged) -> RunState:
    """Pass the logged episodes through replay and the normaliser, as if they were live."""
    if not isinstance(replay := loop.buffer, ReplayBuffer):
        return state
    preprocessor = state.observer.preprocessor

    @functools.partial(jax.jit, donate_argnums=0)
    def run(held: ReplayState, slots: Slots, order: Array) -> tuple[ReplayState, Preprocessor]:
        def add(carry: Carry, index: Array) -> tuple[Carry, None]:
            (held, observer), valid = carry, index >= 0
            now, following = (jax.tree.map(lambda x, n=n: x[index + n], slots) for n in (0, 1))
            first, last, frame = now.age == 0, following.age < 0, now.frame
            observer = observer.after(frame, ~first, frame, first).counting(valid)
            ends = now.terminated & valid, last & valid
            timestep = Timestep(following.frame, now.reward, *ends, valid, last, first, frame)
            transition = loop.complete(observer.transition(now.action, timestep, None))
            return (replay.add(held, transition, preprocessor, Clock.at())[0], observer), None

        start = preprocessor.filled(jax.tree.map(lambda x: x[order[0]], slots.frame))
        held, observer = jax.lax.scan(add, (held, Observer(preprocessor, start)), order)[0]
        return held, observer.preprocessor

    order = dealt(logged.log, loop.spec.num_envs)
    held, after = run(state.buffer, logged.slots(state.observer.stack), order)
    return state._replace(buffer=held, observer=state.observer._replace(preprocessor=after))


def cloned(
    loop: Loop, state: RunState, logged: Logged, updates: int, teacher: Policy | None = None
) -> tuple[RunState, float]:
    """Teach the policy the logged actions, or a teacher's in those states, and give the loss."""
    agent, slots, rows = loop.agent, logged.slots(state.observer.stack), logged.log.rows
    if teacher:
        slots = slots._replace(action=_ask_teacher(teacher, logged))
    steps = agent.sequence_length
    sequences = Sequences(steps, steps, agent.architecture.carried) if agent.memory else None
    never, spare = UpdateSchedule(0, 0, 1, "steps"), loop.frames + 3 * steps
    replay = ReplayBuffer(
        rows + spare, loop.frames, CLONING_BATCH, agent.gamma, 1, None, never, sequences=sequences
    )
    preprocessor = state.observer.preprocessor
    if loop.buffer.is_on_policy:
        # Otherwise preloading has shown the normaliser these episodes already.
        preprocessor = _update_normaliser(preprocessor, slots)
    one = jax.tree.map(lambda x: x[:1], slots)
    stack, no = preprocessor.filled(one.frame), one.terminated
    example = Transition(stack, one.action, one.reward, stack, no, no, no, None)
    key = state.key(Purpose.SAMPLE, Count.of(2**63))

    @jax.jit
    def run(network: Network, slots: Slots, preprocessor: Preprocessor) -> tuple[Network, Array]:
        held = _mark_full(replay.init(example, preprocessor), rows)
        held = held._replace(slots=_write_block(held.slots, slots, 0))

        def sample(clock: Clock, key: Array) -> Batch:
            return replay.sample(held, preprocessor, clock, key)[0]

        return clone(network, sample, updates, key, gently=bool(teacher or logged.is_for_a_machine))

    network, loss = run(guide.acting(agent, state.agent), slots, preprocessor)
    networks = agent.policy_networks(state.agent)
    networks = dataclasses.replace(networks, torso=network.torso, actor=network.head)
    return warm_start.adopt(loop, state, preprocessor, networks), float(loss)


def _ask_teacher(teacher: Policy, logged: Logged) -> Array:
    """Return the teacher's action in each row, in this run's form."""
    contents, log = contents_of(teacher), logged.log
    theirs = contents.codec.actions
    ours = logged.codec.actions
    frames = log.frames(contents.codec)
    if actuator := contents.model.preprocessor.actuator:
        frames = _with_past_actions(log.slots(contents.codec), actuator).frame
    action = theirs.decode(actions_along(contents, frames, log.ages()[1] == 0))
    if log.is_table:
        action = log.as_actions(log.as_columns(action, contents.codec), logged.codec)
    return jnp.asarray(ours.encode(action, (log.rows,)))
