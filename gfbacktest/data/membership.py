"""Index membership on a run's rows, and survivorship checks."""

from functools import partial

import numpy as np
import pandas as pd

from gfbacktest.data.calendar.schedule import select_trading_dates
from gfbacktest.data.calendar.sessions import MAX_HOLIDAY_DAYS, to_day_numbers
from gfbacktest.data.dataset import Dataset
from gfbacktest.diagnostics import Diagnostic, Severity

MAX_UNPRICED_MEMBER_SHARE = 0.05  # of member-days, above which survivorship bias is reported


def select_rows(close: pd.DataFrame, intervals: pd.DataFrame | None) -> pd.DatetimeIndex:
    """Return the targets' trading dates. With an index's `intervals`, only its members add any.

    A member also adds the two weeks on each side of its interval, in which it is bought and sold,
    and the first members add their earlier history, for warm-up.
    """
    if intervals is not None:
        margin = pd.Timedelta(days=MAX_HOLIDAY_DAYS)
        starts, ends = intervals["start"] - margin, intervals["end"] + margin
        intervals = intervals.assign(start=starts.where(starts > starts.min()), end=ends)
        dates = pd.DatetimeIndex(close.index)
        is_member = mask_members(intervals, dates, close.columns).to_numpy()
        has_member = (is_member & ~np.isnan(close.to_numpy(float))).any(axis=1)
        close = close[has_member] if has_member.any() else close
    return select_trading_dates(close)


def mask_members(
    intervals: pd.DataFrame, dates: pd.DatetimeIndex, tickers: pd.Index
) -> pd.DataFrame:
    """Return date x ticker: True from each interval's start until the day before its end."""
    is_member = np.zeros((len(tickers), len(dates)), bool)
    columns = tickers.get_indexer(pd.Index(intervals["ticker"]))
    for column, start, stop in zip(columns, *_locate_intervals(intervals, dates), strict=True):
        if column >= 0:
            is_member[column, start:stop] = True
    return pd.DataFrame(is_member.T, dates, tickers, copy=False)


def _locate_intervals(
    intervals: pd.DataFrame, dates: pd.DatetimeIndex
) -> tuple[np.ndarray, np.ndarray]:
    days = to_day_numbers(dates)
    start, stop = (days.searchsorted(to_day_numbers(intervals[name])) for name in ("start", "end"))
    start[intervals["start"].isna()], stop[intervals["end"].isna()] = 0, len(days)
    return start, stop


def check_survivorship(dataset: Dataset, members: str, dates: pd.DatetimeIndex) -> list[Diagnostic]:
    intervals = dataset.members[members]
    start, stop = _locate_intervals(intervals, dates)
    is_unpriced = ~intervals["ticker"].isin(dataset.close.columns).to_numpy()
    share = float((stop - start)[is_unpriced].sum() / max((stop - start).sum(), 1))
    diagnostics, make_warning = [], partial(Diagnostic, severity=Severity.WARNING, subject=members)
    if share > MAX_UNPRICED_MEMBER_SHARE:
        template = (
            "{share:.0%} of its members' days belong to tickers with no prices; if those are the "
            "ones that failed, the result has survivorship bias"
        )
        values = {"share": share}
        diagnostics.append(make_warning("data.unpriced_members", template=template, values=values))
    exits, first, last = intervals["end"][~is_unpriced], *dataset.close.index[[0, -1]]
    if not ((exits > first) & (exits <= last)).any():
        template = (
            "survivors only: no member with prices ever leaves, so those that failed are absent; "
            "import former members, with their end dates and prices"
        )
        diagnostics.append(make_warning("data.survivors_only", template=template))
    return diagnostics
