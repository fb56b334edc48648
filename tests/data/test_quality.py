import numpy as np
import pandas as pd
import pytest

from gfbacktest.data.instrument import Instrument
from gfbacktest.data.quality import check_prices, infer_frequency, summarize_by_code


def make_closes(freq="B"):
    days = pd.date_range("2024-01-01", periods=60, freq=freq)
    steps = np.random.default_rng(0).normal(0, 0.01, (60, 3))
    return pd.DataFrame(100 * np.exp(steps.cumsum(axis=0)), days, ["A", "B", "C"])


def check_raw_closes(close):
    diagnostics = check_prices(close, dict.fromkeys(close, Instrument(adjusted=False)))
    assert all(diagnostic.message for diagnostic in diagnostics)
    return [(d.subject, d.code.removeprefix("data."), d.values) for d in diagnostics]


def test_holidays_late_listings_and_crashes_are_no_fault():
    close = make_closes().drop(pd.Timestamp("2024-01-15"))
    close.iloc[:20, 1] = np.nan
    close.iloc[30:] *= 0.78
    for frame in (close, make_closes("D"), close.iloc[:0], close[[]]):
        assert check_raw_closes(frame) == []


@pytest.mark.parametrize("after", [50, 49.2, 33.5, 66.9, 1000])
def test_a_possible_split(after):
    close = pd.DataFrame({"A": [100, after]}, pd.bdate_range("2024-01-01", periods=2))
    ((ticker, kind, values),) = check_raw_closes(close)
    assert (ticker, kind, values["prices"]) == (
        "A",
        "possible_split",
        f"2024-01-02: 100 to {after}",
    )
    assert [diagnostic.code for diagnostic in check_prices(close, {})] == ["data.large_move"]


def test_a_rise_by_half_is_no_split():
    close = pd.DataFrame({"A": [100, 152]}, pd.bdate_range("2024-01-01", periods=2))
    assert check_raw_closes(close) == []


def test_a_stale_price():
    close = make_closes()
    close.iloc[10:16, 0] = 99
    values = {"count": 1, "price": 99, "row_count": 6, "date": "2024-01-15"}
    assert check_raw_closes(close) == [("A", "stale_price", values)]


def test_a_day_that_one_ticker_lacks():
    close = make_closes()
    close.iloc[[10, 20], 1] = np.nan
    assert check_raw_closes(close) == [("B", "missing_days", {"count": 2, "date": "2024-01-15"})]


def test_a_week_that_all_lack():
    close = make_closes()[["A"]]
    values = {"count": 1, "start": "2024-01-05", "end": "2024-01-15"}
    assert check_raw_closes(close.drop(close.index[5:10])) == [("A", "gap", values)]


def test_a_seven_day_series_among_weekday_ones():
    close = make_closes("D")[["C"]].join(make_closes()[["A", "B"]])
    assert check_raw_closes(close) == [("C", "extra_days", {"count": 16, "date": "2024-01-06"})]


def test_a_series_that_stops():
    close = make_closes()
    close.iloc[50:, 2] = np.nan
    assert check_raw_closes(close) == [("C", "early_end", {"count": 1, "date": "2024-03-08"})]
    assert check_prices(close, {"C": Instrument(delisted=True)}) == []


@pytest.mark.parametrize(("freq", "name"), [("W", "weekly"), ("ME", "monthly"), ("YE", "yearly")])
def test_rows_that_are_not_daily(freq, name):
    close = make_closes(freq)[["A"]]
    assert infer_frequency(close.index.to_numpy()) == name
    assert check_raw_closes(close) == [("A", "not_daily", {"count": 1, "detail": name})]


def test_a_summary_of_warnings_names_every_ticker():
    close = pd.DataFrame([[100] * 6, [50] * 6], pd.bdate_range("2024", periods=2), list("ABCDEF"))
    (summary,) = summarize_by_code(check_prices(close, {}))
    assert (summary.code, summary.values["tickers"]) == ("data.large_move", list("ABCDEF"))
    assert summary.message.endswith("F (-50% on 2024-01-02)")
