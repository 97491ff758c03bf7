"""One game in progress, and the players who sit at it."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import numpy as np
from gymnasium import spaces

from rollick.agents.common.search import Lookahead
from rollick.core import MASK, STATUS
from rollick.envs.info import info_of
from rollick.errors import Refused, RunFailed
from rollick.evaluation.script import Player, Script, sample
from rollick.maths.keys import key_from
from rollick.policy.model import Model
from rollick.policy.policy import Policy, contents_of
from rollick.policy.team import TeamPolicy
from rollick.settings import Settings, setting
from rollick.spaces.games import one_seat

LONGEST_GAME = 10_000  # steps, after which a game with no limit of its own is judged as it stands


@dataclass(frozen=True, kw_only=True)
class PlayOptions(Settings):
    seed: int = setting(0, "Fixes the deals and any random moves.", least=0, below=2**53)
    stochastic: bool = setting(False, "Policies sample their moves, as poker needs.")
    simulations: int = setting(
        200, "Positions that alphazero searches for a move; 0 for none.", least=0, most=10**5
    )


class Seat(Protocol):
    def reset(self) -> None:
        """A new game begins."""

    def __call__(self, table: "Table", agent: Any) -> Any:
        """A legal move for this agent."""


class Table:
    """Over a team's environment, whose members move in turns or all at once."""

    def __init__(self, env: Any, label: str) -> None:
        info = info_of(env)
        if not info.is_team:
            raise Refused(
                f"{label} has one agent, so it has no seat for an opponent. Give a game of several "
                "players, or compare scores with `rollick eval --against`."
            )
        self.env, self.label, self.seat = env, label, one_seat(info, label)
        self.agents: list[Any] = list(env.possible_agents)
        self.space = copy.deepcopy(self.seat.action_space)
        self.random = np.random.default_rng()

    def reset(self, seed: int | None = None) -> None:
        if seed is not None:
            # Apart from the game's own stream, which would otherwise give away its deal.
            self.random = np.random.default_rng([seed, 2])
            self.space.seed(int(self.random.integers(2**31)))
        self.observations, self.info = self.env.reset(seed=seed)
        self.returns, self.steps, self.is_over = np.zeros(len(self.agents)), 0, False

    def step(self, moves: Mapping[Any, Any]) -> None:
        self.observations, rewards, terminated, truncated, self.info = self.env.step(moves)
        self.returns += [float(np.squeeze(rewards.get(agent, 0))) for agent in self.agents]
        if not np.isfinite(self.returns).all():
            raise RunFailed(f"{self.label} gave the rewards {rewards}, which are not all finite.")
        self.steps += 1
        is_endless = self.steps >= LONGEST_GAME and not self.seat.time_limit
        self.is_over = bool(terminated or truncated or is_endless)

    def play(self, seats: Mapping[Any, Seat]) -> dict[Any, Any]:
        """One step, and the moves that made it."""
        moves = {agent: seats[agent](self, agent) for agent in self.env.playing}
        self.step(moves)
        return moves

    def play_at_random(self, steps: int) -> None:
        while self.steps < steps and not self.is_over:
            self.step({x: sample(self.space, self.mask(x)) for x in self.env.playing})

    def mask(self, agent: Any) -> Any:
        return self.info[MASK].get(agent)

    def status(self, agent: Any) -> int:
        return self.info[STATUS][self.agents.index(agent)]

    def legal_moves(self, agent: Any) -> list[int] | None:
        """If a move is one number."""
        space, mask = self.space, self.mask(agent)
        if not isinstance(space, spaces.Discrete):
            return None
        return (space.start + np.flatnonzero(np.ones(space.n) if mask is None else mask)).tolist()

    def margin(self, side: list[Any]) -> float:
        """By how much these agents' mean return is above that of the others."""
        ours = np.array([agent in side for agent in self.agents])
        mine, theirs = self.returns[ours].mean(), self.returns[~ours].mean()
        return 0.0 if np.isclose(mine, theirs, rtol=1e-6, atol=0) else float(mine - theirs)

    def seats_for(self, player: Player, stochastic: bool) -> dict[Any, Seat]:
        """The player as it would sit in each seat, with a memory for each."""
        if isinstance(player, Script):
            return {agent: ScriptSeat(player) for agent in self.agents}
        is_team = isinstance(player, TeamPolicy)
        own = {x: player.member(x) if is_team else copy.copy(player) for x in self.agents}  # type: ignore[attr-defined]
        codec, seat = contents_of(own[self.agents[0]]).codec, self.seat
        if not (
            codec.observations.fits(seat.observation_space)
            and codec.actions.fits(seat.action_space)
        ):
            raise Refused(
                f"A policy trained on {player.about.get('env')} reads {codec.observations} and "
                f"gives {codec.actions} actions, but a player of {self.label} has the spaces "
                f"{seat.observation_space} and {seat.action_space}. Give one of this game's."
            )
        return {agent: PolicySeat(policy, stochastic) for agent, policy in own.items()}

    def strongest(self, player: Player, options: PlayOptions) -> dict[Any, Seat]:
        """The same, with a search if the policy learned with one and the game allows it."""
        seats = self.seats_for(player, options.stochastic)
        if not (
            isinstance(player, Policy) and player.about.get("searches") and options.simulations
        ):
            return seats
        if reason := self.seat.why_unsearchable():
            raise Refused(
                f"{self.label} cannot be searched: {reason}. Play the network alone, with "
                "--simulations 0."
            )
        return dict.fromkeys(seats, SearchSeat(player, self.env.unwrapped.game.rules, options))


class SearchSeat:
    def __init__(self, policy: Policy, rules: Any, options: PlayOptions) -> None:
        contents = contents_of(policy)
        layout = contents.codec.observations

        def move(model: Model, position: Any, words: Any) -> Any:
            positions = jax.tree.map(lambda x: x[None], position)
            ahead = Lookahead(rules, positions, layout, model.preprocessor, model.reward_scale)
            noise, key = float(options.stochastic), key_from(words)
            return ahead.search(model.policy_networks, options.simulations, noise, key).move[0]

        self.move = contents.compiled(move)

    def reset(self) -> None:
        pass

    def __call__(self, table: Table, agent: Any) -> Any:
        words = table.random.integers(2**32, size=2, dtype=np.uint32)
        return int(self.move(table.env.unwrapped.dealt.position, words))


class PolicySeat:
    def __init__(self, policy: Policy, stochastic: bool) -> None:
        self.policy, self.stochastic, self.reset = policy, stochastic, policy.reset

    def __call__(self, table: Table, agent: Any) -> Any:
        seed = int(table.random.integers(2**63)) if self.stochastic else None
        return self.policy(table.observations[agent], mask=table.mask(agent), seed=seed)


class ScriptSeat:
    def __init__(self, script: Script) -> None:
        # One that can be reset remembers its game, so each seat needs its own.
        self.script = copy.deepcopy(script) if hasattr(script.function, "reset") else script
        self.reset = self.script.reset

    def __call__(self, table: Table, agent: Any) -> Any:
        move = self.script(table.observations[agent], table.mask(agent), table.space)
        if (legal := table.legal_moves(agent)) and move not in legal:
            raise Refused(
                f"The script {self.script.name} chose {move} for {agent}, which is not legal "
                f"there. It must return one of {str(legal)[:200]}."
            )
        return move
