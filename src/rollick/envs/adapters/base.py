"""What an outside suite may change about how its environments are found, opened and set."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar


@dataclass(frozen=True)
class Adapter:
    """It changes nothing itself, and so serves Gymnasium's ids and users' own code."""

    recipe: Any  # an EnvSpec, a class or factory, or an instance
    arguments: Mapping[str, Any]  # that the user gave it

    # The argument that says how many copies it holds, if it is a vector environment.
    num_envs_argument: ClassVar[str | None] = None

    @staticmethod
    def find(name: str) -> Any:
        """The recipe for a name that the suite claims, or None to look in Gymnasium's registry."""
        return None

    @staticmethod
    def converted(made: Any) -> Any:
        """An object of one of the suite's classes, with an interface that rollick knows."""
        return made

    @classmethod
    def as_recipe(cls, given: Any) -> Any:
        """The same, or else a function that makes one, if the object can serve many copies."""
        return cls.converted(given)

    @property
    def name(self) -> str | None:
        """What finds it again from any directory, if the name as typed may not."""
        return None

    @property
    def label(self) -> str | None:
        """What to call it, if not by its id."""
        return None

    @property
    def hidden_arguments(self) -> dict[str, Any]:
        """For its constructor, under the user's."""
        return {}

    @property
    def team_arguments(self) -> dict[str, Any]:
        """What makes its agents a team, where they could also be a vector environment."""
        return {}

    @property
    def defaults(self) -> dict[str, Any]:
        """Settings that it is usually given, under any preset."""
        return {}

    @property
    def evaluation_defaults(self) -> dict[str, Any]:
        return {}

    def presets(self, usual: list[str]) -> list[str]:
        """The names to look for among the presets, in order."""
        return usual

    def wrapped(self, env: Any) -> Any:
        """What the recipe made, as a Gymnasium, PettingZoo or JAX environment."""
        return env
