"""Evolutionary reinforcement learning.

Khadka and Tumer 2018, "Evolution-Guided Policy Gradient in Reinforcement Learning". A population
of actors evolves on the returns of whole episodes, which no discount shortens and no critic can
misjudge. All that they play goes into one replay, from which DDPG or TD3 learns; and now and then
that learner's actor joins the population, to spread if it is good and die out if it is not.

Departures from the paper: every member's episodes start from the same seeds, so that luck does not
rank them; the learner's updates are spread over a generation, not saved for its end; a discarded
slot gets one child of a crossing, not one of a pair; the critic is DDPG's or TD3's own.
"""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rollick.agents.base import Agent, AgentState, Decision, Learned
from rollick.agents.common.episode_queue import EpisodeQueue
from rollick.agents.common.settings import WithCritic, WithNoise, WithReplay
from rollick.agents.ddpg import DDPG
from rollick.agents.td3 import TD3
from rollick.buffers.replay import ReplayBuffer
from rollick.core import SEEDS, Batch, Observation, Spec, Timestep
from rollick.errors import Refused
from rollick.maths.counting import Clock
from rollick.maths.evolution import breed, member, with_member
from rollick.networks.heads import DeterministicActor, PolicyNetworks
from rollick.networks.layers import MLP, Activation
from rollick.schedules import Schedule
from rollick.settings import setting, settings_of


class Evolution(NamedTuple):
    population: DeterministicActor
    champion: DeterministicActor  # the fittest of the last whole generation
    queue: EpisodeQueue  # each member's episodes in turn, and then the learner's one
    generations: Array
    fitness: Array  # the best, the mean and the learner's, in that generation
    protected: Array  # [member] is an elite's unchanged copy
    synced: Array  # [member] is the learner's actor, copied in and not yet judged
    fates: Array  # how many such copies became elites, were selected and were discarded


class State(NamedTuple):
    learner: AgentState
    evolution: Evolution


@dataclass(frozen=True, kw_only=True)
class ERL(WithNoise, WithCritic, WithReplay):
    """Evolutionary RL: a population of actors and a gradient learner that help each other."""

    accepts = ("continuous",)
    controls_resets, can_remember = True, False

    learning_rate: Schedule = 5e-5
    critic_learning_rate: Schedule | None = 5e-4
    batch_size: int = 128
    hidden: tuple[int, ...] = (128, 128)
    activation: Activation = "tanh"
    layer_norm: bool = True
    critic_hidden: tuple[int, ...] | None = (400, 300)
    critic_activation: Activation | None = "elu"
    critic_max_grad_norm: float | None = 10.0
    learning_starts: int = 640
    random_steps: int | None = 0
    tau: float | None = 1e-3
    noise: Schedule = 0.06
    noise_kind: Literal["gaussian", "ou"] = "ou"
    learner: Literal["ddpg", "td3", "none"] = setting(
        "ddpg", "The gradient learner; none leaves plain neuro-evolution.", fixed=True
    )
    population: int = setting(10, "Actors that evolve.", least=1, most=10_000, fixed=True)
    elite_fraction: float = setting(0.1, "Share of them kept unchanged.", least=0, most=1)
    fitness_episodes: int = setting(
        1, "Episodes that a fitness is the mean of.", least=1, most=1000, fixed=True
    )
    sync_every: int = setting(10, "Generations between copies of the learner's actor.", least=1)
    crossover: float = setting(0.0, "Chance that a winner crosses with another.", least=0, most=1)
    mutation: float = setting(0.9, "Chance that a member mutates.", least=0, most=1)
    mutation_share: float = setting(0.1, "Most of a matrix that then changes.", least=0, most=1)
    mutation_strength: float = setting(0.1, "Size of a change, relative to its weight.", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.population < (least := 2 * self.elites + self.learns):
            raise Refused(
                f"A population of {self.population} is too small for {self.elites} elite(s), each "
                f"of which needs a second place for its copy. Use --population {least} or more, or "
                "lower --elite-fraction."
            )
        if self.warm_up() or self.exploration_rate():
            raise Refused(
                "Random actions would spoil ERL's fitness, and its first population explores "
                "anyway. Leave --random-steps and --epsilon at 0."
            )

    @property
    def elites(self) -> int:
        return max(int(self.elite_fraction * self.population + 1e-9), 1)

    @property
    def learns(self) -> bool:
        return self.learner != "none"

    @functools.cached_property
    def inner(self) -> Agent:
        kind: type[Agent] = TD3 if self.learner == "td3" else DDPG
        return kind(**{k: v for k, v in self.values().items() if k in settings_of(kind)})

    def default_num_envs(self) -> int:
        return self.population * self.fitness_episodes + self.learns

    def buffer(self, spec: Spec, frames: int, most_steps: int | None) -> ReplayBuffer:
        if self.learns:
            # Whichever finishes first takes the next episode, so any one may take most steps.
            return super().buffer(spec, frames, most_steps and most_steps * spec.num_envs)
        replay = super().buffer(spec, frames, 0)
        return dataclasses.replace(replay, schedule=dataclasses.replace(replay.schedule, ratio=0))

    def init(self, spec: Spec, key: Array) -> State:
        learner_key, *keys = jax.random.split(key, 1 + self.population)
        learner = self.inner.init(spec, learner_key)
        sizes = self.inner.policy_networks(learner).torso.size, spec.actions.size
        mlps = jax.vmap(lambda key: MLP.create(*sizes, self.architecture, key))(jnp.stack(keys))
        population, nobody = DeterministicActor(mlps), jnp.zeros(self.population, bool)
        queue, counts = (
            EpisodeQueue.of(self.default_num_envs(), spec.num_envs),
            jnp.zeros(3, jnp.int32),
        )
        records = jnp.int32(0), jnp.zeros(3), nobody, nobody, counts
        return State(learner, Evolution(population, member(population, 0), queue, *records))

    def policy_networks(self, state: State) -> PolicyNetworks:
        own = self.inner.policy_networks(state.learner)
        return PolicyNetworks(
            own.torso, state.evolution.champion, own.critic if self.learns else None
        )

    def trained_networks(self, state: State) -> PolicyNetworks:
        if not self.learns:
            return self.policy_networks(state)
        return self.inner.policy_networks(state.learner)

    def after_warm_start(self, state: State) -> State:
        evolution, champion = state.evolution, state.evolution.champion
        learner = eqx.tree_at(
            lambda learner: jax.tree.leaves(self.inner.policy_networks(learner).actor),
            state.learner,
            [jnp.array(leaf) for leaf in jax.tree.leaves(champion)],
        )
        population = with_member(evolution.population, slice(None), champion)
        return State(learner, evolution._replace(population=population))

    def act(
        self, state: State, observation: Observation, carry: Array, clock: Clock, key: Array
    ) -> Decision:
        evolution, queue = state.evolution, state.evolution.queue
        features = self.inner.policy_networks(state.learner).torso(observation)
        # Every member answers for every environment, which costs less than gathering weights would.
        answers = jax.vmap(lambda actor: actor(features))(evolution.population)
        player = queue.episode // self.fitness_episodes
        action = answers[jnp.minimum(player, self.population - 1), jnp.arange(len(player))]
        if self.learns:
            noisy = self.inner.act(state.learner, observation, carry, clock, key)
            action = jnp.where((player == self.population)[:, None], noisy.action, action)
            carry = noisy.carry
        turns = np.arange(len(queue.returns)) % self.fitness_episodes
        seeds = (evolution.generations * self.fitness_episodes + turns) % SEEDS
        return Decision(action, carry, orders=queue.orders(seeds))

    def observe(self, state: State, timestep: Timestep, key: Array) -> State:
        actor = self.inner.policy_networks(state.learner).actor
        evolution = state.evolution._replace(queue=state.evolution.queue.after(timestep))
        # A loop that runs once or not at all, since `cond` would copy the population at each step.
        evolution = jax.lax.while_loop(
            lambda old: ~old.queue.is_busy.any(),
            lambda old: self.evolve(old, actor, key),
            evolution,
        )
        return state._replace(evolution=evolution)

    def after_interruption(self, state: State) -> State:
        evolution = state.evolution
        return state._replace(evolution=evolution._replace(queue=evolution.queue.restart()))

    def evolve(self, old: Evolution, actor: DeterministicActor, key: Array) -> Evolution:
        """Breed the next generation by algorithm 1, once all this one's episodes are played."""
        returns, generations = old.queue.returns, old.generations + 1
        fitness = returns[: self.population * self.fitness_episodes]
        fitness = fitness.reshape(self.population, -1).mean(-1)
        # Between equals, the learner's newcomer goes first, and then a proven elite.
        ranking = jnp.lexsort((~old.protected, ~old.synced, -fitness))
        # A key that depends on `old` stays inside the loop of `observe`. XLA would lift the draws
        # of any other out of it, and make them at every step.
        key = jax.random.fold_in(key, generations)
        mutations = self.mutation, self.mutation_share, self.mutation_strength
        population, fates, protected = breed(
            old.population, ranking, self.elites, self.crossover, mutations, key
        )
        due = self.learns & (generations % self.sync_every == 0)
        weakest = jnp.where(protected, jnp.inf, fitness).argmin()
        # An index past the end writes nothing.
        place = jnp.where(due, weakest, self.population)
        return Evolution(
            population=with_member(population, place, actor),
            champion=member(old.population, ranking[0]),
            queue=EpisodeQueue.of(len(returns), len(old.queue.episode)),
            generations=generations,
            fitness=jnp.stack([fitness.max(), fitness.mean(), returns[-1]]),
            protected=protected,
            synced=jnp.arange(self.population) == place,
            fates=old.fates.at[fates].add(old.synced.astype(jnp.int32)),
        )

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> Learned:
        if not self.learns:
            return Learned(state, {})
        learned = self.inner.learn(state.learner, batch, clock, key)
        return learned._replace(state=state._replace(learner=learned.state))

    def report(self, state: State) -> dict[str, float]:
        evolution = state.evolution
        metrics: dict[str, float] = {"generations": int(evolution.generations)}
        if evolution.generations:
            names = ("best_fitness", "mean_fitness", "learner_fitness")[: 2 + self.learns]
            metrics |= zip(names, np.asarray(evolution.fitness).tolist(), strict=False)
        if judged := (fates := np.asarray(evolution.fates)).sum():
            names = "synced_elite", "synced_selected", "synced_discarded"
            metrics |= zip(names, (fates / judged).tolist(), strict=True)
        return metrics
