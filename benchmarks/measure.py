"""Time one library on one case, in this process. Prints a JSON object as its last line.

python benchmarks/measure.py LIBRARY CASE SECONDS

LIBRARY is rollick, rltools, sb3, sbx, agilerl or limit. The first two have compiled environments of
their own, and use Gymnasium's as rollick-gymnasium and rltools-gymnasium.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from cases import CASES, Case, prepare_for_rltools

STARTED = time.perf_counter()
ENDLESS = 100_000_000
RLTOOLS_PENDULUM = """
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
template <typename T, typename TI>
using ENVIRONMENT_FACTORY = rl_tools::rl::environments::Pendulum<
    rl_tools::rl::environments::pendulum::Specification<T, TI>>;
"""


class Stopwatch:
    def __init__(self, case: Case, seconds: float) -> None:
        self.case, self.seconds = case, seconds
        self.laps: list[tuple[int, float]] = []

    def is_done(self, step: int) -> bool:
        if step >= self.case.warm_up and step % self.case.lap == 0:
            self.laps.append((step, time.perf_counter()))
        return len(self.laps) > 1 and self.laps[-1][1] - self.laps[0][1] >= self.seconds

    def result(self) -> dict[str, float]:
        (first_step, first_time), (last_step, last_time) = self.laps[0], self.laps[-1]
        rate = (last_step - first_step) / (last_time - first_time)
        return {"steps_per_second": rate, "start_up": first_time - STARTED}


def run_rollick(case: Case, watch: Stopwatch, twin: bool) -> None:
    import rollick

    # The peers' defaults: no normalisers.
    level: dict[str, Any] = {"normalise_observations": False, "normalise_rewards": False}
    if case.algorithm == "dqn":
        level["epsilon"] = 0.05
    with tempfile.TemporaryDirectory() as out:
        rollick.train(
            case.algorithm,
            case.env,
            preset=False,
            out=out,
            steps=ENDLESS,
            num_envs=case.copies,
            hidden=case.hidden,
            batch_size=case.batch_size,
            twin=twin,
            eval_every=0,
            log_every=case.lap,
            callback=lambda line: watch.is_done(line["step"]),
            quiet=True,
            **case.settings | level,
        )


def run_peer(case: Case, watch: Stopwatch, package: str) -> None:
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    class Timing(BaseCallback):
        def _on_step(self) -> bool:
            return not watch.is_done(self.num_timesteps)

    given = case.settings
    if case.algorithm == "ppo":
        options = {"n_steps": given["rollout_steps"], "n_epochs": given["epochs"]}
    else:
        options = {name: given[name] for name in ("learning_starts", "buffer_size")}
        options |= {"train_freq": round(1 / given["updates_per_step"]), "gradient_steps": 1}
    if case.algorithm == "td3":
        options["policy_delay"] = given["actor_every"]
    if case.algorithm == "dqn":
        options |= {"exploration_initial_eps": 0.05, "exploration_final_eps": 0.05}
    if "NoFrameskip" in case.env:
        __import__("ale_py")
        kind, env = "CnnPolicy", VecFrameStack(make_atari_env(case.env, case.copies, seed=0), 4)
        # SB3's Nature network already ends in the 512 units.
        widths = list(case.hidden) if package == "sbx" else []
    else:
        kind, env, widths = (
            "MlpPolicy",
            make_vec_env(case.env, case.copies, seed=0),
            list(case.hidden),
        )
    model = getattr(__import__(package), case.algorithm.upper())(
        kind,
        env,
        batch_size=case.batch_size,
        policy_kwargs={"net_arch": widths},
        seed=0,
        **options,
    )
    model.learn(ENDLESS, callback=Timing())


def run_rltools(case: Case, watch: Stopwatch, twin: bool) -> None:
    """It compiles each case, against the OpenBLAS that `make benchmark` puts on its paths."""
    env = prepare_for_rltools(case.env)
    import rltools

    task: Any = env
    if twin and case.has_twin:
        (folder := Path(rltools.CACHE_PATH, "pendulum")).mkdir(parents=True, exist_ok=True)
        (folder / "environment.h").write_text(RLTOOLS_PENDULUM)
        task = {"path": str(folder), "observation_dim": 3, "action_dim": 1}
    given, width, stride = case.settings, case.hidden[0], case.copies
    options = {"ACTOR_HIDDEN_DIM": width, "CRITIC_HIDDEN_DIM": width, "N_ENVIRONMENTS": stride}
    if case.algorithm == "ppo":
        options |= {"BATCH_SIZE": case.batch_size, "N_EPOCHS": given["epochs"]}
        options["ON_POLICY_RUNNER_STEPS_PER_ENV"] = given["rollout_steps"]
        stride *= given["rollout_steps"]
    else:
        options |= dict.fromkeys(("ACTOR_BATCH_SIZE", "CRITIC_BATCH_SIZE"), case.batch_size)
        options["N_WARMUP_STEPS"] = given["learning_starts"]
        options["REPLAY_BUFFER_CAP"] = given["buffer_size"]
    module = getattr(rltools, case.algorithm.upper())(
        task,
        interface_name=f"{width}_{int(task is env)}",
        enable_evaluation=False,
        force_blas=True,
        STEP_LIMIT=ENDLESS,
        **options,
    )
    state, step = module.State(0), 0
    while not watch.is_done(step := step + stride):
        state.step()


def run_agilerl(case: Case, watch: Stopwatch) -> None:
    """The inner loop of its own training script, without the evolution of hyperparameters."""
    import torch
    from agilerl.algorithms.maddpg import MADDPG
    from agilerl.components.data import MultiAgentTransition, transition_to_tensordict
    from agilerl.components.replay_buffer import ReplayBuffer
    from agilerl.vector import PzDummyVecEnv
    from mpe2 import simple_spread_v4

    single, given = simple_spread_v4.parallel_env(), case.settings
    env, agents = PzDummyVecEnv(single), single.possible_agents
    layer = {"hidden_size": [64], "layer_norm": False}
    agent = MADDPG(
        [single.observation_space(name) for name in agents],
        [single.action_space(name) for name in agents],
        agents,
        net_config={"latent_dim": 64, "encoder_config": dict(layer), "head_config": dict(layer)},
        batch_size=case.batch_size,
    )
    memory, (seen, info), step = ReplayBuffer(given["buffer_size"]), env.reset(seed=0), 0
    while not watch.is_done(step := step + 1):
        action, raw = agent.get_action(obs=seen, infos=info)
        following, reward, terminated, _, info = env.step(action)
        transition = transition_to_tensordict(
            MultiAgentTransition(
                obs=seen, action=raw, reward=reward, next_obs=following, done=terminated
            )
        )
        transition.batch_size, seen = torch.Size([1]), following
        memory.add(transition)
        if not single.agents:
            seen, info = env.reset()
        if step > given["learning_starts"] and step % round(1 / given["updates_per_step"]) == 0:
            agent.learn(memory.sample(case.batch_size))


def run_limit(case: Case, watch: Stopwatch) -> None:
    """A step that is nothing but its arithmetic, in the same 256-wide products."""
    import jax

    assert case.flops
    products, x, step = round(case.lap * case.flops / (2 * 256**3)), jax.numpy.ones((256, 256)), 0
    lap = jax.jit(lambda x, weight: jax.lax.fori_loop(0, products, lambda _, x: x @ weight, x))
    while not watch.is_done(step := step + case.lap):
        lap(x, x / 256).block_until_ready()


def main(library: str, name: str, seconds: str) -> None:
    case = CASES[name]
    watch = Stopwatch(case, float(seconds))
    if library.startswith("rollick"):
        run_rollick(case, watch, twin=library == "rollick")
    elif library.startswith("rltools"):
        run_rltools(case, watch, twin=library == "rltools")
    elif library == "limit":
        run_limit(case, watch)
    elif library == "agilerl":
        run_agilerl(case, watch)
    else:
        run_peer(case, watch, {"sb3": "stable_baselines3", "sbx": "sbx"}[library])
    print(json.dumps(watch.result()))


if __name__ == "__main__":
    main(*sys.argv[1:])
