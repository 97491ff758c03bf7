"""Runs that take their slices of compiled work together, as one program mapped over them all.

Each has its own trainer on its own thread, and only one thread goes at a time: until its run needs
a slice, when it waits for the others to need theirs.
"""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import xxhash
from jaxtyping import PyTree

from rollick.loop.drivers.arithmetic import SEPARATOR
from rollick.loop.drivers.packed_state import PackedState, Program
from rollick.loop.state import RunState
from rollick.maths.sharding import RUNS


class Group:
    def __init__(self, size: int) -> None:
        self.size = self.going = size
        self.turn = threading.Condition()
        self.programs: dict[str, Program] = {}
        self.waiting = defaultdict[str, list[tuple[PyTree, Future[PyTree]]]](list)  # by program

    @contextlib.contextmanager
    def joined(self) -> Iterator[None]:
        """A run launched inside this is a member. Each must `leave`, even if it never joined."""
        with self.turn:
            token = JOINED.set(self)
            try:
                yield
            finally:
                JOINED.reset(token)

    def leave(self) -> None:
        with self.turn:
            self.going -= 1
            self._serve()

    def call(self, program: str, arguments: PyTree) -> PyTree:
        answer = Future[PyTree]()
        self.waiting[program].append((arguments, answer))
        self._serve()
        self.turn.wait_for(answer.done)
        return answer.result()

    def _serve(self) -> None:
        if sum(map(len, self.waiting.values())) < self.going:
            return
        while self.waiting:
            program, members = self.waiting.popitem()
            arguments, answers = zip(*members, strict=True)
            try:
                results = self.programs[program](*zip(*arguments, strict=True))
            except Exception as error:
                for answer in answers:
                    answer.set_exception(error)
            else:
                for answer, result in zip(answers, results, strict=True):
                    answer.set_result(result)
        self.turn.notify_all()


JOINED: ContextVar[Group | None] = ContextVar("group", default=None)


class MappedState(PackedState):
    def __init__(self, state: RunState, group: Group) -> None:
        super().__init__(state)
        self.group = group

    def _compile_main(
        self, function: Program, examples: tuple[PyTree, ...], **options: Any
    ) -> Program:
        # Only runs with the very same program, constants and all, can share it.
        text = self._jit(function, **options).lower(*examples).as_text()
        program = xxhash.xxh3_128_hexdigest(text.encode())
        self.group.programs.setdefault(program, self._jit(_mapped(function), **options))
        return lambda *arguments: self.group.call(program, arguments)

    @property
    def arithmetic(self) -> str:
        return f"{super().arithmetic}{SEPARATOR}{self.group.size} mapped runs"

    def why_inexact(self, saved_under: str) -> str | None:
        return "mapped seeds round in a way that depends on which of them are still going"


def _mapped(function: Program) -> Callable[..., list[PyTree]]:
    """Map a function over the runs. Each argument has an entry for each, as the result does."""

    def mapped(*arguments: PyTree) -> list[PyTree]:
        stacked = (jax.tree.map(lambda *x: jnp.stack(x), *each) for each in arguments)
        results = jax.vmap(function, axis_name=RUNS)(*stacked)
        return [jax.tree.map(lambda x, i=i: x[i], results) for i in range(len(arguments[0]))]

    return mapped
