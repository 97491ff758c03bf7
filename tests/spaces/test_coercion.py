"""What counts as the declared space in another type or wrapping."""

from decimal import Decimal

import numpy as np
import probes
import pytest
from gymnasium import spaces
from stepping import played

from rollick.envs.check import check
from rollick.spaces.observations import ObservationLayout
from rollick.spaces.options import SpaceOptions

PAIR = spaces.Box(-9, 9, (2,))
TABLE = spaces.Box(-9, 9, (2, 3))
COUNTS = spaces.Box(0, 9, (2,), np.uint8)
PICTURE = spaces.Box(0, 255, (6, 8, 3), np.uint8)
DIE = spaces.Discrete(6, start=1)


def held(frame):
    arrays = (frame.numbers, frame.categories, *frame.images)
    return next(array for array in arrays if array is not None).ravel().tolist()


@pytest.mark.parametrize(
    ("space", "value", "expected"),
    [
        (PAIR, np.float64([1.5, 2]), [1.5, 2]),
        (PAIR, [1, True], [1, 1]),
        (PAIR, np.int64([[1, 2]]), [1, 2]),
        (PAIR, np.array([Decimal("1.5"), 2], object), [1.5, 2]),
        (PAIR, np.ma.array([1.0, 2.0]), [1, 2]),
        (PAIR, np.float32([2.0**100, -20]), [2.0**100, -20]),
        (spaces.Box(0, 1, (1,), np.float16), np.array(2.0**20), [2.0**20]),
        (TABLE, np.arange(6), [0, 1, 2, 3, 4, 5]),
        (COUNTS, [3.0, 255.0], [3, 255]),
        (COUNTS, [0.5, -1], [0.5, -1]),
        (PICTURE, np.full((6, 8, 3), 200.0), [200] * 144),
        (DIE, 6, [5]),
        (DIE, np.float32([2]), [1]),
        (DIE, True, [0]),
        (spaces.MultiBinary(2), [True, False], [1, 0]),
    ],
)
def test_another_type_or_wrapping_keeps_its_values(space, value, expected):
    layout = ObservationLayout.of(space)
    assert held(layout.encode(value)) == held(layout.encode(value, (1,))) == expected
    assert held(layout.encode([value] * 4, (4,))) == expected * 4
    assert layout.fault(value) is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("space", "value", "fault"),
    [
        (PAIR, np.float32([0, np.nan]), "holds NaN"),
        (PAIR, np.float32([0, -np.inf]), "holds infinity"),
        (PAIR, np.float64([0, 1e300]), "infinity as a float32"),
        (PAIR, ["1", "2"], "holds '1'"),
        (PAIR, np.array([1, "2"], object), "holds '2'"),
        (PAIR, [1, None], "holds None"),
        (PAIR, None, "is None"),
        (PAIR, [1, [2, 3]], "not an array of numbers"),
        (PAIR, np.array([1j, 2]), "holds 1j"),
        (PAIR, np.ma.array([1.0, 2.0], mask=[0, 1]), "masked"),
        (TABLE, np.zeros((3, 2)), "shape (3, 2)"),
        (PICTURE, np.full((6, 8, 3), 0.75), "fraction 0.75"),
        (PICTURE, np.full((6, 8, 3), 256), "does not fit in uint8"),
        (PICTURE, np.zeros((3, 6, 8), np.uint8), "shape (3, 6, 8)"),
        (spaces.Box(0, 1, (6, 8, 3)), np.full((6, 8, 3), np.nan), "holds NaN"),
        (DIE, 0, "outside its space"),
        (DIE, 2**32 + 1, "outside its space"),
        (DIE, 1.5, "fraction 1.5"),
        (spaces.MultiDiscrete([2, 3]), [2, 2], "is [2], which is outside"),
        (spaces.Dict(a=PAIR), {"b": [1, 2]}, "observation['a'] is missing"),
    ],
)
def test_a_value_that_would_be_changed_is_refused_and_named(space, value, fault):
    layout = ObservationLayout.of(space)
    for batch in ((), (1,)):
        with pytest.raises((ValueError, LookupError)):
            layout.encode(value, batch)
        assert fault in layout.fault(value, batch)


def test_a_fraction_has_no_code():
    layout = ObservationLayout.of(COUNTS, SpaceOptions(codes=10))
    assert "fraction 0.5" in layout.fault([0.5, 1])


class Halves(probes.Probe):
    observation_space, action_space = COUNTS, spaces.Discrete(2)

    def start(self):
        return np.zeros(2)

    def move(self, action):
        return np.array([0.5, 1]), 0.0, False, True


def test_fractions_in_a_vector_of_integers_are_kept_with_one_warning(capsys):
    assert played(Halves, 5, 2)[-1][0].next_frame.numbers.tolist() == [0.5, 1]
    assert capsys.readouterr().err.count("fraction 0.5") == 1
    assert list(check(Halves).faults) == ["fraction observation"]


def test_a_batch_along_the_wrong_axis_is_refused():
    assert "shape (2, 4)" in ObservationLayout.of(PAIR).fault(np.zeros((2, 4)), (4,))


@pytest.mark.parametrize(("side", "unseen"), [(40, 0), (52, 4), (63, 7), (64, 4), (84, 0)])
def test_the_strip_that_convolutions_miss_is_stated(side, unseen):
    text = str(ObservationLayout.of(spaces.Box(0, 255, (side, side, 3), np.uint8)))
    assert text.endswith(f"{unseen} rows and {unseen} columns" if unseen else f"{side}x3")
