"""An explanation shows what a player goes by, and a small tree that plays as it does.

The tree is fitted by DAgger (Ross et al. 2011): it plays, the player says what it would have done
in the states that the tree came to, and a new tree is fitted to all of them. As in VIPER (Bastani
et al. 2018), the tree that is kept is the one that played best. Unlike there, states are not
weighted by what a mistake in them costs, which only some policies could say.
"""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.analysis import tree
from rollick.analysis.comparison import Comparison
from rollick.analysis.contest import Contest
from rollick.analysis.flat_space import WIDEST, FlatSpace, size_of
from rollick.envs.factory import EnvFactory
from rollick.errors import Refused
from rollick.evaluation.evaluate import EvalOptions, Evaluator, codec_of
from rollick.evaluation.player import Chance, FramePlayer, PlayerTurn
from rollick.evaluation.script import Controller, Script
from rollick.evaluation.watching import Moment
from rollick.policy.policy import contents_of
from rollick.settings import Settings, setting
from rollick.spaces import structure
from rollick.spaces.pointers import apply_pointer

EPISODES, FINAL_EPISODES = 20, 100  # in a round, and to check a size's best tree
STATES = 2048  # kept from a round, and on which inputs are changed
BATCH = 1024  # always, so that a policy is compiled once
TREE = "the tree"
GRID, DOTS, SHOWN_OPTIONS = 12, 300, 4


@dataclass(frozen=True, kw_only=True)
class TreeOptions(Settings):
    leaves: int = setting(32, "The most leaves that the tree may have.", least=2, most=256)
    rounds: int = setting(8, "Trees to fit and play, of each size.", least=1, most=1000)
    tolerance: float = setting(
        0.01, "Stop at a tree that loses at most this share of the return.", least=0, most=1
    )


@dataclass(frozen=True)
class Response:
    """A response is the mean of one part of the action, with one input at each of `values`."""

    action: str
    values: list[float]
    means: dict[str, list[float]]  # for a choice, each option's share; for an amount, under ""
    visited: list[list[float]]  # for an amount, some real pairs of the input and the action


@dataclass(frozen=True)
class Input:
    name: str
    dependence: float  # its share of what shuffling each input in turn does to the action
    responses: list[Response]


@dataclass(frozen=True)
class Explanation:
    """An explanation has `inputs`, most used first, and a tree whose `source` defines `act`."""

    inputs: list[Input]
    source: str
    leaves: int
    comparison: Comparison  # of the tree against the policy, on episodes that chose neither

    def as_dict(self) -> dict[str, Any]:
        """Return plain data, as `rollick explain --json` prints it."""
        own = {"leaves": self.leaves, "source": self.source} | self.comparison.as_dict()
        return {"inputs": list(map(dataclasses.asdict, self.inputs)), "tree": own}

    def __repr__(self) -> str:
        return f"<Explanation: {self.leaves} leaves. {self.comparison.against[0].verdict}>"


@dataclass(frozen=True)
class Candidate:
    source: str
    leaves: int
    ordered: bool

    @property
    def script(self) -> Script:
        """What is measured is the very text that the user is given."""
        module: dict[str, Callable[..., object]] = {}
        exec(self.source, module)
        return Script(module[tree.FUNCTION], TREE)


@dataclass(frozen=True)
class Situations:
    """These are the situations in which a player might be asked to act, with a row for each."""

    inputs: np.ndarray  # [row, input]: the observation, and then any earlier ones, newest first
    masks: np.ndarray | None  # [row, option]

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: slice | np.ndarray) -> "Situations":
        return Situations(self.inputs[rows], None if self.masks is None else self.masks[rows])

    def __add__(self, other: "Situations") -> "Situations":
        masks = [each for each in (self.masks, other.masks) if each is not None]
        inputs = np.vstack([self.inputs, other.inputs])
        return Situations(inputs, np.vstack(masks) if masks else None)

    def with_column(self, column: int, values: np.ndarray | float) -> "Situations":
        inputs = self.inputs.copy()
        inputs[:, column] = values
        return Situations(inputs, self.masks)


class Student:
    """A student fits trees to a teacher, on other episodes than those of the final comparison."""

    def __init__(
        self, teacher: Controller, own: Evaluator, options: EvalOptions, names: Sequence[str] | None
    ) -> None:
        info, self.teacher, self.codec = own.info, teacher, own.codec
        self.inputs, self.actions = FlatSpace(info.observation_space), FlatSpace(info.action_space)
        self.frames, self.repeat = _frames_read_by(teacher), own.env_options.action_repeat
        _check_columns(self.inputs, "observation", self.frames)
        _check_columns(self.actions, "action")
        given = self.inputs.name_places(names)
        self.names = [
            (given.get(place) or _name("observation", place)) + (f" (t-{age})" if age else "")
            for age in range(self.frames)
            for place in self.inputs.places
        ]
        self.options, self.random = options, np.random.default_rng([options.seed, 1])
        self.chance = Chance(self.random, info.action_space)
        self.check_seed = self._seed()
        self.goal, self.visited = self.play(own, teacher, FINAL_EPISODES, self.check_seed)
        self.states, self.taken = self.visited, self.ask(self.visited)
        self.masked = self.visited.masks is not None and not self.visited.masks.all()
        self.first_option = None
        if self.masked:
            if not isinstance(info.action_space, spaces.Discrete):
                raise Refused("Rules can follow the action mask of a single Discrete only.")
            self.first_option = int(info.action_space.start)

    def _seed(self) -> int:
        return int(self.random.integers(2**52))

    def play(
        self, on: Evaluator, player: Controller, episodes: int, seed: int
    ) -> tuple[float, Situations]:
        """Return a player's mean return, and a sample of the situations that it came to."""
        seen, places = collections.defaultdict[int, list[Moment]](list), list[tuple[int, int]]()

        def note(moment: Moment) -> None:
            places.append((moment.episode, len(seen[moment.episode])))
            seen[moment.episode].append(moment)

        options = dataclasses.replace(self.options, episodes=episodes, seed=seed)
        result = on(player, options, on_step=note)
        kept = [places[index] for index in self.random.permutation(len(places))[:STATES]]
        # An episode's first observation stands for those before it, as in a policy's stack.
        by_age = [
            [seen[episode][max(step - age * self.repeat, 0)] for episode, step in kept]
            for age in range(self.frames)
        ]
        inputs = np.hstack([self.inputs.table([x.observation for x in each]) for each in by_age])
        masks = [np.hstack([*x.mask]) != 0 for x in by_age[0] if x.mask is not None]
        return result.mean_return, Situations(inputs, np.array(masks) if masks else None)

    def ask(self, states: Situations) -> np.ndarray:
        """Return what the teacher would do in each of these, as [row, column of the action]."""
        if isinstance(self.teacher, Script):
            masks = [None] * len(states) if states.masks is None else list(states.masks)
            turn = PlayerTurn(
                [False] * len(states), list(map(self.inputs.value, states.inputs)), masks
            )
            return self.actions.table(list(self.teacher.act(None, turn, self.chance)[1]))
        player, layout, parts = FramePlayer(self.teacher, self.codec), self.codec.actions, []
        for start in range(0, len(states), BATCH):
            part, state = states[np.arange(start, start + BATCH) % len(states)], player.start()
            for inputs in reversed(np.hsplit(part.inputs, self.frames)):
                frame = self.codec.observations.encode(self.inputs.value(inputs), (BATCH,))
                if part.masks is not None and layout.takes_mask:
                    frame = frame._replace(mask=layout.encode_mask(part.masks, (BATCH,)))
                turn = PlayerTurn([False] * BATCH, frame=apply_pointer(self.codec, frame))
                state, actions = player.act(state, turn, self.chance)
            parts.append(self.actions.table_of_batch(layout.decode(actions)))
        return np.vstack(parts)[: len(states)]

    def search(self, on: Evaluator, options: TreeOptions) -> Candidate:
        """Double the size until a tree is good enough, or else give the best."""
        checked, size = list[tuple[float, Candidate]](), 1
        enough = self.goal - options.tolerance * abs(self.goal)
        while size < options.leaves and not any(score >= enough for score, _ in checked):
            size, seed, tried = min(2 * size, options.leaves), self._seed(), {}
            for _ in range(options.rounds):
                for candidate in self._candidates(size):
                    if candidate not in tried:
                        tried[candidate], states = self.play(on, candidate.script, EPISODES, seed)
                        self.states += states
                        self.taken = np.vstack([self.taken, self.ask(states)])
            # The later of equals has been corrected more often.
            best = max(reversed(tried), key=tried.__getitem__)
            checked.append((self.play(on, best.script, FINAL_EPISODES, self.check_seed)[0], best))
        return max(checked, key=lambda pair: pair[0])[1]

    def _candidates(self, leaves: int) -> list[Candidate]:
        """A space does not say whether its options are amounts, so both readings are tried."""
        actions, candidates = self.actions, []
        choices = tree.Targets.of(actions, self.taken, False, self.masked).options
        may_be_ordered = not self.masked and any(len(options or ()) > 2 for options in choices)
        for ordered in (False, True)[: 1 + may_be_ordered]:
            targets = tree.Targets.of(actions, self.taken, ordered, self.masked)
            root = tree.fit(self.states.inputs, self.taken, targets, leaves, self.masked)
            source = tree.write_source(
                root, self.inputs, self.names, self.first_option, self.frames
            )
            candidates.append(Candidate(source, tree.count_leaves(root), ordered))
        return candidates


def _frames_read_by(teacher: Controller) -> int:
    if isinstance(teacher, Script):
        return 1
    model = contents_of(teacher).model
    if model.policy_networks.torso.memory is not None:
        raise Refused(
            "This policy remembers its whole episode, so rules over recent observations cannot "
            "describe it. Train one with --frame-stack in place of --memory."
        )
    if model.preprocessor.actuator:
        raise Refused(
            "This policy also sees its own past actions, so rules over observations cannot "
            "describe it. See what it does with: rollick eval RUN --trace steps.csv"
        )
    return model.preprocessor.frames


def _check_columns(columns: FlatSpace, what: str, frames: int = 1) -> None:
    width = sum(map(size_of, columns.leaves.values()))
    if not (columns.is_whole and 0 < frames * width <= WIDEST):
        stacked = f", stacked {frames} times" if frames > 1 else ""
        raise Refused(
            f"Rules are over a fixed set of at most {WIDEST:,} numbers, and the {what} is "
            f"{str(columns.space)[:200]}{stacked}. To see what the policy does, use `rollick play`."
        )


def _name(what: str, place: structure.Path) -> str:
    is_named = place and isinstance(place[0], str)
    return structure.dotted(place if is_named else (what, *place))


def rank_inputs(student: Student, ordered: bool) -> list[Input]:
    """Change one input at a time in the states that the player visited, and ask it again."""
    states = student.visited
    targets = tree.Targets.of(
        student.actions, taken := student.ask(states), ordered, student.masked
    )
    usual = targets.encode(taken)
    spreads = [np.abs(part - part.mean(0)).sum(1).mean() or 1 for part in usual]
    changes = []
    for column, values in enumerate(states.inputs.T):
        shuffled = student.ask(states.with_column(column, student.random.permutation(values)))
        parts = zip(targets.encode(shuffled), usual, spreads, strict=True)
        changes.append(sum(np.abs(new - old).sum(1).mean() / scale for new, old, scale in parts))
    shares = np.divide(changes, sum(changes) or 1)
    return [
        Input(student.names[k], float(shares[k]), _responses(student, states, taken, targets, k))
        for k in np.argsort(-shares, stable=True)
    ]


def _responses(
    student: Student, states: Situations, taken: np.ndarray, targets: tree.Targets, column: int
) -> list[Response]:
    seen, some = states.inputs[:, column], states[: STATES // 4]
    values = np.unique(np.quantile(seen, np.linspace(0.02, 0.98, GRID), method="nearest"))
    answers = [targets.encode(student.ask(some.with_column(column, value))) for value in values]
    responses = []
    for index, options in enumerate(targets.options):
        means = np.array([answer[index].mean(0) for answer in answers]).T
        commonest = sorted(np.argsort(-means.mean(1), stable=True)[:SHOWN_OPTIONS])
        lines = {str(options[k]) if options else "": means[k].tolist() for k in commonest}
        dots = [] if options else np.transpose([seen, taken[:, index]])[:DOTS].tolist()
        name = _name("action", student.actions.places[index])
        responses.append(Response(name, values.tolist(), lines, dots))
    return responses


def explain_player(contest: Contest, factory: EnvFactory, tree_options: TreeOptions) -> Explanation:
    """Explain the contest's one player."""
    ((name, player),) = contest.players.items()
    options, env_options = contest.options, contest.env_options
    with contextlib.ExitStack() as opened:
        own = Evaluator.open(factory, codec_of(player), env_options, options, opened)
        if own.info.is_team or own.info.is_vector:
            raise Refused(
                f"Rules describe one agent in one environment, and {factory.label} has several. "
                "To see what they do, use `rollick eval --out page.html` or `rollick play`."
            )
        student = Student(player, own, options, contest.names)
        for_scripts = Evaluator(own.envs[:1], factory, None, env_options)
        best = student.search(for_scripts, tree_options)
    players: dict[str, Controller] = {TREE: best.script, name + "'" * (name == TREE): player}
    comparison = dataclasses.replace(contest, players=players).run(factory)
    return Explanation(rank_inputs(student, best.ordered), best.source, best.leaves, comparison)
