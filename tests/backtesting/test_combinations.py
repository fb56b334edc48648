"""Ensembles of forecasts, and composites of strategies."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import gfbacktest as gf

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
OPTIONS = {"target": "all", "first_test": "2015-12-01", "cost_bps": 10}
MIX = gf.Strategy(gf.Weights({"A": 0.6, "B": 0.4}), rebalance="month-end")


def compute_momentum(market):
    return market.close.pct_change(60)


def compute_reversal(market):
    return -1000 * market.close.pct_change(5)


def run_backtest(prices, forecast, **options):
    return gf.backtest(prices, {"it": gf.Strategy(forecast)}, **OPTIONS | options)


def compute_z_scores(frame):
    return frame.sub(frame.mean(axis=1), axis=0).div(frame.std(axis=1, ddof=0), axis=0)


def test_an_ensemble_is_the_weighted_mean_of_z_scores(prices, make_market):
    prices.iloc[:220, 0] = np.nan  # A has only the reversal on the first test days
    ensemble = gf.Ensemble({"slow": (compute_momentum, 3), "fast": (compute_reversal, 1)})
    actual = run_backtest(prices, ensemble).run.get_table("it")["forecast"]
    market = make_market(prices)
    slow, fast = (compute_z_scores(rule(market)) for rule in (compute_momentum, compute_reversal))
    assert slow.loc[actual.index, "A"].isna().any()
    np.testing.assert_allclose(actual, (0.75 * slow + 0.25 * fast).fillna(fast).loc[actual.index])


def test_an_ensemble_of_one_target_is_causal_and_may_hold_models(prices, small):
    parts = {"rule": (compute_reversal, 1), "model": (gf.Learned(Ridge()), 1), "ar": ("ar", 1)}
    strategies = {"it": gf.Strategy(gf.Ensemble(parts))}
    result = gf.backtest(prices, strategies, **small)
    assert set(result.fits["strategy"]) == {"it/model", "it/ar"}
    assert result.run.strategies["it"].kind == "learned"
    table, day = result.run.get_table("it"), prices.index[330]
    signal = gf.signal(prices[:day], strategies, **small).iloc[0]
    assert signal["forecast"] == pytest.approx(table["forecast"].loc[day, "SPY"])
    assert signal["position"] == pytest.approx(table["position"].loc[day, "SPY"])


def test_an_ensemble_does_not_standardise_against_a_later_close(prices):
    ensemble = gf.Ensemble({"today": (lambda market: market.returns.fillna(0), 1)})
    closes = {"A": "15:00 Asia/Tokyo"} | dict.fromkeys(["B", "C", "SPY"], "16:00 America/New_York")
    changed = prices.copy()
    changed.iloc[300:, 1] *= 1.05
    original, later = (
        run_backtest(frame, ensemble, closes=closes).run.get_table("it")["forecast"]
        for frame in (prices, changed)
    )
    day = prices.index[300]
    assert original.loc[day, "A"] == pytest.approx(later.loc[day, "A"])
    assert original.loc[day, "C"] != pytest.approx(later.loc[day, "C"])


@pytest.mark.parametrize("lag", [0, 1])
def test_a_composite_of_one_part_is_that_part(prices, lag):
    composite = gf.Strategy(gf.Composite({"mix": (MIX, 1)}))
    returns = gf.backtest(prices, {"it": composite, "mix": MIX}, **OPTIONS, lag=lag).returns()
    np.testing.assert_allclose(returns["it"], returns["mix"], atol=1e-14)


def test_a_composite_adds_weights_nets_trades_and_attributes_profit(prices, tmp_path):
    def select_rising(market):
        return (market.returns[["A", "C"]] > 0) * 1.0

    def select_falling(market):
        return (market.returns[["A"]] <= 0) * 1.0

    rising, falling = (gf.Strategy(gf.Weights(rule)) for rule in (select_rising, select_falling))
    composite = gf.Strategy(gf.Composite({"up": (rising, 0.5), "down": (falling, 0.5)}))
    result = gf.backtest(prices, {"it": composite, "up": rising}, **OPTIONS, risk_free=3)
    holdings, ledger = result.holdings("it"), result.run.compute_ledger("it")
    np.testing.assert_allclose(holdings["A"], 0.5)
    np.testing.assert_allclose(holdings["C"], 0.5 * result.holdings("up")["C"])
    extras = gf.load(result.save(tmp_path / "run")).run.extras
    assert list(extras["it", "parts"]) == ["up", "down"]
    np.testing.assert_allclose(extras["it", "parts"].sum(axis=1), ledger.gross_return - ledger.rate)
    assert ledger.costs.sum(axis=None) < 0.4 * extras["it", "part_costs"].sum(axis=None)


def test_each_part_keeps_its_schedule_and_limits_apply_to_the_sum(prices):
    daily = gf.Strategy(compute_momentum, ["C", "SPY"], sizing=gf.top(1))
    composite = gf.Composite({"mix": (MIX, 0.7), "daily": (daily, 0.3)})
    traded = run_backtest(prices, composite).run.compute_ledger("it").traded
    assert (traded["A"] > 0).sum() == traded.index.to_period("M").nunique()
    assert (traded[["C", "SPY"]].sum(axis=1) > 0).all()
    limited = run_backtest(prices, composite, cap=0.5).holdings("it")
    np.testing.assert_allclose(limited.sum(axis=1), 0.5)


def test_a_baseline_can_be_a_part(prices):
    returns = run_backtest(prices, gf.Composite({"core": ("buy-and-hold", 1)})).returns()
    np.testing.assert_allclose(returns["it"], returns["buy-and-hold"], atol=1e-14)


def test_a_part_with_look_ahead_is_named(prices):
    composite = gf.Composite({"bad": (lambda market: market.returns.shift(-1).fillna(0), 1)})
    with pytest.raises(gf.LookAheadError, match="'it/bad'"):
        run_backtest(prices, composite)


def test_a_plugin_cannot_be_a_part_of_itself(prices, tmp_path):
    (tmp_path / "strategies").mkdir()
    (tmp_path / "strategies" / "loop.py").write_text(
        "import gfbacktest as gf\nstrategy = gf.Strategy(gf.Composite({'a': ('loop', 1)}))"
    )
    with pytest.raises(gf.UserError, match="'loop' is a part of itself"):
        gf.backtest(prices, "loop", workspace=tmp_path)
