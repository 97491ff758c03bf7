"""A run survives a pause, an environment that hangs, and one that uses up the process's files."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import probes
import pytest
from helpers import same_weights, train

import rollick
from rollick.storage import folder
from rollick.storage.stopwatch import BEAT, Stopwatch
from rollick.training import watchdog
from rollick.training.signals import Signalled


def test_the_stopwatch_leaves_out_a_pause_but_not_work_or_a_short_wait():
    wall, worked = [0.0], [0.0]
    watch = Stopwatch(lambda: wall[0], lambda: worked[0])
    wall[0] += 100  # before anyone watches, as between two calls of a program
    with watch.watching(lambda: None):
        started = watch.now()
        for seconds, work in (2, 0), (60, 0), (20, 20):
            with watch._lock:
                wall[0], worked[0] = wall[0] + seconds, worked[0] + work
            watch.now()
        assert (started, watch.now() - started, watch.paused) == (100, 22 + BEAT, 60 - BEAT)


class Stuck(probes.Wander):
    trouble = None

    def step(self, action):
        self.count = getattr(self, "count", 0) + 1
        if self.count == 250 and Stuck.trouble:
            Stuck.trouble()
        return super().step(action)


@pytest.mark.parametrize("signals", [1, 2])
def test_a_signal_saves_a_run_whose_environment_hangs(signals, monkeypatch, capsys):
    def hang():
        for _ in range(signals):
            os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)

    train("dqn", Stuck, steps=300, out="whole")
    monkeypatch.setattr(watchdog, "GRACE", 0.1)
    monkeypatch.setattr(Stuck, "trouble", hang)
    with pytest.raises(Signalled):
        train("dqn", Stuck, steps=300, out="run")
    assert folder.progress_of(Path("run"))["steps"] == 249
    assert ("stops without it" in capsys.readouterr().err) == (signals == 1)
    monkeypatch.setattr(Stuck, "trouble", None)
    assert rollick.resume("run", quiet=True).exact and same_weights("run", "whole")


def test_a_run_says_where_its_environment_is_stuck(monkeypatch):
    heard, said = threading.Event(), []
    monkeypatch.setattr(watchdog, "PATIENCE", 0.1)
    monkeypatch.setattr(watchdog, "warn", lambda text: (said.append(text), heard.set()))

    def hang():
        while not heard.is_set():
            time.sleep(0.05)

    monkeypatch.setattr(Stuck, "trouble", hang)
    assert train("dqn", Stuck, steps=300).metrics[-1]["step"] == 300
    assert "has not answered" in said[0] and __file__ in said[0]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such limit")
def test_a_run_is_saved_when_its_environment_has_used_up_the_descriptors(monkeypatch):
    import resource

    leaked, limits = [], resource.getrlimit(resource.RLIMIT_NOFILE)

    def leak():
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(limits[0], 512), limits[1]))
        while True:
            leaked.append(os.open(os.devnull, os.O_RDONLY))

    monkeypatch.setattr(Stuck, "trouble", leak)
    try:
        with pytest.raises(rollick.RunFailed, match="Too many open files"):
            train("dqn", Stuck, steps=300, out="run")
    finally:
        for descriptor in leaked:
            os.close(descriptor)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert folder.progress_of(Path("run"))["steps"] == 249
