"""A small decision tree that copies a player, and its rules as Python."""

import builtins
import keyword
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.analysis.numbers import Columns, size_of
from rollick.spaces import structure

FUNCTION = "act"
MOST_OPTIONS = 256  # options of one choice, past which they are only read as amounts
FIRST_LEGAL = """

def first_legal(preferred, mask):
    if mask is None:
        return preferred[0]
    legal = [option for option, flag in enumerate(mask, {start}) if flag]
    return next((option for option in preferred if option in legal), legal[0])
"""


@dataclass(frozen=True)
class Targets:
    """Actions as numbers whose mean makes sense: an amount as it is, a choice as a flag an option.

    A regression tree on flags splits as a classifier's does, so one kind of tree serves any action.
    """

    actions: Columns
    options: tuple[tuple[int, ...] | None, ...]  # by column, those taken; None for an amount

    @staticmethod
    def of(actions: Columns, taken: np.ndarray, ordered: bool, masked: bool) -> "Targets":
        """With `ordered`, neighbouring options are alike, as quantities to order are."""
        options = []
        for leaf, column in zip(actions.owners, taken.T, strict=True):
            seen = tuple(np.unique(column).astype(int).tolist()) if is_choice(leaf) else ()
            is_amount = not seen or (not masked and (ordered or len(seen) > MOST_OPTIONS))
            options.append(None if is_amount else seen)
        return Targets(actions, tuple(options))

    def encode(self, taken: np.ndarray) -> list[np.ndarray]:
        """For each column, [state, 1] or [state, option]."""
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


def leaves_of(node: Split | str) -> int:
    return 1 if isinstance(node, str) else leaves_of(node.below) + leaves_of(node.above)


def fit(
    inputs: np.ndarray, taken: np.ndarray, targets: Targets, leaves: int, masked: bool
) -> Split | str:
    from sklearn.tree import DecisionTreeRegressor

    parts = targets.encode(taken)
    # Each part of the action counts alike, whatever its units.
    scaled = np.hstack([(x - x.mean(0)) / (math.sqrt(x.var(0).sum()) or 1) for x in parts])
    model = DecisionTreeRegressor(max_leaf_nodes=leaves, random_state=0)
    tree = model.fit(inputs, scaled).tree_

    def grown(node: int, rows: np.ndarray) -> Split | str:
        if tree.children_left[node] < 0:
            return _leaf([part[rows].mean(0) for part in parts], taken, targets, masked)
        column = tree.feature[node]
        # The tree compares in float32.
        goes_left = inputs[rows, column].astype(np.float32) <= tree.threshold[node]
        below = grown(tree.children_left[node], rows[goes_left])
        above = grown(tree.children_right[node], rows[~goes_left])
        threshold = _rounded(tree.threshold[node], inputs[rows, column])
        return below if below == above else Split(int(column), threshold, below, above)

    return grown(0, np.arange(len(inputs)))


def _rounded(number: float, among: np.ndarray) -> float:
    """To a hundredth or so of the spread of its kind, which is as much as a reader can use."""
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
            numbers.append(float(np.clip(_rounded(mean[0], seen), seen.min(), seen.max())))
    return _literal(actions.space, iter(numbers))


def _literal(space: Any, numbers: Iterator[float]) -> str:
    if isinstance(space, spaces.Dict):
        pairs = (f"{_key(key)}: {_literal(part, numbers)}" for key, part in space.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(space, spaces.Tuple):
        return "(" + "".join(f"{_literal(part, numbers)}, " for part in space).rstrip() + ")"
    own = np.reshape([next(numbers) for _ in range(size_of(space))], space.shape).tolist()
    if isinstance(space, spaces.Discrete):
        return repr(own)
    return f"np.array({own}, np.{np.dtype(space.dtype).name})"


def _key(key: Any) -> str:
    """A literal, whatever the key holds."""
    return repr(int(key) if isinstance(key, int | np.integer) else str.__str__(str(key)))


def source_of(root: Split | str, inputs: Columns, names: Sequence[str], start: int | None) -> str:
    """A module. `start` is the first option of a masked choice, and None with no mask."""
    variables, used = _variables(names), set[int]()

    def lines(node: Split | str, indent: str) -> Iterator[str]:
        if isinstance(node, str):
            yield f"{indent}return {node}"
            return
        used.add(node.column)
        # The smaller branch is the nested one, which keeps a long chain of tests flat.
        is_flipped = leaves_of(node.below) > leaves_of(node.above)
        inner, rest = (node.above, node.below) if is_flipped else (node.below, node.above)
        test = f"{variables[node.column]} {'>' if is_flipped else '<='} {node.threshold!r}"
        yield f"{indent}if {test}:"
        yield from lines(inner, indent + "    ")
        yield from lines(rest, indent)

    body = list(lines(root, "    "))
    paths = [(*path, *x) for path, leaf in inputs.leaves for x in np.ndindex(leaf.shape)]
    reads = [f"    {variables[k]} = {_reading(paths[k])}" for k in sorted(used)]
    heading = f"def {FUNCTION}(observation{'' if start is None else ', mask=None'}):"
    imports = ["import numpy as np", "", ""] * any("np.array(" in line for line in body)
    helper = "" if start is None else FIRST_LEGAL.format(start=start)
    return "\n".join([*imports, heading, *reads, *body, ""]) + helper


def _reading(path: structure.Path) -> str:
    return "observation" + "".join(f"[{_key(key)}]" for key in path)


def _variables(names: Sequence[str]) -> list[str]:
    """Return a different identifier for each name, in whatever script it is written."""
    taken = {*keyword.kwlist, *vars(builtins), FUNCTION, "observation", "mask", "np", "first_legal"}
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
