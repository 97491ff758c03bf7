"""These heads are for choices and numbers that apply at once."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.core import Choices, MixedActions
from rollick.maths.distributions import Gaussian, SquashedGaussian
from rollick.maths.mixed import Blend, Mixed, combinations
from rollick.networks.heads import ChoiceNetwork, Features, categorical
from rollick.networks.layers import Architecture
from rollick.networks.lists import beside, choice_network, stretched

MOST_COMBINATIONS = 128  # that a critic has a value for each of
FEW_COMBINATIONS = 8  # that SAC's actor has numbers for each of


class MixedActor(eqx.Module):
    """This actor's numbers are PPO's with a `log_std`, and otherwise SAC's, which outputs it.

    Numbers that all choices share suit only the likeliest. Another choice then looks worse than it
    is, and is never taken up. So where combinations are few, SAC's actor has numbers for `each`.
    """

    mlp: ChoiceNetwork  # for the choices, and then for the numbers
    log_std: Float[Array, " number"] | None
    choices: Choices = eqx.field(static=True)
    numbers: int = eqx.field(static=True)
    each: int | None = eqx.field(static=True, default=None)  # how many those combinations are

    @staticmethod
    def create(
        inputs: int,
        actions: MixedActions,
        architecture: Architecture,
        key: Array,
        log_std: float | None = None,
    ) -> "MixedActor":
        choices = actions.parts[0]
        assert isinstance(choices, Choices)
        numbers, count = actions.parts[1].size, math.prod(choices.sizes)
        is_few = log_std is None and count <= FEW_COMBINATIONS and not choices.pointing
        each = count if is_few else None
        own, gain = (2 * numbers * (each or 1), 1.0) if log_std is None else (numbers, 0.01)
        widths = (*choices.widths, own)
        mlp = choice_network(inputs, widths, choices.pointing, architecture, key, gain)
        log_stds = None if log_std is None else jnp.full(numbers, log_std, jnp.float32)
        return MixedActor(mlp, log_stds, choices, numbers, each)

    def distribution(self, features: Features, mask: Array | None = None) -> Mixed:
        outputs, own = (
            self.mlp(features),
            self.numbers * (1 + (self.log_std is None)) * (self.each or 1),
        )
        legal = None if mask is None else mask[..., : -self.numbers]
        choice = categorical(outputs[..., :-own], self.choices, self.mlp, legal)
        if self.log_std is not None:
            return Mixed(choice, Gaussian(outputs[..., -own:], self.log_std))
        outputs, sizes = outputs[..., -own:], self.choices.sizes if self.each else None
        outputs = outputs.reshape(*outputs.shape[:-1], self.each, -1) if self.each else outputs
        mean, log_std = jnp.split(outputs, 2, axis=-1)
        return Mixed(choice, SquashedGaussian(mean, jnp.clip(log_std, -20, 2)), sizes)


class MixedCritics(eqx.Module):
    """Each critic reads the numbers, and gives a value for each combination of the choices.

    Where those are too many, it gives one for each option, and averages over the choices.
    """

    members: tuple[ChoiceNetwork, ...]
    sizes: tuple[int, ...] = eqx.field(static=True)
    combined: bool = eqx.field(static=True)

    @staticmethod
    def create(
        count: int, inputs: int, actions: MixedActions, architecture: Architecture, key: Array
    ) -> "MixedCritics":
        choices = actions.parts[0]
        assert isinstance(choices, Choices)
        combined = math.prod(choices.sizes) <= MOST_COMBINATIONS and not choices.pointing
        inputs += actions.parts[1].size
        widths = (math.prod(choices.sizes),) if combined else choices.sizes
        members = (
            choice_network(inputs, widths, choices.pointing, architecture, x)
            for x in jax.random.split(key, count)
        )
        return MixedCritics(tuple(members), choices.sizes, combined)

    def __call__(self, features: Features, action: Array | Blend) -> Float[Array, "critic *batch"]:
        numbers = action.numbers if isinstance(action, Blend) else action[..., len(self.sizes) :]
        is_each = isinstance(action, Blend) and numbers.ndim == action.chances.ndim
        if is_each:
            features = jnp.repeat(jnp.asarray(features)[..., None, :], numbers.shape[-2], -2)
        values = jnp.stack([member(beside(features, numbers)) for member in self.members])
        values = (values * jnp.eye(values.shape[-1])).sum(-1) if is_each else values
        more = 0 if self.combined else values.shape[-1] - sum(self.sizes)
        sizes = stretched(self.sizes, self.members[0], more)
        blend = action if isinstance(action, Blend) else Blend.certain(action, sizes)
        return (values * self._weights(blend.chances, sizes)).sum(-1)

    def _weights(self, chances: Array, sizes: tuple[int, ...]) -> Float[Array, "*batch output"]:
        if self.combined:
            return combinations(chances, sizes)
        each = [chances[..., index, :size] for index, size in enumerate(sizes)]
        return jnp.concatenate(each, -1) / len(sizes)

    def value(self, features: Features, action: Array | Blend) -> Float[Array, "*batch"]:
        return self(features, action).mean(0)
