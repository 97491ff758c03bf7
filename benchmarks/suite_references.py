"""Each suite played by its own public functions, for suite_audit.py to compare rollick with."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rollick.core import MASK, SEEN, STATE


class Answer(NamedTuple):
    state: Any
    observation: Any
    reward: Any
    done: Any
    terminated: Any = None  # if the suite tells that from a time limit


def expect_same(what: str, ours: Any, theirs: Any) -> None:
    """Raise unless both have the same numbers, in the order of their leaves."""
    first, second = (
        np.concatenate([np.ravel(x).astype(float) for x in jax.tree.leaves(tree)])
        for tree in (ours, theirs)
    )
    if first.shape != second.shape or not np.allclose(first, second, rtol=1e-4, atol=1e-4):
        raise AssertionError(f"{what} is {first[:8]}, and the suite's is {second[:8]}")


class Reference:
    compiles_itself = False

    def reset(self, key: Any) -> tuple[Any, Any]:
        """Give the first state and observation."""
        raise NotImplementedError

    def step(self, state: Any, action: Any, key: Any) -> Answer:
        raise NotImplementedError

    def step_key(self, key: Any) -> Any:
        """Give the part of a key that the suite's step spends on the transition."""
        return key

    def resynchronise(self, ours: Any, theirs: Any) -> Any:
        """Give the state that the suite goes on from."""
        return theirs

    def view(self, observation: Any) -> Any:
        """Give the part of rollick's observation that the suite has too."""
        return observation


class Gymnax(Reference):
    def __init__(self, name: str) -> None:
        import gymnax

        self.name, (self.env, self.params) = name, gymnax.make(name)
        key = jax.random.PRNGKey(0)
        action = self.env.action_space(self.params).sample(key)
        # A task that cannot step at all is the suite's own fault.
        jax.eval_shape(lambda: self.step(self.reset(key)[0], action, key))

    def resynchronise(self, ours: Any, theirs: Any) -> Any:
        # A double pendulum is chaotic, and would blow up a difference in rounding.
        return ours[0] if self.name.startswith("Acrobot") else theirs

    def reset(self, key: Any) -> tuple[Any, Any]:
        return self.env.reset(key, self.params)[::-1]

    def step(self, state: Any, action: Any, key: Any) -> Answer:
        observation, state, reward, *ends, _ = self.env.step(key, state, action, self.params)
        terminated = ends[0] if len(ends) == 2 else None
        return Answer(state, observation, reward, ends[0] | ends[-1], terminated)

    def step_key(self, key: Any) -> Any:
        return jax.random.split(key)[0]


class JaxMarl(Reference):
    def __init__(self, name: str) -> None:
        import jaxmarl

        self.name, self.env = name, jaxmarl.make(name)
        jax.eval_shape(self.env.reset, jax.random.PRNGKey(0))

    def reset(self, key: Any) -> tuple[Any, Any]:
        observations, state = self.env.reset(key)
        return state, self.observe(state, observations)

    def step(self, state: Any, action: Any, key: Any) -> Answer:
        agents = self.env.agents
        actions = tuple(action[x] for x in agents) if self.name.startswith("storm") else action
        observations, state, rewards, dones, _ = self.env.step(key, state, actions)
        rewards = {agent: rewards[agent] for agent in agents}
        return Answer(state, self.observe(state, observations), rewards, dones["__all__"])

    def observe(self, state: Any, observations: Any) -> Any:
        agents = self.env.agents
        if self.name == "storm":
            inventory, grids = observations["inventory"], observations["observations"]
            return [(inventory[:, agent], grids[agent]) for agent in agents]
        own = {agent: observations[agent] for agent in agents}
        if self.name == "hanabi" or "SMAX" in self.name:
            ask = self.env.get_legal_moves if self.name == "hanabi" else self.env.get_avail_actions
            own = {agent: {SEEN: own[agent], MASK: ask(state)[agent]} for agent in agents}
        if isinstance(observations, Mapping) and "world_state" in observations:
            own[STATE] = observations["world_state"]
        return own

    def step_key(self, key: Any) -> Any:
        return jax.random.split(key)[0]


class Jumanji(Reference):
    def __init__(self, name: str) -> None:
        import jumanji

        self.env = jumanji.make(name)

    def reset(self, key: Any) -> tuple[Any, Any]:
        state, timestep = self.env.reset(key)
        return state, self.by_name(timestep.observation)

    def step(self, state: Any, action: Any, key: Any) -> Answer:
        spec = self.env.action_spec
        if jnp.shape(action) != spec.shape:
            action = jnp.stack(jnp.unravel_index(action, np.array(spec.maximum) + 1))
        state, timestep = self.env.step(state, jnp.asarray(action, spec.dtype))
        return Answer(
            state, self.by_name(timestep.observation), timestep.reward.sum(), timestep.last()
        )

    def by_name(self, value: Any) -> Any:
        if isinstance(value, jax.Array | np.ndarray | int | float):
            return value
        parts = value._asdict() if hasattr(value, "_asdict") else vars(value)
        parts = {name: self.by_name(part) for name, part in parts.items()}
        if MASK in parts:
            # rollick allows any move to an agent that has none. Several have a row of flags each.
            mask, spec = parts[MASK], self.env.action_spec
            is_by_agent = spec.shape and mask.shape != tuple(np.ravel(spec.maximum) + 1)
            parts[MASK] = mask | ~mask.any(-1 if is_by_agent else None, keepdims=True)
        return parts


class Pgx(Reference):
    def __init__(self, name: str) -> None:
        import pgx

        self.env = pgx.make(name)

    def reset(self, key: Any) -> tuple[Any, Any]:
        state = self.env.init(key)
        return (state, state.current_player), (state.legal_action_mask, state.observation)

    def step(self, state: Any, action: Any, key: Any) -> Answer:
        after, opener = self.env.step(state[0], action, key), state[1]
        seen, rewards = (
            (after.legal_action_mask, after.observation),
            jnp.roll(after.rewards, -opener),
        )
        done = after.terminated | after.truncated
        return Answer((after, opener), seen, rewards, done, after.terminated)

    def view(self, observation: Any) -> Any:
        return observation["player_0"]


class Playground(Reference):
    # Apart, the two sides are the same program, which the compilation cache then serves twice.
    compiles_itself = True

    def __init__(self, name: str) -> None:
        from mujoco_playground import registry

        env = registry.load(name, config_overrides={"impl": "jax"})
        self.repeats = registry.get_default_config(name).action_repeat
        self.start, self.advance = jax.jit(env.reset), jax.jit(env.step)

    def reset(self, key: Any) -> tuple[Any, Any]:
        state = self.start(key)
        return state, self.observe(state)

    def step(self, state: Any, action: Any, key: Any) -> Answer:
        reward = 0.0
        for _ in range(self.repeats):
            state = self.advance(state, action)
            reward += state.reward
        return Answer(state, self.observe(state), reward, state.done, state.done)

    def observe(self, state: Any) -> Any:
        return state.obs["state"] if isinstance(state.obs, Mapping) else state.obs


def load_open_spiel(name: str) -> Any:
    import pyspiel

    game = pyspiel.load_game(name)
    is_at_once = game.get_type().dynamics == pyspiel.GameType.Dynamics.SIMULTANEOUS
    return pyspiel.convert_to_turn_based(game) if is_at_once else game


def compare_open_spiel(env: Any, game: Any, most_steps: int) -> str:
    """Play one game, in which the suite's own state is told what chance did in rollick's."""
    import pyspiel

    random, ours = np.random.default_rng(0), env.unwrapped
    observations, _ = env.reset(seed=0)
    if game.get_type().chance_mode == pyspiel.GameType.ChanceMode.SAMPLED_STOCHASTIC:
        game = pyspiel.load_game(str(ours.game))
    state, returns, is_over = game.new_initial_state(), np.zeros(game.num_players()), False
    for number in range(most_steps + 1):
        for outcome in ours.position.history()[len(state.history()) :]:
            expect_same(f"whether chance moves after step {number}", True, state.is_chance_node())
            state.apply_action(outcome)
        expect_same(f"the end at step {number}", is_over, state.is_terminal())
        if is_over:
            expect_same("the returns", returns, state.returns())
            return f"terminated at step {number}"
        player = state.current_player()
        seen = observations[name := env.possible_agents[player]]
        tensor = state.information_state_tensor if ours.recalls else state.observation_tensor
        expect_same(f"the observation after step {number}", seen[SEEN], np.array(tensor(player)))
        expect_same(
            f"the mask after step {number}", seen[MASK], np.array(state.legal_actions_mask())
        )
        expect_same(
            "the observation's size", seen[SEEN].shape, env.observation_space[name][SEEN].shape
        )
        move = int(random.choice(state.legal_actions()))
        observations, rewards, is_over, _, _ = env.step({name: move})
        returns += [rewards[agent] for agent in env.possible_agents]
        state.apply_action(move)
    return f"{most_steps} steps"


REFERENCES: dict[str, Any] = {
    "gymnax": Gymnax,
    "jaxmarl": JaxMarl,
    "jumanji": Jumanji,
    "open_spiel": load_open_spiel,
    "pgx": Pgx,
    "playground": Playground,
}
