import exchange_calendars
import numpy as np
import pandas as pd
import pytest

from gfbacktest.data.calendar import schedule as calendar
from gfbacktest.data.calendar.schedule import Calendar, infer_periods_per_year, select_trading_dates

FIRST, LAST = "2001-01-02", "2022-12-30"


def make_dates(name):
    if name.startswith("X"):
        return exchange_calendars.get_calendar(name, FIRST, LAST).sessions
    if name.count(" ") > 1:
        return pd.bdate_range(FIRST, LAST, freq="C", weekmask=name)
    if name == "weekly closes":
        days = make_dates("XNYS").to_series()
        return pd.DatetimeIndex(days.groupby(days.index.to_period("W")).last())
    return pd.date_range(FIRST, LAST, freq=name)


def mask_last_rows(dates, period):
    return ~dates.to_period(period).duplicated(keep="last")


KINDS = ["XNYS", "B", "D", "Sun Mon Tue Wed Thu", "Mon Tue Wed Thu Fri Sat", "W-FRI", "BME", "MS"]


@pytest.mark.parametrize("name", [*KINDS, "XLON", "XTKS", "XETR", "weekly closes"])
@pytest.mark.parametrize(("schedule", "period"), [("month-end", "M"), ("year-end", "Y")])
def test_a_periods_last_row_is_known_on_the_day(name, schedule, period):
    dates = make_dates(name)
    mismatches = dates[
        Calendar().compute_schedule(schedule, dates) != mask_last_rows(dates, period)
    ]
    # Weekly rows do not show that New Year's Day is a holiday, nor one row that it is monthly.
    ad_hoc_month = {"XLON": "2011-04", "XTKS": "2019-04", "XETR": "2017-10"}.get(name)
    if ad_hoc_month and period == "M":  # that month ended with a closure, so the next row is taken
        last_row = dates.searchsorted(pd.Period(ad_hoc_month).end_time) - 1
        assert list(mismatches[:2]) == list(dates[last_row : last_row + 2])
        mismatches = mismatches[2:]
    allowed = {"weekly closes": 3, "MS": 1}.get(name, 0)
    assert len(mismatches[mismatches < dates[-1]]) <= allowed


def test_a_week_from_sunday_ends_on_thursday():
    dates = make_dates("Sun Mon Tue Wed Thu")[10:]
    assert set(dates[Calendar().compute_schedule("week-end", dates)][1:].day_name()) == {"Thursday"}
    assert set(dates[Calendar().compute_schedule("weekly", dates)][2:].day_name()) == {"Sunday"}


def test_a_stated_exchange_needs_no_past():
    dates = pd.to_datetime(["2024-03-27", "2024-03-28"])
    assert Calendar("XNAS").compute_schedule("quarter-end", dates).tolist() == [False, True]
    assert not Calendar().compute_schedule("quarter-end", dates).any()


def test_an_emergency_closure_is_not_foreseen():
    dates = make_dates("XNYS")
    week_end = pd.Series(Calendar("XNYS").compute_schedule("week-end", dates), dates)
    assert not week_end["2001-09-10"]
    assert week_end["2001-09-17"]


@pytest.mark.parametrize("name", [*KINDS, "XTKS"])
def test_no_answer_depends_on_later_rows(name):
    dates = make_dates(name)
    dates = dates[np.random.default_rng(0).random(len(dates)) > 0.02][:600]
    expected = Calendar().predict_next_dates(dates)
    assert (expected > dates).all()
    for rows in [*range(1, 12), 40, 70, 200]:
        calendar._next_days_cache.clear()
        assert Calendar().predict_next_dates(dates[:rows]).equals(expected[:rows])


@pytest.mark.parametrize(
    ("name", "periods"),
    [("B", 252), ("XNYS", 252), ("XLON", 252), ("XSHG", 244), ("D", 365), (KINDS[4], 313)],
)
def test_rows_a_year_are_counted(name, periods):
    assert infer_periods_per_year(make_dates(name)) == periods


@pytest.mark.parametrize(("name", "periods"), [("W-FRI", 52), ("ME", 12), ("QE", 4)])
def test_slower_rows(name, periods):
    assert infer_periods_per_year(make_dates(name)) == periods


def test_a_halt_does_not_shorten_the_year():
    assert infer_periods_per_year(make_dates("XNYS")[:600].delete(slice(100, 160))) == 252


def test_tel_aviv_beside_new_york_has_six_days():
    close = pd.concat([pd.Series(1.0, make_dates(n)) for n in ("B", KINDS[3])], axis=1, sort=True)
    assert (
        infer_periods_per_year(select_trading_dates(close))
        == infer_periods_per_year(select_trading_dates(close)[:60])
        == 313
    )


def test_a_long_holiday_that_comes_every_year_is_no_halt():
    days = pd.bdate_range("2015-01-01", "2020-12-31")
    assert infer_periods_per_year(days[(days.month != 2) | (days.day > 25)]) == 243
    assert infer_periods_per_year(days[(days.month != 2) | (days.year != 2017)]) == 252


@pytest.mark.parametrize(
    ("exchange", "date", "expected"),
    [
        ("XTAI", "2024-10-30", "2024-10-31"),  # a typhoon
        ("XHKG", "2023-08-31", "2023-09-01"),  # a typhoon
        ("XTKS", "2020-09-30", "2020-10-01"),  # a system failure
        ("XSHG", "2020-01-23", "2020-01-31"),  # the New Year holiday was extended
        ("XSHG", "2025-01-27", "2025-02-04"),
        ("XSHG", "2024-09-30", "2024-10-08"),
        ("XTAI", "2024-09-16", "2024-09-18"),
    ],
)
def test_only_scheduled_closures_are_foreseen(exchange, date, expected):
    assert Calendar(exchange).predict_next_dates(pd.to_datetime([date]))[0] == pd.Timestamp(
        expected
    )
