"""Standardises an estimator's inputs by the training rows, and converts its predictions back."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from gfbacktest.learning.fitting.task import RowMetadata, is_cross_sectional

BLOCK_CELLS = 1 << 20  # summed at once, so that a long table needs no second copy


@dataclass(frozen=True)
class Scaler:
    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def from_training_data(cls, values: np.ndarray) -> Self:
        """Missing values are ignored."""
        count, total, squares = (np.zeros(values.shape[1:]) for _ in range(3))
        for block in _iter_blocks(values):
            count += (~np.isnan(block)).sum(0)
            total += np.nansum(block, 0)
        mean = total / np.maximum(count, 1)
        for block in _iter_blocks(values):
            squares += np.nansum((block - mean) ** 2, 0)
        deviation = np.sqrt(squares / np.maximum(count - 1, 1))
        # A column that varies only by rounding is constant: dividing by infinity zeroes it.
        return cls(mean, np.where(deviation > 1e-12 * np.abs(mean), deviation, np.inf))

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Missing values become the training mean."""
        scaled = np.subtract(values, self.mean, dtype=float, order="C")
        scaled /= self.deviation
        np.copyto(scaled, 0, where=np.isnan(scaled))
        return scaled

    def inverse_transform(self, scaled: np.ndarray) -> np.ndarray:
        return self.mean + scaled * np.nan_to_num(self.deviation, posinf=0)


IDENTITY_SCALER = Scaler(np.zeros(()), np.ones(()))


def _iter_blocks(table: np.ndarray) -> Iterator[np.ndarray]:
    row_count = max(BLOCK_CELLS // max(table[:1].size, 1), 1024)
    for start in range(0, len(table), row_count):
        # The memory layout changes the last digit of a sum.
        yield np.ascontiguousarray(table[start : start + row_count], dtype=float)


def filter_keywords(method: Callable[..., Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """Return those `keywords` that the signature of `method` names."""
    parameters = inspect.signature(method).parameters
    return {name: value for name, value in keywords.items() if name in parameters}


def copy_features(estimator: Any, x: np.ndarray, columns: tuple[str, ...]) -> Any:
    """Return a copy that `estimator` may overwrite; for a pipeline, a frame with named columns."""
    if columns and isinstance(estimator, Pipeline):
        return pd.DataFrame(x, columns=list(columns), copy=True)
    return x.copy()


def encode_labels(estimator: Any, y: np.ndarray, label_scaler: Scaler) -> np.ndarray:
    """Copy the standardised labels `y`; a classifier gets 1 for a positive label, else 0."""
    if is_probabilistic_classifier(estimator):
        return (label_scaler.inverse_transform(y) > 0).astype(int)
    return y.copy()


def predict_standardized(
    estimator: Any, x: Any, label_scaler: Scaler, rows: RowMetadata | None
) -> np.ndarray:
    """A classifier's forecast is the expected sign, 2p - 1."""
    if not is_probabilistic_classifier(estimator):
        keywords = {}
        if rows and is_cross_sectional(estimator):
            keywords["rows"] = replace(rows, common=None)  # `common` is a part of the labels
        return np.asarray(estimator.predict(x, **keywords), float).reshape(len(x))
    signs = 2.0 * estimator.classes_ - 1
    return label_scaler.transform(np.asarray(estimator.predict_proba(x)) @ signs)


def is_probabilistic_classifier(estimator: Any) -> bool:
    has_methods = hasattr(estimator, "predict_proba") and hasattr(estimator, "__sklearn_tags__")
    return has_methods and is_classifier(estimator)


@dataclass(frozen=True)
class Predictor:
    """A fitted estimator with its scalers: it takes raw features and predicts raw labels."""

    estimator: Any
    feature_scaler: Scaler | None  # None: the estimator takes raw features
    label_scaler: Scaler
    columns: tuple[str, ...]
    dtype: np.dtype  # of the training features

    def __call__(self, x: np.ndarray, rows: RowMetadata | None = None) -> np.ndarray:
        if not len(x):
            return np.empty(0)
        x = self.feature_scaler.transform(x) if self.feature_scaler else x
        x = copy_features(self.estimator, x, self.columns)
        forecasts = predict_standardized(self.estimator, x, self.label_scaler, rows)
        return self.label_scaler.inverse_transform(forecasts)
