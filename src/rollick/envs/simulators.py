"""The outside games, which are named `unity:PATH` and `torcs:PATH`, or with no path."""

import importlib.util
import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollick.errors import missing_extra
from rollick.settings import Settings

# The settings of each, and the function that opens it from them.
KINDS = {
    "unity": ("rollick.envs.unity.options:UnityOptions", "rollick.envs.unity.opening:opened"),
    "torcs": ("rollick.envs.torcs.options:TorcsOptions", "rollick.envs.torcs.env:Torcs"),
}


@dataclass(frozen=True)
class Simulator:
    kind: str
    path: str

    @staticmethod
    def named(name: str) -> "Simulator | None":
        kind, colon, path = name.partition(":")
        if not colon or kind.lower() not in KINDS:
            return None
        # A bare name that is no file here may be a command.
        place = Path(path.strip()).expanduser()
        is_local = len(place.parts) > 1 or (place.name and any(Path().glob(f"{place.name}*")))
        return Simulator(kind.lower(), str(place.absolute()) if is_local else path.strip())

    @property
    def name(self) -> str:
        return f"{self.kind}:{self.path}"

    @property
    def label(self) -> str:
        return f"{self.kind}:{Path(self.path).stem}"

    def __call__(self, **arguments: Any) -> Any:
        if self.kind == "unity" and importlib.util.find_spec("grpc") is None:
            raise missing_extra("Unity", "unity")
        options: Settings = pkgutil.resolve_name(KINDS[self.kind][0])(**arguments)
        return pkgutil.resolve_name(KINDS[self.kind][1])(self.path, options)
