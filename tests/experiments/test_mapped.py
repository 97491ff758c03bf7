"""Seeds as one mapped program. That is for a GPU, for which the CPU stands in here."""

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import PROBES, cases, column, interrupt_at, saved_arrays, slow, train
from pytest import approx

import rollick
from rollick.config.request import request_for
from rollick.experiments import mapped
from rollick.loop.drivers import mapped_state
from rollick.tasks.classic import CartPole

GROUP = {"device": "cpu", "seeds": [3, 5], "steps": 320, "log_every": 64}


@pytest.fixture(autouse=True)
def sizes(monkeypatch):
    """How many runs each program was compiled for."""
    traced, mapping = [], mapped_state._mapped

    def noting(function):
        return lambda *x: traced.append(len(x[0])) or mapping(function)(*x)

    monkeypatch.setattr(mapped, "PLATFORM", "cpu")
    monkeypatch.setattr(mapped_state, "_mapped", noting)
    return traced


def weights(run):
    arrays = saved_arrays(run.path)
    return np.hstack([x.ravel() for name, x in sorted(arrays.items()) if name.endswith("weight")])


@pytest.mark.parametrize(
    ("algorithm", "env", "changes"),
    [
        ("dqn", "CartPole-v1", {}),
        *cases(
            [
                ("ppo", "CartPole-v1", {}),
                ("td3", "Pendulum-v1", {"prioritised": True}),
                ("dqn", "CartPole-v1", {"update_unit": "episodes"}),
            ]
        ),
    ],
)
def test_mapped_seeds_learn_what_they_would_alone(algorithm, env, changes, sizes):
    first, second = train(algorithm, env, **GROUP, **changes)
    alone = train(algorithm, env, seed=5, steps=320, log_every=64, **changes)
    assert sizes[0] == 2
    assert column(second, "episodes") == column(alone, "episodes")
    assert weights(second) == approx(weights(alone), abs=2e-3)
    assert weights(first) != approx(weights(alone), abs=0.1)


@slow
def test_a_mapped_group_stops_at_a_signal_and_resumes():
    def interrupt(line):
        return line["seed"] == 3 and interrupt_at(256)(line)

    with pytest.raises(KeyboardInterrupt):
        train("dqn", "CartPole-v1", **GROUP | {"steps": 10**6}, out="cut", callback=interrupt)
    reached = max(rollick.load(f"cut/seed-{seed}", last=True).about["step"] for seed in (3, 5))
    assert 256 <= reached < 10**6
    runs = rollick.resume("cut", steps=reached + 64, quiet=True)
    assert [run.metrics[-1]["step"] for run in runs] == [reached + 64] * 2


@slow
def test_the_others_go_on_when_one_seed_fails(sizes):
    def fail(line):
        if line["seed"] == 3:
            raise ValueError("a fault of seed 3")

    with pytest.raises(rollick.RunFailed, match=r"(?s)1 of 2 runs failed.*a fault of seed 3"):
        train("dqn", "CartPole-v1", **GROUP, out="group", callback=fail)
    assert rollick.load("group/seed-5").about["step"] == 320
    assert sizes == [2, 1]


@slow
def test_environments_with_different_constants_do_not_share_a_program(sizes):
    class Paying(CartPole):
        def __init__(self):
            super().__init__(gymnasium.make("CartPole-v1"))
            self.pay = np.random.uniform(1, 2)

        def step(self, state, action, key):
            state, seen, _, *rest = super().step(state, action, key)
            return state, seen, jnp.float32(self.pay), *rest

    runs = train("dqn", Paying, **GROUP)
    pays = [column(x, "train/return")[0] / column(x, "train/length")[0] for x in runs]
    assert sizes == [1, 1] and pays[0] != approx(pays[1])


@pytest.mark.parametrize(
    ("env", "changes"),
    [
        (f"{PROBES}:Wander", {}),
        ("CartPole-v1", {"twin": False}),
        ("CartPole-v1", {"action_repeat": 2}),
        ("CartPole-v1", {"minutes": 1}),
        ("CartPole-v1", {"device": None}),
    ],
)
def test_runs_that_need_python_or_a_clock_keep_their_own_processes(env, changes):
    assert mapped.suits(request_for("dqn", "CartPole-v1", device="cpu"), 2)
    assert not mapped.suits(request_for("dqn", env, **{"device": "cpu"} | changes), 2)
