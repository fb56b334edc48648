"""Infers from their closures when two daily series trade on different exchanges.

Every test is causal: its result for a day depends only on that day and earlier ones. A halt or a
few missing days trigger none of them.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gfbacktest.data.calendar.sessions import (
    INFERABLE_EXCHANGES,
    MAX_HOLIDAY_DAYS,
    SATURDAY,
    count_days_between,
    find_closures,
    infer_exchanges,
    match_holidays,
    to_weekday,
)

NEVER = np.iinfo(np.int32).max  # a day after every date
MIN_CLOSURE_COUNT = 3
MIN_HOLIDAYS_PER_YEAR = 6
DAYS_PER_YEAR = 365


@dataclass(eq=False)
class TradingDays:
    """The days on which a series traded."""

    days: np.ndarray  # with a daily value
    changed_days: np.ndarray  # with a value that differs from the previous one

    @classmethod
    def from_values(cls, days: np.ndarray, values: np.ndarray) -> TradingDays:
        is_changed = np.append(True, values[1:] != values[:-1])[: len(days)]
        return cls(days, days if is_changed.all() else days[is_changed])

    def extend(self, other: TradingDays, after: int, until: int) -> TradingDays:
        """Return these days followed by those of `other` in the interval (`after`, `until`]."""
        pairs = (self.days, other.days), (self.changed_days, other.changed_days)
        return TradingDays(*(np.append(a, b[(b > after) & (b <= until)]) for a, b in pairs))

    @cached_property
    def closures(self) -> tuple[np.ndarray, np.ndarray]:
        return find_closures(self.days)

    @cached_property
    def without_forward_fill(self) -> TradingDays | None:
        """The days without repeated values, if the series seems to be forward-filled.

        It does if its first year has too few closures for an exchange.
        """
        if len(self.changed_days) == len(self.days):
            return None
        _, after = find_closures(self.days[: self.days.searchsorted(self.days[0] + DAYS_PER_YEAR)])
        is_filled = len(after) < MIN_HOLIDAYS_PER_YEAR
        return TradingDays(self.changed_days, self.changed_days) if is_filled else None

    @cached_property
    def weekdays(self) -> np.ndarray:
        days = self.changed_days
        return days[to_weekday(days) < SATURDAY] if len(self.weekend_days) else days

    @cached_property
    def weekend_days(self) -> np.ndarray:
        return self.changed_days[to_weekday(self.changed_days) >= SATURDAY]

    @cached_property
    def exchange_by_closure(self) -> np.ndarray:
        """`infer_exchange` as of the end of each closure."""
        return self.infer_exchange(self.closures[1])

    def infer_exchange(self, as_of: np.ndarray, new_york_only: bool = False) -> np.ndarray:
        """Return the index in INFERABLE_EXCHANGES that it matches as of each day; -1 for none."""
        return infer_exchanges(self.days, as_of, MIN_CLOSURE_COUNT, new_york_only)

    def has_value(self, days: np.ndarray, lookback: int = 0) -> np.ndarray:
        """Return whether it has a value on each day, or up to `lookback` days before it."""
        return count_days_between(self.days, days - lookback - 1, days + 1) > 0


type DivergenceFinder = Callable[[TradingDays, TradingDays], int]


class ClosureConsensus:
    """Distinguishes a holiday from one series' missing day, by a majority of a run's series."""

    def __init__(self, series: Iterable[TradingDays]) -> None:
        self.series = series

    def is_closed(self, days: np.ndarray) -> np.ndarray:
        """Return whether at least half of the listed series have no value on each day."""
        first_day, is_closed = self._closed_mask
        return is_closed.take(days - first_day, mode="clip")

    @cached_property
    def _closed_mask(self) -> tuple[int, np.ndarray]:
        day_arrays = [series.days for series in self.series if len(series.days)]
        first_day = min((days[0] for days in day_arrays), default=0)
        last_day = max((days[-1] for days in day_arrays), default=0)
        day_count = last_day - first_day + MAX_HOLIDAY_DAYS + 2
        value_counts, listing_changes = np.zeros((2, day_count), int)
        for offsets in (days - first_day for days in day_arrays):
            value_counts[offsets] += 1
            starts, ends = _find_listed_intervals(offsets)
            listing_changes[starts] += 1
            listing_changes[ends + 1] -= 1
        return first_day, 2 * value_counts <= listing_changes.cumsum()


def _find_listed_intervals(days: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and last day of each interval before the series is known to be halted."""
    halts = np.flatnonzero(np.diff(days) > MAX_HOLIDAY_DAYS)
    starts, ends = np.append(days[:1], days[halts + 1]), np.append(days[halts], days[-1:])
    return starts, ends + MAX_HOLIDAY_DAYS


def partition_by_calendar(
    series: list[TradingDays], find_divergence: DivergenceFinder
) -> list[tuple[TradingDays, np.ndarray]]:
    """Return the calendars of `series`, each with the day on which each series diverges from it.

    Every series starts on the first calendar, and moves to the next when it diverges. So a new
    listing is grouped with the others until its closures differ from theirs.
    """
    calendars = []
    entry_days = np.full(len(series), -NEVER)
    while (entry_days < NEVER).any():
        calendar, reference = _select_reference_calendar(series, entry_days, find_divergence)
        exit_days = np.full(len(series), NEVER)
        for index in np.flatnonzero(entry_days < NEVER):
            if index != reference:
                exit_days[index] = max(entry_days[index], find_divergence(calendar, series[index]))
        calendars.append((calendar, exit_days))
        entry_days = exit_days
    return calendars


def _select_reference_calendar(
    series: list[TradingDays], entry_days: np.ndarray, find_divergence: DivergenceFinder
) -> tuple[TradingDays, int]:
    """Return the days of the first series to enter, and its index.

    Where that series stops, the oldest one that has not diverged continues the calendar.
    """
    candidates = [
        (max(start, entry_days[index]), series[index].days[0], index, end)
        for index in np.flatnonzero(entry_days < NEVER)
        for start, end in zip(*_find_listed_intervals(series[index].days), strict=True)
        if end > entry_days[index]
    ]
    calendar, reference, until = TradingDays(*np.empty((2, 0), np.int64)), -1, -NEVER
    for start, _, index, end in sorted(candidates):
        if end <= until or find_divergence(calendar, series[index]) <= max(start, until):
            continue
        calendar = calendar.extend(series[index], until, end)
        reference, until = int(index) if reference < 0 else reference, end
    return calendar, reference


def find_divergence_day(
    first: TradingDays, second: TradingDays, consensus: ClosureConsensus
) -> int:
    """Return the first day on which the two are known to be on different exchanges, or NEVER."""
    if not len(first.days) or not len(second.days):
        return NEVER
    evidence, is_same = [], _has_same_days(first, second)
    for closed, other in ((first, second), (second, first)):
        if not is_same:
            evidence += [_find_weekend_trading(closed, other), _find_traded_holidays(closed, other)]
            evidence += [_find_disjoint_closures(closed, other, consensus)]
        if unfilled := closed.without_forward_fill:
            earliest = closed.days[0] + DAYS_PER_YEAR
            evidence += [_find_traded_holidays(unfilled, other).clip(min=earliest)]
    return min((int(days[0]) + 1 for days in evidence if len(days)), default=NEVER)


def _has_same_days(first: TradingDays, second: TradingDays) -> bool:
    """Compare the days from the later listing to the earlier end."""
    start = max(first.days[0], second.days[0])
    left, right = (days[days.searchsorted(start) :] for days in (first.days, second.days))
    return np.array_equal(left[: len(right)], right[: len(left)])


def _find_weekend_trading(closed: TradingDays, other: TradingDays) -> np.ndarray:
    """Return the days by which `other` traded on three weekend days in 14, and `closed` did not."""
    days = other.weekend_days
    if len(days) < MIN_CLOSURE_COUNT:
        return days[:0]
    days = days[closed.has_value(days, 3) & ~closed.has_value(days) & ~closed.has_value(days - 7)]
    return days[2:][days[2:] - days[:-2] <= 14]


def _find_traded_holidays(closed: TradingDays, other: TradingDays) -> np.ndarray:
    """Return the days by which `closed` matches an exchange, and `other` has traded on that
    exchange's holidays in over a quarter of the closures.
    """
    before, after, is_traded = _compare_closures(closed, other)

    def count_if_frequent(mask: np.ndarray) -> np.ndarray:
        count = np.cumsum(mask, axis=-1)
        return count * (4 * count > np.arange(len(after)))

    if not (count_if_frequent(is_traded) >= 2).any():  # avoids loading the holiday tables
        return after[:0]
    is_divergent = np.zeros(len(after), bool)
    inferred = closed.exchange_by_closure[closed.closures[1].searchsorted(after)]
    for index in set(inferred) - {-1}:
        (is_holiday,) = match_holidays((INFERABLE_EXCHANGES[index],), before, after)
        # Missing days can match one of many exchanges by chance, so only New York needs just two.
        min_count = MIN_CLOSURE_COUNT if index else 2
        is_frequent = count_if_frequent(is_traded & is_holiday) >= min_count
        is_divergent |= (inferred == index) & is_frequent
    return after[is_divergent]


def _find_disjoint_closures(
    closed: TradingDays, other: TradingDays, consensus: ClosureConsensus
) -> np.ndarray:
    """Return the days by which each has traded through three of the other's closures, at four a
    year; few closures are shared; and most of the run's series share those of `closed`.
    """
    before, after, is_traded = _compare_closures(closed, other)
    if is_traded.sum() < MIN_CLOSURE_COUNT:
        return after[:0]
    _, other_after, is_other_traded = _compare_closures(other, closed)
    if is_other_traded.sum() < MIN_CLOSURE_COUNT:
        return after[:0]
    first_weekday = np.busday_offset((before + 1).astype("M8[D]"), 0, "forward").astype(np.int64)
    if (is_holiday := is_traded & consensus.is_closed(first_weekday)).sum() < MIN_CLOSURE_COUNT:
        return after[:0]
    days = np.union1d(after, other_after)
    reopenings = after[is_holiday], other_after[is_other_traded], after[~is_traded], after
    holiday_count, other_count, shared_count, total_count = (
        subset.searchsorted(days, side="right") for subset in reopenings
    )
    count = np.minimum(holiday_count, other_count)
    years = (days - max(closed.days[0], other.days[0])) / DAYS_PER_YEAR
    is_frequent = (count >= MIN_CLOSURE_COUNT) & (count >= 4 * years) & (count > 4 * shared_count)
    days = days[is_frequent & (2 * holiday_count >= total_count)]
    if not len(days):
        return days
    exchange = closed.infer_exchange(days)
    return days[(exchange < 0) | (exchange != other.infer_exchange(days))]


def _compare_closures(closed: TradingDays, other: TradingDays) -> tuple[np.ndarray, ...]:
    """Return the closures of `closed` while `other` was listed, and whether it traded in each."""
    before, after = closed.closures
    is_listed = other.has_value(before, MAX_HOLIDAY_DAYS)
    before, after = before[is_listed], after[is_listed]
    return before, after, count_days_between(other.weekdays, before, after) > 0
