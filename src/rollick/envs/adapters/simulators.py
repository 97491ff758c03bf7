"""The outside games, which are named `unity:PATH` and `torcs:PATH`, or with no path."""

import pkgutil
from dataclasses import dataclass
from pathlib import Path

from rollick.envs.adapters.base import Adapter
from rollick.settings import Settings

# The settings of each, and the function that opens it from them.
KINDS = {
    "unity": (
        "rollick.envs.adapters.unity.options:UnityOptions",
        "rollick.envs.adapters.unity.opening:open_game",
    ),
    "torcs": (
        "rollick.envs.adapters.torcs.options:TorcsOptions",
        "rollick.envs.adapters.torcs.env:Torcs",
    ),
}


@dataclass(frozen=True)
class Simulator:
    kind: str
    path: str

    def __call__(self, **arguments: object) -> object:
        options: Settings = pkgutil.resolve_name(KINDS[self.kind][0])(**arguments)
        return pkgutil.resolve_name(KINDS[self.kind][1])(self.path, options)


class SimulatorAdapter(Adapter):
    recipe: Simulator

    @staticmethod
    def find(name: str) -> Simulator:
        kind, _, path = name.partition(":")
        # A bare name that is no file here may be a command.
        place = Path(path.strip()).expanduser()
        is_local = len(place.parts) > 1 or (place.name and any(Path().glob(f"{place.name}*")))
        return Simulator(kind.lower(), str(place.absolute()) if is_local else path.strip())

    @property
    def name(self) -> str:
        return f"{self.recipe.kind}:{self.recipe.path}"

    @property
    def label(self) -> str:
        return f"{self.recipe.kind}:{Path(self.recipe.path).stem}"

    @property
    def team_arguments(self) -> dict[str, object]:
        return {"team": True} if self.recipe.kind == "unity" else {}

    @property
    def defaults(self) -> dict[str, object]:
        return {"single_instance": True}
