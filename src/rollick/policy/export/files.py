"""These functions write a policy's exports. Whatever they refuse, they refuse before writing."""

import importlib.util
import os
from pathlib import Path

from rollick import runtime
from rollick.errors import Refused, missing_extra
from rollick.files import check_replaceable, check_writable, write_output
from rollick.policy.export import c_source
from rollick.policy.export.function import PolicyFunction
from rollick.policy.policy import Policy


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
    export(policy, onnx=Path(path), mask=mask, most_items=most_items)


def export_c(
    policy: Policy,
    path: str | os.PathLike[str],
    *,
    name: str = "policy",
    mask: bool = False,
    most_items: int | None = None,
) -> None:
    """Write the greedy policy as a file of C99 that needs only math.h, with a header beside it.

    `name` begins each name in them, as in `policy_act`, so that a program can hold two policies.
    `mask` and `most_items` are as for `export_onnx`.
    """
    export(policy, c=Path(path), c_name=name, mask=mask, most_items=most_items)


@runtime.own_settings()
def export(
    policy: Policy,
    onnx: Path | None = None,
    c: Path | None = None,
    c_name: str = "policy",
    mask: bool = False,
    most_items: int | None = None,
) -> None:
    if onnx:
        _check_onnx(onnx)
    if c:
        _check_c(c, c_name, onnx)
    function, contents = PolicyFunction.of(policy, mask, most_items), {}
    if onnx:
        from rollick.policy.export.onnx_model import write_model

        contents[onnx] = write_model(function).SerializeToString()
    if c:
        contents[c], contents[header_of(c)] = map(str.encode, c_source.write_c(function, c_name))
    for path, content in contents.items():
        write_output(path, content)


def header_of(source: Path) -> Path:
    return source.with_suffix(".h")


def _check_onnx(path: Path) -> None:
    if importlib.util.find_spec("onnx") is None:
        raise missing_extra("Exporting to ONNX", "onnx")
    check_writable(path)


def _check_c(path: Path, name: str, onnx: Path | None) -> None:
    c_source.check_name(name)
    if path.suffix != ".c":
        raise Refused(f"Cannot write C to {path}. Give a name that ends in .c, such as policy.c.")
    for each in (path, header_of(path)):
        check_writable(each)
        if onnx and onnx.resolve() == each.resolve():
            raise Refused(f"{each} is for the C. Give the ONNX model another name.")
    mark, cure = c_source.FIRST_LINE.encode(), "Move it, or give the source another name."
    check_replaceable(header_of(path), lambda start: start.startswith(mark), cure)
