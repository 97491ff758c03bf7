"""Looking ahead in a game of one or two players, with a network to guide and to judge.

Danihelka et al. 2022, "Policy Improvement by Planning with Gumbel", as mctx has it. A value is that
of the player to move, so it changes sign wherever the turn passes, which need not be at every move.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rollick.core import MASK, SEEN, Observation
from rollick.networks.heads import PolicyNetworks
from rollick.networks.preprocessor import Preprocessor
from rollick.spaces.observations import ObservationLayout

# Spread over every prior. Values shift a logit by only about 10, so without it no search could
# overrule a network that is sure and wrong.
DOUBT = 0.05


class Positions(Protocol):
    """These are the fields of Pgx's state that a search reads."""

    observation: Array
    legal_action_mask: Array
    current_player: Array
    rewards: Array
    terminated: Array


class Rules(Protocol):
    def step(self, position: Positions, move: Array, key: Array) -> Positions: ...


class Found(NamedTuple):
    move: Array
    policy: Array  # a better one than the network's
    value: Array  # of the move


@dataclass(frozen=True)
class Lookahead:
    """A lookahead is a batch of positions, with the rules that lead on from them."""

    rules: Rules
    positions: Positions
    layout: ObservationLayout
    preprocessor: Preprocessor
    reward_scale: Array | float  # the factor that values are learned under

    def observe(self, positions: Positions) -> Observation:
        mask = positions.legal_action_mask.astype(bool)
        frame = self.layout.encode(
            {SEEN: positions.observation, MASK: mask}, mask.shape[:1], jnp
        )._replace(mask=mask)
        return self.preprocessor(self.preprocessor.filled(frame))

    def search(self, networks: PolicyNetworks, simulations: int, noise: float, key: Array) -> Found:
        """Search each position. With a `noise` of 1 the moves are samples, and with 0 the best."""
        import mctx

        def judge(positions: Positions) -> tuple[Array, Array]:
            observation = self.observe(positions)
            features = networks.torso(observation)
            policy = networks.actor.distribution(features, observation.mask)
            legal = positions.legal_action_mask.astype(bool)
            doubt = jnp.log(DOUBT * legal / jnp.maximum(legal.sum(-1, keepdims=True), 1))
            return jnp.logaddexp(policy.log_probabilities[:, 0], doubt), networks.critic(features)

        def expand(
            _: None, key: Array, move: Array, before: Positions
        ) -> tuple[mctx.RecurrentFnOutput, Positions]:
            after = jax.vmap(self.rules.step)(before, move, jax.random.split(key, len(move)))
            mover, (logits, value) = before.current_player, judge(after)
            reward = self.reward_scale * after.rewards[jnp.arange(len(move)), mover]
            sign = jnp.where(after.current_player == mover, 1.0, -1.0)
            goes_on = ~(before.terminated | after.terminated)
            outcome = mctx.RecurrentFnOutput(
                reward=jnp.where(before.terminated, 0.0, reward),
                discount=goes_on * sign,
                prior_logits=logits,
                value=jnp.where(goes_on, value, 0.0),
            )
            return outcome, after

        logits, value = judge(self.positions)
        illegal = ~self.positions.legal_action_mask.astype(bool)
        root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=self.positions)
        # Stretching the values to [0, 1] would make a favourite of one among equal moves, and
        # self-play would shrink to a few lines.
        as_they_are = functools.partial(
            mctx.qtransform_completed_by_mix_value, rescale_values=False
        )
        found = mctx.gumbel_muzero_policy(
            None,
            key,
            root,
            expand,
            simulations,
            illegal,
            qtransform=as_they_are,
            gumbel_scale=noise,
        )
        values = found.search_tree.summary().qvalues
        return Found(
            found.action, found.action_weights, values[jnp.arange(len(values)), found.action]
        )
