"""A tuned model's forecasts, checked to be finite and independent of later rows."""

import math
from itertools import pairwise

import numpy as np

from gfbacktest.errors import UserError
from gfbacktest.learning.fitting.importance import compute_importance
from gfbacktest.learning.fitting.job import Job, PredictionLeakError
from gfbacktest.learning.fitting.scaling import Predictor
from gfbacktest.learning.fitting.search import TunedModel
from gfbacktest.learning.fitting.task import FitResult, Task, is_cross_sectional

RELATIVE_TOLERANCE = 1e-4  # float32 predictions depend slightly on batch composition
MAX_CHECKED_ROWS = 4096
MAX_CHECKED_DATES = 64
MAX_CUTOFF_COUNT = 1024


def predict_task(job: Job, model: TunedModel) -> FitResult:
    task, predictor = job.task, model.predictor
    train, details = model.train_forecasts, model.details
    if train is None:
        start, rows = task.forecast_start, task.rows_train
        train = predictor(task.x_train[start:], rows and rows[start:])
    valid, test = predictor(task.x_valid, task.rows_valid), predictor(task.x_test, task.rows_test)
    if not all(np.isfinite(forecasts).all() for forecasts in (train, valid, test)):
        raise UserError("the model forecast NaN or infinity.")
    tolerance = RELATIVE_TOLERANCE * np.abs(train - predictor.label_scaler.mean).max(initial=0)
    if (row := _find_first_leak(predictor, task, test, tolerance)) is not None:
        raise PredictionLeakError(job.label, row)
    if not task.steps and "importance" not in details:
        details = details | compute_importance(predictor, task.x_train, task.rows_train)
    return FitResult(train, valid, test, model.validation_mse, model.params, details)


def _find_first_leak(
    predictor: Predictor, task: Task, forecasts: np.ndarray, tolerance: float
) -> int | None:
    """Return the first test row whose forecast depends on later rows, which hold its label.

    A unit is a row or, for a cross-sectional estimator, a date. A model that treats units
    independently gives the same `forecasts` on random halves of them. Any other model is called
    again with the test rows truncated after each unit.
    """
    x, rows = task.x_test, task.rows_test if is_cross_sectional(predictor.estimator) else None
    edges = np.append(rows.date_starts if rows else np.arange(len(x)), len(x))

    def is_changed(indices: np.ndarray, first_compared: int = 0) -> bool:
        actual = predictor(x[indices], rows and rows[indices])[first_compared:]
        expected = forecasts[indices][first_compared:]
        return not np.allclose(actual, expected, rtol=RELATIVE_TOLERANCE, atol=tolerance)

    units = np.random.default_rng(0).permutation(len(edges) - 1)
    halves = np.array_split(units[: MAX_CHECKED_DATES if rows else MAX_CHECKED_ROWS], 2)
    if rows:
        halves = [np.flatnonzero(np.isin(rows.dates, rows.dates[edges[half]])) for half in halves]
    if not any(map(is_changed, halves)):
        return None
    cutoffs = list(pairwise(edges.tolist()))[:: math.ceil(len(units) / MAX_CUTOFF_COUNT)]
    return next((start for start, stop in cutoffs if is_changed(np.arange(stop), start)), None)
