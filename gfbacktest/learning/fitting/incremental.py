"""Fits one estimator step by step: it learns a step's rows, then forecasts up to the next step."""

from functools import partial
from typing import Any

import numpy as np

from gfbacktest.learning.fitting.importance import compute_importance
from gfbacktest.learning.fitting.job import Job, derive_seed, seed_global_generators
from gfbacktest.learning.fitting.scaling import (
    IDENTITY_SCALER,
    Predictor,
    copy_features,
    encode_labels,
    filter_keywords,
    is_probabilistic_classifier,
)
from gfbacktest.learning.fitting.task import RowMetadata, Task, is_cross_sectional
from gfbacktest.progress import set_status


def fit_steps(
    estimator: Any, job: Job, device: str, forecasts: np.ndarray, summaries: list[dict[str, Any]]
) -> Predictor:
    """Fit the steps that `summaries` lacks, and return the last model.

    It fills in `forecasts` for the training rows, and appends each step's "training_mean",
    "validation_mse" and "details" to `summaries`. Only the first step forecasts learned rows.
    """
    task, x, y = job.task, job.task.x_train, job.task.y_train
    rows = task.rows_train or RowMetadata.from_row_count(len(y))
    if task.warm_start and "warm_start" in estimator.get_params():
        estimator.set_params(warm_start=True)
    predictor = Predictor(estimator, None, IDENTITY_SCALER, task.columns, x.dtype)
    learned_stop, label_moments = 0, np.zeros(3)
    forecast_stops = [step.forecast_start for step in task.steps[1:]] + [len(x)]
    for index, (step, forecast_stop) in enumerate(zip(task.steps, forecast_stops, strict=True)):
        status = f"{job.label}: fold {max(index, 1)} of {len(task.steps) - 1}"
        set_status(status)
        new_labels = y[_find_labelled_rows(y, learned_stop, step.train_stop)]
        label_moments += len(new_labels), new_labels.sum(), (new_labels**2).sum()
        if len(new_labels) and index >= len(summaries):
            keywords = {"device": device, "progress": partial(_report_epoch, status)}
            if task.warm_start:  # a seed for each step, so that a resumed fit equals a fresh one
                with seed_global_generators(derive_seed(job.seed, index)):
                    _fit_window(estimator, task, rows, slice(0, step.train_stop), keywords)
            else:
                _fit_window(estimator, task, rows, slice(learned_stop, step.train_stop), keywords)
        learned_stop, window = step.train_stop, slice(step.forecast_start, forecast_stop)
        if index >= len(summaries) - 1:
            forecasts[window] = predictor(x[window], rows[window])
        if index < len(summaries):
            continue

        mean, mean_square = label_moments[1:] / label_moments[0]
        valid = _find_labelled_rows(y, step.valid_start, learned_stop)
        error = np.mean((forecasts[valid] - y[valid]) ** 2) if len(valid) else np.nan
        details = estimator.details() if hasattr(estimator, "details") else {}
        if "importance" not in details:
            details = details | compute_importance(predictor, x[:learned_stop], rows[:learned_stop])
        summaries.append(
            {
                "training_mean": details.get("mean", mean),
                "validation_mse": error / (mean_square - mean**2 or 1),
                "details": details | {"columns": list(task.columns)},
            }
        )
    return predictor


def _find_labelled_rows(y: np.ndarray, start: int, stop: int) -> np.ndarray:
    return start + np.flatnonzero(~np.isnan(y[start:stop]))


def _report_epoch(status: str, epoch: int, epoch_count: int) -> None:
    set_status(f"{status}, epoch {epoch} of {epoch_count}")


def _fit_window(
    estimator: Any, task: Task, rows: RowMetadata, window: slice, keywords: dict[str, Any]
) -> None:
    """A cross-sectional estimator gets whole dates, as a read-only view; others, labelled rows."""
    if is_cross_sectional(estimator):
        x, y, rows = task.x_train[window], task.y_train[window], rows[window]
        x.flags.writeable = False
    else:
        indices = _find_labelled_rows(task.y_train, window.start, window.stop)
        x, y, rows = task.x_train[indices], task.y_train[indices], rows[indices]
        x = copy_features(estimator, x, task.columns) if task.warm_start else x
    classes = [0, 1] if is_probabilistic_classifier(estimator) else None
    keywords = keywords | {"rows": rows, "classes": classes}
    keywords |= {"columns": task.columns, "asset_names": task.asset_names}
    fit = estimator.fit if task.warm_start else estimator.partial_fit
    fit(x, encode_labels(estimator, y, IDENTITY_SCALER), **filter_keywords(fit, keywords))
