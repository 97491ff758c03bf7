"""One small task that can be made to have any of the features that a run may combine."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

LENGTH, ITEMS = 4, 3


def box(*shape):
    return spaces.Box(-1, 1, shape)


ACTIONS = {
    "choice": lambda: spaces.Discrete(ITEMS),
    "continuous": lambda: box(1),
    "mixed": lambda: spaces.Dict(pick=spaces.Discrete(ITEMS), power=box(2)),
    "parameterised": lambda: spaces.Tuple(
        (spaces.Discrete(ITEMS), spaces.Tuple([box(1) for _ in range(ITEMS)]))
    ),
}


class Task(gymnasium.Env):
    def __init__(self, actions="choice", lists=False, goals=False, level=0):
        parts = {"state": box(2)}
        if lists == "table":
            parts["items"] = box(ITEMS, 2)
        elif lists:
            parts["items"] = spaces.Sequence(box(2), stack=True)
        if goals:
            parts |= {"achieved_goal": box(1), "desired_goal": box(1)}
        self.observation_space, self.action_space = spaces.Dict(parts), ACTIONS[actions]()

    def see(self):
        def draw(space):
            return np.float32(self.np_random.uniform(-1, 1, space.shape or (ITEMS, 2)))

        return {name: draw(space) for name, space in self.observation_space.items()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.see(), {}

    def step(self, action):
        self.steps += 1
        return self.see(), -1.0, False, self.steps == LENGTH, {"cost": 0.5, "duration": 2.0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.ones(np.shape(achieved_goal)[:-1])


class Pair(ParallelEnv):
    """Two agents, each at a task of its own. They may be a team or each other's opponent."""

    possible_agents = ("first", "second")

    def __init__(self, **arguments):
        self.tasks = {name: Task(**arguments) for name in self.possible_agents}

    def observation_space(self, agent):
        return self.tasks[agent].observation_space

    def action_space(self, agent):
        return self.tasks[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.by_part({name: task.reset(seed=seed) for name, task in self.tasks.items()})

    def step(self, actions):
        parts = self.by_part({name: self.tasks[name].step(x) for name, x in actions.items()})
        if all(parts[3].values()):
            self.agents = []
        return parts

    def by_part(self, answers):
        return tuple(
            dict(zip(answers, x, strict=True)) for x in zip(*answers.values(), strict=True)
        )


def make(several=False, vector=False, **arguments):
    if vector:
        return gymnasium.vector.SyncVectorEnv([lambda: Task(**arguments)] * 2)
    return Pair(**arguments) if several else Task(**arguments)


def rest(observation):
    return 0
