"""What a player goes by, and a small tree that plays as it does.

The tree is fitted by DAgger (Ross et al. 2011): it plays, the player says what it would have done
in the states that the tree came to, and a new tree is fitted to all of them. As in VIPER (Bastani
et al. 2018), the tree that is kept is the one that played best. Unlike there, states are not
weighted by what a mistake in them costs, which only some policies could say.
"""

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.analysis import tree
from rollick.analysis.comparison import Comparison
from rollick.analysis.contest import Contest
from rollick.analysis.numbers import Columns, States, Teacher
from rollick.analysis.trace import observation_names
from rollick.envs.factory import EnvFactory
from rollick.errors import Refused
from rollick.evaluation.evaluate import EvalOptions, Evaluator, codec_of
from rollick.evaluation.script import Player, Script
from rollick.evaluation.watching import Moment
from rollick.settings import Settings, setting
from rollick.spaces import structure

EPISODES, FINAL_EPISODES = 20, 100  # in a round, and to check a size's best tree
STATES = 2048  # kept from a round, and on which inputs are changed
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
    """The mean of one part of the action, when one input is set to each of `values`."""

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
    """The `inputs`, from most to least used, and a tree, whose `source` defines `act`."""

    inputs: list[Input]
    source: str
    leaves: int
    comparison: Comparison  # of the tree against the policy, on episodes that chose neither

    def as_dict(self) -> dict[str, Any]:
        """Plain data, as `rollick explain --json` prints it."""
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
        module: dict[str, Any] = {}
        exec(self.source, module)
        return Script(module[tree.FUNCTION], TREE)


class Student:
    """Fits trees to a teacher, on episodes that differ from those of the final comparison."""

    def __init__(
        self, player: Player, own: Evaluator, options: EvalOptions, names: Sequence[str] | None
    ) -> None:
        info = own.info
        inputs, actions = Columns(info.observation_space), Columns(info.action_space)
        self.teacher = Teacher(player, inputs, actions, own.codec)
        self.teacher.inputs.check("observation")
        self.teacher.actions.check("action")
        given = observation_names(info.observation_space, names)
        self.names = [given.get(x) or _name("observation", x) for x in self.teacher.inputs.places]
        self.options, self.random = options, np.random.default_rng([options.seed, 1])
        self.check_seed = self._seed()
        self.goal, self.visited = self.play(own, player, FINAL_EPISODES, self.check_seed)
        self.states, self.taken = self.visited, self.teacher(self.visited)
        self.masked = self.visited.masks is not None and not self.visited.masks.all()
        if self.masked and not isinstance(info.action_space, spaces.Discrete):
            raise Refused("Rules can follow the action mask of a single Discrete only.")

    def _seed(self) -> int:
        return int(self.random.integers(2**52))

    def play(self, on: Evaluator, player: Player, episodes: int, seed: int) -> tuple[float, States]:
        moments: list[Moment] = []
        options = dataclasses.replace(self.options, episodes=episodes, seed=seed)
        result = on(player, options, on_step=moments.append)
        kept = self.random.permutation(len(moments))[:STATES]
        return result.mean_return, self.teacher.states([moments[index] for index in kept])

    def search(self, on: Evaluator, options: TreeOptions) -> Candidate:
        """Doubles the size until a tree is good enough, or else gives the best."""
        checked, size = list[tuple[float, Candidate]](), 1
        enough = self.goal - options.tolerance * abs(self.goal)
        while size < options.leaves and not any(score >= enough for score, _ in checked):
            size, seed, tried = min(2 * size, options.leaves), self._seed(), {}
            for _ in range(options.rounds):
                for candidate in self._candidates(size):
                    if candidate not in tried:
                        tried[candidate], states = self.play(on, candidate.script, EPISODES, seed)
                        self.states += states
                        self.taken = np.vstack([self.taken, self.teacher(states)])
            # The later of equals has been corrected more often.
            best = max(reversed(tried), key=tried.__getitem__)
            checked.append((self.play(on, best.script, FINAL_EPISODES, self.check_seed)[0], best))
        return max(checked, key=lambda pair: pair[0])[1]

    def _candidates(self, leaves: int) -> list[Candidate]:
        """A space does not say whether its options are amounts, so both readings are tried."""
        actions, candidates = self.teacher.actions, []
        choices = tree.Targets.of(actions, self.taken, False, self.masked).options
        may_be_ordered = not self.masked and any(len(options or ()) > 2 for options in choices)
        start = int(actions.owners[0].start) if self.masked else None
        for ordered in (False, True)[: 1 + may_be_ordered]:
            targets = tree.Targets.of(actions, self.taken, ordered, self.masked)
            root = tree.fit(self.states.inputs, self.taken, targets, leaves, self.masked)
            source = tree.source_of(root, self.teacher.inputs, self.names, start)
            candidates.append(Candidate(source, tree.leaves_of(root), ordered))
        return candidates


def _name(what: str, place: structure.Path) -> str:
    is_named = place and isinstance(place[0], str)
    return structure.dotted(place if is_named else (what, *place))


def inputs_of(student: Student, ordered: bool) -> list[Input]:
    """Changes one input at a time in the states that the player visited, and asks it again."""
    teacher, states = student.teacher, student.visited
    targets = tree.Targets.of(teacher.actions, taken := teacher(states), ordered, student.masked)
    usual = targets.encode(taken)
    spreads = [np.abs(part - part.mean(0)).sum(1).mean() or 1 for part in usual]
    changes = []
    for column, values in enumerate(states.inputs.T):
        shuffled = teacher(states.changing(column, student.random.permutation(values)))
        parts = zip(targets.encode(shuffled), usual, spreads, strict=True)
        changes.append(sum(np.abs(new - old).sum(1).mean() / scale for new, old, scale in parts))
    shares = np.divide(changes, sum(changes) or 1)
    return [
        Input(student.names[k], float(shares[k]), _responses(teacher, states, taken, targets, k))
        for k in np.argsort(-shares, stable=True)
    ]


def _responses(
    teacher: Teacher, states: States, taken: np.ndarray, targets: tree.Targets, column: int
) -> list[Response]:
    seen, some = states.inputs[:, column], states[: STATES // 4]
    values = np.unique(np.quantile(seen, np.linspace(0.02, 0.98, GRID), method="nearest"))
    answers = [targets.encode(teacher(some.changing(column, value))) for value in values]
    responses = []
    for index, options in enumerate(targets.options):
        means = np.array([answer[index].mean(0) for answer in answers]).T
        commonest = sorted(np.argsort(-means.mean(1), stable=True)[:SHOWN_OPTIONS])
        lines = {str(options[k]) if options else "": means[k].tolist() for k in commonest}
        dots = [] if options else np.transpose([seen, taken[:, index]])[:DOTS].tolist()
        name = _name("action", teacher.actions.places[index])
        responses.append(Response(name, values.tolist(), lines, dots))
    return responses


def explanation_of(contest: Contest, factory: EnvFactory, tree_options: TreeOptions) -> Explanation:
    """Of the contest's one player."""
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
    players: dict[str, Player] = {TREE: best.script, name + "'" * (name == TREE): player}
    comparison = dataclasses.replace(contest, players=players).run(factory)
    return Explanation(inputs_of(student, best.ordered), best.source, best.leaves, comparison)
