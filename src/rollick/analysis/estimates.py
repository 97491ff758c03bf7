"""What a policy would earn, judged from a log alone."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from rollick import runtime
from rollick.analysis.decisions import list_rivals, name_players
from rollick.analysis.doubly_robust import DoublyRobust
from rollick.analysis.estimation import (
    Estimate,
    EstimatedDifference,
    EstimateOptions,
    Estimator,
    Span,
)
from rollick.analysis.logged_steps import LoggedSteps
from rollick.analysis.one_step_models import CrossFitted
from rollick.analysis.simulation import check_player
from rollick.datasets import reading
from rollick.datasets.columns import Columns
from rollick.errors import Refused, warn
from rollick.evaluation.script import Controller, Playable, Script


class HasEstimate(Protocol):
    @property
    def estimate(self) -> Estimate: ...


Judged = TypeVar("Judged", bound=HasEstimate)


class Method(Protocol[Judged]):
    """A method judges each player, and keeps what it needs to pair that one with another."""

    def judge(self, player: Controller) -> Judged: ...

    def compare(self, own: Judged, rival: Judged) -> Span: ...


def estimate(
    policy: Playable,
    data: Any,
    columns: Any = None,
    *,
    against: Playable | Sequence[Playable] | Mapping[str, Playable] = (),
    name: str | None = None,
    **options: Any,
) -> Estimate:
    """Estimate the return of `policy`'s greedy actions from a log alone.

    `data` is a table's path, a DataFrame or a Minari data set, and `columns` names a table's, as in
    `train`. The result has a paired difference from each of `against`, which is given as to
    `compare`, and whose verdicts call the policy `name`. `options` are `horizon`, `updates` and
    `seed`. Where the log cannot support an interval, `low` and `high` are None, and a warning says
    why.
    """
    settings = EstimateOptions(**options)
    players = name_players([(name, policy), *list_rivals(against)])
    about = next((x.about for x in players.values() if not isinstance(x, Script)), {})
    log = reading.read_for_policy(data, None if columns is None else Columns.of(columns), about)
    if log.is_one_step and (settings.horizon or 1) > 1:
        raise Refused(f"Each episode of {log.label} is one step. Leave out --horizon.")
    with runtime.own_settings():
        random = np.random.default_rng(settings.seed)
        steps = LoggedSteps.of(log, random)
        log.info.action_space.seed(settings.seed)  # for the script `random`
        for player in players.values():
            check_player(player, steps)
        if log.is_one_step:
            models = CrossFitted(steps, settings.updates, random)
            result = _judge_all(DoublyRobust(steps, models), players)
        else:
            result = _judge_all(Estimator(steps, settings, random, players.values()), players)
    for text in result.warnings:
        warn(text)
    for rival in result.against:
        for text in rival.warnings:
            warn(f"For {rival.name}: {text}")
    return result


def _judge_all(method: Method[Judged], players: Mapping[str, Controller]) -> Estimate:
    (name, own), *rivals = ((name, method.judge(player)) for name, player in players.items())
    against = [
        EstimatedDifference.of(name, own.estimate, other, x.estimate, method.compare(own, x))
        for other, x in rivals
    ]
    return dataclasses.replace(own.estimate, against=against)
