"""Linear baselines. Each accepts constant and duplicate columns, and more columns than rows."""

import warnings
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path, ridge_regression
from sklearn.utils.validation import check_is_fitted, validate_data

from gfbacktest.models.statistical.condensing import SharedPanelPassMixin, condense_xy
from gfbacktest.models.statistical.principal import NEGLIGIBLE, compute_principal_axes


class _Linear(SharedPanelPassMixin, RegressorMixin, BaseEstimator, ABC):
    """A free intercept, and the coefficients that `_solve` finds on centred data."""

    @abstractmethod
    def _solve(self, x: np.ndarray, y: np.ndarray) -> np.ndarray: ...

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        x, labels = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        self.coef_ = self._solve(x - x.mean(axis=0), labels - labels.mean(dtype=float))
        self.intercept_ = labels.mean() - x.mean(axis=0) @ self.coef_
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.coef_ + self.intercept_

    def details(self) -> dict[str, Any]:
        return {"kept": np.abs(self.coef_).tolist()}

    def fit_trials(
        self, trials: list[Any], x: np.ndarray, y: np.ndarray, panel: bool, label_zero: float
    ) -> None:
        table = condense_xy(x, y) if panel else (x, y)
        for trial in trials:
            trial.fit(*table)


class Lasso(_Linear):
    """`penalty` is a share of the smallest L1 penalty that drops every feature."""

    def __init__(self, penalty: float = 0.05) -> None:
        self.penalty = penalty

    def _solve(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        largest = np.abs(x.T @ y).max() / len(y)
        if largest == 0 or self.penalty >= 1:
            return np.zeros(x.shape[1])
        # Warm starts, halving the penalty each time, beat a cold start on correlated features.
        shares = np.geomspace(1, self.penalty, 2 - int(np.log2(self.penalty)))[1:]
        return compute_lasso_path(x, y, largest * shares)[:, -1]


def compute_lasso_path(
    x: np.ndarray, y: np.ndarray, penalties: np.ndarray, sweeps: int = 1000
) -> np.ndarray:
    """Features x penalties (the largest first), on centred data."""
    with warnings.catch_warnings():
        # Only near-interpolating fits fail to converge, and validation scores those as they are.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return lasso_path(x, y, alphas=penalties, max_iter=sweeps)[1]


class Ridge(_Linear):
    """Minimises the mean squared error plus `penalty` times the squared coefficients."""

    def __init__(self, penalty: float = 0.1) -> None:
        self.penalty = penalty

    def _solve(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return ridge_regression(x, y, alpha=self.penalty * len(y))


class _Projected(_Linear):
    """Least squares on the factors `x @ axes`."""

    @abstractmethod
    def _compute_axes(self, x: np.ndarray, y: np.ndarray) -> np.ndarray: ...

    def _solve(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        self.axes_ = self._compute_axes(x, y)
        return self.axes_ @ np.linalg.lstsq(x @ self.axes_, y, rcond=NEGLIGIBLE)[0]

    def details(self) -> dict[str, Any]:
        return {"loadings": self.axes_.T.tolist()}


class PCR(_Projected):
    """Regression on the first `lags` columns as they are and principal components of the rest.

    With lags of the label in front, this is Stock and Watson's diffusion index.
    """

    def __init__(self, components: int = 10, lags: int = 0) -> None:
        self.components = components
        self.lags = lags

    def _compute_axes(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        lags = min(self.lags, x.shape[1])
        axes, _ = compute_principal_axes(x[:, lags:], self.components)
        return np.hstack([np.eye(x.shape[1], lags), np.pad(axes, ((lags, 0), (0, 0)))])


class PLS(_Projected):
    """Partial least squares. Unlike scikit-learn's, it stops at the rank of the data."""

    def __init__(self, components: int = 3) -> None:
        self.components = components

    def _compute_axes(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        axes = np.zeros((x.shape[1], 0))
        residual, negligible = y, NEGLIGIBLE * np.linalg.norm(x.T @ y)
        for _ in range(min(self.components, *x.shape)):
            covariance = x.T @ residual
            if (size := np.linalg.norm(covariance)) <= negligible:
                break
            axes = np.column_stack([axes, covariance / size])
            factors = x @ axes
            residual = y - factors @ np.linalg.lstsq(factors, y)[0]
        return axes
