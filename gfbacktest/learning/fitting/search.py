"""Hyperparameter search: Optuna proposes trials, and the least validation error wins."""

import json
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline

from gfbacktest.errors import UserError
from gfbacktest.learning.fitting.deferred import build_estimator
from gfbacktest.learning.fitting.incremental import fit_steps
from gfbacktest.learning.fitting.job import Job, derive_seed
from gfbacktest.learning.fitting.panel import is_panel, make_date_folds
from gfbacktest.learning.fitting.scaling import (
    Predictor,
    Scaler,
    copy_features,
    encode_labels,
    filter_keywords,
    predict_standardized,
)
from gfbacktest.learning.fitting.task import RowMetadata, Task
from gfbacktest.progress import set_status

# Trials proposed before any is scored. Results depend on it, so it must not depend on the hardware.
TRIAL_BATCH_SIZE = 10
AUTO_EARLY_STOPPING_ROWS = 10_000  # above this, scikit-learn's early_stopping="auto" is on
MULTITHREADED_LIBRARIES = ("lightgbm", "xgboost")  # they use every core unless `n_jobs` is set
# The parameters with which LightGBM, XGBoost and CatBoost stop early on an evaluation set.
EARLY_STOPPING_PARAMETERS = (
    *("early_stopping_round", "early_stopping_rounds", "early_stopping"),
    *("n_iter_no_change", "od_wait"),
)


@dataclass(frozen=True)
class TunedModel:
    """The best trial of a search. `train_forecasts` is set by a task with steps."""

    predictor: Predictor
    validation_mse: float
    params: dict[str, Any]
    details: dict[str, Any]
    train_forecasts: np.ndarray | None = None


class _Search:
    """The trials of one job."""

    def __init__(self, job: Job) -> None:
        import optuna  # slow to import

        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)  # it logs every new study
        self.study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=job.seed))
        optuna.logging.set_verbosity(verbosity)
        self.job = job
        self.pending: list[tuple[Any, dict[str, Any], Any]] = []
        self.trials: list[dict[str, Any]] = []
        self.best_estimator, self.best_error, self.best_params = None, math.inf, dict[str, Any]()

    def suggest_estimators(self, count: int) -> list[Any]:
        self.pending = []
        for _ in range(count):
            trial = self.study.ask()
            params = {name: bounds.suggest(trial, name) for name, bounds in self.job.space.items()}
            estimator = clone(self.job.estimator).set_params(**clone(params, safe=False))
            _set_seed_and_threads(estimator, derive_seed(self.job.seed, trial.number))
            self.pending.append((trial, params, estimator))
        return [estimator for *_, estimator in self.pending]

    def record_errors(self, errors: Sequence[float]) -> None:
        for (trial, params, estimator), error in zip(self.pending, errors, strict=True):
            is_finite = math.isfinite(error)  # a trial that diverges does not end the search
            self.study.tell(trial, error if is_finite else math.inf)
            params = {name: _to_json_value(value) for name, value in params.items()}
            self.trials.append({"params": params, "validation_mse": error if is_finite else None})
            if error < self.best_error:
                self.best_estimator, self.best_error, self.best_params = estimator, error, params

    def make_best_model(self, feature_scaler: Scaler, label_scaler: Scaler) -> TunedModel:
        estimator, task = self.best_estimator, self.job.task
        if estimator is None:
            raise UserError("every trial forecast NaN or infinity on the validation rows.")
        details = estimator.details() if hasattr(estimator, "details") else {}
        details = details | {"columns": list(task.columns), "trials": self.trials}
        predictor = Predictor(
            estimator, feature_scaler, label_scaler, task.columns, task.x_train.dtype
        )
        forecasts = label_scaler.transform(predictor(task.x_valid, task.rows_valid))
        error = float(np.mean((forecasts - label_scaler.transform(task.y_valid)) ** 2))
        return TunedModel(predictor, error, self.best_params, _to_json_values(details))


def tune_jobs(jobs: Sequence[Job], device: str = "cpu") -> list[TunedModel]:
    """Run the searches of jobs that differ only in seed, in lockstep.

    An estimator with a `fit_together` method receives each batch of all their trials at once.
    """
    estimator = build_estimator(jobs[0].estimator)
    jobs = [replace(job, estimator=estimator) for job in jobs]
    task, trial_count = jobs[0].task, jobs[0].trial_count
    if task.steps:
        return [fit_stepwise_job(job, device) for job in jobs]
    feature_scaler, label_scaler = map(Scaler.from_training_data, (task.x_train, task.y_train))
    scaled = Task(
        *(feature_scaler.transform(task.x_train), label_scaler.transform(task.y_train)),
        *(feature_scaler.transform(task.x_valid), label_scaler.transform(task.y_valid)),
        x_test=task.x_test[:0],
        columns=task.columns,
        asset_names=task.asset_names,
        rows_train=_rescale_units(task.rows_train, label_scaler),
        rows_valid=_rescale_units(task.rows_valid, label_scaler),
    )
    searches = list(map(_Search, jobs))
    for start in range(0, trial_count, TRIAL_BATCH_SIZE):
        set_status(f"{jobs[0].label}: trial {start + 1} of {trial_count}")
        batch_size = min(TRIAL_BATCH_SIZE, trial_count - start)
        batches = [search.suggest_estimators(batch_size) for search in searches]
        if hasattr(estimator, "fit_together"):
            arrays = scaled.x_train, scaled.y_train, scaled.x_valid, scaled.y_valid
            keywords = filter_keywords(estimator.fit_together, _make_keywords(scaled, label_scaler))
            errors = estimator.fit_together(batches, *arrays, device=device, **keywords)
        else:
            errors = [[_fit_trial(t, scaled, label_scaler) for t in batch] for batch in batches]
        for search, batch_errors in zip(searches, errors, strict=True):
            search.record_errors(batch_errors)
    return [search.make_best_model(feature_scaler, label_scaler) for search in searches]


def fit_stepwise_job(job: Job, device: str, earlier: TunedModel | None = None) -> TunedModel:
    """Fit the job's steps, except those that an `earlier` model has completed."""
    forecasts, steps = np.zeros(len(job.task.x_train)), []
    if earlier and earlier.train_forecasts is not None:
        estimator, steps = earlier.predictor.estimator, earlier.details["steps"]
        forecasts[: len(earlier.train_forecasts)] = earlier.train_forecasts
    else:
        estimator = clone(job.estimator)
        _set_seed_and_threads(estimator, job.seed)
    predictor = fit_steps(estimator, job, device, forecasts, steps)
    return TunedModel(predictor, math.nan, {}, _to_json_values({"steps": steps}), forecasts)


def _set_seed_and_threads(estimator: Any, seed: int) -> None:
    """Set each `random_state` and `n_jobs` that is None, in a pipeline's steps too."""
    params = estimator.get_params()
    for name in (name for name, value in params.items() if value is None):
        step, _, parameter = name.rpartition("__")
        library = type(params.get(step, estimator)).__module__.partition(".")[0]
        if parameter.endswith("random_state"):
            estimator.set_params(**{name: seed})
        elif parameter == "n_jobs" and library in MULTITHREADED_LIBRARIES:
            estimator.set_params(**{name: 1})


def _rescale_units(rows: RowMetadata | None, label_scaler: Scaler) -> RowMetadata | None:
    if rows is None:
        return None
    deviation = label_scaler.deviation
    common = None if rows.common is None else rows.common / deviation
    return replace(rows, units=rows.units * np.nan_to_num(deviation, posinf=0), common=common)


def _make_keywords(task: Task, label_scaler: Scaler) -> dict[str, Any]:
    """Return the optional arguments of `fit` and `fit_together`."""
    label_zero = label_scaler.transform(np.zeros(1)).item()  # where the raw label changes sign
    return {
        "label_zero": label_zero,
        "rows": task.rows_train,
        "rows_val": task.rows_valid,
        "columns": task.columns,
        "asset_names": task.asset_names,
    }


def _fit_trial(estimator: Any, task: Task, label_scaler: Scaler) -> float:
    """Fit `estimator` on a standardised task, and return its validation error."""
    x, x_valid = (copy_features(estimator, v, task.columns) for v in (task.x_train, task.x_valid))
    y, y_valid = (encode_labels(estimator, v, label_scaler) for v in (task.y_train, task.y_valid))
    keywords = _make_keywords(task, label_scaler)
    # Gradient boosting accepts validation rows only if it stops early. Without them it would hold
    # out random rows, which separates the assets of one date.
    early_stopping = getattr(estimator, "early_stopping", True)
    if early_stopping is True or (early_stopping == "auto" and len(x) > AUTO_EARLY_STOPPING_ROWS):
        keywords |= {"X_val": x_valid.copy(), "y_val": y_valid}
    _set_date_folds(estimator, task.rows_train)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the validation error decides
        if _needs_evaluation_set(estimator):
            _fit_with_evaluation_set(estimator, x, y, x_valid.copy(), y_valid)
        else:
            estimator.fit(x, y, **filter_keywords(estimator.fit, keywords))
    forecasts = predict_standardized(estimator, x_valid, label_scaler, task.rows_valid)
    return float(np.mean((forecasts - task.y_valid) ** 2))


def _needs_evaluation_set(estimator: Any) -> bool:
    if isinstance(estimator, Pipeline):
        return _needs_evaluation_set(estimator[-1])
    if not filter_keywords(estimator.fit, {"eval_set": None, "eval_X": None}):
        return False
    return any(map(estimator.get_params().get, EARLY_STOPPING_PARAMETERS))


def _fit_with_evaluation_set(estimator: Any, x: Any, y: Any, x_valid: Any, y_valid: Any) -> None:
    while isinstance(estimator, Pipeline):  # its last step needs transformed validation rows
        if len(transformers := estimator[:-1]):
            x, x_valid = transformers.fit_transform(x, y), transformers.transform(x_valid)
            estimator.steps = [*transformers.steps, estimator.steps[-1]]
        estimator = estimator[-1]
    # LightGBM deprecates `eval_set`. XGBoost prints every round unless `verbose` is False.
    keywords = filter_keywords(estimator.fit, {"eval_X": x_valid, "eval_y": y_valid})
    fallback = {"eval_set": [(x_valid, y_valid)], "verbose": False}
    estimator.fit(x, y, **(keywords or filter_keywords(estimator.fit, fallback)))


def _set_date_folds(estimator: Any, rows: RowMetadata | None) -> None:
    """Replace each `cv` that splits by row, which on a panel separates the assets of one date."""
    if not is_panel(rows):
        return
    for name, value in estimator.get_params().items():
        if name.rpartition("__")[2] == "cv" and (value is None or isinstance(value, int)):
            folds = [tuple(map(np.flatnonzero, fold)) for fold in make_date_folds(rows, value or 5)]
            estimator.set_params(**{name: folds})


def _to_json_values(details: dict[str, Any]) -> dict[str, Any]:
    """Round-trip through JSON, so that a fresh result equals a cached one."""
    return json.loads(json.dumps(details, default=_to_json_value))


def _to_json_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value if isinstance(value, str | int | float | None) else repr(value)
