"""Identifies open, high, low and close columns by their values, where the header does not."""

from dataclasses import replace

import numpy as np

from gfbacktest.data.importers import numbers
from gfbacktest.data.importers.dated_table import DatedTable

LETTER_NAMES = {"o": "Open", "h": "High", "l": "Low", "c": "Close", "v": "Volume"}
MAX_COLUMN_COUNT = 12
MAX_MEDIAN_RANGE = 1.25  # of high / low


def infer_bar_names(table: DatedTable, ticker_column: int | None) -> DatedTable:
    """Name the bar columns of a table with no header, or with single letters such as o,h,l,c."""
    columns = [column for column in table.numeric_columns if column != ticker_column]
    if table.options.columns or not 4 <= len(columns) <= MAX_COLUMN_COUNT:
        return table
    if table.header_row is None:
        names = _infer_from_values(table, columns)
    else:  # the values must agree, because O, H, L and C are also tickers
        by_name = {LETTER_NAMES.get(table.names[column].lower(), ""): column for column in columns}
        bar = [by_name.get(name, -1) for name in ("Low", "Open", "Close", "High")]
        if -1 in bar:
            return table
        low, *_, high = values = _sample_values(table, bar)
        is_bar = _is_bounded(*values) and (high < MAX_MEDIAN_RANGE * low).mean() > 0.5
        names = {column: name for name, column in by_name.items() if name and is_bar}
    if not names:
        return table
    mapping = ", ".join(f"column {column + 1} as {names[column]}" for column in sorted(names))
    table.grid.add_note("inferred_columns", "read {mapping}", mapping=mapping)
    return replace(table, inferred_names=[names.get(i, name) for i, name in enumerate(table.names)])


def find_ohlc_columns(table: DatedTable, columns: list[int], min_row_count: int) -> list[int]:
    """Return four adjacent `columns` as low, two that often cross, and high; else an empty list."""
    if not 4 <= len(columns) <= MAX_COLUMN_COUNT:
        return []
    samples = _sample_values(table, columns)
    for start in range(len(columns) - 3):
        bars = samples[start : start + 4]
        bars = bars[:, (bars > 0).all(axis=0)]
        if bars.shape[1] >= min_row_count:
            order = bars.mean(axis=1).argsort()
            if _is_bounded(*bars[order]) and np.diff(np.greater(*bars[order[1:3]])).mean() > 0.25:
                return [columns[start + offset] for offset in order]
    return []


def _infer_from_values(table: DatedTable, columns: list[int]) -> dict[int, str]:
    if not (bar := find_ohlc_columns(table, columns, min_row_count=5)):
        return {}
    values = dict(zip(columns, _sample_values(table, columns), strict=True))
    low, first, second, high = bar
    # An open is much nearer to the previous close than a close is to the previous open.
    direction = 1 if table.dates[0] < table.dates[-1] else -1
    pair = np.array([values[first], values[second]])[:, ::direction]
    gaps = np.nanmedian(np.abs(np.log(pair[:, 1:] / pair[::-1, :-1])), axis=1)
    if not gaps.min() < 0.7 * gaps.max():
        return {}
    open_column, close = (first, second) if gaps[0] < gaps[1] else (second, first)
    names = {low: "Low", high: "High", open_column: "Open", close: "Close"}
    for column in (column for column in columns if column > max(bar)):
        ratio = values[column] / values[close]
        if np.nanmedian(np.abs(np.diff(ratio))) < 2e-4 * np.nanmedian(ratio):
            return {}  # a second close, and nothing says which of the two is adjusted
        if not _is_bounded(values[low], values[column], values[close], values[high]):  # not a VWAP
            return names | {column: "Volume"}
    return names


def _sample_values(table: DatedTable, columns: list[int]) -> np.ndarray:
    """Return the first values as column x row, with NaN for invalid cells."""
    samples = []
    for column in columns:
        cells = numbers.strip_units(table.get_sample(column))
        mark = numbers.infer_decimal_mark(cells) or table.options.decimal or "."
        samples.append(numbers.convert_numbers(cells, mark, numbers.is_valid_number(cells, mark)))
    return np.array(samples)


def _is_bounded(low: np.ndarray, first: np.ndarray, second: np.ndarray, high: np.ndarray) -> bool:
    is_outside = (np.minimum(first, second) < low) | (np.maximum(first, second) > high)
    return bool(is_outside.mean() < 0.05)
