"""A stand-in for a warehouse's own software, which asks `rollick serve` what to order each day.

It speaks plain HTTP and imports nothing of rollick. Its stock and its demand are inventory.py's.

    python examples/warehouse.py --episodes 500
"""

import argparse
import contextlib
import json
import statistics
import time
import uuid
from http.client import HTTPConnection
from typing import Any

from inventory import Inventory


def connect(port: int, seconds: int = 60) -> HTTPConnection:
    """Wait for a server that is still starting."""
    server = HTTPConnection("127.0.0.1", port)
    for _ in range(seconds):
        with contextlib.suppress(ConnectionRefusedError):
            server.connect()
            break
        time.sleep(1)
    return server


def post(server: HTTPConnection, route: str, body: dict[str, Any]) -> dict[str, Any]:
    server.request("POST", f"/v2/models/policy/{route}", json.dumps(body).encode())
    answer = json.load(server.getresponse())
    if "error" in answer:
        raise RuntimeError(answer["error"])
    return answer


def run_a_season(server: HTTPConnection, seed: int) -> float:
    """Return what one episode earned, which is minus its costs."""
    stock, total, is_over = Inventory(), 0.0, False
    observation, _ = stock.reset(seed=seed)
    episode = {"sequence_id": uuid.uuid4().hex, "sequence_start": True}
    while not is_over:
        seen = {
            "name": "observation",
            "shape": [4],
            "datatype": "FP32",
            "data": observation.tolist(),
        }
        answer = post(server, "infer", {"inputs": [seen], "parameters": episode})
        (order,) = next(x["data"] for x in answer["outputs"] if x["name"] == "action")
        observation, reward, _, is_over, _ = stock.step(order)
        post(server, "outcome", {"id": answer["id"], "reward": reward, "truncated": is_over})
        total, episode["sequence_start"] = total + reward, False
    return total


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=10_000, help="fixes the demand")
    parser.add_argument("--port", type=int, default=8000)
    given = parser.parse_args()
    connection = connect(given.port)
    seeds = range(given.first_seed, given.first_seed + given.episodes)
    mean = statistics.mean(run_a_season(connection, seed) for seed in seeds)
    print(f"The mean return of {given.episodes} episodes was {mean:,.0f}.")
