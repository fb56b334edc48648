# ruff: noqa: E501  (one file per line)

from pathlib import Path

import pandas as pd
import pytest

from gfbacktest.data.importers.members import read_members
from gfbacktest.data.importers.options import ImportOptions
from gfbacktest.errors import UserError

INTERVALS = [["A", "2020-01-15", "2021-03-22"], ["A", "2022-06-20", ""], ["B", "2020-01-15", ""]]


@pytest.fixture
def parse_members(tmp_path):
    def parse_text(text, **options):
        (tmp_path / "index.csv").write_text(text.replace(" / ", "\n") + "\n")
        return read_members([tmp_path / "index.csv"], ImportOptions(kind="members", **options))[0]

    return parse_text


@pytest.mark.parametrize(
    "text",
    [
        "ticker,start,end / A,2020-01-15,2021-03-22 / A,2022-06-20, / B,2020-01-15,",
        "A,2020-01-15,2021-03-22 / B,2020-01-15 / A,2022-06-20",
        "An index /  / Name;Date removed;Date added;Symbol / Bb;present;15.01.2020;B / Aa;22.03.2021;15.01.2020;A / Aa;-;20.06.2022;A /  / Source: made up by us",
        "ticker,start,end / A,43845,44277 / A,44732, / B,43845,",
        "tic,from,thru / A,20200115,20210321 / A,20220620,99991231 / B,20200115,.",
        'date,tickers / 2020-01-15,"A,B" / 2021-03-22,B / 2022-06-20,"B,A"',
        "date,symbol / 2020-01-15,A / 2020-01-15,B / 2021-03-22,B / 2022-06-20,A / 2022-06-20,B",
        'date,add,remove / 2020-01-15,"A,B", / 2021-03-22,,A / 2022-06-20,A,',
        "date,ticker,action / 2022-06-20,A,added / 2021-03-22,A,removed / 2020-01-15,A,added / 2020-01-15,B,added",
        "date,ticker,in_index / 2020-01-15,A,1 / 2020-01-15,B,1 / 2021-03-22,A,0 / 2021-03-22,B,1 / 2022-06-20,A,1 / 2022-06-20,B,1",
        "S_INFO_WINDCODE,S_CON_WINDCODE,S_CON_INDATE,S_CON_OUTDATE / X,A,20200115,20210322 / X,A,20220620, / X,B,20200115,",
        "date,A,B / 2020-01-15,1,1 / 2021-03-22,0,1 / 2021-06-01,,1.0 / 2022-06-20,True,TRUE",
    ],
)  # fmt: skip
def test_layouts(text, parse_members):
    assert parse_members(text).spells == INTERVALS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ticker,start,end / A,2021-01-15,2020-01-15", "line 2: the end is before the start"),
        ("ticker,start,end / A,2021-01-15, / B,,2022-01-14", "line 3: '' is not a date"),
        ("ticker,start,end / A,2021-01-15,soon", "line 2: 'soon' is not a date"),
        ("ticker,start,end / ,2021-01-15, / B,2021-01-15,", "line 2: the ticker is empty"),
        ("date,ticker,action / 2021-01-15,A,added / 2022-01-14,A,removed", "changes to an index"),
        ('date,added,removed / 2021-01-15,"A,B",C', "not its members before the first change"),
        (
            "index,ticker,start / BIG,A,2021-01-15 / SMALL,B,2021-01-15",
            "several indices: BIG, SMALL",
        ),
        ("ticker / A / B", "found no members"),
    ],
)
def test_refusals(text, message, parse_members):
    with pytest.raises(UserError, match=message):
        parse_members(text)


def test_later_list_may_close_and_add_intervals_but_not_rewrite_them(
    parse_members, store, read_histories
):
    def add_intervals(text, replace=False):
        with store.open_transaction() as transaction:
            return transaction.add_members(
                "IDX", parse_members(f"ticker,start,end / {text}"), replace
            )

    store.add_histories(list(read_histories("Date,BRK-B,IDX\n2024-01-15,1,2\n").values()))
    assert add_intervals("BRK.B,2020-01-15,") == "new"
    add_intervals("BRK.B,2020-01-15,2021-01-15 / C,2021-01-15,")
    intervals = store.read_dataset().members["IDX"]
    assert list(intervals["ticker"]) == ["BRK-B", "C"]
    assert list(intervals["end"]) == [pd.Timestamp("2021-01-15"), pd.NaT]
    with pytest.raises(UserError, match=r"lacks BRK\.B from 2020-01-15.*--replace"):
        add_intervals("C,2021-01-15,")
    store.remove_names(["IDX"], members=True)
    assert (store.read_dataset().members, store.list_tickers()) == ({}, ["BRK-B", "IDX"])
    store.restore_names(["IDX"])
    pd.testing.assert_frame_equal(store.read_dataset().members["IDX"], intervals)


def test_members_imported_as_prices_suggest_the_kind(read_histories):
    with pytest.raises(UserError, match="--kind members --name"):
        read_histories("ticker,start_date,end_date\nA,2020-01-15,2021-03-22\nB,2020-01-16,\n")


def test_ends_on_the_day_before_the_next_start_are_inclusive():
    path = Path(__file__).parent / "cases" / "members_inclusive.txt"
    membership, notes = read_members([path], ImportOptions(kind="members"))
    assert membership.spells[:2] == [
        ["AAA", "2024-01-02", "2024-01-09"],
        ["AAA", "2024-01-09", "2024-01-19"],
    ]
    assert [note.code for note in notes] == ["import.inclusive_end"]


@pytest.mark.parametrize(
    "text",
    [
        "A,2020-01-15,2021-03-19 / B,2020-01-15,2021-03-19",
        "ticker,start,end / A,2020-01-15,2021-03-19 / B,2021-03-22,2021-06-18 / C,2021-06-21,",
    ],
)
def test_ambiguous_end_dates_require_the_option(text, parse_members):
    with pytest.raises(UserError, match="--end-date"):
        parse_members(text)
    assert parse_members(text, end_date="first-day-out").spells[0][2] == "2021-03-19"
    assert parse_members(text, end_date="last-day-in").spells[0][2] == "2021-03-20"
