"""Evolution's operators against worked numbers, and ERL against probes."""

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from helpers import (
    PROBES,
    cases,
    column,
    interrupt_at,
    same_weights,
    saved_arrays,
    slow,
    train,
    weights,
    without_times,
)
from pytest import approx

import rollick
from rollick.agents.common.episode_queue import EpisodeQueue
from rollick.core import ACT, IDLE, Continuous, Spec, Timestep
from rollick.maths import evolution
from rollick.maths.evolution import DISCARDED, ELITE, SELECTED
from rollick.maths.keys import key_from

KEY = key_from()
FITNESS = jnp.array([3.0, 9, 1, 7, 5, 8, 0, 2, 6, 4])
RANKING = jnp.argsort(-FITNESS)
FEW = {"population": 4, "fitness_episodes": 1, "critic_hidden": (32, 32)}


def test_selection_sorts_a_population_into_elites_winners_and_the_rest():
    fates = np.array(evolution.decide_fates(RANKING, 2, jnp.array([0, 2, 2, 3, 0, 4, 1, 2])))
    members = [np.flatnonzero(fates == fate).tolist() for fate in (ELITE, SELECTED, DISCARDED)]
    assert members == [[1, 5], [3, 4, 8], [0, 2, 6, 7, 9]]
    wins = np.bincount(evolution.tournaments(10, 100_000, KEY)) / 100_000
    assert wins[[0, 1, 2, 9]] == approx([0.271, 0.217, 0.169, 0.001], abs=0.005)


def test_a_mutation_is_a_nudge_a_jump_or_a_reset_of_a_few_weights():
    kinds = jnp.array([0.5, 0.01, 0.99])
    assert evolution.mutation(jnp.float32(0.5), kinds, jnp.ones(()), 0.1) == approx(
        np.array([0.55, 5.5, 1])
    )
    network = {"weight": jnp.ones((40, 50)), "bias": jnp.ones(50)}
    mutate = jax.jit(jax.vmap(lambda key: evolution.mutate(network, 0.1, 0.1, key)))
    children = jax.tree.map(np.array, mutate(jax.random.split(KEY, 400)))
    shares = (children["weight"] != 1).mean((1, 2))
    assert (children["bias"] == 1).all() and shares.max() < 0.13
    assert ((shares > 0).mean(), shares.mean()) == approx((0.75, 0.75 * 0.05), rel=0.12)


def test_a_crossing_takes_whole_units():
    zeros, ones = jnp.zeros((3, 200)), jnp.ones((3, 200))
    child = np.array(evolution.cross(zeros, ones, jax.random.key(1)))
    assert (child == child[0]).all() and 0 < child.mean() < 0.7


def test_elites_are_copied_unchanged_and_the_discarded_leave_no_trace():
    population = jnp.arange(1.0, 11)[:, None, None] * jnp.ones((10, 8, 8))

    def generations(mutation):
        one = jax.jit(
            lambda x: evolution.breed(population, RANKING, 2, 0.5, (mutation, 1.0, 0.1), x)
        )
        return (map(np.array, one(key)) for key in jax.random.split(KEY, 30))

    for children, fates, protected in generations(1.0):
        assert sorted(map(set, children[protected].reshape(2, -1)), key=min) == [{2}, {6}]
        assert (fates[protected] == DISCARDED).all()
    for children, fates, _ in generations(0.0):
        assert set(children.ravel() - 1) <= set(np.flatnonzero(fates != DISCARDED))


def test_copies_take_episodes_in_turn_and_steps_after_an_end_count_for_nothing():
    def after(queue, valid, finished):
        flags = jnp.array(valid, bool), jnp.array(finished, bool)
        return queue.after(
            Timestep(None, jnp.array([1.0, 10]), None, None, *flags, ~flags[0], None)
        )

    queue, seeds = EpisodeQueue.of(3, 2), jnp.array([7, 8, 7])
    assert queue.orders(seeds).tolist() == [7, 8]
    queue = after(after(queue, [0, 0], [0, 0]), [1, 1], [0, 1])
    assert queue.orders(seeds).tolist() == [ACT, 7]
    assert queue.restart().orders(seeds).tolist() == [7, 7]
    assert queue.restart().returns.tolist() == [0, 10, 0]
    queue = after(queue, [1, 0], [1, 0])
    assert queue.orders(seeds).tolist() == [IDLE, ACT]
    queue = after(after(queue, [0, 1], [0, 0]), [0, 1], [0, 1])
    assert queue.returns.tolist() == [2, 10, 20] and not queue.is_busy.any()


def test_the_learner_is_copied_in_by_generation_never_over_an_elite_and_is_judged_once():
    agent = rollick.ERL(
        hidden=(), critic_hidden=(), elite_fraction=0.2, sync_every=2, fitness_episodes=2
    )
    state = jax.jit(lambda: agent.init(Spec(3, (), Continuous(1), 1), KEY))()
    actor = jax.tree.map(lambda x: 0 * x + 99, state.evolution.champion)
    evolve = jax.jit(agent.evolve)

    def played(old, fitness):
        returns = jnp.append(jnp.repeat(fitness, 2), -5)
        return evolve(old._replace(queue=old.queue._replace(returns=returns)), actor, KEY)

    first = played(state.evolution, FITNESS)
    weight = state.evolution.population.mlp.layers[0].weight
    assert np.array_equal(first.champion.mlp.layers[0].weight, weight[1]) and not first.synced.any()
    assert agent.report(state._replace(evolution=first)) == {
        "generations": 1,
        "best_fitness": 9,
        "mean_fitness": 4.5,
        "learner_fitness": -5,
    }
    second = played(first, FITNESS)
    (place,) = np.flatnonzero(second.synced)
    assert second.protected[6] and not second.protected[place]
    assert FITNESS[place] == FITNESS[~second.protected].min()
    assert (second.population.mlp.layers[0].weight[place] == 99).all()
    fourth = played(played(second, FITNESS.at[place].set(20)), FITNESS)
    report = agent.report(state._replace(evolution=fourth))
    assert [report[f"synced_{fate}"] for fate in ("elite", "selected", "discarded")] == [1, 0, 0]


class Lottery(probes.Probe):
    """The reward and the length are drawn at reset."""

    observation_space, action_space = spaces.Box(0, 1, (4,)), probes.actions(True)

    def start(self):
        self.prize, self.left = self.np_random.normal(), self.np_random.integers(1, 9)
        return probes.one_hot(0, 4)

    def move(self, action):
        self.left -= 1
        return probes.one_hot(0, 4), self.prize, not self.left, False


class CompiledLottery(rollick.JaxEnv):
    observation_space, action_space = Lottery.observation_space, Lottery.action_space

    def reset(self, key):
        return (jax.random.normal(key), jax.random.randint(key, (), 1, 9)), jnp.zeros(4)

    def step(self, state, action, key):
        return (state[0], state[1] - 1), jnp.zeros(4), state[0], state[1] == 1, False, {}


@pytest.mark.parametrize(
    ("env", "num_envs"),
    cases(
        [(Lottery, 5), (Lottery, 2), (CompiledLottery, 3), (CompiledLottery, 7)],
        [(Lottery, 5)],
    ),
)
def test_luck_does_not_rank_the_members_and_all_their_steps_count(env, num_envs):
    run = train("erl", env, steps=1500, num_envs=num_envs, **FEW)
    best, last = column(run, "learn/best_fitness"), run.metrics[-1]
    assert len(set(best)) > 5
    assert best == approx(column(run, "learn/mean_fitness"), abs=1e-5)
    assert best == column(run, "learn/learner_fitness")
    assert 1500 <= last["step"] < 1500 + num_envs
    assert last["episodes"] // 5 == last["learn/generations"]
    assert last["step"] / last["episodes"] == approx(4.5, abs=0.8)
    assert last["updates"] == last["step"] - 200


@pytest.mark.parametrize("learner", cases(["ddpg", "td3"], []))
def test_the_champion_takes_the_best_action_and_the_critic_has_the_right_values(learner):
    probe, settings = probes.Skills, FEW | {"fitness_episodes": 8, "num_envs": 4}
    run = train(
        "erl", probe, env_args={"continuous": True}, learner=learner, steps=6000, **settings
    )
    assert run.policy.value(probe.STATES[:5]) == approx(np.array(probe.VALUES), rel=0.05)
    action = rollick.load(run.path)(probe.STATES[probe.CHOICE])
    assert np.abs((action - probe.BEST_SETTING) / (5, 0.02)).max() < 0.05
    rates = [run.metrics[-1][f"learn/synced_{x}"] for x in ("elite", "selected", "discarded")]
    assert sum(rates) == approx(1)


class Aim(probes.Probe):
    observation_space, action_space = Lottery.observation_space, Lottery.action_space

    def start(self):
        return probes.one_hot(0, 4)

    def move(self, action):
        return probes.one_hot(0, 4), -float(np.abs(action - (0.5, -0.3)).sum()), True, False


@slow
def test_evolution_alone_learns_and_a_run_started_from_it_trains_actor_and_critic():
    parent = train("erl", Aim, learner="none", steps=3000, **FEW)
    assert parent.metrics[-1]["updates"] == 0 and "learn/learner_fitness" not in parent.metrics[-1]
    assert parent.policy(probes.one_hot(0, 4)) == approx([0.5, -0.3], abs=0.05)
    with pytest.raises(rollick.Refused, match="no critic"):
        parent.policy.value(probes.one_hot(0, 4))
    first = train("erl", Aim, steps=600, **FEW)
    before = weights(first.path)
    idle = train("erl", Aim, steps=100, init_from=first.path, **FEW)
    assert column(idle, "learn/best_fitness")[0] >= column(first, "learn/best_fitness")[-1]
    child = train("erl", Aim, steps=600, init_from=first.path, **FEW)
    old, new = saved_arrays(idle.path), saved_arrays(child.path)
    trained = [name for name in new if "learner" in name and ".model." in name]
    assert len(trained) > 20 and not any(np.array_equal(old[x], new[x]) for x in trained)
    assert all(np.array_equal(before[name], x) for name, x in weights(first.path).items())


def interrupt_after(step):
    return lambda line: interrupt_at(line["step"])(line) if line["step"] >= step else None


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (probes.Wander, {"env_args": {"continuous": True}}),
        pytest.param("Pendulum-v1", {"max_episode_steps": 23, "num_envs": 2}, marks=slow),
    ],
)
def test_a_run_stopped_in_mid_generation_ends_as_if_it_never_was(env, settings):
    settings = settings | FEW | {"steps": 1500}
    train("erl", env, out="whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        train("erl", env, out="broken", callback=interrupt_after(700), **settings)
    assert saved_arrays("broken")["agent.evolution.rota.returns"].any()
    assert rollick.resume("broken", quiet=True).exact
    assert same_weights("whole", "broken")
    assert without_times("whole") == without_times("broken")


@slow
def test_a_population_plays_alike_in_workers():
    settings = FEW | {"steps": 1500, "env_args": {"continuous": True}}
    runs = [train("erl", f"{PROBES}:Wander", workers=n, **settings) for n in (0, 2)]
    assert same_weights(runs[0].path, runs[1].path)


class Endless(Aim):
    def move(self, action):
        return probes.one_hot(0, 4), 1.0, False, False


@slow
def test_episodes_that_never_end_are_capped_and_it_says_so(capsys):
    run = train("erl", Endless, steps=5100, quiet=False, learning_starts=200, **FEW)
    assert "cut at 1,000 steps (--max-episode-steps" in capsys.readouterr().out
    assert run.metrics[-1]["learn/best_fitness"] == 1000


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Aim, {"population": 4, "elite_fraction": 0.5}, "too small for 2 elite.* --population 5"),
        ("CartPole-v1", {}, "erl needs continuous actions"),
        (Aim, {"random_steps": 100}, "would spoil ERL's fitness"),
        (lambda: SyncVectorEnv([Aim] * 2), {}, "single environment instead"),
    ],
)
def test_what_cannot_evolve_is_refused(env, settings, message):
    with pytest.raises(rollick.Refused, match=message):
        rollick.train("erl", env, **settings)
