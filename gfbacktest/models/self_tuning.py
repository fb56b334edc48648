"""Any tabular model of the catalog as a scikit-learn estimator that tunes itself."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from gfbacktest.errors import UserError
from gfbacktest.learning.fitting.deferred import build_estimator
from gfbacktest.learning.fitting.job import Job, derive_seed
from gfbacktest.learning.fitting.panel import is_panel, make_validated_task
from gfbacktest.learning.fitting.search import tune_jobs
from gfbacktest.learning.fitting.task import RowMetadata
from gfbacktest.learning.fitting.worker import limit_to_one_thread
from gfbacktest.models import catalog


class SelfTuningRegressor(RegressorMixin, BaseEstimator):
    """Standardises, searches the model's hyperparameters and keeps the best on validation rows.

    After `fit`: `best_estimator_`, `best_params_`, `validation_mse_` (divided by the training
    label's variance) and `details_`.
    """

    def __init__(
        self, name: str = "gfnn", seed: int = 0, trials: int | None = None, space: str = "default"
    ) -> None:
        self.name = name
        self.seed = seed
        self.trials = trials
        self.space = space

    def fit(
        self,
        X: Any,
        y: Any,
        X_val: Any = None,
        y_val: Any = None,
        rows: RowMetadata | None = None,
        rows_val: RowMetadata | None = None,
    ) -> Self:
        """Without validation rows, the last fifth of the dates is held out.

        A frame whose index repeats dates, as one by date and asset does, is a panel: it is split
        by date, in whatever order its rows come. A backtest gives the dates as `rows`.
        """
        if rows is None:
            X, y, rows = _sort_by_date(X, y)
            X_val, y_val, rows_val = _sort_by_date(X_val, y_val)
        model = catalog.build_tabular_model(self.name, self.space)
        if is_panel(rows):
            model = catalog.build_model(self.name, self.space, pooled=True)
        trials = model.trials if self.trials is None else self.trials
        if not trials or trials < 1:
            raise UserError("trials must be 1 or more.")
        task = make_validated_task(self, X, y, X_val, y_val, rows, rows_val)
        estimator, seed = build_estimator(model.estimator), derive_seed(self.seed, self.name)
        job = Job(self.name, estimator, model.space or {}, task, trials, seed)
        with limit_to_one_thread():
            (tuned,) = tune_jobs([job])
        self.predictor_, self.best_estimator_ = tuned.predictor, tuned.predictor.estimator
        self.best_params_, self.details_ = tuned.params, tuned.details
        self.validation_mse_ = tuned.validation_mse
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.predictor_(validate_data(self, X, reset=False, dtype=float))


def regressor(
    name: str = "gfnn", seed: int = 0, trials: int | None = None, space: str = "default"
) -> SelfTuningRegressor:
    """A built-in model as an unfitted scikit-learn estimator that tunes itself.

    Args:
        name: Any model that does not read the target's own past returns.
        seed: The seed of its search.
        trials: The number of trials in its search; by default the model's own.
        space: "default", or "paper" for the paper's network sizes.

    Example:
        >>> X = np.random.default_rng(0).standard_normal((200, 5))
        >>> model = gf.regressor("lasso").fit(X, 2 * X[:, 0])
        >>> model.predict(np.eye(5)).round(1).tolist()[0]
        2.0
    """
    catalog.build_tabular_model(name, space)
    return SelfTuningRegressor(name, seed, trials, space)


def _sort_by_date(X: Any, y: Any) -> tuple[Any, Any, RowMetadata | None]:
    """Sort a frame whose index repeats dates, and add row metadata; pass others unchanged."""
    if isinstance(X, pd.DataFrame) and y is not None:
        for level in map(X.index.get_level_values, range(X.index.nlevels)):
            if level.inferred_type in ("datetime64", "date", "period") and level.has_duplicates:
                check_consistent_length(X, y)
                dates = pd.factorize(level, sort=True)[0]
                order = np.argsort(dates, kind="stable")
                # No tabular model uses asset identity, so the index within the date suffices.
                return X.iloc[order], np.asarray(y)[order], RowMetadata.from_dates(dates[order])
    return X, y, None
