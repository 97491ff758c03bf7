"""ERL on Swimmer beside its two halves, and what its bookkeeping costs.

python benchmarks evolution halves FOLDER    # trains what FOLDER lacks, and plots the three
python benchmarks evolution cost
"""

import sys
import tempfile
import time
from pathlib import Path

import jax
import matplotlib.pyplot as plt

import rollick
from rollick.config.request import Request
from rollick.core import Continuous, Spec, Timestep
from rollick.envs.factory import EnvFactory
from rollick.maths.keys import key_from
from rollick.storage import folder

ENV = "Swimmer-v5"
EVALUATION = {"eval_every": 55_000, "eval_episodes": 2}


def halves(runs: Path) -> None:
    config = Request.of("erl", EnvFactory.of(ENV), True).settings
    alone = {"steps": config.run.steps, "num_envs": config.run.num_envs}
    recipes = {
        "ERL": ("erl", f"erl-{ENV}-0", {}),
        "evolution alone": ("erl", "evolution", {"learner": "none"}),
        "its learner alone": (config.agent.inner, "learner", alone),
    }
    figure, axes = plt.subplots(figsize=(6, 3.4), layout="constrained")
    for label, (algorithm, name, settings) in recipes.items():
        if not (runs / name).exists():
            rollick.train(algorithm, ENV, out=runs / name, quiet=True, **settings, **EVALUATION)
        lines = [line for line in folder.read_metrics(runs / name) if "eval/return" in line]
        axes.plot([x["step"] for x in lines], [x["eval/return"] for x in lines], label=label)
        print(f"{label}: {lines[-1]['eval/return']:.0f} at step {lines[-1]['step']:,}")
    axes.set(title=f"{ENV}, seed 0", xlabel="steps, over all actors", ylabel="evaluation return")
    axes.legend(frameon=False, loc="center left")
    axes.xaxis.set_major_formatter(lambda steps, _: f"{steps / 1000:.0f}k")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(runs / "erl-swimmer.png", dpi=110)


def cost(env: str, observed: int, actions: int) -> None:
    """Time a run, and then `observe` alone for as many rounds and generations."""
    with tempfile.TemporaryDirectory() as out:
        lines = rollick.train("erl", env, steps=44_000, eval_every=0, out=out, quiet=True).metrics
    middle = lines[len(lines) // 2]
    per_step = (lines[-1]["seconds"] - middle["seconds"]) / (lines[-1]["step"] - middle["step"])
    agent = Request.of("erl", EnvFactory.of(env), True).settings.agent
    copies, key = agent.default_num_envs(), key_from()

    def observe(index: int, state: tuple) -> tuple:
        ones, ends = jax.numpy.ones(copies), jax.numpy.full(copies, index % 1000 == 999)
        timestep = Timestep(None, ones, None, None, ones > 0, ends, None, None)
        return agent.observe(state, timestep, jax.random.fold_in(key, index))

    state = jax.jit(agent.init, static_argnums=0)(
        Spec(observed, (), Continuous(actions), copies), key
    )
    rounds = (
        jax.jit(lambda state: jax.lax.fori_loop(0, 20_000, observe, state)).lower(state).compile()
    )
    started = time.perf_counter()
    jax.block_until_ready(rounds(state))
    own = (time.perf_counter() - started) / (20_000 * copies)
    print(f"{env}: {1e6 * own:.2f} of {1e6 * per_step:.0f} us a step, {own / per_step:.2%}")


if __name__ == "__main__":
    if sys.argv[1] == "halves":
        halves(Path(sys.argv[2]))
    else:
        cost(ENV, 8, 2)
        cost("HalfCheetah-v5", 17, 6)
