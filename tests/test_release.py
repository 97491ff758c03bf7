"""Programs, commands and runs from release 0.1.0 keep working.

Only public names are used here, and `fixtures/make_release.py` made what is expected from the
release itself. So a failure is a broken promise: change the source, and not what is stored.
"""

import dataclasses
import inspect
import json
import re
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from fixtures import make_release as release
from fixtures.features import make as features
from fixtures.make_release import RELEASE, RUNS
from fixtures.release import hooked, mine
from helpers import cases, slow
from pytest import approx

import rollick
from rollick.agents import parts
from rollick.cli import main

PROMISED = json.loads((RELEASE / "names.json").read_text())
CLASSIC = {"dqn": "CartPole-v1", "ppo": "CartPole-v1"}
CLASSIC |= dict.fromkeys(("ddpg", "td3", "sac"), "Pendulum-v1")
TINY = {"steps": 96, "hidden": (4,), "batch_size": 8, "eval_every": 0}
RENAMED = {"copies": "num_envs", "per_copy": "per_env", "seen": "observation"}


def weights(path):
    return safetensors.numpy.load_file(Path(path, "policy.safetensors"))


def name_in(entry):
    return entry.partition("=")[0]


def renamed(entries, function):
    """With each parameter that has a new name under it, once the old one is seen to be taken."""
    for entry in entries:
        if (old := name_in(entry)) in RENAMED:
            with pytest.raises(TypeError, match="missing . required"):
                function(**{old: None})
            entry = entry.replace(old, RENAMED[old], 1)
        yield entry


def assert_takes(function, now, before, what):
    """Every call that fitted `before` fits `now`, and means the same."""
    before = {kind: [*renamed(entries, function)] for kind, entries in before.items()}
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
    words += [word for pair in PROMISED["flags"][command].items() for word in pair if word]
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


@pytest.mark.parametrize("name", CLASSIC)
@slow
def test_a_copy_of_a_released_algorithm_learns_as_the_built_in_one_does(name):
    shutil.copy(RELEASE / "algorithms" / f"{name}.py.txt", f"my_{name}.py")
    settings = TINY | {"num_envs": 2, "preset": False, "quiet": True}
    settings |= release.ROLLOUTS if name == "ppo" else release.REPLAY
    copy = rollick.train(f"my_{name}.py:{name.upper()}", CLASSIC[name], out="copy", **settings)
    rollick.train(name, CLASSIC[name], out="built-in", **settings)
    assert copy.metrics[-1]["updates"] > 0
    np.testing.assert_equal(weights("copy"), weights("built-in"))


@pytest.mark.parametrize("name", CLASSIC)
def test_a_copy_of_a_released_algorithm_has_the_released_flags(name):
    shutil.copy(RELEASE / "algorithms" / f"{name}.py.txt", f"my_{name}.py")
    flags = release.flags("train", f"my_{name}.py:{name.upper()}")
    assert flags.keys() >= PROMISED["flags"][f"train {name}"].keys()


def write_hopeful_sac():
    """The example that the release's manual gave, which edits the text of today's SAC."""
    source = inspect.getsource(inspect.getmodule(rollick.SAC))
    hope = '    hope: float = setting(0.25, "Weight of the higher critic.", least=0, most=1)\n\n'
    changes = {
        "class SAC(": "class MySAC(",
        "    once_in,\n": "    once_in,\n    setting,\n",
        "    def init(": hope + "    def init(",
        "value = critics(features, action).min(0) - ": "both = critics(features, action)\n"
        "        value = both.min(0) + self.hope * jnp.ptp(both, 0) - ",
    }
    for old, new in changes.items():
        assert old in source
        source = source.replace(old, new)
    Path("hopeful.py").write_text(source)


def test_the_released_edit_of_sac_still_applies():
    write_hopeful_sac()
    assert "--hope" in release.flags("train", "hopeful.py:MySAC")


@slow
def test_the_released_edit_of_sac_trains_resumes_and_exports():
    write_hopeful_sac()
    train = "train hopeful.py:MySAC Pendulum-v1 --hidden 4 --batch-size 8 --steps 96 --eval-every 0"
    for hope in ("0", "1"):
        assert main(f"{train} --learning-starts 40 --hope {hope} --out run-{hope}".split()) == 0
    assert any((x != weights("run-1")[name]).any() for name, x in weights("run-0").items())
    assert main(["resume", "run-1", "--steps", "120"]) == 0
    assert main(["export", "run-1", "--onnx", "mine.onnx"]) == 0


def test_the_hooked_agent_overrides_all_that_the_release_had():
    agent = PROMISED["names"]["parts.Agent"]
    hooks = {*agent["methods"], *agent["attributes"], "accepts"} - {"values", "changed"}
    assert hooks <= vars(hooked.Hooked).keys()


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
    # Of three copies, two share the steps.
    assert (line["learn/first_steps"], line["learn/last_steps"]) == (48, 0)
    assert (line["learn/interruptions"], line["learn/adoptions"]) == (1, 1)
    assert (line["learn/temperature"], line["learn/doubled"]) == (0.125, 0.25)
    assert (line["learn/entropy"], line["learn/patience"]) == (7, 5)
    assert line["learn/action_size"] > 0.1  # with no warm-up, only slips are not 0
    assert line["updates"] == 1000 * (96 - 40)
    assert "Be patient." in "".join(capsys.readouterr())


def test_released_class_attributes_still_refuse_what_they_refused():
    with pytest.raises(rollick.Refused, match="no memory"):
        hooked.Hooked(memory="gru")
    with pytest.raises(rollick.Refused, match="continuous"):
        rollick.train(hooked.Hooked(), "CartPole-v1", steps=1)
    # Only an agent that gives orders cannot use a vector environment.
    with pytest.raises(rollick.Refused, match="vector environment"):
        rollick.train(hooked.Hooked(), gymnasium.make_vec("Pendulum-v1", 3), steps=1, eval_every=0)


def spec_given_to(base, env, **overrides):
    class Seen(BaseException):
        pass

    def experience(self, spec, frames, most_steps):
        raise Seen(spec)

    kind = type("Peeking", (base,), overrides | {"experience": experience})
    with pytest.raises(Seen) as seen:
        rollick.train(kind(), env, steps=1, eval_every=0, quiet=True)
    return seen.value.args[0]


def test_released_hooks_still_shape_the_spec():
    assert spec_given_to(rollick.SAC, mine.Reach).goals is None
    spec = spec_given_to(rollick.SAC, mine.Reach, reads_goals=lambda self: True)
    assert spec.goals is not None
    assert dataclasses.replace(spec, copies=5).rewards == (5,)
    assert parts.Spec(vector=1, pictures=(), actions=spec.actions, copies=4).copies == 4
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
