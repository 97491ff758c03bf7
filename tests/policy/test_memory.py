"""Torsos that remember: what they learn, and that a sequence from replay is what acting saw."""

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import SOLO, cases, interrupt_at, is_discrete, same_weights, slow, train
from pettingzoo import ParallelEnv
from pytest import approx
from test_export import assert_same, exported

import rollick
from rollick.core import Choices, Frame, Observation, Spec, Transition
from rollick.maths.counting import Clock
from rollick.networks.layers import Architecture
from rollick.networks.preprocessor import Preprocessor
from rollick.networks.recurrent import RecurrentState
from rollick.networks.torso import Torso

KEY, SPEC = jax.random.key(0), Spec(1, (), Choices((2,)), 1)
SMALL = {"memory": "gru", "memory_size": 16, "sequence_length": 8}
EPISODES = np.eye(4, dtype=np.float32)[[[0, 2, 2, 2, 3], [1, 2, 2, 2, 3]]]


def torso_of(kind, spec=SPEC):
    return Torso.create(spec, Architecture((), "relu", "fan-in", False, kind, 3), KEY)


def test_a_gru_and_an_lstm_follow_their_equations():
    def stepped(kind, carry, gates):
        memory = jax.tree.map(jnp.zeros_like, torso_of(kind).memory)
        return memory.advanced(jnp.repeat(jnp.array(carry), 3), jnp.repeat(jnp.array(gates), 3))[
            ::3
        ]

    # Keep 3/4 of 2, and take 1/4 of tanh 1.
    assert stepped("gru", [2.0], [np.log(3), 0, 1]) == approx(1.5 + 0.25 * np.tanh(1))
    cell = 0.75 * 2 + 0.5 * np.tanh(1)
    assert stepped("lstm", [9.0, 2.0], [np.log(3), 0, 0, 1]) == approx(
        np.array([0.5 * np.tanh(cell), cell])
    )


@pytest.mark.parametrize(("kind", "frames"), cases([("gru", 1), ("lstm", 2)], [("gru", 1)]))
def test_a_sampled_sequence_gives_the_features_that_acting_did(kind, frames):
    """Episodes of 3 steps, whose frames count on, in a ring that has gone round."""
    agent = rollick.DQN(
        **SMALL | {"memory": kind, "memory_size": 3},
        burn_in=4,
        buffer_size=41,
        n_step=2,
        learning_starts=0,
    )
    ring, preprocessor = agent.buffer(SPEC, frames, None), Preprocessor(None, (), frames)
    torso, add = torso_of(kind, Spec(frames, (), SPEC.actions, 1)), jax.jit(ring.add)
    act = jax.jit(lambda seen: (torso(seen), torso.remembered(seen)))
    state, features, yes = None, {}, jnp.ones(1, bool)
    for start in range(0, 56, 4):
        carry, stack = torso.blank(1), None
        for number in range(start, start + 4):
            frame, before = Frame(jnp.full((1, 1), number / 9), None, (), None), stack
            stack = preprocessor.pushed(stack, frame) if before else preprocessor.filled(frame)
            seen = preprocessor(stack)._replace(memory=RecurrentState(carry, yes))
            features[number], carry = jax.device_get(act(seen))
            if before:
                action, ends = jnp.full((1, 1), number - 1), yes * (number == start + 3)
                step = Transition(before, action, jnp.ones(1), stack, ~yes, ends, yes, None)
                state = add(state or ring.init(step, preprocessor), step, preprocessor, Clock.at())[
                    0
                ]
    batch = jax.jit(ring.sample)(state, preprocessor, Clock.at(), KEY)[0]
    seen, following = jax.jit(lambda: (torso(batch.observation), torso(batch.next_observation)))()
    numbers = np.array(batch.action[:, 0])
    assert 0.4 < batch.weight.mean() <= 0.75 and len(numbers) == 32
    for row in np.flatnonzero(batch.weight):
        number = numbers[row]
        assert seen[row] == approx(features[number][0], abs=1e-5)
        assert following[row] == approx(features[min(number + 2, number // 4 * 4 + 3)][0], abs=1e-5)


def test_no_gradient_flows_through_a_burn_in():
    torso, restart = jax.tree.map(jnp.abs, torso_of("gru")), jnp.zeros((1, 4), bool)
    recall = RecurrentState(jnp.zeros((1, 4, 3)), restart, None, steps=2, burn_in=2)
    last = jax.jit(jax.grad(lambda x: torso(Observation(x, (), None, None, recall))[-1, 1:].sum()))
    assert (last(jnp.full((1, 4, 1), 2.0)).ravel() != 0).tolist() == [False, False, True, True]


def last_actions(policy, order=(0, 1)):
    answers = []
    for episode in EPISODES[list(order)]:
        policy.reset()
        answers.append([policy(seen) for seen in episode][-1])
    return answers


CUED = [(name, "gru") for name in SOLO] + [("ppo", "lstm"), ("dqn", "lstm")]


@pytest.mark.parametrize(("algorithm", "kind"), cases(CUED, []))
def test_a_cue_is_remembered_for_its_own_episode_only(algorithm, kind):
    arguments = {"continuous": not is_discrete(algorithm)}
    steps = 12_000 if algorithm in ("ppo", "pqn") else 3000
    # An actor that settles at one bound before the cue is learned must see the other, and be free.
    more = {"epsilon": 0.3, "output_penalty": 1e-3} if algorithm in ("ddpg", "td3") else {}
    run = train(
        algorithm,
        probes.Recollect,
        env_args=arguments,
        steps=steps,
        **SMALL | {"memory": kind} | more,
        learning_rate=3e-3,
    )
    policy = rollick.load(run.path)
    assert rollick.evaluate(policy, probes.Recollect, 40, env_args=arguments).mean_return == 1
    assert np.array_equal(last_actions(policy), last_actions(policy, (1, 0))[::-1])
    assert policy.value(EPISODES[0, -1]) != (policy.reset(), policy.value(EPISODES[0, -1]))[1]


@slow
def test_without_memory_the_cue_is_lost():
    policy = train("ppo", probes.Recollect).policy
    assert rollick.evaluate(policy, probes.Recollect, 200).mean_return == approx(0.5, abs=0.1)


@pytest.mark.parametrize("algorithm", cases(["ppo", "dqn"], ["ppo"]))
def test_memory_and_masks_work_together_and_both_are_exported(algorithm):
    # At a steady high rate PPO can unlearn it, once all that is left of its advantages is noise.
    steps, rate = (6000, "linear 3e-3 0") if algorithm == "ppo" else (3000, 3e-3)
    arguments = {"masked": True}
    policy = train(
        algorithm, probes.Recollect, env_args=arguments, steps=steps, learning_rate=rate, **SMALL
    ).policy
    assert rollick.evaluate(policy, probes.Recollect, 40, env_args=arguments).mean_return == 1
    model, mask = exported(policy), np.array([[0, 1, 0, 1]] * 2, bool)
    state = np.zeros((2, model.inputs["state"].shape[1]), np.float32)
    for seen in EPISODES.swapaxes(0, 1):
        answer = model({"observation": seen, "action_mask": mask, "state": state})
        assert_same(answer, policy(seen, mask=mask))
        state = answer["next_state"]
    assert answer["action"].tolist() == [1, 3]


@slow
@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_memory_survives_a_checkpoint_in_mid_episode(algorithm):
    settings = {"env_args": {"continuous": True}, "steps": 600, "log_every": 101, **SMALL}
    train(algorithm, probes.Recollect, out="whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        train(algorithm, probes.Recollect, out="cut", callback=interrupt_at(303), **settings)
    assert rollick.resume("cut", quiet=True).exact and same_weights("whole", "cut")


class Pair(ParallelEnv):
    """Two agents, each with a cue of its own."""

    def __init__(self):
        self.possible_agents, self.metadata = ["a_0", "a_1"], {}
        self.envs = {name: probes.Recollect() for name in self.possible_agents}

    def observation_space(self, agent):
        return probes.Recollect.observation_space

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents
        seeds = dict(zip(self.agents, (seed, seed and seed + 1), strict=True))
        return {name: env.reset(seed=seeds[name])[0] for name, env in self.envs.items()}, {}

    def step(self, actions):
        answers = zip(*(env.step(actions[name]) for name, env in self.envs.items()), strict=True)
        return tuple(dict(zip(self.agents, column, strict=True)) for column in answers)


@slow
@pytest.mark.parametrize(("algorithm", "shared"), [("mappo", True), ("ippo", False)])
def test_each_member_of_a_team_has_its_own_memory(algorithm, shared):
    run = train(algorithm, Pair, steps=12_000, share_actors=shared, learning_rate=3e-3, **SMALL)
    assert rollick.evaluate(run.policy, Pair, 40).mean_return == 1
    assert last_actions(rollick.load(run.path, agent="a_1")) == [0, 1]


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "message"),
    [
        ("erl", "Pendulum-v1", {}, "ERL has no memory"),
        ("maddpg", Pair, {}, "MADDPG has no memory"),
        ("paddpg", "rollick/Platform-v0", {"monte_carlo": 0.2}, "--monte-carlo 0"),
        (
            "ppo",
            probes.Chain,
            {"sequence_length": 10},
            "64 steps does not split into sequences of 10",
        ),
    ],
)
def test_what_memory_cannot_go_with_is_refused(algorithm, env, settings, message):
    with pytest.raises(rollick.Refused, match=message):
        train(algorithm, env, **SMALL | settings)
