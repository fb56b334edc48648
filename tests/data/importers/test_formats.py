"""Archives, unusual workbooks, date parts and other dialects. Every file here is made up."""

import gzip
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gfbacktest.data import limits
from gfbacktest.data.importers import delimited as delimited
from gfbacktest.data.names import rejoin_comma_names
from gfbacktest.errors import UserError

CASES = Path(__file__).parents[2] / "cases"
A = {"2024-01-15": 10.5, "2024-01-16": 11.25, "2024-01-17": 12}


@pytest.mark.parametrize(
    ("name", "ticker", "rows", "first", "last"),
    [
        ("rates.zip", "USD", 3, ("2024-01-02", 1.21), ("2024-01-04", 1.23)),
        ("fund_nav.xls", "fund_nav", 3, ("2024-01-02", 52.25), ("2024-01-04", 54.25)),
        ("year_dot_month.csv", "P", 24, ("1990-01-31", 11.5), ("1991-12-31", 34.5)),
        ("evening_stamps.csv", "evening_stamps", 15, ("2024-01-08", 50), ("2024-01-26", 64)),
        (
            "formula_first_date.csv",
            "formula_first_date",
            3,
            ("2024-01-03", 101.5),
            ("2024-01-05", 103.5),
        ),
    ],
)
def test_cases(name, ticker, rows, first, last, read_values):
    items = list(read_values(CASES / name)[ticker].items())
    assert (len(items), items[0], items[-1]) == (rows, first, last)


def test_year_dot_one_means_october(read_values):
    assert read_values(CASES / "year_dot_month.csv")["P"]["1990-10-31"] == 20.5


def test_a_value_whose_date_was_a_formula_is_noted(read_values, diagnostics):
    read_values(CASES / "formula_first_date.csv")
    assert (diagnostics[0].code, diagnostics[0].values["line"]) == ("import.undated_rows", 3)


def test_workbook_errors_suggest_a_working_remedy(read_values):
    with pytest.raises(UserError, match="--sheet: 'Monthly'"):
        read_values(CASES / "two_sheets.xls", columns=("level_a",))
    assert list(read_values(CASES / "two_sheets.xls", columns=("level_a",), sheet="Monthly")) == [
        "level_a"
    ]
    with pytest.raises(UserError, match=r"save it again as \.xlsx"):
        read_values(CASES / "index_levels.xls")


@pytest.mark.parametrize(
    "text",
    [
        "Date,A\n240115,10.5\n240116,11.25\n240117,12",
        "Date,A\n150124,10.5\n160124,11.25\n170124,12",
        "Year,Month,Day,A\n2024,1,15,10.5\n2024,1,16,11.25\n2024,1,17,12",
        "A;Tag;Monat;Jahr\n10,5;15;Jan;2024\n11,25;16;Jan;2024\n12;17;Jan;2024",
        "Date,Year,Month,A\n2024-01-15,2024,1,10.5\n2024-01-16,2024,1,11.25\n2024-01-17,2024,1,12",
        '="Date",="A"\n="2024-01-15",="10.5"\n="2024-01-16",="11.25"\n="2024-01-17",12',
        'Date;A\n"=""2024-01-15""";="10,5"\n"=""2024-01-16""";="11,25"\n2024-01-17;12',
        '"A"\n"2024-01-15" 10.5\n"2024-01-16" 11.25\n"2024-01-17" 12',
        '"Date" "A"\n"1" 2024-01-15 10.5\n"2" 2024-01-16 11.25\n"3" 2024-01-17 12',
        'Date\tA\n1\t2024-01-15\t10.5\n2\t2024-01-16\t11.25\n3\t2024-01-17\t12',
        '"Date","A"\n"1","2024-01-15",10.5\n"2","2024-01-16",11.25\n"3","2024-01-17",12',
        "permno,date,ticker,prc\n10001,20240115,A,10.5\n10001,20240116,A,-11.25\n10001,20240117,A,12",
    ],
)  # fmt: skip
def test_dialects(text, read_values):
    assert read_values(text + "\n") == {"A": A}


@pytest.mark.parametrize(
    "text",
    [
        "Year,Month,A\n2023,3,1\n2023,6,2",
        "Year,Quarter,A\n2023,1,1\n2023,Q2,2",
        "Date,A\n2023Q1,1\n2023-Q2,2",
    ],
)
def test_months_and_quarters_map_to_their_last_day(text, read_values):
    assert read_values(text) == {"A": {"2023-03-31": 1, "2023-06-30": 2}}


def test_six_digits_that_could_be_months(read_values):
    text = "Date,A\n200106,1\n200107,2\n200108,3\n"
    assert next(iter(read_values(text)["A"])) == "2001-06-30"
    assert next(iter(read_values(text, date_order="ymd")["A"])) == "2020-01-06"
    with pytest.raises(UserError, match="leading zero"):
        read_values("Date,A\n60103,1\n60104,2\n60105,3\n")


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("names", [None, ["Price", "Ticker"]])
def test_yfinance_after_reset_index(index, names, read_values):
    columns = pd.MultiIndex.from_product([["Adj Close", "Close", "Volume"], ["^GSPC"]], names=names)
    frame = pd.DataFrame(
        [[price, 13.5, 100] for price in A.values()], pd.Index(A, name="Date"), columns
    )
    assert read_values(frame.reset_index().to_csv(index=index)) == {"^GSPC": A}


def test_archives(tmp_path, read_values, diagnostics, monkeypatch):
    text = pd.Series(A, name="Close").rename_axis("Date").to_csv()
    with zipfile.ZipFile(path := tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("daily/A.csv", "../B.CSV", "__MACOSX/._A.csv"):
            archive.writestr(name, text)
        archive.writestr("readme.txt", "Made up")
    assert read_values(path) == {"A": A, "B": A}
    assert [(d.code, d.subject) for d in diagnostics] == [
        ("import.no_table", "all.zip [readme.txt]")
    ]
    (gzip_path := tmp_path / "C.csv.gz").write_bytes(gzip.compress(text.encode() + b"\n" * 2000))
    assert read_values(gzip_path) == {"C": A}
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UserError, match="cannot be unpacked"):
        read_values(path)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    with pytest.raises(UserError, match="once unzipped"):
        read_values(gzip_path)


def test_xml_workbook_with_unescaped_ampersand_or_truncated(tmp_path, read_values):
    text = (CASES / "fund_nav.xls").read_text("utf-8").replace("As Of", "S&P As Of")
    (path := tmp_path / "F.xls").write_text(text, "utf-8")
    assert list(read_values(path)["F"].values()) == [52.25, 53.25, 54.25]
    path.write_text(text[:-150], "utf-8")
    with pytest.raises(UserError, match="truncated"):
        read_values(path)


def test_ticker_with_a_comma_survives_a_comma_separated_list():
    known = ["EXCH_ABC, 1D", "SPY"]
    assert rejoin_comma_names(["SPY", "EXCH_ABC", " 1D", "X"], known) == [
        "SPY",
        "EXCH_ABC, 1D",
        "X",
    ]


@pytest.mark.parametrize(
    "middle_row",
    ["{}, 7 ,ü", '{},"7",x', "\n{},7,x", '{},7,"two\nlines"',
     '{}, "7",x', '{},7,"open', "{},7", "{},7,x,y", "{},-7,x"],
)  # fmt: skip
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_pyarrow_path_matches_the_csv_module(
    middle_row, line_end, read_values, diagnostics, monkeypatch
):
    """pyarrow reads the middle of a long file, and the csv module all of a short one."""
    rows = [
        f"{day},{n % 9 + 1},x"
        for n, day in enumerate(np.datetime64("2020-01-01") + np.arange(1200))
    ]
    rows[700] = middle_row.format(rows[700][:10])
    text = "\n".join(["\ufeffTítulo", "Date,A,Note", *rows, "", "Source: made up"]).replace(
        "\n", line_end
    )

    def read_outcome():
        diagnostics.clear()
        try:
            return read_values(text), list(diagnostics)
        except UserError as error:
            return str(error)

    fast_outcome = read_outcome()
    monkeypatch.setattr(delimited, "_parse_long_file", lambda *arguments: None)
    assert fast_outcome == read_outcome()
    assert (
        "line 703" in fast_outcome
        if isinstance(fast_outcome, str)
        else len(fast_outcome[0]["A"]) == 1200
    )
