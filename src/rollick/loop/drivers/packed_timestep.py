"""A timestep in the form that is cheapest to hand to compiled code.

Every NumPy call, and every array that crosses into JAX, costs microseconds whatever its size. So
all but the images travel as one float32 array, which holds flags and categories exactly, and the
sorting out is left to the compiled side.
"""

import math
from typing import NamedTuple

import numpy as np

from rollick.core import Array, Frame, Spec, Timestep
from rollick.envs.vector.monitor import Step
from rollick.envs.vector.stacking import stacked_images


class PackedTimestep(NamedTuple):
    rows: Array  # rewards; five flags for each environment; its two frames; any costs and durations
    next_images: tuple[Array, ...]
    first_images: tuple[Array, ...]

    @staticmethod
    def of(steps: list[Step], spec: Spec | None = None) -> "PackedTimestep":
        rewards, flags = [step.reward for step in steps], list[bool]()
        parts: list[Array] = [*rewards] if type(rewards[0]) is np.ndarray else [rewards]
        parts.append(flags)
        for step in steps:
            first_frame = step.first_frame
            flags += (
                step.terminated,
                step.truncated,
                step.valid,
                bool(step.episode),
                bool(first_frame),
            )
            for frame in (step.next_frame, first_frame or step.next_frame):
                parts += frame.numbers, frame.categories, frame.mask, frame.status
                if frame.lists:
                    parts += map(np.ravel, frame.lists)
                parts.append(frame.base)
        if costs := spec and spec.costs:
            parts += (np.zeros(costs) if step.cost is None else step.cost for step in steps)
        if spec and spec.durations:
            parts.append([step.duration for step in steps])
        rows = np.concatenate([part for part in parts if part is not None], dtype=np.float32)
        if not steps[0].next_frame.images:
            return PackedTimestep(rows, (), ())
        images = stacked_images([step.next_frame for step in steps])
        if not any(step.first_frame for step in steps):
            return PackedTimestep(rows, images, images)
        return PackedTimestep(rows, images, stacked_images([step.current for step in steps]))

    def opened(self, like: Frame, rewards: tuple[int, ...], spec: Spec | None = None) -> Timestep:
        num_envs, paid = rewards[0], math.prod(rewards)
        reward, rest = self.rows[:paid].reshape(rewards), self.rows[paid:]
        cost = duration = None
        if spec and spec.durations:
            rest, duration = rest[:-num_envs], rest[-num_envs:]
        if costs := spec and spec.costs:
            rest, cost = rest[: -costs * num_envs], rest[-costs * num_envs :].reshape(num_envs, -1)
        flags, rows = (
            x.reshape(num_envs, -1) for x in (rest[: 5 * num_envs], rest[5 * num_envs :])
        )
        start = 0

        def take(example: Array | None) -> Array | None:
            nonlocal start
            if example is None:
                return None
            part = rows[:, start : (start := start + math.prod(example.shape[1:]))]
            return part.astype(example.dtype).reshape(example.shape)

        next_frame, first_frame = (
            Frame(
                take(like.numbers),
                take(like.categories),
                images,
                take(like.mask),
                take(like.status),
                tuple(map(take, like.lists)),
                base=take(like.base),
            )
            for images in (self.next_images, self.first_images)
        )
        terminated, truncated, valid, finished, first = (flags > 0).T
        ends = terminated, truncated, valid, finished
        return Timestep(next_frame, reward, *ends, first, first_frame, cost, duration)
