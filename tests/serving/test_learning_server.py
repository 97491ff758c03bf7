"""A program in any language trains an agent through `serve --learn`."""

from pathlib import Path

import numpy as np
import probes
from helpers import PROBES, slow, small, train
from servers import MODEL, as_tensors, serving
from tomli_w import dumps

import rollick
from rollick.datasets import reading
from rollick.storage.folder import read_metrics

pytestmark = slow


def write_config(algorithm):
    settings = {k: x for k, x in small(algorithm).items() if k not in ("quiet", "steps")}
    Path("small.toml").write_text(dumps(settings | {"algorithm": algorithm}))
    return "--config", "small.toml"


def play_legal_moves(client, count):
    env, rewards = probes.LegalMoves(), []
    for step in range(count):
        seen, info = env.reset(seed=step)
        answer = client.infer({"observation": seen} | info, sequence_id=step % 3)
        rewards.append(env.step(answer["action"])[1])
        for _ in range(2):
            client.outcome(answer["id"], rewards[-1], terminated=True)
    return np.mean(rewards[-100:])


def test_it_learns_within_masks_and_goes_on_after_a_restart():
    new = "--env", f"{PROBES}:LegalMoves", *write_config("dqn"), "--steps", 1000
    with serving("run", "--learn", *new, "--log", "decisions") as client:
        assert play_legal_moves(client, 100) < 0.75
    assert rollick.load("run").about["step"] == 100
    with serving("run", "--learn", "--log", "decisions") as client:
        assert play_legal_moves(client, 1000) > 0.95
    assert rollick.load("run").about["step"] == 1000
    log = reading.read("decisions", None)
    assert (log.steps, log.probabilities) == (1100, None)


def test_it_goes_on_from_an_ordinary_run_and_takes_outcomes_in_turn():
    first, seen = train("dqn", probes.Chain, steps=1, out="runs/a"), np.eye(4)
    with serving(first.path, "--learn", *write_config("dqn"), "--steps", 3) as client:
        client.infer(seen[0], "one")
        status, answer = client.try_infer(seen[1])
        assert status == 409 and "Decision one has no outcome" in answer["error"]
        client.outcome("one", 1, action=1)
        client.infer(seen[1], "two")
        client.outcome("two", 2, truncated=True, inputs=as_tensors({"observation": seen[2]}))
        client.infer(seen[0], "given up")
        client.infer(seen[0], "three", sequence_start=True, sequence_end=True)
        client.outcome("given up", 100)
        client.outcome("three", 5)
        assert client.send(f"{MODEL}/outcome", {"id": "four", "reward": 1})[0] == 404
    (line,) = read_metrics(Path("runs/a-online"))
    # The two episodes earned 1 + 2, and 5.
    assert (line["step"], line["train/return"]) == (3, 4)
    assert rollick.load("runs/a").about["step"] == 1
