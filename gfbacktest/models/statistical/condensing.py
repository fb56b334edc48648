"""Sufficient statistics for least squares: a panel is reduced to a few equivalent rows."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gfbacktest.learning.fitting.panel import is_panel, split_into_blocks
from gfbacktest.learning.fitting.task import RowMetadata


def condense_rows(parts: Iterable[np.ndarray]) -> np.ndarray:
    """Return 2 rows per column with the mean and covariance of all the rows in `parts`."""
    count, origin, sums, products = 0, None, np.zeros(()), np.zeros(())
    for part in parts:
        origin = part.mean(axis=0) if origin is None else origin  # keeps the sums small
        shifted = part - origin
        count, sums = count + len(part), sums + shifted.sum(axis=0)
        products = products + shifted.T @ shifted
    shift = sums / count
    variances, axes = np.linalg.eigh(products / count - np.outer(shift, shift))
    variances[variances < 1e-13 * variances[-1]] = 0  # rounding error
    deviations = (axes * np.sqrt(len(variances) * variances)).T
    return np.asarray(origin) + shift + np.vstack([deviations, -deviations])


def condense_xy(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    blocks = split_into_blocks(len(x))
    table = condense_rows(np.column_stack([x[block], y[block]]) for block in blocks)
    return table[:, :-1], table[:, -1]


class SharedPanelPassMixin:
    """Fits all the trials of a search from one pass over a panel."""

    def fit_together(
        self,
        groups: Sequence[Sequence[Any]],
        *arrays: np.ndarray,
        device: str = "cpu",
        rows: RowMetadata | None = None,
        label_zero: float = 0.0,
    ) -> list[list[float]]:
        """Fit each trial on (x, y, x_valid, y_valid), and return their validation errors."""
        x, y, x_valid, y_valid = arrays
        self.fit_trials([t for group in groups for t in group], x, y, is_panel(rows), label_zero)
        return [[float(np.mean((t.predict(x_valid) - y_valid) ** 2)) for t in g] for g in groups]

    def fit_trials(
        self, trials: list[Any], x: np.ndarray, y: np.ndarray, panel: bool, label_zero: float
    ) -> None:
        raise NotImplementedError
