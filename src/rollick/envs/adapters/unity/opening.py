"""From a build's path and its options to an environment."""

from rollick.envs.adapters.unity.options import UnityOptions
from rollick.envs.adapters.unity.scene import Scene
from rollick.envs.adapters.unity.team import UnityTeam
from rollick.envs.adapters.unity.vector import UnityVecEnv
from rollick.errors import Refused


def opened(path: str, options: UnityOptions) -> UnityVecEnv | UnityTeam:
    scene = Scene(path, options)
    try:
        return UnityTeam(scene) if options.team else UnityVecEnv(scene)
    except Refused:
        scene.close()
        raise
