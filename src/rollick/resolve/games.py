"""Telling whether a run is self-play, and the settings that suit self-play."""

from gymnasium import spaces

from rollick.agents.base import Agent
from rollick.config import presets
from rollick.config.layers import Draft, Layer, Origin
from rollick.config.run import SELF, RunOptions
from rollick.resolve.problem import Problem
from rollick.settings import settings_of
from rollick.spaces.games import one_seat
from rollick.spaces.info import EnvInfo
from rollick.spaces.structure import leaves

# Enough environments that the pool has some of them.
GAMES = 32
FOR_PPO = {
    "steps": 1_024_000,
    "rollout_steps": 32,
    "batch_size": 256,
    "epochs": 4,
    "hidden": (128, 128),
    "activation": "relu",
    "learning_rate": "linear 1e-3 2e-5",
}
WITH_REPLAY = {"steps": 256_000, "updates_per_step": 0.125}


def is_self_play(run: RunOptions, info: EnvInfo) -> bool:
    """Against a fixed opponent, a game is one agent's environment and takes no turns."""
    return run.opponent == SELF or info.takes_turns


def record_self_play(draft: Draft, problem: Problem) -> Layer | None:
    """Write down that a turn-based game with no opponent is self-play."""
    return Layer(Origin.PROBLEM, {"opponent": SELF}) if problem.info.takes_turns else None


def suit_self_play(draft: Draft, problem: Problem) -> Layer | None:
    """Adapt an algorithm's default preset to a game that has no preset of its own."""
    info, has_default = problem.info, draft.preset in (presets.DEFAULT, presets.PLAIN)
    if "game" in draft.kind.accepts or not (has_default and is_self_play(draft.settings.run, info)):
        return None
    values: dict[str, object] = {"num_envs": GAMES}
    if info.takes_turns:
        values["eval_episodes"] = 100
    if draft.parent == "ppo":
        values |= FOR_PPO
    elif "updates_per_step" in settings_of(draft.kind):
        values |= WITH_REPLAY
    return Layer(Origin.PRESET, values | for_convergence(draft.kind, info))


def for_convergence(kind: type[Agent], info: EnvInfo) -> dict[str, object]:
    """Give the settings that bring self-play to rest, whether or not the game hides cards.

    Random moves, and entropy early on, spread play over the positions. Later they would bias the
    equilibrium. The magnet and a long tail of small steps keep the policy from circling it.

    A board is the exception. There the best move seldom depends on a bluff, and a policy that stops
    meeting bad moves forgets how to answer them, so the random moves stay.
    """
    settings: dict[str, object] = {"pool_epsilon": "linear 0.5 0 70%"}
    if info.takes_turns:
        settings |= {"gamma": 0.99, "normalise_observations": False}
    if info.takes_turns and shows_a_board(one_seat(info).observation_space):
        settings |= {"pool_epsilon": 0.5, "pool_share": 0.5}
    if info.takes_turns and "magnet" in settings_of(kind):
        settings |= {
            "magnet": 0.3,
            "entropy_coefficient": "piecewise 0:0.2 60%:0.035 100%:0.02",
            "learning_rate": "piecewise 0:1e-3 50%:2e-4 75%:4e-5 100%:2e-6",
        }
    return settings


def shows_a_board(seen: spaces.Space) -> bool:
    """Return True if an array has rows, columns and a plane for each kind of piece."""
    return any(len(leaf.shape or ()) == 3 for _, leaf in leaves(seen))
