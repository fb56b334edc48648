"""Splits of a table into blocks, folds and validation rows. A panel is always split by date."""

from typing import Any, TypeGuard

import numpy as np
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import validate_data

from gfbacktest.errors import UserError
from gfbacktest.learning.fitting.task import RowMetadata, Task

BLOCK_ROWS = 8192  # rows processed at once, so that memory does not grow with the table
VALIDATION_FRACTION = 0.2


def is_panel(rows: RowMetadata | None) -> TypeGuard[RowMetadata]:
    """Whether any date has several rows."""
    return rows is not None and bool((np.diff(rows.dates) == 0).any())


def split_into_blocks(row_count: int) -> list[slice]:
    return [slice(start, start + BLOCK_ROWS) for start in range(0, row_count, BLOCK_ROWS)]


def sample_row_indices(row_count: int) -> np.ndarray:
    """Return the sorted indices of at most `BLOCK_ROWS` random rows."""
    size = min(row_count, BLOCK_ROWS)
    return np.sort(np.random.default_rng(0).choice(row_count, size, replace=False))


def make_date_folds(rows: RowMetadata, fold_count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return (training, held-out) masks for consecutive spans of dates.

    Dates whose labels overlap the held-out span are in neither.
    """
    spans = np.array_split(rows.dates[rows.date_starts], fold_count)
    folds = []
    for first, last in ((span[0], span[-1]) for span in spans):
        is_training = (rows.dates <= first - rows.horizon) | (rows.dates >= last + rows.horizon)
        folds.append((is_training, (first <= rows.dates) & (rows.dates <= last)))
    return folds


def make_validated_task(
    estimator: Any,
    X: Any,
    y: Any,
    X_val: Any,
    y_val: Any,
    rows: RowMetadata | None,
    rows_val: RowMetadata | None,
) -> Task:
    """Validate the arguments of `estimator.fit`, and return them as a task.

    Without `X_val`, the last dates are held out; without `rows` either, the last rows.
    """
    if (X_val is None) != (y_val is None):
        raise UserError("Give both X_val and y_val, or neither.")
    if rows is not None and X_val is None:
        dates = rows.dates[rows.date_starts]
        first_valid = dates[-_count_held_out(len(dates))]
        purge_length = rows.horizon - 1 if is_panel(rows) else 0
        train, valid = rows.dates < first_valid - purge_length, rows.dates >= first_valid
        if not train.any():
            raise UserError(f"{len(dates)} dates are too few to hold some out for validation.")
        X, y, X_val, y_val = (_safe_indexing(v, mask) for mask in (train, valid) for v in (X, y))
        rows, rows_val = rows[train], rows[valid]
    checks = {"dtype": float, "y_numeric": True}
    X, y = validate_data(estimator, X, y, ensure_min_samples=3, **checks)
    if X_val is None:
        split = len(X) - _count_held_out(len(X))
        X, y, X_val, y_val = X[:split], y[:split], X[split:], y[split:]
    else:
        X_val, y_val = validate_data(estimator, X_val, y_val, reset=False, **checks)
    columns = tuple(getattr(estimator, "feature_names_in_", ()))
    return Task(X, y.astype(float), X_val, y_val.astype(float), X[:0], columns, rows, rows_val)


def _count_held_out(total: int) -> int:
    return max(round(VALIDATION_FRACTION * total), 1)
