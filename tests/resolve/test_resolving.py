"""Layers of settings, sizes that are refused, and setting the process up before anything else."""

import contextlib
import math
from pathlib import Path

import game_probes
import gymnasium
import pytest
from helpers import command, slow

import rollick
from rollick.config import file as config_file
from rollick.config.layers import Layer, Origin
from rollick.config.request import request_for
from rollick.envs.allowance import SurveyAllowance
from rollick.experiments.planning import StudyOptions
from rollick.loop import capacity
from rollick.resolve import survey
from rollick.resolve.preparation import prepare
from rollick.tasks.games import JaxGame
from rollick.training.introduction import judge_budget

STARTS_JAX = """
import gymnasium, jax.numpy as jnp
jnp.zeros(1)
def make():
    return gymnasium.make("CartPole-v1")
"""


def resolve(*words, **settings):
    with contextlib.ExitStack() as opened:
        return prepare(request_for(*words, **settings), None, None, opened)[1]


def test_a_layers_origin_and_not_its_turn_says_what_it_wins_over():
    request = request_for("ppo", "CartPole-v1", gamma=0.5)
    draft = request.draft.add(Layer(Origin.PROBLEM, {"epochs": 2}))
    draft = draft.add(Layer(Origin.CHOICE, {"gamma": 0.1, "epochs": 3, "hidden": 7, "atoms": 11}))
    agent = draft.settings.agent
    assert (agent.gamma, agent.epochs, agent.hidden) == (0.5, 2, (7,))
    assert request.settings.agent.hidden != (7,)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"algorithm": "ppo", "rollout_steps": 1e12}, "Lower --rollout-steps"),
        ({"algorithm": "ppo", "twin": False, "num_envs": 2**20}, "at most 65,536 environments"),
        ({"algorithm": "dqn", "hidden": 64, "batch_size": 2**24}, "Lower --batch-size"),
        ({"algorithm": "ppo", "devices": 2**16}, "the limit is 256"),
    ],
)
def test_an_absurd_size_is_refused_before_anything_is_made(settings, reason, monkeypatch):
    monkeypatch.setattr(capacity, "available", lambda: 2**32)
    with pytest.raises(rollick.Refused, match=reason):
        rollick.train(env="CartPole-v1", steps=64, **settings)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "text",
    [
        "[env_args]\n" + "a." * 400_000 + "a = 1",
        "[" + "a." * 90 + "a]\n" + "b." * 90 + "b = 1",
        "hidden = " + "[" * 150 + "]" * 150,
    ],
    ids=["a long key", "a key in a table", "arrays"],
)
def test_a_config_that_is_nested_too_deep_is_refused(text):
    Path("deep.toml").write_text(text)
    with pytest.raises(rollick.Refused, match="more than 100 deep"):
        config_file.read("deep.toml")


def test_an_argument_too_deep_to_read_again_is_not_written():
    deep = ()
    for _ in range(60):
        deep = (deep,)
    config_file.write(request_for("ppo", "CartPole-v1", env_args={"x": deep}).settings, Path())
    assert config_file.read(Path()).env_args == {"x": config_file.NOT_SAVED}


@slow
@pytest.mark.parametrize("words", ["ppo task.py:make", "task.py:make", "--config task.toml"])
def test_threads_and_devices_are_set_before_an_import_can_start_jax(words):
    Path("task.py").write_text(STARTS_JAX)
    Path("task.toml").write_text('env = "task.py:make"\nalgorithm = "ppo"\nthreads = 37')
    flags = "--devices=2" if "config" in words else "--threads 37 --devices=2"
    # This refusal comes only once the threads and the devices have been found to be there.
    done = command("train", *f"{words} {flags} --steps 99 --rollout-steps 1e12".split())
    assert "Lower --rollout-steps" in " ".join(done.stderr.split())


@pytest.mark.parametrize(
    ("env", "steps", "is_said"),
    [("CartPole-v1", 60, True), ("CartPole-v1", 62, False), (game_probes.Stones, 100, False)],
)
def test_nothing_will_be_learned_is_said_only_where_no_update_can_come(env, steps, is_said):
    config = resolve("ppo", env, num_envs=4, rollout_steps=16, steps=steps)
    assert ("Nothing will be learned" in " ".join(judge_budget(config))) == is_said


def test_a_survey_replays_nothing_into_a_single_instance_whose_budget_is_time(monkeypatch):
    asked = []
    monkeypatch.setattr(survey, "_all_apply", lambda *arguments: asked.append(arguments))
    monkeypatch.setattr("rollick.resolve.probe.MOST_STEPS", 20)
    allowance = SurveyAllowance()
    survey.survey(request_for(gymnasium.make("CartPole-v1"), minutes=1).draft, allowance)
    assert allowance.left == math.inf and not asked
    survey.survey(request_for("CartPole-v1", minutes=1, twin=False).draft, SurveyAllowance())
    assert asked


def test_trials_take_turns_at_a_single_instance_unless_that_is_only_a_suites_default(monkeypatch):
    def jobs(env="CartPole-v1", **settings):
        return StudyOptions().count_jobs(request_for("ppo", env, **settings))

    assert (jobs(), jobs(single_instance=True), jobs(gymnasium.make("CartPole-v1"))) == (None, 1, 1)
    monkeypatch.setattr(
        "rollick.envs.factory.EnvFactory.defaults", lambda *arguments: {"single_instance": True}
    )
    assert jobs() is None


def test_a_search_that_has_begun_on_an_unfair_game_goes_on_with_a_warning(monkeypatch, capsys):
    monkeypatch.setattr(JaxGame, "why_unsearchable", lambda self: "it hides cards")
    request = request_for("alphazero", game_probes.Again)
    with contextlib.ExitStack() as opened:
        with pytest.raises(rollick.Refused, match="it hides cards"):
            prepare(request, None, None, opened)
        assert prepare(request, Path("run"), None, opened)[1].seating
    assert "not fair, since it hides cards" in " ".join(capsys.readouterr().err.split())
