"""Whether a run is self-play, what that rules out, and the settings that suit it."""

from typing import Any

from gymnasium import spaces

from rollick.agents.base import Agent
from rollick.config.config import RunSettings
from rollick.config.run import SELF, RunOptions
from rollick.errors import Refused, flag
from rollick.spaces.games import one_seat
from rollick.spaces.info import EnvInfo
from rollick.spaces.structure import leaves

# Enough copies that the pool has some of them.
GAMES = 32


def is_self_play(run: RunOptions, info: EnvInfo) -> bool:
    """Against a fixed opponent, a game is one agent's environment and takes no turns."""
    return run.opponent == SELF or info.takes_turns


def check_self_play(settings: RunSettings, info: EnvInfo) -> None:
    run, name, label = settings.run, settings.algorithm, settings.factory.label
    if not info.is_team:
        raise Refused(f"{label} has one agent, so it has no seat for an opponent. Leave it out.")
    if "team" in settings.agent.accepts or settings.agent.controls_resets:
        kind = "a turn-based game" if info.takes_turns else "to have one policy in every seat"
        raise Refused(f"{label} is {kind}, which {name} cannot train. Use ppo or dqn.")
    if "game" in settings.agent.accepts and (
        run.workers or settings.env.need_python or not run.twin
    ):
        raise Refused(
            f"{name} searches inside compiled code, and a setting here steps the game from Python. "
            "Leave out --workers, --no-twin and any function or option that changes each step."
        )
    if run.stop_at is not None and not run.evaluates:
        raise Refused(
            "Self-play's own returns do not show its strength, so --stop-at needs evaluations. "
            "Set --eval-every above 0."
        )
    values = settings.values()
    unfit = [
        x
        for x in ("joint", "same_action", "data", "demonstrations", "hindsight", "limit", "pointer")
        if values.get(x)
    ]
    unfit += ["action_repeat"] * (info.takes_turns and settings.env.action_repeat > 1)
    unfit += ["frame_stack"] * ("game" in settings.agent.accepts and settings.env.frame_stack > 1)
    if unfit:
        raise Refused(f"{flag(unfit[0])} does not work in self-play of {label}. Leave it out.")


def usual(kind: type[Agent], info: EnvInfo) -> dict[str, Any]:
    """Over an algorithm's default preset. It takes those of these settings that it has."""
    if "game" in kind.accepts:
        return {}
    sizes: dict[str, Any] = {"num_envs": GAMES} | (
        {"eval_episodes": 100} if info.takes_turns else {}
    )
    if hasattr(kind, "clip_range"):
        sizes |= {"steps": 1_024_000, "rollout_steps": 32, "batch_size": 256, "epochs": 4}
        sizes |= {"hidden": (128, 128), "activation": "relu", "learning_rate": "linear 1e-3 2e-5"}
    elif hasattr(kind, "updates_per_step"):
        sizes |= {"steps": 256_000, "updates_per_step": 0.125}
    return sizes | settling(kind, info)


def settling(kind: type[Agent], info: EnvInfo) -> dict[str, Any]:
    """Nothing says whether a game hides cards, so these suit both kinds.

    Random moves, and entropy early on, spread play over the positions. Later they would bias the
    equilibrium. The magnet and a long tail of small steps keep the policy from circling it.

    A board is the exception. There the best move seldom depends on a bluff, and a policy that stops
    meeting bad moves forgets how to answer them, so the random moves stay.
    """
    settings: dict[str, Any] = {"pool_epsilon": "linear 0.5 0 70%"}
    if info.takes_turns:
        settings |= {"gamma": 0.99, "normalise_observations": False}
    if info.takes_turns and shows_a_board(one_seat(info).observation_space):
        settings |= {"pool_epsilon": 0.5, "pool_share": 0.5}
    if info.takes_turns and hasattr(kind, "magnet"):
        settings |= {
            "magnet": 0.3,
            "entropy_coefficient": "piecewise 0:0.2 60%:0.035 100%:0.02",
            "learning_rate": "piecewise 0:1e-3 50%:2e-4 75%:4e-5 100%:2e-6",
        }
    return settings


def shows_a_board(seen: spaces.Space) -> bool:
    """Rows, columns and a plane for each kind of piece."""
    return any(len(leaf.shape or ()) == 3 for _, leaf in leaves(seen))
