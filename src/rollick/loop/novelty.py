"""Exploring by novelty: a bonus for going where the run has seldom been, until rewards are found.

Tang et al. 2017, "#Exploration: A Study of Count-Based Exploration for Deep Reinforcement
Learning". Observations are hashed to cells, and one visited n times is worth 1 / sqrt(n).

Departures from the paper: a buffer stores a step's cells, and they are priced when it is sampled,
so replay never pays for what has since become familiar. Bonuses are standardised over the batch, so
they neither reward nor punish an episode's end. An episode earns a cell's bonus only once (Zhang et
al. 2021, "NovelD"), which is what leads on through a maze that is new each time. And it all fades.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rollick.agents.base import Agent, Experience
from rollick.core import Batch, Choices, Frame, Spec, Timestep, Transition
from rollick.loop.extension import Extension, Turn
from rollick.loop.reward_normaliser import RewardNormaliser
from rollick.loop.state import Purpose, RunState
from rollick.maths.cells import RESOLUTIONS, Ruler, hash_cells, numbers_of
from rollick.maths.losses import mean_where
from rollick.maths.noise import uniform_action
from rollick.maths.trees import where_env

TABLE_BITS, EPISODE_BITS = 19, 10  # of a cell's hash, for the run's counts and an episode's visits
# The steps in which the cells' sizes and the usual reward are measured, and nothing is counted.
OPENING_STEPS, OPENING_ROUNDS = 500, 100
UNCOUNTED, VISITED = 0, -1  # tags in place of a cell: for such a step, and for a second visit
STRENGTH = 3  # the return of a bonus of one deviation at every step, where the task's is about 1
MUTED = 0.1  # of the task's rewards until a prize, since normalising makes any small charge large
# An episode with a prize lowers the weight this much, and one without raises it. So it stays at 0
# while more than a tenth have one.
FADING, RETURNING = 0.1, 0.01
STREAM = 2**22  # of random keys, apart from those of other random actions
LONGEST_TRY = 1000  # steps, after which an episode that goes on counts as another


class Prizes(NamedTuple):
    """This record tells the rewards that are worth finding from the charges that come anyway."""

    charged: Array  # the share of the opening's steps that had a negative reward
    charge: Array  # and their mean reward
    longest: Array  # episode so far
    age: Array  # [env]
    has_won: Array  # [env] in this try
    is_met: Array
    need: Array  # from 1, before any prize, down to -1

    @staticmethod
    def none(num_envs: int) -> "Prizes":
        zero, age = jnp.float32(0), jnp.zeros(num_envs, jnp.int32)
        return Prizes(zero, zero, jnp.int32(0), age, age > 0, jnp.bool_(False), jnp.float32(1))

    def after(self, timestep: Timestep, share: Array) -> "Prizes":
        """Judge a step, which is this `share` of the opening so far, or 0 once that is over."""
        valid = timestep.valid
        reward, age = timestep.reward.reshape(len(valid), -1).max(-1), self.age + valid
        longest = jnp.maximum(self.longest, age.max())
        # Where every step is charged, so that a free one or an early end is what the task is after.
        escapes = (reward == 0) | timestep.terminated & (age < longest) & (reward > 5 * self.charge)
        has_won = self.has_won | valid & ((reward > 0) | (self.charged > 0.95) & escapes)
        ends = timestep.finished | valid & (age % LONGEST_TRY == 0)
        change = (ends * jnp.where(has_won, -FADING, RETURNING)).sum()
        return Prizes(
            charged=self.charged + share * (mean_where(1.0 * (reward < 0), valid) - self.charged),
            charge=self.charge + share * (mean_where(jnp.minimum(reward, 0), valid) - self.charge),
            longest=longest,
            age=jnp.where(timestep.first, 0, age),
            has_won=has_won & ~ends,
            is_met=self.is_met | has_won.any(),
            need=jnp.clip(self.need + change, -1, 1),
        )


class NoveltyState(NamedTuple):
    ruler: Ruler
    measured: Array  # steps of the opening
    counts: Array  # [cell] of visits, where 0 stands for no cell
    visited: Array  # [env, slot] the hashes of the cells that this episode has been in
    tried: Array | None  # flags the hash of each choice that has been made in a cell
    prizes: Prizes
    sizes: RewardNormaliser  # of the task's returns, which the run need not normalise
    weight: Array


@dataclass(frozen=True)
class Novelty(Extension[NoveltyState]):
    name = "novelty"

    agent: Agent
    spec: Spec
    is_on_policy: bool
    is_imagining: bool = False

    def init(self, run: RunState) -> NoveltyState:
        num_envs, zeros = self.spec.num_envs, jnp.zeros(numbers_of(run.observer.frame).shape[1])
        # A rollout must hold samples of the policy, and a forced choice is not one.
        tries = isinstance(self.spec.actions, Choices) and not self.is_on_policy
        return NoveltyState(
            ruler=Ruler(zeros, zeros),
            measured=jnp.int32(0),
            counts=jnp.zeros(2**TABLE_BITS, jnp.float32),
            visited=jnp.zeros((num_envs, 2**EPISODE_BITS), jnp.uint32),
            tried=jnp.zeros(2**TABLE_BITS, bool) if tries else None,
            prizes=Prizes.none(num_envs),
            sizes=RewardNormaliser.empty(self.spec, bounded=True),
            weight=jnp.float32(1),
        )

    def on_example(self, example: Transition[Frame]) -> Transition[Frame]:
        return example._replace(tags=jnp.zeros((len(example.valid), len(RESOLUTIONS)), jnp.int32))

    def on_action(
        self, own: NoveltyState, run: RunState, turn: Turn, action: Array
    ) -> tuple[NoveltyState, Array]:
        """Where a choice has been made before, try another that has not. No bonus leads to that."""
        if own.tried is None:
            return own, action
        key = jax.random.fold_in(run.key(Purpose.WARM_UP, run.rounds), STREAM)
        other = uniform_action(self.spec.actions, len(action), turn.observation.mask, key)
        old, older = (own.tried[_index_choice(own.ruler, turn.frame, x)] for x in (action, other))
        return own, where_env(old & ~older & (own.weight > 0), other, action)

    def on_step(
        self, own: NoveltyState, run: RunState, timestep: Timestep, transition: Transition[Frame]
    ) -> tuple[NoveltyState, Transition[Frame]]:
        valid, frame = timestep.valid, timestep.next_frame
        is_open = own.measured < max(OPENING_STEPS, OPENING_ROUNDS * len(valid))
        measured, numbers = own.measured + is_open * valid.sum(), numbers_of(frame)
        ruler = own.ruler.including(numbers, valid, own.measured == 0, is_open)
        hashes = hash_cells(ruler.codes(numbers), frame.categories)
        is_counted = (valid & ~is_open)[:, None]
        cells = is_counted * (hashes >> (32 - TABLE_BITS)).astype(jnp.int32)

        slot = jnp.arange(len(valid)), hashes[:, 0] >> (32 - EPISODE_BITS)
        is_first_visit = own.visited[slot] != hashes[:, 0]
        visited = own.visited.at[slot].set(jnp.where(valid, hashes[:, 0], own.visited[slot]))

        if (tried := own.tried) is not None:
            made = _index_choice(ruler, run.observer.frame, transition.action)
            tried = tried.at[made].max(is_counted[:, 0])

        prizes = own.prizes.after(timestep, (measured - own.measured) / jnp.maximum(measured, 1))
        rewarded = self.spec.rewarded(valid, run.observer.stack)
        sizes = own.sizes.after(timestep.reward, self.agent.gamma, valid, rewarded)
        own = NoveltyState(
            ruler=ruler,
            measured=measured,
            counts=own.counts.at[cells].add(1),
            visited=where_env(timestep.first, jnp.zeros_like(visited), visited),
            tried=tried,
            prizes=prizes,
            sizes=sizes.restart(timestep.first),
            weight=run.clock.read(self.agent.novelty_weight or 0) * jnp.maximum(prizes.need, 0),
        )
        is_again = is_counted & ~is_first_visit[:, None]
        return own, transition._replace(tags=jnp.where(is_again, VISITED, cells))

    def on_batch(
        self, own: NoveltyState, batch: Experience, reward_scale: Array | float
    ) -> Experience:
        cells, discounts = batch.tags_by_step
        rarity = jnp.where(cells > 0, jnp.maximum(own.counts[cells], 1) ** -0.5, 0).mean(-1)
        # Pricing an uncounted step as a familiar one would punish wherever only the opening went.
        is_priced = (discounts > 0) & (cells != UNCOUNTED).any(-1)
        if self.is_imagining:
            rarity, is_priced = _measure_distance(batch)[:, None], discounts > 0
        centred = is_priced * (rarity - mean_where(rarity, is_priced))
        deviation = jnp.sqrt(mean_where(centred**2, is_priced))
        bonus = (discounts * centred).sum(-1) / jnp.maximum(deviation, 1e-6)
        bonus = bonus[..., None] if self.spec.team else bonus
        unit = STRENGTH * max(1 - self.agent.gamma, 0.01) * own.sizes.size(largest_return=5)
        heeded = jnp.where(own.prizes.is_met, 1, MUTED ** jnp.minimum(own.weight, 1))
        batch = batch.scaled(heeded)
        return batch._replace(reward=batch.reward + own.weight * unit * bonus)

    def on_interruption(self, own: NoveltyState) -> NoveltyState:
        everywhere = jnp.ones(self.spec.num_envs, bool)
        return own._replace(
            visited=jnp.zeros_like(own.visited),
            prizes=own.prizes._replace(age=jnp.zeros_like(own.prizes.age)),
            sizes=own.sizes.restart(everywhere),
        )

    def metrics(self, own: NoveltyState) -> dict[str, float]:
        return {"novelty": float(own.weight), "cells": int((own.counts[1:] > 0).sum())}


def _measure_distance(batch: Experience) -> Array:
    """Measure how far each step leads from the batch's mean, in standard deviations."""
    assert isinstance(batch, Batch) and batch.next_observation.vector is not None
    centred = batch.next_observation.vector - batch.next_observation.vector.mean(0)
    return jnp.sqrt((centred**2 / jnp.maximum(centred.var(0), 1e-12)).mean(-1))


def _index_choice(ruler: Ruler, frame: Frame, action: Array) -> Array:
    categories = action if frame.categories is None else jnp.hstack([frame.categories, action])
    return hash_cells(ruler.codes(numbers_of(frame)), categories)[:, 0] >> (32 - TABLE_BITS)
