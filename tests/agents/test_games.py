"""Turn-based games and self-play."""

import contextlib
import signal
from pathlib import Path

import game_probes as probes
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from helpers import cases, column, interrupt_at, same_weights, saved_arrays, slow, train
from pettingzoo.test import api_test
from pytest import approx

import rollick
from rollick.agents.parts import MLP, CategoricalActor, Network, Sample, Torso
from rollick.buffers.uneven import UnevenRolloutBuffer
from rollick.cli import main
from rollick.config.request import request_for
from rollick.core import Frame, Observation, Transition
from rollick.envs.check import check
from rollick.envs.inspection import inspect
from rollick.envs.vector.base import EpisodePlan
from rollick.envs.vector.host import HostEnv, in_process
from rollick.loop.drivers.packed_timestep import PackedTimestep
from rollick.loop.pool import RECENCY, Pool
from rollick.loop.self_play import Lanes
from rollick.maths.counting import Count
from rollick.maths.keys import key_from
from rollick.networks.layers import Dense
from rollick.policy.model import Model
from rollick.resolve.rules import resolve
from rollick.schedules import value_at

FILE = probes.__file__
GAME = {"num_envs": 8, "rollout_steps": 16, "pool_epsilon": 0.2}


def play(algorithm, env, **changes):
    fields = getattr(rollick, "AlphaZero" if algorithm == "alphazero" else algorithm.upper())
    own = {k: x for k, x in GAME.items() if k != "rollout_steps" or hasattr(fields, k)}
    return train(algorithm, env, **own | changes)


def steps_of_each_lane(env, moves, shift=0, **settings):
    """What each chair at one game is told, as (reward, terminated, truncated, next frame)."""
    request = request_for("ppo", env, num_envs=1, **settings)
    with contextlib.ExitStack() as opened:
        inspected = inspect(request.factory, request.settings.env, 0, opened)
        config = resolve(request, inspected.info)
        seating, plan = config.seating, EpisodePlan(0, 1)
        game = HostEnv(in_process([inspected.instance], config.env_codec, config.env, plan), 1)
        players, shift = seating.players, np.array([shift])
        lanes = Lanes(shift, seating.own(game.frame.status, shift) == 0, np.zeros(players))
        told = [[] for _ in range(players)]
        for move in moves:
            packed = PackedTimestep.of(game.step(np.full((1, players), move)))
            lanes, own, _ = lanes.after(packed.opened(game.frame, (1, players)), shift, seating)
            for lane in np.flatnonzero(own.valid | own.truncated):
                parts = own.reward, own.terminated, own.truncated, own.next_frame.categories[:, 0]
                told[lane].append(
                    tuple(x[lane].item() for x in parts) if own.valid[lane] else "cut"
                )
    return told


@pytest.mark.parametrize("shift", [0, 1])
def test_the_loser_is_told_of_a_loss_that_came_on_the_winners_move(shift):
    # Four stones: take 1, take 1, take 2. Twice, so that nothing is left over from the first game.
    told = steps_of_each_lane(probes.Stones, [0, 0, 1] * 2, shift)
    assert told[shift] == [(0, False, False, 2), (1, True, False, 0)] * 2
    assert told[1 - shift] == [(-1, True, False, 0)] * 2


def test_players_may_move_twice_and_leave_early_and_earn_nothing_before_their_first_move():
    a, b, c = steps_of_each_lane(probes.Relay, [0] * 4)
    assert a == [(1, False, False, 1), (1, True, False, 0)]
    assert b == [(1 + 10, True, False, 0)] and c == [(1, True, False, 0)]


def test_a_time_limit_is_no_termination():
    _, b, c = steps_of_each_lane(probes.Relay, [0] * 4, env_args={"cut": True})
    assert b == [(11, False, True, 4)] and c == [(1, False, True, 4)]
    first, second = steps_of_each_lane(probes.Stones, [0, 0], max_episode_steps=2)
    assert first == [(0, False, True, 2)] and second == ["cut"]


def test_a_rollout_has_no_rows_for_waiting_and_is_due_when_a_lane_is_full():
    def step(reward, valid, truncated=(False, False)):
        frame, flags = Frame(jnp.full((2, 1), reward), None, (), None), jnp.array(truncated)
        rewards, following = jnp.full(2, reward), frame._replace(numbers=frame.numbers + 0.5)
        return Transition(frame, rewards, rewards, following, flags & False, flags, valid, None)

    def seen(frame):
        return Observation(frame.numbers, (), None)

    buffer, due = UnevenRolloutBuffer(2), []
    state = buffer.init(step(0.0, np.zeros(2, bool)), seen)
    for reward, valid, cut in (1.0, [1, 0], [0, 0]), (2.0, [0, 1], [0, 0]), (3.0, [1, 0], [0, 1]):
        state, count = buffer.add(state, step(reward, np.bool_(valid), np.bool_(cut)), seen, None)
        due.append(count)
    rollout, _ = buffer.sample(state, seen, None, None)
    assert due == [0, 0, 1] and rollout.valid.tolist() == [[True, True], [True, False]]
    assert rollout.observation.vector[rollout.valid].ravel().tolist() == [1, 2, 3]
    assert rollout.next_observation.vector[rollout.valid].ravel().tolist() == [1.5, 2.5, 3.5]
    assert rollout.truncated[0].tolist() == [False, True]
    state, _ = buffer.add(state, step(4.0, np.bool_([0, 1])), seen, None)
    assert state.cursor.tolist() == [0, 1]


def test_the_pool_spans_the_run_and_leans_to_its_later_part():
    def offer(time, pool):
        words = jnp.stack([time, 0]).astype(jnp.uint32)
        return pool.offered(Model(None, None, time / 20_000), Count(words), key_from(words))

    empty = Pool(Model(None, None, jnp.zeros(200)), None)
    shares = jax.lax.fori_loop(1, 20_000, offer, empty).models.reward_scale
    assert shares.mean() == approx(RECENCY / (RECENCY + 1), abs=0.04)
    assert shares.min() < 0.75 and len(set(shares.tolist())) == 200


@pytest.mark.parametrize("algorithm", cases(["ppo", "dqn", "pqn", "qrdqn"], ["ppo"]))
def test_self_play_solves_four_stones_and_resumes_exactly(algorithm):
    settings = {"eval_every": 2000, "eval_episodes": 30}
    run = play(algorithm, probes.Stones, out="whole", **settings)
    both = {"mask": [1, 1]}
    assert [run.policy(stones, **both) for stones in (4, 2)] == [1, 2]
    assert run.policy.value(3, **both) < -0.5 and run.policy.value(4, **both) > 0.5
    if algorithm == "dqn":
        assert all(run.policy.value(3, action=move, **both) < -0.5 for move in (1, 2))
    assert set(column(run, "train/return")) == {0} and column(run, "eval/return")[-1] > 0.3
    best = rollick.load("whole", best=True).about["selection"]["score"]
    assert best == max(column(run, "eval/rating")) > 100
    assert any(name.startswith("game.pool.models") for name in saved_arrays("whole"))

    with pytest.raises(KeyboardInterrupt):
        stop = interrupt_at(2000, signal.SIGINT)
        play(algorithm, probes.Stones, out="halves", callback=stop, **settings)
    assert rollick.resume("halves", quiet=True).exact and same_weights("whole", "halves")
    whole, halves = saved_arrays("whole"), saved_arrays("halves")
    assert all(np.array_equal(x, halves[name]) for name, x in whole.items() if "pool" in name)
    assert main(["match", "whole", f"{FILE}:perfect", "--games", "4"]) == 0
    assert main(["eval", "whole", "--opponent", "self", "--episodes", "4"]) == 0


@slow
def test_only_an_evaluation_can_stop_self_play():
    run = play("ppo", probes.Stones, stop_at=-0.5, window=10, eval_every=2000)
    assert run.metrics[-1]["step"] == 2000


@slow
def test_a_fixed_opponent_is_exploited_in_workers_and_the_run_resumes_exactly():
    # Against one who always takes one, three stones are no longer lost.
    settings = {"opponent": f"{FILE}:cautious", "eval_every": 2000, "workers": 1}
    run = play("ppo", f"{FILE}:Stones", env_args={"stones": 4}, out="run", **settings)
    assert column(run, "eval/return")[-1] == column(run, "eval/info/win")[-1] == 1
    assert run.policy(3, mask=[1, 1]) == 1 and not column(run, "eval/rating")
    assert rollick.resume("run", steps=4400, workers=0, quiet=True).exact
    rival = play("ppo", probes.Stones, opponent="run", steps=400)
    assert str(Path("run").absolute()) in (rival.path / "config.toml").read_text()


@slow
def test_a_game_that_is_already_made_trains_and_is_evaluated_between_its_games():
    run = train("ppo", probes.Stones(), eval_every=2000)
    assert run.policy(4, mask=[1, 1]) == 1 and len(column(run, "eval/rating")) == 2


@slow
@pytest.mark.parametrize("remembering", [{"memory": "gru"}, {"frame_stack": 2}])
def test_each_seat_remembers_its_own_observations(remembering):
    run = play("ppo", probes.Recall, steps=8000, **remembering)
    assert (
        rollick.evaluate(run.policy, probes.Recall, 40, opponent=run.policy).means()["draw"] > 0.8
    )
    assert rollick.evaluate(run.policy, probes.Recall, 40, opponent=lambda _: 0).mean_return > 0.3
    for cue in (0, 1):
        run.policy.reset()
        assert [run.policy(seen) for seen in (cue, 2)][-1] == cue


@slow
@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_a_simultaneous_game_trains_one_policy_against_its_pool(algorithm):
    run = play(algorithm, probes.Duel, opponent="self", steps=2000, eval_every=2000, out="run")
    assert run.policy(np.float32([[-0.5], [0.5]])).ravel() == approx([-0.5, 0.5], abs=0.2)
    assert column(run, "eval/rating")[-1] > 100
    assert main(["eval", "run", "--episodes", "2"]) == 0


@slow
def test_a_simultaneous_game_with_no_masks_leaves_a_policy_that_asks_for_none():
    run = play("ppo", "rollick/Spread-v0", opponent="self", steps=128)
    assert "masked" not in run.policy.about


@pytest.mark.parametrize(("game", "chance"), [("pgx/connect_four", 0.5), ("pgx/kuhn_poker", 0)])
def test_random_moves_last_to_the_end_on_a_board_but_not_at_cards(game, chance):
    pytest.importorskip("pgx")
    request = request_for("ppo", game)
    with contextlib.ExitStack() as opened:
        info = inspect(request.factory, request.settings.env, 0, opened).info
    run = resolve(request, info).run
    assert value_at(run.pool_epsilon, np.float32(run.steps), 0) == approx(chance)


@slow
def test_a_compiled_team_plays_itself():
    run = play("ppo", "rollick/Tennis-v0", opponent="self", steps=400)
    assert run.policy(np.zeros(24)).shape == (2,) and run.metrics[-1]["updates"]


@slow
@pytest.mark.parametrize("algorithm", ["ppo", "alphazero"])
def test_a_jax_game_whose_turns_do_not_alternate_is_solved_and_resumes_exactly(algorithm):
    settings = {"pool_epsilon": 1, "pool_share": 0.5} | (
        {"simulations": 4} if algorithm == "alphazero" else {}
    )
    run = play(algorithm, probes.Again, out="whole", **settings)
    # Six would be lost if turns alternated. Here it is won, by moving again at five.
    # Good play never comes to six or four, so only the pool's random moves teach them.
    moves = run.policy(np.eye(8)[[6, 5, 4, 2]], mask=np.ones((4, 2)))
    assert moves.tolist() == [0, 1, 0, 1]
    with pytest.raises(KeyboardInterrupt):
        play(algorithm, probes.Again, out="halves", callback=interrupt_at(2000), **settings)
    assert rollick.resume("halves", quiet=True).exact and same_weights("whole", "halves")


@slow
def test_search_plays_perfectly_where_the_untrained_network_does_not():
    policy = play(
        "alphazero", probes.Again, simulations=4, pool_epsilon=1, pool_share=0.5, steps=8
    ).policy

    def best(seen):
        return {7: 1, 6: 0, 5: 1, 2: 1}.get(seen["observation"].argmax(), 0)

    def wins(simulations):
        result = rollick.match([policy, best], probes.Again, 2, simulations=simulations)
        return result.players[0].wins

    assert (wins(0), wins(100)) == (0, 1)


@slow
def test_a_board_that_is_an_image_is_trained_with_nothing_named():
    run = rollick.train("pgx/connect_four", steps=3000, eval_every=0, quiet=True)
    assert run.policy.about["algorithm"] == "ppo"
    assert run.policy(np.zeros((6, 7, 2), bool), mask=np.eye(7)[3]) == 3


@pytest.mark.parametrize(
    "name",
    cases(
        [
            "open_spiel/kuhn_poker(players=3)",
            "open_spiel/matrix_rps",
            "open_spiel/dots_and_boxes",
            "pgx/tic_tac_toe",
        ],
        ["open_spiel/kuhn_poker(players=3)", "open_spiel/matrix_rps"],
    ),
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_suites_game_keeps_to_pettingzoos_rules(name):
    api_test(rollick.make(name), 50)
    pair = rollick.match(["random", "random"], name, 12).pairs[0]
    assert pair.mean_return == approx(0) and pair.wins == pair.losses


@slow
def test_pgxs_first_player_is_always_player_0_and_gets_its_own_reward():
    game = rollick.make("pgx/tic_tac_toe")
    for seed in range(6):
        game.reset(seed=seed)
        for square in (0, 3, 1, 4, 2):
            game.step(square)
        assert game.rewards == {"player_0": 1, "player_1": -1}


@slow
def test_an_environment_that_counts_its_players_is_not_taken_for_a_jax_game():
    class Dealer(CartPoleEnv):
        num_players = 2

        def init(self):
            self.reset()

    assert isinstance(rollick.make(Dealer).unwrapped, Dealer)


def test_check_plays_a_game():
    for game in (probes.Relay, probes.Stones):
        assert not check(game).faults


def test_the_magnet_charges_for_a_move_that_has_grown_likelier():
    # The magnet gives 1/2 to a move that now has 3/4, and to one that has 1/4.
    agent, seen = rollick.PPO(magnet=2.0), Observation(jnp.zeros((2, 1)), (), None)
    mlp = MLP((Dense(jnp.zeros((1, 2)), jnp.zeros(2)),), (), "relu")
    magnet = Network(Torso((), 1), CategoricalActor(mlp, (2,)))
    taken = jnp.array([[0], [1]]), jnp.log(jnp.array([0.75, 0.25]))
    samples = Sample(seen, *taken, jnp.ones(2), None, jnp.ones(2, bool))
    assert agent.attracted(samples, magnet).advantage == approx(1 - 2 * np.log([1.5, 0.5]))


class Unlike(probes.Stones):
    def action_space(self, agent):
        return probes.spaces.Discrete(len(agent))


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "message"),
    [
        ("mappo", probes.Stones, {}, "turn-based game, which mappo cannot train. Use ppo"),
        ("sac", probes.Stones, {}, "sac needs continuous.* Use dqn"),
        ("alphazero", probes.Stones, {}, "cannot search Stones: it is no JAX game.* Use dqn"),
        ("alphazero", probes.Again, {"twin": False}, "searches inside compiled code"),
        ("ppo", Unlike, {}, "first has the space Discrete.5. and second"),
        ("ppo", probes.Duel, {}, "--opponent self"),
        ("ppo", "CartPole-v1", {"opponent": "self"}, "no seat for an opponent"),
        ("ppo", "CartPole-v1", {"opponent": "Random"}, "no seat for an opponent"),
        ("ppo", probes.Stones, {"opponent": "randm"}, "There is no randm"),
        ("ppo", probes.Stones, {"action_repeat": 2}, "--action-repeat does not work"),
        ("ppo", probes.Stones, {"stop_at": 0, "eval_every": 0}, "needs evaluations"),
        ("ppo", "open_spiel/kun_poker", {}, "Did you mean kuhn_poker"),
        ("ppo", "open_spiel/kuhn_poker", {"env_args": {"seats": 3}}, "Unknown parameter 'seats'"),
    ],
)
def test_what_cannot_be_played_is_refused_with_a_way_on(algorithm, env, settings, message):
    with pytest.raises(rollick.Refused, match=message):
        rollick.train(algorithm, env, **settings)
    assert not Path("runs").exists()
