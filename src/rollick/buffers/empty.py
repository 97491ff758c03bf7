"""A buffer that holds nothing, for an agent that keeps all that it learns from in its own state."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from rollick.buffers.base import Buffer, Preprocess
from rollick.core import Frame, Transition
from rollick.maths.counting import Clock


class EmptyBatch(NamedTuple):
    def scaled(self, factor: Array) -> "EmptyBatch":
        return self


@dataclass(frozen=True)
class EmptyBuffer(Buffer):
    """It makes no batch due, so the agent's own `batches_due` says when to learn."""

    is_on_policy: ClassVar[bool] = True

    def init(self, example: Transition[Frame], preprocess: Preprocess) -> None:
        return None

    def add(
        self, state: None, transition: Transition[Frame], preprocess: Preprocess, clock: Clock
    ) -> tuple[None, Array]:
        return None, jnp.int32(0)

    def cut(self, state: None) -> None:
        return None

    def sample(
        self, state: None, preprocess: Preprocess, clock: Clock, key: Array
    ) -> tuple[EmptyBatch, None]:
        return EmptyBatch(), None
