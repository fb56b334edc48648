"""Whole backtests: the past never changes, and portfolios add up."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import gfbacktest as gf

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
KEYS = ["date", "strategy", "seed", "target"]
DECISIONS = ["forecast", "scaled", "position"]


def compute_trend(market):
    return market.close.ffill().pct_change(20)


STRATEGIES = {
    "trend": gf.Strategy(compute_trend),
    "week": gf.Strategy(gf.Learned(Ridge(), {"alpha": gf.Log(1, 1e3)}, horizon=5)),
    "book": gf.Strategy(compute_trend, targets=["A", "B", "C"], rebalance="monthly"),
}
TREND = {"trend": STRATEGIES["trend"]}


@pytest.fixture
def small(small, prices):
    """Rules start on the day that a model would."""
    return small | {"first_test": prices.index[246]}


def get_decisions(result, until=None):
    return result.daily.set_index(KEYS)[DECISIONS].sort_index().loc[:until]


def pivot_column(result, strategy, column):
    rows = result.daily.query("strategy == @strategy and seed == 'ensemble'")
    return rows.pivot(index="date", columns="target", values=column)


@pytest.mark.parametrize("row", [250, 305, 306, 340])
def test_later_prices_change_no_earlier_decision(prices, make_prices, small, row):
    prices.iloc[248:256, 0] = prices.iloc[:150, 1] = np.nan
    day, rate = prices.index[row], pd.Series(np.linspace(0, 5, 400), prices.index)
    expected = gf.backtest(prices, STRATEGIES, risk_free=rate, **small)
    other = pd.concat([prices[:day], make_prices(seed=1)[day:][1:]])
    for changed in (other, prices[: row + 2]):
        result = gf.backtest(changed, STRATEGIES, risk_free=rate, splits=False, **small)
        pd.testing.assert_frame_equal(
            get_decisions(result, day), get_decisions(expected, day), rtol=1e-10
        )


@pytest.mark.parametrize("row", [246, 305, 306, 330])
def test_a_signal_is_what_a_later_backtest_shows(prices, small, row):
    signal = gf.signal(prices[: row + 1], STRATEGIES, **small).set_index(["strategy", "target"])
    later = get_decisions(gf.backtest(prices, STRATEGIES, **small)).loc[prices.index[row]]
    later = later.xs("ensemble", level="seed").loc[signal.index]
    assert (signal["date"] == prices.index[row]).all()
    np.testing.assert_allclose(signal[["forecast", "position"]], later[["forecast", "position"]])


def test_a_later_calendar_changes_no_earlier_position(prices, make_prices, small):
    every_day = make_prices(900, freq="D").shift(560, freq="D")
    both = pd.concat([prices, every_day])
    longer = gf.backtest(both, {"t": STRATEGIES["trend"]}, splits=False, **small)
    shorter = gf.backtest(prices, {"t": STRATEGIES["trend"]}, **small)
    pd.testing.assert_frame_equal(get_decisions(longer, prices.index[-2]), get_decisions(shorter))


def test_sizing_does_not_restart_at_a_fold(prices, small):
    fixed = gf.Strategy(lambda market: np.sign(compute_trend(market)))
    yearly, monthly = (gf.backtest(prices, fixed, **small | {"test": n}) for n in (252, 21))
    pd.testing.assert_frame_equal(yearly.daily, monthly.daily)


def test_sizing_is_the_stated_formula_warmed_up_on_validation_rows(prices, small):
    longer = {"valid": 60, "test": 999, "first_test": prices.index[286]}
    result = gf.backtest(prices, TREND, cost_bps=0, **small | longer)
    forecast, returns = prices["SPY"].pct_change(20), prices["SPY"].pct_change()
    scaled = (forecast / (1.2 * forecast[126:226].abs().max())).clip(-1, 1)[226:]
    mean = scaled.rolling(20, min_periods=1).mean()
    volatility = (mean.shift() * returns[226:]).rolling(60, min_periods=20).std() * 252**0.5
    expected = (mean * 0.2 / volatility).clip(-2, 2)[60:-1]
    np.testing.assert_allclose(pivot_column(result, "trend", "position")["SPY"], expected)
    gross_returns = expected * returns.shift(-1)[expected.index]
    np.testing.assert_allclose(result.returns()["trend"], gross_returns)


def test_a_strategy_is_the_same_alone_and_with_other_strategies(prices, small):
    alone = gf.backtest(prices, {"week": STRATEGIES["week"]}, **small)
    combined = gf.backtest(prices, STRATEGIES, **small | {"seeds": 2})
    first = "strategy == 'week' and seed == '0'"
    pd.testing.assert_frame_equal(
        get_decisions(alone).query(first), get_decisions(combined).query(first)
    )


def test_lag_delays_the_returns_and_not_the_positions(prices, small):
    now, late = (gf.backtest(prices, TREND, lag=lag, **small) for lag in (0, 1))
    pd.testing.assert_frame_equal(get_decisions(now), get_decisions(late))
    expected = pivot_column(now, "trend", "position").shift() * pivot_column(
        now, "trend", "realized"
    )
    np.testing.assert_allclose(pivot_column(late, "trend", "gross_return")[1:], expected[1:])
    np.testing.assert_array_equal(
        now.run.compute_ledger("trend", lag=1).net_return, late.returns()["trend"]
    )


@pytest.mark.parametrize(("freq", "periods"), [("D", 365), ("W-FRI", 52)])
def test_annualisation_follows_the_calendar(make_prices, freq, periods):
    result = gf.backtest(make_prices(900, freq=freq), ["always-long"], cap=9)
    returns = result.returns()
    volatility = result.summary["volatility"]
    assert volatility["buy-and-hold"] == pytest.approx(returns["buy-and-hold"].std() * periods**0.5)
    assert volatility["always-long"] == pytest.approx(0.2, rel=0.1)


def test_several_targets_make_one_portfolio(make_prices, small):
    prices = make_prices(900)
    options = {"target": "A,B,C", "vol_target": 0.1, "cap": 1.5, "risk_free": 3, **small}
    result = gf.backtest(prices, TREND, market_neutral=True, **options)
    weights = pivot_column(result, "trend", "position")
    assert weights.abs().sum(axis=1).max() == pytest.approx(1.5)
    np.testing.assert_allclose(weights.sum(axis=1), 0, atol=1e-12)
    assert result.summary["volatility"]["trend"] == pytest.approx(0.1, rel=0.15)
    gross_returns = (
        (weights * pivot_column(result, "trend", "realized")).sum(axis=1) + 1.03 ** (1 / 252) - 1
    )
    np.testing.assert_allclose(
        pivot_column(result, "trend", "gross_return").sum(axis=1), gross_returns
    )
    assert (pivot_column(result, "always-long", "position") > 0).all(axis=None)


def test_buy_and_hold_of_several_targets_never_trades_again(prices, small):
    result = gf.backtest(prices, ["buy-and-hold"], target="A,B,C", cost_bps=0, **small)
    growth = (prices.iloc[-1] / prices.iloc[246])[["A", "B", "C"]].mean()
    assert (1 + result.returns()["buy-and-hold"]).prod() == pytest.approx(growth)


@pytest.mark.parametrize("lag", [0, 1])
def test_a_monthly_portfolio_trades_once_a_month(prices, small, lag):
    ledger = gf.backtest(prices, STRATEGIES, lag=lag, **small).run.compute_ledger("book")
    days = ledger.traded.index
    first_rows = np.flatnonzero(days.month[1:] != days.month[:-1]) + 1
    assert np.flatnonzero(ledger.traded.sum(axis=1)).tolist() == [lag, *(first_rows + lag)]


def test_only_a_model_waits_for_a_late_target_to_have_a_fold(make_prices, small):
    prices = make_prices(600)
    prices.iloc[:260, 0] = prices.iloc[400:, 1] = np.nan
    result = gf.backtest(prices, {"Ridge": STRATEGIES["week"], **TREND}, target="A,B,C", **small)
    first_rows = {"Ridge": 246 + 3 * 60, "trend": 280, "buy-and-hold": 260, "always-long": 260}
    for strategy, first in first_rows.items():
        held = pivot_column(result, strategy, "position") != 0
        assert held["A"].idxmax() == prices.index[first]
        assert held["B"][::-1].idxmax() == prices.index[399 + 63]  # frozen for a quarter
    assert np.isfinite(result.daily["net_return"]).all()


def test_ruin_is_reported(prices, small):
    prices.iloc[300:, 3] *= 0.3
    with pytest.warns(UserWarning, match="always-long"):
        result = gf.backtest(prices, ["always-long"], vol_target=1, splits=False, **small)
    (ruin,) = (note for note in result.run.manifest.notes if note.code == "ruin.equity_zero")
    assert (ruin.subject, ruin.values["date"]) == ("always-long", f"{prices.index[300]:%Y-%m-%d}")
    assert result.summary["max_drawdown"]["always-long"] == -1


def test_a_rule_with_nan_in_one_fold_names_it(prices, small):
    def drop_one_date(market):
        return compute_trend(market).drop(prices.index[320], errors="ignore")

    with pytest.raises(
        gf.UserError, match=r"`drop_one_date` of 'drop_one_date' forecasts NaN.* fold 1"
    ):
        gf.backtest(prices, gf.Strategy(drop_one_date), **small)


def test_a_step_may_warm_up_but_not_return_nan_later(prices, small):
    slow = gf.Strategy(compute_trend, sizing=[lambda weights, market: weights.rolling(30).mean()])
    position = pivot_column(gf.backtest(prices, {"trend": slow}, **small), "trend", "position")[
        "SPY"
    ]
    assert (position != 0).idxmax() == prices.index[226 + 29]

    def drop_one_date(weights, market):
        return weights.drop(prices.index[370], errors="ignore")

    with pytest.raises(
        gf.UserError, match=r"`drop_one_date` of 'compute_trend' gives NaN.* fold 2"
    ):
        gf.backtest(prices, gf.Strategy(compute_trend, sizing=[drop_one_date]), **small)


@pytest.mark.parametrize(
    "step",
    [
        lambda weights, market: weights / weights.abs().max(),
        lambda weights, market: weights / market.returns.std(),
        lambda weights, market: weights.where(market.returns.shift(-1) > -0.025, 0),
    ],
)
def test_a_step_with_look_ahead_stops_the_run(prices, small, step):
    with pytest.raises(gf.LookAheadError, match="sizing step"):
        gf.backtest(prices, gf.Strategy(compute_trend, sizing=[step, gf.cap(1)]), **small)


def test_a_run_past_a_limit_is_refused_before_it_starts(prices):
    with pytest.raises(gf.UserError, match="153,000 fits, and the limit is 100,000"):
        gf.backtest(prices, "lasso", train=100, valid=20, test=1, seeds=1000)


def test_a_gross_limit_holds_for_the_steps_after_it(prices, small):
    steps = gf.cap(0.5), lambda weights, market: 10 * weights
    result = gf.backtest(prices, {"t": gf.Strategy(compute_trend, sizing=steps)}, **small)
    assert result.holdings("t").abs().sum(axis=1).max() == pytest.approx(0.5)
    assert result.run.strategies["t"].cap == 0.5


def test_a_step_name_does_not_select_the_benchmark(prices, small):
    def keep_weights(weights, market):
        return weights

    keep_weights.__name__ = "market-neutral"
    result = gf.backtest(prices, {"t": gf.Strategy(compute_trend, sizing=keep_weights)}, **small)
    assert result.run.strategies["t"].benchmarks == ["always-long", "buy-and-hold"]
