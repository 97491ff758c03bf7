"""Recording episodes, preloading them and cloning them."""

import json
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import cases, saved_arrays, slow, train
from pytest import approx

import rollick
from rollick.cli import main

STORED = Path(__file__).parents[1] / "fixtures" / "format-1"


@pytest.fixture(autouse=True)
def with_data_sets_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


class Seven(probes.Probe):
    observation_space, action_space = spaces.Box(0, 1, (4,)), spaces.Box(0, 10, (1,))

    def start(self):
        return probes.one_hot(0, 4)

    def move(self, action):
        return self.start(), -float((action[0] - 7) ** 2), True, False


def sevens(episodes):
    return rollick.record(lambda _: np.float32([7]), Seven, "seven-v0", episodes)


@pytest.mark.parametrize("algorithm", cases(["sac", "ppo", "td3", "erl"], ["sac"]))
def test_cloning_gives_the_logged_action_in_the_environments_units(algorithm):
    sevens(500)
    room = {} if algorithm == "ppo" else {"buffer_size": 2048}
    run = train(algorithm, Seven, demonstrations="seven-v0", clone_updates=300, steps=1, **room)
    assert run.policy(Seven().start()) == approx([7], abs=0.1)


@slow
@pytest.mark.filterwarnings("ignore::UserWarning:minari")
@pytest.mark.parametrize(("algorithm", "continuous"), [("sac", True), ("dqn", False)])
def test_logged_steps_lie_in_replay_exactly_as_live_ones_did(algorithm, continuous):
    arguments, live = {"continuous": continuous}, minari.DataCollector(probes.Wander(continuous))
    train(algorithm, live, steps=150, out="live")
    live.create_dataset("wander-v0")
    train(
        algorithm,
        probes.Wander,
        env_args=arguments,
        demonstrations="wander-v0",
        steps=1,
        out="logged",
    )
    ours, theirs = saved_arrays("logged"), saved_arrays("live")
    rows = int(theirs["experience.cursor"][0])
    for name in ("frame.numbers", "action", "reward", "terminated", "age"):
        logged, lived = (x[f"experience.slots.{name}"][:rows].astype(float) for x in (ours, theirs))
        assert logged == approx(lived, abs=1e-6), name
    assert rows > 150 and rollick.resume("logged", steps=20, quiet=True).exact


@slow
@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_a_controller_that_remembers_and_minds_masks_is_cloned(algorithm):
    env, memory = probes.Recollect(masked=True), {"memory": "gru", "sequence_length": 8}
    rollick.record(lambda _: 2 * env.cue + int(env.mask[1]), env, "cue-v0", 100)
    settings = {"env_args": {"masked": True}, "demonstrations": "cue-v0", "clone_updates": 300}
    policy = train(algorithm, probes.Recollect, steps=3, num_envs=3, **memory, **settings).policy
    assert rollick.evaluate(policy, env, 40).mean_return == 1


def test_a_policys_episodes_are_a_data_set_that_minari_reads():
    assert (
        main(["record", str(STORED / "dqn"), "--dataset", "pole/mine-v0", "--episodes", "3"]) == 0
    )
    dataset, policy = minari.load_dataset("pole/mine-v0"), rollick.load(STORED / "dqn")
    assert dataset.total_episodes == 3 and dataset.action_space == gymnasium.spaces.Discrete(2)
    assert np.array_equal(dataset[2].actions, policy(dataset[2].observations[:-1]))
    assert dataset[2].terminations.tolist() == [False] * (len(dataset[2]) - 1) + [True]
    for name in ("pole/mine-v0", "no spaces"):
        assert main(["record", str(STORED / "dqn"), "--dataset", name]) == 2


def test_a_data_set_that_does_not_fit_is_refused_with_both_sides():
    path = sevens(3)

    def refused(message, algorithm="sac", env=Seven, name="seven-v0", **settings):
        with pytest.raises(rollick.Refused, match=message):
            train(algorithm, env, demonstrations=name, **settings)

    refused(
        r"spaces Box.*Box\(0.0, 10.0, \(1,\).*environment has .*Box\(-2.0, 2.0", env="Pendulum-v1"
    )
    refused("ppo has no replay for demonstrations. Add --clone-updates", "ppo")
    refused("no data set eight-v0", name="eight-v0")
    refused("need 8 frames, and replay holds 7", buffer_size=7)
    with h5py.File(path / "data" / "main_data.hdf5", "a") as file:
        del file["episode_1/rewards"]
        file["episode_1/rewards"] = np.zeros(0)
    refused("In episode 1 of .* there are 1 actions but 0 rewards", name=str(path))
    about = json.loads((path / "data" / "metadata.json").read_text())
    del about["action_space"]
    (path / "data" / "metadata.json").write_text(json.dumps(about))
    refused("does not declare its spaces")
    assert not Path("runs").exists()
