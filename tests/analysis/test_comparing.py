"""Scripts as players, paired comparisons, traces and their page."""

import csv
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import gymnasium
import numpy as np
import probes
import pytest
from gymnasium import spaces
from pyarrow import parquet

import rollick
from rollick.analysis.comparison import difference_of
from rollick.cli import main
from rollick.evaluation.statistics import episodes_to_tell, mean_interval, worst_tenth

STORED = Path(__file__).parents[1] / "fixtures" / "format-1"
SHOP = f"{__file__}:Shop"
HOSTILE = "=1+1'\"</td><script>alert(1)</script>$\\frac$\n{{7*7}}"


class Shop(gymnasium.Env):
    """Three days. Each pays the day's luck, less how far the order is from the demand."""

    observation_space = spaces.Box(0, 3, (2,))
    action_space = spaces.Discrete(10)

    def __init__(self, demand=4, label=None):
        self.demand = demand

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.float32([0, 0.5])
        return self.seen, {}

    def step(self, action):
        self.seen[0] += 1
        reward = int(self.np_random.integers(1000)) - abs(action - self.demand)
        return self.seen, reward, False, self.seen[0] == 3, {"lost": max(self.demand - action, 0)}


class Named(gymnasium.Env):
    observation_space = spaces.Dict({HOSTILE: spaces.Box(0, 1, (1,)), "if": spaces.Discrete(2)})
    action_space = spaces.Dict({HOSTILE: spaces.Discrete(2), "power": spaces.Box(0, 10, (1,))})

    def __init__(self, label=None):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = {HOSTILE: self.np_random.random(1, np.float32), "if": 1}
        return self.seen, {}

    def step(self, action):
        assert action in self.action_space
        paid = float(action[HOSTILE] == (self.seen[HOSTILE][0] > 0.5)) + action["power"][0]
        return self.seen, paid, True, False, {HOSTILE: 2}


def by_name(observation):
    return {HOSTILE: observation[HOSTILE][0] > 0.5, "power": 3}


def four(observation):
    return 4


def two(observation):
    return 2


def tags_in(path):
    tags, text, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), text.append
    parser.feed(Path(path).read_text("utf-8"))
    return tags, "".join(text)


def test_a_script_meets_the_episodes_that_a_policy_meets():
    policy = rollick.load(STORED / "ppo")

    class Lucky(probes.Chain):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, self.np_random.random() + action, *rest

    own = rollick.evaluate(policy, Lucky, 5, seed=3, num_envs=2)
    assert rollick.evaluate(lambda seen: policy(seen), Lucky, 5, seed=3) == own
    assert len(set(own.returns)) == 5


def test_a_script_is_reset_for_each_episode_and_cannot_change_the_environment():
    class Counting:
        def reset(self):
            self.order = 0

        def __call__(self, observation):
            observation[0], self.order = 2, self.order + 1
            return self.order

    result = rollick.evaluate(Counting(), Shop, 2, num_envs=2)
    assert (result.lengths, result.metrics["lost_sum"]) == ([3, 3], [3 + 2 + 1] * 2)


def test_a_script_plays_a_vector_and_a_team():
    def vector():
        return gymnasium.vector.SyncVectorEnv([Shop] * 2)

    assert rollick.evaluate(two, vector, 4).metrics["lost_sum"] == [6] * 4
    result = rollick.evaluate(lambda seen: dict.fromkeys(seen, (0, 0)), "rollick/Tennis-v0", 2)
    assert len(result.returns) == 2 and any(name.startswith("return/") for name in result.metrics)


def test_random_play_and_a_script_that_asks_for_the_mask_keep_to_it():
    class Masked(Shop):
        def action_masks(self):
            return np.arange(10) == self.seen[0]

    for player in ("random", lambda _, mask: mask.argmax()):
        assert rollick.evaluate(player, Masked, 2).metrics["lost_sum"] == [4 + 3 + 2] * 2


@pytest.mark.parametrize("action", [None, 10, -1, 2.5, "2", [1, 2], float("nan")])
def test_an_action_outside_the_space_is_refused(action):
    with pytest.raises(rollick.Refused, match="must return a member of the action space"):
        rollick.evaluate(lambda _: action, Shop)


def test_a_script_is_held_to_the_bounds_of_a_box(capsys):
    assert rollick.evaluate(lambda x: by_name(x) | {"power": 99}, Named, 3).returns == [11] * 3
    assert capsys.readouterr().err.count("is clipped") == 1


def test_a_script_that_raises_is_named():
    with pytest.raises(rollick.RunFailed, match="(?s)The script <lambda> raised.*IndexError"):
        rollick.evaluate(lambda seen: seen[7], Shop)


def test_pairing_finds_a_small_difference_under_much_luck(capsys):
    words = ["eval", f"{__file__}:four", "--env", SHOP, "--against", f"{__file__}:two", "random"]
    assert main([*words, "--vary-env", "demand", "1", "3", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    rival, random = result["against"]
    assert result["std_return"] > 300
    assert (rival["difference"], rival["low"], rival["high"]) == (6, 6, 6)
    assert rival["mean_return"] == pytest.approx(result["mean_return"] - 6)
    assert rival["metric_differences"]["lost_sum"]["difference"] == -6
    # Orders from 0 to 9 miss a demand of 4 by 2.5 on average.
    assert random["name"] == "random" and 6 < random["low"] < 7.5 < random["high"] < 9
    parts = [(x["varied"], x["against"][0]["difference"]) for x in result["variations"]]
    assert parts == [({"demand": 1}, -6), ({"demand": 3}, 0)]
    assert main([*words, "--vary-env", "demand", "1", "3"]) == 0
    assert re.search(r"(?s)clearly better.*demand=1.*worse.*demand=3", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("gaps", "words"),
    [
        ([1, 2, 3] * 9, "a is clearly better than b, by 2 an episode"),
        ([-1, -2, -3] * 9, "a is clearly worse than b, by 2 an episode"),
        ([0, 0], "the same return in all 2 episodes"),
        # A mean of 1 and a variance of 200: (1.96 + 0.84)^2 x 200 is 1,570.
        ([-9, 11], "About 1,600 episodes would tell"),
    ],
)
def test_the_verdict(gaps, words):
    own, rival = (rollick.Evaluation(list(x), [], {}, 0) for x in (gaps, np.zeros(len(gaps))))
    assert words in difference_of("a", own, "b", rival).verdict


def test_the_figures_by_hand():
    # Student's t for 2 degrees of freedom is 4.303, and the standard error is 1 / sqrt(3).
    assert mean_interval([1, 2, 3]) == pytest.approx((2 - 2.484, 2 + 2.484), abs=1e-3)
    assert (worst_tenth(range(20)), worst_tenth([5, 3])) == (0.5, 3)
    assert episodes_to_tell([-1, 1]) is None


DIFFERENCES = {
    "normal": (lambda random: random.normal(3, 2, 100), 3),
    "exponential": (lambda random: -random.exponential(2, 100), -2),
    "lognormal": (lambda random: random.lognormal(size=100), np.exp(0.5)),
    "heavy tails": (lambda random: 1 + random.standard_t(3, 100), 1),
    "rare disasters": (
        lambda random: random.normal(size=100) - 20 * (random.random(100) < 0.05),
        -1,
    ),
    "successes": (lambda random: random.binomial(1, 0.7, 100) - random.binomial(1, 0.6, 100), 0.1),
}


def coverage(kind, seed):
    (draw, truth), random, covered = DIFFERENCES[kind], np.random.default_rng(seed), 0
    for _ in range(1000):
        luck = random.normal(0, 50, 100)
        own, rival = (rollick.Evaluation(x, [], {}, 0) for x in (luck + draw(random), luck))
        result = difference_of("a", own, "b", rival)
        covered += result.low <= truth <= result.high
    return covered


@pytest.mark.parametrize("kind", DIFFERENCES)
def test_the_interval_covers_a_known_difference(kind):
    # By chance alone, one batch of 1,000 is off by 7 or so.
    assert 930 <= np.mean([coverage(kind, seed) for seed in range(3)]) <= 970


def test_the_episodes_needed_do_tell_four_times_in_five():
    random = np.random.default_rng(0)
    count = episodes_to_tell(np.array([-1, 1] * 10) + 0.2)
    told = sum(mean_interval(random.normal(0.2, 1, count))[0] > 0 for _ in range(500))
    assert 380 <= told <= 440


def test_a_trace_has_a_row_for_each_step():
    result = rollick.compare(four, Shop, two, 2, trace="a.parquet", names=["day", "x"], max_steps=2)
    rows = parquet.read_table("a.parquet").to_pylist()
    assert [(x["player"], x["episode"], x["step"]) for x in rows] == [
        (["four", "two"][episode // 2], episode, step) for episode in range(4) for step in range(2)
    ]
    assert rows[0]["reward"] + rows[1]["reward"] == result.evaluation.returns[0]
    assert rows[0]["seed"] == rows[4]["seed"] != rows[2]["seed"]
    assert [x["truncated"] for x in rows] == [False, True] * 4
    assert list(rows[5].items())[3:] == [
        ("step", 1),
        ("observation.day", 1),
        ("observation.x", 0.5),
        ("action", 2),
        ("reward", rows[1]["reward"] - 2),
        ("terminated", False),
        ("truncated", True),
        ("info.lost", 2),
    ]


def test_a_policy_in_several_copies_is_traced_in_the_order_of_its_episodes():
    words = ["eval", str(STORED / "ppo"), "--env", f"{probes.__file__}:Chain", "--episodes", "3"]
    assert main([*words, "--num-envs", "2", "--trace", "a.CSV", "--out", "a.html"]) == 0
    rows = list(csv.DictReader(Path("a.CSV").read_text().splitlines()))
    assert [(x["episode"], x["step"]) for x in rows] == [(a, b) for a in "012" for b in "012"]


def test_a_varied_text_is_in_neither_the_table_nor_the_page_unless_asked():
    outputs = {"trace": "a.csv", "out": "a.html", "env_args": {"label": "plugh"}}
    rollick.compare(by_name, Named, (), 2, vary_env={"label": ["plover", "xyzzy"]}, **outputs)
    sent = Path("a.csv").read_text() + Path("a.html").read_text("utf-8")
    assert not any(word in sent for word in ("plugh", "plover", "xyzzy"))
    assert len(set(re.findall(r"text [0-9a-f]{8}", sent))) == 2


def test_names_stay_text_in_the_table_and_the_page():
    outputs = {"trace": "a.csv", "out": "a.html", "vary_env": {"label": [HOSTILE, 2]}}
    rollick.compare(by_name, Named, {HOSTILE: "random"}, 3, show_env_args=True, **outputs)
    with Path("a.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    assert f"observation.{HOSTILE}" in rows[0] and f"'{HOSTILE}" in rows[-1]
    assert not any(cell.startswith("=") for row in rows for cell in row)
    tags, text = tags_in("a.html")
    assert "script" not in tags and f"observation: {HOSTILE}" in text
    assert not re.search(r'(src|href)="(?!data:)', Path("a.html").read_text("utf-8"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--vary-env demnd 1 2", "Did you mean demand?"),
        ("--vary-env demand", "0 values for demand"),
        ("--vary-env demand 30,40", "Put spaces between values"),
        ("--trace a.xlsx", ".csv or a .parquet"),
        ("--out a.pdf", "must end in .html"),
        ("--against rules.py", "rules.py:baseline"),
        ("--against nowhere", "nowhere"),
        ("--against random --episodes 1", "2 or more"),
        (f"--against {STORED / 'ppo'}", "spaces that it was trained on"),
        ("--trace a.csv --names one", "2 numbers"),
        ("--best", "is a script"),
    ],
)
def test_bad_input_is_refused_before_anything_is_played(words, message, capsys):
    Path("rules.py").write_text("def never(observation):\n    raise SystemError")
    script = f"{Path('rules.py').absolute()}:never"
    assert main(["eval", script, "--env", SHOP, *words.split()]) == 2
    assert message in capsys.readouterr().err
