"""`rollick.Callback`: what it sees, what it can do, and that a resume loses none of it."""

import collections
import contextlib
import json
import runpy
from pathlib import Path

import gymnasium
import numpy as np
import probes
import pytest
from game_probes import Stones
from helpers import cases, column, interrupt_at, same_weights, slow, train, without_times
from team_probes import Cues

import rollick
from rollick.envs import plain_data
from rollick.envs.access import Access, carry_out
from rollick.envs.factory import EnvFactory
from rollick.envs.options import EnvOptions
from rollick.envs.vector.changes import Changes
from rollick.evaluation.versus import against

EXAMPLE = Path(__file__).parents[2] / "examples" / "curriculum.py"


class Windy(probes.Wander):
    """A gust moves it at once, and each one makes the wind stronger for good."""

    wind, gusts = 0.0, 0

    def start(self):
        return super().start() + np.float32(self.wind)

    def move(self, action):
        self.place = self.place + self.wind + 0.01 * self.gusts
        return super().move(action)

    def gust(self, size):
        self.gusts += 1
        self.place = self.place + size
        return self.gusts


class Weather(rollick.Callback):
    every = 70

    def __init__(self):
        self.recent, self.random = collections.deque(maxlen=3), np.random.default_rng(0)

    def on_start(self, run):
        run.set("wind", -0.05)

    def on_steps(self, run):
        run.log("gusts", max(run.call("gust", size=self.random.normal(size=4))))

    def on_metrics(self, run, line):
        self.recent.append(line.get("train/return", 0))
        run.set("wind", np.mean(self.recent) / 500)


def test_a_callback_sees_the_run_logs_and_stops_it_and_changes_nothing_that_is_learned(capsys):
    class Watcher(rollick.Callback):
        every, heard = 250, ()

        def on_start(self, run):
            self.heard += (("start", run.steps),)

        def on_steps(self, run):
            self.heard += (("steps", run.steps, run.updates),)
            run.log("own/value", run.policy.value(np.zeros(4)))
            if run.steps >= 500:
                run.stop("enough is enough.")

        def on_finish(self, run):
            self.heard += (("finish", run.episodes),)

    run = train("dqn", probes.Wander, steps=700, callback=(watcher := Watcher()), quiet=False)
    last = run.metrics[-1]
    expected = ("start", 0), ("steps", 250, 50), ("steps", 500, 300), ("finish", last["episodes"])
    assert watcher.heard == expected
    assert (last["step"], last["own/value"]) == (500, run.policy.value(np.zeros(4)))
    assert "Watcher ended the run at step 500: enough is enough." in capsys.readouterr().out
    plain = train("dqn", probes.Wander, steps=700, callback=lambda line: line["step"] >= 500)
    assert same_weights(run.path, plain.path)


@pytest.mark.parametrize(("answer", "steps"), [(17, 300), ("yes", 300), (np.True_, 100)])
def test_a_function_stops_a_run_only_with_true(answer, steps):
    run = train("dqn", probes.Wander, steps=300, callback=lambda line: answer)
    assert run.metrics[-1]["step"] == steps


@pytest.mark.parametrize(
    ("stop", "where"),
    cases(
        [(400, {}), (1400, {}), (2500, {"num_envs": 2, "workers": 2}), (400, {"vector": True})],
        [(400, {}), (1400, {})],
    ),
)
def test_a_curriculum_resumes_exactly(stop, where):
    """By step 1,400 there has been a seeded reset, which some of the changes come before."""
    env = (lambda: gymnasium.vector.SyncVectorEnv([Windy] * 2)) if "vector" in where else Windy
    settings = {"steps": stop + 300, "log_every": 100} | ({} if "vector" in where else where)
    whole = train("dqn", env, out="whole", callback=Weather(), **settings)
    assert column(whole, "gusts") == [*range(1, (stop + 300) // 70 + 1)]
    stop = next(step for step in column(whole, "step") if step >= stop)
    with pytest.raises(KeyboardInterrupt):
        train("dqn", env, out="broken", callback=[Weather(), interrupt_at(stop)], **settings)
    assert rollick.resume("broken", env=env, callback=Weather(), quiet=True).exact
    assert same_weights("whole", "broken") and without_times("whole") == without_times("broken")


def test_an_inexact_resume_still_makes_each_change_once():
    train("dqn", Windy, steps=300, out="run", callback=Weather(), env_args={"seeded": False})
    run = rollick.resume("run", steps=350, callback=Weather(), quiet=True)
    assert not run.exact and column(run, "gusts") == [1, 2, 3, 4, 5]


def test_a_single_instance_is_given_the_values_again_and_none_of_the_calls():
    train("dqn", first := Windy(), steps=300, out="run", callback=Weather())
    rollick.resume("run", env=(second := Windy()), steps=301, quiet=True)
    assert (first.gusts, second.gusts) == (4, 0) and second.wind == first.wind != 0


def test_a_resume_without_the_callback_says_so_and_evaluation_keeps_the_real_task(capsys):
    opened = []

    def make():
        opened.append(Windy())
        return opened[-1]

    train("dqn", make, steps=300, eval_every=300, eval_episodes=1, out="run", callback=Weather())
    assert [env.gusts for env in opened] == [4, 0]
    assert not rollick.resume("run", env=make, steps=400, quiet=True).exact
    assert "stay as Weather left them" in capsys.readouterr().err and opened[2].gusts == 4


def test_only_what_changed_is_saved_and_never_a_secret():
    class Keeper(rollick.Callback):
        def __init__(self, threshold, seen):
            self.threshold, self.seen = threshold, seen

        def on_metrics(self, run, line):
            self.seen.append(line["step"])
            self.api_key = "hunter2"

    train("dqn", probes.Wander, steps=200, out="run", callback=Keeper(1, []))
    assert "hunter2" not in Path("run/checkpoint/manifest.json").read_text()
    rollick.resume("run", steps=300, callback=(keeper := Keeper(2, seen := [])), quiet=True)
    assert (keeper.threshold, seen) == (2, [100, 200, 300])


@pytest.mark.parametrize(
    ("env", "hook", "message"),
    cases(
        [
            (Windy, "run.set('wnid', 1)", "wnid, which neither.*Did you mean wind"),
            (Windy, "run.set('wind', print)", "but not a builtin"),
            (Windy, "run.call('gust', token='abc')", "looks like a secret"),
            (Windy, "run.log('eval/return', 1)", "rollick's own"),
            (Windy, "run.log('level', [1, 2])", "one finite number"),
            (Windy, "run.log({'level': 1}, 0)", "a name and a number"),
            ("CartPole-v1", "run.set('gravity', 1)", "twin=False"),
        ],
        [],
    ),
)
def test_what_a_callback_cannot_do_is_refused(env, hook, message):
    kind = type("Mine", (rollick.Callback,), {"on_start": eval(f"lambda self, run: {hook}")})
    with pytest.raises(rollick.Refused, match=message):
        train("dqn", env, callback=kind())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"on_metric": print}, "never be called. Did you mean on_metrics"),
        ({"_on_step": print}, "Write on_steps"),
        ({"every": 0}, "every must be a number of steps"),
    ],
)
def test_a_hook_that_would_never_be_called_is_refused_beforehand(body, message):
    with pytest.raises(rollick.Refused, match=message):
        train("dqn", Windy, callback=type("Mine", (rollick.Callback,), body)())
    assert not Path("runs").exists()


class Old:
    """An environment in gym's first manner."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def reset(self):
        return 0

    def step(self, action):
        return 0, 0.0, True, {}


@pytest.mark.parametrize("kind", [Windy, Old, Cues, Stones, "wrapped", "opposed"])
def test_an_attribute_is_found_under_whatever_rollick_wraps_it_in(kind):
    base = {"wrapped": Windy, "opposed": Stones}.get(kind, kind)
    # rollick's own wrappers have a `steps` too.
    own = type("Own", (base,), {"steps": 0})()
    env = gymnasium.wrappers.TimeLimit(own, 5) if kind == "wrapped" else own
    factory = EnvFactory.of(lambda: env)
    with contextlib.ExitStack() as opened:
        factory = against(factory, "random") if kind == "opposed" else factory
        (made,) = factory.open(EnvOptions(), opened)
        carry_out(Access("set", "steps", 7), made)
        assert own.steps == carry_out(Access("get", "steps"), made) == 7


def test_old_values_are_dropped_only_where_no_call_could_have_read_them():
    changes = Changes(1)
    made = [Access("set", "a", x) for x in range(5)]
    made.insert(2, Access("call", "f"))
    for change in made:
        changes.note(change, [[0] * 9 if change.given == 4 else None])
    assert [x.given for x in changes.facts()["made"]] == [1, None, 3, 4]
    assert [changes.count_by(0, actions) for actions in (8, 9)] == [3, 4]


def test_plain_data_comes_back_from_json_as_it_was():
    value = {(1, "a"): [np.float32(0.1), np.zeros((0, 2), np.uint8), np.array(3), 2**70, None]}
    value[2] = collections.deque([True, float("inf")], 5), {"tuple": 1}
    assert repr(plain_data.decode(json.loads(json.dumps(plain_data.encode(value))))) == repr(value)


@slow
def test_each_seed_gets_a_copy_of_the_callback():
    runs = train("dqn", Windy, steps=150, seeds=[1, 2], callback=(weather := Weather()))
    assert [column(run, "gusts") for run in runs] == [[1, 2], [1, 2]] and not weather.recent


@slow
def test_the_examples_curriculum_learns_sooner_than_a_run_without_it():
    example = runpy.run_path(str(EXAMPLE), run_name="__main__")
    (path,) = Path("runs").iterdir()
    policy = rollick.load(path)
    assert rollick.evaluate(policy, example["Homing"]).mean_return >= 0.9
    as_long = {"workers": 0, "steps": policy.about["step"]}
    alone = rollick.train("ppo", example["Homing"], **example["SETTINGS"] | as_long)
    assert rollick.evaluate(alone.policy, example["Homing"]).mean_return <= 0.1
