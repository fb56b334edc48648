from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gfbacktest as gf
from gfbacktest.errors import UserError
from gfbacktest.portfolio import sizing


def make_random_weights(market, seed=0, columns=("A", "B", "C")):
    values = np.random.default_rng(seed).uniform(-1, 1, (len(market.dates), len(columns)))
    return pd.DataFrame(values, market.dates, list(columns))


def test_scaling_leaves_headroom_and_keeps_order_and_ratios():
    forecasts = pd.DataFrame([[0.6, -0.3], [-5, 4], [0, 3], [0, 0]])
    scaled = sizing.scale_by_peak(forecasts, peak=np.array([1, 1, 0, 0]))
    np.testing.assert_allclose(scaled, [[0.5, -0.25], [-1, 0.8], [0, 1], [0, 0]])


def test_without_a_training_peak_the_largest_forecast_so_far_is_used():
    scaled = sizing.scale_by_peak(pd.DataFrame([1.0, -2, 1]), peak=np.full(3, np.nan))
    np.testing.assert_allclose(1.2 * scaled[0], [1, -1, 0.5])


def test_alternating_returns_give_the_known_multiplier(prices, make_market):
    prices["SPY"] = np.cumprod([1.01, 0.99] * 200)
    market = make_market(prices)
    weights = sizing.vol_target(0.10)(pd.DataFrame({"SPY": 1.0}, market.dates), market)["SPY"]
    assert weights.iloc[60] == pytest.approx(0.62467, abs=5e-6)
    assert (weights[:20] == 0).all()
    assert weights.iloc[20] > 0


def test_zero_volatility_gives_no_position(prices, make_market):
    market = make_market(prices.assign(SPY=100.0))
    weights = sizing.vol_target()(pd.DataFrame({"SPY": 1.0}, market.dates), market)
    assert (weights == 0).all(axis=None)


def test_smooth_uses_the_rows_available():
    smoothed = sizing.smooth(3)(pd.DataFrame({"A": [3.0, 1, 2, 6]}), None)
    assert smoothed["A"].tolist() == [3, 2, 2, 3]


def test_top_shares_among_ties_and_skips_the_unlisted():
    weights = pd.DataFrame([[0.1, 0.9, 0.5, np.nan], [0.5, 0.5, 0.5, -1]])
    np.testing.assert_allclose(sizing.top(2)(weights, None), [[0, 0.5, 0.5, 0], [1 / 3] * 3 + [0]])


def test_equal_forecasts_leave_nothing_for_a_neutral_portfolio():
    assert (sizing.market_neutral()(pd.DataFrame([[0.1] * 3]), None) == 0).all(axis=None)


def test_risk_parity_holds_less_of_the_more_volatile_asset(prices, make_market):
    prices["A"] = (1 + 4 * prices["A"].pct_change().fillna(0)).cumprod()
    market = make_market(prices)
    ones = pd.DataFrame(1.0, market.dates[300:], ["A", "B"])
    weights = sizing.allocate(every=50)(ones, market)
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(weights["A"], 0.2, atol=0.03)
    day = market.dates[360]
    truncated = sizing.allocate(every=50)(ones[:day], market.until(day))
    pd.testing.assert_frame_equal(truncated, weights[:day])


def test_a_step_factory_used_as_a_step_is_refused():
    with pytest.raises(UserError, match=r"gf.cap\(1\)"):
        sizing.cap(pd.DataFrame())


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 999), st.floats(0.05, 0.5), st.floats(0.5, 3))
def test_neutrality_volatility_and_cap_hold_in_sequence(
    make_prices, make_market, seed, volatility, gross
):
    market = make_market(make_prices(seed=seed))
    neutral = sizing.market_neutral()(make_random_weights(market, seed), market)
    targeted = sizing.vol_target(volatility)(neutral, market)
    capped = sizing.cap(gross)(targeted, market)

    portfolio_returns = (neutral.shift() * market.returns[neutral.columns]).sum(axis=1)[-60:]
    expected = neutral.iloc[-1] * volatility / (portfolio_returns.std() * np.sqrt(252))
    np.testing.assert_allclose(targeted.iloc[-1], expected)
    np.testing.assert_allclose(capped.sum(axis=1), 0, atol=1e-9)
    np.testing.assert_allclose(capped.abs().sum(axis=1), targeted.abs().sum(axis=1).clip(0, gross))
    np.testing.assert_array_equal(sizing.long_only()(capped, market), np.maximum(capped, 0))


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_traits_do_not_depend_on_the_order_of_steps(order):
    steps = sizing.cap(1.5), sizing.market_neutral(), lambda weights, market, terms: weights
    traits = sizing.get_traits(*(steps[index] for index in order))
    assert (traits.gross_limit, traits.is_market_neutral, traits.takes_terms) == (1.5, True, True)
    assert traits.warm_up == 20


def test_ties_share_only_the_remaining_positions():
    weights = pd.DataFrame([[1.0, 1] + [0] * 8])
    np.testing.assert_allclose(sizing.top(3)(weights, None), [[1 / 3] * 2 + [1 / 24] * 8])


@pytest.mark.parametrize("is_step", [True, False])
def test_an_allocation_is_fully_invested_and_fitted_at_each_rebalance(is_step, prices):
    from skfolio.optimization import InverseVolatility

    if is_step:
        steps = gf.long_only(), gf.allocate(InverseVolatility(), days=126), gf.cap(1)
        strategy = gf.Strategy(lambda market: 0 * market.close + 1, sizing=steps)
    else:
        strategy = gf.Strategy(gf.Weights(gf.Allocation(InverseVolatility(), window=126)))
    result = gf.backtest(prices, {"s": strategy}, target="all", rebalance="month-end")
    holdings = result.holdings("s")
    np.testing.assert_allclose(holdings.sum(axis=1), 1)
    for day in ("2015-12-31", "2016-03-31"):
        expected = 1 / prices[:day].pct_change().tail(126).std()
        np.testing.assert_allclose(holdings.loc[day], expected / expected.sum())
