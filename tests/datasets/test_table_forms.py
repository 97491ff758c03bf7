"""One random log, written in many forms, is read back as it was."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pytest

from rollick.datasets import formats, reading
from rollick.datasets.columns import Columns

COLUMNS = Columns.of("observation=stock,price,city action=order")
CITIES = ["genève", "münchen", "na", "zürich"]
DATES = "%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d %b %Y %H:%M"
AMOUNTS = {
    ".": ["{:.2f}", "{:,.2f}", "${:,.2f}", "{:.2f} kg", "{:.6e}"],
    ",": ["{:.2f}", "{:,.2f}", "{:,.2f} €"],
}


def random_log(random):
    lengths = random.integers(3, 9, random.integers(4, 8))
    count, steps = lengths.sum(), np.concatenate([np.arange(length) for length in lengths])
    episodes = np.repeat(np.arange(len(lengths)), lengths)
    is_last = np.append(np.diff(episodes) != 0, True)
    start = pd.Timestamp("2024-01-01") + pd.Timedelta(hours=random.integers(8000))
    return pd.DataFrame(
        {
            "episode": [f"run {number}" for number in episodes],
            "timestamp": start + pd.to_timedelta(6 * steps, "h"),
            # It is also the row's number, by which episodes are told apart once they are read.
            "stock": np.arange(count),
            "price": random.integers(-300_000, 300_000, count) / 100,
            "city": np.array(CITIES)[random.permutation(count) % 4],
            "order": random.choice([10, 20, 50], count),
            "reward": random.integers(-40, 40, count) / 4,
            "terminated": is_last & (random.random(count) < 0.5),
        }
    )


def rearranged(frame, random):
    rows = [
        frame,
        frame[::-1],
        frame.sort_values("timestamp", kind="stable"),
        frame.iloc[random.permutation(len(frame))],
    ][random.integers(4)]
    rows = rows.assign(
        note=random.choice(["ok", "late, again", 'a 5" pipe', "it's; fine"], len(rows))
    )
    return rows[random.permutation(rows.columns)].reset_index(drop=True)


def as_csv(frame, random, stem):
    mark, is_sorted = random.choice([".", ","]), frame["stock"].is_monotonic_increasing
    amount, flags = random.choice(AMOUNTS[mark]), [("True", "False"), ("1", "0"), ("yes", "no")]
    marks = str.maketrans(".,", ",.") if mark == "," else {}
    true, false = flags[random.integers(3)]
    # Shuffled dates may be day first or month first, for all that one can tell.
    dates = DATES[random.integers(len(DATES)) if is_sorted else 0]
    frame = frame.assign(
        price=[amount.format(price).translate(marks) for price in frame["price"]],
        reward=[str(reward).translate(marks) for reward in frame["reward"]],
        terminated=np.where(frame["terminated"], true, false),
        timestamp=frame["timestamp"].dt.strftime(dates),
    )
    path = stem + random.choice([".csv", ".TSV", ".csv.gz", ".csv.bz2", ".csv.xz", ".csv.zip"])
    frame.to_csv(
        path,
        sep=random.choice([",", ";", "\t", "|"]),
        encoding=random.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        lineterminator=random.choice(["\n", "\r\n"]),
        quoting=int(random.integers(2)),
        index=bool(random.integers(2)),
    )
    return path


def as_workbook(frame, random, stem):
    with pd.ExcelWriter(f"{stem}.xlsx") as book:
        pd.DataFrame({"notes": ["Exported by the plant"]}).to_excel(book, sheet_name="About")
        offsets = {name: int(random.integers(3)) for name in ("startrow", "startcol")}
        frame.to_excel(book, sheet_name="Log", index=False, **offsets)
    return f"{stem}.xlsx"


def as_typed(frame, random, stem):
    json_options = {"orient": "records", "date_format": "iso"}
    writers = {
        ".parquet": frame.astype({"city": "category"}).to_parquet,
        ".feather": frame.to_feather,
        ".jsonl": lambda path: frame.to_json(path, lines=True, **json_options),
        ".jsonl.gz": lambda path: frame.to_json(path, lines=True, **json_options),
        ".json": lambda path: frame.to_json(path, **json_options),
    }
    suffix = random.choice(list(writers))
    writers[suffix](stem + suffix)
    return stem + suffix


def in_memory(frame, random, stem):
    forms = frame, frame.set_index("episode"), frame.to_dict("list"), frame.to_dict("records")
    return [*forms, pyarrow.table(frame)][random.integers(5)]


def as_several(frame, random, stem):
    Path("logs").mkdir()
    Path("logs/README.txt").write_text("The plant's logs.")
    frame = frame.sort_values("stock")
    half = frame["episode"].isin(["run 0", "run 1"])
    paths = [as_workbook(frame[half], random, "logs/1"), "logs/2.csv"]
    frame[~half].to_csv(paths[1])
    return [paths, "logs", "logs/[12].*"][random.integers(3)]


@pytest.mark.filterwarnings("ignore:.*byte order mark")
@pytest.mark.parametrize(
    ("write", "seed"),
    [(as_csv, seed) for seed in range(40)]
    + [
        (write, seed)
        for write in (as_workbook, as_typed, in_memory, as_several)
        for seed in range(10)
    ],
)
def test_a_log_is_read_back_from_any_form(write, seed, monkeypatch):
    random = np.random.default_rng(seed)
    frame = random_log(random)
    monkeypatch.setattr(formats, "BATCH_ROWS", int(random.choice([5, 1000])))
    log = reading.read(write(rearranged(frame, random), random, "log"), COLUMNS)

    order = np.argsort(log.observations[log.starts, 0])
    rows = np.concatenate([np.arange(log.starts[x], log.ends[x]) for x in order])
    seen = frame[["stock", "price"]].assign(city=frame["city"].map(CITIES.index))
    assert log.words == {"city": CITIES}
    assert log.observations[rows].tolist() == seen.to_numpy(np.float32).tolist()
    assert log.actions[rows, 0].tolist() == frame["order"].tolist()
    assert log.rewards[rows].tolist() == frame["reward"].tolist()
    episodes = frame.groupby("episode")["terminated"]
    assert log.lengths[order].tolist() == episodes.size().tolist()
    assert log.terminated[order].tolist() == episodes.last().tolist()


def test_zstandard_is_read_and_an_archive_of_several_files_is_refused():
    with pyarrow.output_stream("log.csv.zst") as file:
        file.write(b"obs,action\n1,0\n2,1\n")
    assert reading.read("log.csv.zst", None).actions[:2, 0].tolist() == [0, 1]
    with zipfile.ZipFile("logs.zip", "w") as archive:
        for name in ("a.csv", "b.csv"):
            archive.writestr(name, "obs,action\n1,0\n")
    with pytest.raises(ValueError, match="holds 2 files. Unpack it"):
        reading.read("logs.zip", None)


@pytest.mark.parametrize("suffix", ["csv.gz", "xlsx", "parquet", "feather", "jsonl", "json", "zip"])
def test_a_damaged_file_is_refused_by_name(suffix):
    Path(f"log.{suffix}").write_bytes(np.random.default_rng(0).bytes(500))
    with pytest.raises(ValueError, match=f"log.{suffix} cannot be read as a table"):
        reading.read(f"log.{suffix}", None)


def test_json_lines_may_have_fields_that_change_and_a_fault_names_its_line():
    lines = '{"obs": [1, 2], "action": 0, "id": 1}\n\n{"id": "b", "action": 1, "obs": [3, 4.5]}\n'
    Path("log.jsonl").write_text(lines)
    assert reading.read("log.jsonl", None).observations[:2].tolist() == [[1, 2], [3, 4.5]]
    Path("log.jsonl").write_text(lines + '{"obs": [1,')
    with pytest.raises(ValueError, match="line 4 is not one JSON object"):
        reading.read("log.jsonl", None)
