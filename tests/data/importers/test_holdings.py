"""Brokers' layouts. Every file here is made up."""

# ruff: noqa: E501  (one file per line)

from pathlib import Path

import pandas as pd
import pytest

from gfbacktest.data.importers.holdings import read_holdings
from gfbacktest.errors import UserError

CASES = Path(__file__).parent / "cases"
TICKERS = ["AAA", "BBB"]
EXPECTED = {"AAA": 100, "BBB": 200}


@pytest.fixture
def parse_holdings(tmp_path):
    def parse_text(text, tickers=TICKERS):
        (tmp_path / "held.csv").write_text(text.replace(" / ", "\n") + "\n", "utf-8")
        return read_holdings(tmp_path / "held.csv", tickers)

    return parse_text


@pytest.mark.parametrize(
    ("name", "differences"),
    [
        ("decimal_comma", {"AAA": 100.125}),
        ("thousands_point", {"BBB": 1200}),
        ("summary_and_lots", {}),
        ("side_column", {"BBB": -200}),
        ("lots_sum", {"OLD": 5}),
        ("total_row", {}),
        ("footer", {}),
        ("then_trades", {}),
        ("quoted_title", {}),
        ("sweep_fund", {"BBB": 150}),
        ("qty_header", {"BBB": 150}),
    ],
)
def test_case_files(name, differences):
    assert read_holdings(CASES / f"holdings_{name}.csv", TICKERS) == EXPECTED | differences


@pytest.mark.parametrize(
    "text",
    [
        "Financial Instrument,Position,Last / AAA,100,9.5 / BBB,+200,8 / USD CASH,5000, / EUR,20,",
        "Instrument,Symbol,Qty. / Alpha,NYSE:AAA,100 / Beta,BBB US Equity,200",
        "Name;Kürzel;Code;Stück / Alpha;x;AAA;100 / Beta;y;bbb;200 / Summe;;;300",
        "Account 1 / Symbol,Quantity / AAA,100 / BBB,50 /  / Account 2 / Symbol,Quantity / BBB,150",
        "Symbol,Quantity / AAA,100 / 01/05/2023,60 / 02/06/2023,40 / BBB,200",
        "Symbol,Name,Quantity / Equities,USD, /  / AAA,,100 / BBB,,200 / ,Total,300",
        "Symbol,Quantity,Term / AAA,100,Short / BBB,200,Long",
        "Symbol,Quantity / AAA,100 / BBB,200 /  / Dividends / Payer,Amount / AAA,3.5",
        "Trades,Header,Symbol,Quantity / Trades,Data,AAA,7 / Open Positions,Header,Symbol,Quantity / Open Positions,Data,AAA,100 / Open Positions,Data,BBB,200 / Dividends,Data,AAA,3",
        "Symbol,Side,Quantity,Value date / AAA:xnas,Side.LONG,60,D / AAA NYSE,Long,40,E / BBB,Long,200,E",
        "Symbol,Trade Date,Purchase Price,Quantity / AAA,20230501,9,100 / BBB,20230601,8,200",
        "ticker,contracts / AAA,100 / BBB,200",
        "Symbol,Put/Call,Strike,Quantity / AAA,,0,100 / AAA,P,95,-2 / BBB,,,200",
        "Symbol,Security Type,Quantity / AAA,Stock,100 / AAA,Equity Option,-2 / BBB,ETF,200",
        "Purchase Price,Symbol,Trade Date,Quantity / 9,AAA,20230501,100 / 8,BBB,20230601,200",
        "ticker shares / AAA 100 / BBB 200",
    ],
)  # fmt: skip
def test_layouts(text, parse_holdings):
    assert parse_holdings(text) == EXPECTED


@pytest.mark.parametrize("cell", ["-50", "(50)", "50-", "\u221250"])
def test_short_formats(cell, parse_holdings):
    assert parse_holdings(f"ticker,shares / AAA,{cell}") == {"AAA": -50}


def test_quoted_commas_follow_the_other_columns(parse_holdings):
    assert parse_holdings('ticker,shares / AAA,"1,200"') == {"AAA": 1200}
    assert parse_holdings('ticker,shares,price / AAA,"1,200","9,50 €"') == {"AAA": 1.2}


def test_share_classes_match_without_punctuation(parse_holdings):
    assert parse_holdings("ticker,shares / BRKB,1 / BRKb:xnys,2", ["BRK-B"]) == {"BRK-B": 3}


def test_a_ticker_with_prices_is_a_position_unless_described_as_cash(parse_holdings):
    assert parse_holdings("ticker,shares / CASH,5 / Total,5", ["CASH"]) == {"CASH": 5}
    text = "ticker,name,type,shares / CASH,Cash balance,Cash,5000 / CASH,A bank,Cash,5"
    assert parse_holdings(text, ["CASH"]) == {"CASH": 5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ticker;shares / AAA;1.200", "line 2: '1.200' under 'shares' for AAA is ambiguous. Write"),
        ("ticker,shares / AAA,1,200", "line 2: the header has 2 fields"),
        ("ticker,shares / AAA, / BBB,200", "line 2: AAA needs a number"),
        ("ticker,shares / ,100 / BBB,200", "line 2: the ticker is empty"),
        ("ticker,shares,side / AAA,100,both", "line 2: the side"),
        ("Trade Date,Symbol,Quantity / 2024-01-05,AAA,10", "rather than of transactions"),
        ("date,ticker,shares / 2024-01-05,AAA,10 / 2024-01-08,AAA,12", "may be a history"),
        ("Symbol,Quantity / AAA,100 /  / Symbol,Shares,Cost / AAA,100,9", "both list AAA"),
        ("Symbol/ISIN,Quantity / XS0000000009,100", "no cell under 'Symbol/ISIN'"),
        ("Transfers,Header,Symbol,Qty / Transfers,Data,AAA,5", "table of positions"),
        ("Action,Time,Ticker,No. of shares / Market sell,09:30,AAA,10", "of transactions"),
        ("Name,Quantity / Alpha Fund,100", "no cell under 'Name'"),
    ],
)
def test_errors_name_the_cause(text, message, parse_holdings):
    with pytest.raises(UserError, match=message):
        parse_holdings(text)


def test_frames_and_workbooks_use_the_same_rules(tmp_path):
    frame = pd.DataFrame(
        {"Qty": [1.125, 200], "Side": ["long", "short"]}, pd.Index(TICKERS, name="Symbol")
    )
    frame.to_excel(tmp_path / "held.xlsx")
    frame.to_parquet(tmp_path / "held.parquet")
    for source in (
        frame,
        tmp_path / "held.xlsx",
        tmp_path / "held.parquet",
        {"AAA": 1.125, "BBB": "(200)"},
    ):
        assert read_holdings(source, TICKERS) == {"AAA": 1.125, "BBB": -200}
    assert read_holdings({}, TICKERS) == {}
