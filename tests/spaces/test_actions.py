"""Controls that apply at once, a branch for each of many choices, and ordered whole numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import probes
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from helpers import cases, interrupt_at, same_weights, slow, train
from pytest import approx

import rollick
from rollick.agents.common.temperature import with_warm_choices
from rollick.config.request import request_for
from rollick.core import Choices, Continuous, MixedActions
from rollick.envs.check import check
from rollick.maths.distributions import Categorical, Gaussian, SquashedGaussian, bell
from rollick.maths.mixed import Blend, Mixed
from rollick.maths.noise import best_legal, epsilon_greedy
from rollick.networks.layers import Architecture
from rollick.networks.mixed import MixedCritics
from rollick.networks.optimiser import Optimiser
from rollick.networks.values import value_of
from rollick.resolve.survey import survey
from rollick.spaces.actions import ActionLayout, choose_kind
from rollick.spaces.mixed import MixedLayout

CUES = np.eye(4, dtype=np.float32)[:2]
NESTED = spaces.Dict(
    a=spaces.Box(0, 10, (2,)),
    b=spaces.Tuple((spaces.Discrete(3, start=5), spaces.Box(0, 4, (1,), np.int64))),
    c=spaces.MultiBinary(2),
)


class Paid(probes.Cue):
    """One step, paid by `pay(cue, action)`."""

    def __init__(self, action_space, pay):
        super().__init__(spaces.Box(0, 1, (4,)), lambda cue, _: CUES[cue], action_space)
        self.pay = pay

    def step(self, action):
        assert self.action_space.contains(action), action
        return CUES[self.cue], float(self.pay(self.cue, action)), True, False, {}


class Controls(Paid):
    """The best gear is the cue, and the best power 2 or 8. Gear 2 is illegal."""

    def __init__(self):
        super().__init__(spaces.Dict(gear=spaces.Discrete(3), power=spaces.Box(0, 10, (1,))), None)

    def action_masks(self):
        return [1, 1, 0]

    def step(self, action):
        assert self.action_space.contains(action) and action["gear"] != 2, action
        miss = (action["power"][0] - 2 - 6 * self.cue) / 5
        return CUES[self.cue], float(action["gear"] == self.cue) - miss**2, True, False, {}


def test_a_mixed_action_has_its_choices_first_and_comes_back_in_the_spaces_own_form():
    layout, row = MixedLayout.of(NESTED), np.float32([2, 0, 1, -1, 0.5, 0.5])
    assert layout.spec == MixedActions((Choices((3, 2, 2)), Continuous(3)))
    action = layout.decode(row)
    plain = jax.tree.map(lambda x: x.tolist(), action)
    assert NESTED.contains(action) and plain == {"a": [0, 7.5], "b": (7, [3]), "c": [0, 1]}
    assert data_equivalence(layout.decode_each(row[None])[0], action, exact=True)
    assert layout.encode(action).tolist() == row.tolist()
    assert layout.fits(NESTED) and not layout.fits(Controls().action_space)


def test_a_mixed_mask_flags_the_choices_alone():
    layout, mask = MixedLayout.of(NESTED), [0, 1, 0, 0, 0, 1, 0]
    assert not layout.has_a_move(layout.encode_mask(mask))
    assert layout.encode_mask_with_a_move(mask).tolist() == [0, 1, 0, 1, 1, 1, 0, 1, 1, 1]
    assert not check(Controls).faults


def test_an_unbounded_control_is_named():
    with pytest.raises(rollick.Refused, match=r"action\['speed'\] has no finite"):
        MixedLayout.of(spaces.Dict(gear=spaces.Discrete(3), speed=spaces.Box(0, np.inf, (1,))))


def test_the_parts_log_probabilities_add():
    choice = Categorical.of(jnp.log(jnp.array([1.0, 3.0])), (2,), None)
    both = Mixed(choice, Gaussian(jnp.zeros(1), jnp.zeros(1)))
    expected = np.log(0.75) - 2**2 / 2 - np.log(2 * np.pi) / 2
    assert both.log_probability(jnp.array([1.0, 2.0])) == approx(expected)


def test_no_entropy_is_wanted_of_a_choice_with_one_legal_option():
    numbers = SquashedGaussian(jnp.zeros(1), jnp.zeros(1))
    for mask, expected in (([1, 0, 0], 0), ([1, 1, 0], (0.15 - 1) * np.log(2))):
        choice = Categorical.of(jnp.zeros(3), (3,), jnp.array(mask, bool))
        assert Mixed(choice, numbers).from_draw(jnp.zeros(2))[1][1] == approx(expected)


def test_the_choices_temperature_never_falls_below_the_numbers():
    for logs, expected in (([-3.0, -9], [-3, -3]), ([-3.0, -1], [-3, -1])):
        kept = with_warm_choices(Optimiser(1e-3).start(jnp.array(logs)))
        assert kept.model.tolist() == expected


def test_each_combination_of_choices_can_have_numbers_of_its_own():
    logits = jnp.log(jnp.array([1.0, 3.0, 4.0, 1.0]))
    means, log_stds = jnp.arctanh(jnp.array([[0.1], [0.2], [0.3], [0.4]])), jnp.full((4, 1), -20)
    both = Mixed(Categorical.of(logits, (2, 2), None), SquashedGaussian(means, log_stds), (2, 2))
    assert both.mode().tolist() == approx([1, 0, 0.3])
    for first, second, number in jax.vmap(both.sample)(jax.random.split(jax.random.key(0), 9)):
        assert number == approx(0.1 + 0.2 * first + 0.1 * second)
    actions = MixedActions((Choices((2, 2)), Continuous(1)))
    architecture = Architecture((4,), "tanh", "fan-in", False)
    critics = MixedCritics.create(1, 2, actions, architecture, jax.random.key(0))
    every = jnp.array([[0, 0, 0.1], [0, 1, 0.2], [1, 0, 0.3], [1, 1, 0.4]])
    expected = np.array(critics.value(jnp.ones((4, 2)), every)) @ [4, 1, 12, 3] / 20
    blended = critics.value(jnp.ones(2), both.from_draw(jnp.zeros(3))[0])
    assert float(blended) == approx(expected, abs=1e-6)


@pytest.mark.parametrize("sizes", [(2, 3), (2, 100)])
def test_a_critic_averages_over_open_choices_exactly(sizes):
    actions = MixedActions((Choices(sizes), Continuous(1)))
    architecture = Architecture((4,), "tanh", "fan-in", False)
    critics = MixedCritics.create(1, 2, actions, architecture, jax.random.key(0))
    chances = np.zeros((2, sizes[1]), np.float32)
    chances[0, :2], chances[1, 1:3] = (0.25, 0.75), 0.5
    actions = jnp.array([[0, 1, 0.3], [0, 2, 0.3], [1, 1, 0.3], [1, 2, 0.3]])
    each = critics.value(jnp.ones((4, 2)), actions)
    blended = critics.value(jnp.ones(2), Blend(jnp.array(chances), jnp.array([0.3])))
    assert float(blended) == approx(np.array(each) @ [1, 1, 3, 3] / 8, abs=1e-6)


@pytest.mark.parametrize("algorithm", cases(["ppo", "sac"], []))
def test_controls_that_apply_at_once_are_learned_resumed_and_exported(algorithm):
    train(algorithm, Controls, steps=2500, out="whole")
    with pytest.raises(KeyboardInterrupt):
        train(algorithm, Controls, steps=2500, out="broken", callback=interrupt_at(500))
    rollick.resume("broken", quiet=True)
    assert same_weights("whole", "broken")
    policy, mask = rollick.load("whole"), np.array([[1, 1, 0]] * 2, bool)
    action = policy(CUES, mask=mask)
    assert action["gear"].tolist() == [0, 1] and action["power"][:, 0] == approx([2, 8], abs=0.8)
    assert policy.value(CUES, mask=mask) == approx([1, 1], abs=0.25)
    assert policy.probabilities(CUES[1], mask=mask[1])[1] > 0.8
    rollick.export_onnx(policy, "policy.onnx")
    gear, power = onnxruntime.InferenceSession("policy.onnx").run(
        ["action.gear", "action.power"], {"observation": CUES, "action_mask": mask}
    )
    assert gear.tolist() == [0, 1] and power == approx(action["power"], abs=1e-4)


@pytest.mark.parametrize("applies", [False, True])
def test_a_survey_tells_controls_that_all_apply_from_a_choice_with_parameters(applies):
    space = spaces.Tuple((spaces.Discrete(2), spaces.Box(0, 1, (1,)), spaces.Box(0, 1, (1,))))

    def make():
        return Paid(
            space, lambda _, action: (sum(action[1:]) if applies else action[1 + action[0]])[0]
        )

    found = survey(request_for("auto", make).draft)
    assert isinstance(found.spec.actions, MixedActions) == applies


def test_each_branch_takes_its_best_legal_option_and_an_action_is_worth_their_mean():
    values, mask = jnp.array([1.0, 5, 2, 9, 4]), jnp.array([1, 1, 1, 0, 1], bool)
    best = best_legal(values, mask, (2, 3))
    assert best.tolist() == [1, 2] and value_of(values, best, (2, 3)) == (5 + 4) / 2


def test_each_branch_explores_by_itself():
    values = jnp.tile(jnp.array([1.0, 0, 1, 0]), (4000, 1))
    actions = np.array(epsilon_greedy(values, None, 0.5, jax.random.key(0), (2, 2)))
    assert actions.mean(0) == approx([0.25, 0.25], abs=0.03)
    assert actions.all(1).mean() == approx(0.25**2, abs=0.02)


@pytest.mark.parametrize("algorithm", cases(["dqn", "c51", "qrdqn", "iqn", "fqf", "pqn"], []))
def test_thousands_of_combinations_are_learned_by_branches(algorithm):
    right = np.array([[0, 1, 2, 3, 4], [4, 4, 0, 0, 1]])
    env = Paid(spaces.MultiDiscrete([5] * 5), lambda cue, action: np.mean(action == right[cue]))
    own = {"qrdqn": {"quantiles": 5}, "iqn": {"quantiles": 8}, "fqf": {"quantiles": 8}}
    policy = train(algorithm, env, steps=3000, **own.get(algorithm, {})).policy
    assert policy(CUES).tolist() == right.tolist()
    assert policy.probabilities(CUES[0])[3].tolist() == [0, 0, 0, 1, 0]
    rollick.export_onnx(policy, "policy.onnx")
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": CUES})
    assert actions.tolist() == right.tolist()


def test_a_bell_falls_with_the_square_of_the_distance_from_its_centre():
    spread = 0.5 / 5 + 0.5
    expected = -((np.array([-1.5, -1, -0.5, 0, 0.5]) / spread) ** 2) / 2
    assert np.array(bell(jnp.array([0.5, 0.0]), 5)) == approx(expected)


def test_which_whole_numbers_are_ordered():
    space = spaces.Tuple((spaces.Box(0, 100, (1,), int), spaces.MultiDiscrete([50, 3])))
    expected = {None: None, "boxes": (True, False, False), "all": (True, True, False)}
    assert {x: ActionLayout.of(space, "choices", None, x).ordered for x in expected} == expected
    both = "choices", "continuous"
    assert choose_kind(spaces.Box(0, 10**5, (1,), int), both, "boxes") == "continuous"
    assert choose_kind(spaces.Discrete(50), ["continuous"], "boxes") is None
    with pytest.raises(rollick.Refused, match="dqn values each option apart"):
        train("dqn", Paid(spaces.Discrete(50), None), ordered="all")


@slow
@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_a_quantity_is_found_in_fewer_steps_than_trying_each_value_would_take(algorithm):
    env = Paid(spaces.Discrete(1001), lambda cue, x: -abs(x - 200 - 500 * cue) / 300)
    policy = train(algorithm, env, steps=2000, ordered="all", eval_every=2000).policy
    assert policy(CUES) == approx([200, 700], abs=50)
    rollick.export_onnx(policy, "policy.onnx")
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": CUES})
    assert actions == approx(policy(CUES), abs=1)
