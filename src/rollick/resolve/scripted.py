"""A run that starts from a script: the script plays first, and its episodes are the run's log."""

import contextlib
import math
import time
from collections.abc import Iterator

from gymnasium import spaces

from rollick.config.layers import AUTO, Draft, Layer, Origin
from rollick.config.run import RunOptions
from rollick.datasets.dataset import Dataset
from rollick.envs.allowance import SurveyAllowance
from rollick.envs.inspection import inspect
from rollick.errors import Refused, RunFailed
from rollick.evaluation.demonstrate import Shown, as_dataset, play_on
from rollick.evaluation.script import Script, load_controller
from rollick.resolve.compatibility import check_combination, codec_for
from rollick.spaces import structure
from rollick.spaces.info import EnvInfo

SHARE, MOST_STEPS = 0.2, 10_000  # of the budget
HISTORY = {"frame_stack": 4, "past_actions": True}


def demonstrate(draft: Draft, allowance: SurveyAllowance) -> tuple[Draft, Dataset]:
    """Play the run's script, and add to the draft what a repeat needs to play it alike."""
    settings, run = draft.settings, draft.settings.run
    assert run.script
    controller = load_controller(run.script)
    name = controller.name.rpartition(":")[2] if isinstance(controller, Script) else "the policy"
    with contextlib.ExitStack() as opened:
        inspected = inspect(draft.factory, settings.env, 0, opened, run.seed, allowance)
        _check(draft, inspected.info, inspected.is_single)
        (env,) = draft.factory.open(settings.env, opened, 1, inspected.instance)
        # With seeds that no run has, so that training does not begin on the same episodes.
        shown = list(_take_share(play_on(env, controller, settings.env, run.seed + 2**53), run))
    if not any(step.valid for _, step in shown):
        raise RunFailed(f"Every step that {name} took raised. Give it more --script-steps.")
    allowance.taken += len(shown)
    log = as_dataset(shown, inspected.info, name)
    reason = (
        f"{name} has played {len(shown):,} steps, with a mean return of {log.returns.mean():.4g}."
    )
    draft = draft.add(Layer(Origin.CHOICE, {"script_steps": len(shown)}, (reason,)))
    remembers = not isinstance(controller, Script) or hasattr(controller.function, "reset")
    if draft.algorithm == AUTO and run.clone_updates and remembers and "memory" not in draft.asked:
        reason = f"{name} remembers its episode, so its copy sees recent observations and actions."
        draft = draft.add(Layer(Origin.CHOICE, HISTORY, (reason,)))
    return draft, log


def _check(draft: Draft, info: EnvInfo, is_single: bool) -> None:
    """Refuse what can be refused before the script has spent any step."""
    run = draft.settings.run
    # On a single instance, a rule will have the policy copy the log.
    check_combination(draft, info, *(["clone_updates"] if is_single else []))
    if draft.algorithm != AUTO:
        codec_for(draft.settings, info)
    if info.is_vector or info.is_team:
        raise Refused(
            f"A script plays one agent's episodes for a log, and {draft.factory.label} has "
            "several. Give the single environment, or in a game an --opponent."
        )
    for space in (info.observation_space, info.action_space):
        for _, leaf in structure.leaves(space):
            if not isinstance(leaf, (*structure.ARRAYS, spaces.Text)):
                raise Refused(
                    f"A script's episodes are kept as arrays of one shape, which {leaf} lacks. "
                    "Declare a list as a padded Box, and give --tables."
                )
    if is_single and run.steps and (run.script_steps or 0) >= run.steps:
        raise Refused(
            f"--script-steps would take all of the single instance's {run.steps:,} steps. Give "
            "fewer, or raise --steps."
        )


def _take_share(play: Iterator[Shown], run: RunOptions) -> Iterator[Shown]:
    """Take `script_steps`, or else as many whole episodes as the script's share has room for."""
    most = run.script_steps or min(math.ceil(SHARE * (run.steps or 10**9)), MOST_STEPS)
    deadline = time.monotonic() + SHARE * 60 * (run.minutes or math.inf)
    episodes_left, longest = SHARE * (run.episodes or math.inf), 0
    for count, shown in enumerate(play, 1):
        yield shown
        if episode := shown.step.episode:
            episodes_left, longest = episodes_left - 1, max(longest, episode.length)
        is_full = episode and (count + longest > most or episodes_left < 1)
        if count == most or (not run.script_steps and (is_full or time.monotonic() > deadline)):
            return
