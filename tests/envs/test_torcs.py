"""The TORCS adapter over real UDP, against a stand-in that serves the Race task."""

import contextlib
import os
import socket
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from games.scr_server import Server
from helpers import isolated, launcher, slow
from pytest import approx

import rollick
from rollick.envs.adapters import launching
from rollick.envs.adapters.torcs.wire import parsed
from rollick.tasks import driving

TESTS = Path(__file__).parents[1]
# Trained by `rollick train sac rollick/Race-v0 --seed 0`.
DRIVER = TESTS / "fixtures" / "race.safetensors"
# The form in which the real server sends them, with groups that are not read.
SENSORS = (
    "(angle 0.5)(curLapTime 3)(damage 0)(distRaced 7)(fuel 94)(lastLapTime 0)(racePos 2)(rpm 5000)"
    f"(speedX 60)(speedY -3)(speedZ 0)(track{' 50' * 19})(trackPos -0.25)(wheelSpinVel 1 2 3 4)"
)

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")


@contextlib.contextmanager
def serving(**options):
    server = Server(**options)
    threading.Thread(target=server.run, daemon=True).start()
    yield server
    with socket.socket(type=socket.SOCK_DGRAM) as last:
        last.sendto(b"stop", ("127.0.0.1", server.port))


def test_sensors_become_the_usual_observation_and_reward():
    sensors = parsed(SENSORS)
    expected = [0.5 / np.pi, *[0.25] * 19, -0.25, 0.2, -0.01, 0, 0.01, 0.02, 0.03, 0.04, 0.5]
    assert driving.observation(sensors) == approx(expected)
    # 60 cos 0.5 - 60 sin 0.5 - 60 / 4
    assert driving.outcome(sensors, False, 1) == (approx(8.889421), False, False)
    assert driving.outcome(sensors, True, 1)[0] == -1
    assert driving.outcome(sensors | {"trackPos": 1.1}, False, 1)[:2] == (-1, True)
    assert driving.outcome(sensors | {"angle": 2.0}, False, 1)[1]
    assert [driving.outcome(sensors | {"speedX": 4}, False, n)[2] for n in (500, 501)] == [0, 1]
    assert [driving.gear(np.float32(speed)) for speed in (0, 51, 139, 250)] == [1, 2, 4, 6]


@pytest.mark.parametrize(
    "change", [("(rpm 5000)", ""), ("5000", "nan"), ("5000", "fast"), (" 3 4", ""), ("4)", "4")]
)
def test_a_malformed_datagram_is_no_reading(change):
    assert parsed(SENSORS.replace(*change)) is None


def test_a_trained_policy_laps_through_lost_datagrams_and_a_restart():
    with serving(loss=0.004) as server:
        arguments = {"port": server.port}
        result = rollick.evaluate(
            rollick.load(DRIVER), "torcs:", 2, env_args=arguments, max_steps=2400
        )
    assert result.metrics["lap"] == [1, 1] and result.metrics["position"] == [1, 1]
    assert 20 < min(result.metrics["lap_time"]) < 48
    assert server.lost > 20 and server.races >= 2


def test_starting_survives_the_loss_of_any_of_its_messages():
    with serving(loss=0.3) as server:
        env = rollick.make("torcs:", port=server.port)
        for _ in range(6):
            assert env.reset()[0][21] == 0
            assert [env.step([0, 1, 0]) for _ in range(3)][-1][0][21] > 0


def test_a_race_that_ends_is_a_cut_and_a_game_that_did_not_wait_is_caught_up_with():
    with serving(wait=0.002, ticks=100) as server:
        env = rollick.make("torcs:", port=server.port)
        env.reset()
        env.step([0, 1, 0])
        threading.Event().wait(0.1)
        assert 300 * env.step([0, 1, 0])[0][21] > 3 * 3.6 * 7 * 0.02
        assert any(env.step([0, 0, 0])[3] for _ in range(100))


def test_silence_is_named_within_the_timeout():
    with serving() as server:
        env = rollick.make("torcs:", port=server.port, timeout=2)
        env.reset()
    with pytest.raises(rollick.RunFailed, match=f"127.0.0.1:{server.port} sent no sensors.* 2 s"):
        env.step([0, 1, 0])
    with pytest.raises(rollick.RunFailed, match="started no race.*SCR patch"):
        rollick.make("torcs:", port=server.port, timeout=0.2).reset()


@slow
def test_each_launch_takes_the_next_track():
    game = launcher("torcs", sys.executable, TESTS / "games" / "scr_server.py")
    with rollick.make(f"torcs:{game}", port=3007, tracks="road/a, dirt/b<&") as env:
        for _ in range(3):
            env.reset()
        assert env.step([0, 1, 0])[1] > 0
    assert Path("launches").read_text().split() == ["a", "b<&", "a"]
    Server(3007).socket.close()


def test_a_game_that_cannot_start_is_named():
    with pytest.raises(rollick.Refused, match="There is no TORCS at"):
        rollick.make("torcs:./torcs")
    with pytest.raises(rollick.Refused, match="tracks is for a game that rollick launches"):
        rollick.make("torcs:", tracks="road/forza")
    game = "torcs:" + launcher("torcs", "sh", "-c", "echo no such track; exit 3")
    with pytest.raises(rollick.RunFailed, match="exit code 3. It last printed:\nno such track"):
        rollick.make(game, port=3008).reset()
    with Server(3009).socket, pytest.raises(rollick.Refused, match="Port 3009 is in use"):
        rollick.make(game, port=3009, private_network=False)


OUR_NETWORK = Path("/proc/self/ns/net")
# It reports its car, its network and its interfaces, and then sends the same sensors.
PARKED = f"""
import os, re, socket, sys
car = int(re.findall('name="idx" val="(.)"', open(sys.argv[-1]).read())[-1])
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 3001 + car))
with open("launches", "a") as log:
    print(car, os.readlink("/proc/self/ns/net"), len(socket.if_nameindex()), file=log)
while True:
    message, client = server.recvfrom(1000)
    if message.startswith(b"SCR"):
        server.sendto(b"***identified***", client)
    server.sendto(b"{SENSORS}", client)
"""


def launch_two_games(**options):
    """Open both before either starts. Gives their cars, networks and interfaces."""
    game = "torcs:" + launcher("torcs", sys.executable, "-c", PARKED)
    with rollick.make(game, **options) as first, rollick.make(game, **options) as second:
        for env in (first, second):
            env.reset()
        assert [env.step([0, 1, 0])[1] for env in (first, second)] == approx([8.889421] * 2)
    return zip(*map(str.split, Path("launches").read_text().splitlines()), strict=True)


@pytest.mark.skipif(not launching.has_private_networks(), reason="it needs network namespaces")
def test_a_launched_game_has_a_network_of_its_own_with_only_loopback(capsys):
    cars, networks, interfaces = launch_two_games()
    assert len({*networks, str(OUR_NETWORK.readlink())}) == 3
    assert cars == ("0", "0") and interfaces == ("1", "1")
    assert not capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in reads /proc")
def test_without_namespaces_each_game_takes_a_free_port_and_the_user_is_warned(capsys, monkeypatch):
    monkeypatch.setattr(launching, "has_private_networks", lambda: False)
    cars, networks, _ = launch_two_games()
    assert len(set(cars)) == 2 and set(networks) == {str(OUR_NETWORK.readlink())}
    assert "listens on every interface" in capsys.readouterr().err


@slow
def test_the_real_game_is_driven_round_a_lap():
    """It listens on every interface."""
    game = os.environ.get("TORCS") or pytest.skip("set TORCS to a build with the SCR patch")
    script = f"""
import rollick
with rollick.make("torcs:{game}") as env:
    seen, _ = env.reset()
    for _ in range(6000):
        seen, _, lost, cut, info = env.step([10 * seen[0] - seen[20] / 2, seen[21] < 0.27, 0])
        assert not (lost or cut)
    assert info["lap"] and 60 < info["lap_time"] < 120
"""
    assert isolated(sys.executable, "-c", script).returncode == 0
