"""The lasso as the paper's authors tune it on FRED-MD, to compare with our converged one."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Lasso

PENALTIES = np.geomspace(1e-3, 1, 8)  # they try about eight; the range is that of our lasso
TOLERANCE = 0.1


class LooseLasso(RegressorMixin, BaseEstimator):
    """Selects one of `PENALTIES` by validation error. Each fit stops at `TOLERANCE`."""

    def fit(self, X: np.ndarray, y: np.ndarray, X_val: np.ndarray, y_val: np.ndarray) -> Self:
        fits = [Lasso(penalty, tol=TOLERANCE).fit(X, y) for penalty in PENALTIES]
        self.lasso_ = max(fits, key=lambda fit: fit.score(X_val, y_val))
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.lasso_.predict(X)
