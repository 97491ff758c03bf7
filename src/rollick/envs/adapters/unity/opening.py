"""From a build's path and its options to an environment."""

import dataclasses

from rollick.envs.adapters.unity.options import UnityOptions
from rollick.envs.adapters.unity.scene import Scene
from rollick.envs.adapters.unity.team import UnityTeam
from rollick.envs.adapters.unity.vector import UnityVecEnv
from rollick.errors import Refused, RunFailed


def open_game(path: str, options: UnityOptions) -> UnityVecEnv | UnityTeam:
    scene = _open_scene(path, options)
    try:
        return UnityTeam(scene) if options.team else UnityVecEnv(scene)
    except Refused:
        scene.close()
        raise


def _open_scene(path: str, options: UnityOptions) -> Scene:
    """Launch without graphics, which is quicker, but start again with them if there are cameras.

    Without graphics a camera gives blank pictures, and the game does not say so.
    """
    if not path or options.headless is not None:
        return Scene(path, options)
    try:
        scene = Scene(path, options)
    except RunFailed as error:
        cure = "It was launched without graphics. If it needs them, add --env-args headless=false."
        raise RunFailed(f"{error}\n{cure}") from None
    if not scene.has_pictures:
        return scene
    scene.close()
    try:
        return Scene(path, dataclasses.replace(options, headless=False))
    except RunFailed as error:
        raise RunFailed(
            f"{error}\nIt observes pictures, so it was launched with graphics. Without a display, "
            "run rollick under xvfb-run. If its pictures are grids, which need no rendering, add "
            "--env-args headless=true."
        ) from None
