"""Vendors' conventions that would otherwise give wrong values. Every file here is made up."""

import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from gfbacktest.data.importers.frames import build_dataset
from gfbacktest.errors import UserError

CASES = Path(__file__).parent / "cases"


def read_case(name):
    return pd.read_csv(CASES / name, index_col=0)


def test_bar_is_scaled_by_the_one_of_three_closes_that_it_matches(read_histories):
    history = read_histories(CASES / "three_closes.csv")["AAA"]
    assert history.fields["open"][0] == pytest.approx(49.01, abs=1e-3)
    assert history.instrument.quote == read_case("three_closes.csv")["closeunadj"].iloc[-1]


def test_raw_opens_beside_adjusted_closes_are_never_used(read_histories, diagnostics):
    close, opens = read_case("adjusted_closes.csv"), read_case("raw_opens.csv")
    with pytest.raises(UserError, match="open, high or low of AAA is far from its close"):
        build_dataset({"close": close, "open": opens})
    text = pd.DataFrame({"Close": close["AAA"], "Open": opens["AAA"]}).to_csv()
    assert read_histories(text)["file"].fields == {}
    assert diagnostics[0].code == "import.unscalable_fields"


def test_an_early_unadjusted_split_in_the_opens_is_found(make_prices):
    close = make_prices(3000)
    opens = close.mul(np.where(np.arange(3000) < 12, 2, 1), axis=0)
    with pytest.raises(UserError, match="far from its close"):
        build_dataset({"close": close, "open": opens})


def test_split_adjusted_volume_is_not_adjusted_twice(read_histories, diagnostics):
    [history] = read_histories(CASES / "volume_already_adjusted.csv").values()
    assert list(history.fields["volume"]) == [4000] * 8
    assert (diagnostics[0].code, diagnostics[0].values) == (
        "import.volume_basis",
        {"assumed": "adjusted"},
    )
    [history] = read_histories(CASES / "volume_already_adjusted.csv", volume="traded").values()
    assert history.fields["volume"][0] == pytest.approx(16000)


@pytest.mark.parametrize("kind", ["percent-returns", "returns"])
def test_percent_formatted_returns(kind, read_histories):
    levels = read_histories(CASES / "percent_returns.xlsx", kind=kind)["FUND"].values
    assert levels.pct_change().iloc[1] == pytest.approx(-0.077)


@pytest.mark.parametrize("unit", [None, "decimal"])
def test_percent_formatted_rate(unit, read_histories):
    [history] = read_histories(CASES / "percent_rate.xlsx", kind="rate", unit=unit).values()
    assert history.values.iloc[0] == pytest.approx(4.99)


def test_a_literal_percent_sign_does_not_scale(tmp_path, read_values):
    sheet = (workbook := openpyxl.Workbook()).active
    for row in ([], [None, "Date", "A", "B"], [None, "2024-01-15", 4.5, 0.045]):
        sheet.append(row)
    sheet["C3"].number_format, sheet["D3"].number_format = '0.0"%"', "0.0%"
    workbook.save(tmp_path / "rates.xlsx")
    expected = {"2024-01-15": 4.5}
    assert read_values(tmp_path / "rates.xlsx", kind="rate") == {"A": expected, "B": expected}


def test_fractions_in_a_workbook_whose_formats_are_not_read_need_a_unit(tmp_path, read_values):
    text = (CASES.parents[2] / "cases" / "fund_nav.xls").read_text("utf-8")
    (path := tmp_path / "R.xls").write_text(re.sub(r">5(\d)\.25<", r">0.0\1<", text), "utf-8")
    with pytest.raises(UserError, match=r"display that as a percentage.*--unit decimal"):
        read_values(path, kind="rate")
    assert list(read_values(path, kind="rate", unit="decimal")["R"].values()) == [2, 3, 4]


def test_parquet_with_a_period_index(read_histories):
    history = read_histories(CASES / "period_index.parquet")["M"]
    assert (len(history.values), history.dates[0]) == (40, pd.Timestamp("2015-01-31"))


@pytest.mark.parametrize(
    ("name", "row_count", "first_bar"),
    [
        ("polygon_letters", 6, [20, 19.9, 20.3, 19.7, 9000]),
        ("klines_no_header", 8, [50.17, 50.01, 50.37, 49.81, 900.5]),
    ],
)
def test_bars_are_identified_by_their_values(name, row_count, first_bar, read_histories):
    [history] = read_histories(CASES / f"{name}.csv").values()
    assert (history.ticker, len(history.values)) == (name, row_count)
    assert [history.values.iloc[0], *(v[0] for v in history.fields.values())] == first_bar


def test_headerless_bars_in_another_order_or_with_a_second_close(read_values):
    bars = pd.read_csv(CASES / "klines_no_header.csv", header=None)
    reordered = read_values(bars[[0, 4, 2, 3, 1, 5]][::-1].to_csv(header=False, index=False))
    assert list(reordered["file"].values()) == list(bars[4])
    with pytest.raises(UserError, match="--column"):
        read_values(
            bars.assign(adjusted=bars[4] * 0.9)[[0, 1, 2, 3, 4, "adjusted"]].to_csv(
                header=False, index=False
            )
        )


def test_tickers_called_o_h_l_and_c_are_tickers(read_values):
    assert list(read_values("Date,O,H,L,C\n2024-01-15,55,150,50,60\n")) == list("OHLC")


def test_a_symbol_with_several_series_is_split(read_values):
    values = read_values(CASES / "symbol_and_series.csv")
    first_closes = {ticker: closes["2024-01-08"] for ticker, closes in values.items()}
    assert first_closes == {"AAA": 47, "AAA.N1": 950, "BBB": 20}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Date,A,B,C\n2024-01-15,1,2,3", ["A", "B"]),
        ("Date,Ticker,A,B,Close\n2024-01-15,X,1,2,3", ["X.A", "X.B"]),
    ],
)
def test_each_named_column_is_read(text, expected, read_values):
    values = read_values(text, columns=("A", "B"))
    assert values == {expected[0]: {"2024-01-15": 1}, expected[1]: {"2024-01-15": 2}}


def test_a_volatile_start_is_not_taken_for_another_scale(make_prices):
    close = make_prices(150)
    intraday = np.random.default_rng(0).normal(0.012, 0.04, 150) * (np.arange(150) < 50)
    opens = close.mul(np.exp(intraday), axis=0)
    assert build_dataset({"close": close, "open": opens}).fields["open"].equals(opens)


@pytest.mark.parametrize(
    "header",
    [
        "Date,OPEN_PRC,HIGH_1,LOW_1,TRDPRC_1,ACVOL_UNS",
        "TradDt,OpnPric,HghPric,LwPric,ClsPric,TtlTradgVol",
        "TRADE_DT,S_DQ_OPEN,S_DQ_HIGH,S_DQ_LOW,S_DQ_CLOSE,S_DQ_VOLUME",
        "datadate,prcod,prchd,prcld,prccd,cshtrd",
        "日期,开盘价(元),最高价(元),最低价(元),收盘价(元),成交量(股)",
    ],
)
def test_abbreviated_bar_headers(header, read_histories):
    history = read_histories(f"{header}\n20240115,10,11,9,10.5,700\n")["file"]
    assert [*history.values, *(v[0] for v in history.fields.values())] == [10.5, 10, 11, 9, 700]


def test_an_adjustment_factor_that_is_not_applied_is_noted(read_values, diagnostics):
    read_values("date,close,adj_factor\n2024-01-15,21,1\n2024-01-16,11,2\n")
    assert diagnostics[0].code == "import.unapplied_factor"


def test_a_wide_range_is_on_the_scale_of_any_close_inside_it(prices):
    bars = {"close": prices, "open": prices, "high": prices * 1.2, "low": prices * 0.999}
    assert list(build_dataset(bars).fields) == list(bars)
    with pytest.raises(UserError, match="far from its close"):
        build_dataset(bars | {"low": prices * 1.1})
