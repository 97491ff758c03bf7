"""Environments that touch what the whole process shares."""

import contextlib
import io
import logging
import os
import random
import signal
import sys
import warnings
from pathlib import Path

import numpy as np
import probes
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from stepping import played

import rollick
from rollick.envs.check import check
from rollick.envs.factory import EnvFactory
from rollick.envs.options import EnvOptions
from rollick.envs.vector.base import EpisodePlan
from rollick.envs.vector.subproc import SubprocVecEnv
from rollick.spaces.actions import ActionLayout
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.observations import ObservationLayout


class Drawing(probes.Probe):
    observation_space, action_space = spaces.Box(-9, 9, (3,)), spaces.Discrete(2)

    def __init__(self):
        self.world = np.random.uniform()

    def start(self):
        self.time = 0
        return np.array([self.world, random.random(), np.random.normal()])

    def move(self, action):
        self.time += 1
        seen = np.array([self.world, random.random(), np.random.normal()])
        return seen, 0.0, False, self.time == 50


def seen_by(copy, rounds):
    return [steps[copy].next_frame.numbers.tolist() for steps in rounds]


def test_global_draws_repeat_with_the_seed_whatever_else_draws():
    alone = seen_by(0, played(Drawing, 120))
    crowded = played(Drawing, 120, 2, between=lambda: (np.random.seed(1), random.random()))
    assert seen_by(0, crowded) == alone
    assert len(np.unique(alone)) == 1 + 2 * 120
    assert not np.isin(seen_by(1, crowded), alone).any()
    assert not np.isin(np.array(seen_by(0, played(Drawing, 120, seed=1)))[:, 1:], alone).any()
    assert check(Drawing).faults == {}


@pytest.mark.parametrize("env", [Drawing, lambda: SyncVectorEnv([Drawing])])
def test_the_callers_generators_are_as_they_were_left(env):
    def draws(between):
        random.seed(3), np.random.seed(3)
        first = np.random.normal()  # which leaves a spare draw
        between()
        return first, np.random.normal(), np.random.normal(), random.random()

    assert draws(lambda: played(env, 120)) == draws(lambda: None)


def test_a_copy_that_begins_to_draw_late_is_noticed():
    class Late(probes.Chain):
        steps = 0

        def move(self, action):
            self.steps += 1
            if self.steps > 200:
                random.seed(0)
            return super().move(action)

    draws = []
    played(Late, 700, between=lambda: draws.append(random.random()))
    assert len(set(draws[-100:])) == 100


@pytest.mark.parametrize("draws", [False, True])
@pytest.mark.parametrize("moment", ["start", "move"])
def test_a_late_change_of_directory_holds_for_the_copy_alone(moment, draws):
    class Late(probes.Probe):
        observation_space, action_space, steps = spaces.Discrete(1), spaces.Discrete(2), 0

        def at(self, now):
            if now == moment and self.steps == 100:
                os.chdir(Path.cwd().anchor)
            return int(random.random()) if draws else 0

        def start(self):
            return self.at("start")

        def move(self, action):
            self.steps += 1
            return self.at("move"), float(Path.cwd() != here), True, False

    here, seen = Path.cwd(), set()
    rounds = played(Late, 120, between=lambda: seen.add(Path.cwd()))
    assert seen == {here}
    assert [steps[0].reward for steps in rounds[100:]] == [1] * 20


def process():
    handlers = signal.getsignal(signal.SIGINT), tuple(logging.root.handlers), logging.root.level
    return Path.cwd(), np.geterr(), list(warnings.filters), sys.stdout, handlers


def meddle():
    os.chdir(Path.cwd().anchor)
    np.seterr(all="raise")
    warnings.simplefilter("error")
    logging.basicConfig(level=logging.DEBUG, force=True)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stdout = io.StringIO()


TASK = """
import sys, numpy as np, probes
from pathlib import Path
from test_isolation import meddle

def at(moment):
    if moment == {moment!r}:
        {deed}

at("import")

class Task(probes.Chain):
    def __init__(self):
        at("construction")
        super().__init__()

    def start(self):
        at("reset")
        return super().start()

    def move(self, action):
        at("step")
        is_own = Path.cwd() == Path(Path.cwd().anchor) and np.geterr()["under"] == "raise"
        seen, _, *rest = super().move(action)
        return seen, float(is_own), *rest

    def close(self):
        at("close")
"""
MOMENTS = "import", "construction", "reset", "step", "close"


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_setting_holds_for_the_environment_and_for_nothing_else(moment):
    Path("task.py").write_text(TASK.format(moment=moment, deed="meddle()"))
    before, seen = process(), []
    rounds = played("task.py:Task", 120, 2, between=lambda: seen.append(process()))
    assert all(each == before for each in (*seen, process()))
    assert {step.reward for steps in rounds for step in steps} == {moment != "close"}


@pytest.mark.parametrize("deed", ["sys.exit(3)", "raise GeneratorExit"])
@pytest.mark.parametrize("moment", MOMENTS)
def test_an_exit_is_a_failure_with_the_users_own_traceback(moment, deed):
    Path("task.py").write_text(TASK.format(moment=moment, deed=deed))
    with pytest.raises(rollick.RunFailed, match=r"(?s)task\.py.*Exit") as failure:
        played("task.py:Task", 3)
    assert str(Path(rollick.__file__).parent) not in str(failure.value)


def test_a_plain_exit_is_a_failure_in_step_and_harmless_in_close():
    for moment in ("step", "close"):
        Path(f"{moment}.py").write_text(TASK.format(moment=moment, deed="sys.exit()"))
    with pytest.raises(rollick.RunFailed, match="at its step 1"):
        played("step.py:Task", 3)
    assert "SystemExit" in check("step.py:Task").faults["raised"]
    assert len(played("close.py:Task", 3)) == 3


SIMULATION = """
import numpy as np, probes

world = {{"clock": 0}}

class Task(probes.Chain):
    def start(self):
        {reset}
        return super().start()

    def move(self, action):
        world["clock"] += 1
        seen, _, *rest = super().move(action)
        return seen, {reward}, *rest
"""


SHARED = SIMULATION.format(reset="world['clock'] = 0", reward="world['clock']")
CONFIRMED = r"both change world\['clock'\].*a second copy changed step.*--single-instance"


def test_environments_that_share_a_simulation_stop_the_run(capsys):
    Path("task.py").write_text(SHARED)
    played("task.py:Task", 9)
    assert not capsys.readouterr().err
    with pytest.raises(rollick.RunFailed, match=CONFIRMED):
        played("task.py:Task", 9, 2)
    assert list(check("task.py:Task").faults) == ["shared"]


def test_a_global_that_changes_no_answer_is_passed_in_silence(capsys):
    Path("task.py").write_text(SIMULATION.format(reset="world['clock'] = 0", reward="1"))
    assert len(played("task.py:Task", 9, 2)) == 9
    assert not capsys.readouterr().err
    assert check("task.py:Task").faults == {}


def test_a_sign_of_sharing_that_cannot_be_refuted_stops_the_run():
    noisy = "world['clock'] + np.random.default_rng().random()"
    Path("task.py").write_text(SIMULATION.format(reset="world['clock'] = 0", reward=noisy))
    with pytest.raises(rollick.RunFailed, match="does not repeat itself.*--single-instance"):
        played("task.py:Task", 9, 2)


def test_sharing_stops_an_evaluation_in_which_each_environment_plays_once():
    Path("task.py").write_text(SHARED)
    with pytest.raises(rollick.RunFailed, match=CONFIRMED):
        played("task.py:Task", 9, 2, episodes=2)


def test_one_instance_that_is_opened_twice_is_not_played_to_test_for_sharing():
    Path("task.py").write_text(f"{SHARED}\nonly = Task()\ndef make(): return only")
    factory = EnvFactory.of("task.py:make")
    with contextlib.ExitStack() as opened:
        env, _ = (factory.make(EnvOptions(), opened) for _ in range(2))
        for _ in range(2):
            env.reset(seed=0)
            assert [env.step(np.int64(0))[1] for _ in range(2)] == [1, 2]


def step_in_a_worker(source, num_envs):
    Path("task.py").write_text(source)
    options = EnvOptions()
    workers = SubprocVecEnv(EnvFactory.of("task.py:Task"), 1, options)
    with contextlib.closing(workers):
        seen, moves = workers.info.observation_space, workers.info.action_space
        codec = SpaceCodec(ObservationLayout.of(seen), ActionLayout.of(moves, "choices"))
        workers.start(codec, options, EpisodePlan(0, num_envs))
        workers.reset([0] * num_envs)
        return [workers.step(np.zeros((num_envs, 1), np.int32)) for _ in range(9)]


def test_sharing_stops_a_worker():
    with pytest.raises(rollick.RunFailed, match=CONFIRMED):
        step_in_a_worker(SHARED, 2)


def test_a_worker_imports_no_jax_without_a_sign_of_sharing():
    source = SIMULATION.format(reset="pass", reward="float('jax' in __import__('sys').modules)")
    assert {step.reward for steps in step_in_a_worker(source, 2) for step in steps} == {0}


def test_a_global_count_of_steps_is_no_shared_simulation(capsys):
    Path("task.py").write_text(SIMULATION.format(reset="pass", reward="1"))
    played("task.py:Task", 9, 2)
    assert not capsys.readouterr().err
    assert check("task.py:Task").faults == {}
