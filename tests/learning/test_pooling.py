"""One model across assets: the rows that it receives, and its forecasts."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression, Ridge, SGDRegressor
from sklearn.svm import LinearSVC

import gfbacktest as gf
from gfbacktest.learning import walk_forward
from gfbacktest.learning.fitting import search

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FIRST_TEST_ROW = 246  # the first test row under `small`


@pytest.fixture
def reverting():
    """Eight assets, each of which reverses 30% of its last return, whatever its volatility."""
    shocks = np.random.default_rng(0).standard_normal((420, 8))
    for row in range(1, len(shocks)):
        shocks[row] -= 0.3 * shocks[row - 1]
    dates = pd.bdate_range("2015-01-05", periods=len(shocks))
    returns = pd.DataFrame(shocks * np.linspace(0.008, 0.012, 8), dates, list("ABCDEFGH"))
    return 100 * (1 + returns).cumprod()


def get_last_return(market):
    return {"return": market.returns}


def compute_forecasts(prices, small, estimator=None, run=(), **model):
    model = {"features": get_last_return, "pooled": True} | model
    strategy = gf.Strategy(gf.Learned(estimator or LinearRegression(), **model))
    options = small | {"target": "all", "first_test": prices.index[FIRST_TEST_ROW]} | dict(run)
    return gf.backtest(prices, {"mine": strategy}, **options).forecasts("mine")


def test_it_equals_one_regression_on_all_earlier_rows(prices, small):
    forecasts, returns = compute_forecasts(prices, small, run={"target": "A"}), prices.pct_change()
    for start in (
        FIRST_TEST_ROW,
        FIRST_TEST_ROW + 60,
    ):  # it learns from the universe too, and forecasts A
        x, y = (returns.iloc[lead : start - 21 + lead].to_numpy().ravel() for lead in (1, 2))
        slope, level = np.polyfit(x, y, 1)
        days = prices.index[start : start + 60]
        np.testing.assert_allclose(
            forecasts.loc[days, "A"], level + slope * returns.A[days], rtol=1e-4
        )
    assert list(forecasts) == ["A"]


@pytest.mark.parametrize(("horizon", "lag"), [(1, 0), (5, 0), (3, 2)])
def test_no_label_is_used_before_it_is_known(prices, small, submitted_jobs, horizon, lag):
    compute_forecasts(prices, small, horizon=horizon, run={"lag": lag})
    task, label_span = submitted_jobs[0].task, horizon + lag
    assert task.rows_train.dates.max() + label_span == FIRST_TEST_ROW - 20
    assert task.rows_valid.dates.max() + label_span == FIRST_TEST_ROW
    assert (
        task.y_valid[-1]
        == prices.SPY.iloc[FIRST_TEST_ROW] / prices.SPY.iloc[FIRST_TEST_ROW - horizon] - 1
    )


def test_labels_follow_an_open_fill(prices, small, submitted_jobs):
    opens = prices.shift() * 1.001
    strategy = gf.Strategy(gf.Learned(Ridge(), pooled=True))
    gf.backtest({"close": prices, "open": opens}, strategy, fill="open", **small)
    assert (
        submitted_jobs[0].task.y_valid[-1]
        == opens.SPY.iloc[FIRST_TEST_ROW] / opens.SPY.iloc[FIRST_TEST_ROW - 1] - 1
    )
    assert submitted_jobs[0].task.rows_valid.dates[-1] == FIRST_TEST_ROW - 2


def test_rolling_keeps_the_window(prices, small, submitted_jobs):
    compute_forecasts(prices, small, run={"expanding": False})
    assert [len(job.task.y_train) for job in submitted_jobs] == [4 * 100] * 3


@pytest.mark.parametrize("pooled", [True, False])
@pytest.mark.parametrize("label", ["return", "relative", "scaled", "rank", "sign"])
def test_every_label_is_forecast_in_return_units(reverting, small, label, pooled):
    estimator = LogisticRegression() if label == "sign" else LinearRegression()
    forecasts = compute_forecasts(reverting, small, estimator, label=label, pooled=pooled)
    last = reverting.pct_change().loc[forecasts.index]
    slope = np.polyfit(last.to_numpy().ravel(), forecasts.to_numpy().ravel(), 1)[0]
    assert slope == pytest.approx(-0.28, abs=0.07)


@pytest.mark.parametrize("label", ["relative", "scaled", "rank", "sign"])
def test_no_label_leaks_later_prices(reverting, small, label):
    whole, cut = (
        compute_forecasts(prices, small, features=None, label=label, horizon=3)
        for prices in (reverting, reverting[: FIRST_TEST_ROW + 62])
    )
    pd.testing.assert_frame_equal(whole[: len(cut)], cut, rtol=1e-7)


def test_features_are_audited_once_and_a_series_is_common(
    prices, small, submitted_jobs, audited_features
):
    def compute_features(market):
        return {"own": market.returns[["A", "B", "SPY"]], "index": market.returns["SPY"]}

    strategy = gf.Strategy(gf.Learned(Ridge(), features=compute_features, pooled=True))
    result = gf.backtest(prices, strategy, target="all", **small)
    task, returns = submitted_jobs[0].task, prices.pct_change()
    assert len(audited_features) == 1
    assert task.columns == ("own", "index")
    expected = [[returns[name].iloc[1], returns.SPY.iloc[1]] for name in ("A", "B", "SPY")]
    np.testing.assert_allclose(task.x_train[:3], expected, rtol=1e-6)
    assert ("gap.no_features", "C") in [(n.code, n.subject) for n in result.run.manifest.notes]


def test_a_function_of_the_target_is_called_for_the_universe_too(prices, small):
    per_target = compute_forecasts(
        prices, small, features=lambda m: m.returns[m.target], run={"target": "A"}
    )
    pd.testing.assert_frame_equal(per_target, compute_forecasts(prices, small, run={"target": "A"}))


def test_a_late_listing_is_forecast_at_once_and_a_halt_keeps_its_forecast(prices, small):
    prices.iloc[:280, 0] = prices.iloc[300:303, 1] = np.nan
    forecasts = compute_forecasts(prices, small)
    assert forecasts["A"].first_valid_index() == prices.index[281]
    assert forecasts["B"][prices.index[299:303]].nunique() == 1
    assert forecasts["B"].notna().all()


def test_it_learns_from_a_ticker_only_while_it_is_a_member(prices, small, submitted_jobs):
    spells = pd.DataFrame({"ticker": list(prices), "start": prices.index[[0, 0, 100, 0]]})
    spells["end"] = [prices.index[150], pd.NaT, pd.NaT, pd.NaT]
    forecasts = compute_forecasts(prices, small, run={"members": spells})
    rows = submitted_jobs[0].task.rows_train
    assert rows.dates[rows.assets == 0].max() <= 150
    assert rows.dates[rows.assets == 2].min() == 100
    assert forecasts["A"].isna().all()


def test_a_models_own_cross_validation_splits_by_date(prices, small):
    recorded = []

    class RecordingModel(LassoCV):
        def fit(self, X, y, rows):
            recorded.extend((rows.dates[fitted], rows.dates[held]) for fitted, held in self.cv)
            return super().fit(X, y)

    compute_forecasts(prices[:300], small, RecordingModel(cv=3), horizon=4)
    assert len(recorded) == 3
    assert all(np.abs(fitted[:, None] - held).min() == 4 for fitted, held in recorded)


class RowCounter(RegressorMixin, BaseEstimator):
    """Forecasts the number of rows that it has been given."""

    def fit(self, X, y):
        raise AssertionError

    def partial_fit(self, X, y):
        self.rows_ = getattr(self, "rows_", 0) + len(y)

    def predict(self, X):
        return np.full(len(X), self.rows_)


def test_an_incremental_model_gets_each_known_row_once(prices, small):
    forecasts = compute_forecasts(prices, small, RowCounter(), incremental=True, horizon=2)
    assert forecasts["A"].unique().tolist() == [
        4 * (FIRST_TEST_ROW + 60 * fold - 2) for fold in range(3)
    ]
    forecasts = compute_forecasts(
        prices, small, RowCounter(), incremental=True, run={"expanding": False}
    )
    assert forecasts["A"].unique().tolist() == [4 * 120]


def test_an_incremental_model_with_a_random_state_has_seeds(prices, small):
    model = gf.Learned(SGDRegressor(), pooled=True, label="scaled", incremental=True)
    result = gf.backtest(prices, {"sgd": gf.Strategy(model)}, **small | {"seeds": 2})
    assert result.fits.groupby("seed")["validation_mse"].first().nunique() == 2


def test_the_pooled_mean_has_no_skill_under_any_label(prices, small):
    for label in ("return", "scaled"):
        strategy = gf.Strategy(gf.Learned(DummyRegressor(), pooled=True, label=label))
        result = gf.backtest(prices, strategy, target="all", **small)
        assert result.metrics["oos_r2"][0] == pytest.approx(0, abs=1e-9)


def test_importance_finds_the_feature_that_is_used(reverting, small):
    def compute_features(market):
        return {"return": market.returns, "stale": market.returns.shift(9)}

    strategy = gf.Strategy(gf.Learned(Ridge(), features=compute_features, pooled=True))
    details = gf.backtest(reverting, strategy, target="all", **small).run.details
    assert min(fold["importance"]["return"] for fold in details) > 0.9


def test_fitting_in_chunks_changes_nothing(prices, small, monkeypatch, submitted_jobs):
    prices.iloc[130::25, 0] = np.nan
    unchunked = compute_forecasts(prices, small, pooled=False)
    monkeypatch.setattr(walk_forward, "MAX_PENDING_TASK_BYTES", 1)
    pd.testing.assert_frame_equal(unchunked, compute_forecasts(prices, small, pooled=False))


@pytest.mark.parametrize(
    ("estimator", "model", "message"),
    [
        (Ridge(), {"label": "ranks"}, "rank"),
        (LogisticRegression(), {}, 'label="sign"'),
        (LinearSVC(), {"label": "sign"}, "no predict_proba"),
        (Ridge(), {"incremental": True}, "partial_fit"),
        (Ridge(), {"features": lambda m: {"x": m.close.add_prefix("_")}}, "no column for A"),
        (Ridge(), {"features": lambda m: {"x": m.close.shift(-1)}}, "look-ahead"),
    ],
)
def test_an_invalid_model_gets_a_specific_error(prices, small, estimator, model, message):
    with pytest.raises(gf.UserError, match=message):
        compute_forecasts(prices, small, estimator, **model)


def test_a_target_skips_the_folds_in_which_a_halt_breaks_its_features(prices, small):
    prices.iloc[250:262, 0] = np.nan
    forecasts = compute_forecasts(prices, small, pooled=False)
    assert forecasts["A"][prices.index[FIRST_TEST_ROW + 60] :].isna().all()
    assert forecasts["A"][: prices.index[249]].notna().all()
    assert forecasts["B"].notna().all()
    with pytest.raises(gf.UserError, match="no feature that is complete"):
        compute_forecasts(prices, small, pooled=False, features=lambda m: {"x": m.close.shift(390)})


def test_each_asset_has_the_features_of_its_own_close(prices, small, submitted_jobs):
    def compute_features(market):
        return {"own": market.returns, "index": market.returns["SPY"]}

    closes = dict.fromkeys(prices, "16:00 America/New_York") | {"A": "15:00 Asia/Tokyo"}
    compute_forecasts(prices, small, features=compute_features, run={"closes": closes})
    task, returns = submitted_jobs[0].task, prices.pct_change()
    tokyo, new_york, *_ = task.x_train[task.rows_train.dates == 100]
    np.testing.assert_allclose(tokyo, [returns.A.iloc[100], returns.SPY.iloc[99]], rtol=1e-6)
    np.testing.assert_allclose(new_york, [returns.B.iloc[100], returns.SPY.iloc[100]], rtol=1e-6)
    assert (
        task.rows_valid.dates.max() == FIRST_TEST_ROW - 2
    )  # New York's next close is after Tokyo's


def test_a_cached_incremental_model_forecasts_new_days_without_fitting(
    prices, small, tmp_path, monkeypatch
):
    def run_backtest(rows):
        options = small | {"target": "all", "workspace": tmp_path, "sizing": "paper"}
        return gf.backtest(prices[:rows], "gfnn-pooled", **options).forecasts("gfnn-pooled")

    before = run_backtest(380)
    monkeypatch.setattr(gf.PooledGFNN, "partial_fit", None)
    pd.testing.assert_frame_equal(run_backtest(390)[: len(before)], before, rtol=1e-9)


def test_lightgbm_learns_from_ranks_on_one_thread(reverting, small):
    lightgbm = pytest.importorskip("lightgbm")
    boosting = lightgbm.LGBMRegressor(n_estimators=20, num_leaves=4, verbose=-1)
    forecasts = compute_forecasts(reverting, small, boosting, label="rank")
    assert forecasts.corrwith(reverting.pct_change(), axis=1).mean() < -0.8
    search._set_seed_and_threads(boosting, 7)
    assert (boosting.n_jobs, boosting.random_state) == (1, 7)


@pytest.mark.parametrize("features", [None, get_last_return])
def test_too_large_a_table_is_refused_before_any_fit(
    prices, small, submitted_jobs, monkeypatch, features
):
    for module in ("backtesting.size_limits", "learning.inputs"):
        monkeypatch.setattr(f"gfbacktest.{module}.MAX_POOLED_CELLS", 1000)
    with pytest.raises(gf.UserError, match="feature values, and the limit is 1,000"):
        compute_forecasts(prices, small, features=features)
    assert not submitted_jobs


def test_boosting_on_a_large_panel_stops_on_later_dates(make_prices, small):
    recorded = []

    class RecordingModel(HistGradientBoostingRegressor):
        def fit(self, X, y, X_val=None, y_val=None):
            recorded.append(len(y_val))
            return super().fit(X, y, X_val=X_val, y_val=y_val)

    prices = make_prices(260, [f"T{number}" for number in range(50)])
    compute_forecasts(prices, small, RecordingModel(max_iter=2))
    assert recorded == [20 * 50]
