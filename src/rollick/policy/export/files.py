"""These functions write a policy's exports."""

import importlib.util
import os
from pathlib import Path

from rollick import runtime
from rollick.errors import missing_extra
from rollick.files import write_output
from rollick.policy.export.function import PolicyFunction
from rollick.policy.policy import Policy


@runtime.own_settings()
def export_onnx(
    policy: Policy,
    path: str | os.PathLike[str],
    *,
    mask: bool = False,
    most_items: int | None = None,
) -> None:
    """Write the greedy policy, from a batch of raw observations to the environment's actions.

    It takes a mask of legal moves if it was trained with them, or if `mask` is set. Its lists have
    the rows that they had in training, or `most_items`.
    """
    if importlib.util.find_spec("onnx") is None:
        raise missing_extra("Exporting to ONNX", "onnx")
    from rollick.policy.export.onnx_model import write_model

    model = write_model(PolicyFunction.of(policy, mask, most_items))
    write_output(Path(path), model.SerializeToString())
