"""What a policy would earn, judged from a log alone."""

from typing import Any

from rollick import runtime
from rollick.analysis.estimation import Estimate, EstimateOptions, estimate_of
from rollick.datasets import reading
from rollick.datasets.columns import Columns
from rollick.errors import warn
from rollick.evaluation.script import Playable, Script, load_controller


def estimate(policy: Playable, data: Any, columns: Any = None, **options: Any) -> Estimate:
    """Estimate the return of `policy`'s greedy actions from a log alone, by learned models.

    `data` is a table's path, a DataFrame or a Minari data set, and `columns` names a table's, as in
    `train`. `options` are `horizon`, `updates` and `seed`. Where the log cannot support an
    interval, `low` and `high` are None, and a warning says why.
    """
    settings, player = EstimateOptions(**options), load_controller(policy)
    about = {} if isinstance(player, Script) else player.about
    log = reading.read_for_policy(data, None if columns is None else Columns.of(columns), about)
    with runtime.own_settings():
        result = estimate_of(player, log, settings)
    for text in result.warnings:
        warn(text)
    return result
