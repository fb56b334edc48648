"""The cross-sectional correlation loss, on labels of several horizons."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor

from gfbacktest.learning.fitting.task import RowMetadata
from gfbacktest.nets.losses import Loss
from gfbacktest.nets.matmul import multiply_batches

MAX_Z_SCORE = 4
MIN_VARIANCE = 1e-6


@dataclass
class Correlation(Loss):
    """Minus the mean, over dates and horizons, of the correlation of outputs and labels.

    A horizon's label is the sum of the asset's labels over that many label periods, as far as they
    are among the rows. Its z-score and its rank are averaged, so both IC and rank IC are optimised.
    """

    horizons: tuple[int, ...]
    needs_dates = True

    def __post_init__(self) -> None:
        self.output_count = len(self.horizons)

    def __call__(self, forecast: Tensor, targets: Tensor) -> Tensor:
        return self.compute_with_gradient(forecast, targets)[0]

    def compute_with_gradient(self, forecast: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        count = self.output_count
        labels, has_label = targets[:, :count], targets[:, count : count + 1]
        indicators = targets[:, count + 1 :] * has_label  # 1 x dates x rows
        averaging = (indicators / indicators.sum(2, keepdim=True).clamp(min=1)).mT

        def multiply(left: Tensor, right: Tensor) -> Tensor:
            return multiply_batches(left.flatten(0, 1)[None], right).view(len(left), count, -1)

        centred = forecast - multiply(multiply(forecast, averaging), indicators)
        variance = multiply(centred * centred, averaging) + MIN_VARIANCE
        covariance = multiply(centred * labels, averaging)
        weight = variance.rsqrt() / -(count * indicators.shape[1])
        gradient = labels * multiply(weight, averaging.mT)
        gradient -= centred * multiply(weight * covariance / variance, averaging.mT)
        return (weight * covariance).sum((1, 2)), gradient

    def build_targets(self, y: np.ndarray, rows: RowMetadata) -> np.ndarray:
        """Return a standardised label per horizon, then 1 where `y` is known and 0 elsewhere."""
        dates, assets = rows.dates - rows.dates[0], rows.assets
        padding = max(self.horizons) * rows.horizon
        labels = np.zeros((dates[-1] + 1 + padding, assets.max() + 1))
        labels[dates, assets] = np.nan_to_num(y)
        # Row i is at (dates[i], columns[i]) in a table that is as wide as the largest date.
        columns = np.arange(len(y)) - dates.searchsorted(dates)
        table = np.full((dates[-1] + 1, columns.max() + 1), np.nan)
        total, targets = 0 * y, {}
        for horizon in range(1, max(self.horizons) + 1):
            total = total + labels[dates + (horizon - 1) * rows.horizon, assets]
            if horizon in self.horizons:
                table[dates, columns] = total
                ranks = pd.DataFrame(table, copy=False).rank(axis=1).to_numpy()
                z_scores = _standardise_rows(table).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
                blend = _standardise_rows(z_scores + _standardise_rows(ranks))
                targets[horizon] = np.nan_to_num(blend[dates, columns])
        return np.column_stack([*(targets[horizon] for horizon in self.horizons), ~np.isnan(y)])


def _standardise_rows(table: np.ndarray) -> np.ndarray:
    counts = np.maximum((~np.isnan(table)).sum(1, keepdims=True), 1)
    centred = table - np.nansum(table, 1, keepdims=True) / counts
    return centred / np.sqrt(np.nansum(centred**2, 1, keepdims=True) / counts + 1e-24)
