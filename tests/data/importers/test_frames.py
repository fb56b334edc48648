from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gfbacktest.data.importers.frames import build_dataset
from gfbacktest.errors import UserError

CASES = Path(__file__).parents[2] / "cases"


@pytest.mark.parametrize("parse_dates", [True, False])
def test_utc_midnights_are_refused_as_at_import(parse_dates):
    prices = pd.read_csv(CASES / "utc_midnights.csv", index_col=0, parse_dates=parse_dates)
    with pytest.raises(UserError, match="tz_convert"):
        build_dataset(prices)
    local = prices.set_axis(pd.to_datetime(prices.index).tz_convert("Europe/Berlin"))
    assert build_dataset(local).close.index[0] == pd.Timestamp("2020-01-01")


@pytest.mark.parametrize("parse_dates", [True, False])
def test_evening_open_timestamps_map_to_the_next_day(parse_dates):
    bars = pd.read_csv(CASES / "evening_stamps.csv", index_col=0, parse_dates=parse_dates)
    close = build_dataset(bars["close"]).close["close"]
    assert (close["2024-01-08"], close["2024-01-26"]) == (50, 64)


def test_text_with_seasonal_offsets_and_periods(prices):
    as_text = prices.tz_localize("America/New_York").rename(index=str)
    assert build_dataset(as_text).close.index.equals(prices.index)
    months = prices.resample("ME").last()
    assert build_dataset(months.to_period()).close.index.equals(months.index)


def test_fields_are_reindexed_to_the_closes(prices):
    dataset = build_dataset({"Close": prices.astype("Float64"), "Volume": prices[["A"]][5:]})
    assert dataset.fields["volume"].count().tolist() == [395, 0, 0, 0]


INTERVAL = {"ticker": ["A"], "start": ["2015-02-01"]}


@pytest.mark.parametrize(
    ("make_arguments", "cause"),
    [
        (lambda p: {"prices": {"open": p}}, 'needs "close"'),
        (lambda p: {"prices": {"close": p, "vol": p}}, "Did you mean 'volume'"),
        (lambda p: {"prices": {"close": p, "volume": -p}}, "volume of A on 2015-01-05"),
        (lambda p: {"prices": {"close": p[["A"]], "low": p}}, "low of B, but not its close"),
        (lambda p: {"prices": p.reset_index(drop=True)}, "indexed by date"),
        (lambda p: {"prices": p.reset_index().set_axis(p.index)}, "numbers only"),
        (lambda p: {"rates": p["A"] * 0 + 0.0004}, "too low for percent"),
        (lambda p: {"rates": p["A"] * 5}, "not a rate in percent"),
        (lambda p: {"prices": p.pct_change().abs()[1:]}, "A look like returns"),
        (
            lambda p: {"prices": p.set_axis(["Open", "High", "Low", "Close"], axis=1)},
            "one ticker's",
        ),
        (lambda p: {"fields": {"x": p.add_prefix("Z")}}, "shares no ticker.*ZA.*prices has A"),
        (lambda p: {"instruments": {"sector": {"Z": "x"}}}, "instruments shares no ticker"),
        (lambda p: {"instruments": {"A": "Energy"}}, "ticker x attribute"),
        (lambda p: {"fx": {"EURUSD": p["A"], "eur/usd": p["B"]}}, "EURUSD twice"),
        (lambda p: {"fields": p}, "must be a dict"),
        (lambda p: {"fields": {"close": p}}, "close"),
        (lambda p: {"fields": {"x": p}, "max_ages": 1.5}, "whole number of days"),
        (lambda p: {"fx": p}, "not a currency pair"),
        (lambda p: {"fx": {"EURUSD": -p["A"]}}, "EURUSD must be above zero"),
        (lambda p: {"instruments": {"A": {"multiplier": 0}}}, "multiplier of A"),
        (
            lambda p: {"instruments": pd.DataFrame({"sector": ["x", "y"]}, ["A", "A"])},
            "A is listed twice",
        ),
        (lambda p: {"indicators": p * np.inf}, "infinite"),
        (lambda p: {"indicators": p, "delays": -1}, "whole number of days"),
        (lambda p: {"closes": "3pm Tokyo"}, "time zone"),
        (lambda p: {"closes": {"Z": "15:00 UTC"}}, "Unknown series in closes 'Z'"),
        (lambda p: {"splits": {"A": 4}}, "by ticker and date"),
        (lambda p: {"splits": {"A": {"2015-02-02": 0}}}, "above zero"),
        (lambda p: {"members": p}, "True and False"),
        (
            lambda p: {"members": pd.DataFrame(INTERVAL | {"end": ["2014-01-01"]})},
            "end is before the start",
        ),
        (
            lambda p: {"members": pd.DataFrame(INTERVAL | {"end": ["soon"]})},
            "members, row 1: 'soon' is not a date",
        ),
    ],
)
def test_bad_frames_name_their_cause(make_arguments, cause, prices):
    with pytest.raises(UserError, match=cause):
        build_dataset(**{"prices": prices} | make_arguments(prices))


def test_members_frame_accepts_file_headers_and_open_bounds(prices):
    members = pd.DataFrame(
        {"from": pd.to_datetime([None, "2015-02-02"]), "thru": ["03/31/2015", None]},
        pd.Index(["A", "B"], name="Symbol"),
    )
    intervals = build_dataset(prices, members=members).members["members"]
    assert intervals.to_csv(index=False, lineterminator=" ") == (
        "ticker,start,end A,,2015-04-01 B,2015-02-02, "
    )


def test_instruments_fields_and_fx(prices):
    table = pd.DataFrame({"Sector": ["Energy", None], "currency": ["eur", "GBp"]}, ["A", "B"])
    long = prices.rename_axis(columns="ticker").stack()
    fields = {"wide": prices, "stacked": long}
    dataset = build_dataset(
        prices, instruments=table, fields=fields, delays={"wide": 2}, fx={"eur/usd": prices["A"]}
    )
    first, second = map(dataset.get_instrument, "AB")
    assert (first.groups, first.currency) == ({"sector": "Energy"}, "EUR")
    assert (second.groups, second.currency) == ({}, "GBp")
    assert list(dataset.fx) == ["EURUSD"]
    assert [data.delay for data in dataset.custom_fields.values()] == [2, None]
    from_rows = build_dataset(prices, fields=long.reset_index(name="score")).custom_fields["score"]
    for data in (*dataset.custom_fields.values(), from_rows):
        assert data.values.to_dict() == prices.to_dict()


def test_a_field_dated_by_period_end_needs_its_own_delay(prices):
    rows = pd.DataFrame({"ticker": "A", "period_end": prices.index[:2], "x": 1.0, "y": 2.0})
    with pytest.raises(UserError, match="end of a period"):
        build_dataset(prices, fields=rows, delays={"x": 45})
    fields = build_dataset(prices, fields=rows, delays=45).custom_fields
    assert [data.delay for data in fields.values()] == [45, 45]
    fields = build_dataset(prices, fields=rows, delays={"X": 4, "y": 5}).custom_fields
    assert [data.delay for data in fields.values()] == [4, 5]


@pytest.mark.parametrize("table", [{"sector": {"A": "x"}}, {"A": {"sector": "x"}}])
def test_instruments_may_be_a_dict_by_attribute_or_by_ticker(table, prices):
    assert build_dataset(prices, instruments=table).get_instrument("A").groups == {"sector": "x"}


@pytest.mark.parametrize("is_mask", [False, True])
def test_members_are_spelled_as_the_prices_are(is_mask):
    close = pd.DataFrame({"BRK-B": [10.0, 11.0]}, pd.bdate_range("2024-01-15", periods=2))
    members = pd.DataFrame({"ticker": ["BRK.B"], "start": ["2024-01-15"], "end": [None]})
    if is_mask:
        members = pd.DataFrame({"BRK.B": True}, close.index)
    assert list(build_dataset(close, members=members).members["members"]["ticker"]) == ["BRK-B"]
