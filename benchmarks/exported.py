"""How long the exported C of a 64-64 policy takes to act, and its size on a Cortex-M4.

python benchmarks exported

It needs gcc, and Debian's gcc-arm-none-eabi and libnewlib-arm-none-eabi.
"""

import argparse
import statistics
import subprocess
import tempfile
from pathlib import Path

from scoring import RESULTS, Row, provenance, record, recorded
from tabulating import markdown

import rollick

# The weights' values change neither figure, so each run is as short as can be.
CASES = {
    "CartPole-v1, tanh": ("CartPole-v1", "tanh"),
    "Pendulum-v1, tanh": ("Pendulum-v1", "tanh"),
    "Pendulum-v1, relu": ("Pendulum-v1", "relu"),
}
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O2"]
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
# The policy is in another file, so the compiler cannot lift it out of the loop.
TIMER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "policy.h"

enum { ROWS = 1000, CALLS = 100000 };
static float seen[ROWS][POLICY_OBSERVATION_SIZE];

int main(void)
{
    float action[POLICY_ACTION_SIZE], state[POLICY_STATE_SIZE] = {0};
    int failures = policy_self_test();
    for (int row = 0; row < ROWS; ++row)
        for (int i = 0; i < POLICY_OBSERVATION_SIZE; ++i)
            seen[row][i] = 2.0f * (float) rand() / (float) RAND_MAX - 1.0f;
    for (int repeat = 0; repeat < 5; ++repeat) {
        const clock_t start = clock();
        for (int call = 0; call < CALLS; ++call)
            failures += policy_act(seen[call % ROWS], action, state);
        printf("%f\n", 1e6 * (double) (clock() - start) / CLOCKS_PER_SEC / CALLS);
    }
    return failures != 0;
}
"""
FIRMWARE = '#include "policy.h"\nint main(void) { return policy_self_test(); }\n'


def run(folder: Path, *words: str) -> str:
    return subprocess.run(words, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def measure_time(folder: Path) -> Row:
    (folder / "timer.c").write_text(TIMER)
    run(folder, "gcc", *STRICT, "timer.c", "policy.c", "-o", "timer", "-lm")
    return {"microseconds": statistics.median(map(float, run(folder, "./timer").split()))}


def measure_size(folder: Path) -> Row:
    """Link a whole program, with the start-up code, the maths library and the test vectors."""
    (folder / "main.c").write_text(FIRMWARE)
    flags = [*STRICT, *CORTEX_M4, "--specs=nano.specs", "--specs=nosys.specs", "-fstack-usage"]
    run(folder, "arm-none-eabi-gcc", *flags, "main.c", "policy.c", "-o", "m4.elf", "-lm")
    text, data, _ = map(int, run(folder, "arm-none-eabi-size", "m4.elf").split()[6:9])
    rows = next(folder.glob("*policy.su")).read_text().splitlines()
    stack = sum(int(row.split("\t")[1]) for row in rows if ":policy_act" in row)
    return {"flash": text + data, "stack": stack}


def table(rows: list[Row]) -> str:
    lines = (
        [x["case"], f"{x['microseconds']:.2f}", f"{x['flash'] / 1000:.1f}", str(x["stack"])]
        for x in rows
    )
    heads = ["policy", "microseconds (aim: under 3)", "kB of flash (aim: under 40)"]
    return markdown([*heads, "bytes of stack"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS / "exported.jsonl")
    results, origin = parser.parse_args().results, provenance()
    for case, (env, activation) in CASES.items():
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            settings = {"hidden": (64, 64), "activation": activation, "eval_every": 0}
            trained = rollick.train("ppo", env, steps=1, out=folder / "run", quiet=True, **settings)
            rollick.export_c(trained.policy, folder / "policy.c")
            figures = measure_time(folder) | measure_size(folder)
        record(results, {"case": case} | figures | origin, "case")
    print(table(recorded(results)))


if __name__ == "__main__":
    main()
