"""What a server writes down, and how `--data` reads it."""

import gzip
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from helpers import slow
from pytest import approx
from servers import MODEL, serving, serving_apart

import rollick
from rollick.cli import main
from rollick.datasets import reading
from rollick.serving import log as log_writing

FIXTURES = Path(__file__).parents[1] / "fixtures"
STORED, PPO = FIXTURES / "decisions-1", FIXTURES / "format-1/ppo"
RULES = """
from gymnasium import spaces

class Task:
    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(3)

def rule(observation):
    return 2 // int(observation[0] != 13)

def left(observation, mask):
    return 0 if mask is None else mask.argmax()

class Counter:
    def reset(self):
        self.count = -1

    def __call__(self, observation):
        self.count += 1
        return self.count

counter = Counter()
"""
ALONE = "--shadow", "rules.py:rule", "--env", "rules.py:Task", "--log", "decisions"


@pytest.fixture(autouse=True)
def rules():
    Path("rules.py").write_text(RULES)


def lines(folder="decisions"):
    texts = (path.read_text() for path in sorted(Path(folder).glob("*.jsonl")))
    return [json.loads(line) for text in texts for line in text.splitlines()]


def episodes(log):
    """Return the observations of each episode, the last of which is what it led to."""
    return [part.tolist() for part in np.split(log.observations[:, 0], log.ends[:-1] + 1)]


def check_stored(log):
    # The first episode has a late outcome and a corrected one, and goes on in the second file. The
    # second has no outcome for its second step. The last line is cut short.
    assert episodes(log) == [[1, 2, 3, 3], [11, 12], [13, 13]]
    assert log.rewards.tolist() == [10, 20, 30, 0, 110, 0, 130, 0]
    assert (log.terminated.tolist(), log.usable.tolist()) == ([True, False, False], [3, 1, 0])
    assert log.actions[[0, 1, 2, 4]].tolist() == [2, 2, 0, 1]
    assert log.probabilities[[0, 1, 2, 4]] == approx([0.8, 0.85, np.nan, 0.1], nan_ok=True)
    assert log.masks[:2].tolist() == [[True, True, True], [False, True, True]]
    assert "Left out: 1 decisions with no outcome" in log.info.notes[1]


def test_a_stored_log_is_still_read():
    check_stored(reading.read(STORED, None))


def test_a_log_that_has_been_archived_or_saved_again_reads_the_same():
    first, second = sorted(Path(shutil.copytree(STORED, "log")).iterdir())
    Path("log/old").mkdir()
    Path("log/old/z.jsonl.gz").write_bytes(gzip.compress(first.read_bytes()))
    first.unlink()
    second.write_bytes(b"\xef\xbb\xbf" + second.read_bytes().replace(b"\n", b"\r\n"))
    shutil.copy(second, "log/copy.jsonl")
    check_stored(reading.read("log", None))


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('"rollick_decisions":1', '"rollick_decisions":2', "from a newer rollick"),
        ('"type":"Box"', '"type":"os.system"', "The first line of .* describes no space"),
        ('"shape":[1]', '"shape":[2]', "different spaces"),
        ('"observation":[11', '"observation":[', "Line 3 of .* is not as"),
        ('"observation":[11', '"observation":[11,11', "is not as"),
    ],
)
def test_a_damaged_log_is_refused(old, new, reason):
    first = min(Path(shutil.copytree(STORED, "log")).iterdir())
    first.write_text(first.read_text().replace(old, new))
    with pytest.raises(rollick.Refused, match=reason):
        reading.read("log", None)


def test_decisions_and_tables_are_not_mixed():
    with pytest.raises(rollick.Refused, match="log.csv is none of them"):
        reading.read([STORED, FIXTURES / "features/log.csv"], None)


def test_an_outcome_may_come_after_a_restart_and_in_another_file(monkeypatch):
    monkeypatch.setattr(log_writing, "PART_BYTES", 100)
    names = ["plain", 'a "quoted"\\\n{"id":"naïve"', "7"]
    with serving(*ALONE) as client:
        for step, name in enumerate(names):
            client.infer([step], name, sequence_id=0)
        with pytest.raises(rollick.Refused, match="None of the 3 decisions"):
            reading.read("decisions", None)
    with serving(*ALONE) as client:
        # Its answer never came, so it is asked again.
        client.infer([2], 7, sequence_id=0)
        for step, name in reversed([*enumerate(names)]):
            client.outcome(name, step + 1, terminated=step == 2)
        assert client.send(f"{MODEL}/outcome", {"id": "naïve", "reward": 1})[0] == 404
    log = reading.read("decisions", None)
    assert (episodes(log), log.rewards.tolist()) == ([[0, 1, 2, 2]], [1, 2, 3, 0])
    assert len(list(Path("decisions").glob("*.jsonl"))) > 3 and log.probabilities is None
    # An id that is older than what a start looks through is taken on trust.
    monkeypatch.setattr(log_writing, "SCANNED_BYTES", 0)
    with serving(*ALONE) as client:
        client.outcome("plain", 5)
    assert reading.read("decisions", None).rewards[0] == 5


@pytest.mark.parametrize(
    ("ends", "expected"),
    [((), [[0, 0], [1, 1], [2, 2], [3, 3]]), ((1, 3), [[0, 1, 1], [2, 3, 3]])],
)
def test_decisions_with_no_episode_stand_alone_unless_outcomes_end_episodes(ends, expected):
    with serving(*ALONE) as client:
        for step in range(4):
            client.outcome(client.infer([step])["id"], 1, terminated=step in ends)
    log = reading.read("decisions", None)
    assert episodes(log) == expected and log.terminated.all()


def test_an_outcome_is_not_guessed_between_episodes_that_share_an_id():
    with serving(*ALONE) as client:
        for episode in (1, 2):
            client.infer([episode], "step 0", sequence_id=episode)
        client.outcome("step 0", 1)
        client.outcome(client.infer([3], "step 0", sequence_id=3)["id"], 1)
    assert episodes(reading.read("decisions", None)) == [[3, 3]]


def test_the_rule_answers_and_the_policy_is_only_logged():
    policy, seen = rollick.load(PPO), np.random.default_rng(0).normal(size=(10, 4))
    with serving(PPO, "--shadow", "rules.py:left", "--log", "decisions") as client:
        assert {client.infer(row)["action"] for row in seen} == {0}
        assert client.infer({"observation": seen[0], "action_mask": [0, 1]})["action"] == 1
    expected = [policy(row) for row in seen]
    assert [line["policy_action"] for line in lines()[1:11]] == expected and any(expected)


def test_exploring_is_around_the_rule_and_is_logged_as_it_was_answered():
    with serving(*ALONE, "--explore", 0.3, "--seed", 0) as client:
        inputs = {"observation": [1], "action_mask": [0, 1, 1]}
        answers = [client.infer(inputs) for _ in range(60)]
        for answer in answers:
            client.outcome(answer["id"], 1)
    pairs = [(x["action"], round(x["probability"], 4)) for x in answers]
    assert set(pairs) == {(1, 0.15), (2, 0.85)}
    log = reading.read("decisions", None)
    assert np.c_[log.actions, log.probabilities][log.starts] == approx(np.array(pairs))


def test_each_episode_has_its_own_copy_of_a_rule_that_remembers():
    with serving("rules.py:counter", "--env", "rules.py:Task") as client:
        steps = [("a", True), ("a", False), ("b", True), ("a", False), ("a", True)]
        answers = [client.infer([0], sequence_id=x, sequence_start=first) for x, first in steps]
        assert "--log" in client.send(f"{MODEL}/outcome", {"id": "a", "reward": 1})[1]["error"]
    assert [answer["action"] for answer in answers] == [0, 1, 0, 2, 0]


def test_what_fails_is_not_acknowledged_and_the_server_goes_on(monkeypatch, capsys):
    class Full(log_writing.io.FileIO):
        def write(self, content):
            if b"lost" not in bytes(content):
                return super().write(content)
            super().write(content[:20])
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(log_writing.io, "FileIO", Full)
    with serving(*ALONE) as client:
        assert client.try_infer([13])[0] == 500 and "ZeroDivisionError" in capsys.readouterr().err
        status, answer = client.try_infer([1], "lost")
        assert status == 503 and "No space left" in answer["error"]
        client.outcome(client.infer([2])["id"], 1)
    assert episodes(reading.read("decisions", None)) == [[2, 2]]


def test_a_folder_has_one_server_and_one_task(capsys):
    with serving(*ALONE) as client:
        client.infer([0])
        assert main(["serve", *ALONE, "--port", "0"]) == 2
        assert "Another server is writing" in capsys.readouterr().err
    assert main(["serve", str(PPO), "--log", "decisions", "--port", "0"]) == 2
    assert "Give another --log" in capsys.readouterr().err


@slow
def test_a_kill_loses_nothing_that_was_acknowledged():
    for start, number in [(0, signal.SIGKILL), (50, signal.SIGTERM)]:
        with serving_apart(PPO, "--log", "decisions") as (process, client):
            for step in range(start, start + 50):
                client.outcome(client.infer([step, 0, 0, 0])["id"], step)
            process.send_signal(number)
            assert process.wait() == (-9 if number == signal.SIGKILL else 143)
    assert reading.read("decisions", None).returns.tolist() == list(range(100))
