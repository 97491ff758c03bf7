"""Several versions of an environment as one, which draws a version for each episode."""

import contextlib
from collections.abc import Callable, Hashable, Sequence

import gymnasium
import numpy as np
from gymnasium import spaces

from rollick.envs.info import info_of
from rollick.envs.isolation import job_of
from rollick.envs.protocols import Arguments, ResetAnswer
from rollick.envs.proxy import Proxy
from rollick.envs.variation import Variations
from rollick.errors import Refused
from rollick.spaces import structure
from rollick.spaces.info import EnvInfo

Change = Callable[[gymnasium.Env], object]
Opener = Callable[[Arguments, contextlib.ExitStack], gymnasium.Env]


class Varied(Proxy):
    random: np.random.Generator

    def __init__(self, first: gymnasium.Env, **own: object) -> None:
        super().__init__(first, random=np.random.default_rng(0), **own)

    def draw_version(self) -> gymnasium.Env:
        raise NotImplementedError

    def change(self, change: Change, key: Hashable) -> object:
        """Change every version, and answer for the one playing. It replaces any with its `key`."""
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, **arguments: object) -> ResetAnswer:
        if seed is not None:
            self.random = np.random.default_rng([seed, 1])
        self.inner = self.draw_version()
        # Always seeded, so that all that follows a seeded reset can be played again on a resume.
        seed = int(self.random.integers(2**31)) if seed is None else seed
        return self.inner.reset(seed=seed, **arguments)

    def get_wrapper_attr(self, name: str) -> object:
        """Find an attribute. A method stays that of whichever version is playing."""
        if not callable(found := self.inner.get_wrapper_attr(name)):
            return found
        return lambda *arguments: self.inner.get_wrapper_attr(name)(*arguments)


class KeptOpen(Varied):
    """Each combination of a few listed values has a version that stays open."""

    versions: Sequence[gymnasium.Env]

    def __init__(self, values: Variations, open_one: Opener, opened: contextlib.ExitStack) -> None:
        arguments = values.combinations()
        versions = [open_one(each, opened) for each in arguments]
        _check_alike(list(map(info_of, versions)), arguments)
        super().__init__(versions[0], versions=versions)

    def draw_version(self) -> gymnasium.Env:
        return self.versions[int(self.random.integers(len(self.versions)))]

    def change(self, change: Change, key: Hashable) -> object:
        return {id(version): change(version) for version in self.versions}[id(self.inner)]


class Reopened(Varied):
    """A range has too many values for that, so each episode opens a version of its own."""

    draw_arguments: Callable[[np.random.Generator], Arguments]
    open_version: Callable[[Arguments, int], gymnasium.Env]
    changes: dict[Hashable, Change]

    def __init__(self, values: Variations, open_one: Opener, opened: contextlib.ExitStack) -> None:
        current, shared = opened.enter_context(contextlib.ExitStack()), job_of(opened).shared

        def open_version(arguments: Arguments, seed: int) -> gymnasium.Env:
            current.close()
            own = current.enter_context(contextlib.ExitStack())
            job = job_of(own)
            job.seed, job.shared = seed, shared
            return open_one(arguments, own)

        extremes, infos = values.extremes(), []
        for arguments in extremes:
            infos.append(info_of(last := open_version(arguments, job_of(opened).seed)))
        _check_alike(infos, extremes)
        super().__init__(last, draw_arguments=values.draw, open_version=open_version, changes={})

    def draw_version(self) -> gymnasium.Env:
        arguments = self.draw_arguments(self.random)
        version = self.open_version(arguments, int(self.random.integers(2**31)))
        for change in self.changes.values():
            change(version)
        return version

    def change(self, change: Change, key: Hashable) -> object:
        answer = change(self.inner)
        self.changes.pop(key, None)
        self.changes[key] = change
        return answer


def _check_alike(infos: Sequence[EnvInfo], arguments: Sequence[Arguments]) -> None:
    first, *others = infos
    if first.is_vector:
        raise Refused(
            "A vector environment starts its own episodes, so --vary-env cannot draw for each. "
            "Give the single environment."
        )
    for info, own in zip(others, arguments[1:], strict=True):
        is_seen_alike = _form(info.observation_space) == _form(first.observation_space)
        if info.action_space != first.action_space or not is_seen_alike:
            raise Refused(
                f"The environment has other spaces with {own} than with {arguments[0]}, so "
                "one policy cannot play both. Give --vary-env values that keep its spaces."
            )


def _form(space: spaces.Space) -> list[object]:
    """Describe a space without its bounds, which are no matter to a policy."""
    leaves = structure.leaves(space)
    return [(path, x.shape if isinstance(x, spaces.Box) else x) for path, x in leaves]
