"""`train` and `resume`."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, overload

from rollick import notebook, runtime, sb3
from rollick.agents.base import Agent
from rollick.callbacks.base import Line
from rollick.callbacks.users import Given, as_callbacks, list_callbacks
from rollick.config import file as config_file
from rollick.config.request import Request, factory_for, request_for
from rollick.config.run import prepare_process
from rollick.config.trust import check as check_trusted
from rollick.envs.outside import Outside
from rollick.errors import Refused
from rollick.experiments import seeds as seed_runs
from rollick.policy import file as policy_file
from rollick.policy.policy import Policy
from rollick.resolve.compatibility import check_combination
from rollick.storage import folder, run_config
from rollick.training.launch import launch
from rollick.training.resuming import Earlier, check_algorithm, check_changes

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Run(sb3.ExplainsAttributes):
    """A run as this call left it."""

    path: Path
    policy: Policy = field(repr=False)  # what `load` gives: the best that keeps the limits
    metrics: list[Line] = field(repr=False)  # metrics.jsonl, ready for a DataFrame
    exact: bool  # false if this call resumed it, but not exactly

    def __getattribute__(self, name: str) -> object:
        """A run that has no policy to give has still succeeded, and refuses only when asked."""
        if isinstance(value := super().__getattribute__(name), Refused):
            raise value
        return value

    def _repr_html_(self) -> str:
        last = self.metrics[-1] if self.metrics else {}
        counts = {"steps": "step", "episodes": "episodes", "updates": "updates"}
        facts: dict[str, notebook.Cell] = {"run": str(self.path)}
        facts |= {label: f"{last.get(name, 0):,}" for label, name in counts.items()}
        facts["seconds"], parts = last.get("seconds", 0), []
        try:
            about = self.policy.about
        except Refused as reason:
            parts.append(notebook.paragraphs([str(reason)]))
        else:
            facts["policy from step"] = f"{about['step']:,}"
            if "return" in about:
                facts["its return"] = about["return"]
            facts |= {f"its {name}": cost for name, cost in about.get("costs", {}).items()}
        with contextlib.suppress(OSError):
            curve = (self.path / folder.CURVE).read_bytes()
            parts.append(notebook.picture(curve, "The learning curve"))
        return notebook.output(notebook.table([*facts], [[*facts.values()]]), *parts)


@overload
def train(
    algorithm: str | Agent | None = ..., env: object = ..., *, seeds: None = ..., **settings: object
) -> Run: ...
@overload
def train(
    algorithm: str | Agent | None = ...,
    env: object = ...,
    *,
    seeds: Iterable[int],
    **settings: object,
) -> list[Run]: ...
def train(  # type: ignore[misc]
    algorithm: str | Agent | None = None,
    env: object = None,
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    preset: str | bool | None = True,
    env_args: Mapping[str, object] | None = None,
    seeds: Iterable[int] | None = None,
    callback: Given | Sequence[Given] = (),
    quiet: bool = False,
    debug: bool = False,
    trust: bool = False,
    **settings: object,
) -> Run | list[Run]:
    """Train an agent, and leave the run in `out` or in a new folder under runs/.

    An algorithm's name takes the environment's preset, or the one named by `preset`; with
    `preset=False`, or an instance, the class's defaults hold. `settings` are the flags of
    `rollick train`, and win over the `config` file, which wins over the preset. Each `callback`
    is a `Callback`, or a function that is given every line of metrics and ends the run by
    returning True. `debug` turns compilation off, so that breakpoints work. With `seeds`, it gives
    a run for each, trained side by side.
    `trust` allows the code that is named by the `config` of someone else's run.
    """
    written = read_config(config, trust, name_replaced(algorithm, env, env_args, settings))
    if seeds is None:
        prepare_process((written.settings if written else {}) | settings, debug)
    else:
        runtime.tune()  # each seed's own process takes the threads and the devices
    request = request_for(algorithm, env, config, preset, env_args, **settings)
    out = out or (written.out if written else None)
    path, callbacks = Path(out) if out else None, list_callbacks(callback)
    if path:
        folder.check_free(path)
    if seeds is None:
        return _read_run(request, *launch(request, path, as_callbacks(callbacks), quiet, debug))
    if debug or "seed" in settings:
        raise Refused("--seeds makes several runs, and goes with neither --seed nor --debug.")
    numbers = seed_runs.read(seeds)
    check_combination(request.draft, will_check_again=True)
    path = folder.create(path, request.label, request.factory.label)
    arguments = {"algorithm": algorithm, "env": env, "config": config, "preset": preset}
    arguments |= {"env_args": env_args, **settings}
    paths = seed_runs.run(path, numbers, arguments, request, None, callbacks, quiet)
    return [_read_run(request, each) for each in paths]


def resume(
    path: PathLike,
    *,
    algorithm: str | type[Agent] | None = None,
    env: object = None,
    env_args: Mapping[str, object] | None = None,
    callback: Given | Sequence[Given] = (),
    quiet: bool = False,
    debug: bool = False,
    trust: bool = False,
    **settings: object,
) -> Any:
    """Continue a run from its last checkpoint, as if it had never stopped, and give its `Run`.

    `steps` is the new total. Other `settings` may change where that is safe. Give `env` or
    `algorithm` where the run could not name its own. A folder of seeds gives a list of runs.
    `trust` allows the code that the run names, if you have not trained with it on this machine.
    """
    path, callbacks = Path(path), list_callbacks(callback)
    if not path.is_dir():
        raise Refused(f"{path} is not a folder. Give the folder that training wrote.")
    if numbers := seed_runs.found_in(path):
        configs, replaced = [], name_replaced(algorithm, env, env_args, settings)
        for each in path.glob(f"seed-*/{config_file.NAME}"):
            with contextlib.suppress(Refused):
                configs.append(run_config.read(each.parent).written)
        for written in configs:
            check_trusted(written, trust, replaced)
        runtime.tune()
        # A seed that had not yet started takes the settings of one that had.
        model = seed_runs.model_in(path)
        arguments = {"algorithm": algorithm, "config": model, "env": env, "env_args": env_args}
        request = request_for(algorithm, env, model, True, env_args, **settings)
        paths = seed_runs.run(path, numbers, arguments, request, settings, callbacks, quiet)
        return [_read_run(request, each) for each in paths]
    with resuming(path, algorithm, env, env_args, settings, trust, debug) as (request, earlier):
        return _read_run(request, *launch(request, earlier, as_callbacks(callbacks), quiet, debug))


@contextlib.contextmanager
def resuming(
    path: Path,
    algorithm: str | Agent | type[Agent] | None,
    env: object,
    env_args: Mapping[str, object] | None,
    settings: dict[str, object],
    trust: bool,
    debug: bool = False,
) -> Iterator[tuple[Request, Earlier]]:
    """Lock a run's folder, and give the request that continues it with these changes."""
    config = run_config.read(path)
    check_algorithm(config)
    written, named = config.written, {"algorithm": algorithm, "env": env}
    if written.is_own_loop and not isinstance(env, Outside):
        raise Refused(
            f"{path} learned in a loop of your own. To go on there, open a rollick.Learner with it "
            f"as out. To go on in an environment, start a new run with --init-from {path}"
        )
    needed = {name for name, given in named.items() if given is None} | written.settings.keys()
    run_config.check_not_moved(written, needed - settings.keys())
    check_trusted(written, trust, name_replaced(algorithm, env, env_args, settings))
    prepare_process(written.settings | settings, debug)
    factory = factory_for(written, env, env_args, settings)
    # An edit of the file is a change like any other, so `before` is as the run was trained.
    as_trained = replace(factory, arguments=config.trained.env_args, name=config.trained.env)
    algorithm = algorithm or written.algorithm
    before = Request.of(algorithm, as_trained, False, config.trained.saved_settings)
    changes = written.complete(settings)
    request = Request.of(algorithm, factory, False, written.saved_settings, changes)
    with folder.locked(path):
        earlier = Earlier.in_folder(path)
        check_changes(before.settings, request.settings, earlier.progress)
        earlier.make_room()
        yield request, earlier


def read_config(
    path: PathLike | None, trust: bool, replaced: set[str]
) -> config_file.ConfigFile | None:
    """A config on its own is a script of the user's. One in a run's folder may be a stranger's."""
    written = config_file.read(path) if path else None
    if written and written.path and folder.holds_results(written.path.parent):
        check_trusted(written, trust, replaced)
    return written


def name_replaced(
    algorithm: object,
    env: object,
    env_args: Mapping[str, object] | None,
    settings: Mapping[str, object],
) -> set[str]:
    """Name the entries of a config whose place these arguments take."""
    heading = {name for name, x in {"algorithm": algorithm, "env": env}.items() if x is not None}
    return heading | settings.keys() | {f"env_args.{name}" for name in env_args or ()}


def _read_run(request: Request, path: Path, exact: bool = True) -> Run:
    policy: Any
    try:
        policy = policy_file.load(path, **request.settings.own_code)
    except Refused as reason:
        policy = reason
    return Run(path, policy, folder.read_metrics(path), exact)
