"""Detection of data from outside `market`, which the audit cannot truncate."""

import datetime
import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gfbacktest.introspection.hashing import ObjectGraph
from gfbacktest.introspection.io_tracing import ReadLog

DATE = re.compile(r"\d{4}-\d\d-\d\d")
NUMBER = re.compile(r"(?<![\w.])\d[\d.]*")
MAX_SETTINGS_BYTES = 1 << 18
TICKER = re.compile(r"\b[A-Z][A-Z0-9]{0,9}\b")
MAX_SETTINGS_NUMBERS, MAX_NUMBERS_PER_TICKER, MAX_SETTINGS_DATES = 60, 3, 12
MAX_SETTING_DIGITS = 4
MAX_KERNEL_INFLECTIONS = 8
MIN_HISTORY_LENGTH = 100
MAX_EVENT_DAY_SHARE = 0.1  # of the market's days, in a list of dates such as holidays or meetings


def find_external_reads(graph: ObjectGraph, reads: ReadLog) -> str | None:
    """Describe an external source that the function reads, or return None.

    This covers reads in its calls and at import, and the files that its strings name.
    """
    named = replace(graph.code.find_named_files(), written=reads.written)
    if rewritten := reads.files.keys() - reads.read_only_inputs.keys():
        return f"it keeps state in the file {Path(min(rewritten)).name}"
    for item in (reads, named, *(scope.reads for scope in graph.code.scopes)):
        for path in sorted(item.inputs):
            if _is_data_file(Path(path)):
                return f"it reads the file {Path(path).name}"
        if item.non_file_source:
            return item.non_file_source
    return None


def find_external_objects(graph: ObjectGraph, dates: pd.DatetimeIndex) -> str | None:
    """Describe external data that the function references, given the market's `dates`."""
    for value in graph.unhashable:
        if hasattr(value, "cursor") or hasattr(value, "read"):
            return f"it holds an open {type(value).__name__}"
    if any(_is_history(value, dates) for value in graph.objects.values()):
        return "it uses dated data from outside the market"
    for value in graph.objects.values():
        if not isinstance(value, type) and "n_features_in_" in getattr(value, "__dict__", ()):
            return f"it uses a {type(value).__name__} that was fitted outside the run"
    return None


def _is_data_file(file: Path) -> bool:
    """False for source code and settings files: text with few dates and numbers per ticker."""
    if file.suffix == ".py" or not os.path.exists(file):  # noqa: PTH110 (never raises)
        return False
    if not file.is_file():
        return file.is_dir()
    try:
        text = file.read_text("utf-8") if file.stat().st_size <= MAX_SETTINGS_BYTES else "\0"
    except OSError, ValueError:
        return True
    max_count = MAX_SETTINGS_NUMBERS + MAX_NUMBERS_PER_TICKER * len(set(TICKER.findall(text)))
    many = len(NUMBER.findall(text)) > max_count or len(DATE.findall(text)) > MAX_SETTINGS_DATES
    return many or "\0" in text


def _is_history(value: Any, dates: pd.DatetimeIndex) -> bool:
    """Whether `value` is a time series, an array about as long as `dates`, or a subset of them."""
    min_length = max(MIN_HISTORY_LENGTH, 0.75 * len(dates))
    if isinstance(value, dict | pd.Series) and _is_dated_settings(value):
        return False
    if isinstance(value, dict):
        if not value or not _has_dates(value):
            return len(value) >= min_length and _has_only_numbers(chain(value, value.values()))
        varies = not all(isinstance(item, str) or item is True for item in value.values())
        return (
            varies
            or _is_regime_sequence(list(value.values()))
            or _is_day_selection(list(value), dates)
        )
    if isinstance(value, pd.Series) and not _has_dates(value.index):
        return _is_history(value.to_frame(), dates) and not _is_kernel(value, len(dates))
    if isinstance(value, pd.Series | pd.DataFrame):
        table = pd.DataFrame(value)
        numbers = table.select_dtypes(["number", "bool"]).to_numpy(float, na_value=np.nan)
        varies = numbers.size > 0 and not (numbers == numbers.flat[0]).all()
        labels = [item for item in _iter_label_sequences(table) if _has_dates(item)]
        if varies:
            return bool(labels) or len(table) >= min_length
        texts = table.select_dtypes(exclude=["number", "bool", "datetime"])
        if labels and any(_is_regime_sequence(column.tolist()) for _, column in texts.items()):
            return True
        return any(_is_day_selection(item, dates) for item in labels)
    if isinstance(value, np.ndarray) and value.dtype.kind in "bif":
        return max(value.shape, default=0) >= min_length and not _is_kernel(value, len(dates))
    if isinstance(value, np.ndarray) and value.ndim != 1:
        return False
    if isinstance(value, list | tuple | set | frozenset | np.ndarray | pd.Index):
        if _has_dates(value):
            return _is_day_selection(value, dates)
        if _is_kernel(value, len(dates)):
            return False
        rows = isinstance(next(iter(value), None), list | tuple | dict)
        return len(value) >= min_length and (
            rows or _has_only_numbers(value) or _is_regime_sequence(list(value), max_count=5)
        )
    return False


def _is_dated_settings(table: dict | pd.Series) -> bool:
    """Whether `table` has few entries, with values that look typed rather than computed."""
    return len(table) <= MAX_SETTINGS_DATES and all(_is_setting(item) for _, item in table.items())


def _is_setting(value: Any) -> bool:
    if isinstance(value, dict | pd.Series):
        return _is_dated_settings(value)
    if isinstance(value, list | tuple | set):
        return len(value) <= MAX_SETTINGS_DATES and all(map(_is_setting, value))
    if isinstance(value, float | np.floating):
        return float(f"{value:.{MAX_SETTING_DIGITS}g}") == value
    return not isinstance(value, np.ndarray | pd.DataFrame)


def _is_kernel(values: Collection[Any], row_count: int) -> bool:
    """Whether `values` are filter weights: a smooth curve that is shorter than the history."""
    if not 2 < len(values) < 0.95 * row_count or isinstance(values, set | frozenset):
        return False
    if isinstance(values, np.ndarray):
        values = values.squeeze()
    if not _has_only_numbers(values):
        return False
    weights = np.asarray(values, float)
    curvature = np.diff(weights, 2)
    signs = np.sign(curvature[np.abs(curvature) > 1e-9 * np.abs(weights).max()])
    inflection_count = np.count_nonzero(np.diff(signs))
    return bool(np.isfinite(weights).all() and inflection_count <= MAX_KERNEL_INFLECTIONS)


def _iter_label_sequences(table: pd.DataFrame) -> Iterator[Collection[Any]]:
    yield from (table.index.get_level_values(level) for level in range(table.index.nlevels))
    yield table.columns
    yield from (column for _, column in table.select_dtypes(exclude=["number", "bool"]).items())


def _has_dates(values: Collection[Any]) -> bool:
    first = next(iter(values), None)
    if isinstance(first, tuple) and first:  # a key such as (date, ticker)
        return any(_has_dates([part]) for part in first)
    if isinstance(first, str):
        return bool(DATE.match(first))
    return isinstance(first, datetime.date | np.datetime64 | pd.Period)


def _has_only_numbers(values: Iterable[Any]) -> bool:
    return all(isinstance(value, Number | np.bool_) for value in values)


def _is_regime_sequence(values: list[Any], max_count: int = 100) -> bool:
    """Whether `values` are labels with consecutive repeats. Holiday names have none."""
    texts = [value for value in values if isinstance(value, str)]
    repeats = sum(one == other for one, other in pairwise(texts))
    return 1 < len(set(texts)) <= max_count and repeats > 0.05 * len(texts) >= 1


def _is_day_selection(days: Collection[Any], dates: pd.DatetimeIndex) -> bool:
    """Whether `days` covers too many of `dates` for events, and too few for a calendar."""
    if getattr(days, "freq", None) is not None:
        return False
    chosen = dates.strftime("%Y-%m-%d").isin({str(day)[:10] for day in days})
    if chosen.sum() < MIN_HISTORY_LENGTH / 4:
        return False
    within = np.trim_zeros(chosen)
    return bool(chosen.mean() > MAX_EVENT_DAY_SHARE and within.mean() < 0.95)
