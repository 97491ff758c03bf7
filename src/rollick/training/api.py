"""`train` and `resume`."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

from rollick.agents.base import Agent
from rollick.envs.source import Source
from rollick.errors import Refused, flag
from rollick.training import config_file, folder
from rollick.training import seeds as seed_runs
from rollick.training.checkpoint import Checkpoint
from rollick.training.config import Config, Request, all_settings
from rollick.training.progress import Progress
from rollick.training.session import Callback
from rollick.training.sitting import Run, left_in, sit

PathLike = str | os.PathLike[str]


@overload
def train(algorithm: Any = ..., env: Any = ..., *, seeds: None = ..., **settings: Any) -> Run: ...
@overload
def train(
    algorithm: Any = ..., env: Any = ..., *, seeds: Iterable[int], **settings: Any
) -> list[Run]: ...
def train(  # type: ignore[misc]
    algorithm: str | Agent | None = None,
    env: Any = None,
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    preset: str | bool | None = True,
    env_args: Mapping[str, Any] | None = None,
    seeds: Iterable[int] | None = None,
    callback: Callback | Sequence[Callback] = (),
    quiet: bool = False,
    debug: bool = False,
    **settings: Any,
) -> Run | list[Run]:
    """Train an agent, and leave the run in `out` or in a new folder under runs/.

    An algorithm's name takes the environment's preset, or the one named by `preset`; with
    `preset=False`, or an instance, the class's defaults hold. `settings` are the flags of
    `rollick train`, and win over the `config` file, which wins over the preset. Each `callback`
    is given every line of metrics, and ends the run by returning True. `debug` turns compilation
    off, so that breakpoints work. With `seeds`, it gives a run for each, trained side by side.
    """
    arguments = {"algorithm": algorithm, "env": env, "config": config, "preset": preset}
    arguments |= {"env_args": env_args, **settings}
    request = request_for(**arguments)
    out = out or (config_file.read(config).out if config else None)
    path, callbacks = Path(out) if out else None, _listed(callback)
    if path:
        folder.check_free(path)
    if seeds is None:
        with contextlib.ExitStack() as opened:
            return sit(request, path, None, opened, callbacks, quiet, debug)
    if debug or "seed" in settings:
        raise Refused("--seeds runs in other processes, and goes with neither --seed nor --debug.")
    numbers, options = seed_runs.read(seeds), request.resolve().run
    path = folder.create(path, request.label, request.source.label)
    paths = seed_runs.run(path, numbers, arguments, options, None, callbacks, quiet)
    return [left_in(each, request) for each in paths]


def request_for(
    algorithm: str | Agent | None = None,
    env: Any = None,
    config: PathLike | None = None,
    preset: str | bool | None = True,
    env_args: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Request:
    written = config_file.read(config) if config else config_file.Written(None, {}, {})
    algorithm = written.algorithm if algorithm is None else algorithm
    if algorithm is None or (env is None and written.env is None):
        raise Refused(
            "Give an algorithm and an environment, as in `rollick train ppo CartPole-v1`."
        )
    source = _source(written, env, env_args, settings)
    stored = {name: value for name, value in written.settings.items() if name not in settings}
    return Request.of(
        algorithm, source, written.preset if preset is True else preset, stored, settings
    )


def resume(
    path: PathLike,
    *,
    algorithm: str | type[Agent] | None = None,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    callback: Callback | Sequence[Callback] = (),
    quiet: bool = False,
    debug: bool = False,
    **settings: Any,
) -> Any:
    """Continue a run from its last checkpoint, as if it had never stopped, and give its `Run`.

    `steps` is the new total. Other `settings` may change where that is safe. Give `env` or
    `algorithm` where the run could not name its own. A folder of seeds gives a list of runs.
    """
    path, callbacks = Path(path), _listed(callback)
    if not path.is_dir():
        raise Refused(f"{path} is not a folder. Give the folder that training wrote.")
    if numbers := seed_runs.found_in(path):
        # A seed that had not yet started takes the settings of one that had.
        model = next(path.glob(f"seed-*/{config_file.NAME}"), path)
        arguments = {"algorithm": algorithm, "config": model, "env": env, "env_args": env_args}
        request = request_for(**arguments | settings)
        options = request.resolve().run
        paths = seed_runs.run(path, numbers, arguments, options, settings, callbacks, quiet)
        return [left_in(each, request) for each in paths]
    written = config_file.read(path)
    source = _source(written, env, env_args, settings)
    stored = {k: v for k, v in written.settings.items() if v != config_file.NOT_SAVED}
    before = Request.of(algorithm or written.algorithm, source, False, stored)
    request = before.also(**settings)
    with contextlib.ExitStack() as opened:
        opened.enter_context(folder.locked(path))
        saved = Checkpoint.open(path / folder.CHECKPOINT)
        progress = Progress(**saved.facts["progress"]) if saved else Progress()
        _check_changes(before.resolve(), request.resolve(), progress)
        return sit(request, path, (saved, progress), opened, callbacks, quiet, debug)


def _listed(callback: Callback | Sequence[Callback]) -> list[Callback]:
    return [callback] if callable(callback) else list(callback or ())


def _source(
    written: config_file.Written,
    env: Any,
    env_args: Mapping[str, Any] | None,
    settings: dict[str, Any],
) -> Source:
    given = dict(env_args or {})
    written.need(env, given, settings)
    source = Source.of(written.env if env is None else env, given)
    stored = {} if source.is_instance else written.env_args
    return dataclasses.replace(source, arguments=stored | given)


def _check_changes(before: Config, after: Config, progress: Progress) -> None:
    """Refuse a change that the checkpoint could not follow. Clears a goal that has been moved."""
    old, new = before.values(), after.values()
    for name, declared in all_settings(type(after.agent)).items():
        if declared.fixed and old[name] != new[name]:
            raise Refused(
                f"{name} cannot change from {old[name]} to {new[name]} on a resume, because the "
                "saved state depends on it. Start a new run instead; --init-from carries the "
                "weights over."
            )
    for name in ("steps", "episodes"):
        done = getattr(progress, name)
        if new[name] and new[name] != old[name] and new[name] < done:
            raise Refused(
                f"The run has {done:,} {name} already, and {flag(name)} is the new total."
            )
    if old["stop_at"] != new["stop_at"]:
        progress.reached = None
    if not any((new[name] or math.inf) > (old[name] or math.inf) for name in ("steps", "episodes")):
        return
    if progress.reached:
        raise Refused(f"{progress.reached} To go on, give a higher --stop-at, or --stop-at none.")
    for name in after.spent_rates(progress.steps, progress.episodes):
        if (rate := new[name]) == old[name]:
            raise Refused(
                f"The {name} ({rate}) has reached 0, so more steps would learn nothing. Give a new "
                f"one, such as {flag(name)} 1e-4 or {flag(name)} linear 3e-4 0."
            )
