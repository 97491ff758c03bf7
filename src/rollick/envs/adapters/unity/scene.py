"""A running Unity scene: launching it, greeting it, and trading actions for reports."""

import contextlib
import math
import os
import queue
import struct
import time
from pathlib import Path

from google.protobuf.message import DecodeError

from rollick.envs.adapters import launching
from rollick.envs.adapters.unity import side_channels
from rollick.envs.adapters.unity.dialects import DIALECTS, ActionFor, Api1, Dialect
from rollick.envs.adapters.unity.options import UnityOptions
from rollick.envs.adapters.unity.records import Controls, Entry
from rollick.envs.adapters.unity.schema import Message
from rollick.envs.adapters.unity.server import Server
from rollick.errors import Refused, RunFailed, nearest

EDITOR_PORT, FIRST_PORT = 5004, 5005
GO_ON, CLOSE = 200, 400
SECONDS_TO_QUIT = 3
# Agents that decide at different times have all shown themselves within this many reports.
ROLL_CALL = 32


class Scene:
    def __init__(self, path: str, options: UnityOptions) -> None:
        """With a `path`, it launches that build. Without, it waits for the editor."""
        self.options, self.asking = options, list[Entry]()
        self.statistics: dict[str, side_channels.Statistic] = {}  # that no episode has yet taken
        self.game: launching.GameProcess | None = None
        build = launching.executable(_candidates(Path(path)), "Unity build") if path else None
        port = options.port or (0 if build else EDITOR_PORT)
        port = port if options.worker_id is None else FIRST_PORT + options.worker_id
        self.server = Server(port, (dialect.service for dialect in DIALECTS))
        with contextlib.ExitStack() as undo:
            undo.callback(self.close)
            if build:
                self.game = self._launch(build)
            service, request = self._receive("Press Play in the editor" if not build else None)
            self.dialect: Dialect = next(x for x in DIALECTS if x.service == service)(options)
            self._exchange(welcome=self.dialect.welcome(self._output(request).greeting))
            self.roll = self._call_the_roll()
            self.statistics = {}
            undo.pop_all()

    def _launch(self, build: str) -> launching.GameProcess:
        # Each protocol has its own flag for the port, and a build ignores the other's.
        port = str(self.server.port)
        flags = ["--mlagents-port", port, "--port", port, "-logFile", "-"]
        if self.options.headless is not False:
            flags += ["-nographics", "-batchmode"]
        # Through a proxy, the game would not reach this machine's loopback.
        kept = {
            k: v for k, v in os.environ.items() if k.upper() not in ("HTTP_PROXY", "HTTPS_PROXY")
        }
        return launching.GameProcess([build, *flags], kept)

    def _call_the_roll(self) -> list[Entry]:
        """Give an entry for each of the most agents of a behaviour that are alive at once."""
        alive, most = dict[tuple[str, int], Entry](), dict[str, list[Entry]]()
        for turn in range(ROLL_CALL):
            for entry in self._play(lambda entry: None, reset=turn == 0):
                if entry.ended:
                    alive.pop(entry.key, None)
                else:
                    alive[entry.key] = entry
            for name in self.dialect.controls:
                own = [entry for entry in alive.values() if entry.behaviour == name]
                most[name] = max(most.get(name, []), own, key=len)
        roll = [entry for name in sorted(most) if self.trains(name) for entry in most[name]]
        if not roll and (wanted := self.options.behaviour):
            raise Refused(
                f"No agent has the behaviour {wanted}.{nearest(wanted, most)} The game has: "
                f"{', '.join(most) or 'none'}."
            )
        if not roll:
            raise Refused(
                "No agent of the game asks for decisions. Set its Behavior Type to Default, or in "
                "release 0.4 its brain to External."
            )
        return roll

    def trains(self, behaviour: str) -> bool:
        return self.options.behaviour in (None, behaviour, behaviour.partition("?")[0])

    def controls(self, entry: Entry) -> Controls:
        return self.dialect.controls[entry.behaviour]

    @property
    def has_pictures(self) -> bool:
        return any(part.ndim == 3 for entry in self.roll for part in entry.observations or ())

    def take_statistics(self) -> dict[str, float]:
        """Hand over what the game has reported since the last call. A sum starts again from 0."""
        taken = self.statistics
        sums = (name for name, x in taken.items() if x.method == side_channels.SUM)
        self.statistics = dict.fromkeys(sums, side_channels.Statistic(0, side_channels.SUM))
        return {name: float(value) for name, value in taken.items()}

    def reset(self) -> list[Entry]:
        return self._keep_trained(self._play(lambda entry: None, reset=True))

    def step(self, action_for: ActionFor) -> list[Entry]:
        """Answer each agent that has asked, where None stands still. Ends come before starts."""
        entries = self._play(action_for)
        if self.dialect.needs_reset:
            entries += self._play(action_for, reset=True)
        return self._keep_trained(entries)

    def _keep_trained(self, entries: list[Entry]) -> list[Entry]:
        kept = [entry for entry in entries if self.trains(entry.behaviour)]
        for index, entry in enumerate(kept):
            if math.isnan(entry.reward):
                if not self.options.zero_nan_rewards:
                    raise RunFailed(
                        f"Agent {entry.agent} of {entry.behaviour} was given a NaN reward, as "
                        "Crawler's sometimes are. To count those as 0, add --env-args "
                        "zero_nan_rewards=true."
                    )
                kept[index] = entry._replace(reward=0.0)
        return sorted(kept, key=lambda entry: not entry.ended)

    def _play(self, action_for: ActionFor, reset: bool = False) -> list[Entry]:
        dialect = self.dialect
        reset = reset or dialect.needs_reset
        output = self._exchange(
            order=dialect.reset() if reset else dialect.step(self.asking, action_for)
        )
        try:
            entries = list(dialect.entries(output))
        except (LookupError, OSError, ValueError, struct.error) as error:
            raise RunFailed(
                f"The Unity game sent a report that makes no sense: {error!r}"
            ) from None
        side_channels.add_up(self.statistics, dialect.statistics.items())
        self.asking = [entry for entry in entries if not entry.ended]
        return entries

    def _exchange(self, **contents: object) -> Message:
        message = self.dialect.types.Message(header={"status": GO_ON}, input=contents)
        self.server.answers.put(message.SerializeToString())
        return self._output(self._receive()[1])

    def _output(self, request: bytes) -> Message:
        try:
            message = self.dialect.types.Message.FromString(request)
        except DecodeError:
            raise RunFailed("The Unity game sent a message that is not ML-Agents'.") from None
        if message.header.status != GO_ON:
            raise RunFailed("The Unity game has quit, or was stopped in the editor.")
        return message.output

    def _receive(self, cure: str | None = None) -> tuple[str, bytes]:
        deadline = time.monotonic() + self.options.timeout
        while time.monotonic() < deadline:
            with contextlib.suppress(queue.Empty):
                return self.server.calls.get(timeout=0.1)
            if self.game and (fate := self.game.fate()):
                raise RunFailed(f"The Unity game {fate}")
        raise RunFailed(
            f"The Unity game said nothing on port {self.server.port} for {self.options.timeout:g} "
            f"s. {cure or 'See whether it hangs'}, or wait longer with --env-args timeout=..."
        )

    def close(self) -> None:
        self.server.close(Api1.types.Message(header={"status": CLOSE}).SerializeToString())
        if self.game:
            self.game.end(SECONDS_TO_QUIT)


def _candidates(path: Path) -> list[Path]:
    """A build may be named without its ending, or on macOS by its bundle."""
    named = [path, *(Path(f"{path}{ending}") for ending in (".x86_64", ".x86", ".exe", ".app"))]
    return [*named, *(file for each in named for file in each.glob("Contents/MacOS/*"))]
