"""A user's own environment in a suite is played by that suite's rules, hooks and all."""

from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pyspiel
import pytest
from flax import struct
from gymnasium import spaces
from gymnax.environments import environment
from gymnax.environments import spaces as gymnax_spaces
from gymnax.wrappers import FlattenObservationWrapper, LogWrapper
from helpers import column, command, slow, train
from pytest import approx

import rollick

IS_GYMNAX_1 = hasattr(environment.Environment, "is_truncated")


def play(env, action=0):
    """One episode's return, its last observation, and whether it was terminated or truncated."""
    env, total = rollick.make(env), 0
    env.reset(seed=0)
    for _ in range(50):
        observation, reward, terminated, truncated, _ = env.step(action)
        total += reward
        if terminated or truncated:
            return total, jax.tree.map(lambda x: x.tolist(), observation), terminated, truncated


@struct.dataclass
class Params(environment.EnvParams):
    max_steps_in_episode: int = 5


class Clock(environment.Environment):
    """It shows the time, pays 1 a step, and leaves its time limit to others."""

    default_params = Params()

    def look(self, state):
        return jnp.float32(state.time)[None]

    def is_done(self, state, params):
        return jnp.bool_(False)

    def reset_env(self, key, params):
        state = environment.EnvState(time=jnp.int32(0))
        return self.look(state), state

    def step_env(self, key, state, action, params):
        state = state.replace(time=state.time + 1)
        done, info = self.is_done(state, params), {"discount": 1.0}
        return self.look(state), state, jnp.float32(1), done, info

    def action_space(self, params=None):
        return gymnax_spaces.Discrete(2)

    def observation_space(self, params):
        return gymnax_spaces.Box(0, 50, (1,))


class Timed(Clock):
    def is_done(self, state, params):
        return state.time >= params.max_steps_in_episode


class Late(Clock):
    def is_done(self, state, params):
        return state.time > params.max_steps_in_episode

    def is_truncated(self, state, params):
        return self.is_done(state, params)


class WithoutALimit(Late):
    """It keeps the parameters of gymnax's base class, whose limit is 1."""

    default_params = environment.EnvParams()

    def is_done(self, state, params):
        return state.time >= 3

    def is_truncated(self, state, params):
        return jnp.bool_(False)


class Doubled(Timed):
    def step(self, key, state, action, params=None):
        observation, state, reward, *rest = super().step(key, state, action, params)
        return observation, state, 2 * reward, *rest


class Restarting(Timed):
    """Its step is a copy of the one in gymnax before version 1."""

    def step(self, key, state, action, params=None):
        observation, state, reward, done, info = self.step_env(key, state, action, params)
        fresh = self.reset_env(key, params)
        both = jax.tree.map(lambda x, y: jnp.where(done, x, y), fresh, (observation, state))
        return *both, reward, done, info


class Negated:
    def __init__(self, env):
        self._env = env

    def __getattr__(self, name):
        return getattr(self._env, name)

    def step(self, key, state, action, params=None):
        observation, *rest = self._env.step(key, state, action, params)
        return -observation, *rest


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (Clock(), (5, [5], False, True)),
        (Timed(), (5, [5], False, True)),
        (Late(), (6, [6], False, True)),
        (WithoutALimit(), (3, [3], True, False)),
        (Doubled(), (10, [5], False, True)),
        (Restarting(), (5, [5], False, True)),
        (LogWrapper(FlattenObservationWrapper(Timed())), (5, [5], False, True)),
        (Negated(Timed()), (5, [-5], False, True)),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_gymnax_episode_ends_where_gymnax_ends_it(env, expected):
    assert play(env) == expected


@pytest.mark.skipif(not IS_GYMNAX_1, reason="the hook is new in gymnax 1")
@pytest.mark.parametrize("length", [2, 8])
def test_gymnaxs_own_truncation_may_come_before_or_after_the_limit(length):
    class Cut(Clock):
        def is_truncated(self, state, params):
            return state.time >= length

    assert play(Cut()) == (length, [length], False, True)


def test_a_gymnax_wrapper_that_batches_is_refused():
    class Batched(Negated):
        def reset(self, keys, params=None):
            return jax.vmap(lambda key: self._env.reset(jax.random.split(key)[0], params))(keys)

    with pytest.raises(rollick.Refused, match="Batched could not reset one.* batches"):
        rollick.make(Batched(Timed()))


class Hands(NamedTuple):
    minutes: jax.Array
    seconds: jax.Array


class InParts(Timed):
    """Only the action 1 is legal, and only the action 0 would end it."""

    def look(self, state):
        hands = Hands(jnp.zeros(1), super().look(state))
        return {"hands": hands, "action_mask": jnp.array([False, True])}

    def step_env(self, key, state, action, params):
        observation, state, reward, done, info = super().step_env(key, state, action, params)
        return observation, state, reward, done | (action == 0), info

    def observation_space(self, params):
        hands = gymnax_spaces.Dict({"seconds": super().observation_space(params)})
        return gymnax_spaces.Dict({"hands": hands})


def test_a_gymnax_observation_may_have_parts_and_a_mask():
    assert rollick.make(InParts).observation_space["hands"]["seconds"] == spaces.Box(0, 50, (1,))
    assert play(InParts, 1)[1]["hands"] == {"minutes": [0], "seconds": [5]}
    assert rollick.evaluate("random", InParts, 5).returns == [5] * 5


@slow
def test_such_an_observation_is_trained_on():
    assert column(train("ppo", InParts, steps=256, num_envs=4), "train/return")[-1] == 5


def play_team(env, actions):
    """One episode's length, its last observations, and whether it was terminated or truncated."""
    env = rollick.make(env)
    env.reset(seed=0)
    for length in range(1, 200):
        observations, _, terminated, truncated, _ = env.step(
            dict(zip(env.agents, actions, strict=True))
        )
        if not env.agents:
            return length, observations, any(terminated.values()), any(truncated.values())


@pytest.fixture
def jaxmarl():
    pytest.importorskip("rollick.envs.adapters.jaxmarl")
    return pytest.importorskip("jaxmarl")


@slow
def test_jaxmarls_rounds_end_in_a_cut(jaxmarl):
    env = jaxmarl.make("coin_game", num_inner_steps=3, num_outer_steps=2)
    length, _, *ends = play_team(env, [0, 0])
    assert (length, ends) == (6, [False, True])


@slow
def test_storm_is_given_its_actions_as_the_pair_that_it_unpacks(jaxmarl):
    theirs, key = jaxmarl.make("storm_2p"), jax.random.PRNGKey(0)
    ours = rollick.envs.suites.convert(theirs)
    state = ours.reset(key)[0]
    expected = jax.jit(theirs.step_env)(key, state[0], (1, 0))[1]
    after = jax.jit(ours.step)(state, {0: 1, 1: 0}, key)[0][0]
    assert after.red_pos.tolist() == expected.red_pos.tolist()
    assert after.red_pos[2] == (state[0].red_pos[2] - 1) % 4


@slow
def test_mabraxs_time_limit_is_a_cut_that_keeps_the_last_observation(jaxmarl):
    mabrax = pytest.importorskip("jaxmarl.environments.mabrax.mabrax_env")
    parts = {
        "agent_obs_mapping": {"a": jnp.arange(2)},
        "agent_action_mapping": {"a": jnp.arange(1)},
    }
    with pytest.warns(DeprecationWarning):
        env = mabrax.MABraxEnv("fast", episode_length=3, **parts)
    length, observations, *ends = play_team(env, [np.ones(1, np.float32)])
    # Each push adds 0.02 to the speed.
    assert (length, ends) == (3, [False, True]) and observations["a"][1] == approx(0.06)


@slow
def test_a_jaxmarl_task_may_write_its_own_step_and_name_its_own_limit(jaxmarl):
    from jaxmarl.environments import spaces as own_spaces
    from jaxmarl.wrappers.baselines import CTRolloutManager, LogWrapper

    class Pair(jaxmarl.environments.MultiAgentEnv):
        episode_length = 4

        def __init__(self):
            super().__init__(2)
            self.action_spaces = dict.fromkeys(self.agents, own_spaces.Discrete(2))

        def look(self, time):
            return {agent: {"time": jnp.float32(time)[None]} for agent in self.agents}

        def reset(self, key):
            return self.look(0), jnp.int32(0)

        def step(self, key, time, actions):
            done = time + 1 >= self.episode_length
            time = jnp.where(done, 0, time + 1)
            return self.look(time), time, dict.fromkeys(self.agents, 1.0), {"__all__": done}, {}

    for env in (Pair(), LogWrapper(Pair())):
        length, observations, *ends = play_team(env, [0, 0])
        assert (length, observations["agent_1"]["time"], ends) == (4, [4], [False, True])
    with pytest.raises(rollick.Refused, match="CTRolloutManager is a wrapper that resets or"):
        rollick.make(CTRolloutManager(jaxmarl.make("MPE_simple_v3"), 2))


@slow
def test_jaxmarl_prints_nothing_as_it_is_imported(jaxmarl):
    words = "eval random --env jaxmarl/switch_riddle --episodes 1 --json"
    assert command(*words.split()).stdout.startswith("{")


@slow
def test_a_jumanji_wrapper_is_followed_unless_it_resets():
    jumanji = pytest.importorskip("jumanji")
    from jumanji import wrappers

    class Charged(wrappers.Wrapper):
        def step(self, state, action):
            state, timestep = self._env.step(state, action)
            return state, timestep.replace(reward=timestep.reward - 1)

    maze = jumanji.make("Maze-v0", time_limit=2)
    total, _, *ends = play(Charged(maze))
    assert (total, ends) == (-2, [False, True])
    with pytest.raises(rollick.Refused, match="AutoResetWrapper is a wrapper that resets"):
        rollick.make(Charged(wrappers.AutoResetWrapper(maze)))


@slow
def test_jumanjis_mask_says_how_many_options_there_are():
    pytest.importorskip("jumanji")
    assert rollick.make("jumanji/MultiCVRP-v0").action_space == spaces.MultiDiscrete([21, 21])


@slow
def test_envpools_games_of_two_players_are_refused():
    pytest.importorskip("envpool")
    with pytest.raises(rollick.Refused, match="TicTacToe-v1 has 2 players.* pgx/"):
        rollick.make("envpool/TicTacToe-v1")


@pytest.mark.parametrize("name", ["negotiation", "misere(game=negotiation())"])
def test_an_open_spiel_game_that_draws_its_own_chance_follows_the_seed(name):
    def deal(game, seed):
        game.reset(seed=seed)
        return tuple(game.last()[0]["observation"])

    first, second = (rollick.make(f"open_spiel/{name}") for _ in range(2))
    assert deal(first, 1) == deal(first, 1) == deal(second, 1) != deal(second, 2)
    assert deal(first, None) != deal(first, None)


def load_kuhn_poker():
    import open_spiel.python.games  # noqa: F401

    return pyspiel.load_game("python_kuhn_poker")


@pytest.mark.parametrize(
    "game", ["open_spiel/python_kuhn_poker", load_kuhn_poker, pyspiel.load_game("kuhn_poker")]
)
def test_an_open_spiel_game_is_given_by_id_by_factory_or_as_it_is(game):
    result = rollick.evaluate("random", game, 40, num_envs=2)
    assert set(result.returns) == {-2, -1, 1, 2}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("crossword", "declares a tensor, but gives none"),
        ("tarok", "declares no tensor"),
        ("mfg_garnet", "mean-field game"),
        ("chat_game", "declares 2 actions, but allows the action 7"),
        ("nfg_game", "As --env-args it takes: filename"),
    ],
)
def test_an_open_spiel_game_is_refused_for_its_true_reason(name, reason):
    with pytest.raises(rollick.Refused, match=reason):
        rollick.evaluate("random", f"open_spiel/{name}", 1)


OWN_GAME = """
import pyspiel
from open_spiel.python.games import kuhn_poker

kind = kuhn_poker._GAME_TYPE
own = pyspiel.GameType(
    "my_poker", "Mine", kind.dynamics, kind.chance_mode, kind.information, kind.utility,
    kind.reward_model, 2, 2, True, True, True, True,
)
pyspiel.register_game(own, kuhn_poker.KuhnPokerGame)
"""


def test_an_id_that_a_users_file_registers_is_found_through_that_file():
    Path("mine.py").write_text(OWN_GAME)
    returns = rollick.evaluate("random", "mine.py:open_spiel/my_poker", 40).returns
    assert set(returns) == {-2, -1, 1, 2}


@slow
def test_a_playground_task_of_your_own_may_be_wrapped_and_need_not_have_a_limit():
    playground = pytest.importorskip("mujoco_playground")
    from ml_collections import ConfigDict

    class Counter(playground.MjxEnv):
        action_size, xml_path, mj_model, mjx_model = 1, "", None, None

        def reset(self, key):
            return playground.State(None, jnp.zeros(1), jnp.float32(0), jnp.float32(0), {}, {})

        def step(self, state, action):
            return state.replace(obs=state.obs + 1, done=jnp.float32(state.obs[0] == 2))

    class Paid(playground.wrapper.Wrapper):
        def step(self, state, action):
            return self.env.step(state, action).replace(reward=jnp.float32(2))

    counter = Counter(ConfigDict({"ctrl_dt": 1, "sim_dt": 1}))
    assert play(Paid(counter), np.zeros(1)) == (6, [3], True, False)
    with pytest.raises(rollick.Refused, match="BraxAutoResetWrapper is a wrapper that resets"):
        rollick.make(playground.wrapper.wrap_for_brax_training(counter))


@slow
@pytest.mark.parametrize("name", ["jaxmarl/storm_2p", "jaxmarl/hanabi"])
def test_jaxmarls_less_usual_tasks_are_trained_and_evaluated(name, jaxmarl):
    run = train("ippo", name, steps=64, num_envs=2, rollout_steps=32, epochs=1)
    assert len(rollick.evaluate(run.policy, name, 1, max_steps=5).returns) == 1
