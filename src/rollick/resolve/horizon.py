"""Measuring how far ahead a policy must look, where rewards come long after their causes."""

from typing import NamedTuple

import jax
import numpy as np

from rollick.core import Actions
from rollick.maths.decomposition import features_of, fit_ridge
from rollick.resolve.history import action_columns, as_columns, standardise
from rollick.resolve.probe import Played

FEWEST_EPISODES = 8
SHORTEST_WAIT = 10  # steps between rewards, from which they count as late
REGULARLY = 0.9  # of episodes are paid; if fewer, rewards are rare and must be searched for
BEST = 0.2  # of the episodes
LOST = 0.5  # of their lead over the rest, at which a discount misleads
FEWEST_PAYMENTS, MOST_COLUMNS = 12, 64
# A sum over steps may leave this share of the payments' variance, and of what the last step leaves.
UNEXPLAINED, OF_LAST_STEP = 0.25, 0.5


class Lateness(NamedTuple):
    """Every episode is paid, but seldom."""

    wait: float  # steps between payments
    repays_waiting: bool  # a discount would prefer episodes that earn less


def measure_lateness(played: Played) -> Lateness | None:
    """Give None if rewards come often, or if many episodes get none."""
    ends = np.flatnonzero(played.ends)
    episodes = [played.rewards[end - played.ages[end] : end + 1].astype(float) for end in ends]
    if len(episodes) < FEWEST_EPISODES:
        return None
    payments = np.array([np.count_nonzero(rewards) for rewards in episodes])
    length = float(np.mean([len(rewards) for rewards in episodes]))
    # If every episode earns the same, only a discount can tell a quick one from a slow one.
    is_paid = np.mean(payments > 0) >= REGULARLY and np.ptp([x.sum() for x in episodes]) > 0
    if not is_paid or (wait := float(length / payments.mean())) < SHORTEST_WAIT:
        return None
    return Lateness(wait, _is_misranked(episodes, length / 2))


def _is_misranked(episodes: list[np.ndarray], horizon: float) -> bool:
    """Return True if the episodes that are best within this horizon are not the best in all."""
    totals = np.array([rewards.sum() for rewards in episodes])
    seen = [rewards @ (1 - 1 / horizon) ** np.arange(len(rewards)) for rewards in episodes]
    count = max(round(BEST * len(totals)), 1)
    best, preferred = (totals[np.argsort(x)[-count:]].mean() for x in (totals, seen))
    return bool(best - preferred > LOST * (best - totals.mean()))


def is_sum_of_steps(played: Played, sizes: tuple[int, ...], actions: Actions) -> bool:
    """Return True if each payment adds up what the steps since the last one earned."""
    stops = (played.rewards != 0) | played.ends
    inputs = np.c_[as_columns(played.next_frames, sizes), action_columns(played.actions, actions)]
    if stops.sum() < FEWEST_PAYMENTS or inputs.shape[1] > MOST_COLUMNS:
        return False
    starts = np.flatnonzero((played.ages == 0) | np.roll(stops, 1))
    lasts = np.r_[starts[1:], len(stops)] - 1
    features = np.array(jax.jit(features_of)(standardise(inputs).astype(np.float32)))
    sums, lasts = np.add.reduceat(features, starts)[stops[lasts]], lasts[stops[lasts]]
    paid, lengths = played.rewards[lasts] / np.abs(played.rewards).max(), sums[:, :1]

    def error_of(table: np.ndarray) -> float:
        return float(jax.jit(fit_ridge)((table.T @ table).astype(np.float32)).error)

    by_sum = error_of(np.c_[sums, paid] / lengths) * np.mean(lengths**2)
    by_last = error_of(np.c_[features[lasts], paid])
    # Where the last step explains everything, a tie must not go to the sum by rounding.
    return bool(
        max(by_sum, 0.005 * paid.var()) < min(UNEXPLAINED * paid.var(), OF_LAST_STEP * by_last)
    )
