"""Exchanges' close times and holidays, and the exchange that a series' dates match."""

import re
from datetime import time
from functools import cache
from importlib import import_module
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from gfbacktest.errors import UserError, format_option

NEW_YORK, NEW_YORK_CLOSE = "XNYS", "16:00 America/New_York"
# The exchanges that can be inferred from a series' holidays. The earlier one wins a tie.
INFERABLE_EXCHANGES = (
    *(NEW_YORK, "XLON", "XETR", "XPAR", "XSWX", "XSTO", "XTSE", "BVMF"),
    *("XJSE", "XTKS", "XHKG", "XSHG", "XTAI", "XBOM", "XASX"),
)
# Their ad hoc closures are too rare to identify them, and data sources differ on them.
REGULAR_HOLIDAY_EXCHANGES = (NEW_YORK, "XTSE")
MIN_RECURRENCE_COUNT = 3  # earlier years with a closure on the same date, to make it a holiday
MAX_HOLIDAY_DAYS = 14  # between two closes; a longer absence is a halt or missing data
FRIDAY, SATURDAY, SUNDAY = 4, 5, 6
MINUTES_PER_DAY = 24 * 60
FIRST_DAY, LAST_DAY = -7305, 25567  # 1950 to 2039, the range of the holiday tables


def to_day_numbers(dates: pd.Index | pd.Series) -> np.ndarray:
    return dates.to_numpy().astype("M8[D]").astype(np.int64)


def to_iso_date(day: np.integer) -> str:
    return str(day.astype("M8[D]"))


def to_weekday(days: np.ndarray) -> np.ndarray:
    """Return 0 for Monday to 6 for Sunday."""
    return (days + 3) % 7


def count_weekdays_between(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Count the days from Monday to Friday strictly between each pair of days."""

    def count_before(days: np.ndarray) -> np.ndarray:
        weeks, remainder = np.divmod(days + 3, 7)
        return 5 * weeks + np.minimum(remainder, 5)

    return count_before(after) - count_before(before + 1)


def count_days_between(days: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Count the sorted `days` strictly between each pair."""
    return days.searchsorted(after) - days.searchsorted(before, side="right")


def find_closures(days: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the days before and after each short absence that includes a weekday."""
    steps = np.diff(days)
    rows = np.flatnonzero((steps > 1) & (steps <= MAX_HOLIDAY_DAYS))
    rows = rows[count_weekdays_between(days[rows], days[rows + 1]) > 0]
    return days[rows], days[rows + 1]


def parse_close_time(text: str) -> tuple[time, ZoneInfo]:
    """Parse a text such as "15:00 Asia/Tokyo". "24:00" is the end of the day."""
    try:
        hours, minutes, zone = re.split(r"[: ]+", str(text).strip())
        clock = time(23, 59) if (hours, minutes) == ("24", "00") else time(int(hours), int(minutes))
        return clock, ZoneInfo(zone)
    except ValueError, ZoneInfoNotFoundError, OSError:
        raise UserError(
            f"{format_option('closes')} takes a time and a time zone, as in "
            f'"15:00 Asia/Tokyo", not {text!r}.'
        ) from None


def get_regular_close_time(exchange: str) -> str:
    """Return an exchange's current close time, in the format of `parse_close_time`."""
    if exchange == NEW_YORK:  # saves most runs the import of exchange_calendars
        return NEW_YORK_CLOSE
    rules = _load_rules(exchange)
    return f"{rules.close_times[-1][1]:%H:%M} {rules.tz}"


def compute_close_instants(close_time: str, days: np.ndarray) -> np.ndarray:
    clock, zone = parse_close_time(close_time)
    # Use the UTC offset at noon, which no daylight saving change skips or repeats.
    noon_minutes = days * MINUTES_PER_DAY + MINUTES_PER_DAY // 2
    noon = pd.DatetimeIndex(noon_minutes.astype("M8[m]").astype("M8[s]"))
    noon = noon.tz_localize(zone, nonexistent="shift_forward", ambiguous=False)
    return noon.astype(np.int64).to_numpy() // 60 + (clock.hour - 12) * 60 + clock.minute


def load_session_close_instants(exchange: str, days: np.ndarray) -> np.ndarray:
    """Return the instant of each day's close, half days included; infinity for no session."""
    rules = _load_rules(exchange)
    dates = pd.DatetimeIndex(days.astype("M8[D]")).as_unit("ns")
    start = max(dates[0], rules.bound_min() or dates[0])
    end = min(dates[-1], rules.bound_max() or dates[-1])
    if end - start < pd.Timedelta(days=MAX_HOLIDAY_DAYS):
        return np.full(len(days), np.inf)
    closes = _load_session_closes(exchange, start, end).reindex(dates)
    minutes = (closes - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(minutes=1)
    return minutes.fillna(np.inf).to_numpy()


def infer_exchanges(
    days: np.ndarray, as_of: np.ndarray, min_holiday_count: int, new_york_only: bool = False
) -> np.ndarray:
    """Return the index in INFERABLE_EXCHANGES that `days` match as of each day; -1 for none.

    The series must have closed on `min_holiday_count` of the exchange's holidays and on at least
    four in five of them, and they must explain half of its closures. New York takes precedence,
    so the other holiday tables are loaded only if it does not match, and not with `new_york_only`.
    """
    before, after = find_closures(days)
    closure_counts, inferred = after.searchsorted(as_of, side="right"), np.full(len(as_of), -1)
    for exchanges in [(NEW_YORK,)] if new_york_only else [(NEW_YORK,), INFERABLE_EXCHANGES]:
        if not (is_pending := (closure_counts >= min_holiday_count) & (inferred < 0)).any():
            break
        is_holiday = match_holidays(exchanges, before, after)
        counts = closure_counts[is_pending]
        observed = np.cumsum(is_holiday, axis=1)[:, counts - 1]
        is_candidate = (observed >= min_holiday_count) & (2 * observed >= counts)
        scores = np.zeros(observed.shape, int)
        for index in np.flatnonzero(is_candidate.any(axis=1)):
            holidays = load_holidays(exchanges[index])
            traded_holidays = holidays[count_days_between(days, holidays - 1, holidays + 1) > 0]
            violated = traded_holidays.searchsorted(as_of[is_pending], side="right")
            is_match = is_candidate[index] & (4 * violated <= observed[index])
            scores[index] = (observed[index] - violated) * is_match
        inferred[is_pending] = np.where(scores.max(axis=0) > 0, scores.argmax(axis=0), -1)
    return inferred


def follows_one_exchange(days: np.ndarray) -> bool:
    """Return whether one exchange's holidays explain nearly all the closures among `days`."""
    if (index := infer_exchanges(days, days[-1:], MIN_RECURRENCE_COUNT)[0]) < 0:
        return False
    return bool(match_holidays((INFERABLE_EXCHANGES[index],), *find_closures(days)).mean() > 0.9)


def match_holidays(exchanges: tuple[str, ...], before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return exchange x closure: whether every weekday of the closure is a holiday there."""
    counts = _count_holidays_to_date(exchanges)
    start, end = (counts.take(day - FIRST_DAY, axis=1, mode="clip") for day in (before, after - 1))
    return end - start == count_weekdays_between(before, after)


@cache
def _count_holidays_to_date(exchanges: tuple[str, ...]) -> np.ndarray:
    days = np.arange(FIRST_DAY, LAST_DAY)
    counts = [load_holidays(exchange).searchsorted(days, side="right") for exchange in exchanges]
    return np.array(counts, np.int16)


@cache
def load_holidays(exchange: str) -> np.ndarray:
    """Return the weekdays on which an exchange was closed, for identifying it."""
    regular, ad_hoc = _load_closures(exchange)
    return regular if exchange in REGULAR_HOLIDAY_EXCHANGES else np.union1d(regular, ad_hoc)


@cache
def load_scheduled_holidays(exchange: str) -> np.ndarray:
    """Return the closures that are known in advance: regular, lunar and fixed-date holidays.

    The library lists the latter two together with emergencies, which nobody could foresee.
    """
    from exchange_calendars import lunisolar_holidays as lunar

    regular, ad_hoc = _load_closures(exchange)
    is_lunar = np.zeros(len(ad_hoc), bool)
    new_years = to_day_numbers(lunar.chinese_lunar_new_year_dates)
    if np.isin(new_years, ad_hoc).sum() >= 2 * MIN_RECURRENCE_COUNT:
        is_lunar |= np.isin(ad_hoc, new_years[:, None] + np.arange(-5, 6))
        for festival in ("qingming", "dragon_boat", "mid_autumn"):
            festival_days = to_day_numbers(getattr(lunar, f"{festival}_festival_dates"))
            is_lunar |= np.isin(ad_hoc, festival_days)
    dates = pd.DatetimeIndex(ad_hoc.astype("M8[D]"))
    solar_counts = pd.Series(~is_lunar).groupby([dates.month, dates.day]).cumsum().to_numpy()
    return np.union1d(regular, ad_hoc[is_lunar | (solar_counts > MIN_RECURRENCE_COUNT)])


@cache
def _load_closures(exchange: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the weekdays of the library's regular holidays, and those of its ad hoc closures."""
    rules, bounds = _load_rules(exchange), np.array([FIRST_DAY, LAST_DAY], "M8[D]")
    regular = [] if rules.regular_holidays is None else rules.regular_holidays.holidays(*bounds)

    def to_weekdays(dates: Any) -> np.ndarray:
        days = np.unique(to_day_numbers(pd.DatetimeIndex(list(dates))))
        return days[to_weekday(days) < SATURDAY]

    return to_weekdays(regular), to_weekdays(rules.adhoc_holidays)


def _load_rules(exchange: str) -> Any:
    """Return the library's calendar uninitialised, since its constructor only builds sessions."""
    from exchange_calendars import resolve_alias  # slow to import

    name = resolve_alias(exchange)
    module = import_module(f"exchange_calendars.exchange_calendar_{name.lower()}")
    return object.__new__(getattr(module, f"{name}ExchangeCalendar"))


@cache
def _load_session_closes(exchange: str, start: pd.Timestamp, end: pd.Timestamp) -> pd.Series:
    from pandas.tseries.holiday import AbstractHolidayCalendar as Defaults

    # The library also evaluates every holiday over pandas' default range, 1970 to 2200, which
    # costs 0.1 s for each exchange. Narrow that range while it builds.
    default_range = Defaults.start_date, Defaults.end_date
    Defaults.start_date, Defaults.end_date = start, end
    try:
        return type(_load_rules(exchange))(start, end).closes
    finally:
        Defaults.start_date, Defaults.end_date = default_range
