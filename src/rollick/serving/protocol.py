"""The bodies of the Open Inference Protocol, with Triton's binary tensors and sequences."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
import orjson

from rollick.errors import Refused, nearest

MODEL = "policy"
LONGEST_NAME = 256  # characters, of a decision or an episode
MOST_AXES = 16
DATATYPES = {"BOOL": np.dtype(bool)} | {
    f"{name}{bits}": np.dtype(f"<{kind}{bits // 8}")
    for name, kind, sizes in [
        ("UINT", "u", (8, 16, 32, 64)),
        ("INT", "i", (8, 16, 32, 64)),
        ("FP", "f", (16, 32, 64)),
    ]
    for bits in sizes
}
DATATYPE_NAMES = {dtype: name for name, dtype in DATATYPES.items()}
JSON_NAMES = {str: "text", list: "a list", dict: "an object", bool: "true or false", int: "a count"}
OUTCOME_FIELDS = "id", "reward", "terminated", "truncated", "action", "inputs"

Tensors = dict[str, np.ndarray]
Json = dict[str, Any]
Value = TypeVar("Value")


class Rejected(Refused):
    """A request is refused with this HTTP status. Any other refusal has 400."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Inference(NamedTuple):
    """This is a request for one decision, or for a batch of them."""

    id: str | None
    inputs: Tensors
    episode: str | None
    starts: bool
    ends: bool
    outputs: dict[str, bool]  # those that are asked for, and whether each is to be binary
    is_binary: bool  # for all the outputs, if none is asked for


class Outcome(NamedTuple):
    id: str
    reward: float | dict[str, float]  # a team's may be by agent
    terminated: bool
    truncated: bool
    action: object  # that was really taken, or None
    inputs: Tensors  # the observation that it led to, if that is given


def dumps(value: object) -> bytes:
    return orjson.dumps(value, _as_plain, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)


def _as_plain(value: Any) -> object:
    """Convert what orjson leaves: a named tuple, or an array that has no axes or has strides."""
    return list(value) if isinstance(value, tuple) else value.tolist()


def read_inference(body: bytes, json_length: int | None) -> Inference:
    """Read a request, in which any binary tensors follow the first `json_length` bytes."""
    if json_length is not None and json_length > len(body):
        raise Refused(f"Inference-Header-Content-Length is over the body's {len(body):,} bytes.")
    request = _read_object(body[:json_length])
    binary = b"" if json_length is None else body[json_length:]
    parameters = _get(request, "parameters", dict, {})
    is_binary, outputs = _get(parameters, "binary_data_output", bool, False), {}
    for output in _get_objects(request, "outputs"):
        own = _get(output, "parameters", dict, {})
        outputs[_get(output, "name", str, "")] = _get(own, "binary_data", bool, is_binary)
    return Inference(
        _get_name(request, "id"),
        _read_tensors(_get_objects(request, "inputs"), binary),
        _get_name(parameters, "sequence_id"),
        _get(parameters, "sequence_start", bool, False),
        _get(parameters, "sequence_end", bool, False),
        outputs,
        is_binary,
    )


def read_outcome(body: bytes) -> Outcome:
    outcome = _read_object(body)
    if unknown := [name[:80] for name in outcome if name not in OUTCOME_FIELDS]:
        raise Refused(
            f"An outcome has no field {unknown[0]}.{nearest(unknown[0], OUTCOME_FIELDS)} It takes "
            f"{', '.join(OUTCOME_FIELDS)}."
        )
    if (name := _get_name(outcome, "id")) is None:
        raise Refused("An outcome needs the id of its decision, which the answer to that has.")
    reward: Any = outcome.get("reward")
    amounts = list(reward.values()) if isinstance(reward, dict) and reward else [reward]
    if not all(type(x) in (int, float) and abs(x) < 1e38 for x in amounts):
        raise Refused(f"An outcome's reward is a finite number, and not {_shown(reward)}.")
    return Outcome(
        name,
        reward,
        _get(outcome, "terminated", bool, False),
        _get(outcome, "truncated", bool, False),
        outcome.get("action"),
        _read_tensors(_get_objects(outcome, "inputs"), b""),
    )


def _read_object(text: bytes) -> Json:
    try:
        value = orjson.loads(text.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        raise Refused(f"The body is not JSON, which has no NaN or Infinity: {error}.") from None
    if type(value) is not dict:
        raise Refused(f"The body must be a JSON object, and is {_shown(value)}.")
    return value


def _shown(value: object) -> str:
    return (
        JSON_NAMES[type(value)]
        if isinstance(value, list | dict)
        else dumps(value)[:80].decode(errors="ignore")
    )


def _get(fields: Json, name: str, kind: type[Value], default: Value) -> Value:
    if (value := fields.get(name)) is None:
        return default
    if kind is bool and type(value) is int and value in (0, 1):
        value = bool(value)
    if type(value) is not kind:
        raise Refused(f"{name} must be {JSON_NAMES[kind]}, and is {_shown(value)}.")
    return value


def _get_objects(fields: Json, name: str) -> list[Json]:
    values = _get(fields, name, list, [])
    if not all(type(value) is dict for value in values):
        raise Refused(f"Each of the {name} must be an object with a name.")
    return values


def _get_name(fields: Json, name: str) -> str | None:
    value = fields.get(name)
    text = str(value) if type(value) is int else _get(fields, name, str, "")
    if len(text) > LONGEST_NAME:
        raise Refused(f"{name} has {len(text):,} characters, and the limit is {LONGEST_NAME}.")
    return text or None


def _read_tensors(inputs: list[Json], binary: bytes) -> Tensors:
    tensors, start = Tensors(), 0
    for given in inputs:
        name = _get(given, "name", str, "")[:1000]
        shape: Any = given.get("shape")
        is_shape = type(shape) is list and len(shape) <= MOST_AXES
        if not (is_shape and all(type(side) is int and 0 <= side < 2**31 for side in shape)):
            raise Refused(f"The input {name} needs a shape, which is a list of counts like [1, 4].")
        if (dtype := DATATYPES.get(_get(given, "datatype", str, ""))) is None:
            raise Refused(f"The datatype of the input {name} is one of {', '.join(DATATYPES)}.")
        if name in tensors:
            raise Refused(f"The input {name} is given twice.")
        size = _get(_get(given, "parameters", dict, {}), "binary_data_size", int, -1)
        try:
            if size < 0:
                array = np.array(given["data"], float)
            else:
                array = np.frombuffer(binary[start : (start := start + size)], dtype)
            tensors[name] = array.reshape(shape)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise Refused(
                f"The input {name} has the shape {shape}, so its data must be "
                f"{math.prod(shape):,} numbers."
            ) from None
    if start != len(binary):
        raise Refused(f"The inputs declare {start:,} binary bytes, and there are {len(binary):,}.")
    return tensors


def write_answer(
    request: Inference, name: str, version: str, outputs: Tensors
) -> tuple[bytes, int | None]:
    """Return the answer's body, and the length of its JSON if binary tensors follow that."""
    entries, blocks = [], []
    for output, array in outputs.items():
        if request.outputs and output not in request.outputs:
            continue
        entry = describe_tensor(output, array.dtype, array.shape)
        if request.outputs.get(output, request.is_binary):
            blocks.append(array.tobytes())
            entry["parameters"] = {"binary_data_size": array.nbytes}
        else:
            entry["data"] = array.ravel()
        entries.append(entry)
    text = dumps({"model_name": MODEL, "model_version": version, "id": name, "outputs": entries})
    return (b"".join([text, *blocks]), len(text)) if blocks else (text, None)


def describe_tensor(name: str, dtype: np.dtype, shape: tuple[int, ...]) -> Json:
    return {"name": name, "datatype": DATATYPE_NAMES[dtype], "shape": shape}


def check_names(given: Mapping[str, object], known: Mapping[str, object], what: str) -> None:
    if not given.keys() <= known.keys():
        name = next(name for name in given if name not in known)[:80]
        raise Refused(
            f"The policy has no {what} {name}.{nearest(name, known)} It has: {', '.join(known)}."
        )
