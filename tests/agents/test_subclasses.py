"""Changing a built-in algorithm by subclassing it, and PPO's optional safeguards."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from game_probes import Again, Stones
from helpers import cases, column, same_weights, slow, small, train
from pytest import approx
from team_probes import Cues

import rollick
from rollick.agents import ALGORITHMS, parts
from rollick.agents.common.extra_losses import learn_from
from rollick.buffers.rollout import over_epochs
from rollick.cli import main
from rollick.config.request import request_for
from rollick.core import Choices, Continuous
from rollick.resolve.preparation import prepare

CLOCK, KEY = parts.Clock.at(), jax.random.key(0)


@dataclass(frozen=True, kw_only=True)
class Narrow(rollick.SAC):
    hidden: tuple[int, ...] = (8,)
    pull: float = parts.setting(1.0, "Weight of the pull toward an action of 0.5.")

    def extra_actor_loss(self, networks, batch, clock, key):
        action = networks.actor.distribution(networks.torso(batch.observation)).mode()
        return self.pull * ((action - 0.5) ** 2).sum(-1)


@pytest.mark.parametrize("given", [Narrow, f"{__file__}:Narrow"], ids=["class", "name"])
def test_a_subclass_has_its_parents_preset_under_its_own_defaults_and_the_flags(given):
    parent = request_for("sac", "Pendulum-v1").settings.values()
    assert request_for(given, "Pendulum-v1").settings.values() == parent | {
        "hidden": (8,),
        "pull": 1.0,
    }
    assert request_for(given, "Pendulum-v1", hidden=4).settings.agent.hidden == (4,)
    assert request_for(given, "Pendulum-v1", preset=False).settings.agent.gamma == 0.99
    assert request_for(given, "Pendulum-v1", preset="mujoco").settings.run.num_envs == 8


def test_an_instance_is_still_used_as_it_is():
    assert request_for(Narrow(), "Pendulum-v1").settings.agent.gamma == 0.99


def test_a_subclass_is_adapted_to_self_play_as_its_parent_is():
    requests = [request_for(x, Stones) for x in (type("Mine", (rollick.PPO,), {}), "ppo")]
    with contextlib.ExitStack() as opened:
        own, parent = (prepare(each, None, None, opened)[1] for each in requests)
    assert own.values() == parent.values() and own.agent.hidden == (128, 128)


@pytest.mark.parametrize("body", [{"gamma": 0.5}, {"pull": parts.setting(1.0, "New.")}])
def test_settings_outside_a_dataclass_are_refused_and_not_ignored(body):
    with pytest.raises(rollick.Refused, match="Write @dataclass"):
        request_for(type("Mine", (rollick.SAC,), body), "Pendulum-v1")


def with_terms(parent, **terms):
    hooks = {
        f"extra_{part}_loss": lambda self, networks, batch, clock, key, term=term: term(networks)
        for part, term in terms.items()
    }
    return type("Mine", (ALGORITHMS[parent],), hooks)


def updated(agent, actions, weight=(1.0, 1.0)):
    """Trace one update on two samples, and give the networks before it with its result."""
    seen = parts.Observation(jnp.ones((2, 3)), (), None)
    action = jnp.zeros((2, 1), int if isinstance(actions, Choices) else float)
    batch = parts.Batch(seen, action, jnp.zeros(2), jnp.zeros(2), seen, jnp.array(weight))

    def update():
        state = agent.init(parts.Spec(3, (), actions, 1), KEY)
        return state, learn_from(agent, state, batch, CLOCK, KEY)

    return update


def test_the_terms_gradient_is_added_to_the_losss_and_samples_count_by_their_weight():
    def each(networks):
        return networks.critic.net.advantage.layers[-1].bias[1] * jnp.array([4.0, 100.0])

    agent = with_terms("dqn", critic=each)(hidden=(), adam_betas=(0, 0))
    before, learned = jax.jit(updated(agent, Choices((2,)), weight=(0.5, 0.0)))()
    # Action 1 was never taken, so its bias has only the term's slope: (0.5 * 4 + 0 * 100) / 2.
    assert learned.state.online.adam.mu[0][-1] == approx(1)
    assert learned.state.online.adam.mu[0][-2] != 0
    bias = before.online.model.head.net.advantage.layers[-1].bias[1]
    assert learned.metrics["extra_critic_loss"] == approx(bias)
    assert jax.tree.structure(learned.state) == jax.tree.structure(before)


@pytest.mark.parametrize(
    ("kind", "actions", "message"),
    [
        (with_terms("dqn", actor=lambda x: 0), Choices((2,)), "no actor.*extra_critic_loss"),
        (with_terms("bc", critic=lambda x: 0), Choices((2,)), "no critic.*extra_actor_loss"),
        (with_terms("td3", actor=lambda x: jnp.ones((2, 1))), Continuous(1), r"\(2,\).*\(2, 1\)"),
        (with_terms("td3", actor=lambda x: None), Continuous(1), "returned None"),
    ],
)
def test_a_term_that_could_not_work_is_refused(kind, actions, message):
    with pytest.raises(rollick.Refused, match=message):
        jax.eval_shape(updated(kind(hidden=()), actions))


def squares(network):
    return sum((leaf**2).sum() for leaf in jax.tree.leaves(network))


@slow
@pytest.mark.parametrize("algorithm", [name for name in ALGORITHMS if name != "ars"])
def test_every_algorithm_minimises_the_terms_that_it_has_a_network_for(algorithm):
    kind = ALGORITHMS[algorithm]
    terms = {"actor": lambda x: 1e3 * squares(x.actor), "critic": lambda x: 1e3 * squares(x.critic)}
    if algorithm in ("bc", "bandit"):
        del terms["critic"]
    elif issubclass(kind, parts.WithEpsilon):
        del terms["actor"]
    action = kind.accepts[0]
    env = {"team": Cues, "parameterised": "rollick/Platform-v0", "game": Again}.get(action)
    env = env or ("Pendulum-v1" if action == "continuous" else "CartPole-v1")
    settings = small(algorithm, steps=400, hidden=(4,), log_every=100)
    settings |= {"num_envs": 2, "rollout_steps": 32} if "rollout_steps" in settings else {}
    if kind.needs_log:
        steps = [
            f"{n / 7},{n % 2 + 0.5 * (action == 'continuous'):g},1,{n // 5}" for n in range(40)
        ]
        Path("log.csv").write_text("\n".join(["observation,action,reward,episode", *steps]))
        env, settings = None, settings | {"data": "log.csv", "learning_starts": 0}
    run = rollick.train(with_terms(algorithm, **terms), env, preset=False, **settings)
    for part in terms:
        first, *_, last = column(run, f"learn/extra_{part}_loss")
        assert last < 0.9 * first, part


@slow
def test_a_term_of_zero_changes_nothing_and_a_real_one_is_heeded_through_a_resume():
    settings = small("sac", steps=400, hidden=(8,))
    rollick.train("sac", "Pendulum-v1", out="plain", **settings)
    rollick.train(Narrow, "Pendulum-v1", out="zero", pull=0, **settings)
    assert same_weights("plain", "zero")
    rollick.train(Narrow, "Pendulum-v1", out="pulled", pull=1e3, **settings)
    assert main(["resume", "pulled", "--steps", "800", "--pull", "2e3"]) == 0
    assert rollick.load("pulled")([1, 0, 0]) == approx([1], abs=0.1)  # Pendulum's span -2 to 2


def test_a_subclass_can_take_all_that_an_automatic_run_chose():
    Path("chosen.toml").write_text(
        'algorithm = "sac"\nenv = "Pendulum-v1"\npreset = "none"\nn_step = 7\ngiven_to_auto = []'
    )
    agent = request_for(Narrow, config="chosen.toml").settings.agent
    assert (type(agent), agent.n_step, agent.gamma) == (Narrow, 7, 0.99)


def test_a_clipped_value_gains_nothing_beyond_its_range_and_is_not_excused_for_a_wrong_move():
    # The value was 1 and its target is 3. At 2 it counts as 1.5, and at 0 it counts in full.
    batch = parts.Sample(*[None] * 4, target=jnp.full(3, 3.0), valid=None, value=jnp.ones(3))
    losses = rollick.PPO(value_clip_range=0.5).clipped_value_loss(
        batch, jnp.array([1.25, 2, 0]), CLOCK
    )
    assert losses.tolist() == [1.75**2, 1.5**2, 3**2]


@pytest.mark.parametrize(("limit", "made", "mean"), [(2.5, 3, 1.5), (99, 6, 2.5)])
def test_epochs_stop_short_of_the_first_update_that_goes_too_far(limit, made, mean):
    seen = parts.Observation(jnp.zeros((4, 1, 1)), (), None)
    samples = parts.Sample(seen, *[None] * 5)
    state, metrics, updates = over_epochs(
        lambda count, _: (count + 1, {"kl": count}),
        *(jnp.float32(0), samples, 3, 2, 1, KEY),
        lambda metrics: metrics["kl"] > limit,
    )
    assert (state, updates, metrics["kl"]) == (made, made, mean)


@pytest.mark.parametrize("algorithm", cases(["ppo", "mappo"], []))
def test_target_kl_cuts_updates_short_and_the_log_counts_those_that_were_made(algorithm):
    env = Cues if algorithm == "mappo" else probes.Chain
    settings = {"num_envs": 2, "steps": 512, "value_clip_range": 0.2, "normalise_advantages": False}
    run = train(algorithm, env, target_kl=1e-4, log_every=128, **settings)
    made = column(run, "learn/updates_made")
    assert min(made) >= 1 and np.mean(made) < 6 * 2
    assert run.metrics[-1]["updates"] == sum(made)
