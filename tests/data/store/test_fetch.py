"""The real yfinance library, given mocked replies through its session. No socket is opened."""

import datetime
import json
import socket
import zlib
from pathlib import Path

import curl_cffi
import exchange_calendars
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import requests
from click.testing import CliRunner
from yfinance import cache
from yfinance.data import SingletonMeta

from gfbacktest.cli import main
from gfbacktest.data.calendar.symbols import YAHOO_EXCHANGES
from gfbacktest.data.store import yahoo
from gfbacktest.data.store.fetch import DEFAULT_TICKERS, fetch_tickers

from .fake_yahoo import BARS, ERROR, ZONE, FakeYahooAdapter

DAYS = pd.bdate_range("2024-01-02", periods=120)
CLOSE = pd.Series(100 * np.exp(np.random.default_rng(2).normal(0, 0.01, 120).cumsum()), DAYS)


@pytest.fixture
def server(monkeypatch):
    """Also fails the test if anything tries the network, even where the library hides the error."""
    attempts = []

    def refuse_connection(*args, **kwargs):
        attempts.append(args)
        raise OSError("no network in tests")

    monkeypatch.setattr(socket.socket, "connect", refuse_connection)
    monkeypatch.setattr(socket, "getaddrinfo", refuse_connection)
    monkeypatch.setattr(curl_cffi.Curl, "perform", refuse_connection)  # libcurl has its own sockets
    server, session = FakeYahooAdapter(), requests.Session()
    session.adapters.clear()
    session.mount("https://", server)
    client_class = yahoo.YahooClient
    monkeypatch.setattr(yahoo, "YahooClient", lambda directory: client_class(directory, session))
    monkeypatch.setattr(yahoo.time, "sleep", server.delays.append)
    # The library's state lasts as long as the process; each test is a new command.
    monkeypatch.setattr(SingletonMeta, "_instances", {})
    monkeypatch.setattr(cache._TzCacheManager, "_tz_cache", None)
    monkeypatch.setattr(cache._CookieCacheManager, "_Cookie_cache", None)
    yield server
    assert not attempts


@pytest.fixture
def fetch(server, store):
    return lambda *tickers, **options: fetch_tickers(
        store, yahoo.YahooClient(store.directory / "yfinance"), tickers, **options
    )


def read_returns(store):
    close = store.read_prices()["SPY"]
    return (close / close.shift() - 1).to_numpy()[1:]


def test_the_command_brings_sectors_and_the_rate_and_stays_in_the_workspace(server, store):
    server.adjusted = dict.fromkeys(DEFAULT_TICKERS, CLOSE) | {"^IRX": 0 * CLOSE - 0.01}
    result = CliRunner().invoke(main, ["--workspace", store.directory.parent, "data", "fetch"])
    assert result.exit_code == 0, result.output
    assert (len(store.list_tickers()), store.list_tickers("rate")) == (12, ["^IRX"])
    assert list(store.read_prices().index) == list(DAYS)
    np.testing.assert_allclose(store.read_prices()["XLK"], CLOSE, rtol=1e-7)
    for manager in (cache._TzDBManager, cache._CookieDBManager, cache._ISINDBManager):
        assert Path(manager.get_location()).is_relative_to(store.directory)


def test_the_command_keeps_what_came_and_exits_non_zero(server, store):
    server.adjusted["SPY"] = CLOSE
    arguments = ["data", "fetch", "nope", "../x", "spy", "--start", "2024-03-01"]
    result = CliRunner().invoke(main, ["--workspace", store.directory.parent, *arguments])
    assert result.exit_code == 1
    assert "NOPE: unknown to Yahoo" in result.stderr
    assert "../X: not a Yahoo symbol" in result.stderr
    assert store.read_table(["SPY"]).index[0] == pd.Timestamp("2024-03-01")


@pytest.mark.parametrize("seen_before", [False, True])
@pytest.mark.parametrize(
    ("fault", "cause", "delays", "kept"),
    [
        ((404, ERROR), "unknown to Yahoo", [], ["A", "C"]),
        ((500, ERROR), "server failed (HTTP 500)", [2], ["A", "C"]),
        ((500, "<html>"), "server failed (HTTP 500)", [2], ["A", "C"]),
        ((200, "Will be right back"), "server failed", [2], ["A", "C"]),
        ((401, "{}"), "refused access (HTTP 401)", [], ["A"]),
        ((403, "<html>"), "refused access (HTTP 403)", [], ["A"]),
        ((429, "Too Many Requests"), "rate-limited", [2, 8, 30], ["A"]),
        (requests.ConnectionError(), "no network", [2], ["A"]),
    ],
)
def test_a_failure_is_named_by_its_true_cause(
    fault, cause, delays, kept, seen_before, server, fetch
):
    server.adjusted = dict.fromkeys("ABC", CLOSE)
    if seen_before:  # the library then knows the time zone, and fails in another place
        fetch("B")
    server.faults["B"] = fault
    result = fetch("A", "B", "C")
    assert cause in result.failures["B"]
    assert result.failures.get("C", "not tried") == "not tried"
    assert (server.delays, list(result.outcomes)) == (delays, kept)


def test_an_empty_reply_stores_nothing(server, fetch, store):
    server.adjusted["SPY"] = CLOSE
    assert "no prices" in fetch("SPY", start=datetime.date(2024, 12, 1)).failures["SPY"]
    assert store.list_tickers() == []


def test_a_rate_limit_that_lifts(server, fetch, monkeypatch):
    server.adjusted["SPY"], server.faults["SPY"] = CLOSE, (429, "Too Many Requests")
    monkeypatch.setattr(yahoo.time, "sleep", lambda seconds: server.faults.clear())
    assert fetch("SPY").outcomes == {"SPY": "new"}


def test_what_came_before_an_interrupt_is_kept(server, fetch, store):
    server.adjusted["A"], server.faults["B"] = CLOSE, KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        fetch("A", "B")
    assert store.list_tickers() == ["A"]


@pytest.mark.parametrize(("now", "rows"), [("12:00", 119), ("16:10", 119), ("17:00", 120)])
def test_an_unfinished_bar_is_left_out(now, rows, server, fetch, store, monkeypatch):
    server.adjusted["SPY"] = CLOSE
    server.session_end = pd.Timestamp(f"{DAYS[-1].date()} 16:00", tz=ZONE)
    monkeypatch.setattr(
        pd.Timestamp,
        "now",
        lambda tz: pd.Timestamp(f"{DAYS[-1].date()} {now}", tz=ZONE).tz_convert(tz),
    )
    fetch("SPY")
    assert len(store.read_prices()) == rows


@pytest.mark.parametrize(
    ("factor", "kind", "event"),
    [
        (0.25, "splits", {"numerator": 4, "denominator": 1, "splitRatio": "4:1"}),
        (0.9951, "dividends", {}),
    ],
)
def test_a_second_fetch_after_an_adjustment(factor, kind, event, server, fetch, store):
    server.adjusted["SPY"] = CLOSE[:100]
    fetch("SPY")
    before = read_returns(store)
    assert fetch("SPY").outcomes == {"SPY": "unchanged"}
    stamp = int((DAYS[110] + pd.Timedelta("14h")).timestamp())
    server.adjusted["SPY"] = CLOSE * factor
    if kind == "dividends":
        server.traded["SPY"] = CLOSE.where(DAYS[110] > DAYS, CLOSE * factor)
        event = {"amount": (1 - factor) * CLOSE.iloc[109]}
    server.events = {kind: {str(stamp): {"date": stamp, **event}}}
    assert fetch("SPY").outcomes["SPY"].startswith("added 20 rows")
    assert read_returns(store)[:99].tobytes() == before.tobytes()
    np.testing.assert_allclose(read_returns(store), CLOSE.pct_change()[1:], atol=1e-6)


@pytest.mark.parametrize("wrong", [slice(97, None), slice(90, 91), slice(68, 69)])
def test_yahoo_may_revise_its_own_recent_prices(wrong, server, fetch, store):
    """A dividend posted late, a bad print, and one on the first day of the overlap."""
    server.adjusted["SPY"] = CLOSE[:100].copy()
    server.adjusted["SPY"].iloc[wrong] *= 0.99
    fetch("SPY")
    before = read_returns(store)
    server.adjusted["SPY"] = CLOSE * 0.98
    assert f"revision from {DAYS[wrong.start].date()}" in fetch("SPY").outcomes["SPY"]
    np.testing.assert_allclose(read_returns(store), CLOSE.pct_change()[1:], atol=1e-6)
    assert list(read_returns(store)[: wrong.start - 1]) == list(before[: wrong.start - 1])
    store.restore_names(["SPY"])
    assert list(read_returns(store)) == list(before)


def test_imported_prices_give_way_only_to_replace(server, fetch, store, read_histories):
    store.add_histories([read_histories((CLOSE[:100] + 50).rename("SPY").to_csv())["SPY"]])
    server.adjusted["SPY"] = CLOSE
    assert "--replace" in fetch("SPY").failures["SPY"]
    assert fetch("SPY", replace=True).outcomes == {"SPY": "replaced 100 rows"}
    assert len(store.read_prices()) == 120


def import_closes(store, read, closes):
    store.add_histories([read(closes.rename("SPY").to_csv())["SPY"]])


def convert_to_format_2(store):
    """Rewrite the footer as release 0.2.0 wrote it, with no record of the fetched rows."""
    table = pq.read_table(store.path)
    footer = json.loads(pq.read_metadata(store.path).metadata[b"gfbacktest"])
    footer |= {"format": 2, "flags": {}}
    for entry in footer["series"].values():
        del entry["origin"]["fetched"], entry["origin"]["repairs"]
        entry["instrument"].pop("currency", None)
        entry["origin"] |= entry.pop("instrument")
    text = json.dumps(footer)
    metadata = {"gfbacktest": text, "gfbacktest.crc32": str(zlib.crc32(text.encode()))}
    pq.write_table(table.replace_schema_metadata(metadata), store.path)


@pytest.mark.parametrize("is_format_2", [False, True])
@pytest.mark.parametrize(
    "steps",
    [
        "import:100 fetch:105",
        "fetch:80 import:100 fetch:105",
        "import:100 fetch:103 fetch:105",
        "import:80 fetch:85 import:100 fetch:105",
    ],
)
def test_imported_rows_survive_later_fetches(
    steps, is_format_2, server, fetch, store, read_histories
):
    for action, row_count in (step.split(":") for step in steps.split()):
        server.adjusted["SPY"] = CLOSE[: int(row_count)]
        if action == "import":
            import_closes(store, read_histories, server.adjusted["SPY"])
        else:
            assert not fetch("SPY").failures
    if is_format_2:
        convert_to_format_2(store)
    before = store.read_prices()
    server.adjusted["SPY"] = CLOSE.mask(DAYS[95] == DAYS, CLOSE * 1.03)
    assert "--replace" in fetch("SPY").failures["SPY"]
    assert store.read_prices().equals(before)
    assert fetch("SPY", replace=True).outcomes == {"SPY": "replaced 105 rows"}


def test_yahoo_revises_its_own_rows_after_imported_ones(server, fetch, store, read_histories):
    """The file is in cents, so its rows differ from Yahoo's by more than a revision must."""
    imported = (CLOSE[:100] / 10).round(2)
    import_closes(store, read_histories, imported)
    server.adjusted["SPY"] = CLOSE[:105].mask(DAYS[102] == DAYS[:105], CLOSE * 1.03) / 10
    fetch("SPY")
    server.adjusted["SPY"] = CLOSE / 10
    assert f"revision from {DAYS[102].date()}" in fetch("SPY").outcomes["SPY"]
    assert list(store.read_prices()["SPY"][:100]) == list(imported)
    np.testing.assert_allclose(read_returns(store)[100:], CLOSE.pct_change()[101:], atol=1e-6)


def test_yahoo_revises_a_series_that_was_only_fetched_in_format_2(server, fetch, store):
    server.adjusted["SPY"] = CLOSE.mask(DAYS[10] == DAYS, CLOSE * 1.03)
    fetch("SPY")
    convert_to_format_2(store)
    server.adjusted["SPY"] = CLOSE
    assert f"revision from {DAYS[10].date()}" in fetch("SPY").outcomes["SPY"]


@pytest.mark.parametrize("is_format_2", [False, True])
def test_an_imported_field_is_not_lost_to_a_fetch(
    is_format_2, server, fetch, store, read_histories
):
    """Format 2 has no record of who gave a field, so there it can only be restored."""
    server.adjusted["SPY"] = CLOSE[:100]
    fetch("SPY")
    volume = read_histories((0 * CLOSE[:100] + 7).rename("SPY").to_csv(), kind="indicator")["SPY"]
    with store.open_transaction() as transaction:
        transaction.add_field("volume", volume, replace=True, force=False)
    if is_format_2:
        convert_to_format_2(store)
    server.adjusted["SPY"] = CLOSE
    assert fetch("SPY").outcomes["SPY"].startswith("added 20 rows")
    if is_format_2:
        store.restore_names(["SPY"])
    assert list(store.read_table(["SPY"], "volume")["SPY"][:100]) == [7] * 100


def test_an_earlier_start_adds_earlier_rows(server, fetch, store):
    server.adjusted["SPY"] = CLOSE
    fetch("SPY", start=DAYS[60].date())
    assert fetch("SPY", start=DAYS[0].date()).outcomes == {"SPY": "added 60 rows"}


def make_event(day, amount):
    stamp = int((day + pd.Timedelta("14.5h")).timestamp())
    return {str(stamp): {"date": stamp, "amount": amount}}


def test_bars_come_adjusted_with_the_last_quote(server, fetch, store):
    server.traded["SPY"], server.adjusted["SPY"] = CLOSE, CLOSE * 0.9
    fetch("SPY")
    dataset = store.read_dataset()
    for name, factor in BARS.items():
        np.testing.assert_allclose(dataset.fields[name]["SPY"], CLOSE * 0.9 * factor, rtol=1e-6)
    traded = dataset.fields["volume"]["SPY"] * dataset.close["SPY"]
    assert traded.iloc[0] == pytest.approx(1000 * CLOSE.iloc[0])
    assert dataset.instruments["SPY"].quote == pytest.approx(CLOSE.iloc[-1])


@pytest.mark.parametrize(
    ("kind", "zone", "end", "closes", "exchange"),
    [
        ("ETF", ZONE, "13:00", "16:00", "XNYS"),  # fetched on a half day
        ("INDEX", "Asia/Tokyo", "15:30", "15:30", "XTKS"),
        ("CRYPTOCURRENCY", "UTC", "23:59", "23:59", None),
    ],
)
def test_the_exchange_and_its_close_are_kept(
    kind, zone, end, closes, exchange, server, fetch, store
):
    server.adjusted["A"], server.session_end = CLOSE, pd.Timestamp(f"2024-11-29 {end}", tz=zone)
    server.meta = {"instrumentType": kind, "exchangeTimezoneName": zone}
    fetch("A")
    facts = store.read_dataset().instruments["A"]
    assert (facts.closes, facts.exchange) == (f"{closes} {zone}", exchange)


def test_every_exchange_has_a_calendar():
    assert set(YAHOO_EXCHANGES) <= set(exchange_calendars.get_calendar_names())


@pytest.mark.parametrize("counted_twice", [True, False])
def test_a_capital_gain_counts_once(counted_twice, server, fetch, store):
    """Where Yahoo has it right, the library's repair divides by zero."""
    gain, is_after = 0.05 * CLOSE.iloc[59], np.arange(120) >= 60
    server.traded["SPY"] = CLOSE * np.where(is_after, 0.95, 1)
    server.adjusted["SPY"] = CLOSE * np.where(is_after, 0.95, 0.9 if counted_twice else 0.95)
    server.events = {"capitalGains": make_event(DAYS[60], gain)}
    if counted_twice:
        server.events["dividends"] = make_event(DAYS[60], gain)
    assert not fetch("SPY").failures
    np.testing.assert_allclose(read_returns(store), CLOSE.pct_change()[1:], atol=1e-4)


def test_a_slip_from_pence_to_pounds_is_repaired(server, fetch, store):
    server.adjusted["SPY"] = CLOSE * np.where(np.arange(120) < 90, 100, 1)
    server.meta = {"currency": "GBp", "regularMarketPrice": 100 * CLOSE.iloc[-1]}
    fetch("SPY")
    np.testing.assert_allclose(read_returns(store), CLOSE.pct_change()[1:], atol=1e-6)


def test_a_recent_bar_that_cannot_be_repaired_costs_no_close(server, fetch, store):
    days = pd.bdate_range(end=pd.Timestamp.now().normalize() - pd.Timedelta(days=7), periods=120)
    server.adjusted["SPY"] = CLOSE.set_axis(days)
    server.traded["SPY"] = CLOSE.set_axis(days).mask(days == days[100], 0)
    server.session_end = (days[-1] + pd.Timedelta("16h")).tz_localize(ZONE)
    assert not fetch("SPY").failures
    assert len(store.read_prices()) == 120


def test_a_correction_to_an_old_day_is_picked_up(server, fetch, store):
    server.adjusted["SPY"] = CLOSE.mask(DAYS[10] == DAYS, CLOSE * 1.03)
    fetch("SPY")
    server.adjusted["SPY"] = CLOSE
    assert f"revision from {DAYS[10].date()}" in fetch("SPY").outcomes["SPY"]
    np.testing.assert_allclose(read_returns(store), CLOSE.pct_change()[1:], atol=1e-6)
    np.testing.assert_allclose(
        store.read_table(["SPY"], "open") / store.read_prices(), BARS["open"]
    )


@pytest.mark.parametrize("failures", [1, 2, 4])
def test_a_server_error_with_a_json_body_is_tried_again(failures, server, fetch):
    server.adjusted["SPY"], server.queued_replies = CLOSE, [(500, ERROR)] * failures
    assert fetch("SPY").outcomes == {"SPY": "new"}


@pytest.mark.parametrize("name", ["cookies.db", "tkr-tz.db"])
def test_a_damaged_cache_of_the_library_does_no_harm(name, server, fetch, store):
    (store.directory / "yfinance").mkdir(parents=True)
    (store.directory / "yfinance" / name).write_bytes(b"no database" * 100)
    server.adjusted["SPY"] = CLOSE
    assert fetch("SPY").outcomes == {"SPY": "new"}


def test_a_saved_cookie_of_another_name_does_no_harm(server, fetch, store):
    cache.set_cache_location(str(store.directory / "yfinance"))
    cookie = requests.cookies.create_cookie("A1", "x", domain=".yahoo.com", expires=2**31 - 1)
    cache.get_cookie_cache().store("curlCffi", {".yahoo.com": {"/": {"A1": cookie}}})
    server.adjusted["SPY"] = CLOSE
    assert fetch("SPY").outcomes == {"SPY": "new"}


def test_an_indicator_stays_one_when_it_is_fetched_again(server, fetch, store):
    server.adjusted["^VIX"] = CLOSE[:100] - 100
    fetch("^VIX", kind="indicator")
    server.adjusted["^VIX"] = CLOSE - 100
    assert fetch("^VIX").outcomes == {"^VIX": "added 20 rows"}
    assert (store.list_tickers(), store.list_tickers("indicator")) == ([], ["^VIX"])


def test_a_small_dividend_on_a_large_fall_is_stored_as_it_came(server, fetch, store):
    is_after = np.arange(120) >= 60
    server.traded["SPY"] = CLOSE * np.where(is_after, 0.94, 1)
    server.adjusted["SPY"] = server.traded["SPY"] * np.where(is_after, 1, 0.9995)
    server.events = {"dividends": make_event(DAYS[60], 0.0005 * CLOSE.iloc[59])}
    assert fetch("SPY").outcomes == {"SPY": "new"}
    assert list(store.read_prices()["SPY"]) == list(server.adjusted["SPY"].astype(np.float32))


@pytest.mark.parametrize("error", ["unit", "split", "dividend"])
def test_a_repair_is_reported_once_and_stays_undone(error, server, fetch, store):
    is_before = np.arange(120) < 60
    server.meta = {"currency": "GBp"}
    sent = CLOSE * np.where(is_before, {"unit": 0.01, "split": 4, "dividend": 0.5}[error], 1)
    expected = CLOSE.pct_change()[1:].to_numpy(copy=True)
    if error == "split":
        ratio = {"numerator": 4, "denominator": 1, "splitRatio": "4:1"}
        server.events = {"splits": {k: v | ratio for k, v in make_event(DAYS[60], 0).items()}}
    elif error == "dividend":
        server.traded["SPY"] = CLOSE
        server.events = {"dividends": make_event(DAYS[60], 0.5 * CLOSE.iloc[59])}
        expected[59] = (1 + expected[59]) / 0.995 - 1
    server.adjusted["SPY"] = sent[:100]
    assert f"on {DAYS[60].date()} (`gfbacktest data restore SPY`" in fetch("SPY").outcomes["SPY"]
    server.adjusted["SPY"] = sent[:110]
    assert fetch("SPY").outcomes == {"SPY": "added 10 rows"}
    np.testing.assert_allclose(read_returns(store), expected[:109], atol=1e-6)
    store.restore_names(["SPY"])
    server.adjusted["SPY"] = sent
    assert fetch("SPY").outcomes == {"SPY": "added 20 rows"}
    np.testing.assert_allclose(store.read_prices()["SPY"], sent, rtol=1e-6)


@pytest.mark.parametrize("factor", [1.0, 1.52])
def test_a_reused_symbol_is_refused(factor, server, fetch, store):
    server.adjusted["SPY"] = CLOSE[:50]
    fetch("SPY")
    server.adjusted["SPY"] = CLOSE[80:] * factor
    assert "share no day" in fetch("SPY").failures["SPY"]
    assert len(store.read_prices()) == 50


@pytest.mark.parametrize("row", [40, 119])
def test_a_withdrawn_tick_is_removed_and_can_be_restored(row, server, fetch, store):
    server.adjusted["SPY"] = CLOSE.mask(DAYS[row] == DAYS, CLOSE * 3)
    fetch("SPY")
    server.adjusted["SPY"] = CLOSE.drop(DAYS[row])
    assert f"removed {DAYS[row].date()}" in fetch("SPY").outcomes["SPY"]
    np.testing.assert_allclose(store.read_prices()["SPY"], server.adjusted["SPY"], rtol=1e-6)
    assert store.read_dataset().instruments["SPY"].quote == pytest.approx(
        server.adjusted["SPY"].iloc[-1]
    )
    store.restore_names(["SPY"])
    assert len(store.read_prices()) == 120


def test_an_incomplete_reply_removes_nothing(server, fetch, store):
    server.adjusted["SPY"] = CLOSE
    fetch("SPY")
    server.adjusted["SPY"] = CLOSE.drop(DAYS[40:60])
    assert "kept 20 rows" in fetch("SPY").outcomes["SPY"]
    assert len(store.read_prices()) == 120


def test_currencies_are_stored_with_the_rates_that_they_need(server, fetch, store):
    server.adjusted = {"SPY": CLOSE, "VOD.L": CLOSE, "GBPUSD=X": CLOSE[:100] / 80}
    server.meta_by_ticker = {
        "VOD.L": {"currency": "GBp"},
        "GBPUSD=X": {"instrumentType": "CURRENCY"},
    }
    assert list(fetch("VOD.L").outcomes) == ["VOD.L"]
    assert list(fetch("SPY").outcomes) == ["SPY", "GBPUSD"]
    server.adjusted["GBPUSD=X"] = CLOSE / 80
    assert fetch("SPY").outcomes["GBPUSD"] == "added 20 rows"
    dataset = store.read_dataset()
    assert (dataset.instruments["VOD.L"].currency, list(dataset.close)) == ("GBp", ["VOD.L", "SPY"])
    np.testing.assert_allclose(dataset.fx["GBPUSD"], CLOSE / 80, rtol=1e-6)
