"""Sharing a generation's episodes out among the environments."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from rollick.core import ACT, IDLE, Timestep


class EpisodeQueue(NamedTuple):
    """An environment takes the next episode when it finishes one, and idles once none is left."""

    episode: Array  # [env] which it is playing; past the last, it is idle
    begun: Array  # [env] whether it has been reset for that episode
    handed_out: Array
    returns: Array  # [episode] so far

    @staticmethod
    def of(episodes: int, num_envs: int) -> "EpisodeQueue":
        waiting, returns = jnp.zeros(num_envs, bool), jnp.zeros(episodes, jnp.float32)
        return EpisodeQueue(jnp.arange(num_envs), waiting, jnp.int32(num_envs), returns)

    @property
    def is_busy(self) -> Array:
        return self.episode < len(self.returns)

    def orders(self, seeds: Array) -> Array:
        """Return each environment's order, given the seed that each episode starts from."""
        return jnp.where(self.is_busy, jnp.where(self.begun, ACT, seeds[self.episode]), IDLE)

    def after(self, timestep: Timestep) -> "EpisodeQueue":
        returns = self.returns.at[self.episode].add(timestep.valid * timestep.reward, mode="drop")
        done = timestep.finished
        episode = jnp.where(done, self.handed_out + jnp.cumsum(done) - 1, self.episode)
        begun = (self.begun | timestep.first) & ~done
        return EpisodeQueue(episode, begun, self.handed_out + done.sum(), returns)

    def restart(self) -> "EpisodeQueue":
        """Return the queue with every episode in progress to be played again from its start."""
        returns = self.returns.at[self.episode].set(0, mode="drop")
        return self._replace(begun=jnp.zeros_like(self.begun), returns=returns)
