"""These heads are for an action that is a choice with parameters."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.maths.distributions import Categorical, Certain, Gaussian, pick
from rollick.maths.noise import best_legal
from rollick.maths.parameterised import Hybrid, demote, inverting, joined, ownership, zeroing
from rollick.networks.heads import Features
from rollick.networks.layers import MLP


class BoundedActor(eqx.Module):
    """This actor keeps to [-1, 1] by tanh or by its gradients. Its `scores` come first."""

    mlp: MLP
    squash: bool = eqx.field(static=True)
    scores: int = eqx.field(static=True)
    zeroes: bool | None = eqx.field(static=True, default=None)

    def __call__(self, features: Features, mask: Array | None = None) -> Array:
        bounded = jnp.tanh if self.squash else zeroing if self.zeroes else inverting
        outputs = bounded(self.mlp(features))
        if mask is None or not self.scores:
            return outputs
        scores, parameters = jnp.split(outputs, [self.scores], -1)
        return jnp.concatenate([demote(scores, mask), parameters], -1)

    def distribution(self, features: Features, mask: Array | None = None) -> Certain:
        return Certain(self(features, mask))


class ChoiceValues(eqx.Module):
    """This critic values each choice, given every parameter or, in several passes, its own."""

    mlp: MLP
    sizes: tuple[int, ...] = eqx.field(static=True)
    multi_pass: bool = eqx.field(static=True)

    def __call__(self, features: Features, parameters: Array) -> Float[Array, "*batch choice"]:
        if not self.multi_pass:
            return self.mlp(jnp.concatenate([features, parameters], -1))
        own = parameters[..., None, :] * ownership(self.sizes)
        features = jnp.broadcast_to(features[..., None, :], (*own.shape[:-1], features.shape[-1]))
        return (self.mlp(jnp.concatenate([features, own], -1)) * jnp.eye(len(self.sizes))).sum(-1)

    def value(self, features: Features, action: Array) -> Float[Array, "*batch"]:
        scores, parameters = jnp.split(action, [len(self.sizes)], -1)
        return pick(self(features, parameters), scores.argmax(-1, keepdims=True))


class Chooser(eqx.Module):
    """A chooser takes the legal choice that is worth most with the actor's parameters."""

    actor: BoundedActor
    critic: ChoiceValues

    def distribution(self, features: Features, mask: Array | None = None) -> Certain:
        parameters = self.actor(features)
        choice = best_legal(self.critic(features, parameters), mask)
        return Certain(joined(choice, len(self.critic.sizes), parameters))

    def value(self, features: Features, action: Array) -> Float[Array, "*batch"]:
        return self.critic.value(features, action)


class HybridActor(eqx.Module):
    mlp: MLP  # the choices' logits, then the parameters' means
    log_std: Float[Array, " parameter"]
    sizes: tuple[int, ...] = eqx.field(static=True)

    def distribution(self, features: Features, mask: Array | None = None) -> Hybrid:
        logits, means = jnp.split(self.mlp(features), [len(self.sizes)], -1)
        choice = Categorical.of(logits, (len(self.sizes),), mask)
        return Hybrid(choice, Gaussian(jnp.tanh(means), self.log_std), ownership(self.sizes))
