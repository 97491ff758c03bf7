"""Many JAX environments as one batch, with auto-reset, inside compiled code."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from rollick.core import ACT, DURATION, STATUS, Episode, Frame, Timestep
from rollick.envs.episodes import (
    NO_DURATION,
    SUMMED,
    cost_metrics,
    episode_of,
    is_flag,
    no_such_cost,
)
from rollick.envs.options import EnvOptions
from rollick.envs.vector.team_monitor import score_team
from rollick.errors import Refused
from rollick.maths.keys import key_from, keys_for
from rollick.maths.noise import uniform_action
from rollick.maths.trees import where_env
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.observations import MASK
from rollick.spaces.pointers import apply_pointer
from rollick.tasks.interface import JaxEnv

FAULTS = (
    "the reward is NaN or infinite",
    "the observation holds NaN or infinity",
    "the action mask allows no move, yet the episode has not ended",
)


class VecEnvState(NamedTuple):
    state: PyTree
    length: Array
    sums: Array  # [env, column] of the reward or each member's, and then of each number in info


class CompiledStep(NamedTuple):
    timestep: Timestep
    record: Array  # [env, column] what `episode` reads, where one ended
    faults: Array  # [env, fault]


@dataclass(frozen=True)
class CompiledEnv:
    env: JaxEnv
    codec: SpaceCodec
    options: EnvOptions
    num_envs: int
    info: dict[str, bool]  # the scalars in info, and whether each is a flag
    keys: Callable[[Array], Array]  # from rollick's to the environment's

    @staticmethod
    def of(env: JaxEnv, codec: SpaceCodec, options: EnvOptions, num_envs: int) -> "CompiledEnv":
        def one_step(key: Array) -> dict[str, Array]:
            action = uniform_action(codec.actions.spec, 1, None, key_from())[0]
            return env.step(env.reset(key)[0], codec.actions.decode(action, jnp), key)[5]

        keys = keys_for(one_step)
        info = jax.eval_shape(one_step, keys(key_from()))
        if MASK in info:
            raise Refused(f"A JAX environment gives its mask as the observation's {MASK!r} leaf.")
        scalars = {name: x for name, x in info.items() if getattr(x, "shape", None) == ()}
        flags = {name: is_flag(name, np.zeros((), x.dtype)[()]) for name, x in scalars.items()}
        if missing := options.limits.keys() - flags.keys():
            raise Refused(no_such_cost(min(missing), flags, "its step"))
        if options.durations and DURATION not in flags:
            raise Refused(f"{NO_DURATION}, and this environment gives none.")
        return CompiledEnv(env, codec, options, num_envs, flags, keys)

    def reset(self, key: Array, seeds: Array | None = None) -> tuple[VecEnvState, Frame]:
        """Environments that are given the same one of `seeds` start alike."""
        if seeds is None:
            keys = jax.random.split(key, self.num_envs)
        else:
            keys = jax.vmap(jax.random.fold_in, (None, 0))(key, seeds)
        state, observation = jax.vmap(self.env.reset)(self.keys(keys))
        sums = jnp.zeros((self.num_envs, self.earners + len(self.info)), jnp.float32)
        return VecEnvState(state, jnp.zeros(self.num_envs, jnp.int32), sums), self._frame(
            observation
        )

    def step(
        self,
        before: VecEnvState,
        action: Array,
        step_key: Array,
        reset_key: Array,
        orders: Array | None,
    ) -> tuple[VecEnvState, CompiledStep]:
        state, observation, reward, terminated, truncated, info = jax.vmap(self.env.step)(
            before.state,
            self.codec.actions.decode(action, jnp),
            self.keys(jax.random.split(step_key, self.num_envs)),
        )
        rewards = [reward[agent] for agent in self.codec.agents] or [reward]
        numbers = jnp.stack([*rewards, *(info[name] for name in self.info)], -1, dtype=jnp.float32)
        each = numbers[:, : self.earners]
        reward = each if self.codec.rewards_each else each.sum(-1)
        playing = VecEnvState(state, before.length + 1, before.sums + jnp.nan_to_num(numbers))
        limit = self.options.max_episode_steps or self.env.enforced_limit or 2**31 - 1
        terminated = terminated.astype(bool)
        truncated = truncated.astype(bool) | (playing.length >= limit)
        ended = terminated | truncated
        frame = self._frame(observation)
        fresh, first_frame = self._starts((playing, frame), ended, reset_key, orders)
        faults = self._faults(each.sum(-1), frame, where_env(ended, first_frame, frame))
        if frame.mask is not None:
            stuck = ~self.codec.actions.has_a_move(frame.mask, jnp)
            frame = frame._replace(mask=frame.mask | stuck[:, None])
        valid = jnp.ones(self.num_envs, bool)
        timestep = Timestep(frame, reward, terminated, truncated, valid, ended, ended, first_frame)
        if self.options.limits:
            # NaN is how compiled code leaves a number out.
            cost = jnp.stack([info[name] for name in self.options.limits], -1, dtype=jnp.float32)
            timestep = timestep._replace(cost=jnp.nan_to_num(cost))
        if self.options.durations:
            timestep = timestep._replace(duration=info[DURATION].astype(jnp.float32))
        record = jnp.column_stack([playing.length, playing.sums, numbers[:, self.earners :]])
        if orders is not None:
            # Every environment has stepped, and the step is undone for those that were not to.
            valid, playing = orders == ACT, where_env(orders == ACT, playing, before)
            timestep = where_env(valid, timestep, jax.tree.map(jnp.zeros_like, timestep))
            timestep = timestep._replace(
                first=timestep.first | (orders >= 0), first_frame=first_frame
            )
            faults &= valid[:, None]
        return where_env(timestep.first, fresh, playing), CompiledStep(timestep, record, faults)

    def _starts(
        self, like: tuple[VecEnvState, Frame], ended: Array, key: Array, orders: Array | None
    ) -> tuple[VecEnvState, Frame]:
        """Start a new episode for every environment, of which only some are taken up."""
        if orders is not None or not self.env.resets_slowly:
            return self.reset(key, orders)
        return jax.lax.cond(ended.any(), lambda: self.reset(key), lambda: like)

    def _frame(self, observation: PyTree) -> Frame:
        layout, actions = self.codec.observations, self.codec.actions
        frame = layout.encode(observation, (self.num_envs,), jnp)
        if self.codec.is_team and STATUS in observation:
            frame = frame._replace(status=observation[STATUS])
        if actions.takes_mask and (mask := layout.mask_in(observation)) is not None:
            frame = frame._replace(mask=actions.encode_mask(mask, (self.num_envs,), jnp))
        return apply_pointer(self.codec, frame, jnp)

    def _faults(self, reward: Array, result: Frame, acted_on: Frame) -> Array:
        arrays = [x.reshape(self.num_envs, -1) for x in jax.tree.leaves((result, acted_on))]
        finite = jnp.stack([jnp.isfinite(x).all(-1) for x in arrays]).all(0)
        movable = acted_on.mask is None or self.codec.actions.has_a_move(acted_on.mask, jnp)
        return ~jnp.stack(jnp.broadcast_arrays(jnp.isfinite(reward), finite, movable), -1)

    @property
    def earners(self) -> int:
        return len(self.codec.agents) or 1

    @property
    def record_width(self) -> int:
        return 1 + self.earners + 2 * len(self.info)

    def episode(self, record: list[float]) -> Episode:
        length, returns, numbers = record[0], record[1:][: self.earners], record[1 + self.earners :]
        score, metrics = (
            score_team(self.codec, self.options.team_score, returns)
            if self.codec.is_team
            else (returns[0], {})
        )
        for index, (name, flag) in enumerate(self.info.items()):
            if math.isfinite(last := numbers[len(self.info) + index]):
                metrics[name] = last
            if not flag:
                metrics[name + SUMMED] = numbers[index]
        totals = [numbers[[*self.info].index(name)] for name in self.options.limits]
        return episode_of(score, int(length), metrics | cost_metrics(totals, self.options.limits))
