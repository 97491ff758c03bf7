"""Testing whether one observation shows the state, from the steps of random play.

If it does, the past adds nothing to a prediction of the next observation and reward. So equal
networks are fitted with more and more of the past, beside a control whose past is another step's.
"""

from typing import NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from rollick.core import Actions, Choices, Frame
from rollick.maths.keys import key_from
from rollick.networks.layers import MLP, Architecture
from rollick.resolve.probe import Played

WINDOWS = 2, 4, 8  # observations, each with the action that led to it
LAGS = range(1, WINDOWS[-1] + 1)
FEWEST_STEPS, MANY_COLUMNS, MOST_COLUMNS = 100, 32, 128
# Shares of a column's variance that the past must explain. A weak network gains a little from past
# observations anyway, by copying the last change, but nothing from random past actions.
BY_OBSERVATIONS, BY_ACTIONS, HINT = 0.25, 0.05, 0.15
# Or the error of a usual step falls this many times, unless it was small anyway. Collisions can
# make most of a column's variance, and random play can be so alike that a place hints at a speed.
TIMES, SMALL = 4, 0.015
CLEARLY = 3.5  # standard errors
NEARLY_ALL = 0.85  # of the best window's gain, for which a shorter one is preferred
LARGEST = 4  # standard deviations, so that a few collisions do not decide
ROUNDING = 1e-5  # of a number's size, below which its changes count as constant
# Episodes are cut into stretches of up to this length, and one in this many is kept for the test.
LONGEST_STRETCH, HELD_OUT = 250, 4
NETWORK = Architecture((64, 64), "relu", "fan-in", layer_norm=False)
UPDATES, BATCH, RATE = 400, 64, 1e-2

Errors = Float[np.ndarray, "step column"]  # squared and held out; the reward's column is the last


class History(NamedTuple):
    """This is what a policy needs of the past."""

    frames: int = 1
    has_cue: bool = False  # an action's reward depends on something from long ago
    explained: float = 0.0  # the most that the past explains of any column's variance


class Given(NamedTuple):
    """This says what one network is given beside the observation."""

    actions: int = 0  # earlier ones
    changes: int = 0  # of the observation
    has_cue: bool = False  # the episode's first observation, and the mean of those since
    has_action: bool = True
    is_control: bool = False


NETWORKS = (
    Given(),
    Given(4, 3, is_control=True),
    Given(WINDOWS[-1]),
    Given(has_cue=True),
    Given(has_cue=True, has_action=False),
    *(Given(window, window - 1) for window in WINDOWS),
)


def show_frames(frames: int) -> dict[str, object]:
    """Give the settings with which a policy sees this many of its recent steps."""
    return {"frame_stack": frames, "past_actions": True, "frame_changes": True}


def measure_history(played: Played, sizes: tuple[int, ...], actions: Actions) -> History:
    """The actions must be independent draws. `sizes` are those of the observation's categories."""
    seen, following = (as_columns(frame, sizes) for frame in (played.frames, played.next_frames))
    if len(seen) < FEWEST_STEPS or not 0 < seen.shape[1] <= MOST_COLUMNS:
        return History()
    taken, every = action_columns(played.actions, actions), np.ones(seen.shape[1] + 1, bool)
    history, helped = _judge(_fit_all(played, seen, following, taken, every))
    if helped.any() and len(every) > MANY_COLUMNS:
        # A network that is spread so thin can miss what the present does tell of one column.
        history, _ = _judge(_fit_all(played, seen, following, taken, helped))
    return history


def _judge(errors: list[Errors]) -> tuple[History, np.ndarray]:
    """Say what a policy needs of the past, and flag the columns that recent steps explain."""
    present, control, acted, cued, idle, *windows = errors
    without = _best_of(present, control)
    # A sum of rewards that is paid late is told by the past too, but whatever the action is.
    if (by_cue := _explained(_best_of(without, idle, *windows), cued)[-1]) > BY_OBSERVATIONS:
        return History(has_cue=True, explained=float(by_cue)), np.zeros(0, bool)
    explained = np.max([_explained(without, each) for each in windows], 0)
    by_actions = _explained(without, acted)
    helped = (explained > BY_OBSERVATIONS) | (by_actions > BY_ACTIONS)
    usual, with_past = np.median(without, 0), np.median(windows, 1).min(0)
    helped |= (usual > SMALL) & (usual > TIMES * with_past) & (explained > 0)
    most = float(max(explained.max(), by_actions.max()))
    if not helped.any():
        return History(explained=most), helped
    gains = np.array([(without - each).mean(0)[helped].sum() for each in windows])
    is_enough = gains >= min(NEARLY_ALL * gains.max(), gains.max())
    return History(WINDOWS[is_enough.argmax()], explained=most), helped


def _best_of(*errors: Errors) -> Errors:
    """Give each column the errors of the network that does best in it."""
    return np.choose(np.mean(errors, 1).argmin(0), errors)


def _explained(before: Errors, after: Errors) -> np.ndarray:
    """Give the fall in each column's error, or 0 where that could be chance."""
    falls = before - after
    is_clear = falls.mean(0) > CLEARLY * falls.std(0) / np.sqrt(len(falls))
    return falls.mean(0) * is_clear


def _fit_all(
    played: Played, seen: np.ndarray, following: np.ndarray, taken: np.ndarray, wanted: np.ndarray
) -> list[Errors]:
    """Fit every network to the `wanted` columns. The others have no error."""
    change = following - seen
    change = standardise(change * (change.std(0) > ROUNDING * np.abs(seen).max(0)))
    seen, taken, rows = standardise(seen), standardise(taken), np.arange(len(seen))
    starts, totals = rows - played.ages, np.cumsum(seen, 0)
    mean_so_far = (totals - totals[starts] + seen[starts]) / (played.ages + 1)[:, None]

    def earlier(columns: np.ndarray) -> list[np.ndarray]:
        return [columns[rows - lag] * (played.ages >= lag)[:, None] for lag in LAGS]

    past = [*earlier(taken), *earlier(change), seen[starts], standardise(mean_so_far)]
    widths = [block.shape[1] for block in (seen, taken, *past)]
    masks = np.array([np.repeat(_flag_blocks(each), widths) for each in NETWORKS], np.float32)
    random = np.random.default_rng(0)
    true, shuffled = (
        np.hstack([seen, taken, np.hstack(past)[order]], dtype=np.float32)
        for order in (rows, random.permutation(rows))
    )
    targets = np.hstack([change, standardise(played.rewards[:, None])], dtype=np.float32)
    # Whole episodes if there are enough, or a network could tell a speed by knowing the path.
    stretch = min(LONGEST_STRETCH, len(rows) // (2 * HELD_OUT))
    is_held_out = np.cumsum(played.ages % stretch == 0) % HELD_OUT == 0
    batches = random.choice(rows[~is_held_out], (UPDATES, BATCH))
    errors = (
        _fit(mask * (shuffled if x.is_control else true), targets, wanted, batches)
        for x, mask in zip(NETWORKS, masks, strict=True)
    )
    return [np.asarray(each)[is_held_out] for each in errors]


def _flag_blocks(given: Given) -> list[bool]:
    past = [lag <= most for most in (given.actions, given.changes) for lag in LAGS]
    return [True, given.has_action, *past, given.has_cue, given.has_cue]


@jax.jit
def _fit(
    inputs: Float[Array, "step input"],
    targets: Float[Array, "step column"],
    wanted: Bool[Array, " column"],
    batches: Array,
) -> Float[Array, "step column"]:
    """Fit a network to the rows of these batches, and give its squared error in every row."""
    optimiser = optax.adam(optax.cosine_decay_schedule(RATE, UPDATES))

    def errors(network: MLP, rows: Array | slice) -> Array:
        return wanted * (network(inputs[rows]) - targets[rows]) ** 2

    def update(
        state: tuple[MLP, optax.OptState], rows: Array
    ) -> tuple[tuple[MLP, optax.OptState], None]:
        network, moments = state
        gradient = jax.grad(lambda x: errors(x, rows).mean())(network)
        step, moments = optimiser.update(gradient, moments)
        return (optax.apply_updates(network, step), moments), None

    network = MLP.create(inputs.shape[1], targets.shape[1], NETWORK, key_from())
    (network, _), _ = jax.lax.scan(update, (network, optimiser.init(network)), batches)
    return errors(network, slice(None))


def action_columns(taken: np.ndarray, actions: Actions) -> np.ndarray:
    if isinstance(actions, Choices) and not actions.ordered:
        return _one_hot(taken, actions.sizes)
    return taken


def as_columns(frames: Frame, sizes: tuple[int, ...]) -> np.ndarray:
    parts = [] if frames.numbers is None else [frames.numbers]
    parts += [] if frames.categories is None else [_one_hot(frames.categories, sizes)]
    return np.hstack(parts, dtype=float) if parts else np.zeros((0, 0))


def _one_hot(indices: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    return np.hstack([x[:, None] == np.arange(n) for x, n in zip(indices.T, sizes, strict=True)])


def standardise(columns: np.ndarray) -> np.ndarray:
    """Standardise each column, and again once its outliers are clipped."""
    for largest in (LARGEST, np.inf):
        spread = columns.std(0, dtype=float)
        columns = ((columns - columns.mean(0)) / np.where(spread > 0, spread, 1)).clip(
            -largest, largest
        )
    return columns
