"""Copying a run to MLflow or to Weights & Biases, on a thread that training never waits for.

Each tracker's own variables say where it sends, and hold any password.
"""

import abc
import contextlib
import importlib.util
import json
import os
import re
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from rollick.config import file as config_file
from rollick.errors import flag, missing_extra, warn
from rollick.files import write_atomically
from rollick.loggers.base import Ending, Line, Logger, Status
from rollick.storage import folder

PROJECT = "rollick"
KEPT = folder.LATEST, folder.BEST, config_file.NAME
SECONDS_BETWEEN_SENDS, SECONDS_AFTER_FAILURE, SECONDS_TO_FINISH = 2, 30, 60


class Service(abc.ABC):
    """One run's entry. Making one opens it, or continues the one with `entry` as its id."""

    name: ClassVar[str]  # of its flag, its package and its extra
    id: str

    @abc.abstractmethod
    def __init__(self, title: str, entry: str | None, settings: dict[str, Any]) -> None: ...

    @abc.abstractmethod
    def send(self, lines: Sequence[Line]) -> None: ...

    @abc.abstractmethod
    def end(self, ending: Ending, files: Sequence[Path]) -> None: ...


class MLflow(Service):
    name = "mlflow"

    def __init__(self, title: str, entry: str | None, settings: dict[str, Any]) -> None:
        import mlflow

        # A client, since the module's functions would take over a run that the user has open.
        self.client = client = mlflow.MlflowClient()
        if entry is None:
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
            known = client.get_experiment_by_name(name)
            experiment = known.experiment_id if known else client.create_experiment(name)
            entry = client.create_run(experiment, run_name=title).info.run_id
        self.id, old = entry, client.get_run(entry).data.params
        client.update_run(entry, "RUNNING")
        texts = {_mlflow_name(name): str(x)[:6000] for name, x in settings.items()}
        # A parameter can never change, so a resume's new value is a tag.
        client.log_batch(
            entry,
            params=[mlflow.entities.Param(k, x) for k, x in texts.items() if k not in old],
            tags=[mlflow.entities.RunTag(k, x) for k, x in texts.items() if old.get(k, x) != x],
        )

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


def _mlflow_name(name: str) -> str:
    """It refuses most signs, and whatever would be an odd path."""
    parts = (re.sub(r"[^\w. -]", "_", part).strip(".") or "_" for part in name.split("/"))
    return "/".join(parts)[:250]


class WeightsAndBiases(Service):
    name = "wandb"

    def __init__(self, title: str, entry: str | None, settings: dict[str, Any]) -> None:
        import wandb

        # It would take over the console, and send the command line, which may hold secrets.
        reserved = wandb.Settings(console="off", x_disable_meta=True, silent=True)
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


def asked_for(options: Any) -> list[type[Service]]:
    services = [each for each in (MLflow, WeightsAndBiases) if getattr(options, each.name)]
    for each in services:
        if importlib.util.find_spec(each.name) is None:
            raise missing_extra(flag(each.name), each.name)
    return list(services)  # type: ignore[arg-type]


class Tracker(Logger):
    """A note in the run's folder keeps the entry's id, and the last step that it has.

    So what a failure or a kill kept from it is sent later, and a resume sends no step twice.
    """

    def __init__(self, service: type[Service], run: Path) -> None:
        self.service, self.title, self.run = service, str(run), run.absolute()
        self.path = self.run / f"{service.name}.json"
        self.entry: Service | None = None
        self.id: str | None = None
        self.sent = (0, 0)  # that step, and how many of its lines
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            note = json.loads(self.path.read_bytes())
            self.id, self.sent = note["id"], (int(note["step"]), int(note["lines"]))
        self.waiting: list[tuple[tuple[int, int], Line]] = []
        self.latest = (0, 0)
        for line in folder.read_metrics(run):
            self.write(line)
        self.ending: Ending = "failed"
        self.is_over, self.has_warned = threading.Event(), False
        self.thread = threading.Thread(target=self._follow, daemon=True)
        self.thread.start()

    def write(self, line: Line) -> None:
        step, lines = self.latest
        self.latest = line["step"], 1 + lines * (step == line["step"])
        if self.latest > self.sent:
            self.waiting.append((self.latest, line))

    def ended(self, ending: Ending, status: Status, detail: str) -> None:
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
            self.entry = self.service(self.title, self.id, _settings(self.run))
            self.id = self.entry.id
            self._note()
        if batch := self.waiting[:]:
            self.entry.send([line for _, line in batch])
            del self.waiting[: len(batch)]
            self.sent = batch[-1][0]
            self._note()
        if is_last:
            self.entry.end(self.ending, [self.run / x for x in KEPT if (self.run / x).exists()])

    def _note(self) -> None:
        note = {"id": self.id, "step": self.sent[0], "lines": self.sent[1]}
        write_atomically(self.path, json.dumps(note).encode())

    def _warn(self, what: str, is_last: bool) -> None:
        cure = f"`rollick resume {self.title}` sends what it lacks."
        warn(f"{flag(self.service.name)} {what}. {cure if is_last else 'Training goes on.'}")

    def close(self) -> None:
        self.is_over.set()
        self.thread.join(SECONDS_TO_FINISH)
        if self.thread.is_alive():
            self._warn(f"had not finished after {SECONDS_TO_FINISH} s", is_last=True)


def _settings(run: Path) -> dict[str, Any]:
    """From config.toml, which holds no secrets."""
    written = config_file.read(run)
    arguments = {f"env_args.{name}": value for name, value in written.env_args.items()}
    return {"algorithm": written.algorithm, "env": written.env} | written.settings | arguments


def _reason(error: Exception) -> str:
    text = re.sub(r"://[^/\s]*@", "://", " ".join(str(error).split()))
    return f"{type(error).__name__}: {text[:300]}"
