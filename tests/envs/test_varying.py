"""Training on an environment whose arguments are drawn for each episode."""

import contextlib
import json

import probes
import pytest
from helpers import as_flags, column, same_weights, slow, small, train

import rollick
from rollick.cli import main
from rollick.envs import plain_data
from rollick.envs.access import Access, carry_out
from rollick.envs.factory import EnvFactory
from rollick.envs.options import EnvOptions

WINDY = f"{__file__}:Windy"


class Windy(probes.Wander):
    def __init__(self, wind=0, gust=0, continuous=False):
        super().__init__(continuous)
        self.wind = wind + gust

    def move(self, action):
        self.place += 0.01 * self.wind
        return *super().move(action), {f"wind_{self.wind}": 1}


def test_each_episode_draws_its_arguments_and_a_resume_is_exact():
    flags = [*as_flags(small("ppo", steps=640, out="whole")), "--vary-env", "wind", "1", "2"]
    assert main(["train", "ppo", WINDY, *flags, "--vary-env", "gust=10", "20"]) == 0
    train("ppo", WINDY, steps=300, vary_env={"wind": [1, 2], "gust": [10, 20]}, out="cut")
    run = rollick.resume("cut", steps=640, quiet=True)
    assert run.exact and same_weights("whole", "cut")
    met = [wind for wind in range(30) if column(run, f"train/info/wind_{wind}")]
    assert met == [11, 12, 21, 22]


@pytest.mark.parametrize(
    ("env", "values", "message"),
    [
        (Windy, {"wnd": [1]}, "Did you mean wind?"),
        (Windy, {"continuous": [False, True]}, "other spaces"),
        (Windy, {"wind": range(8), "gust": range(8)}, "64 combinations"),
        (Windy, {"wind": [object()]}, "plain values"),
        (Windy(), {"wind": [1]}, "single instance"),
        (Windy, {"wind": "0.4..0.2"}, "the lower first"),
        (Windy, {"wind": "0.2...0.4"}, "the lower first"),
        (Windy, {"wind": "0..1"}, "Write 0.0..1.0"),
        (Windy, ["wind", "1..5", "7"], "Give one alone"),
        (Windy, {"wind": "1..5", "continuous": [False, True]}, "other spaces"),
    ],
)
def test_what_cannot_be_varied_is_refused(env, values, message):
    with pytest.raises(rollick.Refused, match=message):
        train("ppo", env, vary_env=values)


class Counted(Windy):
    """It notes the arguments of each episode, and how many are open then."""

    episodes, open_now, level = [], set(), 0

    def __init__(self, wind=0, gust=0):
        super().__init__()
        self.arguments = wind, gust
        self.open_now.add(self)

    def start(self):
        self.episodes.append((*self.arguments, self.level, len(self.open_now)))
        return super().start()

    def close(self):
        self.open_now.remove(self)


def test_a_range_gives_each_episode_a_value_of_its_own_and_keeps_a_callbacks_change():
    options = EnvOptions(vary_env=[["wind", "0.2..0.4"], ["gust", "-1..1"]])
    with contextlib.ExitStack() as opened:
        env = EnvFactory.of(Counted).make(options, opened)
        carry_out(Access("set", "level", plain_data.encode(3)), env)
        for seed in (0, *[None] * 29, 0):
            env.reset(seed=seed)
    winds, gusts, levels, copies = map(set, zip(*Counted.episodes, strict=True))
    assert len(winds) == 30 and 0.2 <= min(winds) < 0.25 < 0.35 < max(winds) <= 0.4
    assert (gusts, levels, copies) == ({-1, 0, 1}, {3}, {1}) and not Counted.open_now


@slow
@pytest.mark.parametrize("workers", [0, 1])
def test_a_run_with_a_range_resumes_exactly(workers):
    flags = as_flags(small("ppo", steps=384, out="whole", workers=workers))
    assert main(["train", "ppo", WINDY, *flags, "--vary-env", "wind", "-2..2.5"]) == 0
    train("ppo", WINDY, steps=200, vary_env={"wind": "-2..2.5"}, out="cut")
    assert rollick.resume("cut", steps=384, quiet=True).exact and same_weights("whole", "cut")


def test_an_evaluation_plays_five_values_of_a_range(capsys):
    words = ["--vary-env", "wind", "0.2..0.4", "--vary-env", "gust=1..3", "--json"]
    assert main(["eval", "random", "--env", WINDY, "--episodes", "2", *words]) == 0
    played = [x["varied"] for x in json.loads(capsys.readouterr().out)["variations"]]
    assert [x.get("wind", x.get("gust")) for x in played] == [0.2, 0.25, 0.3, 0.35, 0.4, 1, 2, 3]
