"""Images, frame replay, rendered frames, Atari and MinAtar."""

import functools
import itertools
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import SOLO, cases, column, is_discrete, same_weights, saved_arrays, slow, train
from pytest import approx

import rollick
from rollick.agents import ALGORITHMS
from rollick.config.request import Request
from rollick.core import Choices, Frame, ImageSpec, Spec, Transition
from rollick.envs.factory import EnvFactory
from rollick.envs.options import EnvOptions
from rollick.loop.capacity import size_of
from rollick.maths.counting import Clock
from rollick.maths.images import frame_differences, random_shift
from rollick.networks.preprocessor import Preprocessor
from rollick.spaces.observations import ObservationLayout

LAYOUTS = {
    "first": (spaces.Box(0, 255, (3, 64, 64), np.uint8), 2, (64, 64, 3)),
    "last": (spaces.Box(0, 255, (64, 64, 3), np.uint8), 1, (64, 64, 3)),
    "absent": (spaces.Box(0, 255, (40, 40), np.uint8), 1, (40, 40, 1)),
    "tiny": (spaces.Box(0, 255, (7, 7, 3), np.uint8), 1, (7, 7, 3)),
    "floats": (spaces.Box(0, 1, (20, 24, 3)), 1, (20, 24, 3)),
    "stacked": (spaces.Box(0, 255, (2, 20, 24, 3), np.uint8), 2, (20, 24, 6)),
}


def half_bright(layout):
    space, across, _ = LAYOUTS[layout]

    def show(cue, _):
        image = np.zeros(space.shape, space.dtype)
        np.array_split(image, 2, axis=across)[cue][:] = space.high.max()
        return image

    return space, show


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_reaches_the_network_upright_and_scaled_once(layout):
    space, show = half_bright(layout)
    read = ObservationLayout.of(space)
    (image,), (picture,) = read.encode(show(1, None)).images, read.pictures
    assert image.shape == picture.shape == LAYOUTS[layout][2]
    assert (image[:, 0].max(), image[:, -1].min() / picture.brightest) == (0, 1)


@slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_solved_with_the_defaults(layout):
    env = probes.Cue(*half_bright(layout))
    policy = rollick.train("dqn", env, steps=700, eval_every=0, quiet=True).policy
    assert rollick.evaluate(policy, env).mean_return == 1


@pytest.mark.parametrize("algorithm", cases(SOLO, ["dqn"]))
def test_every_algorithm_learns_from_pixels(algorithm):
    moves = spaces.Discrete(2) if is_discrete(algorithm) else spaces.MultiBinary(1)
    env = probes.Cue(*half_bright("tiny"), moves, lambda cue: np.full(moves.shape, cue))
    shift = (
        {"random_shift": 1} if "random_shift" in ALGORITHMS[algorithm].__dataclass_fields__ else {}
    )
    run = train(algorithm, env, steps=1000, learning_rate=1e-3, **shift)
    assert rollick.evaluate(run.policy, env).mean_return == 1


def test_an_ambiguous_layout_is_shown_with_the_flag_that_overrides_it():
    space = spaces.Box(0, 255, (8, 10, 12), np.uint8)
    assert "read as channels-first (--image-layout changes that) and seen as 10x12x8" in str(
        ObservationLayout.of(space)
    )
    assert ObservationLayout.of(space, EnvOptions(image_layout="channels-last")).pictures[
        0
    ].shape == (8, 10, 12)
    assert ObservationLayout.of(space, EnvOptions(image_layout="flat")).numbers == 960


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_greyscale_and_resizing_average_as_expected(dtype):
    image = np.zeros((6, 8, 3), dtype)
    image[:3, :4, 0], image[3:, :2] = 200, 100
    layout = ObservationLayout.of(
        spaces.Box(0, 255, (6, 8, 3), dtype), EnvOptions(greyscale=True, image_size=2)
    )
    (batch,) = layout.encode(np.stack([image, image]), (2,)).images
    assert batch[1, ..., 0] == approx(np.array([[0.299 * 200, 0], [50, 0]]), abs=0.5)


def test_options_for_images_are_refused_where_there_is_none():
    for options in ({"greyscale": True}, {"image_size": 32}, {"random_shift": 2}):
        with pytest.raises(rollick.Refused, match="this observation has none"):
            train("dqn", probes.Chain, **options)
    with pytest.raises(rollick.Refused, match="render_mode='rgb_array'"):
        train("dqn", probes.Chain, pixels=True)


def test_frame_differences_cancel_what_is_still_and_keep_the_newest_frame():
    # Three frames of two channels, of which only the second changes.
    stack = np.array([5, 1, 5, 4, 5, 2])
    assert (stack @ frame_differences(6, 3, 10.0)).tolist() == [0, -30, 0, 20, 5, 2]


def test_a_random_shift_moves_each_image_whole_by_its_own_amount():
    images = jnp.zeros((300, 9, 9, 2), jnp.uint8).at[:, 4, 4].set(1)
    _, rows, columns, _ = np.nonzero(np.array(random_shift(images, 1, jax.random.key(0))))
    assert np.array_equal([rows[::2], columns[::2]], [rows[1::2], columns[1::2]])
    assert set(zip(rows, columns, strict=True)) == set(itertools.product([3, 4, 5], repeat=2))


def frame_replay(slots):
    agent, preprocessor = rollick.DQN(buffer_size=slots, batch_size=256), Preprocessor(None, (), 4)
    ring = agent.buffer(Spec(0, (ImageSpec((84, 84, 4), 255),), Choices((2,)), 1), 4, None)

    def stack(time, latest):
        """Each frame shows its step in the episode, and the episode in its first row."""
        steps = jnp.maximum(latest - jnp.arange(3, -1, -1), 0)[:, None, None, None]
        frames = jnp.broadcast_to(steps, (4, 84, 84, 1)).at[:, 0].set(time // 50 % 256)
        return Frame(None, None, (frames[None].astype(jnp.uint8),), None)

    def step(time):
        age, yes = time % 50, jnp.ones(1, bool)
        return Transition(
            stack(time, age),
            jnp.full((1, 1), time),
            jnp.zeros(1),
            stack(time, age + 1),
            ~yes,
            yes & (age == 49),
            yes,
            None,
        )

    return ring, preprocessor, step


def test_a_million_atari_frames_take_under_seven_and_a_half_gigabytes():
    ring, preprocessor, step = frame_replay(1_000_000)
    assert size_of(jax.eval_shape(lambda: ring.init(step(0), preprocessor))) < 7.5e9


def test_stacks_from_a_ring_filled_twice_are_what_the_environment_gave():
    ring, preprocessor, step = frame_replay(50_000)

    @jax.jit
    def fill_and_sample():
        def add(time, state):
            return ring.add(state, step(time), preprocessor, Clock.at())[0]

        state = jax.lax.fori_loop(0, 100_020, add, ring.init(step(0), preprocessor))
        batch, _ = ring.sample(state, preprocessor, Clock.at(), jax.random.key(0))
        given = jax.tree.map(lambda x: x[:, 0], jax.vmap(step)(batch.action[:, 0]))
        return batch, preprocessor(given.observation), preprocessor(given.next_observation)

    batch, observation, next_observation = fill_and_sample()
    assert size_of(jax.eval_shape(lambda: ring.init(step(0), preprocessor))) < 0.45e9
    assert np.array_equal(batch.observation.images[0], observation.images[0])
    assert np.array_equal(batch.next_observation.images[0], next_observation.images[0])
    assert batch.action.min() > 50_000
    assert {0, 49} <= set((batch.action[:, 0] % 50).tolist())


class Lives(probes.Probe):
    """Three lives of two steps, each paying 10. Every fourth game reports success."""

    observation_space, games = spaces.Box(0, 1, (4,)), 0

    def __init__(self, continuous):
        self.action_space = probes.actions(continuous)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(4), {"lives": 3}

    def move(self, action):
        self.time += 1
        self.games += self.time == 6
        info = {"lives": 3 - self.time // 2, "success": self.time == 6 and self.games % 4 == 0}
        return np.zeros(4), 10 * (self.time % 2), self.time == 6, False, info


@pytest.mark.parametrize("algorithm", cases(SOLO, ["dqn"]))
def test_the_score_is_the_whole_games_while_learning_sees_clipped_lives(algorithm):
    make = functools.partial(Lives, not is_discrete(algorithm))
    options = {"log_every": 600, "eval_every": 600, "eval_episodes": 100}
    run = train(algorithm, make, steps=600, reward_clip=1, end_on_life_loss=True, **options)
    for side in ("train", "eval"):
        assert (column(run, f"{side}/return"), column(run, f"{side}/info/success")) == (
            [30],
            [0.25],
        )
    saved = saved_arrays(run.path)
    assert saved["clock.episodes.words"][0] == run.metrics[-1]["episodes"] == 100
    if "experience.slots.reward" in saved:
        steps = saved["experience.slots.age"][:9] >= 0
        assert saved["experience.slots.reward"][:9][steps].tolist() == [1, 0] * 3
        assert saved["experience.slots.terminated"][:9][steps].tolist() == [False, True] * 3


def test_evaluation_can_slip_in_random_moves_and_cuts_a_stalled_game():
    class Serve(probes.Coin):
        """Nothing happens until the move that the policy never makes."""

        def move(self, action):
            return probes.one_hot(0, 4), float(action != favourite), action != favourite, False

    policy = train("dqn", probes.Coin, steps=1).policy
    favourite = policy(probes.one_hot(0, 4))
    assert rollick.evaluate(policy, Serve, 3, stall_steps=40).lengths == [40] * 3
    assert np.mean(rollick.evaluate(policy, Serve, 200, epsilon=0.2).lengths) == approx(10, abs=2)


@slow
def test_rendered_frames_are_learned_from_and_evaluated_on():
    run = rollick.train(
        "ddpg", "Pendulum-v1", pixels=True, steps=40, learning_starts=30, eval_every=0, quiet=True
    )
    assert run.metrics[-1]["updates"] == 10
    assert rollick.evaluate(run.policy, "Pendulum-v1", 1, max_steps=5).lengths == [5]
    env = gymnasium.make("Pendulum-v1", render_mode="rgb_array")
    env.reset()
    assert env.action_space.contains(run.policy(env.render()))


def test_an_atari_id_brings_the_standard_preprocessing_and_a_flag_overrides_it():
    options = Request.of(
        rollick.DQN(), EnvFactory.of("ALE/Breakout-v5"), False, {"frame_stack": 2}
    ).settings.env
    assert (options.image_size, options.greyscale, options.reward_clip) == ((84, 84), True, 1)
    assert (options.end_on_life_loss, options.frame_stack) == (True, 2)


def test_atari_steps_equal_gymnasiums_preprocessing():
    ours = rollick.make("ALE/Breakout-v5", repeat_action_probability=0)
    raw = gymnasium.make("ALE/Breakout-v5", frameskip=1, repeat_action_probability=0)
    theirs = gymnasium.wrappers.AtariPreprocessing(
        raw, 0, screen_size=(160, 210), grayscale_obs=False
    )
    for env in (ours, theirs):
        env.reset(seed=0)
    raw.unwrapped.ale.restoreState(ours.unwrapped.ale.cloneState())
    for action in np.random.default_rng(0).integers(4, size=100):
        mine, reference = ours.step(action), theirs.step(action)
        assert np.array_equal(mine[0], reference[0])
        assert (*mine[1:4], mine[4]["lives"]) == (*reference[1:4], reference[4]["lives"])


@slow
@pytest.mark.parametrize(
    ("algorithm", "env"),
    [
        *itertools.product(["dqn", "c51", "fqf"], ["ALE/Breakout-v5"]),
        ("dqn", "MinAtar/Breakout-v0"),
    ],
)
def test_the_real_games_train_and_resume_exactly(algorithm, env):
    options = {
        "num_envs": 2,
        "learning_starts": 300,
        "updates_per_step": 0.05,
        "batch_size": 8,
        "hidden": 32,
    }
    options |= {"eval_every": 0, "quiet": True, "epsilon": 0.5, "learning_rate": 1e-4}
    whole, half = (rollick.train(algorithm, env, steps=steps, **options) for steps in (480, 400))
    assert rollick.resume(half.path, steps=480, quiet=True).exact
    assert same_weights(whole.path, half.path)
    plain = gymnasium.make(env)
    assert plain.action_space.contains(whole.policy(plain.reset()[0]))
    assert rollick.evaluate(whole.policy, env, 1, max_steps=50).lengths[0] <= 50


def test_atari_without_its_extra_is_refused_with_the_install_line(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("ALE/Pong-v5", "ale_py.env:AtariEnv")
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(rollick.Refused, match=r'pip install "\.\[atari\]"'):
        rollick.train("dqn", "ALE/Pong-v5")
