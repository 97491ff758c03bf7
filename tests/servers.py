"""A server on a thread or in a process of its own, and a client that speaks plain JSON to it."""

import contextlib
import http.client
import json
import subprocess
import threading
from unittest import mock

import numpy as np
import uvicorn
from helpers import COMMAND

from rollick.cli import main

MODEL = "/v2/models/policy"


class Client:
    def __init__(self, port):
        self.port, self.connection = (
            port,
            http.client.HTTPConnection("127.0.0.1", port, timeout=120),
        )

    def send(self, path, body=None, headers=None):
        """Return the status and the answer. A body is JSON, or bytes as they are."""
        content = json.dumps(body) if isinstance(body, dict) else body
        self.connection.request("GET" if body is None else "POST", path, content, headers or {})
        answer = self.connection.getresponse()
        return answer.status, json.loads(answer.read())

    def try_infer(self, inputs, name=None, **parameters):
        """The inputs are one row each, by name, or just the observation."""
        inputs = inputs if isinstance(inputs, dict) else {"observation": inputs}
        request = {"id": name, "inputs": as_tensors(inputs), "parameters": parameters}
        return self.send(f"{MODEL}/infer", request)

    def infer(self, inputs, name=None, **parameters):
        """Return the first row of each output, with the answer's id and version."""
        status, answer = self.try_infer(inputs, name, **parameters)
        assert status == 200, answer
        rows = {x["name"]: np.reshape(x["data"], x["shape"])[0] for x in answer["outputs"]}
        return rows | {"id": answer["id"], "version": answer["model_version"]}

    def outcome(self, name, reward, **others):
        status, answer = self.send(f"{MODEL}/outcome", {"id": name, "reward": reward, **others})
        assert status == 200, answer


def as_tensors(rows):
    return [
        {"name": name, "shape": [1, *np.shape(x)], "datatype": "FP32", "data": np.ravel(x).tolist()}
        for name, x in rows.items()
    ]


@contextlib.contextmanager
def serving(*words):
    """Run the command here, so that it shares compiled code, with its server on another thread."""
    run, resume, found = uvicorn.Server.run, threading.Event(), {}

    def run_and_tell(server, sockets):
        found.update(server=server, port=sockets[0].getsockname()[1])
        resume.set()
        run(server, sockets)

    def command():
        try:
            found["status"] = main(["serve", *map(str, words), "--port", "0"])
        finally:
            resume.set()

    with mock.patch.object(uvicorn.Server, "run", run_and_tell):
        (thread := threading.Thread(target=command)).start()
        resume.wait()
    assert "port" in found, found
    try:
        with contextlib.closing((client := Client(found["port"])).connection):
            yield client
    finally:
        found["server"].should_exit = True
        thread.join()
    assert found["status"] == 0


@contextlib.contextmanager
def serving_apart(*words):
    """Give a process that runs the command, and its client."""
    words = [*COMMAND, "serve", *map(str, words), "--port", "0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stdout if MODEL in line)
            client = Client(int(line.rpartition(":")[2].partition("/")[0]))
            with contextlib.closing(client.connection):
                yield process, client
        finally:
            process.kill()
