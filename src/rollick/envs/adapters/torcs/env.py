"""One car in TORCS, as a Gymnasium environment. A step is one tick of 20 ms."""

import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from rollick.envs.adapters import launching
from rollick.envs.adapters.torcs import race_file
from rollick.envs.adapters.torcs.options import FIRST_PORT, TorcsOptions
from rollick.envs.adapters.torcs.wire import Link
from rollick.errors import Refused, RunFailed
from rollick.tasks import driving
from rollick.tasks.interface import present

# The game waits this many microseconds for each action, which puts the two in lock step.
FLAGS = "-nofuel", "-nodamage", "-nolaptime", "-t", "1000000000"
FOR_LAUNCHING = "tracks", "opponents", "headless", "relaunch_every"
CARS = 10


class Torcs(gymnasium.Env):
    observation_space, action_space = driving.OBSERVATIONS, driving.CONTROLS

    def __init__(self, path: str, options: TorcsOptions) -> None:
        """With a `path`, it launches that game. Without, it joins one that is running."""
        self.metadata, self.options = {"nondeterministic": True}, options
        self.command = launching.executable([Path(path)], "TORCS") if path else None
        _check(options, launches=bool(path))
        self.link = Link(options.host, options.port, options.timeout, self._check_alive)
        self.folder = tempfile.TemporaryDirectory()
        self.game: launching.Game | None = None
        self.launches = self.episodes = 0

    def _check_alive(self) -> None:
        if self.game and (fate := self.game.fate()):
            raise RunFailed(fate)

    def _launch(self, command: str) -> None:
        options, flags = self.options, list[str]()
        if self.game:
            self.game.end()
        if options.headless:
            race, track = Path(self.folder.name, "race.xml"), self.launches % len(options.tracks)
            race_file.write(
                race, options.tracks[track], options.port - FIRST_PORT, options.opponents
            )
            flags = ["-r", str(race)]
        self.game = launching.Game([command, *FLAGS, *flags])
        self.launches += 1

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        # Without graphics the SCR patch crashes at a restart, which it leaves to a menu.
        every = 1 if self.options.headless else self.options.relaunch_every
        due = self.game is None or (every and self.episodes % every == 0)
        if launched := self.command if due else None:
            self._launch(launched)
        sensors = self.link.start(running=not launched)
        # Nothing moves during the countdown.
        while sensors and sensors["curLapTime"] < 0:
            sensors = self.link.drive({"accel": 0})
        if sensors is None:
            raise RunFailed("TORCS ended its race before the start. Give the race more laps.")
        self.sensors, self.ticks = sensors, 0
        self.episodes += 1
        return driving.observation(sensors), {}

    def step(self, action: Any) -> Any:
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
    if options.host != launching.LOOPBACK or not 0 <= options.port - FIRST_PORT < CARS:
        raise Refused(
            f"A launched TORCS listens here, on a port from {FIRST_PORT} to "
            f"{FIRST_PORT + CARS - 1}. Leave out host, and choose one of those."
        )
    if not launching.is_free_for_udp(options.port):
        raise launching.port_in_use(
            options.port, "End that, join it with `torcs:`, or give another: --env-args port=..."
        )
