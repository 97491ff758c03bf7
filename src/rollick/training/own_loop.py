"""Seeing through a run whose steps come from the user's own loop, in its thread or in another."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator

import jax

from rollick import runtime
from rollick.callbacks.base import Counts
from rollick.callbacks.curve import Curve
from rollick.errors import RunFailed
from rollick.loop.drivers.base import SLICE_SECONDS
from rollick.loop.drivers.own_loop import OwnLoopDriver
from rollick.policy import file as policy_file
from rollick.policy.policy import Policy, contents_of
from rollick.training.trainer import Trainer

BREATH = 2e-4  # seconds between two turns in the background, in which a waiting thread gets its own
UNCHANGED = contextlib.nullcontext()


class Session:
    """A session learns in the caller's thread, whenever it is told to `work`."""

    def __init__(self, trainer: Trainer, in_background: bool = False) -> None:
        assert isinstance(trainer.driver, OwnLoopDriver)
        self.trainer, self.driver = trainer, trainer.driver
        self.device = jax.default_device.value
        self.final: Policy | None = None  # that the run gives, once it is over
        self.failure: Exception | None = None
        self.has_raised = False
        self.actor = self.driver.open_actor(in_background)
        # This guards the trainer's state, which the actor shares unless it has its own copy.
        self.lock = threading.RLock() if in_background else self.actor.lock
        self._begin_slice()
        if trainer.is_over:
            self.actor.seal()
            self._take_turn(is_last=True)

    def computing(self) -> contextlib.AbstractContextManager[None]:
        """Apply the run's settings of JAX, which must not hold while the user's own code runs."""
        # Reading them takes far less time than applying them, which matters at each step.
        hold = all(option.value in (value, None) for option, value in runtime.ASSUMED.items())
        is_on_device = jax.default_device.value == self.device
        return UNCHANGED if hold and is_on_device else self._applying_settings()

    @contextlib.contextmanager
    def _applying_settings(self) -> Iterator[None]:
        with runtime.own_settings(), jax.default_device(self.device):
            yield

    def work(self) -> None:
        """Do all the learning, and whatever else, that the steps so far have made due."""
        with self.lock:
            while self._has_work:
                with self.computing():
                    self._take_turn()

    def close(self, waits: bool) -> None:
        """Save the run, if it has not ended. Seal the actor first."""
        with self.lock, self.computing():
            if not (self.final or self.failure):
                self._take_turn(is_last=True)

    def check(self) -> None:
        """Raise for a failure of the run, which may have come on another thread."""
        if self.failure:
            self.has_raised = True
            raise RunFailed(f"This Learner's run has failed: {self.failure}") from self.failure

    def policy(self) -> Policy:
        with self.lock, self.computing():
            return self.final or self.trainer.policy()

    @property
    def _has_work(self) -> bool:
        is_wanted = self.driver.has_work or self._is_pause_due or self.actor.sealed is not None
        return is_wanted and not (self.final or self.failure)

    @property
    def _is_pause_due(self) -> bool:
        has_come = self.actor.steps >= self.stop.steps or self.actor.episodes >= self.stop.episodes
        if has_come or time.monotonic() < self.deadline:
            return has_come
        # A run that is saved, and to which nothing comes, has nothing to say.
        is_saved = self.actor.steps == self.trainer.progress.steps
        return not is_saved or self.driver.has_work or self.trainer.config.run.is_paced

    def _begin_slice(self) -> None:
        self.stop, self.end = self.trainer.begin_slice(Counts()), self.trainer.budget.end
        self.deadline = time.monotonic() + SLICE_SECONDS

    def _take_turn(self, is_last: bool = False) -> None:
        """Learn a little. If the trainer is due a look at the run, let it have one."""
        with self.lock:
            is_sealed, is_due = self.actor.sealed is not None, self._is_pause_due
            try:
                self.driver.advance(math.inf, math.inf)
                # If the last step came meanwhile, its line must wait for the updates it is owed.
                is_due = is_due and self.actor.sealed is None
                if (is_last or not self.driver.has_work) if is_sealed else is_due:
                    self._pause(is_sealed)
            except Exception as error:
                self.failure = error
                raise

    def _pause(self, is_sealed: bool) -> None:
        trainer = self.trainer
        with trainer.saving_on_failure():
            trainer.end_slice()
        if is_sealed:
            trainer.close()
            self.final = self._load_best() if trainer.is_over else trainer.policy()
        elif trainer.is_over:
            with self.actor.lock:
                self.actor.seal()
        else:
            self._begin_slice()

    def _load_best(self) -> Policy:
        """Load the run's policy, and compile it here, where no action waits."""
        path = policy_file.file_of(self.trainer.path)
        policy, state = policy_file.load(path, **self.trainer.config.own_code), None
        for _ in ("at an episode's start", "and later"):
            state = contents_of(policy).act(state, self.driver.like, None, None)[1]
        return policy


class BackgroundSession(Session):
    """This session learns on a thread of its own, so that no action waits for an update."""

    def __init__(self, trainer: Trainer) -> None:
        super().__init__(trainer, in_background=True)
        for callback in trainer.callbacks:
            if isinstance(callback, Curve):
                # Drawing holds the interpreter's lock for 5 ms at a time, and actions would wait.
                callback.is_live = False
        self.woken, self.is_closing = threading.Event(), False
        self.thread = threading.Thread(target=self._run, name="rollick.Learner", daemon=True)
        self.thread.start()

    def work(self) -> None:
        if self._has_work:
            self.woken.set()

    def close(self, waits: bool) -> None:
        self.is_closing = not waits
        self.woken.set()
        self.thread.join()
        if not self.has_raised:
            self.check()
        super().close(waits)

    def _run(self) -> None:
        with self.computing(), contextlib.suppress(Exception):  # which `failure` holds
            while not (self.is_closing or self.final):
                self.woken.clear()
                if self._has_work:
                    self._take_turn()
                    time.sleep(BREATH)
                elif not self.is_closing:
                    self.woken.wait(SLICE_SECONDS)
