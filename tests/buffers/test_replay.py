import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from rollick.buffers.priorities import Priorities, Prioritising
from rollick.buffers.replay import Drawn, ReplayBuffer
from rollick.buffers.update_schedule import UpdateSchedule
from rollick.core import Frame, Transition
from rollick.maths.counting import Clock

GO_ON, TERMINATE, TRUNCATE, IDLE = range(4)
EVERY_STEP = UpdateSchedule(0, 1.0, 1, "steps")


def unchanged(stack):
    return stack.numbers[..., 0]


@functools.cache
def compiled(ring):
    return (
        jax.jit(lambda state, step: ring.add(state, step, unchanged, Clock.at(steps=10**6))[0]),
        jax.jit(lambda state: ring.sample(state, unchanged, Clock.at(), jax.random.key(0))[0]),
    )


def play(ring, events, rewards=None):
    """Give every frame a number of its own, and a step the number of its frame as its action.

    Returns a sample, and each step as (stack, reward, next stack, event).
    """
    num_envs, numbers = len(events[0]), iter(range(1, 10**6))
    stacks, state, steps = [[next(numbers)] * ring.frames for _ in range(num_envs)], None, {}
    for time, row in enumerate(events):
        following = [[*stack[1:], next(numbers)] for stack in stacks]
        reward = [rewards[time] if rewards else stack[-1] % 7 for stack in stacks]
        before, after = (
            Frame(np.float32(x)[..., None], None, (), None) for x in (stacks, following)
        )
        kinds = np.array(row)
        flags = kinds == TERMINATE, kinds == TRUNCATE, kinds != IDLE
        step = Transition(before, np.int32(stacks)[:, -1], np.float32(reward), after, *flags, None)
        state = compiled(ring)[0](state or ring.init(step, unchanged), step)
        for copy, event in enumerate(row):
            if event != IDLE:
                steps[stacks[copy][-1]] = stacks[copy], reward[copy], following[copy], event
                stacks[copy] = following[copy] if event == GO_ON else [next(numbers)] * ring.frames
    return jax.device_get(compiled(ring)[1](state)), steps


def test_n_step_sums_stop_at_each_end_and_at_the_newest_step():
    ring = ReplayBuffer(16, 1, 200, 0.9, 3, None, EVERY_STEP)
    batch, _ = play(ring, [[GO_ON], [TRUNCATE], [GO_ON], [TERMINATE], [GO_ON]], [1, 2, 3, 4, 5])
    _, first = np.unique(batch.action, return_index=True)
    assert batch.reward[first] == approx([2.8, 2, 6.6, 4, 5])
    assert batch.discount[first] == approx([0.81, 0.9, 0, 0, 0.9])


EVENTS = st.sampled_from([GO_ON] * 5 + [TERMINATE, TRUNCATE, IDLE])


@pytest.mark.parametrize(("frames", "n_step"), [(1, 1), (4, 3)])
@given(events=st.lists(st.tuples(EVENTS, EVENTS, EVENTS), min_size=1, max_size=60))
def test_every_sample_is_what_the_environment_gave(frames, n_step, events):
    batch, steps = play(ReplayBuffer(13, frames, 64, 0.5, n_step, None, EVERY_STEP), events)
    assert batch.weight.mean() == approx(1.0 if steps else 0.0, abs=0.05)
    for stack, number, reward, discount, following, _ in zip(
        *(x[batch.weight > 0] for x in batch[:6]), strict=True
    ):
        assert stack.tolist() == steps[number][0]
        total, scale = 0.0, 1.0
        for _ in range(n_step):
            _, paid, last, event = steps[number]
            total, scale, number = (
                total + scale * paid,
                scale * 0.5 * (event != TERMINATE),
                last[-1],
            )
            if number not in steps:
                break
        assert (reward, discount, following.tolist()) == (total, scale, last)


def test_steps_are_drawn_uniformly_whatever_their_episodes_lengths():
    events = [(GO_ON, TERMINATE), (GO_ON, IDLE), (TRUNCATE, TERMINATE), (GO_ON, IDLE)]
    batch, steps = play(ReplayBuffer(16, 1, 30_000, 0.9, 1, None, EVERY_STEP), events)
    numbers, counts = np.unique(batch.action, return_counts=True)
    assert numbers.tolist() == sorted(steps)
    assert counts / 30_000 == approx([1 / 6] * 6, abs=0.01)


def test_a_full_ring_forgets_its_oldest_steps():
    batch, steps = play(ReplayBuffer(8, 1, 500, 0.9, 1, None, EVERY_STEP), [[GO_ON]] * 20)
    assert np.unique(batch.action).tolist() == sorted(steps)[-7:]


def test_only_finished_episodes_above_the_threshold_are_sampled():
    events = [[GO_ON], [TERMINATE], [GO_ON], [TRUNCATE], [TERMINATE], [GO_ON]]
    batch, _ = play(ReplayBuffer(16, 1, 200, 0.9, 1, 4.0, EVERY_STEP), events, [2, 3, 0, 4, 6, 9])
    assert np.unique(batch.reward).tolist() == [2, 3, 6]


def updates_due(schedule, num_envs, rounds, ends_every=10**6):
    def advance(carry, round):
        state, clock = carry
        clock = clock._replace(steps=clock.steps.plus(num_envs))
        state, due = schedule.advance(
            state, jnp.int32(num_envs), 1 * (round % ends_every == 0), clock
        )
        return (state, clock), due

    return np.array(
        jax.lax.scan(advance, (schedule.init(), Clock.at()), jnp.arange(1, rounds + 1))[1]
    )


@pytest.mark.parametrize("num_envs", [1, 8])
@pytest.mark.parametrize("ratio", [0.1, 1 / 3, 2.5])
def test_updates_keep_to_their_ratio_on_any_number_of_copies(ratio, num_envs):
    due = updates_due(UpdateSchedule(1000, ratio, 1, "steps"), num_envs, 25_000 // num_envs)
    assert (due[: 1000 // num_envs].sum(), due.sum()) == (0, round(24_000 * ratio))


def test_updates_can_wait_for_the_end_of_an_episode():
    due = updates_due(UpdateSchedule(0, 0.5, 2, "episodes"), 1, 12, ends_every=3)
    assert due.tolist() == [0, 0, 0, 0, 0, 3] * 2


def prioritised(errors, beta=0.4, batch=40_000):
    ring = ReplayBuffer(40, 1, batch, 0.9, 1, None, EVERY_STEP, Prioritising(0.6, beta, 5000))
    frame = Frame(np.zeros((1, 1, 1), np.float32), None, (), None)
    no, state = np.zeros(1, bool), None
    for index in range(len(errors)):
        step = Transition(frame, np.int32([index]), np.float32([0]), frame, no, no, ~no, None)
        state = compiled(ring)[0](state or ring.init(step, unchanged), step)
    rows = jnp.arange(len(errors))
    return (
        ring,
        ring.update_priorities(state, Drawn(rows, 0 * rows, rows >= 0), jnp.array(errors)),
        step,
    )


def test_priorities_set_the_chance_of_a_draw_and_weights_undo_it():
    ring, state, _ = prioritised([1, 2, 4, 0.5])
    batch = jax.device_get(compiled(ring)[1](state))
    _, first, counts = np.unique(batch.action, return_index=True, return_counts=True)
    assert counts / 40_000 == approx([0.182720, 0.276951, 0.419779, 0.120550], abs=1e-4)
    assert batch.weight[first] == approx([0.846745, 0.716978, 0.607097, 1], abs=1e-5)


def test_a_new_step_gets_the_largest_priority_so_far():
    ring, state, step = prioritised([1, 2, 4, 0.5])
    state = compiled(ring)[0](state, step)
    assert state.priorities.of(jnp.arange(4, 6)) == approx(np.array([4**0.6, 0]))


def test_the_tree_never_finds_an_empty_slot_however_it_was_rounded():
    random, tree = np.random.default_rng(0), Priorities.empty(5000, 5000)
    change = jax.jit(Priorities.set)
    for scale in [1e9] * 20 + [1e-6]:
        slots = np.arange(7, 5000, 50)
        tree = change(tree, slots, np.float32(scale * random.random(100) + 1e-9), slots > 0)
    found = tree.find(jnp.linspace(0, 1, 10_001))
    assert set(found.tolist()) <= set(slots.tolist())
    assert tree.levels[-1].sum() == approx(float(tree.levels[0].sum()), rel=1e-5)
