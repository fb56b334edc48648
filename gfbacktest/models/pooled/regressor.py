"""The estimator of `gfnn-pooled`."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from gfbacktest.errors import UserError
from gfbacktest.learning.fitting.scaling import IDENTITY_SCALER, Scaler
from gfbacktest.learning.fitting.task import RowMetadata
from gfbacktest.models.pooled import curves
from gfbacktest.models.pooled.model import PooledModel
from gfbacktest.models.pooled.moments import RunningSums

MAX_CURVED_FEATURES = 40  # the terms grow with the square of this
VALIDATION_OPTIONS = {"dtype": [np.float64, np.float32], "ensure_all_finite": "allow-nan"}


class PooledGFNN(RegressorMixin, BaseEstimator):
    """Additive components and their interactions for the specific return, plus a linear term.

    It has nothing to tune, and `partial_fit` never reads an earlier row again.

    Args:
        curved: The number of leading features with components; all get a linear term. By
            default, up to 40.
        half_life: The number of dates after which a row counts half.
        prepared: Features and labels are already standardised, and the last feature is the ratio
            of specific to total volatility. Otherwise the first rows determine the scaling.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> x = rng.standard_normal((5000, 3))
        >>> truth = np.abs(x[:, 0]) + (x[:, 1] > 0) * x[:, 2]
        >>> model = gf.PooledGFNN(half_life=np.inf).fit(x, truth + rng.standard_normal(5000))
        >>> bool(np.corrcoef(model.predict(x), truth)[0, 1] > 0.97)
        True
    """

    def __init__(
        self, curved: int | None = None, half_life: float = 2520, prepared: bool = False
    ) -> None:
        self.curved = curved
        self.half_life = half_life
        self.prepared = prepared

    def fit(self, X: Any, y: Any, rows: RowMetadata | None = None) -> Self:
        """Discard any previous fit. Without `rows`, each row is a date."""
        self.__dict__.pop("model_", None)
        return self.partial_fit(X, y, rows)

    def partial_fit(self, X: Any, y: Any, rows: RowMetadata | None = None) -> Self:
        """Add rows that are later than all previous ones, and refit."""
        is_first = not hasattr(self, "model_")
        x, y = validate_data(self, X, y, reset=is_first, y_numeric=True, **VALIDATION_OPTIONS)
        if is_first:
            self._initialize(x, y)
        if rows is None:
            first_date = self.model_.moments.last_date + (not is_first)
            rows = RowMetadata.from_row_count(len(x), first_date)
        bins, shares = self._prepare_inputs(x)
        total = self.label_.transform(y)
        specific = (total - _compute_common_labels(total, rows, self.prepared)) / shares
        self.model_.add_rows(bins, total, specific, shares, rows)
        self.model_.solve()
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        x = validate_data(self, X, reset=False, **VALIDATION_OPTIONS)
        return self.label_.inverse_transform(self.model_.predict(*self._prepare_inputs(x)))

    def details(self) -> dict[str, Any]:
        """Each feature's curve, the interactions by size, and the forecast for an average row."""
        model = self.model_
        scale = model.weight * model.moments.shares.mean()
        tables = np.outer(model.linear_coefficients[1:], curves.LINEAR_CURVE)
        tables[: len(model.univariate_tables)] += scale * model.univariate_tables
        tables_by_pair = model.interaction_tables.items()
        sizes = {pair: curves.compute_root_mean_square(table) for pair, table in tables_by_pair}
        return {
            "components": [
                {"feature": feature, "x": curves.BIN_CENTRES[::2], "y": table[::2]}
                for feature, table in enumerate(tables)
            ],
            "interactions": [
                {"features": pair, "size": scale * size}
                for pair, size in sorted(sizes.items(), key=lambda item: -item[1])
            ],
            "weight": model.weight,
            "mean": self.label_.inverse_transform(np.array(model.drift)),
        }

    def _initialize(self, x: np.ndarray, y: np.ndarray) -> None:
        max_curved = min(x.shape[1] - self.prepared, MAX_CURVED_FEATURES)
        curved = max_curved if self.curved is None else self.curved
        if not 1 <= curved <= max_curved or not self.half_life > 0:
            raise UserError(f"curved must be from 1 to {max_curved}, and half_life above 0.")
        self.model_ = PooledModel(RunningSums(curved, self.half_life))
        self.features_ = None if self.prepared else Scaler.from_training_data(x)
        self.label_ = IDENTITY_SCALER if self.prepared else Scaler.from_training_data(y)

    def _prepare_inputs(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.features_ is None:
            if not (x[:, -1] > 0).all():
                raise UserError(
                    "With prepared=True the last feature is a share above zero. In a backtest, "
                    "give Learned incremental=True, which leaves the features as they are."
                )
            return curves.assign_bins(x)[:, :-1], x[:, -1].astype(float)
        return curves.assign_bins(self.features_.transform(x)), np.ones(len(x))


def _compute_common_labels(labels: np.ndarray, rows: RowMetadata, prepared: bool) -> np.ndarray:
    """Return the common part of each label: that of the factors, or else the date's mean."""
    if prepared and rows.common is not None:
        return rows.common
    counts = rows.date_sizes
    means = np.add.reduceat(labels, rows.date_starts) / counts
    return np.repeat(means * (1 - 1 / counts), counts)  # zero for a single asset
