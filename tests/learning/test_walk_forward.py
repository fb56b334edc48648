"""The rows that a per-target model receives, and those withheld from it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge

import gfbacktest as gf
from gfbacktest.audit.auditor import Auditor
from gfbacktest.audit.calls import Call
from gfbacktest.learning.fitting.scaling import Scaler
from gfbacktest.models import catalog

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RIDGE = gf.Strategy(gf.Learned(Ridge(), {"alpha": gf.Log(1, 1e3)}))


def select_ensemble(result, strategy):
    rows = result.daily.query("strategy == @strategy and seed == 'ensemble'")
    return rows.set_index("date")


def compute_row_numbers(market):
    rows = pd.Series(np.arange(len(market.dates)) - 126, market.dates)
    return rows.where(rows >= 0)


def test_scalers_see_only_their_training_rows(make_prices, submitted_jobs):
    model = gf.Strategy(gf.Learned(Ridge(), features=compute_row_numbers))
    gf.backtest(make_prices(1227), model, seeds=1, jobs=1)
    assert [Scaler.from_training_data(job.task.x_train).mean[0] for job in submitted_jobs[:2]] == [
        251.5,
        503.5,
    ]
    assert [job.task.x_test[0, 0] for job in submitted_jobs] == [564, 816, 1068]


def test_a_five_day_label_ends_before_the_test_window(make_prices, submitted_jobs):
    prices = make_prices(800)
    model = gf.Strategy(gf.Learned(Ridge(), features=compute_row_numbers, horizon=5))
    daily = select_ensemble(gf.backtest(prices, model, seeds=1, jobs=1), "Ridge")
    task, close = submitted_jobs[0].task, prices["SPY"][126:].to_numpy()
    assert (task.x_train.max(), task.x_valid.min(), task.x_valid.max()) == (499, 504, 559)
    assert task.y_valid[-1] == close[564] / close[559] - 1
    assert daily["realized"].iloc[0] == close[569] / close[564] - 1
    one_day = prices["SPY"].pct_change().shift(-1)[daily.index]
    np.testing.assert_allclose(daily["gross_return"], daily["position"] * one_day)


def test_noise_has_no_ic_and_a_copied_sector_has(make_prices, small):
    prices = make_prices(900)
    assert abs(gf.backtest(prices, "lasso", **small).summary["ic"]["lasso"]) < 4 / np.sqrt(653)
    prices["SPY"] = prices["B"].shift(fill_value=100)
    options = small | {"trials": 6, "closes": "16:00 America/New_York"}
    with pytest.warns(UserWarning, match="lasso"):
        result = gf.backtest(prices, "lasso", **options)
    assert "forecast.implausible_ic" in [note.code for note in result.run.manifest.notes]
    assert result.summary["ic"]["lasso"] > 0.9


def test_a_late_ticker_joins_without_changing_earlier_results(make_prices, small):
    prices = make_prices(700)
    without = gf.backtest(prices.drop(columns="C"), RIDGE, **small)
    prices.iloc[:200, 2] = np.nan
    late = gf.backtest(prices, RIDGE, risk_free=0, **small)
    assert [fold.features for fold in late.run.manifest.folds] == [10] * 4 + [15] * 4
    joined = prices.index[246 + 4 * 60]
    (diagnostic,) = late.run.manifest.notes
    assert (diagnostic.code, diagnostic.subject) == ("joined.fold", "C")
    assert diagnostic.values == {"role": "feature", "fold": 4, "date": f"{joined:%Y-%m-%d}"}
    before, after = select_ensemble(without, "Ridge"), select_ensemble(late, "Ridge")
    assert before.index.equals(after.index)
    pd.testing.assert_frame_equal(before[:joined][:-1], after[:joined][:-1], check_exact=True)


def test_a_ticker_that_ends_is_imputed_and_then_leaves(prices, small, submitted_jobs):
    prices.iloc[270:, 0] = np.nan
    result = gf.backtest(prices, RIDGE, **small)
    assert np.isnan(submitted_jobs[0].task.x_test[24:, :5]).all()
    assert [fold.features for fold in result.run.manifest.folds] == [15, 10, 10]
    (gap,) = (note for note in result.run.manifest.notes if note.code == "gap.imputed_feature")
    assert (gap.subject, gap.values["day_count"]) == ("A", 36)
    assert np.isfinite(result.daily["position"]).all()


def test_a_member_with_other_holidays_is_kept(prices, small, submitted_jobs):
    prices.iloc[130::25, 0] = np.nan
    gf.backtest(prices, RIDGE, **small)
    assert [job.task.x_train.shape for job in submitted_jobs] == [(100, 15)] * 3
    assert all(np.isfinite(job.task.x_train).all() for job in submitted_jobs)


def test_a_longer_warm_up_costs_training_rows_not_test_days(prices, small, submitted_jobs):
    model = gf.Strategy(gf.Learned(Ridge(), features=lambda m: m.close.pct_change(150)))
    gf.backtest(prices, model, **small)
    assert [len(job.task.x_train) for job in submitted_jobs] == [76, 100, 100]
    model = gf.Strategy(gf.Learned(Ridge(), features=lambda m: m.close.pct_change(200)))
    with pytest.raises(gf.UserError, match="no feature that is complete in fold 0"):
        gf.backtest(prices, model, **small)


def test_features_may_read_their_target(prices, small, submitted_jobs, audited_features):
    own = gf.Strategy(gf.Learned(Ridge(), features=lambda m: m.returns[m.target]))
    shared = gf.Strategy(gf.Learned(Ridge(), features=lambda m: m.returns))
    gf.backtest(prices, {"own": own, "shared": shared}, target="A,B", **small)
    assert audited_features == ["own", "own", "shared"]
    for job in submitted_jobs[:6]:  # each day's own return is the label of the day before
        np.testing.assert_array_equal(job.task.x_train[1:, 0], job.task.y_train[:-1])


def test_the_ensemble_is_the_mean_of_the_seeds(prices, small):
    daily = gf.backtest(prices, RIDGE, **small | {"seeds": 3}).daily.query("strategy == 'Ridge'")
    forecasts = daily.pivot(index="date", columns="seed", values="forecast")
    assert not forecasts["0"].equals(forecasts["1"])
    np.testing.assert_allclose(forecasts["ensemble"], forecasts[["0", "1", "2"]].mean(axis=1))


def test_the_training_mean_has_no_skill_and_a_scaled_size_of_five_sixths(prices, small):
    result = gf.backtest(prices, {"mean": gf.Strategy(gf.Learned(DummyRegressor()))}, **small)
    assert result.metrics["oos_r2"][0] == pytest.approx(0, abs=1e-12)
    np.testing.assert_allclose(select_ensemble(result, "mean")["scaled"].abs(), 1 / 1.2)


class ReadsNextRow(RegressorMixin, BaseEstimator):
    def fit(self, x, y):
        return self

    def predict(self, x):
        return np.roll(np.asarray(x)[:, 0], -1)


def test_a_model_that_reads_later_test_rows_is_refused(prices, small):
    with pytest.raises(gf.LookAheadError, match=f"look-ahead.*{prices.index[246]:%Y-%m-%d}"):
        gf.backtest(prices, gf.Strategy(gf.Learned(ReadsNextRow())), **small)


def test_leaky_features_are_refused_before_any_fit(prices, small, submitted_jobs):
    model = gf.Learned(Ridge(), features=lambda m: m.returns.shift(-1))
    with pytest.raises(gf.LookAheadError, match="features function"):
        gf.backtest(prices, gf.Strategy(model), **small)
    assert not submitted_jobs


def test_a_horizon_longer_than_the_validation_window_is_refused(prices, small):
    with pytest.raises(gf.UserError, match="Raise `train` and `valid`"):
        gf.backtest(prices, gf.Strategy(gf.Learned(Ridge(), horizon=20)), **small)


@pytest.mark.parametrize("name", catalog.MODEL_DESCRIPTIONS)
def test_no_built_in_model_sees_later_prices(prices, make_prices, small, name):
    day, options = prices.index[270], small | {"trials": 1}
    other = pd.concat([prices[:day], make_prices(seed=1)[day:][1:10]])
    first, second = (
        select_ensemble(gf.backtest(p, name, **options), name) for p in (prices[:300], other)
    )
    columns = ["forecast", "position"]
    pd.testing.assert_frame_equal(first[:day][columns], second[:day][columns], atol=1e-7)


@pytest.mark.parametrize("name", catalog.MODEL_DESCRIPTIONS)
def test_a_built_in_models_features_pass_the_audit(prices, make_market, name):
    features = catalog.build_model(name, "default").features or gf.moving_averages
    auditor = Auditor(prices.index[126], prices.index[126], every_day=True)
    auditor.evaluate(
        Call(name, "features function", lambda m: features(m), make_market(prices[:160]))
    )
    assert auditor.records[0].cuts == 33


def test_a_target_without_validation_labels_leaves_the_fold(prices, small):
    prices.iloc[296:, 0] = np.nan  # 10 rows into the validation window of fold 1
    model = gf.Strategy(gf.Learned(Ridge(), horizon=10))
    result = gf.backtest(prices, model, target="A,B", **small)
    assert result.fits.groupby("target")["fold"].max().to_dict() == {"A": 0, "B": 2}
    left = [note for note in result.run.manifest.notes if note.code == "gap.left_fold"]
    assert ("A", "target", 1) in [(n.subject, n.values["role"], n.values["fold"]) for n in left]


def test_a_constant_target_has_no_sign_model(prices, small):
    model = gf.Strategy(gf.Learned(Ridge(), label="sign"))
    result = gf.backtest(prices.assign(A=1.0), model, target="A,B", **small)
    assert set(result.fits["target"]) == {"B"}


def test_each_model_that_shares_features_reports_its_skipped_folds(prices, small):
    def get_own_returns(market):
        return market.returns[market.target]

    prices.iloc[330:340, 0] = np.nan
    model = gf.Strategy(gf.Learned(Ridge(), features=get_own_returns))
    result = gf.backtest(prices, {"first": model, "second": model}, target="A,B", **small)
    skipped = [note for note in result.run.manifest.notes if note.code == "gap.skipped_fold"]
    assert [(note.values["strategy"], note.values["fold"]) for note in skipped] == [
        ("first", 4),
        ("second", 4),
    ]
