"""Several players play the same episodes, or take turns where a seed does not fix those."""

import contextlib
import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import gymnasium
import numpy as np

from rollick.analysis.comparison import Comparison, difference_of
from rollick.analysis.flat_space import FlatSpace
from rollick.analysis.trace import Row, Tracer, argument_to_show
from rollick.config import secrets
from rollick.envs.factory import EnvFactory
from rollick.envs.options import EnvOptions
from rollick.errors import Refused
from rollick.evaluation.evaluate import EvalOptions, Evaluation, Evaluator, codec_of
from rollick.evaluation.evidence import Transcript, environment_differs
from rollick.evaluation.script import Controller, Script
from rollick.policy.policy import contents_of

CHECKED_STEPS = 8  # that are played twice, to see whether a seed fixes an episode


@dataclass
class Contest:
    """A contest plays named players, of which the first is judged, and keeps their trace."""

    players: dict[str, Controller]
    options: EvalOptions
    env_options: EnvOptions  # the first player's
    names: Sequence[str] | None = None  # of the observation's numbers
    traced: Literal["none", "first", "all"] = "none"  # of each evaluation's episodes
    show_env_args: bool = False  # whether the trace may hold the environment's text
    rows: list[Row] = field(default_factory=list)

    def run(self, factory: EnvFactory, variations: Sequence[dict[str, object]] = ()) -> Comparison:
        if len(self.players) > 1 and self.options.episodes < 2:
            raise Refused("One episode cannot show a difference. Give --episodes 2 or more.")
        if any(codec and codec.is_team for codec in map(codec_of, self.players.values())):
            factory = factory.as_team()
        changed = [{**factory.arguments, **variation} for variation in variations]
        if changed and factory.is_instance:
            raise Refused("An environment that is already made cannot be varied. Give its class.")
        others = [dataclasses.replace(factory, arguments=arguments) for arguments in changed]
        if others or len(self.players) > 1:
            self._try_all([factory, *others])
        varied = {k: [x[k] for x in variations if k in x] for own in variations for k in own}
        usual = {k: argument_to_show(factory.arguments.get(k), x) for k, x in varied.items()}
        whole = self._compare(factory, usual)
        parts = [
            dataclasses.replace(self._compare(other, usual | variation), varied=variation)
            for other, variation in zip(others, variations, strict=True)
        ]
        return dataclasses.replace(whole, variations=parts)

    def _try_all(self, factories: Sequence[EnvFactory]) -> None:
        """Refuse now what would be refused, and not after the others have played."""
        for factory in factories:
            for player in self.players.values():
                with contextlib.ExitStack() as opened:
                    self._open(player, factory, 1, opened)

    def _env_options(self, player: Controller) -> EnvOptions:
        # All are scored alike. A script acts as often as the first player, on its own observation.
        own: dict[str, Any] = (
            {"pixels": False}
            if isinstance(player, Script)
            else contents_of(player).options.values()
        )
        own |= {"team_score": self.env_options.team_score, "limit": self.env_options.limit}
        env_options = dataclasses.replace(self.env_options, **own)
        is_limited = self.options.max_steps or env_options.max_episode_steps
        if is_limited and env_options.action_repeat != self.env_options.action_repeat:
            raise Refused(
                "These policies repeat their actions for different numbers of frames, so one limit "
                "on steps would give them different episodes. Give the limit to the environment."
            )
        return env_options

    def _open(
        self, player: Controller, factory: EnvFactory, episodes: int, stack: contextlib.ExitStack
    ) -> Evaluator:
        options = dataclasses.replace(self.options, episodes=episodes)
        env_options = self._env_options(player)
        evaluator = Evaluator.open(factory, codec_of(player), env_options, options, stack)
        if self.traced == "all" and evaluator.info.is_vector:
            raise Refused(
                f"A trace follows one environment at a time, and {factory.label} is a vector of "
                "them. Give the single environment."
            )
        return evaluator

    def _compare(self, factory: EnvFactory, arguments: dict[str, object]) -> Comparison:
        shown = secrets.sendable(arguments, self.show_env_args)
        labels = {f"env.{name}": value for name, value in shown.items()}
        earlier_rows, results = len(self.rows), self._play_paired(factory, labels)
        paired = results is not None
        if results is None:
            del self.rows[earlier_rows:]
            results = self._play_in_turns(factory, labels)
        (name, own), *rivals = results.items()
        return Comparison(name, own, [difference_of(name, own, *rival, paired) for rival in rivals])

    def _play_paired(self, factory: EnvFactory, labels: Row) -> dict[str, Evaluation] | None:
        """Let each play all its episodes. Return None if those are seen not to be the same ones."""
        is_checked = len(self.players) > 1 and not factory.is_harmless
        if is_checked:
            openings = [self._first_episode(factory, CHECKED_STEPS) for _ in range(2)]
            if environment_differs(*openings):
                return None
        results = {}
        for name, player in self.players.items():
            with contextlib.ExitStack() as opened:
                evaluator = self._open(player, factory, self.options.episodes, opened)
                results[name] = self._play(name, evaluator, self.options, labels)
        if is_checked:
            before = next(iter(results.values())).transcripts[0]
            after = self._first_episode(factory, self.options.max_steps)
            if environment_differs(before, after) or _starts_fall_apart(results.values()):
                return None
        return results

    def _first_episode(self, factory: EnvFactory, max_steps: int | None) -> Transcript:
        """Play the first player's first episode, on an environment that is opened anew."""
        player = next(iter(self.players.values()))
        options = dataclasses.replace(self.options, episodes=1, max_steps=max_steps)
        with contextlib.ExitStack() as opened:
            return self._open(player, factory, 1, opened)(player, options).transcripts[0]

    def _play_in_turns(self, factory: EnvFactory, labels: Row) -> dict[str, Evaluation]:
        """Play an episode each, round after round, so that no drift favours any of them.

        Each random order is followed by its reverse, which cancels a steady drift exactly.
        """
        random, order = np.random.default_rng(self.options.seed), list(self.players)
        parts: dict[str, list[Evaluation]] = {name: [] for name in order}
        with contextlib.ExitStack() as opened:
            evaluators = self._open_shared(factory, opened)
            for number in range(self.options.episodes):
                if number % 2:
                    order.reverse()
                else:
                    random.shuffle(order)
                seed = int(random.integers(2**31))
                options = dataclasses.replace(self.options, episodes=1, seed=seed)
                for name in order:
                    parts[name].append(self._play(name, evaluators[name], options, labels, number))
        return {name: Evaluation.concatenate(own) for name, own in parts.items()}

    def _open_shared(
        self, factory: EnvFactory, opened: contextlib.ExitStack
    ) -> dict[str, Evaluator]:
        """Put every player on one instance, or on a second if only some of them see its pixels."""
        instances: dict[bool, list[gymnasium.Env]] = {}
        evaluators = {}
        for name, player in self.players.items():
            options = self._env_options(player)
            if envs := instances.get(options.pixels):
                opponent = self.options.opponent
                evaluators[name] = Evaluator(envs, factory, codec_of(player), options, opponent)
            else:
                evaluators[name] = self._open(player, factory, 1, opened)
                instances[options.pixels] = evaluators[name].envs
        return evaluators

    def _play(
        self, name: str, evaluator: Evaluator, options: EvalOptions, labels: Row, played: int = 0
    ) -> Evaluation:
        """`played` counts this player's earlier episodes, since a page shows only its first."""
        player = self.players[name]
        is_traced = self.traced == "all" or (self.traced == "first" and not played)
        if not is_traced or evaluator.info.is_vector:
            return evaluator(player, options)
        names = FlatSpace(evaluator.info.observation_space).name_places(self.names)
        tracer = Tracer(names, options.episodes if self.traced == "all" else 1)
        result = evaluator(player, options, on_step=tracer)
        if not self.rows:
            tracer.warn_of_omissions()
        first = self.rows[-1]["episode"] + 1 if self.rows else 0
        self.rows += tracer.rows(options.seed, first, {"player": name, **labels})
        return result


def _starts_fall_apart(results: Iterable[Evaluation]) -> bool:
    """Return True if players that began their first episode alike began a later one differently.

    Those that differ from the first one on read the observation in different ways.
    """
    starts: dict[int, list[int]] = {}
    for result in results:
        own = [transcript[0] for transcript in result.transcripts]
        if starts.setdefault(own[0], own) != own:
            return True
    return False
