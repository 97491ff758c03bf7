"""One car in TORCS, as a Gymnasium environment. A step is one tick of 20 ms."""

import os
import socket
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

from rollick.envs.adapters import launching
from rollick.envs.adapters.torcs import race_file
from rollick.envs.adapters.torcs.options import FIRST_PORT, TorcsOptions
from rollick.envs.adapters.torcs.wire import Link
from rollick.envs.protocols import ResetAnswer, StepAnswer
from rollick.errors import Refused, RunFailed, warn
from rollick.tasks import driving
from rollick.tasks.interface import present

# The game waits this many microseconds for each action, which puts the two in lock step.
FLAGS = "-nofuel", "-nodamage", "-nolaptime", "-t", "1000000000"
FOR_LAUNCHING = "tracks", "opponents", "headless", "private_network", "relaunch_every"
PORTS = range(FIRST_PORT, FIRST_PORT + 10)  # one for each of scr_server's cars


class Torcs(gymnasium.Env):
    observation_space, action_space = driving.OBSERVATIONS, driving.CONTROLS

    def __init__(self, path: str, options: TorcsOptions) -> None:
        """With a `path`, it launches that game. Without, it joins one that is running."""
        self.metadata, self.options = {"nondeterministic": True}, options
        self.command = launching.executable([Path(path)], "TORCS") if path else None
        _check(options, launches=bool(path))
        self.port = options.port or FIRST_PORT
        self.is_private = bool(path) and _choose_private_network(options)
        self.claim: socket.socket | None = None
        if path and not self.is_private:
            self.claim = _claim_port(options)
            self.port = self.claim.getsockname()[1]
        self.link = self._connect()
        self.folder = tempfile.TemporaryDirectory()
        self.game: launching.GameProcess | None = None
        self.launches = self.episodes = 0

    def _connect(self, udp_socket: socket.socket | None = None) -> Link:
        options = self.options
        return Link(options.host, self.port, options.timeout, self._check_alive, udp_socket)

    def _check_alive(self) -> None:
        if self.game and (fate := self.game.fate()):
            raise RunFailed(fate)

    def _launch(self, command: str) -> None:
        options, flags = self.options, list[str]()
        if self.game:
            self.game.end()
        if options.headless:
            race, track = Path(self.folder.name, "race.xml"), self.launches % len(options.tracks)
            race_file.write(race, options.tracks[track], self.port - FIRST_PORT, options.opponents)
            flags = ["-r", str(race)]
        self.game = launching.GameProcess(
            [command, *FLAGS, *flags], private_network=self.is_private
        )
        self.link.socket.close()
        self.link = self._connect(self.game.udp_socket)
        self.launches += 1

    def reset(self, *, seed: int | None = None, options: object = None) -> ResetAnswer:
        # Without graphics the SCR patch crashes at a restart, which it leaves to a menu.
        every = 1 if self.options.headless else self.options.relaunch_every
        due = self.game is None or (every and self.episodes % every == 0)
        if launched := self.command if due else None:
            self._launch(launched)
        try:
            sensors = self.link.start(running=not launched)
        except RunFailed as error:
            if not self.is_private:
                raise
            raise RunFailed(
                f"{error}\nIt had a network of its own. If it needs this machine's, as a script "
                "that starts a container does, add --env-args private_network=false."
            ) from None
        # Nothing moves during the countdown.
        while sensors and sensors["curLapTime"] < 0:
            sensors = self.link.drive({"accel": 0})
        if sensors is None:
            raise RunFailed("TORCS ended its race before the start. Give the race more laps.")
        self.sensors, self.ticks = sensors, 0
        self.episodes += 1
        return driving.observation(sensors), {}

    def step(self, action: np.ndarray) -> StepAnswer:
        steer, accel, brake = np.clip(action, driving.CONTROLS.low, driving.CONTROLS.high).tolist()
        before, gear = self.sensors, driving.gear(self.sensors["speedX"])
        sensors = self.link.drive({"steer": steer, "accel": accel, "brake": brake, "gear": gear})
        self.sensors, self.ticks = sensors or before, self.ticks + 1
        damaged = self.sensors["damage"] > before["damage"]
        reward, lost, stalled = driving.outcome(self.sensors, damaged, self.ticks)
        info = {name: value.item() for name, value in driving.standing(self.sensors).items()}
        cut = bool(stalled) or sensors is None
        return driving.observation(self.sensors), float(reward), bool(lost), cut, present(info)

    def close(self) -> None:
        if self.game:
            self.game.end()
        if self.claim:
            self.claim.close()
        self.link.socket.close()
        self.folder.cleanup()


def _check(options: TorcsOptions, launches: bool) -> None:
    given = options.changed(FOR_LAUNCHING)
    if not launches:
        if given:
            raise Refused(f"{given[0]} is for a game that rollick launches. Name it: torcs:PATH.")
        return
    if not options.headless and {"tracks", "opponents"} & {*given}:
        raise Refused("With graphics, the race is chosen in the game's menu. Leave out headless.")
    if options.host != launching.LOOPBACK or (options.port or FIRST_PORT) not in PORTS:
        raise Refused(
            f"A launched TORCS listens here, on a port from {PORTS[0]} to {PORTS[-1]}. Leave out "
            "host, and choose one of those."
        )


def _choose_private_network(options: TorcsOptions) -> bool:
    """Return True if the game can have a network to itself, and otherwise warn."""
    # A display that is named with a host, as ssh's is, would be out of the game's reach.
    has_remote_display = not options.headless and os.environ.get("DISPLAY", "").find(":") > 0
    if options.private_network and not has_remote_display and launching.has_private_networks():
        return True
    warn(
        "TORCS is launched outside a network namespace. It listens on every interface, and takes "
        f"the car's controls from any sender. Block UDP ports {PORTS[0]} to {PORTS[-1]} in the "
        "firewall."
    )
    return False


def _claim_port(options: TorcsOptions) -> socket.socket:
    # With graphics the car is chosen in the game's menu, so rollick cannot choose another.
    ports = PORTS if options.headless and not options.port else [options.port or FIRST_PORT]
    for port in ports:
        if claim := launching.reserve_for_udp(port):
            return claim
    if len(ports) > 1:
        raise Refused(
            f"TORCS's ports, {ports[0]} to {ports[-1]}, are all in use. Run at most {len(ports)} "
            "games at once."
        )
    raise launching.port_in_use(
        ports[0], "End that, join it with `torcs:`, or give another: --env-args port=..."
    )
