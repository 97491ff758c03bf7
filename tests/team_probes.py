"""Tiny teams whose right answers are known. Values assume gamma 0.9."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from probes import one_hot


class Team(ParallelEnv):
    """Raises unless exactly the live agents are sent an action, each in its own space."""

    def __init__(self, observation_spaces, action_spaces):
        self.observation_spaces, self.action_spaces = observation_spaces, action_spaces
        self.possible_agents, self.metadata = list(action_spaces), {}

    def observation_space(self, agent):
        return self.observation_spaces[agent]

    def action_space(self, agent):
        return self.action_spaces[agent]

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.agents, self.time = list(self.possible_agents), 0
        self.start()
        return {x: self.show(x) for x in self.agents}, {x: self.info(x) for x in self.agents}

    def start(self):
        pass

    def info(self, agent):
        return {}

    def step(self, actions):
        assert list(actions) == self.agents, actions
        for agent, action in actions.items():
            assert self.action_spaces[agent].contains(action), (agent, action)
            assert action.dtype == self.action_spaces[agent].dtype
        self.time += 1
        rewards, terminated, truncated = (
            dict(zip(actions, column, strict=True))
            for column in zip(*(self.move(x, actions) for x in actions), strict=True)
        )
        self.agents = [x for x in actions if not (terminated[x] or truncated[x])]
        observations, infos = ({x: read(x) for x in actions} for read in (self.show, self.info))
        return observations, rewards, terminated, truncated, infos


class Leavers(Team):
    """Reward 1 a live step. One terminates after 2 steps and one after 4. A third never would,
    and sees no change, but is cut off after 1."""

    LIVES = (("early", 2), ("late", 4), ("cut", 1))

    def __init__(self, agents=2):
        self.lives = dict(self.LIVES[:agents])
        super().__init__(
            dict.fromkeys(self.lives, spaces.Box(0, 1, (5,))),
            dict.fromkeys(self.lives, spaces.Discrete(2)),
        )

    def show(self, agent):
        return one_hot(self.time * (agent != "cut"), 5)

    def move(self, agent, actions):
        over = self.time == self.lives[agent]
        return 1.0, over and agent != "cut", over and agent == "cut"


class Cues(Team):
    """One step. Each agent is paid 1 for naming the cue that it alone sees.

    Three runners with four actions each tell the agent axis from the action axis, since each
    runner names its cue in a different way. The others differ in every size and kind. The hunter
    has a mask, and an illegal move raises.
    """

    def __init__(self, unlike=True):
        seen = {f"runner_{index}": spaces.Box(0, 1, (5,)) for index in range(3)}
        acts = dict.fromkeys(seen, spaces.Discrete(4, start=1))
        if unlike:
            seen |= {"hunter": spaces.Discrete(2), "pilot": spaces.Dict(cue=spaces.Box(0, 1, (3,)))}
            acts |= {"hunter": spaces.Discrete(3), "pilot": spaces.Box(2, 6, (1,), np.float64)}
        super().__init__(seen, acts)

    def start(self):
        self.cues = {x: int(self.random.integers(2)) for x in self.agents}

    def show(self, agent):
        cue = self.cues[agent]
        return {"hunter": cue, "pilot": {"cue": one_hot(cue, 3)}}.get(agent, one_hot(cue, 5))

    def info(self, agent):
        return {"action_mask": np.int8([1, 0, 1])} if agent == "hunter" else {"success": True}

    def move(self, agent, actions):
        cue, action = self.cues[agent], actions[agent]
        if agent == "pilot":
            return 1 - (action[0] - 3 - 2 * cue) ** 2 / 4, True, False
        assert (agent, action) != ("hunter", 1), "an illegal move"
        right = 2 * cue if agent == "hunter" else 1 + cue + int(agent[-1])
        return float(action == right), True, False


class Secret(Team):
    """One step. Both are paid a number that only the global state shows."""

    state_space = spaces.Box(0, 3, (1,))

    def __init__(self):
        names = "agent_0", "agent_1"
        super().__init__(*(dict.fromkeys(names, x) for x in [spaces.Box(-1, 1, (1,))] * 2))

    def start(self):
        self.secret = self.random.choice([1.0, 3.0])

    def state(self):
        return np.float32([self.secret])

    def show(self, agent):
        return np.zeros(1, np.float32)

    def move(self, agent, actions):
        return self.secret, True, False


class Drifters(Team):
    """Random starts and lives, and rewards that depend on the actions."""

    def __init__(self, intruder=False):
        acts = {"agent_0": spaces.Discrete(3), "agent_1": spaces.Box(-1, 1, (2,))}
        super().__init__(dict.fromkeys(acts, spaces.Box(-np.inf, np.inf, (3,))), acts)
        self.intruder = intruder

    def start(self):
        self.places = {x: self.random.normal(size=3) for x in self.agents}
        self.lives = {x: self.random.integers(5, 30) for x in self.agents}

    def show(self, agent):
        return self.places[agent].astype(np.float32)

    def move(self, agent, actions):
        self.places[agent] = 0.9 * self.places[agent] + 0.1 * np.mean(actions[agent])
        over = self.time == self.lives[agent]
        return -abs(self.places[agent][0]), over and self.time % 2, over

    def step(self, actions):
        answer = super().step(actions)
        self.agents += ["stranger"] * self.intruder
        return answer


class Buildings:
    """Lists by agent and gym's old API, as CityLearn has them. Three steps; the second earns 2."""

    def __init__(self, agents=2):
        self.observation_space = [spaces.Box(0, 3, (1 + index,)) for index in range(agents)]
        self.action_space = [spaces.Box(-1, 1, (2 - index,)) for index in range(agents)]

    def observe(self):
        return [[self.time] * space.shape[0] for space in self.observation_space]

    def reset(self):
        self.time = 0
        return self.observe()

    def step(self, actions):
        assert all(map(spaces.Box.contains, self.action_space, actions))
        self.time += 1
        return self.observe(), [1, 2][: len(actions)], self.time == 3, {"load": 5}
