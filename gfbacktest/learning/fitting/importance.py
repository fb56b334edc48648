"""Permutation importance of a fitted model's features."""

from dataclasses import replace
from typing import Any

import numpy as np

from gfbacktest.learning.fitting.scaling import Predictor
from gfbacktest.learning.fitting.task import RowMetadata, is_cross_sectional

MAX_PREDICTED_CELLS = 400_000  # each sampled row is predicted once for each feature
MIN_SAMPLE_ROWS = 8
SAMPLE_FRACTION = 1 / 8


def compute_importance(
    predictor: Predictor, x: np.ndarray, rows: RowMetadata | None
) -> dict[str, Any]:
    """Compute each feature's share of the squared change in forecasts when it is permuted.

    It needs no labels, so it shows what a model uses, not whether that helps.

    Returns:
        `{"importance": {feature: share}}`; an empty dict for more than 223 features.
    """
    width = len(predictor.columns)
    max_row_count = min(len(x), MAX_PREDICTED_CELLS // max(width, 1) ** 2)
    row_count = min(max(int(SAMPLE_FRACTION * len(x)), MIN_SAMPLE_ROWS), max_row_count)
    if not width or row_count < MIN_SAMPLE_ROWS:
        return {}
    indices, tiled_rows = np.random.default_rng(0).choice(len(x), row_count, replace=False), None
    if rows and is_cross_sectional(predictor.estimator):  # each table is a copy of the last date
        indices = np.arange(rows.date_starts[-1], len(x))
        tiled_rows = rows[np.tile(indices, width + 1)]
        tiled_rows = replace(tiled_rows, dates=np.arange(width + 1).repeat(len(indices)))
    sample = x[indices]
    tables = np.tile(sample, (width + 1, 1, 1))
    tables[np.arange(width), :, np.arange(width)] = np.roll(sample, 1, axis=0).T
    forecasts = predictor(tables.reshape(-1, width), tiled_rows).reshape(width + 1, -1)
    changes = np.nan_to_num(((forecasts[:-1] - forecasts[-1]) ** 2).mean(axis=1), posinf=0)
    shares = changes / (changes.sum() or 1)
    return {"importance": dict(zip(predictor.columns, shares.tolist(), strict=True))}
