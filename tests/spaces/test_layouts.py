"""Every layout states the whole protocol, and one table chooses among them."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from rollick.envs.options import EnvOptions
from rollick.errors import Refused
from rollick.spaces.actions import ActionLayout
from rollick.spaces.info import EnvInfo
from rollick.spaces.placed import PlacedActions
from rollick.spaces.selection import can_act, choose_layout

BOX, THREE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)
PAIR, TEAM = spaces.MultiDiscrete([2, 3]), spaces.Dict(a=THREE, b=BOX, c=spaces.Discrete(2))
OWNED, UNOWNED = spaces.Tuple((spaces.Discrete(2), BOX, BOX)), spaces.Tuple((THREE, BOX))
EVERYTHING = "choice", "choices", "continuous", "mixed", "parameterised"


def info_of(space):
    return EnvInfo(BOX, space, None, True, is_team=space is TEAM)


def layout_of(space, accepts=EVERYTHING, **options):
    return choose_layout(info_of(space), accepts, EnvOptions(**options))


@pytest.mark.parametrize(
    ("space", "accepts", "options", "expected"),
    [
        (BOX, EVERYTHING, {}, "2 continuous"),
        (BOX, ("choice",), {}, None),
        (PAIR, ("choice",), {}, "2 x 3 discrete"),
        (PAIR, ("choice", "branches"), {"ordered": "all"}, None),
        (OWNED, EVERYTHING, {}, "2 choices, with 2, 2 parameters"),
        (OWNED, EVERYTHING, {"simultaneous": True}, "2 discrete and 4 continuous, all at once"),
        (UNOWNED, EVERYTHING, {}, "3 discrete and 2 continuous, all at once"),
        (UNOWNED, ("mixed",), {"parameter_sizes": (1, 1, 0)}, None),
        (TEAM, ("team",), {}, "a: 3 discrete; b: 2 continuous; c: 2 discrete"),
        (TEAM, EVERYTHING, {}, None),
        (THREE, ("game",), {}, None),
    ],
)
def test_the_table_gives_the_layout(space, accepts, options, expected):
    layout = layout_of(space, accepts, **options)
    assert (layout and str(layout)) == expected
    assert can_act(info_of(space), accepts, EnvOptions(**options)) == bool(expected)


def test_a_missing_bound_is_no_fault_of_the_algorithm():
    space = spaces.Box(-np.inf, np.inf, (1,))
    assert can_act(info_of(space), ("continuous",), EnvOptions())
    with pytest.raises(Refused, match="--action-bounds"):
        layout_of(space)


def placed():
    space = spaces.Dict(gear=THREE, horn=spaces.Discrete(2))
    return space, PlacedActions.in_space(ActionLayout.of(PAIR, "choices"), ["horn", "gear"], space)


@pytest.mark.parametrize(
    ("space", "layout", "mask_size", "agents", "has_controls"),
    [
        (PAIR, layout_of(PAIR, ("choice",)), 5, (), True),
        (UNOWNED, layout_of(UNOWNED), 3, (), True),
        (OWNED, layout_of(OWNED), 2, (), False),
        (TEAM, layout_of(TEAM, ("team",)), 5, ("a", "b", "c"), False),
        (*placed(), 5, (), False),
    ],
)
def test_a_layout_states_the_whole_protocol(space, layout, mask_size, agents, has_controls):
    assert layout.fits(space) and layout.takes_mask
    assert (layout.mask_size, layout.agent_names) == (mask_size, agents)
    assert layout.controls is (layout if has_controls else None)
    assert layout.has_parameters == (space is OWNED)
    for seed in range(5):
        space.seed(seed)
        row = layout.encode(action := space.sample())
        assert row.shape == (layout.spec.columns,)
        assert data_equivalence(layout.decode(row), action)
        assert data_equivalence(layout.decode_for_export(row, np), action)
        assert data_equivalence(layout.decode_each(row[None]), [action])
    nothing = layout.split_mask(np.zeros(mask_size, bool), np)
    assert not layout.has_a_move(layout.encode_mask(nothing))
    assert layout.encode_mask_with_a_move(nothing).tolist() == [True] * layout.spec.size
