from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from gfbacktest.errors import UserError
from gfbacktest.learning.fitting.job import PredictionLeakError
from gfbacktest.learning.fitting.runner import run_jobs
from gfbacktest.learning.fitting.search import tune_jobs
from gfbacktest.learning.fitting.space import Choice, Int, Log, Uniform
from gfbacktest.models import catalog
from gfbacktest.parallel.executor import ComputeOptions


def run_job(job):
    return run_jobs([job], ComputeOptions(workers=1))[0]


class Constant(BaseEstimator):
    def __init__(self, value=0.0):
        self.value = value

    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.full(len(X), 1 / self.value)


def test_forecasts_are_in_the_labels_units_and_the_error_is_relative(make_job):
    job = make_job(LinearRegression())
    task, result = job.task, run_job(job)
    expected = LinearRegression().fit(task.x_train, task.y_train)
    assert result.test == pytest.approx(expected.predict(task.x_test))
    error = np.mean((expected.predict(task.x_valid) - task.y_valid) ** 2)
    assert result.validation_mse == pytest.approx(error / task.y_train.var(ddof=1))


def test_the_least_validation_error_wins(make_job):
    result = run_job(make_job(trials=13))
    trials = result.details["trials"]
    assert len({trial["params"]["alpha"] for trial in trials}) == 13
    assert result.params == min(trials, key=lambda trial: trial["validation_mse"])["params"]


def test_a_missing_test_feature_is_imputed_with_its_training_mean(make_job, make_task):
    task = make_task()
    missing, filled = task.x_test.copy(), task.x_test.copy()
    missing[3, 0], filled[3, 0] = np.nan, task.x_train[:, 0].mean()
    one, other = (run_job(make_job(task=replace(task, x_test=x))).test for x in (missing, filled))
    assert one == pytest.approx(other)


def test_a_constant_label_is_forecast_as_it_is(make_job, make_task):
    task = replace(make_task(), y_train=np.full(80, 0.1))
    assert run_job(make_job(task=task)).test == pytest.approx(np.full(30, 0.1))


def test_a_diverging_trial_does_not_end_the_search(make_job):
    job = make_job(Constant(), {"value": Choice(np.nan, 100.0)}, trials=25)
    assert run_job(job).params == {"value": 100.0}
    with pytest.raises(UserError, match=r"the job failed: every trial forecast NaN"):
        run_job(make_job(Constant(np.nan)))


def test_a_failure_names_the_job_and_the_users_line(make_job):
    with pytest.raises(UserError, match=r"the job failed: ZeroDivision.*test_search.py, line \d+"):
        run_job(make_job(Constant()))


def test_seeds_reach_a_pipelines_steps(make_job):
    pipeline = make_pipeline(ExtraTreesRegressor(3))
    first, repeated, other = (run_job(make_job(pipeline, seed=seed)).test for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.allclose(first, other)


def test_a_pipeline_can_pick_columns_by_name_and_choose_among_estimators(make_job):
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["a"])), Ridge())
    job = make_job(pipeline, {"ridge": Choice(Ridge(1e9), LinearRegression())}, trials=6)
    result = run_job(job)
    assert result.params == {"ridge": "LinearRegression()"}
    assert np.corrcoef(result.test, job.task.x_test[:, 0])[0, 1] == pytest.approx(1)


@pytest.mark.parametrize("early_stopping", [True, False, "auto"])
def test_boosting_gets_validation_rows_only_to_stop_early(make_job, early_stopping):
    job = make_job(HistGradientBoostingRegressor(max_iter=3, early_stopping=early_stopping))
    assert tune_jobs([job])[0].predictor.estimator.do_early_stopping_ == (early_stopping is True)


def mask_before_large_losses(x):
    return x.mask(x["a"].shift(-1) < -1.5, 0)


@pytest.mark.parametrize(
    "leak", [lambda x: x.shift(-1).fillna(0), lambda x: x - x.mean(), mask_before_large_losses]
)
def test_a_forecast_may_not_use_later_rows(make_job, leak):
    with pytest.raises(PredictionLeakError, match="look-ahead"):
        run_job(make_job(make_pipeline(FunctionTransformer(leak), Ridge())))


def test_a_forecast_may_use_earlier_rows(make_job):
    smoothing = FunctionTransformer(lambda x: pd.DataFrame(x).rolling(3, min_periods=1).mean())
    assert np.isfinite(run_job(make_job(make_pipeline(smoothing, Ridge()))).test).all()


def test_seeds_that_train_together_as_on_a_gpu_equal_separate_fits(make_job):
    model = catalog.build_model("spca-nn-spca-add")
    estimator = model.estimator.with_params(epochs=8)
    jobs = [make_job(estimator, model.space, trials=4, seed=seed) for seed in range(3)]
    for job, together in zip(jobs, tune_jobs(jobs), strict=True):
        (alone,) = tune_jobs([job])
        assert together.params == alone.params
        x = job.task.x_test
        assert together.predictor(x) == pytest.approx(alone.predictor(x), rel=1e-3)


@pytest.mark.parametrize(
    "make_range", [lambda: Log(0, 1), lambda: Uniform(2, 1), lambda: Int(0, np.inf), Choice]
)
def test_impossible_ranges_are_refused(make_range):
    with pytest.raises(UserError):
        make_range()


def test_choices_may_come_as_a_list():
    assert Choice([2, 4]) == Choice(2, 4)


@pytest.mark.parametrize("parameter", ["early_stopping_round", "n_iter_no_change"])
@pytest.mark.parametrize("is_pipeline", [False, True])
def test_lightgbm_stops_early_on_the_validation_rows(make_job, parameter, is_pipeline):
    lightgbm = pytest.importorskip("lightgbm")
    boosting = lightgbm.LGBMRegressor(n_estimators=500, verbose=-1, **{parameter: 5})
    job = make_job(make_pipeline(PCA(3), boosting) if is_pipeline else boosting)
    (model,) = tune_jobs([job])
    fitted = model.predictor.estimator[-1] if is_pipeline else model.predictor.estimator
    assert 0 < fitted.best_iteration_ < 495
    assert fitted.best_score_["valid_0"]["l2"] == pytest.approx(model.validation_mse, rel=1e-5)
