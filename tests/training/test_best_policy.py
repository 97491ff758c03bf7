"""Which policy a run gives, and the score that is reported for it."""

import json
from pathlib import Path

import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import column, interrupt_at, train
from pytest import approx

import rollick
from rollick.cli import main
from rollick.storage.outcome import outcome_of


class Market(probes.Probe):
    """One step, whose pay and cost are set from outside, and owe nothing to the action."""

    observation_space = spaces.Box(-1, 1, (4,))
    pay, cost, noise, cost_noise = 0.0, 0.0, 0.0, 0.0

    def __init__(self, bonus=0.0, continuous=False):
        self.bonus, self.action_space = bonus, probes.actions(continuous)

    def start(self):
        return self.np_random.uniform(-1, 1, 4).astype(np.float32)

    def move(self, action):
        luck, wear = self.np_random.normal(size=2)
        info = {"cost": self.cost + self.cost_noise * wear}
        return self.start(), self.pay + self.bonus + self.noise * luck, True, False, info


@pytest.fixture
def schedule(monkeypatch):
    """Give each evaluation, at steps 100, 200 and so on, its own value of some attributes."""

    def callback(**values):
        def before_evaluating(line):
            if "eval/return" not in line and line["step"] % 100 == 0:
                for name, each in values.items():
                    monkeypatch.setattr(Market, name, each[line["step"] // 100 - 1])

        return before_evaluating

    return callback


def run_on_market(algorithm="dqn", **settings):
    usual = {"steps": 300, "eval_every": 100, "log_every": 100, "out": "run", "num_envs": 1}
    return train(algorithm, Market, **usual | settings)


def test_a_folder_gives_its_best_policy_and_last_gives_the_other(schedule, capsys):
    run = run_on_market(callback=schedule(pay=[1, 5, 2]), quiet=False)
    assert run.policy.about["step"] == rollick.load("run").about["step"] == 200
    assert rollick.load("run", last=True).about["step"] == 300
    # It was selected with 5, and pays 2 on the episodes that are played at the end.
    assert (run.policy.about["selection"]["score"], run.policy.about["score"]) == (5, 2)
    assert (
        "Its best policy, from step 200, scores 2 on 10 fresh episodes" in capsys.readouterr().out
    )
    assert (outcome_of(run.path).score, outcome_of(run.path).is_fresh) == (2, True)
    onnx = pytest.importorskip("onnx")
    for flags, step in ([], 200), (["--last"], 300):
        assert main(["export", "run", "--onnx", "model.onnx", *flags]) == 0
        assert json.loads(onnx.load("model.onnx").metadata_props[0].value)["step"] == step
    assert main(["eval", "run", "--last", "--best"]) == 2


def test_the_score_is_from_other_episodes_than_those_that_selected(monkeypatch):
    monkeypatch.setattr(Market, "noise", 1.0)
    run = run_on_market()
    assert len(set(column(run, "eval/return"))) == 1
    assert run.policy.about["score"] != approx(column(run, "eval/return")[0], abs=1e-3)


def test_a_run_that_was_stopped_claims_no_score(schedule):
    with pytest.raises(KeyboardInterrupt):
        run_on_market(log_every=50, callback=[schedule(pay=[1, 5, 2]), interrupt_at(250)])
    assert "score" not in rollick.load("run").about
    assert (outcome_of(Path("run")).score, outcome_of(Path("run")).is_fresh) == (5, False)
    assert rollick.resume("run", env=Market, quiet=True).policy.about["score"] == 5


def test_the_policy_that_reaches_the_goal_is_the_one_that_is_given(monkeypatch):
    # Training's episodes pay nothing. The first evaluation is lucky, and fails to be confirmed.
    pays = iter([9] * 10 + [0] * 20 + [6] * 40)

    class Judged(Market):
        def move(self, action):
            return self.start(), next(pays), True, False

    run = run_on_market(eval_env=Judged, stop_at=5, window=20)
    assert column(run, "eval/return") == [9, 6]
    assert (run.policy.about["step"], run.policy.about["score"]) == (200, 6)


def test_the_best_is_scored_again_when_evaluation_changes():
    run_on_market(env_args={"bonus": 10})
    run = rollick.resume("run", steps=400, env_args={"bonus": 1}, quiet=True)
    assert (run.policy.about["step"], run.policy.about["score"]) == (400, 1)


def test_a_run_that_goes_on_without_evaluation_gives_its_last_policy():
    run_on_market()
    assert rollick.resume("run", steps=400, eval_every=0, quiet=True).policy.about["step"] == 400


LIMITED = {"algorithm": "ppo", "limit": {"cost": 1}, "rollout_steps": 50, "batch_size": 50}


def test_no_score_makes_up_for_a_broken_limit(schedule, monkeypatch):
    def mend(line):
        if line["step"] == 300 and "eval/return" in line:
            monkeypatch.setattr(Market, "cost", 0.5)

    run = run_on_market(**LIMITED, callback=[schedule(pay=[1, 2, 9], cost=[0, 1, 3]), mend])
    assert (run.policy.about["step"], run.policy.about["costs"]) == (200, {"cost": 0.5})


@pytest.mark.parametrize("costs", [[2, 2, 2], [0, 2, 2]], ids=["never kept", "broken afresh"])
def test_a_policy_that_was_seen_to_break_its_limit_is_not_handed_out(costs, schedule, capsys):
    run = run_on_market(**LIMITED, callback=schedule(cost=costs))
    assert "no policy that keeps its limits" in capsys.readouterr().err
    for asking in (lambda: run.policy, lambda: rollick.load("run")):
        with pytest.raises(rollick.Refused, match="cost 2 against 1.*--last"):
            asking()
    assert main(["export", "run", "--onnx", "model.onnx"]) == 2
    assert rollick.load("run", last=True).about["step"] == 300
    assert not outcome_of(run.path).keeps_limits
    assert rollick.evaluate("run", Market, 2).costs == {"cost": 2}
    assert main(["eval", "run", "--episodes", "2"]) == 0


def test_a_noisy_cost_is_not_kept_by_the_luck_of_a_few_episodes(monkeypatch):
    # The mean of ten episodes is under the limit one time in five, and of 400 all but never.
    monkeypatch.setattr(Market, "cost", 1.25)
    monkeypatch.setattr(Market, "cost_noise", 1.0)
    lucky = 0
    for seed in range(6):
        run = run_on_market(**LIMITED, steps=100, window=400, seed=seed, out=f"run{seed}")
        lucky += column(run, "eval/cost/cost")[0] <= 1
        assert not (run.path / "best.safetensors").exists()
    assert lucky


def test_a_validation_split_selects_the_policy_and_shows_the_gap(capsys):
    words = f"train dqn {__file__}:Market --steps 200 --eval-every 100 --out run"
    assert main([*words.split(), "--env-args", "bonus=7", "--eval-env-args", "bonus=2"]) == 0
    assert "On the training split it scores 7, so the gap is 5" in capsys.readouterr().out
    run = rollick.resume("run", steps=300, learning_rate=1e-3, quiet=True)
    assert column(run, "eval/return") == [2, 2, 2] and column(run, "eval/gap") == [5, 5, 5]
    assert set(column(run, "train/return")) == {7}
    for flags, expected in ([], 2), (["--env-args", "bonus=4"], 4):
        assert main(["eval", "run", "--episodes", "2", "--json", *flags]) == 0
        assert json.loads(capsys.readouterr().out)["mean_return"] == expected


def test_a_single_instance_has_no_validation_split():
    with pytest.raises(rollick.Refused, match="--eval-env-args opens the environment a second"):
        run_on_market(single_instance=True, eval_env_args={"bonus": 1})
