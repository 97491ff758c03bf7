"""JaxMARL's environments, as teams. Its `step` resets by itself, so `step_env` is used instead."""

import contextlib
import io
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from gymnasium import spaces
from jaxtyping import Array

from rollick.core import STATE
from rollick.envs.adapters import jax_suite
from rollick.spaces.observations import MASK
from rollick.tasks.canvas import Canvas
from rollick.tasks.teams import JaxTeam

# It prints which of its optional parts are missing.
with contextlib.redirect_stdout(io.StringIO()):
    import jaxmarl
    from jaxmarl.environments.mpe.simple import SimpleMPE
    from jaxmarl.environments.multi_agent_env import MultiAgentEnv

WORLD, ALL = "world_state", "__all__"


class JaxMarlAdapter(jax_suite.JaxSuiteAdapter):
    @staticmethod
    def ids() -> Iterable[str]:
        return jaxmarl.registered_envs

    @staticmethod
    def make(name: str, /, **arguments: Any) -> Any:
        return jaxmarl.make(name, **arguments)

    @staticmethod
    def converted(made: Any) -> Any:
        if isinstance(made, MultiAgentEnv):
            return JaxMarl(made)
        if isinstance(getattr(made, "_env", None), MultiAgentEnv):
            raise jax_suite.refuse_wrapper(made)
        return made


class JaxMarl(JaxTeam):
    """An agent that has died stays to the end, with whatever moves the task leaves it."""

    render_mode = "rgb_array"

    def __init__(self, env: Any) -> None:
        self.env, self.longer = env, jax_suite.given_longer(env, "max_steps")
        self.agents = list(env.agents)
        actions = [(x, jax_suite.action_space_of(env.action_space(x))) for x in self.agents]
        self.action_space = spaces.Dict(actions)
        has_masks = type(env).get_avail_actions is not MultiAgentEnv.get_avail_actions
        self.legal: Any = getattr(env, "get_legal_moves", has_masks and env.get_avail_actions)
        if not all(isinstance(space, spaces.Discrete) for _, space in actions):
            self.legal = None
        observations = jax.eval_shape(lambda: self.reset(jax.random.PRNGKey(0))[1])
        self.observation_space = spaces.Dict(
            [(agent, self._space_of(agent, observations[agent])) for agent in self.agents]
        )
        if STATE in observations:
            self.state_space = jax_suite.box_of(observations[STATE])

    def _space_of(self, agent: str, seen: Any) -> spaces.Space:
        declared = getattr(self.env, "observation_spaces", {}).get(agent)
        if not self.legal:
            return jax_suite.box_of(seen, declared)
        box, mask = jax_suite.box_of(seen["observation"], declared), seen[MASK].size
        return spaces.Dict({"observation": box, MASK: spaces.MultiBinary(mask)})

    def reset(self, key: Array) -> tuple[Any, Any]:
        observations, state = self.env.reset(key)
        return (state, observations), self._observations(state, observations)

    def step(self, state: Any, action: Any, key: Array) -> tuple[Any, Any, Any, Any, Any, dict]:
        observations, after, rewards, dones, info = self.env.step_env(key, state[0], dict(action))
        terminated = self.longer.step_env(key, state[0], dict(action))[3][ALL]
        return (
            (after, observations),
            self._observations(after, observations),
            {agent: jax.numpy.sum(rewards[agent]) for agent in self.agents},
            terminated,
            dones[ALL] & ~terminated,
            jax_suite.scalars_of(info),
        )

    def _observations(self, state: Any, observations: Any) -> dict[str, Any]:
        own = {agent: observations[agent] for agent in self.agents}
        if self.legal:
            legal = self.legal(state)
            own = {k: {"observation": x, MASK: legal[k].astype(bool)} for k, x in own.items()}
        return own | ({STATE: observations[WORLD]} if WORLD in observations else {})

    def render(self, state: Any) -> np.ndarray:
        state, observations = state
        if not isinstance(self.env, SimpleMPE):
            return jax_suite.picture_of(observations[self.agents[0]])
        canvas = Canvas((-2, 2), (-2, 2))
        for body in reversed([*zip(state.p_pos, self.env.rad, self.env.colour, strict=False)]):
            canvas.disc(body[0], float(body[1]), "rgb({}, {}, {})".format(*map(int, body[2])))
        return canvas.array()
