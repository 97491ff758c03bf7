"""Several agents: the adapters, the three algorithms and the joint controller."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import team_probes as probes
from gymnasium import spaces
from helpers import (
    TEAMS,
    cases,
    column,
    giving,
    interrupt_at,
    same_weights,
    saved_arrays,
    slow,
    train,
    without_times,
)
from pettingzoo.utils import parallel_to_aec
from pytest import approx

import rollick
from rollick.agents.common.ppo_loss import Sample
from rollick.core import CUT, GONE, PLAYING, Batch, Observation
from rollick.envs.check import check
from rollick.envs.options import EnvOptions
from rollick.maths.counting import Clock
from rollick.maths.distributions import gumbel_softmax
from rollick.maths.moments import Moments
from rollick.networks.preprocessor import Preprocessor
from rollick.resolve.compatibility import algorithms_for, spec_for
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.teams import TeamActions, TeamObservations

KEY = jax.random.key(0)


def codec_of(observed, acted, frames=1):
    observed, acted = (spaces.Dict(list(each.items())) for each in (observed, acted))
    options = EnvOptions(frame_stack=frames)
    observations = TeamObservations.by_agent(observed, None, options)
    return SpaceCodec(observations, TeamActions.of(acted, ["team"], False, False, None))


def spec_of(sizes, action_sizes):
    names = [f"{'ally' if index else 'rival'}_{index}" for index in range(len(sizes))]
    boxes = (
        {name: spaces.Box(-1, 1, (size,)) for name, size in zip(names, each, strict=True)}
        for each in (sizes, action_sizes)
    )
    return spec_for(codec_of(*boxes), 1, 1)


def test_gumbel_softmax_is_one_hot_with_the_soft_samples_gradient():
    noise = -jnp.log(-jnp.log(jnp.array([0.2, 0.9, 0.5])))
    logits = jnp.array([1.0, 0, -1])
    for temperature, soft in (1.0, [0.144221, 0.810459, 0.045320]), (0.5, [0.030602, 0.966377]):

        def sample(logits, temperature=temperature):
            return gumbel_softmax(logits, noise, (3,), None, temperature)

        assert sample(logits) == approx(np.array([0, 1, 0]), abs=1e-6)
        assert jax.jacobian(sample)(logits)[1, 0] == approx(-soft[0] * soft[1] / temperature, 1e-4)
    masked = gumbel_softmax(logits, noise, (3,), jnp.array([True, False, True]), 1.0)
    assert masked == approx(np.array([1, 0, 0]), abs=1e-6)


@pytest.mark.parametrize(("local", "inputs"), [(None, [40, 40, 40]), (("rival",), [13, 40, 40])])
def test_a_central_critic_reads_every_observation_and_action(local, inputs):
    agent, spec = rollick.MADDPG(local_critics=local), spec_of((8, 10, 10), (5, 5, 2))
    groups = jax.eval_shape(lambda: agent.init(spec, KEY)).critic.model.critics.groups
    assert [x.network.head.members[0].layers[0].weight.shape[1] for x in groups] == inputs


def test_a_pooled_critic_heeds_the_others_that_are_there_and_not_their_order():
    agent = rollick.MADDPG(pooled_critics=True, share_critics=True, local_critics=("rival",))
    critic = agent.init(spec_of((1, 2, 2, 2), (3, 1, 1, 1)), KEY).critic.model

    def values(second, third, status=PLAYING):
        numbers = jnp.array([[0.1, 0.2, 0.3, *second[:2], *third[:2]]])
        seen = Observation(numbers, (), None, jnp.array([[PLAYING, PLAYING, PLAYING, status]]))
        actions = [jnp.ones((1, 3)), *(jnp.full((1, 1), x) for x in (0.5, second[2], third[2]))]
        return np.array(critic(seen, actions))[0, :2]

    one, other, moved = (1.0, -2.0, 0.7), (-3.0, 0.5, -0.9), (-3.0, 0.5, 0.9)
    assert values(one, other) == approx(values(other, one), abs=1e-6)
    assert (np.abs(values(one, other) - values(one, moved)) > 1e-5).tolist() == [False, True]
    assert values(one, other, GONE) == approx(values(one, moved, GONE), abs=1e-6)


@slow
def test_pooled_critics_learn_and_are_stored_with_the_policy():
    settings = {"n_step": 3, "team_score": "max", "share_critics": True}
    run = train(
        "maddpg",
        probes.Leavers,
        steps=8000,
        pooled_critics=True,
        env_args={"agents": 2},
        **settings,
    )
    values = rollick.load(run.path).value(probes.Leavers(2).reset(0)[0])
    assert list(values.values()) == approx([1.9, 3.439], rel=0.05)


@pytest.mark.parametrize(("status", "second"), [(PLAYING, -3.85), (CUT, -3.85), (GONE, -1)])
def test_maddpg_gives_each_agent_its_own_target(status, second):
    agent = rollick.MADDPG(hidden=(), share_critics=True)
    state = agent.init(spec_of((1, 2), (1, 1)), KEY)
    target = state.delayed.target_critic
    groups = tuple(
        dataclasses.replace(
            x,
            network=x.network._replace(
                head=type(x.network.head)((giving(x.network.head.members[0], value),))
            ),
        )
        for x, value in zip(target.model.critics.groups, (2.0, -3.0), strict=True)
    )
    critic = dataclasses.replace(target.model, critics=type(target.model.critics)(groups))
    delayed = state.delayed._replace(target_critic=dataclasses.replace(target, model=critic))
    seen = Observation(jnp.ones((1, 3)), (), None, jnp.array([[PLAYING, status]]))
    batch = Batch(seen, jnp.zeros((1, 2)), jnp.array([[1, -1]]), jnp.full(1, 0.95), seen, None)
    assert agent.targets(state._replace(delayed=delayed), batch)[0] == approx(
        np.array([2.9, second])
    )


@slow
def test_an_absent_agent_adds_no_loss_and_its_networks_stay_as_they_are():
    agent = rollick.MADDPG(hidden=(4,))
    state = jax.jit(lambda: agent.init(spec_of((3, 3, 3), (2, 2, 2)), KEY))()
    seen = Observation(jnp.ones((5, 9)), (), None, jnp.tile(jnp.array([0, GONE, 0]), (5, 1)))
    batch = Batch(seen, jnp.ones((5, 6)), jnp.ones((5, 3)), jnp.zeros(5), seen, jnp.ones(5))
    after, metrics, _ = jax.jit(agent.learn)(state, batch, Clock.at(), KEY)
    assert metrics["value_loss/ally_1"] == 0 < metrics["value_loss/ally_2"]
    assert metrics["value_loss/ally"] == approx(metrics["value_loss/ally_2"] / 2)
    for part in (lambda x: x.critic.model.critics, lambda x: x.delayed.actor.model.actors):
        old, new = (jax.tree.leaves(part(x).groups[1])[0] for x in (state, after))
        assert [np.array_equal(*pair) for pair in zip(old, new, strict=True)] == [True, False]


def test_each_agent_has_its_own_ratio():
    ones = jnp.ones(3)
    batch = Sample(None, None, 0 * ones, ones, ones, ones)
    terms = rollick.MAPPO().terms(batch, jnp.log(1.15 * ones), ones, ones, Clock.at())
    assert (terms["actor_loss"].mean(), terms["clip_fraction"].sum()) == approx((-1.15, 0))


def test_a_members_view_is_what_it_would_see_alone():
    seen = {
        "a": spaces.Dict(x=spaces.Discrete(3), y=spaces.Box(-9, 9, (2,))),
        "b": spaces.Tuple([spaces.Box(-9, 9, (1,)), spaces.MultiDiscrete([2, 4])]),
    }
    layout = codec_of(seen, dict.fromkeys(seen, spaces.Discrete(2)), frames=2).observations
    frames = [spaces.Dict(seen, seed=seed).sample() for seed in range(2)]

    def perceived(layout, frames):
        preprocessor = Preprocessor(None, layout.category_sizes, 2)
        first, second = (layout.encode(frame, (1,)) for frame in frames)
        return preprocessor(preprocessor.pushed(preprocessor.filled(first), second)).vector[0]

    whole = perceived(layout, frames)
    for agent in seen:
        part = np.hstack([whole[start:stop] for start, stop in layout.view([agent], 2).runs])
        assert (
            part.tolist() == perceived(layout.of_member(agent), [x[agent] for x in frames]).tolist()
        )


def test_statistics_kept_apart_count_each_entry_where_it_is_valid():
    rows, valid = jnp.array([[1.0, 50], [3, 7]]), jnp.array([[True, False], [True, True]])
    moments = Moments.empty((2,), apart=True).including(rows, valid).including(rows + 3, valid)
    assert (*moments.mean, *moments.variance) == approx((3.5, 8.5, 3.25, 2.25))


def test_a_joint_action_is_split_among_the_agents_or_given_to_all():
    space = spaces.Dict(dict.fromkeys(("a", "b"), spaces.Box(-1, 1, (2,))))
    row = np.array([[0.1, 0.2, 0.3, 0.4]])
    each = TeamActions.of(space, ["continuous"], True, False, None).decode_each(row)[0]
    same = TeamActions.of(space, ["continuous"], True, True, None).decode_each(row[:, :2])[0]
    assert [*each["a"], *each["b"], *same["b"]] == approx([0.1, 0.2, 0.3, 0.4, 0.1, 0.2])


@pytest.mark.parametrize("algorithm", cases(TEAMS, ["maddpg"]))
def test_agents_that_leave_are_sent_nothing_and_valued_up_to_their_own_end(algorithm):
    more = {"n_step": 3, "local_critics": "all"} if algorithm == "maddpg" else {}
    # A central critic would see the others' clocks move under the agent that is cut.
    agents = 2 if algorithm == "mappo" else 3
    settings = {"steps": 8000, "team_score": "max", "env_args": {"agents": agents}}
    run = train(algorithm, probes.Leavers, **settings, **more)
    last = run.metrics[-1]
    assert [last[f"train/{x}"] for x in ("return/early", "return/late", "length")] == [2, 4, 4]
    assert last["train/return"] == 4 and "learn/value_loss/early" in last
    env = probes.Leavers(agents)
    values = run.policy.value(env.reset(0)[0])
    assert list(values.values()) == approx([1.9, 3.439, 10][:agents], rel=0.05)
    result = rollick.evaluate(run.policy, env, 2)
    assert (result.returns, result.metrics["return/early"]) == ([4, 4], [2, 2])


@pytest.mark.parametrize(
    ("algorithm", "shared"), cases(itertools.product(TEAMS, [True, False]), [("mappo", True)])
)
def test_unlike_agents_each_name_their_own_cue_and_can_be_loaded_alone(algorithm, shared):
    sharing = {"share_actors": shared, "share_critics": shared, "normalise_observations": True}
    sharing |= {"frame_stack": 2, "frame_changes": True} if algorithm == "ippo" else {}
    run = train(algorithm, probes.Cues, steps=6000, sparse_observations=shared, **sharing)
    result = rollick.evaluate(run.policy, probes.Cues, 40)
    returns = [mean for name, mean in result.means().items() if name.startswith("return/")]
    assert len(returns) == 6 and min(returns) >= 0.95 and result.means()["success"] == 1
    env = probes.Cues()
    for agent in ("runner_2", "hunter", "pilot"):
        alone = rollick.load(run.path, agent=agent)
        for seed in range(4):
            observations, _ = env.reset(seed)
            masks = {"hunter": [1, 0, 1]}
            expected = run.policy(observations, mask=masks)[agent]
            assert alone(observations[agent], mask=masks.get(agent)) == approx(expected, abs=1e-5)
    assert list(run.policy({"pilot": observations["pilot"]})) == ["pilot"]
    with pytest.raises(rollick.Refused, match="no agent pilto. Did you mean pilot"):
        rollick.load(run.path, agent="pilto")


@pytest.mark.parametrize("algorithm", cases(["mappo", "maddpg"], []))
def test_a_central_critic_reads_the_global_state(algorithm):
    policy, env = train(algorithm, probes.Secret).policy, probes.Secret()
    observations, _ = env.reset(0)
    values = [policy.value(observations, state=[x])["agent_1"] for x in (1, 3)]
    assert values == approx([1, 3], rel=0.05)
    with pytest.raises(rollick.Refused, match=r"state=env.state\(\)"):
        policy.value(observations)


@pytest.mark.parametrize("algorithm", cases(["ppo", "dqn"], []))
def test_a_joint_controller_drives_a_team_on_the_sum_of_its_rewards(algorithm):
    run = train(algorithm, probes.Cues, joint=True, steps=8000, env_args={"unlike": False})
    env = probes.Cues(unlike=False)
    assert rollick.evaluate(run.policy, env, 40).mean_return >= 0.95
    assert run.policy.value(env.reset(0)[0]) == approx(3, rel=0.05)


@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        pytest.param(name, env, settings, marks=[slow] * (settings != {} or name != "ippo"))
        for name in TEAMS
        for env, settings in [
            (probes.Drifters, {}),
            ("rollick/Deception-v0", {"num_envs": 2, "frame_stack": 2, "normalise_rewards": True}),
        ]
    ],
)
def test_a_team_stopped_in_mid_episode_ends_as_if_it_never_was(algorithm, env, settings):
    train(algorithm, env, out="whole", steps=700, **settings)
    with pytest.raises(KeyboardInterrupt):
        train(algorithm, env, out="broken", steps=700, callback=interrupt_at(500), **settings)
    assert saved_arrays("broken")["clock.steps.words"][0] == 500
    assert rollick.resume("broken", quiet=True).exact
    assert same_weights("whole", "broken")
    assert without_times("whole") == without_times("broken")


@slow
def test_a_team_trains_alike_in_workers():
    runs = [train("ippo", probes.Drifters, steps=400, num_envs=2, workers=n) for n in (0, 2)]
    assert same_weights(runs[0].path, runs[1].path)


def doubled(observation, action, reward, next_observation, info):
    return {agent: 2 * value for agent, value in reward.items()}


@slow
def test_lists_by_agent_are_a_team_and_a_reward_function_shapes_only_the_learning():
    run = train("maddpg", probes.Buildings, reward_function=doubled, team_score="sum")
    assert set(column(run, "train/return")) == {9} and set(column(run, "train/info/load")) == {5}
    values = run.policy.value(rollick.make(probes.Buildings).reset()[0])
    assert values == approx({"agent_0": 2 * 2.71, "agent_1": 4 * 2.71}, rel=0.05)


@slow
def test_members_may_see_images():
    class Painters(probes.Cues):
        def observation_space(self, agent):
            return spaces.Box(0, 255, (8, 8, 1), np.uint8)

        def show(self, agent):
            return np.repeat(255 * np.eye(2, dtype=np.uint8)[self.cues[agent]], 32).reshape(8, 8, 1)

    run = train("mappo", Painters, env_args={"unlike": False}, learning_rate=2e-3)
    assert rollick.evaluate(run.policy, Painters(unlike=False), 20).mean_return >= 0.95


def test_a_list_environment_and_a_simultaneous_aec_one_open_as_parallel_ones():
    env = rollick.make(probes.Buildings)
    env.reset()
    answer = env.step({agent: env.action_space(agent).sample() for agent in env.agents})
    assert answer[:2] == ({"agent_0": [1], "agent_1": [1, 1]}, {"agent_0": 1, "agent_1": 2})
    assert len(rollick.make("mpe2.simple_spread_v4:env", N=2).reset()[0]) == 2
    assert rollick.make(parallel_to_aec(probes.Leavers())).possible_agents == ["early", "late"]


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "message"),
    [
        ("ppo", probes.Leavers, {}, "is a team. Use maddpg or mappo or ippo.* --joint to dqn"),
        ("sac", probes.Leavers, {"joint": True}, "sac needs continuous.* Use dqn"),
        ("mappo", probes.Leavers, {"joint": True}, "Leave out --joint"),
        ("maddpg", "CartPole-v1", {}, "needs a team.* Use dqn"),
        ("ppo", "CartPole-v1", {"joint": True}, "--joint is for a team"),
        ("ppo", probes.Cues, {"same_action": True}, "one action space"),
        ("maddpg", probes.Leavers, {"local_critics": "erly"}, "Did you mean early"),
    ],
)
def test_a_mismatch_is_refused_with_a_way_on(algorithm, env, settings, message):
    with pytest.raises(rollick.Refused, match=message):
        rollick.train(algorithm, env, **settings)


def test_an_agent_that_was_not_declared_is_named():
    with pytest.raises(rollick.RunFailed, match="'stranger' appeared.* possible_agents"):
        train("ippo", probes.Drifters, env_args={"intruder": True})


def test_check_plays_a_team():
    report = check(probes.Cues)
    assert not report.faults and algorithms_for(report.info, EnvOptions()) == TEAMS
    assert not check(probes.Leavers).faults
