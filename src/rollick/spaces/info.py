"""An `EnvInfo` is what an environment, or a dataset, says of itself."""

from collections.abc import Callable
from dataclasses import dataclass, field

import gymnasium


def lacks_rules() -> str:
    return "it is no JAX game, such as pgx/connect_four, whose rules a search can follow"


@dataclass(frozen=True)
class EnvInfo:
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    time_limit: int | None
    repeatable: bool  # whether the same seed and actions may be played again
    is_team: bool = False  # if so, its spaces are Dicts by agent
    state_space: gymnasium.Space | None = None
    is_vector: bool = False  # it runs several environments itself
    num_envs: int | None = None  # if the environment fixes that
    notes: tuple[str, ...] = ()  # what a run should tell the user as it starts
    is_inferred: bool = False  # its spaces are only what a table has shown
    takes_turns: bool = False  # one member of the team moves at a time
    # It is a function because finding out may take compiling, which only a search should pay for.
    why_unsearchable: Callable[[], str | None] = field(default=lacks_rules, compare=False)

    @property
    def searchable(self) -> bool:
        """Whether it is a game in which an agent can fairly look ahead by the rules."""
        return self.why_unsearchable() is None

    def __getstate__(self) -> dict[str, object]:
        """A game's rules stay in the worker that has them, where no search can follow them."""
        return vars(self) | {"why_unsearchable": lacks_rules}
