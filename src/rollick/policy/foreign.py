"""Naming another library's model for what it is, without running or unpickling any of it."""

import contextlib
import textwrap
import zipfile
from pathlib import Path

from rollick.errors import Refused

SB3_SCRIPT = """\
from stable_baselines3 import PPO  # or whichever class trained it
model = PPO.load({path!r})
def act(observation):
    return model.predict(observation, deterministic=True)[0]
"""
ONNX_SCRIPT = """\
import numpy, onnxruntime
model = onnxruntime.InferenceSession({path!r})
def act(observation):
    return model.run(None, {{model.get_inputs()[0].name: numpy.float32([observation])}})[0][0]
"""
OTHER_SCRIPT = """\
def act(observation):
    return ...  # the model's action
"""


def check_not_foreign(path: Path) -> None:
    """Refuse such a file, with the script by which it can be compared with a run."""
    with contextlib.suppress(OSError, zipfile.BadZipFile):
        if found := _recognise(path):
            kind, script = found
            raise Refused(
                f"{path} is {kind}, and not a policy that rollick wrote. It can still be played "
                "as a script, if you trust it. Put this in theirs.py:\n\n"
                f"{textwrap.indent(script.format(path=str(path)), '    ')}\n"
                "Then compare it with a run: rollick eval RUN --against theirs.py:act"
            )


def _recognise(path: Path) -> tuple[str, str] | None:
    with path.open("rb") as file:
        start = file.read(9).ljust(9)
    if start.endswith(b"{"):  # as the header of a safetensors file begins
        return None
    if start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
        if "_stable_baselines3_version" in names or {"data", "policy.pth"} <= names:
            return "a Stable-Baselines3 model", SB3_SCRIPT
        return ("a PyTorch file", OTHER_SCRIPT) if "data.pkl" in names else None
    if start[0] == 0x80 and 2 <= start[1] <= 5:  # a protocol's number
        return "a pickle", OTHER_SCRIPT
    # A model's first field is its small IR version, and a field of some length comes next.
    is_model = start[0] == 0x08 and 0 < start[1] < 64 and start[2] & 7 == 2
    return ("an ONNX model", ONNX_SCRIPT) if is_model else None
