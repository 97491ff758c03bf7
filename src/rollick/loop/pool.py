"""The learner's earlier policies, which play against it so that it keeps beating them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rollick.core import Frame
from rollick.maths.counting import Count
from rollick.maths.trees import where_env
from rollick.policy.model import Model, PolicyState

# A policy from the share s of the run so far is kept with a density of s ** (RECENCY - 1).
RECENCY = 3


class Pool(NamedTuple):
    models: Model  # each array has a first axis, of the policies
    past: PolicyState | None  # [lane] what they remember of the games in progress

    @staticmethod
    def of(model: Model, size: int, frame: Frame) -> "Pool":
        past = jax.eval_shape(lambda: model.act(None, frame, None, None)[1])
        models = jax.tree.map(lambda x: jnp.stack([x] * size), model)
        return Pool(models, jax.tree.map(jnp.zeros_like, past))

    @property
    def size(self) -> int:
        return len(self.models.reward_scale)

    def offered(self, latest: Model, rounds: Count, key: Array) -> "Pool":
        """Each place in turn may take the latest policy, with a chance that falls as 1 / time.

        That is reservoir sampling: the pool spans the run, however long it turns out to be.
        """
        place = rounds.words[0] % self.size
        takes = jax.random.uniform(key) * rounds.roughly() < RECENCY * self.size

        def written(all_: Array, new: Array) -> Array:
            return jax.lax.dynamic_update_index_in_dim(
                all_, jnp.where(takes, new, all_[place]), place, 0
            )

        return self._replace(models=jax.tree.map(written, self.models, latest))

    def act(self, frame: Frame, first: Array, new: Array, key: Array) -> tuple["Pool", Array]:
        """Each policy samples for its own block of lanes. Only a `new` frame is remembered."""
        words = jax.random.bits(key, (self.size, 2))
        past, frame, first = jax.tree.map(
            lambda x: x.reshape(self.size, -1, *x.shape[1:]), (self.past, frame, first)
        )
        answer = jax.vmap(Model.act)(self.models, past, frame, first, words)
        action, past = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), answer)
        return self._replace(past=where_env(new, past, self.past)), action
