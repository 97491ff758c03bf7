"""PPO's speed on a gymnax task, beside rejax's and on two devices.

python benchmarks suite_speed [SECONDS]      # needs rejax, Linux and two idle cores
"""

import os
import subprocess
import sys
import tempfile
import time
from typing import Any

# Both libraries get these, with a flat observation and no normalisers.
GAME, HIDDEN, NUM_ENVS, ROLLOUT, EPOCHS, MINIBATCH = "Breakout-MinAtar", (64, 64), 64, 128, 4, 1024
LAP = NUM_ENVS * ROLLOUT


def rate_of_rollick(seconds: float, devices: int) -> float:
    import rollick

    laps: list[float] = []

    def is_done(line: dict[str, Any]) -> bool:
        laps.append(time.perf_counter())
        return laps[-1] - laps[0] > seconds

    with tempfile.TemporaryDirectory() as out:
        rollick.train(
            "ppo",
            f"gymnax/{GAME}",
            preset=False,
            image_layout="flat",
            hidden=HIDDEN,
            activation="relu",
            num_envs=NUM_ENVS,
            rollout_steps=ROLLOUT,
            epochs=EPOCHS,
            batch_size=MINIBATCH,
            normalise_observations=False,
            normalise_rewards=False,
            devices=devices,
            steps=10**10,
            eval_every=0,
            log_every=4 * LAP,
            callback=is_done,
            out=out,
            quiet=True,
        )
    return 4 * LAP * (len(laps) - 1) / (laps[-1] - laps[0])


def rate_of_rejax(seconds: float) -> float:
    import jax
    from rejax import PPO

    peer = PPO.create(
        env=GAME,
        agent_kwargs={"hidden_layer_sizes": HIDDEN, "activation": "relu"},
        num_envs=NUM_ENVS,
        num_steps=ROLLOUT,
        num_epochs=EPOCHS,
        num_minibatches=LAP // MINIBATCH,
        max_grad_norm=0.5,
    )
    lap = jax.jit(
        lambda state: jax.lax.fori_loop(0, 4, lambda _, x: peer.train_iteration(x), state)
    )
    # The second call compiles again, for the types that the first gave.
    state = jax.block_until_ready(lap(lap(peer.init_state(jax.random.PRNGKey(0)))))
    laps, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        state, laps = jax.block_until_ready(lap(state)), laps + 1
    return 4 * LAP * laps / (time.perf_counter() - started)


def rate(library: str, cores: str, seconds: str) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
    is_own = library == "rollick"
    print(rate_of_rollick(float(seconds), int(cores)) if is_own else rate_of_rejax(float(seconds)))


def speed(seconds: str = "20") -> None:
    rates = {}
    for library, cores in (("rollick", 1), ("rejax", 1), ("rollick", 2), ("rejax", 2)):
        command = [sys.executable, __file__, "rate", library, str(cores), seconds]
        rates[library, cores] = own = float(subprocess.check_output(command).split()[-1])
        print(f"{library} on {cores} core(s): {own:,.0f} steps a second", flush=True)
    for cores in (1, 2):
        print(f"over rejax on {cores}: {rates['rollick', cores] / rates['rejax', cores]:.2f}x")
    print(f"two devices over one: {rates['rollick', 2] / rates['rollick', 1]:.2f}x")


if __name__ == "__main__":
    rate(*sys.argv[2:]) if sys.argv[1:2] == ["rate"] else speed(*sys.argv[1:])
