"""Tiny environments whose right answers are known. Values assume gamma 0.9."""

import os
import sys

import gymnasium
import numpy as np
from gymnasium import spaces


def actions(continuous):
    """Most probes have these actions and four numbers to observe, and so share compiled code."""
    return spaces.Box(-1, 1, (2,)) if continuous else spaces.Discrete(2)


def one_hot(index, size):
    return np.eye(size, dtype=np.float32)[index]


class Probe(gymnasium.Env):
    """Raises at any action outside its space, the type included."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.start(), {}

    def step(self, action):
        try:
            assert self.action_space.contains(action), action
            assert getattr(action, "dtype", None) == self.action_space.dtype, action
            answer = self.move(action)
        except AssertionError as error:
            # A run would go on past an ordinary exception, and the test would miss it.
            raise SystemExit(f"The probe's assertion failed: {error}") from error
        return answer if len(answer) == 5 else (*answer, {})


class Skills(Probe):
    """One step from one of six states, each of which tests one skill."""

    ENDLESS, CUT_BEFORE_PRIZE, PRIZE, PENALTY, ENDS_AT_LIMIT, CHOICE = range(6)
    STATES = np.vstack([np.eye(4), -np.eye(4)[:2]], dtype=np.float32)
    VALUES = (10, 0.9, 1, -1, 1)
    BEST_CHOICE, BEST_SETTING = -1, (4, -0.005)

    def __init__(self, continuous=False):
        self.observation_space = spaces.Box(-1, 1, (4,))
        lopsided = spaces.Box(np.float32([0, -0.01]), np.float32([5, 0.01]))
        self.action_space = lopsided if continuous else spaces.Discrete(2, start=-2)

    def start(self):
        self.state = min(self.np_random.integers(8), self.CHOICE)
        return self.STATES[self.state]

    def move(self, action):
        if isinstance(self.action_space, spaces.Box):
            pay = 1 - 4 * np.sum(((action - self.BEST_SETTING) / (5, 0.02)) ** 2)
        else:
            pay = float(action == self.BEST_CHOICE)
        following, *rest = {
            self.ENDLESS: (self.ENDLESS, 1, False, True),
            self.CUT_BEFORE_PRIZE: (self.PRIZE, 0, False, True),
            self.PRIZE: (self.ENDLESS, 1, True, False),
            self.PENALTY: (self.ENDLESS, -1, True, False),
            self.ENDS_AT_LIMIT: (self.ENDLESS, 1, True, True),
            self.CHOICE: (self.ENDLESS, pay, True, False),
        }[self.state]
        return self.STATES[following], *rest


class Chain(Probe):
    """Three steps of reward 1, and then the end."""

    VALUES = (2.71, 1.9, 1)

    def __init__(self, continuous=False, reuse=False, nested=False):
        box = spaces.Box(0, 1, (4,))
        self.observation_space = spaces.Dict(place=box) if nested else box
        self.action_space = actions(continuous)
        self.reuse, self.nested, self.array = reuse, nested, np.zeros(4, np.float32)

    def observe(self):
        self.array = self.array if self.reuse else self.array.copy()
        self.array[:] = one_hot(self.place, 4)
        return {"place": self.array} if self.nested else self.array

    def start(self):
        self.place = 0
        return self.observe()

    def move(self, action):
        self.place += 1
        return self.observe(), 1.0, self.place == 3, False


class Wander(Probe):
    """Random starts, lengths and drift, and a reward that depends on the action."""

    def __init__(self, continuous=False, seeded=True, fail_at=None, how=None):
        self.observation_space = spaces.Box(-np.inf, np.inf, (4,))
        self.action_space = actions(continuous)
        self.seeded, self.fail_at, self.how, self.steps = seeded, fail_at, how, 0

    def start(self):
        self.random = self.np_random if self.seeded else np.random.default_rng()
        self.place, self.left = self.random.normal(size=4), self.random.integers(5, 40)
        return self.place.astype(np.float32)

    def move(self, action):
        self.steps += 1
        self.left -= 1
        self.place = 0.9 * self.place + 0.2 * (float(np.mean(action)) - 0.5)
        self.place += 0.1 * self.random.normal(size=4)
        answer = [
            self.place.astype(np.float32),
            -abs(self.place[0]),
            self.place[1] > 2,
            not self.left,
        ]
        return self.fail(answer) if self.steps == self.fail_at else answer

    def fail(self, answer):
        match self.how:
            case "nan":
                answer[0][1] = np.nan
            case "infinite":
                answer[1] = np.inf
            case "raise":
                raise ZeroDivisionError("the simulator broke")
            case "exit":
                os._exit(7)
            case "keyboard":
                raise KeyboardInterrupt
        return answer


class Cue(Probe):
    """One step. The observation is made from a cue, and the action that names the cue pays 1."""

    def __init__(self, observation_space, show, action_space=None, right=lambda cue: cue, cues=2):
        self.observation_space, self.action_space = (
            observation_space,
            action_space or spaces.Discrete(cues),
        )
        self.show, self.right, self.cues = show, right, cues

    def start(self):
        self.cue = int(self.np_random.integers(self.cues))
        return self.show(self.cue, self.np_random)

    def move(self, action):
        paid = np.array_equal(action, self.right(self.cue))
        return self.show(self.cue, self.np_random), float(paid), True, False


def far_from_zero():
    return Cue(spaces.Box(0, 2000, (1,)), lambda cue, _: np.float32([999 + 2 * cue]))


class LegalMoves(gymnasium.Env):
    """Two of five moves are legal, and the lower pays 1. An illegal one raises."""

    def __init__(self, through="info", legal=2):
        self.through, self.legal = through, legal
        self.action_space, flags = spaces.Discrete(5), spaces.MultiBinary(5)
        self.observation_space = spaces.Dict(action_mask=flags) if through == "leaf" else flags
        if through == "method":
            self.action_masks = lambda: self.mask.astype(bool)

    def answer(self):
        if self.through == "leaf":
            return {"action_mask": self.mask}, {}
        return self.mask, {"action_mask": self.mask} if self.through == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = (self.np_random.permutation(5) < self.legal).astype(np.int8)
        return self.answer()

    def step(self, action):
        assert self.mask[action], "an illegal move"
        reward, self.mask = float(action == self.mask.argmax()), np.zeros(5, np.int8)
        observation, info = self.answer()
        return observation, reward, True, False, info


class Coin(Probe):
    """A fair coin at reset gives a length of 1 or 100."""

    observation_space, action_space = spaces.Box(0, 1, (4,)), spaces.Discrete(2)

    def start(self):
        self.left = self.np_random.choice([1, 100])
        return one_hot(0, 4)

    def move(self, action):
        self.left -= 1
        return one_hot(0, 4), 1.0, self.left == 0, False


class Lean(Wander):
    """Fails unless its process has been spared JAX and any GPU."""

    def start(self):
        assert "jax" not in sys.modules
        assert os.environ["JAX_PLATFORMS"] == "cpu"
        print("an environment may print")
        return super().start()


class Recollect(gymnasium.Env):
    """A cue at the first step and blanks after it. Naming the cue at the fifth pays 1.

    With `masked`, four moves are two for each cue, and only one of each pair is legal.
    """

    observation_space = spaces.Box(0, 1, (4,))

    def __init__(self, continuous=False, masked=False):
        self.action_space = spaces.Discrete(4) if masked else actions(continuous)
        self.masked = masked

    def answer(self):
        seen = one_hot(self.cue if self.time == 1 else 3 if self.time == 5 else 2, 4)
        self.mask = np.tile(one_hot(self.np_random.integers(2), 2), 2).astype(bool)
        return seen, {"action_mask": self.mask} if self.masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.integers(2), 1
        return self.answer()

    def step(self, action):
        assert not self.masked or self.mask[action], "an illegal move"
        named = action // 2 if self.masked else np.ravel(action)[0] > 0
        reward, self.time = float(self.time == 5 and named == self.cue), self.time + 1
        seen, info = self.answer()
        return seen, reward, self.time == 6, False, info


class Bits(gymnasium.Env):
    """Flip bits to match a goal. A step costs 1, but a match is free and ends the episode."""

    def __init__(self, size=12, continuous=False):
        self.size, bits = size, spaces.MultiBinary(size)
        self.observation_space = spaces.Dict(achieved_goal=bits, desired_goal=bits)
        self.action_space = spaces.Box(-1, 1, (size,)) if continuous else spaces.Discrete(size)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (achieved_goal != desired_goal).any(-1)

    def observe(self):
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.bits, self.goal), self.steps = self.np_random.integers(2, size=(2, self.size)), 0
        return self.observe(), {}

    def step(self, action):
        self.bits[np.argmax(action) if np.ndim(action) else action] ^= 1
        self.steps += 1
        reward = self.compute_reward(self.bits, self.goal, {})
        return (
            self.observe(),
            reward,
            reward == 0,
            self.steps == self.size,
            {"success": reward == 0},
        )
