"""Fields, futures and instruments. Every file here is made up."""

# ruff: noqa: E501  (one file per line)

import pandas as pd
import pytest

from gfbacktest.data import limits
from gfbacktest.data.importers.instruments import read_instruments
from gfbacktest.data.importers.options import ImportOptions
from gfbacktest.data.importers.panels import read_fields, read_futures
from gfbacktest.errors import UserError

SCORE = {"A": {"2024-01-15": 1.5, "2024-01-16": -2}, "B": {"2024-01-16": 0}}


@pytest.fixture
def write_csv(tmp_path):
    def write_text(text, name="score.csv"):
        text = text.replace(" / ", "\n").replace("D1", "2024-01-15").replace("D2", "2024-01-16")
        (tmp_path / name).write_text(text + "\n", "utf-8")
        return tmp_path / name

    return write_text


def read_field_values(*paths, **options):
    fields, _ = read_fields(paths, ImportOptions(kind="field", **options))
    return {
        name: {t: {f"{d:%Y-%m-%d}": v for d, v in frame[t].dropna().items()} for t in frame}
        for name, frame in fields.items()
    }


@pytest.mark.parametrize(
    "text",
    [
        "date,ticker,score / D1,A,1.5 / D2,A,-2 / D2,B,0",
        "Scores /  / Symbol;Name;Score;Date / B;Bb;0;16.01.2024 / A;Aa;(2);16.01.2024 / A;Aa;1,5;15.01.2024 / B;Bb;n/a;15.01.2024",
        ",date,gvkey,tic,score / 0,20240115,7,A,1.5 / 1,20240116,7,A,-2 / 2,20240116,8,B,0 / 3,20240116,8,B,0",
        "Date,A,B / D1,1.5, / D2,-2,0",
        "date,ticker,available_date,score / 2023-09-30,A,D1,1.5 / 2023-12-31,A,D2,-2 / 2023-12-31,B,D2,0 / 2024-03-31,B,,7",
        "datadate,tic,rdq,score / 20230930,A,20240115,1.5 / 20231231,A,20240116,-2 / 20231231,B,20240116,0",
    ],
)  # fmt: skip
def test_field_layouts(text, write_csv):
    assert read_field_values(write_csv(text)) == {"score": SCORE}


def test_files_combine_and_options_select(write_csv):
    first = write_csv("date,ticker,x,ok / D1,A,1.5,True / D2,B,0,False", "1.csv")
    second = write_csv("date,ticker,x,ok / D2,A,-2,", "2.csv")
    assert read_field_values(first, second, columns=("x",), name="score") == {"score": SCORE}
    assert read_field_values(first)["ok"] == {"A": {"2024-01-15": 1}, "B": {"2024-01-16": 0}}


def test_a_late_filing_of_an_old_period_does_not_replace_a_newer_one(write_csv):
    path = write_csv(
        "ticker,period_end,available_date,equity / A,2023-06-30,2023-08-01,2 / "
        "A,2022-09-30,2023-11-01,1 / A,2023-09-30,2023-11-01,3 / A,2022-12-31,2023-12-01,9 / "
        "A,2023-09-30,D1,4 / A,2024-03-31,D2,5"
    )
    expected = {"2023-08-01": 2, "2023-11-01": 3, "2024-01-15": 4, "2024-03-31": 5}
    assert read_field_values(path) == {"equity": {"A": expected}}


def test_a_large_parquet_file_is_read_in_batches(tmp_path, monkeypatch):
    keys = pd.MultiIndex.from_product(
        [pd.bdate_range("2024", periods=5), ["A", "B"]], names=["date", "ticker"]
    )
    pd.DataFrame({f"f{n}": [n + 0.5] * 10 for n in range(7)}, keys).to_parquet(
        path := tmp_path / "f.parquet"
    )
    expected = read_field_values(path)
    monkeypatch.setattr(limits, "MAX_FILE_CELLS", 30)
    assert len(expected) == 7
    assert read_field_values(path) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "date,ticker,score / D1,A,1 / D1,A,2",
            "line [23]: A has two values of score for 2024-01-15",
        ),
        ("date,ticker,score / D1,A,1 / D2,A,high", "line 3: 'high' under 'score'"),
        ("date,ticker,score / D1,A,1 / D2,,2", "line 3: the ticker"),
        ("period_end,ticker,equity / D1,A,1", "'period_end' is the end of a period"),
        ("date,ticker,rating / D1,A,buy", "found no values"),
    ],
)
def test_field_errors(text, message, write_csv):
    with pytest.raises(UserError, match=message):
        read_field_values(write_csv(text))


def test_futures_may_be_negative_and_their_other_columns_are_fields(write_csv):
    path = write_csv(
        "Date;Ticker;Back-adjusted;Price;Carry;Volume / D1;CL;-1,5;50;0,1;7 / D2;CL;0,5;52;0,2;8"
    )
    [history], fields, _ = read_futures([path], ImportOptions(kind="futures"))
    assert history.values.pct_change().iloc[1] == pytest.approx(2 / 50)
    assert list(fields) == ["carry", "contract_volume"]
    with pytest.raises(UserError, match="one column named back_adjusted"):
        read_futures([write_csv("date,ticker,price / D1,CL,50")], ImportOptions(kind="futures"))


@pytest.mark.parametrize(
    "text",
    [
        "ticker,region,multiplier,price_limit / A,NA,1000,0.1 / B,,2.5,",
        "As of,D1 /  / Region;Symbol;Point size;Price limit;Market cap / NA;A;1.000;10%;5 / n/a;B;2,5;-;6 /  / Source: made up by us",
        ",region,multiplier,price_limit / A,NA,1000,0.1 / B,,2.5,",
    ],
)  # fmt: skip
def test_instrument_layouts(text, write_csv):
    [(_, table)], _ = read_instruments([write_csv(text)], ImportOptions(kind="instruments"))
    expected = "ticker,region,multiplier,price_limit A,NA,1000.0,0.1 B,,2.5, "
    assert table.to_csv(lineterminator=" ") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ticker,sector / A,x / B,y / A,z", "line 4: A is listed twice"),
        ("ticker,multiplier / A,ten", "line 2: 'ten' under 'multiplier' for A"),
        ("ticker,sector / A,Oil, gas", "line 2: the header has 2 fields"),
        ("sector,currency / x,USD", "needs a column named ticker"),
    ],
)
def test_instrument_errors(text, message, write_csv):
    with pytest.raises(UserError, match=message):
        read_instruments([write_csv(text)], ImportOptions(kind="instruments"))


def test_a_group_has_one_spelling_and_a_total_is_no_instrument(write_csv):
    path = write_csv("ticker,sector,margin / A,BOND.,1 / B,Bond,1 / C,Bond,1 / Total,,3")
    [(_, table)], _ = read_instruments([path], ImportOptions(kind="instruments"))
    assert table["sector"].to_dict() == dict.fromkeys("ABC", "Bond")


def test_cik_is_a_ticker_in_a_wide_table_and_an_identifier_otherwise(write_csv):
    path = write_csv("date,A,CIK / D1,1.5,2.5")
    assert list(read_field_values(path)["score"]) == ["A", "CIK"]
    assert list(read_field_values(path, ticker="B")) == ["a"]
