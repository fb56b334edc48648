import pandas as pd
import pyarrow as pa
import pytest

from gfbacktest.data.importers.dates import parse_dates
from gfbacktest.data.importers.options import ImportOptions
from gfbacktest.errors import UserError


def parse_to_iso(cells, **options):
    return [str(day) for day in parse_dates(pa.array(cells), ImportOptions(**options), "file")]


@pytest.mark.parametrize(
    "cell",
    [
        "2023-10-31", "2023/10/31", "2023. 10. 31.", "20231031", "31/10/2023", "10/31/23",
        "31.10.2023 17:35", "10/31/2023 4:00:00 PM", "2023-10-31 16:00:00 EDT", "31-Oct-23",
        "31OCT2023", "Oct 31, 2023", "Tuesday, October 31st, 2023", "Tue 31/10/2023", "2023-Oct-31",
        "31\u00a0Oct\u00a02023", "31. Okt. 2023", "31 de outubro de 2023", "31 ottobre 2023",
        "31 октября 2023 года", "31 paź 2023", "31 Eki 2023", "2023年10月31日", "2023년 10월 31일",
        "45230", "45230.67", "1698710400", "1698724800000", "202310", "2023-10", "2023M10",
        "Oct 2023",
    ],
)  # fmt: skip
def test_date_formats(cell):
    assert parse_to_iso(["Date", cell]) == ["NaT", "2023-10-31"]


@pytest.mark.parametrize(
    "zones", [("", ""), ("-05:00", "-04:00"), ("+09:00", "+09:00"), ("Z", "Z")]
)
def test_midnight_is_the_same_trading_date_in_any_zone(zones):
    days = ["2024-03-08", "2024-03-11"]
    assert (
        parse_to_iso([f"{day} 00:00:00{zone}" for day, zone in zip(days, zones, strict=True)])
        == days
    )


def test_tokyo_midnights_in_utc_require_the_time_zone():
    cells = ["2024-03-07 15:00:00+00:00", "2024-03-10 15:00:00+00:00"]
    with pytest.raises(UserError, match="--timezone"):
        parse_to_iso(cells)
    assert parse_to_iso(cells, timezone="Asia/Tokyo") == ["2024-03-08", "2024-03-11"]


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%y-%m-%d"])
@pytest.mark.parametrize(
    "days",
    [
        pd.bdate_range("2024-01-02", "2024-01-12"),
        pd.date_range("2020-01-01", periods=30, freq="MS"),
        pd.bdate_range("1995-01-02", "2005-01-01")[::-1],
    ],
)
def test_date_order_is_inferred_from_spacing(date_format, days):
    assert parse_to_iso(list(days.strftime(date_format))) == list(days.strftime("%Y-%m-%d"))


def test_ambiguous_date_order_requires_the_option():
    cells = ["01/02/2024", "01/03/2024", "01/04/2024"]
    with pytest.raises(UserError, match=r"--date-order dmy \(2024-02-01\) or --date-order mdy"):
        parse_to_iso(cells)
    assert parse_to_iso(cells, date_order="dmy") == ["2024-02-01", "2024-03-01", "2024-04-01"]
    assert parse_to_iso(cells, date_order="mdy") == ["2024-01-02", "2024-01-03", "2024-01-04"]


def test_dates_that_a_spreadsheet_half_converted_are_refused():
    with pytest.raises(UserError, match="swapped day and month"):
        parse_to_iso(["2024-11-01", "2024-12-01", "01/16/2024", "01/17/2024"])
