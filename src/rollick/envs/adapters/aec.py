"""What a PettingZoo AEC environment does, where that may differ from what it declares."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from gymnasium import spaces

from rollick.core import MASK
from rollick.envs.adapters.conventions import Ported
from rollick.envs.adapters.gym import convert_space
from rollick.envs.protocols import AgentId, ByAgent
from rollick.envs.proxy import Proxy

if TYPE_CHECKING:
    from pettingzoo import AECEnv

TRIAL_CYCLES = 100
Totals = ByAgent[float]


class WithAllRewards(Proxy):
    """An AEC environment whose `rewards` include those that it gives only through `last()`.

    PettingZoo has two channels: `rewards` is for the latest move, and `_cumulative_rewards`, which
    `last()` reports, is for the time since an agent's own move. Many games fill only one of them.
    """

    hidden: Totals | None  # the latest move's rewards, if they were only in the cumulative ones
    uses_rewards: bool
    clears: bool  # whether a mover's cumulative reward starts again from 0
    has_hidden: bool
    paid: Totals  # in this episode, as rollick reads them
    reported: Totals  # and as the cumulative rewards have grown

    def __init__(self, game: AECEnv) -> None:
        found = {"uses_rewards": False, "clears": True, "has_hidden": False}
        super().__init__(game, hidden=None, paid={}, reported={}, **found)

    @property
    def rewards(self) -> Mapping[AgentId, object]:
        given = getattr(self.inner, "rewards", {})
        return {**dict.fromkeys(self.inner.agents, 0), **given, **(self.hidden or {})}

    def start_episode(self) -> None:
        self.hidden, self.paid, self.reported = None, {}, {}

    def reset(self, *arguments: object, **options: object) -> object:
        self.start_episode()
        return self.inner.reset(*arguments, **options)

    def step(self, action: object) -> None:
        mover, before = self.inner.agent_selection, self._totals("_cumulative_rewards")
        self.inner.step(action)
        self.hidden = None
        if action is None:
            return
        rewards, after = self._totals("rewards"), self._totals("_cumulative_rewards")
        if any(rewards.values()):
            self.uses_rewards = True
            if carried := before.get(mover):
                self.clears = not _is_close(after.get(mover, 0), carried + rewards.get(mover, 0))
        elif not any(after.values()):
            return
        gains = self._gains(mover, before, after, bool(rewards.get(mover)))
        # A gain that `rewards` has announced before is only being added up late.
        is_square = all(_is_close(x, self.reported.get(k, 0)) for k, x in self.paid.items())
        if is_square and not any(rewards.values()) and any(gains.values()):
            self.hidden, self.has_hidden, rewards = gains, True, gains
        for totals, more in ((self.paid, rewards), (self.reported, gains)):
            totals.update({agent: totals.get(agent, 0) + x for agent, x in more.items()})

    def _gains(self, mover: AgentId, before: Totals, after: Totals, is_paid: bool) -> Totals:
        """Work out what a move has added to each cumulative reward. One that is 0 was cleared."""
        gains = {agent: x - before.get(agent, 0) for agent, x in after.items() if x}
        is_unchanged = not (is_paid or gains.get(mover))
        is_kept = self.uses_rewards and (is_unchanged or not self.clears)
        if mover in gains and not is_kept:
            gains[mover] = after[mover]
        return gains

    def find_disagreement(self) -> str | None:
        """Describe how the channels differ over the episode just played, if both were used."""
        if any(self.reported.values()):
            for agent in self.inner.possible_agents:
                paid, reported = self.paid.get(agent, 0), self.reported.get(agent, 0)
                if not _is_close(paid, reported):
                    return f"{agent} was paid {paid:g} by rewards, and {reported:g} by last()"
        return None

    def _totals(self, channel: str) -> Totals:
        """A reward that is not one number counts as 0 here, and is reported where it is read."""
        given = getattr(self.inner, channel, {}).items()
        return {agent: x if type(x) in (int, float) else _number(x) for agent, x in given}


def _is_close(first: float, second: float) -> bool:
    """Compare with room for the rounding of float32."""
    return math.isclose(first, second, rel_tol=1e-5, abs_tol=1e-6)


def _number(reward: object) -> float:
    array = np.asarray(reward)
    return float(array.item()) if array.size == 1 and array.dtype.kind in "fiub" else 0.0


def find_sign_of_turns(game: AECEnv) -> str | None:
    """Play a game that says `is_parallelizable`, for a sign that its agents cannot move at once."""
    ported = Ported(game, None)
    choices = {x: copy.deepcopy(convert_space(game.action_space(x))) for x in game.possible_agents}
    for index, space in enumerate(choices.values()):
        space.seed(index)
    try:
        ported.reset(seed=0)
        for _ in range(TRIAL_CYCLES):
            if sign := _play_cycle(game, choices):
                return sign
            for _ in list(game.agents):
                if _has_left(game, game.agent_selection):
                    game.step(None)
            if not game.agents:
                ported.reset()
    except Exception:
        # A random move may have been illegal. A real fault comes again, where it is reported.
        return None
    return None


def _play_cycle(game: AECEnv, choices: ByAgent[spaces.Space]) -> str | None:
    masks = {agent: _mask_of(game, agent) for agent in game.agents}
    for agent, earlier in masks.items():
        if _has_left(game, agent):
            return f"the game ended for {agent} before its move in that cycle"
        if game.agent_selection != agent:
            return f"{game.agent_selection} had the turn when {agent} was due"
        mask, space = _mask_of(game, agent), choices[agent]
        if _has_narrowed_or_opened(earlier, mask):
            return f"the legal moves of {agent} depend on the moves just before its own"
        is_masked = mask is not None and isinstance(space, spaces.Discrete)
        game.step(space.sample(mask) if is_masked else space.sample())
    return None


def _has_narrowed_or_opened(earlier: np.ndarray | None, mask: np.ndarray | None) -> bool:
    """Return True if a move chosen by the earlier mask might be illegal, or it allowed none."""
    if earlier is None or mask is None:
        return False
    return bool((earlier > mask).any() or (mask.any() and not earlier.any()))


def _has_left(game: AECEnv, agent: AgentId) -> bool:
    return bool(game.terminations.get(agent) or game.truncations.get(agent))


def _mask_of(game: AECEnv, agent: AgentId) -> np.ndarray | None:
    seen = game.observe(agent)
    holder = seen if isinstance(seen, Mapping) and MASK in seen else game.infos.get(agent) or {}
    mask = holder.get(MASK)
    return None if mask is None else (np.hstack(mask) != 0).astype(np.int8)
