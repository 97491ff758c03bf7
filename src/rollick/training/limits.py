"""Judging a run by its limits on costs."""

from collections.abc import Mapping

from rollick.callbacks.base import Callback, RunView
from rollick.envs.episodes import COST, is_within
from rollick.errors import RunFailed, warn
from rollick.evaluation.evaluate import Evaluation
from rollick.resolve.rehearsal import STEPS_FOR_A_COST
from rollick.storage.folder import read_metrics
from rollick.training.objective import Objective, PlayMore


class WithinLimits(Objective):
    """The highest mean return among the policies that keep every limit."""

    def __init__(self, limits: Mapping[str, float], most_episodes: int) -> None:
        self.limits, self.most_episodes = limits, most_episodes

    def confirm(self, result: Evaluation, play_more: PlayMore) -> Evaluation:
        """Double the episodes while a noisy cost may lie on either side of its limit."""
        while (count := len(result.returns)) < self.most_episodes and self._is_in_doubt(result):
            if (more := play_more(min(count, self.most_episodes - count))) is None:
                break
            result = Evaluation.concatenate([result, more])
        return result

    def flaw(self, result: Evaluation, clearly: bool = False) -> str:
        """Name each cost whose mean is over its limit, or with `clearly`, whose interval is."""
        return ", ".join(
            f"{name} {result.costs[name]:.4g} against {limit:g}"
            for name, limit in self.limits.items()
            if not is_within(_interval(result, name)[0] if clearly else result.costs[name], limit)
        )

    def _is_in_doubt(self, result: Evaluation) -> bool:
        intervals = ((_interval(result, name), limit) for name, limit in self.limits.items())
        return any(is_within(low, x) and not is_within(high, x) for (low, high), x in intervals)


def _interval(result: Evaluation, name: str) -> tuple[float, float]:
    totals = result.metrics[COST + name]
    is_steady = len(totals) > 1 and min(totals) == max(totals)
    return (totals[0], totals[0]) if is_steady else result.interval(totals)


class CostWatch(Callback):
    """Looks at training's own episodes for what no rehearsal and no evaluation has looked at."""

    def __init__(self, limits: Mapping[str, float], is_evaluated: bool) -> None:
        self.limits, self.is_evaluated = limits, is_evaluated

    def on_pause(self, run: RunView) -> None:
        if run.steps >= STEPS_FOR_A_COST:
            _check_costs_were_seen(run)

    def on_finish(self, run: RunView) -> None:
        _check_costs_were_seen(run)
        if not self.is_evaluated and (doubt := self._doubt(run)):
            warn(f"The run was not evaluated, and may not keep its limits: {doubt}.")

    def _doubt(self, run: RunView) -> str:
        latest = {name: x for line in read_metrics(run.path) for name, x in line.items()}
        costs = {name: latest.get(f"learn/greedy_cost/{name}") for name in self.limits}
        if None in costs.values():
            return "no greedy episode was played to its end, to measure the costs"
        over = [
            f"{name} {cost:.4g} against {self.limits[name]:g}"
            for name, cost in costs.items()
            if cost is not None and not is_within(cost, self.limits[name])
        ]
        return f"its last greedy episodes had {', '.join(over)}" if over else ""


def _check_costs_were_seen(run: RunView) -> None:
    """A cost that is left out of an info counts as 0, so a misspelt one would never be missed."""
    if run.progress.unseen_costs and run.episodes:
        raise RunFailed(
            f"--limit needs a number info[{run.progress.unseen_costs[0]!r}], and the environment "
            f"gave none in {run.steps:,} steps. Check its spelling. Where there is no cost, give 0."
        )
