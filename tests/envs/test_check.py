import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import PROBES

from rollick.cli import main
from rollick.envs.check import check


class Outside(probes.Chain):
    def observe(self):
        return 2 * super().observe()


class NoEnd(probes.Chain):
    def move(self, action):
        return self.observe(), 0.0, False, False


class Misshapen(probes.Chain):
    def observe(self):
        return np.zeros(5, np.float32)


@pytest.mark.parametrize(
    "env", ["CartPole-v1", "Pendulum-v1", "Taxi-v4", "Blackjack-v1", probes.LegalMoves]
)
def test_a_sound_environment_has_no_faults(env):
    assert check(env).faults == {}


@pytest.mark.parametrize(
    ("env", "fault", "fix"),
    [
        (Outside(), "outside its space", "widen the space"),
        (Misshapen(), "has shape (5,)", "agree"),
        (
            probes.Chain(reuse=True, nested=True),
            "observation['place'] is a reused array",
            ".copy()",
        ),
        (probes.Wander(fail_at=9, how="nan"), "NaN or infinity at step 9", "division by zero"),
        (
            probes.Wander(fail_at=9, how="infinite"),
            "reward is NaN or infinite at step 9",
            "overflow",
        ),
        (probes.Wander(fail_at=9, how="raise"), "the simulator broke", "mend"),
        (probes.Wander(seeded=False), "The seed is ignored", "super().reset(seed=seed)"),
        (NoEnd(), "No episode ended", "--max-episode-steps"),
        (probes.Cue(spaces.Text(3), lambda *_: "a"), "observation space cannot be used", "Text"),
    ],
    ids=range(9),
)
def test_each_fault_is_named_alone_with_its_fix(env, fault, fix, monkeypatch):
    monkeypatch.setattr("rollick.envs.check.MOST_SECONDS", 600)  # for a busy machine
    (found,) = check(env).faults.values()
    assert fault in found.partition("Fix:")[0]
    assert fix in found.partition("Fix:")[2]


def test_the_command_gives_the_speed_the_algorithms_and_a_status(capsys):
    assert main(["check", "Pendulum-v1"]) == 0
    shown = capsys.readouterr().out
    assert "steps a second" in shown
    assert "ddpg, td3, sac, sacv, tqc, ppo, erl, ars\nNo faults found." in shown
    assert main(["check", f"{PROBES}:Wander", "--env-args", "seeded=False"]) == 2
