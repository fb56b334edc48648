"""The row on which each value is known to some targets, and frames built from those rows."""

import numpy as np
import pandas as pd

from gfbacktest.data.calendar.inference import NEVER
from gfbacktest.data.calendar.sessions import MAX_HOLIDAY_DAYS, to_day_numbers
from gfbacktest.data.dataset import Dataset
from gfbacktest.data.timing import CloseTimeGroup, TimedSeries, Timeline

# The row of each value, for the series whose values are not on their own dates' rows.
type RowMap = dict[TimedSeries, np.ndarray]
# How bars that become known on the same row are combined; any other field takes the last.
AGGREGATIONS = {"open": "first", "high": "max", "low": "min", "volume": "sum"}
MAX_INFERENCE_DAYS = 400  # by then even a forward-filled series reveals its exchange


def map_traded_rows(timeline: Timeline, traded: list[str]) -> RowMap:
    """Drop each traded daily close that falls between two rows; on the next it would be stale."""
    days, row_map = timeline.days, {}
    is_aligned: dict[int, bool] = {}  # by the identity of a days array, which series share
    for series in (timeline.prices[name] for name in traded):
        if series.periods or is_aligned.get(id(series.days)):
            continue
        rows = days.searchsorted(series.days)
        # It still counts towards the next row's open, high, low and volume if that row has a close.
        has_close = np.isin(days.take(rows, mode="clip"), series.days, kind="table")
        is_stale = ~has_close & (series.days > days[0]) & (rows < len(days))
        is_aligned[id(series.days)] = not is_stale.any()
        if is_stale.any():
            row_map[series] = np.where(is_stale, len(days), rows)
    return row_map


def merge_equal_groups(
    timeline: Timeline,
    time_groups: list[CloseTimeGroup],
    row_maps: list[RowMap],
    traded_rows: RowMap,
) -> list[tuple[set[str], RowMap]]:
    """Return each set of targets that know every value on the same row, with those rows."""
    groups: list[tuple[set[str], RowMap]] = []
    for group, row_map in zip(time_groups, map(dict, row_maps), strict=True):
        for series in group.targets:
            row_map.pop(series, None)
        row_map = traded_rows | row_map
        tickers = {series.name for series in group.targets}
        for other_tickers, other in groups:
            if all(has_same_rows(row_map, other, series, timeline) for series in row_map | other):
                other_tickers |= tickers
                break
        else:
            groups.append((tickers, row_map))
    return groups


def share_known_rows(timeline: Timeline, row_maps: list[RowMap]) -> None:
    """Move each value, in every row map, to the row on which the latest close knows it.

    A slow price bar is not shared before its period ends, which may be days after its date.
    """
    for series in timeline.series:
        group_rows = [row_map[series] for row_map in row_maps if series in row_map]
        if not group_rows or (series.periods is None and len(group_rows) < len(row_maps)):
            for row_map in row_maps:
                row_map.pop(series, None)
            continue
        earliest = np.minimum.reduce(group_rows)
        for row_map in row_maps:
            rows = earliest
            if series.periods and series.kind == "close":
                end_rows = np.maximum(earliest, timeline.days.searchsorted(series.publication_days))
                rows = np.minimum(row_map[series], end_rows)
            row_map[series] = rows


def _get_rows(row_map: RowMap, series: TimedSeries, timeline: Timeline) -> np.ndarray:
    return row_map[series] if series in row_map else timeline.days.searchsorted(series.days)


def has_same_rows(first: RowMap, second: RowMap, series: TimedSeries, timeline: Timeline) -> bool:
    if first.get(series) is second.get(series):
        return True
    left, right = (
        _get_rows(row_map, series, timeline).clip(max=len(timeline.days))
        for row_map in (first, second)
    )
    # Prices from before the run are dropped, while rates and indicators are carried into it.
    is_used = (series.publication_days >= timeline.days[0]) | (series.kind != "close")
    return np.array_equal(left[is_used], right[is_used])


def compute_last_known_rows(
    series: TimedSeries, row_map: RowMap, traded_rows: RowMap, timeline: Timeline
) -> np.ndarray:
    rows = np.arange(len(timeline.days))
    known_bar_counts = _get_rows(row_map, series, timeline).searchsorted(rows, side="right")
    bar_rows = np.append(_get_rows(traded_rows, series, timeline), len(rows))
    return np.minimum(rows, bar_rows[known_bar_counts]) - 1


def find_first_lagged_rows(
    timeline: Timeline, row_map: RowMap, close_time: str | None
) -> dict[str, int]:
    first_rows, days = {}, timeline.days
    for series, rows in row_map.items():
        if series.is_published_on_date and not (series.close_time and close_time):
            dated_rows = days.searchsorted(series.days)
            lagged = dated_rows[(rows > dated_rows) & (rows < len(days))]
            is_inferred = len(lagged) and dated_rows[0] < lagged[0]
            if is_inferred and days[lagged[0]] < days[0] + MAX_INFERENCE_DAYS:
                first_rows[series.name] = int(lagged[0])
    return first_rows


def mask_late_closes(timeline: Timeline, row_map: RowMap) -> dict[str, np.ndarray]:
    """Return, for each ticker that ever closes after the decision, the rows on which it may."""
    masks = {}
    for series, rows in row_map.items():
        if series.kind == "close" and len(series.days):
            is_lagged = rows > timeline.days.searchsorted(series.days)
            is_on_row = np.isin(series.days, timeline.days)
            if is_on_row.any() and is_lagged[is_on_row].any():  # each row follows its latest close
                latest = series.days[is_on_row].searchsorted(timeline.days, side="right") - 1
                masks[series.name] = is_lagged[is_on_row][latest.clip(min=0)] & (latest >= 0)
    return masks


def align_field(
    dataset: Dataset, name: str, dates: pd.DatetimeIndex, row_map: RowMap
) -> pd.DataFrame:
    """Return one field on the run's rows. Rates and indicators are carried forward; prices not."""
    is_price = name in dataset.fields
    frame = (dataset.fields[name] if is_price else getattr(dataset, name)).loc[: dates[-1]]
    days, row_count = to_day_numbers(frame.index), len(dates)
    first_day = to_day_numbers(dates)[0] if is_price else -NEVER
    by_rows: dict[bytes, tuple[np.ndarray, list[str]]] = {}
    for series, known_rows in row_map.items():
        if series.kind == ("close" if is_price else name) and series.name in frame:
            rows = np.where(series.publication_days < first_day, row_count, known_rows)
            rows = np.append(rows, row_count)[series.days.searchsorted(days)]
            rows[~np.isin(days, series.days, kind="table")] = row_count
            by_rows.setdefault(rows.tobytes(), (rows, []))[1].append(series.name)
    moved = [ticker for _, tickers in by_rows.values() for ticker in tickers]
    start = days.searchsorted(first_day)
    unmoved = (frame.drop(columns=moved) if moved else frame).iloc[start:]
    dated_rows = to_day_numbers(dates).searchsorted(days[start:])
    aligned = _aggregate_rows(unmoved, dated_rows, row_count, name)
    if moved:
        parts = [_aggregate_rows(frame[t], rows, row_count, name) for rows, t in by_rows.values()]
        aligned = pd.concat([aligned, *parts], axis=1)[frame.columns]
    # One block of memory, or pandas would work column by column.
    values = (aligned if is_price else aligned.ffill()).to_numpy(float)
    return pd.DataFrame(values, dates, frame.columns)


def align_fx_rates(
    dataset: Dataset, timeline: Timeline, dates: pd.DatetimeIndex, row_map: RowMap
) -> pd.DataFrame:
    """Return date x pair. A rate is carried over a holiday or one period, and is then missing."""
    rates = align_field(dataset, "fx", dates, row_map)
    for series in timeline.series:
        if series.kind == "fx" and len(series.days):
            latest = (series.publication_days.searchsorted(timeline.days, "right") - 1).clip(min=0)
            period = series.periods.length[latest] if series.periods else 0
            is_expired = timeline.days - series.publication_days[latest] > period + MAX_HOLIDAY_DAYS
            rates[series.name] = rates[series.name].mask(is_expired)
    return rates


def _aggregate_rows(
    frame: pd.DataFrame, rows: np.ndarray, row_count: int, field_name: str
) -> pd.DataFrame:
    if np.array_equal(rows, np.arange(row_count)):
        return frame.reset_index(drop=True)
    grouped, method = frame.groupby(rows), AGGREGATIONS.get(field_name, "last")
    aggregated = grouped.sum(min_count=1) if method == "sum" else grouped.agg(method)
    return aggregated.reindex(range(row_count))
