"""A choice with parameters: its spaces, its maths and its four methods."""

import dataclasses
import itertools

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from helpers import (
    PARAMETERISED,
    cases,
    column,
    interrupt_at,
    same_weights,
    slow,
    train,
    without_times,
)
from probes import Probe, one_hot
from pytest import approx

import rollick
from rollick.agents.common.ppo_loss import Sample
from rollick.core import Frame, Observation, Parameterised, Spec, Transition
from rollick.envs.check import check
from rollick.maths.counting import Clock
from rollick.maths.distributions import Categorical, Gaussian
from rollick.maths.parameterised import Hybrid, inverting, ownership
from rollick.networks.layers import MLP, Dense
from rollick.networks.parameterised import ChoiceValues
from rollick.spaces.parameterised import ParameterisedLayout

KEY = jax.random.key(0)


def unit(size=1):
    return spaces.Box(0, 1, (size,))


FORMS = {
    "nested": spaces.Tuple((spaces.Discrete(3), spaces.Tuple([unit(), unit(), unit()]))),
    "dict": spaces.Dict(kind=spaces.Discrete(3), p0=unit(), p1=unit(), p2=unit()),
    "one of": spaces.OneOf([unit(), unit(), unit()]),
}


class Strength(Probe):
    """One step. Choice 1 pays 1 minus its parameter's distance from 0.7; the others pay 0.2.

    With `masked`, choice 1 is illegal half the time, and raises.
    """

    observation_space = spaces.Box(0, 1, (4,))

    def __init__(self, form="nested", masked=False):
        self.form, self.action_space, self.masked = form, FORMS[form], masked

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.barred = int(self.masked and self.np_random.random() < 0.5)
        return one_hot(self.barred, 4), self.info()

    def info(self):
        return {"action_mask": [1, 1 - self.barred, 1]} if self.masked else {}

    def read(self, action):
        if self.form == "dict":
            return action["kind"], action["p1"][0]
        return action[0], action[1][0] if self.form == "one of" else action[1][1][0]

    def step(self, action):
        assert self.action_space.contains(action), action
        choice, parameter = self.read(action)
        assert not (self.barred and choice == 1), "an illegal choice"
        reward = 1 - abs(float(parameter) - 0.7) if choice == 1 else 0.2
        return one_hot(0, 4), reward, True, False, self.info() | {"goal": choice == 1}


class Trail(Strength):
    """Random starts and lengths, ended by the clock or by chance."""

    def reset(self, *, seed=None, options=None):
        answer = super().reset(seed=seed)
        self.left = self.np_random.integers(5, 30)
        return answer

    def step(self, action):
        self.left -= 1
        seen, reward = self.np_random.random(4, np.float32), super().step(action)[1]
        return seen, reward, seen[0] > 0.97, not self.left, {}


@pytest.mark.parametrize(
    ("output", "ascent", "inverted"),
    [(0.8, 2, 0.2), (0.8, -2, -1.8), (1.2, 2, -0.2), (1.2, -2, -2.2), (-1.5, -2, 0.5)],
)
def test_a_gradient_shrinks_toward_a_bound_and_turns_round_beyond_it(output, ascent, inverted):
    assert -jax.grad(lambda x: -ascent * inverting(x))(jnp.float32(output)) == approx(
        inverted, abs=1e-6
    )


@pytest.mark.parametrize(
    ("bounding", "outputs", "slopes"),
    [("zero", (0.8, 1.2), (1, 0)), ("invert", (0.8, 1.2), (0.9, 1.1))],
)
def test_only_a_zeroed_gradient_is_lost_beyond_a_bound(bounding, outputs, slopes):
    agent = rollick.MPDQN(hidden=(), bounding=bounding)
    actor = agent.init(Spec(3, (), Parameterised((1, 1)), 1), KEY).actor.model
    actor = eqx.tree_at(lambda x: x.mlp.layers[0].bias, actor, jnp.array(outputs))
    assert actor(jnp.zeros(3)) == approx(np.array(outputs))
    gradient = jax.grad(lambda x: x(jnp.zeros(3)).sum())(actor)
    assert gradient.mlp.layers[0].bias == approx(np.array(slopes))


@pytest.mark.parametrize(
    ("terminated", "targets"), [(True, [3.484, 1.08, 2]), (False, [4.213, 1.89, 6.5])]
)
def test_a_target_is_mixed_with_the_whole_episodes_return(terminated, targets):
    agent = rollick.PADDPG(gamma=0.9, monte_carlo=0.2, buffer_size=7, learning_starts=0)
    ring = agent.buffer(Spec(1, (), Parameterised((1,)), 1), 1, None)

    def preprocess(stack):
        return Observation(stack.numbers[:, 0], (), None)

    def step(place, reward, ends=False):
        frames = [Frame(jnp.full((1, 1, 1), x, float), None, (), None) for x in (place, place + 1)]
        flags = jnp.array([[ends and terminated], [ends and not terminated], [True]])
        return Transition(
            frames[0], jnp.zeros((1, 2)), jnp.array([reward]), frames[1], *flags, None
        )

    # One earlier episode makes this one wrap round the ring, and a later one is unfinished.
    steps = [step(7, 9.0), step(8, 9.0), step(9, 9.0), step(10, 9.0, True)]
    steps += [step(0, 1.0), step(1, 0.0), step(2, 2.0, True), step(20, 9.0), step(21, 9.0)]
    state, add = (
        ring.init(steps[0], preprocess),
        jax.jit(lambda *x: ring.add(*x, preprocess, Clock.at())),
    )
    for each in steps:
        state = add(state, each)[0]
    batch = jax.jit(lambda state: ring.sample(state, preprocess, Clock.at(), KEY)[0])(state)
    values = jnp.array([0.0, 3, 1, 5])
    mixed = agent.mixed_targets(batch, lambda seen: values[seen.vector[:, 0].astype(int)])
    places = np.array(batch.observation.vector[:, 0], int)
    assert set(places) == {0, 1, 2}
    assert mixed == approx(np.array(targets)[places], abs=1e-5)
    assert batch.scaled(2.0).ending.reward == approx(2 * np.array(batch.ending.reward))


@pytest.mark.parametrize(
    ("multi_pass", "values", "gradient"), [(False, [-1, 0.5], [7, 9]), (True, [2, -2], [2, 6])]
)
def test_multiple_passes_keep_each_choice_to_its_own_parameters(multi_pass, values, gradient):
    layer = Dense(jnp.array([[1.0, 2, 3], [4, 5, 6]]).T, jnp.zeros(2))
    critic, x = ChoiceValues(MLP((layer,), (), "relu"), (1, 1), multi_pass), jnp.array([0.5, -1])
    assert critic(jnp.ones(1), x).tolist() == values
    assert jax.grad(lambda x: critic(jnp.ones(1), x).sum())(x).tolist() == gradient


def test_hybrid_ppo_clips_the_choice_and_its_parameters_apart():
    def policy(chance, mean):
        choice = Categorical(jnp.log(jnp.array([[chance, 1 - chance]])))
        return Hybrid(
            choice, Gaussian(jnp.array(mean), jnp.log(jnp.full(2, 0.5))), ownership((1, 1))
        )

    # The second parameter was not used, so how far its mean moves does not matter.
    action, one = jnp.array([1, 0, 0.5, 0.9]), jnp.float32(1)
    old, new = (policy(*x).log_probability(action) for x in [(0.5, [0.0, 0]), (0.55, [0.3, -1])])
    assert jnp.exp(new - old) == approx(np.array([1.1, 1.521962]), abs=1e-5)
    terms = rollick.PPO().terms(Sample(None, None, old, one, one, one), new, one, one, Clock.at())
    assert terms["actor_loss"] == approx(-2.3, abs=1e-5)
    widened = jax.grad(
        lambda x: policy(0.75, [0.0, 0])._replace(parameters=Gaussian(0, x)).entropy()
    )
    assert widened(jnp.zeros(2)) == approx(np.array([0.75, 0.25]))


UNEQUAL = spaces.Box(0, 100, (2,)), spaces.Box(0, 1, (0,)), spaces.Box(-4, 4, (1,), np.float64)
ROW = np.array([0.1, 0.2, 0.9, -1, 0.5, 2])


@pytest.mark.parametrize(
    ("space", "sizes", "expected"),
    [
        (spaces.Tuple((spaces.Discrete(3, start=5), *UNEQUAL)), None, (7, [0, 75], [], [4])),
        (spaces.Tuple((spaces.Tuple(UNEQUAL), spaces.Discrete(3))), None, (([0, 75], [], [4]), 2)),
        (spaces.Tuple((spaces.Discrete(3), unit(3))), (2, 0, 1), (2, [0, 0.75, 1])),
        (spaces.OneOf([UNEQUAL[0], spaces.Discrete(1), UNEQUAL[2]]), None, (2, [4])),
    ],
)
def test_an_action_comes_back_in_the_declared_structure(space, sizes, expected):
    layout = ParameterisedLayout.of(space, sizes=sizes)
    action = layout.decode(ROW)
    assert layout.sizes == (2, 0, 1) and space.contains(action) and layout.fits(space)
    assert jax.tree.map(lambda x: x.tolist(), action) == expected
    assert not layout.fits(FORMS["nested"])


@pytest.mark.parametrize(
    ("space", "settings", "message"),
    [
        (spaces.Discrete(3), {}, r"needs a choice with parameters, such as Tuple.* Use dqn"),
        (spaces.Tuple((spaces.Discrete(2), spaces.Discrete(2), unit())), {}, "such as Tuple"),
        (spaces.Tuple((spaces.Discrete(3), unit(3))), {}, "--parameter-sizes, or declare"),
        (spaces.Tuple((spaces.Discrete(2), unit(3))), {"parameter_sizes": (1, 1)}, "sum to 3"),
        (spaces.OneOf([unit(), spaces.Box(0, np.inf, (1,))]), {}, r"action\[1\] has no finite"),
        (FORMS["dict"], {"initial_parameters": (0,)}, "needs 3 values"),
    ],
)
def test_a_space_that_is_not_a_choice_with_bounded_parameters_is_refused(space, settings, message):
    env = Strength()
    env.action_space = space
    env.step = None
    with pytest.raises(rollick.Refused, match=message):
        rollick.train("mpdqn", env, **settings)


def test_other_algorithms_point_to_these():
    with pytest.raises(rollick.Refused, match="Use sac or ppo or paddpg or pdqn or mpdqn"):
        rollick.train("td3", Strength)
    assert not check(Strength, {"masked": True}).faults


@pytest.mark.parametrize(
    ("algorithm", "form"),
    cases(
        [*itertools.product(PARAMETERISED, ["nested", "dict"]), ("mpdqn", "one of")],
        [("mpdqn", "one of")],
    ),
)
def test_the_best_choice_is_found_with_its_best_parameter(algorithm, form):
    run, env = train(algorithm, Strength, env_args={"form": form}), Strength(form)
    action = rollick.load(run.path)(one_hot(0, 4))
    assert env.action_space.contains(action)
    assert env.read(action) == (1, approx(0.7, abs=0.05))
    assert run.policy.value(one_hot(0, 4)) == approx(1, abs=0.1 if algorithm == "ppo" else 0.05)
    assert set(column(run, "train/info/steps_per_goal")) == {1}
    assert 0 < column(run, "train/info/goal")[0] < 1


@slow
@pytest.mark.parametrize("algorithm", PARAMETERISED)
def test_an_illegal_choice_is_never_taken(algorithm):
    run = train(algorithm, Strength, env_args={"masked": True})
    result = rollick.evaluate(run.policy, Strength(masked=True), 40)
    assert min(result.returns) == approx(0.2) and max(result.returns) > 0.9


@pytest.mark.parametrize("algorithm", cases(PARAMETERISED, ["paddpg"]))
def test_a_run_stopped_in_mid_episode_ends_as_if_it_never_was(algorithm):
    train(algorithm, Trail, out="whole", steps=700)
    with pytest.raises(KeyboardInterrupt):
        train(algorithm, Trail, out="broken", steps=700, callback=interrupt_at(500))
    assert rollick.resume("broken", quiet=True).exact
    assert same_weights("whole", "broken")
    assert without_times("whole") == without_times("broken")


def test_initial_parameters_are_where_the_actor_starts():
    agent = rollick.MPDQN(hidden=(), initial_parameters=(-0.8, 0.5))
    for each in (agent, dataclasses.replace(agent, bounding="squash")):
        actor = each.init(Spec(3, (), Parameterised((1, 1)), 1), KEY).actor.model
        assert actor(jnp.zeros(3)) == approx(np.array([-0.8, 0.5]), abs=1e-5)


class OldSoccer:
    """As gym-soccer is: a Tuple declared, a flat vector read, and a status for the end."""

    observation_space = spaces.Box(0, 1, (4,))
    action_space = spaces.Tuple((spaces.Discrete(3), unit(), unit(), unit()))

    def __init__(self):
        self.endings = itertools.cycle(
            [(2, "GOAL"), (6, "OUT_OF_TIME"), (4, "GOAL"), (1, "OUT_OF_BOUNDS")]
        )

    def reset(self):
        self.left, self.ending = next(self.endings)
        return one_hot(0, 4)

    def step(self, action):
        assert action.shape == (4,) and action[0] in (0, 1, 2)
        self.left -= 1
        return one_hot(0, 4), 0, not self.left, {"status": "IN_GAME" if self.left else self.ending}


def test_gym_soccer_is_sent_a_flat_vector_and_its_status_gives_the_goal_rate():
    policy = train("mpdqn", OldSoccer, flat_actions=True, steps=50).policy
    means = rollick.evaluate(policy, OldSoccer, 8).means()
    assert (means["goal"], means["steps_per_goal"]) == (0.5, 3)
    env, ends = rollick.make(OldSoccer), []
    for length in (2, 6):
        env.reset()
        ends.append([env.step(np.zeros(4))[2:4] for _ in range(length)][-1])
    assert ends == [(True, False), (False, True)]
    assert rollick.evaluate(policy, gymnasium.Wrapper(env), 1).lengths == [4]
