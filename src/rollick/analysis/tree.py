"""This module fits a small decision tree to a player, and writes its rules as Python."""

import builtins
import keyword
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from rollick.analysis.flat_space import FlatSpace, size_of

FUNCTION = "act"
OWN_NAMES = FUNCTION, "observation", "mask", "np", "first_legal", "recent"
MOST_OPTIONS = 256  # options of one choice, past which they are only read as amounts
FIRST_LEGAL = """

def first_legal(preferred, mask):
    if mask is None:
        return preferred[0]
    legal = [option for option, flag in enumerate(mask, {start}) if flag]
    return next((option for option in preferred if option in legal), legal[0])
"""
RECENT = f"""

recent = []  # observations, newest first
{FUNCTION}.reset = recent.clear  # call this as each episode starts
"""


@dataclass(frozen=True)
class Targets:
    """Targets are actions whose mean makes sense: an amount as it is, and a choice as flags.

    A regression tree on flags splits as a classifier's does, so one kind of tree serves any action.
    """

    actions: FlatSpace
    options: tuple[tuple[int, ...] | None, ...]  # by column, those taken; None for an amount

    @staticmethod
    def of(actions: FlatSpace, taken: np.ndarray, ordered: bool, masked: bool) -> "Targets":
        """With `ordered`, neighbouring options are alike, as quantities to order are."""
        options = []
        for leaf, column in zip(actions.owners, taken.T, strict=True):
            seen = tuple(np.unique(column).astype(int).tolist()) if is_choice(leaf) else ()
            is_amount = not seen or (not masked and (ordered or len(seen) > MOST_OPTIONS))
            options.append(None if is_amount else seen)
        return Targets(actions, tuple(options))

    def encode(self, taken: np.ndarray) -> list[np.ndarray]:
        """Return [state, 1] or [state, option] for each column."""
        pairs = zip(taken.T[..., None], self.options, strict=True)
        return [x if options is None else (x == options).astype(float) for x, options in pairs]


def is_choice(leaf: spaces.Space) -> bool:
    return not isinstance(leaf, spaces.Box)


@dataclass(frozen=True)
class Split:
    column: int
    threshold: float
    below: "Split | str"  # a leaf is the expression that it returns
    above: "Split | str"


def count_leaves(node: Split | str) -> int:
    return 1 if isinstance(node, str) else count_leaves(node.below) + count_leaves(node.above)


def fit(
    inputs: np.ndarray, taken: np.ndarray, targets: Targets, leaves: int, masked: bool
) -> Split | str:
    from sklearn.tree import DecisionTreeRegressor

    parts = targets.encode(taken)
    # Each part of the action counts alike, whatever its units.
    scaled = np.hstack([(x - x.mean(0)) / (math.sqrt(x.var(0).sum()) or 1) for x in parts])
    model = DecisionTreeRegressor(max_leaf_nodes=leaves, random_state=0)
    tree = model.fit(inputs, scaled).tree_

    def grow(node: int, rows: np.ndarray) -> Split | str:
        if tree.children_left[node] < 0:
            return _leaf([part[rows].mean(0) for part in parts], taken, targets, masked)
        column = tree.feature[node]
        # The tree compares in float32.
        goes_left = inputs[rows, column].astype(np.float32) <= tree.threshold[node]
        below = grow(tree.children_left[node], rows[goes_left])
        above = grow(tree.children_right[node], rows[~goes_left])
        threshold = _round(tree.threshold[node], inputs[rows, column])
        return below if below == above else Split(int(column), threshold, below, above)

    return grow(0, np.arange(len(inputs)))


def _round(number: float, among: np.ndarray) -> float:
    """Round to about a hundredth of the spread of its kind, which is all a reader can use."""
    spread = float(among.std()) or abs(float(among[0])) or 1
    return round(float(number), max(2 - math.floor(math.log10(spread)), 1)) + 0.0


def _leaf(means: Sequence[np.ndarray], taken: np.ndarray, targets: Targets, masked: bool) -> str:
    actions, numbers = targets.actions, list[float]()
    for leaf, mean, options, seen in zip(
        actions.owners, means, targets.options, taken.T, strict=True
    ):
        if options and masked:
            ranked = [options[index] for index in np.argsort(-mean, stable=True) if mean[index]]
            return f"first_legal({ranked}, mask)"
        if options:
            numbers.append(options[mean.argmax()])
        elif np.dtype(leaf.dtype).kind != "f":
            numbers.append(round(mean[0]))
        else:
            # Rounding must not carry it past a bound.
            numbers.append(float(np.clip(_round(mean[0], seen), seen.min(), seen.max())))
    return _literal(actions.space, iter(numbers))


def _literal(space: spaces.Space, numbers: Iterator[float]) -> str:
    if isinstance(space, spaces.Dict):
        pairs = (f"{_key(key)}: {_literal(part, numbers)}" for key, part in space.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(space, spaces.Tuple):
        return "(" + "".join(f"{_literal(part, numbers)}, " for part in space).rstrip() + ")"
    own = np.reshape([next(numbers) for _ in range(size_of(space))], space.shape or ()).tolist()
    if isinstance(space, spaces.Discrete):
        return repr(own)
    return f"np.array({own}, np.{np.dtype(space.dtype).name})"


def _key(key: object) -> str:
    """Write a key as a literal, whatever it holds."""
    return repr(int(key) if isinstance(key, int | np.integer) else str.__str__(str(key)))


def write_source(
    root: Split | str, inputs: FlatSpace, names: Sequence[str], start: int | None, frames: int
) -> str:
    """Write the rules as a module. They read the last `frames` observations, newest first.

    `start` is the first option of a masked choice, and None with no mask.
    """
    variables, used = _variables(names), set[int]()

    def lines(node: Split | str, indent: str) -> Iterator[str]:
        if isinstance(node, str):
            yield f"{indent}return {node}"
            return
        used.add(node.column)
        # The smaller branch is the nested one, which keeps a long chain of tests flat.
        is_flipped = count_leaves(node.below) > count_leaves(node.above)
        inner, rest = (node.above, node.below) if is_flipped else (node.below, node.above)
        test = f"{variables[node.column]} {'>' if is_flipped else '<='} {node.threshold!r}"
        yield f"{indent}if {test}:"
        yield from lines(inner, indent + "    ")
        yield from lines(rest, indent)

    body = list(lines(root, "    "))
    paths = [
        (*path, *x) for path, leaf in inputs.leaves.items() for x in np.ndindex(leaf.shape or ())
    ]
    readings = [
        (f"recent[{age}]" if age else "observation") + "".join(f"[{_key(key)}]" for key in path)
        for age in range(frames)
        for path in paths
    ]
    reads = [f"    {variables[k]} = {readings[k]}" for k in sorted(used)]
    heading = f"def {FUNCTION}(observation{'' if start is None else ', mask=None'}):"
    before = "import numpy as np\n\n\n" if any("np.array(" in line for line in body) else ""
    after = "" if start is None else FIRST_LEGAL.format(start=start)
    if any(column >= len(paths) for column in used):
        reads.insert(
            0, f"    recent[:] = [observation, *(recent or [observation] * {frames})][:{frames}]"
        )
        after += RECENT
    return before + "\n".join([heading, *reads, *body, ""]) + after


def _variables(names: Sequence[str]) -> list[str]:
    """Return a different identifier for each name, in whatever script it is written."""
    taken = {*keyword.kwlist, *vars(builtins), *OWN_NAMES}
    variables = []
    for name in names:
        # Python reads an identifier in this normal form, so two spellings could be one variable.
        letters = (
            x if f"a{x}".isidentifier() else "_" for x in unicodedata.normalize("NFKC", name)
        )
        word = re.sub("_+", "_", "".join(letters))[:40].strip("_")
        word = word if word.isidentifier() else f"input_{word}"
        while word in taken:
            word += "_"
        taken.add(word)
        variables.append(word)
    return variables
