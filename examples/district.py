"""A reward and the cost terms for CityLearn's 2022 challenge. See docs/citylearn.md."""

from typing import Any

NET_LOAD, PRICE = 23, 24  # places in a building's observation


def reward(
    observation: Any, action: Any, given: Any, following: dict[str, Any], info: Any
) -> dict[str, float]:
    """Each building pays for what it draws, and more for a peak. Selling earns nothing."""
    drawn = {building: max(seen[NET_LOAD], 0) for building, seen in following.items()}
    return {x: -load * (4 * following[x][PRICE] + 0.1 * load) for x, load in drawn.items()}


def costs(env: Any) -> dict[str, float]:
    """Each term as a share of what it would be with the batteries idle, and their mean."""
    rows = env.evaluate().query("level == 'district'")
    terms = dict(zip(rows.cost_function, rows.value, strict=True))
    return terms | {"total": rows.value.mean()}
