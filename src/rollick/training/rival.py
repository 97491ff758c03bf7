"""Training an unlike recipe on a spare core, and keeping its policy if that is the better one.

The rival is an ordinary run in a folder inside the first one's. Neither learns from the other, so
each resumes and repeats as it would alone. Once it has ended, its pace goes into the run's config.
"""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from rollick.callbacks.base import Callback, RunView
from rollick.config import file as config_file
from rollick.config.fallbacks import RECIPE, Fallback
from rollick.errors import Refused, RunFailed, warn
from rollick.evaluation.evaluate import Interrupted
from rollick.policy import file as policy_file
from rollick.storage import folder
from rollick.storage.folder import RIVAL
from rollick.training.apart import Apart
from rollick.training.budget import Timed
from rollick.training.evaluations import Evaluations

SHARE = 0.9  # of the run's minutes, since the rival starts later and is judged at the end
SHARED = "seed", "twin", "window", "checkpoint_seconds"  # beside how to evaluate


class Rival(Callback):
    """It trains for as long as `opened` lasts, and then saves as any run that is stopped does."""

    def __init__(
        self, budget: Timed, evaluations: Evaluations, opened: contextlib.ExitStack
    ) -> None:
        self.budget, self.evaluations, self.path = budget, evaluations, budget.path / RIVAL
        self.recipe = Fallback.read(budget.config.run.rival or "")
        self.is_time_up, self.training = threading.Event(), None
        if call := self._plan_call():
            thread = opened.enter_context(ThreadPoolExecutor(1))
            opened.callback((apart := Apart(*call)).interrupt)
            self.training = thread.submit(apart.follow, lambda _: self.is_time_up.is_set())

    def _plan_call(self) -> tuple[str, dict[str, Any]] | None:
        """Name the function of the API that carries the rival on, unless it has had its share."""
        first, pacer = self.budget.config.as_written, self.budget.pacer
        arguments = {"env": first.factory.make_portable().recipe}
        arguments |= {"env_args": first.factory.arguments}
        own = first.run.values().items()
        arguments |= {k: x for k, x in own if k.startswith("eval_") and x is not None}
        timing = {"minutes": SHARE * pacer.seconds / 60} if pacer.seconds else {}
        if folder.holds_run(self.path):
            had = config_file.read(self.path).settings.get("minutes")
            has_more = bool(timing) and had != timing["minutes"]
            if folder.is_finished(self.path) and not has_more:
                return None
            return "resume", arguments | (timing if has_more else {}) | {"path": self.path}
        settings = self.recipe.settings
        if timing:
            settings = {k: x for k, x in settings.items() if k not in ("steps", "pace")}
        elif "pace" not in settings or pacer.spent(first.run.steps or 0) < SHARE:
            return None  # A repeat that has been cut short would have to wait for it.
        arguments |= first.env.values() | {name: getattr(first.run, name) for name in SHARED}
        heading = {"algorithm": self.recipe.algorithm, "preset": False, "out": self.path}
        return "train", heading | arguments | settings | timing

    def on_finish(self, run: RunView) -> None:
        if not self.budget.is_spent(run.driver):
            return
        try:
            self._wait()
            if folder.is_finished(self.path):
                self._judge(run)
        except (Refused, RunFailed) as failure:
            warn(f"The rival in {self.path} failed, so the run ends without it. {failure}")

    def _wait(self) -> None:
        if self.budget.pacer.seconds:
            self.is_time_up.set()
        while self.training and wait([self.training], timeout=0.1).not_done:
            if self.evaluations.interrupted():
                raise Interrupted
        if self.training:
            self.training.result()

    def _judge(self, run: RunView) -> None:
        progress = folder.progress_of(self.path)
        taken = progress["steps"] + sum(progress["other_steps"].values())
        run.progress.other_steps["its rival"] = taken
        course = {"steps": progress["steps"], "pace": config_file.read(self.path).settings["pace"]}
        self.budget.amend(rival=str(self.recipe._replace(settings=self.recipe.settings | course)))
        policy = policy_file.load(self.path)
        policy.about |= {RECIPE: str(self.recipe), RIVAL: True}
        if (score := self.evaluations.consider(policy, run.steps)) is not None:
            run.say(f"Its rival, {self.recipe.algorithm}, has a policy that scores {score:.6g}.")
