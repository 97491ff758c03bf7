"""Environments that stopped anywhere between gym's API and Gymnasium's."""

import contextlib
import itertools
import types
from pathlib import Path

import gym
import gymnasium
import numpy as np
import probes
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stepping import played

import rollick
from rollick.envs.check import check
from rollick.envs.factory import EnvFactory
from rollick.envs.info import info_of
from rollick.envs.options import EnvOptions

SEEDINGS = "argument", "method", "keywords", "overwritten", "number", "none"


def old_task(base, seeding, pair, values, length=3):
    """It shows its time, and keeps the seeds that reach it."""

    class Task(base):
        observation_space, action_space, seeds = spaces.Box(0, 99, (1,)), spaces.Discrete(2), []

        def __init__(self, pay=1.0):
            self.pay = pay

        def reset(self):
            self.time = 0
            return (np.zeros(1), {}) if pair else np.zeros(1)

        def step(self, action):
            self.time += 1
            ends = [self.time == length, False][: values - 3]
            return np.full(1, self.time), self.pay, *ends, {}

    def seed(self, seed=None):
        Task.seeds += [] if seed is None else [seed]
        if seeding == "overwritten":
            self.seed = seed

    plain = Task.reset
    if seeding == "argument":
        Task.reset = lambda self, seed=None, options=None, note=seed: (
            note(self, seed) or plain(self)
        )
    elif seeding == "keywords":
        Task.reset, Task.seed = lambda self, **_: plain(self), seed
    elif seeding != "none":
        Task.seed = 7 if seeding == "number" else seed
    return Task


@pytest.fixture(autouse=True)
def registries():
    yield
    gymnasium.registry.pop("Old-v0", None)
    gym.envs.registry.pop("Old-v0", None)


def given_as(way, task, limit=9):
    if way in ("gym id", "gym.make"):
        gym.register("Old-v0", task, max_episode_steps=limit, kwargs={"pay": 2.0})
    elif way == "id":
        gymnasium.register("Old-v0", task, max_episode_steps=limit, kwargs={"pay": 2.0})
    return {
        "class": lambda: task(2.0),
        "wrapped": lambda: gymnasium.wrappers.TimeLimit(task(2.0), limit),
        "gym.make": lambda: gym.make("Old-v0", disable_env_checker=True),
    }.get(way, "Old-v0")


WAYS = [("class", base) for base in (object, gym.Env, gymnasium.Env)]
WAYS += [("id", gymnasium.Env), ("id", gym.Env), ("wrapped", gymnasium.Env)]
WAYS += [("gym id", gym.Env), ("gym.make", gym.Env)]


@pytest.mark.parametrize("seeding", SEEDINGS)
@pytest.mark.parametrize(("way", "base"), WAYS)
def test_every_combination_of_conventions_plays_the_same_episodes(way, base, seeding):
    for pair, values in itertools.product((False, True), (4, 5)):
        task = old_task(base, seeding, pair, values)
        steps = [step for (step,) in played(given_as(way, task), 6, reseed_after=0)]
        assert [step.next_frame.numbers[0] for step in steps] == [1, 2, 3] * 2
        assert [(x.terminated, x.truncated) for x in steps if x.episode] == [(True, False)] * 2
        assert steps[-1].episode.score == 6
        assert len(set(task.seeds)) == (0 if seeding in ("number", "none") else 3)


@pytest.mark.parametrize("values", [4, 5])
@pytest.mark.parametrize(("way", "base"), WAYS[3:])
def test_a_registered_limit_truncates(way, base, values):
    env = given_as(way, old_task(base, "none", False, values, length=None), limit=4)
    steps = [step for (step,) in played(env, 8)]
    ends = [(x.episode.length, x.terminated, x.truncated) for x in steps if x.episode]
    assert ends == [(4, False, True)] * 2


def test_a_users_old_wrapper_keeps_the_old_forms_under_it():
    class Doubled(gym.Wrapper):
        def step(self, action):
            seen, reward, done, info = self.env.step(action)
            return seen, 2 * reward, done, info

    task = old_task(gym.Env, "method", False, 4)
    assert played(lambda: Doubled(task()), 3)[-1][0].episode.score == 6


def test_an_observation_that_ends_in_a_dict_is_not_taken_for_a_pair():
    class Task(old_task(object, "argument", False, 4)):
        observation_space = spaces.Tuple([spaces.Discrete(2), spaces.Dict(a=spaces.Discrete(3))])

        def reset(self, seed=None):
            return 1, {"a": 2}

    assert rollick.make(Task).reset(seed=0) == ((1, {"a": 2}), {})


class Underscored(gym.Env):
    """As gym-soccer is, which also keeps a number in the place of `_seed`."""

    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)
    _seed = -1

    def _reset(self):
        return np.float32([3])

    def _step(self, action):
        return np.float32([4]), 5.0, True, {}


@pytest.mark.parametrize("env", [Underscored, "Underscored-v0"])
def test_the_first_gyms_underscored_methods_and_specs_are_read(env, monkeypatch):
    spec = types.SimpleNamespace(_entry_point=Underscored, _kwargs={}, max_episode_steps=None)
    registry = types.SimpleNamespace(env_specs={"Underscored-v0": spec})
    with monkeypatch.context() as patch:
        patch.setattr(gym.envs, "registry", registry)
        made = rollick.make(env)
    assert made.reset(seed=0)[0] == 3 and made.step(0)[:4] == (4, 5, True, False)


def test_a_gym_box_with_its_bounds_reversed_is_read():
    task = old_task(gym.Env, "none", False, 4)
    task.observation_space = gym.spaces.Box(np.float32([9]), np.float32([-9]))
    assert rollick.make(task).observation_space == spaces.Box(-9, 9, (1,))


@pytest.mark.parametrize("values", [4, 5])
@pytest.mark.parametrize("container", ["list", "tuple", "Tuple", "dict", "Dict"])
def test_a_team_may_use_any_container(container, values):
    def each(*parts):
        is_keyed = container.lower() == "dict"
        return dict(zip("ab", parts, strict=True)) if is_keyed else parts

    def declared(space):
        kind = getattr(spaces, container, None) if container[0].isupper() else None
        return (kind or {"list": list, "tuple": tuple, "dict": dict}[container])(each(space, space))

    class Pair(gymnasium.Env):
        observation_space, action_space = declared(spaces.Discrete(4)), declared(spaces.Discrete(2))

        def reset(self, seed=None, options=None):
            self.time = 0
            return each(0, 0), {}

        def step(self, actions):
            self.time += 1
            assert len(actions) == 2
            done = self.time == 3
            done = {"__all__": done} if container == "dict" else each(done, done)
            return each(self.time, 0), each(1.0, 3.0), done, *[False][: values - 4], {}

    last = played(Pair, 3)[-1][0]
    assert (last.reward.tolist(), last.terminated, last.episode.score) == ([1, 3], True, 6)
    assert last.next_frame.categories.tolist() == [3, 0]


def test_tuples_with_one_reward_are_one_agent():
    pair = spaces.Tuple([spaces.Discrete(2)] * 2)

    class Solo(old_task(gymnasium.Env, "argument", True, 5)):
        observation_space = action_space = pair

    with contextlib.ExitStack() as opened:
        assert not info_of(EnvFactory.of(Solo).make(EnvOptions(), opened)).is_team


class NothingAfter(probes.Chain):
    truncates = False

    def step(self, action):
        seen, reward, ended, _, info = super().step(action)
        ends = (False, ended) if self.truncates else (ended, False)
        return None if ended else seen, reward, *ends, info


def test_none_may_follow_a_termination_but_not_a_truncation(monkeypatch):
    assert [step.terminated for (step,) in played(NothingAfter, 6)] == [False, False, True] * 2
    assert check(NothingAfter).faults == {}
    monkeypatch.setattr(NothingAfter, "truncates", True)
    with pytest.raises(rollick.RunFailed, match="None at a time limit"):
        played(NothingAfter, 3)


@pytest.mark.parametrize(
    ("space", "mask", "allowed"),
    [
        (spaces.Discrete(2), [0, 0], [1, 1]),
        (spaces.MultiDiscrete([2, 2]), [1, 0, 0, 0], [1, 0, 1, 1]),
    ],
)
def test_a_choice_with_no_legal_move_is_left_open_with_one_warning(space, mask, allowed, capsys):
    class Stuck(old_task(gymnasium.Env, "argument", True, 5, length=9)):
        action_space = space

        def action_masks(self):
            return mask if self.time else np.ones(len(mask))

    assert played(Stuck, 4)[-1][0].next_frame.mask.tolist() == allowed
    assert capsys.readouterr().err.count("allows no move") == 1


@pytest.mark.parametrize("package", ["shop", "my-shop", "json"])
def test_a_file_may_import_from_its_package(package):
    Path(package, "envs").mkdir(parents=True)
    Path(package, "__init__.py").touch()
    Path(package, "base.py").write_text("from probes import Chain")
    Path(package, "envs/task.py").write_text("from ..base import Chain")
    assert played(f"{package}/envs/task.py:Chain", 3)[-1][0].episode.length == 3


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environment_is_checked_copy_by_copy(mode):
    sound = SyncVectorEnv([probes.Wander] * 2, autoreset_mode=mode)
    assert check(sound).faults == {}
    copies = [probes.Wander, lambda: probes.Wander(fail_at=3, how="nan")]
    (fault,) = check(SyncVectorEnv(copies, autoreset_mode=mode)).faults.values()
    assert "NaN or infinity at step 6" in fault


def test_a_vector_environment_may_give_its_infos_as_a_list():
    env = gymnasium.wrappers.vector.DictInfoToList(SyncVectorEnv([probes.Chain] * 2))
    assert [step.episode.length for step in played(env, 3, 2)[-1]] == [3, 3]


def test_a_wrappers_statistics_are_said_to_stay_behind():
    def wrapped():
        return gymnasium.wrappers.NormalizeObservation(probes.Chain())

    vector = gymnasium.wrappers.vector.NormalizeObservation(SyncVectorEnv([probes.Chain]))
    for env in (gymnasium.wrappers.TimeLimit(wrapped(), 9), SyncVectorEnv([wrapped] * 2), vector):
        with contextlib.ExitStack() as opened:
            (note,) = info_of(EnvFactory.of(env).make(EnvOptions(), opened)).notes
        assert "NormalizeObservation do not go with the policy" in note
    assert info_of(gymnasium.make("CartPole-v1")).notes == ()


@pytest.mark.slow
def test_atari_keeps_a_limit_and_its_vector_environment_is_explained():
    pytest.importorskip("ale_py")
    env = rollick.make("ALE/Pong-v5", max_episode_steps=3)
    env.reset(seed=0)
    assert [env.step(0)[3] for _ in range(3)] == [False, False, True]
    assert "clips rewards" in info_of(gymnasium.make_vec("ALE/Pong-v5", 1)).notes[0]
    assert not info_of(gymnasium.make_vec("ALE/Pong-v5", 1, reward_clipping=False)).notes
    with pytest.raises(rollick.Refused, match="batch_size"):
        check(gymnasium.make_vec("ALE/Pong-v5", 2, batch_size=1))


def test_recording_has_the_checks_of_evaluation_and_leaves_no_broken_data_set(monkeypatch):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("sets").absolute()))
    with pytest.raises(rollick.RunFailed, match="step 2: observation holds NaN"):
        rollick.record(lambda _: np.int64(0), probes.Wander(fail_at=2, how="nan"), "mine-v0")
    env = probes.Chain()
    env.action_space = spaces.OneOf([spaces.Box(0, 1), spaces.Box(0, 1, (2,))])
    with pytest.raises(rollick.Refused, match="Minari cannot store"):
        rollick.record(lambda _: 0, env, "mine-v0")
    assert rollick.record(lambda _: np.int64(0), NothingAfter, "mine-v0", 2).is_dir()
