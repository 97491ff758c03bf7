"""What stands between the agent's action and the environment, as a run's settings ask for it."""

import math

from gymnasium import spaces

from rollick.config.config import RunSettings
from rollick.core import Continuous
from rollick.errors import Refused
from rollick.networks.actuator import Actuator
from rollick.spaces import structure
from rollick.spaces.actions import ActionLayout
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.mixed import MixedLayout


def actuator_for(settings: RunSettings, codec: SpaceCodec, space: spaces.Space) -> Actuator | None:
    options, layout = settings.env, codec.actions.controls
    if not (options.max_change or options.base):
        return Actuator(codec.actions.spec) if options.past_actions else None
    correction = options.correction if options.base else None
    if not options.max_change:
        return Actuator(codec.actions.spec, correction)
    if layout is None:
        raise Refused(
            "--max-change compares each number with its last value, and a choice's parameters have "
            "none while another is chosen. Leave it out, or add --simultaneous if all apply."
        )
    return Actuator(codec.actions.spec, correction, *_find_reach(settings, layout, space))


def _find_reach(
    settings: RunSettings, layout: ActionLayout | MixedLayout, space: spaces.Space
) -> tuple[tuple[float, ...], tuple[int, ...]]:
    """Give each column's largest move as the agent counts it, and its steps if it is rounded."""
    share, parts = settings.env.max_change or 0, [leaf for _, leaf in structure.leaves(space)]
    is_mixed = isinstance(layout, MixedLayout)
    pairs = sorted(
        zip(parts, layout.leaves, strict=True),
        key=lambda pair: is_mixed and isinstance(pair[0], spaces.Box),
    )
    reach, steps, is_any_limited = list[float](), list[int](), False
    for part, leaf in pairs:
        is_box = isinstance(part, spaces.Box)
        is_scaled = is_box if is_mixed else isinstance(layout.spec, Continuous)
        for values in leaf.options:
            gaps = 0 if values is None else len(values) - 1
            is_limited = values is None or (gaps > 1 and (is_box or settings.env.ordered == "all"))
            most = math.floor(share * gaps + 1e-9) if is_limited else gaps
            if gaps and not most:
                raise Refused(
                    f"--max-change {share:g} would never let an action with {gaps + 1} values "
                    f"move. Give at least {math.ceil(1000 / gaps) / 1000:g}."
                )
            is_any_limited |= is_limited
            reach.append(2 * (most / gaps if gaps else share) if is_scaled else most)
            steps.append(gaps if is_scaled else 0)
    if not is_any_limited:
        raise Refused(
            f"--max-change limits how far an action moves, and the options of {space} have no "
            "order. If they are levels, three or more, add --ordered all."
        )
    if len(reach) != layout.spec.columns:
        raise Refused(
            f"{settings.algorithm} numbers every combination of the choices, which leaves them no "
            "order for --max-change. Use ppo."
        )
    return tuple(reach), tuple(steps)
