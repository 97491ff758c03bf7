"""This module draws an explanation on one page, from the data that `--json` prints."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rollick.reports.pages import Chart, line_of, render

Data = Mapping[str, Any]
MOST_INPUTS, MOST_ACTIONS = 8, 4  # that are drawn


def page(result: Data, env: str) -> bytes:
    drawn, actions = result["inputs"][:MOST_INPUTS], []
    for responses in list(zip(*(each["responses"] for each in drawn), strict=True))[:MOST_ACTIONS]:
        options = list(dict.fromkeys(name for response in responses for name in response["means"]))
        charts = [_response(response, options) for response in responses]
        # One scale, so that a steeper line is a stronger answer.
        limits = [chart.axes.get_ylim() for chart in charts]
        for chart in charts:
            chart.axes.set_ylim(np.min(limits), np.max(limits))
        figures = [(each["name"], chart.url()) for each, chart in zip(drawn, charts, strict=True)]
        actions.append((responses[0]["action"], [x for x in options if x], figures))
    policy = result["tree"]["against"][0]
    return render("explanation.html", env=env, policy=policy, actions=actions, **result)


def _response(response: Data, options: list[str]) -> Chart:
    chart = Chart(2.4)
    if response["visited"]:
        dots = np.transpose(response["visited"])
        chart.axes.plot(*dots, ".", color="#8a949e", alpha=0.4, markersize=4, markeredgewidth=0)
    for option, means in response["means"].items():
        line = line_of(options.index(option))
        chart.axes.plot(response["values"], means, marker="o", markersize=3, **line)
    return chart
