"""The cross-fitted models of a one-step log, from which a doubly robust estimate is made.

They are the ones that `bandit` learns. Each row is predicted by the member that left it out.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rollick.agents.bandit import BEHAVIOUR_MEMBERS, Bandit, Models
from rollick.agents.common.validation import is_held_out
from rollick.analysis.logged_steps import LoggedSteps
from rollick.core import Actions, Batch, Choices, Continuous, MixedActions, Observation, Spec
from rollick.maths.counting import Clock, Count
from rollick.maths.keys import draw_words, key_from
from rollick.networks.one_step import BINS, BehaviourModels, RewardModels
from rollick.schedules import Linear

CHUNK = 2048  # rows, always, so that each function is compiled once
DRAWS = 32  # of supported actions, among which a member's best is found


class ActionCoding:
    """This gives a log's actions as an agent has them: choices, and then numbers from -1 to 1."""

    def __init__(self, data: LoggedSteps) -> None:
        self.coding, self.is_choice = data.action_coding, data.are_choices
        self.levels = [np.unique(x) for x in data.actions[data.rows][:, self.is_choice].T]
        self.spans = (self.coding.most - self.coding.least)[~self.is_choice]

    @property
    def spec(self) -> Actions:
        choices, numbers = Choices(tuple(map(len, self.levels))), Continuous(len(self.spans))
        if choices.size and numbers.size:
            return MixedActions((choices, numbers))
        return choices if choices.size else numbers

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """An action that was never logged becomes the nearest that was."""
        pairs = zip(self.levels, actions[:, self.is_choice].T, strict=True)
        indices = [np.searchsorted((own[1:] + own[:-1]) / 2, x) for own, x in pairs]
        numbers = 2 * (actions - self.coding.least)[:, ~self.is_choice] / self.spans - 1
        return np.column_stack([*indices, numbers.clip(-1, 1)]).astype(np.float32)


class CrossFitted:
    """These models take an encoded action for each of the log's `rows`, and answer for each."""

    def __init__(self, data: LoggedSteps, updates: int, random: np.random.Generator) -> None:
        self.rows = rows = np.unique(data.rows)
        self.coding, self.key = ActionCoding(data), key_from(draw_words(random))
        self.inputs = data.observation_coding.encode(data.observations[rows]).astype(np.float32)
        if data.log.masks is not None:
            # What was legal bears on what was done, and may show nowhere else.
            self.inputs = np.hstack([self.inputs, data.log.masks[rows]], dtype=np.float32)
        self.actions, self.rewards = self.coding.encode(data.actions[rows]), data.log.rewards[rows]
        self.agent = Bandit(learning_rate=Linear(1e-2, 1e-4, updates))
        # Padding lets logs of like sizes share their compiled code.
        padded = np.arange(max(2**15, 2 ** (len(rows) - 1).bit_length())) % len(rows)
        tables = (x[padded] for x in (self.inputs, self.actions, self.rewards))
        spec = Spec(self.inputs.shape[1], (), self.coding.spec, 1)
        self.models = _fit(self.agent, spec, *tables, len(rows), updates, self.key)

    def predict(self, actions: np.ndarray, pooled: bool = False) -> np.ndarray:
        """Return the reward according to the member that left each row out, or to all of them."""
        each = _in_chunks(_predict, self.models.rewards.best.head, self.inputs, actions).T
        moments = self.models.moments
        each = float(moments.mean) + float(moments.variance) ** 0.5 * each.astype(float)
        return each.mean(0) if pooled else (each * self._folds(self.agent.members)).sum(0)

    def propensities(self, actions: np.ndarray) -> np.ndarray:
        """Return the behaviour policy's chance of each column, or the chance of its bin."""
        each = _in_chunks(_look_up, self.models.behaviour.best, self.inputs, actions)
        return np.exp((each * self._folds(BEHAVIOUR_MEMBERS).T[..., None]).sum(1, dtype=float))

    @property
    def even_chances(self) -> np.ndarray:
        return 1 / np.array([*map(len, self.coding.levels), *[BINS] * len(self.coding.spans)])

    def find_favourites(self) -> np.ndarray:
        """Return the supported action that is best according to the member that left a row out."""
        favourites, models = np.empty_like(self.actions), self.models
        for member, rows in enumerate(self._folds(self.agent.members)):
            own = jax.tree.map(lambda x, k=member: x[k : k + 1], models.rewards.best.head)
            given = own, models.behaviour.best, self.key
            favourites[rows] = _in_chunks(_find_best, given, self.inputs[rows])
        return favourites

    def _folds(self, members: int) -> np.ndarray:
        return np.asarray(is_held_out(_slot_of(np.arange(len(self.inputs))), members))


def _slot_of(row: Array | np.ndarray) -> Array:
    """Number a row as replay would, where each episode's last frame has a slot too."""
    return 2 * jnp.asarray(row)


def _in_chunks(function: Callable[..., Array], models: object, *tables: np.ndarray) -> np.ndarray:
    count = len(tables[0])
    chunks = (np.arange(start, start + CHUNK) % count for start in range(0, count, CHUNK))
    return np.concatenate([function(models, *(x[rows] for x in tables)) for rows in chunks])[:count]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _fit(
    agent: Bandit,
    spec: Spec,
    inputs: Array,
    actions: Array,
    rewards: Array,
    count: int,
    updates: int,
    key: Array,
) -> Models:
    def update(number: Array, models: Models) -> Models:
        rows = jax.random.randint(jax.random.fold_in(key, number), (agent.batch_size,), 0, count)
        seen, ones = Observation(inputs[rows], (), None), jnp.ones(len(rows))
        batch = Batch(seen, actions[rows], rewards[rows], 0 * ones, seen, ones, slot=_slot_of(rows))
        done = Count.of(0).plus(number)
        return agent.fit_models(models, batch, Clock(done, done, done))[0]

    return jax.lax.fori_loop(0, updates, update, agent.init(spec, key).models)


@jax.jit
def _predict(rewards: RewardModels, inputs: Array, actions: Array) -> Array:
    return rewards(inputs, actions).T


@jax.jit
def _look_up(behaviour: BehaviourModels, inputs: Array, actions: Array) -> Array:
    return behaviour(inputs, None).of(actions).swapaxes(0, 1)


@jax.jit
def _find_best(given: tuple[RewardModels, BehaviourModels, Array], inputs: Array) -> Array:
    rewards, behaviour, key = given
    drawn = behaviour.pooled(inputs, None).draw(DRAWS, Bandit.support, key)
    values = jax.lax.map(lambda actions: rewards(inputs, actions)[0], drawn)
    return drawn[values.argmax(0), jnp.arange(len(inputs))]
