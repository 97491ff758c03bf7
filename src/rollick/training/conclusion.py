"""A run's last lines: what it took, which policy it gives, and how good that is."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollick.callbacks.base import Callback, Ending, Status
from rollick.errors import warn
from rollick.policy import file as policy_file
from rollick.policy.file import OVER_LIMIT
from rollick.storage import folder, stopwatch
from rollick.training.against_base import AGAINST_BASE
from rollick.training.budget import Budget
from rollick.training.diagnosis import diagnose, longer, resume_command


@dataclass
class Conclusion(Callback):
    budget: Budget
    path: Path
    paused_before: float  # the stopwatch's count as the run began
    say: Callable[[str], None]

    def on_end(self, ending: Ending, status: Status, detail: str) -> None:
        if ending == "finished":
            self._conclude(status.step)
        elif ending == "was stopped":
            parts = f"Stopped and saved at step {status.step:,}.", self._steps_in_all(status.step)
            onward = f"Continue with: {resume_command(self.budget.config, self.path)}"
            self.say(" ".join([*filter(None, parts), onward]))

    def _steps_in_all(self, steps: int) -> str:
        """Say how many steps the environment took, if that is more than training's `steps`."""
        others = self.budget.progress.other_steps
        if not others or self.budget.config.is_offline:
            return ""
        parts = ", ".join(f"{count:,} for {purpose}" for purpose, count in others.items())
        total = steps + sum(others.values())
        return f"That is {total:,} steps in all: {steps:,} for training, {parts}."

    def _conclude(self, steps: int) -> None:
        progress, config, cap = self.budget.progress, self.budget.config, self.budget.cap
        given = policy_file.file_of(path := self.path)
        about = policy_file.opened(given)[0]["about"]
        if config.is_offline:
            work, onward = (
                f"{steps:,} updates",
                "Judge the policy by the log with: rollick estimate",
            )
        else:
            work = f"{steps:,} steps and {progress.episodes:,} episodes"
            onward = "Score the policy with: rollick eval"
        lines = [progress.reached, f"Finished {work} in {progress.elapsed:.1f} s."]
        lines.append(self._steps_in_all(steps))
        if progress.faults:
            lines.append(f"Faults, where a step raised, cut {progress.faults:,} of the episodes.")
        if paused := stopwatch.shared.paused - self.paused_before:
            lines.append(
                f"It was suspended for {paused:.0f} s, which did not count toward its time."
            )
        if cap and cap.is_evaluated and not progress.evaluation:
            lines.append("No whole episode could be spared for an evaluation (--eval-share).")
        lines.append(_score_in_words(about, given))
        if base := about.get(AGAINST_BASE):
            lines.append(f"Its base scores {base['return']:.6g} there. {base['verdict']}")
        lines += [f"Results are in {path}. {onward} {path}"]
        if not (progress.reached or config.is_offline):
            lines += diagnose(folder.read_metrics(path), config, path)
        self.say("\n".join(filter(None, lines)))
        if flaw := about.get(OVER_LIMIT):
            # As a warning, which even a quiet run gives.
            warn(
                f"The run has no policy that keeps its limits: {flaw}. Check that some policy can "
                f"keep them, or give it longer: {longer(config, path)}"
            )


def _score_in_words(about: dict[str, Any], given: Path) -> str:
    which = "last" if given.name == policy_file.LATEST else "best"
    origin = " of its rival" if about.get(folder.RIVAL) else ""
    subject = f"Its {which} policy, from step {about['step']:,}{origin},"
    if "return" not in about:
        return f"{subject} was not scored on fresh episodes." if "selection" in about else ""
    is_one_history = about["distinct_episodes"] == 1 < about["episodes"]
    episodes = f"{about['episodes']:,} fresh episode{'s' if about['episodes'] > 1 else ''}"
    where = "the one episode that every seed gives" if is_one_history else episodes
    text = f"{subject} scores {about['return']:.6g} on {where}"
    if about["score"] != about["return"]:
        text += f", and is rated {about['score']:.0f}"
    for name, cost in about.get("costs", {}).items():
        text += f", with a mean {name} of {cost:.4g}"
    if (trained := about.get("training_return")) is not None:
        gap = trained - about["return"]
        text += f". On the training split it scores {trained:.6g}, so the gap is {gap:.6g}"
        if is_one_history and which == "best":
            text += ". That episode also chose it, so judge it on a third split"
    return text + "."
