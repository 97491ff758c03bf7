"""Copies of a JAX environment as one batch, with auto-reset, inside compiled code."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rollick.core import ACT, Episode, Frame, Several, Timestep
from rollick.envs.observations import MASK
from rollick.envs.reader import SUMMED, Protocol, episode_of, is_flag
from rollick.envs.teams.layouts import TeamActions
from rollick.envs.teams.reader import scored
from rollick.errors import Refused
from rollick.maths.keys import key_from
from rollick.maths.noise import uniform_action
from rollick.nets.perception import per_copy
from rollick.tasks.interface import JaxEnv

FAULTS = (
    "the reward is NaN or infinite",
    "the observation holds NaN or infinity",
    "the action mask allows no move, yet the episode has not ended",
)


class Playing(NamedTuple):
    state: Any
    length: Array
    sums: Array  # [copy, column] of the reward or each member's, and then of each number in info


class Outcome(NamedTuple):
    timestep: Timestep
    record: Array  # [copy, column] what `episode` reads, where one ended
    faults: Array  # [copy, fault]


@dataclass(frozen=True)
class CompiledEnv:
    env: JaxEnv
    protocol: Protocol
    copies: int
    info: dict[str, bool]  # the scalars in info, and whether each is a flag

    @staticmethod
    def of(env: JaxEnv, protocol: Protocol, copies: int) -> "CompiledEnv":
        def one_step(key: Array) -> dict[str, Any]:
            action = uniform_action(protocol.actions.spec, 1, None, key)[0]
            return env.step(env.reset(key)[0], protocol.actions.decode(action, jnp), key)[5]

        info = jax.eval_shape(lambda: one_step(key_from()))
        if MASK in info:
            raise Refused(f"A JAX environment gives its mask as the observation's {MASK!r} leaf.")
        scalars = {name: x for name, x in info.items() if getattr(x, "shape", None) == ()}
        flags = {name: is_flag(name, np.zeros((), x.dtype)[()]) for name, x in scalars.items()}
        return CompiledEnv(env, protocol, copies, flags)

    def reset(self, key: Array, seeds: Array | None = None) -> tuple[Playing, Frame]:
        """Copies that are given the same one of `seeds` start alike."""
        if seeds is None:
            keys = jax.random.split(key, self.copies)
        else:
            keys = jax.vmap(jax.random.fold_in, (None, 0))(key, seeds)
        state, observation = jax.vmap(self.env.reset)(keys)
        sums = jnp.zeros((self.copies, self.earners + len(self.info)), jnp.float32)
        return Playing(state, jnp.zeros(self.copies, jnp.int32), sums), self._frame(observation)

    def step(
        self,
        before: Playing,
        action: Array,
        step_key: Array,
        reset_key: Array,
        orders: Array | None,
    ) -> tuple[Playing, Outcome]:
        state, observation, reward, terminated, truncated, info = jax.vmap(self.env.step)(
            before.state,
            self.protocol.actions.decode(action, jnp),
            jax.random.split(step_key, self.copies),
        )
        actions = self.protocol.actions
        rewards = (
            [reward[x] for x in actions.agents] if isinstance(actions, TeamActions) else [reward]
        )
        numbers = jnp.stack([*rewards, *(info[name] for name in self.info)], -1, dtype=jnp.float32)
        each = numbers[:, : self.earners]
        reward = each if isinstance(actions.spec, Several) else each.sum(-1)
        playing = Playing(state, before.length + 1, before.sums + jnp.nan_to_num(numbers))
        limit = self.protocol.options.max_episode_steps or self.env.max_episode_steps or 2**31 - 1
        terminated = terminated.astype(bool)
        truncated = truncated.astype(bool) | (playing.length >= limit)
        ended = terminated | truncated
        fresh, first_frame = self.reset(reset_key, orders)
        frame = self._frame(observation)
        faults = self._faults(each.sum(-1), frame, per_copy(ended, first_frame, frame))
        if frame.mask is not None:
            stuck = ~self.protocol.actions.has_a_move(frame.mask, jnp)
            frame = frame._replace(mask=frame.mask | stuck[:, None])
        valid = jnp.ones(self.copies, bool)
        timestep = Timestep(frame, reward, terminated, truncated, valid, ended, ended, first_frame)
        record = jnp.column_stack([playing.length, playing.sums, numbers[:, self.earners :]])
        if orders is not None:
            # Every copy has stepped, and the step is undone for those that were not to.
            valid, playing = orders == ACT, per_copy(orders == ACT, playing, before)
            timestep = per_copy(valid, timestep, jax.tree.map(jnp.zeros_like, timestep))
            timestep = timestep._replace(
                first=timestep.first | (orders >= 0), first_frame=first_frame
            )
            faults &= valid[:, None]
        return per_copy(timestep.first, fresh, playing), Outcome(timestep, record, faults)

    def _frame(self, observation: Any) -> Frame:
        layout, actions = self.protocol.observations, self.protocol.actions
        frame = layout.encode(observation, (self.copies,), jnp)
        if not actions.takes_mask or (mask := layout.mask_in(observation)) is None:
            return frame
        return frame._replace(mask=actions.encode_mask(mask, (self.copies,), jnp))

    def _faults(self, reward: Array, result: Frame, acted_on: Frame) -> Array:
        arrays = [x.reshape(self.copies, -1) for x in jax.tree.leaves((result, acted_on))]
        finite = jnp.stack([jnp.isfinite(x).all(-1) for x in arrays]).all(0)
        movable = acted_on.mask is None or self.protocol.actions.has_a_move(acted_on.mask, jnp)
        return ~jnp.stack(jnp.broadcast_arrays(jnp.isfinite(reward), finite, movable), -1)

    @property
    def earners(self) -> int:
        return len(getattr(self.protocol.actions, "agents", [None]))

    @property
    def record_width(self) -> int:
        return 1 + self.earners + 2 * len(self.info)

    def episode(self, record: list[float]) -> Episode:
        length, returns, numbers = record[0], record[1:][: self.earners], record[1 + self.earners :]
        score, metrics = (
            scored(self.protocol, returns) if self.protocol.is_team else (returns[0], {})
        )
        for index, (name, flag) in enumerate(self.info.items()):
            if math.isfinite(last := numbers[len(self.info) + index]):
                metrics[name] = last
            if not flag:
                metrics[name + SUMMED] = numbers[index]
        return episode_of(score, int(length), metrics)
