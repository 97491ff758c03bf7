"""These one-step tasks are made up, so that any policy's true value is known."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

Array, Random = np.ndarray, np.random.Generator
PRICES = np.array([5.0, 8.0, 11.0, 14.0, 17.0])
BASKET, ROOT_TAU = 40, np.sqrt(2 * np.pi)
FIXED = np.random.default_rng(1234)
REGIONS, TASTES = FIXED.normal(size=(12, 3)), FIXED.normal(size=(3, 30))
POPULARITY, LIKINGS = FIXED.normal(0, 0.5, 30), FIXED.normal(0, 0.4, (2, 30))


class Task(NamedTuple):
    contexts: Callable[[Random, int], Array]
    behave: Callable[[Random, Array], tuple[Array, Array]]  # actions, and their probabilities
    mean: Callable[[Array, Array], Array]  # of the reward, for contexts and actions
    pay: Callable[[Random, Array, Array], Array]  # a reward, for actions and their means
    options: Array  # among which is about the best action
    held_out: bool = False  # nothing was tuned on it

    def make_log(self, rows: int, seed: int) -> dict[str, Array]:
        contexts = self.contexts(random := np.random.default_rng(seed), rows)
        actions, probabilities = self.behave(random, contexts)
        seen = {f"observation.{k}": column for k, column in enumerate(contexts.T)}
        rewards = self.pay(random, actions, self.mean(contexts, actions))
        return seen | {"action": actions, "reward": rewards, "probability": probabilities}

    def value(self, act: Callable[[Array], Array], rows: int = 50_000) -> float:
        """Return the true mean reward of a function from contexts to their actions."""
        contexts = self.contexts(np.random.default_rng(2**40), rows)
        return float(self.mean(contexts, np.ravel(act(contexts))).mean())

    def act_best(self, contexts: Array) -> Array:
        means = [self.mean(contexts, np.full(len(contexts), x)) for x in self.options]
        return self.options[np.argmax(means, 0)]


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def mostly(usual: Callable[[Array], Array | int], options: int, explore: float) -> Callable:
    """Return a behaviour policy that takes its usual action, or else any."""

    def behave(random: Random, contexts: Array) -> tuple[Array, Array]:
        is_random, own = random.random(len(contexts)) < explore, usual(contexts)
        actions = np.where(is_random, random.integers(options, size=len(contexts)), own)
        return actions, explore / options + (1 - explore) * (actions == own)

    return behave


def revenue(contexts: Array, prices: Array) -> Array:
    x = contexts.T
    return prices * sigmoid((10 + 3 * x[0] - 2 * x[1] + 2 * x[2] * (x[3] > 0) - prices) / 1.5)


def haggle(random: Random, contexts: Array) -> tuple[Array, Array]:
    """Offer a price within 5 of one that rises a little with the customer's worth."""
    middle = 9 + np.tanh(contexts[:, 0])
    return middle + random.uniform(-5, 5, len(contexts)), np.full(len(contexts), 0.1)


def visitors(random: Random, rows: int) -> Array:
    """A region and a device, as codes, and six numbers of which four mean nothing."""
    return np.c_[random.integers((12, 3), size=(rows, 2)), random.normal(size=(rows, 6))]


def click_rate(contexts: Array, items: Array) -> Array:
    region, items = contexts[:, 0].astype(int), items.astype(int)
    taste = 0.4 * (REGIONS[region] * TASTES.T[items]).sum(1)
    liking = (contexts[:, 2:4] * LIKINGS.T[items]).sum(1)
    return sigmoid(-3 + 0.4 * contexts[:, 1] + POPULARITY[items] + taste + liking)


def recovery(contexts: Array, treatments: Array) -> Array:
    """The treatment matters far less than the patient does, in units that are far from 0."""
    x = contexts.T
    effects = [0 * x[0], np.where(x[1] > 0.3, 1.0, -1.0), x[2] * x[3]]
    return 1000 + 4 * x[0] + 2 * np.sin(2 * x[4]) + np.choose(treatments.astype(int), effects)


def prescribe(random: Random, contexts: Array) -> tuple[Array, Array]:
    """Give a dose that is normally spread about one that rises with the patient's weight."""
    noise = random.normal(size=len(contexts))
    return 50 + 8 * np.tanh(contexts[:, 0]) + 12 * noise, np.exp(-(noise**2) / 2) / (12 * ROOT_TAU)


def relief(contexts: Array, doses: Array) -> Array:
    x = contexts.T
    return 2 * x[0] + 5 * np.exp(-(((doses - 50 - 10 * np.tanh(x[1] - x[0] * x[2])) / 10) ** 2))


def favouring(scores: Callable[[Array], Array]) -> Callable:
    """Return a behaviour policy that takes the softmax of these scores."""

    def behave(random: Random, contexts: Array) -> tuple[Array, Array]:
        chances = scipy.special.softmax(scores(contexts), 1)
        actions = (random.random((len(contexts), 1)) > chances.cumsum(1)[:, :-1]).sum(1)
        return actions, chances[np.arange(len(actions)), actions]

    return behave


def spending(contexts: Array, coupons: Array) -> Array:
    segment, tier = contexts.T
    return BASKET * sigmoid(-2.5 + 0.4 * tier + 0.8 * np.sin(2 * segment + 1.7 * coupons))


def shop(random: Random, coupons: Array, means: Array) -> Array:
    """Most customers buy nothing, and what the others spend has a long tail."""
    baskets = BASKET * random.lognormal(-0.5, 1, len(means))
    return baskets * (random.random(len(means)) < means / BASKET)


def queueing(contexts: Array, routes: Array) -> Array:
    x, angles = contexts.T, routes * np.pi / 4
    return -np.exp(x[0] * x[1] / 4) - np.abs(x[2] * np.cos(angles) + x[3] * np.sin(angles) - 1)


def normal(width: int) -> Callable[[Random, int], Array]:
    return lambda random, rows: random.normal(size=(rows, width))


def sell(random: Random, prices: Array, means: Array) -> Array:
    return prices * (random.random(len(means)) < means / prices)


TASKS = {
    # This is examples/pricing.py, and a seed gives the same log as it does there.
    "pricing": Task(
        normal(6),
        mostly(lambda x: 1, 5, 0.3),
        lambda x, offers: revenue(x, PRICES[offers.astype(int)]),
        lambda random, offers, means: sell(random, PRICES[offers], means),
        np.arange(5),
    ),
    "any price": Task(normal(6), haggle, revenue, sell, np.linspace(3, 15, 49)),
    "thirty items": Task(
        visitors,
        mostly(lambda x: x[:, 0].astype(int), 30, 0.7),
        click_rate,
        lambda random, items, means: 1.0 * (random.random(len(means)) < means),
        np.arange(30),
    ),
    "three treatments": Task(
        normal(20),
        mostly(lambda x: 1 * (x[:, 0] < 0), 3, 0.45),
        recovery,
        lambda random, treatments, means: random.normal(means, 2),
        np.arange(3),
    ),
    "any dose": Task(
        normal(5),
        prescribe,
        relief,
        lambda random, doses, means: means + random.standard_t(4, len(means)),
        np.linspace(38, 62, 25),
        held_out=True,
    ),
    "four coupons": Task(
        lambda random, rows: 1.0 * random.integers((6, 3), size=(rows, 2)),
        favouring(lambda x: 0.4 * np.outer(x[:, 1] - 0.5, np.arange(4))),
        spending,
        shop,
        np.arange(4),
        held_out=True,
    ),
    "eight routes": Task(
        normal(10),
        favouring(lambda x: np.sin(np.outer(x[:, 0] * x[:, 1] + x[:, 2], np.arange(8) / 3))),
        queueing,
        lambda random, routes, means: means * random.exponential(size=len(means)),
        np.arange(8),
        held_out=True,
    ),
}
