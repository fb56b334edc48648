"""The timing rule: the row on which each value is first known to each target."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
import pandas as pd

from gfbacktest.data.calendar import sessions
from gfbacktest.data.calendar.bar_periods import BarPeriods, infer_bar_periods
from gfbacktest.data.calendar.inference import (
    MIN_CLOSURE_COUNT,
    NEVER,
    ClosureConsensus,
    TradingDays,
    find_divergence_day,
    partition_by_calendar,
)
from gfbacktest.data.calendar.sessions import NEW_YORK_CLOSE, SATURDAY, to_day_numbers
from gfbacktest.data.dataset import Dataset
from gfbacktest.data.instrument import Instrument

# Each frame of a dataset that the rule applies to, with the kind of its series.
SERIES_KINDS = {"close": "prices", "rates": "rate", "indicators": "indicator", "fx": "fx"}
TOKYO_CLOSE = "15:30 Asia/Tokyo"
MAX_DAYS_WITHOUT_HOLIDAY = 183  # on any exchange
CRYPTO_NAME = re.compile(r"BTC|XBT|BITCOIN|ETH(EREUM|USD|\b)|USD[TC]|-USD$", re.IGNORECASE)


@dataclass(eq=False)
class TimedSeries:
    """A series of any kind, with the day on which each of its values is published."""

    name: str
    kind: str  # a key of SERIES_KINDS
    instrument: Instrument
    days: np.ndarray
    column: np.ndarray  # its column of the dataset, NaNs included
    periods: BarPeriods | None  # None if every bar is daily
    has_weekend_rows: bool  # of the run

    @cached_property
    def close_time(self) -> str | None:
        exchange = self.instrument.exchange
        return self.instrument.closes or (exchange and sessions.get_regular_close_time(exchange))

    @cached_property
    def publication_days(self) -> np.ndarray:
        delay = self.instrument.delay if self.kind == "indicators" else 0
        if self.periods is None:
            return self.days + delay if delay else self.days
        if delay is None:
            return self.periods.next_end
        is_crypto = CRYPTO_NAME.search(self.name) or "UTC" in (self.close_time or "")
        is_five_day = self.kind == "close" and not (self.has_weekend_rows or is_crypto)
        return (self.periods.weekday_end if is_five_day else self.periods.end) + delay

    @property
    def is_published_after_close(self) -> bool:
        """True for an indicator with no stated timing, whose daily values may come at night."""
        return self.kind == "indicators" and self.instrument.delay is None and not self.close_time

    @property
    def is_published_on_date(self) -> bool:
        # `publication_days` returns the `days` array itself if no value is delayed.
        return self.publication_days is self.days and not self.is_published_after_close

    @cached_property
    def trading_days(self) -> TradingDays:
        is_daily = slice(None) if self.periods is None else self.periods.length == 0
        values = self.column[~np.isnan(self.column)]
        return TradingDays.from_values(self.days[is_daily], values[is_daily])


class Timeline:
    """A run's days and series, with the computations that its `CloseTimeGroup`s share."""

    def __init__(
        self, dataset: Dataset, dates: pd.DatetimeIndex, used_tickers: list[str], has_lag: bool
    ) -> None:
        self.has_lag = has_lag  # orders fill at a later close, so any close of the day may be read
        self.days = to_day_numbers(dates)
        self.series = list(_iter_timed_series(dataset.unsliced, self.days))
        self.prices = {series.name: series for series in self.series if series.kind == "close"}
        consensus = ClosureConsensus(self.prices[name].trading_days for name in used_tickers)
        self.find_divergence_day = cache(partial(find_divergence_day, consensus=consensus))
        self._first_day = min(series.days[0] for series in self.series if len(series.days))
        all_days = np.arange(self._first_day, self.days[-1] + 3)
        self._compute_instants = cache(partial(sessions.compute_close_instants, days=all_days))

    def get_close_instants(self, close_time: str, days: np.ndarray) -> np.ndarray:
        """Return the instant of the close on each day; those after the last row are clipped."""
        return self._compute_instants(close_time).take(days - self._first_day, mode="clip")

    def group_by_close_time(self, tickers: list[str]) -> Iterator[CloseTimeGroup]:
        """Group `tickers` by their stated close time, and then by their inferred calendars."""
        groups: dict[object, list[TimedSeries]] = {}
        for series in (self.prices[name] for name in tickers):
            convention = series.periods and series.periods.convention
            key = series.close_time, series.instrument.exchange, convention
            groups.setdefault(key, []).append(series)
        for group in groups.values():
            yield from self._split_by_calendar(group)

    def _split_by_calendar(self, group: list[TimedSeries]) -> Iterator[CloseTimeGroup]:
        trading_days = [series.trading_days for series in group]
        calendars = partition_by_calendar(trading_days, self.find_divergence_day)
        by_exit_rows: dict[tuple[int, ...], list[TimedSeries]] = {}
        for index, series in enumerate(group):
            rows = self.days.searchsorted([exit_days[index] for _, exit_days in calendars])
            by_exit_rows.setdefault(tuple(rows), []).append(series)
        for exit_rows, targets in by_exit_rows.items():
            bounds = zip(calendars, (0, *exit_rows), exit_rows, strict=False)
            spans = {days: slice(start, stop) for (days, _), start, stop in bounds if start < stop}
            yield CloseTimeGroup(self, targets, spans)


class CloseTimeGroup:
    """Targets that close together. `calendars` has the span of rows on which each one applies."""

    def __init__(
        self, timeline: Timeline, targets: list[TimedSeries], calendars: dict[TradingDays, slice]
    ) -> None:
        self.timeline, self.targets, self.calendars = timeline, targets, calendars
        self.close_time = targets[0].close_time
        self.slow_targets = [series for series in targets if series.periods is not None]
        # A bar dated between two rows is traded on the later row, but at its own day's price.
        self.days = timeline.days.copy()
        for series in self.slow_targets:
            rows = timeline.days.searchsorted(series.days)
            is_in_run = (rows < len(self.days)) & (series.days >= timeline.days[0])
            self.days[rows[is_in_run]] = series.days[is_in_run]

    def compute_known_rows(self, series: TimedSeries) -> np.ndarray | None:
        """Return the row on which each value is first known; None if that is its own date's."""
        is_daily = series.is_published_on_date and not self.slow_targets
        if is_daily and self.close_time and series.close_time == self.close_time:
            return None
        is_lagged = self._mask_other_exchange(series) | self._mask_possibly_later(series)
        if is_daily and not series.close_time and not is_lagged.any():
            return None
        publication_days = self._compute_publication_days(series)
        rows = self.days.searchsorted(publication_days)
        clipped = rows.clip(max=len(self.days) - 1)
        is_slow = series.periods is not None and series.periods.length > 0
        is_lagged = is_lagged[clipped]
        if series.periods:
            is_lagged |= is_slow & self._is_non_us_exchange[clipped]
        if series.is_published_after_close:
            is_lagged |= np.logical_not(is_slow)
        known_rows = rows + (is_lagged & (self.days[clipped] == publication_days))
        if series.close_time or series.periods:
            # Slow bars show no holidays, so the default is the latest close of a major exchange.
            close_time = series.close_time or NEW_YORK_CLOSE
            is_timed = self._has_close_time[clipped] & (bool(series.close_time) | is_slow)
            uses_half_days = series.kind == "close" and close_time != self.close_time
            instants = self._session_instants if uses_half_days else self._regular_instants
            published = self.timeline.get_close_instants(close_time, publication_days)
            timed_rows = np.maximum(rows, instants.searchsorted(published))
            known_rows = np.where(is_timed, timed_rows, known_rows)
        return np.maximum.accumulate(known_rows)

    def _compute_publication_days(self, series: TimedSeries) -> np.ndarray:
        """A slow price bar with the targets' period and close time is known with the targets' bar.

        One from another exchange is not, since a holiday may have ended the targets' period early.
        """
        days, periods = series.publication_days, series.periods
        if periods is None or series.kind != "close" or series.close_time != self.close_time:
            return days
        days = days.copy()
        for target in self._covering_slow_targets:
            assert target.periods
            bars = target.periods.start.searchsorted(periods.start).clip(max=len(target.days) - 1)
            is_same = target.periods.start[bars] == periods.start
            is_same &= target.periods.length[bars] == periods.length
            is_same &= series.publication_days <= target.publication_days[bars]
            days[is_same] = target.days[bars[is_same]]
        return days

    @cached_property
    def _covering_slow_targets(self) -> list[TimedSeries]:
        """A subset of the slow targets that covers all their dates."""
        covered_days: set[int] = set()
        subset = []
        for series in sorted(self.slow_targets, key=lambda series: -len(series.days)):
            if not covered_days.issuperset(days := series.days.tolist()):
                covered_days.update(days)
                subset.append(series)
        return subset

    def _mask_other_exchange(self, series: TimedSeries) -> np.ndarray:
        """Mask the rows by which the holidays of `series` have diverged from the targets'."""
        mask = np.zeros(len(self.days), bool)
        if not (self.close_time and series.close_time):
            for calendar, span in self.calendars.items():
                day = self.timeline.find_divergence_day(calendar, series.trading_days)
                if day != NEVER:
                    mask[span] = self.days[span] >= day
        return mask

    def _mask_possibly_later(self, series: TimedSeries) -> np.ndarray:
        """Where only one side has a close time, mask the rows with too few holidays to compare.

        A series with no time may close as late as New York, and targets as early as Tokyo.
        """
        mask = np.zeros(len(self.days), bool)
        # Slow targets never show holidays, so nothing can tell where they close.
        is_unknowable = bool(self.slow_targets) and not (self.close_time or self.timeline.has_lag)
        is_one_sided = bool(series.close_time) != bool(self.close_time)
        if series.periods or not (is_one_sided or is_unknowable):
            return mask
        for calendar, span in self.calendars.items():
            closure_counts = calendar.closures[1].searchsorted(self.days[span])
            is_overdue = self.days[span] - self.days[0] > MAX_DAYS_WITHOUT_HOLIDAY
            mask[span] = closure_counts < (2 * MIN_CLOSURE_COUNT if self.close_time else is_overdue)
        if is_unknowable:
            mask |= self.days >= self._first_slow_day
        if not mask.any():
            return mask
        earliest = self.timeline.get_close_instants(self.close_time or TOKYO_CLOSE, self.days)
        latest = self.timeline.get_close_instants(series.close_time or NEW_YORK_CLOSE, self.days)
        return mask & (latest > earliest)

    @cached_property
    def _first_slow_day(self) -> int:
        targets = self._covering_slow_targets
        return min(s.days[s.periods.length > 0].min(initial=NEVER) for s in targets if s.periods)

    @cached_property
    def _is_new_york(self) -> np.ndarray:
        """For targets with no close time, whether their holidays before each row match it."""
        mask = np.zeros(len(self.days), bool)
        for calendar, span in self.calendars.items() if not self.close_time else ():
            mask[span] = calendar.infer_exchange(self.days[span] - 1, new_york_only=True) == 0
        return mask

    @cached_property
    def _is_non_us_exchange(self) -> np.ndarray:
        """For targets with no close time, whether they have had holidays, but not New York's."""
        mask = np.zeros(len(self.days), bool)
        for calendar, span in self.calendars.items() if not self.close_time else ():
            mask[span] = calendar.closures[1].searchsorted(self.days[span]) >= MIN_CLOSURE_COUNT
        return mask & ~self._is_new_york

    @cached_property
    def _has_close_time(self) -> np.ndarray:
        # Only New York's holidays are distinctive enough to imply a close time.
        return self._is_new_york | bool(self.close_time)

    @cached_property
    def _regular_instants(self) -> np.ndarray:
        return self.timeline.get_close_instants(self.close_time or NEW_YORK_CLOSE, self.days)

    @cached_property
    def _session_instants(self) -> np.ndarray:
        if not (exchange := self.targets[0].instrument.exchange):
            return self._regular_instants
        instants = sessions.load_session_close_instants(exchange, self.days)
        return np.minimum(self._regular_instants, instants)


def _iter_timed_series(dataset: Dataset, run_days: np.ndarray) -> Iterator[TimedSeries]:
    frames = {kind: getattr(dataset, kind) for kind in SERIES_KINDS}
    last_day = max(to_day_numbers(frame.index[-1:])[0] for frame in frames.values() if len(frame))
    has_weekend_rows = bool((sessions.to_weekday(run_days[:7]) >= SATURDAY).any())
    for kind, frame in frames.items():
        frame_days = to_day_numbers(frame.index)
        by_mask: dict[bytes, tuple[np.ndarray, BarPeriods | None]] = {}
        for name, column in zip(frame.columns, frame.to_numpy(float).T, strict=True):
            has_value = ~np.isnan(column)
            if (key := np.packbits(has_value).tobytes()) not in by_mask:
                days = frame_days[has_value]
                by_mask[key] = days, infer_bar_periods(days, last_day)
            days, periods = by_mask[key]
            instrument = dataset.get_instrument(name, SERIES_KINDS[kind])
            yield TimedSeries(name, kind, instrument, days, column, periods, has_weekend_rows)
