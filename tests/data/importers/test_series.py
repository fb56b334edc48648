"""Layouts, rows and numbers. Every file here is made up."""

# ruff: noqa: E501  (one file per line)

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

from gfbacktest.data import limits
from gfbacktest.errors import UserError

A = {"2024-01-15": 10.5, "2024-01-16": 11.25}
B = {"2024-01-15": 20.5, "2024-01-16": 21.25}


def expand_csv(text):
    """Expand a one-line file: " / " separates rows, and D1 and D2 are the two dates."""
    return text.replace(" / ", "\n").replace("D1", "2024-01-15").replace("D2", "2024-01-16") + "\n"


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("Date,Open,Close,Adj Close,Volume / D1,9,12,10.5,100 / D2,9,13,11.25,200", "Adj Close"),
        ("date,close,adjClose,adjHigh / D1T00:00:00.000Z,9,10.5,12 / D2T00:00:00.000Z,9,11.25,12", "adjClose"),
        ("timestamp,4. close,5. adjusted close / D2,9,11.25 / D1,9,10.5", "5. adjusted close"),
        ("Date,Close*,Adj Close** / D1,9,10.5 / D2,9,11.25", "Adj Close**"),
        ("Date,Close/Last,Open / 01/16/2024,$11.25,$9 / 01/15/2024,$10.50,$9", "Close/Last"),
        ('Date,Price,Vol.,Change % / "Jan 16, 2024",11.25,1.2M,7% / "Jan 15, 2024",10.5,-,1%', "Price"),
        ('Data,Último,Var% / 16.01.2024,"11,25","1,0%" / 15.01.2024,"10,50","-1,0%"', "Último"),
        ("Datum;Erster;Schlusskurs;Stücke / 15.01.24;9;10,5 €;1.000 / 16.01.24;9;11,25 €;1.200", "Schlusskurs"),
        ("Data,Otwarcie,Zamkniecie,Wolumen / D1,9,10.5,7 / D2,9,11.25,8", "Zamkniecie"),
        ("日付,始値,終値,調整後終値 / 2024年1月15日,9,9,10.5 / 2024年1月16日,9,9,11.25", "調整後終値"),
        ("Date,Prev Close,Last Price,Close Price,VWAP / 15-Jan-2024,9,9,10.5,9 / 16-Jan-2024,9,9,11.25,9", "Close Price"),
        ("Date,NAV,Shares Outstanding / D1,10.5,1000 / D2,11.25,1000", "NAV"),
        ("Volume,Close,Date / 45000,10.5,D1 / 45001,11.25,D2", "Close"),
        (",Date,Close / 0,D1,10.5 / 1,D2,11.25", "Close"),
        ("Date,Close,Ex Date / D1,10.5,2023-12-01 / D2,11.25,2023-12-01", "Close"),
        ("Date   Close /   D1   10.5 / D2   11.25 ", "Close"),
        ("sep=| / Date|Close| / D1|10.5| /  / D2|11.25| / ||", "Close"),
        ("Prices of a fund / As of:,D2 /  / Date,Close / ,$ / D1,10.5 / D2,11.25", "Close"),
        ("Details,Values, / Date,Open,Close / D1,9,10.5 / D2,9,11.25", "Close"),
        ("Date,Close / D1,10.5 / Date,Close / D2,11.25", "Close"),
        ("Date\tOpen\tClose / D1\t9\t10.5 / D2\t0.4 Dividend / D2\t9\t11.25", "Close"),
        ("DATE,TIME PERIOD,Close / D1,15 Jan 2024,10.5 / D2,16 Jan 2024,11.25", "Close"),
        ("Date,Close,Close (adjusted for splits) / D1,9,10.5 / D2,9,11.25", "Close (adjusted for splits)"),
        ("Date,Close / D1,10.5 / D2,11.25 / Mean of all up to 2024-01-17,10.9", "Close"),
        ("open_time,close / 1705276800000000,10.5 / 1705363200000000,11.25", "close"),
        ("DlyCalDt,DlyPrc,DlyRet / D1,10.5,0.01 / D2,11.25,0.07", "DlyPrc"),
        ("Date,Index / D1,10.5 / D2,11.25", "Index"),
        ("D1,10.5 / D2,11.25", ""),
    ],
)  # fmt: skip
def test_single_ticker_layouts(text, column, read_histories, read_values):
    assert read_values(expand_csv(text)) == {"file": A}
    assert read_histories(expand_csv(text), ticker="X")["X"].origin.column == column


@pytest.mark.parametrize(
    "text",
    [
        "Date,A,B / D1,10.5,20.5 / D2,11.25,21.25",
        ",A,B / 20240115,  10.5,  20.5 / 20240116, 11.25, 21.25 /  / Copyright 2024 A. Vendor",
        "Unnamed: 0,Date,A,B,Remarks / 0,D1,10.5,20.5,fine / 1,D2,11.25,21.25,",
        "date,ticker,value / D1,A,10.5 / D1,B,20.5 / D2,A,11.25 / D2,B,21.25",
        "Name,Symbol,Day,Close / Aa,A,D1,10.5 / Aa,A,D2,11.25 / Bb,B,D1,20.5 / Bb,B,D2,21.25",
        "when,which,mark / D1,A,10.5 / D1,B,20.5 / D2,A,11.25 / D2,B,21.25",
        "<TICKER>,<PER>,<DATE>,<TIME>,<CLOSE> / A,D,20240115,000000,10.5 / A,D,20240116,000000,11.25 / B,D,20240115,000000,20.5 / B,D,20240116,000000,21.25",
        "Price,Close,Close,Low,Low / Ticker,A,B,A,B / Date,,,, / D1,10.5,20.5,1,1 / D2,11.25,21.25,1,1",
        "Price,Close,Close,Note / Ticker,A,B,x / Date,,,x / D1,10.5,20.5,x / D2,11.25,21.25,x",
        "Price,Close,,Low, / Ticker,A,B,A,B / Date,,,, / D1,10.5,20.5,1,1 / D2,11.25,21.25,1,1",
        "Ticker,A,A,B,B / Price,Low,Close,Low,Close / Date,,,, / D1,1,10.5,1,20.5 / D2,1,11.25,1,21.25",
        ",Adj Close,Adj Close,Close,Close / ,A,B,A,B / Date,,,, / D1,10.5,20.5,1,1 / D2,11.25,21.25,1,1",
        ",Close,,Volume, / Date,A,B,A,B / D1,10.5,20.5,1,1 / D2,11.25,21.25,1,1",
        ",A,,B, / Dates,PX_LAST,PX_VOLUME,PX_LAST,PX_VOLUME / D1,10.5,1,20.5,1 / D2,11.25,1,21.25,1",
        "Index,A.Close,A.Adjusted,B.Close,B.Adjusted / D1,1,10.5,1,20.5 / D2,1,11.25,1,21.25",
        "Date,Close_A,Close_B,Volume_A,Volume_B / D1,10.5,20.5,1,1 / D2,11.25,21.25,1,1",
        ",A,B / ,Last Price,Last Price / Dates,PX_LAST,PX_LAST / D1,10.5,20.5 / D2,11.25,21.25",
        "Name,Aa,Bb / Code,A,B / CURRENCY,U$,U$ / D1,10.5,20.5 / D2,11.25,21.25",
        "Date,A,Date,B / D1,10.5,D2,21.25 / D2,11.25,D1,20.5",
        "A,,,B, / Date,PX_LAST,,Date,PX_LAST / D1,10.5,,D1,20.5 / D2,11.25,,D2,21.25",
    ],
)  # fmt: skip
def test_multi_ticker_layouts(text, read_values):
    assert read_values(expand_csv(text)) == {"A": A, "B": B}


@pytest.mark.parametrize(
    "names",
    [
        ("LOW", "HD"),
        ("PX", "DAY"),
        ("7203", "6758"),
        ("0700.HK", "BRK.B"),
        ("ID", "NA"),
        ("b", "B"),
        ("DEC 2024", "RUT2000"),
    ],
)
def test_tickers_that_resemble_headers_dates_or_numbers(names, read_values):
    first, second = names
    wide = f"Date,{first},{second} / D1,10.5,20.5 / D2,11.25,21.25"
    long = f"Date,Code,Close / D1,{first},10.5 / D2,{first},11.25 / D1,{second},20.5 / D2,{second},21.25"
    assert read_values(expand_csv(wide)) == read_values(expand_csv(long)) == {first: A, second: B}


def test_the_ticker_option_picks_one_of_several(read_values):
    text = expand_csv("Date,A,B / D1,10.5,20.5 / D2,11.25,21.25")
    assert read_values(text, ticker="B") == {"B": B}
    with pytest.raises(UserError, match=r"contains 2 series.*Choose from: A, B"):
        read_values(text, ticker="C")


def test_a_column_with_no_name_is_chosen_by_number(read_values):
    assert read_values(expand_csv("D1,9,10.5 / D2,9,11.25"), columns=("column 3",)) == {"file": A}


def test_options_select_columns_with_unknown_names(read_values):
    text = expand_csv("c,t,s / 10.5,1705294800000,1 / 11.25,1705381200000,1")
    assert read_values(text, columns=("c",), date_column="t", ticker_column="s") == {"1": A}


def test_bars_in_an_unknown_language_are_not_taken_for_four_tickers(read_values):
    rows = [f"2024-01-{day},{10 + day % 2},12,9,{11 - day % 2}" for day in range(10, 30)]
    text = "\n".join(["Siku,Kufungua,Juu,Chini,Kufunga", *rows])
    with pytest.raises(UserError, match="--column"):
        read_values(text)
    assert read_values(text, columns=("kufunga",), ticker="X")["X"]["2024-01-10"] == 11


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("1,234.5", "999", [1234.5, 999]),
        ("1.234,5", "1.235", [1234.5, 1235]),
        ("1.234", "1.23", [1.234, 1.23]),
        ("0,123", "1,234", [0.123, 1.234]),
        ("1\u00a0234,5 zł", "1 235", [1234.5, 1235]),
        ("CHF 1'234.50", "R$ 5", [1234.5, 5]),
        ("1,23,456.7", "\uff11\uff12", [123456.7, 12]),
        ("1,5E+02", "2e2", [150, 200]),
        ("\u22120,5%", "(0,25)", [-0.5, -0.25]),
    ],
)
def test_number_formats(first, second, expected, read_values):
    text = expand_csv(f"Date;X / D1;{first} / D2;{second}")
    assert list(read_values(text, kind="rate", force=True)["X"].values()) == expected


def test_three_decimals_are_resolved_by_other_columns_or_the_option(read_values):
    def read_first(text, **options):
        return read_values(expand_csv(text), **options)["file"]["2024-01-15"]

    assert read_first("Date,Close / D1,12.110") == 12.11
    assert read_first('Date,Close,Vol. / D1,"12.110","10,90M"') == 12110
    assert read_first("Date;Close / D1;12.110", decimal=",") == 12110
    assert read_first("Date;Close / D1;12,110", decimal=",") == 12.11
    with pytest.raises(UserError, match=r"line 2: '12.110'.*--decimal"):
        read_first("Date;Close / D1;12.110")


@pytest.mark.parametrize(
    "missing", ["", "null", "NaN", ".", "-", "n/a", "#N/A N/A", "#DIV/0!", "ND"]
)
def test_a_missing_value_stays_missing_and_is_counted(missing, read_values, diagnostics):
    assert read_values(expand_csv(f"Date,A / 2024-01-12,{missing} / D1,10.5 / D2,11.25")) == {
        "A": A
    }
    assert [(d.code, d.subject, d.values) for d in diagnostics] == [
        ("import.missing_values", "file.csv", {"count": 1, "line": 2})
    ]


@pytest.mark.parametrize(
    ("text", "code", "values"),
    [
        (
            "Date,A / D1,10.5 / D2,11.25 / Total,21.75",
            "undated_rows",
            {"count": 1, "line": 4, "text": "Total 21.75"},
        ),
        ("Date,A / D1,10.5 / D2,11.25 / D2,11.25", "duplicate_rows", {"count": 1}),
        ("Date,A,B / D1,10.5, / D2,11.25,", "unused_columns", {"columns": "'B'"}),
        ("Date,A,Turnover / D1,10.5,7 / D2,11.25,8", "unused_columns", {"columns": "'Turnover'"}),
        (
            ",A / D1,10.5 / D2,11.25 /  / Equal weights / ,A / D1,1 / D2,2",
            "second_table",
            {"line": 5},
        ),
    ],
)
def test_omissions_are_reported(text, code, values, read_values, diagnostics):
    assert read_values(expand_csv(text)) == {"A": A}
    assert (diagnostics[0].code, diagnostics[0].values) == (f"import.{code}", values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Date,A,B / D1,1,2 / D2,1,0", "file.csv, line 3: B is 0, but a price is above zero"),
        ("Date,A / D1,100 /  / D2,-101", "file.csv, line 4: A is -101"),
        ("Date,A / D1,100 / D2,101 / D1,102", "file.csv, line 4: A has two values.*line 2"),
        ("Date,A,A / D1,100,101", "A has two values"),
        ("Date,A / D1 09:30,100 / D1 09:35,101", "A has two values"),
        ("Date,A / D1,100 / D2,about 101", "line 3: 'about 101' under 'A' is not a number"),
        ("Date,A / D1,100 / D2,inf", "line 3: 'inf'"),
        ("Date,A / D1,100 / D2,1e999", "line 3: '1e999'.*too large"),
        ("Date;A / D1;1,5 / D2;1.5", "line [23].*not a number"),
        ("Date,A / D1,1% / D2,2%", "--kind percent-returns"),
        ("Date,A / soon,99 / D1,100 / D2,101", "line 2: 'soon' is not a date"),
        ("Date,A / D1,100 / ,99 / D2,101", "line 3: '' is not a date"),
        ("Date,A / D1,100 / 2024-02-30,101", "line 3: '2024-02-30' is not a date"),
        ("Date,A,B / D1,1,2 / Date,B,A / D2,2,1", "line 3"),
        ("Price,Close,Low / Ticker,A,A / Date,, / D1,1,2,3", "line 4: the header has 3 fields.* 4"),
        ("Date,A / D1,999.5 / D2,1,000.5", "line 3: the header has 2 fields but this row has 3"),
        ("Date,A,B / D1,10.5,20.5 / D2,1", "line 3: the header has 3 fields but this row has 2"),
        ('Date,A,Note / D1,1,"open / D2,2,x', "line 2: a quote"),
        ("Date,Ticker,Close / D1,A,1 / D2,,2", "line 3: the ticker"),
        ("Date,Ticker,Close / D1,a,1 / D2,A,2", "line 3: 'A' and 'a' look like one ticker"),
        ("Date,Open,High,Low / D1,1,2,1", "--column"),
        ("Date,Close (USD),Close (EUR) / D1,1,2", "--column"),
        ("Bought,Sold,A / D1,D2,1 / D2,2024-01-17,2", "--date-column"),
        ("D1,1,2 / D2,1,2", "no name"),
        ("Date,A\x07 / D1,1", "cannot name a series"),
        ("Date,Close / D1,null", "no column beside the dates contains numbers"),
        ("Date,Close", "no rows with a date"),
        ("Open,Close / 45000,45001", "no rows with a date"),
        ("", "no rows with a date"),
    ],
)
def test_errors_name_the_line_and_the_cause(text, message, read_histories):
    with pytest.raises(UserError, match=message):
        read_histories(expand_csv(text))


def test_another_encoding_is_named_by_option(tmp_path, read_values):
    path = tmp_path / "A.txt"
    path.write_text(expand_csv("Date\tClôture / D1\t10,5 / D2\t11,25"), "utf-16")
    with pytest.raises(UserError, match="--encoding utf-16"):
        read_values(path)
    assert read_values(path, encoding="utf-16") == {"A": A}


def test_a_workbook_with_a_sheet_for_each_ticker(tmp_path, read_values, diagnostics):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    for name, price in {"A": 1.234, "B": 1234}.items():
        sheet = workbook.create_sheet(name)
        for row in [
            ["A title"],
            [],
            ["Date", "Close"],
            [datetime.datetime(2024, 1, 15, 16), price],
        ]:
            sheet.append(row)
    workbook.save(path := tmp_path / "book.xlsx")
    assert read_values(path) == {"A": {"2024-01-15": 1.234}, "B": {"2024-01-15": 1234}}
    assert [(d.code, d.subject) for d in diagnostics] == [("import.no_table", "book.xlsx [Sheet]")]
    assert read_values(path, sheet="B", ticker="X") == {"X": {"2024-01-15": 1234}}


def test_parquet_as_pandas_and_yfinance_write_it(tmp_path, read_values):
    wide = pd.DataFrame({"A": A, "B": B})
    wide.index = pd.DatetimeIndex(wide.index, tz="Asia/Tokyo")
    fields = pd.concat({"Close": wide, "Low": wide - 1}, axis=1)
    long = wide.rename_axis("date").reset_index().melt("date", var_name="symbol")
    for frame in (
        wide,
        wide.astype(np.float32),
        fields,
        fields.swaplevel(axis=1),
        long,
        long.iloc[[0, 2, 1, 3]],
    ):
        frame.to_parquet(tmp_path / "file.parquet")
        assert read_values(tmp_path / "file.parquet") == {"A": A, "B": B}


@pytest.mark.parametrize("name", ["file.xlsx", "file.xls", "file.parquet"])
def test_content_that_does_not_match_the_extension(name, tmp_path, read_histories):
    (tmp_path / name).write_text("<html>Sign in</html>")
    with pytest.raises(UserError, match=f"{name} cannot be read"):
        read_histories(tmp_path / name)


def test_input_past_a_limit_is_refused(tmp_path, read_histories):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    tickers = "".join(f"2024-01-15,T{n},1\n" for n in range(limits.MAX_SERIES_COUNT + 1))
    for source, unit in [
        (tmp_path / "huge.csv", "bytes"),
        ("x" * limits.MAX_LINE_LENGTH, "characters"),
        ("2024-01-15" + ",1" * limits.MAX_COLUMN_COUNT, "columns"),
        ("2024-01-15" + ",1" * 50_000 + "\n" * 2_000, "cells"),
        ("Date,Ticker,Close\n" + tickers, "series"),
    ]:
        with pytest.raises(UserError, match=f"Too many {unit}.*the limit is"):
            read_histories(source)


def test_file_without_a_table_gets_a_remedy(read_values):
    with pytest.raises(UserError, match="Each row is one cell"):
        read_values(expand_csv('"Date,A" / "D1,10.5" / "D2,11.25"'))
    bars = expand_csv("o,c,t / 9,10.5,1705276800000 / 9,11.25,1705363200000")
    with pytest.raises(UserError, match="--date-column"):
        read_values(bars)
    assert read_values(bars, date_column="t", columns=("c",), ticker="A") == {"A": A}
