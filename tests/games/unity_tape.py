"""Play back what the stand-in game said to the makers' client: unity_tape.py TAPE FAULT FLAGS...

It exits with an error if it is sent other actions than that client sent, once they are not zeros.
"""

import gzip
import os
import sys
import time
from pathlib import Path

import grpc

from rollick.envs.adapters.unity.dialects import Api1, Api4

tape, fault = sys.argv[1:3]
lines = gzip.decompress(Path(tape).read_bytes()).decode().splitlines()
dialect = Api4 if "api-4" in tape else Api1
calls = [
    [dialect.types.Message.FromString(bytes.fromhex(x)) for x in line.split()] for line in lines
]
channel = grpc.insecure_channel("localhost:" + sys.argv[sys.argv.index("--port") + 1])
method = channel.unary_unary(f"/communicator_objects.{dialect.service}/Exchange")
Path("game.pid").write_text(str(os.getpid()))
with Path("launches").open("a") as log:
    print("blind" if "-nographics" in sys.argv else "drawn", file=log)
place = resets = 0
while True:
    request, expected = calls[place]
    if fault == "version":
        request.output.greeting.version = "2.0.0"
    if (resets, place) == (2, 12):
        if fault == "die":
            sys.exit("the physics blew up")
        if fault == "nan":
            request.output.report.behaviours[0].agents.each[0].reward = float("nan")
        time.sleep(600 * (fault == "hang"))
    answer = dialect.types.Message.FromString(method(request.SerializeToString()))
    if answer.header.status != 200:
        break
    if not place:
        Path("game.seed").write_text(str(answer.input.welcome.seed))
    order = answer.input.order
    if fault == "strict" and resets == 2 and place < len(calls) - 1:
        assert order.behaviours == expected.input.order.behaviours, (order, expected)
    place, resets = (2, resets + 1) if order.command == 1 else (place + 1, resets)
