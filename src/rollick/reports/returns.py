"""A picture of what a distributional agent expects of each action."""

import os
from typing import TYPE_CHECKING

import numpy as np

from rollick.policy.policy import Policy, contents_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_returns(
    policy: Policy, observation: object, path: str | os.PathLike[str] | None = None
) -> "Figure":
    """Draw each action's distribution of returns in one state, and save it to `path` if given.

    The lines are cumulative, which needs no bins, and a dashed one marks each mean.
    """
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), dpi=110, layout="constrained")
    axes = figure.add_subplot(xlabel="discounted return", ylabel="chance of this return or less")
    pairs = zip(*policy.return_distribution(observation), strict=True)
    for index, (values, probabilities) in enumerate(pairs):
        action = contents_of(policy).codec.actions.decode(np.array([index]))
        line = axes.ecdf(values, probabilities, label=f"action {action}")
        axes.axvline(values @ probabilities, color=line.get_color(), linestyle="--", linewidth=1)
    axes.legend(frameon=False)
    if path is not None:
        figure.savefig(path)
    return figure
