"""EnvPool's environments, whose batches step in its own threads."""

import functools
from collections.abc import Callable

import envpool
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rollick.envs.adapters.base import Adapter
from rollick.envs.adapters.jax_suite import known_id
from rollick.envs.protocols import BatchStepAnswer, Info, ResetAnswer
from rollick.errors import Refused

USUAL_NUM_ENVS = 8


class EnvPoolAdapter(Adapter):
    num_envs_argument = "num_envs"

    @staticmethod
    def find(name: str) -> Callable[..., VectorEnv]:
        return functools.partial(EnvPoolVecEnv, known_id(name, envpool.list_all_envs()))


class EnvPoolVecEnv(VectorEnv):
    """EnvPool takes a seed only when it is made, so a reset with a seed makes it again."""

    def __init__(self, name: str, /, num_envs: int = USUAL_NUM_ENVS, **arguments: object) -> None:
        if own := {"seed", "batch_size"} & arguments.keys():
            raise Refused(f"rollick sets EnvPool's {min(own)} itself. Leave it out of --env-args.")
        self.make = functools.partial(envpool.make_gymnasium, name, num_envs=num_envs, **arguments)
        self.pool, self.num_envs = self.make(), num_envs
        if (players := self.pool.config["max_num_players"]) > 1:
            self.pool.close()
            raise Refused(
                f"EnvPool's {name} has {players} players, and rollick takes only its tasks for "
                "one. Give the game from pgx/ or open_spiel/, which trains by self-play."
            )
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.max_episode_steps = self.pool.config["max_episode_steps"]
        self.single_observation_space = self.pool.single_observation_space
        self.single_action_space = self.pool.single_action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: object = None) -> ResetAnswer:
        if seed is not None:
            self.pool.close()
            self.pool = self.make(seed=seed)
        observations, infos = self.pool.reset(options=options)
        return observations, _own(infos)

    def step(self, actions: object) -> BatchStepAnswer:
        observations, rewards, terminated, truncated, infos = self.pool.step(actions)
        return observations, rewards, terminated, truncated, _own(infos)

    def close_extras(self, **arguments: object) -> None:
        self.pool.close()


def _own(infos: Info) -> Info:
    """Leave out EnvPool's bookkeeping, which would be logged as the task's metrics."""
    return {k: x for k, x in infos.items() if k not in ("env_id", "players", "elapsed_step")}
