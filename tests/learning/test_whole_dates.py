"""Estimators that read whole dates, continue from the previous fold, or use built-in tables."""

import functools

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import SGDRegressor

import gfbacktest as gf

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FIRST_TEST_ROW = 246  # under `small`


class Demeaner(RegressorMixin, BaseEstimator):
    """Forecasts the first feature less its mean on that date."""

    def __init__(self, warm_start=False):
        self.warm_start = warm_start

    def fit(self, X, y, rows, asset_names, columns):
        previous = getattr(self, "fits_", []) if self.warm_start else []
        self.fits_ = [*previous, [rows.dates[0], rows.dates[-1], np.isnan(y).sum()]]
        self.names_ = [*columns, *asset_names]
        return self

    def predict(self, X, rows):
        values = pd.Series(X[:, 0])
        return (values - values.groupby(rows.dates).transform("mean")).to_numpy()

    def details(self):
        return {"fits": self.fits_, "names": self.names_}


class ReadsNextDate(Demeaner):
    def predict(self, X, rows):
        return pd.Series(X[:, 0]).groupby(rows.assets).shift(-1).fillna(0).to_numpy()


def get_returns(market):
    return {"return": market.returns}


def run_model(prices, options, estimator=None, features=get_returns, **model):
    model = gf.Learned(estimator or Demeaner(), features=features, pooled=True, **model)
    options = {"target": "A", "first_test": prices.index[FIRST_TEST_ROW]} | options
    return gf.backtest(prices, {"mine": gf.Strategy(model)}, **options)


@pytest.mark.parametrize("warm_start", [False, True])
def test_predict_gets_every_asset_of_a_date(prices, small, warm_start):
    prices.iloc[240:243, 1] = np.nan  # B lacks a label on the day before, but has a row
    result = run_model(prices, small, warm_start=warm_start)
    returns = prices / prices.ffill().shift() - 1
    forecasts = result.forecasts("mine")["A"]
    expected = returns.sub(returns.mean(axis=1), axis=0)["A"][forecasts.index]
    assert forecasts.corr(expected) == pytest.approx(1, abs=1e-3)
    assert result.run.details[0]["importance"] == {"return": 1}


def test_a_warm_start_continues_on_all_known_rows(prices, small):
    prices.iloc[100, 1] = np.nan
    details = run_model(prices, small | {"lag": 1}, warm_start=True).run.details[-1]
    test_starts = [FIRST_TEST_ROW - 20, FIRST_TEST_ROW, FIRST_TEST_ROW + 60, FIRST_TEST_ROW + 120]
    assert details["fits"] == [[1, start - 2, 2] for start in test_starts]
    assert details["stepwise"] is True
    assert details["names"] == ["return", "A", "B", "C", "SPY"]


def test_a_scikit_learn_estimator_can_warm_start(prices, small):
    prices.iloc[100, 1] = np.nan
    result = run_model(prices, small | {"seeds": 2}, SGDRegressor(), warm_start=True)
    assert result.fits.groupby("seed")["validation_mse"].first().nunique() == 2


@pytest.mark.parametrize("warm_start", [False, True])
def test_a_model_that_reads_a_later_date_is_refused(prices, small, warm_start):
    with pytest.raises(gf.LookAheadError, match="changes with later rows"):
        run_model(prices, small, ReadsNextDate(), warm_start=warm_start)


def test_new_days_and_tickers_need_no_fit(prices, small, tmp_path, monkeypatch):
    options = small | {"workspace": tmp_path}
    longer = prices.assign(AA=prices["B"][385:] ** 2)
    expected = run_model(longer, small, warm_start=True).forecasts("mine")
    run_model(prices[:380], options, warm_start=True)
    monkeypatch.delattr("gfbacktest.learning.fitting.worker.tune_jobs")
    pd.testing.assert_frame_equal(
        run_model(longer, options, warm_start=True).forecasts("mine"), expected
    )


def test_only_an_unwrapped_built_in_function_skips_the_audit():
    def compute_features(market):
        return get_returns(market)

    compute_features.compute_table = print
    assert gf.Learned(Demeaner(), features=compute_features, pooled=True).table_function is None
    compute_features.__module__ = "gfbacktest.features"
    assert gf.Learned(Demeaner(), features=compute_features, pooled=True).table_function is print
    wrapper = functools.wraps(compute_features)(lambda market: get_returns(market))
    assert gf.Learned(Demeaner(), features=wrapper, pooled=True).table_function is None


@pytest.mark.parametrize("model", [{}, {"pooled": True, "space": {"alpha": gf.Log(1, 2)}}])
def test_a_warm_start_must_be_pooled_and_untuned(model):
    with pytest.raises(gf.UserError, match="warm_start model needs pooled=True"):
        gf.Learned(SGDRegressor(), warm_start=True, **model)


def test_a_new_fold_continues_from_the_cached_model(prices, small, tmp_path, monkeypatch):
    options, fit, row_counts = small | {"workspace": tmp_path}, SGDRegressor.fit, []

    def record_fit(self, X, y):
        row_counts.append(len(X))
        return fit(self, X, y + np.random.normal(0, 0.01, len(y)))  # noqa: NPY002

    monkeypatch.setattr(SGDRegressor, "fit", record_fit)
    expected = run_model(prices, small, SGDRegressor(), warm_start=True)
    run_model(prices[:290], options, SGDRegressor(), warm_start=True)
    resumed = run_model(prices, options, SGDRegressor(), warm_start=True)
    assert row_counts[4:] == row_counts[:4]
    pd.testing.assert_frame_equal(resumed.daily, expected.daily, check_exact=True)
    pd.testing.assert_frame_equal(resumed.fits, expected.fits, check_exact=True)


def test_a_built_in_table_takes_each_asset_from_its_own_close(prices, small, submitted_jobs):
    closes = dict.fromkeys(prices, "16:00 America/New_York") | {"A": "15:00 Asia/Tokyo"}
    options = small | {"target": "all", "closes": closes}
    run_model(prices[:260], options, features=gf.compute_ohlcv_features, warm_start=True)
    task = submitted_jobs[0].task
    tokyo, *new_york = task.x_train[task.rows_train.dates == 200]
    changed = prices.copy()
    changed.iloc[200:, 1:] *= [1.1, 0.9, 1.05]  # after Tokyo's close on that date
    run_model(changed[:260], options, features=gf.compute_ohlcv_features, warm_start=True)
    changed_tokyo, *changed_new_york = submitted_jobs[-1].task.x_train[task.rows_train.dates == 200]
    np.testing.assert_array_equal(changed_tokyo, tokyo)
    assert not np.array_equal(changed_new_york, new_york, equal_nan=True)


class ReadsCommonLabels(Demeaner):
    def predict(self, X, rows):
        return np.zeros(len(X)) if rows.common is None else np.nan_to_num(rows.common)


@pytest.mark.parametrize("warm_start", [False, True])
def test_predict_gets_no_part_of_its_rows_labels(prices, small, warm_start):
    model = {"features": None, "label": "scaled", "warm_start": warm_start}
    correlated = prices.mul(prices["SPY"] ** 2, axis=0)
    result = run_model(correlated, small, ReadsCommonLabels(), **model)
    forecasts = result.forecasts("mine")["A"]
    assert forecasts.notna().all()
    assert forecasts.abs().max() < 0.01  # the training mean; a label's deviation is 0.02
