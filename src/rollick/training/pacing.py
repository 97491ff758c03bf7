"""Ending a run on time, in a way that can be repeated.

Nobody knows beforehand how many steps some minutes buy. So a timed run plans one stretch ahead:
from its speed so far, the step at which the stretch will end and the share of the budget that will
be spent by then. Schedules follow the straight lines between those points, and never the clock. The
points go into config.toml as `pace`, and a run that is given all of them needs no clock at all.
"""

import bisect
import math
from dataclasses import dataclass, field

import numpy as np

from rollick.config.run import RunOptions
from rollick.schedules import Piecewise

STRETCH = 0.05  # of the time, at most
SHORTEST_STRETCH = 0.5  # seconds
GROWTH = 4  # of a stretch's steps over those of the one before, since speeds can mislead
LINES_IN_A_STRETCH, EVALUATIONS = 4, 10
ALMOST = 0.999  # only a pace that is whole ends at 1

Point = tuple[int, float]


@dataclass
class Pacer:
    points: list[Point]
    seconds: float | None  # in all; None if the points are whole, and only to be followed
    most_steps: float
    first_stretch: int  # steps that reach past the first update
    cycle: int  # steps whose time is typical of the run's, such as one rollout
    reserve: float = 1.0  # seconds that the end of the run will need
    timings: list[tuple[int, float]] = field(default_factory=lambda: [(0, 0.0)])  # by stretch

    @staticmethod
    def of(
        options: RunOptions, step: int, elapsed: float, first_update: int, cycle: int
    ) -> "Pacer":
        given = options.pace.points if isinstance(options.pace, Piecewise) else ()
        points, seconds = [(int(at), share) for at, share in given], 60 * (options.minutes or 0)
        is_whole = bool(points) and points[-1][1] == 1
        if is_whole and options.steps is None and seconds:
            # It has been given more time, and its schedules go back to where that leaves them.
            again = points[-1][0] + 1, _rounded(elapsed / seconds)
            points, is_whole = [*points, again] if step else [], False
        elif points and (is_whole or not seconds):
            last, steps = points[-1][0], options.steps or 0
            if steps > last + 1:
                points += [(last + 1, _rounded(last / steps)), (steps, 1.0)]
            is_whole = True
        if not points:
            points = [(0, 0.0), *[(step, _rounded(elapsed / seconds))] * (step > 0)]
        first = max(first_update - step, 0) + cycle
        return Pacer(points, None if is_whole else seconds, options.steps or math.inf, first, cycle)

    @property
    def pace(self) -> Piecewise:
        return Piecewise(tuple(self.points))

    @property
    def is_whole(self) -> bool:
        return self.points[-1][1] == 1

    def note(self, steps: int, seconds: float) -> None:
        """Some training took this long."""
        self.timings[-1] = self.timings[-1][0] + steps, self.timings[-1][1] + seconds

    def needs_plan(self, step: int) -> bool:
        return self.seconds is not None and not self.is_whole and step >= self.points[-1][0]

    def plan(self, step: int, elapsed: float) -> None:
        """Add the end of the next stretch."""
        assert self.seconds is not None
        spent, (steps, seconds) = self.points[-1][1], self.timings[-1]
        self.timings.append((0, 0.0))
        if len(self.timings) <= 3:
            # The first two only show the speed, which compiling and the warm-up would hide.
            length, share = self.cycle if steps else self.first_stretch, spent
        else:
            left, speed = max(self.seconds - self.reserve - elapsed, 1e-3), steps / seconds
            left = min(left, (self.most_steps - step) / speed)
            usual = max(STRETCH * self.seconds, SHORTEST_STRETCH)
            wanted = left if left <= usual / 2 else min(usual, left / 2)
            length = self.cycle * max(round(min(wanted * speed, GROWTH * steps) / self.cycle), 1)
            is_last = length / speed > left - 0.5 * self.cycle / speed
            share = 1.0 if is_last else _rounded(spent + (1 - spent) * length / speed / left)
        if step + length >= self.most_steps:
            length, share = int(self.most_steps) - step, 1.0
        self.points.append((step + max(length, 1), share))

    def is_late(self, elapsed: float) -> bool:
        """Whether the run must end now, wherever the plan has got to."""
        return self.seconds is not None and elapsed + self.reserve > self.seconds + self.slack / 4

    @property
    def slack(self) -> float:
        """Seconds by which a run may miss its time."""
        return max(0.1 * (self.seconds or 0), 15)

    def close(self) -> None:
        """Mark the pace as whole, though the run ends before its last point."""
        if not self.is_whole:
            self.points.append((self.points[-1][0] + 1, 1.0))

    def stretch(self, step: int) -> tuple[Point, Point]:
        """The points on either side of the step after this one."""
        index = bisect.bisect_right(self.points, step, key=lambda point: point[0])
        if index == len(self.points):
            return self.points[-1], (2 * step + 1, self.points[-1][1])
        return self.points[index - 1], self.points[index]

    def line(self, step: int) -> np.ndarray:
        """That stretch, as a `Clock` holds it."""
        return np.ravel(self.stretch(step)).astype(np.float32)

    def spent(self, step: int) -> float:
        steps, shares = np.transpose(self.points)
        return float(np.interp(step, steps, shares))

    def next_line(self, logged_at: int) -> float:
        (start, _), (end, _) = self.stretch(logged_at)
        every = max(math.ceil((end - start) / LINES_IN_A_STRETCH), self.cycle)
        return min(start + ((logged_at - start) // every + 1) * every, end)

    def next_evaluation(self, evaluated_at: int) -> float:
        """The first point after it that is in a later tenth of the budget, or else near the end."""
        before = self.spent(evaluated_at)
        for at, share in self.points:
            is_later = int(EVALUATIONS * share) != int(EVALUATIONS * before)
            if at > evaluated_at and (is_later or share > max(before + 0.025, 0.8)):
                return at
        return math.inf


def _rounded(share: float) -> float:
    return min(round(share, 5), ALMOST)
