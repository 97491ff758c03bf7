"""Running trials as Ray tasks. No disk is shared: each save is sent back to the caller's folder."""

import logging
import os
import queue
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import cloudpickle
import ray
import ray.util.client

import rollick
from rollick.callbacks.base import Callback, Line
from rollick.config import secrets
from rollick.envs.factory import EnvFactory
from rollick.envs.vector.subproc import packed
from rollick.errors import Lost, Refused, RunFailed
from rollick.experiments.trials import Trial
from rollick.files import PARTIAL, write_atomically
from rollick.runtime import THREADS, full_name
from rollick.storage import checkpoint, folder
from rollick.training.apart import Watch
from rollick.training.failures import explained

# A file's new content by its name in the run's folder, or None if it has gone.
Changes = dict[str, bytes | None]
# What a worker sends: a "line" of metrics, changed "files", or the "end" with any error.
News = tuple[str, Line | Changes | Exception | None]


class Mirror:
    """Tells what has changed in a run's folder since it last looked."""

    def __init__(self, path: Path) -> None:
        self.path, self.stamps = path, dict[str, tuple[int, int]]()

    def changes(self) -> Changes:
        files = (x for x in self.path.rglob("[!.]*") if x.is_file() and x.suffix != PARTIAL)
        old, stats = self.stamps, {x.relative_to(self.path).as_posix(): x.stat() for x in files}
        self.stamps = {name: (stat.st_mtime_ns, stat.st_size) for name, stat in stats.items()}
        fresh = (name for name, stamp in self.stamps.items() if old.get(name) != stamp)
        gone: Changes = dict.fromkeys(old.keys() - stats.keys())
        return gone | {name: (self.path / name).read_bytes() for name in fresh}


def apply(changes: Changes, path: Path) -> None:
    """Apply changes as a save does: blocks, the manifest, the policy, then what is dropped."""
    for name in sorted(
        changes,
        key=lambda x: (changes[x] is None, x == folder.LATEST, x.endswith(checkpoint.MANIFEST)),
    ):
        if ".." in (relative := PurePosixPath(name)).parts or relative.is_absolute():
            raise RunFailed(f"A worker sent the file {name}, which is outside the run's folder.")
        if (content := changes[name]) is None:
            (path / name).unlink(missing_ok=True)
        else:
            write_atomically(path / name, content)


class Relay(Callback):
    def __init__(self, news: queue.Queue[News], mirror: Mirror) -> None:
        self.news, self.mirror = news, mirror

    def on_metrics(self, line: Line) -> None:
        self.news.put(("line", line))

    def on_save(self) -> None:
        self.news.put(("files", self.mirror.changes()))


def carry_on(request: bytes, files: Changes, variables: dict[str, str]) -> Iterator[News]:
    """Run a trial on a worker, and yield its metrics, the changes at each save, and any error."""
    os.environ.update(variables)
    news: queue.Queue[News] = queue.Queue(maxsize=4)
    with tempfile.TemporaryDirectory() as scratch:
        apply(files, path := Path(scratch))
        (mirror := Mirror(path)).changes()

        def work() -> None:
            try:
                function, arguments = cloudpickle.loads(request).call(path)
                # The caller has checked the run's code, which this machine may never have seen.
                arguments["trust"] = True
                getattr(rollick, function)(**arguments, callback=[Relay(news, mirror)], quiet=True)
                ending = None
            except (Exception, SystemExit) as error:
                ending = error if isinstance(error, Refused | RunFailed) else explained(error)
            news.put(("files", mirror.changes()))
            news.put(("end", ending))

        threading.Thread(target=work, daemon=True).start()
        while True:
            yield (message := news.get())
            if message[0] == "end":
                return


class Cluster:
    def __init__(self, address: str, slots: int | None, threads: int | None) -> None:
        check_address(address)
        self.threads, self.joined, self.stopping = threads or 1, not ray.is_initialized(), False
        try:
            if self.joined:
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError) as error:
            raise Refused(f"Cannot reach a Ray cluster at {address}: {error}") from None
        self.slots = slots or max(int(ray.cluster_resources().get("CPU", 0)) // self.threads, 1)
        # Ray's own retry would start again from the files that the task was first given.
        self.task = ray.remote(num_cpus=self.threads, max_retries=0, max_calls=1)(carry_on)

    def run(self, trial: Trial, watch: Watch) -> None:
        folder.create(trial.path)
        with folder.locked(trial.path):
            gpus = gpus_for(trial.arguments.get("device"))
            files, task = Mirror(trial.path).changes(), self.task.options(num_gpus=gpus)
            # With one key, every worker gives a secret the same digest.
            variables = {THREADS: str(self.threads), secrets.KEY_VARIABLE: secrets.digest_key()}
            stream = task.remote(_with_its_code(trial), files, variables)
            try:
                self._follow(stream, trial.path, watch)
            except ray.exceptions.RayTaskError as error:
                raise RunFailed(str(error)) from None
            except ray.exceptions.RayError as error:
                raise Lost(f"Its worker was lost ({type(error).__name__}).") from None
            finally:
                ray.cancel(stream, force=True)

    def _follow(self, stream: ray.ObjectRefGenerator, path: Path, watch: Watch) -> None:
        while not self.stopping:
            if not ray.wait([stream], timeout=0.5)[0]:
                continue
            kind, content = ray.get(next(stream))
            if kind == "files":
                apply(content, path)
            elif kind == "end" and content:
                raise content
            elif kind == "end" or watch(content):
                return

    def interrupt(self) -> None:
        self.stopping = True

    def close(self) -> None:
        if self.joined:
            ray.shutdown()


def check_address(address: str) -> None:
    """Refuse Ray Client, which cannot stream a task's results. Ray takes any URL to mean it."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if "://" in address or ray.util.client.ray.is_connected():
        raise Refused(
            "An address such as ray://HOST goes through Ray Client, which cannot send a trial's "
            "files back as it runs. Run this command on a node of the cluster, with --ray auto "
            "and no URL in RAY_ADDRESS, or with --ray HOST:6379."
        )


def gpus_for(device: str | None) -> int:
    kind, _, number = full_name(device or "cpu").partition(":")
    if kind == "gpu" and number != "0":
        raise Refused(f"Ray chooses each trial's GPU, so give --device gpu and not {device}.")
    return int(kind == "gpu")


def _with_its_code(trial: Trial) -> bytes:
    """An environment from a lone file travels whole, since the worker has no such file."""
    arguments = trial.arguments
    env = arguments.get("env")
    factory = None if env is None else EnvFactory.of(env, arguments.get("env_args"))
    module = sys.modules.get(getattr(factory.recipe, "__module__", "")) if factory else None
    if factory and factory.is_in_a_file and module:
        cloudpickle.register_pickle_by_value(module)
        arguments = arguments | {"env": factory}
    return packed(Trial(trial.path, arguments, trial.budget))
