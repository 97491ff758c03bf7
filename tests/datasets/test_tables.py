"""Reading a table as a log: its cells, its columns, its episodes and its actions."""

import datetime
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from pytest import approx

import rollick
from rollick.datasets import delimited, reading
from rollick.datasets.columns import Columns

CLEAN = """run,day,stock,mode,order,profit,done
a,1,1200.5,heat,3,-1.5,false
a,2,7,cool,5,2,false
a,3,8,heat,3,4,true
b,1,9,off,4,8,false
b,2,10,heat,3,16,false
"""
COLUMNS = "observation=stock,mode action=order reward=profit episode=run terminated=done time=day"


def read(text=CLEAN, columns=COLUMNS):
    Path("log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return reading.read("log.csv", Columns.of(columns))


def table(columns="", delimiter=",", **cells):
    """Read a CSV with these columns. Unless it is given one, it observes each row's number."""
    count = len(next(iter(cells.values())))
    usual = {"obs": range(count), "action": np.arange(count) % 2, "reward": [1] * count}
    return read(pd.DataFrame(usual | cells).to_csv(index=False, sep=delimiter), columns)


def episodes_in(log):
    """Return each episode's first observed number, step by step."""
    pairs = zip(log.starts, log.ends, strict=True)
    return [log.observations[start:end, 0].tolist() for start, end in pairs]


def arrays(log):
    parts = log.observations, log.actions, log.rewards, log.lengths, log.terminated
    return [part.tolist() for part in parts]


def refused(message):
    return pytest.raises(rollick.Refused, match=message)


def test_a_table_gives_episodes_and_spaces_and_a_last_row_is_a_cut():
    log = read()
    assert log.observations.T.tolist() == [[1200.5, 7, 8, 8, 9, 10, 10], [1, 0, 1, 1, 2, 1, 1]]
    assert log.words == {"mode": ["cool", "heat", "off"]}
    assert log.info.action_space == spaces.Discrete(3, start=3)
    assert (log.returns.tolist(), log.usable.tolist()) == ([4.5, 24], [3, 1])
    assert read(columns=COLUMNS.replace("=done", "= truncated=done")).usable.tolist() == [2, 1]
    amounts = read(columns="observation=stock action=profit,order amounts=order")
    assert amounts.info.action_space == spaces.Box(np.float32([-1.5, 3]), np.float32([16, 5]))


def test_logged_probabilities_follow_their_rows_and_may_be_missing():
    log = table(step=[3, 2, 1], probability=["10%", "", "50%"], episode=[1, 1, 1])
    assert log.probabilities[:3] == approx([0.5, np.nan, 0.1], nan_ok=True)
    assert table("probability=p", p=[2.5, 0.5], action=[0.1, 0.2]).probabilities[0] == 2.5
    assert table("probability=", probability=[7, 8]).probabilities is None
    assert table(probability=["high", "low"]).probabilities is None


@pytest.mark.parametrize("bad", [0, -0.7, 1.5])
def test_an_impossible_probability_is_refused(bad):
    with refused(f"row 3 of log.csv, the column propensity holds {bad}, but a logged action's"):
        table(propensity=[0.5, bad])


SAVED = {
    "windows": lambda x: "\ufeff" + x.replace("\n", "\r\n"),
    "european": lambda x: x.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "tabs and capitals": lambda x: x.replace(",", "\t").upper(),
    "savetxt": lambda x: "# " + x.replace(",", " "),
    "aligned": lambda x: re.sub(r"([^,\n]+),?", lambda cell: cell[1].rjust(8), x),
    "title and blank rows": lambda x: "Orders,,,,,,\n\n" + x.replace("\nb,1", "\n\n,,,,,,\nb,1"),
    "padding": lambda x: x.replace(",", " , "),
    "a separator after each row": lambda x: x.replace("e\n", "e,\n").replace("done,", "done"),
    "R's row numbers": lambda x: re.sub(r"(?m)^(?=[ab],)", lambda at: f'"{at.start()}",', x),
    "units in the header": lambda x: x.replace("day", "Day (UTC)").replace("stock", "stock [kg]"),
    "remarks": lambda x: x.replace("\nb,1", "\n# restarted\nb,1"),
    "a full stop": lambda x: x.replace("heat", "Heat.", 1),
    "day first": lambda x: re.sub(r"([ab]),(\d)", r"\1,2\2/02/2024", x),
    "day or month first": lambda x: re.sub(r"([ab]),(\d)", r"\1,0\2/02/2024", x),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_reads_like_the_clean_one(form):
    assert arrays(read(SAVED[form](CLEAN))) == arrays(read())


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ("done\n", "done\n,,kg,,pieces,EUR,\n", "Row 2 of log.csv holds units"),
        ("b,1", CLEAN.splitlines()[0] + "\nb,1", "Row 5 of log.csv repeats the header"),
        ("16,false\n", "16,false\nTotal,,1234.5,,18,28.5,\n", "Row 7 of log.csv is a total"),
        ("16,false\n", "16,false\nb,3,1", "Row 7, the last of log.csv, is cut short"),
        ("b,1", "a Total,,1215.5,,11,4.5,\nb,1", "Row 5 of log.csv is a total"),
    ],
)
def test_a_row_that_is_no_step_is_left_out_aloud(old, new, warning, capsys):
    assert arrays(read(CLEAN.replace(old, new))) == arrays(read())
    assert warning in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("a,2,7,", "\na,2,,", "row 4 of log.csv, the column stock has no value.*gaps=cut"),
        ("a,2,7,", " \na,2,,", "row 4 of log.csv, the column stock has no value"),
        ("4,8", "4,NaN", "row 5 .* profit has no value"),
        ("4,8", "4,eight", "row 5 .* profit holds 'eight', which is not a number"),
        ("4,8", "4,8k", "row 5 .* profit holds '8k', and the rows above have no unit"),
        ("4,8", "4,1e99", "row 5 .* too large"),
        ("a,3", "a,5", "row 4 .* day jumps to '5', after a gap of 3 steps"),
        ("a,3", "a,2", "row 4 .* day .* out of order"),
        ("true", "maybe", "row 4 .* done holds 'maybe'"),
        ("true", "", "row 4 .* done has no value"),
        ("stock", "stok", "no column stock. Did you mean stok?"),
        ("mode", "stock", "no column mode"),
        (",8,false", "", "row 5 has 5 cells, and the header has 7"),
        ("16,false", "16,false,0", "row 6 has 8 cells"),
        (CLEAN[CLEAN.index("\n") :], "\n", "no rows"),
        (CLEAN, "", "log.csv is empty"),
    ],
)
def test_a_fault_is_named_by_its_row_and_column(old, new, message):
    with refused(message):
        read(CLEAN.replace(old, new))


def test_columns_that_are_misnamed_are_refused_with_the_cure():
    with refused("has no role rewrd. Did you mean reward"):
        read(columns="rewrd=profit")
    with refused("No column of log.csv is named as the observation"):
        read(columns="action=order")
    with refused("gaps= takes refuse or cut"):
        read(columns="gaps=skip")


@pytest.mark.parametrize("rows", [[100], [100, 101], [100, 300]])
@pytest.mark.parametrize("line", ["{},1,{}", "{1},{0},1"])
def test_a_stray_quote_never_takes_rows_with_it(rows, line):
    lines = [line.format(n, '"big order' if n in rows else "ok") for n in range(500)]
    with refused("row 102"):
        read("\n".join([line.format("obs", "note").replace("1", "action"), *lines]), "")


def test_a_note_may_have_several_lines():
    assert table(note=["late,\nagain, 2 days", "ok", 'a 5" pipe']).steps == 3


@pytest.mark.parametrize(
    ("cells", "meant"),
    [
        (["$12.50", "-$3.00", "($1,200.00)", "7"], [12.5, -3, -1200, 7]),
        (["EUR 9.50", "EUR 100.00"], [9.5, 100]),
        (["kr 95", "kr 1000"], [95, 1000]),
        (["1.234,50 €", "12,00 €"], [1234.5, 12]),
        (["45%", "2.5%", "0"], [0.45, 0.025, 0]),
        (["12 kg", "7 kg"], [12, 7]),
        (["21°C", "\N{MINUS SIGN}3°C"], [21, -3]),
        (["1'234.5", "12,34,567.5", "1\xa0000", "5-"], [1234.5, 1234567.5, 1000, -5]),
        (["tensor(0.5)", "tensor(10., device='cuda:0')", "np.float32(-2.0)"], [0.5, 10, -2]),
        (["TRUE", "False"], [1, 0]),
        (["1.459", "1.529"], [1.459, 1.529]),
        (["950", "1,200"], [950, 1200]),
    ],
)
def test_an_amount_is_read_as_it_is_meant(cells, meant):
    log = table(obs=cells)
    assert episodes_in(log) == [approx(meant)] and not log.words


@pytest.mark.parametrize(
    "cells",
    [
        ["03a5f6", "123456", "7bc94a"],
        ["10mg", "20mg"],
        ["1st", "2nd"],
        ["eu", "na"],
        ["18-25", "65+"],
    ],
)
def test_a_label_is_a_word_whatever_it_begins_with(cells):
    assert table(obs=cells).words == {"obs": cells}


@pytest.mark.parametrize(
    "cells",
    [
        ["off", "off", "off", "4.5", "12.5"],
        ["n", "r", "1", "2", "3"],
        ["5 kg", "0.3 t"],
        ["t=21.5", "t=3.5"],
    ],
)
def test_what_may_be_amounts_or_labels_is_refused_until_it_is_declared(cells):
    with refused("row [23] .* words=NAME"):
        table(obs=cells)
    assert table("words=obs", obs=cells).words == {"obs": sorted(set(cells))}


@pytest.mark.parametrize("delimiter", "\t;")
def test_a_mark_that_could_be_either_follows_the_other_amounts_or_is_refused(delimiter):
    prices, months = ["1,459", "2"], ["2024.01"] * 2
    with refused("row 2 .* '1,459'.* decimals or thousands. Add decimal="):
        table("", delimiter, obs=prices, episode=months)
    assert episodes_in(table("decimal=comma", delimiter, obs=prices)) == [approx([1.459, 2])]
    assert episodes_in(table("", delimiter, obs=prices, reward=["0,5", 1])) == [approx([1.459, 2])]
    assert episodes_in(table("", delimiter, obs=prices, reward=["0.5", 1])) == [[1459, 2]]


def test_the_last_rows_can_show_the_mark_and_the_encoding(monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_BYTES", 1)
    rows = ["1.200;0;Bern"] * 9000 + ["0,5;1;Zürich"]
    log = read("\n".join(["obs;action;state", *rows]).encode("cp1252"), "observation=obs,state")
    assert log.observations[[0, -1]].tolist() == [[1200, 0], [0.5, 1]]
    assert log.words == {"state": ["bern", "zürich"]}


@pytest.mark.parametrize(
    "cells",
    [
        [np.array([[1, 2]]), np.array([[3, 4.5]])],
        [[1, 2], [3, 4.5]],
        [{"x": 1, "y": 2}, {"x": 3, "y": 4.5}],
        ["[1. 2.]", "[3.\n 4.5]"],
        ["(1, 2)", "(3, 4.5)"],
        ["tensor([1., 2.])", "array([3, 4.5], dtype=float32)"],
    ],
)
def test_a_column_of_arrays_is_a_column_for_each_number(cells):
    frame = pd.DataFrame({"obs": cells, "action": [0, 1], "note": [1, "x"]})
    assert reading.read(frame, None).observations[:2].tolist() == [[1, 2], [3, 4.5]]


def test_arrays_of_different_sizes_are_refused():
    with refused("row 3 .* the rows above hold 2 numbers"):
        table(obs=["[1, 2]", "[3]"])


def test_columns_are_found_by_a_stem_a_pattern_or_a_number():
    text = "obs_10,obs_2,obs_max,action\n1,2,3,0\n4,5,6,1\n"
    assert read(text, "").columns["observation"] == ["obs_2", "obs_10"]
    assert read(text, "observation=obs*").observations[0].tolist() == [1, 2, 3]
    for own in (text, text.partition("\n")[2]):
        assert episodes_in(read(own, "observation=#3 action=#4")) == [[3, 6]]


@pytest.mark.parametrize(
    ("cells", "terminated"),
    [
        ({"terminated": [0, 0, 0, 1], "truncated": [0, 1, 0, 0]}, [False, True]),
        ({"done": [0, 1, 0, 1]}, [True, True]),
        ({"done": [0, 1, 0, 1], "timeout": ["", "x", "", ""]}, [False, True]),
        ({"Terminal": ["no", "no", "no", "yes"], "done": [0, 1.0, 0, 1]}, [False, True]),
        ({"is_first": ["WAHR", "FALSCH"] * 2}, [False, False]),
        ({"traj_id": [7, 7, 3, 3], "terminal": ["A", "B", "A", "C"]}, [False, False]),
        ({"step": [0, 1, 0, 1]}, [False, False]),
        ({"next_obs": [1, 9, 3, 4]}, [False, False]),
    ],
)
def test_whatever_plainly_marks_an_episode_is_followed(cells, terminated):
    log = table(**cells)
    assert (episodes_in(log), log.terminated.tolist()) == ([[0, 1], [2, 3]], terminated)


@pytest.mark.parametrize(
    ("cells", "message", "cure", "episodes"),
    [
        ({"pump_id": [*"aaabbb"]}, "episode=pump_id", "episode=pump_id", [[0, 1, 2], [3, 4, 5]]),
        ({"at": ["9:00", "8:00", "7:00"]}, "time=at", "time=at", [[2, 1, 0]]),
        ({"next_obs": [2, 0, 1, 1]}, "not in order", "episode=", [[0, 1, 2, 3]]),
        ({"time": [1, 2, 3, 7, 8]}, "row 5 .* gaps=cut", "gaps=cut", [[0, 1, 2], [3, 4]]),
        ({"obs": [1, 2, "?", 4]}, "row 4 .* gaps=cut", "gaps=cut", [[1, 2], [4]]),
        ({"time": [1, 1, 2, 2], "shop": [*"abab"]}, "episode=", "episode=shop", [[0, 2], [1, 3]]),
    ],
)
def test_what_would_be_misread_is_refused_with_a_cure_that_works(cells, message, cure, episodes):
    with refused(message):
        table(**cells)
    assert episodes_in(table(cure, **cells)) == episodes


@pytest.mark.parametrize(
    ("cells", "episodes"),
    [
        ({"episode": [*"abab"]}, [[0, 2], [1, 3]]),
        ({"episode": [*"aaabbbaaa"]}, [[0, 1, 2], [3, 4, 5], [6, 7, 8]]),
        ({"episode": [*"abaab"], "step": [2, 1, 0, 1, 0]}, [[2, 3, 0], [4, 1]]),
        ({"timestamp": [40, 30, 20, 10], "done": [1, 0, 1, 0]}, [[3, 2], [1, 0]]),
        ({"episode": [*"aabb"], "date": ["2024-03-01"] * 4}, [[0, 1], [2, 3]]),
        ({"date": ["2024-03-01", "2024-03-02"], "time": ["23:00", "00:00"]}, [[0, 1]]),
        ({"date": ["2024-03-01"] * 2 + ["2024-03-02"], "hour": [22, 23, 0]}, [[0, 1, 2]]),
        ({"timestamp": np.cumsum(np.arange(30) ** 2 % 17 + 1)}, [list(range(30))]),
    ],
)
def test_rows_are_put_in_order_by_episode_and_then_by_time(cells, episodes):
    assert episodes_in(table(**cells)) == episodes


TIMES = [
    ["23:30", "23:45", "00:00", "00:15"],
    [
        "3/14/2024 11:00:00 AM",
        "3/14/2024 12:00:00 PM",
        "3/14/2024 1:00:00 PM",
        "3/14/2024 2:00:00 PM",
    ],
    ["3/4/2024 8:00", "3/4/2024 9:00", "3/4/2024 10:00", "3/4/2024 11:00"],
    ["30.03.24", "31.03.24", "01.04.24", "02.04.24"],
    ["11/01/2024", "12/01/2024", "13/01/2024", "14/01/2024"],
    ["01-11-2017", "01-12-2017", "01-01-2018", "01-02-2018"],
    ["30 Jan 2024", "31 Jan 2024", "1 Feb 2024", "2 Feb 2024"],
    [" 08/01  23:30:00", " 08/01  23:45:00", " 08/01  24:00:00", " 08/02  00:15:00"],
    ["Nov-23", "Dec-23", "Jan-24", "Feb-24"],
    ["2023Q3", "2023Q4", "2024Q1", "2024Q2"],
    ["2023-11", "2023-12", "2024-01", "2024-02"],
    ["2024-02-29", "2024-03-01", "2024-03-04", "2024-03-05"],  # working days
    [20240130, 20240131, 20240201, 20240202],
    [f"2024-03-31T0{x}" for x in ("0:00+01:00", "1:00+01:00", "3:00+02:00", "4:00+02:00")],
    [f"2024-01-01 00:00:0{x}" for x in ("0", "0.500000", "1", "1.500000")],
    pd.to_timedelta([22, 23, 24, 25], "h"),
    pd.date_range("2024-01-01", periods=4, freq="10ms", tz="Asia/Tokyo"),
    [datetime.time(hour) for hour in range(4)],
]


@pytest.mark.parametrize("times", TIMES, ids=lambda times: str(times[0]))
def test_a_time_shows_the_order_and_the_gaps_however_it_is_written(times):
    frame = pd.DataFrame({"time": times, "obs": range(4), "action": 0})
    for source in (lambda own: reading.read(own, None), lambda own: read(own.to_csv(), "")):
        assert episodes_in(source(frame)) == episodes_in(source(frame[::-1])) == [[0, 1, 2, 3]]
        with refused("time jumps to"):
            source(frame.drop(2))


def test_dates_that_give_two_orders_are_refused():
    with refused("row 3 .* two ways, as '2024-0.-0.' or '2024-0.-0.'"):
        table(date=["01/02/2024", "02/01/2024"])


def test_a_data_frame_may_have_its_times_as_its_index():
    frame = pd.DataFrame({"obs": range(3), "action": 0}, pd.date_range("2024-01-01", periods=3))
    assert episodes_in(reading.read(frame[::-1], None)) == [[0, 1, 2]]


def test_a_files_episodes_are_its_own_unless_their_times_go_on():
    def read_files(*texts):
        for name, text in zip(("part-9.csv", "part-10.csv"), texts, strict=True):
            Path(name).write_text(text)
        return episodes_in(reading.read("part-*.csv", None))

    first = "episode,step,obs,action\n0,0,1,0\n0,1,2,0\n"
    assert read_files(first, "obs,action,step,episode\n3,0,0,0\n4,0,1,0\n") == [[1, 2], [3, 4]]
    assert read_files(first, "obs,action,step,episode\n3,0,2,0\n4,0,3,0\n") == [[1, 2, 3, 4]]
    assert read_files(first, "obs,action,step,episode\n3,0,8,0\n4,0,9,0\n") == [[1, 2], [3, 4]]
    assert read_files("obs,action\n1,0\n", "obs,action\n2,0\n") == [[1], [2]]
    with refused("The episode is absent in part-10.csv"):
        read_files(first, "obs,action\n2,0\n")
    with refused("In row 3 of part-10.csv, the column obs has no value"):
        read_files("obs,action\n1,0\n", "obs,action\n2,0\n,0\n")
    with refused("No file matches"):
        reading.read("other-*.csv", None)


def test_the_actions_are_those_that_were_logged():
    articles = [4006381333931, 4006381333932, 1010]
    log = table(action=articles)
    assert log.about["choices"] == {"action": sorted(articles)}
    assert log.actions[:3, 0].tolist() == articles and log.info.action_space.sample() in articles
    mixed = table("action=fan,power,brake", fan=[0, 2, 2], power=[0.5, 1, 3], brake=[0, 0, 0])
    assert str(mixed.info.action_space) == "{0, 2} x [0.5, 3] x [0, 0]"
    assert not mixed.has_quantities and table(action=5 * np.arange(20)).has_quantities


def test_another_log_is_read_by_the_policys_names_and_words():
    about = read().about
    other = "mode,order,profit,stock\noff,3,1,20\nOFF,4,1,30\n"
    Path("other.csv").write_text(other)
    for columns in (None, Columns.of("observation=mode,stock")):
        log = reading.read_for_policy("other.csv", columns, about)
        assert log.observations[:2].tolist() == [[20, 2], [30, 2]]
    Path("other.csv").write_text(other.replace("mode", "Modus"))
    log = reading.read_for_policy("other.csv", Columns.of("observation=Modus,stock"), about)
    assert log.observations[0].tolist() == [20, 2]
    Path("other.csv").write_text(other.replace("OFF", "dry"))
    with refused("row 3 of other.csv, the column mode holds 'dry', a word that the policy's own"):
        reading.read_for_policy("other.csv", None, about)
    Path("other.csv").write_text("obs.stock,obs.price,order,profit\n1,2,3,4\n")
    with refused("observation is stock, mode, and that of other.csv has no column mode"):
        reading.read_for_policy("other.csv", None, about)
    Path("other.csv").write_text(other.replace("profit", "gain"))
    with refused("An estimate needs rewards"):
        reading.read_for_policy("other.csv", None, about)
