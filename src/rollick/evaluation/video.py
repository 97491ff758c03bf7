"""Rendered frames go to a GIF, an MP4 or a window."""

import contextlib
import importlib.util
import io
import math
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
from PIL import Image

from rollick.envs.factory import has_display
from rollick.errors import Refused, missing_extra
from rollick.files import write_output

# Shows a frame, and answers whether it wants more.
Show = Callable[[np.ndarray], bool]

# A GIF is held in memory until it is written, and browsers slow one that is faster than this.
LONGEST_GIF, FASTEST_GIF = 2000, 50


def check(video: Path | None) -> None:
    """Refuse a screen that could not be opened. No `video` is a window."""
    if video is None:
        if importlib.util.find_spec("pygame") is None:
            raise missing_extra("A window", "video")
        if not (has_display() or "SDL_VIDEODRIVER" in os.environ):
            raise Refused("There is no display to open a window on. Write a video instead.")
    elif video.suffix.lower() not in (".gif", ".mp4"):
        raise Refused(f"A video is a .gif or an .mp4, and {video.name} is neither.")
    elif video.suffix.lower() == ".mp4" and importlib.util.find_spec("imageio_ffmpeg") is None:
        raise missing_extra("An MP4", "video")


def open_screen(video: Path | None, rate: float) -> AbstractContextManager[Show]:
    """Open a video or a window, at `rate` frames a second."""
    check(video)
    if video is None:
        return _window(rate)
    return (_gif if video.suffix.lower() == ".gif" else _mp4)(video, rate)


@contextlib.contextmanager
def _gif(path: Path, rate: float) -> Iterator[Show]:
    frames, stride, seen = list[Image.Image](), math.ceil(rate / FASTEST_GIF), 0

    def show(frame: np.ndarray) -> bool:
        nonlocal seen
        if seen % stride == 0:
            frames.append(Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE))
        seen += 1
        return len(frames) < LONGEST_GIF

    yield show
    content, duration = io.BytesIO(), 10 * round(100 * stride / rate)
    frames[0].save(
        content, "GIF", save_all=True, append_images=frames[1:], duration=duration, loop=0
    )
    write_output(path, content.getvalue())


@contextlib.contextmanager
def _mp4(path: Path, rate: float) -> Iterator[Show]:
    import imageio_ffmpeg

    # Otherwise it forks in a way that is unsafe beside JAX's threads.
    os.environ.setdefault("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", "1")
    with tempfile.TemporaryDirectory() as scratch:
        with contextlib.ExitStack() as running:
            file, writer = Path(scratch, "video.mp4"), None

            def show(frame: np.ndarray) -> bool:
                nonlocal writer
                # The encoder takes even sides only.
                frame = np.pad(
                    frame, [(0, side % 2) for side in frame.shape[:2]] + [(0, 0)], "edge"
                )
                if writer is None:
                    size = frame.shape[1::-1]
                    writer = imageio_ffmpeg.write_frames(file, size, fps=rate, macro_block_size=2)
                    running.callback(writer.close)
                    writer.send(None)
                writer.send(np.ascontiguousarray(frame))
                return True

            yield show
        write_output(path, file.read_bytes())


@contextlib.contextmanager
def _window(rate: float) -> Iterator[Show]:
    import pygame

    pygame.display.init()
    clock, window = pygame.time.Clock(), None

    def show(frame: np.ndarray) -> bool:
        nonlocal window
        if window is None:
            window = pygame.display.set_mode(frame.shape[1::-1])
            pygame.display.set_caption("rollick")
        pygame.surfarray.blit_array(window, frame.swapaxes(0, 1))
        pygame.display.flip()
        clock.tick(rate)
        return not any(event.type == pygame.QUIT for event in pygame.event.get())

    try:
        yield show
    finally:
        pygame.display.quit()
