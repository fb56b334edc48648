"""Series that reach a decision through sizing, or through a rule that does not trade them."""

import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FAST = {"smooth": 1, "vol_target": 0, "cost_bps": 0}


def compute_t_statistic(returns):
    return returns.mean() / returns.std() * len(returns) ** 0.5


@pytest.fixture(scope="module")
def two_exchanges():
    """Tokyo and New York see one random walk, half a day apart, on weekdays without holidays."""
    walk = 100 * np.exp(np.random.default_rng(0).normal(0, 0.007, 2400).cumsum())
    dates = pd.bdate_range("2015-01-05", periods=1200)
    return pd.DataFrame({"N": walk[::2], "SPY": walk[1::2]}, dates)


FOLLOW = {"follow": gf.Strategy(lambda market: market.returns["SPY"].fillna(0))}


@pytest.mark.parametrize("closes", [{"N": "15:00 Asia/Tokyo"}, {"SPY": "16:00 America/New_York"}])
def test_one_closing_time_removes_the_false_edge(two_exchanges, closes):
    result = gf.backtest(two_exchanges, FOLLOW, target="N", closes=closes, **FAST)
    assert abs(compute_t_statistic(result.returns()["follow"])) < 3


def test_without_any_a_lead_that_is_read_stops_the_run(two_exchanges, recwarn):
    own_returns = gf.Strategy(lambda market: market.returns.fillna(0))
    gf.backtest(two_exchanges, own_returns, target="N", **FAST)
    assert not recwarn.list
    with pytest.raises(gf.UserError, match=r"SPY correlates 0\.\d+ with the next return of N"):
        gf.backtest(two_exchanges, FOLLOW, target="N", **FAST)
    delayed = gf.backtest(two_exchanges, FOLLOW, target="N", lag=1, **FAST)
    assert abs(compute_t_statistic(delayed.returns()["follow"])) < 3


@pytest.mark.parametrize(
    "strategy",
    [
        gf.Strategy(lambda market: -market.returns.fillna(0), ["N", "SPY"], gf.market_neutral()),
        gf.Strategy(gf.Weights({"N": 1}), eligible=lambda market: market.returns["SPY"] > 0),
    ],
)
def test_a_lead_that_is_read_indirectly_withholds_the_verdict(two_exchanges, strategy):
    result = gf.backtest(two_exchanges, {"it": strategy}, target="N", **FAST)
    (note,) = (note for note in result.run.manifest.notes if note.code == "assumption.closing_time")
    assert (note.subject, note.values["leader"], note.values["target"]) == ("it", "SPY", "N")
    assert result.verdicts.loc["it", "outcome"] == "no verdict"


@pytest.mark.parametrize(
    "strategy", ["ridge", gf.Strategy(gf.Composite({"a": (FOLLOW["follow"], 1)}))]
)
def test_a_lead_stops_a_model_or_a_part_that_reads_it(two_exchanges, strategy):
    with pytest.raises(gf.UserError, match="with the next return of N"):
        gf.backtest(two_exchanges, strategy, target="N", **FAST)


def test_a_weekly_targets_forecast_does_not_reach_a_daily_one_early(make_prices):
    spy = make_prices(1500)["SPY"]
    prices = pd.DataFrame(
        {"SPY": spy, "B": spy.resample("W-MON", closed="left", label="left").last()}
    )
    rule = gf.Strategy(lambda market: -market.close.ffill().pct_change(5).fillna(0))
    result = gf.backtest(prices, {"r": rule}, target="all", market_neutral=True, **FAST)
    assert abs(compute_t_statistic(result.run.compute_ledger("r").gross["SPY"])) < 3


@pytest.mark.parametrize("rule", ["3D", "10D", "SMS"])
def test_bars_of_odd_lengths_leak_no_later_prices(make_prices, rule):
    spy = make_prices(2500)["SPY"]
    prices = pd.DataFrame({"SPY": spy, "B": spy.resample(rule).last()})
    gap = gf.Strategy(lambda market: (market.close.B / market.close.SPY - 1).fillna(0))
    returns = gf.backtest(prices, {"gap": gap}, **FAST).returns()["gap"]
    assert returns.mean() <= 3 * returns.sem()


def test_a_split_stops_a_rule_that_reads_the_series_and_no_other(prices):
    prices.iloc[300:, 0] /= 4
    gf.backtest(prices.round(2), gf.Strategy(lambda market: market.close.pct_change(20)))
    with pytest.raises(gf.UserError, match="A on 2016-02-29"):
        gf.backtest(prices.round(2), gf.Strategy(lambda market: market.close.A.pct_change(20)))


def test_a_lead_that_only_a_later_variant_reads_stops_the_run(two_exchanges):
    def follow_ticker(market, ticker):
        return np.sign(market.returns[ticker]).to_frame("N")

    strategy = gf.Strategy(gf.Weights(follow_ticker), grid={"ticker": ["N", "SPY"]})
    with pytest.raises(gf.UserError, match="with the next return of N"):
        gf.backtest(two_exchanges, strategy)
