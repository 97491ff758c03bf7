"""Pretending that what an episode achieved was its goal (Andrychowicz et al. 2017)."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rollick.buffers.slots import ReplayState, Slots
from rollick.core import Frame, Goals


class Aim(NamedTuple):
    """An aim is the random part of relabelling one sample or one sequence."""

    row: Array  # [draw, 1] the first whose step is learned from
    relabelled: Array
    share: Array  # how far the new goal lies from the episode's end back toward that row


@dataclass(frozen=True)
class Hindsight:
    goals: Goals
    chance: float
    final: bool  # the goal is what the episode ended with, and not any later achievement

    def aim(self, row: Array, key: Array) -> Aim:
        coin, share = jax.random.uniform(key, (2, len(row), 1))
        return Aim(row[:, None], coin < self.chance, share * (not self.final))

    def goal(self, state: ReplayState, aim: Aim, row: Array, env: Array) -> Array:
        """Return the goal to show at each of these rows. In one draw, an episode has one goal."""
        assert state.endings is not None
        slots, rows = state.slots, len(state.slots.age)
        # An episode's last frame has no step, and goes with the step before it.
        step = (row - (slots.age[row, env] < 0)) % rows
        since = (step - aim.row + rows // 2) % rows - rows // 2
        left = state.endings.steps[step, env]
        span = left + jnp.minimum(since, slots.age[step, env])
        source = (step + left - (aim.share * span).astype(jnp.int32)) % rows
        achieved = self._of(slots, source, env, self.goals.achieved)
        own = self._of(slots, row, env, self.goals.desired)
        return jnp.where(aim.relabelled[..., None], achieved, own)

    def outcomes(self, state: ReplayState, aim: Aim, row: Array, env: Array) -> tuple[Array, Array]:
        """Return each row's reward under its new goal, and whether that step terminates."""
        slots, goals = state.slots, self.goals
        paid, ended = slots.reward[row, env], slots.terminated[row, env]
        achieved = self._of(slots, (row + 1) % len(slots.age), env, goals.achieved)
        desired = self._of(slots, row, env, goals.desired)
        reward, ends, did_end = goals.judge(achieved, self.goal(state, aim, row, env), desired)
        if not goals.knows_endings:
            assert state.outlives_goals is not None
            ends, did_end = ((x == goals.prize) & ~state.outlives_goals for x in (reward, paid))
        # An end that had nothing to do with the goal, such as a fall, stays.
        ends |= ended & ~did_end
        return jnp.where(aim.relabelled, reward, paid), jnp.where(aim.relabelled, ends, ended)

    def with_goal(self, stack: Frame, goal: Array) -> Frame:
        """Replace the desired goal in every frame of a stack."""
        assert stack.numbers is not None
        numbers = stack.numbers.at[..., slice(*self.goals.desired)].set(goal[..., None, :])
        return stack._replace(numbers=numbers)

    @staticmethod
    def _of(slots: Slots, row: Array, env: Array, span: tuple[int, int]) -> Array:
        assert slots.frame.numbers is not None
        return slots.frame.numbers[row, env][..., slice(*span)]
