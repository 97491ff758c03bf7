"""What the manual of release 0.1.0 shows keeps working, and so do the runs that it stored.

Only public names are used here, and `fixtures/make_release.py` made what is expected from the
release itself. So a failure is a broken promise: change the source, and not what is stored.
"""

import dataclasses
import json
import re
import shutil
from pathlib import Path

import gymnasium
import hooked_agent as hooked
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from fixtures import make_release as release
from fixtures.features import make as features
from fixtures.make_release import RELEASE, RUNS
from fixtures.release import mine
from helpers import cases, slow
from pytest import approx

import rollick
from rollick.agents import parts

PROMISED = json.loads((RELEASE / "manual.json").read_text())


def weights(path):
    return safetensors.numpy.load_file(Path(path, "policy.safetensors"))


def name_in(entry):
    return entry.partition("=")[0]


def assert_takes(function, now, before, what):
    """Every call that fitted `before` fits `now`, and means the same."""
    old, new = before.get("positional", []), now.get("positional", [])
    assert [*map(name_in, new[: len(old)])] == [*map(name_in, old)], what
    assert {*now.get("variadic", ())} >= {*before.get("variadic", ())}, what
    old, new = old + before.get("keyword", []), new + now.get("keyword", [])
    assert {*map(name_in, old)} <= {*map(name_in, new)}, what
    assert {x for x in old if "=" in x} <= {*new}, f"{what} has another default"
    assert {x for x in new if "=" not in x} <= {*old}, f"{what} requires more"


@pytest.mark.parametrize("public", PROMISED["names"])
def test_a_released_name_keeps_its_fields_methods_and_parameters(public):
    label, name = public.split(".")
    assert name in release.MODULES[label].__all__
    thing, before = getattr(release.MODULES[label], name), PROMISED["names"][public]
    if "parameters" in before:
        assert_takes(thing, release.parameters(thing), before["parameters"], name)
    if before.get("fields"):
        assert_takes(thing, release.fields(thing), before["fields"], name)
    for attribute in before.get("attributes", ()):
        assert hasattr(thing, attribute) or attribute in thing.__dataclass_fields__, attribute
    for method, parameters in before.get("methods", {}).items():
        function = getattr(thing, method)
        assert_takes(function, release.parameters(function), parameters, f"{name}.{method}")


@pytest.mark.parametrize("command", PROMISED["flags"])
def test_a_command_accepts_every_released_flag(command):
    words = command.split() + release.COMMANDS[command.split()[0]].split()
    flags = dict(PROMISED["flags"][command])
    if flags.pop("--human", None) is not None:
        # With this flag, `play` takes other flags than its usual ones.
        assert "--human" in release.printed(*words, "--human", "--help")
    words += ["1" if word in ("N", "I") else word for x in flags.items() for word in x if word]
    Path("FILE").touch()  # --config is read before the flags are
    # The first unknown flag is the one named, and nothing runs.
    complaint = release.printed(*words, "--never-a-flag")
    assert "--never-a-flag" in complaint
    assert not {*re.findall(r"--[\w-]+", complaint.partition("--never-a-flag")[0])}


def test_released_presets_are_still_listed():
    listed = release.presets()
    for algorithm, names in PROMISED["presets"].items():
        assert {*names} <= {*listed[algorithm]}, algorithm


@pytest.mark.parametrize("task", PROMISED["tasks"])
def test_a_released_task_opens_by_its_id(task):
    env = rollick.make(task)
    assert isinstance(env, gymnasium.Env) or env.possible_agents
    env.close()


def test_the_hooked_agent_overrides_every_hook_that_the_manual_shows():
    assert all(hasattr(parts.Agent, hook) for hook in PROMISED["hooks"])
    # Only a game calls `plan`, and AlphaZero's tests cover that.
    assert {*PROMISED["hooks"]} - {"plan"} <= vars(hooked.Hooked).keys()


class Heard(BaseException):
    pass


METHODS = [("PPO", name) for name in ("estimates", "terms", "combined", "descend", "samples")]
METHODS += [("SAC", name) for name in ("targets", "improve", "update_actor_and_temperature")]
METHODS += [("TQC", "update_actor_and_temperature"), ("TD3", "targets")]


@pytest.mark.parametrize(("algorithm", "method"), cases(METHODS, [("PPO", "terms")]))
def test_an_override_of_an_algorithms_method_is_called(algorithm, method):
    def override(*arguments, **keywords):
        raise Heard

    kind = type("Mine", (getattr(rollick, algorithm),), {method: override})
    with pytest.raises(Heard):
        rollick.train(kind(hidden=(4,)), "Pendulum-v1", steps=1, eval_every=0, quiet=True)


@slow
def test_every_released_hook_is_called_and_heeded(capsys):
    hooked.CALLED.clear()
    agent = hooked.Hooked(hidden=(4,), batch_size=8, buffer_size=96, learning_starts=40)
    options = {"steps": 96, "eval_every": 0}
    rollick.train(agent, "Pendulum-v1", out="first", **options)
    line = rollick.train(agent, "Pendulum-v1", init_from="first", **options).metrics[-1]
    overridden = {
        name
        for name, member in vars(hooked.Hooked).items()
        if getattr(getattr(member, "fget", member), "__qualname__", "") == f"Hooked.{name}"
    }
    assert {name for name in overridden if name[0] != "_"} == hooked.CALLED
    # Of three environments, two share the steps.
    assert (line["learn/first_steps"], line["learn/last_steps"]) == (48, 0)
    assert (line["learn/interruptions"], line["learn/adoptions"]) == (1, 1)
    assert (line["learn/temperature"], line["learn/doubled"]) == (0.125, 0.25)
    assert (line["learn/entropy"], line["learn/patience"]) == (7, 5)
    assert line["learn/action_size"] > 0.1  # with no warm-up, only random actions are not 0
    assert line["updates"] == 1000 * (96 - 40)
    assert "Be patient." in "".join(capsys.readouterr())


def test_released_class_attributes_still_refuse_what_they_refused():
    with pytest.raises(rollick.Refused, match="no memory"):
        hooked.Hooked(memory="gru")
    with pytest.raises(rollick.Refused, match="continuous"):
        rollick.train(hooked.Hooked(), "CartPole-v1", steps=1)
    # Only an agent that controls resets cannot use a vector environment.
    with pytest.raises(rollick.Refused, match="vector environment"):
        rollick.train(hooked.Hooked(), gymnasium.make_vec("Pendulum-v1", 3), steps=1, eval_every=0)


def spec_given_to(base, env, **overrides):
    class Seen(BaseException):
        pass

    def buffer(self, spec, frames, most_steps):
        raise Seen(spec)

    kind = type("Peeking", (base,), overrides | {"buffer": buffer})
    with pytest.raises(Seen) as seen:
        rollick.train(kind(), env, steps=1, eval_every=0, quiet=True)
    return seen.value.args[0]


def test_released_hooks_still_shape_the_spec():
    assert spec_given_to(rollick.SAC, mine.Reach).goals is None
    spec = spec_given_to(rollick.SAC, mine.Reach, reads_goals=lambda self: True)
    assert spec.goals is not None
    assert dataclasses.replace(spec, num_envs=5).rewards == (5,)
    assert parts.Spec(vector=1, pictures=(), actions=spec.actions, num_envs=4).num_envs == 4
    blind, seeing = (spec_given_to(rollick.IPPO, mine.Pair, reads_state=x) for x in (False, True))
    assert (blind.vector, seeing.vector) == (2, 5)


def test_the_stored_policies_hold_all_53_released_parts():
    found = set()
    for path in RELEASE.parent.rglob("policy.safetensors"):
        with safetensors.safe_open(path, "numpy") as file:
            found |= {*re.findall(r'"part": "(\w+)"', file.metadata()["rollick"])}
    assert len(found) >= 53


def stored(name):
    shutil.copy(RELEASE / "mine.py", "mine.py")
    shutil.copytree(RELEASE / "runs" / name, "run")
    return json.loads(Path("run/expected.json").read_text())


def assert_goes_on_as_released(run, metrics, path):
    """The tolerance is for another CPU's rounding: a tenth of what one update moves a weight."""
    assert len(run.metrics) == len(metrics)
    for now, before in zip(run.metrics, metrics, strict=True):
        assert {name: now[name] for name in before} == approx(before, rel=2e-3, abs=2e-4)
    now, before = weights(run.path), safetensors.numpy.load_file(path)
    for name, array in before.items():
        np.testing.assert_allclose(now[name], array, rtol=1e-4, atol=3e-4, err_msg=name)


@pytest.mark.parametrize("name", cases(RUNS, ["dqn-images-prioritised"]))
def test_a_released_policy_gives_the_released_answers(name):
    expected = np.array(stored(name)["answers"])
    assert np.array(release.answers(name, "run")) == approx(expected, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("name", cases(RUNS, ["ppo-gru"]))
def test_a_released_run_that_crashed_goes_on_as_it_would_have(name):
    expected = stored(name)["metrics"]
    run = rollick.resume("run", quiet=True, trust=True)
    assert_goes_on_as_released(run, expected, "run/resumed.safetensors")


@pytest.mark.parametrize("name", cases(features.RUNS, ["limits-ppo", "going-online"]))
def test_a_released_run_with_a_feature_goes_on_as_it_would_have(name):
    if name == "self-play":
        pytest.importorskip("pgx")
    features.copy_inputs()
    shutil.copytree(features.FEATURES / "runs" / name, "run")
    expected = json.loads(Path("run/expected.json").read_text())["metrics"]
    run = rollick.resume("run", quiet=True, trust=True)
    assert_goes_on_as_released(run, expected, "run/resumed.safetensors")
