"""This module shows a policy at play, in a window or as a video."""

import contextlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, SupportsFloat, TypedDict

import gymnasium
import numpy as np

from rollick import importing
from rollick.envs.factory import EnvFactory
from rollick.envs.options import EnvOptions
from rollick.errors import Refused, missing_extra
from rollick.evaluation import video as videos
from rollick.evaluation.evaluate import (
    EvalOptions,
    Evaluator,
    Interrupted,
    codec_of,
    env_options_of,
)
from rollick.evaluation.script import Controller, Playable, load_controller
from rollick.evaluation.watching import Moment
from rollick.files import check_writable, write_output
from rollick.spaces.codec import SpaceCodec

USUAL_RATE = 30


class ShownStep(TypedDict):
    episode: int
    action: object
    reward: SupportsFloat | Mapping[str, SupportsFloat]


class Renderer:
    """A renderer holds one environment that has been seen to render."""

    def __init__(self, evaluator: Evaluator, label: str) -> None:
        self.evaluator, self.env, self.label = evaluator, evaluator.envs[0], label
        if isinstance(self.env, gymnasium.vector.VectorEnv):
            raise self._cannot_render("it is a vector environment")
        self.env.reset(seed=0)
        self.render()

    def _cannot_render(self, reason: str) -> Refused:
        return Refused(
            f"{self.label} cannot render: {reason}. To be shown, an environment takes "
            "render_mode='rgb_array' and has a render() that gives bytes [height, width, 3]."
        )

    def render(self) -> np.ndarray:
        try:
            frame = self.env.render()
        except gymnasium.error.DependencyNotInstalled:
            raise missing_extra(f"Rendering {self.label}", "video") from None
        except (NotImplementedError, AttributeError):
            raise self._cannot_render("it has no render method") from None
        except Refused:
            raise
        except Exception as error:
            raise importing.user_failure(f"Rendering {self.label} failed", error) from error
        if not isinstance(frame, np.ndarray) or frame.ndim != 3 or frame.shape[-1] < 3:
            raise self._cannot_render(
                f"its render() gave {getattr(frame, 'shape', type(frame).__name__)}"
            )
        # MinAtar draws in floats from 0 to 1.
        scale = 255 if frame.dtype.kind == "f" and frame.max() <= 1 else 1
        return (scale * frame[..., :3]).astype(np.uint8)

    def show(
        self,
        policy: Controller,
        options: EvalOptions,
        video: Path | None,
        interrupted: Callable[[], bool] = lambda: False,
    ) -> list[ShownStep]:
        """Play into a video, or with none a window, until it is over, and return each step."""
        steps, wanted = list[ShownStep](), True
        with videos.open_screen(video, self.env.metadata.get("render_fps") or USUAL_RATE) as screen:

            def draw() -> None:
                nonlocal wanted
                wanted = wanted and screen(self.render())

            def note(moment: Moment) -> None:
                draw()
                steps.append(
                    {"episode": moment.episode, "action": moment.action, "reward": moment.reward}
                )

            with contextlib.suppress(Interrupted):
                self.evaluator(policy, options, lambda: not wanted or interrupted(), note, draw)
        return steps


def play(
    policy: Playable,
    env: object,
    video: str | os.PathLike[str] | None = None,
    *,
    episodes: int = 1,
    log: str | os.PathLike[str] | None = None,
    env_args: Mapping[str, object] | None = None,
    max_episode_steps: int | None = None,
    **options: Any,
) -> list[ShownStep]:
    """Show the policy in a window, or write a .gif or .mp4 `video`. `options` are `evaluate`'s.

    It returns each step's episode, action and reward, and writes them to `log` as lines of JSON.
    """
    path, settings = Path(video) if video else None, EvalOptions(episodes=episodes, **options)
    videos.check(path)
    for output in filter(None, (video, log)):
        check_writable(Path(output))
    player, factory = load_controller(policy), EnvFactory.of(env, env_args)
    env_options = env_options_of(player, factory, max_episode_steps)
    with contextlib.ExitStack() as opened:
        renderer = open_renderer(factory, codec_of(player), env_options, opened, settings.opponent)
        steps = renderer.show(player, settings, path)
    if log:
        lines = (json.dumps(step, default=lambda x: x.tolist()) + "\n" for step in steps)
        write_output(Path(log), "".join(lines).encode())
    return steps


def open_renderer(
    factory: EnvFactory,
    codec: SpaceCodec | None,
    env_options: EnvOptions,
    opened: contextlib.ExitStack,
    opponent: Playable | None = None,
) -> Renderer:
    evaluator = Evaluator.open(
        factory.rendering(), codec, env_options, EvalOptions(episodes=1, opponent=opponent), opened
    )
    return Renderer(evaluator, factory.label)
