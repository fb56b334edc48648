"""Strategies that trade only when their signals or weights change."""

import numpy as np
import pandas as pd
import pytest

import gfbacktest as gf

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
WINDOWS = {"train": 100, "valid": 20, "test": 40, "jobs": 1}


def find_breakouts(market, days=20):
    close = market.close
    return close >= close.rolling(days).max(), close <= close.rolling(10).min()


@pytest.fixture
def bars(prices):
    opens = prices.shift().bfill()
    high, low = np.maximum(opens, prices) * 1.003, np.minimum(opens, prices) * 0.997
    return {"close": prices, "open": opens, "high": high, "low": low}


def test_a_stop_fills_at_its_price_and_survives_saving(bars, tmp_path):
    def enter_once(market):
        return pd.Series(np.arange(len(market.dates)) == 0, market.dates), None

    strategy = gf.Strategy(gf.EntryExit(enter_once, stop_loss=0.02, take_profit=0.03))
    result = gf.backtest(bars, {"it": strategy}, cost_bps=0)
    for run in (result, gf.load(result.save(tmp_path / "run"))):
        assert round((1 + run.returns()["it"]).prod(), 10) in (0.98, 1.03)
    assert result.run.strategies["it"].enters_and_exits


@pytest.mark.parametrize("lag", [0, 1])
def test_a_composite_follows_the_stops_of_a_part(bars, lag):
    alone = gf.Strategy(gf.EntryExit(find_breakouts, trailing_stop=0.01))
    strategies = {"alone": alone, "whole": gf.Strategy(gf.Composite({"part": (alone, 1)}))}
    run = gf.backtest(bars, strategies, lag=lag).run
    assert run.extras["alone", "stop_fills"].count().item() > 5
    expected, actual = (run.get_table(name)["position"] > 0 for name in strategies)
    pd.testing.assert_frame_equal(actual, expected)


def test_an_entry_buys_an_equal_share_within_the_limits(prices):
    def compute_entry_weight(**options):
        strategy = gf.Strategy(gf.EntryExit(find_breakouts))
        holdings = gf.backtest(prices, {"it": strategy}, target="all", **options).holdings("it")
        return (
            holdings[(holdings > 0) & (holdings.shift() == 0)].stack().dropna().round(12).unique()
        )

    assert compute_entry_weight() == [0.25]
    assert compute_entry_weight(cap=0.4) == [0.1]
    assert compute_entry_weight(max_weight=0.2) == [0.2]


def test_stops_are_swept_and_the_signal_agrees(bars, reduced_audit_budget):
    grid = {"days": [10, 20], "trailing_stop": [0.01, 0.03]}
    strategies = {"it": gf.Strategy(gf.EntryExit(find_breakouts), grid=grid)}
    result = gf.backtest(bars, strategies, **WINDOWS)
    positions = result.run.get_table("it")["position"]["SPY"]
    alone = gf.Strategy(gf.EntryExit(find_breakouts, trailing_stop=0.03))
    expected = gf.backtest(bars, {"it": alone}, first_test=positions.index[0], **WINDOWS)
    sharpes = result.sweep("it")["sharpe"]
    assert sharpes.nunique() == 4
    assert sharpes[3] == pytest.approx(expected.summary["sharpe"]["it"])
    day = positions.index[positions.diff() != 0][2]
    history = {name: frame[:day] for name, frame in bars.items()}
    signal = gf.signal(history, strategies, **WINDOWS)
    assert signal["position"].item() == pytest.approx(positions[day])


@pytest.mark.parametrize(
    ("signals", "error", "message"),
    [
        (lambda market: market.close > 0, gf.UserError, "must return a pair"),
        (lambda market: (market.close, None), gf.UserError, "True or False"),
        (lambda market: (market.returns.shift(-1) > 0, None), gf.LookAheadError, "<lambda>"),
    ],
)
def test_invalid_signals_are_refused(prices, signals, error, message):
    with pytest.raises(error, match=message):
        gf.backtest(prices, gf.Strategy(gf.EntryExit(signals)))


def test_on_change_trades_only_when_the_weights_change(prices):
    def select_rising(market):
        return (market.close.pct_change(60) > 0) * 0.25

    strategy = gf.Strategy(gf.Weights(select_rising), rebalance="on-change")
    result = gf.backtest(prices, {"it": strategy}, first_test=prices.index[100])
    weights = ((prices.pct_change(60) > 0) * 0.25).iloc[100:-1]
    has_traded = result.run.compute_ledger("it").traded.sum(axis=1) > 0
    np.testing.assert_array_equal(has_traded, (weights.diff() != 0).any(axis=1))


def test_a_signal_dated_on_a_weekend_trades_at_the_next_close(prices):
    def find_weekly_moves(market):
        change = market.close.resample("W").last().diff()
        return change > 0, change < 0

    holdings = gf.backtest(prices, {"it": gf.EntryExit(find_weekly_moves)}).holdings("it")["SPY"]
    assert set(holdings.index[holdings.diff().abs() > 0.5].day_name()) == {"Monday"}


@pytest.mark.parametrize("options", [{}, {"lag": 1}, {"fill": "open"}], ids=str)
def test_at_a_switch_a_stop_belongs_to_the_variant_whose_position_is_held(bars, options):
    def enter_always(market):
        return market.close > 0, None

    options = WINDOWS | {"train": 10, "valid": 2, "test": 3, "expanding": False} | options
    distances = [0.005, 0.02]
    strategy = gf.Strategy(gf.EntryExit(enter_always), grid={"trailing_stop": distances})
    extras = gf.backtest(bars, {"it": strategy}, **options).run.extras
    choices, actual = extras["it", "sweep_choices"], extras["it", "stop_fills"]["SPY"]
    options |= {"first_test": choices["first"][0]}
    variants = choices.set_index("first")["variant"].reindex(actual.index, method="ffill")
    held_variants = variants.shift(1 + options.get("lag", 0))
    for variant, distance in enumerate(distances):
        alone = {"it": gf.EntryExit(enter_always, trailing_stop=distance)}
        expected = gf.backtest(bars, alone, **options).run.extras["it", "stop_fills"]["SPY"]
        is_held = held_variants == variant
        assert (is_held & (variants != variant)).any()
        np.testing.assert_array_equal(actual[is_held], expected[is_held])
