"""An action is varied at random, within masks and bounds, and with a known probability."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rollick.spaces import structure
from rollick.spaces.logged import LoggedChoices, LoggedMixture


class Control(NamedTuple):
    """A control is one number of an action: a choice among its `options`, or else an amount."""

    low: float
    high: float
    is_whole: bool
    options: Sequence[float] | None


class Controls:
    """These are the controls of an action space, and the way between an action and their values."""

    def __init__(self, space: spaces.Space) -> None:
        self.space, self.each = space, list(_read_controls(space))
        self.outline, self.leaves = structure.outline(space), list(structure.leaves(space))

    def within(self, mask: np.ndarray | None) -> list[Control]:
        if mask is None:
            return self.each
        # A Box of whole numbers is a choice too, if the mask has flags for it.
        flags_boxes = len(mask) > sum(len(x.options or ()) for x in self.each)
        flags, legal = iter(mask.tolist()), []
        for control in self.each:
            options = control.options
            if options is None and control.is_whole and flags_boxes:
                options = range(int(control.low), int(control.high) + 1)
            legal.append(control._replace(options=options and [x for x in options if next(flags)]))
        return legal

    def flatten(self, action: object) -> list[float]:
        parts = (np.asarray(structure.at(action, path)) for path, _ in self.leaves)
        return [number for part in parts for number in part.ravel().tolist()]

    def unflatten(self, values: list[float]) -> object:
        parts, start = [], 0
        for _, leaf in self.leaves:
            own = values[start : (start := start + math.prod(shape := leaf.shape or ()))]
            parts.append(np.array(own, leaf.dtype).reshape(shape)[()])
        return structure.assemble(self.outline, iter(parts))


@dataclass
class Explorer:
    """With chance `share`, every choice is drawn from the legal ones.

    Each amount always gets normal noise, whose deviation is `share` of its range, and which is
    truncated at its bounds. So it has a density, as clipped noise would not.
    """

    share: float
    random: Random
    _latest: Controls | None = None  # since most requests are in one space

    def vary(
        self, space: spaces.Space, action: Any, mask: np.ndarray | None, reach: Any = None
    ) -> tuple[Any, float]:
        """Return the action to take, and its chance times the density of any real amounts.

        `reach` is the least and the greatest action that may be taken now, if not the space's own.
        """
        if isinstance(space, spaces.OneOf):
            return self._vary_one_of(space, action, mask)
        if (controls := self._latest) is None or controls.space is not space:
            controls = self._latest = Controls(space)
        values, ends = controls.flatten(action), reach and [controls.flatten(x) for x in reach]
        is_random, is_same, if_random, density = self.random.random() < self.share, True, 1.0, 1.0
        for index, control in enumerate(controls.within(mask)):
            low, high = (ends[0][index], ends[1][index]) if ends else (control.low, control.high)
            if (options := control.options) is None:
                values[index], own = self._near(values[index], control, low, high)
                density *= own
                continue
            options = options if reach is None else [x for x in options if low <= x <= high]
            # A rule's own choice may be illegal, and is then never drawn.
            chosen = values[index] if values[index] % 1 else int(values[index])
            drawn = self.random.choice(options) if is_random and options else chosen
            is_same &= drawn == values[index]
            if_random *= 1 / len(options) if drawn in options else not options
            values[index] = drawn
        chance = (1 - self.share) * is_same + self.share * if_random
        return controls.unflatten(values), chance * density

    def _near(self, value: float, control: Control, low: float, high: float) -> tuple[float, float]:
        """Draw an amount, and give its density, or the chance of a whole number."""
        if low >= high:
            return low, 1.0
        value, margin = min(max(value, low), high), 0.5 * control.is_whole
        noise = NormalDist(value, self.share * (control.high - control.low))
        least, most = noise.cdf(low - margin), noise.cdf(high + margin)
        quantile = min(max(self.random.uniform(least, most), 1e-15), 1 - 1e-15)
        drawn = min(max(noise.inv_cdf(quantile), low), high)
        if not control.is_whole:
            return drawn, noise.pdf(drawn) / (most - least)
        drawn = round(drawn)
        return drawn, (noise.cdf(drawn + margin) - noise.cdf(drawn - margin)) / (most - least)

    def _vary_one_of(
        self, space: spaces.OneOf, action: Any, mask: np.ndarray | None
    ) -> tuple[Any, float]:
        choice, chance = self.vary(spaces.Discrete(len(space.spaces)), action[0], mask)
        part = space.spaces[choice]
        if choice == action[0]:
            values, density = self.vary(part, action[1], None)
            return (choice, values), chance * density
        # An action has no parameters for the other choices, so theirs are uniform.
        controls, draws = Controls(part), []
        for low, high, is_whole, _ in controls.each:
            draw = self.random.randint if is_whole else self.random.uniform
            draws.append(draw(low, high))  # type: ignore[arg-type]
            chance /= high - low + is_whole or 1
        return (choice, controls.unflatten(draws)), chance


def _read_controls(space: spaces.Space) -> Iterator[Control]:
    for _, leaf in structure.leaves(space.parts if isinstance(space, LoggedMixture) else space):
        if isinstance(leaf, LoggedChoices):
            yield from (Control(own[0], own[-1], True, own) for own in leaf.logged)
            continue
        is_whole = np.dtype(leaf.dtype).kind != "f"
        is_choice = not isinstance(leaf, spaces.Box) or leaf.dtype == bool
        bounds = (x.astype(int if is_whole else float) for x in structure.find_bounds(leaf))
        for low, high in zip(*map(np.ndarray.tolist, bounds), strict=True):
            yield Control(low, high, is_whole, range(low, high + 1) if is_choice else None)
