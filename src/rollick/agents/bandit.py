"""A neural contextual bandit, for decisions that have no bearing on later ones.

This is the regression method (Beygelzimer and Langford 2009, "The Offset Tree"), with the pessimism
of Rashidinejad et al. 2021, "Bridging Offline Reinforcement Learning and Imitation Learning". An
ensemble predicts each action's reward. The actor is taught the best of some candidate actions, by
the ensemble's mean less its spread, among those that the behaviour policy takes in such a context.

Unlike in IQL there is no future to value, so every target is a real reward, and the chief danger is
fitting its noise. Each member therefore leaves out its own share of the steps, which say when to
keep its weights.
"""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.agents.base import Learned, Metrics
from rollick.agents.common.from_logs import StochasticActor, WithLog, random_actor
from rollick.agents.common.validation import Validated
from rollick.core import Batch, Spec
from rollick.maths.counting import Clock
from rollick.maths.moments import Moments
from rollick.networks.heads import Network, PolicyNetworks
from rollick.networks.layers import Activation
from rollick.networks.one_step import BehaviourModels, RewardModels
from rollick.networks.optimiser import Trainable
from rollick.networks.torso import Torso
from rollick.schedules import Schedule
from rollick.settings import setting

BEHAVIOUR_MEMBERS = 2
OWN_CANDIDATES, OTHER_CANDIDATES = 3, 4  # drawn from the actor, and from all that is supported
ACTOR_SHARE = 0.5  # of a batch, for which candidates are valued
NEAR = 0.1  # where numbers span -1 to 1


class Models(NamedTuple):
    rewards: Validated[Network]
    behaviour: Validated[BehaviourModels]
    moments: Moments  # of the rewards


class State(NamedTuple):
    models: Models
    actor: Trainable[StochasticActor]


@dataclass(frozen=True, kw_only=True)
class Bandit(WithLog):
    """A contextual bandit: for one-step decisions, from a log or an environment."""

    accepts = ("choice", "choices", "continuous", "mixed")
    needs_log = False
    looks_ahead = False
    can_remember = False

    hidden: tuple[int, ...] = (64, 64)
    activation: Activation = "silu"
    batch_size: int = 128
    learning_rate: Schedule = 3e-3
    tau: float | None = 0.03
    members: int = setting(
        5, "Models of the reward, each blind to a share of the steps.", least=2, most=64, fixed=True
    )
    pessimism: float = setting(
        0.5, "An action's value is their mean less this many deviations.", least=0
    )
    softness: float = setting(
        0.2, "The actor's temperature, as a share of how much actions differ in value.", above=0
    )
    support: float = setting(
        0.03, "Shun what was taken less than this share of an even chance.", least=0, below=1
    )
    input_penalty: float = setting(
        0.15,
        "How hard those models are pushed to ignore inputs, over the root of the steps.",
        least=0,
    )
    epsilon: Schedule = setting(
        0.2, "Chance of a random action, in an environment.", least=0, most=1
    )

    def exploration_rate(self) -> Schedule:
        return self.epsilon

    def init(self, spec: Spec, key: Array) -> State:
        keys, layers = jax.random.split(key, 4), self.architecture
        torso = Torso.create(spec, layers, keys[0])
        form = torso.size, spec.actions, layers
        rewards = Network(torso, RewardModels.create(self.members, *form, keys[1]))
        behaviour = BehaviourModels.create(BEHAVIOUR_MEMBERS, *form, keys[2])
        optimiser = self.optimiser
        models = Models(
            Validated.start(rewards, optimiser),
            Validated.start(behaviour, optimiser),
            Moments.empty(()),
        )
        return State(models, optimiser.start(random_actor(*form, keys[3])))

    def policy_networks(self, state: State) -> PolicyNetworks:
        torso, rewards = state.models.rewards.best
        critic = dataclasses.replace(rewards, moments=state.models.moments)
        return PolicyNetworks(torso, state.actor.model, critic)

    def after_warm_start(self, state: State) -> State:
        rewards = Validated.start(state.models.rewards.best, self.optimiser)
        return state._replace(models=state.models._replace(rewards=rewards))

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> Learned:
        models, errors = self.fit_models(state.models, batch, clock)
        rows = slice(max(round(ACTOR_SHARE * len(errors)), 1))
        observation, weight = jax.tree.map(lambda x: x[rows], (batch.observation, batch.weight))
        features, mask = models.rewards.best.torso(observation), observation.mask
        candidates = self.propose(models, state.actor.model, features, mask, key)
        values, target = self.judge(models, features, mask, candidates)
        choices = len(models.rewards.best.head.sizes)

        def loss(actor: StochasticActor) -> tuple[Array, None]:
            """This is the cross-entropy among the candidates alone, whoever proposed them."""
            options = actor.distribution(features, mask)
            logits = jax.vmap(options.log_probability)(candidates.astype(batch.action.dtype))
            # A far target counts for less, so that between two good amounts it takes one, and not
            # their mean.
            distance = (target * jnp.abs(candidates - options.mode())[..., choices:].sum(-1)).sum(0)
            pull = jax.lax.stop_gradient(weight / (1 + distance / NEAR))
            return -jnp.mean(pull * (target * jax.nn.log_softmax(logits, 0)).sum(0)), None

        actor, actor_loss, _ = state.actor.minimise(loss, clock)
        metrics: Metrics = {
            "value": models.moments.mean + jnp.sqrt(models.moments.variance) * values[0].mean(),
            "value_loss": jnp.mean(errors**2),
            "actor_loss": actor_loss,
            "unfinished": jnp.mean(batch.discount > 0),
        }
        return Learned(State(models, actor), metrics, errors)

    def fit_models(
        self, models: Models, batch: Batch, clock: Clock
    ) -> tuple[Models, Float[Array, " batch"]]:
        """Update the models of the reward and of the behaviour, and give the held-out errors."""
        moments = models.moments.including(batch.reward, batch.weight > 0)
        observation = batch.observation
        deviation = jnp.sqrt(moments.variance)
        target = (batch.reward - moments.mean) / (deviation + (deviation == 0))

        assert batch.slot is not None
        # Each step fills two slots, so their mean number is about how many steps there are.
        strength = self.input_penalty * jax.lax.rsqrt(jnp.mean(batch.slot, dtype=jnp.float32) + 100)

        def squared_errors(network: Network) -> Array:
            return (network.head(network.torso(observation), batch.action) - target) ** 2

        def penalty(network: Network) -> Array:
            """This is the group lasso, over the weights that leave each input."""
            weights = network.head.members.layers[0].weight
            return strength * jnp.sqrt((weights**2).sum(-1) + 1e-8).sum(-1).mean()

        def surprise(behaviour: BehaviourModels) -> Array:
            return -behaviour(features, observation.mask).of(batch.action).sum(-1)

        tau, features = self.tau or 1.0, models.rewards.best.torso(observation)
        rewards, losses = models.rewards.learn(squared_errors, batch, tau, clock, penalty)
        behaviour, _ = models.behaviour.learn(surprise, batch, tau, clock)
        return Models(rewards, behaviour, moments), jnp.sqrt(losses)

    def propose(
        self,
        models: Models,
        actor: StochasticActor,
        features: Array,
        mask: Array | None,
        key: Array,
    ) -> Float[Array, "candidate batch column"]:
        """Return the actor's greedy action, some of its others, and some from all the support."""
        own_key, other_key = jax.random.split(key)
        options, logged = actor.distribution(features, mask), models.behaviour.best
        own = jax.vmap(options.sample)(jax.random.split(own_key, OWN_CANDIDATES))
        others = logged.pooled(features, mask).draw(OTHER_CANDIDATES, self.support, other_key)
        return jnp.concatenate([options.mode()[None], own, others], dtype=jnp.float32)

    def judge(
        self, models: Models, features: Array, mask: Array | None, candidates: Array
    ) -> tuple[Float[Array, "candidate batch"], Float[Array, "candidate batch"]]:
        """Return the candidates' standardised values, and the chances that the actor is taught."""
        rewards, logged = models.rewards.best.head, models.behaviour.best.pooled(features, mask)
        is_choice = jnp.arange(candidates.shape[-1]) < len(rewards.sizes)
        inside = jnp.where(is_choice, candidates, candidates.clip(-1, 1))
        values = rewards(jnp.broadcast_to(features, (len(inside), *features.shape)), inside)
        scores = values.mean(0) - self.pessimism * values.std(0)
        logits = (scores - scores.max(0)) / (self.softness * scores.std(0).mean() + 1e-9)
        is_supported = jax.vmap(lambda action: logged.supports(action, self.support))(inside)
        return values.mean(0), jax.nn.softmax(logits, 0, where=is_supported)

    def advice(self, metrics: dict[str, float]) -> str | None:
        if metrics.get("unfinished", 0) < 0.5:
            return None
        return (
            "Episodes go on after a step, and bandit values only that step's reward. If an action "
            "bears on later rewards, use another algorithm."
        )
