"""Relabelled goals: the samples themselves, and what is learned from them."""

import collections

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import cases, interrupt_at, same_weights, slow, train
from pytest import approx

import rollick
from rollick.core import Frame, Spec, Transition
from rollick.envs.goals import goals_of
from rollick.envs.options import EnvOptions
from rollick.maths.counting import Clock
from rollick.networks.preprocessor import Preprocessor
from rollick.spaces.actions import ActionLayout
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.observations import ObservationLayout

LINE = spaces.Box(0, 99, (1,))


class Line(gymnasium.Env):
    observation_space = spaces.Dict(achieved_goal=LINE, desired_goal=LINE)
    action_space = spaces.Discrete(2)

    def compute_reward(self, achieved_goal, desired_goal, info):
        """Right for one goal at a time only, as many are."""
        return -float(np.linalg.norm(achieved_goal - desired_goal) > 0.5)


class Endless(Line):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return False


def sampled(env, episodes=((0, 1, 2, 3), (20, 21)), goal=9, falls=False, **settings):
    """How often each (place, goal, reward, discount) is drawn. The last episode has not ended."""
    actions, preprocessor = ActionLayout.of(env.action_space, "choice"), Preprocessor(None, (), 1)
    codec = SpaceCodec(ObservationLayout.of(env.observation_space), actions)
    spec = Spec(2, (), actions.spec, 1, goals=goals_of(env, codec, EnvOptions(), "Line"))
    agent = rollick.DQN(
        **{"hindsight": "future", "gamma": 0.5, "batch_size": 6000, "buffer_size": 64} | settings
    )
    ring, state, yes = agent.buffer(spec, 1, None), None, jnp.ones(1, bool)
    add = jax.jit(ring.add)
    for places in episodes:
        stacks = [Frame(jnp.float32([[[place, goal]]]), None, (), None) for place in places]
        for time in range(1, len(places)):
            ends = yes * (time == len(places) - 1 and places is not episodes[-1])
            paid, action = jnp.float32([-(places[time] != goal)]), jnp.zeros((1, 1), int)
            step = Transition(
                stacks[time - 1], action, paid, stacks[time], ends & falls, ends, yes, None
            )
            state = add(state or ring.init(step, preprocessor), step, preprocessor, Clock.at())[0]
    batch = jax.jit(ring.sample)(state, preprocessor, Clock.at(), jax.random.key(0))[0]
    seen = np.array(batch.observation.vector).reshape(-1, 2)
    if "memory" not in settings:
        assert (batch.next_observation.vector[:, 1] == seen[:, 1]).all()
    rows = np.column_stack([seen, batch.reward, batch.discount])[np.array(batch.weight) > 0]
    return {key: n / len(rows) for key, n in collections.Counter(map(tuple, rows.tolist())).items()}


def test_a_goal_comes_from_later_in_the_same_episode_and_reaching_it_is_terminal():
    own = {(place, 9, -1, 0.5): 0.2 / 3 for place in range(3)}
    reached = {(0, 1, 0, 0): 0.8 / 9, (1, 2, 0, 0): 0.8 / 6, (2, 3, 0, 0): 0.8 / 3}
    missed = {(0, 2, -1, 0.5): 0.8 / 9, (0, 3, -1, 0.5): 0.8 / 9, (1, 3, -1, 0.5): 0.8 / 6}
    assert sampled(Line()) == approx(own | reached | missed, abs=0.02)


@slow
def test_a_goal_ends_nothing_where_the_environment_says_or_shows_so_and_a_fall_still_does():
    settings = {"hindsight": "final", "hindsight_share": 1}
    going_on = {(0, 3, -1, 0.5), (1, 3, -1, 0.5), (2, 3, 0, 0.5)}
    assert sampled(Endless(), **settings).keys() == going_on
    assert sampled(Line(), goal=1, **settings).keys() == going_on
    assert (2, 3, 0, 0) in sampled(Endless(), falls=True, **settings)


@slow
def test_every_reward_of_a_longer_return_is_relabelled_and_it_stops_at_the_goal():
    drawn = sampled(Line(), n_step=3, hindsight_share=1)
    assert {key for key in drawn if key[0] == 0} == {(0, 1, 0, 0), (0, 2, -1, 0), (0, 3, -1.5, 0)}


@slow
def test_a_sequence_has_one_goal_for_each_episode_in_it():
    episodes = (0, 1, 2, 3), (10, 11, 12), (20, 21)
    drawn = sampled(Line(), episodes, hindsight_share=1, memory="gru", sequence_length=4, burn_in=0)
    assert all(
        goal // 10 == place // 10 and (reward == 0) == (goal == place + 1)
        for place, goal, reward, _ in drawn
    )
    assert {goal for _, goal, *_ in drawn} == {1, 2, 3, 11, 12}


BITS = {
    "hidden": (256,),
    "learning_rate": "linear 2e-3 1e-4",
    "learning_starts": 5,
    "buffer_size": 50_000,
}
BITS |= {"updates_per_step": 0.25, "batch_size": 128, "tau": 0.05, "hindsight": "future"}


@pytest.mark.parametrize("algorithm", cases(["dqn"], []))
def test_twelve_bits_are_flipped_to_any_goal(algorithm):
    policy = train(algorithm, probes.Bits, steps=50_000, **BITS).policy
    assert rollick.evaluate(policy, probes.Bits, 200).means()["success"] >= 0.95
    one_away = {"achieved_goal": np.eye(12)[3], "desired_goal": np.zeros(12)}
    assert policy(one_away) == 3 and policy.value(one_away) == approx(0, abs=0.25)


@slow
@pytest.mark.parametrize(
    ("algorithm", "more"),
    [
        ("sac", {"workers": 1, "prioritised": True}),
        ("qrdqn", {"memory": "gru", "frame_stack": 2, "num_envs": 3}),
    ],
)
def test_it_combines_with_other_options_and_resumes_exactly(algorithm, more):
    arguments = {"size": 4, "continuous": algorithm == "sac"}
    settings = {
        "env_args": arguments,
        "steps": 600,
        "hindsight": "future",
        "log_every": 150,
        **more,
    }
    assert train(algorithm, probes.Bits, out="whole", **settings).metrics[-1]["updates"] > 300
    with pytest.raises(KeyboardInterrupt):
        train(algorithm, probes.Bits, out="cut", callback=interrupt_at(300), **settings)
    assert rollick.resume("cut", quiet=True).exact and same_weights("whole", "cut")


def test_an_environment_without_the_goal_interface_is_refused_with_both_sides():
    class Silent(probes.Bits):
        compute_reward = None

    with pytest.raises(
        rollick.Refused, match=r"needs .*compute_reward.*Silent has .*achieved_goal.*no such method"
    ):
        train("dqn", Silent, hindsight="future")
    with pytest.raises(rollick.Refused, match=r"needs a Dict .*Chain has the observation Box"):
        train("dqn", probes.Chain, hindsight="future")
    with pytest.raises(rollick.Refused, match="cannot go with --reward-clip"):
        train("dqn", probes.Bits, hindsight="future", reward_clip=1)
    with pytest.raises(rollick.Refused, match="ppo has no setting hindsight"):
        train("ppo", probes.Bits, hindsight="future")
