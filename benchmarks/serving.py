"""How quickly `rollick serve` answers, whether its memory grows, and what a kill loses.

python benchmarks serving call      # one call of the policy in Python, with no server
python benchmarks serving rate      # the most requests a second, and the latency at 2,000
python benchmarks serving memory    # resident memory over a million requests
python benchmarks serving kills     # kill -9 twenty times, and look for every acknowledged row

The policy has two layers of 64, and the server explores and logs. It needs Linux, where the server
is given the last core and the client the first.
"""

import argparse
import collections
import contextlib
import itertools
import json
import math
import os
import random
import re
import select
import socket
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import psutil
from scoring import RESULTS, Row, provenance, record, recorded
from tabulating import markdown, shown

import rollick

CONNECTIONS, RATE, KILLS = 8, 2000, 20
LENGTH = re.compile(rb"content-length: (\d+)")
TENSOR = '{"name":"observation","shape":[1,3],"datatype":"FP32","data":[%.4f,%.4f,0.5]}'


def post(route: str, body: str) -> bytes:
    head = f"POST /v2/models/policy/{route} HTTP/1.1\r\nHost: localhost\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def decision(number: int) -> bytes:
    """Each has an id of its own, and is in an episode that never ends."""
    inputs = TENSOR % (math.cos(number), math.sin(number))
    episode = f'"parameters":{{"sequence_id":{number // 100}}}'
    return post("infer", f'{{"id":"{number}",{episode},"inputs":[{inputs}]}}')


def outcome(number: int) -> bytes:
    return post("outcome", f'{{"id":"{number}","reward":{number}}}')


class Connection:
    """This client is bare, so that it takes little from the server and adds little to a timing."""

    def __init__(self, port: int) -> None:
        self.socket, self.unread = socket.create_connection(("127.0.0.1", port)), b""
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.fileno, self.close = self.socket.fileno, self.socket.close

    def receive(self) -> None:
        while True:
            head, gap, rest = self.unread.partition(b"\r\n\r\n")
            if gap and len(rest) >= (length := int(LENGTH.findall(head)[0])):
                assert head.startswith(b"HTTP/1.1 200"), self.unread
                self.unread = rest[length:]
                return
            if not (more := self.socket.recv(4096)):
                raise ConnectionResetError
            self.unread += more

    def send_all(self, requests: list[bytes]) -> None:
        """Send them without waiting, and then wait for every answer."""
        self.socket.sendall(b"".join(requests))
        for _ in requests:
            self.receive()


@contextlib.contextmanager
def serving(run: Path, core: int) -> Iterator[tuple[subprocess.Popen[str], int]]:
    """Give a server that explores and logs, and its port."""
    words = ["taskset", "-c", str(core), sys.executable, "-m", "rollick", "serve", str(run)]
    words += ["--port", "0", "--log", str(run / "decisions"), "--explore", "0.1"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server, int(re.findall(r":(\d+)/v2", server.stdout.readline())[0])
        finally:
            server.kill()


def offer(port: int, numbers: Iterator[int], rate: float, seconds: float) -> Row:
    """Send requests on a timetable, each on a connection that has no other in flight.

    A latency counts from when its request was due, so a server that stalls cannot hide that.
    """
    with contextlib.ExitStack() as opened:
        idle = collections.deque(
            opened.enter_context(contextlib.closing(Connection(port))) for _ in range(CONNECTIONS)
        )
        due_at: dict[Connection, float] = {}
        latencies, sent, start = [], 0, time.perf_counter()
        while (now := time.perf_counter()) < start + seconds or due_at:
            while idle and (due := start + sent / rate) <= now < start + seconds:
                due_at[connection := idle.popleft()], sent = due, sent + 1
                connection.socket.sendall(decision(next(numbers)))
            wait = max(start + sent / rate - now, 0) if idle and now < start + seconds else 1
            for connection in select.select(list(due_at), [], [], wait)[0]:
                connection.receive()
                latencies.append(time.perf_counter() - due_at.pop(connection))
                idle.append(connection)
    milliseconds = 1000 * np.percentile(latencies, [50, 99, 100])
    return {"rate": round(sent / (now - start)), "milliseconds": milliseconds.round(2).tolist()}


def measure_call(run: Path, given: argparse.Namespace) -> Row:
    policy, seen = rollick.load(run), np.zeros((100, 3), np.float32)
    seconds = timeit.repeat("policy(row)", number=2000, globals={"policy": policy, "row": seen[0]})
    start = time.perf_counter()
    for size in range(2, 101):
        policy(seen[:size])
    return {
        "microseconds": round(float(np.median(seconds)) / 2000 * 1e6, 1),
        "every_size_ms": round(1000 * (time.perf_counter() - start)),
    }


def measure_rate(run: Path, given: argparse.Namespace) -> Row:
    with serving(run, given.server_core) as (server, port):
        numbers, process = itertools.count(), psutil.Process(server.pid)
        offer(port, numbers, RATE, 1)
        most = offer(port, numbers, math.inf, given.seconds / 4)["rate"]
        before = sum(process.cpu_times()[:2])
        steady = offer(port, numbers, RATE, given.seconds)
        busy = (sum(process.cpu_times()[:2]) - before) / given.seconds
    return steady | {"most": most, "seconds": given.seconds, "busy": round(busy, 2)}


def measure_memory(run: Path, given: argparse.Namespace) -> Row:
    """One request in five is an outcome, so most decisions never have one."""
    megabytes, blocks = [], given.requests // 100
    with (
        serving(run, given.server_core) as (server, port),
        contextlib.closing(Connection(port)) as connection,
    ):
        for block in range(blocks):
            numbers = range(80 * block, 80 * (block + 1))
            connection.send_all([*map(decision, numbers), *map(outcome, numbers[::4])])
            if (block + 1) % (blocks // 10) == 0:
                megabytes.append(round(psutil.Process(server.pid).memory_info().rss / 1e6, 1))
    return {"requests": 100 * blocks, "megabytes": megabytes}


def measure_kills(run: Path, given: argparse.Namespace) -> Row:
    """Each kill comes at a random moment of steady traffic."""
    acknowledged, numbers, moments = set(), itertools.count(), random.Random(0)
    for _ in range(KILLS):
        with (
            serving(run, given.server_core) as (server, port),
            contextlib.closing(Connection(port)) as connection,
            contextlib.suppress(ConnectionError),
        ):
            threading.Timer(moments.uniform(0.2, 1.2), server.kill).start()
            for number in numbers:
                for field, request in (("id", decision), ("outcome", outcome)):
                    connection.send_all([request(number)])
                    acknowledged.add((field, str(number)))
    lost = acknowledged - set(read_ids((run / "decisions").glob("*.jsonl")))
    return {"kills": KILLS, "acknowledged": len(acknowledged), "lost": len(lost)}


def read_ids(files: Iterable[Path]) -> Iterator[tuple[str, str]]:
    """Yield the first field of each whole line."""
    for file in files:
        for line in file.read_text().split("\n")[:-1]:
            yield next(iter(json.loads(line).items()))


def describe(row: Row) -> list[tuple[str, str, str]]:
    """Return each figure's name, its value and its aim."""
    if row["what"] == "call":
        return [
            ("one call in Python", f"{row['microseconds']} microseconds", "under 20"),
            (
                "a first call with each batch size from 2 to 100",
                f"{row['every_size_ms']} ms in all",
                "",
            ),
        ]
    if row["what"] == "rate":
        median, usual, longest = row["milliseconds"]
        latency = f"median {median} ms, 99% under {usual} ms, longest {longest} ms"
        steady = f"{row['rate']:,} a second for {row['seconds']:g} s; {latency}"
        return [
            (f"most requests a second, {row['client']}", shown(row["most"]), f"{RATE:,}"),
            (f"offered {RATE:,} a second, {row['client']}", steady, "99% under 5 ms"),
        ]
    if row["what"] == "memory":
        first, *_, last = row["megabytes"]
        name = f"memory after {row['requests'] // 10:,} requests, and after {row['requests']:,}"
        return [(name, f"{first:.0f} MB, and {last:.0f} MB", "flat")]
    lost = f"{row['lost']:,} of {row['acknowledged']:,}"
    return [(f"acknowledged rows lost in {row['kills']} kills", lost, "0")]


def table(rows: list[Row]) -> str:
    rows = sorted(rows, key=lambda row: list(MEASURES).index(row["what"]))
    lines = (list(figure) for row in rows for figure in describe(row))
    return markdown(["figure", "measured", "aim"], lines)


MEASURES = {
    "call": measure_call,
    "rate": measure_rate,
    "memory": measure_memory,
    "kills": measure_kills,
}


def main() -> None:
    parser, cores = argparse.ArgumentParser(description=__doc__), sorted(os.sched_getaffinity(0))
    parser.add_argument("what", nargs="+", choices=MEASURES)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--requests", type=int, default=10**6)
    parser.add_argument("--server-core", type=int, default=cores[-1])
    parser.add_argument("--client-core", type=int, default=cores[0])
    parser.add_argument("--busy", action="store_true", help="Other work is on the client's core.")
    parser.add_argument("--results", type=Path, default=RESULTS / "serving.jsonl")
    given, origin = parser.parse_args(), provenance()
    own = "a busy core" if given.busy else "its own core"
    place = "the server's core" if given.client_core == given.server_core else own
    for what in given.what:
        with tempfile.TemporaryDirectory() as scratch:
            # The weights' values change no figure, so the run is as short as can be.
            settings = {"hidden": (64, 64), "steps": 1, "eval_every": 0, "quiet": True}
            run = rollick.train("ppo", "Pendulum-v1", out=Path(scratch, "run"), **settings).path
            row = {"what": what} | ({"client": f"client on {place}"} if what == "rate" else {})
            os.sched_setaffinity(0, {given.server_core if what == "call" else given.client_core})
            row |= MEASURES[what](run, given) | origin
        record(given.results, row, "what", "client")
        print(row, flush=True)
    print(table(recorded(given.results)))


if __name__ == "__main__":
    main()
