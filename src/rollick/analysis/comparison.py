"""A comparison says, from evaluations, whether one player is better than each of some others."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollick import notebook
from rollick.config import secrets
from rollick.evaluation.evaluate import Evaluation
from rollick.evaluation.evidence import sample_labels
from rollick.evaluation.statistics import (
    episodes_to_tell,
    independent_values,
    mean_interval,
    verdict_on,
    worst_tenth,
)


@dataclass(frozen=True)
class Difference:
    """A difference is the policy's return minus one rival's, episode by episode.

    `low` to `high` is a 95% interval, which is infinite where there are too few samples for one.
    """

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
    paired: bool  # false if the seed did not give both the same episodes, so that they took turns

    @property
    def mean_return(self) -> float:
        return self.evaluation.mean_return

    @property
    def clear(self) -> bool:
        return self.low > 0 or self.high < 0

    def as_dict(self) -> dict[str, Any]:
        own = {name: x for name, x in vars(self).items() if name not in ("evaluation", "metrics")}
        keys = "difference", "low", "high"
        metrics = {
            name: dict(zip(keys, map(_finite, interval), strict=True))
            for name, interval in self.metrics.items()
        }
        interval = {"low": _finite(self.low), "high": _finite(self.high)}
        more = {"clear": self.clear, "metric_differences": metrics}
        return own | interval | more | _describe(self.evaluation)


@dataclass(frozen=True)
class Comparison:
    """A comparison has an `evaluation`, a `Difference` from each rival, and any variations."""

    name: str
    evaluation: Evaluation
    against: list[Difference]
    varied: dict[str, object] = field(default_factory=dict)  # the argument changed, in a variation
    variations: list["Comparison"] = field(default_factory=list)

    @property
    def mean_return(self) -> float:
        return self.evaluation.mean_return

    def as_dict(self) -> dict[str, Any]:
        """Return plain data, as `rollick eval --json` prints it."""
        parts = {
            "against": [rival.as_dict() for rival in self.against],
            "varied": self.varied,
            "variations": [variation.as_dict() for variation in self.variations],
        }
        return {"name": self.name} | _describe(self.evaluation) | _drop_empty(parts)

    def __repr__(self) -> str:
        verdicts = " ".join(rival.verdict for rival in self.against)
        return f"<Comparison: {verdicts or self.evaluation}>"

    def _repr_html_(self) -> str:
        rows = list[list[notebook.Cell]]()
        for part in (self, *self.variations):
            varied = "".join(f", {k}={secrets.shown(k, x)}" for k, x in part.varied.items())
            worst = worst_tenth(part.evaluation.returns)
            rows.append([part.name + varied, part.mean_return, worst, *[""] * 4])
            for x in part.against:
                gap = x.difference, notebook.interval(x.low, x.high), x.wins, x.losses
                rows.append([x.name, x.mean_return, worst_tenth(x.evaluation.returns), *gap])
        heading = "player", "return", "worst tenth", "difference", "95% interval", "wins", "losses"
        verdicts = notebook.paragraphs(rival.verdict for rival in self.against)
        return notebook.output(notebook.table(heading, rows), verdicts)


def _drop_empty(parts: Mapping[str, object]) -> dict[str, object]:
    return {name: part for name, part in parts.items() if part}


def _finite(number: float) -> float | None:
    """JSON has no infinity, so the end of an interval that is withheld is null."""
    return number if math.isfinite(number) else None


def _describe(result: Evaluation) -> dict[str, object]:
    metrics = {name: list(map(_finite, values)) for name, values in result.metrics.items()}
    summary = {
        "mean_return": result.mean_return,
        "std_return": float(np.std(result.returns)),
        "interval": tuple(map(_finite, result.interval(result.returns))),
        "distinct_episodes": result.distinct_episodes,
        "worst_tenth": worst_tenth(result.returns),
        "mean_metrics": result.means(),
    }
    costs = {"costs": result.costs, "over_limit": result.over_limit, "limits": result.limits}
    hidden = "training_return", "transcripts"
    own = {name: x for name, x in vars(result).items() if name not in (*costs, *hidden)}
    return summary | own | {"metrics": metrics} | _drop_empty(costs)


def difference_of(
    name: str, own: Evaluation, rival_name: str, rival: Evaluation, paired: bool = True
) -> Difference:
    """Compare two evaluations episode by episode, counting those that replay another once."""
    gaps = np.subtract(own.returns, rival.returns)
    labels = np.arange(len(gaps))
    if own.transcripts and rival.transcripts:
        labels = sample_labels(own.transcripts, rival.transcripts)
    samples = independent_values(gaps, labels)
    mean, (low, high) = float(gaps.mean()), mean_interval(samples)
    needed = None
    if low <= 0 <= high and math.isfinite(low) and len(samples) == len(gaps):
        needed = episodes_to_tell(gaps)
    metrics = {}
    for metric in (metric for metric in own.metrics if metric in rival.metrics):
        both = np.subtract(own.metrics[metric], rival.metrics[metric])
        if (known := ~np.isnan(both)).sum() > 1:
            interval = mean_interval(independent_values(both[known], labels[known]))
            metrics[metric] = float(both[known].mean()), *interval
    sentences = [verdict_on(name, rival_name, gaps, low, high)]
    if needed:
        sentences.append(f"About {needed:,} episodes would tell, if that is its true size.")
    if len(samples) == 1:
        sentences.append(
            f"All {len(gaps):,} episodes were the same one, which is a single sample. Let the "
            "environment draw its start or its data from the seed."
        )
    elif len(samples) <= len(gaps) / 2:
        sentences.append(f"Only {len(samples):,} of the {len(gaps):,} episodes were different.")
    if not paired:
        sentences.append(
            "The seed does not fix this environment's episodes, so they took turns in random order."
        )
    wins, losses, verdict = int((gaps > 0).sum()), int((gaps < 0).sum()), " ".join(sentences)
    return Difference(
        rival_name, rival, mean, low, high, wins, losses, needed, verdict, metrics, paired
    )
