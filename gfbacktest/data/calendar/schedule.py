"""A run's trading dates, their count per year, and rebalancing schedules."""

from dataclasses import dataclass
from typing import get_args

import numpy as np
import pandas as pd

from gfbacktest.config import Schedule
from gfbacktest.data.calendar.bar_periods import (
    MAX_DAILY_STEP,
    MIN_MONTHLY_STEP,
    BarPeriods,
    infer_period_lengths,
    round_to_modal_weekday,
)
from gfbacktest.data.calendar.sessions import (
    FRIDAY,
    INFERABLE_EXCHANGES,
    MAX_HOLIDAY_DAYS,
    SATURDAY,
    SUNDAY,
    infer_exchanges,
    load_scheduled_holidays,
    to_day_numbers,
    to_weekday,
)
from gfbacktest.errors import make_unknown_name_error

# The months in each schedule's period; 0 for a week.
PERIOD_START_MONTHS = {"weekly": 0, "monthly": 1, "quarterly": 3, "yearly": 12}
PERIOD_END_MONTHS = {"week-end": 0, "month-end": 1, "quarter-end": 3, "year-end": 12}
STANDARD_YEAR_ROWS = range(247, 264)  # counts that are rounded to 252
MAX_ANNUAL_CLOSURE_DAYS = 40
MIN_SAMPLE_DAYS = 270  # a shorter sample says too little about a year's holidays

# The audit asks about thousands of truncated histories, each a prefix of the longest one.
_next_days_cache: dict[Calendar, tuple[np.ndarray, np.ndarray]] = {}


@dataclass(frozen=True)
class Calendar:
    """Predicts the trading day after each date, from that date and earlier ones only.

    Without an `exchange`, the holidays are those of the exchange that earlier dates match, if any.
    """

    exchange: str | None = None

    def predict_next_dates(self, dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
        next_days = self._get_next_days(to_day_numbers(dates))
        return pd.DatetimeIndex(next_days.astype("M8[D]")).as_unit(dates.unit)

    def compute_schedule(self, name: Schedule, dates: pd.DatetimeIndex) -> np.ndarray:
        """Return True on each period's first or last trading day."""
        if name not in get_args(Schedule):
            raise make_unknown_name_error("schedule", str(name), get_args(Schedule))
        if name in ("daily", "on-change", "never") or dates.empty:
            return np.full(len(dates), name != "never")
        days, months = to_day_numbers(dates), (PERIOD_START_MONTHS | PERIOD_END_MONTHS)[name]
        starts_on_sunday = 0 if months else ~_infer_open_weekdays(days)[:, FRIDAY]

        def to_period(days: np.ndarray) -> np.ndarray:
            if months:
                return days.astype("M8[D]").astype("M8[M]").astype(np.int64) // months
            return (days + 3 + starts_on_sunday) // 7  # day 0 is a Thursday

        period = to_period(days)
        is_first = np.diff(period, prepend=period[:1] - 1) > 0
        if name in PERIOD_START_MONTHS:
            return is_first
        is_last = to_period(self._get_next_days(days)) > period
        # After an unexpected closure on a period's last day, the next row is scheduled instead.
        is_last[1:] |= is_first[1:] & ~is_last[:-1]
        return is_last

    def _get_next_days(self, days: np.ndarray) -> np.ndarray:
        cached_days, next_days = _next_days_cache.get(self, (days[:0], days[:0]))
        if not np.array_equal(cached_days[: len(days)], days):
            next_days = _predict_next_days(days, self.exchange)
            _next_days_cache[self] = days, next_days
        return next_days[: len(days)]


def select_trading_dates(close: pd.DataFrame) -> pd.DatetimeIndex:
    """Return the dates with any close. A seven-day ticker that lists later adds no weekends."""
    dates = pd.DatetimeIndex(close.index[~np.isnan(close.to_numpy(float)).all(axis=1)], name="date")
    is_weekend = dates.day_of_week >= SATURDAY
    is_five_day = infer_periods_per_year(dates[:60]) == 252 and not is_weekend[:60].any()
    return dates[~is_weekend] if close.shape[1] > 1 and is_five_day else dates


def infer_periods_per_year(dates: pd.DatetimeIndex) -> int:
    """Return rows per year, ignoring halts: 252 if near that, 365 for every day, 52 for weeks."""
    days = to_day_numbers(dates)
    steps = np.diff(days)
    if len(steps) and np.median(steps) > MAX_DAILY_STEP:
        return min((52, 26, 12, 4, 2, 1), key=lambda count: abs(365 / count - np.median(steps)))
    is_long = (steps > MAX_HOLIDAY_DAYS) & (steps < MAX_ANNUAL_CLOSURE_DAYS)
    is_annual = is_long.sum() >= max(steps.sum() // 365, 2)  # then they are holidays, not halts
    steps = steps[(steps <= MAX_HOLIDAY_DAYS) | (is_long & is_annual)]
    if steps.sum() < MIN_SAMPLE_DAYS:
        weekday_counts = np.bincount(to_weekday(days), minlength=7)
        return {6: 313, 7: 365}.get(int((3 * weekday_counts > weekday_counts.max()).sum()), 252)
    count = round(365.25 / steps.mean())
    return 252 if count in STANDARD_YEAR_ROWS else 365 if count >= 358 else count


def _predict_next_days(days: np.ndarray, exchange: str | None) -> np.ndarray:
    next_days = days + 1
    # One holiday suffices: a wrong inference moves a rebalance by a day, and leaks nothing.
    inferred = np.zeros(len(days), int) if exchange else infer_exchanges(days, days, 1)
    is_open = _infer_open_weekdays(days)
    calendar_keys = inferred * 128 + is_open @ (1 << np.arange(7))
    for key in np.unique(calendar_keys):
        rows = np.flatnonzero(calendar_keys == key)
        index = inferred[rows[0]]
        holidays = days[:0]
        if index >= 0:
            holidays = load_scheduled_holidays(exchange or INFERABLE_EXCHANGES[index])
        calendar = np.busdaycalendar(is_open[rows[0]], holidays.astype("M8[D]"))
        dates = np.busday_offset(next_days[rows].astype("M8[D]"), 0, "forward", busdaycal=calendar)
        next_days[rows] = dates.astype(np.int64)
    if len(days) < 2:
        return next_days
    steps = np.diff(days)
    length = infer_period_lengths(steps, steps[0]) * (np.arange(len(days)) > 0)
    weekly_days = round_to_modal_weekday(days, to_weekday(days)[0])
    nominal_days = np.where(length < MIN_MONTHLY_STEP, weekly_days, days)
    periods = BarPeriods(days, length, nominal_days, nominal_days)
    return np.where(length > 0, periods.next_end, next_days)


def _infer_open_weekdays(days: np.ndarray) -> np.ndarray:
    """Return row x weekday: whether the market traded on it in two of the last four weeks.

    Monday to Thursday are always open.
    """
    is_open = np.ones((len(days), 7), bool)
    is_open[:, SATURDAY:] = False
    if (to_weekday(days) < SATURDAY).all():
        return is_open
    for weekday in (SUNDAY, SATURDAY, FRIDAY):
        latest = days - (to_weekday(days) - weekday) % 7
        recent = latest[:, None] - 7 * np.arange(4)
        week_count, open_count = (recent >= days[0]).sum(axis=1), np.isin(recent, days).sum(axis=1)
        is_open[:, weekday] = (2 * open_count >= week_count) & (open_count > 0)
    is_open[:, FRIDAY] |= ~is_open[:, SUNDAY] | is_open[:, SATURDAY]
    return is_open
