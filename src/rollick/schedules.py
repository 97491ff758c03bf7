"""Values that change as a run goes on: a learning rate, epsilon, the size of the noise.

A schedule reads the run's own counters, so stopping and resuming never restarts it. Each has one
text form, which is what flags and config files use:

    linear START END [OVER]           linear 1 0.05 20%      linear 0.9 0.2 1000 episodes
    piecewise AT:VALUE ...            piecewise 0:1 1e5:0.1 1e6:0.05
    exponential START DECAY [FLOOR]   exponential 2 0.9999 0.1
"""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any, Literal

from rollick.errors import Refused

# "budget" counts in fractions of the run's length, until `pin` turns them into steps or episodes.
# A timed run does not know its length, and keeps them.
Unit = Literal["steps", "episodes", "budget"]

EXAMPLES = "'linear 1e-3 0', 'piecewise 0:1 1e5:0.1' or 'exponential 1 0.9999 0.05'"


@dataclass(frozen=True)
class Linear:
    """From `start` to `end` in `over` steps or episodes, then level. By default, the whole run."""

    start: float
    end: float
    over: float | None = None
    unit: Unit = "steps"

    def __post_init__(self) -> None:
        if self.over is None:
            object.__setattr__(self, "over", 1.0)
            object.__setattr__(self, "unit", "budget")
        elif not 0 < self.over < math.inf:
            raise Refused(f"a linear schedule needs a length above 0, not {self.over}")

    @property
    def levels(self) -> tuple[float, ...]:
        return self.start, self.end

    def at(self, position: Any) -> Any:
        # JAX takes no integer past 2^31, and a budget may be larger.
        return _blend(self.start, self.end, position / float(self.over or 1))

    def stretched(self, factor: float, unit: Unit) -> "Linear":
        return replace(self, over=max(round((self.over or 1) * factor), 1), unit=unit)

    def __str__(self) -> str:
        over = _position(self.over or 1, self.unit)
        return f"linear {_number(self.start)} {_number(self.end)} {over}{_suffix(self.unit)}"


@dataclass(frozen=True)
class Piecewise:
    """Straight lines through (position, value) points, level before and after them."""

    points: tuple[tuple[float, float], ...]
    unit: Unit = "steps"

    def __post_init__(self) -> None:
        object.__setattr__(self, "points", tuple((at, value) for at, value in self.points))
        positions = [at for at, _ in self.points]
        if len(positions) < 2 or not all(
            a < b < math.inf for a, b in itertools.pairwise(positions)
        ):
            raise Refused("a piecewise schedule needs two or more points at rising positions")

    @property
    def levels(self) -> tuple[float, ...]:
        return tuple(value for _, value in self.points)

    def at(self, position: Any) -> Any:
        value = self.points[0][1]
        for (begin, _), (end, goal) in itertools.pairwise(self.points):
            value = _blend(value, goal, (position - float(begin)) / float(end - begin))
        return value

    def stretched(self, factor: float, unit: Unit) -> "Piecewise":
        return Piecewise(tuple((at * factor, value) for at, value in self.points), unit)

    def __str__(self) -> str:
        points = " ".join(f"{_position(at, self.unit)}:{_number(y)}" for at, y in self.points)
        return f"piecewise {points}{_suffix(self.unit)}"


@dataclass(frozen=True)
class Exponential:
    """`start`, multiplied by `decay` at each step or episode, and never below `floor`."""

    start: float
    decay: float
    floor: float = 0.0
    unit: Literal["steps", "episodes"] = "steps"

    def __post_init__(self) -> None:
        if not 0 < self.decay <= 1:
            raise Refused(f"an exponential schedule needs a decay in (0, 1], not {self.decay}")

    @property
    def levels(self) -> tuple[float, ...]:
        return self.start, self.floor

    def at(self, position: Any) -> Any:
        # Not decay ** position: float32 cannot hold a decay such as 0.9999999 accurately.
        return (self.start * math.e ** (position * math.log(self.decay))).clip(self.floor)

    def __str__(self) -> str:
        numbers = " ".join(map(_number, (self.start, self.decay, self.floor)))
        return f"exponential {numbers}{_suffix(self.unit)}"


Schedule = float | Linear | Piecewise | Exponential


def value_at(schedule: Schedule, steps: Any, episodes: Any, spent: Any = None) -> Any:
    """Return a schedule's value. The counts, and the share of the budget `spent`, are arrays."""
    if isinstance(schedule, int | float):
        return schedule
    spent = 0 * steps if spent is None else spent
    return schedule.at({"steps": steps, "episodes": episodes, "budget": spent}[schedule.unit])


def pin(schedule: Schedule, budget: int, unit: Unit) -> Schedule:
    """Turn fractions of the budget into counts, so that a longer budget leaves them alone."""
    if isinstance(schedule, Linear | Piecewise) and schedule.unit == "budget":
        return schedule.stretched(budget, unit)
    return schedule


def start_later(schedule: Linear | Piecewise, share: float) -> Piecewise:
    """Fit a schedule in fractions of the budget into what is left after this share."""
    if isinstance(schedule, Linear):
        schedule = Piecewise(((0, schedule.start), (schedule.over or 1, schedule.end)), "budget")
    return Piecewise(tuple((share + (1 - share) * at, y) for at, y in schedule.points), "budget")


def parse(text: str) -> Schedule:
    """Read a number, or a schedule's text form."""
    kind, *words = text.lower().split() or [""]
    counted: Literal["steps", "episodes"] = "episodes" if words[-1:] == ["episodes"] else "steps"
    if words[-1:] == [counted]:
        words.pop()
    unit: Unit = "budget" if "%" in text else counted
    try:
        match kind, words:
            case _, []:
                return float(kind)
            case "linear", [start, end]:
                return Linear(float(start), float(end))
            case "linear", [start, end, over]:
                return Linear(float(start), float(end), _read_position(over, unit), unit)
            case "piecewise", _:
                pairs = (word.split(":") for word in words)
                return Piecewise(tuple((_read_position(a, unit), float(y)) for a, y in pairs), unit)
            case "exponential", [start, decay, *floor] if len(floor) < 2:
                return Exponential(float(start), float(decay), sum(map(float, floor)), counted)
    except Refused:
        raise
    except ValueError:
        pass
    raise Refused(f"it must be a number or a schedule such as {EXAMPLES}")


def _read_position(word: str, unit: Unit) -> float:
    if unit != "budget" or word == "0":
        return float(word)
    if not word.endswith("%"):
        raise Refused("give every position of a schedule in percent, or none")
    return float(word[:-1]) / 100


def _blend(start: Any, end: float, fraction: Any) -> Any:
    # This form lands on `end` exactly, so a rate that falls to 0 never dips below it.
    fraction = fraction.clip(0, 1)
    return start * (1 - fraction) + end * fraction


def _number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _position(value: float, unit: Unit) -> str:
    return f"{value * 100:.12g}%" if unit == "budget" else _number(value)


def _suffix(unit: Unit) -> str:
    return " episodes" if unit == "episodes" else ""
