"""Several players on the same episodes, and whether the first is better than each of the others."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from rollick.envs.factory import EnvFactory
from rollick.envs.options import EnvOptions
from rollick.errors import Refused
from rollick.evaluation.evaluate import EvalOptions, Evaluation, Evaluator, codec_of
from rollick.evaluation.script import Player, Script
from rollick.evaluation.statistics import episodes_to_tell, in_figures, mean_interval, worst_tenth
from rollick.evaluation.trace import Row, Tracer, observation_names
from rollick.policy.policy import contents_of


@dataclass(frozen=True)
class Difference:
    """The policy minus one rival, paired by episode. `low` to `high` is a 95% interval."""

    name: str
    evaluation: Evaluation  # the rival's own
    difference: float
    low: float
    high: float
    wins: int  # episodes in which the policy's return is the higher
    losses: int
    episodes_needed: int | None  # if it is not clear, and more episodes could tell
    verdict: str
    metrics: dict[str, tuple[float, float, float]]  # the difference, low and high of each

    @property
    def mean_return(self) -> float:
        return self.evaluation.mean_return

    @property
    def clear(self) -> bool:
        return self.low > 0 or self.high < 0

    def as_dict(self) -> dict[str, Any]:
        own = {name: x for name, x in vars(self).items() if name not in ("evaluation", "metrics")}
        keys = "difference", "low", "high"
        metrics = {name: dict(zip(keys, x, strict=True)) for name, x in self.metrics.items()}
        more = {"clear": self.clear, "metric_differences": metrics}
        return own | more | _described(self.evaluation)


@dataclass(frozen=True)
class Comparison:
    """A policy's `evaluation`, its `Difference` from each rival, and the same in variations."""

    name: str
    evaluation: Evaluation
    against: list[Difference]
    varied: dict[str, Any] = field(default_factory=dict)  # the argument changed, in a variation
    variations: list["Comparison"] = field(default_factory=list)

    @property
    def mean_return(self) -> float:
        return self.evaluation.mean_return

    def as_dict(self) -> dict[str, Any]:
        """Plain data, as `rollick eval --json` prints it."""
        parts = {
            "against": [rival.as_dict() for rival in self.against],
            "varied": self.varied,
            "variations": [variation.as_dict() for variation in self.variations],
        }
        return {"name": self.name} | _described(self.evaluation) | _present(parts)

    def __repr__(self) -> str:
        verdicts = " ".join(rival.verdict for rival in self.against)
        return f"<Comparison: {verdicts or self.evaluation}>"


def _present(parts: dict[str, Any]) -> dict[str, Any]:
    return {name: part for name, part in parts.items() if part}


def _described(result: Evaluation) -> dict[str, Any]:
    metrics = {k: [None if math.isnan(x) else x for x in xs] for k, xs in result.metrics.items()}
    figures = {
        "mean_return": result.mean_return,
        "std_return": float(np.std(result.returns)),
        "interval": mean_interval(result.returns),
        "worst_tenth": worst_tenth(result.returns),
        "mean_metrics": result.means(),
    }
    costs = {"costs": result.costs, "over_limit": result.over_limit, "limits": result.limits}
    own = {name: x for name, x in vars(result).items() if name not in costs}
    return figures | own | {"metrics": metrics} | _present(costs)


def difference_of(name: str, own: Evaluation, rival_name: str, rival: Evaluation) -> Difference:
    gaps = np.subtract(own.returns, rival.returns)
    mean, (low, high) = float(gaps.mean()), mean_interval(gaps)
    needed = episodes_to_tell(gaps) if low <= 0 <= high else None
    interval = f"95% interval {in_figures(low)} to {in_figures(high)}"
    if low > 0 or high < 0:
        better, sign = ("better", 1) if low > 0 else ("worse", -1)
        ends = " to ".join(map(in_figures, sorted((sign * low, sign * high))))
        doubt = "the same in every episode" if low == high else f"95% interval {ends}"
        verdict = (
            f"{name} is clearly {better} than {rival_name}, by {in_figures(abs(mean))} an episode "
            f"({doubt})."
        )
    elif low == high:
        verdict = f"{name} and {rival_name} had the same return in all {len(gaps):,} episodes."
    else:
        more = f" About {needed:,} episodes would tell, if that is its true size." if needed else ""
        verdict = (
            f"It is not clear whether {name} is better than {rival_name}: the difference is "
            f"{in_figures(mean)} an episode ({interval}).{more}"
        )
    metrics = {}
    for metric in (metric for metric in own.metrics if metric in rival.metrics):
        both = np.subtract(own.metrics[metric], rival.metrics[metric])
        if len(both := both[~np.isnan(both)]) > 1:
            metrics[metric] = float(both.mean()), *mean_interval(both)
    wins, losses = int((gaps > 0).sum()), int((gaps < 0).sum())
    return Difference(rival_name, rival, mean, low, high, wins, losses, needed, verdict, metrics)


@dataclass
class Contest:
    """Plays named players, of which the first is the one to judge, and keeps their trace."""

    players: dict[str, Player]
    options: EvalOptions
    env_options: EnvOptions  # the first player's
    names: Sequence[str] | None = None  # of the observation's numbers
    traced: Literal["none", "first", "all"] = "none"  # of each evaluation's episodes
    rows: list[Row] = field(default_factory=list)

    def run(self, factory: EnvFactory, variations: Sequence[dict[str, Any]] = ()) -> Comparison:
        if len(self.players) > 1 and self.options.episodes < 2:
            raise Refused("One episode cannot show a difference. Give --episodes 2 or more.")
        if any(codec and codec.is_team for codec in map(codec_of, self.players.values())):
            factory = factory.as_team()
        changed = [{**factory.arguments, **variation} for variation in variations]
        if changed and factory.is_instance:
            raise Refused("An environment that is already made cannot be varied. Give its class.")
        others = [dataclasses.replace(factory, arguments=arguments) for arguments in changed]
        if others or len(self.players) > 1:
            self._try_all([factory, *others])
        usual = {k: factory.arguments.get(k) for variation in variations for k in variation}
        whole = self._compare(factory, usual)
        parts = [
            dataclasses.replace(self._compare(other, usual | variation), varied=variation)
            for other, variation in zip(others, variations, strict=True)
        ]
        return dataclasses.replace(whole, variations=parts)

    def _try_all(self, factories: Sequence[EnvFactory]) -> None:
        """What would be refused is refused now, and not after the others have played."""
        for factory in factories:
            for player in self.players.values():
                with contextlib.ExitStack() as opened:
                    self._open(
                        player, factory, dataclasses.replace(self.options, episodes=1), opened
                    )

    def _open(
        self, player: Player, factory: EnvFactory, options: EvalOptions, stack: contextlib.ExitStack
    ) -> Evaluator:
        # All are scored alike. A script acts as often as the first player, on its own observation.
        own: dict[str, Any] = (
            {"pixels": False}
            if isinstance(player, Script)
            else contents_of(player).options.values()
        )
        own |= {"team_score": self.env_options.team_score, "limit": self.env_options.limit}
        env_options = dataclasses.replace(self.env_options, **own)
        is_limited = options.max_steps or env_options.max_episode_steps
        if is_limited and env_options.action_repeat != self.env_options.action_repeat:
            raise Refused(
                "These policies repeat their actions for different numbers of frames, so one limit "
                "on steps would give them different episodes. Give the limit to the environment."
            )
        evaluator = Evaluator.open(factory, codec_of(player), env_options, options, stack)
        if self.traced == "all" and evaluator.info.is_vector:
            raise Refused(
                f"A trace follows one environment at a time, and {factory.label} is a vector of "
                "them. Give the single environment."
            )
        return evaluator

    def _compare(self, factory: EnvFactory, arguments: dict[str, Any]) -> Comparison:
        labels = {f"env.{name}": value for name, value in arguments.items()}
        (name, own), *rivals = [
            (name, self._play(player, factory, {"player": name} | labels))
            for name, player in self.players.items()
        ]
        return Comparison(name, own, [difference_of(name, own, *rival) for rival in rivals])

    def _play(self, player: Player, factory: EnvFactory, labels: Row) -> Evaluation:
        with contextlib.ExitStack() as opened:
            evaluator = self._open(player, factory, self.options, opened)
            if self.traced == "none" or evaluator.info.is_vector:
                return evaluator(player, self.options)
            names = observation_names(evaluator.info.observation_space, self.names)
            tracer = Tracer(names, self.options.episodes if self.traced == "all" else 1)
            result = evaluator(player, self.options, on_step=tracer)
        if not self.rows:
            tracer.warn_of_omissions()
        first = self.rows[-1]["episode"] + 1 if self.rows else 0
        self.rows += tracer.rows(self.options.seed, first, labels)
        return result
