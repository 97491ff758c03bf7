"""The log that `rollick serve` writes is read here as a `Dataset`. docs/formats.md describes it."""

import bz2
import codecs
import contextlib
import functools
import gzip
import itertools
import json
import lzma
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, TypeGuard

import jax
import numpy as np
from gymnasium import spaces
from jaxtyping import PyTree

from rollick.datasets import sources
from rollick.datasets.dataset import MANY_OPTIONS, Dataset
from rollick.datasets.memory import Remembered
from rollick.errors import Refused
from rollick.files import check_format
from rollick.spaces import structure
from rollick.spaces.actions import FEWEST_ORDERED
from rollick.spaces.described import build, read_batch, read_member
from rollick.spaces.info import EnvInfo
from rollick.spaces.logged import LoggedMixture

FORMAT, MARK = 1, "rollick_decisions"  # the first key of each file, whose value is its format
ROLES = "observation", "action"
OPENERS = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
BLOCK_BYTES = 2**22  # of lines, which as Python's objects take far more room than as arrays
DAMAGE = OSError, EOFError, zlib.error, lzma.LZMAError, LookupError, TypeError, ValueError

Record = dict[str, Any]


@dataclass(frozen=True)
class Part:
    """A part is one file of a log."""

    path: Path
    header: Record
    spaces: tuple[spaces.Space, spaces.Space]

    @functools.cached_property
    def has_probabilities(self) -> bool:
        """With no exploration, a rule may have chances of its own, and an amount has no density."""
        kinds = {np.dtype(leaf.dtype).kind for _, leaf in structure.leaves(self.spaces[1])}
        return bool(self.header["explore"] or not (self.header["shadow"] or "f" in kinds))

    def open(self) -> IO[bytes]:
        return _open(self.path)


def _open(path: Path) -> IO[bytes]:
    return OPENERS.get(path.suffix.lower(), open)(path, "rb")  # type: ignore[operator]


@contextlib.contextmanager
def _reading(place: str) -> Iterator[None]:
    try:
        yield
    except Refused:
        raise
    except DAMAGE as error:
        raise Refused(
            f"{place} is not as `rollick serve` wrote it ({type(error).__name__}: "
            f"{str(error)[:200]}). Mend that, or take it out."
        ) from None


def is_part(source: object) -> TypeGuard[Path]:
    if isinstance(source, Path) and sources.suffix_of(source) in sources.JSON_LINES:
        with contextlib.suppress(*DAMAGE), _open(source) as file:
            return f'"{MARK}"'.encode() in file.read(32)
    return False


def build_spaces(header: Record) -> tuple[spaces.Space, spaces.Space]:
    return build(header["observation_space"]), build(header["action_space"])


def list_parts(paths: Iterable[Path]) -> list[Part]:
    """Return those files that are parts of logs, in the order written, and each only once."""
    parts: dict[tuple[str, int], Part] = {}
    for path in filter(is_part, paths):
        with _reading(f"The first line of {path}"), _open(path) as file:
            header = json.loads(file.readline().removeprefix(codecs.BOM_UTF8))
            check_format(path, header[MARK], FORMAT)
            part = Part(path, header, build_spaces(header))
            key = str(header["log"]), int(header["part"])
        # A copy that was taken while the server ran is the shorter.
        parts[key] = max(parts.get(key, part), part, key=lambda x: x.path.stat().st_size)
    logs = list(dict.fromkeys(name for name, _ in parts))
    return [parts[key] for key in sorted(parts, key=lambda key: (logs.index(key[0]), key[1]))]


def are_alike(ours: Sequence[spaces.Space], theirs: Sequence[spaces.Space]) -> bool:
    """Return True if both have the same arrays, whatever their bounds and types."""
    shapes = (
        [{path: leaf.shape for path, leaf in structure.leaves(space)} for space in side]
        for side in (ours, theirs)
    )
    return next(shapes) == next(shapes)


def have_same_terms(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    """Return False if two policies' `about` give a table's columns, or its words, other places."""
    one, other = (
        {("words", name): list(words) for name, words in about.get("words", {}).items()}
        | {("role", role): list(about["columns"][role]) for role in ROLES if "columns" in about}
        for about in (ours, theirs)
    )
    return all(one[key] == other[key] for key in one.keys() & other.keys())


@dataclass(slots=True, eq=False)
class Decision:
    """This is what is read of a decision, beside its arrays."""

    log: str
    part: int  # among those that are read
    line: int
    episode: str | None
    starts: bool
    ends: bool
    probability: float
    fits: bool = True  # whether its action is in the space of the latest policy
    repeats: "Decision | None" = None  # whose answer never came, so that it was asked again
    reward: float | None = None
    terminated: bool = False
    truncated: bool = False
    taken: object = None  # the action that its outcome gives

    @property
    def is_usable(self) -> bool:
        return self.fits and self.reward is not None


@dataclass
class Reader:
    """A reader gathers decisions in the spaces of the latest, and joins outcomes to them."""

    latest: Part
    decisions: list[Decision] = field(default_factory=list)
    blocks: list[tuple[PyTree, PyTree]] = field(default_factory=list)  # observations and actions
    masks: dict[str | None, dict[int, bytes]] = field(default_factory=dict)  # by agent and decision
    # By the log's name and the id. It is None if several episodes wait under that id.
    by_id: dict[tuple[str, str], Decision | None] = field(default_factory=dict)
    strays: int = 0  # outcomes with no one decision

    def read(self, part: Part, index: int) -> None:
        terms = part.header["policy"], self.latest.header["policy"]
        if not (are_alike(part.spaces, self.latest.spaces) and have_same_terms(*terms)):
            raise Refused(
                f"{part.path} and {self.latest.path} have different spaces or columns: "
                f"{part.spaces} and {self.latest.spaces}. Give --data the decisions of one task."
            )
        numbers, is_wider = itertools.count(2), part.spaces[1] != self.latest.spaces[1]
        with _reading(str(part.path)), part.open() as file:
            file.readline()
            while lines := file.readlines(BLOCK_BYTES):
                records = []
                for line, number in zip(lines, numbers, strict=False):
                    try:
                        record = json.loads(line) if line.strip() else {}
                        if "outcome" in record:
                            self._join(part, record)
                        elif record:
                            self._add(part, index, number, record, is_wider)
                            records.append((record["observation"], record["action"]))
                    except DAMAGE:
                        # The last line may have been cut short, and was then never acknowledged.
                        if line.endswith(b"\n"):
                            with _reading(f"Line {number:,} of {part.path}"):
                                raise
                if records:
                    seen, done = map(read_batch, self.latest.spaces, zip(*records, strict=True))
                    self.blocks.append((seen, done))

    def _add(self, part: Part, index: int, line: int, record: Record, is_wider: bool) -> None:
        agents, log, space = part.header["agents"], part.header["log"], self.latest.spaces[1]
        if agents and len(record["action"]) < len(agents):
            raise Refused(
                f"In line {line:,} of {part.path}, only some of the agents act, and a team's log "
                "is learned by one controller of them all. Serve and log each alone, with --agent."
            )
        probability = float((part.has_probabilities and record["probability"]) or math.nan)
        flags = bool(record.get("start")), bool(record.get("end"))
        decision = Decision(log, index, line, record.get("episode"), *flags, probability)
        decision.fits = not is_wider or read_member(space, record["action"]) in space
        if (mask := record.get("mask")) is not None:
            for agent, flags in mask.items() if agents else [(None, mask)]:
                self.masks.setdefault(agent, {})[len(self.decisions)] = bytes(flags)
        earlier = self.by_id.get(key := (log, record["id"]))
        decision.repeats = earlier if earlier and earlier.reward is None else None
        is_shared = decision.repeats and decision.repeats.episode != decision.episode
        self.by_id[key] = None if is_shared else decision
        self.decisions.append(decision)

    def _join(self, part: Part, record: Record) -> None:
        if (decision := self.by_id.get((part.header["log"], record["outcome"]))) is None:
            self.strays += 1
            return
        reward, taken = record["reward"], record.get("action")
        decision.reward = float(sum(reward.values()) if isinstance(reward, dict) else reward)
        decision.terminated = bool(record.get("terminated"))
        decision.truncated = bool(record.get("truncated"))
        decision.taken = None if taken is None else read_member(self.latest.spaces[1], taken)

    def report(self, lengths: np.ndarray) -> tuple[str, ...]:
        """Say what was read, and what was left out."""
        counted = "1 episode" if len(lengths) == 1 else f"{len(lengths):,} episodes"
        read = (
            f"Read {lengths.sum():,} steps in {counted}, with the actions {self.latest.spaces[1]}."
        )
        left_out = {
            "decisions with no outcome, at which episodes are cut": sum(
                x.reward is None for x in self.decisions
            ),
            "decisions whose action the latest policy lacks": sum(
                not x.fits for x in self.decisions
            ),
            "outcomes whose id is that of no decision here, or of several": self.strays,
        }
        return read, *(f"Left out: {count:,} {what}." for what, count in left_out.items() if count)


def read(paths: Sequence[Path], label: str, known: Remembered) -> Dataset:
    """Read parts of logs, in the terms of any policy that is `known`."""
    parts = list_parts(paths)
    if not have_same_terms({"words": known.words}, parts[-1].header["policy"]):
        raise Refused(
            f"The policy numbers its columns' words in another way than {label} does. Train one on "
            "that log, or give the policy's own table."
        )
    reader = Reader(parts[-1])
    for index, part in enumerate(parts):
        reader.read(part, index)
    decisions, steps = reader.decisions, list(_divide(reader.decisions))
    if not steps:
        raise Refused(
            f"None of the {len(decisions):,} decisions in {label} has an outcome, so nothing can "
            "be learned. Post each one's reward to /v2/models/policy/outcome."
        )
    lengths = np.array([len(numbers) for numbers, _ in steps])
    # Where the log does not show what an episode's last step led to, that step's row stands in.
    rows = np.array(
        [x for own, after in steps for x in (*own, own[-1] if after is None else after)]
    )
    ends, chosen = np.cumsum(lengths + 1) - 1, [decisions[number] for number in rows]
    seen, done = jax.tree.map(lambda *each: np.concatenate(each)[rows], *reader.blocks)
    rewards = np.array([x.reward or 0 for x in chosen], np.float32)
    with np.errstate(over="ignore"):
        probabilities = np.array([x.probability for x in chosen], np.float32)
    for row, decision in enumerate(chosen):
        if decision.taken is not None and _overwrite(reader.latest.spaces[1], done, row, decision):
            probabilities[row] = np.nan
    rewards[ends] = 0
    probabilities[~((probabilities > 0) & (probabilities < np.inf))] = np.nan
    is_unfollowed = np.array([after is None for _, after in steps])
    terminated = np.array([chosen[end - 1].terminated for end in ends])
    if lengths.max() == 1 and is_unfollowed.all():
        terminated[:] = True
    places = np.array([(x.part, x.line) for x in chosen], np.int64)
    masks = {agent: _stack_masks(own, rows) for agent, own in reader.masks.items()}
    agents, notes = reader.latest.header["agents"], reader.report(lengths)
    dataset = Dataset(
        label,
        EnvInfo(*reader.latest.spaces, None, repeatable=True, is_team=bool(agents), notes=notes),
        seen,
        done,
        rewards,
        lengths,
        terminated,
        lambda row: f"line {places[row, 1]:,} of {parts[places[row, 0]].path}",
        {x: masks[str(x)] for x in agents if str(x) in masks} or masks.get(None),
        has_quantities=_are_quantities(reader.latest.spaces[1]) and not reader.masks,
        probabilities=None if np.isnan(probabilities).all() else probabilities,
        lacks_result=is_unfollowed & ~terminated,
        has_pointer=reader.latest.header["pointer"],
    )
    return _in_columns(dataset, reader.latest.header["policy"])


def _divide(decisions: Sequence[Decision]) -> Iterator[tuple[list[int], int | None]]:
    """Yield each unbroken run of steps with outcomes, and any decision that it led to."""
    for episode in _find_episodes(decisions):
        numbers = list[int]()
        for number in episode:
            if decisions[number].is_usable:
                numbers.append(number)
            elif numbers:
                yield numbers, number
                numbers = []
        if numbers:
            yield numbers, None


def _find_episodes(decisions: Sequence[Decision]) -> list[list[int]]:
    """Return the numbers of each episode's decisions, in the order in which episodes began."""
    unnamed = (x for x in decisions if x.episode is None and x.reward is not None)
    # Decisions with no episode are each alone, unless their outcomes say where episodes end.
    is_one_history = len({x.terminated or x.truncated for x in unnamed}) > 1
    episodes, running = list[list[int]](), dict[tuple[str, str | None], list[int]]()
    for number, decision in enumerate(decisions):
        key = decision.log, decision.episode
        if decision.starts or key not in running:
            running[key] = []
            episodes.append(running[key])
        if (own := running[key]) and decisions[own[-1]] is decision.repeats:
            own.pop()
        own.append(number)
        is_alone = decision.episode is None and not is_one_history
        if is_alone or decision.ends or decision.terminated or decision.truncated:
            del running[key]
    return episodes


def _overwrite(space: spaces.Space, actions: PyTree, row: int, decision: Decision) -> bool:
    """Put in the action that was really taken, and return True if that is another."""
    differs = False
    for path, leaf in structure.leaves(space):
        column, value = structure.at(actions, path), structure.at(decision.taken, path)
        differs |= not (isinstance(leaf, structure.ARRAYS) and np.array_equal(column[row], value))
        column[row] = value
    return differs


def _stack_masks(masks: dict[int, bytes], rows: np.ndarray) -> np.ndarray:
    """Give each row a mask. A shorter one is of a pointer with fewer items."""
    free = bytes([1]) * max(map(len, masks.values()))
    flags = b"".join(masks.get(row, free).ljust(len(free), b"\0") for row in rows.tolist())
    return np.frombuffer(flags, bool).reshape(len(rows), -1)


def _are_quantities(space: spaces.Space) -> bool:
    """Return True if a choice has too many options to be codes, as a table's column would."""
    parts = space.parts if isinstance(space, LoggedMixture) else space
    ranges = (structure.integer_range(leaf) for _, leaf in structure.leaves(parts))
    sizes = [size for pair in ranges if pair for size in pair[1] if size >= FEWEST_ORDERED]
    return min(sizes, default=0) >= MANY_OPTIONS


def _in_columns(log: Dataset, about: Record) -> Dataset:
    """Make the decisions of a policy that learned from a table into more rows of such a table."""
    if "columns" not in about:
        return log
    columns, words = about["columns"], about.get("words", {})
    return replace(
        log,
        info=replace(log.info, is_inferred=True),
        observations=log.observations.reshape(log.rows, -1).astype(np.float32),
        actions=log.actions.reshape(log.rows, -1).astype(np.result_type(log.actions, np.float32)),
        is_table=True,
        has_quantities=log.has_quantities and words.keys().isdisjoint(columns["action"]),
        columns=columns,
        words=words,
        choices=about.get("choices", {}),
    )
