"""One series with its other fields, on its own dates."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from gfbacktest.data import quality
from gfbacktest.data.dataset import FUTURES_FIELDS
from gfbacktest.data.instrument import Instrument
from gfbacktest.data.store.manifest import Origin, SeriesEntry


@dataclass(frozen=True, eq=False)
class History:
    ticker: str
    values: pd.Series  # by date, sorted, with none missing
    origin: Origin
    instrument: Instrument = field(default_factory=Instrument)
    # Any of open, high, low and volume, adjusted as the closes are: a value or NaN for each date.
    fields: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def dates(self) -> pd.DatetimeIndex:
        return cast(pd.DatetimeIndex, self.values.index)

    # A wide file is merged ticker by ticker, where pandas' overhead for each call would dominate.
    @cached_property
    def times(self) -> np.ndarray:
        """`dates` in nanoseconds."""
        return self.dates.values.astype("M8[ns]", copy=False).view(np.int64)

    @cached_property
    def array(self) -> np.ndarray:
        return np.asarray(self.values.values)

    @property
    def namespace(self) -> str:
        """Series in different namespaces may have the same name."""
        return "factor" if self.instrument.factor else self.origin.kind

    @property
    def is_fetched(self) -> np.ndarray:
        """True on each row that only Yahoo has given, and which it may therefore revise."""
        mask = np.zeros(len(self.values), bool)
        for first, last in self.origin.fetched:
            mask[self.dates.slice_indexer(pd.Timestamp(first), pd.Timestamp(last))] = True
        return mask

    def to_entry(self) -> SeriesEntry:
        days = self.dates.to_numpy().astype("M8[D]")
        counts = {name: int((~np.isnan(values)).sum()) for name, values in self.fields.items()}
        span = str(days[0]), str(days[-1]), len(days), quality.infer_frequency(days)
        return SeriesEntry(self.origin, self.instrument, *span, counts)

    def scale_prices(self, factor: float | np.ndarray) -> History:
        """Multiply prices and divide volume by `factor`, which preserves the traded value."""
        return replace(self, values=self.values * factor, fields=scale_fields(self.fields, factor))

    def select_rows(self, mask: np.ndarray) -> History:
        fields = {name: values[mask] for name, values in self.fields.items()}
        return replace(self, values=self.values[mask], fields=fields)

    def with_origin(self, **changes: Any) -> History:
        return replace(self, origin=replace(self.origin, **changes))

    def with_instrument(self, **changes: Any) -> History:
        return replace(self, instrument=replace(self.instrument, **changes))

    def with_fetched_rows(self, is_fetched: np.ndarray) -> History:
        """Return a copy whose origin records `is_fetched` as spans of consecutive rows."""
        if not (self.origin.fetched or is_fetched.any()):
            return self
        bounds = np.flatnonzero(np.diff(is_fetched, prepend=False, append=False)).reshape(-1, 2)
        spans = self.dates.to_numpy()[bounds - np.array([0, 1], np.intp)].astype("M8[D]")
        return self.with_origin(fetched=spans.astype(str).tolist())

    def adjust_for_split(self, day: str, ratio: float) -> History:
        """Adjust for `ratio` new shares per old share from `day` on, and record the split."""
        adjusted = self.scale_prices(np.where(self.dates < pd.Timestamp(day), 1 / ratio, 1))
        return adjusted.with_instrument(splits=self.instrument.splits | {day: ratio})

    def has_same_values(self, other: History) -> bool:
        return (
            self.origin.kind == other.origin.kind
            and np.array_equal(self.times, other.times)
            and np.array_equal(self.array, other.array)
            and self.fields.keys() == other.fields.keys()
            and all(
                np.array_equal(values, other.fields[name], equal_nan=True)
                for name, values in self.fields.items()
            )
        )

    def has_same_metadata(self, other: History) -> bool:
        return (self.origin, self.instrument) == (other.origin, other.instrument)


def scale_fields(
    fields: Mapping[str, np.ndarray], factor: float | np.ndarray
) -> dict[str, np.ndarray]:
    """Return `fields` for closes multiplied by `factor`. Contract prices stay as traded."""
    scaled = dict(fields)
    for name in scaled.keys() - set(FUTURES_FIELDS):
        scaled[name] = scaled[name] / factor if name == "volume" else scaled[name] * factor
    return scaled


def is_consistent_with_close(prices: np.ndarray, close: np.ndarray) -> bool:
    """Return whether opens, highs or lows stay near the close, as they do if adjusted with it."""
    if len(close) < 20:  # too few rows to estimate the median move
        return not _compute_mean_distance(prices, close) > 0.2
    tolerance = 2 * np.median(np.nan_to_num(np.abs(np.diff(np.log(close))))) + 0.002
    # Check each third, because an adjustment is largest at one end.
    return not any(
        _compute_mean_distance(prices[rows], close[rows]) > tolerance
        for rows in np.array_split(np.arange(len(close)), 3)
    )


def _compute_mean_distance(prices: np.ndarray, close: np.ndarray) -> float:
    """Return the mean absolute log ratio of `prices` to `close`; NaN if unknown."""
    distances = np.abs(np.log(prices / close))
    distances = distances[~np.isnan(distances)]
    return float(distances.mean()) if len(distances) else np.nan
