"""What a run learns from: an environment, a log, or both."""

from dataclasses import dataclass, field

from rollick.datasets.dataset import Dataset
from rollick.envs.factory import EnvFactory
from rollick.envs.inspection import Inspected
from rollick.spaces.info import EnvInfo


@dataclass(frozen=True)
class Problem:
    inspected: Inspected  # with a log alone, it has only the spaces
    factory: EnvFactory | None  # None with a log alone
    log: Dataset | None = None  # None too where a checkpoint's replay already holds it
    about: dict[str, object] = field(default_factory=dict)  # what a policy must remember of it

    @property
    def info(self) -> EnvInfo:
        return self.inspected.info
