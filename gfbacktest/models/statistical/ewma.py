"""The exponentially weighted mean, as a regressor so that its half-life can be tuned."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data


class EWMA(RegressorMixin, BaseEstimator):
    """The weighted mean of features that are the label's own lags, the latest first."""

    def __init__(self, half_life: float = 20.0) -> None:
        self.half_life = half_life

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        validate_data(self, X, y)
        weights = 0.5 ** (np.arange(self.n_features_in_) / self.half_life)
        self.coef_ = weights / weights.sum()
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.coef_
