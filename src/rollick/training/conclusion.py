"""A run's last lines: what it took, which policy it gives, and how good that is."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rollick.errors import warn
from rollick.policy import file as policy_file
from rollick.policy.file import OVER_LIMIT
from rollick.storage import folder, stopwatch
from rollick.storage.progress import Progress
from rollick.training.diagnosis import broken_limits, diagnose, longer
from rollick.training.trainer import Trainer


def steps_in_all(steps: int, progress: Progress) -> str:
    """Say how many steps the environment took, if that is more than training's `steps`."""
    if not progress.other_steps:
        return ""
    parts = ", ".join(f"{count:,} for {purpose}" for purpose, count in progress.other_steps.items())
    total = steps + sum(progress.other_steps.values())
    return f"That is {total:,} steps in all: {steps:,} for training, {parts}."


def conclude(trainer: Trainer, paused_before: float, say: Callable[[str], None]) -> None:
    driver, progress, config = trainer.driver, trainer.progress, trainer.config
    path, metrics = trainer.folder.path, folder.read_metrics(trainer.folder.path)
    given = policy_file.file_of(path)
    about = policy_file.opened(given)[0]["about"]
    lines = [progress.reached]
    if config.is_offline:
        lines.append(f"Finished {driver.steps:,} updates in {progress.elapsed:.1f} s.")
        onward = "Judge the policy by the log with: rollick estimate"
    else:
        work = f"{driver.steps:,} steps and {driver.episodes:,} episodes"
        lines.append(f"Finished {work} in {progress.elapsed:.1f} s.")
        lines.append(steps_in_all(driver.steps, progress))
        onward = "Score the policy with: rollick eval"
    if paused := stopwatch.shared.paused - paused_before:
        lines.append(f"It was suspended for {paused:.0f} s, which did not count toward its time.")
    if trainer.cap and trainer.cap.is_evaluated and not progress.evaluation:
        lines.append("No whole episode could be spared for an evaluation (--eval-share).")
    lines += [_score_in_words(about, given, trainer), f"Results are in {path}. {onward} {path}"]
    if not (progress.reached or config.is_offline):
        lines += diagnose(metrics, config, path)
    say("\n".join(filter(None, lines)))
    # These are warnings, which even a quiet run gives.
    onward = f"Check that some policy can keep them, or give it longer: {longer(config, path)}"
    if excess := about.get(OVER_LIMIT):
        warn(f"The run has no policy that keeps its limits: {excess}. {onward}")
    elif config.env.limit and not progress.evaluation and (doubt := broken_limits(metrics, config)):
        warn(f"The run was not evaluated, and may not keep its limits: {doubt}. {onward}")


def _score_in_words(about: dict[str, Any], given: Path, trainer: Trainer) -> str:
    which = "last" if given.name == policy_file.LATEST else "best"
    subject = f"Its {which} policy, from step {about['step']:,},"
    if "return" not in about:
        return f"{subject} was not scored on fresh episodes." if "selection" in about else ""
    is_one_history = about["distinct_episodes"] == 1 < about["episodes"]
    episodes = f"{about['episodes']:,} fresh episode{'s' if about['episodes'] > 1 else ''}"
    where = "the one episode that every seed gives" if is_one_history else episodes
    text = f"{subject} scores {about['return']:.6g} on {where}"
    if trainer.evaluations and trainer.evaluations.ladder:
        text += f", and is rated {about['score']:.0f}"
    for name, cost in about.get("costs", {}).items():
        text += f", with {name} {cost:.4g} against a limit of {trainer.config.env.limits[name]:g}"
    if (trained := about.get("training_return")) is not None:
        gap = trained - about["return"]
        text += f". On the training split it scores {trained:.6g}, so the gap is {gap:.6g}"
        if is_one_history and which == "best":
            text += ". That episode also chose it, so judge it on a third split"
    return text + "."
