"""JaxMARL's environments, as teams."""

import contextlib
import io
import operator
import sys
from collections.abc import Iterable, Iterator, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, PyTree

from rollick.core import MASK, SEEN, STATE
from rollick.envs.adapters import jax_pictures, jax_suite
from rollick.envs.adapters.jax_suite import JaxStep
from rollick.envs.protocols import AgentId, ByAgent
from rollick.tasks.canvas import Canvas
from rollick.tasks.plane import select_tree
from rollick.tasks.teams import JaxTeam


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """JaxMARL prints as it is imported, and halfway points the streams back at the terminal."""
    streams = {name: getattr(sys, name) for name in ("stdout", "stderr", "__stdout__")}
    vars(sys).update(stdout=io.StringIO(), __stdout__=io.StringIO())
    try:
        yield
    finally:
        vars(sys).update(streams)


with _silenced():
    import jaxmarl
    from jaxmarl.environments.mpe.simple import SimpleMPE
    from jaxmarl.environments.multi_agent_env import MultiAgentEnv
    from jaxmarl.environments.storm.storm_env import InTheGrid

WORLD, ALL = "world_state", "__all__"
# JaxMARL has no one name for a time limit.
LIMITS = "max_steps", "max_episode_steps", "max_steps_in_episode", "episode_length", "time_limit"
BRAX_BOOKKEEPING = "steps", "truncation", "episode_done"


class JaxMarlAdapter(jax_suite.JaxSuiteAdapter):
    @staticmethod
    def ids() -> Iterable[str]:
        return jaxmarl.registered_envs

    @staticmethod
    def make(name: str, /, **arguments: object) -> MultiAgentEnv:
        return jaxmarl.make(name, **arguments)

    @staticmethod
    def convert(made: object) -> object:
        if not jax_suite.is_or_wraps(made, MultiAgentEnv):
            return made
        for layer in jax_suite.layers_of(made):
            if hasattr(type(layer), "batch_step"):
                raise jax_suite.refuse_wrapper(layer)
        return JaxMarl(made)


class JaxMarlWithoutReset(MultiAgentEnv):
    """Its step is JaxMARL's, without the reset at an episode's end."""

    def step(
        self, key: Array, state: PyTree, actions: PyTree, reset_state: PyTree = None
    ) -> tuple[PyTree, ...]:
        return self.step_env(key, state, actions)


class JaxMarl(JaxTeam):
    """An agent that has died stays to the end, with whatever moves the task leaves it."""

    render_mode = "rgb_array"

    def __init__(self, env: MultiAgentEnv) -> None:
        self.env, self.agents = (
            jax_suite.without_auto_reset(env, JaxMarlWithoutReset),
            list(env.agents),
        )
        self.may_reset_itself = jax_suite.has_own_step(env, MultiAgentEnv)
        self.task = next(x for x in jax_suite.layers_of(self.env) if isinstance(x, MultiAgentEnv))
        self.is_brax = any(kind.__name__ == "MABraxEnv" for kind in type(self.task).__mro__)
        if self.is_brax and self.task.auto_reset:
            self.task.env = self.task.env.env
        self.longer = jax_suite.extend_limits(self.env, LIMITS)
        self.action_space = spaces.Dict(
            [(agent, jax_suite.action_space_of(env.action_space(agent))) for agent in self.agents]
        )
        observations, state = jax_suite.trace_reset(self.env.reset, env)
        # A task that does not answer in dicts does not take one either.
        self.is_keyed = isinstance(observations, Mapping) and self.agents[0] in observations
        self.masked = self._find_masked_agents(state)
        observations = jax.eval_shape(self._observations, state, observations)
        self.observation_space = spaces.Dict(
            [(agent, self._space_of(agent, observations[agent])) for agent in self.agents]
        )
        if STATE in observations:
            self.state_space = jax_suite.space_of(observations[STATE])

    def _find_masked_agents(self, state: PyTree) -> list[AgentId]:
        """List the agents that have a flag for each of their options."""
        try:
            masks = jax.eval_shape(self._legal_moves, state)
        except NotImplementedError:
            return []
        options = {
            agent: np.sum(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            for agent, space in self.action_space.items()
            if isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        }
        return [agent for agent, count in options.items() if masks[agent].size == count]

    def _legal_moves(self, state: PyTree) -> ByAgent[Array]:
        ask = getattr(self.task, "get_legal_moves", self.task.get_avail_actions)
        masks = self._by_agent(
            ask(state if self.task is self.env else jax_suite.inner_state(state))
        )
        return {
            agent: jnp.hstack(jax.tree.map(jnp.ravel, jax.tree.leaves(x))) != 0
            for agent, x in masks.items()
        }

    def _space_of(self, agent: AgentId, seen: PyTree) -> spaces.Space:
        declared = getattr(self.env, "observation_spaces", {}).get(agent)
        return jax_suite.space_of(seen, {SEEN: declared} if agent in self.masked else declared)

    def reset(self, key: Array) -> tuple[PyTree, PyTree]:
        observations, state = self.env.reset(key)
        return (state, observations), self._observations(state, observations)

    def step(self, state: PyTree, action: PyTree, key: Array) -> JaxStep:
        actions = dict(action) if self.is_keyed else tuple(action[x] for x in self.agents)
        observations, after, rewards, dones, info = self.env.step(key, state[0], actions)
        done, seen = jnp.asarray(dones[ALL], bool), self._observations(after, observations)
        if self.is_brax:
            terminated = done & (info["truncation"] == 0)
            info = {name: x for name, x in info.items() if name not in BRAX_BOOKKEEPING}
        elif hasattr(self.task, "num_outer_steps"):
            # Storm and the coin game are rounds of a fixed length, and only the clock ends them.
            terminated = jnp.zeros_like(done)
        else:
            later_observations, later, _, later_dones, _ = self.longer.step(key, state[0], actions)
            terminated = done & jnp.asarray(later_dones[ALL], bool)
            if self.may_reset_itself:
                seen = select_tree(done, self._observations(later, later_observations), seen)
        rewards = {agent: jnp.sum(reward) for agent, reward in self._by_agent(rewards).items()}
        ends = terminated, done & ~terminated
        return (after, observations), seen, rewards, *ends, jax_suite.scalars_of(info)

    def _by_agent(self, values: PyTree) -> ByAgent[PyTree]:
        """Read a dict by agent, or a tuple or arrays that have an entry for each agent in turn."""
        if isinstance(values, Mapping) and self.agents[0] in values:
            return {agent: values[agent] for agent in self.agents}
        if isinstance(values, tuple | list):
            return dict(zip(self.agents, values, strict=True))
        return {
            agent: jax.tree.map(operator.itemgetter(index), values)
            for index, agent in enumerate(self.agents)
        }

    def _observations(self, state: PyTree, observations: PyTree) -> ByAgent[PyTree]:
        if isinstance(self.task, InTheGrid):
            # Its inventory alone has the agents along the last axis.
            observations = observations | {"inventory": observations["inventory"].T}
        own = jax_suite.as_plain(self._by_agent(observations))
        if self.masked:
            legal = self._legal_moves(state)
            own |= {agent: {SEEN: own[agent], MASK: legal[agent]} for agent in self.masked}
        if self.is_keyed and WORLD in observations:
            own[STATE] = jax_suite.as_plain(observations[WORLD])
        return own

    def render(self, state: PyTree) -> np.ndarray:
        if not isinstance(self.task, SimpleMPE):
            return jax_pictures.picture_of(self._observations(*state)[self.agents[0]])
        state = jax_suite.inner_state(state[0])
        canvas = Canvas((-2, 2), (-2, 2))
        for body in reversed([*zip(state.p_pos, self.env.rad, self.env.colour, strict=False)]):
            canvas.disc(body[0], float(body[1]), "rgb({}, {}, {})".format(*map(int, body[2])))
        return canvas.array()
