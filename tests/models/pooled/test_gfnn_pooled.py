"""`gfnn-pooled`: its parts against reference code, and end to end on synthetic panels."""

import importlib.util
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf
from gfbacktest.audit.auditor import Auditor
from gfbacktest.audit.calls import Call
from gfbacktest.learning.features.factor_layer import FactorLayer
from gfbacktest.learning.fitting.task import RowMetadata
from gfbacktest.models.pooled import curves
from gfbacktest.models.pooled.moments import BlockMean, RunningSums
from gfbacktest.models.pooled.terms import build_terms

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
_spec = importlib.util.spec_from_file_location(
    "planted_panel", Path(__file__).parents[3] / "benchmarks/planted_panel.py"
)
planted = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(planted)


def run_forecasts(prices, **options):
    options = {"target": "all", "sizing": "paper", "jobs": 1} | options
    return gf.backtest(prices, "gfnn-pooled", **options).forecasts("gfnn-pooled")


def test_it_finds_a_planted_signal():
    prices, oracle = planted.generate_planted_panel(seed=1, strength=0.1, days=1200, assets=60)
    assert run_forecasts(prices).corrwith(oracle, axis=1).mean() > 0.88


def test_it_finds_nothing_in_noise_whatever_the_order_of_the_assets():
    prices, _ = planted.generate_planted_panel(seed=2, strength=0, days=1200, assets=40)
    forecasts = run_forecasts(prices)
    daily = forecasts.corrwith(prices.pct_change().shift(-1), axis=1).dropna()
    assert abs(daily.mean()) < 3 * daily.sem()
    assert forecasts.std(axis=1).mean() < 0.02 * prices.pct_change().std().mean()
    pd.testing.assert_frame_equal(forecasts, run_forecasts(prices.iloc[:, ::-1])[forecasts.columns])


def test_neither_later_days_nor_later_listings_change_a_forecast(small):
    prices, _ = planted.generate_planted_panel(seed=3, strength=0.2, days=480, assets=12)
    prices.iloc[:400, 0] = prices.iloc[::31, 5] = np.nan
    full = run_forecasts(prices, **small)
    truncated = run_forecasts(prices[:380].dropna(axis=1, how="all"), **small)
    pd.testing.assert_frame_equal(
        full.loc[truncated.index, truncated.columns], truncated, rtol=1e-6
    )


@pytest.mark.parametrize("case", ["one asset", "twins", "constant", "jump"])
def test_degenerate_panels_give_bounded_forecasts(prices, small, case):
    prices = {
        "one asset": prices[["SPY"]],
        "twins": prices.assign(A=prices.SPY, B=prices.SPY),
        "constant": prices.assign(A=1.0),
        "jump": prices.assign(A=prices.A * np.where(np.arange(400) > 200, 37.3, 1)),
    }[case]
    forecasts = run_forecasts(prices, splits=False, **small)["SPY"]
    assert forecasts.notna().all()
    assert forecasts.abs().max() < 0.005


def test_the_default_features_pass_the_audit(make_prices, make_market):
    prices = make_prices(400)
    prices.iloc[:300, 0] = prices.iloc[::17, 1] = np.nan
    auditor = Auditor(prices.index[360], prices.index[360], every_day=True)
    call = Call("pooled", "features function", lambda m: gf.pooled_features(m), make_market(prices))
    assert auditor.evaluate(call)["season"].abs().max(axis=None) > 0
    assert auditor.records[0].cuts == 39


def test_the_season_is_that_of_the_coming_month(make_prices, make_market):
    prices = make_prices(1100)
    prices["A"] *= np.cumprod(1 + 0.01 * (prices.index.month == 3))
    season = gf.pooled_features(make_market(prices))["season"]["A"]
    assert season["2018-02-28":"2018-03-27"].min() > 3 > season["2018-04-01":"2019-02-20"].max()


def test_the_factor_layer_removes_market_and_sectors():
    rng = np.random.default_rng(0)
    specific, factors = rng.standard_normal((900, 90)), rng.standard_normal((900, 4))
    returns = (specific + factors[:, :1] + 0.7 * factors[:, 1 + np.arange(90) % 3]) / 1.6
    returns[:500, 0] = np.nan
    is_member = np.ones(returns.shape, bool)
    residuals = returns - FactorLayer.fit(returns, is_member).compute_common_returns(
        returns, is_member
    ).sum(axis=0)
    assert pd.DataFrame(residuals[650:]).corrwith(pd.DataFrame(specific[650:])).min() > 0.93


def test_running_sums_equal_those_of_every_term_on_all_rows():
    rng = np.random.default_rng(0)
    bins, y = curves.assign_bins(rng.standard_normal((600, 3))), rng.standard_normal(600)
    rows = RowMetadata(np.arange(600) // 4, np.arange(600) % 4, np.ones(600))
    moments, terms = RunningSums(curved_count=3, half_life=50), build_terms(3)
    for part in (slice(200), slice(200, None)):
        moments.add_rows(bins[part], y[part], y[part], np.ones(600)[part], rows[part])
    weighted = y * 0.5 ** ((149 - rows.dates) / 50)
    expected = terms.evaluate_terms(np.arange(len(terms.prior)), bins) @ weighted
    np.testing.assert_allclose(
        terms.gather_sums(moments.histograms, moments.pairs.total), expected, atol=1e-3
    )


def test_errors_between_blocks_equal_the_direct_formula():
    totals = np.random.default_rng(0).normal(2, 1, (30, 3))
    scores = BlockMean(is_joint=True)
    for total in totals:
        scores.add_block(total, 1)
    np.testing.assert_allclose(scores.error, np.cov(totals.T, ddof=0) / 30)


def test_a_feature_that_a_whole_date_shares_counts_once_for_that_date():
    """With 100 assets that move together, row-by-row errors would be ten times too small."""
    rng = np.random.default_rng(0)
    x = np.repeat(rng.standard_normal((400, 5)), 100, axis=0)
    y = np.repeat(rng.standard_normal(400), 100) + 0.3 * rng.standard_normal(40_000)
    rows = RowMetadata(np.arange(40_000) // 100, np.arange(40_000) % 100, np.ones(40_000))
    by_date, by_row = (gf.PooledGFNN(half_life=np.inf).fit(x, y, each) for each in (rows, None))
    assert by_date.predict(x).std() < 0.05 < by_row.predict(x).std()


def test_components_lose_their_weight_once_they_fail_on_new_rows():
    rng = np.random.default_rng(0)
    model, weights = gf.PooledGFNN(), []
    for year, strength in enumerate([0.3, 0.3, 0, 0, 0]):
        x, row = rng.standard_normal((5000, 2)), np.arange(5000)
        y = strength * np.abs(x[:, 0]) + rng.standard_normal(5000)
        model.partial_fit(x, y, RowMetadata(250 * year + row // 20, row % 20, np.ones(5000)))
        weights.append(model.details()["weight"])
    assert weights[1] > 0.95
    assert weights[-1] < 0.7
