"""A final fit on the training and validation rows together, with the tuned hyperparameters."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils.validation import has_fit_parameter

from gfbacktest.learning.fitting.deferred import build_estimator
from gfbacktest.learning.fitting.job import Job
from gfbacktest.learning.fitting.task import FitResult


class WithoutValidation(RegressorMixin, BaseEstimator):
    """Hides `X_val` from the estimator, since a refit trains on those rows too."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.estimator_ = clone(self.estimator).fit(X, y)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.estimator_.predict(X)


def make_refit_job(job: Job, fit: FitResult | None, x: np.ndarray, y: np.ndarray) -> Job:
    """Return `job` on `x` and `y`, with `fit`'s hyperparameters and, for a network, best epoch."""
    estimator = clone(build_estimator(job.estimator)).set_params(**(fit.params if fit else {}))
    if fit and (curves := fit.details.get("curves")):
        estimator.set_params(epochs=curves["best_epoch"])
    elif has_fit_parameter(estimator, "X_val"):
        estimator = WithoutValidation(estimator)
    task = replace(job.task, x_train=x, y_train=y, x_valid=x, y_valid=y)
    return replace(job, estimator=estimator, space={}, task=task)
