"""Run one benchmark: python benchmarks NAME [ARGUMENTS]. With no name, list them all."""

import ast
import runpy
import sys
from pathlib import Path

HERE = Path(__file__).parent
# The other files are shared by these, or are what one of them runs in a peer's own Python.
NAMES = """
speed time_to_score suite_speed workers own_loop scaling durability serving exported gpu
auto few_steps plants published learning applied games suites evolution spread_baselines
logs one_step estimates deciding suite_audit tables
"""


def summary_of(name: str) -> str:
    source = ast.parse((HERE / f"{name}.py").read_text("utf-8"))
    return (ast.get_docstring(source) or "").partition("\n")[0]


if __name__ == "__main__":
    name, *arguments = sys.argv[1:] or [""]
    if name not in NAMES.split():
        print(__doc__, *(f"  {each:<18}{summary_of(each)}" for each in NAMES.split()), sep="\n")
        sys.exit(0 if name in ("", "-h", "--help") else 2)
    sys.argv[1:] = arguments
    runpy.run_path(str(HERE / f"{name}.py"), run_name="__main__")
