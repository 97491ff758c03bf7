"""What a sweep and a search have in common: checking a trial, and somewhere to run it."""

import contextlib
import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollick.agents import ALGORITHMS
from rollick.config import file as config_file
from rollick.config import secrets, trust
from rollick.config.layers import AUTO
from rollick.config.request import Request, request_for
from rollick.errors import Refused, flag, missing_extra
from rollick.experiments.processes import Processes
from rollick.experiments.trials import Runner, Trial
from rollick.resolve.compatibility import check_combination
from rollick.settings import Settings, setting
from rollick.storage import folder, run_config
from rollick.tasks import is_jax_env


@dataclass(frozen=True, kw_only=True)
class StudyOptions(Settings):
    jobs: int | None = setting(None, "Trials at once; one for each core if unset.", least=1)
    ray: str | None = setting(None, "Run on the Ray cluster at this address, such as auto.")

    def count_jobs(self, request: Request) -> int | None:
        """Run one trial at a time where the user says that there is only one environment.

        A suite's own default of --single-instance means only one in each process.
        """
        is_object = request.factory.is_instance and not is_jax_env(request.factory.recipe)
        if not (is_object or request.draft.asked.get("single_instance")):
            return self.jobs
        if self.ray is not None or (self.jobs or 1) > 1:
            raise Refused(
                "With --single-instance the trials take turns at the one environment, on this "
                "machine. Leave out --jobs and --ray."
            )
        return 1

    @contextlib.contextmanager
    def runner(self, request: Request) -> Iterator[Runner]:
        """Give somewhere to run trials like this request."""
        threads, jobs = request.settings.run.threads, self.count_jobs(request)
        if self.ray is None:
            yield Processes(jobs, threads)
            return
        if importlib.util.find_spec("ray") is None:
            raise missing_extra("--ray", "cluster")
        from rollick.experiments.cluster import Cluster

        with contextlib.closing(Cluster(self.ray, jobs, threads)) as cluster:
            yield cluster


def read_axes(lists: list[list[str]], given: dict[str, object]) -> dict[str, list[str]]:
    """Read each setting's values from the words of its --vary."""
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


def plan_trial(path: Path, arguments: dict[str, Any]) -> Trial:
    """Plan a trial. Refuse settings that `train` would, and a folder that holds another run."""
    request = request_for(**arguments)
    config = request.settings
    check_combination(request.draft)
    if folder.holds_run(path):
        _check_same_run(path, request)
        trust.remember(config)  # the folder may have been copied from another machine
    return Trial(path, arguments, (config.run.steps, config.run.episodes))


def _check_same_run(path: Path, request: Request) -> None:
    """The folder's run will be resumed, so it may name no code that the request does not."""
    written, config = run_config.read(path).written, request.settings
    is_automatic = written.given_to_auto is not None and written.algorithm in ALGORITHMS
    _check_same(path, "algorithm", AUTO if is_automatic else written.algorithm, config.algorithm)
    _check_same(path, "env", written.env, config.factory.name)
    given = config_file.flattened(config.factory.arguments, config.run.eval_env_args)
    for name in sorted(given.keys() | written.arguments.keys()):
        # The rest of the folder's may be what an adapter adds.
        if name in given or isinstance(written.arguments[name], str | list | tuple | dict):
            _check_same(path, name, written.arguments.get(name), given.get(name))
    values = config.values()
    there = Request.of(written.algorithm, config.factory, False, written.saved_settings).settings
    names = (request.draft.asked.keys() | trust.code_in(written).keys()) & values.keys()
    names -= {*config_file.ARGUMENTS, *(written.settings.keys() - written.saved_settings.keys())}
    if config.run.minutes and there.run.pace:
        names.discard("steps")  # a timed run writes the steps that it has reached
    for name in sorted(names):
        _check_same(path, name, there.values().get(name), values[name])


def _check_same(path: Path, name: str, *values: object) -> None:
    old, new = (config_file.plain(name, value) for value in values)
    if old not in (new, config_file.NOT_SAVED):
        raise Refused(f"{path} holds a run whose {name} is {old}, not {new}. Choose another --out.")
