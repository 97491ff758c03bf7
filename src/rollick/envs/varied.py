"""Several versions of an environment as one, which draws a version for each episode."""

from collections.abc import Sequence

import gymnasium
import numpy as np
from gymnasium import spaces

from rollick.envs.info import info_of
from rollick.envs.protocols import Arguments, ResetAnswer
from rollick.envs.proxy import Proxy
from rollick.errors import Refused
from rollick.spaces import structure


class Varied(Proxy):
    versions: Sequence[gymnasium.Env]
    random: np.random.Generator

    def __init__(self, versions: Sequence[gymnasium.Env], arguments: Sequence[Arguments]) -> None:
        first, *others = map(info_of, versions)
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
        super().__init__(versions[0], versions=versions, random=np.random.default_rng(0))

    def reset(self, *, seed: int | None = None, **arguments: object) -> ResetAnswer:
        if seed is not None:
            self.random = np.random.default_rng([seed, 1])
        self.inner = self.versions[int(self.random.integers(len(self.versions)))]
        # Always seeded, so that all that follows a seeded reset can be played again on a resume.
        seed = int(self.random.integers(2**31)) if seed is None else seed
        return self.inner.reset(seed=seed, **arguments)

    def get_wrapper_attr(self, name: str) -> object:
        """Find an attribute. A method stays that of whichever version is playing."""
        if not callable(found := self.inner.get_wrapper_attr(name)):
            return found
        return lambda *arguments: self.inner.get_wrapper_attr(name)(*arguments)


def _form(space: spaces.Space) -> list[object]:
    """Describe a space without its bounds, which are no matter to a policy."""
    leaves = structure.leaves(space)
    return [(path, x.shape if isinstance(x, spaces.Box) else x) for path, x in leaves]
