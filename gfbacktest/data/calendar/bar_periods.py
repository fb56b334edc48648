"""Infers which bars are weekly, monthly or slower, and when their periods end."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gfbacktest.data.calendar.sessions import SATURDAY, to_weekday

STEP_WINDOW = 5  # the number of trailing steps from which a bar's length is inferred
MAX_DAILY_STEP = 4  # days, as over a long weekend; a longer median step is not daily
MAX_HALF_MONTH_STEP = 17
MIN_MONTHLY_STEP = 25
DAYS_PER_MONTH = 30.44


@dataclass(frozen=True, eq=False)
class BarPeriods:
    """The period of each bar, inferred from its date and earlier ones.

    The first three bars have too little history, so they are inferred together.
    """

    days: np.ndarray
    length: np.ndarray  # in days; 0 for a daily bar
    start: np.ndarray  # the period's first day, assuming that the bar is timestamped at its start
    end: np.ndarray  # the latest day on which the period can end

    @property
    def convention(self) -> tuple[int, int] | None:
        """The median length of the non-daily bars and their usual day of the week or month."""
        if not (is_slow := self.length > 0).any():
            return None
        length = int(np.median(self.length[is_slow]))
        offsets = self.days % 7
        if length >= MIN_MONTHLY_STEP:
            offsets = _to_day_of_month(self.start) * (self.end > self.days)
        return length, int(np.bincount(offsets[is_slow]).argmax())

    @property
    def weekday_end(self) -> np.ndarray:
        """`end` on a market that is closed at weekends: a week from Monday ends on Friday."""
        is_weekly = (self.length > 0) & (self.length < MIN_MONTHLY_STEP)
        return self.end - is_weekly * np.maximum(to_weekday(self.end) - SATURDAY + 1, 0)

    @property
    def next_end(self) -> np.ndarray:
        """The end of the period after each bar's."""
        monthly = _add_months(self.end, np.round(self.length / DAYS_PER_MONTH).astype(int))
        is_month_end = _to_month_end(self.end) - self.end < 10
        monthly = np.where(is_month_end, _to_month_end(monthly), monthly)
        return np.where(self.length >= MIN_MONTHLY_STEP, monthly, self.end + self.length)


def infer_bar_periods(days: np.ndarray, last_day: int) -> BarPeriods | None:
    """Return the periods of a series in a dataset that ends on `last_day`; None if it is daily."""
    steps = np.diff(days)
    if len(days) == 1 and last_day - days[0] > MAX_DAILY_STEP:
        steps = np.array([365])  # no bar has followed, so it may cover a whole year
    if len(steps) >= 3 and 1 < steps[0] <= MAX_DAILY_STEP and (steps[:3] == steps[0]).all():
        # Bars of two to four days, for as long as the step stays a multiple of the first.
        length = steps[0] * np.minimum.accumulate(np.r_[True, steps % steps[0] == 0])
        return BarPeriods(days, length, days, days + np.maximum(length - 1, 0))
    long_steps = np.flatnonzero(steps > MAX_DAILY_STEP)
    if not len(long_steps) or (long_steps[0] >= 3 and not (np.diff(long_steps) == 1).any()):
        return None
    initial_step = _estimate_initial(steps)
    if steps[:3].sum() >= 14 and steps[1:3].min(initial=7) > 2:  # weeks that holidays made uneven
        initial_step = max(initial_step, 7)
    length = infer_period_lengths(steps, initial_step)[: len(days)]
    # A daily series that starts with a halt has a one-day step at once, and no later slow bar.
    is_halt = (
        len(days) > 2 * STEP_WINDOW and steps[:3].min() == 1 and not length[STEP_WINDOW + 1 :].any()
    )
    if is_halt or not length.any():
        return None
    day_of_month, days_left = _to_day_of_month(days), _to_month_end(days) - days
    median_day, median_days_left = (
        _sort_trailing_windows(values, _estimate_initial(values))[1:, STEP_WINDOW // 2]
        for values in (day_of_month, days_left)
    )
    is_monthly = length >= MIN_MONTHLY_STEP
    start = np.where(is_monthly & (median_day <= 7), days - day_of_month + 1, days)
    is_month_end = (median_days_left <= 4) & (days_left < 10)
    month_count = np.round(length / DAYS_PER_MONTH).astype(int)
    monthly_end = np.where(is_month_end, days, _add_months(start, month_count) - 1)
    end = np.where(is_monthly, monthly_end, days + np.maximum(length - 1, 0))
    weekly_start = round_to_modal_weekday(days, _estimate_initial(to_weekday(days)))
    return BarPeriods(days, length, np.where((length > 0) & ~is_monthly, weekly_start, start), end)


def infer_period_lengths(steps: np.ndarray, initial_step: int) -> np.ndarray:
    """Return the days in each bar's period, from the `steps` between bars; 0 for daily bars.

    `initial_step` is assumed before the first bar. A daily series becomes non-daily only once its
    steps are regular, which excludes an illiquid stock.
    """
    windows = _sort_trailing_windows(steps, initial_step)
    median = windows[:, STEP_WINDOW // 2]
    is_regular = (windows[:, 1] > MAX_DAILY_STEP) & (windows[:, -2] <= 1.35 * windows[:, 1])
    rows = np.arange(len(median))
    last_daily_row = np.maximum.accumulate(np.where(median <= 2, rows, -1))
    last_regular_row = np.maximum.accumulate(np.where(is_regular, rows, -1))
    is_slow = (median > MAX_DAILY_STEP) & (last_regular_row >= last_daily_row)
    weekly = np.maximum(7 * np.round(median / 7), median * (median > 8))
    is_half_month = (median >= 13) & (median <= MAX_HALF_MONTH_STEP) & (windows[:, -1] > 15)
    weekly = np.where(is_half_month, MAX_HALF_MONTH_STEP, weekly)
    monthly = np.round(np.round(median / DAYS_PER_MONTH) * DAYS_PER_MONTH)
    return np.where(median >= MIN_MONTHLY_STEP, monthly, weekly).astype(int) * is_slow


def round_to_modal_weekday(days: np.ndarray, initial_weekday: int) -> np.ndarray:
    """Return weekly dates as they would be if no holiday had moved them."""
    # The mode of all earlier bars: in Tokyo, three Mondays out of five can be holidays.
    one_hot, weekdays = np.eye(7), to_weekday(days)
    mode = (one_hot[weekdays].cumsum(axis=0) + 1.5 * one_hot[initial_weekday]).argmax(axis=1)
    return days - ((weekdays - mode + 3) % 7 - 3)


def _estimate_initial(values: np.ndarray) -> int:
    """Return the median of the first three values, since the first alone may be irregular."""
    return np.sort(values[:3])[1] if len(values) > 2 else values[-1]


def _sort_trailing_windows(values: np.ndarray, initial: int) -> np.ndarray:
    """Return the last STEP_WINDOW values, sorted: before the first value, and then after each."""
    padded = np.concatenate([np.full(STEP_WINDOW, initial), values])
    return np.sort(sliding_window_view(padded, STEP_WINDOW), axis=1)


def _to_day_of_month(days: np.ndarray) -> np.ndarray:
    return days - _to_month_start(days) + 1


def _to_month_start(days: np.ndarray, month_offset: np.ndarray | int = 0) -> np.ndarray:
    months = days.astype("M8[D]").astype("M8[M]").astype(np.int64)
    return (months + month_offset).astype("M8[M]").astype("M8[D]").astype(np.int64)


def _to_month_end(days: np.ndarray, month_offset: np.ndarray | int = 0) -> np.ndarray:
    return _to_month_start(days, month_offset + 1) - 1


def _add_months(days: np.ndarray, month_count: np.ndarray) -> np.ndarray:
    same_day = _to_month_start(days, month_count) + _to_day_of_month(days) - 1
    return np.minimum(same_day, _to_month_end(days, month_count))
