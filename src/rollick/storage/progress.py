"""How far a run has come and how well it is doing: the part of a checkpoint that is plain data."""

import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

import numpy as np

from rollick.config.run import RunOptions
from rollick.core import Episode, Finished
from rollick.envs.episodes import COST, episode_means, is_faulted, logged_as
from rollick.storage import stopwatch

SURVEY, EVALUATION = "the survey", "evaluation"  # among the purposes of steps


class Attempt(NamedTuple):
    """An attempt is the part of a run that follows one recipe."""

    number: int = 0  # of its fallback, or 0 for the recipe that the run began with
    step: int = 0  # at which it began
    share: float = 0.0  # of the budget that was spent by then
    paused_at: int = 0  # these two are set once it has stalled
    to_beat: float = 0.0  # the return that another must pass to take its place


class CallbackRecord(TypedDict):
    """What a resume needs of one `rollick.Callback`."""

    called_at: int | None  # the step of its last `on_start` or `on_steps`
    unheard: list[dict[str, float]]  # lines of metrics
    attributes: dict[str, object]  # those that it has changed, as plain data
    changes_envs: bool


@dataclass
class Progress:
    steps: int = 0
    episodes: int = 0
    seconds: float = 0.0
    logged_at: int = 0
    evaluated_at: int = 0
    saved_at: int = 0
    recent: list[float] = field(default_factory=list)  # the window of training returns
    unlogged: list[Episode] = field(
        default_factory=list
    )  # since the last log line; lists, once saved
    reached: str | None = None  # when `stop_at` was met, in words
    longest_budget: int | None = 0  # in steps, which replay was sized for; None for no limit
    log_sizes: dict[str, int] = field(default_factory=dict)
    shown_at: dict[str, int] = field(default_factory=dict)  # each periodic callback's last step
    callbacks: dict[str, CallbackRecord] = field(default_factory=dict)  # by their classes' names
    preloaded: int = 0  # steps of demonstrations, which replay was sized for too
    finished: bool = False
    log_digest: str | None = None  # of the log, if that is all that the run has
    other_steps: dict[str, int] = field(default_factory=dict)  # by purpose, apart from training's
    step_cap: int | None = None  # on all the steps that a single instance takes
    longest_episode: int = 0
    faults: int = 0  # steps of training that raised, each of which cut an episode
    evaluation: dict[str, Any] = field(default_factory=dict)  # the latest one's step and metrics
    is_best_stale: bool = False  # whether evaluation has changed since it scored the best policy
    masked: list[str] = field(default_factory=list)  # who has been given a mask
    unseen_costs: list[str] = field(default_factory=list)  # that no info has yet been seen to give
    attempt: Attempt = field(default_factory=Attempt)
    paused: Attempt | None = None  # the best so far, while another is on trial
    tried: list[int] = field(default_factory=list)  # the numbers of fallbacks
    is_changing: bool = False  # the state is still that of the attempt before

    def __post_init__(self) -> None:
        self.attempt, self.paused = Attempt(*self.attempt), self.paused and Attempt(*self.paused)
        # When the run would have begun, had it never paused. It is no field, so it is not saved.
        self.started = stopwatch.now() - self.seconds

    @property
    def elapsed(self) -> float:
        return stopwatch.now() - self.started

    def sized_for(self, budget: int | None, preloaded: int) -> "Progress":
        """Replay never shrinks on a resume, whatever the budget is then."""
        longest = self.longest_budget
        longest = None if budget is None or longest is None else max(budget, longest)
        sized = copy.copy(self)
        sized.longest_budget, sized.preloaded = longest, max(self.preloaded, preloaded)
        return sized

    def add(self, finished: Finished, options: RunOptions) -> None:
        self.episodes += 1
        if is_faulted(finished.episode):
            self.faults += 1
            return
        self.longest_episode = max(self.longest_episode, finished.episode.length)
        if self.unseen_costs:
            self.unseen_costs = [x for x in self.unseen_costs if x not in finished.episode.metrics]
        self.unlogged.append(finished.episode)
        self.recent.append(finished.episode.score)
        del self.recent[: -options.window]
        if len(self.recent) == options.window and options.training_goal is not None:
            # With limits, only an evaluation shows that they are kept too.
            if any(name.startswith(COST) for name in finished.episode.metrics):
                return
            self.judge(sum(self.recent) / options.window, "training", finished.step, options)

    def count_steps(self, purpose: str, steps: int) -> None:
        if steps:
            self.other_steps[purpose] = self.other_steps.get(purpose, 0) + steps

    def judge(self, mean: float, kind: str, step: int, options: RunOptions) -> None:
        """Note the first time that a full window has the mean that the run is to stop at."""
        if not self.reached and options.stop_at is not None and mean >= options.stop_at:
            self.reached = (
                f"Reached {options.stop_at:g} at step {step:,}, episode {self.episodes:,}, after "
                f"{self.elapsed:.1f} s: {mean:.6g} over {options.window} {kind} episodes."
            )

    def take_unlogged(self) -> dict[str, float]:
        """Summarise the episodes since the last log line as metrics."""
        episodes, self.unlogged = [Episode(*episode) for episode in self.unlogged], []
        faults = {"train/faults": float(self.faults)} if self.faults else {}
        if not episodes:
            return faults
        return faults | {
            "train/return": float(np.mean([episode.score for episode in episodes])),
            "train/length": float(np.mean([episode.length for episode in episodes])),
            "train/recent_return": float(np.mean(self.recent)),
            **{logged_as("train", name): mean for name, mean in episode_means(episodes).items()},
        }
