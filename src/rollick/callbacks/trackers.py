"""Copying a run to MLflow or to Weights & Biases, on a thread that training never waits for.

Each tracker's own variables say where it sends, and hold any password.
"""

import abc
import contextlib
import importlib.util
import itertools
import json
import os
import re
import tempfile
import threading
import time
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from rollick.callbacks.base import Callback, Ending, Line, Status
from rollick.config import file as config_file
from rollick.config import secrets
from rollick.errors import Refused, flag, missing_extra, warn
from rollick.files import check_replaceable, write_atomically
from rollick.storage import folder

PROJECT = "rollick"
POLICIES = folder.LATEST, folder.BEST
SECONDS_BETWEEN_SENDS, SECONDS_AFTER_FAILURE, SECONDS_TO_FINISH = 2, 30, 60


class Service(abc.ABC):
    """One run's entry. Making one opens it, or continues the one with `entry` as its id.

    If that one has gone, it opens another, which has another id.
    """

    name: ClassVar[str]  # of its flag, its package and its extra
    id: str
    store: str | None = None  # where the entry is, if a resume could not find it otherwise

    @abc.abstractmethod
    def __init__(
        self, title: str, entry: str | None, settings: dict[str, object], store: str | None = None
    ) -> None: ...

    @abc.abstractmethod
    def send(self, lines: Sequence[Line]) -> None: ...

    @abc.abstractmethod
    def end(self, ending: Ending, files: Sequence[Path]) -> None: ...


class MLflow(Service):
    name = "mlflow"

    def __init__(
        self, title: str, entry: str | None, settings: dict[str, object], store: str | None = None
    ) -> None:
        # MLflow would report its use to its makers, even with a local store.
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        import mlflow

        # The default store is in the current folder, and a resume may be made from another.
        if not mlflow.is_tracking_uri_set():
            self.store = store if store and _is_local_store(store) else mlflow.get_tracking_uri()
        # A client, since the module's functions would take over a run that the user has open.
        self.client = client = mlflow.MlflowClient(self.store)
        if entry is None or not self._is_there(entry):
            entry = client.create_run(self._experiment(), run_name=title).info.run_id
        self.id, old = entry, client.get_run(entry).data.params
        client.update_run(entry, "RUNNING")
        texts = {_mlflow_name(name): str(x)[:6000] for name, x in settings.items()}
        # A parameter can never change, so a resume's new value is a tag.
        client.log_batch(
            entry,
            params=[mlflow.entities.Param(k, x) for k, x in texts.items() if k not in old],
            tags=[mlflow.entities.RunTag(k, x) for k, x in texts.items() if old.get(k, x) != x],
        )

    def _is_there(self, entry: str) -> bool:
        from mlflow.exceptions import MlflowException

        try:
            return self.client.get_run(entry).info.lifecycle_stage == "active"
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return False
            raise

    def _experiment(self) -> str:
        """A deleted experiment keeps its name and takes no runs, so a number is added to that."""
        wanted = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
        name, numbers = wanted, itertools.count(2)
        while known := self.client.get_experiment_by_name(name):
            if known.lifecycle_stage == "active":
                return known.experiment_id
            name = f"{wanted}-{next(numbers)}"
        return self.client.create_experiment(name)

    def send(self, lines: Sequence[Line]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        metrics = [
            Metric(_mlflow_name(name), value, now, line["step"])
            for line in lines
            for name, value in line.items()
            if name != "step"
        ]
        self.client.log_batch(self.id, metrics)

    def end(self, ending: Ending, files: Sequence[Path]) -> None:
        for file in files:
            self.client.log_artifact(self.id, str(file))
        status = {"finished": "FINISHED", "was stopped": "KILLED", "failed": "FAILED"}[ending]
        self.client.set_terminated(self.id, status)


def _is_local_store(store: str) -> bool:
    """A run's folder may be a stranger's, and must not decide which server is sent the run."""
    path = store.removeprefix("sqlite:///")
    return path != store and Path(urllib.parse.unquote(path)).is_file()


def _mlflow_name(name: str) -> str:
    """Make a name fit for MLflow, which refuses most signs and whatever would be an odd path."""
    parts = (re.sub(r"[^\w. -]", "_", part).strip(".") or "_" for part in name.split("/"))
    return "/".join(parts)[:250]


class WeightsAndBiases(Service):
    name = "wandb"

    def __init__(
        self, title: str, entry: str | None, settings: dict[str, object], store: str | None = None
    ) -> None:
        import wandb

        # It would ask for a key from this thread, in the middle of the run's own output.
        is_online = wandb.setup().settings.mode in ("online", "shared", "run")
        if is_online and wandb.run is None and not wandb.login(prompt=False, verify=False):
            raise Refused("Run `wandb login`, or set WANDB_API_KEY or WANDB_MODE=offline")
        # It would take over the console, and send the command line, the git remote and commit, the
        # main script and the list of packages. Any of them may hold a secret.
        reserved = wandb.Settings(
            console="off",
            silent=True,
            x_disable_meta=True,
            disable_git=True,
            save_code=False,
            x_save_requirements=False,
        )
        self.entry = wandb.init(
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            id=entry,
            name=title,
            resume="allow" if entry else None,
            reinit="create_new",
            settings=reserved,
        )
        self.id = self.entry.id
        self.entry.config.update(settings, allow_val_change=True)
        self.entry.define_metric("*", step_metric="step")

    def send(self, lines: Sequence[Line]) -> None:
        for line in lines:
            self.entry.log(dict(line))

    def end(self, ending: Ending, files: Sequence[Path]) -> None:
        import wandb

        policy = wandb.Artifact(f"policy-{self.id}", "model")
        for file in files:
            policy.add_file(str(file))
        self.entry.log_artifact(policy)
        self.entry.finish(int(ending != "finished"))


SERVICES: tuple[type[Service], ...] = MLflow, WeightsAndBiases


def asked_for(options: object) -> list[type[Service]]:
    services = [each for each in SERVICES if getattr(options, each.name)]
    for each in services:
        if importlib.util.find_spec(each.name) is None:
            raise missing_extra(flag(each.name), each.name)
    return services


class Tracker(Callback):
    """A note in the run's folder keeps the entry's id, and the last step that it has.

    So what a failure or a kill kept from it is sent later, and a resume sends no step twice.
    """

    def __init__(self, service: type[Service], run: Path) -> None:
        self.service, self.title, self.run = service, str(run), run.absolute()
        self.path = self.run / f"{service.name}.json"
        cure = f"Move it, then use `rollick resume {run}`."
        check_replaceable(self.path, lambda start: start.startswith(b'{"id": '), cure)
        self.entry: Service | None = None
        self.id: str | None = None
        self.place: dict[str, str] = {}  # its store, if it has one
        self.sent = (0, 0)  # that step, and how many of its lines
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            note = json.loads(self.path.read_bytes())
            self.id, self.sent = note["id"], (int(note["step"]), int(note["lines"]))
            self.place = {"store": str(note["store"])}
        self.waiting: list[tuple[tuple[int, int], Line]] = []
        self.latest = (0, 0)
        for line in folder.read_metrics(run):
            self.on_metrics(line)
        self.ending: Ending = "failed"
        self.is_over, self.has_warned = threading.Event(), False
        self.thread = threading.Thread(target=self._follow, daemon=True)
        self.thread.start()

    def on_metrics(self, line: Line) -> None:
        step, lines = self.latest
        self.latest = line["step"], lines + 1 if step == line["step"] else 1
        self.waiting.append((self.latest, line))

    def on_end(self, ending: Ending, status: Status, detail: str) -> None:
        self.ending = ending

    def _follow(self) -> None:
        while True:
            is_last, pause = self.is_over.is_set(), SECONDS_BETWEEN_SENDS
            try:
                self._catch_up(is_last)
            except Exception as error:
                pause = SECONDS_AFTER_FAILURE
                if is_last or not self.has_warned:
                    self.has_warned = True
                    self._warn(f"failed ({_reason(error)})", is_last)
            if is_last:
                return
            self.is_over.wait(pause)

    def _catch_up(self, is_last: bool) -> None:
        if self.entry is None:
            self.entry = self.service(self.title, self.id, _settings(self.run), **self.place)
            if self.entry.id != self.id:
                self.id, self.sent = self.entry.id, (0, 0)
            self.place = {"store": self.entry.store} if self.entry.store else {}
            self._note()
        batch = self.waiting[:]
        if unsent := [line for place, line in batch if place > self.sent]:
            self.entry.send(unsent)
            self.sent = batch[-1][0]
            self._note()
        del self.waiting[: len(batch)]
        if is_last:
            policies = [self.run / name for name in POLICIES if (self.run / name).exists()]
            with tempfile.TemporaryDirectory() as scratch:
                (config := Path(scratch, config_file.NAME)).write_bytes(_config(self.run))
                self.entry.end(self.ending, [*policies, config])

    def _note(self) -> None:
        note = {"id": self.id, "step": self.sent[0], "lines": self.sent[1], **self.place}
        write_atomically(self.path, json.dumps(note).encode())

    def _warn(self, what: str, is_last: bool) -> None:
        cure = f"`rollick resume {self.title}` sends what it lacks."
        warn(f"{flag(self.service.name)} {what}. {cure if is_last else 'Training goes on.'}")

    def close(self) -> None:
        self.is_over.set()
        self.thread.join(SECONDS_TO_FINISH)
        if self.thread.is_alive():
            self._warn(f"had not finished after {SECONDS_TO_FINISH} s", is_last=True)


def _settings(run: Path) -> dict[str, object]:
    """Return the run's settings, with a digest for each text that the environment is given."""
    written = config_file.read(run)
    show_text = written.settings.get("show_env_args") is True
    settings = {"algorithm": written.algorithm, "env": written.env} | written.settings
    settings.pop("eval_env_args", None)
    if varied := config_file.varied(settings.get("vary_env")):
        settings["vary_env"] = secrets.shown_varied(varied, show_text)
    tables = (secrets.sendable(x, show_text) for x in (written.env_args, written.eval_env_args))
    settings |= config_file.flattened(*tables)
    return settings | {name: f"<{identity}>" for name, identity in written.identities.items()}


def _config(run: Path) -> bytes:
    written = config_file.read(run)
    if written.settings.get("show_env_args") is True:
        return (run / config_file.NAME).read_bytes()
    return config_file.without_text(written).encode()


def _reason(error: Exception) -> str:
    text = re.sub(r"://[^/\s]*@", "://", " ".join(str(error).split()))
    return text if isinstance(error, Refused) else f"{type(error).__name__}: {text[:300]}"
