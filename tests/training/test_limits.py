"""Limits on named costs."""

import json
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from helpers import as_flags, cases, column, interrupt_at, same_weights, slow, small, train
from pettingzoo import ParallelEnv
from pytest import approx

import rollick
from rollick.buffers.replay import ReplayBuffer
from rollick.buffers.update_schedule import UpdateSchedule
from rollick.cli import main
from rollick.core import Frame, Timestep, Transition
from rollick.envs.check import check
from rollick.envs.options import EnvOptions
from rollick.envs.vector.base import EpisodePlan
from rollick.envs.vector.host import HostEnv, in_process
from rollick.loop.lagrangian import Multipliers
from rollick.maths.counting import Clock
from rollick.networks.preprocessor import Preprocessor
from rollick.spaces.actions import ActionLayout
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.observations import ObservationLayout
from rollick.spaces.options import PolicyOptions

SEEN = np.ones(4, np.float32)


class Throttle(gymnasium.Env):
    """Two steps. Each lever pays what it is set to, and costs the square of that.

    So a limit of 0.5 on the first is met at 0.5, and one of 0.18 on the second at 0.3.
    """

    observation_space, action_space = spaces.Box(0, 1, (4,)), spaces.Box(0, 1, (2,))

    def __init__(self, six=False):
        self.six = six

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return SEEN, {}

    def step(self, action):
        self.steps += 1
        reward, (cost, noise) = float(action.sum()), action.astype(float) ** 2
        if self.six:
            return SEEN, reward, cost, self.steps == 2, False, {"noise": noise}
        return SEEN, reward, self.steps == 2, False, {"cost": cost, "noise": noise}


class CompiledThrottle(rollick.JaxEnv):
    observation_space, action_space = Throttle.observation_space, Throttle.action_space

    def reset(self, key):
        return jnp.int32(0), SEEN

    def step(self, state, action, key):
        info = {"cost": action[0] ** 2, "noise": action[1] ** 2}
        return state + 1, SEEN, action.sum(), state == 1, False, info


class Pair(ParallelEnv):
    """Each agent has a `Throttle`'s first lever, and steps give six values."""

    possible_agents = ("a_0", "a_1")

    def observation_space(self, agent):
        return Throttle.observation_space

    def action_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, SEEN), {x: {} for x in self.agents}

    def step(self, actions):
        self.agents, rewards = [], {name: float(x[0]) for name, x in actions.items()}
        seen, yes, no = (dict.fromkeys(actions, x) for x in (SEEN, True, False))
        return seen, rewards, {k: x**2 for k, x in rewards.items()}, yes, no, {}


LIMITS = {"cost": 0.5, "noise": 0.18}
EVALUATING = {"eval_every": 250, "eval_episodes": 1}


@pytest.mark.parametrize(
    "given",
    [
        {"b": 1e3, "a": 5},
        ["a=5", "b=1e3"],
        "a = 5.0, b=1E3",
        ["b=1000,a=+5"],
        ["a", "=5", "b=1000."],
    ],
)
def test_limits_are_read_however_they_are_spelled(given):
    assert PolicyOptions(limit=given).limit == (("a", "5.0"), ("b", "1000.0"))


@pytest.mark.parametrize("given", ["5", "cost", "cost=nan", "cost=1e999", "cost=1,000", "a=1 a=2"])
def test_a_limit_that_is_no_name_and_number_is_refused(given):
    with pytest.raises(rollick.Refused, match="--limit"):
        PolicyOptions(limit=given)


@pytest.mark.parametrize(
    ("algorithm", "env", "message"),
    [
        ("ppo", Throttle, r"info\['cots'\].*Did you mean cost\? It gave: cost, noise\."),
        ("ppo", CompiledThrottle, r"info\['cots'\].*Did you mean cost"),
        ("ddpg", Throttle, "ddpg cannot keep a --limit. Use td3 or sac or tqc or ppo"),
    ],
)
def test_a_limit_that_could_not_be_kept_is_refused_before_anything_is_written(
    algorithm, env, message
):
    with pytest.raises(rollick.Refused, match=message):
        train(algorithm, env, limit={"cots": 1})
    assert not Path("runs").exists()


def test_replay_sums_costs_as_it_does_rewards():
    buffer = ReplayBuffer(8, 1, 16, 0.5, 2, None, UpdateSchedule(0, 1, 1, "steps"))
    stack, read = Frame(jnp.ones((1, 1, 1)), None, (), None), Preprocessor(None, (), 1)

    def step(reward):
        flags = (jnp.array([x]) for x in (reward == 4, False, True))
        paid = jnp.float32([reward])
        cost = jnp.float32([[10 * reward, -reward]])
        return Transition(stack, paid, paid, stack, *flags, None, cost=cost)

    @jax.jit
    def sampled():
        state = buffer.init(step(0), read)
        for reward in (2, 4):
            state = buffer.add(state, step(reward), read, Clock.at())[0]
        return buffer.sample(state, read, Clock.at(), jax.random.key(0))[0]

    batch = sampled()
    # 20 + 0.5 * 40 from the first step, and 40 alone from the last.
    assert set(batch.action.tolist()) == {2, 4} and batch.cost.tolist() == [[40, -4]] * 16


def steered(cost_at, limit, greedy_only=False):
    """The multipliers, against one-step episodes whose cost follows the price at once."""

    def step(state, number):
        cost = cost_at(state.multiplier) + greedy_only * 100 * ~state.is_greedy
        yes = jnp.ones(1, bool)
        timestep = Timestep(None, jnp.ones(1), yes, ~yes, yes, yes, yes, None, cost[None])
        clock = Clock.at(updates=1)
        state = state.after(timestep, [limit], 0.9, clock._replace(steps=clock.steps.plus(number)))
        return state, state.multiplier[0]

    return np.array(jax.lax.scan(step, Multipliers.starting(1, 1), jnp.arange(1, 2000))[1])


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_the_multiplier_settles_just_under_the_limit_in_any_units(unit):
    price = steered(lambda price: unit * 4 / (1 + price), 2 * unit, greedy_only=True)[-1]
    assert 4 / (1 + price) == approx(2 * 0.995, rel=1e-3)


def test_a_limit_that_does_not_bind_has_no_price_and_one_of_zero_a_rising_one():
    assert not steered(lambda price: 1 + 0 * price, 2).any()
    assert steered(lambda price: jnp.maximum(1 - price, 0), 0)[-1] > 0.9


@pytest.mark.parametrize("algorithm", cases(["ppo", "sac", "tqc", "td3"], []))
def test_two_limits_are_kept_and_used_up(algorithm):
    steps = 12_000 if algorithm == "ppo" else 4000
    rate = f"linear 5e-3 1e-4 {steps}"
    run = train(algorithm, Throttle, limit=LIMITS, steps=steps, learning_rate=rate, **EVALUATING)
    best = rollick.load(run.path, best=True)
    result = rollick.evaluate(best, Throttle, 2)
    assert result.keeps_limits and best.about["costs"] == approx(result.costs)
    assert best(SEEN) == approx([0.5, 0.3], abs=0.05)
    assert run.policy(SEEN) == approx([0.5, 0.3], abs=0.08)
    # A policy that broke a limit scored more, and was passed over.
    assert max(column(run, "eval/return")) > result.mean_return


def test_costs_are_brought_to_the_size_of_the_scaled_rewards():
    yes = jnp.ones(1, bool)
    step = Timestep(None, jnp.float32([8]), yes, ~yes, yes, yes, yes, None, jnp.float32([[1e-3]]))
    state = jax.jit(lambda: Multipliers.starting(1, 1).after(step, [1], 0.9, Clock.at()))()
    assert 1e-3 * float(state.cost_scale(0.5)[0]) == approx(0.5 * 8)


@slow
@pytest.mark.parametrize(
    ("algorithm", "env", "limit"), [("ppo", CompiledThrottle, 0.18), ("mappo", Pair, 0.09)]
)
def test_a_compiled_environment_and_a_team_keep_a_limit(algorithm, env, limit):
    rate = "linear 5e-3 1e-4 8000"
    run = train(algorithm, env, limit={"cost": limit}, steps=8000, learning_rate=rate)
    assert rollick.evaluate(run.policy, env, 2).costs["cost"] == approx(limit, rel=0.3)
    assert column(run, "train/cost/cost")[-1] < 3 * limit


@pytest.mark.parametrize("is_vector", [False, True])
def test_a_step_has_the_cost_of_its_frames_and_an_episode_their_total(is_vector):
    env = gymnasium.vector.SyncVectorEnv([Throttle]) if is_vector else Throttle()
    actions = ActionLayout.of(Throttle.action_space, "continuous")
    codec = SpaceCodec(ObservationLayout.of(Throttle.observation_space), actions)
    options = EnvOptions(limit=LIMITS, action_repeat=1 if is_vector else 2)
    host = HostEnv(in_process([env], codec, options, EpisodePlan(0, 1)), 1)
    step = [host.step(np.float32([[0, 1]]))[0] for _ in range(5)][-1]
    assert step.cost.tolist() == ([0.25, 1] if is_vector else [0.5, 2])
    names = "cost/cost", "over_limit/cost", "cost/noise", "over_limit/noise"
    assert [step.episode.metrics[name] for name in names] == [0.5, False, 2, True]


@slow
def test_a_resume_is_exact_and_a_sixth_value_is_the_cost():
    settings = {"limit": LIMITS, "steps": 700, "learning_rate": "linear 5e-3 1e-4 12000"}
    train("ppo", Throttle, out="whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        six = {"env_args": {"six": True}, "callback": interrupt_at(500)}
        train("ppo", Throttle, out="broken", **six, **settings)
    with pytest.raises(rollick.Refused, match="limit cannot change"):
        rollick.resume("broken", limit="cost=1")
    assert rollick.resume("broken", quiet=True).exact and same_weights("whole", "broken")


def test_a_registered_environment_may_give_six_values(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Six-v0", Throttle, max_episode_steps=5)
    monkeypatch.setitem(gymnasium.registry, "Six-v0", spec)
    assert not check("Six-v0", {"six": True}).faults
    result = rollick.evaluate(lambda _: [0.5, 0], "Six-v0", 2, env_args={"six": True})
    assert result.means()["cost_sum"] == 0.5


def test_a_run_that_never_keeps_its_limits_says_so_and_has_no_best_policy(capsys):
    flags = as_flags(small("ppo", steps=500, learning_rate="linear 5e-3 1e-4 12000", **EVALUATING))
    limits = ["--limit", "cost=-1", "--limit", "noise=9", "--stop-at", "0", "--window", "2"]
    assert main(["train", "ppo", f"{__file__}:Throttle", *flags, *limits, "--out", "run"]) == 0
    assert "no policy that keeps its limits" in capsys.readouterr().err
    assert rollick.load("run", last=True).about["step"] == 500
    with pytest.raises(rollick.Refused, match="within any --limit"):
        rollick.load("run", best=True)
    assert main(["eval", "run", "--episodes", "2"]) == 0
    assert "is over its limit of -1 (100% of episodes over)" in capsys.readouterr().out
    assert main(["eval", "run", "--episodes", "2", "--json", "--against", "random"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["costs"]["cost"] == approx(printed["mean_metrics"]["cost_sum"])
    assert printed["over_limit"] == printed["against"][0]["over_limit"] == {"cost": 1, "noise": 0}


@slow
def test_weights_carry_over_from_a_run_with_no_limit():
    free = train("sac", Throttle, steps=600)
    limited = train("sac", Throttle, steps=1, limit=LIMITS, init_from=str(free.path))
    assert limited.policy(SEEN) == approx(free.policy(SEEN), abs=1e-3)
