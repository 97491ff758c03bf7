"""Reading a table as a log."""

import re
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from gymnasium import spaces
from pyarrow import csv, parquet

import rollick
from rollick.datasets import cells, reading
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


def arrays(log):
    parts = log.observations, log.actions, log.rewards, log.lengths, log.terminated
    return [part.tolist() for part in parts]


def test_a_table_gives_episodes_and_spaces_and_a_last_row_is_a_cut():
    log = read()
    assert log.observations.T.tolist() == [[1200.5, 7, 8, 8, 9, 10, 10], [1, 0, 1, 1, 2, 1, 1]]
    assert log.words == {"mode": ["cool", "heat", "off"]}
    assert log.info.action_space == spaces.Discrete(3, start=3)
    assert (log.returns.tolist(), log.usable.tolist()) == ([4.5, 24], [3, 1])
    assert read(columns=COLUMNS.replace("terminated=done", "")).usable.tolist() == [2, 1]
    amounts = read(columns="observation=stock action=profit,order reward=profit time=")
    assert amounts.info.action_space == spaces.Box(np.float32([-1.5, 3]), np.float32([16, 5]))


SAVED = {
    "windows": lambda x: "\ufeff" + x.replace("\n", "\r\n"),
    "european": lambda x: x.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "tabs and capitals": lambda x: x.replace(",", "\t").upper(),
    "title and blank rows": lambda x: "Orders,,,,,,\n\n" + x.replace("\nb,1", "\n\n,,,,,,\nb,1"),
    "padding": lambda x: x.replace(",", " , "),
    "thousands": lambda x: x.replace("1200.5", '"1,200.50"').replace("-", "\N{MINUS SIGN}"),
    "accounts": lambda x: x.replace("-1.5", "(1.5)"),
    "day first": lambda x: re.sub(r"([ab]),(\d)", r"\1,2\2/02/2024", x),
    "dates": lambda x: x.replace("a,", "a,2024-01-0").replace("b,", "b,2024-02-0"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_a_spreadsheet_saves_it_reads_like_the_clean_one(form):
    assert arrays(read(SAVED[form](CLEAN))) == arrays(read())


def test_parquet_and_a_data_frame_in_any_batches_read_like_the_csv(monkeypatch):
    expected, table = arrays(read()), csv.read_csv("log.csv")
    parquet.write_table(table, "log.parquet")
    for rows in (1, 2, 3, 100):
        monkeypatch.setattr(cells, "BATCH_ROWS", rows)
        for source in ("log.parquet", table, pyarrow.table(table.to_pydict())):
            assert arrays(reading.read(source, Columns.of(COLUMNS))) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("a,2,7,", "\na,2,,", "row 4 of log.csv, the column stock has no value"),
        ("4,8", "4,NaN", "row 5 .* profit has no value"),
        ("4,8", "4,eight", "row 5 .* profit holds 'eight', which is not a number"),
        ("4,8", "4,1e99", "row 5 .* too large"),
        ("a,3", "a,5", "row 4 .* day jumps to '5', after a gap of 3 steps"),
        ("a,3", "a,2", "row 4 .* day .* out of order"),
        ("b,2", "a,4", "row 6 .* run goes back to 'a'"),
        ("true", "maybe", "row 4 .* done holds 'maybe'"),
        ("stock", "stok", "no column stock. Did you mean stok?"),
        ("mode", "stock", "no column mode"),
        (",16,false", "", "cannot be read as a table.*Row #6"),
        (CLEAN[CLEAN.index("\n") :], "\n", "no rows"),
    ],
)
def test_a_fault_is_named_by_its_row_and_column(old, new, message):
    with pytest.raises(rollick.Refused, match=message):
        read(CLEAN.replace(old, new))


def test_what_could_be_read_two_ways_is_refused():
    with pytest.raises(rollick.Refused, match="row 2 .* '1.200'.* decimals or thousands"):
        read(CLEAN.replace(",", ";").replace("1200.5", "1.200").replace("1.5", "1"))
    with pytest.raises(rollick.Refused, match="row 2 .* '01/02/2024'.* two ways"):
        read(re.sub(r"([ab]),(\d)", r"\1,0\2/02/2024", CLEAN))
    with pytest.raises(rollick.Refused, match="not UTF-8"):
        read(CLEAN.encode("utf-16"))
    with pytest.raises(rollick.Refused, match="has no role rewrd. Did you mean reward"):
        read(columns="rewrd=profit")
    with pytest.raises(rollick.Refused, match="No column of log.csv is named as the observation"):
        read(columns="action=order")
