"""The Unity adapter over real gRPC, against what the makers' clients read from the same game."""

import contextlib
import gzip
import json
import os
import socket
import struct
import subprocess
import sys
import threading
import time
from itertools import chain
from pathlib import Path

import numpy as np
import psutil
import pytest
from gymnasium import spaces
from helpers import cases, column, isolated, launcher, slow, small, train
from pytest import approx

import rollick
from rollick.envs.adapters.unity import side_channels
from rollick.envs.adapters.unity.dialects import Api1, Api4
from rollick.envs.adapters.unity.options import UnityOptions
from rollick.envs.adapters.unity.records import Controls, Entry
from rollick.envs.adapters.unity.scene import Scene
from rollick.envs.adapters.unity.vector import UnityVecEnv
from rollick.envs.factory import EnvFactory
from rollick.envs.inspection import inspect
from rollick.envs.options import EnvOptions
from rollick.envs.vector.gymnasium import LOST, STARTED, STEPPED

TESTS = Path(__file__).parents[1]
TAPES, GAMES = TESTS / "fixtures" / "unity", TESTS / "games"
APIS = {"api-1.5": "UNITY_1_5_PYTHON", "api-4": "UNITY_API_4_PYTHON"}
EVERY_GAME = [(api, traits) for api in APIS for traits in ("continuous", "discrete-camera")]


def taped(stem="api-1.5-continuous", fault="none"):
    tape = TAPES / f"{stem}.tape.gz"
    return "unity:" + launcher("Game.x86_64", sys.executable, GAMES / "unity_tape.py", tape, fault)


def makers_python(api):
    return os.environ.get(APIS[api]) or pytest.skip(f"`make test-all` sets {APIS[api]}")


def live(api, traits):
    words = "env", f"GAME={traits}", makers_python(api), GAMES / "unity_game.py"
    return "unity:" + launcher("Game.x86_64", *words)


def as_lists(observation):
    parts = observation if isinstance(observation, tuple) else [observation]
    return [part.ravel().tolist() for part in parts]


def play(env):
    """What each agent was told, with the actions and in the form of games/unity_client.py."""
    is_discrete = isinstance(env.single_action_space, spaces.Discrete)
    observations, info = env.reset()
    read, (rewards, terminated, truncated) = [[], [], []], np.zeros((3, 3))
    for _ in range(36):
        for copy, told in enumerate(read):
            now = tuple(x[copy] for x in observations) if is_discrete else observations[copy]
            legal = info["action_mask"][copy].tolist() if "action_mask" in info else None
            end = "terminated" if terminated[copy] else "truncated" if truncated[copy] else None
            if end:
                last = None if info[LOST][copy] else as_lists(info["final_obs"][copy])
                told.append([last, rewards[copy], end, None])
            if info[STARTED][copy] or (info[STEPPED][copy] and not end):
                told.append([as_lists(now), 0 if end else rewards[copy], None, legal])
        vectors = observations[-1] if is_discrete else observations
        actions = 2 * (vectors[:, 0] > 0) if is_discrete else vectors * np.float32([0.5, -1])
        observations, rewards, terminated, truncated, info = env.step(actions)
    env.close()
    return read


def assert_same(read, expected, api):
    """Exactly, except that the old client's libjpeg may round a pixel of API-4 the other way."""
    for ours, theirs in zip(chain(*read), chain(*expected), strict=True):
        assert ours[1:] == theirs[1:] and (ours[0] or [0])[-1] == (theirs[0] or [0])[-1]
        for image, other in zip(ours[0] or (), theirs[0] or (), strict=True):
            assert image == approx(other, abs=int(api == "api-4"))


def official(path):
    return json.loads(gzip.decompress(Path(f"{path}.json.gz").read_bytes()))


@pytest.mark.parametrize(("api", "traits"), EVERY_GAME)
def test_a_recorded_game_is_read_and_answered_as_the_official_client_did(api, traits):
    expected = official(TAPES / f"{api}-{traits}")
    assert {end for agent in expected for _, _, end, _ in agent} == {
        None,
        "terminated",
        "truncated",
    }
    assert_same(play(rollick.make(taped(f"{api}-{traits}", "strict"))), expected, api)


@slow
@pytest.mark.parametrize(("api", "traits"), EVERY_GAME)
def test_so_is_a_live_game_on_the_makers_own_stubs(api, traits):
    script = f"from make_unity import record; record({makers_python(api)!r}, {traits!r}, 'now')"
    isolated(sys.executable, "-c", script, env=os.environ | {"PYTHONPATH": str(TAPES.parent)})
    assert_same(play(rollick.make(live(api, traits))), official("now"), api)


@slow
@pytest.mark.parametrize(
    ("algorithm", "api", "traits"),
    [("ppo", api, "twenty") for api in APIS]
    + [("sac", "api-4", ""), ("dqn", "api-1.5", "discrete")],
)
def test_agents_that_keep_their_own_time_are_learned_through_the_wire(algorithm, api, traits):
    game, steps = live(api, traits), 20_000 if algorithm == "ppo" else 1500
    run = train(algorithm, game, steps=steps, learning_rate="linear 3e-3 0")
    targets = np.float32([[-0.9, 0.5], [0.1, 0.5], [0.9, 0.5]])
    if algorithm == "dqn":
        assert run.policy(targets).tolist() == [0, 1, 2]
        return
    assert run.policy(targets)[:, 0] == approx(targets[:, 0], abs=0.1)
    result = rollick.evaluate(run.policy, game, 40)
    assert sum(result.returns) / sum(result.lengths) > 0.93


@slow
@pytest.mark.parametrize("api", APIS)
def test_maddpg_takes_the_agents_as_a_team(api):
    game = live(api, "")
    run = train("maddpg", game, steps=1000, local_critics="all", output_penalty=0)
    low, high = run.policy({"Follow_1": np.float32([[-0.7, 0.5], [0.7, 0.5]])})["Follow_1"][:, 0]
    assert low < -0.3 and high > 0.3
    assert "return/Follow_2" in rollick.evaluate(run.policy, game, 2).metrics


def test_a_teams_step_waits_for_its_slowest_member():
    env = rollick.make(taped(), team=True)
    observations, _ = env.reset()
    assert list(observations) == ["Follow_0", "Follow_1", "Follow_2"]
    rewards = env.step({name: np.zeros(2) for name in observations})[1]
    env.close()
    quick, patient, _ = ([x[1] for x in agent] for agent in official(TAPES / "api-1.5-continuous"))
    assert (rewards["Follow_0"], rewards["Follow_1"]) == approx((sum(quick[1:3]), patient[1]))


class Scripted:
    """A scene that gives these reports, one after another."""

    options, take_statistics = UnityOptions(), dict

    def __init__(self, *reports):
        self.roll, self.reports = reports[0], iter(reports)

    def controls(self, entry):
        return Controls(1, ())

    def step(self, *_):
        return next(self.reports)

    reset = step


def agent(number, **fields):
    return Entry("Walk", number, (np.float32([number]),), **fields)


def test_a_new_agent_takes_the_place_of_one_that_has_gone_and_one_too_many_is_named():
    reports = [agent(1), agent(2)], [agent(1, terminated=True)], [agent(7)], [agent(8)]
    env = UnityVecEnv(Scripted(*reports))
    env.reset()
    assert env.step(np.zeros((2, 1)))[2].tolist() == [True, False]
    observations, *_, info = env.step(np.zeros((2, 1)))
    assert (observations.tolist(), info[STARTED].tolist()) == ([[7], [2]], [True, False])
    with pytest.raises(rollick.RunFailed, match="more than the 2 agents.*agents=N"):
        env.step(np.zeros((2, 1)))


def test_the_scenes_own_limit_cuts_every_agent_and_asks_for_a_reset():
    dialect = Api4(UnityOptions())
    dialect.welcome(Api4.types.Greeting(version="API-4", brains=[{"name": "A", "type": 2}]))
    agents = {"each": [{"id": 1, "vector": [3]}, {"id": 2, "vector": [4], "done": True}]}
    report = {"over": True, "behaviours": [{"behaviour": "A", "agents": agents}]}
    entries = list(dialect.entries(Api4.types.Output(report=report)))
    assert [(x.agent, x.observation, x.truncated) for x in entries] == [
        (1, 3, True),
        (2, None, True),
    ]
    assert dialect.needs_reset


def test_hybrid_actions_take_the_best_legal_score_of_each_branch():
    controls = Controls(1, (2, 3))
    action, mask = np.float32([0.5, 0, 1, 0.9, 0.1, 0.2]), np.array([1, 1, 0, 1, 1], bool)
    assert controls.space == spaces.Box(-1, 1, (6,))
    assert controls.split(action, mask) == ([0.5], [1, 2])


def test_side_channels_are_the_bytes_that_the_makers_write():
    # From mlagents_envs 1.1.0: a time scale of 1, and the parameter g at 2.
    assert side_channels.settings(1, {"g": 2}).hex() == (
        "2c3451e97e4fea11b238784f4387d1f708000000020000000000803f"
        "1e894c530f81ea11a9d08224858604000d00000001000000670000000000000040"
    )
    unknown = bytes(16) + struct.pack("<i", 1) + b"x"
    known = side_channels.STATISTICS + struct.pack("<ii3sfi", 15, 3, b"hit", 0.5, 0)
    assert side_channels.statistics(unknown + known) == {"hit": 0.5}


@pytest.mark.parametrize(("api", "package"), [("1.0.0", "0.20.0"), ("1.5.0", "1.1.0")])
def test_a_game_is_told_a_trainers_version_that_it_accepts(api, package):
    assert Api1(UnityOptions()).welcome(Api1.types.Greeting(version=api)).package == package


class Reporting(Scene):
    """Two agents. Each report is its statistics, as (name, value, method), and whether they end."""

    def __init__(self, *reports):
        self.options, self.dialect = UnityOptions(), Api1(UnityOptions())
        self.dialect.controls["Walk"], self.roll = Controls(1, ()), [agent(1), agent(2)]
        self.reports, self.asking, self.statistics = iter(reports), [], {}

    def _exchange(self, order):
        readings, ends = next(self.reports)
        payloads = [struct.pack("<i1sfi", 1, *reading) for reading in readings]
        channel = b"".join(side_channels.STATISTICS + struct.pack("<i", 13) + x for x in payloads)
        seen = [{"shape": [1], "floats": {"data": [0]}}]
        flags = [True, False] if ends else [False]
        agents = [{"id": n, "done": done, "observations": seen} for n in (1, 2) for done in flags]
        behaviours = [{"behaviour": "Walk", "agents": {"each": agents}}]
        return Api1.types.Output(report={"side_channel": channel, "behaviours": behaviours})


def test_statistics_are_combined_as_the_game_asks_and_handed_over_once():
    first = [(b"s", 1, 2), (b"s", 1, 2), (b"a", 1, 0), (b"a", 2, 0), (b"r", 5, 1)]
    second = [(b"s", 1, 2), (b"a", 6, 0), (b"r", 4, 1)]
    env = UnityVecEnv(Reporting(([], False), (first, False), (second, True), ([], True)))
    env.reset()
    told = [env.step(np.zeros((2, 1)))[-1].get("final_info") for _ in range(3)]
    # The sum is 1 + 1 + 1, the average (1 + 2 + 6) / 3, and the most recent 4.
    np.testing.assert_equal(
        told, [None, {"s": [3, 0], "a": [3, np.nan], "r": [4, np.nan]}, {"s": [0, 0]}]
    )


@pytest.mark.parametrize(
    ("traits", "options", "launches"),
    [
        ("continuous", {}, ["blind"]),
        ("discrete-camera", {}, ["blind", "drawn"]),
        ("discrete-camera", {"headless": True}, ["blind"]),
    ],
)
def test_a_game_with_cameras_is_given_graphics(traits, options, launches):
    rollick.make(taped(f"api-1.5-{traits}"), **options).close()
    assert Path("launches").read_text().split() == launches


def test_the_games_seed_follows_the_runs_unless_it_is_given():
    def seed_told(run_seed, **arguments):
        with contextlib.ExitStack() as opened:
            inspect(EnvFactory.of(taped(), arguments), EnvOptions(), 0, opened, run_seed)
        return int(Path("game.seed").read_text())

    assert seed_told(1) == seed_told(1) != seed_told(2)
    assert seed_told(1, seed=7) == 7


def has_ended():
    pid = int(Path("game.pid").read_text())
    time.sleep(0.1)
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("die", "exit code 1. It last printed:\nthe physics blew up"),
        pytest.param("hang", r"said nothing on port \d+ for 8 s", marks=slow),
        ("nan", "Agent 100 of Follow.team=0 was given a NaN reward.*zero_nan_rewards=true"),
        ("version", "speaks 2.0.0, but rollick speaks API 1.x"),
    ],
)
def test_a_game_that_fails_is_named_and_ended_and_no_other_is(fault, message):
    bystander = subprocess.Popen(["sleep", "60"])
    with pytest.raises((rollick.RunFailed, rollick.Refused), match=message):
        env = rollick.make(taped(fault=fault), timeout=8 if fault == "hang" else 60)
        try:
            play(env)
        finally:
            env.close()
    assert has_ended() and bystander.poll() is None
    bystander.kill()


def test_a_nan_reward_can_count_as_zero():
    read = play(rollick.make(taped(fault="nan"), zero_nan_rewards=True))
    assert read[0] != official(TAPES / "api-1.5-continuous")[0]
    assert np.isfinite([reward for _, reward, _, _ in read[0]]).all()


@pytest.mark.parametrize("algorithm", cases(["sac"], []))
def test_a_run_whose_game_dies_is_saved_and_resumes(algorithm):
    with pytest.raises(rollick.RunFailed, match="the physics blew up"):
        rollick.train(algorithm, taped(fault="die"), out="run", **small(algorithm, steps=60))
    taped()
    run = rollick.resume("run", quiet=True)
    # The game exists once, so a last round of its three agents may not pass the budget.
    assert not run.exact and 60 - 3 < column(run, "step")[-1] <= 60


def test_the_editor_is_awaited_on_loopback_alone_and_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(rollick.Refused, match=f"Port {port} is in use.*worker_id"):
            rollick.make("unity:", worker_id=port - 5005)
    with pytest.raises(rollick.RunFailed, match="Press Play in the editor"):
        rollick.make("unity:", port=port, timeout=0.1)
    editor = threading.Timer(0.2, subprocess.run, [[f"./{taped()[6:]}", "--port", str(port)]])
    editor.start()
    env = rollick.make("unity:", port=port)
    own = psutil.Process().net_connections()
    assert {x.laddr.ip[-9:] for x in own if x.status == "LISTEN" and x.laddr.port == port} == {
        "127.0.0.1"
    }
    env.close()
    editor.join()


def test_what_cannot_be_launched_is_refused():
    taped()
    with pytest.raises(
        rollick.Refused, match="no Unity build at .*Gaem.* Did you mean Game.x86_64"
    ):
        rollick.make("unity:./Gaem.x86_64")
    with pytest.raises(rollick.Refused, match="no setting time_scael. Did you mean time_scale"):
        rollick.make("unity:Game", time_scael=1)
    with pytest.raises(rollick.Refused, match="No agent has the behaviour Fallow"):
        rollick.make("Unity:Game", behaviour="Fallow")
    Path("Game.x86_64").chmod(0o644)
    with pytest.raises(rollick.Refused, match="chmod"):
        rollick.make("unity:Game")
