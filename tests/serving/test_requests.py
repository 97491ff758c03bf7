"""What a server takes, what it refuses, and whom it answers."""

import gzip
import json
import socket
from pathlib import Path

import numpy as np
import pytest
from servers import MODEL, as_tensors, serving

import rollick
from rollick.cli import main

STORED = Path(__file__).parents[1] / "fixtures" / "format-1"
SEEN = np.float32([0.1, -0.2, 0.05, 0.3])
GOOD = {"inputs": as_tensors({"observation": SEEN})}
TOKEN = "a-token-that-is-long-enough"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    log = tmp_path_factory.mktemp("decisions")
    with serving(STORED / "ppo", "--log", log, "--max-bytes", 50_000) as client:
        yield client


def test_the_metadata_routes_describe_the_one_model(client):
    status, model = client.send(MODEL)
    assert (status, model["name"]) == (200, "policy")
    assert model["inputs"] == [{"name": "observation", "datatype": "FP32", "shape": [-1, 4]}]
    assert model["outputs"] == [
        {"name": "action", "datatype": "INT64", "shape": [-1]},
        {"name": "probability", "datatype": "FP64", "shape": [-1]},
    ]
    (version,) = model["versions"]
    assert client.send(f"{MODEL}/versions/{version}/ready")[1] == {"name": "policy", "ready": True}
    assert client.send("/v2")[1]["version"] == rollick.__version__
    assert client.send("/v2/health/live")[1]["live"]
    for path in ("/v2/models/other", f"{MODEL}/versions/1", "/", f"{MODEL}/infer"):
        status, answer = client.send(path)
        assert (status, list(answer)) == (404, ["error"])


def test_a_batch_gets_the_policys_own_actions_and_an_id_for_each_row(client):
    seen = np.random.default_rng(0).normal(size=(20, 4))
    tensor = {"name": "observation", "shape": [20, 4], "datatype": "FP64", "data": seen.tolist()}
    _, answer = client.send(f"{MODEL}/infer", {"id": "many", "inputs": [tensor]})
    policy = rollick.load(STORED / "ppo")
    actions, probabilities = (output["data"] for output in answer["outputs"])
    assert actions == [policy(row) for row in seen] and len(set(actions)) == 2
    assert (answer["id"], probabilities) == ("many", [1] * 20)
    client.outcome("many.19", 1)


def test_binary_tensors_follow_the_json_and_may_be_compressed(client):
    tensor = {"name": "observation", "shape": [1, 4], "datatype": "FP32"}
    request = {"inputs": [tensor | {"parameters": {"binary_data_size": 16}}]}
    text = json.dumps(request | {"parameters": {"binary_data_output": True}}).encode()
    headers = {"Inference-Header-Content-Length": len(text), "Content-Encoding": "gzip"}
    client.connection.request("POST", f"{MODEL}/infer", gzip.compress(text + SEEN.data), headers)
    answer = client.connection.getresponse()
    body, length = answer.read(), int(answer.headers["Inference-Header-Content-Length"])
    sizes = [x["parameters"]["binary_data_size"] for x in json.loads(body[:length])["outputs"]]
    assert sizes == [8, 8]
    assert body[length:] == client.infer(SEEN)["action"].tobytes() + np.float64(1).tobytes()


def test_tritons_own_client_works(client):
    triton = pytest.importorskip("tritonclient.http")
    with triton.InferenceServerClient(f"127.0.0.1:{client.port}") as own:
        assert own.is_server_live() and own.is_server_ready() and own.is_model_ready("policy")
        assert own.get_server_metadata()["name"] == "rollick"
        (version,) = own.get_model_metadata("policy")["versions"]
        own.load_model("policy")
        given, expected = triton.InferInput("observation", [1, 4], "FP32"), client.infer(SEEN)
        for is_binary, compression in [(True, None), (False, "gzip"), (True, "deflate")]:
            given.set_data_from_numpy(SEEN[None], is_binary)
            asked = None if is_binary else [triton.InferRequestedOutput("action", False)]
            name = f"triton-{compression}"
            options = {"request_compression_algorithm": compression, "sequence_start": True}
            answer = own.infer("policy", [given], version, asked, name, 7, **options)
            assert answer.as_numpy("action").tolist() == [expected["action"]]
            assert answer.as_numpy("probability") == ([1] if is_binary else None)
            client.outcome(answer.get_response()["id"], 1)
        given = triton.InferInput("obs", [1, 4], "FP32").set_data_from_numpy(SEEN[None])
        with pytest.raises(triton.InferenceServerException, match="no input obs"):
            own.infer("policy", [given])


def with_tensor(**changes):
    return {"inputs": [GOOD["inputs"][0] | changes]}


BAD_INFERENCES = [
    (b"", 400, "not JSON"),
    (b"[1]", 400, "must be a JSON object"),
    (b"[" * 40_000, 400, "not JSON"),
    (json.dumps(with_tensor(data=[np.nan] * 4)).encode(), 400, "has no NaN"),
    (b" " * 50_001, 413, "limit of 50,000 bytes"),
    (iter([b" " * 30_000] * 2), 413, "limit of 50,000 bytes"),
    ({}, 400, "inputs: observation"),
    ({"inputs": [3]}, 400, "must be an object"),
    ({"inputs": GOOD["inputs"] * 2}, 400, "given twice"),
    (with_tensor(name="observations"), 400, "Did you mean observation?"),
    (with_tensor(name="state"), 400, "Give a sequence_id"),
    (with_tensor(datatype="BYTES"), 400, "one of BOOL"),
    (with_tensor(shape=[-1, 4]), 400, "needs a shape"),
    (with_tensor(shape=[10**9, 10**9]), 400, "so its data must be"),
    (with_tensor(shape=[1, 3], data=[1, 2, 3]), 400, "its space says (4,)"),
    (with_tensor(shape=[0, 4], data=[]), 400, "from 1 to 256 rows"),
    (with_tensor(shape=[257, 4], data=[0] * 1028), 400, "from 1 to 256 rows"),
    (with_tensor(data=[1, 2, 3, "four"]), 400, "must be 4 numbers"),
    (with_tensor(data=[1, 2, 3, None]), 400, "holds NaN"),
    (with_tensor(data=[1, 2, 3, 1e300]), 400, "infinity as a float32"),
    (with_tensor(parameters={"binary_data_size": 16}), 400, "must be 4 numbers"),
    ({"inputs": as_tensors({"observation": SEEN, "action_mask": [0, 0]})}, 400, "allows no move"),
    (GOOD | {"id": "x" * 257}, 400, "the limit is 256"),
    (GOOD | {"parameters": {"sequence_start": "yes"}}, 400, "must be true or false"),
    (GOOD | {"outputs": [{"name": "value"}]}, 400, "no output value"),
]
BAD_OUTCOMES = [
    ({"reward": 1}, 400, "needs the id"),
    ({"id": "nobody's", "reward": 1}, 404, "No decision here"),
    ({"id": "known"}, 400, "a finite number"),
    ({"id": "known", "reward": "1"}, 400, "a finite number"),
    ({"id": "known", "reward": {"me": 1}}, 400, "one number"),
    ({"id": "known", "reward": 1, "terminate": True}, 400, "Did you mean terminated?"),
    ({"id": "known", "reward": 1, "action": 2}, 400, "not a member"),
    ({"id": "known", "reward": 1, "action": 0.5}, 400, "not a member"),
]


def test_a_bad_request_is_refused_with_its_reason_and_the_next_is_answered(client):
    client.infer(SEEN, "known")
    for route, cases in {"infer": BAD_INFERENCES, "outcome": BAD_OUTCOMES}.items():
        for body, status, reason in cases:
            got, answer = client.send(f"{MODEL}/{route}", body)
            assert got == status and reason in answer["error"], (reason, answer)
    packed = gzip.compress(b" " * 10**7)
    assert client.send(f"{MODEL}/infer", packed, {"Content-Encoding": "gzip"})[0] == 413
    assert client.send(f"{MODEL}/infer", GOOD)[0] == 200


def test_a_size_is_refused_before_the_rest_has_come(client):
    start = f"POST {MODEL}/infer HTTP/1.1\r\nHost: localhost\r\n"
    heads = {"413": f"Content-Length: {10**12}\r\n\r\n", "400": "Cookie: " + "x" * 66_000}
    for status, rest in heads.items():
        with socket.create_connection(("127.0.0.1", client.port), 60) as connection:
            connection.sendall((start + rest).encode())
            assert connection.recv(1000).startswith(f"HTTP/1.1 {status}".encode())


def test_a_request_that_stalls_is_refused(client, monkeypatch):
    monkeypatch.setattr("rollick.serving.guard.REQUEST_SECONDS", 0.01)
    start = f"POST {MODEL}/infer HTTP/1.1\r\nHost: localhost\r\n"
    for rest in ("", "Content-Length: 10\r\n\r\n{"):
        with socket.create_connection(("127.0.0.1", client.port), 60) as connection:
            connection.sendall((start + rest).encode())
            assert connection.recv(1000).endswith(b"seconds to come.")


def test_a_client_that_offers_http2_is_answered_in_http1(client):
    offer = {
        "Connection": "Upgrade, HTTP2-Settings",
        "HTTP2-Settings": "AAEAAEAA",
        "Upgrade": "h2c",
    }
    assert client.send(f"{MODEL}/infer", GOOD, offer)[0] == 200


def test_a_web_page_is_not_answered(client):
    for headers in ({"Origin": "https://shop.example"}, {"Host": "localhost.shop.example:8000"}):
        assert client.send(f"{MODEL}/infer", GOOD, headers)[0] == 403
    assert client.send(f"{MODEL}/infer", GOOD, {"Host": "localhost:8000"})[0] == 200


def test_another_address_needs_a_token(monkeypatch, capsys):
    monkeypatch.setattr(socket, "socket", None)
    for host in ("0.0.0.0", "::"):
        assert main(["serve", str(STORED / "ppo"), "--host", host]) == 2
        assert "so it needs a token" in capsys.readouterr().err
    monkeypatch.setenv("ROLLICK_TOKEN", "hunter2")
    assert main(["serve", str(STORED / "ppo"), "--host", "0.0.0.0"]) == 2
    assert "16 or more" in (error := capsys.readouterr().err) and "hunter2" not in error


def test_a_token_is_asked_for_and_never_written_down(monkeypatch, capfd):
    monkeypatch.setenv("ROLLICK_TOKEN", TOKEN)
    with serving(STORED / "ppo", "--log", "log") as client:
        for given in ({}, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": TOKEN}):
            for path, body in ((f"{MODEL}/infer", GOOD), (MODEL, None)):
                status, answer = client.send(path, body, given)
                assert status == 401 and TOKEN not in str(answer)
        headers = {"Authorization": f"Bearer {TOKEN}", "Host": "policy.shop.example"}
        assert client.send(f"{MODEL}/infer", GOOD, headers)[0] == 200
        assert client.send("/v2/health/ready")[0] == 200
    written = [path.read_text() for path in Path("log").iterdir()]
    assert '"observation"' in "".join(written)
    assert TOKEN not in "".join([*written, *capfd.readouterr()])


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("", "Give a run to serve"),
        ("--shadow random", "the spaces that it acts in"),
        ("nowhere", "There is no nowhere"),
        ("PPO --explore 2", "at most 1"),
        ("PPO --host shop.example", "takes an address"),
        ("PPO --shadow PPO", "takes a rule"),
        ("PPO --env Pendulum-v1", "give the policy's own"),
        ("PPO --steps 5", "is for --learn"),
        ("PPO --learn --explore 0.1", "explores by itself"),
        ("new --learn", "needs its spaces"),
        ("PPO --log file", "Give another --log"),
        ("PPO --port TAKEN", "Give another --port"),
    ],
)
def test_a_server_that_cannot_start_says_why(words, reason, client, capsys):
    Path("file").touch()
    words = words.replace("TAKEN", str(client.port)).split()
    words = [str(STORED / "ppo") if word == "PPO" else word for word in words]
    assert main(["serve", "--port", "0", *words]) == 2
    assert reason in capsys.readouterr().err
