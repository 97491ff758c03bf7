"""What a run's last lines say when it has not learned, or has not finished learning."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from rollick.config.config import RunSettings
from rollick.config.run import SELF
from rollick.envs.outside import Outside
from rollick.errors import flag

FEWEST_LINES, FEWEST_EPISODES = 10, 20  # below which no curve says anything
CLEARLY = 3  # standard errors
RUNAWAY = 20  # times what any reward that was met could add up to


def diagnose(metrics: list[dict[str, Any]], settings: RunSettings, path: Path) -> list[str]:
    """Sentences that say what was seen and what to try. None if all looks well."""
    if not metrics:
        return []
    if not metrics[-1]["updates"]:
        is_late = settings.run.minutes and metrics[-1]["seconds"] > 54 * settings.run.minutes
        late = "Time ran out before any learning. What it compiled is kept, so give it longer: "
        return [late + longer(settings, path)] if is_late else []
    returns = _column(metrics, "train/return")
    if not metrics[-1]["episodes"]:
        return ["No training episode ever ended. Give a time limit with --max-episode-steps."]
    if _has_run_away(metrics, settings):
        return [
            "The critic's values grew far past any return that was met, so they have diverged. "
            "Try a lower --learning-rate or --gamma, --layer-norm or --normalise-rewards."
        ]
    if len(returns) < FEWEST_LINES or metrics[-1]["episodes"] < FEWEST_EPISODES:
        return []
    evaluations = _column(metrics, "eval/return")
    # Self-play's own returns can be 0 whatever is learned.
    if settings.run.opponent == SELF and not len(evaluations):
        return []
    if np.ptp(every := np.concatenate([returns, evaluations])) <= 1e-6 * np.abs(every).max():
        return [
            f"Every episode returned {returns[0]:.6g}, so no reward was ever met that tells "
            "actions apart. Give it longer, reward progress (--reward-function), or start "
            "from --demonstrations."
        ]
    fifth, start = len(returns) // 5, returns[: max(len(returns) // 20, 1)].mean()
    before, last = returns[-2 * fifth : -fifth].mean(), returns[-fifth:].mean()
    # From one line to the next, so that the trend is not taken for noise.
    error = CLEARLY * np.diff(returns).std() / math.sqrt(fifth)
    best = max(last, np.median(evaluations[-3:]) if len(evaluations) else last)
    # Keeping a limit may well cost more than learning gains, and a base is no random start.
    if best - start <= error and not (settings.env.limit or settings.env.base):
        return [
            f"It plays no better than at its random start: {best:.4g} against {start:.4g}. Check "
            "that the observation shows what an action depends on (if not, try --frame-stack 4 or "
            f"--memory gru), run `rollick check`, or give it longer: {longer(settings, path)}"
        ]
    # Training's returns also rise as its noise fades, though the greedy policy has long settled.
    has_settled = len(evaluations) > 4 and np.argmax(evaluations) < len(evaluations) / 2
    if last - before > max(error, 0.1 * (last - start)) and not has_settled:
        return [
            f"The return was still rising at the end, from {before:.4g} to {last:.4g}. To go on: "
            f"{longer(settings, path)}"
        ]
    return []


def longer(settings: RunSettings, path: Path | str) -> str:
    """A command that doubles the run."""
    run = settings.run
    if run.minutes:
        return resume_command(settings, path, minutes=f"{2 * run.minutes:g}")
    budget = {"steps": 2 * run.steps} if run.steps else {"episodes": 2 * (run.episodes or 0)}
    spent = settings.spent_rates(run.steps or 0, run.episodes or 0)
    rates = {name: f"{_first(settings, name) / 4:g}" for name in spent}
    return resume_command(settings, path, **budget, **rates)


def resume_command(settings: RunSettings, path: Path | str, **changes: object) -> str:
    if isinstance(settings.factory, Outside):
        arguments = "".join(f", {name}={value}" for name, value in changes.items())
        return f"rollick.Learner(..., out={str(path)!r}{arguments})"
    return " ".join([f"rollick resume {path}", *(f"{flag(k)} {x}" for k, x in changes.items())])


def _first(settings: RunSettings, name: str) -> float:
    return max(getattr(settings.agent, name).levels)


def _column(metrics: list[dict[str, Any]], name: str) -> np.ndarray:
    return np.array([line[name] for line in metrics if name in line], float)


def _has_run_away(metrics: list[dict[str, Any]], settings: RunSettings) -> bool:
    values, agent = np.abs(_column(metrics, "learn/value")), settings.agent
    if len(values) < 2:
        return False
    if agent.normalise_rewards:
        largest = 5.0
    else:
        # A short episode's rewards may be met again and again, where it is only cut.
        returns = np.abs(_column(metrics, "train/return"))
        rate = (returns / _column(metrics, "train/length")).max(initial=0)
        largest = max(returns.max(initial=0), rate / max(1 - agent.gamma, 1e-3))
    # Entropy is paid for too, which rewards of about 0 do not show.
    bonus = _column(metrics, "learn/temperature").max(initial=0) / max(1 - agent.gamma, 1e-3)
    is_rising = values[-1] >= values.max() / 2
    return bool(is_rising and values[-1] > RUNAWAY * (largest * agent.reward_scale + bonus) > 0)
