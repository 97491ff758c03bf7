"""What a sweep and a search have in common: checking a trial, and somewhere to run it."""

import contextlib
import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollick.config import file as config_file
from rollick.config import secrets
from rollick.config.request import AUTO, Request, request_for
from rollick.errors import Refused, flag, missing_extra
from rollick.experiments.processes import Processes
from rollick.experiments.trials import Runner, Trial
from rollick.settings import Settings, setting
from rollick.storage import run_config


@dataclass(frozen=True, kw_only=True)
class StudyOptions(Settings):
    jobs: int | None = setting(None, "Trials at once; one for each core if unset.", least=1)
    ray: str | None = setting(None, "Run on the Ray cluster at this address, such as auto.")

    @contextlib.contextmanager
    def runner(self, threads: int | None) -> Iterator[Runner]:
        if self.ray is None:
            yield Processes(self.jobs, threads)
            return
        if importlib.util.find_spec("ray") is None:
            raise missing_extra("--ray", "cluster")
        from rollick.experiments.cluster import Cluster

        with contextlib.closing(Cluster(self.ray, self.jobs, threads)) as cluster:
            yield cluster


def varied(lists: list[list[str]], given: dict[str, Any]) -> dict[str, list[str]]:
    """From the words of each --vary."""
    axes: dict[str, list[str]] = {}
    for word, *values in lists:
        name = word.lower().replace("-", "_")
        if not values or len(set(values)) < len(values):
            raise Refused(
                f"--vary {word} needs different values after it, as in --vary gamma 0.9 0.99."
            )
        if name in axes or name in given:
            raise Refused(f"{name} is given twice. Keep one of --vary {word} and {flag(name)}.")
        if name in config_file.ARGUMENTS or any(map(secrets.holds_secret, values)):
            raise Refused(
                f"The values of --vary {word} would be written into the names of folders, so they "
                "cannot be secrets or an environment's arguments. Make a study for each."
            )
        axes[name] = [value.strip() for value in values]
    return axes


def planned(path: Path, arguments: dict[str, Any]) -> Trial:
    """Refuses settings that `train` would, and a folder that holds some other run."""
    request = request_for(**arguments)
    config = request.settings
    if (path / config_file.NAME).exists():
        written = run_config.read(path).written
        kept = written.saved_settings
        there = Request.of(written.algorithm, config.factory, False, kept).settings.values()
        asked = request.asked.keys() - {*config_file.ARGUMENTS}
        if config.run.minutes and there["pace"]:
            # A timed run writes the steps that it has reached.
            asked -= {"steps"}
        pairs = {name: (there.get(name), config.values()[name]) for name in sorted(asked)}
        algorithm = AUTO if written.given_to_auto is not None else written.algorithm
        pairs |= {"algorithm": (algorithm, config.algorithm)}
        pairs |= {"env": (written.env, config.factory.name)}
        given = config_file.flattened(config.factory.arguments, config.run.eval_env_args)
        pairs |= {name: (written.arguments.get(name), value) for name, value in given.items()}
        for name, values in pairs.items():
            old, new = (config_file.plain(name, value) for value in values)
            if old != new and config_file.NOT_SAVED not in (old, written.settings.get(name)):
                raise Refused(
                    f"{path} holds a run whose {name} is {old}, not {new}. Choose another --out."
                )
    return Trial(path, arguments, (config.run.steps, config.run.episodes))
