"""Refusing sizes that no machine could serve, before anything is made for them."""

from rollick.config.config import Config
from rollick.errors import Refused, flag, in_bytes
from rollick.loop import capacity
from rollick.resolve.problem import Problem

MOST_PYTHON_ENVS = 2**16  # each of which is an object that is opened and stepped in turn
MOST_ROWS = 2**31 - 1  # of experience, which is indexed in 32 bits
FLOAT_BYTES = 4


def check_sizes(config: Config, problem: Problem) -> None:
    run, values = config.run, config.agent.values()
    is_compiled = problem.inspected.trains_compiled(config.env, run.twin)
    is_opened = problem.inspected.instance or problem.inspected.workers
    if (
        run.num_envs > MOST_PYTHON_ENVS
        and is_opened
        and not (is_compiled or problem.info.is_vector)
    ):
        raise Refused(
            f"--num-envs is {run.num_envs:,}, and at most {MOST_PYTHON_ENVS:,} environments can be "
            "stepped from Python. Use fewer, or an environment that is written in JAX."
        )
    batch = config.agent.batch_size
    if rollout_steps := values.get("rollout_steps"):
        rollout = rollout_steps * config.spec.num_envs
        if rollout > MOST_ROWS:
            raise Refused(
                f"A rollout would hold {rollout:,} steps, and the limit is {MOST_ROWS:,}. Lower "
                f"{flag('rollout_steps')} or {flag('num_envs')}."
            )
        batch = min(batch, rollout)
    # A gradient needs the inputs, and each layer's outputs with their own gradients, all at once.
    numbers = config.spec.vector + config.spec.pixels + 2 * sum(config.agent.hidden)
    needed, free = batch * numbers * FLOAT_BYTES, capacity.available()
    if needed > free:
        raise Refused(
            f"An update on {batch:,} samples needs at least {in_bytes(needed)} of memory, and "
            f"{in_bytes(free)} is available. Lower --batch-size or --hidden."
        )
