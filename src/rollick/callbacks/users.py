"""Fitting users' functions and `rollick.Callback`s to the trainer, and saving what they hold."""

import collections
import functools
import json
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from rollick import sb3
from rollick.callbacks import public
from rollick.callbacks.base import Callback, Counts, Line, MetricsFunction, RunView, next_multiple
from rollick.envs import plain_data
from rollick.errors import Refused, nearest, warn
from rollick.loop.drivers.host import HostDriver
from rollick.storage.metrics import CALLBACK_LINE, OWN_GROUPS
from rollick.storage.progress import CallbackRecord, Progress

Given = MetricsFunction | public.Callback
HOOKS = "on_start", "on_steps", "on_metrics", "on_finish"


def list_callbacks(callback: Given | Iterable[Given] | None) -> list[Given]:
    """List what was given as `callback`, and refuse any that would never be called."""
    given = (
        list(callback) if isinstance(callback, Iterable) and not callable(callback) else [callback]
    )
    given = [each for each in given if each is not None]
    for each in given:
        if isinstance(each, public.Callback):
            _check_hooks(each)
        elif isinstance(each, type) and issubclass(each, public.Callback):
            raise Refused(f"Give an instance as the callback, as in {each.__name__}().")
        elif not (callable(each) or isinstance(each, Callback)):
            raise Refused(
                f"A callback is a function or a rollick.Callback, and not a {type(each).__name__}."
                f"{sb3.advice_on(each)}"
            )
    return given  # type: ignore[return-value]


def _check_hooks(callback: public.Callback) -> None:
    kind = type(callback)
    for name in dir(kind):
        advice = sb3.advice(name) if name.lstrip("_").startswith("on_") else ""
        if advice or (name.startswith("on_") and name not in HOOKS):
            raise Refused(
                f"{kind.__name__} has a method {name}, which would never be called."
                f"{advice or nearest(name, HOOKS)} The hooks are: {', '.join(HOOKS)}."
            )


def as_callbacks(given: Sequence[Given]) -> list[Callback]:
    counts, callbacks = collections.Counter[str](), list[Callback]()
    for each in given:
        if isinstance(each, public.Callback):
            counts[name := type(each).__name__] += 1
            callbacks.append(Hooks(each, name if counts[name] == 1 else f"{name} {counts[name]}"))
        else:
            callbacks.append(each if isinstance(each, Callback) else FunctionCallback(each))
    return callbacks


def says_stop(answer: object) -> bool:
    """Return True for True alone, Python's or NumPy's, and not for what `file.write` returns."""
    return answer is True or answer is np.True_


class FunctionCallback(Callback):
    """A user's plain function, which hears the metrics and nothing else."""

    def __init__(self, function: MetricsFunction) -> None:
        self.function = function

    def on_metrics(self, line: Line) -> bool:
        return says_stop(self.function(dict(line)))


class Hooks(Callback):
    """Calls a `rollick.Callback` only at the run's pauses, whose steps no timing can change."""

    def __init__(self, callback: public.Callback, name: str) -> None:
        self.callback, self.name = callback, name
        self.as_given = _plain_attributes(callback)
        self.record = CallbackRecord(called_at=None, unheard=[], attributes={}, changes_envs=False)
        self.run: RunView | None = None
        has_own = type(callback).on_steps is not public.Callback.on_steps
        self.has_steps = has_own or "on_steps" in vars(callback)
        self._next_steps()

    def _attach(self, run: RunView) -> None:
        """Take up a checkpoint's record, or else carry this one over to a trainer that is new."""
        if run is self.run:
            return
        earlier, self.run = self.run, run
        if earlier is None and self.name in run.progress.callbacks:
            self.record = run.progress.callbacks[self.name]
            _restore(self.callback, self.record["attributes"])
            if unsaved := [name for name, text in self.as_given.items() if text is None]:
                run.say(
                    f"{self.name} starts again with its {', '.join(unsaved)}, which no run saves."
                )
        run.progress.callbacks[self.name] = self.record
        if earlier and isinstance(old := earlier.driver, HostDriver) and old.env.changes.made:
            assert isinstance(run.driver, HostDriver)
            if not run.driver.env.changes.made:
                for change in old.env.changes.made:
                    run.driver.env.access(change)
                run.driver.begin()

    def _next_steps(self) -> float:
        every = self.callback.every
        if isinstance(every, bool) or not (isinstance(every, int | float) and every >= 1):
            raise Refused(f"{self.name}.every must be a number of steps, and not {every!r}.")
        return next_multiple(self.record["called_at"] or 0, int(every) if self.has_steps else None)

    def next_due(self, run: RunView) -> Counts:
        self._attach(run)
        is_due = self.record["called_at"] is None or self.record["unheard"]
        return Counts(run.steps if is_due else self._next_steps())

    def on_metrics(self, line: Line) -> None:
        if any(name.startswith(OWN_GROUPS) for name in line):
            self.record["unheard"].append(dict(line))

    def on_pause(self, run: RunView) -> None:
        self._attach(run)
        if self.record["called_at"] is None:
            self._call(run, self.callback.on_start)
            self.record["called_at"] = run.steps
            if self.record["changes_envs"] and not run.steps:
                run.driver.begin()  # so that the first episodes too start from what was set
        while unheard := self.record["unheard"]:
            self._call(run, self.callback.on_metrics, dict(unheard[0]))
            del unheard[0]
        if run.steps >= self._next_steps():
            self._call(run, self.callback.on_steps)
            self.record["called_at"] = run.steps

    def on_finish(self, run: RunView) -> None:
        self.on_pause(run)
        self._call(run, self.callback.on_finish)

    def _call(self, run: RunView, hook: Callable[..., object], *arguments: Line) -> None:
        live = public.LiveRun(run, self.name)
        try:
            if hook(live, *arguments) is False:
                _warn_once(
                    f"What a hook of {self.name} returns is ignored. To stop, call run.stop."
                )
        finally:
            self.record["changes_envs"] |= live._has_changed_envs
        if live._logged:
            run.progress.shown_at[CALLBACK_LINE] = run.steps
            run.log(live._logged)

    def before_save(self) -> dict[str, int]:
        """Settings that the callback was given are left out, so that a resume can give others."""
        saved = self.record["attributes"]
        for name, text in _plain_attributes(self.callback).items():
            if name not in saved and text == self.as_given.get(name, ""):
                continue
            if text is None:
                saved.pop(name, None)
                _warn_once(f"{self.name}.{name} is no plain data, so a resume will not restore it.")
            else:
                saved[name] = json.loads(text)
        return {}


_warn_once = functools.cache(warn)


def _plain_attributes(callback: public.Callback) -> dict[str, str | None]:
    """Give each attribute as JSON, or None if it cannot or must not be saved."""
    texts = dict[str, str | None].fromkeys(vars(callback))
    for name, value in vars(callback).items():
        try:
            text = json.dumps(plain_data.encode(value))
        except (TypeError, RecursionError):
            continue
        texts[name] = None if public.is_secret(name, value) else text
    return texts


def _restore(callback: public.Callback, attributes: dict[str, object]) -> None:
    for name, data in attributes.items():
        old, value = vars(callback).get(name), plain_data.decode(data)
        # In place, since whoever gave it a list or a dict may be holding that too.
        if type(old) is type(value) is list:
            old[:] = value
        elif type(old) is type(value) is dict:
            old.clear()
            old.update(value)
        else:
            setattr(callback, name, value)


def find_missing(progress: Progress, callbacks: Sequence[Callback]) -> str | None:
    """Say so if a resume lacks a callback that had been changing the run's environments."""
    given = {each.name for each in callbacks if isinstance(each, Hooks)}
    names = [k for k, x in progress.callbacks.items() if x["changes_envs"] and k not in given]
    if not names:
        return None
    warn(
        f"The environments stay as {' and '.join(names)} left them. For that to go on, resume "
        "from Python: rollick.resume(path, callback=...)."
    )
    return f"it lacks the callback {names[0]}"
