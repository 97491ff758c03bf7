"""A policy is an ordinary Python object."""

import copy
import multiprocessing
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from fixtures.release import mine
from helpers import cases, slow
from pytest import approx

import rollick
from rollick.core import STATE
from rollick.policy.policy import contents_of
from rollick.spaces.options import PolicyOptions

FIXTURES = Path(__file__).parents[1] / "fixtures"
DQN_RUN, RELEASED = FIXTURES / "format-1" / "dqn", FIXTURES / "release" / "runs"
SEEN = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)


def repeating(policy, times):
    contents = contents_of(policy)
    spaces = contents.codec.observations, contents.codec.actions
    return rollick.Policy(contents.model, *spaces, PolicyOptions(action_repeat=times), policy.about)


def shown(policy, value=0.5):
    """An observation of the policy's own form."""
    leaves = contents_of(policy).codec.observations.leaves
    parts = {leaf.path[0]: np.full(leaf.shape, value, np.float32) for leaf in leaves if leaf.path}
    parts.pop(STATE, None)
    return parts or np.full(leaves[0].shape, value, np.float32)


def pickled(policy):
    return pickle.loads(pickle.dumps(policy))


def test_an_action_is_held_for_its_repeats_and_a_reset_lets_it_go():
    policy = repeating(rollick.load(DQN_RUN), 3)
    masks = np.eye(2, dtype=bool)[[0, 1, 1, 1, 0, 0, 0, 1]]
    assert [policy(SEEN[0], mask=mask) for mask in masks] == [0, 0, 0, 1, 1, 1, 0, 0]
    with pytest.raises(rollick.Refused, match="batch size changed"):
        policy(SEEN[:2])
    policy.reset()
    assert policy(SEEN[0], mask=[False, True]) == 1


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy, copy.copy])
def test_a_copy_goes_on_from_where_the_policy_was_with_a_memory_of_its_own(duplicate):
    policy = repeating(rollick.load(DQN_RUN), 3)
    policy(SEEN[0], mask=[True, False])
    twin = duplicate(policy)
    for each in (twin, policy):
        assert [each(SEEN[0], mask=[False, True]) for _ in range(3)] == [0, 0, 1]
    assert twin.about == policy.about


@pytest.mark.parametrize("name", cases(["mappo-gru", "ppo-gru", "dqn-lstm"], ["mappo-gru"]))
def test_a_policy_with_memory_and_a_teams_pickle_in_mid_episode(name):
    policy = rollick.load(RELEASED / name)
    policy(shown(policy))
    twin = pickled(policy)
    assert type(twin) is type(policy)
    for value in (0.1, 0.9):
        np.testing.assert_equal(twin(shown(twin, value)), policy(shown(policy, value)))


def test_threads_that_share_a_policy_each_get_their_own_answer():
    policy, masks = rollick.load(DQN_RUN), np.eye(2, dtype=bool)
    with ThreadPoolExecutor(8) as pool:
        actions = pool.map(lambda n: policy(SEEN[0], mask=masks[n % 2]), range(2000))
    assert list(actions) == [0, 1] * 1000


@slow
def test_a_users_network_goes_to_another_process_from_a_file_a_module_or_a_lambda():
    shutil.copy(mine.__file__, "lone.py")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for network in ("lone.py:encoder", mine.encoder, lambda *given: mine.encoder(*given)):
            policy = rollick.load(RELEASED / "sac-hindsight-network", network=network)
            here = policy(shown(policy))
            assert pool.submit(policy, shown(policy)).result() == approx(here)


def test_one_trained_with_masks_refuses_a_call_without_one():
    plain, masked = rollick.load(DQN_RUN), rollick.load(DQN_RUN)
    masked.about["masked"] = True
    assert masked(SEEN[0], mask=[True, True]) == plain(SEEN[0])
    for call in (masked, masked.value, masked.probabilities):
        with pytest.raises(rollick.Refused, match="trained with action masks.*mask="):
            call(SEEN[0])
    assert masked.value(SEEN[0], action=1) == plain.value(SEEN[0], action=1)
    with pytest.raises(rollick.Refused, match="cannot read that mask"):
        masked(SEEN[0], mask=[True] * 3)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e300])
def test_a_missing_or_infinite_value_is_refused_alone_in_a_batch_and_in_a_team(bad):
    policy, team = rollick.load(DQN_RUN), rollick.load(FIXTURES / "format-1" / "mappo")
    for call in (policy, policy.value, policy.probabilities):
        for seen in ([0, bad, 0, 0], [[0, 0, 0, 0], [0, bad, 0, 0]]):
            with pytest.raises(rollick.Refused, match="NaN|infinity"):
                call(seen)
    with pytest.raises(rollick.Refused, match="NaN|infinity"):
        team({team.agents[1]: np.full(24, bad)})
