"""What a few random steps show of an environment's lists: how long, and if an action points."""

import numpy as np
from gymnasium import spaces

from rollick.config.layers import Draft, Layer, Origin
from rollick.envs.inspection import Inspected
from rollick.envs.options import EnvOptions
from rollick.errors import RunFailed
from rollick.resolve.compatibility import codec_for
from rollick.resolve.problem import Problem
from rollick.resolve.rehearsal import rehearse
from rollick.spaces import structure
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.lists import MOST_ITEMS, WIDEST_ITEM, has_lists, is_list, name_of
from rollick.spaces.pointers import find_discretes

STEPS, FEWEST_ROWS = 500, 8
UNPOINTED = "if an action picks one of the items, say which with --pointer"


def fit_lists(draft: Draft, problem: Problem) -> Layer | None:
    """Size the lists of a named algorithm, which takes no Box for a table unless it is told to."""
    if problem.factory is None:
        return _fit_logged_lists(draft, problem)
    found, reasons = survey_lists(draft, problem.inspected, finds_tables=False)
    sentences = tuple(f"{reason[0].upper()}{reason[1:]}." for reason in reasons)
    return Layer(Origin.PROBLEM, found, sentences)


def _fit_logged_lists(draft: Draft, problem: Problem) -> Layer | None:
    """Make room for the longest list of a log that is all there is."""
    observed = problem.info.observation_space
    if not (problem.log and has_lists(observed)) or draft.settings.env.most_items:
        return None
    lists = codec_for(draft.settings, problem.info).observations.lists or ()
    columns = ((each, structure.at(problem.log.observations, each.path)) for each in lists)
    rows = (len(each.encode(value)) for each, column in columns for value in column)
    return Layer(Origin.PROBLEM, {"most_items": max(rows, default=None)})


def survey_lists(
    draft: Draft, inspected: Inspected, finds_tables: bool
) -> tuple[dict[str, object], list[str]]:
    """Find those of `tables`, `pointer` and `most_items` that were left open, with the reasons."""
    info, options = inspected.info, draft.settings.env
    given = draft.asked.keys() | draft.chosen.keys()
    sizes = {int(x.n) for _, x in structure.leaves(info.action_space) if type(x) is spaces.Discrete}
    may_point = bool(sizes) and not (info.is_team or "pointer" in given)
    leaves = dict(structure.leaves(info.observation_space))
    tables = options.tables
    if finds_tables and may_point and not given & {"tables", "observe", "codes", "network"}:
        tables = tuple(name_of(at) for at, x in leaves.items() if _may_be_a_table(x, sizes)) or None
    if not (tables or any(map(is_list, (*leaves.values(), info.state_space)))):
        return {}, []
    codec = codec_for(draft.add(Layer(Origin.PROBLEM, {"tables": tables})).settings, info)
    lists = codec.observations.lists or ()
    needs_room = not options.most_items and any(each.kind != "table" for each in lists)
    may_point = may_point and bool(lists) and bool(codec.actions.controls)
    if not (needs_room or may_point):
        return {}, []
    present, masks = _watch_lists(draft, inspected, codec, may_point)

    found, reasons, rows = (
        dict[str, object](),
        list[str](),
        [_choose_room(each) for each in present],
    )
    if pointing := codec.pointing:
        rows[pointing.source] = pointing.rows
    elif may_point and (match := _find_pointer(info.action_space, codec, present, masks, options)):
        action, source, rows[source] = match[0], match[1], match[2]
        name = name_of(lists[source].path)
        found["pointer"] = f"{action}={name}"
        found |= {"tables": (name,)} if tables != options.tables and name in (tables or ()) else {}
        reasons.append(f"the legal moves follow the items of {name}, so {action} points at one")
    elif may_point and (options.tables or any(each.kind != "table" for each in lists)):
        found["pointer"] = None
        reasons.append(UNPOINTED)
    if needs_room:
        rows = [count for count, each in zip(rows, lists, strict=True) if each.kind != "table"]
        found["most_items"] = (max(rows),) if info.is_team else tuple(rows)
    return found, reasons


def _may_be_a_table(space: spaces.Space, sizes: set[int]) -> bool:
    if not (isinstance(space, spaces.Box) and len(space.shape) == 2):
        return False
    rows, width = space.shape
    return bool({rows, rows + 1} & sizes) and 1 < rows <= MOST_ITEMS and 0 < width <= WIDEST_ITEM


def _watch_lists(
    draft: Draft, inspected: Inspected, codec: SpaceCodec, may_point: bool
) -> tuple[list[np.ndarray], np.ndarray | None]:
    """Return where each list had an item, as [step, row], and any masks, as [step, option]."""
    flags, masks = [], []
    try:
        for env in rehearse(draft.factory, draft.settings.env, inspected, codec, STEPS):
            frame = env.frame
            flags.append([rows[..., 0] > 0 for rows in frame.lists])
            masks += [] if frame.mask is None else [frame.mask]
    except RunFailed as error:
        if may_point and flags and not masks:
            raise RunFailed(f"{error}\nIts actions were random; {UNPOINTED}.") from error
        raise
    present = []
    for own in zip(*flags, strict=True):
        most = max(x.shape[1] for x in own)
        present.append(np.vstack([np.pad(x, ((0, 0), (0, most - x.shape[1]))) for x in own]))
    return present, np.vstack(masks) if masks else None


def _choose_room(present: np.ndarray) -> int:
    """Allow twice the longest list, since learned play may differ, unless no length varied."""
    lengths = present.sum(-1)
    longest = max(int(lengths.max()), 1)
    wanted = longest if lengths.min() == longest > FEWEST_ROWS else max(2 * longest, FEWEST_ROWS)
    return min(wanted + -wanted % FEWEST_ROWS, MOST_ITEMS)


def _find_pointer(
    space: spaces.Space,
    codec: SpaceCodec,
    present: list[np.ndarray],
    masks: np.ndarray | None,
    options: EnvOptions,
) -> tuple[str, int, int] | None:
    """Find a Discrete, a list and its rows, such that only a row with an item was ever legal."""
    actions = codec.actions.controls
    if (
        masks is None
        or actions is None
        or masks.shape[1] < actions.mask_size
        or actions.spec.columns < len(actions.sizes)
    ):
        return None
    for action, choice in find_discretes(space, actions).items():
        start, size = sum(actions.sizes[:choice]), actions.sizes[choice]
        for source, leaf in enumerate(codec.observations.lists or ()):
            is_sized = leaf.kind == "table" or options.most_items
            # One more option may follow those for the items, such as to wait.
            for rows in [leaf.rows] if is_sized else [size, size - 1]:
                legal = masks[:, start : start + rows]
                fits = leaf.kind != "edges" and 0 < rows <= size
                if fits and _follows(legal, present[source], leaf.kind == "table"):
                    return action, source, rows
    return None


def _follows(legal: np.ndarray, present: np.ndarray, is_table: bool) -> bool:
    rows = legal.shape[1]
    if present[:, rows:].any():
        return False
    present = np.pad(present, ((0, 0), (0, rows)))[:, :rows]
    # Where nothing was legal, the mask that is seen allows everything.
    live = present.any(-1) & (present.all(-1) | ~legal.all(-1))
    if live.mean() < 0.5 or (legal & ~present)[live].any():
        return False
    # A list that is always full says nothing, unless it is declared as one and the mask moves.
    varying = legal if present.all() and not is_table else present
    return len(np.unique(varying[live], axis=0)) > 1
