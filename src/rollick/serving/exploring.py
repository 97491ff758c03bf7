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


@dataclass(frozen=True)
class Explorer:
    """With chance `share`, every choice is drawn from the legal ones.

    Each amount always gets normal noise, whose deviation is `share` of its range, and which is
    truncated at its bounds. So it has a density, as clipped noise would not.
    """

    share: float
    random: Random

    def vary(
        self, space: spaces.Space, action: Any, mask: np.ndarray | None, reach: Any = None
    ) -> tuple[Any, float]:
        """Return the action to take, and its chance times the density of any real amounts.

        `reach` is the least and the greatest action that may be taken now, if not the space's own.
        """
        if isinstance(space, spaces.OneOf):
            return self._vary_one_of(space, action, mask)
        controls, values = _list_controls(space, mask), _flatten(space, action)
        lows, highs = zip(*((x.low, x.high) for x in controls), strict=True)
        if reach is not None:
            lows, highs = (tuple(_flatten(space, side)) for side in reach)
        is_random, is_same, if_random, density = self.random.random() < self.share, True, 1.0, 1.0
        for index, (control, low, high) in enumerate(zip(controls, lows, highs, strict=True)):
            if (options := control.options) is None:
                values[index], own = self._near(values[index], control, low, high)
                density *= own
                continue
            options = options if reach is None else [x for x in options if low <= x <= high]
            # A rule's own choice may be illegal, and is then never drawn.
            drawn = self.random.choice(options) if is_random and options else int(values[index])
            is_same &= drawn == values[index]
            if_random *= 1 / len(options) if drawn in options else not options
            values[index] = drawn
        chance = (1 - self.share) * is_same + self.share * if_random
        return _unflatten(space, values), chance * density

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
        draws = []
        for low, high, is_whole, _ in _list_controls(part, None):
            draw = self.random.randint if is_whole else self.random.uniform
            draws.append(draw(low, high))  # type: ignore[arg-type]
            chance /= high - low + is_whole or 1
        return (choice, _unflatten(part, draws)), chance


def _list_controls(space: spaces.Space, mask: np.ndarray | None) -> list[Control]:
    controls = list(_read_controls(space))
    if mask is None:
        return controls
    # A Box of whole numbers is a choice too, if the mask has flags for it.
    flags_boxes = len(mask) > sum(len(x.options or ()) for x in controls)
    flags, legal = iter(mask.tolist()), []
    for control in controls:
        options = control.options
        if options is None and control.is_whole and flags_boxes:
            options = range(int(control.low), int(control.high) + 1)
        legal.append(control._replace(options=options and [x for x in options if next(flags)]))
    return legal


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


def _flatten(space: spaces.Space, action: object) -> list[float]:
    parts = (structure.at(action, path) for path, _ in structure.leaves(space))
    return [number for part in parts for number in np.ravel(part).tolist()]


def _unflatten(space: spaces.Space, values: list[float]) -> object:
    parts, start = [], 0
    for _, leaf in structure.leaves(space):
        own = values[start : (start := start + math.prod(shape := leaf.shape or ()))]
        parts.append(np.array(own, leaf.dtype).reshape(shape)[()])
    return structure.assemble(structure.outline(space), iter(parts))
