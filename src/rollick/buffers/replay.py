"""Replay as a ring, laid out by time and environment, that stores each frame once.

A slot holds a frame and the step taken from it, so the result of a step is in the next slot. An
episode's last frame gets a slot to itself, marked as holding no step. That one rule gives the
true observation at a time limit, stops n-step sums at every end, and lets stacks of frames be
rebuilt when they are sampled. Each environment has its own cursor, since their episodes differ.
"""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rollick.buffers.base import Preprocess
from rollick.buffers.endings import Endings
from rollick.buffers.hindsight import Aim, Hindsight
from rollick.buffers.priorities import Priorities, Prioritising, importance
from rollick.buffers.sequences import Sequences
from rollick.buffers.slots import Drawn, ReplayState, Slots
from rollick.buffers.update_schedule import UpdateSchedule
from rollick.core import Batch, Ending, Frame, Observation, Tags, Transition
from rollick.maths.counting import Clock
from rollick.maths.images import random_shift
from rollick.maths.returns import n_step_return, starts_of
from rollick.maths.sharding import shard
from rollick.schedules import Schedule

# At least half of an environment's slots hold a step, so a draw almost never misses this often.
MOST_REDRAWS = 40


@dataclass(frozen=True)
class ReplayBuffer:
    is_on_policy: ClassVar[bool] = False

    rows: int
    frames: int
    batch_size: int
    gamma: float
    n_step: int
    store_above: float | None
    schedule: UpdateSchedule
    prioritising: Prioritising | None = None
    shift: int = 0
    whole_episodes: bool = False  # sample finished episodes only, and give their endings
    sequences: Sequences | None = None
    hindsight: Hindsight | None = None  # which needs whole episodes
    horizon_share: Schedule | None = None
    by_member: bool = False  # a step has a reward for each member of a team
    next_actions: bool = False

    def init(self, example: Transition[Frame], preprocess: Preprocess) -> ReplayState:
        zero = jnp.zeros(example.valid.shape, jnp.int32)
        row = Slots(
            _newest(example.observation),
            example.action,
            example.reward,
            zero > 0,
            zero,
            example.cost,
            example.duration,
            example.tags,
        )
        slots = jax.tree.map(lambda x: jnp.zeros((self.rows, *x.shape), x.dtype), row)
        priorities = None
        if self.prioritising:
            priorities = Priorities.empty(self.rows * len(zero), self.prioritising.capacity)
        endings = None
        if self.whole_episodes:
            endings = Endings.empty(self.rows, len(zero), example.duration is not None)
        score, schedule = zero.astype(jnp.float32), self.schedule.init()
        outlives = jnp.bool_(False) if self.hindsight else None
        return ReplayState(slots, zero, zero, zero, score, schedule, priorities, endings, outlives)

    def add(
        self,
        state: ReplayState,
        transition: Transition[Frame],
        preprocess: Preprocess,
        clock: Clock,
    ) -> tuple[ReplayState, Array]:
        valid = transition.valid
        ended = (transition.terminated | transition.truncated) & (valid | (state.age > 0))
        step = Slots(
            _newest(transition.observation),
            transition.action,
            transition.reward,
            transition.terminated,
            state.age,
            transition.cost,
            transition.duration,
            transition.tags,
        )
        result = step._replace(
            frame=_newest(transition.next_observation), age=jnp.full_like(state.age, -1)
        )
        # An environment that took no step writes past the last row, which drops the write.
        rows = jnp.where(valid, (state.cursor + jnp.arange(2)[:, None]) % self.rows, self.rows)
        envs = jnp.arange(len(valid))

        def write(column: Array, *pair: Array) -> Array:
            return column.at[rows, envs].set(jnp.stack(pair), mode="drop")

        if (priorities := state.priorities) is not None:
            # A new step is drawn soon, and a slot with no step never.
            fresh = jnp.repeat(jnp.stack([priorities.largest, 0]), len(valid))
            priorities = priorities.set(
                (rows * len(valid) + envs).ravel(), fresh, jnp.tile(valid, 2)
            )
        schedule, due = self.schedule.advance(state.schedule, valid.sum(), ended.sum(), clock)
        if self.hindsight and state.outlives_goals is not None:
            went_on = (
                valid & (transition.reward == self.hindsight.goals.prize) & ~transition.terminated
            )
            state = state._replace(outlives_goals=state.outlives_goals | went_on.any())
        state = state._replace(
            slots=jax.tree.map(write, state.slots, step, result),
            cursor=state.cursor + valid,
            size=state.size + valid,
            age=state.age + valid,
            score=state.score + valid * transition.reward.reshape(len(valid), -1).sum(-1),
            schedule=schedule,
            priorities=priorities,
        )
        state = self._close(state, ended)
        return state, jnp.where((state.size > self._count_held_back(state)).any(), due, 0)

    def cut(self, state: ReplayState) -> ReplayState:
        return self._close(state, state.age > 0)

    def _close(self, state: ReplayState, ended: Array) -> ReplayState:
        """Step past the last frame of each ended episode, or back over one that is not wanted."""
        move = ended.astype(jnp.int32)
        size = jnp.minimum(state.size, self.rows - 1)
        if self.store_above is not None:
            move = jnp.where(ended & (state.score <= self.store_above), -state.age, move)
        if (endings := state.endings) is not None:
            endings = endings.filled(
                state.slots.reward,
                state.cursor,
                ended * state.age,
                self.gamma,
                state.slots.duration,
            )
        return state._replace(
            endings=endings,
            cursor=(state.cursor + move) % self.rows,
            size=jnp.clip(size + move, 0, self.rows - 1),
            age=jnp.where(ended, 0, state.age),
            score=jnp.where(ended, 0.0, state.score),
        )

    def _count_held_back(self, state: ReplayState) -> Array:
        """Count each environment's newest rows that may not be sampled yet."""
        return state.age * (self.store_above is not None or self.whole_episodes)

    def sample(
        self, state: ReplayState, preprocess: Preprocess, clock: Clock, key: Array
    ) -> tuple[Batch, Drawn]:
        drawn = first = shard(self._draw(state, key))
        weight = drawn.found.astype(jnp.float32)
        if self.prioritising and state.priorities:
            priority = state.priorities.of(drawn.row * len(state.size) + drawn.env)
            weight = importance(priority, clock.read(self.prioritising.beta), drawn.found)
        if self.sequences:
            drawn = self.sequences.each_step(first, self.rows)
            drawn = drawn._replace(found=drawn.found & self._is_usable(state, *drawn[:2]))
            weight = jnp.repeat(weight, self.sequences.steps) * drawn.found
        keys = [jax.random.fold_in(key, MOST_REDRAWS + stream) for stream in range(4)]
        aim = self.hindsight.aim(first.row, keys[3]) if self.hindsight else None

        def observation(ahead: Array | None, key: Array) -> Observation:
            """Return the observation this many steps after each step that was drawn."""
            row = (drawn.row if ahead is None else drawn.row + ahead)[:, None] % self.rows
            if not self.sequences:
                return self._rebuild_observations(
                    state, preprocess, row, drawn.env[:, None], aim, key
                )
            window, recurrent_state = self.sequences.window(
                state, first, 0 if ahead is None else self.n_step, ahead
            )
            seen = self._rebuild_observations(
                state, preprocess, window, first.env[:, None], aim, key
            )
            seen = jax.tree.map(lambda x: x.reshape(*window.shape, *x.shape[1:]), seen)
            mask = state.slots.frame.mask
            return seen._replace(
                mask=None if mask is None else mask[row[:, 0], drawn.env], memory=recurrent_state
            )

        reward, discount, taken = self._sum_rewards(state, drawn, aim, self.gamma_at(clock))
        action = state.slots.action[drawn.row, drawn.env]
        seen, following = observation(None, keys[0]), observation(taken, keys[1])
        slot = drawn.row * len(state.size) + drawn.env
        batch = Batch(seen, action, reward, discount, following, weight, slot=slot)
        if state.slots.cost is not None:
            costs, discounts = self._read_along(state.slots.cost, state, drawn, taken, clock)
            batch = batch._replace(cost=(costs * discounts[..., None]).sum(1))
        if state.slots.tags is not None:
            tags = Tags(*self._read_along(state.slots.tags, state, drawn, taken, clock))
            batch = batch._replace(tags=tags)
        if self.next_actions:
            then = state.slots.action[(drawn.row + taken) % self.rows, drawn.env]
            batch = batch._replace(next_action=then)
        if state.endings is not None and not self.hindsight:
            total, steps, across = jax.tree.map(lambda x: x[drawn.row, drawn.env], state.endings)
            across = self.gamma**steps if across is None else across
            terminated = state.slots.terminated[(drawn.row + steps - 1) % self.rows, drawn.env]
            ending = Ending(total, across * ~terminated, observation(steps, keys[2]))
            batch = batch._replace(ending=ending)
        return batch, drawn

    def gamma_at(self, clock: Clock) -> Array | float:
        """A short horizon is learned sooner (Schwarzer et al. 2023, "Bigger, Better, Faster")."""
        if self.horizon_share is None:
            return self.gamma
        return jnp.maximum(1 - (1 - self.gamma) / clock.read(self.horizon_share), 0)

    def _sum_rewards(
        self, state: ReplayState, drawn: Drawn, aim: Aim | None, gamma: Array | float
    ) -> tuple[Array, Array, Array]:
        """Return each step's sum of up to `n_step` rewards, its discount and its length."""
        slots, row, env = state.slots, drawn.row[:, None], drawn.env[:, None]
        window = (row + jnp.arange(self.n_step)) % self.rows
        rewards, terminated = slots.reward[window, env], slots.terminated[window, env]
        stops, summed = slots.age[window, env] < 0, n_step_return
        if self.hindsight and aim:
            aim = jax.tree.map(lambda x: jnp.repeat(x, len(row) // len(x), 0), aim)
            rewards, terminated = self.hindsight.outcomes(state, aim, window, env)
            stops |= jnp.cumsum(terminated, axis=1) > terminated
        if (status := slots.frame.status) is not None:
            # A member that leaves is valued at the last frame that it saw.
            stops |= (status[window, env] != status[row, env]).any(-1)
        if self.by_member:
            summed = jax.vmap(n_step_return, (-1, None, None, None, None), (-1, None))
        taken = jnp.cumsum(stops, axis=1) == 0
        duration = None if slots.duration is None else slots.duration[window, env]
        return *summed(rewards, terminated, taken, gamma, duration), taken.sum(1)

    def _read_along(
        self, column: Array, state: ReplayState, drawn: Drawn, taken: Array, clock: Clock
    ) -> tuple[Array, Array]:
        """Read a column at the steps whose rewards are summed, and give each step's discount."""
        ahead = jnp.arange(self.n_step)
        window = (drawn.row[:, None] + ahead) % self.rows, drawn.env[:, None]
        values, duration = jax.tree.map(lambda x: x[window], (column, state.slots.duration))
        discounts = self.gamma_at(clock) ** starts_of(self.n_step, duration)
        return values, discounts * (ahead < taken[:, None])

    def _rebuild_observations(
        self,
        state: ReplayState,
        preprocess: Preprocess,
        row: Array,
        env: Array,
        aim: Aim | None,
        key: Array,
    ) -> Observation:
        """Rebuild the stacked observations at the rows [draw, time], as one batch."""
        slots, back = state.slots, jnp.arange(self.frames)[::-1]
        if self.frames > 1:
            # An episode's last frame is one step older than the slot before it.
            age = slots.age[row, env]
            age = jnp.where(age < 0, slots.age[(row - 1) % self.rows, env] + 1, age)
            back = jnp.minimum(back, age[..., None])
        rows = (row[..., None] - back) % self.rows
        stack = jax.tree.map(lambda column: column[rows, env[..., None]], slots.frame)
        if self.hindsight and aim:
            stack = self.hindsight.with_goal(stack, self.hindsight.goal(state, aim, row, env))
        seen = preprocess(jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), stack))
        if not self.shift:
            return seen
        return seen._replace(images=tuple(random_shift(x, self.shift, key) for x in seen.images))

    def update_priorities(
        self, state: ReplayState, origin: Drawn, errors: Array | None
    ) -> ReplayState:
        if not (self.prioritising and state.priorities) or errors is None:
            return state
        slots = origin.row * len(state.size) + origin.env
        priority = (errors + 1e-6) ** self.prioritising.alpha
        return state._replace(priorities=state.priorities.set(slots, priority, origin.found))

    def _draw(self, state: ReplayState, key: Array) -> Drawn:
        """Draw a batch of steps. A draw that lands on no usable step is made again."""

        def redraw(carry: tuple[Array, Drawn]) -> tuple[Array, Drawn]:
            tries, old = carry
            row, env = self._propose(state, tries, jax.random.fold_in(key, tries))
            usable = self._is_usable(state, row, env)
            row, env = jnp.where(old.found, old.row, row), jnp.where(old.found, old.env, env)
            return tries + 1, Drawn(row, env, old.found | usable)

        zero = jnp.zeros(self.draws, jnp.int32)
        return jax.lax.while_loop(
            lambda carry: (carry[0] < MOST_REDRAWS) & ~carry[1].found.all(),
            redraw,
            (jnp.int32(0), Drawn(zero, zero, zero > 0)),
        )[1]

    def _is_usable(self, state: ReplayState, row: Array, env: Array) -> Array:
        behind, age = (state.cursor[env] - row) % self.rows, state.slots.age[row, env]
        # The frames stacked under a step must not have been overwritten either.
        is_kept = behind + jnp.minimum(age, self.frames - 1) <= state.size[env]
        return (age >= 0) & (behind > self._count_held_back(state)[env]) & is_kept

    @property
    def draws(self) -> int:
        return (
            max(self.batch_size // self.sequences.steps, 1) if self.sequences else self.batch_size
        )

    def _propose(self, state: ReplayState, tries: Array, key: Array) -> tuple[Array, Array]:
        """Draw rows and environments, uniformly or by priority."""
        if state.priorities:
            # At first, one from each equal slice of the total priority.
            draws = jax.random.uniform(key, (self.draws,))
            sliced = (jnp.arange(self.draws) + draws) / self.draws
            return jnp.divmod(
                state.priorities.find(jnp.where(tries == 0, sliced, draws)), len(state.size)
            )
        held_back = self._count_held_back(state)
        ranges = jnp.stack([jnp.maximum((state.size - held_back).max(), 1), len(state.size)])
        bits = jax.random.bits(key, (2, self.draws))
        offset, env = (bits % ranges[:, None].astype(jnp.uint32)).astype(jnp.int32)
        return (state.cursor[env] - held_back[env] - offset - 1) % self.rows, env

    def report(self, state: ReplayState) -> dict[str, float]:
        return {"replay_size": int(np.sum(np.asarray(state.size)))}


def _newest(stack: Frame) -> Frame:
    return jax.tree.map(lambda x: x[:, -1], stack)
