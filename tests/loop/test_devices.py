"""One run over several devices. Each has a process of its own, since JAX counts them only once."""

import shlex

import numpy as np
import pytest
from helpers import (
    COMMAND,
    as_flags,
    cases,
    command,
    isolated,
    same_weights,
    slow,
    small,
    train,
    weights,
)

import rollick

SETTINGS = {"steps": 512, "num_envs": 4, "log_every": 256}


def words(algorithm, *more, **changes):
    return [
        "train",
        algorithm,
        "CartPole-v1",
        *as_flags(small(algorithm, **SETTINGS | changes)),
        *more,
    ]


def gap(first, second):
    return max(np.abs(x - weights(second)[name]).max() for name, x in weights(first).items())


@pytest.mark.parametrize(
    ("algorithm", "twin"),
    cases([("ppo", "true"), ("dqn", "true"), ("ppo", "false")], [("ppo", "true")]),
)
def test_two_devices_learn_what_one_does_but_for_rounding(algorithm, twin):
    command(*words(algorithm, "--devices", 2, "--out", "two", twin=twin), check=True)
    one = train(algorithm, "CartPole-v1", twin=twin, **SETTINGS)
    assert gap(one.path, "two") < 1e-3 and not same_weights(one.path, "two")


@slow
def test_a_resume_is_exact_on_as_many_devices_and_works_on_fewer():
    command(*words("ppo", "--devices", 2, "--out", "whole"), check=True)
    command(*words("ppo", "--devices", 2, "--out", "half", steps=256), check=True)
    command("resume", "half", "--steps", 512, check=True)
    assert same_weights("whole", "half")
    assert not rollick.resume("half", steps=768, devices=1, quiet=True).exact


@slow
def test_two_hosts_learn_what_two_devices_do():
    address = "127.0.0.1:7733"
    first = words("ppo", "--devices", 2, "--hosts", 2, "--coordinator", address, "--out", "hosts")
    other = ["join", address, "--hosts", 2, "--host", 1]
    lines = [shlex.join(map(str, [*COMMAND, *each])) for each in (first, other)]
    isolated("sh", "-c", f"{lines[0]} & {lines[1]} && wait $!", timeout=600)
    command(*words("ppo", "--devices", 2, "--out", "devices"), check=True)
    assert gap("hosts", "devices") < 1e-5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"devices": 3, "hosts": 2}, "multiple"),
        ({"devices": 2, "hosts": 2}, "--coordinator"),
        ({"devices": 2, "debug": True}, "--debug"),
    ],
)
def test_devices_that_cannot_work_are_refused(settings, message):
    with pytest.raises(rollick.Refused, match=message):
        rollick.train("ppo", "CartPole-v1", **settings)
