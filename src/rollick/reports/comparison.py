"""This module draws a comparison on one page, from the data that `--json` prints."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollick.envs.episodes import RETURN, SUMMED
from rollick.reports.pages import Chart, line_of, render

Data = Mapping[str, Any]
# The most columns of each kind that are drawn.
SHOWN = {"observation": 16, "action": 8, "reward": 4, "info": 8}
POINTS = 2000


def page(result: Data, env: str, rows: Sequence[Data]) -> bytes:
    """`rows` are a trace that holds at least the first episode of each player."""
    rivals = result.get("against", [])
    players = [result, *rivals]
    varied: dict[str, list[Data]] = {}
    for part in result.get("variations", ()):
        (argument,) = part["varied"]
        varied.setdefault(argument, []).append(part)
    episodes = [_first_episode(rows, player["name"]) for player in players]
    columns = list(dict.fromkeys(name for steps in episodes for row in steps for name in row))
    kinds = {kind: [x for x in columns if x.partition(".")[0] == kind] for kind in SHOWN}
    shown = [name for kind, names in kinds.items() for name in names[: SHOWN[kind]]]
    return render(
        "comparison.html",
        result=result,
        env=env,
        rivals=rivals,
        players=players,
        metrics=metric_labels([name for player in players for name in player["mean_metrics"]]),
        spread=_spread(players),
        variations={name: (parts, _variation(name, parts)) for name, parts in varied.items()},
        series={name.replace(".", ": ", 1): _series(name, episodes) for name in shown},
        unshown=sum(map(len, kinds.values())) - len(shown),
    )


def metric_labels(names: Sequence[str]) -> dict[str, str]:
    def label(name: str) -> str:
        if name.endswith(SUMMED) and name.removesuffix(SUMMED) in names:
            return f"{name.removesuffix(SUMMED)}, in total"
        if name.startswith(RETURN):
            return f"return of {name.removeprefix(RETURN)}"
        return f"{name}, at the end" if name + SUMMED in names else name

    return {name: label(name) for name in names}


def _first_episode(rows: Sequence[Data], player: str) -> list[Data]:
    first = next((row["episode"] for row in rows if row["player"] == player), None)
    return [row for row in rows if row["episode"] == first]


def _spread(players: Sequence[Data]) -> str:
    chart = Chart(xlabel="per cent of episodes")
    shares = np.linspace(0, 100, min(max(len(players[0]["returns"]), 2), POINTS))
    for index, player in enumerate(players):
        chart.axes.plot(shares, np.percentile(player["returns"], shares), **line_of(index))
    chart.axes.axvspan(0, 10, color="#8a949e", alpha=0.15, linewidth=0)
    chart.axes.set_xlim(0, 100)
    return chart.url()


def _variation(argument: str, parts: Sequence[Data]) -> str:
    chart, values = Chart(), [part["varied"][argument] for part in parts]
    is_scale = all(isinstance(x, numbers.Real) and not isinstance(x, bool) for x in values)
    is_scale = is_scale and bool(np.isfinite(values).all())
    places = np.array(values if is_scale else range(len(values)), float)
    lines = {0: [(part["mean_return"], *part["interval"]) for part in parts]}
    if "against" in parts[0]:
        rivals = enumerate(zip(*(part["against"] for part in parts), strict=True), 1)
        lines = {k: [(x["difference"], x["low"], x["high"]) for x in own] for k, own in rivals}
        chart.axes.axhline(0, color="#22303c", linewidth=1)
    order = np.argsort(places)
    for index, figures in lines.items():
        middle, low, high = np.array(figures, float).T[:, order]
        line: dict[str, Any] = line_of(index) | ({} if is_scale else {"linestyle": "none"})
        bars = np.abs([middle - low, high - middle])
        chart.axes.errorbar(places[order], middle, bars, marker="o", capsize=3, **line)
    if not is_scale or len(values) <= 8:
        chart.axes.set_xticks(places, [str(value)[:16] for value in values], parse_math=False)
    return chart.url()


def _series(column: str, episodes: Sequence[Sequence[Data]]) -> str:
    chart = Chart(1.9, xlabel="step")
    for index, steps in enumerate(episodes):
        values = np.array([row.get(column, np.nan) for row in steps], float)
        marker = "o" if np.isfinite(values).sum() == 1 else ""
        # The policy is drawn over its rivals.
        order = 2 + (index == 0)
        chart.axes.plot(values, linewidth=1.3, marker=marker, zorder=order, **line_of(index))
    return chart.url()
