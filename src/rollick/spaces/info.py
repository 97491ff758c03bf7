"""What an environment, or a data set, says of itself."""

from dataclasses import dataclass

import gymnasium


@dataclass(frozen=True)
class EnvInfo:
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    time_limit: int | None
    repeatable: bool  # whether the same seed and actions may be played again
    is_team: bool = False  # if so, its spaces are Dicts by agent
    state_space: gymnasium.Space | None = None
    is_vector: bool = False  # it runs copies of its own
    num_envs: int | None = None  # if the environment fixes that
    notes: tuple[str, ...] = ()  # what a run should tell the user as it starts
    is_inferred: bool = False  # its spaces are only what a table has shown
    takes_turns: bool = False  # one member of the team moves at a time
    searchable: bool = False  # a game whose rules an agent can look ahead with
