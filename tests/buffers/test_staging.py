"""The order in which the steps of interleaved episodes reach a buffer."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from rollick.buffers.replay import ReplayBuffer
from rollick.buffers.rollout import RolloutBuffer
from rollick.buffers.staging import Staging
from rollick.buffers.update_schedule import UpdateSchedule


def replay(n_step=1, **settings):
    settings = {"store_above": None, "schedule": UpdateSchedule(0, 1.0, 1, "steps")} | settings
    return ReplayBuffer(100, 1, 4, 0.9, n_step, **settings)


def take(staging):
    deliveries, staging.deliveries = staging.deliveries, []
    return deliveries


@given(
    st.sampled_from([replay(), replay(2), replay(store_above=0), RolloutBuffer(8)]),
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from([False] * 5 + [True])), max_size=120),
)
def test_every_step_comes_once_in_order_and_a_cut_parts_those_that_do_not_follow(buffer, events):
    staging, counts, added, rows = Staging(buffer, 0), [0] * 4, [], []
    for lane, is_last in events:
        counts[lane] += 1
        added.append(row := (lane, counts[lane], is_last))
        staging.add(lane, row, is_last)
        for delivery in take(staging):
            assert len(delivery) == 8 or not staging.is_rollout
            rows += delivery
    staging.flush()
    rows += itertools.chain(*take(staging))
    assert sorted((x.row for x in rows), key=lambda row: row[0]) == sorted(added)
    for ((lane, _, has_ended), _), (row, cuts) in itertools.pairwise(rows):
        assert cuts == (not has_ended and row[0] != lane)


def test_a_rollout_keeps_each_episode_together_and_gives_way_to_a_fresher_one():
    staging = Staging(RolloutBuffer(4), stored=3)
    for row in ["a1", "a2", "b1", "a3", "b2", "a4", "b3", "a5", "b4"]:
        staging.add("ab".index(row[0]), row, False)
    assert [[x.row for x in each] for each in take(staging)] == [["a1"], ["b3", "b4", "a4", "a5"]]
