"""The recipes that a run may change to if it stalls, or train as a rival, as its config has them.

Each is one line: a likely cause of the stall, an algorithm, and all of its settings.

    horizon; sac; gamma=0.998; hidden=128 128; learning_rate=linear 1e-3 5e-5
"""

import functools
from collections.abc import Mapping
from typing import NamedTuple

from rollick.agents import ALGORITHMS
from rollick.config.run import RunOptions
from rollick.envs.options import EnvOptions
from rollick.errors import Refused
from rollick.settings import Function, Setting, settings_of

HORIZON, HIDDEN_STATE, SEED, METHOD = CAUSES = "horizon", "hidden state", "seed", "method"
RECIPE = "recipe"  # in the `about` of a policy that one of these trained
# Beside the algorithm's own. `steps` is the budget that a run in steps alone was planned for, or
# with `pace`, how a rival spent its time.
ABOUT_THE_RUN = "num_envs", "steps", "pace"
ABOUT_THE_ENV = "frame_stack", "past_actions", "max_episode_steps"


class Fallback(NamedTuple):
    cause: str
    algorithm: str
    settings: dict[str, object]

    @staticmethod
    def read(text: str) -> "Fallback":
        cause, algorithm, *pairs = (part.strip() for part in f"{text};".split(";"))
        given = {name: value for name, _, value in (x.partition("=") for x in pairs if x)}
        known = _list_allowed(algorithm) if algorithm in ALGORITHMS else {}
        if not (cause in CAUSES and known and given.keys() <= known.keys()):
            raise Refused(
                f"{text[:80]!r} is no recipe. An automatic run writes its fallbacks and its rival, "
                "so put that back as it was, or give --fallbacks none --rival none."
            )
        return Fallback(cause, algorithm, {name: known[name].read(x) for name, x in given.items()})

    @staticmethod
    def of(cause: str, algorithm: str, values: Mapping[str, object]) -> "Fallback":
        """Keep those of the values that this algorithm's fallback can hold."""
        known = _list_allowed(algorithm)
        return Fallback(cause, algorithm, {name: x for name, x in values.items() if name in known})

    def __str__(self) -> str:
        pairs = (f"{name}={_in_words(value)}" for name, value in self.settings.items())
        return "; ".join([self.cause, self.algorithm, *pairs])


def override(text: str, given: Mapping[str, object]) -> str:
    """Lay the user's own settings over a recipe, but for the budget, which is the run's."""
    given = {name: value for name, value in given.items() if name not in ("steps", "pace")}
    cause, algorithm, settings = Fallback.read(text)
    return str(Fallback.of(cause, algorithm, settings | given))


@functools.cache
def _list_allowed(algorithm: str) -> dict[str, Setting]:
    """A fallback names no code, so a stranger's config cannot bring any in by it."""
    own = {k: x for k, x in settings_of(ALGORITHMS[algorithm]).items() if x.kind != Function}
    own |= {name: settings_of(RunOptions)[name] for name in ABOUT_THE_RUN}
    return own | {name: settings_of(EnvOptions)[name] for name in ABOUT_THE_ENV}


def _in_words(value: object) -> str:
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()
