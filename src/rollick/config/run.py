"""The settings of a run that belong to neither the algorithm nor the environment."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from rollick import importing, runtime
from rollick.datasets.columns import Columns
from rollick.datasets.sources import make_absolute
from rollick.errors import Refused
from rollick.schedules import Linear, Piecewise, Schedule, pin
from rollick.settings import Function, Settings, setting, settings_of

# Settings of `evaluate` that a run has too, with eval_ in front.
EVALUATION = "max_steps", "epsilon", "stall_steps"
Given = TypeVar("Given")

SELF, RANDOM = "self", "random"
OPPONENTS = "self, random, a run or file.py:name"


def opponent_named(given: Given) -> Given | str:
    """Return a word in lower case, or a path that holds from any directory."""
    if not isinstance(given, str):
        return given
    if given.lower() in (SELF, RANDOM):
        return given.lower()
    return str(Path(given).absolute()) if os.path.lexists(given) else given


def fixed_opponent(trained_against: Any) -> Any:
    """Return whom to evaluate against, if nothing else says."""
    return RANDOM if trained_against == SELF else trained_against


def prepare_process(given: Mapping[str, object], debug: bool = False) -> None:
    """Set JAX up for a run with these settings.

    This comes before any environment or algorithm is imported, since an import may start JAX.
    """
    declared = settings_of(RunOptions)
    threads, devices, hosts = (
        declared[name].read(given.get(name, declared[name].default))
        for name in ("threads", "devices", "hosts")
    )
    if devices > 1 and debug:
        raise Refused("--debug compiles nothing, and so cannot spread it. Leave out --devices.")
    runtime.prepare(threads, devices // hosts)


@dataclass(frozen=True, kw_only=True)
class RunOptions(Settings):
    steps: int | None = setting(
        None,
        "Budget in environment steps, over all environments. It caps all of a single instance's.",
        least=1,
        most=10**15,
        replaces="episodes",
    )
    episodes: int | None = setting(
        None,
        "Budget in episodes. With steps too, the first spent ends the run.",
        least=1,
        most=10**15,
        replaces="steps",
    )
    minutes: float | None = setting(
        None,
        "Budget in wall time. A schedule's percentages are then of that time.",
        above=0,
        most=10**6,
        replaces=("steps", "episodes"),
    )
    pace: Schedule | None = setting(
        None,
        "The share of a timed run that was spent at each step. It writes this, so as to repeat.",
        least=0,
        most=1,
    )
    fallbacks: tuple[str, ...] | None = setting(
        None, "Recipes to try after a stall, which an automatic run plans; none for no change."
    )
    rival: str | None = setting(
        None, "An unlike recipe that a timed automatic run trains on a spare core; none for none."
    )
    survey_steps: int = setting(
        0,
        "Steps that a single instance took before training. It writes this, so as to repeat.",
        least=0,
    )
    opening_steps: tuple[int, int] | None = setting(
        None,
        "The survey's fresh and held random steps, kept as the first. It writes this to repeat.",
        least=0,
        most=10**6,
        fixed=True,
    )
    seed: int = setting(0, "Fixes all randomness.", least=0, below=2**53, fixed=True)
    num_envs: int = setting(1, "Environments stepped together.", least=1, most=2**20, fixed=True)
    workers: int = setting(
        0, "Processes that step the environments; 0 steps them here.", least=0, most=1024
    )
    twin: bool = setting(
        True,
        "Train on a JAX twin or task inside the compiled loop, where there is one.",
        fixed=True,
    )
    log_every: int | None = setting(
        None, "Steps between log lines; a hundredth of the budget if unset.", least=1
    )
    eval_every: int | None = setting(
        None, "Steps between evaluations; a tenth of the budget if unset, and 0 for none.", least=0
    )
    eval_episodes: int = setting(10, "Episodes in each evaluation.", least=1, most=10**7)
    eval_share: float = setting(
        0.2, "Most of --steps that evaluations may take on a single instance.", least=0, below=1
    )
    eval_env: object = setting(None, "Evaluate on this environment instead.")
    eval_env_args: dict[str, object] | None = setting(
        None, "Evaluate with these arguments of the environment, such as a validation split."
    )
    eval_max_steps: int | None = setting(
        None, "Cut evaluation episodes here; 10,000 if unset and there is no time limit.", least=1
    )
    eval_epsilon: float | None = setting(
        None, "Chance of a random action in evaluation; 0.01 on Atari if unset.", least=0, most=1
    )
    eval_stall_steps: int | None = setting(
        None,
        "Cut an evaluation after this many steps with no reward; 2,000 on Atari if unset.",
        least=0,
    )
    opponent: Any = setting(
        None, f"Who has a game's other seats: {OPPONENTS}. In turns, self if unset."
    )
    eval_opponent: Any = setting(
        None, "The same for evaluation; if unset, that opponent, or random in self-play."
    )
    pool_size: int = setting(
        8, "Earlier policies that self-play keeps as opponents.", least=0, most=1024, fixed=True
    )
    pool_share: float = setting(
        0.25, "Share of the environments in which they play.", least=0, most=1, fixed=True
    )
    pool_epsilon: Schedule = setting(0.0, "Chance that their move is random.", least=0, most=1)
    stop_at: float | None = setting(
        None, "Stop once a full window of training or greedy episodes has this mean return."
    )
    window: int = setting(
        100, "Episodes in that window, and in the recent return.", least=1, most=10**6
    )
    checkpoint_every: int = setting(0, "Steps between checkpoints; 0 for by time alone.", least=0)
    checkpoint_seconds: float = setting(
        60.0, "Seconds between checkpoints, stretched if saving is slow; 0 for never.", least=0
    )
    keep_policies: bool = setting(False, "Keep the policy of every checkpoint in policies/.")
    keep_at: tuple[float, ...] = setting(
        (), "Keep the first policy whose evaluation reaches each of these returns."
    )
    data: object = setting(
        None, "A log to learn from: tables, a folder or a pattern of them, or a Minari data set."
    )
    columns: Columns | None = setting(
        None,
        "A table's columns: observation=A,B action=C reward=D episode=E terminated=F truncated=G "
        "time=H probability=I. How to read them: words=J amounts=K decimal=comma gaps=cut "
        "rows=separate.",
    )
    guide_steps: int = setting(
        10_000,
        "With --init-from and --data, steps over which the pull toward that policy fades.",
        least=0,
        most=10**9,
        fixed=True,
    )
    demonstrations: Function | None = setting(
        None, "A log, as for --data, or a script to play, to fill replay with first.", fixed=True
    )
    script_steps: int | None = setting(
        None,
        "Steps that such a script plays; a fifth of the budget, up to 10,000, if unset.",
        least=1,
        most=10**7,
        fixed=True,
    )
    clone_updates: int = setting(
        0,
        "Updates that teach the policy to act as those demonstrations do, first.",
        least=0,
        most=10**7,
        fixed=True,
    )
    video_every: int = setting(0, "Steps between videos of an episode, in videos/.", least=0)
    video_format: Literal["gif", "mp4"] = setting("gif", "The form of those videos.")
    watch_every: int = setting(0, "Steps between episodes shown live in a window.", least=0)
    notify: bool = setting(False, "Send the curve to $ROLLICK_NOTIFY at the end or on a failure.")
    notify_every: int = setting(0, "Steps between such messages on the way.", least=0)
    mlflow: bool = setting(False, "Log the settings, metrics and policy to MLflow.")
    wandb: bool = setting(False, "Log them to Weights & Biases.")
    show_env_args: bool = setting(
        False, "Let trackers and a sweep's report show the environment's text arguments."
    )
    device: str | None = setting(None, "Where to learn: cpu, gpu or gpu:N; JAX's choice if unset.")
    devices: int = setting(
        1, "Spread environments and batches over this many.", least=1, most=2**16
    )
    hosts: int = setting(
        1, "Machines that those devices are on. The others run `rollick join`.", least=1, most=2**16
    )
    coordinator: str | None = setting(None, "HOST:PORT of this machine, where they join it.")
    threads: int | None = setting(
        None,
        "CPU threads for learning; if unset, every core, or one for each of many runs.",
        least=1,
        most=4096,
    )
    init_from: str | None = setting(
        None, "Start from the weights of this run or policy file, or copy a script.", fixed=True
    )

    @property
    def for_evaluation(self) -> dict[str, Any]:
        own = {name: getattr(self, f"eval_{name}") for name in EVALUATION}
        return own | {"opponent": self.evaluated_against}

    @property
    def evaluated_against(self) -> Any:
        """Return the opponent in evaluations. Another environment for those need not be a game."""
        if self.eval_opponent is not None or self.eval_env is not None:
            return self.eval_opponent
        return fixed_opponent(self.opponent)

    @property
    def training_goal(self) -> float | None:
        """Self-play's returns say nothing of its strength, so only evaluations can stop it."""
        return None if self.opponent == SELF else self.stop_at

    @property
    def log(self) -> object:
        """Return the log under either of its flags, or the script that is to play it."""
        return self.demonstrations if self.data is None else self.data

    @property
    def script(self) -> Function | None:
        return self.demonstrations if importing.is_code(self.demonstrations) else None

    @property
    def is_guided(self) -> bool:
        """Return True if the run goes on from a policy and its log, or from a script's clone."""
        is_cloned = self.script is not None and self.clone_updates > 0
        return is_cloned or (self.data is not None and self.init_from is not None)

    @property
    def is_paced(self) -> bool:
        """Return True for a timed run, or the repeat of one."""
        return self.minutes is not None or self.pace is not None

    @property
    def has_own_steps(self) -> bool:
        """Return True if `steps` is only the record of how far a timed run came."""
        if not (self.steps and isinstance(self.pace, Piecewise)):
            return False
        last, share = self.pace.points[-1]
        return share == 1 and self.steps <= last

    @property
    def evaluates(self) -> bool:
        return self.eval_every != 0

    def pinned(self, value: Given) -> Given | Schedule:
        """Turn a schedule's shares of the budget into counts, if those are known."""
        if self.is_paced or not isinstance(value, Linear | Piecewise):
            return value
        return pin(value, self.steps or self.episodes or 1, "steps" if self.steps else "episodes")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps is None and self.episodes is None and self.minutes is None:
            object.__setattr__(self, "steps", 1_000_000)
        object.__setattr__(self, "pool_epsilon", self.pinned(self.pool_epsilon))
        for name in ("opponent", "eval_opponent"):
            object.__setattr__(self, name, opponent_named(getattr(self, name)))
        if self.log_every is None and not self.is_paced:
            every = min(max(self.steps // 100, 100), 10_000) if self.steps else 1000
            object.__setattr__(self, "log_every", every)
        if self.eval_every is None and not self.is_paced:
            every = min(max(self.steps // 10, 1000), 250_000) if self.steps else 10_000
            object.__setattr__(self, "eval_every", every)
        if not (
            self.pace is None or (isinstance(self.pace, Piecewise) and self.pace.unit == "steps")
        ):
            raise Refused("--pace is what a timed run writes. Leave it out, and give --minutes.")
        if self.workers > self.num_envs:
            raise Refused(
                f"{self.workers} workers need at least as many environments, not {self.num_envs}. "
                f"Use --num-envs {self.workers}."
            )
        if self.devices % self.hosts:
            raise Refused(
                f"--devices counts those of all {self.hosts} hosts, so give a multiple of that."
            )
        if self.hosts > 1 and not re.fullmatch(r".+:\d{1,5}", self.coordinator or ""):
            raise Refused("--hosts needs --coordinator HOST:PORT, where the others reach this one.")
        object.__setattr__(self, "data", make_absolute(self.data))
        if self.keep_at and not self.evaluates:
            raise Refused("--keep-at needs evaluations to score by. Set --eval-every above 0.")
