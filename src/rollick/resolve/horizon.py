"""Measuring how far ahead a policy must look, where rewards come long after their causes."""

from typing import NamedTuple

import numpy as np

from rollick.resolve.probe import Played

FEWEST_EPISODES = 8
SHORTEST_WAIT = 10  # steps between rewards, from which they count as late
REGULARLY = 0.9  # of episodes are paid; if fewer, rewards are rare and must be searched for
BEST = 0.2  # of the episodes
LOST = 0.5  # of their lead over the rest, at which a discount misleads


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
