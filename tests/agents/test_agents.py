"""Each algorithm against worked numbers, and against probes with known answers."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import SOLO, column, giving, is_discrete, slow, small, train, weights
from pytest import approx

import rollick
from rollick.core import Batch, Choices, Continuous, Observation, Spec, Transition
from rollick.maths.counting import Clock
from rollick.schedules import Linear

KEY = jax.random.key(0)
SEEN = Observation(jnp.zeros((1, 3)), (), None)


def with_head(holder, **fields):
    head = dataclasses.replace(holder.model.head, **fields)
    return dataclasses.replace(holder, model=holder.model._replace(head=head))


def with_critics(holder, *values):
    return with_head(holder, members=tuple(map(giving, holder.model.head.members, values)))


def one_step(action, gamma, following=SEEN):
    return Batch(SEEN, jnp.array([action]), jnp.ones(1), jnp.full(1, gamma), following, jnp.ones(1))


@pytest.mark.parametrize(
    ("double", "mask", "target", "loss"),
    [(False, None, 5.5, 3.0), (True, None, 2.8, 0.32), (False, [[True, False]], 2.8, 0.32)],
)
def test_dqn_targets_the_best_legal_next_action(double, mask, target, loss):
    agent = rollick.DQN(hidden=(), double=double)
    state = agent.init(Spec(3, (), Choices((2,)), 1), KEY)
    # Online, Q(s) is [2, 1] and Q(s') is [3, 1]. The target network gives [2, 5].
    net = state.online.model.head.net
    mlp = giving(net.advantage, 2.0, 1.0)
    layer = dataclasses.replace(mlp.layers[0], weight=jnp.zeros((3, 2)).at[0, 0].set(1))
    online = dataclasses.replace(net, advantage=dataclasses.replace(mlp, layers=(layer,)))
    slow = dataclasses.replace(net, advantage=giving(mlp, 2.0, 5.0))
    state = state._replace(
        online=with_head(state.online, net=online), target=with_head(state.target, net=slow)
    )
    batch = one_step([0], 0.9, Observation(jnp.ones((1, 3)), (), mask and jnp.array(mask)))
    assert agent.targets(state, batch) == approx(target)
    assert jax.jit(agent.learn)(state, batch, Clock.at(), KEY)[1]["value_loss"] == approx(
        loss, abs=1e-5
    )


def test_td3_targets_the_lower_critic():
    agent = rollick.TD3(hidden=())
    state = agent.init(Spec(3, (), Continuous(2), 1), KEY)
    delayed = state.delayed._replace(
        target_critic=with_critics(state.delayed.target_critic, 5.0, 4.0)
    )
    assert agent.targets(state._replace(delayed=delayed), one_step([0.0, 0], 0.99), KEY) == approx(
        4.96
    )


def test_td3_moves_its_actor_and_targets_at_every_second_update_only():
    agent, batch = rollick.TD3(hidden=()), one_step([0.5, 0], 0.99)
    learn, states = jax.jit(agent.learn), [agent.init(Spec(3, (), Continuous(2), 1), KEY)]
    for update in range(4):
        states.append(learn(states[-1], batch, Clock.at(updates=update), KEY)[0])
    actor = [float(s.delayed.actor.model.mlp.layers[0].bias[0]) for s in states]
    target = [
        float(s.delayed.target_critic.model.head.members[0].layers[0].bias[0]) for s in states
    ]
    assert (np.diff([actor, target]) != 0).tolist() == [[False, True, False, True]] * 2
    first, second = (member.layers[0].weight for member in states[0].critic.model.head.members)
    assert not np.array_equal(first, second)


def test_sac_adds_the_price_of_entropy_and_lowers_it_when_there_is_entropy_to_spare():
    agent = rollick.SAC(hidden=(), temperature=0.2)
    state = agent.init(Spec(3, (), Continuous(2), 1), KEY)
    # At the mean of 0, log pi is -2 log std - log 2 pi, which this makes -1.5.
    log_std = (1.5 - np.log(2 * np.pi)) / 2
    actor = state.policy.actor
    mlp = giving(actor.model.mlp, 0.0, 0.0, log_std, log_std)
    policy = state.policy._replace(actor=dataclasses.replace(actor, model=type(actor.model)(mlp)))
    state = state._replace(policy=policy, target_critic=with_critics(state.target_critic, 5.0, 4.0))
    draw = jnp.zeros((1, 2))
    assert agent.targets(state, one_step([0.0, 0], 0.99), draw) == approx(
        1 + 0.99 * (4 + 0.2 * 1.5)
    )
    improved = agent.improve(policy, state.critic.model.head, SEEN.vector, draw, Clock.at())
    # Adam's first moment is a tenth of the gradient, which is 1.5 - (-2).
    assert improved.log_temperature.adam.mu[0][0] == approx(0.35)
    assert agent.current_temperature(improved) < 0.2


ON_A_GRID = {"atoms": 3, "normalise_rewards": True, "largest_return": 2}


def test_sac_with_atoms_backs_up_the_distribution_with_the_lower_mean():
    agent = rollick.SAC(hidden=(), temperature=0, **ON_A_GRID)
    state = agent.init(Spec(3, (), Continuous(2), 1), KEY)
    member, batch = state.critic.model.head.members[0], one_step([0.0, 0], 0.5)
    higher, lower = giving(member, 0.0, 0.0, np.log(2)), giving(member, np.log(2), 0.0, 0.0)
    state = state._replace(
        critic=with_head(state.critic, members=(giving(member, 0.0, 0.0, 0.0),) * 2),
        target_critic=with_head(state.target_critic, members=(higher, lower)),
    )
    # The atoms -2, 0 and 2 have 1/2, 1/4 and 1/4, and move to 0, 1 and 2.
    assert agent.targets(state, batch, jnp.zeros((1, 2)))[0] == approx([0, 0.625, 0.375])
    learned = agent.learn(state, batch, Clock.at(), KEY)
    assert learned.metrics["value_loss"] == approx(np.log(3))
    assert learned.metrics["value_error"] == approx(0.75)


@pytest.mark.parametrize(
    ("env", "settings", "cure"),
    [
        ("Pendulum-v1", {"normalise_rewards": False}, "Add --normalise-rewards"),
        ("Pendulum-v1", {"loss": "huber"}, "Leave out that or --loss"),
        ("rollick/Platform-v0", {}, "only for actions that are all numbers"),
    ],
)
def test_sac_refuses_atoms_where_they_cannot_serve(env, settings, cure):
    with pytest.raises(rollick.Refused, match=cure):
        rollick.train("sac", env, **ON_A_GRID | settings)


def test_sacv_targets_its_slow_value_network():
    agent = rollick.SACV(hidden=())
    state = agent.init(Spec(3, (), Continuous(2), 1), KEY)
    slow_value = dataclasses.replace(state.value.model, mlp=giving(state.value.model.mlp, 4.0))
    state = state._replace(target_value=dataclasses.replace(state.target_value, model=slow_value))
    assert agent.targets(state, one_step([0.0, 0], 0.5)) == approx(3)


def test_tqc_drops_the_highest_of_all_its_critics_quantiles():
    agent = rollick.TQC(
        hidden=(), critic_hidden=(), critics=2, quantiles=3, dropped_quantiles=1, temperature=0
    )
    state = agent.init(Spec(3, (), Continuous(2), 1), KEY)
    members = state.target_critic.model.head.members
    members = giving(members[0], 5.0, 4.0, 6.0), giving(members[1], 2.0, 3.0, 2.0)
    state = state._replace(target_critic=with_head(state.target_critic, members=members))
    targets = agent.targets(state, one_step([0.0, 0], 0.9), jnp.zeros((1, 2)))
    assert targets[0] == approx(1 + 0.9 * np.array([2, 2, 3, 4]))


@pytest.mark.parametrize(
    ("threshold", "loss"), [(1, 0.0625), (Linear(0.05, 1, 100), 0.2375), (0, 0.25)]
)
def test_tqc_squares_only_the_errors_under_its_threshold(threshold, loss):
    sizes = {"hidden": (), "critic_hidden": (), "critics": 1, "quantiles": 2}
    agent = rollick.TQC(**sizes, dropped_quantiles=0, huber_threshold=threshold)
    state = agent.init(Spec(3, (), Continuous(2), 1), KEY)
    members = (giving(state.critic.model.head.members[0], 0.5, 0.5),)
    state = state._replace(critic=with_head(state.critic, members=members))
    # Both quantiles are 0.5 under the reward of 1, and their fractions average a half.
    learned = agent.learn(state, one_step([0.0, 0], 0.0), Clock.at(), KEY)
    assert learned.metrics["value_loss"] == approx(loss)


def test_ou_noise_has_its_stationary_spread_and_correlation():
    agent, spec = rollick.DDPG(noise=0.2), Spec(3, (), Continuous(2), 500)

    def step(noise, key):
        return (agent.with_noise(jnp.zeros((500, 2)), noise, Clock.at(), key).carry,) * 2

    noise = 0.2 * np.array(
        jax.lax.scan(step, agent.carry(spec), jax.random.split(KEY, 300))[1][50:]
    )
    assert (noise.mean(), noise.var()) == approx((0, 0.144144), abs=0.006)
    assert np.mean(noise[1:] * noise[:-1]) / noise.var() == approx(0.85, abs=0.01)


@pytest.mark.parametrize(("value_target", "first_target"), [("gae", 1.45), ("returns", 1.9)])
def test_ppo_starts_at_a_ratio_of_one_and_regresses_on_the_chosen_target(
    value_target, first_target
):
    agent = rollick.PPO(hidden=(), gamma=0.9, gae_lambda=0.5, value_target=value_target, log_std=1)
    state = agent.init(Spec(3, (), Continuous(2), 1), KEY)
    decision = agent.act(state, SEEN, None, Clock.at(), KEY)
    no = jnp.zeros(1, bool)
    step = Transition(SEEN, decision.action, jnp.ones(1), SEEN, no, no, ~no, decision.extras)
    samples = agent.samples(state, jax.tree.map(lambda x: jnp.stack([x, x]), step))
    assert samples.target[:, 0] == approx(np.array([first_target, 1]))
    _, metrics = agent.total_loss(state.actor.model, state.critic.model, samples, Clock.at())
    assert (metrics["kl"], metrics["clip_fraction"]) == approx((0, 0), abs=1e-6)


CASES = [(name, not is_discrete(name)) for name in SOLO] + [pytest.param("ppo", True, marks=slow)]


@pytest.mark.parametrize(("algorithm", "continuous"), CASES)
def test_values_are_right_at_every_kind_of_end_and_the_best_action_is_found(algorithm, continuous):
    probe = probes.Skills
    # A method that learns from rollouts needs more steps to carry a value round a loop.
    more = {"steps": 8000} if "rollout_steps" in small(algorithm) else {}
    # These actors climb to the critic's peak, which small ReLU layers put at a corner nearby.
    if algorithm in ("ddpg", "td3"):
        more |= {"steps": 6000, "learning_rate": "linear 5e-3 1e-4", "critic_activation": "tanh"}
    run = train(algorithm, probe, env_args={"continuous": continuous}, **more)
    states = probe.STATES
    assert run.policy.value(states[:5]) == approx(np.array(probe.VALUES), rel=0.05)
    action = run.policy(states[probe.CHOICE])
    if continuous:
        assert np.abs((action - probe.BEST_SETTING) / (5, 0.02)).max() < 0.05
    else:
        assert action == probe.BEST_CHOICE
    assert set(column(run, "train/length")) == {1}
    assert run.policy(states)[probe.CHOICE] == approx(action, abs=1e-5)
    assert {"learn/value_loss", "learn/value", "learn/value_error", "learn/learning_rate"} <= set(
        run.metrics[-1]
    )


SPACES = {
    "Box": (
        spaces.Box(-2, 3, (2, 2), np.float64),
        lambda name: not is_discrete(name) or name == "ppo",
    ),
    "Discrete": (spaces.Discrete(3, start=5), is_discrete),
    "MultiDiscrete": (spaces.MultiDiscrete([2, 3], start=[-1, 4]), is_discrete),
    "MultiBinary": (spaces.MultiBinary(3), lambda name: True),
}


@pytest.mark.parametrize(
    ("algorithm", "space", "fits"),
    [
        pytest.param(
            name, space, fits(name), id=f"{name}-{kind}", marks=[pytest.mark.slow] * fits(name)
        )
        for name in SOLO
        for kind, (space, fits) in SPACES.items()
    ],
)
def test_every_action_sent_is_in_the_space_or_the_pair_is_refused(algorithm, space, fits):
    env = probes.Cue(spaces.Discrete(2), lambda cue, _: cue, space)
    if fits:
        assert train(algorithm, env, steps=300).metrics[-1]["updates"] > 0
    else:
        with pytest.raises(rollick.Refused, match=r"needs .* actions.* Use .*ppo"):
            train(algorithm, env)


@pytest.mark.parametrize(
    ("rollout", "batch"),
    [
        pytest.param(65, 64, marks=slow),
        pytest.param(4, 1, marks=slow),
        pytest.param(1, 64, marks=slow),
    ],
)
def test_ppo_stays_finite_with_odd_minibatches_and_equal_advantages(rollout, batch):
    env = probes.Cue(spaces.Discrete(1), lambda *_: 0, right=lambda _: None)
    run = rollick.train(
        "ppo", env, **small("ppo", steps=1105, rollout_steps=rollout, batch_size=batch)
    )
    assert run.metrics[-1]["updates"] >= 100
    assert all(np.isfinite(array).all() for array in weights(run.path).values())
