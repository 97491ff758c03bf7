"""A stand-in for TORCS's scr_server that serves the Race task over UDP, on loopback.

As a program it takes the game's own flags, and finds its car's port in the race file.
"""

import contextlib
import random
import socket
import sys
from pathlib import Path
from xml.etree import ElementTree

import jax
import numpy as np

from rollick.envs.adapters.torcs.wire import GROUP
from rollick.maths.keys import key_from
from rollick.tasks import driving, race

reset, tick, sensors = jax.jit(race.Race().reset), jax.jit(race.tick), jax.jit(race.sensors)
COUNTDOWN = 3


class Server:
    def __init__(self, port=0, wait=10.0, loss=0.0, ticks=None):
        """`loss` is the share of datagrams lost or garbled, and `ticks` ends a race."""
        self.wait, self.loss, self.ticks, self.random = wait, loss, ticks, random.Random(0)
        self.races = self.lost = 0
        # Like the real game, it finishes loading before it listens.
        sensors(tick(reset(key_from(np.uint32([0, 99])))[0], np.zeros(3, np.float32)))
        self.open(port)
        self.port = self.socket.getsockname()[1]

    def open(self, port):
        self.socket = socket.socket(type=socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.1", port))

    def is_lost(self):
        lost = self.random.random() < self.loss
        self.lost += lost
        return lost

    def send(self, text):
        if self.is_lost():
            text = self.random.choice(
                [None, text[:9], text.replace("(rpm ", "(rpm nan ")[1:], "\xff"]
            )
        if text:
            self.socket.sendto(text.encode("latin-1") + b"\0", self.client)

    def receive(self, wait):
        self.socket.settimeout(wait)
        while True:
            message, address = self.socket.recvfrom(1000)
            if message == b"stop":
                self.socket.close()
                sys.exit()
            if not self.is_lost():
                return message.decode(), address

    def run(self):
        while True:
            message = ""
            while not message.startswith("SCR"):
                message, self.client = self.receive(None)
            assert tuple(map(float, dict(GROUP.findall(message))["init"].split())) == driving.RAYS
            self.races += 1
            self.send("***identified***")
            self.send(self.race())
            self.socket.close()
            self.open(self.port)

    def race(self):
        car, controls = reset(key_from(np.uint32([self.races, 99])))[0], {}
        for count in range(-COUNTDOWN, self.ticks or 10**9):
            sensed = jax.device_get(sensors(car)) | ({"curLapTime": count} if count < 0 else {})
            groups = (
                f"({k} {' '.join(f'{x:.7g}' for x in np.ravel(v))})" for k, v in sensed.items()
            )
            self.send("".join(groups) + "(unheard 1 2)")
            with contextlib.suppress(TimeoutError):
                controls = dict(GROUP.findall(self.receive(self.wait)[0]))
            if controls.get("meta") == "1":
                return "***restart***"
            if count >= 0:
                car = tick(
                    car, np.float32([controls.get(x, 0) for x in ("steer", "accel", "brake")])
                )
        return "***shutdown***"


if __name__ == "__main__":
    file = ElementTree.parse(sys.argv[sys.argv.index("-r") + 1])
    with Path("launches").open("a") as log:
        print(file.find("*[@name='Tracks']/*/*[@name='name']").get("val"), file=log)
    Server(3001 + int(file.findall(".//*[@name='idx']")[-1].get("val"))).run()
