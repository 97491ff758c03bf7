"""A table holds one game in progress, and the players who sit at it."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, PyTree

from rollick.agents.common.search import Lookahead
from rollick.core import MASK, STATUS
from rollick.envs.adapters.pettingzoo import AsOne
from rollick.envs.info import info_of
from rollick.errors import Refused, RunFailed
from rollick.evaluation.player import Chance, Moves, Player, PlayerState, PlayerTurn, PolicyPlayer
from rollick.evaluation.script import Controller, Script, sample
from rollick.maths.keys import key_from
from rollick.policy.model import Model
from rollick.policy.policy import Policy, contents_of
from rollick.policy.team import TeamPolicy
from rollick.settings import Settings, setting
from rollick.spaces.games import one_seat
from rollick.spaces.teams import Name

LONGEST_GAME = 10_000  # steps, after which a game with no limit of its own is judged as it stands
Seats = Mapping[Name, Player]


@dataclass(frozen=True, kw_only=True)
class PlayOptions(Settings):
    seed: int = setting(0, "Fixes the deals and any random moves.", least=0, below=2**53)
    stochastic: bool = setting(False, "Policies sample their moves, as poker needs.")
    simulations: int = setting(
        200, "Positions that alphazero searches for a move; 0 for none.", least=0, most=10**5
    )


class Table:
    """A table runs a team's environment, whose members move in turns or all at once."""

    def __init__(self, env: AsOne, label: str) -> None:
        info = info_of(env)
        if not info.is_team:
            raise Refused(
                f"{label} has one agent, so it has no seat for an opponent. Give a game of several "
                "players, or compare scores with `rollick eval --against`."
            )
        self.env, self.label, self.seat = env, label, one_seat(info, label)
        self.agents: list[Name] = list(env.possible_agents)
        self.chance = Chance(np.random.default_rng(), self.seat.action_space)

    def reset(self, seed: int | None = None) -> None:
        if seed is not None:
            # Apart from the game's own stream, which would otherwise give away its deal.
            self.chance.random = np.random.default_rng([seed, 2])
            self.chance.seed_space()
        self.observations, self.info = self.env.reset(seed=seed)
        self.returns, self.steps, self.is_over = np.zeros(len(self.agents)), 0, False

    def step(self, moves: Mapping[Name, object]) -> None:
        self.observations, rewards, terminated, truncated, self.info = self.env.step(moves)
        self.returns += [float(np.squeeze(rewards.get(agent, 0))) for agent in self.agents]
        if not np.isfinite(self.returns).all():
            raise RunFailed(f"{self.label} gave the rewards {rewards}, which are not all finite.")
        self.steps += 1
        is_endless = self.steps >= LONGEST_GAME and not self.seat.time_limit
        self.is_over = bool(terminated or truncated or is_endless)

    def seat_players(self, seats: Seats) -> None:
        """Give each agent's moves to a player, for the rest of this game."""
        self.seats, self.states = seats, {agent: player.start() for agent, player in seats.items()}

    def ask(self, agent: Name) -> object:
        """Return the move of the player in this agent's seat."""
        player = self.seats[agent]
        turn = PlayerTurn([False], [self.observations[agent]], [self.mask(agent)])
        self.states[agent], (move,) = player.act(self.states[agent], turn, self.chance)
        if isinstance(player, Script) and (legal := self.legal_moves(agent)) and move not in legal:
            raise Refused(
                f"The script {player.name} chose {move} for {agent}, which is not legal "
                f"there. It must return one of {str(legal)[:200]}."
            )
        return move

    def play(self) -> dict[Name, object]:
        """Take one step, and return the moves that made it."""
        moves = {agent: self.ask(agent) for agent in self.env.playing}
        self.step(moves)
        return moves

    def play_at_random(self, steps: int) -> None:
        while self.steps < steps and not self.is_over:
            self.step({x: sample(self.chance.space, self.mask(x)) for x in self.env.playing})

    def mask(self, agent: Name) -> np.ndarray | None:
        return self.info[MASK].get(agent)

    def status(self, agent: Name) -> int:
        return self.info[STATUS][self.agents.index(agent)]

    def legal_moves(self, agent: Name) -> list[int] | None:
        """List the legal moves, if a move is one number."""
        space, mask = self.seat.action_space, self.mask(agent)
        if not isinstance(space, spaces.Discrete):
            return None
        return (space.start + np.flatnonzero(np.ones(space.n) if mask is None else mask)).tolist()

    def margin(self, side: list[Name]) -> float:
        """Return by how much these agents' mean return is above that of the others."""
        ours = np.array([agent in side for agent in self.agents])
        mine, theirs = self.returns[ours].mean(), self.returns[~ours].mean()
        return 0.0 if np.isclose(mine, theirs, rtol=1e-6, atol=0) else float(mine - theirs)

    def players_for(self, controller: Controller, stochastic: bool) -> Seats:
        """Return the player that a policy or a script is in each seat."""
        if isinstance(controller, Script):
            return {agent: controller.for_one_seat() for agent in self.agents}
        own = {
            agent: controller.member(agent) if isinstance(controller, TeamPolicy) else controller
            for agent in self.agents
        }
        codec, seat = contents_of(own[self.agents[0]]).codec, self.seat
        if not (
            codec.observations.fits(seat.observation_space)
            and codec.actions.fits(seat.action_space)
        ):
            raise Refused(
                f"A policy trained on {controller.about.get('env')} reads {codec.observations} and "
                f"gives {codec.actions} actions, but a player of {self.label} has the spaces "
                f"{seat.observation_space} and {seat.action_space}. Give one of this game's."
            )
        return {agent: PolicyPlayer(policy, stochastic) for agent, policy in own.items()}

    def strongest_players_for(self, controller: Controller, options: PlayOptions) -> Seats:
        """Return the same, but with a search if the policy learned with one."""
        seats = self.players_for(controller, options.stochastic)
        if isinstance(controller, Script) or not (
            controller.about.get("searches") and options.simulations
        ):
            return seats
        if reason := self.seat.why_unsearchable():
            raise Refused(
                f"{self.label} cannot be searched: {reason}. Play the network alone, with "
                "--simulations 0."
            )
        return dict.fromkeys(seats, SearchPlayer(controller, self.env, options))


class SearchPlayer(Player):
    """This player looks ahead from the game's own position, with a policy to guide it."""

    def __init__(self, policy: Policy, env: AsOne, options: PlayOptions) -> None:
        contents, self.env = contents_of(policy), env
        layout, rules = contents.codec.observations, env.unwrapped.game.rules

        def search(model: Model, position: PyTree, words: Array) -> Array:
            positions = jax.tree.map(lambda x: x[None], position)
            ahead = Lookahead(rules, positions, layout, model.preprocessor, model.reward_scale)
            noise, key = float(options.stochastic), key_from(words)
            return ahead.search(model.policy_networks, options.simulations, noise, key).move[0]

        self.search = contents.compiled(search)

    def act(
        self, state: PlayerState, turn: PlayerTurn, chance: Chance
    ) -> tuple[PlayerState, Moves]:
        return None, [int(self.search(self.env.unwrapped.dealt.position, chance.draw_words()))]
