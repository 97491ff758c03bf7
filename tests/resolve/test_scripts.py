"""A script as the demonstrations of a run, or as what it starts from."""

from pathlib import Path

import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import as_flags, same_weights, saved_arrays, slow, small, train

import rollick
from rollick.cli import main
from rollick.config.request import request_for
from rollick.envs.allowance import SurveyAllowance
from rollick.resolve.scripted import demonstrate

LENGTH, SIGNS, RULE = 10, f"{__file__}:Signs", f"{__file__}:rule"


class Signs(probes.Wander):
    """It pays nothing, so only a script can teach a policy to follow its first number."""

    calls = 0

    def start(self):
        self.time = 0
        return self.np_random.choice(np.float32([-1, 1]), 4)

    def move(self, action):
        self.calls, self.time = self.calls + 1, self.time + 1
        if self.calls == self.fail_at:
            raise TimeoutError
        return self.np_random.choice(np.float32([-1, 1]), 4), 0.0, False, self.time == LENGTH


def rule(observation):
    return int(observation[0] > 0)


def lever(observation):
    return observation[:2] / 2


def log_of(env=Signs, script=rule, **settings):
    draft = request_for("auto", env, demonstrations=script, **settings).draft
    return demonstrate(draft, SurveyAllowance())[1]


@pytest.mark.parametrize(
    ("settings", "lengths"),
    [
        ({"steps": 190}, [10, 10, 10]),  # a fifth is 38
        ({"steps": 30}, [6]),
        ({"episodes": 10}, [10, 10]),
        ({"script_steps": 14}, [10, 4]),
        ({"script_steps": 14, "env_args": {"fail_at": 4}}, [3, 10]),
    ],
)
def test_a_script_plays_its_share_of_the_budget(settings, lengths):
    log = log_of(**settings)
    assert log.lengths.tolist() == lengths and not log.terminated.any()
    assert np.delete(log.actions == (log.observations[:, 0] > 0), log.ends).all()


def test_its_log_keeps_masks_rewards_and_the_form_of_the_spaces():
    class Masked(probes.Cue):
        def action_masks(self):
            return [True, False, True]

    space = spaces.Dict(cue=spaces.Box(0, 1, (1,)))
    env = Masked(space, lambda cue, _: {"cue": [cue]}, spaces.Discrete(3), lambda cue: 2)
    log = log_of(env, lambda observation, mask: np.flatnonzero(mask)[-1], script_steps=2)
    assert log.observations["cue"].shape == (4, 1) and log.terminated.all()
    assert log.rewards.tolist() == [1, 0, 1, 0] and log.masks.tolist() == [[1, 0, 1]] * 4


def test_demonstrations_fill_replay_within_a_single_instances_steps(capsys):
    run = train("dqn", env := Signs(), demonstrations=RULE, steps=400, clone_updates=0, quiet=False)
    assert env.calls == 400 and "320 for training, 80 for the script" in capsys.readouterr().out
    ages = next(x for name, x in saved_arrays(run.path).items() if name.endswith("slots.age"))
    assert (ages == 1).sum() == 40


@slow
@pytest.mark.parametrize("algorithm", ["dqn", "ppo", "sac"])
def test_a_run_starts_as_a_copy_of_a_script_and_repeats_and_resumes(algorithm):
    is_box, script = algorithm == "sac", f"{__file__}:{'lever' if algorithm == 'sac' else 'rule'}"
    flags = as_flags(small(algorithm, steps=400, out="whole", script_steps=100))
    flags += ["--env-args", f"continuous={is_box}", "--guide-steps", "1000"]
    assert main(["train", algorithm, SIGNS, "--init-from", script, *flags]) == 0
    seen = np.random.default_rng(0).choice(np.float32([-1, 1]), (50, 4))
    wanted = np.array([*map(lever if is_box else rule, seen)])
    assert np.abs(rollick.load("whole")(seen) - wanted).mean() < 0.1
    rollick.train(config="whole", steps=256, out="cut", quiet=True)
    assert rollick.resume("cut", steps=400, quiet=True).exact and same_weights("whole", "cut")


@slow
def test_an_automatic_run_shows_the_past_to_the_copy_of_a_script_that_remembers():
    class Late:
        def reset(self):
            self.last = 0

        def __call__(self, observation):
            action, self.last = self.last, rule(observation)
            return action

    settings = {"steps": 300, "script_steps": 500, "updates_per_step": 1, "guide_steps": 1000}
    policy = rollick.train("auto", Signs, init_from=Late(), quiet=True, **settings).policy
    assert [policy(np.float32([x, 1, -1, 1])) for x in (1, -1, -1, 1, 1)] == [0, 1, 0, 0, 1]


@pytest.mark.parametrize(
    ("algorithm", "settings", "reason"),
    [
        ("dqn", {"init_from": "rules.py"}, "Name it too"),
        ("dqn", {"init_from": RULE, "data": "log.csv"}, "a run has one log"),
        ("dqn", {"script_steps": 10}, "is for a script"),
        ("dqn", {"demonstrations": RULE, "script_steps": 4000}, "would take all"),
        ("sac", {"demonstrations": RULE}, "needs continuous actions"),
        ("sac", {"init_from": RULE, "base": RULE}, "either corrects a script"),
        ("dqn", {"demonstrations": lambda observation: 2}, "outside its space"),
    ],
)
def test_what_cannot_work_is_refused_before_any_step(algorithm, settings, reason):
    with pytest.raises(rollick.Refused, match=reason):
        train(algorithm, env := Signs(), out="run", **settings)
    assert not env.calls and not Path("run").exists()
