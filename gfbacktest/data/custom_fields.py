"""User-defined values by date and ticker, and the rows on which each is known and unexpired."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gfbacktest.data.calendar.sessions import to_day_numbers
from gfbacktest.data.names import match_distinct_spellings

DEFAULT_MAX_AGE_PERIODS = 3
STANDARD_PERIOD_DAYS = np.array([1, 7, 14, 30.5, 91.5, 183, 366])
MAX_SAMPLED_COLUMNS, SAMPLED_VALUE_COUNT = 200, 6


@dataclass(frozen=True, eq=False)
class FieldData:
    """A field as it was given.

    Attributes:
        values: Date x ticker, sorted by date.
        delay: Days from a value's date to its publication. None: the first close after its date.
        max_age: Days for which a published value is carried. None: three of the field's periods.
    """

    values: pd.DataFrame
    delay: int | None = None
    max_age: int | None = None


def align_custom_field(
    data: FieldData, dates: pd.DatetimeIndex, tickers: pd.Index, is_late: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    """Return `dates` x `tickers`, with each value from its publication until it expires.

    `is_late` has, for each ticker that closes after the decision, a mask of the rows on which it
    does. There a value with no delay is not known yet, just as that ticker's close is not.
    """
    source = data.values.to_numpy(float)
    days, row_days = to_day_numbers(data.values.index), to_day_numbers(dates)
    published = days + (data.delay or 0)
    expiry_days = _compute_expiry_days(source, published, data.max_age)
    next_rows = row_days.searchsorted(published, side="right")
    known_rows = next_rows if data.delay is None else row_days.searchsorted(published)
    aligned = np.full((len(tickers), len(dates)), np.nan)
    names = match_distinct_spellings(list(data.values.columns), tickers)
    columns = tickers.get_indexer(pd.Index(names))
    for name, column, values in zip(names, columns, source.T, strict=True):
        if column < 0:
            continue
        rows = known_rows
        if data.delay == 0 and name in is_late:
            rows = np.where(is_late[name].take(rows, mode="clip"), next_rows, rows)
        observations = np.flatnonzero(~np.isnan(values))
        rows = rows[observations]
        # A value lasts until it expires or the next is known, and is seen on at least one row if
        # that row is the first after its publication and within a long weekend of its expiry.
        stops = row_days.searchsorted(expiry_days[observations], side="right")
        is_fresh = row_days.take(rows, mode="clip") - expiry_days[observations] <= 4
        stops = np.maximum(stops, np.where(is_fresh, rows + 1, rows))
        stops = np.minimum(stops, np.append(rows[1:], len(dates)).clip(max=len(dates)))
        lengths = (stops - rows).clip(min=0)
        offsets = np.arange(lengths.sum()) + np.repeat(rows - lengths.cumsum() + lengths, lengths)
        aligned[column, offsets] = np.repeat(values[observations], lengths)
    return pd.DataFrame(aligned.T, dates, tickers, copy=False)


def _compute_expiry_days(values: np.ndarray, days: np.ndarray, max_age: int | None) -> np.ndarray:
    """Return the last day on which a value that is published on each of `days` is valid."""
    if max_age is not None:
        return days + max_age
    # From each ticker's first values only, so that a later import changes no earlier expiry.
    sample = values.T[:: values.shape[1] // MAX_SAMPLED_COLUMNS + 1]
    steps = np.concatenate(
        [days[:0], *(np.diff(days[~np.isnan(column)][:SAMPLED_VALUE_COUNT]) for column in sample)]
    )
    step = np.median(steps) if len(steps) else 1
    period = STANDARD_PERIOD_DAYS[np.abs(np.log(STANDARD_PERIOD_DAYS / step)).argmin()]
    if period > 1:
        return days + int(np.ceil(DEFAULT_MAX_AGE_PERIODS * period))
    weekdays = np.busday_offset(days.astype("M8[D]"), DEFAULT_MAX_AGE_PERIODS, "backward")
    return weekdays.astype(np.int64)
