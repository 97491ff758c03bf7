"""A PettingZoo AEC game, stepped as a team of which one member plays at a time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from rollick.core import STATUS, WAITING
from rollick.envs.adapters.aec import WithAllRewards, find_sign_of_turns
from rollick.envs.adapters.pettingzoo import AsOne, as_parallel, with_named_agents
from rollick.envs.protocols import AgentId, ByAgent, Info, ResetAnswer, StepAnswer
from rollick.errors import RunFailed

if TYPE_CHECKING:
    from pettingzoo import AECEnv, ParallelEnv

# Their marks and rewards are tested by PettingZoo's own tests, and some are slow to play.
TRUSTED = "pettingzoo.", "mpe2.", "magent2.", "rollick."


def as_one(
    env: AECEnv | ParallelEnv, label: str, signs: dict[type, str | None] | None = None
) -> AsOne:
    """Wrap either of PettingZoo's kinds of environment as one that steps as Gymnasium's do.

    `signs` remembers, for other environments, whether a game marked as parallel really takes turns.
    Without it the mark is believed, and no move is made to find out.
    """
    game = getattr(with_named_agents(env, label), "aec_env", env)
    if not hasattr(game, "agent_iter"):
        return AsOne(env)
    if not getattr(env, "metadata", {}).get("is_parallelizable"):
        return TurnBased(game)
    kind = type(getattr(game, "unwrapped", game))
    if kind.__module__.startswith(TRUSTED):
        return AsOne(as_parallel(env))
    if signs is not None and kind not in signs:
        signs[kind] = find_sign_of_turns(game)
    if signs and signs[kind]:
        return TurnBased(game, signs[kind])
    return AsOne(as_parallel(WithAllRewards(env)) if env is game else env)


class TurnBased(AsOne):
    """A step is one move. It shows the next mover's observation, and gives everyone's reward."""

    takes_turns = True

    def __init__(self, game: AECEnv, sign_of_turns: str | None = None) -> None:
        """`sign_of_turns` is why a game that is marked as parallel is not played so."""
        super().__init__(game)
        self.sign_of_turns, self.channels = sign_of_turns, WithAllRewards(game)

    def reset(self, *, seed: int | None = None, options: object = None) -> ResetAnswer:
        self.ported.reset(seed=seed)
        self.channels.start_episode()
        observations, _, info = self._next_turn()
        if not self.playing:
            raise RunFailed("The game is over as soon as it is reset. Give a player a first move.")
        return observations, info

    def step(self, action: Mapping[AgentId, object]) -> StepAnswer:
        self.channels.step(action[self.playing[0]])
        rewards = self.channels.rewards
        self._check_declared(rewards)
        observations, is_cut, info = self._next_turn()
        over = not self.playing
        return observations, rewards, over and not is_cut, over and is_cut, info

    def _next_turn(self) -> tuple[ByAgent[object], bool, Info]:
        """Give the next turn's observations, whether a time limit removed anyone, and info."""
        game, observations, infos = self.parallel, dict[AgentId, object](), dict[AgentId, Info]()
        # A player that has left takes one more turn, with no move.
        for _ in range(len(self.possible_agents) + 1):
            terminated, truncated, infos = game.terminations, game.truncations, infos | game.infos
            left = [x for x in self._check_declared(game.agents) if not terminated.get(x)]
            observations |= {x: game.observe(x) for x in left if truncated.get(x)}
            left = [x for x in left if not truncated.get(x)]
            self.playing = [game.agent_selection] if left else []
            if not left or self.playing[0] in left:
                break
            game.step(None)
        else:
            raise RunFailed(
                f"It stays the turn of {self.playing[0]!r}, which has left the game. When step is "
                "given None, call self._was_dead_step(None)."
            )
        cut = list(observations)
        observations |= {x: game.observe(x) for x in self.playing}
        info = self._info(observations, infos, cut)
        info[STATUS][[x in left and x not in self.playing for x in self.possible_agents]] = WAITING
        return observations, bool(cut), info
