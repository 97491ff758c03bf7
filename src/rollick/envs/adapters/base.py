"""What an outside suite may change about how its environments are found, opened and set."""

from dataclasses import dataclass
from typing import Any, ClassVar

from rollick.envs.protocols import Arguments


@dataclass(frozen=True)
class Adapter:
    """The base adapter changes nothing, and so serves Gymnasium's ids and users' own code."""

    recipe: object  # an EnvSpec, a class or factory, or an instance
    arguments: Arguments  # that the user gave it

    # The argument that says how many environments it holds, if it is a vector environment.
    num_envs_argument: ClassVar[str | None] = None

    @staticmethod
    def find(name: str) -> object:
        """Find the recipe for one of the suite's names, or None to ask Gymnasium's registry."""
        return None

    @staticmethod
    def convert(made: object) -> object:
        """Give an object of one of the suite's classes an interface that rollick knows."""
        return made

    @classmethod
    def as_recipe(cls, given: object) -> object:
        """Convert it, or give a function that makes one if it can serve many environments."""
        return cls.convert(given)

    @property
    def name(self) -> str | None:
        """Give a name that finds it from any directory, if the name as typed may not."""
        return None

    @property
    def label(self) -> str | None:
        """Say what to call the environment, if not by its id."""
        return None

    @property
    def hidden_arguments(self) -> dict[str, object]:
        """Give arguments for its constructor, which the user's override."""
        return {}

    @property
    def team_arguments(self) -> dict[str, object]:
        """Give the arguments that make its agents a team, and not a vector environment."""
        return {}

    @property
    def defaults(self) -> dict[str, object]:
        """Give the settings that it is usually trained with, under any preset."""
        return {}

    @property
    def evaluation_defaults(self) -> dict[str, Any]:
        return {}

    def presets(self, usual: list[str]) -> list[str]:
        """List the names to look for among the presets, in order."""
        return usual

    def wrap(self, env: object) -> object:
        """Turn what the recipe made into a Gymnasium, PettingZoo or JAX environment."""
        return env
