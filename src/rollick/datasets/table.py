"""One or more tables with a row for each step, as a `Dataset`."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
from gymnasium import spaces

from rollick.datasets import logged_actions, one_step, sources
from rollick.datasets.columns import ROLES, Columns
from rollick.datasets.dataset import Dataset
from rollick.datasets.episodes import Episodes, Marks, number_by_appearance
from rollick.datasets.formats import open_sheets
from rollick.datasets.gathering import Gathered
from rollick.datasets.memory import Remembered
from rollick.errors import Refused
from rollick.spaces.info import EnvInfo
from rollick.spaces.names import plain_word

SHOWN = 12  # names or words, in a note
ROUNDING = 1e-4  # by which a probability may pass 1


def read(data: object, columns: Columns, known: Remembered) -> Dataset:
    """Read tables, in the terms of any policy that is `known`."""
    label, gathered = sources.label_of(data), Gathered(columns, known)
    for name, source in sources.list_tables(data):
        for sheet in open_sheets(name, source, known.wanted(columns)):
            gathered.add(sheet, known.found_in(columns, sheet.header))
    if not gathered.files:
        raise Refused(f"{label} has no rows under its header. Give a log with a row for each step.")
    pa.default_memory_pool().release_unused()
    names, words = gathered.names, dict[str, list[str]]()
    seen, done = (_take_columns(gathered, role, words) for role in ("observation", "action"))
    rewards = [gathered.take_amounts(("reward", 0))] if names["reward"] else []
    marks = _marks(gathered, seen, [*seen, *done, *rewards], words)
    episodes = one_step.divide_rows(gathered, marks, seen, done, rewards)
    count = gathered.rows.count if episodes.order is None else len(episodes.order)
    lengths = np.diff(episodes.starts, append=count)

    options = logged_actions.find_options(
        done, episodes.order, names, words, known, gathered.rows.place, len(lengths) == count
    )
    space = logged_actions.space_of(options)
    lay_out = _layout(episodes, lengths)
    actions = lay_out(done, logged_actions.dtype_for(options))
    has_rewards = bool(rewards)
    reward_rows = lay_out(rewards or [np.zeros(gathered.rows.count, np.float32)], np.float32)[:, 0]
    ends = np.cumsum(lengths + 1) - 1
    reward_rows[ends] = 0
    observations = lay_out(seen, np.float32)
    chances = _take_probabilities(gathered, all(own.values is not None for own in options))

    def place_of(row: int, place: Callable[[int], str] = gathered.rows.place) -> str:
        step = int(row - np.searchsorted(ends, row, "right"))
        return place(step if episodes.order is None else int(episodes.order[step]))

    counted = "1 episode" if len(lengths) == 1 else f"{len(lengths):,} episodes"
    files = f" from {len(gathered.files):,} tables" if len(gathered.files) > 1 else ""
    notes = (
        f"Read {count:,} steps in {counted}{files}, with the actions {space}.",
        *_notes(gathered, words),
        *episodes.notes,
    )
    observed = spaces.Box(-np.inf, np.inf, observations.shape[1:])
    return Dataset(
        label,
        EnvInfo(observed, space, None, repeatable=True, notes=notes, is_inferred=True),
        observations,
        actions,
        reward_rows,
        lengths,
        # With no rewards, no step needs its result, so an episode's last row is of use too.
        episodes.terminated | (not has_rewards),
        place_of,
        is_table=True,
        has_rewards=has_rewards,
        has_quantities=logged_actions.are_quantities(options, names["action"], words),
        words=words,
        columns={role: names[role] for role in ROLES if names[role]},
        choices=logged_actions.choices_by_column(options, names["action"]),
        probabilities=None if chances is None else lay_out([chances], np.float32)[:, 0],
    )


def _take_columns(gathered: Gathered, role: str, words: dict[str, list[str]]) -> list[np.ndarray]:
    """Return a role's columns as numbers, with NaN for what is missing. Adds their words."""
    columns, names = [], gathered.names[role]
    for index, name in enumerate(names):
        if (role, index) not in gathered.labels:
            columns.append(gathered.take_amounts((role, index)))
            continue
        places, labels = gathered.labels.pop((role, index)).result()
        met = list(map(plain_word, labels.to_pylist()))
        words[name] = list(gathered.known.words_of(role, names, index) or sorted({*met} - {""}))
        numbers = {"": np.nan} | {plain_word(word): k for k, word in enumerate(words[name])}
        if unknown := [place for place, word in enumerate(met) if word not in numbers]:
            row = gathered.rows.place(int((places == unknown[0]).argmax()))
            raise Refused(
                f"In {row}, the column {name} holds {met[unknown[0]][:80]!r}, a word that the "
                f"policy's own log did not have. It knows: {', '.join(words[name][:SHOWN])}."
            )
        columns.append(np.array([numbers[word] for word in met], np.float32)[places])
    return columns


def _take_probabilities(gathered: Gathered, is_discrete: bool) -> np.ndarray | None:
    """Return each row's logged probability, or None if no row has one."""
    if not gathered.names["probability"]:
        return None
    chances = gathered.take_amounts(("probability", 0))
    most = 1 + ROUNDING if is_discrete else np.inf
    if (is_bad := (chances <= 0) | (chances > most)).any():
        row, name = int(is_bad.argmax()), gathered.names["probability"][0]
        rule = "chance is above 0 and at most 1" if is_discrete else "density is above 0"
        raise Refused(
            f"In {gathered.rows.place(row)}, the column {name} holds {chances[row]:g}, but a "
            f"logged action's {rule}. Mend it, or leave the cell empty. If the column is "
            "something else, add probability= with no name to --columns."
        )
    return None if np.isnan(chances).all() else chances


def _marks(
    gathered: Gathered,
    seen: Sequence[np.ndarray],
    used: Sequence[np.ndarray],
    words: dict[str, list[str]],
) -> Marks:
    names, given = gathered.names, gathered.columns.given
    terminated, truncated = gathered.take_flags("terminated"), gathered.take_flags("truncated")
    ends = terminated | truncated
    if any("done" in name.lower() for name in names["terminated"]):
        # In Gym, an episode is done at its time limit too.
        terminated = terminated & ~truncated
    is_missing = np.zeros(len(ends), bool)
    for column in used if gathered.columns.cuts_at_gaps else ():
        is_missing |= np.isnan(column)
    if names["next"] and not names["time"]:
        ends |= _leads_elsewhere(gathered, seen, ends)
    return Marks(
        file_starts=np.array([file.start for file in gathered.files]),
        terminated=terminated,
        ends=ends,
        starts=gathered.take_flags("start"),
        is_missing=is_missing,
        names=_episode_names(gathered),
        timelines=gathered.take_timelines(),
        time_column=" and ".join(names["time"]),
        is_time_named="time" in given,
        cuts_at_gaps=gathered.columns.cuts_at_gaps,
        place=gathered.rows.place,
    )


def _episode_names(gathered: Gathered) -> np.ndarray | None:
    """Return a number for each row's episode, whose name may take several columns."""
    numbers = None
    for index in range(len(gathered.names["episode"])):
        own, labels = gathered.labels.pop(("episode", index)).result()
        numbers = (
            own if numbers is None else number_by_appearance(numbers * np.int64(len(labels)) + own)
        )
    return numbers


def _leads_elsewhere(
    gathered: Gathered, seen: Sequence[np.ndarray], ends: np.ndarray
) -> np.ndarray:
    """Return the rows whose next observation is not what the row below saw."""
    differs = np.zeros(len(ends), bool)
    for index, column in enumerate(seen):
        if ("next", index) not in gathered.labels:
            following = gathered.take_amounts(("next", index))
            differs[:-1] |= ~np.isclose(following[:-1], column[1:], rtol=1e-3, atol=1e-4)
    if (differs & ~ends).sum() > max((~ends).sum() / 2, 1):
        raise Refused(
            f"From {gathered.rows.place(int((differs & ~ends).argmax()))} on, most rows' "
            f"{gathered.names['next'][0]} is not what the row below saw, so the steps are not in "
            "order. Sort them, or name the columns that do with episode= and time= in --columns."
        )
    return differs


def _layout(
    episodes: Episodes, lengths: np.ndarray
) -> Callable[[list[np.ndarray], type], np.ndarray]:
    """Return a function from columns to a table that repeats each episode's last row."""
    is_step = np.ones(int(lengths.sum()) + len(lengths), bool)
    is_step[ends := np.cumsum(lengths + 1) - 1] = False

    def lay_out(columns: list[np.ndarray], dtype: type) -> np.ndarray:
        # Filled a column at a time, each of which is then let go, so that none is held twice.
        table: np.ndarray = np.empty((len(columns), len(is_step)), dtype)
        for row in table:
            column = columns.pop(0)
            row[is_step] = column if episodes.order is None else column[episodes.order]
            row[ends] = row[ends - 1]
        return table.T

    return lay_out


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - SHOWN:,} more" if len(names) > SHOWN else ""
    return ", ".join(names[:SHOWN]) + more


def _notes(gathered: Gathered, words: dict[str, list[str]]) -> list[str]:
    names = gathered.names
    roles = "; ".join(f"{role} = {_listed(names[role])}" for role in ROLES if names[role])
    notes = [f"Its columns: {roles}."]
    if gathered.unused:
        notes.append(f"Not read: {_listed(gathered.unused)}.")
    for name, own in words.items():
        numbered = [f"{number} is {word!r}" for number, word in enumerate(own)]
        notes.append(f"In {name}, {_listed(numbered)}.")
    return notes
