"""What a run learns from: an environment, a log, or both."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

from rollick.config.config import Config
from rollick.config.request import Request
from rollick.datasets.log import Log
from rollick.envs.factory import EnvFactory
from rollick.envs.inspection import Inspected
from rollick.spaces.info import EnvInfo
from rollick.storage.checkpoint import Checkpoint


@dataclass(frozen=True)
class Problem:
    inspected: Inspected  # with a log alone, it has only the spaces
    factory: EnvFactory | None  # None with a log alone
    log: Log | None = None  # None too where a checkpoint's replay already holds it
    about: dict[str, object] = field(default_factory=dict)  # what a policy must remember of it

    @property
    def info(self) -> EnvInfo:
        return self.inspected.info


def prepare(
    request: Request, resumed: Path | None, saved: Checkpoint | None, opened: contextlib.ExitStack
) -> tuple[Problem, Config]:
    from rollick.resolve import preparation

    return preparation.prepare(request, resumed, saved, opened)
