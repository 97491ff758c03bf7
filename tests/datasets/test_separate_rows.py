"""Telling a table of one-step decisions from a time series."""

import numpy as np
import pandas as pd
import pytest

import rollick
from rollick.datasets import reading
from rollick.datasets.columns import Columns
from rollick.datasets.memory import Remembered

ROWS = 2000


def read(table, columns=None, about=None):
    return reading.read(table, columns and Columns.of(columns), Remembered.of(about or {}))


def customers(seed=0, rows=ROWS):
    """Each is offered what suits the region, mostly. What they spend depends on everything."""
    random = np.random.default_rng(seed)
    region, age = random.integers(4, size=rows), random.uniform(18, 80, rows)
    offer = np.where(random.random(rows) < 0.3, random.integers(4, size=rows), region)
    income = np.exp(random.normal(region + age / 40, 1))
    seen = {"region": region, "age": age, "income": income, "vip": random.random(rows) < 0.005}
    spent = (random.random(rows) < 0.1 + 0.1 * offer) * income
    return pd.DataFrame(
        {f"obs.{k}": x for k, x in seen.items()} | {"action": offer, "reward": spent}
    )


def series(move, act=lambda state, random: random.integers(2), seed=0, rows=ROWS, noise=2):
    """A state moves with each action, beside columns of noise that have nothing to do with it."""
    random, state, steps = np.random.default_rng(seed), 0, []
    for _ in range(rows):
        steps.append((state, action := act(state, random)))
        state = move(state, action, random)
    table = pd.DataFrame(steps, columns=["obs.state", "action"])
    for column in range(noise):
        table[f"obs.noise{column}"] = random.normal(size=rows)
    return table.assign(reward=random.normal(size=rows))


def leak(state, action, random):
    return state / 2 + action + random.normal()


def machines(count):
    each = (series(leak, seed=k, rows=ROWS // count).assign(unit=f"m{k}") for k in range(count))
    return pd.concat(each).rename_axis("turn").reset_index()


def times(seed=0):
    seconds = np.sort(np.random.default_rng(seed).integers(20_000, size=ROWS))
    return pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s")


SEPARATE = {
    "plain": lambda x: x,
    "sorted by an amount": lambda x: x.sort_values("obs.age"),
    "grouped by a code": lambda x: x.sort_values("obs.region", kind="stable"),
    "grouped by the action": lambda x: x.sort_values("action", kind="stable"),
    "with times that repeat": lambda x: x.assign(timestamp=times()),
    "newest first": lambda x: x.assign(created=times()[::-1]),
    "with the day": lambda x: x.assign(
        **{"obs.day": (day := x.index // 150 % 7)}, reward=x.reward + day
    ),
    "with a store's id": lambda x: x.assign(
        store_id=np.random.default_rng(0).integers(9, size=ROWS)
    ),
    "each its own session": lambda x: x.assign(session_id=x.index),
    "each cut": lambda x: x.assign(truncated=True),
    "with the hour, and few in each": lambda x: x.assign(**{"obs.Hour": x.index // 3 % 24}),
    "with more of the calendar than of the customer": lambda x: x[["obs.age", "action"]].assign(
        **{"obs.day_of_week": x.index // 40 % 7, "obs.is_weekend": x.index // 40 % 7 > 4}
    ),
    "grouped by its only column": lambda x: x[["obs.region", "action", "reward"]].sort_values(
        "obs.region", kind="stable"
    ),
    "where some customers click twice": lambda x: x.assign(
        **{"obs.age": x["obs.age"].where(x.index % 8 > 0).ffill().bfill()}
    ),
    "with no context": lambda x: x[["action", "reward"]].assign(obs=1),
}
CONSECUTIVE = {
    "a leaky store": lambda: series(leak),
    "a short one": lambda: series(leak, rows=200),
    "among much noise": lambda: series(leak, noise=60),
    "a controller that never varies": lambda: series(leak, lambda state, _: int(state < 1)),
    "a state that no action moves": lambda: series(lambda x, _, random: 0.99 * x + random.normal()),
    "one with the hour": lambda: series(leak).assign(**{"obs.hour": np.arange(ROWS) % 24}),
    "a coarse sensor, and an action that is held": lambda: pd.DataFrame(
        {"obs": np.round(3 * np.sin(t := np.arange(ROWS) / 90)), "action": 1 * (np.cos(t) > 0)}
    ),
    "a state that only the action sets": lambda: series(
        lambda _, action, random: action + random.normal(0, 3)
    ),
    "a switch": lambda: series(lambda state, action, _: state ^ action),
    "a budget that only falls": lambda: series(lambda state, action, _: state - action),
    "a rare repair": lambda: series(
        lambda state, action, random: 0 if action else state | (random.random() < 0.03),
        lambda state, random: int(random.random() < 0.05),
    ),
    "a late reward": lambda: (x := series(lambda *_: 0)).assign(
        reward=x.reward + x.action.shift(12, fill_value=0)
    ),
    "machines in turn": lambda: (
        machines(40).sort_values(["turn", "unit"]).drop(columns=["turn", "unit"])
    ),
    "machines at random": lambda: (
        (x := machines(100))
        .assign(turn=x.turn + np.random.default_rng(0).random(ROWS))
        .sort_values("turn")
        .drop(columns="turn")
    ),
    "shuffled, with times": lambda: (
        series(leak).assign(step=range(ROWS)).sample(frac=1, random_state=0)
    ),
}


@pytest.mark.parametrize("form", SEPARATE)
def test_rows_that_do_not_follow_from_each_other_are_each_an_episode(form):
    for seed in range(3):
        log = read(SEPARATE[form](customers(seed)).reset_index(drop=True))
        assert log.is_one_step and log.steps == ROWS
        assert any("one-step decision" in note for note in log.info.notes)


@pytest.mark.parametrize("form", CONSECUTIVE)
def test_a_time_series_is_not_mistaken_for_them(form):
    log = read(CONSECUTIVE[form]().reset_index(drop=True))
    assert not log.is_one_step and any("rows=separate" in note for note in log.info.notes)


def test_the_user_and_the_tables_own_marks_have_the_last_word():
    assert read(series(leak), "rows=separate").is_one_step
    assert read(customers(), "rows=consecutive").lengths.tolist() == [ROWS]
    assert read(customers().assign(episode=np.arange(ROWS) // 10)).lengths.max() == 10
    with pytest.raises(rollick.Refused, match="add episode=unit_id .* add rows=separate"):
        read(machines(40).rename(columns={"unit": "unit_id"}))


def test_too_few_rows_to_tell_are_read_as_the_policys_own_were():
    few = customers(rows=150)
    assert read(few.assign(episode=range(150))).is_one_step
    assert not read(few).is_one_step and read(few, about=read(customers()).about).is_one_step


def test_a_run_that_took_the_rows_for_one_history_resumes_so():
    known = Remembered(read(customers()).columns, is_resumed=True)
    assert not reading.read(customers(), None, known).is_one_step


def test_a_row_that_lacks_a_value_can_be_left_out(capsys):
    table = customers()
    table.loc[5, "reward"] = None
    log = read(table, "gaps=cut")
    assert "1 of 2,000 rows lack a value" in capsys.readouterr().err
    assert log.is_one_step and log.returns[5] == np.float32(table.reward[6])


def test_a_policy_knows_the_rows_that_it_learned_from_in_any_order_and_company():
    first, fresh = (customers(seed).assign(**{"obs.town": list("abcd") * 500}) for seed in (0, 1))
    about = read(first, "rows=separate").about
    some = first[first["obs.town"] != "a"].sample(frac=0.5, random_state=0)
    assert read(some, "rows=separate").has_taught(about)
    assert read(pd.concat([fresh, first]), "rows=separate").has_taught(about)
    assert not read(fresh, "rows=separate").has_taught(about)


def test_a_short_list_of_prices_is_a_choice_where_each_row_is_a_decision():
    table = customers().assign(action=lambda x: 4.99 + 5 * x.action)
    space = read(table).info.action_space
    assert repr(space) == "{4.99, 9.99, 14.99, 19.99}" and 9.99 in space and 10 not in space
    for columns in ("amounts=action", "rows=consecutive"):
        assert not read(table, columns).choices
