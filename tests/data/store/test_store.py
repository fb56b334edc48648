import shutil
from pathlib import Path

import pandas as pd
import pytest

from gfbacktest.data import limits
from gfbacktest.data.instrument import Instrument
from gfbacktest.data.store import manifest, migrations, tables
from gfbacktest.errors import UserError
from gfbacktest.files import write_atomically

TEXT = "Date,A,A.B\n2024-01-15,10.5,\n2024-01-16,11.5,20.5\n"


@pytest.fixture
def add_csv(read_histories, store):
    return lambda text, replace=False: store.add_histories(
        list(read_histories(text).values()), replace
    )


def test_an_empty_store_gives_empty_results_and_creates_no_directory(store):
    assert store.read_prices().empty
    assert store.read_dataset().rates.empty
    assert store.list_tickers() == []
    with pytest.raises(UserError, match="data import"):
        store.read_table(["A"])
    assert not store.directory.exists()


def test_it_opens_with_plain_pandas(add_csv, store):
    add_csv(TEXT)
    pd.testing.assert_frame_equal(
        pd.read_parquet(store.path), store.read_prices(), check_freq=False
    )
    assert store.read_table(["A.B"]).to_dict("list") == {"A.B": [20.5]}
    with pytest.raises(UserError, match=r"Did you mean 'A\.B'"):
        store.read_table(["a.b"])


@pytest.mark.parametrize("replace", [False, True])
def test_the_same_file_twice_changes_nothing(replace, add_csv, store):
    add_csv(TEXT)
    written = store.path.stat().st_mtime_ns
    assert add_csv(TEXT, replace) == {"A": "unchanged", "A.B": "unchanged"}
    assert store.path.stat().st_mtime_ns == written


def test_one_conflict_keeps_every_series_out(add_csv, store):
    add_csv(TEXT)
    before = store.path.read_bytes()
    with pytest.raises(UserError, match="--replace"):
        add_csv("Date,C,A\n2024-01-15,1,10.5\n2024-01-16,1,12.5\n")
    assert store.path.read_bytes() == before


def test_every_displaced_version_can_come_back(add_csv, store):
    for price in (1, 2, 3):
        add_csv(f"Date,A\n2024-01-15,{price}\n", replace=True)
    store.remove_names(["A"])
    assert store.read_prices().empty
    store.restore_names(["A"], back=3)
    assert list(store.read_prices()["A"]) == [1]
    store.restore_names(["A"])
    assert list(store.read_prices()["A"]) == [3]
    with pytest.raises(UserError, match="4 earlier versions"):
        store.restore_names(["A"], back=5)


def test_a_store_past_its_limit_is_not_written(add_csv, store, monkeypatch):
    add_csv(TEXT)
    monkeypatch.setattr(limits, "MAX_SERIES_COUNT", 2)
    with pytest.raises(UserError, match="series in the store: 3"):
        add_csv("Date,C\n2024-01-15,1\n")
    assert store.list_tickers() == ["A", "A.B"]


def test_damage_anywhere_gives_a_message_or_the_right_prices(add_csv, store):
    add_csv(TEXT)
    original, expected = store.path.read_bytes(), store.read_prices()
    flipped = [
        original[:offset] + bytes([original[offset] ^ 4]) + original[offset + 1 :]
        for offset in range(0, len(original), 7)
    ]
    messages = []
    for damaged in [b"", original[:-20], *flipped]:
        store.path.write_bytes(damaged)
        try:
            pd.testing.assert_frame_equal(store.read_prices(), expected)
        except UserError as error:
            messages.append(str(error))
    assert len(messages) > 50
    assert all("is damaged" in message for message in messages)


def test_a_later_format_is_refused(add_csv, store, monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setattr(migrations, "FORMAT_VERSION", migrations.FORMAT_VERSION + 1)
        add_csv(TEXT)
    with pytest.raises(UserError, match="Upgrade"):
        store.read_prices()


def test_a_store_of_format_1_opens_whole(store, add_csv):
    """The sample was written by the first release and must never be written again."""
    shutil.copytree(Path(__file__).parent / "store_format_1", store.directory)
    assert store.read_prices().to_dict("list") == {"AAA": [50, 50, 51], "IDX": [100, 101, 99.99]}
    assert store.read_dataset().rates.to_dict("list") == {"BILL": [0, -0.25]}
    assert str(store.read_prices().index[0].date()) == "2024-01-15"
    series = manifest.read_manifest(store.directory).series
    assert series["AAA"].origin.list_sources() == ["corrected.csv", "later.csv"]
    assert series["IDX"].origin.has_base
    add_csv("Date,AAA\n2024-01-18,26\n")
    assert store.read_prices()["AAA"].iloc[-1] == 52
    store.restore_names(["AAA"])
    assert list(store.read_table(["AAA"])["AAA"]) == [10, 11]


BARS = "Date,Ticker,Open,Close,Volume\n2024-01-15,A,9,10,100\n2024-01-16,A,10,10.5,200\n"


def copy_sample(store, version):
    shutil.copytree(Path(__file__).parent / f"store_format_{version}", store.directory)


def read_everything(store):
    dataset = store.read_dataset()
    frames = {**dataset.fields, "rates": dataset.rates, "indicators": dataset.indicators}
    return {
        name: frame.to_csv() for name, frame in (frames | dataset.members).items()
    }, dataset.instruments


def test_format_1_gives_the_instruments_that_it_implies_and_is_not_touched_by_reading(store):
    copy_sample(store, 1)
    before = store.path.read_bytes()
    instruments = store.read_dataset().instruments
    assert (instruments["AAA"].adjusted, instruments["AAA"].quote) == (False, 25.5)
    assert (instruments["IDX"].adjusted, instruments["IDX"].quote) == (True, None)
    assert store.path.read_bytes() == before


@pytest.mark.parametrize(
    ("symbol", "exchange"),
    [
        ("SPY", "XNYS"),
        ("BRK-B", "XNYS"),
        ("7203.T", "XTKS"),
        ("^N225", "XTKS"),
        ("BTC-USD", None),
        ("EURUSD=X", None),
    ],
)
def test_format_1_series_from_yahoo_get_their_exchange(symbol, exchange):
    origin = {
        "kind": "prices",
        "source": "Yahoo",
        "column": "Adj Close",
        "scale": 1,
        "has_base": False,
    }
    migrations.migrate_from_format_1({"series": {symbol: {"origin": origin}}, "flags": {}})
    assert (origin["exchange"], origin["adjusted"]) == (exchange, True)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("writes", range(6))
def test_a_kill_between_any_two_writes_leaves_the_store_as_it_was(
    version, writes, store, add_csv, monkeypatch
):
    copy_sample(store, version)
    before, text, written_paths = read_everything(store), BARS.replace(",A,", ",AAA,"), []

    def write_until_killed(path, content):
        if len(written_paths) == writes or path == store.path:
            raise Killed
        written_paths.append(write_atomically(path, content))

    with monkeypatch.context() as patch:
        patch.setattr(tables, "write_atomically", write_until_killed)
        patch.setattr(
            tables, "delete_unused_files", lambda path: None
        )  # a killed process cannot clean up
        with pytest.raises(Killed):
            add_csv(text, replace=True)
    assert read_everything(store) == before
    add_csv(text, replace=True)
    assert list(store.read_table(["AAA"], "open")["AAA"]) == [9, 10]
    assert (
        len(list(store.directory.glob("series.*.parquet"))) == len(store.read_dataset().fields) - 1
    )
    store.restore_names(["AAA"])
    assert read_everything(store) == before
    store.restore_names(["AAA"], back=2 + version)
    assert list(store.read_table(["AAA"])["AAA"]) == [10, 11]


def test_a_store_of_format_2_opens_whole(store):
    """The sample was written by release 0.2 and must never be written again."""
    copy_sample(store, 2)
    dataset = store.read_dataset()
    assert {name: list(frame["AAA"].dropna()) for name, frame in dataset.fields.items()} == {
        "close": [50, 51], "open": [49, 50], "high": [52, 53], "low": [48, 49], "volume": [200, 300]
    }  # fmt: skip
    assert dataset.instruments["AAA"] == Instrument(
        closes="15:00 Asia/Tokyo", adjusted=False, splits={"2024-01-16": 2}, quote=51
    )
    assert (dataset.instruments["SMB"].factor, list(dataset.close["SMB"].dropna())) == (
        True,
        [100, 101],
    )
    assert (list(dataset.indicators["CPI"]), dataset.instruments["CPI"].delay) == ([-0.5], 14)
    assert list(dataset.rates["BILL"]) == [5.25]
    assert dataset.members["IDX"].to_numpy().tolist() == [
        ["AAA", pd.Timestamp("2020-01-15"), pd.NaT]
    ]
    store.restore_names(["AAA"])
    assert list(store.read_table(["AAA"], "open")["AAA"]) == [98, 50]


def test_fields_are_read_only_when_asked_for_and_as_they_were(add_csv, store):
    add_csv(BARS)
    dataset = store.read_dataset()
    assert list(dataset.close["A"]) == [10, 10.5]
    assert (list(dataset.fields), list(dataset.fields.computed)) == (
        ["close", "open", "volume"],
        ["close"],
    )
    add_csv(BARS.replace(",9,", ",8,"), replace=True)
    assert list(dataset.fields["open"]["A"]) == [9, 10]


def test_a_change_leaves_the_files_of_other_fields_alone(add_csv, store):
    add_csv(BARS)
    files = set(store.directory.glob("series.*.parquet"))
    add_csv("Date,B\n2024-01-17,1\n")
    assert set(store.directory.glob("series.*.parquet")) == files
    assert store.read_dataset().fields["open"].count().to_dict() == {"A": 2, "B": 0}


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"PAR1")])
def test_a_damaged_field_is_named_and_costs_no_close(damage, add_csv, store):
    add_csv(BARS)
    damage(next(store.directory.glob("series.open.*")))
    dataset = store.read_dataset()
    assert list(dataset.close["A"]) == [10, 10.5]
    with pytest.raises(UserError, match=r"series\.open\..* is damaged"):
        dataset.fields["open"]


def test_the_limits_admit_three_thousand_tickers_for_twenty_five_years():
    rows = 3000 * 25 * 253
    assert rows <= limits.MAX_STORE_CELLS
    assert rows * len(["date", "ticker", *"ohlc", "adjusted", "volume"]) <= limits.MAX_FILE_CELLS


def test_a_field_that_a_run_holds_open_on_windows_stops_no_change(add_csv, store, monkeypatch):
    def refuse_unlink(path, missing_ok=False):
        if path.exists():
            raise PermissionError

    add_csv(BARS)
    with monkeypatch.context() as windows:
        windows.setattr(Path, "unlink", refuse_unlink)
        add_csv(BARS.replace(",9,", ",8,"), replace=True)
    assert list(store.read_table(["A"], "open")["A"]) == [8, 10]
    add_csv(TEXT.replace("A", "B"))
    assert len(list(store.directory.glob("series.open.*"))) == 1


def test_restoring_several_series_reads_their_archive_once(add_csv, store, monkeypatch):
    add_csv(TEXT)
    expected = store.read_prices()
    add_csv("Date,A,A.B\n2024-01-17,3.5,4.5\n", replace=True)
    paths, read_snapshot = [], tables.read_snapshot

    def record_path(path, *arguments):
        paths.append(path)
        return read_snapshot(path, *arguments)

    monkeypatch.setattr(tables, "read_snapshot", record_path)
    assert store.restore_names(["A", "A.B"]) == ["A", "A.B"]
    assert [path.name for path in paths] == ["series.parquet", "1.parquet"]
    pd.testing.assert_frame_equal(store.read_prices(), expected)
