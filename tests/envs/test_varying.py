"""Training on an environment whose arguments are drawn for each episode."""

import probes
import pytest
from helpers import as_flags, column, same_weights, small, train

import rollick
from rollick.cli import main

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
    ],
)
def test_what_cannot_be_varied_is_refused(env, values, message):
    with pytest.raises(rollick.Refused, match=message):
        train("ppo", env, vary_env=values)
