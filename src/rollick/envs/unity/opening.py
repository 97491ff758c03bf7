"""From a build's path and its options to an environment."""

from rollick.envs.unity.copies import UnityCopies
from rollick.envs.unity.options import UnityOptions
from rollick.envs.unity.scene import Scene
from rollick.envs.unity.team import UnityTeam
from rollick.errors import Refused


def opened(path: str, options: UnityOptions) -> UnityCopies | UnityTeam:
    scene = Scene(path, options)
    try:
        return UnityTeam(scene) if options.team else UnityCopies(scene)
    except Refused:
        scene.close()
        raise
